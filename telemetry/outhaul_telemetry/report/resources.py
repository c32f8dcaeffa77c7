"""What each process used."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.rows import process_of
from outhaul_telemetry.report.formatting import clip
from outhaul_telemetry.report.outcome import has_failed


class Spread(NamedTuple):
    median: float
    most: float
    total: float


class GpuUse(NamedTuple):
    names: str
    attempts: int
    mean_percent: Spread | None
    peak_percent: Spread | None
    peak_bytes: Spread | None
    capacity_bytes: Spread | None
    active_ms: Spread | None


class Usage(NamedTuple):
    """A field is None where no attempt measured it."""

    process: str
    attempts: int
    failed: int
    realtime: Spread | None
    cpu: Spread | None
    memory: Spread | None
    requested_memory: Spread | None
    read: Spread | None
    written: Spread | None
    gpu: GpuUse | None


def usage_by_process(records: Iterable[TraceRecord]) -> list[Usage]:
    """Those that took the most time first."""
    groups: dict[str, list[TraceRecord]] = {}
    for record in records:
        groups.setdefault(process_of(record), []).append(record)
    usages = [
        Usage(
            process="copy jobs" if process == COPY_PROCESS else clip(process),
            attempts=len(group),
            failed=sum(map(has_failed, group)),
            realtime=_spread(record.realtime for record in group),
            cpu=_spread(record.pcpu for record in group),
            memory=_spread(record.peak_rss for record in group),
            requested_memory=_spread(record.memory for record in group),
            read=_spread(record.rchar for record in group),
            written=_spread(record.wchar for record in group),
            gpu=_gpu_use(group),
        )
        for process, group in groups.items()
    ]
    return sorted(usages, key=lambda usage: -usage.realtime.total if usage.realtime else 0)


def _gpu_use(records: Sequence[TraceRecord]) -> GpuUse | None:
    blocks = [record.gpu_metrics for record in records if record.gpu_metrics]
    if not blocks:
        return None

    def spread(key: str, unit: int = 1) -> Spread | None:
        return _spread((block.get(key) for block in blocks), unit)

    names = clip(", ".join(sorted({str(block["name"]) for block in blocks if block.get("name")})))
    return GpuUse(
        names=names,
        attempts=len(blocks),
        mean_percent=spread("pct"),
        peak_percent=spread("peak"),
        peak_bytes=spread("peak_mem_used", 1 << 20),
        capacity_bytes=spread("mem", 1 << 20),
        active_ms=spread("active_time"),
    )


def _spread(values: Iterable[object], unit: int = 1) -> Spread | None:
    # Fusion's block is passed on unchecked, so a value may be anything.
    numbers = [value * unit for value in values if isinstance(value, int | float) and 0 <= value < 1e30]
    return Spread(median(numbers), max(numbers), sum(numbers)) if numbers else None
