"""A versioned bucket: whether it is one, the versions that it keeps, and reading or copying one of them."""

import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.storage.s3 import responses
from outhaul_core.storage.s3.api import Api
from outhaul_core.storage.s3.errors import STUCK, BadReply, Call
from outhaul_core.storage.s3.http import Reply
from outhaul_core.storage.s3.reads import byte_range
from outhaul_core.storage.s3.responses import AMAZON, bare_etag, children, decoded_key, required
from outhaul_core.storage.store import (
    ABSENT,
    REDIRECT,
    Entry,
    ObjectInfo,
    Part,
    Properties,
    Upload,
    Written,
    WrittenPart,
)

NULL = "null"  # the id of what was written while the bucket kept no versions
LEAST_SKEW_S = 2  # a reply's date shows nothing finer


class Versioning(NamedTuple):
    status: str  # Enabled, Suspended or empty
    skew_s: float  # the store's clock minus ours


class Version(NamedTuple):
    url: str
    id: str
    etag: str  # `ABSENT` for a delete marker
    size: int = 0
    modified_s: float = 0
    is_latest: bool = False

    @property
    def entry(self) -> Entry:
        return Entry(self.url, self.size, self.etag, "")


class VersionPage(NamedTuple):
    versions: list[Version]
    following: dict[str, str | None] | None  # asks for the next page


async def versioning(api: Api, url: str) -> Versioning:
    def read(reply: Reply) -> Versioning:
        date = responses.parse_date(reply.header(b"date"))
        theirs_s = date.timestamp() + 0.5 if date else sent_s
        skew_s = theirs_s - min(max(sent_s, theirs_s), time.time())  # a slow reply is no skew
        status = responses.read_fields(reply.body).get("Status", "") if reply.body else ""
        return Versioning(status, skew_s if abs(skew_s) > LEAST_SKEW_S else 0)

    sent_s = time.time()
    return await api.send(api.call("GetBucketVersioning", url), read)


async def page(api: Api, prefix: str, start: Mapping[str, str | None]) -> VersionPage:
    """In the reply's own order, which boto3 would lose by putting the delete markers apart."""
    root = urls.root(prefix)

    def read(reply: Reply) -> VersionPage:
        tree = responses.parse(reply.body)
        envelope = children(tree)
        rows = [(each.tag, children(each)) for each in tree if each.tag in ("Version", "DeleteMarker")]
        versions = [
            Version(
                root + decoded_key(required(row, "Key"), envelope),
                row.get("VersionId") or NULL,
                bare_etag(required(row, "ETag")) if tag == "Version" else ABSENT,
                int(size) if (size := row.get("Size", "")).isdecimal() else 0,
                _seconds(required(row, "LastModified")),
                row.get("IsLatest", "").lower() == "true",
            )
            for tag, row in rows
        ]
        if not responses.is_truncated(envelope, "NextKeyMarker"):
            return VersionPage(versions, None)
        key = decoded_key(required(envelope, "NextKeyMarker"), envelope)
        following = {"KeyMarker": key, "VersionIdMarker": envelope.get("NextVersionIdMarker") or None}
        if following == start:
            raise BadReply(STUCK)
        return VersionPage(versions, following)

    call = api.call("ListObjectVersions", prefix, EncodingType="url", Prefix=urls.split(prefix)[1], **start)
    return await api.send(call, read)


async def properties(api: Api, version: Version, with_tags: bool) -> Properties:
    """All that a new object needs to be like it."""

    def read(reply: Reply) -> ObjectInfo | None:
        return responses.object_info(version.url, reply, api.server == AMAZON)

    info = await api.send(_about(api, "HeadObject", version), read)
    assert info, "a missing version is an error"
    call = _about(api, "GetObjectTagging", version)
    tags = await api.send(call, partial(responses.tag_set, call)) if with_tags else {}
    return Properties(info.headers, info.metadata, tags, info.storage_class, info.sse, info.sse_kms_key_id)


async def first_part_size(api: Api, version: Version) -> int:
    def read(reply: Reply) -> int:
        size = reply.header(b"content-length") or ""
        return int(size) if size.isdecimal() else version.size

    return await api.send(_about(api, "HeadObject", version, PartNumber=1), read)


async def read(api: Api, version: Version, offset: int, size: int) -> bytes:
    call = _about(api, "GetObject", version, Range=byte_range(offset, size))
    return await api.send(call._replace(reply_bytes=size), lambda reply: reply.body)


async def copy(api: Api, version: Version, expect: str, wanted: Properties) -> Written:
    """Onto its own key. The store carries over the tags, the metadata and all headers but one."""
    call = api.call(
        "CopyObject",
        version.url,
        CopySourceVersionId=version.id,
        AnnotationDirective="EXCLUDE",
        IfMatch=f'"{expect}"' if expect else None,
        IfNoneMatch=None if expect else "*",
        StorageClass=wanted.storage_class,
        ServerSideEncryption=wanted.sse,
        SSEKMSKeyId=wanted.sse_kms_key_id,
        ACL=wanted.acl,
        WebsiteRedirectLocation=(wanted.headers or {}).get(REDIRECT),
    )
    return await api.send(call._replace(source=version.url), responses.copied)


async def copy_part(api: Api, version: Version, upload: Upload, part: Part) -> WrittenPart:
    call = api.call(
        "UploadPartCopy",
        upload.url,
        UploadId=upload.id,
        PartNumber=part.number,
        CopySourceVersionId=version.id,
        # S3 takes no range of a small object.
        CopySourceRange=byte_range(part.offset, part.size) if part.size < version.size else None,
    )
    return WrittenPart(part.number, await api.send(call._replace(source=version.url), responses.result_etag))


def _about(api: Api, operation: str, version: Version, **params: object) -> Call:
    return api.call(operation, version.url, VersionId=version.id, **params)


def _seconds(text: str) -> float:
    if date := responses.parse_date(text):
        return date.timestamp()
    raise BadReply("the page holds a date that cannot be read")
