"""`--state-url`, from the head's side: it keeps the lease, the run's record and its checkpoints."""

import asyncio
import contextlib
import hashlib
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from outhaul.run.result import source_and_cause
from outhaul.settings.fields import Settings
from outhaul.settings.protection import Protection
from outhaul.state.checkpoints import Chain
from outhaul.state.lease import LOOK_EVERY_S, Lease, Overtaken, mark_of
from outhaul.state.record import Failure, Record
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, UnreachableError, Warnings, exit_code_of, warn
from outhaul_core.failures import Causes
from outhaul_core.receipt import RunStatus
from outhaul_core.storage.store import Entry
from outhaul_core.threads import in_thread
from outhaul_publisher.head import Ending, Head, Hook
from outhaul_publisher.ledger.checkpoints import ChangeLog, Draft, Spans
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.scheduling.dispatcher import EndedAttempt

T = TypeVar("T")

INTERVAL_S = 2
LAST_SAVE_S = 30
COUNTING_SHARE_OF_TIME = 0.05  # failures are counted by a pass over the run
MOST_CAUSES, MOST_WARNINGS, LONGEST_TEXT = 10, 20, 2000


class Checkpoints(Hook):
    def __init__(self, settings: Settings, lease: Lease, warnings: Warnings) -> None:
        self._settings, self._lease, self._warnings = settings, lease, warnings
        self._is_saved, self._saving = asyncio.Event(), asyncio.Lock()
        self._keeping: asyncio.Task[None] | None = None
        self._flag: Entry | None = None
        self._reach: dict[str, Any] = {}
        self._failures: tuple[Failure, ...] = ()
        self._failed = self._throttles = 0
        self._count_at_s = 0.0

    async def accompany(self, head: Head) -> None:
        # It outlasts this, to go on while the run deletes.
        self._keeping = keeping = asyncio.create_task(self._keep(head))
        while not (await asyncio.wait([keeping], timeout=LOOK_EVERY_S))[0]:
            if self._lease.error:
                raise self._lease.error
        keeping.result()

    async def before_writing(self, head: Head) -> None:
        await self._is_saved.wait()

    def attempt_ended(self, ended: EndedAttempt) -> None:
        self._throttles += int((ended.record.features or {}).get("throttles") or 0)

    async def before_deleting(self, head: Head) -> None:
        async def save() -> None:
            async with self._saving:
                await self._save(head)

        await head.note_stale_files()
        await asyncio.shield(save())  # its thread would go on anyway, and the last save must wait for it

    async def run_refused(self, head: Head, ending: Ending) -> None:
        await self._end(head, ending, is_refused=True)

    async def run_ended(self, head: Head, ending: Ending) -> None:
        await self._end(head, ending, is_refused=False)

    async def _keep(self, head: Head) -> None:
        async with self._saving:
            await self._begin(head)
            await self._save(head)
            self._flag = await _explained(partial(self._lease.state.flag_open, self._lease.record))
        self._is_saved.set()
        while True:
            await asyncio.sleep(INTERVAL_S)
            try:
                async with self._saving:
                    if self._chain.is_broken or not self._changes.is_empty:
                        await self._save(head)
            except _NotSaved as error:
                warn(str(error))

    async def _begin(self, head: Head) -> None:
        lease, plan, first = self._lease, head.plan, record_of(head.plan, head.status(), self._settings)
        self._changes = ChangeLog(plan.ledger, plan.run)
        self._reach = first.model_dump(include={"targets", "is_one_place", "requests"})
        if not lease.is_taken:
            await _explained(partial(lease.take, first, self._settings.stall_timeout))
        self._chain = Chain(
            lease.state, lease.record.changed(protection=first.protection), plan.ledger.folder
        )
        throttles_before = lease.record.throttles
        lease.report = lambda record: record.changed(
            status=head.status(),
            started_s=first.started_s,
            protection=first.protection,
            throttles=throttles_before + self._throttles + head.stores.throttles,
            failures=self._failures,
            has_moves=plan.options.has_moves,
            warnings=tuple(text[:LONGEST_TEXT] for text in list(self._warnings.kept)[:MOST_WARNINGS]),
            **self._reach,
        )

    async def _end(self, head: Head, ending: Ending, is_refused: bool) -> None:
        try:
            # Under the lock, so that no save is cut short.
            async with asyncio.timeout(LAST_SAVE_S + head.plan.last_id / 10_000), self._saving:
                if self._keeping:
                    self._keeping.cancel()
                if self._lease.is_taken and not isinstance(self._lease.error, Overtaken):
                    if not self._reach:  # it was stopped at once
                        await self._begin(head)
                    await self._record_ending(head, ending, is_refused)
        except (OuthaulError, TimeoutError) as error:
            warn(str(error) or f"the last checkpoint could not be saved to {self._lease.state.url} in time")

    async def _record_ending(self, head: Head, ending: Ending, is_refused: bool) -> None:
        lease, plan, status = self._lease, head.plan, head.status()
        if not is_refused:
            status, self._count_at_s = plan.ledger.status(plan.ledger.find(plan.run.run)), 0
            if plan.run.is_stream:
                self._reach = reach_marks(plan)
            for _ in range(2):  # no later one will make up for it
                try:
                    await self._save(head, with_record=False)
                    break
                except _NotSaved as error:
                    warn(str(error))
        error_text = ending.error and urls.without_credentials(str(ending.error))[:LONGEST_TEXT]
        code = exit_code_of(ending.state, ending.error_code, self._settings.fail_on_error)

        def ended(record: Record) -> Record:
            record = self._as_saved(record, head).changed(status=status, is_behind=self._chain.is_broken)
            if ending.state == "interrupted" and lease.is_handed_back and not lease.is_cancelled:
                return record.headless("queued")
            return record.headless(ending.state, error_text or None, code)

        await _explained(partial(lease.write, ended, LAST_SAVE_S))
        await in_thread(self._chain.drop_earlier)
        if self._flag and not lease.record.is_open:
            await in_thread(lease.state.tidy, [self._flag])

    async def _save(self, head: Head, with_record: bool = True) -> None:
        plan, loop = head.plan, asyncio.get_running_loop()

        async def freeze(draft: Draft) -> Spans:
            draft.freeze(plan.run.run)
            return self._changes.take()

        def take_changes(draft: Draft) -> Spans:
            with contextlib.closing(freeze(draft)) as freezing:  # a head that has crashed never runs it
                return asyncio.run_coroutine_threadsafe(freezing, loop).result()

        def save() -> None:
            self._chain.save(take_changes, plan.last_id, self._lease.make_sure)
            self._count_failures(plan)
            if with_record:
                self._lease.write(partial(self._as_saved, head=head), LAST_SAVE_S)
                self._chain.drop_earlier()

        await _explained(save)

    def _as_saved(self, record: Record, head: Head) -> Record:
        if not (chain := self._chain).name:
            return record
        return record.changed(
            chain=chain.name, increments=chain.increments, ledger=mark_of(head.plan.ledger.folder)
        )

    def _count_failures(self, plan: Plan) -> None:
        if plan.counts.failed == self._failed or (began_s := time.monotonic()) < self._count_at_s:
            return
        tally = Causes()
        with Ledger(plan.ledger.folder) as ledger:
            for row in ledger.receipt(plan.run, status="failed"):
                tally.add(row)
        causes = tally.commonest()
        self._failed = sum(cause.files for cause in causes)  # the head's count may be ahead of its commit
        self._failures = tuple(
            Failure(
                cause=cause.text[:LONGEST_TEXT],
                files=cause.files,
                example=source_and_cause(cause.examples[0])[:LONGEST_TEXT],
            )
            for cause in causes[:MOST_CAUSES]
        )
        self._count_at_s = began_s + (time.monotonic() - began_s) / COUNTING_SHARE_OF_TIME


