"""Comparing a run's receipt with what its targets hold now."""

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, UnreachableError
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import PlannedRow, Role, RunRow, Status
from outhaul_publisher.lookup.objects import Found, exactly, look_up
from outhaul_publisher.task_group import for_each
from outhaul_publisher.verify.contents import Contents, Finding

ROWS_AT_ONCE = 10_000
FILES_READ_AT_ONCE = 32


@dataclass
class Verification:
    """Tells each file's verdict once, in flat memory."""

    _ledger: Ledger
    _run: RunRow
    _stores: PacedStores
    _is_deep: bool
    _tell: Callable[[PlannedRow, Finding], None]

    def __post_init__(self) -> None:
        self._contents = Contents(self._stores) if self._is_deep else None
        self._contacted: set[str] = set()
        self._options = self._ledger.options(self._run)

    async def run(self) -> None:
        rows = self._ledger.by_target(self._run)  # so that neighbours share a page of listing
        while chunk := list(itertools.islice(rows, ROWS_AT_ONCE)):
            arrived = []
            for row in chunk:
                if row.status in (Status.FAILED, Status.PENDING):
                    self._tell(row, Finding("unpublished", f"{row.status}: {row.note or 'not copied yet'}"))
                elif row.role == Role.OWNER:  # the others had nothing to publish, such as an optional source
                    arrived.append(row)
            await self._check(arrived)

    async def _check(self, rows: list[PlannedRow]) -> None:
        buckets = {urls.root(row.target) for row in rows} - self._contacted
        await self._stores.make_contact((), buckets)
        self._contacted |= buckets
        found = await look_up(self._stores.target, (row.target for row in rows))

        async def check(row: PlannedRow) -> None:
            try:
                self._tell(row, await self._judge(row, found))
            except StoreError as error:
                if error.fault is Fault.UNREACHABLE:
                    raise UnreachableError(error.message, error.hint) from None
                self._tell(row, Finding("unverifiable", str(error)))

        if self._contents:
            await for_each(rows, check, FILES_READ_AT_ONCE)
        else:
            for row in rows:
                await check(row)

    async def _judge(self, row: PlannedRow, found: Found) -> Finding:
        entry = exactly(found, row.target)
        if entry is None:
            return Finding("missing", "nothing is there")
        if row.status == Status.SKIPPED and not row.proven:
            return Finding("left_alone", row.note or "")
        if entry.is_link:
            return await self._judge_link(row, entry)
        return await self._judge_file(row, entry, row.target_etag)

    async def _judge_link(self, row: PlannedRow, link: Entry) -> Finding:
        if link.etag != row.target_etag:
            return Finding("changed", "it is not the link or file that was published")
        if self._options[row.options].mode not in ("symlink", "rellink"):
            return Finding("verified")  # a link that was copied as a link
        real = os.path.realpath(link.url)
        info = await self._stores.target(real).stat(real)
        if info is None:
            return Finding("missing", f"it leads to {real}, which is gone")
        return await self._judge_file(row, info.entry, row.source_etag)

    async def _judge_file(self, row: PlannedRow, entry: Entry, published_etag: str | None) -> Finding:
        if entry.size != row.size:
            return Finding("changed", f"it has {entry.size:,} bytes, not {row.size or 0:,}")
        if self._contents:
            return await self._contents.judge(row, entry, is_rewritten=entry.etag != published_etag)
        if not published_etag:
            return Finding("unverifiable", "the receipt has no ETag for it; --deep compares the content")
        if entry.etag != published_etag:
            return Finding("changed", "it has been written again; --deep compares the content")
        return Finding("verified")
