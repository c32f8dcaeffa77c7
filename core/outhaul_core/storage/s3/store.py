"""The `Store` protocol in S3's words, for any transport."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol, TypeVar

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage import progress
from outhaul_core.storage.s3 import errors, responses
from outhaul_core.storage.s3.config import Credentials, Keys, is_region
from outhaul_core.storage.s3.errors import MAX_DOCUMENT_BYTES, ON_BUCKET, BadReply, Call, NoReply
from outhaul_core.storage.s3.http import Reply, query_string, quote_key
from outhaul_core.storage.s3.responses import parse_date, read_error
from outhaul_core.storage.store import (
    ABSENT,
    ANYTHING,
    Connection,
    Entry,
    Level,
    ObjectInfo,
    Page,
    Part,
    Properties,
    Split,
    Upload,
    Written,
    WrittenPart,
)


class Transport(Protocol):
    engine: str
    max_requests: int

    async def send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        """Sign and send a call once. A reply of any status is returned; the lack of one is `NoReply`."""

    async def close(self) -> None: ...


# S3 tolerates 15 minutes. A bare 403 with this much skew is worth a second try.
SUSPECT_SKEW_S = 10 * 60

Result = TypeVar("Result")


class Client:
    def __init__(self, transport: Transport, credentials: Credentials, region: str) -> None:
        self.transport = transport
        self.clock_offset_s = 0.0  # the store's clock minus ours
        self.on_amazon: set[str] = set()  # the buckets whose server has said that it is Amazon S3
        self._credentials = credentials
        self._default_region = region
        self._regions: dict[str, str] = {}

    async def call(self, call: Call, read: Callable[[Reply], Result]) -> Result:
        """What `read` makes of a good reply. Anything else is a `StoreError`."""
        repaired: tuple[str, ...] = ()
        try:
            if not call.key and call.operation not in ON_BUCKET:
                # With no key, S3 would take a PUT or a DELETE as meant for the bucket itself.
                raise NoReply("EmptyKey", "the URL names a bucket and no object", Fault.PERMANENT)
            while True:
                keys = self._credentials.at_hand() or await self._credentials.replace(None)
                region, offset_s = self._regions.get(call.bucket, self._default_region), self.clock_offset_s
                reply = await self.transport.send(call, region, keys, offset_s)
                if call.operation in ON_BUCKET and reply.header(b"server") == "AmazonS3":
                    self.on_amazon.add(call.bucket)
                # An object's own bytes may look like an error document.
                if 200 <= reply.status < 300 and (
                    call.operation == "GetObject" or not responses.is_error(reply.body)
                ):
                    return read(reply)
                refusal = read_error(call, reply)
                if "region" not in repaired and self._repair_region(call, refusal, region):
                    repaired += ("region",)
                elif "clock" not in repaired and self._repair_clock(reply, refusal, offset_s):
                    repaired += ("clock",)
                elif "keys" not in repaired and await self._repair_keys(refusal, keys):
                    repaired += ("keys",)
                else:
                    raise errors.refused(call, refusal, keys)
        except NoReply as error:
            raise errors.unanswered(call, error) from None

    async def close(self) -> None:
        self._credentials.close()
        await self.transport.close()

    def _repair_region(self, call: Call, refusal: errors.ErrorReply, used: str) -> bool:
        # The name becomes part of a host's, so it is checked; a redirect's Location is never followed.
        if not refusal.region or refusal.region == used or not is_region(refusal.region):
            return False
        self._regions[call.bucket] = refusal.region
        return refusal.status in (301, 302, 307, 400)

    def _repair_clock(self, reply: Reply, refusal: errors.ErrorReply, used_offset_s: float) -> bool:
        if (
            refusal.status != 403
            or not (date := parse_date(reply.header(b"date")))
            or not 2000 < date.year < 3000
        ):
            return False
        offset_s = date.timestamp() - time.time()
        is_suspect = refusal.is_bare and abs(offset_s - used_offset_s) > SUSPECT_SKEW_S
        if refusal.code != "RequestTimeTooSkewed" and not is_suspect:
            return False
        self.clock_offset_s = offset_s
        return True

    async def _repair_keys(self, refusal: errors.ErrorReply, used: Keys) -> bool:
        # To a HEAD, an expired token is only a bare 400.
        is_suspect = refusal.is_bare and refusal.status == 400 and used.token is not None
        if refusal.code not in errors.EXPIRED and not is_suspect:
            return False
        try:
            await self._credentials.replace(used)
        except NoReply:
            if is_suspect:
                return False
            raise
        return True


_XML = {"content-type": "application/xml"}
_MAX_REMEMBERED_PROPERTIES = 256
_Listed = TypeVar("_Listed", Page, Level)


class S3Store:
    def __init__(
        self, client: Client, connection: Connection, is_aws: bool, is_directory: bool = False
    ) -> None:
        self.engine = client.transport.engine
        self.max_requests = client.transport.max_requests
        self.seeks = not is_directory
        self._client = client
        self._is_aws = is_aws
        self._is_directory = is_directory
        self._has_archives = False
        self._checksums_parts = True  # until the store shows that it cannot
        self._always: dict[str, str] = {}
        if connection.request_payer:
            self._always["x-amz-request-payer"] = "requester"
        if connection.expected_bucket_owner:
            self._always["x-amz-expected-bucket-owner"] = connection.expected_bucket_owner
        # By identity. Each entry holds its `Properties`, so that no other can come to have the same id.
        self._copy_headers: dict[int, tuple[Properties, dict[str, str]]] = {}

    async def check(self, url: str) -> None:
        try:
            await self._client.call(self._call("HeadBucket", "HEAD", urls.root(url)), responses.nothing)
        except StoreError as error:
            if error.fault is not Fault.DENIED:
                raise

    def split(self, url: str) -> Split:
        """Only Amazon is trusted with `start-after`: MinIO may answer with a short page marked as the last.

        Which server this is shows in its first reply about the bucket.
        """
        if self._is_directory:
            return Split.NEVER
        return Split.BY_RANGE if urls.split(url)[0] in self._client.on_amazon else Split.BY_PREFIX

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        while True:
            start = after if after and token is None and self.split(prefix) is Split.BY_RANGE else ""
            more = {"start-after": urls.split(start)[1]} if start else {}
            entries, token = await self._list(
                prefix, token, more, partial(responses.page, prefix, start, token)
            )
            if after and not start:
                entries = [entry for entry in entries if entry.url > after]
            if entries or token is None:
                return Page(entries, token)
            progress.note()

    async def list_level(self, prefix: str, token: object | None = None) -> Level:
        return await self._list(prefix, token, {"delimiter": "/"}, partial(responses.level, prefix, token))

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        if not urls.split(url)[1]:
            return None  # S3 would answer for the bucket
        call = self._call(
            "HeadObject", "HEAD", url, extra={"x-amz-checksum-mode": "ENABLED"} if checksum else {}
        )
        try:
            return await self._client.call(
                call, lambda reply: responses.object_info(url, reply, self._is_aws)
            )
        except StoreError as error:
            if error.fault is Fault.MISSING:
                return None
            raise

    async def tags(self, url: str) -> Mapping[str, str]:
        if self._is_directory:
            return {}  # objects there can have none
        call = self._call("GetObjectTagging", "GET", url, {"tagging": ""})
        return await self._client.call(call, lambda reply: responses.read_tags(reply.body))

    async def read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        # No range can name zero bytes, but the version must be checked all the same.
        span = {"range": f"bytes={offset}-{offset + size - 1}"} if size else {}
        operation, method = ("GetObject", "GET") if size else ("HeadObject", "HEAD")
        call = self._call(operation, method, url, extra={"if-match": f'"{etag}"', **span})
        call = call._replace(max_reply_bytes=max(size, MAX_DOCUMENT_BYTES))
        return await self._client.call(call, partial(responses.content, etag, offset, size))

    async def write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        call = self._call("PutObject", "PUT", url, extra=_condition(expect))
        call.headers.update(self._object_headers(call, properties))
        return await self._client.call(
            await _with_body(call, data, properties.checksum_algorithm), responses.put
        )

    async def copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        bucket, _, key = target[5:].partition("/")
        own = {"x-amz-copy-source": _copy_source(source), "x-amz-copy-source-if-match": f'"{etag}"'}
        call = Call("CopyObject", "PUT", bucket, key, "", own)
        own.update((self._copy_headers.get(id(properties)) or self._prepare_copies(call, properties))[1])
        own.update(_condition(expect))
        return await self._client.call(call, responses.copy)

    async def open_upload(self, url: str, properties: Properties) -> Upload:
        call = self._call("CreateMultipartUpload", "POST", url, {"uploads": ""})
        call.headers.update(self._object_headers(call, properties))
        if algorithm := properties.checksum_algorithm if self._checksums_parts else None:
            call.headers["x-amz-checksum-algorithm"] = algorithm
            if algorithm.startswith("CRC"):
                call.headers["x-amz-checksum-type"] = "FULL_OBJECT"
        return Upload(url, await self._client.call(call, responses.upload_id), algorithm)

    async def copy_part(self, upload: Upload, part: Part, source: str, etag: str) -> WrittenPart:
        extra = {"x-amz-copy-source": _copy_source(source), "x-amz-copy-source-if-match": f'"{etag}"'}
        if part.size:
            extra["x-amz-copy-source-range"] = f"bytes={part.offset}-{part.offset + part.size - 1}"
        call = self._call("UploadPartCopy", "PUT", upload.url, _part_query(upload, part), extra)
        try:
            return await self._client.call(call, partial(responses.copied_part, upload, part))
        except StoreError as error:
            if self._is_aws or not upload.checksum_algorithm or not _is_checksum_refusal(error):
                raise
            # MinIO computes no checksum when it copies. It says so only here, so the upload must begin again
            # without one, which is also what its single copies get.
            self._checksums_parts = False
            await self.abort_upload(upload)
            hint = "this store computes no checksum when it copies: resume, or drop --checksum-algorithm"
            raise StoreError(Fault.UPLOAD_GONE, error.code, error.message, hint) from None

    async def write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart:
        call = self._call("UploadPart", "PUT", upload.url, _part_query(upload, part))
        call = await _with_body(call, data, upload.checksum_algorithm)
        etag = await self._client.call(call, lambda reply: responses.bare_etag(reply.header(b"etag")))
        return WrittenPart(part.number, etag, call.headers.get(_checksum_header(upload.checksum_algorithm)))

    async def complete_upload(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        extra = {**_XML, **_condition(expect), "x-amz-mp-object-size": str(size)}
        call = self._call("CompleteMultipartUpload", "POST", upload.url, {"uploadId": upload.id}, extra)
        body = responses.write_completion(parts, upload.checksum_algorithm)
        return await self._client.call(call._replace(body=body), responses.completion)

    async def abort_upload(self, upload: Upload) -> None:
        call = self._call("AbortMultipartUpload", "DELETE", upload.url, {"uploadId": upload.id})
        try:
            await self._client.call(call, responses.no_content)
        except StoreError as error:
            if error.fault not in (Fault.UPLOAD_GONE, Fault.MISSING):
                raise

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        key = urls.split(url)[1]
        # MinIO takes only a whole key for the prefix, and a directory bucket only a folder.
        prefix = key[: key.rfind("/") + 1] if self._is_directory else key
        found: list[responses.OpenUpload] = []
        markers: dict[str, str] | None = {}
        while markers is not None:
            query = {"uploads": "", "encoding-type": "url", "prefix": prefix, **markers}
            call = self._call("ListMultipartUploads", "GET", url, query)
            uploads, markers = await self._client.call(call, partial(responses.uploads, markers))
            found += uploads
            progress.note()
        earliest = int(since + self._client.clock_offset_s)  # S3 tells whole seconds
        return [Upload(url, upload.id) for upload in found if upload.key == key and upload.began >= earliest]

    async def delete(self, entries: Sequence[Entry]) -> Mapping[str, StoreError]:
        singles = {
            entry.url: entry for entry in entries if responses.is_unfit_for_xml(urls.split(entry.url)[1])
        }
        batch = [entry for entry in entries if entry.url not in singles]
        staying = await self._delete_batch(batch) if batch else {}
        for url, entry in singles.items():
            progress.note()
            call = self._call("DeleteObject", "DELETE", url, extra={"if-match": f'"{entry.etag}"'})
            try:
                await self._client.call(call, responses.no_content)
            except StoreError as error:
                staying[url] = error
        return {url: error for url, error in staying.items() if error.fault is not Fault.MISSING}

    async def close(self) -> None:
        await self._client.close()

    async def _delete_batch(self, entries: Sequence[Entry]) -> dict[str, StoreError]:
        etags = {urls.split(entry.url)[1]: entry.etag for entry in entries}
        root = urls.root(entries[0].url)
        if any(not entry.url.startswith(root) for entry in entries):
            raise ValueError("one call deletes from one bucket")
        call = self._call("DeleteObjects", "POST", root, {"delete": ""}, _XML)
        call = await _with_body(call, responses.write_deletion(etags.items()), None)
        answers = await self._client.call(call, lambda reply: responses.read_deletions(reply.body))
        staying = {}
        for key in etags:
            if key not in answers:
                error = BadReply("the reply does not mention this key")
                staying[root + key] = errors.unanswered(call._replace(key=key), error)
            elif (answer := answers[key]) is not None:
                refusal = errors.ErrorReply(
                    200, answer.get("Code") or "InternalError", answer.get("Message", "")
                )
                staying[root + key] = errors.refused(call._replace(key=key), refusal)
        return staying

    def _call(
        self,
        operation: str,
        method: str,
        url: str,
        query: dict[str, str] | None = None,
        extra: dict[str, str] | None = None,
    ) -> Call:
        bucket, key = urls.split(url)
        return Call(
            operation, method, bucket, key, query_string(query or {}), {**self._always, **(extra or {})}
        )

    async def _list(
        self, prefix: str, token: object | None, more: dict[str, str], read: Callable[[Reply], _Listed]
    ) -> _Listed:
        query = {"list-type": "2", "encoding-type": "url", "prefix": urls.split(prefix)[1]}
        query |= {name: value for name, value in more.items() if value}
        if token is not None:
            query["continuation-token"] = str(token)
        call = self._call("ListObjectsV2", "GET", prefix, query)
        # Some stores refuse a header that they do not know, so only Amazon gets it before it is needed.
        if not (self._has_archives or self.split(prefix) is Split.BY_RANGE):
            listed = await self._client.call(call, read)
            if not any(entry.trouble for entry in listed.entries):
                return listed
            self._has_archives = True
        call.headers["x-amz-optional-object-attributes"] = "RestoreStatus"
        return await self._client.call(call, read)

    def _object_headers(self, call: Call, properties: Properties) -> dict[str, str]:
        try:
            return responses.for_object(properties, self._is_aws)
        except NoReply as error:
            raise errors.unanswered(call, error) from None

    def _prepare_copies(self, call: Call, properties: Properties) -> tuple[Properties, dict[str, str]]:
        """Work out the headers that all copies with these properties share."""
        shared = {**self._always, **self._object_headers(call, properties)}
        if properties.tags or not self._is_directory:
            shared["x-amz-tagging-directive"] = "REPLACE"
        if properties.headers is not None or properties.metadata is not None:
            shared["x-amz-metadata-directive"] = "REPLACE"
        if properties.checksum_algorithm:
            shared["x-amz-checksum-algorithm"] = properties.checksum_algorithm
        if len(self._copy_headers) >= _MAX_REMEMBERED_PROPERTIES:
            self._copy_headers.clear()
        return self._copy_headers.setdefault(id(properties), (properties, shared))


def _condition(expect: str) -> dict[str, str]:
    if expect == ABSENT:
        return {"if-none-match": "*"}
    return {} if expect == ANYTHING else {"if-match": f'"{expect}"'}


def _copy_source(url: str) -> str:
    if not url.startswith("s3://arn:"):
        return quote_key(url[5:])
    arn, key = urls.split(url)
    return quote_key(f"{arn.replace(':accesspoint:', ':accesspoint/')}/object/{key}")


def _part_query(upload: Upload, part: Part) -> dict[str, str]:
    return {"partNumber": str(part.number), "uploadId": upload.id}


def _checksum_header(algorithm: str | None) -> str:
    return f"x-amz-checksum-{algorithm}".lower()


async def _with_body(call: Call, data: bytes, algorithm: str | None) -> Call:
    """Every body travels with a digest, which DeleteObjects and buckets under Object Lock demand."""
    try:
        call.headers[_checksum_header(algorithm) if algorithm else "content-md5"] = await responses.compute(
            algorithm or "MD5", data
        )
    except NoReply as error:
        raise errors.unanswered(call, error) from None
    if algorithm:
        call.headers["x-amz-sdk-checksum-algorithm"] = algorithm
    return call._replace(body=data)


def _is_checksum_refusal(error: StoreError) -> bool:
    return error.code == "InvalidArgument" and "checksum missing" in error.message
