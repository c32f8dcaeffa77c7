"""Listing and reading work directories and lineage stores, local or remote, from many threads."""

import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from outhaul_core import files, urls
from outhaul_core.errors import RequestError
from outhaul_core.storage.store import Connection

MAX_LOCAL_ENTRIES = 2_000_000
THREADS = 32

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Entry(NamedTuple):
    size: int | None  # None for a link that leads nowhere
    is_directory: bool = False
    checksum: str | None = None


class Folders:
    """Every failure is an OuthaulError, and a missing file a NoSuchFileError."""

    def __init__(self, connection: Connection | None = None) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._clients: dict[str, Any] = {}

    def names(self, folder: str) -> list[str]:
        """What lies directly in `folder`."""
        with files.explained(folder):
            if urls.is_local(folder):
                return os.listdir(folder)
            paths = self._client(folder).ls(folder[5:], detail=False)
        return [urls.name(path.rstrip("/")) for path in paths if path.rstrip("/") != folder[5:]]

    def exists(self, folder: str) -> bool:
        try:
            self.names(folder)
        except files.NoSuchFileError:
            return False
        return True

    def tree(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> dict[str, Entry]:
        """Files and directories at any depth, by relative path. `enter` can cut a local walk short."""
        with files.explained(folder):
            if urls.is_local(folder):
                return _local_tree(folder, enter)
            listed = self._client(folder).find(folder[5:], detail=True)
        return tree_of(
            folder,
            [
                (folder[:5] + path + "/" * (info["type"] == "directory"), info["size"], str(info.get("ETag")))
                for path, info in listed.items()
            ],
        )

    def read(self, url: str, limit_bytes: int, start: int = 0, size: int | None = None) -> bytes:
        """Up to `limit_bytes` from `start`, in one request. `size` keeps the range inside the file."""
        end = start + limit_bytes if size is None else min(size, start + limit_bytes)
        if end <= start:
            return b""
        with files.explained(url):
            if not urls.is_local(url):
                return bytes(self._client(url).cat_file(url[5:], start=start, end=end))
            # Without waiting, should a task have left a named pipe under a log's name.
            with open(os.open(url, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                file.seek(start)
                return file.read(min(end - start, os.fstat(file.fileno()).st_size))

    def write(self, url: str, content: bytes) -> None:
        if urls.is_local(url):
            with files.open_url(url, "wb") as file:
                file.write(content)
        else:
            with files.explained(url, "write"):
                self._client(url).pipe_file(url[5:], content)

    def _client(self, url: str) -> Any:
        with self._lock:
            if (root := urls.root(url)) not in self._clients:
                self._clients[root] = files.filesystem(root, self._connection)[0]
            return self._clients[root]


def tree_of(folder: str, objects: Sequence[tuple[str, int, str]]) -> dict[str, Entry]:
    """The files and directories that a listing implies. Each object is a URL, a size and an ETag."""
    if not objects:
        raise files.NoSuchFileError(f"{folder} does not exist", "check the bucket and the key")
    entries = {}
    for url, size, etag in objects:
        name = url[len(folder) + 1 :]
        if name and not name.endswith("/"):
            md5 = re.fullmatch('"?([0-9a-f]{32})"?', etag)  # not a multipart one
            entries[name] = Entry(size, checksum=md5[1] if md5 else None)
        entries |= dict.fromkeys(urls.with_parents(name)[1:], Entry(0, is_directory=True))
    return entries


def map_in_order(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Like `map`, on threads, and reading only a little ahead of its consumer."""
    pending: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(THREADS, thread_name_prefix="outhaul-folders")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= 4 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _local_tree(folder: str, enter: Callable[[str], bool]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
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
                    entries[name] = Entry(0, True) if item.is_dir() else Entry(item.stat().st_size)
                except OSError:
                    entries[name] = Entry(None)
                if entries[name].is_directory and enter(name):
                    ahead.append((name + "/", (*above, identity)))
        if len(entries) > MAX_LOCAL_ENTRIES:
            raise RequestError(
                f"{folder} holds over {MAX_LOCAL_ENTRIES:,} files", "publish it as a directory"
            )
    return entries
