"""The paced stores, for code that is not async."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import TypeVar

import uvloop

from outhaul_core import urls
from outhaul_core.errors import UnreachableError, warnings_to
from outhaul_core.pacer import RetryPolicy
from outhaul_core.storage.paced import PacedStore, PacedStores
from outhaul_core.storage.store import Connection
from outhaul_core.storage.stores import Stores

T = TypeVar("T")

SLOW_FIRST_ANSWER_S = 2
TIMEOUTS_TO_A_STALL = 3


class BlockingStores:
    """Any thread may call it. The requests are made on a loop of its own."""

    def __init__(self, connection: Connection) -> None:
        stall_timeout_s = TIMEOUTS_TO_A_STALL * connection.timeout_s
        self._paced = PacedStores(Stores(connection), RetryPolicy(), stall_timeout_s)
        self._has_answered = False
        self._lock = threading.Lock()
        self._loop = uvloop.new_event_loop()  # asyncio's own resolves names on a pool: see `threads`
        self._thread = threading.Thread(target=self._loop.run_forever, name="outhaul-blocking", daemon=True)
        self._thread.start()

    def run(self, url: str, work: Callable[[PacedStore], Awaitable[T]]) -> T:
        """The result of `work` on the store of `url`."""
        with self._lock:
            if self._loop.is_closed():
                raise CancelledError
            answer = asyncio.run_coroutine_threadsafe(self._answer(url, work), self._loop)
        return answer.result()

    def close(self) -> None:
        # Under the lock, so that no thread is left waiting on a loop that has stopped.
        with self._lock:
            asyncio.run_coroutine_threadsafe(self._wind_down(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _answer(self, url: str, work: Callable[[PacedStore], Awaitable[T]]) -> T:
        with warnings_to(lambda _: None):  # of a slower engine, which matters only to copies
            answer = asyncio.ensure_future(work(self._paced.target(url)))
        if not self._has_answered:
            await self._rule_out_a_wrong_endpoint(url, answer)
        try:
            return await answer
        except UnreachableError as stall:  # its own hint names an option that is only for a run
            raise UnreachableError(stall.message, "check the endpoint and the network") from None

    async def _rule_out_a_wrong_endpoint(self, url: str, answer: asyncio.Future[T]) -> None:
        """The pacer would wait for it as for an outage."""
        await asyncio.wait([answer], timeout=SLOW_FIRST_ANSWER_S)
        try:
            if not answer.done():
                await self._paced.make_contact([], [urls.root(url)])
        except BaseException:
            answer.cancel()
            raise
        self._has_answered = True

    async def _wind_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._paced.aclose()
