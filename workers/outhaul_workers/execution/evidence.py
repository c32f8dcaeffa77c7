"""Whether two objects hold the same bytes, by the cheapest sure sign. A date or a size is none."""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, passing_over
from outhaul_core.storage import digests, streaming
from outhaul_core.storage.digests import Digest, DigestOfParts
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import Entry, MustStream, ObjectInfo, Part, Properties, Upload, WrittenPart
from outhaul_workers.execution.context import StepContext

T = TypeVar("T")
READ_BYTES = 8 << 20
HASHED_BYTES = 128 << 20
AT_ONCE = 12


async def look(store: PacedStore, url: str, checksum: bool) -> ObjectInfo | None:
    """Under KMS, a checksum needs rights to the key that a HEAD does not."""
    if checksum:
        with passing_over(Fault.DENIED):
            return await store.stat(url, checksum)
    return await store.stat(url)


def have_one_etag(source: Entry, target: Entry) -> bool:
    """Equal ETags mean equal bytes on S3 alone, and unequal ones mean nothing."""
    return source.etag == target.etag and urls.scheme(source.url) == urls.scheme(target.url) == "s3"


def is_made_of(target: Entry, parts: Sequence[WrittenPart]) -> bool:
    """Whether it has the ETag that S3 gives an object made of these parts."""
    try:
        md5s = b"".join(bytes.fromhex(part.etag) for part in parts)
    except ValueError:
        return False
    return target.etag == f"{hashlib.md5(md5s, usedforsecurity=False).hexdigest()}-{len(parts)}"


def by_heads(step: StepContext, source: ObjectInfo, target: ObjectInfo) -> bool | None:
    """None if their sizes, ETags and stored checksums do not tell."""
    if source.entry.size != target.entry.size or target.entry.is_link:
        return False
    if have_one_etag(source.entry, target.entry):
        return True
    if not (source.checksum and target.checksum):
        return None
    kind = source.checksum.rpartition(":")[0]
    if source.checksum == target.checksum:
        return True if step.options.overwrite != "sha256" or kind.startswith("SHA256") else None
    return False if kind.endswith("FULL_OBJECT") and target.checksum.startswith(kind) else None


async def by_digest(step: StepContext, source: ObjectInfo, target: ObjectInfo) -> bool:
    """Whether one is a local file, and has the digest that the other's ETag or stored checksum gives."""
    sides = (source, step.source), (target, step.target)
    (file, disk), (stored, store) = sides if urls.is_local(source.entry.url) else sides[::-1]
    if not urls.is_local(file.entry.url) or not (digest := await _digest_like(stored, store)):
        return False
    for_sums = Digest(step.sums)
    await feed(step, disk, file.entry, [digest, for_sums] if step.sums else [digest])
    is_same = digest.checksum() == stored.checksum or digest.etag() == stored.entry.etag
    if is_same and step.sums:
        step.note_digest(for_sums.digest().hex())
    return is_same


async def feed(step: StepContext, store: PacedStore, entry: Entry, hashes: Sequence[Digest]) -> None:
    def read(offset: int, size: int) -> Awaitable[bytes]:
        return _retried(step, lambda: store.read(entry, offset, size))

    await streaming.feed(hashes, entry.size, read, step.shared.memory.holding)


async def _digest_like(stored: ObjectInfo, store: PacedStore) -> Digest | None:
    """A CRC64NVME is ten times as quick as an MD5. Stores are less alike in their other checksums."""
    url, size, etag, *_ = stored.entry
    algorithm, _, value = (stored.checksum or "").partition(":")
    md5, _, parts = etag.partition("-")
    if algorithm != "CRC64NVME" and digests.is_like_md5(url, md5) and digests.has_plain_etag(stored):
        algorithm = "MD5"
    else:
        parts = value.partition("-")[2]
    if algorithm not in digests.ALGORITHMS:
        return None
    if not parts.isdecimal():
        return Digest(algorithm)
    told = await store.ask(url, lambda each: cast(S3Store, each).first_part_size(url, etag))
    sizes = [told] if told else digests.USUAL_PART_BYTES
    return next((DigestOfParts(algorithm, each) for each in sizes if -(-size // each) == int(parts)), None)


async def by_hashing(
    step: StepContext, source: Entry, target: Entry, spent_id: str, wanted: Properties
) -> bool | None:
    """Have S3 copy each stretch of both into an upload that is never completed, and compare their SHA-256.

    No byte leaves the store. None if that cannot be done. The upload `spent_id` is no longer of use.
    """

    async def hash_of(entry: Entry, part: Part) -> str:
        done = await _retried(
            step, lambda: step.ask(lambda store: store.copy_part(scratch, part, entry.url, entry.etag))
        )
        if not done.checksum:
            raise StoreError(Fault.PERMANENT, "NoChecksum", "the store gave the part no checksum")
        return done.checksum

    async def is_same(part: Part) -> bool:
        return await hash_of(source, part) == await hash_of(target, part)

    with passing_over(Fault.DENIED, Fault.PERMANENT, Fault.UPLOAD_GONE), contextlib.suppress(MustStream):
        # A role that may not abort stops here, and is left no parts to pay for.
        await step.target.abort_upload(Upload(target.url, spent_id))
        hashed = replace(wanted, checksum_algorithm="SHA256", storage_class=None)
        scratch = await step.ask(lambda store: store.open_upload(target.url, hashed))
        try:
            return await _in_every_stretch(source.size, HASHED_BYTES, is_same)
        finally:
            with contextlib.suppress(StoreError):  # the head sweeps up too
                await step.target.store.abort_upload(scratch)
    return None


async def by_reading(step: StepContext, source: Entry, target: Entry) -> bool:
    async def is_same(part: Part) -> bool:
        async with step.shared.memory.holding(2 * part.size):
            ours = await step.source.read(source, part.offset, part.size)
            return ours == await step.target.read(target, part.offset, part.size)

    return await _in_every_stretch(
        source.size, READ_BYTES, lambda part: _retried(step, lambda: is_same(part))
    )


async def _in_every_stretch(size: int, length: int, holds: Callable[[Part], Awaitable[bool]]) -> bool:
    """A stretch has the number of the lane that took it, so few are held at once, here or in an upload."""
    offsets = range(0, size, length)
    waiting, has_held = iter(offsets), True

    async def lane(number: int) -> None:
        nonlocal has_held
        while has_held and (offset := next(waiting, None)) is not None:
            if not await holds(Part(number, offset, min(length, size - offset))):
                has_held = False

    if (lanes := min(len(offsets), AT_ONCE)) <= 1:
        await lane(1)
        return has_held
    try:
        async with asyncio.TaskGroup() as group:
            for number in range(1, lanes + 1):
                group.create_task(lane(number))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return has_held


async def _retried(step: StepContext, attempt: Callable[[], Awaitable[T]]) -> T:
    """A stretch is retried like a part, so that one bad reply does not restart a terabyte."""
    try:
        return await step.shared.job.terms.retry.run(attempt)
    except StoreError as error:
        if error.fault is Fault.TRANSIENT:
            error.fault = Fault.PERMANENT  # its attempts are used up
        elif error.fault in (Fault.PRECONDITION, Fault.MISSING):
            error.fault = Fault.TRANSIENT  # one side was replaced meanwhile, so the step begins again
        raise
