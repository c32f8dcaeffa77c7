"""One run as a file of its own: all of it, or an increment with only what has changed since the file before.

Either is a ledger, so an old one is migrated as any ledger is. An increment also has a table `spans`: the
stretches of each table's keys whose rows it replaces.
"""

import contextlib
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from outhaul_core.errors import RequestError, UnreachableError
from outhaul_publisher.ledger.database import FILE_NAME, Database, Row, Unreadable
from outhaul_publisher.ledger.ledger import TABLES, Ledger
from outhaul_publisher.ledger.repeats import LONGEST_RANGE, files_of, repeats_row
from outhaul_publisher.ledger.rows import Role, RunRow

Spans = Mapping[str, Sequence[Row]]  # by table: the first and last key of each

_KEYS = {
    **dict.fromkeys(("options", "requests", "transfers"), "id"),
    **dict.fromkeys(("uploads", "parts"), "transfer"),
    **dict.fromkeys(("pruning", "bypassed", "own_files"), "url"),
    **dict.fromkeys(("pruned", "traces"), "rowid"),
}
# Neighbours in these change together, so a block of them is noted once. It holds a range of repeats.
_IN_BLOCKS, _BLOCK = ("requests", "transfers"), LONGEST_RANGE - 1
_ALL: Spans = {table: [(0, 2**62) if table == "transfers" else (-math.inf, b"")] for table in TABLES}


class Damaged(UnreachableError):
    """No later try could read the checkpoint."""


class ChangeLog:
    """The rows of a run that this connection has changed. Triggers note them, so no query can forget to."""

    def __init__(self, ledger: Ledger, run: RunRow) -> None:
        self._db = ledger.db
        self._db.run("CREATE TEMP TABLE changed (name, first, last, PRIMARY KEY (name, first)) WITHOUT ROWID")
        for table in TABLES:
            for event, rows in ("INSERT", ["NEW"]), ("UPDATE", ["OLD", "NEW"]), ("DELETE", ["OLD"]):
                notes = (_note(table, f"{row}.{_KEYS[table]}") for row in rows)
                self._watch(table, event, f"{rows[0]}.run = {run.id}", *notes)
        ends = "NEW.id", "NEW.id + NEW.files - 1"
        self._watch("repeats", "INSERT", f"NEW.run = {run.id}", *(_note("transfers", end) for end in ends))
        ours = f"FROM repeats rep WHERE rep.run = {run.id} AND {repeats_row('NEW')} AND"
        repeated = _note("transfers", "NEW.id - of_id + rep.id", ours)
        self._watch("transfers", "UPDATE OF sha256, md5", f"NEW.run != {run.id}", repeated)
        facts = "UPDATE OF state, settings, input_closed, planning_ended"
        self._watch("runs", facts, f"NEW.id = {run.id}", _note("runs", "0"))

    @property
    def is_empty(self) -> bool:
        return not self._db.exists("SELECT 1 FROM changed")

    def take(self) -> Spans:
        """All since the last time."""
        spans = defaultdict(list)
        for table, first, last in self._db.each("SELECT * FROM changed"):
            spans[table].append((first, last))
        self._db.run("DELETE FROM changed")
        return spans

    def _watch(self, table: str, event: str, condition: str, *notes: str) -> None:
        name = f'"{event} {table}"'
        self._db.run(
            f"CREATE TEMP TRIGGER {name} AFTER {event} ON {table} WHEN {condition} BEGIN {''.join(notes)} END"
        )


def _note(table: str, key: str, rows: str = "WHERE") -> str:
    first, last = (f"({key}) & ~{_BLOCK}", f"({key}) | {_BLOCK}") if table in _IN_BLOCKS else (key, key)
    # Not OR IGNORE, which the statement that fires the trigger would overrule.
    return (
        f"INSERT INTO changed SELECT '{table}', {first}, {last} {rows}"
        f" NOT EXISTS (SELECT 1 FROM changed WHERE name = '{table}' AND first = {first});"
    )


class Draft:
    """A checkpoint, made in an empty folder while the head goes on: `freeze`, `fill` and `close` it."""

    def __init__(self, folder: Path, origin: Path) -> None:
        self._db = Ledger(folder).db
        self._db.run("PRAGMA journal_mode = MEMORY")
        self._db.run("PRAGMA synchronous = OFF")
        _attach(self._db, origin)

    def freeze(self, run: str) -> None:
        """It will hold the run as that is now. For an increment, nothing may come between this and `take`."""
        self._db.run("BEGIN")
        self._number = self._db.value("SELECT id FROM origin.runs WHERE run = ?", [run])

    def fill(self, chain: str, spans: Spans | None) -> int:
        """With no `spans`, the whole run. Counts the rows. `chain` is shared with its increments."""
        db, rows = self._db, 0
        db.run("INSERT INTO main.runs SELECT * FROM origin.runs WHERE id = ?", [self._number])
        db.run("UPDATE main.runs SET settings = json_set(settings, '$.chain', ?)", [chain])
        for table in TABLES:
            for first, last in (_ALL if spans is None else spans).get(table, ()):
                source = f"origin.{table} {_by_key(table)}"
                if table == "transfers":
                    source = files_of(db, self._number, first, last, schema="origin")
                rows += db.run(
                    f"{_copy(db, table, source)} WHERE {_within(table)}", [self._number, first, last]
                )
        if spans is not None:
            db.run("CREATE TABLE spans (name, first, last)")
            listed = ((table, *span) for table, each in spans.items() for span in each)
            db.run_many("INSERT INTO spans VALUES (?, ?, ?)", listed)
        db.run("COMMIT")
        return rows

    def close(self) -> None:
        self._db.close()


