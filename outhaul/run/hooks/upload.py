"""Writing a run's own files to a store."""

import contextlib
import os
from typing import IO

from outhaul.settings.fields import Settings
from outhaul_core import urls
from outhaul_core.errors import OuthaulError
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import ANYTHING, Part, Properties, Written, WrittenPart
from outhaul_publisher.parts import STREAMED_PART, cut


def properties_for(settings: Settings, url: str, content_type: str, **metadata: str) -> Properties:
    """A bucket that demands encryption or an ACL of every write demands it of these too."""
    if urls.scheme(url) != "s3":
        return Properties({"content-type": content_type}, metadata)
    return Properties(
        {"content-type": content_type},
        metadata,
        sse=settings.sse,
        sse_kms_key_id=settings.sse_kms_key_id,
        acl=settings.acl,
    )


async def store_file(
    reach: PacedStores, url: str, file: IO[bytes], properties: Properties, expect: str = ANYTHING
) -> Written:
    """In one step, and in flat memory whatever its size."""
    site, size = reach.target(url), file.seek(0, os.SEEK_END)
    file.seek(0)
    if size <= STREAMED_PART:
        data = file.read()
        return await site.ask(url, lambda store: store.write(url, data, expect, properties))
    upload = await site.ask(url, lambda store: store.open_upload(url, properties))

    async def write(part: Part) -> WrittenPart:
        data = file.read(part.size)
        return await site.ask(url, lambda store: store.write_part(upload, part, data))

    try:
        parts = [await write(part) for part in cut(size, STREAMED_PART)]
        return await site.ask(
            url, lambda store: store.complete_upload(upload, parts, size, expect, properties)
        )
    except BaseException:
        with contextlib.suppress(OuthaulError):
            await site.abort_upload(upload)
        raise
