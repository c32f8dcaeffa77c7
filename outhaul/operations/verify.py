"""`verify`, wired: which run, with which settings, and what its verdicts add up to."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, get_args

import uvloop

from outhaul.operations.kept import KeptRun, LocalRun
from outhaul.operations.whereabouts import Whereabouts
from outhaul.run.start import own_files, retry_policy, with_stores, worker_config
from outhaul.settings.fields import FILES_OF_A_RUN, Settings
from outhaul.settings.load import load_settings
from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.files import open_url
from outhaul_core.storage.paced import Fence, PacedStores
from outhaul_core.storage.stores import Stores
from outhaul_publisher.ledger.checklist import open_checklist
from outhaul_publisher.ledger.history import replacements
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.recount import RecordedFiles
from outhaul_publisher.ledger.rows import RunRow, Status
from outhaul_publisher.verify.delivery import Delivery
from outhaul_publisher.verify.findings import Expected, Finding, Kind
from outhaul_publisher.verify.lists import read_list
from outhaul_publisher.verify.sources import RecountListener, recount
from outhaul_publisher.verify.targets import Verification, recorded_in

PROBLEMS_KEPT = 1000
SOURCES_NAMED = 5
PROBLEMS_AT_ONCE = 20_000  # finding what later runs did to them takes a pass over those runs
FAILING: tuple[Kind, ...] = "missing", "changed", "unpublished", "left_out"
SOUND: tuple[Kind, ...] = "verified", "found", "left_alone"


class Discrepancy(NamedTuple):
    """A file that is not as it should be, or that could not be checked."""

    verdict: Kind
    source: str
    target: str
    detail: str


@dataclass
class Audit:
    """What `verify` found. Public are `run`, `state`, `counts`, `problems`, `warnings` and `to_dict()`."""

    run: str | None  # None for a delivery
    deep: bool
    is_whole: bool  # the receipt names every file that was asked for
    counts: Counter[Kind] = field(default_factory=Counter)
    problems: list[Discrepancy] = field(default_factory=list)
    newer: int = 0  # files that came to a source after the run began
    uncounted: int = 0  # sources that could not be counted anew
    warnings: list[str] = field(default_factory=list)  # about the first of those
    replaced_by: Counter[str] = field(default_factory=Counter)  # later runs, and the problems they explain
    unexplained: Counter[Kind] = field(default_factory=Counter)
    lost: int = 0  # of the unexplained, those that were moved, and so have no source
    # Of a delivery:
    folder: str | None = None  # where its files were looked for
    origin: str | None = None  # where they were published, if that is elsewhere
    is_listed: bool = False  # all of the folder was seen
    unlisted: list[str] = field(default_factory=list)

    def keep(self, problem: Discrepancy) -> None:
        if problem.verdict == "unlisted":
            if len(self.unlisted) < PROBLEMS_KEPT:
                self.unlisted.append(problem.target)
        elif len(self.problems) < PROBLEMS_KEPT:
            self.problems.append(problem)

    @property
    def state(self) -> str:
        if not self.is_whole or any(self.counts[kind] for kind in FAILING):
            return "failed"
        return "inconclusive" if self.counts["unverifiable"] else "passed"

    def to_dict(self) -> dict[str, Any]:
        head = {"run": self.run, "state": self.state, "deep": self.deep, "complete": self.is_whole}
        counts: dict[str, int] = {kind: self.counts[kind] for kind in get_args(Kind)}
        return {
            **head,
            **counts,
            "folder": self.folder,
            "origin": self.origin,
            "unlisted_files": sorted(self.unlisted) if self.is_listed or self.unlisted else None,
            "newer": self.newer,
            "uncounted": self.uncounted,
            "replaced_by": sorted(self.replaced_by),
            "warnings": self.warnings,
            "problems": [problem._asdict() for problem in self.problems],
        }


Tell = Callable[[Discrepancy], None]


def audit_of(
    where: Whereabouts, wanted: str | None, url: str | None, deep: bool, tell: Tell
) -> tuple[Audit, tuple[KeptRun, Ledger] | None]:
    """Of the delivery at `url`, or else of a run, which is given too, with a ledger that `where` closes.

    `tell` hears of every problem, and the result keeps the first thousand.
    """
    if url is not None and wanted is not None:
        raise RequestError("a run and --from each say what to verify", "give only one")
    if url is not None:
        return audit_delivery(url, deep, where.settings, tell), None
    kept = where.find(wanted, lambda ledger, wanted: ledger.find_publish(wanted, "verify"))
    ledger = where.enter_context(kept.opened())
    collector = _Collector(ledger, run := kept.row_in(ledger), deep, tell)
    try:
        if isinstance(kept, LocalRun):
            settings = _settings_for(run, where.given)
            spared = own_files(settings, ledger.folder)
            _audit(collector, settings, recorded_in(ledger, run), spared)
        else:
            _audit_stored(collector, kept.settings, bool(where.given.get("endpoint_url")))
    finally:
        collector.tell_problems()
    return collector.result, (kept, ledger)


def _audit(
    collector: "_Collector",
    settings: Settings,
    rows: Iterator[Expected],
    spared: list[str],
    fence: Fence | None = None,
) -> None:
    async def verify(stores: PacedStores) -> None:
        stores.fence = fence
        await Verification(stores, collector.result.deep, collector.note_finding).run(rows)
        listener = RecountListener(collector.note_left_out, collector.note_newer, collector.note_uncounted)
        await recount(RecordedFiles(collector.ledger, collector.run), stores, spared, listener)

    # The store itself is asked, not a mount's cache of it.
    with_stores(
        settings.model_copy(update={"engine": "native"}) if settings.engine == "fusion" else settings, verify
    )


def _audit_stored(collector: "_Collector", settings: Settings, is_store_named: bool) -> None:
    """With the caller's settings alone, and in buckets alone."""
    from outhaul.operations.stored import ON_A_DISK, no_disk, other_stores

    run = collector.run
    if difference := other_stores(run, settings):
        if not is_store_named:
            raise RequestError(
                f"run {run.run} is not verified: {difference}",
                "name its stores with --endpoint-url and --source-endpoint-url, or give its --store-name",
            )
        collector.result.warnings.append(f"run {run.run} may be checked in the wrong store: {difference}")

    def rows() -> Iterator[Expected]:
        for row in recorded_in(collector.ledger, run):
            if row.has_arrived and not urls.is_in_a_bucket(row.target):
                collector.note_finding(row, Finding("unverifiable", f"it is {ON_A_DISK}"))
            else:
                yield row

    spared = [str(url) for field in (*FILES_OF_A_RUN, "state_url") if (url := run.settings.get(field))]
    _audit(collector, settings, rows(), spared, no_disk)


