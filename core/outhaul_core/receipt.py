"""What became of a run, and of each of its files."""

from dataclasses import dataclass
from typing import NamedTuple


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
