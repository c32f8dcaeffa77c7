"""When a request is sent, and when it is sent again.

The pacer decides how many are in flight, and waits out throttling and outages at no cost in attempts. Any
other failure is left to the retry policy.
"""

import asyncio
import os
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.hedging import Hedger

T = TypeVar("T")
UNLIMITED = -1

# 64 is too slow for one huge object, and 800 is throttled too often by a limited prefix.
FIRST_WINDOW = 400
# At this size a throttle only closes its place for a while, so that stray throttles cannot stop a prefix.
LEAST_WINDOW = 16
LONGEST_CLOSURE_S = 2.0
# A throttle takes one place away and a success gives this much back, so under 5% of requests are throttled
# once the limit is found.
GROWTH_WHEN_THROTTLED = 0.05
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0
PROBE_LIFETIME_S = 0.25
REVIEW_EVERY_S = 0.1
BUSY_ENOUGH = 0.85  # the share of its time that a thread works


class RetryPolicy(BaseModel):
    """publishDir's policy: the only layer that repeats a request which failed by itself."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    max_attempts: int = Field(5, ge=UNLIMITED)
    delay_s: float = Field(0.35, gt=0)
    max_delay_s: float = Field(90, gt=0)
    jitter: float = Field(0.25, ge=0, le=1)

    @model_validator(mode="after")
    def _makes_an_attempt(self) -> Self:
        if self.max_attempts == 0:
            raise ValueError("max_attempts must be at least 1, or -1 for no limit")
        return self

    def wait_s(self, failures: int, chance: float) -> float:
        """The wait after so many failures, where `chance` is uniform in 0..1. Jitter follows the cap."""
        centre = min(self.delay_s * 2.0 ** min(failures - 1, 64), self.max_delay_s)
        return centre * (1 + self.jitter * (2 * chance - 1))

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make `attempt` until it no longer fails for a transient reason, or the attempts are used up."""
        try:
            return await attempt()
        except StoreError as error:
            if not _is_transient(error):
                raise
            first_error = error
        # tenacity costs as much CPU as a copy does, so it joins in only once there is a failure to replay.
        import tenacity

        unlimited = self.max_attempts == UNLIMITED
        async for turn in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_is_transient),
            stop=tenacity.stop_never if unlimited else tenacity.stop_after_attempt(self.max_attempts),
            wait=lambda state: self.wait_s(state.attempt_number, random.random()),
            reraise=True,
        ):
            with turn:
                if turn.retry_state.attempt_number == 1:
                    raise first_error
                result = await attempt()
        return result


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, StoreError) and error.fault is Fault.TRANSIENT


class Window:
    """A queue that lets `limit` holders in at once, in order of arrival but for the urgent."""

    __slots__ = ("_urgent", "_waiters", "holders", "limit", "prefix")

    def __init__(self, limit: float, prefix: str = "") -> None:
        self.limit = limit
        self.prefix = prefix  # of the keys that wait here
        self.holders = 0
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._urgent: deque[asyncio.Future[None]] = deque()

    def try_enter(self) -> bool:
        has_room = self.holders < self.limit and not (self._urgent or self._waiters)
        self.holders += has_room
        return has_room

    async def enter(self, is_urgent: bool = False) -> None:
        if self.try_enter():
            return
        waiter = asyncio.get_running_loop().create_future()
        (self._urgent if is_urgent else self._waiters).append(waiter)
        self.admit()
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        self.holders -= 1
        self.admit()

    def admit(self) -> None:
        while self.holders < self.limit and (queue := self._urgent or self._waiters):
            waiter = queue.popleft()
            if not waiter.done():
                self.holders += 1
                waiter.set_result(None)


