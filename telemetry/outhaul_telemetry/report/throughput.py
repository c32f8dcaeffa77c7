"""Work over time. A record has only totals, so each is spread evenly over its attempt."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from math import floor, log10
from typing import NamedTuple

from outhaul_core.trace import TraceRecord
from outhaul_telemetry.report import formatting
from outhaul_telemetry.report.time_axis import Span, TimeAxis

BINS = 120

_Work = Callable[[Span], float]  # an attempt's height on a chart, times its milliseconds


class Chart(NamedTuple):
    title: str
    peak: str
    mean: str
    levels: list[str]  # the vertical axis, from the top
    heights: list[float]  # percent of the top level
    readings: list[str]


def copy_charts(axis: TimeAxis) -> Iterator[Chart]:
    yield from _chart("Files a second", axis, lambda span: 1000 * _files_done(span.record))
    yield from _chart("Data a second", axis, lambda span: 1000 * _bytes_done(span.record), in_bytes=True)


def task_charts(axis: TimeAxis) -> Iterator[Chart]:
    yield from _chart("Tasks running", axis, lambda span: span.length_ms)
    yield from _chart("Cores in use", axis, lambda span: span.length_ms * (span.record.pcpu or 0) / 100)


def amount(record: TraceRecord, feature: str) -> float:
    value = (record.features or {}).get(feature, 0)
    return value if isinstance(value, int | float) and 0 < value < 1e30 else 0


def _did_work(record: TraceRecord, *steps: str) -> bool:
    """An attempt that was lost is done again, and counts then. A large object takes several steps."""
    reported = record.status in ("COMPLETED", None) or amount(record, "failed") > 0
    return reported and (record.features or {}).get("step", "copy") in steps


def _files_done(record: TraceRecord) -> float:
    done = max(amount(record, "files") - amount(record, "failed"), 0)
    return done if _did_work(record, "copy", "complete") else 0


def _bytes_done(record: TraceRecord) -> float:
    return amount(record, "bytes") if _did_work(record, "copy", "parts") else 0


def _spread(work: _Work, axis: TimeAxis) -> list[float]:
    """Each span's work, shared among the bins that it covers, in constant time a span."""
    edges, slopes = [0.0] * BINS, [0.0] * BINS
    for span in axis.spans:
        total = work(span) * BINS / axis.length_ms
        start, end = axis.share(span.start_ms) * BINS, axis.share(span.end_ms) * BINS
        first, last = min(int(start), BINS - 1), min(int(end), BINS - 1)
        if first == last:
            edges[first] += total
            continue
        rate = total / (end - start)
        edges[first] += rate * (first + 1 - start)
        edges[last] += rate * (end - last)
        slopes[first + 1] += rate
        slopes[last] -= rate
    values = [edge + whole for edge, whole in zip(edges, accumulate(slopes), strict=True)]
    dust = max(0, *values) * 1e-9
    return [value if value > dust else 0.0 for value in values]


def _chart(title: str, axis: TimeAxis, work: _Work, in_bytes: bool = False) -> Iterator[Chart]:
    """The chart, unless there is nothing to draw."""
    values = _spread(work, axis)
    if not 0 < (peak := max(values)) < 1e40:
        return
    show, base = (formatting.size, 1024) if in_bytes else (formatting.number, 1000)
    unit = base ** max(floor(log10(peak) / log10(base)), 0)
    unit *= 10 ** floor(log10(peak / unit))
    top = next(step * unit for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * unit >= peak * (1 - 1e-9))
    yield Chart(
        title=title,
        peak=show(peak),
        mean=show(sum(values) / BINS),
        levels=[show(top), show(top / 2), "0"],
        heights=[round(100 * value / top, 1) for value in values],
        readings=[
            f"{show(value)} at {formatting.duration(at * axis.length_ms / BINS)}"
            for at, value in enumerate(values)
        ],
    )
