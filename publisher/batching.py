"""Steps that wait for a job, and when and how many of them leave. Pure: time is passed in."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from outhaul_core.executor import Capacity
from outhaul_core.jobs import MAX_PARTS, Completion, PartCopy, Step, StepKind

# A worker overlaps eight jobs, and eight of these fill its 1,024 connections.
FULL_JOB = 128
LARGEST_JOB = 1000
# Jobs are halved when they take longer, so that a slow worker cannot hold the end of a run.
QUICK_JOB_S, SLOW_JOB_S = 1.0, 4.0
MOST_STEPS_OUT = 200_000  # bounds the head's memory, however many workers there are


@dataclass(frozen=True, slots=True)
class BatchRule:
    size: int | None = None  # None is automatic
    size_bytes: int = 64 << 30
    wait_s: float = 0.1


class Waiting:
    """The steps of one kind, in order of arrival."""

    def __init__(self, kind: StepKind, rule: BatchRule) -> None:
        self.kind = kind
        self.steps: deque[Step] = deque()
        self.size_bytes = 0
        self._rule = rule
        self._since_s = 0.0
        self._ever = 0
        self._ceiling = 2 * FULL_JOB

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, steps: Iterable[Step], now_s: float) -> None:
        if not self.steps:
            self._since_s = now_s
        for step in steps:
            self.steps.append(step)
            self.size_bytes += self._size_of(step)
            self._ever += 1

    def ripe_at_s(self, more_is_coming: bool) -> float:
        """When a job may leave. Only whole copies wait for company: the rest hold a large object up."""
        if not self.steps:
            return math.inf
        is_full = len(self) >= (self._rule.size or FULL_JOB) or self.size_bytes >= self._rule.size_bytes
        if self.kind != "copy" or is_full or not more_is_coming:
            return -math.inf
        return self._since_s + self._rule.wait_s

    def take(self, capacity: Capacity, still_to_come: int = 0) -> list[Step]:
        count = self._rule.size or self._automatic_size(capacity, still_to_come)
        # The message of a completion grows with its parts.
        room = MAX_PARTS if self.kind == "complete" else self._rule.size_bytes
        taken: list[Step] = []
        used = 0
        while self.steps and len(taken) < count:
            size = self._size_of(self.steps[0])
            if taken and used + size > room:
                break
            taken.append(self.steps.popleft())
            used += size
        self.size_bytes -= used
        return taken

    def note_duration(self, steps: int, seconds: float) -> None:
        if seconds > SLOW_JOB_S:
            self._ceiling = max(FULL_JOB, self._ceiling // 2)
        elif seconds < QUICK_JOB_S and steps >= self._ceiling:
            self._ceiling = min(LARGEST_JOB, 2 * self._ceiling)

    def _automatic_size(self, capacity: Capacity, still_to_come: int) -> int:
        """Half of what is left is dealt out at a time, so jobs shrink towards the end and finish together."""
        jobs, workers = max(1, capacity.jobs), max(1, capacity.workers)
        least = min(FULL_JOB, math.ceil(self._ever / workers))  # a small run still uses every worker
        share = min((len(self) + still_to_come) // (2 * jobs), self._ceiling, MOST_STEPS_OUT // jobs)
        return max(least, share)

    def _size_of(self, step: Step) -> int:
        if isinstance(step, PartCopy):
            return step.part.size
        if isinstance(step, Completion):
            return len(step.parts)
        return step.size if self.kind == "copy" else 0
