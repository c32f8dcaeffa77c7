"""A published file's whole digest, for a sums file: from a store that has it, or else by reading the file.

Here a transfer's `expect` is its target's ETag, and `examine` says that the target is known to be its source.
A local source's `etag` has its change time after it, since the file may have changed and kept its ETag.
"""

import os
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, passing_over
from outhaul_core.jobs import Outcome
from outhaul_core.storage import digests
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.s3.responses import AMAZON, MINIO
from outhaul_core.storage.store import Entry, ObjectInfo, Written
from outhaul_core.threads import in_thread
from outhaul_workers.execution import evidence
from outhaul_workers.execution.context import StepContext

SMALL_BYTES = 1 << 20  # to read it costs no more than another look


class Unread(NamedTuple):
    store: PacedStore
    entry: Entry


async def digest(step: StepContext) -> Outcome:
    found = await find(step)
    if isinstance(found, Unread):
        await evidence.feed(step, *found, [running := digests.Digest(step.sums)])
        found = running.digest().hex()
    step.note_digest(found)
    return step.done(Written(""), "skipped")


async def find(step: StepContext, has_target: bool = True) -> str | Unread:
    """The digest, or where to read for it. Empty for a link that leads to no file.

    The source is read where it can be: a recipient's check then covers the copy too, and the target may be
    archived or closed to the role.
    """
    transfer = step.transfer
    if urls.is_local(transfer.target):
        return await _on_disk(step)
    sides = [(step.source, transfer.source, transfer.etag)] if transfer.examine else []
    if has_target:
        has_it_stored = step.options.checksum_algorithm == step.sums and transfer.size <= SMALL_BYTES
        sides.insert(0 if has_it_stored else 1, (step.target, transfer.target, transfer.expect))
    unread = None
    for store, url, etag in sides:
        if unread and transfer.size <= SMALL_BYTES:
            break
        info = await _look(store, url)
        if info and etag in ("", info.entry.etag, f"{info.entry.etag} {info.entry.modified}"):
            if told := _told_by(step, store, info):
                return told
            if not (unread or info.entry.trouble):
                unread = Unread(store, info.entry)
    if unread:
        return unread
    message = f"{transfer.target} has changed, or cannot be read"
    raise StoreError(Fault.PERMANENT, "NotHashed", message, "it takes s3:GetObject, and no archived class")


async def _on_disk(step: StepContext) -> str | Unread:
    """As `sha256sum` would read it."""
    url = step.transfer.target
    info = await step.target.stat(url)
    if info is None or step.transfer.expect not in ("", info.entry.etag):
        raise StoreError(Fault.PERMANENT, "TargetChanged", f"{url} has changed or gone", "publish again")
    if info.entry.is_link:
        info = await step.target.stat(await in_thread(os.path.realpath, url))
    return Unread(step.target, info.entry) if info and not (info.entry.is_link or info.entry.trouble) else ""


async def _look(store: PacedStore, url: str) -> ObjectInfo | None:
    """None too if it is denied, since the other side may do."""
    with passing_over(Fault.DENIED):
        return await evidence.look(store, url, checksum=True)
    return None


def _told_by(step: StepContext, store: PacedStore, info: ObjectInfo) -> str | None:
    """On a store that is not known, an ETag is taken for an MD5 only if a copy has kept it."""
    transfer = step.transfer
    is_known = store.store.server in (AMAZON, MINIO) or transfer.etag == transfer.expect
    return digests.told_by(info, str(step.sums)) if is_known or step.sums != "MD5" else None
