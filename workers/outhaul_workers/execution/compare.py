"""Telling whether a target already is its source. Only evidence counts: a date or a size is none."""

import hashlib
from collections.abc import Sequence
from typing import Literal

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, passing_over
from outhaul_core.jobs import Outcome
from outhaul_core.storage.store import ANYTHING, ObjectInfo, Properties, Written, WrittenPart
from outhaul_workers.execution import properties
from outhaul_workers.execution.context import StepContext

COMPARED_BYTES = 8 << 20


async def examine(step: StepContext) -> Outcome | None:
    """Before a copy, inspect a target of the source's size. None if it is to be replaced."""
    options = step.options
    moving = options.mode == "move"
    guards_target = moving and options.overwrite is None
    by_content = options.overwrite in ("deep", "sha256")
    with_checksums = by_content or guards_target or options.checksum_algorithm is not None
    target = await step.target.stat(step.transfer.target, with_checksums)
    if target is None or target.entry.etag != step.transfer.expect:
        return None  # the copy's own condition will meet this
    source = await step.planned_source(with_checksums)
    if not await _same_bytes(step, source, target, may_read=by_content or guards_target):
        if guards_target:
            raise StoreError(
                Fault.PERMANENT,
                "TargetExists",
                f"{target.entry.url} holds other content, and may be the only copy of an earlier move",
                "pass --overwrite true to replace it",
            )
        return None
    wanted = await properties.wanted_for(step, source)
    with passing_over(Fault.DENIED):  # a role that may not read tags can still copy
        if properties.is_protected_right(target, wanted) and await _looks_right(step, target, wanted):
            status: Literal["copied", "skipped"] = "copied" if moving else "skipped"
            return step.done(_as_written(source, target), status, "already published")
    if by_content and not moving:
        return step.done(_as_written(source, target), "skipped", "the target has the same content", proven=0)
    return None


async def own_success(step: StepContext, parts: Sequence[WrittenPart] = ()) -> Outcome | None:
    """After a refused write: did an earlier try land, whose reply or worker was lost?

    None if the target is as the plan saw it. Raises if the source has changed, or someone else has written.
    """
    transfer = step.transfer
    with_checksums = bool(step.options.checksum_algorithm)
    source = await step.planned_source(with_checksums)
    target = await step.target.stat(transfer.target, with_checksums)
    etag = target.entry.etag if target else ""
    is_unconditional = transfer.expect == ANYTHING
    assembled = bool(parts) and etag == _assembled_etag(parts)
    if transfer.expect == etag or (is_unconditional and not assembled):
        return None
    if target and (assembled or await _same_bytes(step, source, target, may_read=True)):
        wanted = await properties.wanted_for(step, source)
        # With no condition the target may be an older copy, so it must show all that was asked for.
        shows = properties.is_protected_right if is_unconditional else properties.is_encrypted_right
        if shows(target, wanted) and await _looks_right(step, target, wanted):
            return step.done(_as_written(source, target), note="an earlier try had landed")
    if is_unconditional:
        return None
    if target and step.options.overwrite == "false":
        return step.done(_as_written(source, target), "skipped", "the target exists", proven=0)
    raise StoreError(
        Fault.PERMANENT,
        "TargetChanged",
        f"{transfer.target} was {'written' if target else 'deleted'} by someone else after it was planned",
        "resume looks at it again",
    )


async def _looks_right(step: StepContext, target: ObjectInfo, wanted: Properties) -> bool:
    return properties.looks_right(target, await step.target.tags(target.entry.url), wanted)


async def _same_bytes(step: StepContext, source: ObjectInfo, target: ObjectInfo, may_read: bool) -> bool:
    ours, theirs = source.entry, target.entry
    if ours.size != theirs.size or theirs.is_link:
        return False
    # Equal ETags mean equal bytes on S3 alone, and unequal ones mean nothing.
    if ours.etag == theirs.etag and urls.scheme(ours.url) == urls.scheme(theirs.url) == "s3":
        return True
    if not may_read:
        return False
    if source.checksum and target.checksum:
        kind = source.checksum.rpartition(":")[0]
        trusted = step.options.overwrite != "sha256" or kind.startswith("SHA256")
        if source.checksum == target.checksum and trusted:
            return True
        is_comparable = kind.endswith("FULL_OBJECT") and target.checksum.startswith(kind)
        if is_comparable and source.checksum != target.checksum:
            return False
    for offset in range(0, ours.size, COMPARED_BYTES):
        if not await _same_stretch(step, source, target, offset, min(COMPARED_BYTES, ours.size - offset)):
            return False
    return True


async def _same_stretch(
    step: StepContext, source: ObjectInfo, target: ObjectInfo, offset: int, size: int
) -> bool:
    async def compare() -> bool:
        async with step.shared.memory.holding(2 * size):
            ours = await step.source.read(source.entry, offset, size)
            return ours == await step.target.read(target.entry, offset, size)

    try:
        # A stretch is retried like a part, so that one bad reply does not restart a terabyte.
        return await step.shared.job.terms.retry.run(compare)
    except StoreError as error:
        if error.fault is Fault.TRANSIENT:
            error.fault = Fault.PERMANENT  # its attempts are used up
        elif error.fault in (Fault.PRECONDITION, Fault.MISSING):
            error.fault = Fault.TRANSIENT  # one side was replaced meanwhile, so the step begins again
        raise


def _assembled_etag(parts: Sequence[WrittenPart]) -> str | None:
    """The ETag that S3 gives an object made of these parts."""
    try:
        digests = b"".join(bytes.fromhex(part.etag) for part in parts)
    except ValueError:
        return None
    return f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(parts)}"


def _as_written(source: ObjectInfo, target: ObjectInfo) -> Written:
    return Written(target.entry.etag, target.version, source.version, target.checksum)
