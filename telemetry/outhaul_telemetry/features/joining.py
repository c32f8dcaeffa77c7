"""Giving tasks the features of another table's rows."""

import os
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from outhaul_core.errors import RequestError, warn
from outhaul_core.storage.store import Connection
from outhaul_core.trace import Feature, TraceRecord
from outhaul_telemetry.features.tables import Location, read_table
from outhaul_telemetry.predict.rows import label, row_of

_NODE_KEYS = ("node_type", "machineType", "hostname")  # the first that the table lists wins


def with_features(record: TraceRecord, features: Mapping[str, Feature]) -> TraceRecord:
    return record.model_copy(update={"features": {**(record.features or {}), **features}})


def join_table(
    records: Sequence[TraceRecord],
    table: Location,
    key: str | None = None,
    connection: Connection | None = None,
) -> list[TraceRecord]:
    """Add the features of the table's row with the same `key`. A task's own values are kept.

    Without a key the table is one of benchmarks, whose `node_type` is matched with a task's node type,
    machine type or host name.
    """
    name, their_key = os.fspath(table), key or "node_type"
    index = _index(read_table(table, connection), their_key, name)
    joined = []
    unmatched: list[str] = []
    for record in records:
        row = row_of(record)
        labels = [label(row[column]) for column in ([key] if key else _NODE_KEYS) if column in row]
        if (found := next((text for text in labels if text in index), None)) is None:
            unmatched.append(repr(labels[0]) if labels else "none")
            joined.append(record)
        else:
            added = {their_key: found, **index[found]}
            joined.append(with_features(record, {name: added[name] for name in added if name not in row}))
    theirs = ", ".join(list(dict.fromkeys(unmatched))[:5])
    if records and len(unmatched) == len(records):
        hint = f"the tasks have {theirs}, and the table has {', '.join(map(repr, list(index)[:5]))}"
        raise RequestError(f"no task's {their_key} is in {name}", hint)
    if unmatched:
        warn(
            f"{len(unmatched):,} of {len(records):,} tasks have a {their_key} that is not in {name}: {theirs}"
        )
    return joined


def _index(rows: Iterable[TraceRecord], key: str, name: str) -> dict[str, dict[str, Feature]]:
    groups: dict[str, dict[str, list[Feature]]] = {}
    for record in rows:
        if (value := row_of(record).get(key)) is not None:
            group = groups.setdefault(label(value), {})
            for column, feature in (record.features or {}).items():
                group.setdefault(column, []).append(feature)
    if not groups:
        raise RequestError(
            f"{name} has no values in a column named {key!r}", "join on a column of both tables"
        )
    disputed = {column for group in groups.values() for column in group if len({*group[column]}) > 1}
    if disputed:
        what = "numbers are joined by their median, and text is left out"
        warn(f"rows of {name} with the same {key} differ in {', '.join(sorted(disputed))}: {what}")
    return {
        text: {column: value for column, values in group.items() if (value := _settled(values)) is not None}
        for text, group in groups.items()
    }


def _settled(values: list[Feature]) -> Feature | None:
    if len({*values}) == 1:
        return values[0]
    numbers = [value for value in values if not isinstance(value, str)]
    return median(numbers) if len(numbers) == len(values) else None
