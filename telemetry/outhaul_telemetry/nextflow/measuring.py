"""The files that a path holds, as a task saw them: with links followed, a disk's and Fusion's."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from outhaul_core import urls
from outhaul_core.errors import Fault, OuthaulError, StoreError, UnreachableError
from outhaul_core.files import NoSuchFileError, no_such_file
from outhaul_core.trace import hash_in_path
from outhaul_telemetry.nextflow.command_run import source_url
from outhaul_telemetry.nextflow.folders import FolderReader

LEFT_ALONE_S = 600  # a bucket that is out of reach, where each request could wait for minutes


class OutOfReachError(OuthaulError):
    """A whole bucket is, and perhaps only for a while."""


class Measurer:
    """Safe from many threads. `known` may have the size of what a link leads to, which saves measuring it."""

    def __init__(self, folders: FolderReader, known: Callable[[str], int | None]) -> None:
        self._folders = folders
        self._known = known
        self._links_in = lru_cache(maxsize=256)(self._read_links)
        self._away_until_s: dict[str, float] = {}

    def sizes(self, url: str, links: tuple[str, ...] = ()) -> Iterator[int]:
        """Of a file, or of each file in a folder. `links` are those of Fusion's that led here."""
        with self._reaching(urls.root(url)):
            yield from self._sizes(url, links)

    @contextmanager
    def _reaching(self, root: str) -> Iterator[None]:
        if time.monotonic() < self._away_until_s.get(root, -math.inf):
            raise OutOfReachError(f"{root} is out of reach")
        try:
            yield
        except UnreachableError as error:
            cause = error.__cause__
            if isinstance(cause, StoreError) and cause.fault in (Fault.DENIED, Fault.PERMANENT):
                raise  # it may be of this object alone
            self._away_until_s[root] = time.monotonic() + LEFT_ALONE_S
            raise OutOfReachError(error.message, error.hint) from error

    def _sizes(self, url: str, links: tuple[str, ...]) -> Iterator[int]:
        size = self._folders.size(url)
        # In a store, an empty object may be the marker of a folder.
        is_folder = size is None or (size == 0 and self._folders.exists(url))
        for file, file_size in self._folders.walk(url) if is_folder else [(url, size)]:
            if file_size is None:
                raise no_such_file(file)
            if self._is_link(file, file_size):
                yield from self._behind(file, links)
            elif urls.name(file) != urls.LIST_OF_LINKS:
                yield file_size

    def _is_link(self, url: str, size: int) -> bool:
        could_be = not urls.is_local(url) and 0 < size <= urls.MAX_PATH_CHARS and hash_in_path(url)
        return bool(could_be) and urls.name(url) in self._links_in(urls.folder(url))

    def _read_links(self, folder: str) -> frozenset[str]:
        with suppress(NoSuchFileError):
            names = self._folders.read(folder + urls.LIST_OF_LINKS, urls.MAX_LIST_BYTES)
            return frozenset(names.decode(errors="replace").split("\n"))
        return frozenset()

    def _behind(self, link: str, links: tuple[str, ...]) -> Iterator[int]:
        text = self._folders.read(link, urls.MAX_PATH_CHARS).decode(errors="replace").removesuffix("\n")
        target = source_url(text, link.rpartition("/")[0]).rstrip("/")
        if link in links or not urls.is_in_a_bucket(target) or urls.scheme(target) != urls.scheme(link):
            raise no_such_file(target)  # a loop, or a file on the task's machine
        if (size := self._known(target)) is not None:
            yield size
        else:
            yield from self.sizes(urls.parse(target), (*links, link))
