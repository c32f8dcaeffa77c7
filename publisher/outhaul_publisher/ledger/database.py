"""The ledger's file: where it lives, its format, its faults, and the lock that gives a run one head."""

import contextlib
import fcntl
import hashlib
import os
import re
import sqlite3
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from outhaul_core import urls
from outhaul_core.errors import RequestError, UnreachableError, warn
from outhaul_publisher.ledger.rows import Role, Status

FORMAT = 5
APPLICATION_ID = 0x4F484C47  # "OHLG"
FILE_NAME = "ledger.sqlite"
MOUNTS = Path("/proc/self/mounts")
BUSY_TIMEOUT_S = 120
ROWS_IN_A_STATEMENT = 32

Row = tuple[Any, ...]
Values = Sequence[object]

# The driver would bind these as text and numbers anyway, but only after a slow search for an adapter.
sqlite3.register_adapter(Status, str.__str__)
sqlite3.register_adapter(Role, int.__int__)


class Unreadable(UnreachableError):
    """The file is no ledger that this release can read. `why` follows its name."""

    def __init__(self, path: Path, why: str, hint: str) -> None:
        super().__init__(f"the ledger {path} {why}", hint)
        self.why = why


def unusable(folder: Path, error: OSError) -> UnreachableError:
    return UnreachableError(
        f"cannot keep the ledger in {folder}: {error.strerror}",
        "make room or fix its permissions, or name another folder with --state-dir",
    )


class Database:
    """One connection, for one thread at a time. Any number of processes may hold one."""

    def __init__(self, path: Path, migrates: bool = True) -> None:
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
            self._bring_up_to_date() if migrates else self._format()
            # FULL, because a move deletes sources on the strength of a commit.
            self.run("PRAGMA synchronous = FULL")
            self.run("PRAGMA cache_size = -24000")
            self.run("PRAGMA wal_autocheckpoint = 2000")
        except BaseException:
            self._sql.close()
            raise

    def close(self) -> None:
        self._sql.close()

    def run(self, sql: str, values: Values = ()) -> int:
        """The number of rows changed."""
        with self._explained():
            return self._sql.execute(sql, values).rowcount

    def run_many(self, sql: str, rows: Iterable[Values]) -> int:
        with self._explained():
            return self._sql.executemany(sql, rows).rowcount

    def run_by_column(self, sql: str, columns: Mapping[str, Sequence[object]]) -> int:
        """Like `run_many`, in half the time: rows share a statement, and a value that all have is bound once.

        In `sql`, `{rows}` is the table of them, and each column's name in braces is its value.
        """
        count = max(map(len, columns.values()))  # a column of one value is that of every row
        shared = {
            name: each[0]
            for name, each in columns.items()
            if count > 1 and each[0] == each[-1] and each.count(each[0]) == len(each)
        }
        own = [name for name in columns if name not in shared]
        names = {name: f"?{number}" for number, name in enumerate(shared, 1)}
        names |= {name: f"column{number}" for number, name in enumerate(own, 1)}
        values = list(chain.from_iterable(zip(*(columns[name] for name in own), strict=True)))
        changed = done = 0
        for size in ROWS_IN_A_STATEMENT, 1:
            step = size * len(own)
            if starts := range(done, len(values) - step + 1, step):
                statement = sql.format(rows=_table(len(shared), len(own), size), **names)
                changed += self.run_many(
                    statement, ([*shared.values(), *values[i : i + step]] for i in starts)
                )
                done += len(starts) * step
        return changed

    def all(self, sql: str, values: Values = ()) -> list[Row]:
        with self._explained():
            return self._sql.execute(sql, values).fetchall()

    def each(self, sql: str, values: Values = ()) -> Iterator[Row]:
        """Like `all`, in flat memory. Do not write on this connection meanwhile."""
        with self._explained():
            cursor = self._sql.execute(sql, values)
            while rows := cursor.fetchmany(1000):
                yield from rows

    def value(self, sql: str, values: Values = ()) -> Any:
        rows = self.all(sql, values)
        return rows[0][0] if rows else None

    def column(self, sql: str, values: Values = ()) -> list[Any]:
        return [value for (value,) in self.all(sql, values)]

    def exists(self, sql: str, values: Values = ()) -> bool:
        return bool(self.value(f"SELECT EXISTS ({sql})", values))

    @contextlib.contextmanager
    def transaction(self, kind: Literal["IMMEDIATE", "DEFERRED"] = "IMMEDIATE") -> Iterator[None]:
        """Never await inside one: every task on the loop shares the connection."""
        if self._sql.in_transaction:
            yield
            return
        self.run(f"BEGIN {kind}")
        try:
            yield
            self.run("COMMIT")
        finally:
            if self._sql.in_transaction:
                self.run("ROLLBACK")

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
            raise Unreadable(self.path, "is not an outhaul ledger", "name another folder with --state-dir")
        if number > FORMAT:
            raise Unreadable(
                self.path,
                f"is from a newer outhaul (format {number}, not {FORMAT})",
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
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    fault = f"cannot write the ledger {self.path}: its disk is full or failing ({error})"
                    fix = "what it holds is safe; make room, then resume"
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                    fix = "move its folder aside and publish again: what is already there is not copied twice"
                    raise Unreadable(
                        self.path, f"is damaged ({error}), and was left as it is", fix
                    ) from error
                case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                    fault = f"another process has held the ledger {self.path} for {BUSY_TIMEOUT_S} s"
                    fix = "end it, then resume"
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                    fault = f"cannot open the ledger {self.path} ({error})"
                    fix = "fix its permissions, or use --state-dir"
                case _:
                    raise
            raise UnreachableError(fault, fix) from error


@cache
def _table(taken: int, width: int, rows: int) -> str:
    """Of parameters, numbered after those that are `taken`."""
    numbers = iter(range(taken + 1, taken + 1 + width * rows))
    cells = (", ".join(f"?{next(numbers)}" for _ in range(width)) for _ in range(rows))
    return f"(VALUES ({'), ('.join(cells)}))"


# SQLite's write-ahead log needs shared memory and sound locks, which these do not give.
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs\d?|lustre|gpfs|beegfs|ceph|cifs|smb\d?|9p|panfs|wekafs|afs|fuse\..*")


def state_folder(named: str | None, local: str = "/var/tmp") -> Path:
    folder = Path(named or ".outhaul").expanduser().resolve()
    kind = _file_system_of(folder)
    if not _NETWORK_FILE_SYSTEMS.fullmatch(kind):
        return folder
    if named:
        warn(f"{folder} is on {kind}; keep the ledger on a local disk if several machines use that folder")
        return folder
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]
    mine = Path(local, f"outhaul-{os.getuid()}")
    try:
        mine.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise unusable(mine, error) from error
    if mine.lstat().st_uid != os.getuid():
        raise RequestError(
            f"{mine} belongs to someone else", "name a folder on a local disk with --state-dir"
        )
    warn(f"this folder is on {kind}, so its runs are kept on this machine, in {mine / digest}")
    return mine / digest


