"""What became of a run, and of each of its files."""

from dataclasses import dataclass
from typing import Any, NamedTuple

ALREADY_PUBLISHED = "already published"  # the `reason` of a file that was found in place
BYTES_LIKE_A_FILE = 5 << 20  # take as long to copy as a request takes to answer


class ReceiptRow(NamedTuple):
    """What became of one file."""

    source: str
    target: str
    status: str  # copied, moved, skipped, failed or pending
    size: int | None
    source_etag: str | None
    target_etag: str | None
    source_version: str | None
    target_version: str | None
    checksum: str | None
    attempts: int
    throttles: int
    engine: str | None
    job: int | None
    error: str | None  # why it failed, or why a move left its source behind
    reason: str | None  # why no copy was needed
    task: str | None
    labels: tuple[str, ...]
    replaced: bool | None = None  # whether the copy takes another file's place, where that is known
    sha256: str | None = None  # of the whole target, in hex, where a sums file has needed it
    md5: str | None = None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """As `--json` prints it. `copied` counts moves too, and `bytes` are those of the copied."""

    run: str
    state: str
    copied: int
    skipped: int
    failed: int
    bytes: int
    jobs: int
    seconds: float
    pending: int
    pruned: int
    name: str | None
    started: str
    labels: tuple[str, ...]
    error: str | None
    new: int = 0  # of the copied. Those whose targets were written unseen are in neither count.
    replaced: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Of the types that JSON has."""
        public = ((name, value) for name, value in vars(self).items() if name[0] != "_")
        return {name: list(value) if isinstance(value, tuple) else value for name, value in public}


@dataclass(frozen=True, kw_only=True)
class RunStatus(Summary):
    """How far a run has got. Its `state` may also be running, or queued while it waits for a head."""

    workers: int = 0  # that it has now
    last_progress: str | None = None  # when a file or a part was last planned, copied or deleted
    pending_bytes: int = 0
    is_planned: bool = True  # if not, more files may come
    eta_seconds: int | None = None
    exit_code: int | None = None  # once it has ended

    @property
    def share_done(self) -> float:
        """Of what is planned so far."""
        done = work_of(self.copied + self.skipped + self.failed, self.bytes)
        return done / (done + max(0, work_of(self.pending, self.pending_bytes))) if done > 0 else 0


def work_of(files: int, size: int) -> float:
    return files + size / BYTES_LIKE_A_FILE


def changes_in(run: Summary) -> str:
    """To follow a run's counts, as in `; 3 new, 1 replaced`."""
    return f"; {run.new:,} new, {run.replaced:,} replaced" if run.new or run.replaced else ""
