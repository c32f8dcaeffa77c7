"""What each process used."""

from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.rows import process_of
from outhaul_telemetry.report.formatting import clip
from outhaul_telemetry.report.outcome import has_failed

_FIELDS = ("realtime", "pcpu", "peak_rss", "memory", "rchar", "wchar")
_GPU_UNITS = {"pct": 1, "peak": 1, "active_time": 1, "peak_mem_used": 1 << 20, "mem": 1 << 20}


class Spread(NamedTuple):
    """All None where no attempt measured it."""

    median: float | None = None
    most: float | None = None
    total: float | None = None


class Usage:
    def __init__(self, process: str, records: list[TraceRecord]) -> None:
        self.process = "copy jobs" if process == COPY_PROCESS else clip(process)
        self.attempts = len(records)
        self.failed = sum(map(has_failed, records))
        self.of = {field: _spread(getattr(record, field) for record in records) for field in _FIELDS}
        gpus = [record.gpu_metrics for record in records if record.gpu_metrics]
        self.gpu_attempts = len(gpus)
        self.gpu_names = clip(", ".join(sorted({str(gpu["name"]) for gpu in gpus if gpu.get("name")})))
        self.of_gpu = {key: _spread((gpu.get(key) for gpu in gpus), unit) for key, unit in _GPU_UNITS.items()}


def usage_by_process(records: Iterable[TraceRecord]) -> list[Usage]:
    """Those that took the most time first."""
    groups: dict[str, list[TraceRecord]] = {}
    for record in records:
        groups.setdefault(process_of(record), []).append(record)
    usages = (Usage(process, group) for process, group in groups.items())
    return sorted(usages, key=lambda usage: -(usage.of["realtime"].total or 0))


def _spread(values: Iterable[object], unit: int = 1) -> Spread:
    # Fusion's block is passed on unchecked, so a value may be anything.
    numbers = [value * unit for value in values if isinstance(value, int | float) and 0 <= value < 1e30]
    return Spread(median(numbers), max(numbers), sum(numbers)) if numbers else Spread()
