"""Opening connections to one host: its addresses in turn, and TLS."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any, TypeVar

from outhaul_core.errors import Fault
from outhaul_core.storage.s3.wire import CONNECT_TIMEOUT_S, NoReply

# S3 answers each look-up with a few of its many addresses, good for seconds.
RESOLVE_EVERY_S = 10.0

AnyProtocol = TypeVar("AnyProtocol", bound=asyncio.Protocol)


class ResumingContext(ssl.SSLContext):
    """Offers each host its last session, which spares both ends the certificate's part of a handshake."""

    sessions: dict[Any, ssl.SSLSession | None]

    def wrap_bio(
        self,
        incoming: ssl.MemoryBIO,
        outgoing: ssl.MemoryBIO,
        server_side: bool = False,
        server_hostname: str | bytes | None = None,
        session: ssl.SSLSession | None = None,
    ) -> ssl.SSLObject:
        # asyncio has no way to pass a session, so it is slipped in here.
        return super().wrap_bio(
            incoming, outgoing, server_side, server_hostname, self.sessions.get(server_hostname)
        )


def tls_context(authorities: str) -> ResumingContext:
    context = ResumingContext(ssl.PROTOCOL_TLS_CLIENT)  # checks the certificate and the host's name
    context.sessions = {}
    try:
        if os.path.isdir(authorities):
            context.load_verify_locations(capath=authorities)
        else:
            context.load_verify_locations(authorities)
    except OSError:
        raise NoReply(
            "CertificateError", f"{authorities} is not a readable CA bundle", Fault.UNREACHABLE
        ) from None
    return context


class Dialer:
    def __init__(self, host: str, port: int, tls: ResumingContext | None) -> None:
        self.name = f"{host}:{port}"
        self._host = host
        self._port = port
        self._tls = tls
        self._addresses: list[str] = []
        self._resolve_at = 0.0
        self._resolving = asyncio.Lock()
        self._turn = 0
        self._wants_session = tls is not None

    async def connect(self, protocol: Callable[[], AnyProtocol]) -> AnyProtocol:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                *others, last = await self._addresses_in_turn()
                for address in others:
                    try:
                        return await self._connect_to(address, protocol)
                    except ssl.SSLError:
                        raise
                    except OSError:
                        continue
                return await self._connect_to(last, protocol)
        except ssl.SSLCertVerificationError as error:
            cause = f"the certificate of {self.name} is not trusted ({error.verify_message})"
            raise NoReply("CertificateError", cause, Fault.UNREACHABLE) from None
        except TimeoutError:
            raise NoReply("Timeout", f"no connection to {self.name} within {CONNECT_TIMEOUT_S:g} s") from None
        except OSError as error:
            cause = error.strerror or type(error).__name__
            raise NoReply("ConnectionError", f"cannot connect to {self.name} ({cause})") from None

    def keep_session(self, transport: asyncio.Transport) -> None:
        """Called after a connection's first reply, by when a TLS 1.3 server has sent its ticket."""
        if self._wants_session and self._tls and (tls := transport.get_extra_info("ssl_object")):
            self._tls.sessions[self._host] = tls.session
            self._wants_session = False

    async def _connect_to(self, address: str, protocol: Callable[[], AnyProtocol]) -> AnyProtocol:
        _, connected = await asyncio.get_running_loop().create_connection(
            protocol, address, self._port, ssl=self._tls, server_hostname=self._host if self._tls else None
        )
        return connected

    async def _addresses_in_turn(self) -> list[str]:
        """Every address, starting each time at the next. IPv6 comes last, as it is often not routed."""
        async with self._resolving:
            if time.monotonic() >= self._resolve_at:
                await self._resolve()
        self._turn += 1
        start = self._turn % (sum(":" not in address for address in self._addresses) or len(self._addresses))
        return sorted(self._addresses[start:] + self._addresses[:start], key=lambda address: ":" in address)

    async def _resolve(self) -> None:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                self._host, self._port, type=socket.SOCK_STREAM
            )
            self._addresses = sorted({str(info[4][0]) for info in found}, key=lambda address: ":" in address)
        except OSError:
            if not self._addresses:  # else the old ones serve while DNS is away
                raise
        self._resolve_at = time.monotonic() + RESOLVE_EVERY_S
        self._wants_session = self._tls is not None
