"""What there is to publish: paths, a manifest, or a pipeline's tasks."""

import contextlib
import os
import re
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import IO, Any, BinaryIO, NamedTuple, cast

from outhaul.settings.fields import Settings
from outhaul.settings.load import field_of, flag_of
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, Shortfall, warn
from outhaul_core.request import FileOptions, Request, SaveAs
from outhaul_core.storage.s3.config import current_keyring
from outhaul_core.storage.stores import endpoint_url
from outhaul_core.trace import Task
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.inputs.validation import Validator
from outhaul_publisher.ledger.rows import Problem

PathLike = str | os.PathLike[str]
Arrival = Request | Problem | Task

MAX_BAD_ROWS = 10_000

_OF_PIPELINES = ("rules", "work_dir", "follow", "until_pid", "until_file")
# The ways to say what to publish, and the options that belong to each.
_ROUTES = {
    "paths": (),
    "manifest": ("manifest_format", "to"),
    "from_trace": _OF_PIPELINES,
    "from_lineage": _OF_PIPELINES,
}


class Input(NamedTuple):
    arrivals: Iterable[Arrival]
    is_stream: bool  # if not, it holds only requests

    def requests(self) -> Iterator[Request]:
        for arrival in self.arrivals:
            if isinstance(arrival, Request):
                yield arrival
            elif isinstance(arrival, Problem):
                warn(Shortfall(f"{arrival.source}: {arrival.message}"))


class RunValidator(Validator):
    """Also refuses what the run's way to S3 rules out."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def validate(self, request: Request) -> tuple[Request, str]:
        if self._settings.no_sign_request:
            refuse_unsigned_moves(self._settings, [request.options])
        if urls.has_tenant(request.source) and not self._endpoints[0]:
            raise _no_tenants("source")
        if urls.has_tenant(request.target) and not self._endpoints[1]:
            raise _no_tenants("target")
        refuse_sums_elsewhere(self._settings.sums, request.target)
        request, landing = super().validate(request)
        return self._without_state_url(request, landing), landing

    def _without_state_url(self, request: Request, landing: str) -> Request:
        """A directory that holds it would otherwise carry off the team's runs, and this run's own record."""
        state = (self._settings.state_url or "").rstrip("/")
        if not state.startswith(source := urls.as_folder(request.source)):
            return request
        path = (urls.as_folder(landing) + state[len(source) :]).removeprefix(urls.as_folder(request.target))
        exclude = (*request.options.exclude, re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path))
        return request._replace(options=request.options.overridden({"exclude": exclude}))

    @cached_property
    def _endpoints(self) -> tuple[str | None, str | None]:
        return endpoint_url(self._settings.reading_connection), endpoint_url(self._settings.connection)


def _no_tenants(side: str) -> RequestError:
    """Without the name, which may be a key and the start of its secret."""
    return RequestError(
        f"the {side} does not name a bucket on AWS, where a name has letters, digits, dots and hyphens",
        "a name such as tenant:bucket needs its store's --endpoint-url",
    )


def refuse_sums_elsewhere(sums: str | None, target: str) -> None:
    if sums and urls.root(sums) != urls.root(target):
        raise RequestError(
            f"a sums file gives paths from its own folder, and none leads from {sums} to {target}",
            f"put it with the files, as in --sums {urls.folder(target)}{urls.name(sums)}",
        )


def refuse_unsigned_moves(settings: Settings, options: Iterable[FileOptions]) -> None:
    if settings.no_sign_request and any(each.mode == "move" for each in options):
        raise RequestError(
            "a move deletes its sources, which --no-sign-request only reads",
            "copy them, or leave the flag out",
        )


def input_of(
    sources: Sequence[PathLike],
    target: PathLike | None,
    settings: Settings,
    given: Mapping[str, Any],
    save_as: SaveAs | None = None,
) -> Input:
    """`given` are the caller's own options, whose choice of input wins over a file's or a variable's."""
    asked = {field_of(key) for key, value in given.items() if value}
    route = _route(settings, asked | {"paths"} if sources or target is not None else asked)
    _refuse_records_over_input(settings)
    refuse_unsigned_moves(settings, [settings])
    if route.startswith("from_"):
        if save_as:
            raise RequestError("save_as does not go with rules", "rename files in the rules file")
        return Input(_pipeline(settings, route), is_stream=True)
    if route == "manifest":
        return _manifest(str(settings.manifest), settings, save_as)
    if not sources or target is None:
        raise RequestError(
            "a source and a target are both needed", "for example: s3://work/run/ s3://results/out/"
        )
    into, options = urls.parse_target(target), settings.file_options
    into = urls.as_folder(into) if len(sources) > 1 else into
    requests = [Request(urls.parse(source), into, options, None, save_as) for source in sources]
    return Input(requests, is_stream=False)