def audit_delivery(typed: str, deep: bool, settings: Settings, tell: Tell) -> Audit:
    """By a sums file or a stored receipt. It needs no ledger, and no right but to read."""
    is_piped = typed.startswith(("/dev/stdin", "/dev/fd/"))  # then it is as if it lay in the current folder
    url = urls.parse(f"./{urls.name(typed)}" if is_piped else typed)
    result = Audit(None, deep, is_whole=True)
    connection = replace(settings.connection, unsigned=settings.no_sign_request)

    def note(row: Expected, finding: Finding) -> None:
        result.counts[finding.kind] += 1
        if finding.kind not in SOUND:
            tell(problem := Discrepancy(finding.kind, row.source, row.target, finding.detail))
            result.keep(problem)

    async def verify() -> None:
        reader = PacedStores(
            Stores(connection), retry_policy(settings), settings.stall_timeout, settings.max_rate
        )
        async with aclosing(reader) as stores:
            await (delivery := Delivery(url, checklist, stores, note)).verify(deep)
        result.folder, result.origin, result.is_listed = delivery.folder, delivery.origin, delivery.is_listed

    with open_checklist() as checklist:
        with open_url(typed, "rb", connection) as file:
            checklist.fill(read_list(file, url))
        uvloop.run(verify())
    result.is_whole = not result.counts["unpublished"]
    return result


class _Collector:
    """Adds the findings up, and tells each problem with the later run that explains it."""

    def __init__(self, ledger: Ledger, run: RunRow, deep: bool, tell: Tell) -> None:
        self.result = Audit(run.run, deep, bool(run.input_closed and run.planning_ended))
        self.ledger, self.run, self._tell = ledger, run, tell
        self._untold: list[tuple[Discrepancy, bool]] = []

    def note_finding(self, row: Expected, finding: Finding) -> None:
        was_moved = row.status == Status.MOVED
        self._note(Discrepancy(finding.kind, row.source, row.target, finding.detail), was_moved)

    def note_left_out(self, source: str, target: str) -> None:
        self._note(Discrepancy("left_out", source, target, f"the run has no record of {source}"), False)

    def note_newer(self) -> None:
        self.result.newer += 1

    def note_uncounted(self, source: str, why: str) -> None:
        self.result.uncounted += 1
        if len(self.result.warnings) < SOURCES_NAMED:
            self.result.warnings.append(f"{source} was not recounted, so files may have been left out: {why}")

    def tell_problems(self) -> None:
        result, untold, self._untold = self.result, self._untold, []
        targets = [problem.target for problem, _ in untold if problem.verdict in FAILING]
        replaced = replacements(self.ledger, self.run, targets) if targets else {}
        for problem, was_moved in untold:
            if later := replaced.get(problem.target):
                result.replaced_by[later.run] += 1
                was_there = problem.verdict in ("missing", "changed") or later.how != "replaced"
                action = later.how if was_there else "published"
                problem = problem._replace(detail=f"run {later.run} has {action} it since")
            else:
                result.unexplained[problem.verdict] += 1
                result.lost += was_moved and problem.verdict in FAILING
            self._tell(problem)
            result.keep(problem)

    def _note(self, finding: Discrepancy, was_moved: bool) -> None:
        self.result.counts[finding.verdict] += 1
        if finding.verdict not in SOUND:
            self._untold.append((finding, was_moved))
            if len(self._untold) >= PROBLEMS_AT_ONCE:
                self.tell_problems()


def _settings_for(run: RunRow, given: Mapping[str, Any]) -> Settings:
    settings = load_settings(given, run.settings)
    planned = run.settings["stores"][0]
    if worker_config(settings).identities[0] != planned and not given.get("endpoint_url"):
        raise RequestError(
            f"run {run.run} was published to {planned}, but the settings here lead to another store",
            "unset AWS_ENDPOINT_URL, or name the store with --endpoint-url",
        )
    return settings
