"""One whole object, in flat memory whatever its size: into digests, or to and from a record's open file."""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import IO

from outhaul_core.errors import OuthaulError
from outhaul_core.storage.digests import HASH_OFF_LOOP_BYTES, Digest
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import ANYTHING, Entry, Part, Properties, Written, WrittenPart
from outhaul_core.threads import in_thread

PART_BYTES = 16 << 20
STRETCH_BYTES, STRETCHES_AHEAD = 8 << 20, 8


async def feed(
    digests: Sequence[Digest],
    size: int,
    read: Callable[[int, int], Awaitable[bytes]],
    holding: Callable[[int], contextlib.AbstractAsyncContextManager[object]],
) -> None:
    """Give them an object's bytes in order, while later ones are being read. `read` takes offset and size.

    `holding` bounds the bytes in memory. It must admit callers in order, or a stretch could starve.
    """

    async def take(offset: int, earlier: asyncio.Task[None] | None) -> None:
        length = min(STRETCH_BYTES, size - offset)
        async with holding(length):
            data = await read(offset, length)
            if earlier:
                await earlier
            for digest in digests:
                if length < HASH_OFF_LOOP_BYTES:
                    digest.update(data)
                else:
                    await in_thread(digest.update, data)

    if size <= STRETCH_BYTES:
        return await take(0, None) if size else None
    ahead: deque[asyncio.Task[None]] = deque()
    try:
        for offset in range(0, size, STRETCH_BYTES):
            if len(ahead) == STRETCHES_AHEAD:
                await ahead.popleft()
            ahead.append(asyncio.create_task(take(offset, ahead[-1] if ahead else None)))
        await ahead[-1]
    finally:
        for task in ahead:
            task.cancel()
        await asyncio.gather(*ahead, return_exceptions=True)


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