def feed(inbox: Inbox, arrivals: Iterable[Arrival], validator: Validator) -> None:
    """A fault in a row fails that row. A fault in the stream itself ends the input uncleanly."""
    try:
        for arrival in arrivals:
            _pass_on(inbox, arrival, validator)
        inbox.close(cleanly=True)
    except Exception as error:
        with contextlib.suppress(RequestError):  # the run has ended first
            inbox.put(Problem("the input", str(error) if isinstance(error, OuthaulError) else repr(error)))
    finally:
        inbox.close(cleanly=False)


def _pass_on(inbox: Inbox, arrival: Arrival, validator: Validator) -> None:
    if not isinstance(arrival, Request):
        return inbox.put(arrival)
    try:
        validated = validator.validate(arrival)
    except RequestError as error:
        return inbox.put(Problem(arrival.source, f"refused: {error}"))
    return inbox.submit(*validated)


def _refuse_records_over_input(settings: Settings) -> None:
    for field, record in product(("manifest", "rules", "from_trace"), ("receipt", "sums", "marker")):
        if (path := getattr(settings, field)) and getattr(settings, record) in (path, os.path.realpath(path)):
            raise RequestError(
                f"the {record} would replace {path}, the {flag_of(field)}", "name another file"
            )


def _route(settings: Settings, asked: Set[str | None]) -> str:
    routes = [route for route in _ROUTES if route in asked]
    routes = routes or [route for route in _ROUTES if getattr(settings, route, None)]
    if len(routes) != 1:
        found = " and ".join(route if route == "paths" else flag_of(route) for route in routes)
        raise RequestError(
            f"{found} do not go together" if routes else "there is nothing to publish",
            "give SOURCE... TARGET, or --manifest, or --from-trace with --rules",
        )
    [route] = routes
    # Ignoring one could do harm: with --to ignored, the last source would be the target.
    for other, fields in _ROUTES.items():
        for field in fields:
            if field in asked and field not in _ROUTES[route]:
                raise RequestError(
                    f"{flag_of(field)} goes with {flag_of(other)}", "add that, or leave it out"
                )
    return route


def _manifest(name: str, settings: Settings, save_as: SaveAs | None) -> Input:
    from outhaul_publisher.inputs.manifests.reader import read_manifest

    if name == "-" and sys.__stdin__ is None:
        raise RequestError("standard input is closed", "pipe the manifest in, or name its file")
    # A file that is merely redirected has an end in sight, so it can be checked whole like any other.
    is_stream = name == "-" and not stat.S_ISREG(os.fstat(0).st_mode) and not settings.dry_run

    if name == "-":
        current_keyring().may_read_stdin = False
    shown = "standard input" if name == "-" else name
    bad_rows: deque[Problem] = deque()  # since the last good one

    def note(error: RequestError) -> None:
        if len(bad_rows) >= MAX_BAD_ROWS:
            raise RequestError(
                f"{shown} has over {MAX_BAD_ROWS:,} bad rows one after another, and is read no further",
                "is it a manifest, and in the format that was assumed? See --manifest-format",
            )
        warn(Shortfall(error))
        bad_rows.append(Problem(shown, str(error)))

    def arrivals() -> Iterator[Arrival]:
        # A reader of its own, since one that is blocked on sys.stdin would hold the interpreter's exit up.
        with open(0, "rb", closefd=False) if name == "-" else _opened(name, settings) as file:
            options, on_bad_row = settings.file_options, note if is_stream else None
            for request in read_manifest(
                cast(BinaryIO, file), shown, options, settings.to, settings.manifest_format, on_bad_row
            ):
                while bad_rows:
                    yield bad_rows.popleft()
                yield request._replace(save_as=save_as) if save_as else request
        yield from bad_rows

    return Input(arrivals(), is_stream)


def _opened(manifest: str, settings: Settings) -> contextlib.AbstractContextManager[IO[Any]]:
    """On the sources' side. One that cannot be had there may be the user's own, beside the target."""
    from outhaul_core.files import open_first

    own = replace(settings.connection, expected_bucket_owner=None)
    return open_first(manifest, list(dict.fromkeys([settings.reading_connection, own])))


def _pipeline(settings: Settings, route: str) -> Iterable[Arrival]:
    from outhaul_publisher.inputs.pipeline.follower import follow
    from outhaul_publisher.inputs.pipeline.rules import read_rules

    if not settings.rules:
        raise RequestError("a pipeline's outputs are published by rule", "name a rules file with --rules")
    if settings.follow and not settings.dry_run and not (settings.until_pid or settings.until_file):
        raise RequestError("--follow would never end", "give --until-pid or --until-file")
    rules = read_rules(settings.rules, settings.file_options)
    refuse_unsigned_moves(settings, (rule.options for rule in rules))
    if "-" in (settings.from_trace, settings.from_lineage):
        current_keyring().may_read_stdin = False
    return follow(
        rules,
        trace=settings.from_trace if route == "from_trace" else None,
        lineage=settings.from_lineage if route == "from_lineage" else None,
        work_dir=settings.work_dir,
        connection=settings.reading_connection,
        state_dir=settings.state_dir,
        keep_going=_while_pipeline_runs(settings),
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
