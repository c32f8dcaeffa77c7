"""Trace records as the rows that a model sees: one flat mapping a task, grouped by process."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from outhaul_core.errors import RequestError
from outhaul_core.trace import COPY_PROCESS, SUCCEEDED, Feature, TraceRecord, process_in

Row = Mapping[str, Feature]

DEFAULT_TARGETS = ("realtime", "peak_rss", "write_bytes")
UNNAMED_PROCESS = "unnamed"
_TARGET_ALIASES = {"runtime": "realtime"}
_FIELDS = {
    name: field.alias or name
    for name, field in TraceRecord.model_fields.items()
    if name not in ("features", "gpu_metrics", "module", "script", "env")
}
_KNOWN_BEFOREHAND = ("cpus", "accelerator", "accelerator_type", "machineType", "queue")
# Results, which would look like excellent predictors and are not there when an estimate is wanted.
_RESULTS = frozenset({"runtime_hr", "memory_GB", "disk_GB"})
_COPY_RESULTS = frozenset({"requests", "retries", "throttles", "failed", "concurrency"})


def row_of(record: TraceRecord) -> dict[str, Feature]:
    """What is known of a task, under Nextflow's names. GPU metrics are `gpu.pct` and so on."""
    gpu = {f"gpu.{key}": value for key, value in (record.gpu_metrics or {}).items()}
    fields = {
        column: value for name, column in _FIELDS.items() if (value := getattr(record, name)) is not None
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


def successes(records: Sequence[TraceRecord]) -> list[TraceRecord]:
    """The records with exit 0; where none has an exit code, those not marked as failed or unfinished."""
    if any(record.exit is not None for record in records):
        return [record for record in records if record.exit == 0]
    return [record for record in records if record.status in (None, *SUCCEEDED)]


def candidate_features(process: str, records: Sequence[TraceRecord]) -> list[str]:
    """The columns that are known before a task runs."""
    names = {name for record in records for name in record.features or ()} - _RESULTS
    if process == COPY_PROCESS:
        names -= _COPY_RESULTS
    return [*sorted(names - set(_FIELDS.values())), *_KNOWN_BEFOREHAND]


def target_column(name: str, columns: set[str]) -> str:
    return name if name in columns else _TARGET_ALIASES.get(name, name)


def require_columns(names: Iterable[str], columns: set[str]) -> None:
    for name in names:
        if name not in columns:
            near = get_close_matches(name, sorted(columns), n=1)
            known = ", ".join(sorted(columns - set(_FIELDS.values()))[:20]) or "none"
            hint = f"did you mean {near[0]!r}?" if near else f"features here: {known}"
            raise RequestError(f"no successful task has a value for {name!r}", hint)


def label(value: Feature) -> str:
    """A value as a category or a key: 10, 10.0 and '10' are one."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