def _file_system_of(folder: Path) -> str:
    try:
        kinds = _mounts()
    except OSError:  # a sandbox may have no /proc
        return ""
    return kinds.get(max((point for point in kinds if urls.is_within(str(folder), point)), default=""), "")


def _mounts() -> dict[str, str]:
    """The kind of file system at each mount point. Importing psutil would slow every start by 9 ms."""
    if sys.platform != "linux":
        import psutil

        return {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    rows = (line.split(" ") for line in os.fsdecode(MOUNTS.read_bytes()).split("\n") if line)
    return {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[1]): row[2] for row in rows}


class RunLock:
    """Held for as long as a head drives a run. The system lets go of it when that process dies."""

    def __init__(self, folder: Path, run: str) -> None:
        self._path = folder / "locks" / run
        self._run = run
        self._descriptor: int | None = None

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def acquire(self) -> None:
        for _ in range(20):  # `is_held` takes it for an instant
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            except OSError as error:
                raise unusable(self._path.parents[1], error) from error
            # A head that ends removes the file, and a lock on a removed file excludes nobody.
            if _locks(descriptor, fcntl.LOCK_EX) and os.fstat(descriptor).st_nlink:
                self._descriptor = descriptor
                return
            os.close(descriptor)
            time.sleep(0.02)
        raise RequestError(
            f"run {self._run} is being driven by another outhaul",
            f"watch it with `outhaul status {self._run}`",
        )

    def release(self) -> None:
        if self._descriptor is not None:
            self._path.unlink(missing_ok=True)
            os.close(self._descriptor)
            self._descriptor = None

    def is_held(self) -> bool:
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return not _locks(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(descriptor)


def _locks(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