@contextlib.contextmanager
def distrusting(url: str) -> Iterator[None]:
    """What goes wrong in the block is the fault of the checkpoint at `url`, unless it is the disk's."""
    try:
        yield
    except Unreadable as error:
        if "newer" in error.why:
            raise UnreachableError(f"the checkpoint {url} {error.why}", "upgrade outhaul") from error
        raise Damaged(f"the checkpoint {url} {error.why}", "publish again") from error
    except (sqlite3.Error, RequestError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Damaged(f"the checkpoint {url} is damaged: {error}", "publish again") from error


def open_checkpoint(folder: Path) -> Ledger:
    """One that anybody may have written, so it is not let bring code of its own."""
    db = Database(folder / FILE_NAME, migrates=False)
    try:
        if db.exists("SELECT 1 FROM sqlite_master WHERE type IN ('view', 'trigger') OR rootpage = 0"):
            raise ValueError("it holds more than tables")
    finally:
        db.close()
    ledger = Ledger(folder)
    ledger.db.run("PRAGMA synchronous = OFF")
    return ledger


def apply_increment(checkpoint: Ledger, run: RunRow, increment: Path) -> None:
    db = checkpoint.db
    open_checkpoint(increment).close()
    _attach(db, increment)
    with db.transaction():
        db.run("INSERT OR REPLACE INTO main.runs SELECT * FROM origin.runs")
        for table in TABLES:
            spans = db.all("SELECT ?, first, last FROM origin.spans WHERE name = ?", [run.id, table])
            db.run_many(f"DELETE FROM main.{table} {_by_key(table)} WHERE {_within(table)}", spans)
            db.run(_copy(db, table, f"origin.{table}"))
    db.run("DETACH origin")


def copy_run(run: str, origin: Path, destination: Path) -> None:
    """From a checkpoint to the ledger in another folder, where it replaces any run of that id."""
    with Ledger(destination) as ledger:
        db = ledger.db
        _attach(db, origin)
        with db.transaction():
            if db.exists("SELECT 1 FROM main.runs WHERE run = ?", [run]):
                ledger.forget(ledger.find(run))
            columns = ", ".join(_columns(db, "runs")[1:])
            db.run(
                f"INSERT INTO main.runs ({columns}) SELECT {columns} FROM origin.runs WHERE run = ?", [run]
            )
            numbers = [
                db.value(f"SELECT id FROM {side}.runs WHERE run = ?", [run]) for side in ("main", "origin")
            ]
            for table in TABLES:
                columns = ", ".join(_columns(db, table)[1:])
                rows = f"origin.{table} {_by_key(table)} WHERE run = ?"
                db.run(f"INSERT INTO main.{table} SELECT ?, {columns} FROM {rows}", numbers)


def urls_named(ledger: Ledger, run: RunRow) -> Iterator[str]:
    """All that a head which takes the run up would read, write or delete on this ledger's word."""
    for table, columns, which in (
        ("requests", "source, target, reach, link, folder", "1"),
        ("transfers", "source, target, link", f"role NOT IN ({Role.DUPLICATE}, {Role.WHOLE_REQUEST})"),
        ("uploads", "target", "1"),
        ("bypassed", "url, source", "url LIKE '%/'"),
    ):
        for row in ledger.db.each(f"SELECT {columns} FROM {table} WHERE run = ? AND {which}", [run.id]):
            yield from (str(url) for url in row if url)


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


def _attach(db: Database, origin: Path) -> None:
    """Read-only, or a transaction would hold the origin's head up."""
    db.run("ATTACH ? AS origin", [f"{(origin / FILE_NAME).as_uri()}?mode=ro"])


def _copy(db: Database, table: str, source: str) -> str:
    columns = ", ".join(_columns(db, table) + ["rowid"] * (_KEYS[table] == "rowid"))
    return f"INSERT INTO main.{table} ({columns}) SELECT {columns} FROM {source}"


def _within(table: str) -> str:
    return f"run = ? AND {_KEYS[table]} BETWEEN ? AND ?"


def _by_key(table: str) -> str:
    """Or SQLite would go by an index of the run, through all of its rows."""
    return "NOT INDEXED" if _KEYS[table] == "rowid" else ""


def _columns(db: Database, table: str) -> list[str]:
    return db.column("SELECT name FROM pragma_table_info(?, 'main')", [table])
