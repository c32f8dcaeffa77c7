"""The rules of publishing, written once above `Store`: one try at each kind of step."""

from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, warn
from outhaul_core.hedging import Hedge
from outhaul_core.jobs import (
    MAX_PART_BYTES,
    PROBE,
    Completion,
    Opened,
    Outcome,
    PartCopied,
    PartCopy,
    Transfer,
    UploadGone,
)
from outhaul_core.request import LINK_MODES
from outhaul_core.storage.lacks import Lack
from outhaul_core.storage.store import (
    ABSENT,
    ANYTHING,
    REDIRECT,
    MustStream,
    Part,
    Store,
    Upload,
    Written,
    WrittenPart,
)
from outhaul_workers.execution import compare, properties, streams
from outhaul_workers.execution.context import StepContext

if TYPE_CHECKING:
    from outhaul_core.storage.local.store import FileSystemStore

T = TypeVar("T")
_UNMET_CONDITION = (Fault.PRECONDITION, Fault.MISSING)
_MAY_BE_THE_CONDITION = (*_UNMET_CONDITION, Fault.DENIED)


async def copy(step: StepContext) -> Outcome:
    if step.transfer.examine and (outcome := await compare.examine(step)):
        return outcome
    is_inside = step.is_within_one_store and not (step.transfer.examine and compare.needs_an_upload(step))
    try:
        return step.done(await (_copy_inside(step) if is_inside else streams.whole(step)))
    except StoreError as error:
        if error.fault not in _MAY_BE_THE_CONDITION:
            raise
        expected = step.transfer.expect
        if outcome := await compare.own_success(step, error):
            return outcome
        if step.transfer.expect == expected:
            # Both sides are as planned, so whatever broke the condition has passed.
            raise StoreError(Fault.TRANSIENT, error.code, error.message, error.hint) from None
    return await _on_the_new_condition(step, copy(step))


async def open_upload(step: StepContext) -> Opened | Outcome:
    transfer = step.transfer
    if transfer.examine and (outcome := await compare.examine(step)):
        return outcome
    source = await step.planned_source()
    wanted = await properties.wanted_for(step, source)
    asked = step.attempts - 1

    async def ask(store: Store) -> Upload:
        nonlocal asked
        asked += 1
        return await store.open_upload(transfer.target, wanted)

    try:
        upload = await step.ask(ask)
    except MustStream as refusal:
        if step.shared.job.terms.run.startswith(PROBE):
            return step.done(Written(""), "skipped", "the store takes no uploads in parts", proven=0)
        if transfer.size > MAX_PART_BYTES:
            message = (
                f"{transfer.source} is too large for one request, and its target refuses an upload in parts"
            )
            raise StoreError(Fault.PERMANENT, "EntityTooLarge", message, "choose another target") from None
        return await _instead(step, refusal, copy(step))
    return Opened(transfer.id, upload.id, asked, step.attempts, step.throttles)


async def copy_part(step: StepContext, part_copy: PartCopy) -> PartCopied | UploadGone:
    transfer, upload_id, part = part_copy
    upload = Upload(transfer.target, upload_id, step.options.checksum_algorithm)
    try:
        done = await _fill(step, upload, part)
    except StoreError as error:
        if error.fault is Fault.UPLOAD_GONE:
            return UploadGone(transfer.id, upload_id)
        if error.fault in _UNMET_CONDITION:
            await step.planned_source()
        raise
    return PartCopied(transfer.id, upload_id, done, step.attempts, step.throttles)


async def complete_upload(step: StepContext, completion: Completion) -> Outcome | UploadGone:
    transfer, (_, upload_id, parts) = step.transfer, completion
    upload = Upload(transfer.target, upload_id, step.options.checksum_algorithm)
    try:
        # The source is checked once more, for the stores that ignore a part's condition.
        source = await step.planned_source()
        wanted = await properties.wanted_for(step, source)
        written = await step.ask(
            lambda store: store.complete_upload(upload, parts, transfer.size, transfer.expect, wanted)
        )
    except StoreError as error:
        if error.fault not in (Fault.UPLOAD_GONE, *_MAY_BE_THE_CONDITION):
            raise
        if outcome := await compare.own_success(step, error, completion):
            return outcome
        if step.transfer.expect == transfer.expect:
            return UploadGone(transfer.id, upload_id)
        return await _on_the_new_condition(step, complete_upload(step, completion))
    return step.done(written._replace(source_version=source.version))


async def _on_the_new_condition(step: StepContext, write: Awaitable[T]) -> T:
    result = await write
    if step.transfer.expect == ANYTHING:
        warn(Lack.TARGET_READS)
    return result


async def _instead(step: StepContext, refusal: MustStream, other_way: Awaitable[T]) -> T:
    if refusal.landed:
        step.transfer = step.transfer._replace(expect=refusal.landed)
    result = await other_way
    if refusal.lack:  # only now, since the fault may have been in the options
        warn(refusal.lack)
    return result


async def _fill(step: StepContext, upload: Upload, part: Part) -> WrittenPart:
    if not step.is_within_one_store:
        return await streams.one_part(step, upload, part)
    source, etag = step.transfer.source, step.transfer.etag
    try:
        return await step.ask(
            lambda store: store.copy_part(upload, part, source, etag), Hedge("part", part.size)
        )
    except MustStream as refusal:
        return await _instead(step, refusal, streams.one_part(step, upload, part))


async def _copy_inside(step: StepContext) -> Written:
    transfer, options = step.transfer, step.options
    if options.mode not in ("copy", "move") and urls.is_local(transfer.target):
        return await _link(step)
    wanted = step.shared.properties[transfer.options]
    must_spell_out = options.content_type or options.keep_source_tags
    # Amazon's CopyObject drops a website redirect. That is nearly always on an empty object, so only those
    # cost a HEAD.
    if must_spell_out or (not transfer.size and urls.scheme(transfer.target) == "s3"):
        info = await step.planned_source()
        if must_spell_out or REDIRECT in info.headers:
            wanted = await properties.wanted_for(step, info)

    async def ask(store: Store) -> Written:
        sent_ahead, step.sent_ahead = step.sent_ahead, None
        if sent_ahead and (written := await sent_ahead()):
            return written
        return await store.copy(transfer.source, transfer.etag, transfer.target, transfer.expect, wanted)

    hedge = Hedge("copy", transfer.size, partial(compare.landed, step)) if lands_once(transfer) else None
    try:
        return await step.ask(ask, hedge)
    except MustStream as refusal:
        return await _instead(step, refusal, streams.whole(step))


def lands_once(transfer: Transfer) -> bool:
    """Whether a copy surely breaks its own condition, so that a late twin of it is refused."""
    if transfer.expect == ABSENT:
        return True
    # A source that was written in parts gives its copy an ETag that may be the target's already.
    return transfer.expect not in (ANYTHING, transfer.etag) and "-" not in transfer.etag


async def _link(step: StepContext) -> Written:
    transfer, mode = step.transfer, step.options.mode
    store = cast("FileSystemStore", step.target.store)
    # An earlier try may have made this very link, and replacing a link loses no bytes.
    now = await step.target.stat(transfer.target)
    is_link = now is not None and (
        now.entry.is_link or (mode in LINK_MODES and now.entry.etag == transfer.etag)
    )
    expect = now.entry.etag if now and is_link else transfer.expect
    return await step.ask(lambda _: store.link(transfer.source, transfer.etag, transfer.target, expect, mode))
