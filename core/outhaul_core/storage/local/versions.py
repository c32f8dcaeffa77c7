"""Telling one version of a local file from the next, and reading only the version that was named."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.store import Entry


def etag_of(status: os.stat_result) -> str:
    # No device number, which differs between the machines that share a mount; no ctime, which a link moves.
    return f"{status.st_ino:x}.{status.st_size:x}.{status.st_mtime_ns:x}"


def entry_of(path: str, status: os.stat_result) -> Entry:
    """Its date is the change time, which `cp -p`, `mv` and `touch` cannot set back."""
    is_link = stat.S_ISLNK(status.st_mode)
    trouble = "" if is_link or stat.S_ISREG(status.st_mode) else str(not_a_file(path))
    return Entry(path, status.st_size, etag_of(status), date_of(status.st_ctime_ns), is_link, trouble)


def content_date(entry: Entry) -> str:
    """When its bytes were last written, by its own word. A local ETag ends in that."""
    return date_of(int(entry.etag.rpartition(".")[2], 16)) if entry.url[0] == "/" else entry.modified


def date_of(epoch_ns: int) -> str:
    seconds, nanoseconds = divmod(epoch_ns, 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{nanoseconds:09}Z"


def status_of(path: str) -> os.stat_result | None:
    """The status of `path` itself, not of what it leads to; None if it is surely not there."""
    try:
        return os.lstat(path)
    except OSError as error:
        too_long = error.errno == errno.ENAMETOOLONG and max(map(len, os.fsencode(path).split(b"/"))) > 255
        if too_long or error.errno in (errno.ENOENT, errno.ENOTDIR):
            return None
        raise


def require_version(path: str, etag: str) -> os.stat_result:
    """The status of a file or a link that still has `etag`."""
    status = status_of(path)
    if status is None or stat.S_ISDIR(status.st_mode):
        raise StoreError(Fault.MISSING, "ENOENT", f"there is no file {path}", "check the path")
    if etag_of(status) != etag:
        raise changed(path)
    if not stat.S_ISLNK(status.st_mode) and not stat.S_ISREG(status.st_mode):
        raise not_a_file(path)
    return status


def require_file(path: str, etag: str) -> os.stat_result:
    status = require_version(path, etag)
    if stat.S_ISLNK(status.st_mode):
        raise StoreError(Fault.PERMANENT, "IsALink", f"{path} is a link", "name the file that it leads to")
    return status


@contextmanager
def open_version(path: str, etag: str, status: os.stat_result | None = None) -> Iterator[int]:
    """A descriptor on a plain file that has `etag` both before the block and after it.

    A caller that has just had its `status` from `require_file` saves a look.
    """
    if status is None:
        require_file(path, etag)
    # Should a pipe take the file's place just now, O_NONBLOCK keeps this from waiting for a writer.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if etag_of(os.fstat(descriptor)) != etag:
            raise changed(path)
        yield descriptor
        if etag_of(os.fstat(descriptor)) != etag:
            raise changed(path)
    finally:
        os.close(descriptor)


def changed(path: str) -> StoreError:
    return StoreError(
        Fault.PRECONDITION,
        "PreconditionFailed",
        f"{path} is not as it was when it was planned",
        "publish again once nothing else writes to it",
    )


def not_a_file(path: str) -> StoreError:
    message = f"{path} is a pipe, a socket or a device, not a file"
    return StoreError(Fault.PERMANENT, "NotAFile", message, "exclude it")


def are_one_file(one: str, other: str) -> bool:
    """Whether deleting one would delete the other, through a linked folder, a bind mount or folded case."""
    first, second = status_of(one), status_of(other)
    if first is None or second is None or not os.path.samestat(first, second):
        return False
    (folder, name), (other_folder, other_name) = os.path.split(one), os.path.split(other)
    return first.st_nlink == 1 or (name == other_name and os.path.samefile(folder, other_folder))
