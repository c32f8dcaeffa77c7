"""Google Cloud Storage as a `Store`. An object's ETag here is its generation, which is what GCS can demand.

GCS's own resumable uploads take their parts only in order, so a part is a temporary object beside the target,
and completing composes them.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.client import HTTPException
from typing import Any

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.extras import require_extra
from outhaul_core.storage import digests
from outhaul_core.storage.cloud import (
    HEADERS,
    LARGE_BYTES,
    TIMEOUT_S,
    CloudStore,
    WatchedBytes,
    fault_of,
)
from outhaul_core.storage.local import drafts
from outhaul_core.storage.store import (
    ABSENT,
    ANYTHING,
    Entry,
    ObjectInfo,
    Page,
    Part,
    Properties,
    Upload,
    Written,
    WrittenPart,
    upload_gone,
)
from outhaul_core.threads import checkpoint

MAX_COMPOSE_SOURCES = 32
_ONCE = {"retry": None, "timeout": TIMEOUT_S}
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_MARKER = "open"  # an upload lasts as long as this object in its folder
_ROOM_FOR_PARTS_BYTES = 80


class _Clients:
    """Google's client keeps ten connections, and has no public way to keep more. So each thread gets one."""

    def __init__(self, storage: Any) -> None:
        import google.auth.credentials
        from google.auth.transport.requests import AuthorizedSession

        from outhaul_core.storage.cloud_http import watched

        if os.environ.get("STORAGE_EMULATOR_HOST"):
            credentials: Any = google.auth.credentials.AnonymousCredentials()  # type: ignore[no-untyped-call]
        else:
            credentials = google.auth.default([_SCOPE])[0]
        self._by_thread = defaultdict[int, Any](lambda: storage.Client(project=None, credentials=credentials))
        self.uploads = watched(AuthorizedSession(credentials), CloudStore.max_requests)  # type: ignore[no-untyped-call]

    @property
    def own(self) -> Any:
        return self._by_thread[threading.get_ident()]

    def close(self) -> None:
        for client in (self.uploads, *self._by_thread.values()):
            client.close()


