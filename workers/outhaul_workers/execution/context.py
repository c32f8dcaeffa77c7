"""One step's dealings with the stores: every request paced and counted."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal, TypeVar

from outhaul_core.errors import Fault, StoreError
from outhaul_core.jobs import Job, Outcome, Transfer
from outhaul_core.pacer import Pacers, RateLimit
from outhaul_core.storage.store import ObjectInfo, Store, Written
from outhaul_core.storage.stores import Stores
from outhaul_workers.execution import properties

T = TypeVar("T")
MEMORY_MIB = 256


class HandedBack(Exception):
    """The worker is leaving, and starts no more requests."""


class Memory:
    """Bounds the bytes that a process holds while it streams between unlike stores."""

    def __init__(self) -> None:
        self._free_mib = asyncio.Semaphore(MEMORY_MIB)
        self._turn = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        held_mib = 0
        try:
            async with self._turn:
                while held_mib < min(1 + (size >> 20), MEMORY_MIB):
                    await self._free_mib.acquire()
                    held_mib += 1
            yield
        finally:
            for _ in range(held_mib):
                self._free_mib.release()


class AttemptContext:
    """What the steps of one attempt share, and their running totals."""

    def __init__(self, job: Job, stores: Stores, pacers: Pacers, memory: Memory) -> None:
        self.job = job
        self.stores = stores
        self.pacers = pacers
        self.memory = memory
        self.rate = RateLimit(job.requests_per_s) if job.requests_per_s else None
        self.properties = {key: properties.from_options(options) for key, options in job.options.items()}
        self.leaving = False
        self.lease_ends_s = math.inf  # checked for each request: a frozen worker wakes with its queue full
        self.requests = self.answered = self.retries = self.throttles = 0
        self.in_flight = self.peak_in_flight = 0
        self.waiting_on: str | None = None

    def note_progress(self) -> None:
        """A request was answered, or a long one has got further. Also called from a store's threads."""
        self.answered += 1
        self.waiting_on = None


class StepContext:
    __slots__ = (
        "attempts",
        "bench",
        "engine",
        "is_urgent",
        "options",
        "sent",
        "source",
        "target",
        "throttles",
        "transfer",
    )

    def __init__(self, bench: AttemptContext, transfer: Transfer) -> None:
        self.bench = bench
        self.transfer = transfer
        self.options = bench.job.options[transfer.options]
        self.source = bench.stores.source(transfer.source)
        self.target = bench.stores.target(transfer.target)
        self.engine = self.target.engine
        self.attempts = self.throttles = 0
        self.sent = False
        # A large object is the longest way to the end of a run, so it does not queue behind small files.
        self.is_urgent = bench.job.kind != "copy"

    async def ask(self, store: Store, url: str, request: Callable[[], Awaitable[T]]) -> T:
        try:
            result = await self.bench.pacers[store].send(url, request, self)
        finally:
            self._landed()
        self.bench.note_progress()
        return result

    async def sending(self) -> None:
        bench = self.bench
        if bench.rate:
            await bench.rate.wait()
        if time.monotonic() > bench.lease_ends_s:
            bench.leaving = True
        if bench.leaving:
            raise HandedBack
        bench.requests += 1
        if not self.sent:
            self.sent = True
            bench.in_flight += 1
            bench.peak_in_flight = max(bench.peak_in_flight, bench.in_flight)

    def throttled(self, error: StoreError) -> None:
        self.throttles += 1
        self.bench.throttles += 1
        self.waiting_for_endpoint(error)

    def waiting_for_endpoint(self, error: StoreError) -> None:
        self.bench.waiting_on = error.message
        self._landed()

    def _landed(self) -> None:
        if self.sent:
            self.sent = False
            self.bench.in_flight -= 1

    async def planned_source(self, checksum: bool = False) -> ObjectInfo:
        """Look at the source, which must still be the version that was planned."""
        url = self.transfer.source
        info = await self.ask(self.source, url, lambda: self.source.stat(url, checksum))
        if info is None:
            raise StoreError(Fault.PERMANENT, "NoSuchKey", f"{url} is gone", "make it again, then resume")
        if info.entry.etag != self.transfer.etag:
            raise StoreError(
                Fault.PERMANENT,
                "SourceChanged",
                f"{url} changed after it was planned",
                "resume publishes the version that is there now",
            )
        return info

    async def current_target(self, checksum: bool = False) -> ObjectInfo | None:
        url = self.transfer.target
        return await self.ask(self.target, url, lambda: self.target.stat(url, checksum))

    async def tags(self, store: Store, url: str) -> dict[str, str]:
        return dict(await self.ask(store, url, lambda: store.tags(url)))

    async def read(self, store: Store, url: str, etag: str, offset: int, size: int) -> bytes:
        return await self.ask(store, url, lambda: store.read(url, etag, offset, size)) if size else b""

    def done(
        self,
        written: Written,
        status: Literal["copied", "skipped"] = "copied",
        note: str | None = None,
        proven: int = 1,
    ) -> Outcome:
        etag, version, source_version, checksum = written
        return Outcome(
            self.transfer.id, status, etag, source_version, version, checksum,
            self.attempts, self.throttles, self.engine, proven, note,
        )  # fmt: skip

    def failed(self, error: StoreError) -> Outcome:
        may_be_general = error.fault in (Fault.DENIED, Fault.UNREACHABLE)
        return Outcome(
            self.transfer.id,
            "failed",
            attempts=self.attempts,
            throttles=self.throttles,
            engine=self.engine,
            note=str(error),
            cause=f"{error.fault}:{error.code}" if may_be_general else None,
        )
