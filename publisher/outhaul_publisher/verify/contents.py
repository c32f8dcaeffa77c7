"""Telling whether a target holds the bytes that were published: by reading it, or by its store's word."""

import asyncio
import base64
import contextlib
import hashlib
import re
from collections.abc import Callable

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, passing_over
from outhaul_core.storage.digests import ALGORITHMS, HASH_OFF_LOOP_BYTES, Digest
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import Entry, ObjectInfo
from outhaul_core.threads import in_thread
from outhaul_core.urls import is_directory_bucket
from outhaul_publisher.task_group import for_each, task_group
from outhaul_publisher.verify.findings import Expected, Finding

MIB = 1 << 20
STRETCH_BYTES = 4 * MIB
STRETCHES_AT_ONCE = 16
STRETCHES_OF_A_FILE = 8
USUAL_PARTS = [size * MIB for size in (8, 16, 32, 64, 128, 256, 512, 1024, 5, 10, 15, 50, 100)]
VERIFIED = Finding("verified")
UNLESS_KMS = Finding("changed", "its MD5 is not the receipt's ETag, which is an MD5 unless KMS made it")

StoreOf = Callable[[str], PacedStore]


class _Differs(Exception):
    """Ends a comparison at the first stretch that differs."""


class Contents:
    def __init__(self, targets: StoreOf, sources: StoreOf | None) -> None:
        """A recipient has no `sources`."""
        self._targets, self._sources = targets, sources
        self._memory = asyncio.Semaphore(STRETCHES_AT_ONCE)

    async def judge(self, row: Expected, target: Entry, is_rewritten: bool) -> Finding:
        """By the best evidence left: digests, the source, a checksum, or an ETag. The sizes agree."""
        if row.digests:
            return await self._by_digests(row, target)
        if row.size == 0:
            return VERIFIED
        no_more = "the source is gone or has changed" if self._sources else "no sums were made"
        try:
            source = self._sources and await self._sources(row.source).stat(row.source)
            if self._sources and source and source.entry.etag == row.source_etag:
                return await self._compare(self._sources(row.source), source.entry, target)
        except StoreError as error:
            no_more = str(error)
        if verdict := (
            await self._by_checksum(row, target)
            or await self._by_md5(row, target, is_rewritten)
            or await self._by_parts(row, target)
        ):
            return verdict
        if is_rewritten:
            return Finding(
                "changed", "it has been written again, and nothing shows that the bytes are the same"
            )
        return Finding("unverifiable", f"no checksum or ETag shows what its bytes should be, and {no_more}")

    async def ask_store(self, row: Expected, target: Entry) -> Finding | None:
        """Without reading it. None if the store knows nothing that `row` can be held against."""
        if not target.size and (row.digests or row.size == 0):
            return await self.judge(row, target, is_rewritten=False)  # there is nothing to read
        if urls.scheme(target.url) != "s3":
            return None
        # Equal ETags mean equal bytes on S3.
        if f"md5:{target.etag}" in row.digests or target.etag in _etags_on_s3(row):
            return VERIFIED
        if not (info := await self._look_closer(target)):
            return None
        stored = {_as_digest(info.checksum), f"md5:{target.etag}" if _has_md5_etag(info) else ""}
        for digest in filter(None, (*row.digests, _as_digest(row.checksum))):
            algorithm = digest.partition(":")[0]
            if digest in stored:
                return VERIFIED
            if any(each.startswith(f"{algorithm}:") for each in stored):
                return Finding("changed", f"its store gives another {algorithm.upper()}")
        if row.checksum and row.checksum == info.checksum:
            return VERIFIED
        return _unlike_its_origin(row) if _has_md5_etag(info) else None

    async def _look_closer(self, target: Entry) -> ObjectInfo | None:
        with passing_over(Fault.DENIED):  # a role may list and not read
            return await self._targets(target.url).stat(target.url, checksum=True)
        return None

    async def _by_digests(self, row: Expected, target: Entry) -> Finding:
        expected = dict(digest.split(":") for digest in row.digests)
        hashes = {algorithm: hashlib.new(algorithm, usedforsecurity=False) for algorithm in expected}

        def update(data: bytes) -> None:
            for running in hashes.values():
                running.update(data)

        await self._feed(target, update)
        for algorithm, running in hashes.items():
            if (actual := running.hexdigest()) != expected[algorithm]:
                return Finding("changed", f"its {algorithm.upper()} is {actual}, not {expected[algorithm]}")
        return VERIFIED

    async def _compare(self, store: PacedStore, source: Entry, target: Entry) -> Finding:
        async def compare(offset: int) -> None:
            async with self._memory:
                ours = await _read(store, source, offset)
                if ours != await _read(self._targets(target.url), target, offset):
                    raise _Differs

        with contextlib.suppress(_Differs):
            await for_each(range(0, target.size, STRETCH_BYTES), compare, STRETCHES_AT_ONCE)
            return VERIFIED
        return Finding("changed", "its bytes differ from the source's")

    async def _by_checksum(self, row: Expected, target: Entry) -> Finding | None:
        if not row.checksum:
            return None
        algorithm, kind, _ = row.checksum.split(":")
        if algorithm in ALGORITHMS and kind == "FULL_OBJECT":
            digest = Digest(algorithm)
            await self._feed(target, digest.update)
            now = digest.checksum()
        else:  # only the store can compute it
            info = await self._targets(target.url).stat(target.url, checksum=True)
            now = info.checksum if info else None
        if now == row.checksum:
            return VERIFIED
        # A checksum of parts says nothing of the same bytes in other parts.
        if now and now.startswith(f"{algorithm}:FULL_OBJECT:") and kind == "FULL_OBJECT":
            return Finding("changed", f"its {algorithm} is not the receipt's")
        return None

    async def _by_md5(self, row: Expected, target: Entry, is_rewritten: bool) -> Finding | None:
        if not (etags := set(filter(_is_like_md5, _etags_on_s3(row)))):
            return None
        md5 = hashlib.md5(usedforsecurity=False)
        await self._feed(target, md5.update)
        if md5.hexdigest() in etags:
            return VERIFIED
        if not self._sources and (row.target != row.published_to or not _is_plain_s3(row.target)):
            return _unlike_its_origin(row)
        info = None if is_rewritten else await self._targets(target.url).stat(target.url)
        if info and _has_md5_etag(info):
            return Finding("changed", "its bytes do not have the MD5 that its ETag gives")
        return None

    async def _by_parts(self, row: Expected, target: Entry) -> Finding | None:
        """The ETag of an object in parts does not give their size, so only a match says anything."""
        for etag in _etags_on_s3(row):
            for size in USUAL_PARTS:
                if etag.endswith(f"-{-(-target.size // size)}"):
                    await self._feed(target, (parts := _EtagOfParts(size)).update)
                    if etag.startswith(parts.hexdigest()):
                        return VERIFIED
                    if size >= target.size:
                        break  # any larger part is the whole file too
        return None

    async def _feed(self, target: Entry, update: Callable[[bytes], None]) -> None:
        """In order, while later stretches are being read. They get their memory in order, so none starves."""

        async def feed(offset: int, earlier: asyncio.Task[object] | None) -> None:
            async with self._memory:
                data = await _read(self._targets(target.url), target, offset)
                if earlier:
                    await earlier
                await in_thread(update, data)

        if target.size >= HASH_OFF_LOOP_BYTES:
            async with task_group(STRETCHES_OF_A_FILE) as tasks:
                task = None
                for offset in range(0, target.size, STRETCH_BYTES):
                    task = await tasks.start(feed, offset, task)
        elif target.size:
            update(await _read(self._targets(target.url), target, 0))