class _NotSaved(UnreachableError):
    pass


async def _explained(work: Callable[[], T]) -> T:
    try:
        return await in_thread(work)
    except UnreachableError as error:
        if isinstance(error, Overtaken):
            raise
        raise _NotSaved(f"a checkpoint could not be saved: {error.message}", error.hint) from error


def record_of(plan: Plan, status: RunStatus, settings: Settings) -> Record:
    """A run's first."""
    record = Record(status=status, started_s=plan.run.started, protection=Protection.of(settings))
    return record.changed(**reach_marks(plan))


def reach_marks(plan: Plan) -> dict[str, Any]:
    """What all of a run's targets start with, and a hash of its requests. A later run chooses by them."""
    if plan.run.is_stream and not plan.is_whole:
        return {"targets": "", "requests": plan.run.run}
    stem, longest, requests = None, 0, hashlib.sha256()
    for source, landing, options in plan.routes():
        if stem is None or not landing.startswith(stem):
            stem = landing if stem is None else os.path.commonprefix([stem, landing])
        longest = max(longest, len(landing))
        requests.update(f"{source}\0{landing}\0{options}\0".encode())
    return {
        "targets": stem or "",
        "is_one_place": stem is not None and len(stem) == longest,
        "requests": requests.hexdigest()[:16],
    }
