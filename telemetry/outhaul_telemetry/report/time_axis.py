"""The time axis that a set of attempts share."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from outhaul_core.trace import TraceRecord
from outhaul_telemetry.report.formatting import duration

_MIN_PAUSE_MS = 60_000
_LAST_MS = 253_402_300_799_000  # the end of the year 9999
_STEPS_MS = [
    *(step * 10**power for power in range(4) for step in (1, 2, 5)),
    *(step * 1000 for step in (10, 15, 30)),
    *(step * 60_000 for step in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(step * 10**power * 86_400_000 for power in range(7) for step in (1, 2, 5)),
]


class Span(NamedTuple):
    start_ms: int
    end_ms: int
    length_ms: int
    record: TraceRecord


def spans_of(records: Iterable[TraceRecord]) -> list[Span]:
    """The attempts that can be placed in time, by start. A cached task ran in another run."""
    spans = []
    for record in records:
        start, end = record.start, record.complete
        if not end and record.submit and record.duration is not None:  # Nextflow's default columns
            end = record.submit + record.duration
        if not start:
            start = end - record.realtime if end and record.realtime is not None else record.submit
        if start and 0 < start < _LAST_MS and record.status != "CACHED":
            end = min(max(start, end or start + (record.realtime or 0)), _LAST_MS)
            spans.append(Span(start, end, end - start, record))
    return sorted(spans, key=lambda span: span.start_ms)


class TimeAxis:
    """Maps moments to 0..1. A pause longer than all the work, as before a resume, is cut out."""

    def __init__(self, spans: list[Span]) -> None:
        self.spans = spans
        first = end = spans[0].start_ms
        gaps = []
        for span in spans:
            if span.start_ms > end:
                gaps.append((span.start_ms, span.start_ms - end))
            end = max(end, span.end_ms)
        busy_ms = end - first - sum(length for _, length in gaps)
        self._resumes, self._cut_ms = [first], [0]
        for resume, length in gaps:
            if length > max(busy_ms, _MIN_PAUSE_MS):
                self._resumes.append(resume)
                self._cut_ms.append(self._cut_ms[-1] + length)
        self.paused_ms = self._cut_ms[-1]
        self.length_ms = max(end - first - self.paused_ms, 1)
        self.began = f"{datetime.fromtimestamp(first / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"

    def share(self, moment_ms: int) -> float:
        cut_ms = self._cut_ms[bisect_right(self._resumes, moment_ms) - 1]
        return (moment_ms - self._resumes[0] - cut_ms) / self.length_ms

    def ticks(self) -> list[tuple[float, str]]:
        step = next(step for step in _STEPS_MS if self.length_ms / step <= 6)
        moments = range(0, int(self.length_ms * 0.96) + 1, step)
        return [(100 * ms / self.length_ms, duration(ms) if ms else "0") for ms in moments]
