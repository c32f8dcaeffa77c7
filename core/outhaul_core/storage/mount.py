"""S3 through a Fusion mount, where s3://bucket/key is the file MOUNT/s3/bucket/key.

A mount uploads when it sees fit, makes no write conditional, keeps no headers and tags what it writes as
temporary. So the bytes go through it to a draft beside the target, and S3 does the rename: once S3 has the
whole draft, a conditional copy gives it the target's name and properties. A rename inside the mount could not
be told from an old target of the same size, and would show the target with a tag that makes it expire.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.digests import Digest, is_md5
from outhaul_core.storage.local import drafts
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.local.store import copy_bytes
from outhaul_core.storage.local.versions import changed, status_of
from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import (
    ABSENT,
    ANYTHING,
    Entry,
    Level,
    ObjectInfo,
    Properties,
    Upload,
    Written,
)
from outhaul_core.threads import Threads


@dataclass(eq=False)
class MountStore(S3Store):
    _mount: str
    patience_s = 120.0  # how long the mount may lag behind S3, or S3 behind the mount

    def __post_init__(self) -> None:
        super().__post_init__()
        self.engine = "fusion"
        self.max_requests = min(self.max_requests, 64)
        self._folder = os.path.join(os.path.abspath(self._mount), "s3", "")
        self._threads = Threads(self.max_requests, self.engine)

    async def check(self, url: str) -> None:
        await self._require_mount()
        await super().check(url)

    async def copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        await self._require_mount()
        draft = urls.folder(target) + drafts.new_name(target)
        if not await self._threads.run(self._are_paths, source, target, draft):
            return await super().copy(source, etag, target, expect, properties)
        original = await self._require_source(source, etag)
        await self._require_target(target, expect)
        if properties.headers is None and properties.metadata is None:
            properties = replace(properties, headers=original.headers, metadata=original.metadata)
        try:
            arrived = await self._pass_through(original, draft)
            await self._require_source(source, etag)
            written = await super().copy(draft, arrived.etag, target, expect, properties)
        finally:
            # If this fails too, `open_uploads` still finds the draft.
            with suppress(StoreError):
                await self._discard(draft)
        return written._replace(source_version=original.version)

    async def _list(self, prefix: str, token: object | None, after: str, whole_depth: bool) -> Level:
        level = await super()._list(prefix, token, after, whole_depth)
        entries = [entry for entry in level.entries if not drafts.DRAFT_NAME.fullmatch(urls.name(entry.url))]
        return level._replace(entries=entries)

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        """These include the drafts of copies that were killed."""
        uploads = [*await super().open_uploads(url, since)]
        prefix = urls.folder(url) + drafts.name_prefix(url)
        if self.seeks and not urls.key_is_too_long(prefix):
            found, _, token = await super()._list(prefix, None, "", whole_depth=True)
            while token and not found:
                found, _, token = await super()._list(prefix, token, "", whole_depth=True)
            names = (urls.name(entry.url) for entry in found)
            uploads += [Upload(url, name) for name in names if drafts.is_draft_of(url, name, since)]
        return uploads

    async def abort_upload(self, upload: Upload) -> None:
        if drafts.is_draft_of(upload.url, upload.id):
            await self._discard(urls.folder(upload.url) + upload.id)
        else:
            await super().abort_upload(upload)

    async def close(self) -> None:
        self._threads.close()
        await super().close()

    async def _require_mount(self) -> None:
        if not await self._threads.run(os.path.isdir, self._folder):
            raise StoreError(
                Fault.UNREACHABLE,
                "NoMount",
                f"there is no Fusion mount at {self._folder}",
                "run the worker under Fusion, or use --engine auto",
            )

    async def _require_source(self, source: str, etag: str) -> ObjectInfo:
        if (info := await self.stat(source)) is None:
            raise StoreError(Fault.MISSING, "NoSuchKey", f"there is no object {source}", "check the key")
        if info.entry.etag != etag:
            raise changed(source)
        return info

    async def _require_target(self, target: str, expect: str) -> None:
        if expect != ANYTHING:
            info = await self.stat(target)
            if expect != (info.entry.etag if info else ABSENT):
                raise changed(target)

    async def _pass_through(self, original: ObjectInfo, draft: str) -> Entry:
        """Copy through the mount, and wait for S3's word that the draft holds the source's bytes."""
        source = original.entry
        async for _ in self._until(f"the mount does not show {source.url}"):
            with sorted_faults(f"copy {source.url} through {self._folder}"):
                if await self._threads.run(self._copy_file, source, draft):
                    break
        async for _ in self._until(f"the mount has not uploaded its copy of {source.url}"):
            if (arrived := await self.stat(draft)) and arrived.entry.size == source.size:
                break
        assert arrived
        if is_md5(original) and is_md5(arrived) and arrived.entry.etag != source.etag:
            raise _lagging(f"the mount holds other bytes than S3 for {source.url}")
        return arrived.entry

    async def _until(self, complaint: str) -> AsyncIterator[None]:
        deadline, wait_s = time.monotonic() + self.patience_s, 0.02
        while time.monotonic() < deadline:
            yield
            await asyncio.sleep(wait_s)
            wait_s = min(1.5 * wait_s, 2)
        raise _lagging(f"{complaint} after {self.patience_s:g} s")

    async def _discard(self, draft: str) -> None:
        if self._is_path(draft):
            with sorted_faults(f"remove {self._path(draft)}"):
                await self._threads.run(drafts.discard, self._path(draft))
        if info := await self.stat(draft):
            for error in (await self.delete([info.entry])).values():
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


def _lagging(message: str) -> StoreError:
    return StoreError(Fault.TRANSIENT, "MountLags", message, "check Fusion's log, or use --engine auto")
