"""What there is to publish: paths, a manifest, or a pipeline's tasks."""

import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from outhaul.settings import Settings
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError
from outhaul_core.request import Request, SaveAs
from outhaul_core.telemetry.task import Task
from publisher.inbox import Inbox
from publisher.ledger.rows import Problem
from publisher.planning.intake import Vetter

PathLike = str | os.PathLike[str]
Arrival = Request | Problem | Task
Warn = Callable[[str], None]


class Input(NamedTuple):
    arrivals: Iterable[Arrival]
    is_stream: bool  # if not, it holds only requests

    def requests(self, warn: Warn) -> Iterator[Request]:
        for arrival in self.arrivals:
            if isinstance(arrival, Request):
                yield arrival
            elif isinstance(arrival, Problem):
                warn(f"{arrival.source}: {arrival.message}")


def input_of(
    sources: Sequence[PathLike],
    target: PathLike | None,
    settings: Settings,
    warn: Warn,
    save_as: SaveAs | None = None,
) -> Input:
    routes = [name for name in ("manifest", "from_trace", "from_lineage") if getattr(settings, name)]
    routes += ["paths"] if sources or target else []
    if len(routes) != 1:
        found = " and ".join(name.replace("_", "-") for name in routes)
        raise RequestError(
            f"{found} do not go together" if routes else "there is nothing to publish",
            "give SOURCE... TARGET, or --manifest, or --from-trace with --rules",
        )
    if routes[0].startswith("from_"):
        return Input(_pipeline(settings, warn), is_stream=True)
    if settings.follow:
        raise RequestError("--follow has nothing to follow", "give --from-trace or --from-lineage")
    if settings.manifest:
        return _manifest(settings.manifest, settings, warn, save_as)
    if not (sources and target):
        raise RequestError(
            "a source and a target are both needed", "for example: s3://work/run/ s3://results/out/"
        )
    into, options = urls.parse_target(target), settings.file_options
    into = urls.as_folder(into) if len(sources) > 1 else into
    return Input(
        [Request(urls.parse(source), into, options, None, save_as) for source in sources], is_stream=False
    )


def feed(inbox: Inbox, arrivals: Iterable[Arrival], warn: Warn) -> None:
    """Pass a stream on from a thread of its own. A fault in it fails that row, or ends the input uncleanly."""
    vetter = Vetter(warn)

    def pass_on(arrival: Arrival) -> None:
        if not isinstance(arrival, Request):
            return inbox.put(arrival)
        try:
            vetted = vetter.vet(arrival)
        except RequestError as error:
            return inbox.put(Problem(arrival.source, f"refused: {error}"))
        return inbox.submit(*vetted)

    def pump() -> None:
        try:
            for arrival in arrivals:
                pass_on(arrival)
            inbox.close(cleanly=True)
        except OuthaulError as error:
            if not inbox.is_closed:
                inbox.put(Problem("the input", str(error)))
        finally:
            inbox.close(cleanly=False)

    threading.Thread(target=pump, name="outhaul-input", daemon=True).start()


def _manifest(name: str, settings: Settings, warn: Warn, save_as: SaveAs | None) -> Input:
    from publisher.manifests import read_manifest

    # A file that is merely redirected has an end in sight, so it can be checked whole like any other.
    is_stream = name == "-" and not stat.S_ISREG(os.fstat(0).st_mode) and not settings.dry_run

    def arrivals() -> Iterator[Arrival]:
        from outhaul_core.files import open_url

        bad_rows: list[Problem] = []
        shown = "standard input" if name == "-" else name

        def note(error: RequestError) -> None:
            warn(str(error))
            bad_rows.append(Problem(shown, str(error)))

        # A reader of its own, since one that is blocked on sys.stdin would hold the interpreter's exit up.
        with (
            open(0, "rb", closefd=False) if name == "-" else open_url(name, "rb", settings.connection) as file
        ):
            options, on_bad_row = settings.file_options, note if is_stream else None
            for request in read_manifest(
                file, shown, options, settings.to, warn, settings.manifest_format, on_bad_row
            ):
                while bad_rows:
                    yield bad_rows.pop(0)
                yield request._replace(save_as=save_as) if save_as else request
        yield from bad_rows

    return Input(arrivals(), is_stream)


def _pipeline(settings: Settings, warn: Warn) -> Iterable[Arrival]:
    from publisher.pipeline import follow, read_rules

    if not settings.rules:
        raise RequestError("a pipeline's outputs are published by rule", "name a rules file with --rules")
    if settings.follow and not settings.dry_run and not (settings.until_pid or settings.until_file):
        raise RequestError("--follow would never end", "give --until-pid or --until-file")
    return follow(
        read_rules(settings.rules, settings.file_options, warn),
        trace=settings.from_trace,
        lineage=settings.from_lineage,
        work_dir=settings.work_dir,
        connection=settings.source_connection or settings.connection,
        keep_going=_while_pipeline_runs(settings),
        warn=warn,
    )


def _while_pipeline_runs(settings: Settings) -> Callable[[], bool]:
    import psutil

    if not settings.follow or settings.dry_run:
        return lambda: False
    try:
        process = psutil.Process(settings.until_pid) if settings.until_pid else None
    except psutil.NoSuchProcess:
        return lambda: False

    def is_running() -> bool:
        try:
            has_ended = process is not None and (
                not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
            )
        except psutil.NoSuchProcess:
            has_ended = True
        return not has_ended and not (settings.until_file and os.path.exists(settings.until_file))

    return is_running
