"""The boto3 transport: the SDK addresses, signs and sends each call, on a pool of threads.

That brings its proxies, access points and directory buckets. A call is taken from the SDK's client just
before it would be sent, and goes out on botocore's HTTP session. So none of the client's retries or redirects
can run, and the reply is judged by the same readers as the native transport's.
"""

import asyncio
import re
import threading
from datetime import datetime, timedelta
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import boto3
import urllib3.exceptions
from botocore import exceptions, xform_name
from botocore.awsrequest import AWSPreparedRequest
from botocore.config import Config
from botocore.httpsession import URLLib3Session

from outhaul_core.errors import Fault
from outhaul_core.storage import progress
from outhaul_core.storage.s3.config import Keys, Settings, new_session, proxies_for
from outhaul_core.storage.s3.errors import ON_BUCKET, BadReply, Call, NoReply
from outhaul_core.storage.s3.http import CONNECT_TIMEOUT_S, PROGRESS_BYTES, Reply, connection_limit
from outhaul_core.storage.threads import Threads

# boto3 spends some 2 ms of CPU on a request, so more threads would only queue for the interpreter.
MAX_THREADS = 64
_STAMP = "%Y%m%dT%H%M%SZ"
_is_distrust = re.compile(r"CERTIFICATE_VERIFY_FAILED|hostname .* doesn't match|subjectAltName").search
_TIMEOUTS = (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError, urllib3.exceptions.ReadTimeoutError)
_BROKEN = (exceptions.ConnectionError, exceptions.HTTPClientError, urllib3.exceptions.HTTPError, OSError)


class _Signed(BaseException):
    """Carries a request out of the SDK, past the handlers that would take an `Exception` for a failure."""

    def __init__(self, request: AWSPreparedRequest) -> None:
        self.request = request


class _ShiftedContext(dict[str, Any]):
    """botocore has no setting for a wrong clock, but its signers keep their time in the request's context."""

    offset_s = 0.0

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "timestamp":
            value = (datetime.strptime(value, _STAMP) + timedelta(seconds=self.offset_s)).strftime(_STAMP)
        super().__setitem__(name, value)


