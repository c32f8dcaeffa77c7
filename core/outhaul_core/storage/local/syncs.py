"""Getting bytes and names onto the disk, so that they outlast a power cut."""

import errno
import fcntl
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

# With fewer, or with more of anyone's data waiting for a disk, a sync of each is the shorter wait.
LEAST_FOR_WHOLE_SYNC = 8
MOST_UNWRITTEN_BYTES = 64 << 20
# ext4, XFS and Btrfs, as statfs names them. A sync of all of a FUSE mount never reaches its server.
_SYNCED_WHOLE = (0xEF53, 0x58465342, 0x9123683E)
_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.ENOLCK)


@contextmanager
def where_supported() -> Iterator[None]:
    """Pass over a call that this file system does not offer, as FAT, SMB and many FUSE mounts do not."""
    try:
        yield
    except OSError as error:
        if not is_unsupported(error):
            raise


def is_unsupported(error: OSError) -> bool:
    return error.errno in _UNSUPPORTED


def flush(descriptor: int) -> None:
    """Sync a file, and empty the drive's own cache of it and of all that was synced before it."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # whose fsync stops at that cache
        with where_supported():
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_whole(descriptor: int) -> bool:
    """Sync all of a file's file system, unless that may be slow or is not to be trusted. `flush` must follow.

    It raises for any write there that has failed since the descriptor was opened.
    """
    if not (syncfs := _syncfs()) or _unwritten_bytes() > MOST_UNWRITTEN_BYTES:
        return False
    with where_supported():
        return syncfs(descriptor)
    return False


def sync_folder(folder: str, sync: Callable[[int], bool | None]) -> bool | None:
    """False if it cannot be done, as for a drop folder, which cannot be opened."""
    with where_supported(), suppress(PermissionError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            return sync(descriptor)
        finally:
            os.close(descriptor)
    return False


def folders_above(paths: Iterable[str]) -> list[str]:
    """All that hold a name on the way to these. Any may be new, and its maker may not have synced it yet."""
    folders: dict[str, None] = {}
    for path in paths:
        while path != "/" and (path := path.rpartition("/")[0] or "/") not in folders:
            folders[path] = None
    return [*folders]


def sync_names(paths: Iterable[str]) -> None:
    """One folder after another, for a caller that is in no hurry."""
    for number, folder in reversed([*enumerate(folders_above(paths))]):
        sync_folder(folder, os.fsync if number else flush)


def _unwritten_bytes() -> float:
    with suppress(OSError), open("/proc/meminfo", "rb", buffering=0) as file:
        if found := re.findall(rb"\n(?:Dirty|Writeback): *(\d+) kB", file.read(1 << 14)):
            return 1024 * sum(map(int, found))
    return float("inf")


@functools.cache
def _syncfs() -> Callable[[int], bool] | None:
    """Python has no such call. Before Linux 5.8 it did not tell of a write that had failed."""
    if sys.platform != "linux" or [*map(int, re.findall(r"\d+", os.uname().release)[:2])] < [5, 8]:
        return None
    try:
        import ctypes
    except ImportError:
        return None
    libc = ctypes.CDLL(None, use_errno=True)

    def syncfs(descriptor: int) -> bool:
        facts = (ctypes.c_uint32 * 64)()  # a struct statfs, which begins with the kind
        if libc.fstatfs(descriptor, facts) or facts[0] not in _SYNCED_WHOLE:
            return False
        if libc.syncfs(descriptor):
            raise OSError(number := ctypes.get_errno(), os.strerror(number))
        return True

    return syncfs
