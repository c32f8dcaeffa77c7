"""What each process asked for, and what it used."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from outhaul_core.trace import KILLED, TraceRecord
from outhaul_core.units import GB_HOUR
from outhaul_telemetry.predict.rows import process_of
from outhaul_telemetry.report.formatting import clip
from outhaul_telemetry.report.outcome import has_failed

# Each directive, the field that measures its use, and how many of that field's units make one of its own.
_MEASURES = {"memory": ("peak_rss", 1), "time": ("realtime", 1), "cpus": ("pcpu", 100)}
_GPU_UNITS = {"pct": 1, "peak": 1, "active_time": 1, "peak_mem_used": 1 << 20, "mem": 1 << 20}


class Spread(NamedTuple):
    """All None where no attempt measured it."""

    least: float | None = None
    median: float | None = None
    most: float | None = None
    total: float | None = None


class Fit(NamedTuple):
    """How well a directive suits the attempts."""

    used: Spread
    requested: Spread
    share: Spread  # of each attempt's own request, since a retry often asks for more


class MemoryHeld(NamedTuple):
    """In GB-hours. A failed attempt wastes all that it held."""

    total: float
    unused: float
    by_failures: float

    @classmethod
    def by(cls, records: Iterable[TraceRecord]) -> "MemoryHeld | None":
        """None unless some attempt's request, time and use are known."""
        total = spare = by_failures = 0.0
        for record in records:
            memory, ms, peak = map(_number, (record.memory, record.realtime, record.peak_rss))
            if memory and ms and has_failed(record):
                total, by_failures = total + memory * ms, by_failures + memory * ms
            elif memory and ms and peak is not None:
                total, spare = total + memory * ms, spare + max(memory - peak, 0) * ms
        if not total:
            return None
        return cls(total / GB_HOUR, (spare + by_failures) / GB_HOUR, by_failures / GB_HOUR)


class Usage:
    def __init__(self, process: str, records: list[TraceRecord]) -> None:
        self.process = clip(process)
        self.attempts = len(records)
        self.failed = sum(map(has_failed, records))
        self.killed = sum(has_failed(record) and record.exit == KILLED for record in records)
        self.fit = {directive: _fit(records, directive) for directive in _MEASURES}
        self.held = MemoryHeld.by(records)
        self.read = _spread(record.rchar for record in records).total
        self.written = _spread(record.wchar for record in records).total
        gpus = [record.gpu_metrics for record in records if record.gpu_metrics]
        self.gpu_attempts = len(gpus)
        self.gpu_names = clip(", ".join(sorted({str(gpu["name"]) for gpu in gpus if gpu.get("name")})))
        self.of_gpu = {key: _spread((gpu.get(key) for gpu in gpus), unit) for key, unit in _GPU_UNITS.items()}


class Resources:
    """Processes that left the most memory unused come first, and then those that took the most time."""

    def __init__(self, tasks: Sequence[TraceRecord], copies: Sequence[TraceRecord]) -> None:
        groups: dict[str, list[TraceRecord]] = {}
        for task in tasks:
            groups.setdefault(process_of(task), []).append(task)
        self.usages = sorted((Usage(*group) for group in groups.items()), key=_cost, reverse=True)
        if copies:
            # A copy job requests nothing: its `cpus` are its machine's.
            self.usages.append(Usage("copy jobs", [job.model_copy(update={"cpus": None}) for job in copies]))
        self.held = MemoryHeld.by(tasks)
        self.requested = [name for name in _MEASURES if any(getattr(task, name) for task in tasks)]
        self.unrequested = [name for name in _MEASURES if tasks and name not in self.requested]
        self.most_used = {
            name: max((usage.fit[name].used.most or 0 for usage in self.usages), default=0)
            for name in _MEASURES
        }
        self.has_io = any(record.rchar or record.wchar for record in tasks or copies)


def _cost(usage: Usage) -> tuple[float, float]:
    return usage.held.unused if usage.held else 0, usage.fit["time"].used.total or 0


def _fit(records: list[TraceRecord], directive: str) -> Fit:
    field, units = _MEASURES[directive]
    used = [_number(getattr(record, field)) for record in records]
    requested = [_number(getattr(record, directive)) or None for record in records]
    pairs = zip(used, requested, strict=True)
    shares = (use / units / request for use, request in pairs if request and use is not None)
    return Fit(_spread(used, 1 / units), _spread(requested), _spread(shares))


def _number(value: object) -> float | None:
    # Fusion's block is passed on unchecked, so a value may be anything.
    return value if isinstance(value, int | float) and 0 <= value < 1e30 else None


def _spread(values: Iterable[object], unit: float = 1) -> Spread:
    numbers = [number * unit for number in map(_number, values) if number is not None]
    return Spread(min(numbers), median(numbers), max(numbers), sum(numbers)) if numbers else Spread()
