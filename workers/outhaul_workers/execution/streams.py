"""Bytes that pass through a worker, from one store to an unlike one.

A few are held whole. Between S3 and a disk, more flow a chunk at a time, and between two S3s through a spool.
Google's and Azure's clients take only bytes that are held.
"""

import base64
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from typing import cast

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.hedging import Hedge
from outhaul_core.storage import digests
from outhaul_core.storage.bodies import Body, Chunk, Sink
from outhaul_core.storage.paced import hedge_of_read
from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import (
    ABSENT,
    Entry,
    ObjectInfo,
    Part,
    Properties,
    Upload,
    Written,
    WrittenPart,
)
from outhaul_workers.execution import compare, properties
from outhaul_workers.execution.context import StepContext
from outhaul_workers.execution.memory import MEMORY_BYTES

MOST_HELD_BYTES = 1 << 20
# What a flow counts for against the worker's memory. It needs less, but 32 at once fill most networks.
FLOW_BYTES = MEMORY_BYTES // 32
CONNECTION_BYTES = 128 << 10


async def whole(step: StepContext) -> Written:
    everything = Part(1, 0, step.transfer.size)
    if not _flows(step, everything):
        async with step.shared.memory.holding(_room_for(everything)):
            return await _write(step, *await _read(step, everything))
    if urls.is_local(step.transfer.target):
        return await _download(step, everything)
    async with _body(step, everything) as (body, told):
        return await _write(step, body, told)


async def one_part(step: StepContext, upload: Upload, part: Part) -> WrittenPart:
    if not _flows(step, part):
        async with step.shared.memory.holding(_room_for(part)):
            data, _ = await _read(step, part)
            return await step.ask(lambda store: store.write_part(upload, part, data))
    if urls.is_local(upload.url):
        async with step.shared.memory.holding(FLOW_BYTES):
            return (await _fill_draft(step, upload, part))[0]
    async with _body(step, part) as (body, _):
        return await step.ask(lambda store: cast(S3Store, store).write_part(upload, part, body))


def _flows(step: StepContext, part: Part) -> bool:
    """Whether its bytes need not be held."""
    if part.size <= MOST_HELD_BYTES:
        return False
    sides = (step.transfer.source, step.source.store), (step.transfer.target, step.target.store)
    return all(urls.is_local(url) or isinstance(store, S3Store) for url, store in sides)


def _room_for(part: Part) -> int:
    """Buffers and TLS keep copies, of a little at most."""
    return part.size + 2 * min(part.size, MOST_HELD_BYTES) + CONNECTION_BYTES


async def _read(step: StepContext, part: Part) -> tuple[bytes, ObjectInfo | None]:
    """The bytes, and the source's HEAD if that costs no request."""
    planned, source = _planned(step), step.source
    if not part.size:
        return b"", None
    try:
        if part.size == planned.size and isinstance(store := source.store, S3Store):
            is_brief = urls.is_local(step.transfer.target)
            hedge = hedge_of_read(part.size)
            return await source.ask(planned.url, lambda _: store.fetch(planned, is_brief), hedge)
        data = await source.read(planned, part.offset, part.size)
    except StoreError as error:
        await _explain(step, error)
        raise
    return data, ObjectInfo(planned) if urls.is_local(planned.url) else None


async def _write(step: StepContext, data: bytes | Body, told: ObjectInfo | None) -> Written:
    source = told or await step.planned_source()
    wanted, transfer = await properties.wanted_for(step, source), step.transfer
    if step.sums:
        step.note_digest(base64.b64decode(await digests.of_body(step.sums, data)).hex())
    is_hedged = transfer.size <= MOST_HELD_BYTES and transfer.expect == ABSENT
    written = await step.ask(
        lambda store: cast(S3Store, store).write(transfer.target, data, transfer.expect, wanted),
        Hedge("copy", transfer.size, partial(compare.landed, step)) if is_hedged else None,
    )
    return written._replace(source_version=source.version) if source.version else written


@contextlib.asynccontextmanager
async def _body(step: StepContext, part: Part) -> AsyncIterator[tuple[Body, ObjectInfo | None]]:
    """As `_read`, for bytes that flow to S3."""
    from outhaul_core.storage.local import stretches

    transfer, holding = step.transfer, step.shared.memory.holding
    if urls.is_local(transfer.source):
        async with holding(FLOW_BYTES):
            body = stretches.of_file(transfer.source, transfer.etag, part.offset, part.size)
            yield body, ObjectInfo(_planned(step))
    else:
        is_in_memory = part.size <= MEMORY_BYTES
        async with holding(max(part.size, FLOW_BYTES) if is_in_memory else MEMORY_BYTES // 4):
            with contextlib.closing(stretches.Spool(part.size, is_in_memory)) as spool:
                yield spool.body, await _pour(step, part, spool.fill)


async def _download(step: StepContext, everything: Part) -> Written:
    """By way of an upload with one part, which is how a disk takes bytes that are not held."""
    target, size = step.transfer.target, everything.size
    opening = Properties(checksum_algorithm=step.options.checksum_algorithm)
    async with step.shared.memory.holding(FLOW_BYTES):
        upload = await step.ask(lambda store: store.open_upload(target, opening))
        try:
            part, told = await _fill_draft(step, upload, everything)
            source = told or await step.planned_source()
            wanted, expect = await properties.wanted_for(step, source), step.transfer.expect
            written = await step.ask(
                lambda store: store.complete_upload(upload, [part], size, expect, wanted)
            )
        except BaseException as error:
            with contextlib.suppress(StoreError):
                await step.target.store.abort_upload(upload)
            if isinstance(error, StoreError) and error.fault is Fault.UPLOAD_GONE:
                error.fault = Fault.TRANSIENT  # this step began it, and can do so again
            raise
    return written._replace(source_version=source.version)


async def _fill_draft(step: StepContext, upload: Upload, part: Part) -> tuple[WrittenPart, ObjectInfo | None]:
    from outhaul_core.storage.local import uploads

    def fill(chunks: Iterable[Chunk]) -> None:
        is_whole = part.size == step.transfer.size
        uploads.fill(upload, part, _hashed(step, chunks) if step.sums and is_whole else chunks)

    return uploads.filled(part), await _pour(step, part, fill)


def _hashed(step: StepContext, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    digest = digests.Digest(step.sums)
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    step.note_digest(digest.digest().hex())


async def _pour(step: StepContext, part: Part, sink: Sink) -> ObjectInfo | None:
    planned, store = _planned(step), cast(S3Store, step.source.store)
    try:
        return await step.source.ask(planned.url, lambda _: store.pour(planned, part.offset, part.size, sink))
    except StoreError as error:
        await _explain(step, error)
        raise


async def _explain(step: StepContext, error: StoreError) -> None:
    """A look at the source raises a better error than a failed read, if it has changed or gone."""
    if error.fault in (Fault.PRECONDITION, Fault.MISSING):
        await step.planned_source()


def _planned(step: StepContext) -> Entry:
    return Entry(step.transfer.source, step.transfer.size, step.transfer.etag, modified="")
