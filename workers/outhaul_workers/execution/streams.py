"""Bytes that pass through a worker, from one store to an unlike one.

A few are held whole. Between S3 and a disk, more flow a chunk at a time, and between two S3s through a spool.
Google's and Azure's clients take only bytes that are held.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TypeVar, cast

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.bodies import Body, Sink
from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import Entry, ObjectInfo, Part, Properties, Upload, Written, WrittenPart
from outhaul_workers.execution import properties
from outhaul_workers.execution.context import StepContext
from outhaul_workers.execution.memory import MEMORY_BYTES

T = TypeVar("T")
MOST_HELD_BYTES = 1 << 20
# What a flow counts for against the worker's memory. It needs less, but 32 at once fill most networks.
FLOW_BYTES = MEMORY_BYTES // 32
CONNECTION_BYTES = 360 << 10  # with TLS. So about 256 small files travel at once


async def whole(step: StepContext) -> Written:
    transfer = step.transfer
    everything = Part(1, 0, transfer.size)
    if _flows(step, everything) and urls.is_local(transfer.target):
        return await _download(step, everything)
    async with _ready(step, everything) as (data, told):
        source = told or await step.planned_source()
        wanted = await properties.wanted_for(step, source)
        write = step.ask(
            lambda store: cast(S3Store, store).write(transfer.target, data, transfer.expect, wanted)
        )
        return (await write)._replace(source_version=source.version)


async def one_part(step: StepContext, upload: Upload, part: Part) -> WrittenPart:
    if _flows(step, part) and urls.is_local(upload.url):
        async with step.shared.memory.holding(FLOW_BYTES):
            return (await _fill_draft(step, upload, part))[0]
    async with _ready(step, part) as (data, _):
        return await step.ask(lambda store: cast(S3Store, store).write_part(upload, part, data))


def _flows(step: StepContext, part: Part) -> bool:
    """Whether its bytes need not be held."""
    sides = (step.transfer.source, step.source.store), (step.transfer.target, step.target.store)
    return part.size > MOST_HELD_BYTES and all(
        urls.is_local(url) or isinstance(store, S3Store) for url, store in sides
    )


@contextlib.asynccontextmanager
async def _ready(step: StepContext, part: Part) -> AsyncIterator[tuple[bytes | Body, ObjectInfo | None]]:
    """The bytes, as the target's store can take them, and the source's HEAD if that costs no request."""
    transfer, holding = step.transfer, step.shared.memory.holding
    if not _flows(step, part):
        # Buffers and TLS keep copies, of a little at most.
        async with holding(part.size + 2 * min(part.size, MOST_HELD_BYTES) + CONNECTION_BYTES):
            yield await _read(step, part)
        return
    from outhaul_core.storage.local import stretches

    if urls.is_local(transfer.source):
        async with holding(FLOW_BYTES):
            body = stretches.of_file(transfer.source, transfer.etag, part.offset, part.size)
            yield body, ObjectInfo(_planned(step))
    else:
        is_in_memory = part.size <= MEMORY_BYTES
        async with holding(max(part.size, FLOW_BYTES) if is_in_memory else MEMORY_BYTES // 4):
            with contextlib.closing(stretches.Spool(part.size, is_in_memory)) as spool:
                yield spool.body, await _pour(step, part, spool.fill)


async def _read(step: StepContext, part: Part) -> tuple[bytes, ObjectInfo | None]:
    planned = _planned(step)
    if not part.size:
        return b"", None
    if part.size == planned.size and isinstance(step.source.store, S3Store):
        info, data = await _of_source(step, lambda store: store.fetch(planned.url, planned.etag, part.size))
        return data, info
    data = await _of_source(step, lambda store: store.read(planned.url, planned.etag, part.offset, part.size))
    return data, ObjectInfo(planned) if urls.is_local(planned.url) else None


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

    return uploads.filled(part), await _pour(step, part, partial(uploads.fill, upload, part))


async def _pour(step: StepContext, part: Part, sink: Sink) -> ObjectInfo | None:
    url, etag = step.transfer.source, step.transfer.etag
    return await _of_source(step, lambda store: store.pour(url, etag, part.offset, part.size, sink))


async def _of_source(step: StepContext, read: Callable[[S3Store], Awaitable[T]]) -> T:
    try:
        return await step.source.ask(step.transfer.source, lambda store: read(cast(S3Store, store)))
    except StoreError as error:
        if error.fault in (Fault.PRECONDITION, Fault.MISSING):
            await step.planned_source()  # which says what has become of it
        raise


def _planned(step: StepContext) -> Entry:
    return Entry(step.transfer.source, step.transfer.size, step.transfer.etag, modified="")
