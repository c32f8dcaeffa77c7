"""The native transport: a request is one string, signed as it is built and written to a pooled connection."""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import quote

from outhaul_core import urls
from outhaul_core.storage import digests
from outhaul_core.storage.bodies import Body
from outhaul_core.storage.s3.config import S3Config
from outhaul_core.storage.s3.errors import ANNOTATION_DIRECTIVE, ON_BUCKET, Call
from outhaul_core.storage.s3.http import MAX_DOCUMENT_BYTES, Dialer, HttpRequest, Pool, Reply, Then
from outhaul_core.storage.s3.keys import Keys
from outhaul_core.storage.s3.responses import read_body

EMPTY_SHA256 = hashlib.sha256().hexdigest()
_needs_quoting = re.compile(r"[^A-Za-z0-9/_.~-]").search

# Each operation's method, and the part of its query that never varies.
_OPERATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "AbortMultipartUpload": ("DELETE", {}),
    "CompleteMultipartUpload": ("POST", {}),
    "CopyObject": ("PUT", {}),
    "CreateMultipartUpload": ("POST", {"uploads": ""}),
    "DeleteObject": ("DELETE", {}),
    "DeleteObjects": ("POST", {"delete": ""}),
    "GetBucketVersioning": ("GET", {"versioning": ""}),
    "GetObject": ("GET", {}),
    "GetObjectTagging": ("GET", {"tagging": ""}),
    "HeadBucket": ("HEAD", {}),
    "HeadObject": ("HEAD", {}),
    "ListMultipartUploads": ("GET", {"uploads": ""}),
    "ListObjects": ("GET", {}),
    "ListObjectsV2": ("GET", {"list-type": "2"}),
    "ListObjectVersions": ("GET", {"versions": ""}),
    "PutObject": ("PUT", {}),
    "UploadPart": ("PUT", {}),
    "UploadPartCopy": ("PUT", {}),
}
_IN_QUERY = {
    "ContinuationToken": "continuation-token",
    "Delimiter": "delimiter",
    "EncodingType": "encoding-type",
    "KeyMarker": "key-marker",
    "Marker": "marker",
    "PartNumber": "partNumber",
    "Prefix": "prefix",
    "StartAfter": "start-after",
    "UploadId": "uploadId",
    "UploadIdMarker": "upload-id-marker",
    "VersionId": "versionId",
    "VersionIdMarker": "version-id-marker",
}
_IN_HEADERS = {
    "ACL": "x-amz-acl",
    "AnnotationDirective": ANNOTATION_DIRECTIVE,
    "ContentMD5": "content-md5",
    "CopySourceIfMatch": "x-amz-copy-source-if-match",
    "CopySourceRange": "x-amz-copy-source-range",
    "ExpectedBucketOwner": "x-amz-expected-bucket-owner",
    "IfMatch": "if-match",
    "IfNoneMatch": "if-none-match",
    "MetadataDirective": "x-amz-metadata-directive",
    "MpuObjectSize": "x-amz-mp-object-size",
    "Range": "range",
    "RequestPayer": "x-amz-request-payer",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "StorageClass": "x-amz-storage-class",
    "Tagging": "x-amz-tagging",
    "TaggingDirective": "x-amz-tagging-directive",
    "WebsiteRedirectLocation": "x-amz-website-redirect-location",
}


# For one set of headers: their lines with a gap for each value, what sorts the values, and their names.
_Layout = tuple[str, Callable[[tuple[str, ...]], tuple[str, ...]], str]


Start = Callable[[HttpRequest, Then], asyncio.Future[Reply]]


class Unsigned(NamedTuple):
    head: str  # up to where the signature goes
    canonical: str  # the same request, as it is signed
    begun: hmac.HMAC  # has taken in the date and the scope


def signature(begun: hmac.HMAC, canonical: str) -> str:
    running = begun.copy()
    running.update(hashlib.sha256(canonical.encode()).hexdigest().encode())
    return running.hexdigest()


