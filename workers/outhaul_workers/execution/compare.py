"""What to do about a target that may be its source already, or may not be what the plan saw.

Where a write should be made on another condition, these functions change the step's `expect`.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, passing_over
from outhaul_core.jobs import Completion, Outcome, Transfer
from outhaul_core.looks import HASHED_IN_AN_UPLOAD, ONLY_TAGS, by_listing
from outhaul_core.receipt import ALREADY_PUBLISHED
from outhaul_core.storage.s3.responses import AMAZON, MINIO
from outhaul_core.storage.store import (
    ABSENT,
    ANYTHING,
    Entry,
    ObjectInfo,
    Properties,
    Written,
    WrittenPart,
)
from outhaul_workers.execution import evidence, properties
from outhaul_workers.execution.context import StepContext

_LANDED = "an earlier try had landed"
# Both refuse an upload or a completion that would replace an object, and Amazon a copy too.
_HEED_CONDITIONS = AMAZON, MINIO
_UNREAD = "exists, cannot be compared without s3:GetObject"


def needs_an_upload(step: StepContext) -> bool:
    """Whether all may rest on the write's condition, where a copy's would be ignored."""
    return _is_unseen(step.transfer) and step.target.store.server == MINIO


def _is_unseen(transfer: Transfer) -> bool:
    """Whether the head was denied a look at a target that must not be replaced unseen."""
    return bool(transfer.examine) and transfer.expect == ABSENT


async def examine(step: StepContext) -> Outcome | None:
    """Before a copy, inspect a target of the source's size, or an unseen one. None if it is to be written."""
    options, guards_target = step.options, step.options.guards_target
    moving, by_content = options.mode == "move", options.overwrite in ("deep", "sha256")
    is_told = step.transfer.examine == ONLY_TAGS or step.transfer.etag == step.transfer.expect
    with_checksums = not is_told or by_content or guards_target or options.checksum_algorithm is not None
    target = await _look_at_target(step, with_checksums)
    if isinstance(target, StoreError):
        return await _examine_unread(step, target)
    if target and _is_unseen(step.transfer):
        if options.overwrite == "false":
            return _kept(step, target.entry)
        _expect(step, target.entry.etag)
    if target is None or target.entry.etag != step.transfer.expect:
        return None  # the copy's own condition will meet this
    source = await _planned_source(step, with_checksums)
    is_same = step.transfer.examine == ONLY_TAGS or evidence.by_heads(step, source, target)
    if is_same is None:
        is_same = await _by_bytes(step, source, target, must_know=by_content or guards_target)
    if not is_same:
        if guards_target:
            raise _may_be_only_copy(step, "holds other content")
        return None
    wanted = await properties.wanted_for(step, source)
    if urls.is_local(source.entry.url):
        wanted = properties.as_another_uploaded(wanted, target, options)
    if await _is_as_wanted(step, target, wanted):
        status: Literal["copied", "skipped"] = "copied" if moving else "skipped"
        return step.done(_as_written(source, target), status, ALREADY_PUBLISHED)
    if by_content and not moving:
        return step.done(_as_written(source, target), "skipped", "the target has the same content", proven=0)
    return None


async def _by_bytes(step: StepContext, source: ObjectInfo, target: ObjectInfo, must_know: bool) -> bool:
    """Unless it `must_know`, it reads only from a disk: anything more would cost more than the copy."""
    with passing_over(Fault.DENIED):
        if step.options.overwrite != "sha256" and await evidence.by_digest(step, source, target):
            return True
        if not must_know and source.permissions is not None and source.permissions == target.permissions:
            return await evidence.by_reading(step, source.entry, target.entry)
    return must_know and await evidence.by_reading(step, source.entry, target.entry)


