"""Blocking calls from an event loop, on daemon threads.

A `ThreadPoolExecutor`, such as the one behind `asyncio.to_thread`, refuses work once the main thread has
ended, and a call of its that hung on a dead mount would never let Python exit.
"""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from outhaul_core import progress

T = TypeVar("T")

ABANDON_AFTER_S = 5
_cancelled: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("cancelled")


class Threads:
    def __init__(self, count: int, name: str) -> None:
        self._most, self._name = count, f"outhaul-{name}"
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._started = 0
        self._is_closed = False

    def start(self, call: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """If the future is cancelled, a call that has begun is left behind."""
        return asyncio.wrap_future(self._queue(contextvars.copy_context().run, call, *arguments))

    async def run(self, call: Callable[..., T], *arguments: Any) -> T:
        """The result of `call`. If cancelled, it waits a while for the call to end, and to clear up.

        A call that outlasts that wait is left behind, and ends at its next `checkpoint`.
        """
        context, cancelled = contextvars.copy_context(), threading.Event()
        context.run(_cancelled.set, cancelled)
        queued: Future[T] = self._queue(context.run, call, *arguments)
        result = asyncio.wrap_future(queued)
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            cancelled.set()
            queued.cancel()
            await asyncio.wait([result], timeout=ABANDON_AFTER_S)
            raise
        finally:
            result.cancel()  # nobody is left to hear of its error

    def close(self) -> None:
        self._is_closed = True
        for _ in range(self._started):
            self._calls.put(None)

    def _queue(self, call: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._is_closed:
            raise RuntimeError("the store is closed")
        queued = Future[Any]()
        self._calls.put((queued, partial(call, *arguments)))
        if not self._idle.acquire(blocking=False) and self._started < self._most:
            self._started += 1
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        return queued

    def _work(self) -> None:
        while self._make_next_call():
            self._idle.release()

    def _make_next_call(self) -> bool:
        """Apart from the loop, so that an idle thread keeps no call's bytes alive."""
        if not (taken := self._calls.get()):
            return False
        queued, call = taken
        if queued.set_running_or_notify_cancel():
            try:
                queued.set_result(call())
            except BaseException as error:
                queued.set_exception(error)
        return True


def in_thread(call: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """In place of `asyncio.to_thread`. Each call has a thread of its own."""
    with closing(Threads(1, "call")) as threads:
        return threads.start(call, *arguments)


def checkpoint() -> None:
    """Inside `Threads.run`, after each stretch of work: count it as progress, or give up if cancelled."""
    pause(0)
    progress.note()


def pause(wait_s: float) -> None:
    """Inside `Threads.run`: wait, and give up if the caller is cancelled meanwhile."""
    if _cancelled.get().wait(wait_s):
        raise asyncio.CancelledError