class Signer:
    """Signature Version 4, for one region and one set of keys. What holds for a second is worked out once."""

    def __init__(self, keys: Keys, region: str) -> None:
        self.keys = keys
        self._region = region
        self._second = -1
        self._day = ""

    def head(
        self, method: str, host: str, path: str, query: str, headers: dict[str, str], sha256: str, now: float
    ) -> str:
        """The request line and the headers, all signed, up to but without the blank line."""
        head, canonical, begun = self.unsigned(method, host, path, query, headers, sha256, now)
        return f"{head}{signature(begun, canonical)}\r\n"

    def unsigned(
        self, method: str, host: str, path: str, query: str, headers: dict[str, str], sha256: str, now: float
    ) -> Unsigned:
        if int(now) != self._second:
            self._move_to(int(now))
        names = tuple(headers)
        form, in_order, listed = self._layouts.get(names) or self._layout(names)
        values = in_order((host, sha256, *headers.values()))
        sent = canonical = form % values
        if " " in sent or "\t" in sent or not sent.isascii():
            canonical = form % tuple(" ".join(value.split()) for value in values)
        lines = sent.replace("\n", "\r\n")
        return Unsigned(
            f"{method} {path}{'?' if query else ''}{query} HTTP/1.1\r\n{lines}"
            f"{self._authorization}{listed}, Signature=",
            f"{method}\n{path}\n{query}\n{canonical}\n{listed}\n{sha256}",
            self._begun,
        )

    def _layout(self, names: tuple[str, ...]) -> _Layout:
        given = "host", "x-amz-content-sha256", *names
        lines = {name: f"{name.replace('%', '%%')}:%s\n" for name in given}
        lines |= {name: f"{name}:{value}\n".replace("%", "%%") for name, value in self._own_headers.items()}
        form, listed = "".join(lines[name] for name in sorted(lines)), ";".join(sorted(lines))
        return self._layouts.setdefault(names, (form, itemgetter(*map(given.index, sorted(given))), listed))

    def _move_to(self, second: int) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
        scope = f"{stamp[:8]}/{self._region}/s3/aws4_request"
        if stamp[:8] != self._day:
            self._day, self._key = stamp[:8], f"AWS4{self.keys.secret_key}".encode()
            for step in scope.split("/"):
                self._key = hmac.digest(self._key, step.encode(), "sha256")
        self._second = second
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._begun = hmac.new(self._key, f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n".encode(), "sha256")
        self._authorization = (
            f"authorization: AWS4-HMAC-SHA256 Credential={self.keys.access_key}/{scope}, SignedHeaders="
        )
        self._own_headers = {"x-amz-date": stamp}
        if self.keys.token:
            self._own_headers["x-amz-security-token"] = self.keys.token


class _NoSigner(Signer):
    """For empty keys, which stand for an anonymous reader."""

    def head(
        self, method: str, host: str, path: str, query: str, headers: dict[str, str], sha256: str, now: float
    ) -> str:
        lines = "".join([f"{name}:{value}\r\n" for name, value in {"host": host, **headers}.items()])
        return f"{method} {path}{'?' if query else ''}{query} HTTP/1.1\r\n{lines}"


class _Route(NamedTuple):
    dialer: Dialer
    host: str
    path: str
    is_tls: bool
    signer: Signer


class NativeTransport:
    engine = "native"

    def __init__(self, config: S3Config, timeout_s: float, pool: Pool) -> None:
        self.max_requests = pool.limit
        self._config = config
        self._timeout_s = timeout_s
        self._pool = pool
        self._routes: dict[tuple[str, str], _Route] = {}

    async def send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        operation, bucket = call.operation, call.bucket
        route = self._routes.get((bucket, region))
        if route is None or route.signer.keys is not keys:
            route = self._routes[bucket, region] = self._route(bucket, region, keys)
        dialer, host, path, is_tls, signer = route
        method, query, headers, body = _in_http(call)
        sha256 = await _payload_hash(call, headers, body, is_tls) if body else EMPTY_SHA256
        if call.take or isinstance(body, Body):
            dialer = self._bulk_dialer(bucket, region)
        path = (path or "/") if operation in ON_BUCKET else f"{path}/{quote_key(call.key)}"
        head = signer.head(method, host, path, query, headers, sha256, time.time() + clock_offset_s)
        length = f"content-length: {len(body)}\r\n" if method in ("PUT", "POST") else ""
        whole_head = f"{head}{length}user-agent: outhaul\r\n\r\n".encode()
        # A second CreateMultipartUpload could leave an upload that the caller has no reason to look for.
        may_resend = operation != "CreateMultipartUpload"
        most_bytes = MAX_DOCUMENT_BYTES + call.reply_bytes
        request = HttpRequest(whole_head, body, method, most_bytes, may_resend, call.take)
        return read_body(operation, await self._pool.exchange(dialer, request, self._timeout_s))

    def prepare(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> tuple[Unsigned, Start]:
        """A call with no body, to be signed later, and the way to send it then."""
        dialer, host, path, _, signer = self._route(call.bucket, region, keys)
        method, query, headers, _ = _in_http(call)
        path, now = f"{path}/{quote_key(call.key)}", time.time() + clock_offset_s
        unsigned = signer.unsigned(method, host, path, query, headers, EMPTY_SHA256, now)
        return unsigned, partial(self._pool.start, dialer, self._timeout_s)

    async def close(self) -> None:
        await self._pool.close()

    def _route(self, bucket: str, region: str, keys: Keys) -> _Route:
        address = self._config.address(bucket, region)
        dialer = self._pool.dialer(address, self._config)
        signer = (Signer if keys.access_key else _NoSigner)(keys, region)
        return _Route(dialer, address.authority, address.path, address.scheme == "https", signer)

    def _bulk_dialer(self, bucket: str, region: str) -> Dialer:
        from outhaul_core.storage.s3.bulk import BulkDialer

        return self._pool.dialer(self._config.address(bucket, region), self._config, BulkDialer)


async def _payload_hash(call: Call, headers: dict[str, str], body: bytes | Body, is_tls: bool) -> str:
    """A digest in the headers is signed with them, so the signature need not cover the body again."""
    if call.operation == "DeleteObjects":  # which demands a digest
        headers["content-md5"] = await digests.of_body("MD5", body)
    elif call.guard in call.params or (is_tls and "content-md5" in headers):
        return "UNSIGNED-PAYLOAD"
    return base64.b64decode(
        headers.get("x-amz-checksum-sha256") or await digests.of_body("SHA256", body)
    ).hex()


def quote_key(key: str) -> str:
    return quote(key) if _needs_quoting(key) else key


def query_string(parameters: dict[str, str]) -> str:
    """The sorted and quoted form, which is signed just as it is sent."""
    return "&".join([f"{name}={quote(value, safe='')}" for name, value in sorted(parameters.items())])


def _in_http(call: Call) -> tuple[str, str, dict[str, str], bytes | Body]:
    """The method, the query, the headers and the body."""
    method, query = _OPERATIONS[call.operation]
    headers, body = {**call.headers}, call.body
    if call.source:
        headers["x-amz-copy-source"] = quote_key(copy_source(call.source))
    for name, value in call.params.items():
        if name in _IN_HEADERS:
            headers[_IN_HEADERS[name]] = str(value)
        elif name in _IN_QUERY:
            query = query | {_IN_QUERY[name]: str(value)}
        elif name == "CopySourceVersionId":
            headers["x-amz-copy-source"] += f"?versionId={quote(value, safe='')}"
        elif name == "OptionalObjectAttributes":
            headers["x-amz-optional-object-attributes"] = ",".join(value)
        elif name == "MultipartUpload":
            headers["content-type"] = "application/xml"
            body = _document("CompleteMultipartUpload", "Part", value["Parts"])
        elif name == "Delete":
            headers["content-type"] = "application/xml"
            body = _document("Delete", "Object", value["Objects"])
        elif name == "ChecksumAlgorithm" and call.operation in ("PutObject", "UploadPart"):
            headers["x-amz-sdk-checksum-algorithm"] = value
        else:
            assert name.startswith("Checksum"), name
            headers["x-amz-checksum-" + name.removeprefix("Checksum").lower()] = value
    return method, query_string(query) if query else "", headers, body


def copy_source(url: str) -> str:
    if not url.startswith("s3://arn:"):
        return url[5:]
    arn, key = urls.split(url)
    return f"{arn.replace(':accesspoint:', ':accesspoint/')}/object/{key}"


def _document(root: str, tag: str, rows: Iterable[Mapping[str, object]]) -> bytes:
    from html import escape

    def fields(row: Mapping[str, object]) -> str:
        return "".join([f"<{name}>{escape(str(value), quote=False)}</{name}>" for name, value in row.items()])

    listed = "".join([f"<{tag}>{fields(row)}</{tag}>" for row in rows])
    return f'<{root} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{listed}</{root}>'.encode()
