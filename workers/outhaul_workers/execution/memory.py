"""A bound on the bytes that a worker holds."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

MEMORY_MIB = 256


class MemoryLimit:
    """Bounds the bytes that a process holds while it streams between unlike stores."""

    def __init__(self) -> None:
        self._free_mib = asyncio.Semaphore(MEMORY_MIB)
        self._turn = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        held_mib = 0
        try:
            async with self._turn:
                while held_mib < min(1 + (size >> 20), MEMORY_MIB):
                    await self._free_mib.acquire()
                    held_mib += 1
            yield
        finally:
            for _ in range(held_mib):
                self._free_mib.release()
