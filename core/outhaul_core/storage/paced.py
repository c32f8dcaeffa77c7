"""How head and workers reach a store: every request is paced, hedged, rate-limited and counted here.

The head's `PacedStores` also retries each request, and gives up on one that stalls. A worker's `Traffic` does
neither: the worker retries whole steps, and the head watches it for stalls.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol, TypeVar, cast

from outhaul_core import progress, urls
from outhaul_core.errors import Fault, StoreError, UnreachableError
from outhaul_core.hedging import Hedge, Hedger
from outhaul_core.pacer import Pacer, RateLimit, RetryPolicy, WakingClock
from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import (
    Entry,
    Level,
    ObjectInfo,
    Page,
    Properties,
    Split,
    Store,
    Upload,
    Written,
)
from outhaul_core.storage.stores import Stores
from outhaul_core.units import format_duration

T = TypeVar("T")
Call = Callable[[Store], Awaitable[T]]
Verb = Literal["read", "write", "delete"]
LISTINGS_AT_ONCE = 48  # each holds a page of some 300 kB
FIRST_CONTACT_S = 10
LEAST_CONTACT_S = 4  # its four tries take nearly that, and the last one's error says more than a timeout
TICK_S = 0.1
_HEAD, _LIST = Hedge("head"), Hedge("list")


class Fence(Protocol):
    def __call__(self, url: str, verb: Verb = "read") -> None:
        """Raises a denial, as a store would, for what a run may not touch."""


def hedge_of_read(size: int) -> Hedge | None:
    """A small read is as safe and as cheap to repeat as a HEAD."""
    return Hedge("head", size) if size <= 1 << 20 else None


@dataclass(slots=True, eq=False)
class PacedStore:
    """A `Store` whose requests are part of some `Traffic`."""

    traffic: "Traffic"
    store: Store
    is_urgent: bool  # for a large object, whose requests go ahead of those that wait
    throttles: int = 0

    def ask(self, url: str, call: Call[T], hedge: Hedge | None = None) -> Coroutine[Any, Any, T]:
        """Make any one request about `url`."""
        return self.traffic.send(self, url, call, hedge)

    def split(self, url: str) -> Split:
        return self.store.split(url)

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        return await self._page(prefix, lambda store: store.list(prefix, after, token))

    async def list_level(self, prefix: str, token: object | None = None) -> Level:
        """Only for a store whose listings can be split."""
        return await self._page(prefix, lambda store: cast(S3Store, store).list_level(prefix, token))

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        return await self.ask(url, lambda store: store.stat(url, checksum), _HEAD)

    async def tags(self, url: str) -> Mapping[str, str]:
        return await self.ask(url, lambda store: store.tags(url), _HEAD)

    async def read(self, entry: Entry, offset: int, size: int) -> bytes:
        url, etag = entry.url, entry.etag
        return await self.ask(url, lambda store: store.read(url, etag, offset, size), hedge_of_read(size))

    async def write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        return await self.ask(url, lambda store: store.write(url, data, expect, properties))

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        return await self.ask(url, lambda store: store.open_uploads(url, since))

    async def abort_upload(self, upload: Upload) -> None:
        await self.ask(upload.url, lambda store: store.abort_upload(upload))

    async def _page(self, prefix: str, call: Call[T]) -> T:
        async with self.traffic.listings:
            self.traffic.pages += 1
            return await self.ask(prefix, call, _LIST)


class Pacers(dict[Store, Pacer]):
    """A pacer for each store, made when it is first needed."""

    def __missing__(self, store: Store) -> Pacer:
        hedger = Hedger(store.may_hedge) if isinstance(store, S3Store) else None
        self[store] = pacer = Pacer(store.max_requests, store.check, hedger)
        return pacer

    def close(self) -> None:
        for pacer in self.values():
            pacer.close()


class Traffic:
    """The requests of one head, or of one attempt at a job, and their running totals."""

    def __init__(self, stores: Stores, pacers: Pacers, max_rate: float | None) -> None:
        self.stores = stores
        self.pacers = pacers
        self.fence: Fence | None = None
        self.rate = RateLimit(max_rate) if max_rate else None
        self.listings = asyncio.Semaphore(LISTINGS_AT_ONCE)
        self.requests = self.pages = self.answered = self.throttles = 0
        self.in_flight = self.peak_in_flight = 0
        self.waiting_on: str | None = None  # the throttle or outage since the last answer

    def source(self, url: str, is_urgent: bool = False) -> PacedStore:
        return PacedStore(self, self.stores.source(url), is_urgent)

    def target(self, url: str, is_urgent: bool = False) -> PacedStore:
        return PacedStore(self, self.stores.target(url), is_urgent)

    def send(self, paced: PacedStore, url: str, call: Call[T], hedge: Hedge | None) -> Coroutine[Any, Any, T]:
        return self.pace(paced, url, call, hedge, None)

    async def pace(
        self, paced: PacedStore, url: str, call: Call[T], hedge: Hedge | None, wait: "Wait | None"
    ) -> T:
        """Time in a queue is not the store's fault, so `wait` rests meanwhile."""
        pacer = self.pacers[paced.store]

        def held_up(error: StoreError) -> None:
            if error.fault is Fault.THROTTLED:
                paced.throttles += 1
                self.throttles += 1
                if wait:
                    wait.rest()
            elif wait:
                wait.begin()  # for the pacer's next probe
            self.note_hold_up(error)

        request = partial(self._request, paced.store, url, call, wait, pacer.hedger, hedge)
        result = await pacer.send(url, request, held_up, paced.is_urgent)
        self.note_progress()
        return result

    async def _request(
        self,
        store: Store,
        url: str,
        call: Call[T],
        wait: "Wait | None" = None,
        hedger: Hedger | None = None,
        hedge: Hedge | None = None,
    ) -> T:
        if self.rate:
            if wait:
                wait.rest()
            await self.rate.wait()
        if (tenure := self.stores.tenure) and not tenure.is_held:
            if wait:
                wait.rest()
            await tenure.held()
        self.permit()
        self.count_request()
        if wait:
            wait.begin()
        try:
            if hedger is None or hedge is None:
                return await call(store)
            return await hedger.run(url, hedge, call(store), partial(self._request, store, url, call))
        finally:
            self.in_flight -= 1

    def count_request(self) -> None:
        self.requests += 1
        self.in_flight += 1
        if self.in_flight > self.peak_in_flight:
            self.peak_in_flight = self.in_flight

    def permit(self) -> None:
        """Called when a request has waited its turn and is about to leave. It may raise to stop it."""

    def note_progress(self) -> None:
        """A request was answered, or a long one has got further. Also called from a store's threads."""
        self.answered += 1
        self.waiting_on = None

    def note_hold_up(self, error: StoreError) -> None:
        self.waiting_on = error.message


