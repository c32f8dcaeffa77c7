"""Local files as a `Store`. They keep bytes, permission bits and a date, but no headers, metadata or tags."""

import asyncio
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.digests import Digest
from outhaul_core.storage.local import drafts, uploads
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.local.versions import (
    are_one_file,
    changed,
    entry_of,
    etag_of,
    open_version,
    require_file,
    require_version,
    status_of,
)
from outhaul_core.storage.local.walk import Walk, entries_under
from outhaul_core.storage.store import (
    Entry,
    ObjectInfo,
    Page,
    Part,
    Properties,
    Store,
    Upload,
    Written,
    WrittenPart,
)
from outhaul_core.threads import Threads, checkpoint

T = TypeVar("T")

# How much is copied between two checks of whether the caller has given up.
_KERNEL_CHUNK_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 20
_CHUNKS_TO_A_SYNC = 8


class FileSystemStore(Store):
    engine = "local"
    max_requests = 32

    def __init__(self) -> None:
        self._threads = Threads(self.max_requests, self.engine)
        self._next_scans: dict[str, asyncio.Task[Sequence[str]]] = {}
        self._scanning = asyncio.Lock()

    async def check(self, url: str) -> None:
        """There is no bucket to ask, and folders are made as they are needed."""

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        walk = token if isinstance(token, Walk) else Walk(entries_under(prefix))
        return await self._threads.run(walk.page)

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        status = await self._run(f"look at {url}", status_of, url)
        return ObjectInfo(entry_of(url, status)) if status and not stat.S_ISDIR(status.st_mode) else None

    async def read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        """Of a link, this reads its text."""
        return await self._run(f"read {url}", _read, url, etag, offset, size)

    async def write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        return await self._run(f"write {url}", _write, url, data, expect, properties)

    async def copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        digest = Digest(properties.checksum_algorithm)
        return await self._run(f"copy {source} to {target}", _copy, source, etag, target, expect, digest)

    async def link(self, source: str, etag: str, target: str, expect: str, mode: str) -> Written:
        """Publish in publishDir's mode link, symlink, rellink or copyNoFollow, in one step."""
        return await self._run(f"link {target} to {source}", _link, source, etag, target, expect, mode)

    async def open_upload(self, url: str, properties: Properties) -> Upload:
        algorithm = Digest(properties.checksum_algorithm).algorithm
        return await self._run(f"write {url}", uploads.begin, url, algorithm)

    async def write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart:
        return await self._run(f"write {upload.url}", uploads.write_part, upload, part, data)

    async def complete_upload(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        return await self._run(
            f"write {upload.url}", uploads.complete, upload, parts, size, expect, properties.modified_ns
        )

    async def abort_upload(self, upload: Upload) -> None:
        await self._run(f"discard the upload to {upload.url}", uploads.abort, upload)

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        """These include what a killed `write`, `copy` or `link` left behind."""
        # A resume asks about many files of one folder at once: they share the next reading of it.
        folder = urls.folder(url)
        if folder not in self._next_scans:
            self._next_scans[folder] = asyncio.create_task(self._scan(folder))
        names = await asyncio.shield(self._next_scans[folder])
        return [Upload(url, name) for name in names if drafts.is_draft_of(url, name, since)]

    async def delete(self, entries: Sequence[Entry]) -> Mapping[str, StoreError]:
        return await self._threads.run(_delete, entries)

    async def close(self) -> None:
        self._threads.close()

    async def _scan(self, folder: str) -> Sequence[str]:
        async with self._scanning:
            del self._next_scans[folder]
            return await self._run(f"list {folder}", drafts.names_in, folder)

    async def _run(self, action: str, call: Callable[..., T], *arguments: Any) -> T:
        with sorted_faults(action):
            return await self._threads.run(call, *arguments)


def _read(path: str, etag: str, offset: int, size: int) -> bytes:
    if stat.S_ISLNK(require_version(path, etag).st_mode):
        data = os.readlink(os.fsencode(path))[offset : offset + size]
        require_version(path, etag)
    else:
        with open_version(path, etag) as descriptor, open(descriptor, "rb", closefd=False) as file:
            file.seek(offset)
            data = file.read(size)
    if len(data) != size:
        raise StoreError(Fault.PERMANENT, "InvalidRange", f"{path} ends before byte {offset + size:,}")
    return data


def _write(target: str, data: bytes, expect: str, properties: Properties) -> Written:
    digest = Digest(properties.checksum_algorithm)
    digest.update(data)
    with drafts.drafting(target, expect) as draft:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            drafts.seal(file.fileno(), properties.modified_ns)
        checkpoint()
        return Written(drafts.place(draft, target, expect), checksum=digest.checksum())


def _copy(source: str, etag: str, target: str, expect: str, digest: Digest) -> Written:
    status = require_file(source, etag)
    _refuse_same_file(source, target)
    with drafts.drafting(target, expect) as draft:
        with open_version(source, etag) as reader, open(draft, "xb", buffering=0) as file:
            with drafts.where_supported():
                os.fchmod(file.fileno(), status.st_mode & 0o777)
            if copy_bytes(reader, file.fileno(), digest, _write_behind) != status.st_size:
                raise changed(source)
            drafts.seal(file.fileno(), status.st_mtime_ns)
        checkpoint()
        return Written(drafts.place(draft, target, expect), checksum=digest.checksum())


def copy_bytes(
    reader: int, writer: int, digest: Digest, after_chunk: Callable[[int, int], None] = lambda *_: None
) -> int:
    """Copy from one descriptor to the other, on one of a store's threads. Returns the number of bytes."""
    copied = 0
    for count in _stretches(reader, writer, digest):
        copied += count
        if copied % _KERNEL_CHUNK_BYTES < count:
            after_chunk(writer, copied // _KERNEL_CHUNK_BYTES)
        checkpoint()
    return copied


def _write_behind(writer: int, chunks: int) -> None:
    """Keep the disk close behind the copy, since one sync of gigabytes at the end would look like a stall."""
    if chunks % _CHUNKS_TO_A_SYNC == 0:
        os.fsync(writer)
    elif hasattr(os, "posix_fadvise"):
        os.posix_fadvise(writer, 0, 0, os.POSIX_FADV_DONTNEED)  # starts the writing, and does not wait


def _stretches(reader: int, writer: int, digest: Digest) -> Iterator[int]:
    if not digest.algorithm and hasattr(os, "copy_file_range"):
        # Reflinks and NFS's server-side copy, where on offer. The next loop goes on where this stops.
        with suppress(OSError):
            while count := os.copy_file_range(reader, writer, _KERNEL_CHUNK_BYTES):
                yield count
    while chunk := os.read(reader, _BUFFER_BYTES):
        digest.update(chunk)
        count = len(chunk)
        while chunk:
            chunk = chunk[os.write(writer, chunk) :]
        yield count


def _link(source: str, etag: str, target: str, expect: str, mode: str) -> Written:
    status = (require_file if mode == "link" else require_version)(source, etag)
    if mode == "copyNoFollow" and not stat.S_ISLNK(status.st_mode):
        return _copy(source, etag, target, expect, Digest(None))
    _refuse_same_file(source, target)
    with drafts.drafting(target, expect) as draft:
        if mode == "link":
            os.link(source, draft, follow_symlinks=False)
        else:
            folder = os.path.realpath(urls.folder(target))
            text = _link_text(source, folder, mode)
            # A staged input may lead to the very file that it would replace, and that may be the only copy.
            if os.path.realpath(os.path.join(folder, text)) == os.path.join(folder, urls.name(target)):
                raise _onto_itself(source, target)
            os.symlink(text, draft)
        require_version(source, etag)
        checkpoint()
        return Written(drafts.place(draft, target, expect))


def _link_text(source: str, target_folder: str, mode: str) -> str:
    match mode:
        case "symlink":
            return source
        case "rellink":
            return os.path.relpath(source, target_folder)
        case "copyNoFollow":
            return os.readlink(source)
    raise ValueError(f"{mode!r} is not a mode that makes links")


def _refuse_same_file(source: str, target: str) -> None:
    """A linked folder in the target can lead back to the source, which a move would go on to delete."""
    if are_one_file(source, target):
        raise _onto_itself(source, target)


def _onto_itself(source: str, target: str) -> StoreError:
    return StoreError(
        Fault.PERMANENT,
        "SameFile",
        f"{source} and {target} are one file, reached through a link",
        "remove the link, or choose another target",
    )


def _delete(entries: Sequence[Entry]) -> dict[str, StoreError]:
    staying = {}
    for entry in entries:
        checkpoint()
        try:
            with sorted_faults(f"delete {entry.url}"), suppress(FileNotFoundError):
                if status := status_of(entry.url):
                    if etag_of(status) != entry.etag:
                        raise changed(entry.url)
                    os.unlink(entry.url)
        except StoreError as error:
            staying[entry.url] = error
    return staying
