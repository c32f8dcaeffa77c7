"""One run as a file: its receipt, or a ledger of its own to carry to another machine."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import IO

from outhaul_core.receipt import ReceiptRow
from outhaul_core.text import spreadsheet_safe
from outhaul_publisher.ledger.database import FILE_NAME, Database
from outhaul_publisher.ledger.ledger import TABLES, Ledger
from outhaul_publisher.ledger.repeats import files_of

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


def copy_run(run: str, origin: Path, destination: Path) -> None:
    """Between the ledgers in two folders, as of one moment. It replaces any run of that id."""
    Ledger(origin).close()  # brings it to this release's format
    with Ledger(destination) as ledger:
        db = ledger.db
        # Read-only, or the transaction below would hold the origin's head up.
        db.run("ATTACH ? AS origin", [f"{(origin / FILE_NAME).as_uri()}?mode=ro"])
        with db.transaction():
            if db.exists("SELECT 1 FROM main.runs WHERE run = ?", [run]):
                ledger.forget(ledger.find(run))
            columns = _columns_after_first(db, "runs")
            db.run(
                f"INSERT INTO main.runs ({columns}) SELECT {columns} FROM origin.runs WHERE run = ?", [run]
            )
            numbers = [
                db.value(f"SELECT id FROM {side}.runs WHERE run = ?", [run]) for side in ("main", "origin")
            ]
            for table in TABLES:
                columns = _columns_after_first(db, table)
                rows = (
                    files_of(db, numbers[1], schema="origin") if table == "transfers" else f"origin.{table}"
                )
                db.run(f"INSERT INTO main.{table} SELECT ?, {columns} FROM {rows} WHERE run = ?", numbers)


def note_restored(ledger: Ledger, run: str) -> None:
    """Since its checkpoint the head may have opened uploads, and planned and written more files."""
    with ledger.db.transaction():
        ledger.db.run(
            "UPDATE runs SET settings = json_insert(settings, '$.restored',"
            " (SELECT coalesce(max(id), 0) FROM transfers WHERE run = runs.id)) WHERE run = ?",
            [run],
        )
        ledger.db.run(
            "UPDATE uploads SET asks = asks + 1 WHERE run = (SELECT id FROM runs WHERE run = ?)", [run]
        )


def _columns_after_first(db: Database, table: str) -> str:
    return ", ".join(db.column("SELECT name FROM pragma_table_info(?, 'main') WHERE cid > 0", [table]))
