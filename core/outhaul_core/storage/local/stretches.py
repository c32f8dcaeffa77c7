"""Stretches of files as bodies: of a source, and of a spool."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from outhaul_core.errors import StoreError
from outhaul_core.storage.bodies import CHUNK_BYTES, Body, Chunk
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.local.versions import changed, open_version


def of_file(path: str, etag: str, offset: int, size: int) -> Body:
    return Body(size, partial(_chunks_of_file, path, etag, offset, size))


def _chunks_of_file(path: str, etag: str, offset: int, size: int) -> Iterator[Chunk]:
    chunk = memoryview(bytearray(min(size, CHUNK_BYTES)))
    with (
        sorted_faults(f"read {path}"),
        open_version(path, etag) as descriptor,
        open(descriptor, "rb", closefd=False) as file,
    ):
        file.seek(offset)
        while size:
            chunk = chunk[:size]
            if file.readinto(chunk) != len(chunk):
                raise changed(path)
            if size := size - len(chunk):
                yield chunk
    # Only now is the file known not to have changed, and no store keeps a body that lacks its end.
    yield chunk


class Spool:
    """Keeps bytes between a read and a write, since their digest must leave before they do."""

    def __init__(self, size: int, is_in_memory: bool) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._file = _nameless_file(is_in_memory)

    @property
    def body(self) -> Body:
        return Body(self._size, self._chunks)

    def fill(self, chunks: Iterable[Chunk]) -> None:
        offset = 0
        for chunk in chunks:
            with self._at(offset) as file:
                offset += file.write(chunk)
                file.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a write that failed has said so already
            self._file.close()

    def _chunks(self) -> Iterator[Chunk]:
        for offset in range(0, self._size, CHUNK_BYTES):
            with self._at(offset) as file:
                chunk = file.read(CHUNK_BYTES)
            yield chunk

    @contextlib.contextmanager
    def _at(self, offset: int) -> Iterator[IO[bytes]]:
        with self._lock, _spooling():
            self._file.seek(offset)
            yield self._file


def _nameless_file(is_in_memory: bool) -> IO[bytes]:
    with _spooling():
        if is_in_memory and hasattr(os, "memfd_create"):
            return open(os.memfd_create("outhaul-spool"), "r+b")
        return tempfile.TemporaryFile(prefix="outhaul-")


@contextlib.contextmanager
def _spooling() -> Iterator[None]:
    try:
        with sorted_faults("keep the bytes in a temporary file"):
            yield
    except StoreError as error:
        raise StoreError(error.fault, error.code, error.message, "set TMPDIR to a folder with room") from None
