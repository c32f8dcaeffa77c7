"""A local file written in parts: one draft, which any process fills at the parts' offsets."""

import errno
import fcntl
import os
import stat
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO
from weakref import WeakValueDictionary

from outhaul_core import urls
from outhaul_core.storage.bodies import Chunk
from outhaul_core.storage.digests import Digest
from outhaul_core.storage.local import drafts, syncs
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.local.versions import status_of
from outhaul_core.storage.store import ANYTHING, Part, Upload, Written, WrittenPart, upload_gone
from outhaul_core.threads import checkpoint

_WRITE_BEHIND_BYTES = 2 << 20
# By draft. The kernel lets one thread write to a file at a time, and has the others spin.
_turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()


def begin(url: str, checksum_algorithm: str | None) -> Upload:
    draft = drafts.prepare(url, ANYTHING)
    open(draft, "xb").close()
    return Upload(url, urls.name(draft), checksum_algorithm)


def write_part(upload: Upload, part: Part, data: bytes) -> WrittenPart:
    written = part._replace(size=len(data))
    fill(upload, written, [data])
    return filled(written)


def fill(upload: Upload, part: Part, chunks: Iterable[Chunk]) -> None:
    """The lock is given up between chunks, so that a worker which hangs on the network holds nobody up."""
    with sorted_faults(f"write {upload.url}"), _opened(upload, fcntl.LOCK_UN) as file:
        behind = offset = file.seek(part.offset)
        turn = _turns.setdefault(upload.id, threading.Lock())
        for chunk in chunks:
            with turn:
                _lock(upload, file, fcntl.LOCK_SH)
                offset += file.write(chunk)
                file.flush()
                with syncs.where_supported():
                    fcntl.flock(file, fcntl.LOCK_UN)
            if offset - behind >= _WRITE_BEHIND_BYTES:
                _write_behind(file, part.offset, behind := offset)
        syncs.flush(file.fileno())  # the part is about to be recorded as done
        _write_behind(file, part.offset, offset)


def filled(part: Part) -> WrittenPart:
    return WrittenPart(part.number, f"{part.offset}+{part.size}")


def complete(
    upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, modified_ns: int | None
) -> Written:
    digest = Digest(upload.checksum_algorithm)
    with _opened(upload, fcntl.LOCK_EX) as file:
        # A part that was never written would read as zeros, so the size alone proves nothing.
        if not _cover(parts, size) or os.fstat(file.fileno()).st_size != size:
            raise upload_gone(upload, f"does not hold all its {size:,} bytes")
        while digest.algorithm and (chunk := file.read(1 << 20)):
            checkpoint()
            digest.update(chunk)
        drafts.seal(file.fileno(), modified_ns)
        etag = drafts.place(_draft(upload), upload.url, expect)
        abort(upload)
    return Written(etag, checksum=digest.checksum())


def abort(upload: Upload) -> None:
    if drafts.is_draft_of(upload.url, upload.id):
        drafts.discard(_draft(upload))


def _write_behind(file: BinaryIO, start: int, end: int) -> None:
    """Starts the disk on these bytes without waiting, and frees the pages that it has written for reuse."""
    if hasattr(os, "posix_fadvise"):
        with syncs.where_supported():
            os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def _cover(parts: Sequence[WrittenPart], size: int) -> bool:
    end = 0
    for part in sorted(parts):
        offset, _, length = part.etag.partition("+")
        if offset != str(end) or not length.isdecimal():
            return False
        end += int(length)
    return end == size


def _draft(upload: Upload) -> str:
    # An id comes over the wire. Only a draft's bare name, made for this very target, is ever opened.
    if not drafts.is_draft_of(upload.url, upload.id):
        raise upload_gone(upload, "has an id that outhaul did not give it")
    return urls.folder(upload.url) + upload.id


@contextmanager
def _opened(upload: Upload, lock: int) -> Iterator[BinaryIO]:
    draft = _draft(upload)
    try:
        descriptor = os.open(draft, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise upload_gone(upload, "is gone") from None
        raise
    with open(descriptor, "r+b") as file:
        _lock(upload, file, lock)
        yield file


def _lock(upload: Upload, file: BinaryIO, lock: int) -> None:
    """So that a late, repeated part cannot touch the draft once it has become the target."""
    with syncs.where_supported():
        fcntl.flock(file, lock)
    status = status_of(urls.folder(upload.url) + upload.id)
    if status is None or not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        raise upload_gone(upload, "is gone")
