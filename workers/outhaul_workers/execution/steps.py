"""The rules of publishing, written once above `Store`: one try at each kind of step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.jobs import Completion, Opened, Outcome, PartCopied, PartCopy, UploadGone
from outhaul_core.request import LINK_MODES
from outhaul_core.storage.store import REDIRECT, Properties, Upload, Written, WrittenPart
from outhaul_workers.execution import compare
from outhaul_workers.execution.context import StepContext

if TYPE_CHECKING:
    from outhaul_core.storage.local.store import FileSystemStore

_UNMET_CONDITION = (Fault.PRECONDITION, Fault.MISSING)


async def copy(errand: StepContext) -> Outcome:
    transfer = errand.transfer
    if transfer.examine and (outcome := await compare.examine(errand)):
        return outcome
    try:
        if errand.bench.stores.same_store(transfer.source, transfer.target):
            return errand.done(await _copy_inside(errand))
        return errand.done(await _stream(errand))
    except StoreError as error:
        if error.fault not in _UNMET_CONDITION:
            raise
        if outcome := await compare.own_success(errand):
            return outcome
        # Both sides are as planned, so whatever broke the condition has passed.
        raise StoreError(Fault.TRANSIENT, error.code, error.message, error.hint) from None


async def open_upload(errand: StepContext) -> Opened | Outcome:
    transfer = errand.transfer
    if transfer.examine and (outcome := await compare.examine(errand)):
        return outcome
    source = await errand.planned_source()
    wanted = await compare.wanted_properties(errand, source)
    asked = errand.attempts - 1

    async def ask() -> Upload:
        nonlocal asked
        asked += 1
        return await errand.target.open_upload(transfer.target, wanted)

    upload = await errand.ask(errand.target, transfer.target, ask)
    return Opened(transfer.id, upload.id, asked, errand.attempts, errand.throttles)


async def copy_part(errand: StepContext, step: PartCopy) -> PartCopied | UploadGone:
    transfer, upload_id, part = step
    upload, store = Upload(transfer.target, upload_id, errand.options.checksum_algorithm), errand.target
    try:
        if errand.bench.stores.same_store(transfer.source, transfer.target):
            written = await errand.ask(
                store, upload.url, lambda: store.copy_part(upload, part, transfer.source, transfer.etag)
            )
        else:
            async with errand.bench.memory.holding(part.size):
                data = await errand.read(
                    errand.source, transfer.source, transfer.etag, part.offset, part.size
                )
                written = await errand.ask(store, upload.url, lambda: store.write_part(upload, part, data))
    except StoreError as error:
        if error.fault is Fault.UPLOAD_GONE:
            return UploadGone(transfer.id, upload_id)
        if error.fault in _UNMET_CONDITION:
            await errand.planned_source()
        raise
    return PartCopied(transfer.id, upload_id, written, errand.attempts, errand.throttles)


async def complete_upload(errand: StepContext, step: Completion) -> Outcome | UploadGone:
    transfer, upload_id, parts = step
    try:
        return errand.done(await _complete(errand, upload_id, parts))
    except StoreError as error:
        if error.fault not in (Fault.UPLOAD_GONE, *_UNMET_CONDITION):
            raise
        return await compare.own_success(errand, parts) or UploadGone(transfer.id, upload_id)


async def _complete(errand: StepContext, upload_id: str, parts: Sequence[WrittenPart]) -> Written:
    transfer, store = errand.transfer, errand.target
    upload = Upload(transfer.target, upload_id, errand.options.checksum_algorithm)
    # The source is looked at once more, for the stores that ignore a part's condition.
    source = await errand.planned_source()
    wanted = await compare.wanted_properties(errand, source)
    written = await errand.ask(
        store,
        upload.url,
        lambda: store.complete_upload(upload, parts, transfer.size, transfer.expect, wanted),
    )
    return written._replace(source_version=source.version)


async def _copy_inside(errand: StepContext) -> Written:
    _, source, target, size, etag, expect, _, options_key = errand.transfer
    options, store = errand.options, errand.target
    if options.mode not in ("copy", "move") and urls.is_local(target):
        return await _link(errand)
    wanted: Properties = errand.bench.properties[options_key]
    must_spell_out = options.content_type or options.keep_source_tags
    # Amazon's CopyObject drops a website redirect. That is nearly always on an empty object, so only those
    # cost a look.
    if must_spell_out or (not size and urls.scheme(target) == "s3"):
        info = await errand.planned_source()
        if must_spell_out or REDIRECT in info.headers:
            wanted = await compare.wanted_properties(errand, info)
    return await errand.ask(store, target, lambda: store.copy(source, etag, target, expect, wanted))


async def _stream(errand: StepContext) -> Written:
    transfer, store = errand.transfer, errand.target
    source = await errand.planned_source()
    wanted = await compare.wanted_properties(errand, source)
    async with errand.bench.memory.holding(transfer.size):
        data = await errand.read(errand.source, transfer.source, transfer.etag, 0, transfer.size)
        written = await errand.ask(
            store, transfer.target, lambda: store.write(transfer.target, data, transfer.expect, wanted)
        )
    return written._replace(source_version=source.version)


async def _link(errand: StepContext) -> Written:
    transfer, mode = errand.transfer, errand.options.mode
    store = cast("FileSystemStore", errand.target)
    # An earlier try may have made this very link, and replacing a link loses no bytes.
    now = await errand.current_target()
    is_link = now is not None and (
        now.entry.is_link or (mode in LINK_MODES and now.entry.etag == transfer.etag)
    )
    expect = now.entry.etag if now and is_link else transfer.expect
    return await errand.ask(
        store,
        transfer.target,
        lambda: store.link(transfer.source, transfer.etag, transfer.target, expect, mode),
    )
