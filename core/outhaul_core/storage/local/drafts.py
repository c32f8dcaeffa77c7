"""Drafts: temporary files beside their target, which take its place in one step."""

import errno
import hashlib
import itertools
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from outhaul_core import urls
from outhaul_core.storage.local import syncs
from outhaul_core.storage.local.syncs import where_supported as where_supported
from outhaul_core.storage.local.versions import changed, etag_of, not_a_file, status_of
from outhaul_core.storage.store import ABSENT, ANYTHING

T = TypeVar("T")

# A digest of the target's name, which may itself be too long to extend; the epoch millisecond; a random part.
DRAFT_NAME = re.compile(r"\.outhaul-([0-9a-f]{16})-([0-9a-f]{12})-[0-9a-f]{12}\.tmp")
_NO_FOLDER = "a file or a broken link is where a folder above it should be"
_numbers = itertools.count()


class Draft:
    """One that is made whole in a single call, by `create` or `create_link`, and left to a `DraftPlacer`."""

    __slots__ = ("descriptor", "device", "expect", "is_whole", "number", "path", "target")

    def __init__(self, target: str, expect: str) -> None:
        self.target, self.expect = target, expect
        self.path = ""
        self.descriptor: int | None = None  # open until it is synced, or a failed write may go unheard
        self.device = self.number = 0
        self.is_whole = False

    def create(self, mode: int | None = None) -> int:
        """Its descriptor. Without a `mode`, the umask decides."""
        flags, bits = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else mode
        self.descriptor = descriptor = self._make(lambda path: os.open(path, flags, bits))
        self.number = next(_numbers)
        status = os.fstat(descriptor)
        self.device = status.st_dev
        if mode is not None and mode != status.st_mode & 0o777:
            with where_supported():
                os.fchmod(descriptor, mode)
        return descriptor

    def create_link(self, make: Callable[[str], None]) -> None:
        self._make(make)
        self.device = os.lstat(self.path).st_dev

    def sync(self, how: Callable[[int], T]) -> T:
        assert self.descriptor is not None
        return how(self.descriptor)

    def take_place(self) -> str:
        """The target's ETag."""
        try:
            self._close()
            return _rename(self.path, self.target, self.expect)
        finally:
            self.discard()

    def discard(self) -> None:
        try:
            self._close()
        finally:
            if self.path:
                discard(self.path)

    def _close(self) -> None:
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _make(self, make: Callable[[str], T]) -> T:
        folder = urls.folder(self.target)
        self.path = folder + new_name(self.target)
        try:
            return make(self.path)
        except (FileNotFoundError, NotADirectoryError):
            make_folder(folder)
            return make(self.path)


def name_prefix(target: str) -> str:
    """How the name of every draft of `target` begins."""
    return f".outhaul-{_digest(target)}-"


def new_name(target: str) -> str:
    return f"{name_prefix(target)}{time.time_ns() // 10**6:012x}-{os.urandom(6).hex()}.tmp"


def is_draft_of(target: str, name: str, since: float = 0) -> bool:
    found = DRAFT_NAME.fullmatch(name)
    return found is not None and found[1] == _digest(target) and int(found[2], 16) + 1 >= since * 1000


def names_in(folder: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as found:
        return [each.name for each in found if DRAFT_NAME.fullmatch(each.name)]
    return []


def by_name_prefix(folder: str) -> dict[str, list[str]]:
    """The names of the drafts in a folder, by their `name_prefix`."""
    found: dict[str, list[str]] = {}
    for name in names_in(folder):
        found.setdefault(name.rsplit("-", 2)[0] + "-", []).append(name)
    return found


def prepare(target: str, expect: str) -> str:
    """The path for a new draft, once its folder exists and nothing forbids the write."""
    require_expected(target, status_of(target), expect)
    make_folder(folder := urls.folder(target))
    return folder + new_name(target)


def make_folder(folder: str) -> None:
    """With those above it. `os.makedirs` calls itself for each, and so fails in a deep tree."""
    path, absent = folder.rstrip("/") or "/", []
    while True:
        try:
            _make_one_folder(path)
            break
        except FileNotFoundError:
            absent.append(path)
            path = os.path.dirname(path)
    for path in reversed(absent):
        _make_one_folder(path)


def _make_one_folder(path: str) -> None:
    try:
        os.mkdir(path)
    except OSError as error:
        if error.errno != errno.ENOENT and os.path.isdir(path):
            return
        if error.errno in (errno.EEXIST, errno.ENOTDIR):
            raise OSError(errno.ENOTDIR, _NO_FOLDER) from None
        raise


@contextmanager
def drafting(target: str, expect: str) -> Iterator[str]:
    """A path for a draft, which is gone after the block, whatever happens in it."""
    draft = prepare(target, expect)
    try:
        yield draft
    finally:
        discard(draft)


def discard(draft: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(draft)


def date(descriptor: int, modified_ns: int | None) -> None:
    # The kernel's file clock is coarse and inodes are reused, so two quick writes could share an ETag.
    now_ns = time.time_ns()
    try:
        os.utime(descriptor, ns=(now_ns, now_ns if modified_ns is None else modified_ns))
    except OSError as error:
        if not syncs.is_unsupported(error):
            raise


def seal(descriptor: int, modified_ns: int | None) -> None:
    """Date a draft that no `DraftPlacer` will take, and get its bytes onto the disk."""
    date(descriptor, modified_ns)
    syncs.flush(descriptor)


def place(draft: str, target: str, expect: str) -> str:
    """Give a sealed draft the target's name for good. Returns its ETag. The caller discards the old name."""
    etag = _rename(draft, target, expect)
    syncs.sync_names([target])
    return etag


def _rename(draft: str, target: str, expect: str) -> str:
    etag = etag_of(os.lstat(draft))
    if expect != ABSENT or not _link_if_absent(draft, target):
        require_expected(target, status_of(target), expect)
        os.replace(draft, target)
    return etag


def _link_if_absent(draft: str, target: str) -> bool:
    """Unlike a rename, a link never replaces. False where there are no hard links."""
    try:
        os.link(draft, target, follow_symlinks=False)
    except FileExistsError:
        raise changed(target) from None
    except OSError as error:
        if syncs.is_unsupported(error):
            return False
        raise
    return True


def require_expected(target: str, status: os.stat_result | None, expect: str) -> None:
    """Raises unless what is at `target`, by its `status`, may be replaced."""
    if target.endswith("/") or (status and stat.S_ISDIR(status.st_mode)):
        raise OSError(errno.EISDIR, "the target is a folder")
    if status and not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
        raise not_a_file(target)
    if expect not in (ANYTHING, etag_of(status) if status else ABSENT):
        raise changed(target)


def _digest(target: str) -> str:
    return hashlib.sha256(os.fsencode(urls.name(target))).hexdigest()[:16]
