"""A folder's files, a page at a time."""

import os
import threading
from collections.abc import Callable, Iterator
from itertools import islice

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.local.drafts import DRAFT_NAME
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.local.versions import entry_of
from outhaul_core.storage.store import Entry, Page

PAGE_ENTRIES = 1000


class Walk:
    """The rest of a listing: a page's token. Asked twice, it answers the same, so a retry skips nothing."""

    def __init__(self, entries: Iterator[Entry]) -> None:
        self._entries = entries
        self._answer: Page | StoreError | None = None
        self._lock = threading.Lock()

    def page(self) -> Page:
        with self._lock:
            if self._answer is None:
                self._answer = self._read_page()
        if isinstance(self._answer, StoreError):
            raise self._answer
        return self._answer

    def _read_page(self) -> Page | StoreError:
        try:
            entries = list(islice(self._entries, PAGE_ENTRIES))
        except StoreError as error:
            if error.fault in (Fault.TRANSIENT, Fault.THROTTLED):
                error.fault = Fault.PERMANENT  # a broken walk cannot go on
            return error
        return Page(entries, Walk(self._entries) if len(entries) == PAGE_ENTRIES else None)


def entries_under(root: str, enters: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
    """Files and links, with one directory open at a time.

    An empty folder is given as S3 gives its marker: with a final slash. So is one below `root` that cannot
    be read or is not entered, with its `trouble`, since what it holds is unknown.
    """
    folders: list[str] = []
    yield from _entries_in(os.path.join(root, ""), folders)
    while folders:
        folder = folders.pop() + "/"
        try:
            if enters(folder):
                yield from _entries_in(folder, folders)
            else:
                yield Entry(folder, 0, "", "", trouble="it was not entered")
        except StoreError as error:
            yield Entry(folder, 0, "", "", trouble=str(error))


def _entries_in(folder: str, folders: list[str]) -> Iterator[Entry]:
    with sorted_faults(f"list {folder}"):
        try:
            children, is_empty = os.scandir(folder), True
        except (FileNotFoundError, NotADirectoryError):
            return
        with children:
            for child in children:
                is_empty = False
                if child.is_dir(follow_symlinks=False):
                    folders.append(child.path)
                elif not DRAFT_NAME.fullmatch(child.name):
                    try:
                        yield entry_of(child.path, child.stat(follow_symlinks=False))
                    except FileNotFoundError:
                        continue  # removed since the folder was read
        if is_empty:
            yield entry_of(folder, os.stat(folder))._replace(size=0, trouble="")
