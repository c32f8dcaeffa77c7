"""Steps that wait for a job, and when and how many of them leave. Pure: time is passed in."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from outhaul_core.executor import Capacity
from outhaul_core.jobs import MAX_PARTS, Step, StepKind

# A worker overlaps eight jobs, and eight of these fill its 1,024 connections.
FULL_JOB = 128
LARGEST_JOB = 1000
# Jobs are halved when they take longer, so that a slow worker cannot hold the end of a run.
QUICK_JOB_S, SLOW_JOB_S = 1.0, 4.0
MOST_STEPS_OUT = 200_000  # bounds the head's memory, however many workers there are

_SIZE_OF: dict[StepKind, Callable[[Any], int]] = {
    "copy": attrgetter("size"),
    "open": lambda _: 0,
    "parts": attrgetter("part.size"),
    "complete": lambda step: len(step.parts),  # its message grows with them
}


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
        self._size_of = _SIZE_OF[kind]
        self._since_s = 0.0
        self._ever = 0
        self._ceiling = 2 * FULL_JOB

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, steps: Sequence[Step], now_s: float) -> None:
        if not self.steps:
            self._since_s = now_s
        self.steps += steps
        self.size_bytes += sum(map(self._size_of, steps))
        self._ever += len(steps)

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
        room = MAX_PARTS if self.kind == "complete" else self._rule.size_bytes
        totals = list(itertools.accumulate(map(self._size_of, itertools.islice(self.steps, count))))
        count = max(1, bisect.bisect_right(totals, room))
        self.size_bytes -= totals[count - 1]
        return [self.steps.popleft() for _ in range(count)]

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
