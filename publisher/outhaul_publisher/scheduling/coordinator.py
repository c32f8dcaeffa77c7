"""The coordinator: events in, instructions out, with time as an input and no I/O.

Every unfinished step is in exactly one place: waiting, queued to be sent again, or held by one live attempt.
Only that attempt's word on it is heard. So events may be lost, repeated, late or out of order, and a transfer
is still settled exactly once.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from outhaul_core import urls
from outhaul_core.executor import Capacity, Event, Lost, Refused, is_trailing
from outhaul_core.jobs import (
    AttemptId,
    Completion,
    Outcome,
    PartCopy,
    Report,
    Step,
    StepKind,
    Transfer,
    transfer_of,
    transfers_of,
)
from outhaul_core.trace import TraceRecord
from outhaul_publisher.instructions import (
    Cancel,
    Dispatch,
    EndAttempt,
    Instruction,
    KeepParts,
    KeepUpload,
    Settle,
    Stop,
    Supply,
)
from outhaul_publisher.scheduling.batching import FULL_JOB, BatchRule, Waiting
from outhaul_publisher.scheduling.faults import EarlyStop, Roster, Trail
from outhaul_publisher.scheduling.multipart import Multiparts, PartRule

# A job that has lost this many workers is a suspect. Suspects run one at a time, and split at each loss.
SUSPECT_AFTER = 2
SPLIT_INTO = 8
# A single step that has lost this many runs with no other job out, so that one more loss can only be its own.
ALONE_AFTER = 3
PAUSE_AFTER_REFUSAL_S = 0.5
CUT_OFF_AFTER_S = 5  # how long a job waits on one worker's way to the store, if there is another worker
TRAILING_TO_A_PLACE = 16  # so many jobs with only a few slow steps left count as one
RATE_FOR_A_JOB = 250  # under --max-rate, one job is kept out for each so many requests a second

_KEEPS_BEING_ABORTED = "its upload keeps being aborted or altered; check lifecycle rules, then resume"
_KILLS_WORKERS = "every worker that took this file died; look at their logs and memory, then resume"
# A large object need not wait for a job of small files to end, nor its brief last step for its neighbours.
_SPARE_JOBS = {"complete": 6, "open": 6, "parts": 4, "copy": 0}

_Key = int | tuple[int, int]


@dataclass(frozen=True, slots=True)
class Rules:
    batch: BatchRule = field(default_factory=BatchRule)
    parts: PartRule = field(default_factory=PartRule)
    stall_timeout_s: float = 600
    max_rate: float | None = None
    max_attempts: int = 5


@dataclass(slots=True, eq=False)
class _Job:
    number: int
    kind: StepKind
    unfinished: dict[_Key, Step]
    losses: int = 0
    attempts: int = 0
    stalled_at: int = 0  # the answers that an earlier attempt had, so that to get them again is no progress
    stalls: int = 0  # since a step last ended
    trail: Trail = field(default_factory=Trail)
    # Of the attempt that is out:
    size: int = 0
    requests_per_s: float = 0
    worker: str | None = None
    outage: str | None = None
    record: TraceRecord | None = None
    answered: int = 0
    claimed_s: float | None = None
    progress_s: float = math.inf
    is_trailing: bool = False


class Coordinator:
    def __init__(self, rules: Rules, job_numbers: Iterator[int], has_succeeded: bool = False) -> None:
        self._rules = rules
        self._job_numbers = job_numbers
        # In order of urgency: what ends a large object, what starts one, its parts, and then the small.
        kinds: tuple[StepKind, ...] = "complete", "open", "parts", "copy"
        self._waiting = {kind: Waiting(kind, rules.batch) for kind in kinds}
        self._multiparts = Multiparts(rules.parts)
        self._again: deque[_Job] = deque()
        self._out: dict[AttemptId, _Job] = {}
        self._supply = Supply(more_is_coming=True)
        self._early_stop = EarlyStop(rules.stall_timeout_s, has_succeeded)
        self._roster = Roster()
        self._aside = 0  # how many workers are
        self._paused_until_s = -math.inf
        self._was_idle = True
        self.capacity = Capacity(0, 0)

    @property
    def is_idle(self) -> bool:
        return not (self._out or self._again or self._multiparts or self._waiting["copy"])

    @property
    def small_waiting(self) -> int:
        return len(self._waiting["copy"])

    @property
    def large_held(self) -> int:
        return len(self._multiparts)

    @property
    def bytes_in_parts(self) -> int:
        return self._multiparts.written_bytes

    def hear(self, event: Event | Supply, now_s: float) -> list[Instruction]:
        if isinstance(event, Supply):
            self._supply = event._replace(small=(), large=())
            self._early_stop.note_rest_of_run(event.has_succeeded, event.may_yet_succeed)
            self._waiting["copy"].add(event.small, now_s)
            for large in event.large:
                self._multiparts.add(large)
            return []
        if isinstance(event, Capacity):
            self.capacity, self._roster.present = event, event.names
            return []
        if (job := self._out.get(event.attempt)) is None:
            return []
        if isinstance(event, Report):
            return self._on_report(job, event, now_s)
        if isinstance(event, Refused):
            self._on_refusal(job, event, now_s)
            event = Lost(event.attempt, event.why, worker_died=False)
        return self._end(event.attempt, now_s, event)

    def tick(self, now_s: float) -> list[Instruction]:
        """Decide what to send, and what to give up on. Call it after events, and now and then."""
        if self._was_idle:
            self._early_stop.note_progress(now_s)
        self._was_idle = self.is_idle
        self._aside = len(self._roster.aside(now_s))
        instructions = [*self._take_back_stalled(now_s), *self._give_up_on_failures()]
        is_finished = self.is_idle and not (self._supply.more_is_coming or self._supply.still_to_come)
        if self._early_stop.take_last_chance():
            self._queue_scouts()
        workers = self.capacity.workers
        if error := self._early_stop.verdict(now_s, len(self._out), len(self._again), is_finished, workers):
            return [*instructions, Stop(error)]
        if workers and now_s >= self._paused_until_s:
            self._queue(self._multiparts.begin(workers), now_s)
            is_alone = any(job.losses >= ALONE_AFTER for job in (*self._out.values(), *self._again))
            while not (is_alone and self._out) and (job_to_send := self._next_job(now_s)):
                instructions.append(self._dispatch(job_to_send, now_s))
        return instructions

    def note_holdup(self, why: str) -> None:
        self._early_stop.holdup = why

    def abandon(self, now_s: float) -> list[Instruction]:
        """End every attempt that is out, when the run stops early."""
        lost = [Lost(attempt, "the run stopped", worker_died=False) for attempt in self._out]
        return [instruction for each in lost for instruction in self._end(each.attempt, now_s, each)]

    def _take_back_stalled(self, now_s: float) -> list[Instruction]:
        instructions: list[Instruction] = []
        for attempt, job in list(self._out.items()):
            if self._has_stalled(job, now_s):
                job.stalled_at, job.stalls = job.answered, job.stalls + 1
                if job.worker:
                    self._roster.note_stall(job.trail, job.worker, self._complaint_of_stall(job, now_s))
                instructions += [
                    Cancel(attempt),
                    *self._end(attempt, now_s, Lost(attempt, "it stalled", False)),
                ]
        return instructions

    def _has_stalled(self, job: _Job, now_s: float) -> bool:
        still_s = now_s - job.progress_s
        is_cut_off = job.outage and still_s > CUT_OFF_AFTER_S
        if is_cut_off and job.worker and self._roster.can_do_without(job.trail, job.worker, now_s):
            return True
        # Half the timeout, so that another worker has its chance before the run is given up.
        return still_s > self._rules.stall_timeout_s / 2

    def _complaint_of_stall(self, job: _Job, now_s: float) -> str | None:
        """None if the job may only have waited its turn, behind others that the worker is getting on with."""
        is_busy = any(
            other.worker == job.worker and other.answered and not self._has_stalled(other, now_s)
            for other in self._out.values()
        )
        return job.outage or (None if is_busy else "it took a job and made no progress")

    def _give_up_on_failures(self) -> list[Instruction]:
        """Settle those that were held for another worker, where none is left to ask."""
        instructions: list[Instruction] = []
        for job in list(self._again) if self.capacity.workers else ():
            if failures := self._roster.last_words(job.trail, job.trail.failures):
                instructions += self._settle(job, failures)
                if not job.unfinished:
                    self._again.remove(job)
        return instructions

    def _on_refusal(self, job: _Job, refused: Refused, now_s: float) -> None:
        if refused.worker:
            self._roster.note_refusal(
                job.trail, refused.worker, refused.why.removeprefix(f"{refused.worker}: ")
            )
        if not refused.worker or self._roster.is_refused_by_all(job.trail):
            self._early_stop.note_refusal(refused.why, now_s)
            self._paused_until_s = now_s + PAUSE_AFTER_REFUSAL_S

    def _on_report(self, job: _Job, report: Report, now_s: float) -> list[Instruction]:
        if job.claimed_s is None:
            job.claimed_s = job.progress_s = now_s
            self._early_stop.note_claim()
        job.record = report.record or job.record
        job.worker = (job.record and job.record.worker) or job.worker
        job.outage = None if report.throttles else report.waiting_on
        unfinished_before = len(job.unfinished)
        instructions = self._judge(job, report, now_s)
        if job.kind != "copy":
            instructions += self._assemble(job, report, now_s)
        if len(job.unfinished) < unfinished_before:
            job.stalled_at = job.stalls = 0
        if report.answered > job.answered or len(job.unfinished) < unfinished_before:
            job.answered, job.progress_s = max(job.answered, report.answered), now_s
            if job.answered > job.stalled_at or not job.stalled_at:
                self._early_stop.note_progress(now_s)
            elif job.stalls == 1:
                self._early_stop.note_catching_up(now_s)
        self._early_stop.waiting_on = report.waiting_on or self._early_stop.waiting_on
        if not job.is_trailing and (report.final or is_trailing(len(job.unfinished), job.size)):
            job.is_trailing = True
            self._waiting[job.kind].note_duration(job.size, now_s - job.claimed_s)
        if report.final:
            instructions += self._end(report.attempt, now_s)
        return instructions

    def _judge(self, job: _Job, report: Report, now_s: float) -> list[Instruction]:
        """Settle a report's outcomes, but for failures that another worker might not meet."""
        roster, trail, worker = self._roster, job.trail, job.worker
        if not worker or (self.capacity.workers and not roster.present):  # none can be asked by name
            return self._settle(job, report.outcomes)
        outcomes = [each for each in report.outcomes if each.status != "failed"]
        done = [each.id for results in (outcomes, report.opened, report.parts) for each in results]
        set_aside = roster.note_successes(trail, worker, done, now_s)
        for failure in (each for each in report.outcomes if each.status == "failed"):
            if failure.cause is None and 0 < self._rules.max_attempts <= failure.attempts:
                outcomes.append(failure)  # retries never multiply
            else:
                roster.note_failure(trail, worker, failure)
                outcomes += roster.last_words(trail, [failure.id]) if self.capacity.workers else []
        return [*set_aside, *self._settle(job, outcomes)]

    def _settle(self, job: _Job, reported: list[Outcome]) -> list[Instruction]:
        outcomes, steps = [], []
        for outcome in reported:
            if job.kind == "copy":
                step = job.unfinished.pop(outcome.id, None)
            elif job.kind == "parts" and outcome.status != "failed":
                continue
            elif step := self._claim_steps_of(job, outcome.id):
                outcome = self._multiparts.end(outcome)
            if step:
                outcomes.append(outcome)
                steps.append(step)
        self._early_stop.note_outcomes(outcomes)
        return [Settle(job.number, outcomes, transfers_of(steps), job.kind != "copy")] if outcomes else []

    def _claim_steps_of(self, job: _Job, transfer_id: int) -> Step | None:
        """Take a large transfer's steps from the job, and give one of them if they still count."""
        keys: list[_Key] = [transfer_id]
        if job.kind == "parts":
            keys = [key for key, step in job.unfinished.items() if transfer_of(step).id == transfer_id]
        steps = [job.unfinished.pop(key) for key in keys if key in job.unfinished]
        return next((step for step in steps if self._multiparts.is_current(step)), None)

    def _assemble(self, job: _Job, report: Report, now_s: float) -> list[Instruction]:
        instructions: list[Instruction] = []
        for opened in self._multiparts.largest_first(report.opened) if job.kind == "open" else ():
            if job.unfinished.pop(opened.id, None):
                part_size = self._multiparts.part_size(opened.id)
                instructions.append(
                    KeepUpload(opened.id, opened.upload_id, part_size, max(0, opened.asked - 1))
                )
                self._queue(self._multiparts.opened(opened), now_s)
        kept = []
        for copied in report.parts:
            step = job.unfinished.pop((copied.id, copied.part.number), None)
            if step and self._multiparts.is_current(step):
                kept.append(copied)
                self._queue(self._multiparts.part_copied(copied), now_s)
        instructions += [KeepParts(kept)] if kept else []
        for gone in report.gone:
            if not (step := self._claim_steps_of(job, gone.id)):
                continue
            instructions.append(KeepUpload(gone.id, None))
            if transfer := self._multiparts.restart(gone.id):
                self._queue([transfer], now_s)
            else:
                outcome = self._multiparts.end(Outcome(gone.id, "failed", note=_KEEPS_BEING_ABORTED))
                instructions.append(Settle(job.number, [outcome], [transfer_of(step)], in_parts=True))
        return instructions

    def _end(self, attempt: AttemptId, now_s: float, lost: Lost | None = None) -> list[Instruction]:
        """End an attempt, and queue whatever it left unfinished."""
        job = self._out.pop(attempt)
        instructions: list[Instruction] = [EndAttempt(attempt, job.record, *(lost[1:] if lost else ()))]
        job.losses += bool(lost and lost.worker_died)
        steps = list(job.unfinished.values())
        if not steps:
            return instructions
        for settled in job.trail.failures.keys() - {each.id for each in transfers_of(steps)}:
            del job.trail.failures[settled]
        if not (lost and lost.worker_died) or job.losses < SUSPECT_AFTER:
            self._again.append(job)
        elif len(steps) > 1:
            pieces = (steps[start::SPLIT_INTO] for start in range(min(SPLIT_INTO, len(steps))))
            self._again += (self._new_job(job.kind, piece, SUSPECT_AFTER) for piece in pieces)
        elif job.losses <= ALONE_AFTER:
            self._again.appendleft(job)
        else:
            culprit = Outcome(transfer_of(steps[0]).id, "failed", note=_KILLS_WORKERS)
            instructions += self._settle(job, [culprit])
        if lost and lost.worker_died and job.losses >= SUSPECT_AFTER:
            self._early_stop.note_progress(now_s)  # the search for the culprit has narrowed
        return instructions

    def _queue(self, steps: list[Step], now_s: float) -> None:
        for step in steps:
            kind: StepKind = "open" if isinstance(step, Transfer) else "parts"
            self._waiting["complete" if isinstance(step, Completion) else kind].add([step], now_s)

    def _queue_scouts(self) -> None:
        """Before giving up on denials, try a file from each folder that waits: they may be one folder's."""
        waiting = self._waiting["copy"]
        by_folder = {
            (urls.folder(each.source), urls.folder(each.target)): each
            for each in map(transfer_of, waiting.steps)
        }
        if scouts := [*by_folder.values()][:: -math.ceil(len(by_folder) / FULL_JOB) or None]:
            for scout in scouts:
                waiting.steps.remove(scout)
                waiting.size_bytes -= scout.size
            self._again.append(self._new_job("copy", [*scouts]))

    @property
    def _most_out(self) -> int:
        max_rate, (workers, jobs, _) = self._rules.max_rate, self.capacity
        jobs -= self._aside and jobs * self._aside // workers
        return min(jobs, math.ceil(max_rate / RATE_FOR_A_JOB)) if max_rate else jobs

    @property
    def _room(self) -> int:
        """How many more jobs may be out."""
        if not (max_rate := self._rules.max_rate):
            trailing = sum(job.is_trailing for job in self._out.values())
            return self._most_out - len(self._out) + trailing - trailing // TRAILING_TO_A_PLACE
        # Jobs that left when there were fewer workers hold larger shares of the rate.
        share_left = 1 - sum(job.requests_per_s for job in self._out.values()) / max_rate
        return min(self._most_out - len(self._out), math.floor(share_left * self._most_out + 1e-9))

    def _next_job(self, now_s: float) -> _Job | None:
        room = self._room
        if room + self._spare("parts") > 0 and self._again and (job := self._next_again()):
            return job
        if self._early_stop.is_alarmed:
            return None
        for kind, waiting in self._waiting.items():
            more_is_coming = self._supply.more_is_coming or self._supply.still_to_come > 0
            while room + self._spare(kind) > 0 and waiting.ripe_at_s(more_is_coming) <= now_s:
                taken = waiting.take(self.capacity, self._supply.still_to_come if kind == "copy" else 0)
                if steps := self._current(kind, taken):
                    return self._new_job(kind, steps)
        return None

    def _spare(self, kind: StepKind) -> int:
        return 0 if self._rules.max_rate else _SPARE_JOBS[kind]

    def _next_again(self) -> _Job | None:
        a_suspect_is_out = any(job.losses >= SUSPECT_AFTER for job in self._out.values())
        for job in list(self._again):
            if job.losses < SUSPECT_AFTER or not a_suspect_is_out:
                self._again.remove(job)
                job.unfinished = _by_key(self._current(job.kind, list(job.unfinished.values())))
                if job.unfinished:
                    return job
        return None

    def _current(self, kind: StepKind, steps: list[Step]) -> list[Step]:
        return [step for step in steps if self._multiparts.is_current(step)] if kind == "parts" else steps

    def _new_job(self, kind: StepKind, steps: list[Step], losses: int = 0) -> _Job:
        return _Job(next(self._job_numbers), kind, _by_key(steps), losses)

    def _dispatch(self, job: _Job, now_s: float) -> Dispatch:
        attempt = AttemptId(job.number, job.attempts + 1)
        rate = (self._rules.max_rate or 0) / max(1, self._most_out)
        worker = self._roster.choose(job.trail, (each.worker for each in self._out.values()), now_s)
        history = job.losses, attempt.number, job.stalled_at, job.stalls, job.trail
        self._out[attempt] = _Job(
            job.number, job.kind, job.unfinished, *history, len(job.unfinished), rate, worker
        )
        return Dispatch(attempt, job.kind, list(job.unfinished.values()), rate or None, worker)


def _by_key(steps: list[Step]) -> dict[_Key, Step]:
    if steps and isinstance(steps[0], PartCopy):
        return {(step.transfer.id, step.part.number): step for step in steps if isinstance(step, PartCopy)}
    return {transfer.id: step for transfer, step in zip(transfers_of(steps), steps, strict=True)}
