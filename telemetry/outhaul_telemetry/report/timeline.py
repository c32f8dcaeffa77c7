"""Attempts as bars, a lane for each worker. Beyond what a page can draw, ordinary attempts merge."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from outhaul_core.trace import TraceRecord
from outhaul_core.units import format_count
from outhaul_telemetry.report import formatting
from outhaul_telemetry.report.outcome import has_failed
from outhaul_telemetry.report.throughput import amount
from outhaul_telemetry.report.time_axis import Span, TimeAxis

MAX_LANES = 32
MAX_BARS = 1500
_MAX_TRACKS = 6
_MERGE_GAP = 0.01  # of the axis
# In the order that they are kept when not all can be drawn.
KINDS = {"spot": "spot interruption", "failed": "failed or lost", "retry": "retry", "ok": "first attempt"}


class Bar(NamedTuple):
    kind: str
    left: float  # percent
    width: float
    track: int
    title: str


class Lane(NamedTuple):
    name: str
    tracks: int
    bars: list[Bar]


class Timeline:
    def __init__(self, axis: TimeAxis, lane_of: Callable[[TraceRecord], str]) -> None:
        spans = axis.spans
        kinds = [_kind(span.record) for span in spans]
        counts = Counter(kinds)
        drawn = set(range(len(spans)))
        if len(spans) > MAX_BARS:
            drawn = set()
            for kind in ("spot", "failed", "retry"):
                found = [at for at in range(len(spans)) if kinds[at] == kind]
                room = min(MAX_BARS - len(drawn), len(found))
                drawn.update(found[i * len(found) // room] for i in range(room))  # evenly through the run
        self.legend = [(kind, KINDS[kind], counts[kind]) for kind in reversed(KINDS) if counts[kind]]
        self.merged = len(spans) - len(drawn)  # attempts that have no bar of their own
        self.merged_troubled = max(self.merged - counts["ok"], 0)

        members: dict[str, list[int]] = {}
        for at, span in enumerate(spans):
            members.setdefault(lane_of(span.record), []).append(at)
        if len(members) > MAX_LANES:
            rest = [members.pop(name) for name in list(members)[MAX_LANES - 1 :]]
            members[f"{len(rest):,} others"] = sorted(at for group in rest for at in group)
        self.lanes = []
        for name, group in members.items():
            busy = _merged([spans[at] for at in group if at not in drawn], axis)
            own = [(spans[at], kinds[at]) for at in group if at in drawn]
            bars = busy + _stacked(own, axis, first_track=1 if busy else 0)
            self.lanes.append(Lane(formatting.clip(name), 1 + max(bar.track for bar in bars), bars))


def _kind(record: TraceRecord) -> str:
    if record.num_spot_interruptions:
        return "spot"
    if has_failed(record):
        return "failed"
    return "retry" if (record.attempt or 1) > 1 else "ok"


def _bar(kind: str, start: float, end: float, track: int, title: str) -> Bar:
    return Bar(kind, round(100 * start, 2), round(100 * (end - start), 2), track, title)


def _stacked(spans: list[tuple[Span, str]], axis: TimeAxis, first_track: int) -> list[Bar]:
    """Attempts that overlap go on separate tracks while there are any. Troubled ones are painted last."""
    ends = [0] * _MAX_TRACKS
    bars = []
    for span, kind in spans:
        track = next((at for at, end in enumerate(ends) if end <= span.start_ms), ends.index(min(ends)))
        ends[track] = max(ends[track], span.end_ms)
        start, end = axis.share(span.start_ms), axis.share(span.end_ms)
        bars.append(_bar(kind, start, end, first_track + track, _title(span)))
    return sorted(bars, key=lambda bar: -list(KINDS).index(bar.kind))


def _merged(spans: list[Span], axis: TimeAxis) -> list[Bar]:
    stretches: list[tuple[float, float, int]] = []
    for span in spans:
        start, end, attempts = axis.share(span.start_ms), axis.share(span.end_ms), 1
        if stretches and start <= stretches[-1][1] + _MERGE_GAP:
            start, earlier_end, earlier = stretches.pop()
            end, attempts = max(end, earlier_end), earlier + 1
        stretches.append((start, end, attempts))
    return [_bar("busy", start, end, 0, format_count(total, "attempt")) for start, end, total in stretches]


def _title(span: Span) -> str:
    record = span.record
    files, spot = int(amount(record, "files")), record.num_spot_interruptions
    facts = [
        formatting.clip(record.name or record.hash or "unnamed", 60),
        formatting.duration(span.length_ms),
        f"{format_count(files, 'file')}, {formatting.size(amount(record, 'bytes'))}" if files else "",
        f"attempt {record.attempt}" if (record.attempt or 1) > 1 else "",
        ("failed" if record.exit is None else f"exit {record.exit}") if has_failed(record) else "",
        format_count(spot, "spot interruption") if spot else "",
    ]
    return " · ".join(filter(None, facts))