async def own_success(
    step: StepContext, refusal: StoreError, completion: Completion | None = None
) -> Outcome | None:
    """After a refused write: did an earlier try land, whose reply or worker was lost?

    None if the write is to be made again. Raises if the source has changed, or someone else has written.
    """
    expect, is_denied = step.transfer.expect, refusal.fault is Fault.DENIED
    if is_denied and not _may_need_to_read(step.transfer, refusal):
        raise refusal
    with_checksums = bool(completion or step.options.checksum_algorithm)
    target = await _look_at_target(step, with_checksums)
    if is_denied and not isinstance(target, StoreError):
        raise refusal  # for another reason, then
    source, parts = await _planned_source(step, with_checksums), completion.parts if completion else []
    if isinstance(target, StoreError):
        return None if expect == ANYTHING else await _own_success_unread(step, refusal, target, parts)
    if target is None:
        if expect not in (ABSENT, ANYTHING):
            raise _changed(step, is_there=False)
        return None
    if expect == target.entry.etag or (expect == ANYTHING and not completion):
        return None
    is_same = evidence.is_made_of(target.entry, parts) or evidence.by_heads(step, source, target)
    if expect != ANYTHING:
        return await _meet_newcomer(step, source, target, is_same, completion)
    # With no condition the target may be an older copy, so it must show just what was asked for.
    if is_same and await _is_as_wanted(step, target, await properties.wanted_for(step, source)):
        return step.done(_as_written(source, target), note=_LANDED)
    return None


async def landed(step: StepContext, refusal: StoreError) -> Written:
    """For a hedge that was refused. It decides nothing else, so it works on a context of its own."""
    if refusal.fault is Fault.PRECONDITION:
        found = await own_success(StepContext(step.shared, step.transfer), refusal)
        if found and found.status == "copied":
            return Written(
                found.target_etag or "", found.target_version, found.source_version, found.checksum
            )
    raise refusal


async def _meet_newcomer(
    step: StepContext,
    source: ObjectInfo,
    target: ObjectInfo,
    is_same: bool | None,
    completion: Completion | None,
) -> Outcome | None:
    """A target that the plan did not see is ours if it has the source's bytes and all that was asked for."""
    wanted, note = await properties.wanted_for(step, source), _LANDED
    is_right = is_same is not False and properties.has_all(target, await _tags_of(step, target), wanted)
    may_replace_its_like = _is_unseen(step.transfer) and step.options.guards_target
    if is_same is None and (is_right or may_replace_its_like):
        # Some other stores answer a part's copy with the checksum of the request's own empty body.
        if completion and step.is_within_one_store and step.target.store.server == AMAZON:
            is_same = await evidence.by_hashing(
                step, source.entry, target.entry, completion.upload_id, wanted
            )
            note = _LANDED if is_same is None else HASHED_IN_AN_UPLOAD
        if is_same is None:
            is_same = await evidence.by_reading(step, source.entry, target.entry)
    if is_same and is_right:
        return step.done(_as_written(source, target), note=note)
    if step.options.overwrite == "false":
        return step.done(_as_written(source, target), "skipped", "the target exists", proven=0)
    if not may_replace_its_like:
        raise _changed(step, is_there=True)
    if not is_same:
        raise _may_be_only_copy(step, "holds other content")
    _expect(step, target.entry.etag)
    return None


async def _examine_unread(step: StepContext, denial: StoreError) -> Outcome | None:
    """For a role that may not read the target."""
    transfer = step.transfer
    there: Entry | None = Entry(transfer.target, transfer.size, transfer.expect, "")
    if _is_unseen(transfer):
        try:
            there = await by_listing(step.target, transfer.target, denial)
        except StoreError as error:
            is_heeded = urls.scheme(transfer.target) != "s3" or step.target.store.server in _HEED_CONDITIONS
            if error is denial and is_heeded:
                return None  # the write's own condition keeps what is there
            raise
    if there and step.options.overwrite == "false":
        return _kept(step, there)
    if there and step.options.guards_target:
        if not evidence.have_one_etag(_planned(transfer), there):
            raise _may_be_only_copy(step, _UNREAD)
        _expect(step, there.etag)
    return None


