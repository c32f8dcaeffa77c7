"""Opening the ledger's file, keeping its format current, and explaining its faults."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from outhaul_core.errors import UnreachableError

FORMAT = 2
APPLICATION_ID = 0x4F484C47  # "OHLG"
FILE_NAME = "ledger.sqlite"
BUSY_TIMEOUT_S = 120

Row = tuple[Any, ...]


def unusable(folder: Path, error: OSError) -> UnreachableError:
    return UnreachableError(
        f"cannot keep the ledger in {folder}: {error.strerror}",
        "make room or fix its permissions, or name another folder with --state-dir",
    )


class Database:
    """One connection, for one thread at a time. Any number of processes may hold one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._sql = sqlite3.connect(
                path.absolute().as_uri(),
                BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
        try:
            self._bring_up_to_date()
            # FULL, because a move deletes sources on the strength of a commit.
            self.run("PRAGMA synchronous = FULL")
            self.run("PRAGMA cache_size = -24000")
            self.run("PRAGMA wal_autocheckpoint = 2000")
        except BaseException:
            self._sql.close()
            raise

    def close(self) -> None:
        self._sql.close()

    def run(self, sql: str, *values: object) -> int:
        """The number of rows changed."""
        with self._explained():
            return self._sql.execute(sql, values).rowcount

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> int:
        with self._explained():
            return self._sql.executemany(sql, rows).rowcount

    def all(self, sql: str, *values: object) -> list[Row]:
        with self._explained():
            return self._sql.execute(sql, values).fetchall()

    def each(self, sql: str, *values: object) -> Iterator[Row]:
        """Like `all`, in flat memory. Do not write on this connection meanwhile."""
        with self._explained():
            cursor = self._sql.execute(sql, values)
            while rows := cursor.fetchmany(1000):
                yield from rows

    def value(self, sql: str, *values: object) -> Any:
        rows = self.all(sql, *values)
        return rows[0][0] if rows else None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Never await inside one: every task on the loop shares the connection."""
        if self._sql.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            if self._sql.in_transaction:
                self.run("ROLLBACK")

    @contextlib.contextmanager
    def scratch(self) -> Iterator[None]:
        """A transaction on temporary tables alone, which holds no other head up."""
        self.run("BEGIN")
        try:
            yield
        finally:
            if self._sql.in_transaction:
                self.run("COMMIT")

    def _bring_up_to_date(self) -> None:
        if self._format() == FORMAT:
            return
        # SQLite does not wait its turn to change the journal mode, so heads take turns here.
        with self._explained(), open(f"{self.path}.lock", "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            for number in range(self._format() + 1, FORMAT + 1):
                self.run("PRAGMA page_size = 16384")
                self.run("PRAGMA auto_vacuum = INCREMENTAL")  # so that `clean` can give space back
                self.run("PRAGMA journal_mode = WAL")
                self._sql.executescript(
                    f"BEGIN IMMEDIATE; {Path(__file__).with_name(f'{number}.sql').read_text()};"
                    f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT"
                )

    def _format(self) -> int:
        [(application, number, tables)] = self.all(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if tables and application != APPLICATION_ID:
            raise UnreachableError(
                f"{self.path} is not an outhaul ledger", "name another folder with --state-dir"
            )
        if number > FORMAT:
            raise UnreachableError(
                f"the ledger {self.path} is from a newer outhaul (format {number}, not {FORMAT})",
                "upgrade outhaul, or name another folder with --state-dir",
            )
        return int(number)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unusable(self.path.parent, error) from error
        except sqlite3.DatabaseError as error:
            if explained := self._explain(error):
                raise explained from error
            raise

    def _explain(self, error: sqlite3.DatabaseError) -> UnreachableError | None:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return UnreachableError(
                    f"cannot write the ledger {self.path}: its disk is full or failing ({error})",
                    "what it holds is safe; make room, then resume",
                )
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                return UnreachableError(
                    f"the ledger {self.path} is damaged ({error}), and was left as it is",
                    "move its folder aside and publish again: what is already there is not copied twice",
                )
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return UnreachableError(
                    f"another process has held the ledger {self.path} for {BUSY_TIMEOUT_S} s",
                    "end it, then resume",
                )
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                return UnreachableError(
                    f"cannot open the ledger {self.path} ({error})", "fix its permissions, or use --state-dir"
                )
        return None
