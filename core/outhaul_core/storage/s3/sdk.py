"""The boto3 transport: each call is one of the SDK's own operations, made on a pool of threads.

The SDK builds, signs and sends the request and parses the reply, so this is a second opinion on the native
engine. It also brings proxies, access points and directory buckets.
"""

import contextlib
import io
import re
import threading
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import boto3
import urllib3
from botocore import UNSIGNED, exceptions
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.handlers import set_list_objects_encoding_type_url, validate_bucket_name

from outhaul_core import progress, urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage import digests
from outhaul_core.storage.bodies import CHUNK_BYTES, Body, Chunk
from outhaul_core.storage.s3.config import S3Config, new_session
from outhaul_core.storage.s3.errors import ANNOTATION_DIRECTIVE, ON_BUCKET, BadReply, Call, NoReply, Untrusted
from outhaul_core.storage.s3.http import (
    CONNECT_TIMEOUT_S,
    MAX_DOCUMENT_BYTES,
    PROGRESS_BYTES,
    Reply,
    connection_limit,
)
from outhaul_core.storage.s3.keys import Keys
from outhaul_core.storage.s3.responses import ECHOED_KEY, LISTINGS, Listing, bare_etag, is_object, trouble
from outhaul_core.threads import Threads

# boto3 spends some 2 ms of CPU on a request, so more threads would only queue for the interpreter.
MAX_THREADS = 64
_STAMP = "%Y%m%dT%H%M%SZ"
_is_distrust = re.compile(r"CERTIFICATE_VERIFY_FAILED|hostname .* doesn't match|subjectAltName").search
_is_bad_bundle = re.compile(r"No such file|NO_CERTIFICATE").search
_TIMEOUTS = (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError)
_BROKEN = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
    OSError,
)
_WITH_BODY = ("PutObject", "UploadPart", "CompleteMultipartUpload", "DeleteObjects")


class _Done(Exception):
    """Carries a reply out of the SDK before it can misread it, or follow a redirect with retries off."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class _ShiftedContext(dict[str, Any]):
    """botocore has no setting for a wrong clock, but its signers keep their time in the request's context."""

    offset_s = 0.0

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "timestamp":
            value = (datetime.strptime(value, _STAMP) + timedelta(seconds=self.offset_s)).strftime(_STAMP)
        super().__setitem__(name, value)


