"""Trace records as the rows that a model sees: one flat mapping a task, grouped by process."""

from collections.abc import Iterable, Mapping

from outhaul_core.trace import Feature, TraceRecord, process_in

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


def by_process(records: Iterable[TraceRecord]) -> dict[str, list[TraceRecord]]:
    """Each execution once: a resumed run lists its cached tasks again."""
    groups: dict[str, list[TraceRecord]] = {}
    seen = set()
    for record in records:
        process = process_of(record)
        execution = (process, record.hash, record.attempt, record.start, record.realtime)
        if record.hash is None or execution not in seen:
            seen.add(execution)
            groups.setdefault(process, []).append(record)
    return groups


def target_column(name: str, columns: set[str]) -> str:
    return name if name in columns else _TARGET_ALIASES.get(name, name)


def label(value: Feature) -> str:
    """A value as a category or a key: 10, 10.0 and '10' are one."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
