"""Listing and reading work directories and lineage stores, local or remote, from many threads."""

import bisect
import contextvars
import dataclasses
import os
import re
import stat
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.files import explained, no_such_file, open_url
from outhaul_core.storage.store import ANYTHING, Connection, Entry, Page, Properties

if TYPE_CHECKING:
    from outhaul_core.storage.blocking import BlockingStores
    from outhaul_core.storage.paced import PacedStore

MAX_LOCAL_ENTRIES = 2_000_000
_MD5 = re.compile("[0-9a-f]{32}")  # as the ETag of an object that came in one part

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class FileInfo(NamedTuple):
    size: int | None  # None for a link that leads nowhere
    is_directory: bool = False
    checksum: str | None = None


class _Listing:
    prefix: str | None = None
    entries: Mapping[str, Entry] = {}  # by URL
    in_order: Sequence[str] = ()


class _ThreadListing(_Listing, threading.local):
    pass


class FolderReader:
    """Every failure is an OuthaulError, and a missing file a NoSuchFileError.

    In a store, the last listing answers all that is asked about what lies under it, until `forget`. So a
    task costs one listing, and a file in it one request. Unless it is `shared`, each thread has its own.
    """

    def __init__(self, connection: Connection | None = None, *, shared: bool = False) -> None:
        # It is the targets' owner that is expected, and these are sources.
        self._connection = dataclasses.replace(connection or Connection(), expected_bucket_owner=None)
        self._last = _Listing() if shared else _ThreadListing()
        self._opening = threading.Lock()
        self._stores: BlockingStores | None = None
        self._is_closed = False

    def close(self) -> None:
        """From then on, whoever waits for a store gets a CancelledError."""
        with self._opening:
            stores, self._stores, self._is_closed = self._stores, None, True
        if stores:
            stores.close()

    def forget(self) -> None:
        self._last.prefix, self._last.entries, self._last.in_order = None, {}, ()

    def names(self, folder: str, start: str = "") -> list[str]:
        """What lies directly in `folder` and begins with `start`."""
        with explained(folder):
            if urls.is_local(folder):
                return [name for name in os.listdir(folder) if name.startswith(start)]
            listed = self._listing(f"{folder}/{start}")
        return sorted({entry.url[len(folder) + 1 :].partition("/")[0] for entry in listed})

    def exists(self, folder: str) -> bool:
        if urls.is_local(folder):
            return os.path.isdir(folder)
        with explained(folder):
            return bool(self._run(folder + "/", lambda paced: paced.list(folder + "/")).entries)

    def tree(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> dict[str, FileInfo]:
        """Files and directories at any depth, by relative path. `enter` can cut a local walk short."""
        with explained(folder):
            if urls.is_local(folder):
                return _local_tree(folder, enter)
            listed = self._listing(folder + "/")
        entries = {}
        for entry in listed:
            name = entry.url[len(folder) + 1 :]
            if name and not name.endswith("/"):
                entries[name] = FileInfo(
                    entry.size, checksum=entry.etag if _MD5.fullmatch(entry.etag) else None
                )
            entries |= dict.fromkeys(urls.with_parents(name)[1:], FileInfo(0, is_directory=True))
        return entries

    def size(self, url: str) -> int | None:
        """None for a directory. In a store, that is any name without an object."""
        with explained(url):
            if urls.is_local(url):
                status = os.stat(url)
                return None if stat.S_ISDIR(status.st_mode) else status.st_size
            info = self._run(url, lambda paced: paced.stat(url))
            return info.entry.size if info else None

    def walk(self, folder: str) -> Iterator[tuple[str, int | None]]:
        """The URL and the size of all that lies in it. Unlike `tree`, it holds only a page of them."""
        with explained(folder):
            if urls.is_local(folder):
                for name, info in _local_walk(folder, lambda _: True):
                    yield f"{folder}/{name}", info.size
                return
            prefix = urls.as_folder(folder)
            page = self._run(prefix, partial(_page, prefix, None))
            if not page.entries:
                raise no_such_file(folder)
            while True:
                yield from ((entry.url, entry.size) for entry in page.entries)
                if page.token is None:
                    return
                page = self._run(prefix, partial(_page, prefix, page.token))

    def read(self, url: str, limit_bytes: int, start: int = 0) -> bytes:
        """Up to `limit_bytes` from `start`."""
        with explained(url):
            if urls.is_local(url):
                # Without waiting, should a task have left a named pipe under a log's name.
                with open(os.open(url, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    size = min(limit_bytes, os.fstat(file.fileno()).st_size - start)
                    return os.pread(file.fileno(), size, start) if size > 0 else b""
            if not (entry := self._last.entries.get(url)):
                if not (info := self._run(url, lambda paced: paced.stat(url))):
                    raise no_such_file(url)
                entry = info.entry
            size = min(limit_bytes, entry.size - start)
            return self._run(url, lambda paced: paced.read(entry, start, size)) if size > 0 else b""

    def write(self, url: str, content: bytes) -> None:
        if urls.is_local(url):
            with open_url(url, "wb") as file:
                file.write(content)
            return
        with explained(url, "write"):
            self._run(url, lambda paced: paced.write(url, content, ANYTHING, Properties()))

    def _listing(self, prefix: str) -> list[Entry]:
        last = self._last
        if last.prefix is None or not prefix.startswith(last.prefix):
            last.prefix, last.entries = prefix, self._run(prefix, lambda paced: _list_all(paced, prefix))
            last.in_order = sorted(last.entries)
        start = bisect.bisect_left(last.in_order, prefix)
        end = bisect.bisect_right(last.in_order, prefix, key=lambda url: url[: len(prefix)])
        if not (listed := [last.entries[url] for url in last.in_order[start:end]]):
            raise no_such_file(prefix.removesuffix("/"))
        return listed

    def _run(self, url: str, work: Callable[["PacedStore"], Awaitable[_Result]]) -> _Result:
        with self._opening:
            if self._is_closed:
                raise CancelledError
            if not self._stores:
                from outhaul_core.storage.blocking import BlockingStores

                self._stores = BlockingStores(self._connection)
            stores = self._stores
        return stores.run(url, work)


async def _page(prefix: str, token: object | None, paced: "PacedStore") -> Page:
    return await paced.list(prefix, token=token)


async def _list_all(paced: "PacedStore", prefix: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    token = None
    while True:
        page, token = await paced.list(prefix, token=token)
        entries |= {entry.url: entry for entry in page}
        if token is None:
            return entries


def map_in_order(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int = 32
) -> Iterator[_Result]:
    """Like `map`, on threads, and reading only a little ahead of its consumer."""
    pending: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="outhaul-folders")
    try:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, work, item))
            if len(pending) >= 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _local_tree(folder: str, enter: Callable[[str], bool]) -> dict[str, FileInfo]:
    entries = dict(islice(_local_walk(folder, enter), MAX_LOCAL_ENTRIES + 1))
    if len(entries) > MAX_LOCAL_ENTRIES:
        raise RequestError(f"{folder} holds over {MAX_LOCAL_ENTRIES:,} files", "publish it as a directory")
    return entries


def _local_walk(folder: str, enter: Callable[[str], bool]) -> Iterator[tuple[str, FileInfo]]:
    ahead: list[tuple[str, tuple[tuple[int, int], ...]]] = [("", ())]
    while ahead:
        prefix, above = ahead.pop()
        status = os.stat(f"{folder}/{prefix}")
        if (identity := (status.st_dev, status.st_ino)) in above:
            continue  # a link back to a directory that holds it
        with os.scandir(f"{folder}/{prefix}") as listing:
            for item in listing:
                name = prefix + item.name
                try:
                    info = FileInfo(0, True) if item.is_dir() else FileInfo(item.stat().st_size)
                except OSError:
                    info = FileInfo(None)
                yield name, info
                if info.is_directory and enter(name):
                    ahead.append((name + "/", (*above, identity)))
