"""One pass over a receipt of any length: its counts, its causes of failure, and the rows that fit a page."""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from outhaul_core.failures import Causes, Remedy, remedy_for
from outhaul_core.receipt import ALREADY_PUBLISHED, ReceiptRow
from outhaul_telemetry.report.formatting import clip

MAX_PACKED_BYTES = 5_000_000
MAX_ROWS = 250_000
MAX_UNPACKED_BYTES = 64_000_000  # what the browser must hold and search
PAGE_ROWS = 50
_BLOCK_ROWS = 500
_MAX_TEXT = 1200  # a key is at most 1,024 bytes
_ORDER = {"failed": 0, "pending": 1}


class PageRow(NamedTuple):
    """The columns that the page shows, in the order that its script expects."""

    status: str
    source: str
    target: str
    size: int | None
    attempts: int | None
    engine: str | None
    job: int | str | None
    error: str  # or the reason for a skip
    change: str  # new or replaced, where a file has arrived and that is known


class _Block(NamedTuple):
    packed: str  # base64 of gzipped JSON
    rows: int
    unpacked_bytes: int


class _PackedRows:
    """The rows of one priority, packed until they alone would fill the page."""

    def __init__(self) -> None:
        self.first: list[PageRow] = []
        self.blocks: list[_Block] = []
        self.full = False
        self._waiting: list[PageRow] = []

    def add(self, line: PageRow) -> None:
        if len(self.first) < PAGE_ROWS:
            self.first.append(line)
        self._waiting.append(line)
        if len(self._waiting) == _BLOCK_ROWS:
            self.pack()

    def pack(self) -> None:
        if self._waiting:
            text = json.dumps(self._waiting, separators=(",", ":"), default=str).encode()
            packed = base64.b64encode(gzip.compress(text, 6, mtime=0)).decode()
            self.blocks.append(_Block(packed, len(self._waiting), len(text)))
            self._waiting = []
            self.full = len(_that_fit(self.blocks)) < len(self.blocks)


class ReceiptSummary:
    """Memory does not grow with the number of rows."""

    def __init__(self, rows: Iterable[ReceiptRow]) -> None:
        self.counts: Counter[str] = Counter()
        self.changes: Counter[str] = Counter()
        self.remedy = Remedy.RESUME  # that mends every failure
        causes = Causes()
        groups = [_PackedRows(), _PackedRows(), _PackedRows()]
        for row in rows:
            self.counts[row.status] += 1
            if change := _change_of(row):
                self.changes[change] += 1
            group = groups[_ORDER.get(row.status, 2)]
            if group.full and row.status != "failed":
                continue
            source, target = clip(row.source, _MAX_TEXT), clip(row.target, _MAX_TEXT)
            error = clip(row.error or row.reason or "", _MAX_TEXT)
            if not group.full:
                facts = row.size, row.attempts, row.engine, row.job
                group.add(PageRow(row.status, source, target, *facts, error, change))
            if row.status == "failed":
                causes.add(failure := row._replace(source=source, target=target, error=error))
                self.remedy = max(self.remedy, remedy_for(failure))
        for group in groups:
            group.pack()
        self.causes = causes.commonest()
        self.first = [line for group in groups for line in group.first][:PAGE_ROWS]
        self.blocks = _that_fit([block for group in groups for block in group.blocks])
        self.kept = sum(block.rows for block in self.blocks)
        self.total = self.counts.total()
        self.troubled = self.counts["failed"] + self.counts["pending"]


def _change_of(row: ReceiptRow) -> str:
    if row.status not in ("copied", "moved") or row.replaced is None or row.reason == ALREADY_PUBLISHED:
        return ""
    return "replaced" if row.replaced else "new"


def _that_fit(blocks: list[_Block]) -> list[_Block]:
    packed = rows = unpacked = 0
    for at, block in enumerate(blocks):
        packed += len(block.packed)
        rows += block.rows
        unpacked += block.unpacked_bytes
        if packed > MAX_PACKED_BYTES or rows > MAX_ROWS or unpacked > MAX_UNPACKED_BYTES:
            return blocks[:at]
    return blocks
