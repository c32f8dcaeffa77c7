"""One name for each file, whatever path leads to it.

An object is known by its bucket and key. A local file is known by its folder's device and inode and its name
there, so that links and bind mounts above it make no difference. Hard links are two files: either can be
deleted or replaced, and the other keeps its bytes.
"""

import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from outhaul_core import urls

MAX_HOPS = 40


class _Folder(NamedTuple):
    path: str  # with no link in it
    name: str  # the path by which this folder was first met
    is_there: bool = True


class Identities:
    def __init__(self) -> None:
        self.followed: set[str] = set()  # the names of the links that were on the way to a file
        self._by_inode: dict[tuple[int, int], _Folder] = {}

    def of(self, files: Iterable[str]) -> dict[str, str]:
        """Each URL's name, as the disk is now. A final link is itself, unless a slash follows it."""
        known, names = {"/": _Folder("/", "/")}, {}
        for url in files:
            names[url] = url
            if url[:1] == "/":
                folder = url[: url.rindex("/") + 1]
                if (name := (known.get(folder) or self._find(folder, known)).name) != folder:
                    names[url] = name + url[len(folder) :]
        return names

    def _find(self, folder: str, known: dict[str, _Folder], hops: int = 0) -> _Folder:
        below = []
        while folder not in known:
            start = folder.rindex("/", 0, -1) + 1
            below.append(folder[start:-1])
            folder = folder[:start]
        for step in reversed(below):
            above, folder = known[folder], f"{folder}{step}/"
            known[folder] = self._enter(above, step, known, hops)
        return known[folder]

    def _enter(self, above: _Folder, step: str, known: dict[str, _Folder], hops: int) -> _Folder:
        if step in ("", ".", ".."):
            return self._find(urls.as_folder(os.path.normpath(above.path + step)), known, hops)
        path, name = above.path + step, f"{above.name}{step}/"
        if not above.is_there:
            return _Folder(path + "/", name, False)
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode) and hops < MAX_HOPS:
                self.followed.add(above.name + step)
                return self._find(os.path.join(above.path, os.readlink(path), ""), known, hops + 1)
            first = self._by_inode.setdefault(
                (status.st_dev, status.st_ino), folder := _Folder(path + "/", name)
            )
            if first.path == folder.path:
                return first
            if os.path.samefile(first.path, path):  # inodes are used again
                return folder._replace(name=first.name)
        except OSError:  # it is still to be made, or nothing can pass through it
            return _Folder(path + "/", name, os.path.lexists(path))
        return folder
