"""Training tables: reading them, trace or not, and writing one for each process in Tesseract's layout."""

import csv
import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from outhaul_core.errors import RequestError, warn, warnings_to
from outhaul_core.files import open_url
from outhaul_core.storage.store import Connection
from outhaul_core.tables import MAX_TITLE_LINES
from outhaul_core.text import read_lines, spreadsheet_safe
from outhaul_core.trace import TraceRecord
from outhaul_telemetry.features.plain import PlainTable
from outhaul_telemetry.nextflow.tracefile.cells import CellError, CellReader
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS, Kind, attribute
from outhaul_telemetry.nextflow.tracefile.reading import read_trace
from outhaul_telemetry.predict.rows import by_process

Location = str | os.PathLike[str]

MAX_TABLE_BYTES = 256 << 20
_TRACE_HEADER = re.compile(r"\b(task_id|native_id|workdir)\b|\bhash\b.*\b(status|realtime)\b", re.IGNORECASE)
_TESSERACT_NAME = re.compile(r"[^.]+\.(.+)\.trace\.txt")
# Tesseract's columns, in its order. `script` and `env` stay out: they may hold secrets.
_TESSERACT_HEADER = (
    "hash task_id native_id process tag name status exit module container cpus time disk memory attempt "
    "submit start complete duration realtime queue %cpu %mem rss vmem peak_rss peak_vmem rchar wchar "
    "syscr syscw read_bytes write_bytes vol_ctxt inv_ctxt workdir scratch error_action"
)
_EXPORTED = _TESSERACT_HEADER.split()
_EXPORTED_IF_KNOWN = ("hostname", "cpu_model", "accelerator", "accelerator_type")


def read_table(location: Location, connection: Connection | None = None) -> list[TraceRecord]:
    """The rows of a trace file or of a plain table. A column that is no trace field becomes a feature."""
    name = os.fspath(location)
    with open_url(location, "rb", connection) as file:
        content = file.read(MAX_TABLE_BYTES + 1)
    if len(content) > MAX_TABLE_BYTES:
        raise RequestError(f"{name} is over {MAX_TABLE_BYTES >> 20} MB", "keep its most recent rows")
    if _is_trace(content, name):
        rows = list(read_trace(io.BytesIO(content), name))
    else:
        rows = _records(PlainTable(content, name))
    if not rows:
        warn(f"{name} has no rows")
    _mention_stray_text(rows, name)
    if not (named := _TESSERACT_NAME.fullmatch(os.path.basename(name))):
        return rows
    return [row if row.process or row.name else row.model_copy(update={"process": named[1]}) for row in rows]


def _mention_stray_text(rows: list[TraceRecord], name: str) -> None:
    """One `#DIV/0!` turns a quantity into a category, which no model would then choose."""
    numbers: Counter[str] = Counter()
    texts: dict[str, list[str]] = {}
    for row in rows:
        for column, value in (row.features or {}).items():
            if isinstance(value, str):
                texts.setdefault(column, []).append(value)
            else:
                numbers[column] += 1
    for column, found in texts.items():
        if numbers[column] > 1 and len(found) <= max(1, numbers[column] / 50):
            warn(f"{name}: {column} holds {found[0][:60]!r} among numbers, so it counts as text")


def _is_trace(content: bytes, name: str) -> bool:
    if content.startswith(b"\x1f\x8b"):
        return True
    with warnings_to(lambda _: None):
        first_lines = islice(read_lines(io.BytesIO(content), name), MAX_TITLE_LINES)
        return any(_TRACE_HEADER.search(line[:2000]) for line in first_lines)


def _records(table: PlainTable) -> list[TraceRecord]:
    fields: dict[str, list[Any]] = {}
    features: dict[str, list[Any]] = {}
    for title, cells in table.columns().items():
        column = title.lower()
        if column not in fields and (values := _as_field(table, column, cells)) is not None:
            fields[column] = values
        else:
            features[title] = table.values(title, cells)
    records = []
    for at in range(len(next(iter((fields | features).values()), ()))):
        known = {title: values[at] for title, values in features.items() if values[at] is not None}
        records.append(TraceRecord(**{name: values[at] for name, values in fields.items()}, features=known))
    return records


def _as_field(table: PlainTable, column: str, cells: list[str]) -> list[Any] | None:
    """None where a column only shares a field's name, as a `time` in fractions of an hour does."""
    if column not in COLUMNS:
        return None
    if COLUMNS[column] in (Kind.TIME, Kind.SIZE, Kind.COUNT):
        numbers = table.values(column, cells)
        if not any(isinstance(number, str) for number in numbers):
            whole = all(number is None or number == int(number) for number in numbers)
            return [None if number is None else int(number) for number in numbers] if whole else None
    reader = CellReader(table.separator, lambda column, what: None)
    with suppress(CellError):
        return [reader.value(column, cell) for cell in cells]
    return None


def export_tables(
    records: Iterable[TraceRecord], folder: Location, pipeline: str, connection: Connection | None = None
) -> list[str]:
    """Write `<pipeline>.<process>.trace.txt` for each process, and return where."""
    written, taken = [], set()
    for process, group in sorted(by_process(records).items()):
        stem = _file_name_part(process)
        if stem.lower() in taken:  # by a name that differs only in case or punctuation
            stem += "-" + hashlib.sha256(process.encode(errors="replace")).hexdigest()[:8]
        taken.add(stem.lower())
        location = f"{os.fspath(folder).rstrip('/')}/{_file_name_part(pipeline)}.{stem}.trace.txt"
        rows = [_cells(record, process) for record in group]
        extra = sorted({column for row in rows for column in row} - set(_EXPORTED))
        with open_url(location, "w", connection) as file:
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
            writer.writerow(map(_text, [*_EXPORTED, *extra]))
            writer.writerows([_text(row.get(column, "")) for column in (*_EXPORTED, *extra)] for row in rows)
        written.append(location)
    return written


def _cells(record: TraceRecord, process: str) -> dict[str, Any]:
    fields = {column: getattr(record, attribute(column)) for column in (*_EXPORTED, *_EXPORTED_IF_KNOWN)}
    fields |= {"process": process, "machineType": record.machine_type}
    fields["module"] = f"[{', '.join(record.module)}]" if record.module else None
    return {
        **(record.features or {}),
        **{column: value for column, value in fields.items() if value is not None},
    }


def _text(value: object) -> str:
    if not isinstance(value, str):
        return str(value)
    # One line a row, for tools that split on tabs and line ends without heeding quotes.
    return spreadsheet_safe(re.sub(r"[\t\r\n\0]", " ", value).encode(errors="replace").decode())


def _file_name_part(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[-100:].lstrip("-") or "_"
