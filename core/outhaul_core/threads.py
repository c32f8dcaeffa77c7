"""Blocking calls from an event loop, on daemon threads.

A `ThreadPoolExecutor`, such as the one behind `asyncio.to_thread`, refuses work once the main thread has
ended, and a call of its that hung on a dead mount would never let Python exit.
"""

import asyncio
import contextvars
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from outhaul_core import progress

T = TypeVar("T")

ABANDON_AFTER_S = 5
REVIEW_EVERY_S = 0.005
# More threads pay once the process idles so long for each call, or a call takes so much CPU outside Python.
IDLE_PER_CALL_S, CPU_PER_CALL_S = 0.0002, 0.001
_this_thread = threading.local()


@dataclass(slots=True, eq=False)
class _ThreadCall:
    answer: asyncio.Future[Any]  # once this is cancelled, the call is to give up
    context: contextvars.Context
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    has_begun: bool = False
    has_ended: bool = False
    ending: asyncio.Future[None] | None = None  # for a cancelled caller to wait on


class Threads:
    """Up to `most` calls at once, begun in order, for one event loop at a time.

    Threads that make quick system calls mostly hand the GIL to and fro. So with a `least`, more than that
    many work only while calls are found to wait, as on a network file system, or to be long.
    """

    def __init__(self, most: int, name: str, least: int | None = None) -> None:
        self._most, self._least, self._name = most, least or most, f"outhaul-{name}"
        self._calls: deque[_ThreadCall] = deque()
        self._ended: deque[tuple[_ThreadCall, Any, BaseException | None]] = deque()
        self._turns: queue.SimpleQueue[bool] = queue.SimpleQueue()  # each wakes a thread, or ends one
        self._lock = threading.Lock()
        self._wanted = self._least
        self._started = self._awake = self._answered = 0
        self._is_under_review = self._is_closed = False

    def start(self, call: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """If the future is cancelled, a call that has begun is left behind."""
        return self._queue(call, arguments).answer

    async def run(self, call: Callable[..., T], *arguments: Any) -> T:
        """The result of `call`. If cancelled, it waits a while for the call to end, and to clear up.

        A call that outlasts that wait is left behind, and ends at its next `checkpoint`.
        """
        queued = self._queue(call, arguments)
        try:
            result: T = await queued.answer
        except asyncio.CancelledError:
            if queued.has_begun and not queued.has_ended:
                queued.ending = asyncio.Future()
                await wait_a_while(queued.ending)
            raise
        return result

    def close(self) -> None:
        self._is_closed = True
        for _ in range(self._started):
            self._turns.put(False)

    def _queue(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> _ThreadCall:
        if self._is_closed:
            raise RuntimeError("the store is closed")
        answer = asyncio.get_running_loop().create_future()
        self._calls.append(call := _ThreadCall(answer, contextvars.copy_context(), function, arguments))
        if not self._wake_one() and not self._is_under_review and self._least < self._most:
            self._review_soon()
        return call

    def _wake_one(self) -> bool:
        with self._lock:
            if self._awake >= self._wanted:
                return False
            self._awake += 1
            is_new = self._awake > self._started
        if is_new:
            self._started += 1
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        self._turns.put(True)
        return True

    def _review_soon(self) -> None:
        self._is_under_review = True
        since = time.monotonic(), time.process_time(), time.thread_time(), self._answered
        asyncio.get_running_loop().call_later(REVIEW_EVERY_S, self._review, *since)

    def _review(self, since_s: float, since_cpu_s: float, since_loop_s: float, answered: int) -> None:
        """While calls queue: pass on the results so far, and choose how many threads work."""
        self._is_under_review = False
        self._answer()
        if not self._calls or self._is_closed:
            return
        cpu_s = time.process_time() - since_cpu_s
        idle_s, calls_cpu_s = time.monotonic() - since_s - cpu_s, cpu_s - (time.thread_time() - since_loop_s)
        calls = self._answered - answered + 3  # so that a moment's noise starts no thread
        if idle_s > max(calls * IDLE_PER_CALL_S, cpu_s / 2) or calls_cpu_s > calls * CPU_PER_CALL_S:
            self._wanted = min(self._most, 2 * max(self._wanted, self._awake))
        else:
            self._wanted = max(self._least, self._wanted - 1)
        for _ in range(len(self._calls)):
            if not self._wake_one():
                break
        self._review_soon()

    def _answer(self) -> None:
        while self._ended:
            call, result, error = self._ended.popleft()
            call.has_ended = True
            self._answered += 1
            if call.ending:
                call.ending.set_result(None)
            elif call.answer.cancelled():
                continue
            elif error:
                call.answer.set_exception(error)
            else:
                call.answer.set_result(result)

    def _work(self) -> None:
        while self._turns.get():
            while self._make_next_call():
                pass

    def _make_next_call(self) -> bool:
        """Apart from the loop, so that an idle thread keeps no call's bytes alive."""
        with self._lock:
            if not self._calls or self._awake > self._wanted:
                self._awake -= 1
                return False
            call = self._calls.popleft()
        call.has_begun, _this_thread.answer = True, call.answer
        try:
            pause(0)
            self._ended.append((call, call.context.run(call.function, *call.arguments), None))
        except BaseException as error:
            self._ended.append((call, None, error))
        _this_thread.answer = None
        if not (self._calls and self._is_under_review):
            with suppress(RuntimeError):  # the loop has closed
                call.answer.get_loop().call_soon_threadsafe(self._answer)
        return True


async def wait_a_while(clearing_up: asyncio.Future[Any]) -> None:
    """For a caller that is cancelled, and must not hang on a dead mount."""
    await asyncio.wait([clearing_up], timeout=ABANDON_AFTER_S)


def in_thread(call: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """In place of `asyncio.to_thread`. Each call has a thread of its own."""
    with closing(Threads(1, "call")) as threads:
        return threads.start(call, *arguments)


def checkpoint() -> None:
    """Inside a call, after each stretch of work: count it as progress, or give up if cancelled."""
    pause(0)
    progress.note()


def pause(wait_s: float) -> None:
    """Inside a call: wait, and give up if the caller is cancelled meanwhile."""
    while not _this_thread.answer.cancelled():
        if wait_s <= 0:
            return
        time.sleep(min(wait_s, 0.05))
        wait_s -= 0.05
    raise asyncio.CancelledError
