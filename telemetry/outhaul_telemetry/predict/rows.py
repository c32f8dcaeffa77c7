"""Trace records as the rows that a model sees: one flat mapping a task, grouped by process."""

from collections.abc import Iterable, Mapping, Sequence

from outhaul_core.trace import SUCCEEDED, Feature, TraceRecord, process_in

Row = Mapping[str, Feature]

UNNAMED_PROCESS = "unnamed"
_TARGET_ALIASES = {"runtime": "realtime"}
FIELDS = {
    name: field.alias or name
    for name, field in TraceRecord.model_fields.items()
    if name not in ("features", "gpu_metrics", "module", "script", "env")
}


def row_of(record: TraceRecord) -> dict[str, Feature]:
    """What is known of a task, under Nextflow's names. GPU metrics are `gpu.pct` and so on."""
    gpu = {f"gpu.{key}": value for key, value in (record.gpu_metrics or {}).items()}
    fields = {
        column: value for name, column in FIELDS.items() if (value := getattr(record, name)) is not None
    }
    return {
        column: value
        for column, value in {**gpu, **(record.features or {}), **fields}.items()
        if (isinstance(value, str) and value) or (isinstance(value, int | float) and abs(value) < 1e100)
    }


def process_of(record: TraceRecord) -> str:
    return record.process or process_in(record.name) or UNNAMED_PROCESS


def has_run_whole(record: TraceRecord) -> bool:
    """Nothing says that it was cut short. A plain table may have neither exit codes nor states."""
    return record.exit in (0, None) and record.status in (None, *SUCCEEDED)


def by_process(records: Iterable[TraceRecord]) -> dict[str, list[TraceRecord]]:
    """Each execution once: a resumed run lists its cached tasks again, perhaps with more features."""
    groups: dict[str, dict[object, TraceRecord]] = {}
    for at, record in enumerate(records):
        group = groups.setdefault(process_of(record), {})
        execution = (record.hash, record.attempt, record.start, record.realtime) if record.hash else at
        first = group.setdefault(execution, record)
        if first is not record and record.features:
            group[execution] = first.model_copy(update={"features": record.features | (first.features or {})})
    return {process: list(group.values()) for process, group in groups.items()}


def named(processes: Sequence[str]) -> str:
    """Short enough for a line that sums up many processes."""
    return processes[0].rpartition(":")[2] + (f" and {len(processes) - 1:,} more" if processes[1:] else "")


def target_column(name: str, columns: set[str]) -> str:
    return name if name in columns else _TARGET_ALIASES.get(name, name)


def label(value: Feature) -> str:
    """A value as a category or a key: 10, 10.0 and '10' are one."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
