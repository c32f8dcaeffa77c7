"""Trace records as Nextflow's trace file, or as JSON Lines."""

import json
from collections.abc import Iterable
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import IO, Any

from outhaul_core.errors import RequestError
from outhaul_core.trace import TraceRecord
from outhaul_core.units import format_duration, format_size
from outhaul_core.validation import chosen_fields, field_names
from outhaul_telemetry.nextflow.tracefile.columns import (
    COLUMNS,
    DEFAULT_COLUMNS,
    UNKNOWN_EXIT,
    Kind,
    attribute,
)

Fields = str | None  # names, with commas between them

_ATTRIBUTES = {field.alias or name: name for name, field in TraceRecord.model_fields.items()}
_ALWAYS_IN_JSON = ("gpuMetrics", "numSpotInterruptions", "features")


def write_trace(
    records: Iterable[TraceRecord], out: IO[str], fields: Fields = None, raw: bool = False
) -> None:
    """As Nextflow does: tabs between cells, nothing quoted, and dates in this machine's time zone."""
    for name in field_names(fields):
        if name in _ATTRIBUTES and name not in COLUMNS:
            raise RequestError(f"{name} is never a column of a trace file", "use --format jsonl")
    columns = chosen_fields(fields, COLUMNS, "trace") or DEFAULT_COLUMNS
    out.write("\t".join(columns) + "\n")
    for record in records:
        out.write("\t".join(_cell(name, getattr(record, attribute(name)), raw) for name in columns) + "\n")


def write_jsonl(records: Iterable[TraceRecord], out: IO[str], fields: Fields = None) -> None:
    """Raw values, null where unknown. The transient fields and the features follow any choice of fields."""
    keys = [*(chosen_fields(fields, _ATTRIBUTES, "trace") or _ATTRIBUTES), *_ALWAYS_IN_JSON]
    for record in records:
        out.write(json.dumps({key: getattr(record, _ATTRIBUTES[key]) for key in keys}) + "\n")


def _cell(column: str, value: Any, raw: bool) -> str:
    if value in (None, "", []) or (column == "exit" and value == UNKNOWN_EXIT):
        return "-"
    match COLUMNS[column]:
        case Kind.LIST:
            return f"[{', '.join(value)}]"
        case _ if raw:
            return str(value)
        case Kind.TIME:
            return format_duration(value)
        case Kind.SIZE:
            return format_size(value)
        case Kind.PERCENT:
            return f"{Decimal(str(value)).quantize(Decimal('0.1'), ROUND_HALF_UP)}%"
        case Kind.DATE:
            seconds, ms = divmod(value, 1000)
            return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}.{ms:03}" if value else "-"
    return str(value)
