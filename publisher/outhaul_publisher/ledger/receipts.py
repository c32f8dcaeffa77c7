"""A receipt as a file."""

import csv
import json
from collections.abc import Iterable
from types import SimpleNamespace
from typing import IO

from outhaul_core.receipt import ReceiptRow
from outhaul_core.text import spreadsheet_safe

CONTENT_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv", "tsv": "text/tab-separated-values"}


def write_receipt(rows: Iterable[ReceiptRow], out: IO[str], format: str) -> None:
    if format == "jsonl":
        encode = json.JSONEncoder().encode
        out.writelines(encode(row._asdict()) + "\n" for row in rows)
        return
    # With \r\n as the ending, the writer quotes a cell that holds either character.
    unix_lines = SimpleNamespace(write=lambda line: out.write(line.removesuffix("\r\n") + "\n"))
    table = csv.writer(unix_lines, delimiter="," if format == "csv" else "\t")
    table.writerow(ReceiptRow._fields)
    for row in rows:
        cells = *row[:-1], ";".join(row.labels)
        table.writerow(spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in cells)
