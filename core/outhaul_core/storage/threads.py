"""Blocking calls on a store's own threads."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

from outhaul_core.storage import progress

P = ParamSpec("P")
T = TypeVar("T")

ABANDON_AFTER_S = 5
_cancelled: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("cancelled")


class Threads:
    """Not a `ThreadPoolExecutor`: one of its calls that hung on a dead mount would never let Python exit."""

    def __init__(self, count: int, name: str) -> None:
        self._most, self._name = count, f"outhaul-{name}"
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._started = 0
        self._is_closed = False

    async def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The result of `call`. If cancelled, it waits a while for the call to end, and to clear up.

        A call that outlasts that wait is left behind, and ends at its next `checkpoint`.
        """
        if self._is_closed:
            raise RuntimeError("the store is closed")
        context, cancelled, queued = contextvars.copy_context(), threading.Event(), Future[T]()
        context.run(_cancelled.set, cancelled)
        self._calls.put((queued, partial(context.run, call, *args, **kwargs)))
        if not self._idle.acquire(blocking=False) and self._started < self._most:
            self._started += 1
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        result = asyncio.wrap_future(queued)
        try:
            await asyncio.wait([result])
        except asyncio.CancelledError:
            cancelled.set()
            queued.cancel()
            try:
                await asyncio.wait([result], timeout=ABANDON_AFTER_S)
            finally:
                result.cancel()  # nobody is left to hear of its error
            raise
        return result.result()

    def close(self) -> None:
        self._is_closed = True
        for _ in range(self._started):
            self._calls.put(None)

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


def checkpoint() -> None:
    """Inside `Threads.run`, after each stretch of work: count it as progress, or give up if cancelled."""
    pause(0)
    progress.note()


def pause(wait_s: float) -> None:
    """Inside `Threads.run`: wait, and give up if the caller is cancelled meanwhile."""
    if _cancelled.get().wait(wait_s):
        raise asyncio.CancelledError