async def _own_success_unread(
    step: StepContext, refusal: StoreError, denial: StoreError, parts: Sequence[WrittenPart]
) -> Outcome | None:
    """For such a role, our own write can seldom be told from another's. Where it may, it writes again."""
    transfer, there, is_listed = step.transfer, None, False
    with passing_over(Fault.DENIED):
        there, is_listed = await by_listing(step.target, transfer.target, denial), True
    if there and there.etag != transfer.expect and evidence.is_made_of(there, parts):
        return step.done(Written(there.etag), note=_LANDED)
    is_as_planned = transfer.expect == (there.etag if there else ABSENT)
    if is_as_planned if is_listed else refusal.fault is not Fault.PRECONDITION:
        if refusal.fault is Fault.DENIED:
            if step.options.must_keep_target and not is_listed and transfer.expect == ABSENT:
                raise refusal
            _expect(step, ANYTHING)
        return None
    if step.options.overwrite == "false":
        return _kept(step, there)
    if is_listed and not (there and there.size == transfer.size):
        raise _changed(step, is_there=there is not None)
    if step.options.guards_target and not (there and evidence.have_one_etag(_planned(transfer), there)):
        raise _may_be_only_copy(step, _UNREAD)
    _expect(step, ANYTHING)
    return None


async def _look_at_target(step: StepContext, checksum: bool) -> ObjectInfo | StoreError | None:
    """Its HEAD, or the denial of that."""
    try:
        return await evidence.look(step.target, step.transfer.target, checksum)
    except StoreError as error:
        if error.fault is not Fault.DENIED or urls.is_local(step.transfer.target):
            raise
        return error


async def _planned_source(step: StepContext, checksum: bool) -> ObjectInfo:
    if checksum:
        with passing_over(Fault.DENIED):
            return await step.planned_source(checksum)
    return await step.planned_source()


async def _tags_of(step: StepContext, target: ObjectInfo) -> Mapping[str, str] | None:
    """None for a role that may not read tags, which can still copy."""
    with passing_over(Fault.DENIED):
        return await step.target.tags(target.entry.url)
    return None


async def _is_as_wanted(step: StepContext, target: ObjectInfo, wanted: Properties) -> bool:
    if not properties.is_protected_right(target, wanted):
        return False
    tags, is_on_amazon = await _tags_of(step, target), step.target.store.server == AMAZON
    if step.transfer.examine == ONLY_TAGS and step.transfer.expect == target.entry.etag:
        has_the_tags = tags == wanted.tags or urls.is_local(target.entry.url)
        return has_the_tags and properties.has_all(target, tags, wanted)  # the rest is the bucket's
    return tags is not None and properties.looks_right(target, tags, wanted, is_on_amazon)


def _may_need_to_read(transfer: Transfer, denial: StoreError) -> bool:
    """Amazon takes `If-Match` only from a role that may read, and a store with no conditions is looked at."""
    if transfer.expect == ANYTHING or urls.is_local(transfer.target):
        return False
    return transfer.expect != ABSENT or denial.message.startswith("HeadObject")


def _expect(step: StepContext, etag: str) -> None:
    step.transfer = step.transfer._replace(expect=etag, examine=0)


def _planned(transfer: Transfer) -> Entry:
    return Entry(transfer.source, transfer.size, transfer.etag, "")


def _kept(step: StepContext, target: Entry | None) -> Outcome:
    return step.done(Written(target.etag if target else ""), "skipped", "the target exists", proven=0)


def _may_be_only_copy(step: StepContext, why: str) -> StoreError:
    message = f"{step.transfer.target} {why}, and may be the only copy of an earlier move"
    return StoreError(Fault.PERMANENT, "TargetExists", message, "pass --overwrite true to replace it")


def _changed(step: StepContext, is_there: bool) -> StoreError:
    message = f"{step.transfer.target} was {'written' if is_there else 'deleted'} by someone else"
    return StoreError(
        Fault.PERMANENT, "TargetChanged", f"{message} after it was planned", "resume looks at it again"
    )


def _as_written(source: ObjectInfo, target: ObjectInfo) -> Written:
    return Written(target.entry.etag, target.version, source.version, target.checksum)
