"""Between an open file and one object, in flat memory whatever the size. For records, not published files."""

import contextlib
import os
from typing import IO

from outhaul_core.errors import OuthaulError
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import ANYTHING, Entry, Part, Properties, Written, WrittenPart

PART_BYTES = 16 << 20


async def download(paced: PacedStore, entry: Entry, file: IO[bytes]) -> None:
    """Fill `file` with that version of the object, and rewind it."""
    for offset in range(0, entry.size, PART_BYTES):
        file.write(await paced.read(entry, offset, min(PART_BYTES, entry.size - offset)))
    file.seek(0)


async def upload(
    paced: PacedStore, url: str, file: IO[bytes], properties: Properties, expect: str = ANYTHING
) -> Written:
    """All of `file` appears at `url` in one step, or none of it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size <= PART_BYTES:
        return await paced.write(url, file.read(), expect, properties)
    opened = await paced.ask(url, lambda store: store.open_upload(url, properties))

    async def write_part(number: int, offset: int) -> WrittenPart:
        data = file.read(PART_BYTES)
        part = Part(number, offset, len(data))
        return await paced.ask(url, lambda store: store.write_part(opened, part, data))

    try:
        offsets = range(0, size, PART_BYTES)
        parts = [await write_part(number, offset) for number, offset in enumerate(offsets, 1)]
        return await paced.ask(
            url, lambda store: store.complete_upload(opened, parts, size, expect, properties)
        )
    except BaseException:
        with contextlib.suppress(OuthaulError):
            await paced.abort_upload(opened)
        raise
