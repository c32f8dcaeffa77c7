"""The thin loop around the coordinator: feeds it from the ledger, commits what it says, and then acts."""

import asyncio
import contextlib
import hashlib
import itertools
import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.errors import warn
from outhaul_core.executor import Event, Executor
from outhaul_core.jobs import AttemptId, Job, Report, Terms, Transfer, transfers_of, workload
from outhaul_core.pacer import WakingClock
from outhaul_core.request import WriteOptions
from outhaul_core.storage import lacks
from outhaul_core.storage.paced import Fence
from outhaul_core.storage.stores import Tenure
from outhaul_core.trace import COPY_PROCESS, TraceRecord, short_hash
from outhaul_publisher.instructions import (
    Cancel,
    Dispatch,
    EndAttempt,
    Instruction,
    KeepParts,
    KeepUpload,
    Large,
    SetAside,
    Settle,
    Stop,
    Supply,
)
from outhaul_publisher.ledger.digests import Undigested, keep_digests
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.progress import Progress
from outhaul_publisher.scheduling.batching import LARGEST_JOB
from outhaul_publisher.scheduling.coordinator import Coordinator, Rules

TICK_S = 0.05
# With a long backlog nobody waits on one report, so those that come close together share a commit.
LONG_BACKLOG, GATHER_S = 10_000, 0.08
SUM_PARTS_EVERY_S = 0.25
LARGE_HELD = 10_000
DIGEST_JOB_BYTES = 256 << 20  # one core hashes that in about a second
log = logging.getLogger("outhaul.head")


class Placement(NamedTuple):
    """With a broker, jobs go to its workers, but for local paths that only the head can see."""

    executor: Callable[[bool], Executor]  # for the head's machine if true, else for workers elsewhere
    is_all_here: bool
    shared_paths: Sequence[str]
    # Workers elsewhere know of neither, so these are also asked before a job is sent.
    fence: Fence | None = None
    tenure: Tenure | None = None

    def runs_here(self, transfer: Transfer) -> bool:
        return self._is_private(transfer.source) or self._is_private(transfer.target)

    def shared_folders(self, transfers: list[Transfer]) -> dict[str, int]:
        """The inode of the nearest folder that exists above each shared target."""
        if self.is_all_here or not self.shared_paths:
            return {}
        inodes = {}
        for folder in {os.path.dirname(each.target) for each in transfers if each.target[0] == "/"}:
            while folder != "/" and folder not in inodes and not self._is_private(folder):
                try:
                    inodes[folder] = os.stat(folder).st_ino
                except OSError:
                    folder = os.path.dirname(folder)
        return inodes

    def _is_private(self, url: str) -> bool:
        return url[0] == "/" and not any(urls.is_within(url, folder) for folder in self.shared_paths)


class EndedAttempt(NamedTuple):
    attempt: AttemptId
    record: TraceRecord
    transfers: list[int]  # their numbers


@dataclass(slots=True)
class Activity:
    """What the workers are doing, for whoever shows or scales the run."""

    workers: int = 0
    last_job: int = 0
    steps_done: int = 0
    bytes_in_parts: int = 0  # of large objects that are not yet complete
    throttled_at_s: float = -math.inf
    to_hash: int = 0  # files, once all are copied
    bytes_to_hash: int = 0
    needs_workers: bool = False  # some work cannot be done on the head's machine


