"""The `Store` protocol as calls of the S3 API, for any transport."""

import base64
import contextlib
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeVar, cast
from urllib.parse import quote, urlencode

from outhaul_core import progress, urls
from outhaul_core.errors import Fault, StoreError, passing_over
from outhaul_core.hedging import RequestKind
from outhaul_core.storage import digests
from outhaul_core.storage.bodies import Body, Sink
from outhaul_core.storage.lacks import Lack
from outhaul_core.storage.s3 import deletes, errors, reads, responses, uploads
from outhaul_core.storage.s3.abilities import Abilities
from outhaul_core.storage.s3.config import Credentials, S3Config, is_region
from outhaul_core.storage.s3.errors import ON_BUCKET, STUCK, BadReply, Call, NoReply, Refusal
from outhaul_core.storage.s3.forms import GAP, CopyForm
from outhaul_core.storage.s3.http import Reply
from outhaul_core.storage.s3.keys import Keys
from outhaul_core.storage.s3.native import NativeTransport
from outhaul_core.storage.s3.repairs import Repairs
from outhaul_core.storage.s3.responses import AMAZON, EMPTY_MD5, LISTINGS, MINIO, Marker, required
from outhaul_core.storage.s3.safeguards import Safeguards
from outhaul_core.storage.store import (
    ABSENT,
    ANYTHING,
    REDIRECT,
    Connection,
    Entry,
    Level,
    MustStream,
    ObjectInfo,
    Page,
    Part,
    Properties,
    Split,
    Upload,
    Written,
    WrittenPart,
)

_MAX_REMEMBERED_PROPERTIES = 256
NEAR_S, NEAR_REQUESTS = 0.015, 96  # which still allows 6,000 a second
_OF_BYTES = ("GetObject", "PutObject")  # of which MinIO takes every parameter
_is_name = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+").fullmatch

Result = TypeVar("Result")


class Transport(Protocol):
    engine: str
    max_requests: int

    async def send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        """Send a call once, and read its reply, whatever the status. The lack of one is `NoReply`."""

    async def close(self) -> None: ...