class _BodyFile:
    """A body as a file, which the SDK reads from its start to its end, perhaps twice."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self.seek(0)

    def __len__(self) -> int:
        return len(self._body)

    def seek(self, offset: int) -> None:
        assert offset == 0
        self._offset, self._chunks = 0, self._body.chunks()

    def tell(self) -> int:
        return self._offset

    def read(self, size: int = -1) -> bytes:
        """A whole chunk, whatever the size that is asked for."""
        chunk = bytes(next(self._chunks, b""))
        self._offset += len(chunk)
        progress.note()
        return chunk


class SdkTransport:
    engine = "boto3"

    def __init__(self, config: S3Config, timeout_s: float) -> None:
        self.max_requests = max(1, min(MAX_THREADS, connection_limit() // 4))
        self._config = config
        self._timeout_s = timeout_s
        session = new_session(config.profile)
        # Dates stay text, as the AWS CLI has them. Parsing them would be most of a listing's cost.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        # It refuses names that other stores have, such as Ceph's tenant:bucket.
        session.unregister("before-parameter-build.s3", validate_bucket_name)  # type: ignore[arg-type]
        # Some stores refuse the parameter that this would put back.
        for listing in *LISTINGS, "ListObjectVersions":
            session.unregister(f"before-parameter-build.s3.{listing}", set_list_objects_encoding_type_url)  # type: ignore[arg-type]
        self._session = boto3.Session(botocore_session=session)
        self._threads = Threads(self.max_requests, self.engine)
        self._lock = threading.Lock()  # a session is not safe for threads; its clients are
        self._clients: dict[tuple[str, int | None], tuple[Keys, Any]] = {}
        self._current = threading.local()  # what the SDK's events need to know of this thread's call

    async def send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        return await self._threads.start(self._send, call, region, keys, clock_offset_s)

    async def close(self) -> None:
        self._threads.close()
        for _, client in list(self._clients.values()):
            client.close()

    def _send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        self._current.call, self._current.clock_offset_s, self._current.mended = call, clock_offset_s, None
        # A server that refused a body may hang up unannounced, as MinIO does. Only closing a client drops a
        # connection, so each thread sends bodies through a client of its own.
        owner = threading.get_ident() if call.operation in _WITH_BODY else None
        try:
            client = self._client(region, owner, keys)
            return self._operate(client, call)
        except _Done as done:
            if owner:
                client.close()
            return done.reply
        except _BROKEN as error:
            of_the_body = error.__context__  # the SDK wraps what a file raises
            raise (of_the_body if isinstance(of_the_body, StoreError) else _broken(error)) from None
        except exceptions.BotoCoreError as error:  # boto3 will not address this bucket
            raise NoReply(type(error).__name__, " ".join(str(error).split()), Fault.UNREACHABLE) from None
        except (NoReply, StoreError):
            raise
        except Exception:  # its parser raises all sorts, and a field may be missing from what it gives
            raise BadReply("boto3 cannot read the reply") from None

    def _operate(self, client: Any, call: Call) -> Reply:
        params = {"Bucket": call.bucket, **call.params}
        if call.operation not in ON_BUCKET:
            params["Key"] = call.key
        if call.operation == "HeadBucket":
            params.pop("RequestPayer", None)
        params.pop("AnnotationDirective", None)  # newer than some releases of boto3, so it goes as a header
        if call.source:
            bucket, key = urls.split(call.source)
            params["CopySource"] = {"Bucket": bucket.replace(":accesspoint:", ":accesspoint/"), "Key": key}
            if version := params.pop("CopySourceVersionId", None):
                params["CopySource"]["VersionId"] = version
        if call.body:
            params["Body"] = call.body if isinstance(call.body, bytes) else _BodyFile(call.body)
        answer = getattr(client, self._methods[call.operation])(**params)
        reply: Reply = self._current.reply
        if call.operation == "GetObject":
            with contextlib.closing(answer["Body"]) as stream:
                chunks = _content(stream, call.reply_bytes)
                if call.take:
                    call.take(reply, chunks)
                else:
                    reply.body = b"".join(chunks)
        elif call.operation in LISTINGS:
            reply.result = _listing(answer)
        else:
            reply.result = answer.get("CopyObjectResult") or answer.get("CopyPartResult") or answer
        return reply

    def _client(self, region: str, owner: int | None, keys: Keys) -> Any:
        with self._lock:
            if (region, owner) not in self._clients or self._clients[region, owner][0] != keys:
                self._clients[region, owner] = keys, self._new_client(region, keys)
            return self._clients[region, owner][1]

    def _new_client(self, region: str, keys: Keys) -> Any:
        endpoint = self._config.endpoint
        client = self._session.client(
            "s3",
            region_name=region,
            endpoint_url=endpoint.url if endpoint else None,
            aws_access_key_id=keys.access_key,
            aws_secret_access_key=keys.secret_key,
            aws_session_token=keys.token,
            verify=self._config.ca_bundle,
            config=Config(
                signature_version=None if keys.access_key else UNSIGNED,
                connect_timeout=CONNECT_TIMEOUT_S,
                read_timeout=self._timeout_s,
                max_pool_connections=self.max_requests,
                retries={"total_max_attempts": 1},
                parameter_validation=False,
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
                user_agent_extra="outhaul",
            ),
        )
        self._methods = {api: method for method, api in client.meta.method_to_api_mapping.items()}
        events: Any = client.meta.events
        events.register_first("request-created.s3", self._before_signing)
        events.register("before-send.s3", lambda **_: self._current.mended)
        events.register_first("needs-retry.s3", self._after_parsing)
        return client

    def _before_signing(self, request: Any, operation_name: str, **_: Any) -> None:
        if self._current.clock_offset_s:
            request.context = _ShiftedContext(request.context)
            request.context.offset_s = self._current.clock_offset_s
        if operation_name == self._current.call.operation:  # and not a directory bucket's CreateSession
            for name, value in self._current.call.headers.items():
                request.headers[name] = value
            if directive := self._current.call.params.get("AnnotationDirective"):
                request.headers[ANNOTATION_DIRECTIVE] = directive
        del request.headers["Expect"]  # it costs a round trip, or a second where the server ignores it
        # Stores older than the SDK's CRC32 demand an MD5, which directory buckets refuse.
        if operation_name == "DeleteObjects" and not urls.is_directory_bucket(self._current.call.bucket):
            del request.headers["x-amz-checksum-crc32"], request.headers["x-amz-sdk-checksum-algorithm"]
            request.headers["Content-MD5"] = digests.encoded("MD5", request.body)

    def _after_parsing(self, response: Any, operation: Any, **_: Any) -> int | None:
        """Keeps the reply. Returning 0 has the SDK go round again, and take `mended` in place of sending."""
        self._current.mended = None
        if response is None:
            return None
        http, parsed = response
        # Not `http.status_code`, which the SDK changes to 500 for a 200 that holds an error.
        status, error = http.raw.status, parsed.get("Error")
        body = b"" if operation.name == "GetObject" and status < 300 else http.content
        if body and http.raw.length_remaining:
            raise NoReply("ConnectionError", "the connection closed in mid-reply")
        if len(body) > MAX_DOCUMENT_BYTES:
            raise BadReply("the reply is larger than any that S3 sends")
        headers = {name.lower().encode(): value.encode("latin-1") for name, value in http.headers.items()}
        self._current.reply = reply = Reply(status, headers, body)
        if operation.name == "GetObjectTagging" and status < 300 and is_object(reply):
            raise _Done(reply)
        if error and error.get("Code", "").isdigit():  # the SDK's way to say that it could not read the body
            # S3 pads a slow reply, and echoes keys that XML forbids. Either would make a success a failure.
            mended = body.lstrip() if body[:1].isspace() else ECHOED_KEY.sub(b"", body)
            if status in (200, 404) and mended and mended != body:
                raw = urllib3.HTTPResponse(io.BytesIO(mended), status=status, preload_content=False)
                self._current.mended = AWSResponse(http.url, status, http.headers, raw)
                return 0
            if status < 300:
                raise BadReply("the reply is cut off, or is not XML")
            error = {}
        if "ExpiresString" in parsed:  # the SDK removes a header that is not a date
            headers[b"expires"] = parsed["ExpiresString"].encode("latin-1")
        if http.status_code >= 300:
            reply.error = {name: value or "" for name, value in (error or {}).items()}
            raise _Done(reply)
        return None


def _content(stream: Any, size: int) -> Iterator[Chunk]:
    """Stops soon after `size` bytes, should there be more."""
    chunk = bytearray()
    try:
        while size >= 0 and (piece := stream.read(PROGRESS_BYTES)):
            size -= len(piece)
            chunk += piece
            progress.note()
            if len(chunk) >= CHUNK_BYTES:
                yield memoryview(chunk)
                chunk = bytearray()
    except OSError as error:  # whoever takes the chunks would blame its disk
        raise _broken(error) from None
    yield memoryview(chunk)


def _broken(error: Exception) -> NoReply:
    """botocore's own words are left out: they quote URLs, and a proxy's may hold a password."""
    if isinstance(error, _TIMEOUTS):
        return NoReply("Timeout", "the server did not answer in time")
    if isinstance(error, exceptions.SSLError) and _is_bad_bundle(str(error)):
        return Untrusted("the CA bundle is not readable")
    if _is_distrust(str(error)):
        return Untrusted("the certificate is not trusted")
    return NoReply("ConnectionError", f"the connection failed with {type(error).__name__}")


def _listing(answer: dict[str, Any]) -> Listing:
    rows = answer.get("Contents", [])
    return Listing(
        envelope=answer,
        folders=[folder["Prefix"] for folder in answer.get("CommonPrefixes", [])],
        keys=[row["Key"] for row in rows],
        sizes=[row["Size"] for row in rows],
        etags=[bare_etag(row.get("ETag")) for row in rows],
        dates=[row["LastModified"] for row in rows],
        troubles=[
            trouble(row.get("StorageClass"), row.get("RestoreStatus", {}).get("IsRestoreInProgress") is False)
            for row in rows
        ],
    )
