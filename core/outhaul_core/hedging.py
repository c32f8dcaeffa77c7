"""Hedging: a request that takes far longer than its like is sent again, and the first success counts.

S3 holds a few requests for seconds, and a second one seldom meets the same delay. The loser is only hung up
on, and may land at any later time, so a caller asks for a hedge only where that does no harm.
"""

import asyncio
import contextvars
import itertools
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

from outhaul_core.errors import Fault, StoreError

T = TypeVar("T")
RequestKind = Literal["head", "list", "copy", "part"]

# Time is counted in ticks, so a process that was frozen or busy does not blame the store.
TICK_S = 0.05
LEAST_WAIT_TICKS = 5
REST_TICKS = 10  # after a throttle
FIRST_GUESS_TICKS = 20  # and one more for each MiB, until a few like requests have been answered
FEWEST_SAMPLES, MOST_SAMPLES = 5, 200
MOST_HEDGES = 3  # of one request: among thousands, some hedge is slow too
# Each request earns this share of a hedge. A small run may overdraw, and a long one cannot save up a storm.
BUDGET, FIRST_CREDIT, MOST_CREDIT = 0.03, 3, 256


class Hedge(NamedTuple):
    """A caller's word that its request may land twice."""

    kind: RequestKind
    size: int = 0
    # Given the second request's error: the result, if the first has landed and only its reply is slow.
    recognise: Callable[[StoreError], Awaitable[Any]] | None = None


@dataclass(slots=True, eq=False)
class _Flight:
    url: str
    hedge: Hedge
    again: Callable[[], Awaitable[Any]]
    like: tuple[RequestKind, int]
    sent_tick: int
    last_sent_tick: int
    task: asyncio.Task[Any]
    context: contextvars.Context
    hedges: tuple[asyncio.Task[None], ...] = ()
    is_won: bool = False  # by a hedge
    result: Any = None


class Hedger:
    """For one process's requests to one store."""

    def __init__(self, may_hedge: Callable[[str, RequestKind], bool]) -> None:
        """`may_hedge` is asked at the last moment, since a store shows what it is only by its replies."""
        self._may_hedge = may_hedge
        self._flights: dict[_Flight, None] = {}  # the oldest first
        self._samples: defaultdict[tuple[RequestKind, int], deque[int]] = defaultdict(
            lambda: deque(maxlen=MOST_SAMPLES)
        )
        self._credit: float = FIRST_CREDIT
        self._ticks = self._rests_until = 0
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, url: str, hedge: Hedge, first: Awaitable[T], again: Callable[[], Awaitable[T]]) -> T:
        """The first success of `first`, and of any calls of `again`. If all fail, the error of `first`."""
        task, like = asyncio.current_task(), (hedge.kind, (hedge.size >> 20).bit_length())
        assert task
        flight = _Flight(url, hedge, again, like, self._ticks, self._ticks, task, contextvars.copy_context())
        self._flights[flight] = None
        self._credit += BUDGET
        self._timer = self._timer or task.get_loop().call_later(TICK_S, self._tick)
        try:
            try:
                result = await first
            except StoreError:
                if flight.hedges:  # it may have been refused because one of them has landed
                    await asyncio.wait(flight.hedges)
                raise
        except asyncio.CancelledError:
            if not flight.is_won or task.uncancel():
                raise
            result = flight.result
        finally:
            del self._flights[flight]
            for loser in flight.hedges:
                loser.cancel()
        self._samples[like].append(self._ticks - flight.sent_tick)
        return result

    def note_small_copy(self, seconds: float) -> None:
        """One that has succeeded without `run`. It counts as any other."""
        self._credit += BUDGET
        self._samples["copy", 0].append(round(seconds / TICK_S))

    def rest(self) -> None:
        """The store is throttling, and more requests would only add to that."""
        self._rests_until = self._ticks + REST_TICKS

    def _tick(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(TICK_S, self._tick) if self._flights else None
        self._ticks += 1
        self._credit = min(self._credit, MOST_CREDIT)
        # Where too many are late for the budget, they wait in a queue or the store is slow for all.
        if self._ticks >= self._rests_until and len(late := self._late()) <= self._credit:
            self._credit -= len(late)
            for flight in late:
                flight.last_sent_tick = self._ticks
                flight.hedges += (loop.create_task(self._send_again(flight), context=flight.context.copy()),)

    def _late(self) -> list[_Flight]:
        patience, now = cache(self._patience), self._ticks
        old = itertools.takewhile(lambda flight: now - flight.sent_tick > LEAST_WAIT_TICKS, self._flights)
        return [
            flight
            for flight in old
            if now - flight.last_sent_tick > patience(*flight.like)
            and len(flight.hedges) < MOST_HEDGES
            and self._may_hedge(flight.url, flight.hedge.kind)
        ]

    def _patience(self, kind: RequestKind, size_class: int) -> int:
        """Twice what nine in ten of such requests have lately taken."""
        samples = sorted(self._samples[kind, size_class])
        if len(samples) < FEWEST_SAMPLES:
            return FIRST_GUESS_TICKS + (1 << size_class)
        return max(LEAST_WAIT_TICKS, 2 * samples[9 * (len(samples) - 1) // 10])

    async def _send_again(self, flight: _Flight) -> None:
        try:
            try:
                result = await flight.again()
            except StoreError as error:
                if error.fault is Fault.THROTTLED:
                    self.rest()
                if not flight.hedge.recognise:
                    raise
                result = await flight.hedge.recognise(error)
        except Exception:  # the first request still stands, and has the last word
            return
        if not flight.task.cancelling():
            flight.is_won, flight.result = True, result
            flight.task.cancel()
