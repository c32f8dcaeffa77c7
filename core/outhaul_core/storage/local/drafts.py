"""Drafts: temporary files beside their target, which take its place in one step."""

import errno
import hashlib
import os
import re
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from outhaul_core import urls
from outhaul_core.storage.local.versions import changed, etag_of, not_a_file, status_of
from outhaul_core.storage.store import ABSENT, ANYTHING

# A digest of the target's name, which may itself be too long to extend; the epoch millisecond; a random part.
DRAFT_NAME = re.compile(r"\.outhaul-([0-9a-f]{16})-([0-9a-f]{12})-[0-9a-f]{12}\.tmp")
_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.ENOLCK)


def name_prefix(target: str) -> str:
    """How the name of every draft of `target` begins."""
    return f".outhaul-{_digest(target)}-"


def new_name(target: str) -> str:
    return f"{name_prefix(target)}{time.time_ns() // 10**6:012x}-{secrets.token_hex(6)}.tmp"


def is_draft_of(target: str, name: str, since: float = 0) -> bool:
    found = DRAFT_NAME.fullmatch(name)
    return found is not None and found[1] == _digest(target) and int(found[2], 16) + 1 >= since * 1000


def names_in(folder: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as found:
        return [each.name for each in found if DRAFT_NAME.fullmatch(each.name)]
    return []


def prepare(target: str, expect: str) -> str:
    """The path for a new draft, once its folder exists and nothing forbids the write."""
    _require_expected(target, expect)
    make_folder(folder := urls.folder(target))
    return folder + new_name(target)


def make_folder(folder: str) -> None:
    """With those above it. `os.makedirs` calls itself for each, and so fails in a deep tree."""
    absent = []
    while not os.path.isdir(folder):
        absent.append(folder.rstrip("/"))
        folder = os.path.dirname(absent[-1])
    for path in reversed(absent):
        with suppress(FileExistsError):
            os.mkdir(path)
        if not os.path.isdir(path):
            raise OSError(errno.ENOTDIR, "a file or a broken link is where a folder above it should be")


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


def seal(descriptor: int, modified_ns: int | None) -> None:
    """Date a draft, and get its bytes onto the disk."""
    # The kernel's file clock is coarse and inodes are reused, so two quick writes could share an ETag.
    now_ns = time.time_ns()
    with where_supported():
        os.utime(descriptor, ns=(now_ns, now_ns if modified_ns is None else modified_ns))
    os.fsync(descriptor)


def place(draft: str, target: str, expect: str) -> str:
    """Give `draft` the target's name, and return its ETag. The caller discards the old name."""
    etag = etag_of(os.lstat(draft))
    if expect != ABSENT or not _link_if_absent(draft, target):
        _require_expected(target, expect)
        os.replace(draft, target)
    # A move deletes the source next, so the name must outlast a power cut. A drop folder cannot be opened.
    with where_supported(), suppress(PermissionError):
        folder = os.open(urls.folder(target), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return etag


@contextmanager
def where_supported() -> Iterator[None]:
    """Pass over a call that this file system does not offer, as FAT, SMB and many FUSE mounts do not."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def _link_if_absent(draft: str, target: str) -> bool:
    """Unlike a rename, a link never replaces. False where there are no hard links."""
    try:
        with where_supported():
            os.link(draft, target, follow_symlinks=False)
            return True
    except FileExistsError:
        raise changed(target) from None
    return False


def _require_expected(target: str, expect: str) -> None:
    status = status_of(target)
    if target.endswith("/") or (status and stat.S_ISDIR(status.st_mode)):
        raise OSError(errno.EISDIR, "the target is a folder")
    if status and not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
        raise not_a_file(target)
    if expect not in (ANYTHING, etag_of(status) if status else ABSENT):
        raise changed(target)


def _digest(target: str) -> str:
    return hashlib.sha256(os.fsencode(urls.name(target))).hexdigest()[:16]
