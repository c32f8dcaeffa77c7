"""Telling whether a target holds the bytes that were published: by reading it, or by its store's word."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, passing_over
from outhaul_core.storage import digests
from outhaul_core.storage.digests import Digest, DigestOfParts
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import Entry
from outhaul_core.storage.streaming import STRETCH_BYTES, feed
from outhaul_publisher.task_group import for_each
from outhaul_publisher.verify.findings import Expected, Finding

STRETCHES_AT_ONCE = 16
SMALL_BYTES = 1 << 20  # too few files are read at once for these to fill memory
VERIFIED = Finding("verified")

StoreOf = Callable[[str], PacedStore]


class _Differs(Exception):
    """Ends a comparison at the first stretch that differs."""


class Contents:
    def __init__(self, targets: StoreOf, sources: StoreOf | None) -> None:
        """A recipient has no `sources`."""
        self._targets, self._sources = targets, sources
        self._memory = asyncio.Semaphore(STRETCHES_AT_ONCE)

    async def judge(self, row: Expected, target: Entry, is_rewritten: bool) -> Finding:
        """By the best evidence left: the source, whole digests, or what an ETag gives. The sizes agree."""
        no_more = "the source is gone or has changed" if self._sources else "no sums were made"
        try:
            source = self._sources and await self._sources(row.source).stat(row.source)
            if self._sources and source and source.entry.etag == row.source_etag:
                return await self._compare(self._sources(row.source), source.entry, target)
        except StoreError as error:
            no_more = str(error)
        if verdict := (
            await self._by_digests(row, target)
            or await self._by_md5(row, target, is_rewritten)
            or await self._by_parts(row, target)
            or await self._by_stored_checksum(row, target)
        ):
            return verdict
        if is_rewritten:
            return Finding(
                "changed", "it has been written again, and nothing shows that the bytes are the same"
            )
        return Finding("unverifiable", f"no checksum or ETag shows what its bytes should be, and {no_more}")

    async def ask_store(self, row: Expected, target: Entry) -> Finding | None:
        """Without reading it. None if the store knows nothing that `row` can be held against."""
        if not target.size:
            return await self._by_digests(row, target)  # there is nothing to read
        if urls.scheme(target.url) != "s3":
            return None
        expected = _whole_digests(row)
        # Equal ETags mean equal bytes on S3.
        if target.etag == expected.get("MD5") or target.etag in _etags_on_s3(row):
            return VERIFIED
        with passing_over(Fault.DENIED):  # a role may list and not read
            if info := await self._targets(target.url).stat(target.url, checksum=True):
                if told := {name: value for name in expected if (value := digests.told_by(info, name))}:
                    return _judge_digests(told, expected)
                if row.checksum and row.checksum == info.checksum:
                    return VERIFIED
                return _unlike_its_origin(row) if digests.is_md5(info) else None
        return None

    async def _compare(self, store: PacedStore, source: Entry, target: Entry) -> Finding:
        async def compare(offset: int) -> None:
            length = min(STRETCH_BYTES // 2, target.size - offset)
            async with self._holding(length):
                ours = await store.read(source, offset, length)
                if ours != await self._targets(target.url).read(target, offset, length):
                    raise _Differs

        with contextlib.suppress(_Differs):
            await for_each(range(0, target.size, STRETCH_BYTES // 2), compare, STRETCHES_AT_ONCE)
            return VERIFIED
        return Finding("changed", "its bytes differ from the source's")

    async def _by_digests(self, row: Expected, target: Entry) -> Finding | None:
        if not (expected := _whole_digests(row)):
            return VERIFIED if row.size == 0 else None
        running = {name: Digest(name) for name in expected}
        await self._feed(target, *running.values())
        return _judge_digests({name: each.digest().hex() for name, each in running.items()}, expected)

    async def _by_md5(self, row: Expected, target: Entry, is_rewritten: bool) -> Finding | None:
        if not (etags := _like_md5s(row)):
            return None
        await self._feed(target, md5 := Digest("MD5"))
        if md5.etag() in etags:
            return VERIFIED
        if row.target != row.published_to or not (self._sources or urls.scheme(row.target) == "s3"):
            return _unlike_its_origin(row)
        info = None if is_rewritten else await self._targets(target.url).stat(target.url)
        if info and digests.is_md5(info):
            return Finding("changed", "its bytes do not have the MD5 that its ETag gives")
        return None

    async def _by_parts(self, row: Expected, target: Entry) -> Finding | None:
        """An ETag or a checksum of parts does not give their size, so only a match says anything."""
        known = dict.fromkeys(_etags_on_s3(row), "MD5") | {row.checksum: row.checksum.split(":")[0]}
        guesses = {
            (algorithm, min(size, target.size))
            for value, algorithm in known.items()
            for size in digests.USUAL_PART_BYTES
            if algorithm in digests.ALGORITHMS and value.endswith(f"-{-(-target.size // size)}")
        }
        if running := [DigestOfParts(*guess) for guess in guesses]:
            await self._feed(target, *running)
        return VERIFIED if any(each.etag() in known or each.checksum() in known for each in running) else None

    async def _by_stored_checksum(self, row: Expected, target: Entry) -> Finding | None:
        """For one that only the store can compute."""
        info = await self._targets(target.url).stat(target.url, checksum=True) if row.checksum else None
        return VERIFIED if info and info.checksum == row.checksum else None

    async def _feed(self, target: Entry, *running: Digest) -> None:
        await feed(running, target.size, partial(self._targets(target.url).read, target), self._holding)

    def _holding(self, size: int) -> contextlib.AbstractAsyncContextManager[object]:
        return self._memory if size > SMALL_BYTES else contextlib.nullcontext()


def _whole_digests(row: Expected) -> dict[str, str]:
    """In hex, by algorithm."""
    algorithm = row.checksum.partition(":")[0]
    stored = algorithm in digests.ALGORITHMS and digests.hex_of(row.checksum, algorithm, row.target_etag)
    return ({algorithm: stored} if stored else {}) | dict(row.digests)


def _judge_digests(actual: dict[str, str], expected: dict[str, str]) -> Finding:
    for name, value in actual.items():
        if value != expected[name]:
            return Finding("changed", f"its {name} is {value}, not {expected[name]}")
    return VERIFIED


def _etags_on_s3(row: Expected) -> set[str]:
    sides = (row.published_to, row.target_etag), (row.source, row.source_etag)
    return {etag for url, etag in sides if digests.is_like_md5(url, etag.partition("-")[0])}


def _like_md5s(row: Expected) -> set[str]:
    return {etag for etag in _etags_on_s3(row) if "-" not in etag}


def _unlike_its_origin(row: Expected) -> Finding | None:
    """For a copy whose MD5 is none of the receipt's ETags. Two that differ show that KMS made one or both."""
    if len(_like_md5s(row)) != 1:
        return None
    doubt = "" if row.source_etag == row.target_etag else ", which is an MD5 unless KMS made it"
    return Finding("changed", f"its MD5 is not the receipt's ETag{doubt}")