@dataclass(eq=False)
class S3Store:
    _transport: Transport
    _credentials: Credentials
    _config: S3Config
    _connection: Connection
    _is_directory: bool

    def __post_init__(self) -> None:
        transport, connection = self._transport, self._connection
        self.engine, self.max_requests = transport.engine, transport.max_requests
        self.seeks = not self._is_directory
        self._is_aws = self._config.endpoint is None
        self._always = {"RequestPayer": "requester"} if connection.request_payer else {}
        if connection.expected_bucket_owner:
            self._always["ExpectedBucketOwner"] = connection.expected_bucket_owner
        # By identity. Each entry holds its `Properties`, so that no other can come to have the same id.
        self._copy_templates: dict[int, tuple[Properties, Call]] = {}
        # The rest is learnt from replies.
        self.server: str | None = AMAZON if self._is_aws else None
        self._repairs = Repairs(self._credentials, self.region_of)
        self._abilities = Abilities()
        if self._is_directory:
            self._abilities.lacking |= dict.fromkeys(("PutObject", "UploadPart"), frozenset({"ContentMD5"}))
        self._safeguards = Safeguards(self, self._abilities)
        self._has_refused = self._has_archives = self._lists_only_folders = False
        self._checksums_parts = True
        # A CRC shows damage, but not tampering.
        self._takes_crcs = not (endpoint := self._config.endpoint) or endpoint.is_private
        self._copied_into: set[str] = set()  # buckets
        self._is_under_kms: dict[str, bool] = {}  # by bucket: whether any part copied there was

    async def check(self, url: str) -> None:
        with passing_over(Fault.DENIED), contextlib.suppress(Refusal):
            try:
                await self.send(self.call("HeadBucket", urls.root(url)), lambda _: None)
            except StoreError as error:
                if self.server == AMAZON or not await self._safeguards.is_there_after_all(url, error):
                    raise

    async def region_of(self, url: str) -> str | None:
        """The bucket's region, if the store tells it. S3 does so even in a denial."""
        call = self.call("HeadBucket", urls.root(url))
        try:
            region = await self.send(call, lambda reply: reply.header(b"x-amz-bucket-region"))
        except StoreError:
            return self._repairs.regions.get(call.bucket)
        return region if region and is_region(region) else None

    def region_in_use(self, url: str) -> str:
        return self._repairs.regions.get(urls.split(url)[0], self._config.region)

    def split(self, url: str) -> Split:
        """Only Amazon is trusted with `start-after`: MinIO may give a short page marked as the last."""
        if self._is_directory or self._lists_only_folders:
            return Split.NEVER
        return Split.BY_RANGE if self.server == AMAZON else Split.BY_PREFIX

    def may_hedge(self, url: str, kind: RequestKind) -> bool:
        """Only Amazon is known for a long tail, and to refuse a late copy. boto3 cannot be hung up on."""
        if self.engine != "native" or self._has_refused:
            return False
        if kind == "part" and self._is_under_kms.get(urls.split(url)[0], True):
            return False  # a late twin would get another ETag, and spoil the upload
        return self.server == AMAZON or (self.server is None and kind in ("head", "list"))

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        while True:
            start = after if token is None and self.split(prefix) is Split.BY_RANGE else ""
            entries, _, token = await self._list(prefix, token, start, whole_depth=True)
            if after and not start:
                entries = [entry for entry in entries if entry.url > after]
            if entries or token is None:
                return Page(entries, token)
            progress.note()

    async def list_level(self, prefix: str, token: object | None = None) -> Level:
        return await self._list(prefix, token, "", whole_depth=False)

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        call = self.call("HeadObject", url, ChecksumMode="ENABLED" if checksum else None)
        if not call.key:
            return None  # S3 would answer for the bucket
        return await self.send(
            call, lambda reply: responses.object_info(url, reply, self._is_aws), may_be_absent=True
        )

    async def first_part_size(self, url: str, etag: str) -> int | None:
        """Of an object that was written in parts. None if the store does not tell."""

        def read(reply: Reply) -> int | None:
            size = reply.header(b"content-length") or ""
            return int(size) if reply.status == 206 and size.isdecimal() else None

        try:
            # Not by `send`, which would take a refusal of the part for one of the condition.
            return await self.exchange(self.call("HeadObject", url, PartNumber=1, IfMatch=f'"{etag}"'), read)
        except StoreError as error:
            if error.fault is Fault.PERMANENT:
                return None
            raise

    async def tags(self, url: str) -> Mapping[str, str]:
        if self._is_directory:
            return {}  # objects there can have none
        call = self.call("GetObjectTagging", url)
        try:
            return await self.send(call, partial(responses.tag_set, call))
        except StoreError as error:
            if self._abilities.about(call).refusal or error.code.startswith("NoSuchTagSet"):
                return {}
            raise

    async def read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        return (await reads.get(self, Entry(url, -1, etag, ""), offset, size, None)).body

    async def fetch(self, entry: Entry, is_brief: bool = False) -> tuple[bytes, ObjectInfo | None]:
        """A whole object, and what a HEAD would tell if the reply does. In brief: its date and version."""
        reply = await reads.get(self, entry, 0, entry.size, None)
        return reply.body, reads.dated(entry, reply) if is_brief else reads.info(entry, reply, self._is_aws)

    async def pour(self, entry: Entry, offset: int, size: int, sink: Sink) -> ObjectInfo | None:
        """Like `fetch`, for bytes that are too many to hold. `sink` gets none of any other version."""
        reply = await reads.get(self, entry, offset, size, sink)
        return reads.info(entry, reply, self._is_aws) if size == entry.size else None

    async def write(self, url: str, data: bytes | Body, expect: str, properties: Properties) -> Written:
        call = self._with_properties(self.call("PutObject", url, **_condition(expect)), properties)
        call = await self._with_body(call, data, properties.checksum_algorithm)
        return await self._safeguards.confirm(call, await self.send(call, responses.written), properties)

    async def copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        call = self._copy_call(source, etag, target, expect, properties)
        try:
            if self.server != AMAZON:
                send = partial(self.send, call, responses.copied)
                return await self._safeguards.copy(call, send, etag, properties)
            written = await self.send(call, responses.copied)
        except Refusal:
            raise MustStream(Lack.COPY) from None
        self._copied_into.add(call.bucket)
        return written if written.etag else await self._safeguards.with_etag(call, written, etag)

    def copy_form(self, target: str, expect: str, properties: Properties) -> CopyForm | None:
        """For copies to the bucket of `target`, once such a copy has shown that a plain request will do."""
        root, keys = urls.root(target), self._credentials.at_hand()
        is_shown = urls.split(root)[0] in self._copied_into and self.may_hedge(target, "copy")
        if not (is_shown and keys and keys.access_key):
            return None
        try:
            call = self._copy_call(f"s3://{GAP}", GAP, root + GAP, expect, properties)
        except StoreError:  # which each copy will then raise for itself
            return None
        region, offset_s = self.region_in_use(target), self._repairs.clock_offset_s
        return CopyForm(
            call, keys, *cast(NativeTransport, self._transport).prepare(call, region, keys, offset_s)
        )

    async def open_upload(self, url: str, properties: Properties) -> Upload:
        algorithm = properties.checksum_algorithm if self._checksums_parts else None
        kind = "FULL_OBJECT" if algorithm and algorithm.startswith("CRC") else None
        call = self.call("CreateMultipartUpload", url, ChecksumAlgorithm=algorithm, ChecksumType=kind)
        call = self._with_properties(call, properties)
        try:
            upload_id = await self.send(call, lambda reply: required(reply.result, "UploadId"))
        except Refusal:
            # Were it for an option, the whole object would be read only to be refused too.
            if call.params.keys() <= self._always.keys():
                raise MustStream(Lack.UPLOADS) from None
            raise
        return Upload(url, upload_id, algorithm)

    async def copy_part(self, upload: Upload, part: Part, source: str, etag: str) -> WrittenPart:
        def read(reply: Reply) -> WrittenPart:
            if (part_etag := responses.result_etag(reply)) in ("", EMPTY_MD5):
                raise Refusal.of_operation(call, "the store takes it for an empty part")
            is_under_kms = b"kms" in reply.headers.get(b"x-amz-server-side-encryption", b"")
            self._is_under_kms[call.bucket] = is_under_kms or self._is_under_kms.get(call.bucket, False)
            checksum = reply.result.get(f"Checksum{upload.checksum_algorithm}") or None
            return WrittenPart(part.number, part_etag, checksum)

        call = self.call(
            "UploadPartCopy",
            upload.url,
            UploadId=upload.id,
            PartNumber=part.number,
            CopySourceIfMatch=f'"{etag}"',
            CopySourceRange=reads.byte_range(part.offset, part.size) if part.size else None,
        )
        try:
            return await self.send(call._replace(source=source), read)
        except Refusal:
            raise MustStream(Lack.PART_COPY) from None
        except StoreError as error:
            if not (upload.checksum_algorithm and errors.lacks_part_checksum(error.message)):
                raise
            # The upload must begin again without one, which is also what MinIO's single copies get.
            self._checksums_parts = False
            await self.abort_upload(upload)
            hint = "this store computes no checksum when it copies: resume, or drop --checksum-algorithm"
            raise StoreError(Fault.UPLOAD_GONE, error.code, error.message, hint) from None

    async def write_part(self, upload: Upload, part: Part, data: bytes | Body) -> WrittenPart:
        call = self.call("UploadPart", upload.url, UploadId=upload.id, PartNumber=part.number)
        if self.server == MINIO and self._takes_crcs and not upload.checksum_algorithm:
            if etag := await self._write_with_crc(call, data):
                return WrittenPart(part.number, etag)
            self._takes_crcs = False
        call = await self._with_body(call, data, upload.checksum_algorithm)
        etag = await self.send(call, responses.result_etag)
        return WrittenPart(part.number, etag, call.params.get(f"Checksum{upload.checksum_algorithm}"))

    async def complete_upload(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        def row(part: WrittenPart) -> dict[str, object]:
            algorithm = upload.checksum_algorithm
            checksum = {f"Checksum{algorithm}": part.checksum} if algorithm and part.checksum else {}
            return {"PartNumber": part.number, "ETag": f'"{part.etag}"', **checksum}

        call = self.call("CompleteMultipartUpload", upload.url, UploadId=upload.id, MpuObjectSize=size)
        call.params.update(
            _condition(expect), MultipartUpload={"Parts": [row(part) for part in sorted(parts)]}
        )
        written = await self.send(call, responses.completed)
        return await self._safeguards.confirm(call, written, properties, size)

    async def abort_upload(self, upload: Upload) -> None:
        with passing_over(Fault.UPLOAD_GONE, Fault.MISSING):
            await self.send(self.call("AbortMultipartUpload", upload.url, UploadId=upload.id), lambda _: None)

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        return await uploads.open_uploads(self, url, since and since + self._repairs.clock_offset_s)

    async def delete(self, entries: Sequence[Entry]) -> Mapping[str, StoreError]:
        return await deletes.delete(self, entries)

    async def close(self) -> None:
        self._credentials.close()
        await self._transport.close()

    async def _write_with_crc(self, call: Call, data: bytes | Body) -> str | None:
        """A part's ETag, if the store shows that it has checked a CRC, which costs a fifth of an MD5.

        A part that went unchecked can be written again before anyone sees it, as a whole object cannot.
        """
        crc = await digests.of_body("CRC32", data)

        def read(reply: Reply) -> str | None:
            return responses.result_etag(reply) if reply.header(b"x-amz-checksum-crc32") == crc else None

        params = call.params | {"ChecksumCRC32": crc}
        with contextlib.suppress(Refusal):
            return await self.exchange(call._replace(params=params, body=data, guard="ChecksumCRC32"), read)
        return None

    async def _with_body(self, call: Call, data: bytes | Body, algorithm: str | None) -> Call:
        """Every body travels with a digest, which buckets under Object Lock demand."""
        digest = await digests.of_body(algorithm or "MD5", data)
        proof = (
            {"ChecksumAlgorithm": algorithm, f"Checksum{algorithm}": digest}
            if algorithm
            else {"ContentMD5": digest}
        )
        guard = "ContentMD5" if self.server in (AMAZON, MINIO) else ""
        return call._replace(params=call.params | proof, body=data, guard=guard)

    async def _list(self, prefix: str, token: object | None, after: str, whole_depth: bool) -> Level:
        """Some stores have only the first version of ListObjects, and Storj may take only a folder."""
        if isinstance(token, _Cursor):
            return await self._page(prefix, token, after, whole_depth)
        key = urls.split(prefix)[1]
        folder = key[: key.rfind("/") + 1]
        *ways, last = (_Cursor(each, stem) for stem in dict.fromkeys((key, folder)) for each in LISTINGS)
        for way in ways:
            with contextlib.suppress(Refusal):
                if way.prefix == folder or not self._lists_only_folders:
                    return await self._page(prefix, way, after, whole_depth)
        return await self._page(prefix, last, after, whole_depth)

    async def _page(self, prefix: str, at: "_Cursor", after: str, whole_depth: bool) -> Level:
        def read(reply: Reply) -> Level:
            is_strict = self.server in (AMAZON, MINIO)
            found = responses.level(reply.result, urls.root(prefix), at.prefix, is_strict)
            if whole_depth and found.folders:
                raise BadReply("the page holds folders in place of their objects")
            if (at.token and found.token == at.token) or (found.entries and found.entries[0].url <= after):
                raise BadReply(STUCK)
            return found

        call = self.call(
            at.operation, prefix, EncodingType="url", Prefix=at.prefix, Delimiter=None if whole_depth else "/"
        )
        is_second = at.operation == "ListObjectsV2"
        if at.token or after:
            name = ("ContinuationToken" if at.token else "StartAfter") if is_second else "Marker"
            call.params[name] = str(at.token or urls.split(after)[1])
        # Some stores refuse a header that they do not know, so only Amazon gets it before it is needed.
        if self._has_archives or self.split(prefix) is Split.BY_RANGE:
            call.params["OptionalObjectAttributes"] = ["RestoreStatus"]
        entries, folders, token = await self.send(call, read)
        if "OptionalObjectAttributes" not in call.params and any(map(attrgetter("trouble"), entries)):
            self._has_archives = True
            return await self._page(prefix, at, after, whole_depth)
        if at.prefix != call.key:
            self._lists_only_folders = True
            entries = [entry for entry in entries if entry.url.startswith(prefix)]
            folders = [folder for folder in folders if folder.startswith(prefix)]
        if not all(map(attrgetter("etag"), entries)):
            entries = await self._safeguards.with_etags(entries)
        operation = "ListObjects" if isinstance(token, Marker) else at.operation
        return Level(entries, folders, _Cursor(operation, at.prefix, token) if token else None)

    def call(self, operation: str, url: str, **params: Any) -> Call:
        """Without the parameters that are None."""
        bucket, key = urls.split(url)
        given = {name: value for name, value in params.items() if value is not None}
        return Call(operation, bucket, key, given | self._always)

    def _with_properties(self, call: Call, properties: Properties) -> Call:
        """All that a new object gets, but for its checksum."""
        headers = object_headers(properties, self._is_aws)
        optional = {
            "Tagging": urlencode(properties.tags, quote_via=quote) if properties.tags else None,
            "StorageClass": properties.storage_class,
            "ServerSideEncryption": properties.sse or (properties.sse_kms_key_id and "aws:kms"),
            "SSEKMSKeyId": properties.sse_kms_key_id,
            "ACL": properties.acl,
            "WebsiteRedirectLocation": headers.pop(REDIRECT, None),
        }
        params = {name: value for name, value in optional.items() if value}
        for name, value in (params | headers).items():
            if not _is_name(name.lower()) or responses.has_control(value):
                cause = f"the header {name!r} holds characters that HTTP forbids"
                raise errors.unanswered(call, NoReply("InvalidHeader", cause, Fault.PERMANENT))
        return call._replace(params=call.params | params, headers=headers)

    def _copy_call(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Call:
        _, shared = self._copy_templates.get(id(properties)) or self._copy_template(
            source, target, properties
        )
        params = {**shared.params, **_condition(expect), "CopySourceIfMatch": f'"{etag}"'}
        bucket, key = urls.split(target)
        return Call("CopyObject", bucket, key, params, source, b"", shared.headers)

    def _copy_template(self, source: str, target: str, properties: Properties) -> tuple[Properties, Call]:
        """Work out what all copies with these properties share."""
        keeps_metadata = properties.headers is None and properties.metadata is None
        call = self.call(
            "CopyObject",
            target,
            # Annotations need permissions of their own, and a copy in parts would drop them.
            AnnotationDirective="EXCLUDE",
            TaggingDirective="REPLACE",
            MetadataDirective=None if keeps_metadata else "REPLACE",
            ChecksumAlgorithm=properties.checksum_algorithm,
        )
        if len(self._copy_templates) >= _MAX_REMEMBERED_PROPERTIES:
            self._copy_templates.clear()
        call = self._with_properties(call._replace(source=source), properties)
        return self._copy_templates.setdefault(id(properties), (properties, call))

    async def send(self, call: Call, read: Callable[[Reply], Result], may_be_absent: bool = False) -> Result:
        """What `read` makes of a good reply, by the best way that the store has. Else a `StoreError`."""
        if call.operation == "HeadBucket":
            return await self.exchange(call, read)
        is_known = self.server == AMAZON or (self.server == MINIO and call.operation in _OF_BYTES)
        if is_known and not (self._is_directory or self._has_refused):
            try:
                return await self.exchange(call, read, may_be_absent)
            except Refusal:
                self._has_refused = True

        async def attempt(extras: frozenset[str]) -> Result:
            if not extras:
                return await self.exchange(call, read, may_be_absent)
            plainer = await self._safeguards.in_place_of(call, extras)
            result = await self.exchange(plainer, read, may_be_absent)
            self._safeguards.note_success(call, extras)
            return result

        return await self._abilities.send(call, attempt)

    async def exchange(
        self, call: Call, read: Callable[[Reply], Result], may_be_absent: bool = False
    ) -> Result:
        """Make the call as it is, and once, unless S3 shows that its region, clock or keys were wrong."""
        repairs = self._repairs
        repaired: tuple[str, ...] = ()
        try:
            if not call.key and call.operation not in ON_BUCKET:
                # With no key, S3 would take a PUT or a DELETE as meant for the bucket itself.
                raise NoReply("EmptyKey", "the URL names a bucket and no object", Fault.PERMANENT)
            while True:
                keys = self._credentials.at_hand() or await self._credentials.replace(None)
                region = repairs.regions.get(call.bucket, self._config.region)
                offset_s, sent_s = repairs.clock_offset_s, time.monotonic()
                reply = await self._transport.send(call, region, keys, offset_s)
                if self.server != AMAZON:
                    self._note_server(reply, time.monotonic() - sent_s)
                if reply.error is None or (may_be_absent and responses.is_absent(reply)):
                    return read(reply)
                error = responses.read_error(call, reply)
                if "region" not in repaired and await repairs.region(call, error, region):
                    repaired += ("region",)
                elif "clock" not in repaired and repairs.clock(reply, error, offset_s):
                    repaired += ("clock",)
                elif "keys" not in repaired and await repairs.keys(error, keys):
                    repaired += ("keys",)
                else:
                    raise errors.refused(call, error, keys, self.server == AMAZON)
        except NoReply as failure:
            raise errors.unanswered(call, failure) from None

    def _note_server(self, reply: Reply, took_s: float) -> None:
        """A gateway may answer in its stead while it is down."""
        if reply.status < 502 and (server := responses.server_of(reply)) != self.server:
            self.server = server
            if server != AMAZON:
                self._abilities.note_server(server)
        # MinIO gives each request a thread and buffers. With no distance to hide, a crowd only slows it.
        if took_s < NEAR_S and self.server == MINIO:
            self.max_requests = min(self.max_requests, NEAR_REQUESTS)


class _Cursor(NamedTuple):
    """How a listing is asked for, and how far it has got."""

    operation: str
    prefix: str
    token: object | None = None


def object_headers(properties: Properties, is_aws: bool) -> dict[str, str]:
    given = (properties.headers or {}).items()
    headers = {name.lower(): value for name, value in given if name.lower() in responses.KEPT}
    for name, value in (properties.metadata or {}).items():
        # AWS takes and gives other text than ASCII as RFC 2047 words. Other stores keep the bytes as sent.
        if responses.has_control(value) or (is_aws and not value.isascii()):
            value = f"=?UTF-8?B?{base64.b64encode(value.encode(errors='replace')).decode()}?="
        headers[responses.METADATA + name.lower()] = value
    return headers


def _condition(expect: str) -> dict[str, str]:
    if expect == ABSENT:
        return {"IfNoneMatch": "*"}
    return {} if expect == ANYTHING else {"IfMatch": f'"{expect}"'}
