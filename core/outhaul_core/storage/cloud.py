"""What the Google and Azure stores share: a blocking official client, called on threads."""

import asyncio
import io
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from outhaul_core import progress, urls
from outhaul_core.errors import Fault, OuthaulError, StoreError, passing_over
from outhaul_core.storage.store import (
    Entry,
    ObjectInfo,
    Page,
    Part,
    Properties,
    Store,
    Upload,
    Written,
    WrittenPart,
)
from outhaul_core.threads import Threads

T = TypeVar("T")

TIMEOUT_S = 60
LARGE_BYTES = 1 << 20  # a longer body tells of progress while it travels
HEADERS = ("content-type", "content-encoding", "content-language", "content-disposition", "cache-control")
_FAULTS = {
    401: Fault.UNREACHABLE,
    403: Fault.DENIED,
    404: Fault.MISSING,
    408: Fault.TRANSIENT,
    412: Fault.PRECONDITION,
    429: Fault.THROTTLED,
    501: Fault.PERMANENT,
    503: Fault.THROTTLED,
}
_QUERY = re.compile(r"(https?://[^\s?]*)\?\S+|\bsig=[^\s&;]+")


def without_secrets(text: str) -> str:
    """The first line of a client's message, less passwords and the query strings that carry signatures."""
    return _QUERY.sub(lambda found: found[1] or "sig=***", urls.without_credentials(text)).partition("\n")[0]


def fault_of(status: int) -> Fault:
    return _FAULTS.get(status, Fault.TRANSIENT if status >= 500 else Fault.PERMANENT)


class CloudStore(Store):
    max_requests = 64
    page_entries = 1000
    hints: Mapping[Fault, str]

    def __init__(self) -> None:
        self._threads = Threads(self.max_requests, self.engine)
        self._connecting = threading.Lock()
        self._connected: Any = None

    async def check(self, url: str) -> None:
        with passing_over(Fault.DENIED):
            await self._run(f"reach {urls.root(url)}", self._list, urls.folder(url), None, 1)

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        while True:
            page = await self._run(f"list {prefix}", self._list, prefix, token, self.page_entries)
            if page.entries or page.token is None:
                return page
            token = page.token

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        with passing_over(Fault.MISSING):
            return await self._run(f"look at {url}", self._stat, url)
        return None

    async def read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        data = await self._run(f"read {url}", self._read, url, etag, offset, size) if size else b""
        if len(data) != size:
            raise StoreError(Fault.TRANSIENT, "ShortRead", f"{url} gave {len(data):,} of {size:,} bytes")
        return data

    async def write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        return await self._run(f"write {url}", self._write, url, data, expect, properties)

    async def copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        action = f"copy {source} to {target}"
        return await self._run(action, self._copy, source, etag, target, expect, properties)

    async def write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart:
        return await self._run(
            f"write part {part.number} of {upload.url}", self._write_part, upload, part, data
        )

    async def complete_upload(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        action = f"complete {upload.url}"
        return await self._run(action, self._complete, upload, sorted(parts), size, expect, properties)

    async def delete(self, entries: Sequence[Entry]) -> Mapping[str, StoreError]:
        staying = {}

        async def delete_one(entry: Entry) -> None:
            try:
                await self._run(f"delete {entry.url}", self._delete, entry)
            except StoreError as error:
                if error.fault is not Fault.MISSING:
                    staying[entry.url] = error
            progress.note()

        await asyncio.gather(*map(delete_one, entries))
        return staying

    async def close(self) -> None:
        self._threads.close()
        if self._connected:
            self._connected.close()

    @property
    def _client(self) -> Any:
        """Made on a thread at first use, since finding credentials can block."""
        with self._connecting:
            self._connected = self._connected or self._connect()
        return self._connected

    async def _run(self, action: str, call: Callable[..., T], *arguments: Any) -> T:
        try:
            return await self._threads.run(call, *arguments)
        except OuthaulError:
            raise
        except Exception as error:
            if not (meaning := self._sort(error)):
                raise
            fault, code = meaning
            message = f"cannot {action}: {without_secrets(str(error))[:300]} ({code})"
            # The client's own error can quote a signed URL, so it is not kept as the cause.
            raise StoreError(fault, code, message, self.hints.get(fault, "")) from None

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _sort(self, error: Exception) -> tuple[Fault, str] | None:
        """The fault and the code of a client's error; None for a bug."""

    @abstractmethod
    def _list(self, prefix: str, token: object | None, limit: int) -> Page: ...

    @abstractmethod
    def _stat(self, url: str) -> ObjectInfo | None: ...

    @abstractmethod
    def _read(self, url: str, etag: str, offset: int, size: int) -> bytes: ...

    @abstractmethod
    def _write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written: ...

    @abstractmethod
    def _copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written: ...

    @abstractmethod
    def _write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart: ...

    @abstractmethod
    def _complete(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written: ...

    @abstractmethod
    def _delete(self, entry: Entry) -> None: ...


class WatchedBytes(io.BytesIO):
    """A body in memory, each read or write of which is progress."""

    def read(self, size: int | None = -1, /) -> bytes:
        progress.note()
        return super().read(size)

    def write(self, data: Any, /) -> int:
        progress.note()
        return super().write(data)
