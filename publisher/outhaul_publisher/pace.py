"""How fast a run has gone of late, and so when it will end."""

import time
from collections import deque
from typing import NamedTuple

from outhaul_core.receipt import work_of
from outhaul_publisher.ledger.rows import Counts

RATE_OVER_S = 10


class Reading(NamedTuple):
    files: int  # that are settled
    size: int  # that is copied, with the parts of large objects
    share_done: float
    files_per_s: float
    bytes_per_s: float
    eta_s: int | None  # for what is planned so far


class Pace:
    def __init__(self, counts: Counts) -> None:
        self._moments = deque([(time.monotonic(), counts.settled, counts.bytes)])

    def read(self, counts: Counts, bytes_in_parts: int) -> Reading:
        now_s, files = time.monotonic(), counts.settled
        size = counts.bytes + min(bytes_in_parts, counts.pending_bytes)
        self._moments.append((now_s, files, size))
        while now_s - self._moments[1][0] > RATE_OVER_S:
            self._moments.popleft()
        then_s, files_then, size_then = self._moments[0]
        done, total = (
            work_of(files, size),
            work_of(files + counts.pending, counts.bytes + counts.pending_bytes),
        )
        gained, elapsed_s = done - work_of(files_then, size_then), now_s - then_s
        return Reading(
            files,
            size,
            share_done=done / total if total else 0,
            files_per_s=(files - files_then) / elapsed_s,
            bytes_per_s=max(0, size - size_then) / elapsed_s,
            eta_s=round(1 + (total - done) * elapsed_s / gained) if gained > 0 else None,
        )
