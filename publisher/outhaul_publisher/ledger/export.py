"""A receipt as a file."""

import csv
import json
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import IO

from outhaul_core.receipt import ReceiptRow
from outhaul_core.text import spreadsheet_safe

CONTENT_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv", "tsv": "text/tab-separated-values"}


def write_receipt(
    rows: Iterable[ReceiptRow], out: IO[str], format: str, fields: Sequence[str] = ReceiptRow._fields
) -> None:
    if format == "jsonl":
        encode = json.JSONEncoder().encode
        out.writelines(encode({name: getattr(row, name) for name in fields}) + "\n" for row in rows)
        return
    # With \r\n as the ending, the writer quotes a cell that holds either character.
    unix_lines = SimpleNamespace(write=lambda line: out.write(line.removesuffix("\r\n") + "\n"))
    table = csv.writer(unix_lines, delimiter="," if format == "csv" else "\t")
    table.writerow(fields)
    table.writerows([_cell(getattr(row, name)) for name in fields] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return json.dumps(value)
    value = ";".join(value) if isinstance(value, tuple) else value
    return spreadsheet_safe(value) if isinstance(value, str) else value