@dataclass(slots=True)
class _Lane:
    coordinator: Coordinator
    executor: Executor
    events: deque[Event]


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        rules: Rules,
        terms: Terms,
        placement: Placement,
        settled: Callable[[Settle], None],
        attempt_ended: Callable[[EndedAttempt], None],
    ) -> None:
        """`settled` and `attempt_ended` are called after the commit."""
        self._plan, self._terms, self._placement = plan, terms, placement
        self._rules = replace(rules, max_attempts=terms.retry.max_attempts)
        self._now_s = WakingClock()
        self._settled, self._attempt_ended = settled, attempt_ended
        self._progress = Progress(plan)
        last_job, attempts = self._progress.last_numbers()
        self._job_numbers, self._task_ids = itertools.count(last_job + 1), itertools.count(attempts + 1)
        self._lanes: dict[bool, _Lane] = {}
        self._sent: dict[AttemptId, tuple[Dispatch, TraceRecord]] = {}
        self._write_options: dict[int, WriteOptions] = {}
        self._undigested: Undigested | None = None  # once it has turned from copies to digests
        self._held = 0  # transfers supplied and not yet settled
        self._is_ahead_of_ledger = False  # a commit has failed, so no later one may build on it
        self._woken = asyncio.Event()
        self._parts_summed_s = 0.0
        self.activity = Activity()

    async def start(self) -> None:
        await self._lane(self._placement.is_all_here)

    def turn_to(self, undigested: Undigested) -> None:
        """When the copies are settled. To a coordinator, a digest is one more copy in a single step."""
        self._undigested = undigested
        batch = replace(self._rules.batch, size_bytes=min(self._rules.batch.size_bytes, DIGEST_JOB_BYTES))
        self._rules = replace(self._rules, batch=batch)
        for lane in self._lanes.values():
            capacity = lane.coordinator.capacity
            lane.coordinator = Coordinator(self._rules, self._job_numbers, has_succeeded=True)
            lane.coordinator.hear(capacity, self._now_s())

    def wake(self) -> None:
        """There may be more to send."""
        self._woken.set()

    def note_holdup(self, why: str) -> None:
        self._lanes[self._placement.is_all_here].coordinator.note_holdup(why)

    async def turn(self, may_send: bool, is_planned: bool) -> bool:
        """Hear, decide and act, once, and wait for news. False when the whole plan is settled.

        Raises if the run must stop early.
        """
        self._woken.clear()
        if may_send:
            await self._supply(is_planned)
        if tenure := self._placement.tenure:
            await tenure.held()
        for lane in self._lanes.values():
            self._carry_out(lane, [*self._hear(lane), *lane.coordinator.tick(self._now_s())])
        self._note_activity()
        if is_planned and not self._pending and self._is_idle:
            return False
        if self._pending > LONG_BACKLOG:
            await asyncio.sleep(GATHER_S)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TICK_S):
                await self._woken.wait()
        return True

    async def close(self) -> None:
        """Stop the jobs that are out, and commit what they had done."""
        await asyncio.gather(*(lane.executor.close() for lane in self._lanes.values()))
        for lane in self._lanes.values():
            self._commit([*self._hear(lane), *lane.coordinator.abandon(self._now_s())])
        self.activity.bytes_in_parts = 0

    def _note_activity(self) -> None:
        if undigested := self._undigested:
            self.activity.to_hash, self.activity.bytes_to_hash = undigested.files, undigested.size
        self.activity.workers = self._lanes[self._placement.is_all_here].coordinator.capacity.workers
        if time.monotonic() - self._parts_summed_s > SUM_PARTS_EVERY_S:
            self._parts_summed_s = time.monotonic()
            self.activity.bytes_in_parts = sum(
                each.coordinator.bytes_in_parts for each in self._lanes.values()
            )

    @property
    def _pending(self) -> int:
        return self._undigested.files if self._undigested else self._plan.counts.pending

    @property
    def _is_idle(self) -> bool:
        return all(lane.coordinator.is_idle for lane in self._lanes.values())

    async def _lane(self, here: bool) -> _Lane:
        if here not in self._lanes:
            # That every local file fails says nothing of the files that workers copy.
            has_succeeded = here != self._placement.is_all_here
            has_succeeded |= self._plan.run.is_nextflow  # each output's `failOnError` decides
            coordinator = Coordinator(self._rules, self._job_numbers, has_succeeded)
            self._lanes[here] = lane = _Lane(coordinator, self._placement.executor(here), deque())

            def listen(event: Event) -> None:
                lane.events.append(event)
                self.wake()

            await lane.executor.start(listen)
        return self._lanes[here]

    async def _supply(self, is_planned: bool) -> None:
        coordinators = [lane.coordinator for lane in self._lanes.values()]
        wanted = max(
            2 * LARGEST_JOB, self._rules.batch.size or 0, *(64 * each.capacity.jobs for each in coordinators)
        )
        is_low = sum(each.small_waiting for each in coordinators) < wanted
        next_small = self._undigested.next if self._undigested else self._progress.next_small
        small = next_small(wanted if is_low else 0)
        large = self._progress.next_large(LARGE_HELD - sum(each.large_held for each in coordinators))
        self._held += len(small) + len(large)
        still_to_come = self._pending - self._held
        has_succeeded = self._plan.counts.copied + self._plan.counts.skipped > 0
        whole = Supply(small, large, still_to_come, not is_planned, has_succeeded)
        for here, supply in self._by_lane(whole):
            self.activity.needs_workers |= not here and bool(supply.small or supply.large)
            if here in self._lanes or supply.small or supply.large:
                lane = await self._lane(here)
                may_yet_succeed = not has_succeeded and self._has_work_besides(lane, is_planned)
                lane.coordinator.hear(supply._replace(may_yet_succeed=may_yet_succeed), self._now_s())
        if len(small) == wanted:
            self.wake()

    def _has_work_besides(self, lane: _Lane, is_planned: bool) -> bool:
        """Until a file has failed the answer hardly matters, so the ledger is not searched for it."""
        is_planning = not is_planned and (not self._plan.counts.failed or self._plan.has_unplanned())
        return is_planning or any(
            not each.coordinator.is_idle for each in self._lanes.values() if each is not lane
        )

    def _by_lane(self, supply: Supply) -> list[tuple[bool, Supply]]:
        if self._placement.is_all_here:
            return [(True, supply)]
        runs_here = self._placement.runs_here
        small: dict[bool, list[Transfer]] = {False: [], True: []}
        large: dict[bool, list[Large]] = {False: [], True: []}
        for transfer in supply.small:
            is_on_disk = transfer.source[0] == "/" or transfer.target[0] == "/"
            small[is_on_disk and runs_here(transfer)].append(transfer)
        for each in supply.large:
            large[runs_here(each.transfer)].append(each)
        return [(here, supply._replace(small=small[here], large=large[here])) for here in (False, True)]

    def _hear(self, lane: _Lane) -> list[Instruction]:
        instructions: list[Instruction] = []
        while lane.events:
            event = lane.events.popleft()
            if isinstance(event, Report):
                self.activity.steps_done += len(event.outcomes) + len(event.parts) + len(event.opened)
                if event.throttles:
                    self.activity.throttled_at_s = time.monotonic()
            heard = lane.coordinator.hear(event, self._now_s())
            if isinstance(event, Report) and (digests := event.digests):
                heard = [
                    each._replace(digests=digests) if isinstance(each, Settle) else each for each in heard
                ]
            instructions += heard
        return instructions

    def _carry_out(self, lane: _Lane, instructions: list[Instruction]) -> None:
        if self._undigested:
            instructions = [x._replace(kind="digest") if isinstance(x, Dispatch) else x for x in instructions]
        self._commit(instructions)
        for instruction in instructions:
            if isinstance(instruction, Dispatch):
                lane.executor.submit(self._job_for(instruction), instruction.worker)
            elif isinstance(instruction, Cancel):
                lane.executor.cancel(instruction.attempt)
            elif isinstance(instruction, SetAside):
                worker, why = instruction
                warn(f"the worker {worker} is set aside, and others do its work: {why}")
            elif isinstance(instruction, Stop):
                raise instruction.error

    def _commit(self, instructions: list[Instruction]) -> None:
        if not instructions or self._is_ahead_of_ledger:
            return
        self._is_ahead_of_ledger = True
        with self._plan.db.transaction():
            ended = [end for instruction in instructions if (end := self._record(instruction))]
        self._is_ahead_of_ledger = False
        for instruction in instructions:
            if isinstance(instruction, Settle):
                self._held -= len(instruction.outcomes)
                if not self._undigested:
                    self._settled(instruction)
        for end in ended:
            self._attempt_ended(end)

    def _record(self, instruction: Instruction) -> EndedAttempt | None:
        progress = self._progress
        match instruction:
            case Settle() if self._undigested:
                self._undigested.settle(instruction)
            case Settle(transfers=transfers, digests=digests):
                progress.settle(instruction)
                if algorithm := self._terms.sums:
                    learnt = ((each.target, digests[each.id]) for each in transfers if each.id in digests)
                    keep_digests(self._plan, algorithm, learnt)
            case KeepUpload():
                progress.keep_upload(instruction)
            case KeepParts():
                progress.keep_parts(instruction)
            case Dispatch(attempt, kind, steps):
                record = _submitted(self._terms.run, next(self._task_ids), instruction)
                self._sent[attempt] = instruction, record
                self.activity.last_job = max(self.activity.last_job, attempt.job)
                progress.keep_record(attempt, record)
                if kind == "open":
                    progress.opening(transfers_of(steps))
                log.info("job sent", extra={**self._where(attempt), "step": kind, "steps": len(steps)})
            case EndAttempt(attempt):
                dispatch, sent = self._sent.pop(attempt)
                progress.keep_record(attempt, record := _ended(sent, instruction))
                if lacking := (record.features or {}).get("store_lacks"):
                    lacks.warn_of(str(lacking))
                log.info(
                    "job ended",
                    extra={**self._where(attempt), "status": record.status, "why": instruction.lost_because},
                )
                return EndedAttempt(attempt, record, [each.id for each in transfers_of(dispatch.steps)])
        return None

    def _job_for(self, dispatch: Dispatch) -> Job:
        attempt, kind, steps, requests_per_s, _ = dispatch
        lists: dict[str, object] = {"transfers": [], "parts": [], "completions": []}
        lists[{"parts": "parts", "complete": "completions"}.get(kind, "transfers")] = steps
        transfers = transfers_of(steps)
        if fence := self._placement.fence:
            for each in transfers:
                fence(each.source)
                fence(each.target, "write")
        options = self._options_of({each.options for each in transfers})
        return Job.model_construct(
            terms=self._terms,
            attempt=attempt,
            kind=kind,
            options=options,
            requests_per_s=requests_per_s,
            folders=self._placement.shared_folders(transfers),
            **lists,  # type: ignore[arg-type]
        )

    def _options_of(self, numbers: Iterable[int]) -> dict[int, WriteOptions]:
        for number in set(numbers) - self._write_options.keys():
            fields = self._plan.options.by_id[number].model_dump(include=set(WriteOptions.model_fields))
            self._write_options[number] = WriteOptions.model_validate(fields)
        return {number: self._write_options[number] for number in numbers}

    def _where(self, attempt: AttemptId) -> dict[str, object]:
        return {"run": self._terms.run, "job": attempt.job, "attempt": attempt.number}


