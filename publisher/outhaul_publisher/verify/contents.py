"""Telling, by reading it, whether a target holds the bytes that were published."""

import asyncio
import contextlib
import hashlib
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from outhaul_core import urls
from outhaul_core.errors import StoreError
from outhaul_core.storage.digests import ALGORITHMS, Digest
from outhaul_core.storage.paced import PacedStore, PacedStores
from outhaul_core.storage.store import Entry
from outhaul_core.urls import is_directory_bucket
from outhaul_publisher.ledger.rows import PlannedRow
from outhaul_publisher.task_group import for_each

STRETCH_BYTES = 4 << 20
STRETCHES_AT_ONCE = 32

Kind = Literal["verified", "left_alone", "missing", "changed", "unpublished", "left_out", "unverifiable"]


class Finding(NamedTuple):
    kind: Kind
    detail: str = ""


class _Differs(Exception):
    """Ends a comparison at the first stretch that differs."""


class Contents:
    def __init__(self, stores: PacedStores) -> None:
        self._stores = stores
        self._memory = asyncio.Semaphore(STRETCHES_AT_ONCE)

    async def judge(self, row: PlannedRow, target: Entry, is_rewritten: bool) -> Finding:
        """By the best evidence left: the source, a checksum, or an ETag that is an MD5. The sizes agree."""
        no_source = "the source is gone or has changed"
        try:
            source = await self._stores.source(row.source).stat(row.source)
            if source and source.entry.etag == row.source_etag:
                return await self._compare(source.entry, target)
        except StoreError as error:
            no_source = str(error)
        verdict = await self._by_checksum(row, target) or await self._by_md5(row, target, is_rewritten)
        if verdict:
            return verdict
        if is_rewritten:
            return Finding(
                "changed", "it has been written again, and nothing shows that the bytes are the same"
            )
        return Finding("unverifiable", f"it has no checksum or MD5 ETag to go by, and {no_source}")

    async def _compare(self, source: Entry, target: Entry) -> Finding:
        async def compare(offset: int) -> None:
            async with self._memory:
                ours = await _read(self._stores.source(source.url), source, offset)
                if ours != await _read(self._stores.target(target.url), target, offset):
                    raise _Differs

        with contextlib.suppress(_Differs):
            await for_each(range(0, target.size, STRETCH_BYTES), compare, STRETCHES_AT_ONCE)
            return Finding("verified")
        return Finding("changed", "its bytes differ from the source's")

    async def _by_checksum(self, row: PlannedRow, target: Entry) -> Finding | None:
        if not row.checksum:
            return None
        algorithm, kind, _ = row.checksum.split(":")
        if algorithm in ALGORITHMS and kind == "FULL_OBJECT":
            digest = Digest(algorithm)
            await self._feed(target, digest.update)
            now = digest.checksum()
        else:  # only the store can compute it
            info = await self._stores.target(target.url).stat(target.url, checksum=True)
            now = info.checksum if info else None
        if now == row.checksum:
            return Finding("verified")
        # A checksum of parts says nothing of the same bytes in other parts.
        if now and now.startswith(f"{algorithm}:FULL_OBJECT:") and kind == "FULL_OBJECT":
            return Finding("changed", f"its {algorithm} is not the receipt's")
        return None

    async def _by_md5(self, row: PlannedRow, target: Entry, is_rewritten: bool) -> Finding | None:
        sides = (row.source, row.source_etag), (row.target, row.target_etag)
        etags = {etag for url, etag in sides if _may_be_md5(url, etag)}
        if not etags:
            return None
        md5 = hashlib.md5(usedforsecurity=False)
        await self._feed(target, md5.update)
        if md5.hexdigest() in etags:
            return Finding("verified")
        if is_rewritten or not _may_be_md5(target.url, target.etag):
            return None
        info = await self._stores.target(target.url).stat(target.url)
        # Under KMS an ETag looks like an MD5 and is none.
        if info and info.sse in (None, "AES256"):
            return Finding("changed", "its bytes do not have the MD5 that its ETag gives")
        return None

    async def _feed(self, target: Entry, update: Callable[[bytes], None]) -> None:
        for offset in range(0, target.size, STRETCH_BYTES):
            async with self._memory:
                update(await _read(self._stores.target(target.url), target, offset))


async def _read(store: PacedStore, entry: Entry, offset: int) -> bytes:
    return await store.read(entry, offset, min(STRETCH_BYTES, entry.size - offset))


def _may_be_md5(url: str, etag: str | None) -> bool:
    is_plain_s3 = urls.scheme(url) == "s3" and not is_directory_bucket(urls.split(url)[0])
    return is_plain_s3 and bool(re.fullmatch(r"[0-9a-f]{32}", etag or ""))
