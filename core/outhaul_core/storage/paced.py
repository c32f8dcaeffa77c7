"""The head's own requests to stores: paced and retried like a worker's. It lists, looks and deletes."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, UnreachableError
from outhaul_core.pacer import Pacers, RateLimit, WakingClock
from outhaul_core.retry import RetryPolicy
from outhaul_core.storage import progress
from outhaul_core.storage.local.drafts import DRAFT_NAME
from outhaul_core.storage.store import Entry, Level, ObjectInfo, Page, Split, Store, Upload
from outhaul_core.storage.stores import Stores
from outhaul_core.units import format_duration

T = TypeVar("T")
LISTINGS_AT_ONCE = 48  # each holds a page of some 300 kB
FIRST_CONTACT_S = 10
LEAST_CONTACT_S = 4  # its four tries take nearly that, and the last one's error says more than a timeout


class PacedStores:
    def __init__(
        self, stores: Stores, retry: RetryPolicy, stall_timeout_s: float = 600, max_rate: float | None = None
    ) -> None:
        self.stores = stores
        self.listings = asyncio.Semaphore(LISTINGS_AT_ONCE)
        self.requests = self.pages = 0
        self._retry = retry
        self._stall_timeout_s = stall_timeout_s
        self._rate = RateLimit(max_rate) if max_rate else None
        self._pacers = Pacers()
        self._patience = Patience()
        self._held_up_since_s: float | None = None

    def source(self, url: str) -> "PacedStore":
        return PacedStore(self, self.stores.source(url))

    def target(self, url: str) -> "PacedStore":
        return PacedStore(self, self.stores.target(url))

    async def ask(self, store: Store, url: str, request: Callable[[], Awaitable[T]]) -> T:
        result = await self._retry.run(lambda: self._send(store, url, request))
        self._held_up_since_s = None
        return result

    async def make_contact(self, sources: Iterable[str], targets: Iterable[str]) -> None:
        """Given buckets, raise if any target's is out of reach, or every source's."""
        at_sources = asyncio.gather(*(self._trouble_with(self.stores.source(url), url) for url in sources))
        at_targets = asyncio.gather(*(self._trouble_with(self.stores.target(url), url) for url in targets))
        of_sources, of_targets = await asyncio.gather(at_sources, at_targets)
        for error in (*of_targets, *(of_sources if all(of_sources) else ())):
            if error:
                raise UnreachableError(error.message, error.hint)

    async def aclose(self) -> None:
        self._pacers.close()
        await self.stores.close()

    async def take_turn(self) -> None:
        if self._rate:
            await self._rate.wait()
        self.requests += 1

    def note_hold_up(self, error: StoreError) -> None:
        if self._held_up_since_s is None:
            self._held_up_since_s = self._patience.now_s
        if self._patience.now_s - self._held_up_since_s > self._stall_timeout_s:
            raise self._stalled(f"last seen: {error.message}")

    async def _send(self, store: Store, url: str, request: Callable[[], Awaitable[T]]) -> T:
        """A store's own timeout is for silence, which a reply that comes a byte at a time never meets."""
        # A disk gives no sign of life in mid-call, so there slow cannot be told from stuck.
        limit_s = math.inf if urls.is_local(url) else self._stall_timeout_s
        try:
            async with self._patience.up_to(limit_s) as wait:
                listening = progress.listener.set(wait.begin)
                try:
                    return await self._pacers[store].send(url, request, _Asker(self, wait))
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
        try:
            async with self._patience.up_to(limit_s) as wait:
                wait.begin()
                await RetryPolicy(max_attempts=4).run(lambda: store.check(bucket))
        except TimeoutError:
            message = f"{bucket} gave no answer in {limit_s:g} s"
            return StoreError(Fault.TRANSIENT, "Timeout", message, "check the endpoint and the network")
        except StoreError as error:
            return error if error.fault in (Fault.TRANSIENT, Fault.UNREACHABLE) else None
        return None


class _Asker:
    """Hears from the pacer about one request, whose time in a queue is not the store's fault."""

    is_urgent = False

    def __init__(self, reach: PacedStores, wait: "Wait") -> None:
        self._reach, self._wait = reach, wait

    async def sending(self) -> None:
        self._wait.rest()
        await self._reach.take_turn()
        self._wait.begin()

    def throttled(self, error: StoreError) -> None:
        self._wait.rest()
        self._reach.note_hold_up(error)

    def waiting_for_endpoint(self, error: StoreError) -> None:
        self._wait.begin()  # for the pacer's next probe
        self._reach.note_hold_up(error)


class PacedStore:
    """One store, as the head reaches it."""

    def __init__(self, reach: PacedStores, store: Store) -> None:
        self._reach = reach
        self.store = store
        self._s3 = reach.stores.s3_behind(store)

    def split(self, url: str) -> Split:
        return self._s3.split(url) if self._s3 else Split.NEVER

    async def ask(self, url: str, request: Callable[[Store], Awaitable[T]]) -> T:
        return await self._reach.ask(self.store, url, lambda: request(self.store))

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        return await self._page(prefix, lambda: self.store.list(prefix, after, token))

    async def list_level(self, prefix: str, token: object | None = None) -> Level:
        """Only for a store whose listings can be split."""
        s3 = self._s3
        assert s3
        level = await self._page(prefix, lambda: s3.list_level(prefix, token))
        if s3 is self.store:
            return level
        # A mount's own listing hides its drafts too.
        return level._replace(
            entries=[e for e in level.entries if not DRAFT_NAME.fullmatch(urls.name(e.url))]
        )

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        return await self.ask(url, lambda store: store.stat(url, checksum))

    async def read(self, entry: Entry, offset: int, size: int) -> bytes:
        return await self.ask(entry.url, lambda store: store.read(entry.url, entry.etag, offset, size))

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        return await self.ask(url, lambda store: store.open_uploads(url, since))

    async def abort_upload(self, upload: Upload) -> None:
        await self.ask(upload.url, lambda store: store.abort_upload(upload))

    async def _page(self, prefix: str, request: Callable[[], Awaitable[T]]) -> T:
        async with self._reach.listings:
            self._reach.pages += 1
            return await self._reach.ask(self.store, prefix, request)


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
