"""The checkpoints of earlier runs at `--state-url`, for a head whose own ledger lacks them.

They prove which files are in place, and tell a prune which ones a move has left.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from outhaul.run.hooks.checkpoints import reach_marks
from outhaul.state.checkpoints import restore, scratch_in
from outhaul.state.lease import mark_of
from outhaul.state.record import Record
from outhaul.state.url import StateUrl
from outhaul_core.errors import OuthaulError, warn
from outhaul_core.threads import in_thread
from outhaul_publisher.head import Head, Hook
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.moves import EarlierMoves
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

    async def before_deleting(self, head: Head) -> None:
        if await head.note_stale_files():
            await self.learn_of_moves(head.plan)

    async def learn_of_moves(self, plan: Plan) -> None:
        """However old, since a moved file stays the only copy."""
        ours, moves = reach_marks(plan)["targets"], EarlierMoves(plan)
        driven_here = {(run, mark_of(plan.ledger.folder)) for run in (*plan.earlier.runs(), plan.run.run)}

        def find() -> list[Record]:
            return [
                each
                for each in self._state.newest_first()
                if each.has_moves and each.may_reach(ours) and (each.run, each.ledger) not in driven_here
            ]

        with _warning("no earlier move at the state URL is known to the prune"):
            for record in await in_thread(find):
                with (
                    _warning(f"what run {record.run} moved is not known to the prune"),
                    scratch_in(plan.ledger.folder, plan.run.run) as scratch,
                ):
                    await in_thread(restore, self._state, record, scratch)
                    with Ledger(scratch) as ledger:
                        moves.learn(ledger)

    async def consult(self, plan: Plan) -> None:
        """Without them files are compared or copied again, so no fault here stops the run."""
        known = plan.earlier.runs()
        with _warning("the checkpoints of earlier runs are not used as proof"):
            for record in await in_thread(self._worth_reading, plan.run.run, reach_marks(plan), known):
                with _warning(f"run {record.run} is not used as proof"):
                    scratch = self.opened.enter_context(scratch_in(plan.ledger.folder, plan.run.run))
                    await in_thread(restore, self._state, record, scratch)
                    plan.earlier.consult(self.opened.enter_context(Ledger(scratch)))

    def _worth_reading(self, run: str, ours: dict[str, Any], known: set[str]) -> list[Record]:
        """The latest whose targets may be this run's, back to one that had these requests and succeeded."""
        chosen: list[Record] = []
        for record in self._latest_first(run):
            if not record.may_reach(ours["targets"]) or not record.has_had_a_head:
                continue
            if record.run not in known:
                chosen.append(record)
            is_alike = ours["requests"] == record.requests and record.status.state == "succeeded"
            if is_alike or len(chosen) == MOST_READ:
                break
        return chosen

    def _latest_first(self, but: str) -> Iterator[Record]:
        listed = [(run, entry) for run, entry in self._state.listing().items() if run != but]
        latest = sorted(listed, key=lambda each: (each[1].modified, each[0]), reverse=True)[:MOST_LOOKED_AT]
        for records in self._state.in_batches(latest):
            yield from sorted(records, key=lambda record: record.written_s)[::-1]


@contextlib.contextmanager
def _warning(loss: str) -> Iterator[None]:
    try:
        yield
    except OuthaulError as error:
        warn(f"{loss}: {error.message}")
