"""The head of an undo. It has no workers: it takes each step itself, after one more look at the key."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice, takewhile

from outhaul_core.errors import Fault, StoreError, UnreachableError, warn
from outhaul_core.storage.s3.versions import Version
from outhaul_publisher import gate
from outhaul_publisher.finishing.finish import abort_uploads
from outhaul_publisher.head import Ending, Head, Phase
from outhaul_publisher.ledger.rows import REMOVED, Status
from outhaul_publisher.ledger.undoing import Step, Steps
from outhaul_publisher.lookup.versions import COMPARED_AT_ONCE, Buckets, has_bytes_of, histories_of
from outhaul_publisher.task_group import for_each
from outhaul_publisher.undo.decision import DELETED_SINCE, WRITTEN_SINCE
from outhaul_publisher.undo.moved import only_copies_among
from outhaul_publisher.undo.restore import restore

KEYS_AT_ONCE, STEPS_AT_ONCE = 1000, 128
NAMED = 10
FOR_THE_OWNER = "bucket-owner-full-control"
# Either the key has changed since the look, or an earlier try has landed and its reply was lost.
_NEEDS_A_LOOK = Fault.PRECONDITION, Fault.MISSING, Fault.UPLOAD_GONE


class UndoHead(Head):
    _has_removed_markers = False
    _ended: list[Step]  # of the batch in hand, and not yet in the ledger

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self.plan.ledger, self.plan.run.undoes, self.plan.run)

    @cached_property
    def _buckets(self) -> Buckets:
        return Buckets(self.stores)

    async def _work(self) -> Ending:
        plan, steps = self.plan, self._steps
        steps.retry()
        plan.counts = plan.ledger.count(plan.run)
        self._enter(Phase.COPYING)
        await self._abort_uploads()
        for batch in steps.pending(plan, KEYS_AT_ONCE, markers=False):
            await self._take_steps(batch, are_markers=False)
        if not steps.has_failures_to_retry():
            steps.keep_false_markers_away()
            for batch in steps.pending(plan, KEYS_AT_ONCE, markers=True):
                await self._take_steps(batch, are_markers=True)
        await self._abort_uploads()
        self._enter(Phase.FINISHING)
        plan.counts = plan.ledger.count(plan.run)
        self._name_what_is_left()
        return Ending("failed" if plan.counts.failed else "succeeded")

    async def _abort_uploads(self) -> None:
        """The undone run's too, since nothing will complete them now."""
        ledger, undo = self.plan.ledger, self.plan.run
        for run in ledger.runs():
            if run.run in (undo.run, undo.undoes):
                await abort_uploads(ledger, run, self.stores)

    async def _take_steps(self, steps: Sequence[Step], are_markers: bool) -> None:
        await self._buckets.demand_versions(steps[0].target)
        self._ended = []
        try:
            due = await self._look_at(steps, are_markers)
            if due and not are_markers:
                await self._remove_markers()
            errors = await self._change(due)
            unsure = [step for step, error in errors.items() if error.fault in _NEEDS_A_LOOK]
            unchanged = await self._look_at(unsure, are_markers) if unsure else []
            for step in *unchanged, *(errors.keys() - unsure):
                self._end_step(step.ended(Status.FAILED, str(errors.get(step, WRITTEN_SINCE))))
        finally:
            self._steps.settle(self.plan, self._ended)

    def _end_step(self, step: Step) -> None:
        self._ended.append(step)
        self.plan.counts.settle(step.status, step.size)

    async def _look_at(self, steps: Sequence[Step], are_markers: bool) -> list[Step]:
        """Ends those whose keys have changed since the survey, by an unheard try or not. Returns the others.

        No condition could do this: some stores ignore them, and none tells equal bytes apart.
        """
        histories = await histories_of(self.stores.target(steps[0].target), [step.target for step in steps])
        due: list[Step] = []

        async def look(step: Step) -> None:
            since = [*takewhile(lambda each: each.id != step.target_version, histories[step.target])]
            files = [each for each in since if each.etag]
            if not histories[step.target]:
                self._end_step(step.ended(Status.SKIPPED, DELETED_SINCE))
            elif not since:
                due.append(step)
            elif not (files or step.source_etag):
                self._end_step(step.ended(REMOVED))
            elif not files and (are_markers or not step.expect):  # a marker is removed first
                due.append(step._replace(expect="", target_version=since[0].id))
            elif step.source_etag and since[0].etag and await self._are_copies(files, step.wanted):
                self._end_step(step.restored(since[0].etag, since[0].id))
            else:
                self._end_step(step.ended(Status.SKIPPED, WRITTEN_SINCE if files else DELETED_SINCE))

        await for_each(steps, look, COMPARED_AT_ONCE)
        return due

    async def _are_copies(self, files: Sequence[Version], original: Version) -> bool:
        return all([await has_bytes_of(self.stores, each, original) for each in files])

    async def _change(self, steps: Sequence[Step]) -> dict[Step, StoreError]:
        """Returns those that failed."""
        errors: dict[Step, StoreError] = {}
        # The run's own ACL may be the mistake that is being undone, but some buckets demand this one.
        acl = FOR_THE_OWNER if self.plan.run.settings.get("acl") == FOR_THE_OWNER else None

        def note(step: Step, error: StoreError) -> None:
            if error.fault is Fault.UNREACHABLE:
                raise UnreachableError(error.message, error.hint)
            errors[step] = error

        async def bring_back(step: Step) -> None:
            try:
                copy = await restore(
                    self.stores.target(step.target), step.wanted, step.expect, acl, self._steps
                )
            except StoreError as error:
                return note(step, error)
            return self._end_step(step.restored(copy.etag, copy.version or ""))

        only_copies = await only_copies_among(steps, self.plan.ledger, self.stores)
        for step in steps:
            if source := only_copies.get(step.target):
                self._end_step(step.ended(Status.FAILED, f"it is the only copy of {source}; copy it back"))
        steps = [step for step in steps if step.target not in only_copies]
        await for_each((step for step in steps if step.source_etag), bring_back, STEPS_AT_ONCE)
        removals = [step for step in steps if not step.source_etag]
        stay = await gate.cover(self.stores, (step.found.entry for step in removals))
        for step in removals:
            if step.target in stay:
                note(step, stay[step.target])
            else:
                self._end_step(step.ended(REMOVED))
        return errors

    async def _remove_markers(self) -> None:
        """Before the first file changes."""
        if self._has_removed_markers:
            return
        batches = self._steps.pending(self.plan, KEYS_AT_ONCE, markers=True)
        planned = {step.target for batch in batches for step in batch}
        for url in self._steps.markers_at_stake():
            try:
                if await (store := self.stores.target(url)).stat(url):
                    await gate.remove_marker(store, url)
                    if url not in planned:
                        warn(f"the marker {url} is removed, since files that it vouched for are changing")
            except StoreError as error:
                raise UnreachableError(
                    f"the marker could not be removed: {error.message}", error.hint
                ) from error
        self._has_removed_markers = True

    def _name_what_is_left(self) -> None:
        ledger, run = self.plan.ledger, self.plan.run
        for row in islice(ledger.receipt(run, Status.SKIPPED), NAMED):
            warn(f"{row.target} is left alone: {row.reason}")
        if (more := self.plan.counts.skipped - NAMED) > 0:
            warn(f"{more:,} more are left alone; `outhaul receipt {run.run} --status skipped` lists them")
        for row in ledger.receipt(run, REMOVED):
            if row.reason:
                warn(f"{row.target} is removed, and {row.reason}")
