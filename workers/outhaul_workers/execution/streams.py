"""Bytes that pass through a worker, from one store to an unlike one."""

from outhaul_core.storage.store import Entry, Part, Upload, Written, WrittenPart
from outhaul_workers.execution import properties
from outhaul_workers.execution.context import StepContext


async def whole(step: StepContext) -> Written:
    transfer = step.transfer
    source = await step.planned_source()
    wanted = await properties.wanted_for(step, source)
    async with step.shared.memory.holding(transfer.size):
        data = await _read(step, 0, transfer.size)
        written = await step.target.write(transfer.target, data, transfer.expect, wanted)
    return written._replace(source_version=source.version)


async def one_part(step: StepContext, upload: Upload, part: Part) -> WrittenPart:
    async with step.shared.memory.holding(part.size):
        data = await _read(step, part.offset, part.size)
        return await step.ask(lambda store: store.write_part(upload, part, data))


async def _read(step: StepContext, offset: int, size: int) -> bytes:
    planned = Entry(step.transfer.source, step.transfer.size, step.transfer.etag, modified="")
    return await step.source.read(planned, offset, size) if size else b""
