"""S3 through a Fusion mount, where s3://bucket/key is the file MOUNT/s3/bucket/key.

A mount uploads when it sees fit, makes no write conditional, keeps no headers and tags what it writes as
temporary. So the bytes go through it to a draft beside the target, and S3 does the rename: once S3 has the
whole draft, a conditional copy gives it the target's name and properties. A rename inside the mount could not
be told from an old target of the same size, and would show the target with a tag that makes it expire.
"""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.digests import Digest
from outhaul_core.storage.local import drafts
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.local.store import copy_bytes
from outhaul_core.storage.local.versions import changed, status_of
from outhaul_core.storage.store import (
    ABSENT,
    ANYTHING,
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
from outhaul_core.threads import Threads

_MD5 = re.compile(r"[0-9a-f]{32}")


class MountStore:
    engine = "fusion"

    def __init__(self, s3_store: Store, mount: str | os.PathLike[str], patience_s: float = 120) -> None:
        """`patience_s` is how long the mount may lag behind S3, or S3 behind the mount."""
        self.seeks = s3_store.seeks
        self.max_requests = min(s3_store.max_requests, 64)
        self._s3 = s3_store
        self._folder = os.path.join(os.path.abspath(mount), "s3", "")
        self._patience_s = patience_s
        self._threads = Threads(self.max_requests, self.engine)

    async def check(self, url: str) -> None:
        await self._require_mount()
        await self._s3.check(url)

    async def copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        await self._require_mount()
        draft = urls.folder(target) + drafts.new_name(target)
        if not await self._threads.run(self._are_paths, source, target, draft):
            return await self._s3.copy(source, etag, target, expect, properties)
        original = await self._require_source(source, etag)
        await self._require_target(target, expect)
        if properties.headers is None and properties.metadata is None:
            properties = replace(properties, headers=original.headers, metadata=original.metadata)
        try:
            arrived = await self._send(original, draft)
            await self._require_source(source, etag)
            written = await self._s3.copy(draft, arrived.etag, target, expect, properties)
        finally:
            # If this fails too, `open_uploads` still finds the draft.
            with suppress(StoreError):
                await self._discard(draft)
        return written._replace(source_version=original.version)

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        while True:
            entries, token = await self._s3.list(prefix, after, token)
            entries = [entry for entry in entries if not drafts.DRAFT_NAME.fullmatch(urls.name(entry.url))]
            if entries or token is None:
                return Page(entries, token)

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        """These include the drafts of copies that were killed."""
        uploads = [*await self._s3.open_uploads(url, since)]
        prefix = urls.folder(url) + drafts.name_prefix(url)
        if self.seeks and not urls.key_is_too_long(prefix):
            names = (urls.name(entry.url) for entry in (await self._s3.list(prefix)).entries)
            uploads += [Upload(url, name) for name in names if drafts.is_draft_of(url, name, since)]
        return uploads

    async def abort_upload(self, upload: Upload) -> None:
        if drafts.is_draft_of(upload.url, upload.id):
            await self._discard(urls.folder(upload.url) + upload.id)
        else:
            await self._s3.abort_upload(upload)

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        return await self._s3.stat(url, checksum)

    async def tags(self, url: str) -> Mapping[str, str]:
        return await self._s3.tags(url)

    async def read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        return await self._s3.read(url, etag, offset, size)

    async def write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        return await self._s3.write(url, data, expect, properties)

    async def open_upload(self, url: str, properties: Properties) -> Upload:
        return await self._s3.open_upload(url, properties)

    async def copy_part(self, upload: Upload, part: Part, source: str, etag: str) -> WrittenPart:
        return await self._s3.copy_part(upload, part, source, etag)

    async def write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart:
        return await self._s3.write_part(upload, part, data)

    async def complete_upload(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        return await self._s3.complete_upload(upload, parts, size, expect, properties)

    async def delete(self, entries: Sequence[Entry]) -> Mapping[str, StoreError]:
        return await self._s3.delete(entries)

    async def close(self) -> None:
        self._threads.close()
        await self._s3.close()

    async def _require_mount(self) -> None:
        if not await self._threads.run(os.path.isdir, self._folder):
            raise StoreError(
                Fault.UNREACHABLE,
                "NoMount",
                f"there is no Fusion mount at {self._folder}",
                "run the worker under Fusion, or use --engine auto",
            )

    async def _require_source(self, source: str, etag: str) -> ObjectInfo:
        if (info := await self._s3.stat(source)) is None:
            raise StoreError(Fault.MISSING, "NoSuchKey", f"there is no object {source}", "check the key")
        if info.entry.etag != etag:
            raise changed(source)
        return info

    async def _require_target(self, target: str, expect: str) -> None:
        if expect != ANYTHING:
            info = await self._s3.stat(target)
            if expect != (info.entry.etag if info else ABSENT):
                raise changed(target)

    async def _send(self, original: ObjectInfo, draft: str) -> Entry:
        """Copy through the mount, and wait for S3's word that the draft holds the source's bytes."""
        source = original.entry
        async for _ in self._until(f"the mount does not show {source.url}"):
            with sorted_faults(f"copy {source.url} through {self._folder}"):
                if await self._threads.run(self._copy_file, source, draft):
                    break
        async for _ in self._until(f"the mount has not uploaded its copy of {source.url}"):
            if (arrived := await self._s3.stat(draft)) and arrived.entry.size == source.size:
                break
        assert arrived
        if _etag_is_md5(original) and _etag_is_md5(arrived) and arrived.entry.etag != source.etag:
            raise _lagging(f"the mount holds other bytes than S3 for {source.url}")
        return arrived.entry

    async def _until(self, complaint: str) -> AsyncIterator[None]:
        deadline, wait_s = time.monotonic() + self._patience_s, 0.02
        while time.monotonic() < deadline:
            yield
            await asyncio.sleep(wait_s)
            wait_s = min(1.5 * wait_s, 2)
        raise _lagging(f"{complaint} after {self._patience_s:g} s")

    async def _discard(self, draft: str) -> None:
        if self._is_path(draft):
            with sorted_faults(f"remove {self._path(draft)}"):
                await self._threads.run(drafts.discard, self._path(draft))
        if info := await self._s3.stat(draft):
            for error in (await self._s3.delete([info.entry])).values():
                raise error

    def _copy_file(self, source: Entry, draft: str) -> bool:
        status = status_of(self._path(source.url))
        if status is None or status.st_size != source.size:
            return False
        os.makedirs(urls.folder(self._path(draft)), exist_ok=True)
        with open(self._path(source.url), "rb") as reader, open(self._path(draft), "wb") as writer:
            copied = copy_bytes(reader.fileno(), writer.fileno(), Digest(None))
            with drafts.where_supported():
                os.fsync(writer.fileno())
        return copied == source.size

    def _path(self, url: str) -> str:
        return self._folder + url.removeprefix("s3://")

    def _is_path(self, url: str) -> bool:
        segments = url.removeprefix("s3://").encode().split(b"/")
        return not urls.key_is_too_long(url) and all(
            segment not in (b"", b".", b"..") and len(segment) <= 255 and b"\0" not in segment
            for segment in segments
        )

    def _are_paths(self, *objects: str) -> bool:
        """False too where S3 has both `f` and `f/g`, of which a mount can show only one."""
        for url in objects:
            if not self._is_path(url) or os.path.isdir(self._path(url)):
                return False
            try:
                os.lstat(self._path(url))
            except OSError as error:
                if isinstance(error, NotADirectoryError):
                    return False
        return True


def _etag_is_md5(info: ObjectInfo) -> bool:
    return _MD5.fullmatch(info.entry.etag) is not None and info.sse in (None, "AES256")


def _lagging(message: str) -> StoreError:
    return StoreError(Fault.TRANSIENT, "MountLags", message, "check Fusion's log, or use --engine auto")
