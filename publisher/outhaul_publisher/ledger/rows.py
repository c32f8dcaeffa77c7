"""What goes into the ledger, and what comes out of it."""

import sys
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from outhaul_core.request import FileOptions, SaveAs
from outhaul_core.storage.store import ABSENT, ANYTHING


class Status(StrEnum):
    """Of a transfer. The ledger gives back the plain values, so compare with `==`."""

    PENDING = "pending"
    COPIED = "copied"
    MOVED = "moved"
    SKIPPED = "skipped"
    FAILED = "failed"


REMOVED = "removed"  # the status of a file that an undo has taken away. It counts among the pruned.


class Role(IntEnum):
    """What a row of `transfers` stands for."""

    OWNER = 1  # a file that owns its target
    DUPLICATE = 2  # a file that was refused it
    WHOLE_REQUEST = 3
    WAITING = 4  # a file that waits until its target's owner has settled


class Problem(NamedTuple):
    """A fault in a stream of input, such as an unreadable line or task folder. It counts as a failure."""

    source: str
    message: str


class RequestRow(NamedTuple):
    id: int
    source: str
    target: str
    options_id: int
    options: FileOptions
    save_as: SaveAs | None = None
    link: str | None = None

    def row(self, source: str, target: str) -> "PlannedRow":
        """For what cannot have a copy."""
        return PlannedRow(self.id, source, target, self.options_id, Status.FAILED)


class PlannedRow(NamedTuple):
    """A transfer as the planner leaves it. Empty text and not None, which SQLite's driver binds slowly."""

    request: int
    source: str
    target: str
    options: int
    status: Status
    role: Role = Role.OWNER
    size: int | None = None
    source_etag: str = ""
    source_modified: str = ""
    link: str = ""
    expect: str = ""
    examine: int = 0
    in_parts: int = 0
    target_etag: str = ""
    target_version: str = ""
    checksum: str = ""
    proven: int = 0
    refused: int = 0
    note: str = ""
    was_there: int | None = None  # for a target that is written with no condition
    sha256: str = ""
    md5: str = ""


class Proof(NamedTuple):
    """The latest record of a target."""

    target: str
    source: str
    source_etag: str
    source_modified: str
    link: str
    target_etag: str
    target_version: str
    checksum: str
    doubt: str | None  # None for proof, and else the note of a file that was skipped without any
    fingerprint: str
    time: float  # when it was recorded: a target written later is someone else's
    run: int  # 0 for a move, and for a row of another ledger
    id: int
    request: int
    options: int


class Copied(NamedTuple):
    """A move's transfer whose source is still to be deleted."""

    id: int
    source: str
    source_etag: str
    source_modified: str
    link: str
    target: str
    target_etag: str
    size: int
    time: float
    expect: str
    examine: int

    @property
    def was_written_unseen(self) -> bool:
        return self.expect == ANYTHING or (self.expect == ABSENT and bool(self.examine))


class UploadRow(NamedTuple):
    transfer: int
    target: str
    asks: int  # past once, a lost reply may have left another open
    upload_id: str | None


class PlannedDirectory(NamedTuple):
    """A request that has turned out to be a directory."""

    source: str
    target: str
    folder: str  # where it lands
    options: FileOptions
    may_hold_stale_files: bool


class JobTotals(NamedTuple):
    largest_bytes: int
    requests: int | None
    workers: int
    lost_attempts: int


@dataclass(slots=True)
class Counts:
    copied: int = 0
    skipped: int = 0
    failed: int = 0
    pending: int = 0
    bytes: int = 0  # of the copied
    pending_bytes: int = 0

    @property
    def settled(self) -> int:
        return self.copied + self.skipped + self.failed

    def add(self, status: str, size: int, files: int = 1) -> None:
        if status == Status.PENDING:
            self.pending += files
            self.pending_bytes += size
        elif status == Status.SKIPPED:
            self.skipped += files
        elif status == Status.FAILED:
            self.failed += files
        else:
            self.copied += files
            self.bytes += size

    def settle(self, status: str, size: int, files: int = 1) -> None:
        self.pending -= files
        self.pending_bytes -= size
        self.add(status, size, files)


class Pulse(NamedTuple):
    """What only a live head knows."""

    workers: int = 0
    last_progress: str | None = None
    eta_seconds: int | None = None


class RunRow(NamedTuple):
    id: int
    run: str
    name: str | None
    kind: str
    state: str
    started: float
    seconds: float
    settings: dict[str, Any]
    is_stream: bool
    input_closed: bool
    planning_ended: bool
    error: str | None

    @property
    def has_broker(self) -> bool:
        return any(self.settings.get(key) for key in ("broker", "broker_address", "broker_secret"))

    @property
    def is_finished(self) -> bool:
        """Whether it had once been seen through, pruning and all, when this row was read."""
        return self.state == "succeeded" or "finished" in self.settings

    @property
    def remembered(self) -> int:
        """The last transfer that no lost head can have made unrecorded. Those after it were planned anew."""
        return int(self.settings.get("restored", sys.maxsize))

    @property
    def is_detached(self) -> bool:
        """Whether this ledger only handed it over, so that what became of it is at its state URL."""
        return bool(self.settings.get("detached")) and "resumed" not in self.settings

    @property
    def is_nextflow(self) -> bool:
        """Whether it stands in for a Nextflow run's own publishing, and holds that run's tasks."""
        return "nextflow" in self.settings

    @property
    def undoes(self) -> str:
        """The run that it takes back, if it is an undo."""
        return str(self.settings.get("undoes", ""))

    @property
    def has_tasks(self) -> bool:
        """Whether it holds a pipeline's tasks."""
        return self.kind == "ingest" or self.is_nextflow