class SdkTransport:
    engine = "boto3"

    def __init__(self, settings: Settings, timeout_s: float, profile: str | None) -> None:
        self.max_requests = max(1, min(MAX_THREADS, connection_limit() // 4))
        self._settings = settings
        self._timeout_s = timeout_s
        self._session = boto3.Session(botocore_session=new_session(profile))
        self._threads = Threads(self.max_requests, self.engine)
        self._lock = threading.Lock()  # a session is not safe for threads; its clients are
        self._clients: dict[str, tuple[Keys, Any]] = {}
        self._http: dict[str, URLLib3Session] = {}
        self._current = threading.local()

    async def send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        sending = asyncio.ensure_future(self._threads.run(self._send, call, region, keys, clock_offset_s))
        try:
            return await asyncio.shield(sending)
        finally:
            sending.cancel()  # and not awaited, since a request leaves nothing to clear up

    async def close(self) -> None:
        self._threads.close()
        for http in list(self._http.values()):
            http.close()

    def _send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        # botocore's own words are left out of these: they quote URLs, and a proxy's may hold a password.
        try:
            self._current.call, self._current.clock_offset_s = call, clock_offset_s
            return self._exchange(self._sign(call, self._client(region, keys)), call)
        except exceptions.ClientError as error:  # from CreateSession, which a directory bucket needs first
            code = str(error.response.get("Error", {}).get("Code")).encode()
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            return Reply(status, {}, b"<Error><Code>%s</Code></Error>" % code)
        except _TIMEOUTS:
            raise NoReply("Timeout", "the server did not answer in time") from None
        except _BROKEN as error:
            unreadable_bundle = isinstance(error, exceptions.SSLError) and any(
                sign in str(error) for sign in ("No such file", "NO_CERTIFICATE")
            )
            if unreadable_bundle or _is_distrust(str(error)):
                cause = (
                    "the CA bundle is not readable" if unreadable_bundle else "the certificate is not trusted"
                )
                raise NoReply("CertificateError", cause, Fault.UNREACHABLE) from None
            raise NoReply("ConnectionError", f"the connection failed with {type(error).__name__}") from None
        except exceptions.BotoCoreError as error:  # boto3 will not address this bucket
            raise NoReply(type(error).__name__, " ".join(str(error).split()), Fault.UNREACHABLE) from None

    def _sign(self, call: Call, client: Any) -> AWSPreparedRequest:
        parameters = {"Bucket": call.bucket} | ({} if call.operation in ON_BUCKET else {"Key": call.key})
        try:
            getattr(client, xform_name(call.operation))(**parameters)
        except _Signed as signed:
            return signed.request
        raise AssertionError("boto3 sent a request by itself")

    def _exchange(self, request: AWSPreparedRequest, call: Call) -> Reply:
        request.stream_output = True
        response = self._http_session(request.url).send(request)
        if call.body and response.status_code >= 300:
            _retire(response.raw.connection)
        body = bytearray()
        while chunk := response.raw.read(PROGRESS_BYTES, decode_content=False):
            body += chunk
            progress.note()
            if len(body) > call.max_reply_bytes:
                response.raw.close()
                raise BadReply("the reply is larger than any that S3 sends")
        if response.raw.length_remaining:
            response.raw.close()
            raise NoReply("ConnectionError", "the connection closed in mid-reply")
        response.raw.release_conn()
        headers = {
            name.lower().encode("latin-1"): value.encode("latin-1")
            for name, value in response.headers.items()
        }
        return Reply(response.status_code, headers, bytes(body))

    def _http_session(self, url: str) -> URLLib3Session:
        host = urlsplit(url).netloc
        with self._lock:
            if host not in self._http:
                self._http[host] = URLLib3Session(
                    verify=self._settings.ca_bundle or True,  # type: ignore[arg-type]
                    proxies=proxies_for(url),
                    timeout=(CONNECT_TIMEOUT_S, self._timeout_s),  # type: ignore[arg-type]
                    max_pool_connections=self.max_requests,
                )
            return self._http[host]

    def _client(self, region: str, keys: Keys) -> Any:
        with self._lock:
            if region not in self._clients or self._clients[region][0] != keys:
                self._clients[region] = keys, self._new_client(region, keys)
            return self._clients[region][1]

    def _new_client(self, region: str, keys: Keys) -> Any:
        endpoint = self._settings.endpoint
        client = self._session.client(
            "s3",
            region_name=region,
            endpoint_url=endpoint.url if endpoint else None,
            aws_access_key_id=keys.access_key,
            aws_secret_access_key=keys.secret_key,
            aws_session_token=keys.token,
            config=Config(
                connect_timeout=CONNECT_TIMEOUT_S,
                read_timeout=self._timeout_s,
                retries={"total_max_attempts": 1},
                parameter_validation=False,
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
                user_agent_extra="outhaul",
            ),
        )
        events: Any = client.meta.events
        events.register("before-call.s3", self._fill_in)
        events.register("before-sign.s3", self._shift_clock)
        events.register("before-send.s3", self._take)
        return client

    def _fill_in(self, params: dict[str, Any], event_name: str, **_: Any) -> None:
        call: Call = self._current.call
        if event_name.endswith(f".{call.operation}"):
            params["url"] = params["url"].partition("?")[0] + (f"?{call.query}" if call.query else "")
            params["headers"].update(call.headers)
            params["body"] = call.body
            params["context"].pop("checksum", None)  # the call brings its own

    def _shift_clock(self, request: Any, **_: Any) -> None:
        if self._current.clock_offset_s:
            request.context = _ShiftedContext(request.context)
            request.context.offset_s = self._current.clock_offset_s

    def _take(self, request: AWSPreparedRequest, event_name: str, **_: Any) -> None:
        if event_name.endswith(f".{self._current.call.operation}"):
            raise _Signed(request)


def _retire(connection: HTTPConnection) -> None:
    """Keep the socket out of the pool: a server that refused a body may hang up unannounced, as MinIO does.

    The reply can still be read, for it holds the socket open until then.
    """
    if connection.sock:
        connection.sock.close()
        connection.sock = None
