"""Blocking calls on a store's own threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_current = threading.local()


class Threads:
    def __init__(self, count: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(count, f"outhaul-{name}")

    async def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The result of `call`. If cancelled, it waits for the call to end, so no write comes later."""
        cancelled = threading.Event()

        def work() -> T:
            _current.cancelled = cancelled
            return call(*args, **kwargs)

        queued = self._pool.submit(work)
        result = asyncio.wrap_future(queued)
        try:
            await asyncio.wait([result])
        except asyncio.CancelledError:
            cancelled.set()
            queued.cancel()
            await asyncio.gather(result, return_exceptions=True)
            raise
        return result.result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def checkpoint(wait_s: float = 0) -> None:
    """Inside `Threads.run`: give up here if the caller is cancelled by now, or within `wait_s`."""
    if _current.cancelled.wait(wait_s):
        raise asyncio.CancelledError
