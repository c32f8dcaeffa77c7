"""A bound on the bytes that a worker holds."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

MEMORY_BYTES = 96 << 20
# Small files that start together share the waking of a thread, which costs more than reading one.
WAVE_BYTES = 8 << 20


class MemoryLimit:
    """Bounds the bytes that a process holds while it streams between unlike stores, in order of arrival."""

    def __init__(self) -> None:
        self._free_bytes = MEMORY_BYTES
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()

    @contextlib.asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        """What is more than the limit is held alone."""
        size, turn = min(size, MEMORY_BYTES), asyncio.get_running_loop().create_future()
        self._waiters.append((size, turn))
        self._admit()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._free_bytes += size
            if self._free_bytes >= WAVE_BYTES:
                self._admit()

    def _admit(self) -> None:
        while self._waiters:
            size, turn = self._waiters[0]
            if not turn.cancelled():
                if size > self._free_bytes:
                    return
                self._free_bytes -= size
                turn.set_result(None)
            self._waiters.popleft()
