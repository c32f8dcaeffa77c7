"""Work over time. A record has only totals, so each is spread evenly over its attempt."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from math import floor, log10
from typing import NamedTuple

from outhaul_core.trace import TraceRecord
from outhaul_telemetry.report import formatting
from outhaul_telemetry.report.time_axis import Span, TimeAxis

BINS = 120


class Chart(NamedTuple):
    title: str
    peak: str
    mean: str
    levels: list[str]  # the vertical axis, from the top
    heights: list[float]  # percent of the top level
    readings: list[str]


def copy_charts(spans: list[Span], axis: TimeAxis) -> list[Chart]:
    bin_s = axis.length_ms / 1000 / BINS
    files = _spread(((span, _files_done(span.record) / bin_s) for span in spans), axis)
    sizes = _spread(((span, _bytes_done(span.record) / bin_s) for span in spans), axis)
    charts = (
        _chart("Files a second", files, axis, formatting.number),
        _chart("Data a second", sizes, axis, formatting.size, base=1024),
    )
    return [chart for chart in charts if chart]


def task_charts(spans: list[Span], axis: TimeAxis) -> list[Chart]:
    bin_ms = axis.length_ms / BINS
    lengths = [(span, (span.end_ms - span.start_ms) / bin_ms) for span in spans]
    cores = ((span, bins * (span.record.pcpu or 0) / 100) for span, bins in lengths)
    charts = (
        _chart("Tasks running", _spread(lengths, axis), axis, formatting.number),
        _chart("Cores in use", _spread(cores, axis), axis, formatting.number),
    )
    return [chart for chart in charts if chart]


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


def _spread(totals: Iterable[tuple[Span, float]], axis: TimeAxis) -> list[float]:
    """Each total, shared among the bins that its span covers, in constant time a span."""
    edges, slopes = [0.0] * BINS, [0.0] * BINS
    for span, total in totals:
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


def _chart(
    title: str, values: list[float], axis: TimeAxis, show: Callable[[float], str], base: int = 1000
) -> Chart | None:
    peak = max(values)
    if not 0 < peak < 1e40:
        return None
    unit = base ** max(floor(log10(peak) / log10(base)), 0)
    unit *= 10 ** floor(log10(peak / unit))
    top = next(step * unit for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * unit >= peak * (1 - 1e-9))
    return Chart(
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
