"""`why`, wired: the runs that may have published a file, in this folder's ledger and at a state URL."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from outhaul.operations.provenance import as_published
from outhaul.operations.whereabouts import Whereabouts
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError, warn
from outhaul_core.trace import PublishedFile, Task
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.outputs import latest_bypass
from outhaul_publisher.ledger.rows import Status
from outhaul_telemetry.dag.why import Step, why

if TYPE_CHECKING:
    from outhaul.operations.stored import StoredRun

MOST_LOOKED_AT, MOST_OPENED = 1000, 20  # as `outhaul why --help` says


class _Copy(NamedTuple):
    """The greatest is the one to tell of."""

    was_written: bool  # and not only found in place
    started_s: float
    file: PublishedFile


def origins_of(where: Whereabouts, url: str) -> Step:
    local = where.ledger()
    search = _Search(where, local, cache(lambda: _stored_runs(where, local)))
    try:
        return why(urls.parse(url), search.copy_of, search.task)
    except RequestError as error:
        if local or not error.message.startswith("no run here"):
            raise
        raise RequestError(
            f"no run at {where.state().url} is known to have published {url}",
            f"name one file; only the newest {MOST_LOOKED_AT:,} runs are searched",
        ) from None


class _Search:
    def __init__(
        self, where: Whereabouts, local: Ledger | None, stored: Callable[[], list["StoredRun"]]
    ) -> None:
        self._where, self._local, self._stored = where, local, stored
        self._opened: dict[str, Ledger | None] = {}

    def copy_of(self, target: str) -> PublishedFile | None:
        copies = [copy] if self._local and (copy := _copy_in(self._local, target)) else []
        for ledger in self._that_may_hold(target):
            if copy := _copy_in(ledger, target):
                copies.append(copy)
                if copy.was_written:
                    break
        return max(copies, key=lambda copy: copy[:2]).file if copies else None

    def task(self, task_hash: str) -> Task | None:
        ledgers = filter(None, (self._local, *self._opened.values()))
        return next(filter(None, (ledger.task(task_hash) for ledger in ledgers)), None)

    def _that_may_hold(self, target: str) -> Iterator[Ledger]:
        for kept in self._stored():
            if not kept.record.may_reach(target):
                continue
            if kept.id not in self._opened:
                if len(self._opened) == MOST_OPENED:
                    warn(
                        f"only {MOST_OPENED} stored runs are opened, and an earlier one may have made a copy"
                    )
                    return
                try:
                    self._opened[kept.id] = self._where.enter_context(kept.opened())
                except UnreachableError as error:
                    self._opened[kept.id] = None
                    warn(f"run {kept.id} is passed over: {error.message}")
            if ledger := self._opened[kept.id]:
                yield ledger


def _stored_runs(where: Whereabouts, local: Ledger | None) -> list["StoredRun"]:
    """Newest first."""
    if local:
        found = list(where.gone_elsewhere(local.runs()[-MOST_LOOKED_AT:]).values())
        for error in (each for each in found if isinstance(each, UnreachableError)):
            warn(error.message)
        runs = [each for each in found if not isinstance(each, OuthaulError)]
    else:
        from outhaul.operations.listing import latest

        runs = [where.stored(record) for record in latest(where.state(), MOST_LOOKED_AT)[0]]
    return [kept for kept in reversed(runs) if kept.record.has_had_a_head]


def _copy_in(ledger: Ledger, target: str) -> _Copy | None:
    found = ledger.latest_copy(target)
    if bypass := latest_bypass(ledger, target, found[0].id if found else 0):
        return _Copy(True, ledger.find(bypass[0]).started, PublishedFile(bypass[1], target, run=bypass[0]))
    if not found:
        return None
    run, row = found
    return _Copy(row.status != Status.SKIPPED, run.started, as_published(row)._replace(run=run.run))
