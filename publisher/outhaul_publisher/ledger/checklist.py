"""The files that a receipt or a sums file names, in order and in flat memory, where there is no ledger."""

import json
import posixpath
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from outhaul_core.errors import UnreachableError


class Checklist:
    """A row is a URL, and then any values that JSON can hold."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        sql.execute("CREATE TABLE files (url TEXT, rest TEXT)")

    def fill(self, rows: Iterable[Sequence[Any]]) -> None:
        self._sql.executemany("INSERT INTO files VALUES (?, ?)", ((r[0], json.dumps(r[1:])) for r in rows))
        self._sql.execute("CREATE INDEX by_url ON files (url)")

    def move(self, there: str, here: str) -> None:
        """Give every URL that starts with `there` another start."""
        self._sql.execute(
            "UPDATE files SET url = ?2 || substr(url, length(?1) + 1) WHERE instr(url, ?1) = 1", [there, here]
        )

    def __len__(self) -> int:
        return int(self._sql.execute("SELECT count(*) FROM files").fetchone()[0])

    def __contains__(self, url: str) -> bool:
        return bool(self._sql.execute("SELECT 1 FROM files WHERE url = ?", [url]).fetchone())

    def rows(self, step: int = 1) -> Iterator[list[Any]]:
        """By URL. A `step` takes an even sample."""
        query = "SELECT url, rest FROM files WHERE (rowid - 1) % ? = 0 ORDER BY url"
        return ([url, *json.loads(rest)] for url, rest in self._sql.execute(query, [step]))

    def stem(self) -> str:
        """What all the URLs start with."""
        ends = self._sql.execute("SELECT min(url), max(url) FROM files WHERE url != ''").fetchone()
        return str(posixpath.commonprefix([end or "" for end in ends]))


@contextmanager
def open_checklist() -> Iterator[Checklist]:
    """SQLite keeps it in memory while it is small, and then in a temporary file that has no name."""
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as sql:
            yield Checklist(sql)
    except sqlite3.OperationalError as error:
        raise UnreachableError(
            f"cannot keep so long a list in a temporary file ({error})", "set TMPDIR to a folder with room"
        ) from error
