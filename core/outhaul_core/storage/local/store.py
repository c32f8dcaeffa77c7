"""Local files as a `Store`. They keep bytes, permission bits and a date, but no headers, metadata or tags."""

import asyncio
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.digests import Digest
from outhaul_core.storage.local import drafts, syncs, uploads
from outhaul_core.storage.local.drafts import Draft
from outhaul_core.storage.local.errors import as_store_error, sorted_faults
from outhaul_core.storage.local.placer import THREADS, DraftPlacer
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
from outhaul_core.storage.s3.http import connection_limit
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
_SYNCED_ALONE_BYTES = 256 << 10  # the disk then works while the next are copied, and no batch waits for it


class FileSystemStore(Store):
    engine = "local"

    def __init__(self) -> None:
        # Enough to fill batches. Each may hold a file open, so they get a part of what S3 leaves.
        self.max_requests = max(1, connection_limit() // 2)
        # Apart, so that a look does not queue behind long copies.
        self._looks, self._threads = Threads(THREADS, "look", 1), Threads(THREADS, self.engine, 1)
        self._placer = DraftPlacer(self._threads)
        self._next_scans: dict[str, asyncio.Task[Sequence[str]]] = {}
        self._scanning = asyncio.Lock()

    async def check(self, url: str) -> None:
        """There is no bucket to ask, and folders are made as they are needed."""

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        walk = token if isinstance(token, Walk) else Walk(entries_under(prefix))
        return await self._looks.run(walk.page)

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        with sorted_faults(f"look at {url}"):
            status = await self._looks.run(status_of, url)
        if status is None or stat.S_ISDIR(status.st_mode):
            return None
        return ObjectInfo(entry_of(url, status), permissions=status.st_mode & 0o777)

    async def read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        """Of a link, this reads its text."""
        return await self._run(f"read {url}", _read, url, etag, offset, size)

    async def write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        return await self._publish(f"write {url}", Draft(url, expect), _write, data, properties)

    async def copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        draft, digest = Draft(target, expect), Digest(properties.checksum_algorithm)
        return await self._publish(f"copy {source} to {target}", draft, _copy, source, etag, digest)

    async def link(self, source: str, etag: str, target: str, expect: str, mode: str) -> Written:
        """Publish in publishDir's mode link, symlink, rellink or copyNoFollow, in one step."""
        draft = Draft(target, expect)
        return await self._publish(f"link {target} to {source}", draft, _link, source, etag, mode)

    async def open_upload(self, url: str, properties: Properties) -> Upload:
        return await self._run(f"write {url}", uploads.begin, url, properties.checksum_algorithm)

    async def write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart:
        return await self._run(f"write {upload.url}", uploads.write_part, upload, part, data)

    async def complete_upload(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        arguments = upload, parts, size, expect, properties.modified_ns
        try:
            return await self._run(f"write {upload.url}", uploads.complete, *arguments)
        except StoreError as error:
            await self._keep_earlier_try(upload.url, error)
            raise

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
        for each in self._looks, self._threads, self._placer:
            each.close()

    async def _scan(self, folder: str) -> Sequence[str]:
        async with self._scanning:
            del self._next_scans[folder]
            return await self._run(f"list {folder}", drafts.names_in, folder)

    async def _run(self, action: str, call: Callable[..., T], *arguments: Any) -> T:
        try:
            return await self._threads.run(call, *arguments)
        except OSError as error:
            raise as_store_error(action, error) from error

    async def _publish(
        self, action: str, draft: Draft, fill: Callable[..., str | None], *arguments: Any
    ) -> Written:
        try:
            return await self._placer.publish(draft, fill, *arguments)
        except StoreError as error:
            await self._keep_earlier_try(draft.target, error)
            raise
        except OSError as error:
            raise as_store_error(action, error) from error

    async def _keep_earlier_try(self, target: str, refusal: StoreError) -> None:
        """What is in the way may be taken for this very write, by a worker that died before its last sync."""
        if refusal.fault in (Fault.PRECONDITION, Fault.UPLOAD_GONE) and await self.stat(target):
            await self._run(f"sync {target}", syncs.sync_names, [target])


def _read(path: str, etag: str, offset: int, size: int) -> bytes:
    if stat.S_ISLNK((status := require_version(path, etag)).st_mode):
        data = os.readlink(os.fsencode(path))[offset : offset + size]
        require_version(path, etag)
    else:
        with open_version(path, etag, status) as descriptor:
            data = os.pread(descriptor, size, offset)
            while len(data) < size and (more := os.pread(descriptor, size - len(data), offset + len(data))):
                data += more
    if len(data) != size:
        raise StoreError(Fault.PERMANENT, "InvalidRange", f"{path} ends before byte {offset + size:,}")
    return data


def _write(draft: Draft, data: bytes, properties: Properties) -> str | None:
    digest = Digest(properties.checksum_algorithm)
    digest.update(data)
    drafts.require_expected(draft.target, status_of(draft.target), draft.expect)
    _write_all(writer := draft.create(), data)
    _finish(writer, len(data), properties.modified_ns)
    return digest.checksum()


def _copy(draft: Draft, source: str, etag: str, digest: Digest) -> str | None:
    status = require_file(source, etag)
    _require_room(draft, source)
    with open_version(source, etag, status) as reader:
        writer = draft.create(status.st_mode & 0o777)
        if copy_bytes(reader, writer, digest, _write_behind, status.st_size) != status.st_size:
            raise changed(source)
        _finish(writer, status.st_size, status.st_mtime_ns)
    return digest.checksum()


def _finish(writer: int, size: int, modified_ns: int | None) -> None:
    drafts.date(writer, modified_ns)
    if size > _SYNCED_ALONE_BYTES:
        os.fsync(writer)


def _write_all(writer: int, data: bytes) -> None:
    written = os.write(writer, data)
    while written < len(data):
        written += os.write(writer, memoryview(data)[written:])


def copy_bytes(
    reader: int,
    writer: int,
    digest: Digest,
    after_chunk: Callable[[int, int], None] = lambda *_: None,
    size: int | None = None,
) -> int:
    """Copy from one descriptor to the other, on one of a store's threads. Returns the number of bytes.

    A caller that knows the `size`, and would notice it grow, saves the reads that find the end.
    """
    copied = 0
    for count in _stretches(reader, writer, digest):
        copied += count
        if copied == size:
            break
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
        _write_all(writer, chunk)
        yield len(chunk)


def _link(draft: Draft, source: str, etag: str, mode: str) -> None:
    status, target = (require_file if mode == "link" else require_version)(source, etag), draft.target
    if mode == "copyNoFollow" and not stat.S_ISLNK(status.st_mode):
        _copy(draft, source, etag, Digest(None))
        return
    _require_room(draft, source)

    def make_symlink(path: str) -> None:
        folder = os.path.realpath(urls.folder(target))
        text = _link_text(source, folder, mode)
        # A staged input may lead to the very file that it would replace, and that may be the only copy.
        if os.path.realpath(os.path.join(folder, text)) == os.path.join(folder, urls.name(target)):
            raise _onto_itself(source, target)
        os.symlink(text, path)

    draft.create_link(partial(os.link, source, follow_symlinks=False) if mode == "link" else make_symlink)
    require_version(source, etag)


def _link_text(source: str, target_folder: str, mode: str) -> str:
    match mode:
        case "symlink":
            return source
        case "rellink":
            return os.path.relpath(source, target_folder)
        case "copyNoFollow":
            return os.readlink(source)
    raise ValueError(f"{mode!r} is not a mode that makes links")


def _require_room(draft: Draft, source: str) -> None:
    """A linked folder in the target can lead back to the source, which a move would go on to delete."""
    if (there := status_of(draft.target)) and are_one_file(source, draft.target):
        raise _onto_itself(source, draft.target)
    drafts.require_expected(draft.target, there, draft.expect)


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
