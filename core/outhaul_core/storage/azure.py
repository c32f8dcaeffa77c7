"""Azure Blob Storage as a `Store`: `az://container/key`, in the account that the environment names."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.extras import require_extra
from outhaul_core.storage.cloud import HEADERS, TIMEOUT_S, CloudStore, fault_of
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
from outhaul_core.threads import checkpoint, pause

_MAX_PUT_BYTES = 5000 << 20
_FAULTS = {
    "AuthenticationFailed": Fault.UNREACHABLE,
    "BlobAlreadyExists": Fault.PRECONDITION,
    "ContainerNotFound": Fault.UNREACHABLE,
    "InvalidBlockList": Fault.UPLOAD_GONE,
    "Md5Mismatch": Fault.TRANSIENT,
    "PendingCopyOperation": Fault.TRANSIENT,
}
_NAME_AN_ACCOUNT = "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME and sign in"


class AzureStore(CloudStore):
    engine = "azure"
    hints: Mapping[Fault, str] = {
        Fault.UNREACHABLE: f"check the container's name; {_NAME_AN_ACCOUNT}",
        Fault.DENIED: "grant the role Storage Blob Data Contributor, or Data Owner to use tags",
    }

    def __init__(self) -> None:
        self._storage = require_extra("azure", "azure.storage.blob", "az://")
        super().__init__()

    async def tags(self, url: str) -> Mapping[str, str]:
        return await self._run(f"read the tags of {url}", lambda: self._blob(url).get_blob_tags() or {})

    async def open_upload(self, url: str, properties: Properties) -> Upload:
        """Blocks need no opening. The id keeps this upload's apart from another's to the same blob."""
        return Upload(url, secrets.token_hex(12))

    async def abort_upload(self, upload: Upload) -> None:
        """Only a write to the blob drops uncommitted blocks. Nobody sees them, and they expire in a week."""

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        return []

    def _connect(self) -> Any:
        import requests

        from outhaul_core.storage.cloud_http import watched

        settings = {
            "retry_total": 0,
            "connection_timeout": TIMEOUT_S,
            "read_timeout": TIMEOUT_S,
            "max_single_put_size": _MAX_PUT_BYTES,
            "session": watched(requests.Session(), self.max_requests),
        }
        if text := os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
            try:
                return self._storage.BlobServiceClient.from_connection_string(text, **settings)
            except ValueError:
                raise _no_account("AZURE_STORAGE_CONNECTION_STRING is not a connection string") from None
        if not (account := os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")):
            raise _no_account("no Azure storage account is named")
        credential = (
            os.environ.get("AZURE_STORAGE_ACCOUNT_KEY")
            or os.environ.get("AZURE_STORAGE_SAS_TOKEN")
            or require_extra("azure", "azure.identity", "az://").DefaultAzureCredential()
        )
        return self._storage.BlobServiceClient(
            f"https://{account}.blob.core.windows.net", credential, **settings
        )

    def _sort(self, error: Exception) -> tuple[Fault, str] | None:
        from azure.core.exceptions import AzureError, ClientAuthenticationError

        if not isinstance(error, AzureError):
            return None
        named = getattr(error, "error_code", None) or type(error).__name__
        code = str(getattr(named, "value", named))
        if (status := getattr(error, "status_code", None) or 0) >= 300:
            return _FAULTS.get(code) or fault_of(status), code
        hopeless = isinstance(error, ClientAuthenticationError) or "CERTIFICATE" in str(error)
        return Fault.UNREACHABLE if hopeless else Fault.TRANSIENT, code

    def _list(self, prefix: str, token: object | None, limit: int) -> Page:
        container, key = urls.split(prefix)
        blobs = self._client.get_container_client(container).list_blobs(
            key or None, include=["copy", "metadata"], results_per_page=limit
        )
        pages = blobs.by_page(token)
        root = urls.root(prefix)
        entries = [_entry(root + blob.name, blob) for blob in next(pages) if not _is_folder(blob)]
        return Page(entries, pages.continuation_token or None)

    def _stat(self, url: str) -> ObjectInfo | None:
        blob = self._blob(url).get_blob_properties()
        if _is_folder(blob):
            return None
        headers = {
            name: value for name in HEADERS if (value := blob.content_settings[name.replace("-", "_")])
        }
        tier = blob.blob_tier.upper() if blob.blob_tier else None
        return ObjectInfo(
            _entry(url, blob), headers, blob.metadata or {}, blob.version_id, storage_class=tier
        )

    def _read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        with self._unless_missing(url):
            download = self._blob(url).download_blob(offset, size, decompress=False, **_only_if(etag))
            data: bytes = download.readall()
        return data

    def _write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        settings = self._settings(url, properties)
        return _written(self._blob(url).upload_blob(data, overwrite=True, **settings, **_only_if(expect)))

    def _copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        blob, settings = self._blob(target), self._settings(target, properties)
        headers = settings.pop("content_settings")
        pinned = {f"source_{name}": value for name, value in _only_if(etag).items()}
        with self._unless_missing(source):
            reply = blob.start_copy_from_url(self._blob(source).url, **settings, **pinned, **_only_if(expect))
        is_done = reply["copy_status"] == "success"
        written = _written(reply) if is_done else _await_copy(blob, reply["copy_id"], target)
        if properties.headers is not None or properties.metadata is not None:
            # Copy Blob takes no headers, and reads no metadata as "the source's".
            if not settings["metadata"]:
                written = _written(blob.set_blob_metadata({}, **_only_if(written.etag)))
            changed = blob.set_http_headers(headers, **_only_if(written.etag))
            written = written._replace(etag=_written(changed).etag)
        return written

    def _write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart:
        self._blob(upload.url).stage_block(_block_id(upload, part.number), data)
        return WrittenPart(part.number, str(len(data)))

    def _complete(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        if sum(int(part.etag) for part in parts) != size:
            raise upload_gone(upload)
        blocks = [_block_id(upload, part.number) for part in parts]
        settings = self._settings(upload.url, properties)
        return _written(self._blob(upload.url).commit_block_list(blocks, **settings, **_only_if(expect)))

    def _delete(self, entry: Entry) -> None:
        with self._unless_missing(entry.url):
            self._blob(entry.url).delete_blob(**_only_if(entry.etag))

    @contextmanager
    def _unless_missing(self, url: str) -> Iterator[None]:
        """A blob that is gone fails a condition too. A HEAD then raises the truer error."""
        try:
            yield
        except Exception as error:
            if getattr(error, "status_code", None) == 412:
                self._blob(url).get_blob_properties()
            raise

    def _blob(self, url: str) -> Any:
        container, key = urls.split(url)
        # HTTP clients fold dot segments and Azure turns a backslash into a slash: another blob would be hit.
        if not key or "\\" in key or {".", ".."} & set(key.split("/")):
            raise StoreError(
                Fault.PERMANENT,
                "InvalidName",
                f"Azure cannot hold the name {url}",
                "choose one with no backslash and no '.' or '..' between slashes",
            )
        return self._client.get_blob_client(container, key)

    def _settings(self, url: str, properties: Properties) -> dict[str, Any]:
        given = {"content-type": "application/octet-stream", **(properties.headers or {})}
        headers = {name.replace("-", "_"): given[name] for name in HEADERS if name in given}
        tier = properties.storage_class
        return {
            "content_settings": self._storage.ContentSettings(**headers),
            "metadata": _as_identifiers(properties.metadata or {}, url),
            "tags": dict(properties.tags) or None,
            "standard_blob_tier": self._storage.StandardBlobTier[tier] if tier else None,
        }


def _await_copy(blob: Any, copy_id: str, target: str) -> Written:
    wait_s, before = 0.05, None
    try:
        while (now := blob.get_blob_properties()).copy.id == copy_id and now.copy.status == "pending":
            if now.copy != before:  # it tells how many bytes are done
                checkpoint()
            pause(wait_s)
            wait_s, before = min(2 * wait_s, 1), now.copy
    except BaseException:
        # Left running, the copy would block the next attempt and land with nobody to record it.
        with suppress(Exception):
            blob.abort_copy(copy_id)
        raise
    if now.copy.id != copy_id:
        raise StoreError(Fault.PRECONDITION, "ConditionNotMet", f"{target} was replaced during the copy")
    if now.copy.status != "success":
        blob.delete_blob(**_only_if(now.etag))  # the empty blob that a failed copy leaves
        message = f"Azure's copy to {target} ended as {now.copy.status}: {now.copy.status_description}"
        raise StoreError(Fault.TRANSIENT, "CopyFailed", message)
    return _written(now)


def _as_identifiers(metadata: Mapping[str, str], url: str) -> dict[str, str]:
    """Azure's metadata names are C# identifiers, where S3's often hold hyphens."""
    renamed = {re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII): value for name, value in metadata.items()}
    if len(renamed) < len(metadata):
        message = f"two metadata names for {url} differ only in characters that Azure does not allow"
        raise StoreError(Fault.PERMANENT, "InvalidMetadata", message, "rename one of them on the source")
    return renamed


def _only_if(expect: str) -> dict[str, Any]:
    from azure.core import MatchConditions

    if expect == ANYTHING:
        return {}
    if expect == ABSENT:
        return {"match_condition": MatchConditions.IfMissing}
    return {"etag": '"' + expect.strip('"') + '"', "match_condition": MatchConditions.IfNotModified}


def _entry(url: str, blob: Any) -> Entry:
    # An unfinished copy can already show its final size, and would then pass for the file.
    size = blob.size if blob.copy.status in (None, "success") else 0
    return Entry(url, size, blob.etag.strip('"'), blob.last_modified.isoformat())


def _is_folder(blob: Any) -> bool:
    """Accounts with a hierarchical namespace list their folders as empty blobs."""
    return not blob.size and bool((blob.metadata or {}).get("hdi_isfolder") == "true")


def _written(reply: Any) -> Written:
    return Written(reply["etag"].strip('"'), reply.get("version_id"))


def _block_id(upload: Upload, number: int) -> str:
    return f"{upload.id}{number:06}"  # all of a blob's must have one length


def _no_account(message: str) -> StoreError:
    return StoreError(Fault.UNREACHABLE, "NoAccount", message, _NAME_AN_ACCOUNT)