class GoogleStore(CloudStore):
    engine = "gcs"
    hints: Mapping[Fault, str] = {
        Fault.UNREACHABLE: "set GOOGLE_APPLICATION_CREDENTIALS, or run gcloud auth application-default login",
        Fault.DENIED: "grant roles/storage.objectViewer on a source, roles/storage.objectUser on a target",
    }

    def __init__(self) -> None:
        self._storage = require_extra("google", "google.cloud.storage", "gs://")
        self._errors = require_extra("google", "google.api_core.exceptions", "gs://")
        super().__init__()

    async def open_upload(self, url: str, properties: Properties) -> Upload:
        upload = Upload(url, drafts.new_name(url))
        await self.write(_parts_folder(upload) + _MARKER, b"", ANYTHING, Properties())
        return upload

    async def abort_upload(self, upload: Upload) -> None:
        if drafts.is_draft_of(upload.url, upload.id):
            await self._run(f"discard the upload to {upload.url}", self._discard, upload)

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        prefix = _home_of_uploads(url) + drafts.name_prefix(url)
        found = await self._run(f"list the uploads to {url}", self._all_under, prefix)
        names = {name.split("/")[-2] for name in found if "/" in name}
        return [Upload(url, name) for name in sorted(names) if drafts.is_draft_of(url, name, since)]

    def _connect(self) -> Any:
        return _Clients(self._storage)

    def _sort(self, error: Exception) -> tuple[Fault, str] | None:
        from google.auth.exceptions import GoogleAuthError, TransportError
        from requests.exceptions import SSLError
        from urllib3.exceptions import HTTPError

        code = type(error).__name__
        if isinstance(error, self._errors.GoogleAPICallError):
            status = int(error.code or 500)
            # 410 is a rewrite token or an upload's address that has expired.
            return Fault.TRANSIENT if status == 410 else fault_of(status), code
        if isinstance(error, GoogleAuthError):
            is_transient = isinstance(error, TransportError) or error.retryable
            return Fault.TRANSIENT if is_transient else Fault.UNREACHABLE, code
        if isinstance(error, SSLError) and "CERTIFICATE" in str(error):
            return Fault.UNREACHABLE, code
        return (Fault.TRANSIENT, code) if isinstance(error, OSError | HTTPError | HTTPException) else None

    def _list(self, prefix: str, token: object | None, limit: int) -> Page:
        bucket, key = urls.split(prefix)
        with self._bucket_needed(prefix):
            blobs = self._client.own.list_blobs(
                bucket, prefix=key, page_token=token, page_size=limit, **_ONCE
            )
            entries = [_entry(blob) for blob in next(blobs.pages) if not _is_temporary(blob.name)]
        return Page(entries, blobs.next_page_token or None)

    def _stat(self, url: str) -> ObjectInfo:
        blob = self._blob(url)
        blob.reload(**_ONCE)
        headers = {name: value for name in HEADERS if (value := getattr(blob, name.replace("-", "_")))}
        checksum = blob.crc32c and f"CRC32C:FULL_OBJECT:{blob.crc32c}"
        return ObjectInfo(
            _entry(blob), headers, blob.metadata or {}, str(blob.generation), checksum, blob.storage_class
        )

    def _read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        body = WatchedBytes()
        self._blob(url).download_to_file(
            body,
            start=offset,
            end=offset + size - 1,
            raw_download=True,
            checksum=None,
            if_generation_match=_generation(etag),
            **_ONCE,
        )
        return body.getvalue()

    def _write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        blob = self._blob(url, properties)
        # Sent ahead, this makes GCS refuse damaged bytes. The client's own check deletes them afterwards.
        blob.crc32c = digests.encoded("CRC32C", data)
        options = {"checksum": None, "if_generation_match": _generation(expect), **_ONCE}
        with self._bucket_needed(url):
            if len(data) <= LARGE_BYTES:
                blob.upload_from_string(data, blob.content_type, **options)
                return _written(url, blob.generation)
            # The client would send the body without a sign of progress, so it only opens the upload.
            address = blob.create_resumable_upload_session(blob.content_type, len(data), **options)
        reply = self._client.uploads.put(address, data, timeout=TIMEOUT_S)
        if reply.status_code not in (200, 201):
            raise self._errors.from_http_response(reply)
        return _written(url, reply.json().get("generation"))

    def _copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        if properties.storage_class and properties.headers is None and properties.metadata is None:
            # A rewrite that sets anything keeps nothing of the source's.
            info = self._stat(source)
            properties = replace(properties, headers=info.headers, metadata=info.metadata)
        blob, token = self._blob(target, properties), None
        conditions = {
            "if_generation_match": _generation(expect),
            "if_source_generation_match": _generation(etag),
        }
        try:
            while token := blob.rewrite(self._blob(source), token, **conditions, **_ONCE)[0]:
                checkpoint()
        except self._errors.NotFound:
            self._stat(source)
            raise _no_bucket(target) from None
        return _written(target, blob.generation)._replace(source_version=etag)

    def _write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart:
        folder = _parts_folder(upload)
        self._write(folder + str(part.number), data, ANYTHING, Properties())
        # Checked afterwards, so that a part which lands after the upload has ended does not stay for ever.
        if not self._blob(folder + _MARKER).exists(**_ONCE):
            self._discard(upload)
            raise upload_gone(upload)
        return WrittenPart(part.number, str(len(data)))

    def _complete(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        folder = _parts_folder(upload)
        sizes = {urls.name(name): size for name, size in self._all_under(folder).items()}
        names = [str(part.number) for part in parts]
        if not {_MARKER, *names} <= sizes.keys() or sum(sizes[name] for name in names) != size:
            raise upload_gone(upload)
        try:
            pieces = self._compose_down([folder + name for name in names] or [folder + _MARKER], folder)
            if properties.storage_class:
                # A composite takes its sources' class; only a rewrite changes it.
                whole = self._compose(pieces, folder + "whole", ANYTHING, Properties())
                exact = replace(properties, headers=properties.headers or {})
                etag = self._copy(folder + "whole", whole.etag, upload.url, expect, exact).etag
                written = Written(etag, etag)
            else:
                written = self._compose(pieces, upload.url, expect, properties)
        except self._errors.NotFound:
            raise upload_gone(upload) from None
        self._discard(upload)
        return written

    def _compose_down(self, pieces: Sequence[str], folder: str) -> Sequence[str]:
        """Join `pieces`, level by level, until one request can join what is left."""
        while len(pieces) > MAX_COMPOSE_SOURCES:
            joined = []
            for start in range(0, len(pieces), MAX_COMPOSE_SOURCES):
                checkpoint()
                joined.append(f"{folder}{start}of{len(pieces)}")
                self._compose(pieces[start : start + MAX_COMPOSE_SOURCES], joined[-1], ANYTHING, Properties())
            pieces = joined
        return pieces

    def _compose(self, pieces: Sequence[str], url: str, expect: str, properties: Properties) -> Written:
        blob = self._blob(url, replace(properties, headers=properties.headers or {}))
        blob.compose(
            [self._blob(piece) for piece in pieces], if_generation_match=_generation(expect), **_ONCE
        )
        return _written(url, blob.generation)

    def _discard(self, upload: Upload) -> None:
        folder = _parts_folder(upload)
        self._delete_temporary(folder + _MARKER)
        for name in self._all_under(folder):
            self._delete_temporary(urls.root(folder) + name)

    def _delete_temporary(self, url: str) -> None:
        with suppress(self._errors.NotFound):
            self._blob(url).delete(**_ONCE)

    def _delete(self, entry: Entry) -> None:
        self._blob(entry.url).delete(if_generation_match=_generation(entry.etag), **_ONCE)

    def _all_under(self, prefix: str) -> Mapping[str, int]:
        bucket, key = urls.split(prefix)
        return {blob.name: blob.size for blob in self._client.own.list_blobs(bucket, prefix=key, **_ONCE)}

    def _blob(self, url: str, properties: Properties | None = None) -> Any:
        bucket, key = urls.split(url)
        blob = self._client.own.bucket(bucket).blob(key)
        if properties and (properties.headers is not None or properties.metadata is not None):
            for name, value in {
                "content-type": "application/octet-stream",
                **(properties.headers or {}),
            }.items():
                if name in HEADERS:
                    setattr(blob, name.replace("-", "_"), value)
            blob.metadata = dict(properties.metadata or {})
        if properties and properties.storage_class:
            blob.storage_class = properties.storage_class
        return blob

    @contextmanager
    def _bucket_needed(self, url: str) -> Iterator[None]:
        """For requests whose 404 can only be about the bucket."""
        try:
            yield
        except self._errors.NotFound:
            raise _no_bucket(url) from None


def _entry(blob: Any) -> Entry:
    url = f"gs://{blob.bucket.name}/{blob.name}"
    return Entry(url, blob.size, str(blob.generation), blob.updated.isoformat())


def _written(url: str, generation: int | str | None) -> Written:
    if not generation:
        raise StoreError(Fault.TRANSIENT, "BadReply", f"GCS did not confirm {url}")
    return Written(str(generation), str(generation))


def _generation(expect: str) -> int | None:
    return None if expect == ANYTHING else 0 if expect == ABSENT else int(expect)


def _home_of_uploads(url: str) -> str:
    """The target's folder, where its writer surely may write, or the nearest above with room in its name."""
    folder = urls.folder(url)
    while urls.key_is_too_long(folder + "x" * _ROOM_FOR_PARTS_BYTES):
        folder = urls.folder(folder[:-1])
    return folder


def _parts_folder(upload: Upload) -> str:
    if not drafts.is_draft_of(upload.url, upload.id):
        raise upload_gone(upload)
    return f"{_home_of_uploads(upload.url)}{upload.id}/"


def _is_temporary(key: str) -> bool:
    return drafts.DRAFT_NAME.fullmatch(key.rpartition("/")[0].rpartition("/")[2]) is not None


def _no_bucket(url: str) -> StoreError:
    return StoreError(
        Fault.UNREACHABLE, "NoSuchBucket", f"the bucket {urls.root(url)} does not exist", "check its name"
    )
