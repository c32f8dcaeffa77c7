"""A folder's files, a page at a time."""

import os
import threading
from collections.abc import Iterator
from itertools import islice
from typing import Any

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.file_drafts import DRAFT_NAME
from outhaul_core.storage.file_faults import sorted_faults
from outhaul_core.storage.file_versions import entry_of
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
            if error.fault in (Fault.PASSING, Fault.THROTTLED):
                error.fault = Fault.PERMANENT  # a broken walk cannot go on
            return error
        return Page(entries, Walk(self._entries) if len(entries) == PAGE_ENTRIES else None)


def entries_under(folder: str) -> Iterator[Entry]:
    """Depth first, holding one open directory a level, so that memory is flat however wide a folder is."""
    levels: list[tuple[str, Any]] = []
    try:
        _descend(folder, levels)
        while levels:
            path, children = levels[-1]
            with sorted_faults(f"list {path}"):
                for child in children:
                    if child.is_dir(follow_symlinks=False):
                        _descend(child.path, levels)
                        break
                    if DRAFT_NAME.fullmatch(child.name):
                        continue
                    try:
                        yield entry_of(child.path, child.stat(follow_symlinks=False))
                    except FileNotFoundError:
                        continue  # removed since the folder was read
                else:
                    levels.pop()
    finally:
        for _, children in levels:
            children.close()


def _descend(folder: str, levels: list[tuple[str, Any]]) -> None:
    with sorted_faults(f"list {folder}"):
        try:
            levels.append((folder, os.scandir(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return