class _EtagOfParts:
    """The MD5 of the parts' MD5s."""

    def __init__(self, part_bytes: int) -> None:
        self._part_bytes, self._room = part_bytes, 0
        self._parts: list[hashlib._Hash] = []

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if not self._room:
                self._parts.append(hashlib.md5(usedforsecurity=False))
                self._room = self._part_bytes
            taken, rest = rest[: self._room], rest[self._room :]
            self._parts[-1].update(taken)
            self._room -= len(taken)

    def hexdigest(self) -> str:
        return hashlib.md5(b"".join(part.digest() for part in self._parts), usedforsecurity=False).hexdigest()


async def _read(store: PacedStore, entry: Entry, offset: int) -> bytes:
    return await store.read(entry, offset, min(STRETCH_BYTES, entry.size - offset))


def _as_digest(checksum: str | None) -> str:
    """Empty unless it is of the whole object."""
    algorithm, _, value = (checksum or "").partition(":FULL_OBJECT:")
    with contextlib.suppress(ValueError):
        return value and f"{algorithm.lower()}:{base64.b64decode(value).hex()}"
    return ""


def _etags_on_s3(row: Expected) -> list[str]:
    sides = (row.published_to, row.target_etag), (row.source, row.source_etag)
    return list(dict.fromkeys(etag for url, etag in sides if etag and _is_plain_s3(url)))


def _unlike_its_origin(row: Expected) -> Finding | None:
    """For a copy whose MD5 is none of the receipt's ETags. Two that differ show that KMS made one or both."""
    if len(list(filter(_is_like_md5, _etags_on_s3(row)))) != 1:
        return None
    is_sure = row.source_etag == row.target_etag
    return Finding("changed", "its MD5 is not the receipt's ETag") if is_sure else UNLESS_KMS


def _has_md5_etag(info: ObjectInfo) -> bool:
    """Under KMS an ETag looks like an MD5 and is none."""
    return _is_plain_s3(info.entry.url) and _is_like_md5(info.entry.etag) and info.sse in (None, "AES256")


def _is_plain_s3(url: str) -> bool:
    return url.startswith("s3://") and not is_directory_bucket(urls.split(url)[0])


def _is_like_md5(etag: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{32}", etag))
