"""The native transport: a request is one string, signed as it is built and written to a pooled connection."""

import asyncio
import hashlib
import time
from typing import NamedTuple

from outhaul_core.storage.s3.checksums import HASH_OFF_LOOP_BYTES
from outhaul_core.storage.s3.config import Settings
from outhaul_core.storage.s3.dialer import Dialer
from outhaul_core.storage.s3.pool import Pool
from outhaul_core.storage.s3.signing import EMPTY_SHA256, Signer
from outhaul_core.storage.s3.wire import ON_BUCKET, Call, Keys, Reply, quote_key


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
