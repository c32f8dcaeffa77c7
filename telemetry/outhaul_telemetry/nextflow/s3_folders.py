"""Task folders on S3, read through the native client: two cheap requests a task, and no need of s3fs."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, TypeVar

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.files import NoSuchFileError
from outhaul_core.storage import store
from outhaul_telemetry.nextflow.folders import Entry, Folders, tree_of

if TYPE_CHECKING:
    from outhaul_core.storage.stores import Stores

_ATTEMPTS = 5
_FIRST_WAIT_S = 0.35

_Result = TypeVar("_Result")


class _LastListing(threading.local):
    prefix: str | None = None
    entries: list[store.Entry]


class S3Folders(Folders):
    """A thread reads one task at a time, and its one listing answers all that is asked about that task."""

    def __init__(self, connection: store.Connection | None) -> None:
        super().__init__(connection)
        self._s3_connection = connection or store.Connection()
        self._last = _LastListing()
        self._starting = threading.Lock()
        self._is_closed = False
        self._stores: Stores | None = None
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def close(self) -> None:
        # Under the lock, so that no thread is left waiting on a loop that has stopped.
        with self._starting:
            self._is_closed = True
            if self._running:
                loop, thread = self._running
                asyncio.run_coroutine_threadsafe(self._wind_down(), loop).result()
                loop.call_soon_threadsafe(loop.stop)
                thread.join()
                loop.close()

    def forget(self) -> None:
        """Begin another task."""
        self._last.prefix = None

    def names_from(self, folder: str, start: str) -> list[str]:
        """What lies directly in `folder` and begins with `start`."""
        listed = self._listing(f"{folder}/{start}")
        return sorted({entry.url[len(folder) + 1 :].partition("/")[0] for entry in listed})

    def names(self, folder: str) -> list[str]:
        return self.names_from(folder, "") if urls.scheme(folder) == "s3" else super().names(folder)

    def tree(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> dict[str, Entry]:
        if urls.scheme(folder) != "s3":
            return super().tree(folder, enter)
        return tree_of(folder, [entry[:3] for entry in self._listing(folder + "/")])

    def read(self, url: str, limit_bytes: int, start: int = 0, size: int | None = None) -> bytes:
        if urls.scheme(url) != "s3":
            return super().read(url, limit_bytes, start, size)
        if not (entry := next((entry for entry in self._listing(url) if entry.url == url), None)):
            raise NoSuchFileError(f"{url} does not exist", "check the bucket and the key")
        count = min(limit_bytes, entry.size - start)
        return self._ask(url, lambda s3: s3.read(url, entry.etag, start, count)) if count > 0 else b""

    def write(self, url: str, content: bytes) -> None:
        if urls.scheme(url) != "s3":
            return super().write(url, content)
        self._ask(url, lambda s3: s3.write(url, content, store.ANYTHING, store.Properties()))
        return None

    def exists(self, folder: str) -> bool:
        if urls.scheme(folder) != "s3":
            return super().exists(folder)
        return bool(self._page(folder + "/", None).entries)

    def _listing(self, prefix: str) -> list[store.Entry]:
        last = self._last
        if last.prefix is None or not prefix.startswith(last.prefix):
            page = self._page(prefix, None)
            entries = list(page.entries)
            while page.token is not None:
                page = self._page(prefix, page.token)
                entries += page.entries
            last.prefix, last.entries = prefix, entries
        return [entry for entry in last.entries if entry.url.startswith(prefix)]

    def _page(self, prefix: str, token: object | None) -> store.Page:
        return self._ask(prefix, lambda s3: s3.list(prefix, token=token))

    def _ask(self, url: str, request: Callable[[store.Store], Awaitable[_Result]]) -> _Result:
        with self._starting:
            if self._is_closed:
                raise CancelledError
            loop, _ = self._running = self._running or _loop_on_a_thread()
            answer = asyncio.run_coroutine_threadsafe(self._patiently(url, request), loop)
        return answer.result()

    async def _patiently(self, url: str, request: Callable[[store.Store], Awaitable[_Result]]) -> _Result:
        from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random_exponential

        from outhaul_core.storage.stores import Stores

        stores = self._stores = self._stores or Stores(self._s3_connection)

        async def attempt() -> _Result:
            return await request(stores.source(url))

        return await AsyncRetrying(
            retry=retry_if_exception(_may_pass),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=wait_random_exponential(_FIRST_WAIT_S),
            reraise=True,
        )(attempt)

    async def _wind_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        if self._stores:
            await self._stores.close()


def _loop_on_a_thread() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="outhaul-s3-folders", daemon=True)
    thread.start()
    return loop, thread


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, StoreError) and error.fault in (Fault.THROTTLED, Fault.TRANSIENT)