def hash_of(run: str, attempt: AttemptId) -> str:
    return hashlib.sha256(f"{run}/{attempt}".encode()).hexdigest()[:32]


def _submitted(run: str, task_id: int, dispatch: Dispatch) -> TraceRecord:
    """All that is known of an attempt that no worker lives to report."""
    job, number = dispatch.attempt
    return TraceRecord(
        task_id=task_id,
        hash=short_hash(hash_of(run, dispatch.attempt)),
        process=COPY_PROCESS,
        tag=f"{dispatch.kind} {job}",
        name=f"{COPY_PROCESS} ({dispatch.kind} {job})",
        status="SUBMITTED",
        attempt=number,
        submit=_now_ms(),
        features={"job": job, **workload(dispatch.kind, dispatch.steps)},
    )


def _ended(sent: TraceRecord, end: EndAttempt) -> TraceRecord:
    theirs = end.record.model_dump(exclude_none=True) if end.record else {}
    fields = theirs | sent.model_dump(exclude_none=True, exclude={"status"})
    fields["features"] = theirs.get("features", {}) | (sent.features or {})
    if end.lost_because:
        fields["features"]["lost"] = end.lost_because
        fields["status"] = "FAILED" if end.worker_died else "ABORTED"
    fields.setdefault("complete", _now_ms())
    fields["duration"] = max(fields.get("realtime", 0), fields["complete"] - fields["submit"])
    return TraceRecord.model_validate(fields)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
