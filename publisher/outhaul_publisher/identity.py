"""One name for each file, whatever path leads to it.

An object is known by its bucket and key. A local file is known by its folder's device and inode and its name
there, so that links and bind mounts above it make no difference. Hard links are two files: either can be
deleted or replaced, and the other keeps its bytes.
"""

import contextlib
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from outhaul_core import urls

MAX_HOPS = 40


class _Folder(NamedTuple):
    path: str  # with no link in it
    name: str  # the path by which this folder was first met


class Identities:
    def __init__(self) -> None:
        self.followed: set[str] = set()  # the names of the links that were on the way to a file
        self._by_inode: dict[tuple[int, int], _Folder] = {}

    def of(self, files: Iterable[str]) -> dict[str, str]:
        """Each URL's name, as the disk is now. A final link is itself, unless a slash follows it."""
        known, names = {"/": _Folder("/", "/")}, {}
        for url in files:
            is_local = url.startswith("/")
            names[url] = self._find(urls.folder(url), known).name + urls.name(url) if is_local else url
        return names

    def _find(self, folder: str, known: dict[str, _Folder], hops: int = 0) -> _Folder:
        below = []
        while folder not in known:
            below.append(urls.name(folder[:-1]))
            folder = urls.folder(folder[:-1])
        for step in reversed(below):
            above, folder = known[folder], f"{folder}{step}/"
            known[folder] = self._enter(above, step, known, hops)
        return known[folder]

    def _enter(self, above: _Folder, step: str, known: dict[str, _Folder], hops: int) -> _Folder:
        if step in ("", ".", ".."):
            return self._find(urls.as_folder(os.path.normpath(above.path + step)), known, hops)
        path, folder = above.path + step, _Folder(f"{above.path}{step}/", f"{above.name}{step}/")
        with contextlib.suppress(OSError):  # it is still to be made, or nothing can pass through it
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode) and hops < MAX_HOPS:
                self.followed.add(above.name + step)
                return self._find(os.path.join(above.path, os.readlink(path), ""), known, hops + 1)
            first = self._by_inode.setdefault((status.st_dev, status.st_ino), folder)
            if first.path == folder.path or os.path.samefile(first.path, path):  # inodes are used again
                return folder._replace(name=first.name)
        return folder