class PacedStores(Traffic):
    """The head's own requests."""

    def __init__(
        self, stores: Stores, retry: RetryPolicy, stall_timeout_s: float = 600, max_rate: float | None = None
    ) -> None:
        super().__init__(stores, Pacers(), max_rate)
        self._retry = retry
        self._stall_timeout_s = stall_timeout_s
        self._patience = Patience()
        self._held_up_since_s = 0.0

    def send(self, paced: PacedStore, url: str, call: Call[T], hedge: Hedge | None) -> Coroutine[Any, Any, T]:
        return self._retry.run(lambda: self._send_once(paced, url, call, hedge))

    async def make_contact(self, sources: Iterable[str], targets: Iterable[str]) -> None:
        """Given buckets, raise if any target's is out of reach, or every source's."""
        at_sources = asyncio.gather(*(self._trouble_with(self.stores.source(url), url) for url in sources))
        at_targets = asyncio.gather(*(self._trouble_with(self.stores.target(url), url) for url in targets))
        of_sources, of_targets = await asyncio.gather(at_sources, at_targets)
        for error in (*of_targets, *(of_sources if all(of_sources) else ())):
            if error:
                raise UnreachableError(error.message, error.hint)

    async def aclose(self) -> None:
        self.pacers.close()
        await self.stores.close()

    def note_hold_up(self, error: StoreError) -> None:
        if self.waiting_on is None:
            self._held_up_since_s = self._patience.now_s
        super().note_hold_up(error)
        if self._patience.now_s - self._held_up_since_s > self._stall_timeout_s:
            raise self._stalled(f"last seen: {error.message}")

    async def _send_once(self, paced: PacedStore, url: str, call: Call[T], hedge: Hedge | None) -> T:
        """A store's own timeout is for silence, which a reply that comes a byte at a time never meets."""
        if self.fence:
            self.fence(url)
        # A disk gives no sign of life in mid-call, so there slow cannot be told from stuck.
        limit_s = math.inf if urls.is_local(url) else self._stall_timeout_s
        try:
            async with self._patience.up_to(limit_s) as wait:
                listening = progress.listener.set(wait.begin)
                try:
                    return await self.pace(paced, url, call, hedge, wait)
                finally:
                    progress.listener.reset(listening)
        except TimeoutError:
            raise self._stalled(f"a request about {url} has had no whole answer") from None

    def _stalled(self, cause: str) -> UnreachableError:
        waited = format_duration(self._stall_timeout_s * 1000)
        return UnreachableError(
            f"no progress for {waited} ({cause})", "--stall-timeout sets how long to wait"
        )

    async def _trouble_with(self, store: Store, bucket: str) -> StoreError | None:
        """A mistyped endpoint is likelier than an outage here, so this gives up within seconds."""
        limit_s = min(FIRST_CONTACT_S, max(self._stall_timeout_s, LEAST_CONTACT_S))
        hedger, check = self.pacers[store].hedger, partial(store.check, bucket)
        try:
            async with self._patience.up_to(limit_s) as wait:
                wait.begin()
                progress.listener.set(wait.begin)  # for this task alone
                await RetryPolicy(max_attempts=4).run(
                    lambda: hedger.run(bucket, _HEAD, check(), check) if hedger else check()
                )
        except TimeoutError:
            message = f"{bucket} gave no answer in {limit_s:g} s"
            return StoreError(Fault.TRANSIENT, "Timeout", message, "check the endpoint and the network")
        except StoreError as error:
            return error if error.fault in (Fault.TRANSIENT, Fault.UNREACHABLE) else None
        return None


@dataclass(slots=True, eq=False)
class Wait:
    """Only the time from `begin` to `rest` counts, and each `begin` starts the count afresh."""

    patience: "Patience"
    limit_s: float
    ends_s: float = math.inf

    def begin(self) -> None:
        self.ends_s = self.patience.now_s + self.limit_s

    def rest(self) -> None:
        self.ends_s = math.inf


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
        wait = Wait(self, limit_s + TICK_S)
        async with asyncio.timeout(None) as self._waits[wait]:
            if self._timer is None:
                self._tick()
            try:
                yield wait
            finally:
                self._waits.pop(wait, None)

    def _tick(self) -> None:
        loop, self.now_s = asyncio.get_running_loop(), self._clock()
        for wait in [wait for wait in self._waits if self.now_s > wait.ends_s]:
            self._waits.pop(wait).reschedule(loop.time())
        self._timer = loop.call_later(TICK_S, self._tick) if self._waits else None
