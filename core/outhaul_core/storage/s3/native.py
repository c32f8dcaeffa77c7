"""The native transport: a request is one string, signed as it is built and written to a pooled connection."""

import asyncio
import hashlib
import hmac
import time
from typing import NamedTuple

from outhaul_core.storage.s3.config import Keys, Settings
from outhaul_core.storage.s3.errors import ON_BUCKET, Call
from outhaul_core.storage.s3.http import Dialer, Pool, Reply, quote_key
from outhaul_core.storage.s3.responses import HASH_OFF_LOOP_BYTES

EMPTY_SHA256 = hashlib.sha256().hexdigest()


class Signer:
    """Signs for one region with one set of keys. What holds for a whole second is worked out once."""

    def __init__(self, keys: Keys, region: str) -> None:
        self.keys = keys
        self._region = region
        self._second = -1
        self._day = ""

    def head(
        self, method: str, host: str, path: str, query: str, headers: dict[str, str], sha256: str, now: float
    ) -> str:
        """The request line and the headers, all signed, up to but without the blank line."""
        if int(now) != self._second:
            self._move_to(int(now))
        signed = {"host": host, **headers, "x-amz-content-sha256": sha256, **self._own_headers}
        names = sorted(signed)
        sent = canonical = "".join([f"{name}:{signed[name]}\n" for name in names])
        if " " in sent or "\t" in sent or not sent.isascii():
            canonical = "".join([f"{name}:{' '.join(signed[name].split())}\n" for name in names])
        listed = ";".join(names)
        digest = hashlib.sha256(f"{method}\n{path}\n{query}\n{canonical}\n{listed}\n{sha256}".encode())
        signature = self._begun.copy()
        signature.update(digest.hexdigest().encode())
        lines = sent.replace("\n", "\r\n")
        return (
            f"{method} {path}{'?' if query else ''}{query} HTTP/1.1\r\n{lines}"
            f"{self._authorization}{listed}, Signature={signature.hexdigest()}\r\n"
        )

    def _move_to(self, second: int) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
        scope = f"{stamp[:8]}/{self._region}/s3/aws4_request"
        if stamp[:8] != self._day:
            self._day, self._key = stamp[:8], f"AWS4{self.keys.secret_key}".encode()
            for step in scope.split("/"):
                self._key = hmac.digest(self._key, step.encode(), "sha256")
        self._second = second
        self._begun = hmac.new(self._key, f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n".encode(), "sha256")
        self._authorization = (
            f"authorization: AWS4-HMAC-SHA256 Credential={self.keys.access_key}/{scope}, SignedHeaders="
        )
        self._own_headers = {"x-amz-date": stamp}
        if self.keys.token:
            self._own_headers["x-amz-security-token"] = self.keys.token


class _Route(NamedTuple):
    dialer: Dialer
    host: str
    path: str
    is_tls: bool
    signer: Signer


class NativeTransport:
    engine = "native"

    def __init__(self, settings: Settings, timeout_s: float, pool: Pool) -> None:
        self.max_requests = pool.limit
        self._settings = settings
        self._timeout_s = timeout_s
        self._pool = pool
        self._routes: dict[tuple[str, str], _Route] = {}

    async def send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        operation, method, bucket, key, query, headers, body, _ = call
        route = self._routes.get((bucket, region))
        if route is None or route.signer.keys is not keys:
            route = self._routes[bucket, region] = self._route(bucket, region, keys)
        dialer, host, path, is_tls, signer = route
        if not body:
            sha256 = EMPTY_SHA256
        elif len(body) < HASH_OFF_LOOP_BYTES:
            sha256 = hashlib.sha256(body).hexdigest()
        elif is_tls and "content-md5" in headers:
            sha256 = "UNSIGNED-PAYLOAD"  # the signed MD5 guards the body, as with boto3
        else:
            sha256 = (await asyncio.to_thread(hashlib.sha256, body)).hexdigest()
        path = (path or "/") if operation in ON_BUCKET else f"{path}/{quote_key(key)}"
        head = signer.head(method, host, path, query, headers, sha256, time.time() + clock_offset_s)
        length = f"content-length: {len(body)}\r\n" if method in ("PUT", "POST") else ""
        request = f"{head}{length}user-agent: outhaul\r\n\r\n".encode()
        return await self._pool.exchange(dialer, request, call, self._timeout_s)

    async def close(self) -> None:
        await self._pool.close()

    def _route(self, bucket: str, region: str, keys: Keys) -> _Route:
        address = self._settings.address(bucket, region)
        dialer = self._pool.dialer(address, self._settings)
        return _Route(
            dialer, address.authority, address.path, address.scheme == "https", Signer(keys, region)
        )
