"""Comparing what is expected of files with what their targets hold now."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, UnreachableError
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import Role, RunRow, Status
from outhaul_publisher.lookup.objects import Found, exactly, is_denial, look_up
from outhaul_publisher.task_group import for_each
from outhaul_publisher.verify.contents import VERIFIED, Contents
from outhaul_publisher.verify.findings import Expected, Finding, digests_of

ROWS_AT_ONCE = 10_000
FILES_AT_ONCE = 64
_HIDDEN = Finding("missing", "or this role may not read it; only a role that may list is told which")


def recorded_in(ledger: Ledger, run: RunRow) -> Iterator[Expected]:
    for row in ledger.by_target(run):
        # The others had nothing to publish, such as an optional source.
        if row.role == Role.OWNER or row.status in (Status.FAILED, Status.PENDING):
            is_left_alone = row.status == Status.SKIPPED and not row.proven
            yield Expected(
                *(
                    row.target,
                    digests_of(sha256=row.sha256, md5=row.md5),
                    row.target,
                    row.source,
                    row.status,
                    row.size,
                ),
                *(row.source_etag, row.target_etag, row.checksum, is_left_alone, row.note),
            )


@dataclass
class Verification:
    """Tells each file's verdict once, in flat memory."""

    _stores: PacedStores
    _is_deep: bool
    _tell: Callable[[Expected, Finding], None]
    may_read_sources: bool = True

    def __post_init__(self) -> None:
        self._contents = Contents(self._stores.target, self._stores.source if self.may_read_sources else None)
        self._contacted: set[str] = set()

    async def run(self, rows: Iterator[Expected], may_list: bool = True) -> None:
        """`rows` come by target, so that neighbours share a page of listing.

        A role that may not list is denied a file that is absent.
        """
        while chunk := list(itertools.islice(rows, ROWS_AT_ONCE)):
            for row in chunk:
                if not row.has_arrived:
                    self._tell(row, Finding("unpublished", f"{row.status}: {row.note or 'not copied yet'}"))
            await self._check([row for row in chunk if row.has_arrived], may_list)

    async def make_contact(self, targets: Iterable[str]) -> None:
        buckets = set(map(urls.root, targets)) - self._contacted
        await self._stores.make_contact((), buckets)
        self._contacted |= buckets

    async def _check(self, rows: list[Expected], may_list: bool) -> None:
        await self.make_contact(row.target for row in rows)
        found = await look_up(self._stores.target, (row.target for row in rows), may_list)
        findings: dict[Expected, Finding] = {}
        untaken = iter(rows)

        async def check(_: int) -> None:
            for row in untaken:
                try:
                    findings[row] = await self._judge(row, found)
                except StoreError as error:
                    if error.fault is Fault.UNREACHABLE:
                        raise UnreachableError(error.message, error.hint) from None
                    is_hidden = not may_list and is_denial(found.get(row.target))
                    findings[row] = _HIDDEN if is_hidden else Finding("unverifiable", str(error))

        await for_each(range(FILES_AT_ONCE), check, FILES_AT_ONCE)
        for row in rows:
            self._tell(row, findings[row])

    async def _judge(self, row: Expected, found: Found) -> Finding:
        entry = exactly(found, row.target)
        if entry is None:
            return Finding("missing", "nothing is there")
        if row.is_left_alone:
            if not (self._is_deep and row.digests):
                return Finding("left_alone", row.note)
            row = _by_digests_alone(row)
        if entry.is_link:
            return await self._judge_link(row, entry)
        return await self._judge_file(row, entry, row.target_etag)

    async def _judge_link(self, row: Expected, link: Entry) -> Finding:
        is_pinned = row.target == row.published_to and row.target_etag
        if is_pinned and link.etag != row.target_etag:
            return Finding("changed", "it is not the link or file that was published")
        real = os.path.realpath(link.url)
        if link.size == row.size and real != row.source:  # it was copied as a link
            if not (self._is_deep and row.digests):
                return VERIFIED if is_pinned else Finding("found")
            row = _by_digests_alone(row)
        info = await self._stores.target(real).stat(real)
        if info is None:
            return Finding("missing", f"it leads to {real}, which is gone")
        return await self._judge_file(row, info.entry, row.source_etag)

    async def _judge_file(self, row: Expected, entry: Entry, published_etag: str) -> Finding:
        if entry.trouble and urls.is_local(entry.url):
            return Finding("changed", "it is a pipe, a socket or a device")
        if row.size is not None and entry.size != row.size:
            return Finding("changed", f"it has {entry.size:,} bytes, not {row.size:,}")
        if len(dict(row.digests)) < len(row.digests):
            return Finding("changed", "it is listed with two digests, and cannot have both")
        # An ETag tells of a version only where it was made.
        is_pinned = bool(row.target == row.published_to and published_etag)
        if self._is_deep:
            return await self._contents.judge(row, entry, is_pinned and entry.etag != published_etag)
        if not is_pinned:
            return await self._contents.ask_store(row, entry) or Finding("found")
        if entry.etag != published_etag:
            return Finding("changed", "it has been written again; --deep compares the content")
        return VERIFIED


def _by_digests_alone(row: Expected) -> Expected:
    """For a target whose bytes are not those that the rest of the row describes."""
    return Expected(row.target, row.digests, source=row.source)
