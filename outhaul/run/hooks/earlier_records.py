"""The checkpoints of earlier runs at `--state-url`, as proof for a head whose own ledger lacks them."""

import contextlib
from collections.abc import Iterator

from outhaul.run.hooks.checkpoints import reach_marks
from outhaul.state.checkpoints import restore, scratch_in
from outhaul.state.record import Record
from outhaul.state.url import READ_AT_ONCE, StateUrl
from outhaul_core.errors import OuthaulError, warn
from outhaul_core.threads import in_thread
from outhaul_publisher.head import Head, Hook
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan

MOST_LOOKED_AT, MOST_READ = 512, 8


class EarlierRecords(Hook):
    def __init__(self, state: StateUrl) -> None:
        self._state = state
        self.opened = contextlib.ExitStack()

    async def before_planning(self, head: Head) -> None:
        if not head.plan.run.is_nextflow:  # publishDir's rules are not about proof
            await self.consult(head.plan)

    async def jobs_ended(self, head: Head) -> None:
        self.opened.close()

    async def consult(self, plan: Plan) -> None:
        """Without them files are compared or copied again, so no fault here stops the run."""
        known = plan.earlier.runs()
        try:
            for record in await in_thread(self._worth_reading, plan.run.run, reach_marks(plan), known):
                await self._read(plan, record)
        except OuthaulError as error:
            warn(f"the checkpoints of earlier runs are not used as proof: {error.message}")

    async def _read(self, plan: Plan, record: Record) -> None:
        try:
            scratch = self.opened.enter_context(scratch_in(plan.ledger.folder, plan.run.run))
            await in_thread(restore, self._state, record, scratch)
            plan.earlier.consult(self.opened.enter_context(Ledger(scratch)))
        except OuthaulError as error:
            warn(f"run {record.run} is not used as proof: {error.message}")

    def _worth_reading(self, run: str, ours: dict[str, str], known: set[str]) -> list[Record]:
        """The latest whose targets may be this run's, back to one that had these requests and succeeded."""
        chosen: list[Record] = []
        for record in self._latest_first(run):
            shorter, longer = sorted((ours["targets"], record.targets), key=len)
            if not longer.startswith(shorter) or not (record.ledger or record.is_released):
                continue  # with no ledger, no head has had it yet
            if record.run not in known:
                chosen.append(record)
            is_alike = ours["requests"] == record.requests and record.status.state == "succeeded"
            if is_alike or len(chosen) == MOST_READ:
                break
        return chosen

    def _latest_first(self, but: str) -> Iterator[Record]:
        listed = [(run, entry) for run, entry in self._state.listing().items() if run != but]
        latest = sorted(listed, key=lambda each: (each[1].modified, each[0]), reverse=True)[:MOST_LOOKED_AT]
        for start in range(0, len(latest), READ_AT_ONCE):
            records = self._state.read_all(latest[start : start + READ_AT_ONCE])
            yield from sorted(records, key=lambda record: record.written_s)[::-1]
