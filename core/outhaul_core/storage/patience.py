"""Giving up on a request that gets no answer, by a clock that stands still while the head is paused."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from outhaul_core.clock import WakingClock

TICK_S = 0.1


class Wait:
    """Only the time from `begin` to `rest` counts, and each `begin` starts the count afresh."""

    def __init__(self, clock: Callable[[], float], limit_s: float) -> None:
        self._clock, self._limit_s = clock, limit_s
        self._since_s: float | None = None

    def begin(self) -> None:
        self._since_s = self._clock()

    def rest(self) -> None:
        self._since_s = None

    def is_over(self, now_s: float) -> bool:
        return self._since_s is not None and now_s - self._since_s > self._limit_s


class Patience:
    """One timer for all waits."""

    def __init__(self) -> None:
        self.now_s = 0.0  # as of the last tick, so any thread may read it
        self._clock = WakingClock()
        self._waits: dict[Wait, asyncio.Timeout] = {}
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def up_to(self, limit_s: float) -> AsyncIterator[Wait]:
        """Cancels the block, and raises `TimeoutError`, once its wait is over."""
        wait = Wait(lambda: self.now_s, limit_s + TICK_S)
        async with asyncio.timeout(None) as self._waits[wait]:
            if self._timer is None:
                self._tick()
            try:
                yield wait
            finally:
                self._waits.pop(wait, None)

    def _tick(self) -> None:
        loop, self.now_s = asyncio.get_running_loop(), self._clock()
        for wait in [wait for wait in self._waits if wait.is_over(self.now_s)]:
            self._waits.pop(wait).reschedule(loop.time())
        self._timer = loop.call_later(TICK_S, self._tick) if self._waits else None