class Pacer:
    """Paces one process's requests to one store. A throttled prefix waits apart and holds no other up."""

    def __init__(
        self, max_requests: int, check: Callable[[str], Awaitable[None]], hedger: Hedger | None = None
    ) -> None:
        self.hedger = hedger
        self._most = max_requests
        self._check = check
        self._open = Window(min(FIRST_WINDOW, max_requests))
        self._review: asyncio.TimerHandle | None = None
        self._throttled: dict[str, Window] = {}
        self._probes: dict[str, tuple[asyncio.Task[bool], float]] = {}

    async def send(
        self,
        url: str,
        request: Callable[[], Awaitable[T]],
        held_up: Callable[[StoreError], None],
        is_urgent: bool,
    ) -> T:
        """Make `request` when there is room, and again for as long as the whole service is at fault.

        `held_up` hears of each throttle and of each failed probe, and may raise to give up.
        """
        pause_s = FIRST_PAUSE_S
        while True:
            window = self._open
            if prefix := await self.take_place(url, is_urgent):
                await (window := prefix).enter(is_urgent)
            try:
                result = await request()
            except StoreError as raised:
                error = raised
                if error.fault is Fault.THROTTLED:
                    held_up(error)
                    self._narrow(url, window)
            else:
                self._widen(url, window)
                return result
            finally:
                window.leave()
            if error.fault is Fault.THROTTLED:
                await asyncio.sleep(pause_s * (0.5 + random.random()))
            elif error.fault is Fault.TRANSIENT and await self._is_away(url):
                while await self._is_away(url):
                    held_up(error)
                    await asyncio.sleep(0.5 + random.random())
            else:
                raise error
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    async def take_place(self, url: str, is_urgent: bool = False) -> Window | None:
        """Wait for a place. Under a throttled prefix none is kept, and this gives that prefix's queue."""
        window = self._open
        if is_urgent:  # these are long, so even a full window of them is a modest rate
            window.limit = min(max(window.limit, window.holders + 1), self._most)
        if not window.try_enter():
            if self._review is None and window.limit <= window.holders < self._most:
                self._review_soon()
            await window.enter(is_urgent)
        if self._throttled and (prefix := self._prefix_of(url)):
            window.leave()
            return prefix
        return None

    def give_back(self, url: str, is_accepted: bool = False, is_throttled: bool = False) -> None:
        """For a caller that took a place and made its request by itself."""
        if is_throttled:
            self._narrow(url, self._open)
        elif is_accepted and self._throttled:
            self._widen(url, self._open)
        self._open.leave()

    def close(self) -> None:
        if self._review:
            self._review.cancel()
        for probe, _ in self._probes.values():
            probe.cancel()

    def _prefix_of(self, url: str) -> Window | None:
        throttled = self._throttled.get(urls.root(url))
        return throttled if throttled and url.startswith(throttled.prefix) else None

    def _widen(self, url: str, window: Window) -> None:
        if window is not self._open:
            window.limit = min(window.limit + GROWTH_WHEN_THROTTLED, self._most)
            if window.limit == self._most:
                self._throttled.pop(urls.root(url), None)
        elif self._throttled and (prefix := self._prefix_of(url)):
            # Sent before the first throttle and accepted: together these measure what the prefix takes.
            prefix.limit += 1
            prefix.admit()

    def _review_soon(self) -> None:
        since = time.monotonic(), time.thread_time()
        self._review = asyncio.get_running_loop().call_later(REVIEW_EVERY_S, self._open_further, *since)

    def _open_further(self, since_s: float, since_cpu_s: float) -> None:
        """A throttle comes at once, so a long copy need not end to show that there is room for more.

        Past what keeps this thread busy, more would cost only connections and their handshakes.
        """
        window, most, self._review = self._open, self._most, None
        busy = (time.thread_time() - since_cpu_s) / max(time.monotonic() - since_s, REVIEW_EVERY_S)
        if window.holders >= window.limit and window.limit < most:
            window.limit = min(most, window.limit * max(1, BUSY_ENOUGH / max(busy, BUSY_ENOUGH / 2)))
            window.admit()
            self._review_soon()

    def _narrow(self, url: str, window: Window) -> None:
        if self.hedger:
            self.hedger.rest()
        if window is self._open:
            throttled = self._throttled.setdefault(urls.root(url), Window(LEAST_WINDOW, urls.folder(url)))
            # S3 does not say where its partitions lie, so this widens to cover every throttled key.
            throttled.prefix = urls.folder(os.path.commonprefix([throttled.prefix, url]))
            return
        window.limit = max(LEAST_WINDOW, min(window.limit, window.holders) - 1)
        if window.limit == LEAST_WINDOW:
            window.holders += 1
            asyncio.get_running_loop().call_later(LONGEST_CLOSURE_S * random.random(), window.leave)

    async def _is_away(self, url: str) -> bool:
        """Whether a probe of the bucket fails too. Requests that fail together share one probe."""
        bucket, now = urls.root(url), time.monotonic()
        probe, began = self._probes.get(bucket, (None, 0.0))
        if probe is None or (probe.done() and now - began > PROBE_LIFETIME_S):
            probe = asyncio.create_task(self._probe_fails(bucket))
            self._probes[bucket] = probe, now
        return await asyncio.shield(probe)

    async def _probe_fails(self, bucket: str) -> bool:
        try:
            await self._check(bucket)
        except StoreError as error:
            return error.fault is Fault.TRANSIENT
        return False


class RateLimit:
    """Spaces requests evenly, for `--max-rate`."""

    def __init__(self, requests_per_s: float) -> None:
        self._gap_s = 1 / requests_per_s
        self._next_s = 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        # A request waits out its own gap, so that many short jobs in a row keep to the rate too.
        self._next_s = max(self._next_s, now) + self._gap_s
        await asyncio.sleep(self._next_s - now)


LONGEST_STEP_S = 0.25


class WakingClock:
    """Read it several times a second: a longer gap is taken for a pause, such as SIGSTOP's."""

    def __init__(self) -> None:
        self._read_s = time.monotonic()
        self._awake_s = 0.0

    def __call__(self) -> float:
        now_s = time.monotonic()
        self._awake_s += min(now_s - self._read_s, LONGEST_STEP_S)
        self._read_s = now_s
        return self._awake_s
