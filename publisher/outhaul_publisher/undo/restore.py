"""Making an earlier version the current one, by a copy onto its own key that is like it in every way."""

from dataclasses import replace
from functools import partial

from outhaul_core.errors import Fault, passing_over
from outhaul_core.jobs import MAX_PART_BYTES
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.s3 import versions
from outhaul_core.storage.s3.versions import Version
from outhaul_core.storage.store import MustStream, Part, Properties, Store, Upload, Written, WrittenPart
from outhaul_publisher.ledger.undoing import Steps
from outhaul_publisher.lookup.versions import ask
from outhaul_publisher.scheduling.multipart import LEAST_PART, PartRule, cut
from outhaul_publisher.task_group import for_each

PARTS_AT_ONCE = 32


async def restore(store: PacedStore, version: Version, expect: str, acl: str | None, steps: Steps) -> Written:
    """It is copied as it was written, whole or in parts, so that it gets the same ETag."""
    url, count = version.url, version.etag.rpartition("-")[2] if "-" in version.etag else ""
    in_parts = version.size > (0 if count.isdecimal() else MAX_PART_BYTES)
    wanted = replace(await ask(store, url, versions.properties, version, with_tags=in_parts), acl=acl)
    if in_parts:
        try:
            return await _in_parts(store, version, expect, wanted, steps)
        except MustStream:  # the store takes objects only whole
            pass
    return await ask(store, url, versions.copy, version, expect, wanted)


async def _in_parts(
    store: PacedStore, version: Version, expect: str, wanted: Properties, steps: Steps
) -> Written:
    url, size, asks = version.url, version.size, 0
    parts, written = cut(size, await _part_size(store, version)), list[WrittenPart]()

    async def open_upload(unpaced: Store) -> Upload:
        nonlocal asks
        steps.note_upload(url, None, asks := asks + 1)
        return await unpaced.open_upload(url, wanted)

    async def copy(upload: Upload, part: Part) -> None:
        written.append(await ask(store, url, versions.copy_part, version, upload, part))

    upload = await store.ask(url, open_upload)
    steps.note_upload(url, upload.id, asks)
    await for_each(parts, partial(copy, upload), PARTS_AT_ONCE)
    done = await store.ask(
        url, lambda unpaced: unpaced.complete_upload(upload, written, size, expect, wanted)
    )
    steps.forget_upload(url)
    return done


async def _part_size(store: PacedStore, version: Version) -> int:
    """That of its first part, if such parts come to as many as it has."""
    with passing_over(Fault.PERMANENT):
        first = await ask(store, version.url, versions.first_part_size, version)
        if first >= min(LEAST_PART, version.size) and version.etag.endswith(f"-{-(-version.size // first)}"):
            return first
    return PartRule().part_size(version.url, version.url, version.size, workers=1)
