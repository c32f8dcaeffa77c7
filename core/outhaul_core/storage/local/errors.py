"""What the operating system's errors mean for a transfer."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from outhaul_core.errors import Fault, StoreError

_PERMISSIONS = Fault.DENIED, "check the permissions of the file and of the folders above it"
_FULL = Fault.PERMANENT, "free some space, or raise the quota"
_TOO_MANY_OPEN = Fault.THROTTLED, "raise the limit with ulimit -n"
_TRANSIENT = Fault.TRANSIENT, "check the disk or the mount"
_MEANINGS = {
    errno.EACCES: _PERMISSIONS,
    errno.EPERM: _PERMISSIONS,
    errno.EROFS: (Fault.DENIED, "mount it for writing, or choose another place"),
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EMFILE: _TOO_MANY_OPEN,
    errno.ENFILE: _TOO_MANY_OPEN,
    errno.EAGAIN: _TRANSIENT,
    errno.EIO: _TRANSIENT,
    errno.ENOMEM: _TRANSIENT,
    errno.ESTALE: _TRANSIENT,
    errno.ETIMEDOUT: _TRANSIENT,
    # A missing source is told apart earlier: here a temporary file or a folder was removed under us.
    errno.ENOENT: (Fault.TRANSIENT, "something else is removing files there"),
    errno.ENOTCONN: (Fault.UNREACHABLE, "the mount has gone: mount it again"),
    errno.EISDIR: (Fault.PERMANENT, "a folder is in the file's place: move it away, or choose another name"),
    errno.ENOTDIR: (Fault.PERMANENT, "a file is in a folder's place: move it away, or choose another name"),
    errno.ENAMETOOLONG: (Fault.PERMANENT, "shorten it: most file systems allow 255 bytes between slashes"),
    errno.EXDEV: (Fault.PERMANENT, "a hard link cannot cross file systems: use --mode copy or symlink"),
}


@contextmanager
def sorted_faults(action: str) -> Iterator[None]:
    """Raise any `OSError` as a `StoreError`. `action` completes the words "cannot ..."."""
    try:
        yield
    except OSError as error:
        raise as_store_error(action, error) from error
    except UnicodeEncodeError as error:
        cause = f"cannot {action}: this locale's {error.encoding} cannot spell the name"
        raise StoreError(Fault.PERMANENT, "EILSEQ", cause, "set PYTHONUTF8=1") from error


def as_store_error(action: str, error: OSError) -> StoreError:
    number = error.errno or 0
    fault, hint = _MEANINGS.get(number, (Fault.PERMANENT, ""))
    code = errno.errorcode.get(number, "OSError")
    cause = (error.strerror or str(error)).lower()
    return StoreError(fault, code, f"cannot {action}: {cause} ({code})", hint)
