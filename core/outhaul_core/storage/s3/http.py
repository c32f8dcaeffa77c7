"""HTTP for the native engine: reading a reply, opening a connection, and keeping connections alive."""

import asyncio
import contextlib
import os
import resource
import socket
import ssl
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from outhaul_core import progress
from outhaul_core.pacer import Window
from outhaul_core.storage.bodies import Body, Chunk
from outhaul_core.storage.s3.config import Address, S3Config
from outhaul_core.storage.s3.errors import BadReply, NoReply, Untrusted

CONNECT_TIMEOUT_S = 5.0
# So much more of a reply counts as progress. A trickle does not.
PROGRESS_BYTES = 16 * 1024
# A page of 1,000 keys of 1,024 bytes, every byte escaped, is under half of this.
MAX_DOCUMENT_BYTES = 16 * 2**20
MAX_HEAD_BYTES = 256 * 1024
# S3 answers each look-up with a few of its many addresses, good for seconds.
RESOLVE_EVERY_S = 10.0
MAX_CONNECTIONS = 1024
_sharers = 1
TICK_S = 0.25
# S3 drops an idle connection after about 20 s, and a NAT gateway may forget one without a word.
MAX_IDLE_S = 20.0
# A connection that was dead before its request shows it within a round trip.
STALE_WITHIN_S = 2.0
WRITE_AT_ONCE_BYTES = 64 * 1024
# A reset is sent once. If that packet is lost, only a probe can spare the request its whole timeout.
PROBE_EVERY_S = 5


class HttpRequest(NamedTuple):
    head: bytes
    body: bytes | Body
    method: str
    max_reply_bytes: int
    may_resend: bool
    take: Callable[["Reply", Iterable[Chunk]], None] | None = None


@dataclass(slots=True)
class Reply:
    status: int
    headers: dict[bytes, bytes]  # by lower-case name; bytes, since few are ever read
    body: bytes
    # A transport fills in one of these from the body, under the names that the S3 API gives.
    result: Any = None
    error: Mapping[str, str] | None = None

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else header_text(value)


Then = Callable[[asyncio.Future[Reply]], None]


def header_text(value: bytes) -> str:
    try:
        return value.strip().decode()
    except UnicodeDecodeError:
        return value.strip().decode("latin-1")


class ReplyReader:
    """Reads one reply from bytes as they arrive. It does no I/O, so it can be fuzzed."""

    def __init__(self, is_head: bool, max_body_bytes: int) -> None:
        self.begun = False  # a byte has come
        self.reusable = False  # the connection may carry another request
        self._is_head = is_head
        self._room = max_body_bytes + MAX_HEAD_BYTES
        self._note_progress = progress.listener.get()  # `feed` is not called in the asker's context
        self.status = self._unnoted = 0
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._reply: Reply | None = None
        self._parser = HttpResponseParser(self)

    def feed(self, data: Chunk) -> Reply | None:
        """The reply, once it is whole. After that, or an error, the reader is spent."""
        self.begun = True
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            if self._reply is None:
                raise BadReply("the reply is not valid HTTP") from None
            self.reusable = False
        self._room -= len(data)
        if self._room < 0:
            raise BadReply("the reply is larger than any that S3 sends")
        if self._reply is not None:
            # It points back here, and a cycle for each request would keep the collector busy.
            del self._parser
        elif (unnoted := self._unnoted + len(data)) < PROGRESS_BYTES:
            self._unnoted = unnoted
        else:
            self._unnoted = 0
            self._note_progress()
        return self._reply

    def end(self) -> Reply:
        """The server has closed the connection, which ends only a reply that states no length."""
        if self.status and not self._headers.keys() & {b"content-length", b"transfer-encoding"}:
            return Reply(self.status, self._headers, b"".join(self._body))
        when = "in mid-reply" if self.begun else "with no reply"
        raise NoReply("ConnectionError", f"the connection closed {when}")

    def so_far(self) -> Reply:
        """With as much of the body as has come since the last call, which is then no longer kept."""
        body, self._body = b"".join(self._body), []
        return Reply(self.status, self._headers, body)

    def hand_over(self) -> int | None:
        """The body's length, if it is stated. The caller then reads the rest itself, which spares a copy."""
        if b"transfer-encoding" in self._headers or b"content-length" not in self._headers:
            return None
        self.reusable = self._parser.should_keep_alive()
        del self._parser
        return int(self._headers[b"content-length"])

    # The parser calls these.

    def on_message_begin(self) -> None:
        # Bytes after the reply answer no request: the connection is out of step.
        self.reusable = False
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # a trailer is not a header
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:  # 100 Continue and its like come before the real reply
            self.status = status
            if self._is_head:
                self.on_message_complete()

    def on_body(self, data: bytes) -> None:
        self.reusable = False
        self._body.append(data)

    def on_message_complete(self) -> None:
        if self.status and self._reply is None:
            self._reply = Reply(self.status, self._headers, b"".join(self._body))
            self.reusable = self._parser.should_keep_alive()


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
        session = self.sessions.get(server_hostname)
        return super().wrap_bio(incoming, outgoing, server_side, server_hostname, session)


def tls_context(authorities: str) -> ResumingContext:
    context = ResumingContext(ssl.PROTOCOL_TLS_CLIENT)  # checks the certificate and the host's name
    context.sessions = {}
    try:
        if os.path.isdir(authorities):
            context.load_verify_locations(capath=authorities)
        else:
            context.load_verify_locations(authorities)
    except OSError:
        raise Untrusted(f"{authorities} is not a readable CA bundle") from None
    return context


class Dialer:
    """Opens connections to one host, trying its addresses in turn."""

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

    async def connect(self) -> "Link":
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                addresses = await self._addresses_in_turn()
                while True:
                    try:
                        return await self._connect_to(addresses.pop(0))
                    except OSError as error:
                        if isinstance(error, ssl.SSLError) or not addresses:
                            raise
        except ssl.SSLCertVerificationError as error:
            raise Untrusted(
                f"the certificate of {self.name} is not trusted ({error.verify_message})"
            ) from None
        except TimeoutError:
            raise NoReply("Timeout", f"no connection to {self.name} within {CONNECT_TIMEOUT_S:g} s") from None
        except OSError as error:
            cause = error.strerror or type(error).__name__
            raise NoReply("ConnectionError", f"cannot connect to {self.name} ({cause})") from None

    def keep_session(self, link: "Link") -> None:
        """Called after a connection's first reply, by when a TLS 1.3 server has sent its ticket."""
        if self._wants_session and self._tls and (session := link.session()):
            self._tls.sessions[self._host] = session
            self._wants_session = False

    async def _connect_to(self, address: str) -> "Link":
        transport, connected = await asyncio.get_running_loop().create_connection(
            _LoopLink, address, self._port, ssl=self._tls, server_hostname=self._host if self._tls else None
        )
        keep_alive(transport.get_extra_info("socket"))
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
            # uvloop resolves on threads of its own, which outlast the main one.
            found = await asyncio.get_running_loop().getaddrinfo(
                self._host, self._port, type=socket.SOCK_STREAM
            )
            self._addresses = sorted({str(info[4][0]) for info in found}, key=lambda address: ":" in address)
        except OSError:
            if not self._addresses:  # else the old ones serve while DNS is away
                raise
        self._resolve_at = time.monotonic() + RESOLVE_EVERY_S
        self._wants_session = self._tls is not None


def keep_alive(wire: socket.socket) -> None:
    with contextlib.suppress(OSError, AttributeError):  # closed already, or not on Linux
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_EVERY_S)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, PROBE_EVERY_S)


def share_open_files(runs: int) -> None:
    """For a process that drives so many runs at once, each with connections of its own."""
    global _sharers
    _sharers = runs


def connection_limit() -> int:
    """Half of the open-file limit at most, once that is raised as far as is useful and allowed."""
    wanted = 4 * MAX_CONNECTIONS * _sharers
    soft, hard = (wanted if limit < 0 else limit for limit in resource.getrlimit(resource.RLIMIT_NOFILE))
    if soft < min(wanted, hard):
        with contextlib.suppress(ValueError, OSError):
            ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), ceiling))
            soft = min(wanted, hard)
    return max(1, min(MAX_CONNECTIONS, soft // 2 // _sharers))


class Link(ABC):
    """One connection."""

    reader: ReplyReader

    def __init__(self) -> None:
        self.homes: tuple[dict[Link, None], ...] = ()  # where the pool keeps it
        self.answer: object = None  # None while it is idle
        self.is_open = True
        self.silent_s = 0.0
        self.timeout_s = MAX_IDLE_S

    @abstractmethod
    def ask(self, request: HttpRequest, timeout_s: float) -> Awaitable[Reply]: ...

    @abstractmethod
    def session(self) -> ssl.SSLSession | None: ...

    def drop(self, error: NoReply | None = None) -> None:
        self.answer = None
        for home in self.homes:
            home.pop(self, None)

    def tick(self) -> None:
        """Silence is counted in ticks, so a process that was frozen or busy does not blame the server."""
        if self.silent_s >= self.timeout_s:
            self.drop(self.timeout())
        else:
            self.silent_s += TICK_S

    def timeout(self) -> NoReply:
        return NoReply("Timeout", f"the server was silent for {self.timeout_s:g} s")

    def was_stale(self, error: NoReply) -> bool:
        """Whether the server seems to have closed the connection while it lay idle."""
        return error.code == "ConnectionError" and not self.reader.begun and self.silent_s < STALE_WITHIN_S


class _LoopLink(Link, asyncio.Protocol):
    """One that the event loop serves, for bodies that are held whole."""

    transport: asyncio.Transport
    answer: asyncio.Future[Reply] | None

    def __init__(self) -> None:
        super().__init__()
        self._new_future = asyncio.get_running_loop().create_future
        self._unsent_bytes = 0
        self._note_progress: Callable[[], None] = lambda: None

    def ask(self, request: HttpRequest, timeout_s: float) -> asyncio.Future[Reply]:
        if not self.is_open:
            raise NoReply("ConnectionError", "the connection closed with no reply")
        self.reader = ReplyReader(request.method == "HEAD", request.max_reply_bytes)
        self.answer = answer = self._new_future()
        self.silent_s = 0.0
        self.timeout_s = timeout_s
        body: bytes = request.body  # type: ignore[assignment]
        if len(body) <= WRITE_AT_ONCE_BYTES:
            self.transport.write(request.head + body)
        else:
            self._note_progress = progress.listener.get()
            self.transport.write(request.head)
            self.transport.write(body)
        return answer

    def session(self) -> ssl.SSLSession | None:
        tls: ssl.SSLObject | None = self.transport.get_extra_info("ssl_object")
        return tls.session if tls else None

    def drop(self, error: NoReply | None = None) -> None:
        if error and self.answer and not self.answer.done():
            self.answer.set_exception(error)
        super().drop()
        if self.is_open:
            self.is_open = False
            self.transport.abort()

    def tick(self) -> None:
        unsent_bytes = self.transport.get_write_buffer_size() if self.answer else 0
        # The kernel takes a body in pieces far larger than a trickle's.
        if unsent_bytes < self._unsent_bytes:
            self._note_progress()
        if unsent_bytes != self._unsent_bytes:
            self._unsent_bytes, self.silent_s = unsent_bytes, 0.0
        else:
            super().tick()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.answer is None or self.answer.done():
            self.drop()
            return
        self.silent_s = 0.0
        try:
            if reply := self.reader.feed(data):
                self.answer.set_result(reply)
        except NoReply as error:
            self.drop(error)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        if self.answer and not self.answer.done():
            try:
                if error:
                    raise NoReply("ConnectionError", "the connection was reset")
                self.answer.set_result(self.reader.end())
            except NoReply as failure:
                self.answer.set_exception(failure)
        self.drop()


async def _at_once() -> None:
    pass


class Pool:
    """At most `limit` connections, to all hosts together. Callers beyond that wait their turn."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit or connection_limit()
        # Awaited once a new connection is up, since a process may have been frozen while that took.
        self.before_writing: Callable[[], Awaitable[None]] = _at_once
        self._turns = Window(self.limit)
        self._links: dict[Link, None] = {}
        self._connecting = 0
        self._idle: defaultdict[Dialer, dict[Link, None]] = defaultdict(dict)  # the warmest last
        self._dialers: dict[tuple[object, ...], Dialer] = {}
        self._tls: dict[str, ResumingContext] = {}
        self._timer: asyncio.TimerHandle | None = None

    def dialer(self, address: Address, config: S3Config, kind: type[Dialer] = Dialer) -> Dialer:
        authorities = config.trusted_certificates() if address.scheme == "https" else None
        if authorities and authorities not in self._tls:
            self._tls[authorities] = tls_context(authorities)
        dialer = kind(address.host, address.port, self._tls[authorities] if authorities else None)
        return self._dialers.setdefault((kind, address.host, address.port, authorities), dialer)

    async def exchange(self, dialer: Dialer, request: HttpRequest, timeout_s: float) -> Reply:
        await self._turns.enter()
        idle = self._idle[dialer]
        link = stale = None
        try:
            if idle:
                link = idle.popitem()[0]
                try:
                    reply = await link.ask(request, timeout_s)
                except NoReply as error:
                    if not (request.may_resend and link.was_stale(error)):
                        raise
                    link, stale = None, error
            if link is None:
                link = await self._connect(dialer)
                if request.method not in ("GET", "HEAD"):
                    await self.before_writing()
                reply = await link.ask(request, timeout_s)
                dialer.keep_session(link)
            # A reply that overtook its request leaves the rest of the body on the way.
            if link.is_open and link.reader.reusable and not (request.body and reply.status >= 300):
                link.answer, link.timeout_s = None, MAX_IDLE_S
                idle[link] = None
                link = None
            if stale and reply.status in (404, 409, 412) and request.method not in ("GET", "HEAD"):
                raise stale  # the first copy of the request may have landed after all, and caused this
            return reply
        finally:
            if link:
                link.drop()
            self._turns.leave()

    def start(
        self, dialer: Dialer, timeout_s: float, request: HttpRequest, then: Then
    ) -> asyncio.Future[Reply]:
        """For a request with no body. Where a connection is idle it takes no task, and is sent only once."""
        idle = self._idle[dialer]
        if not (idle and self._turns.try_enter()):
            exchange = asyncio.create_task(self.exchange(dialer, request, timeout_s))
            exchange.add_done_callback(then)
            return exchange
        link = cast(_LoopLink, idle.popitem()[0])

        def release(answer: asyncio.Future[Reply]) -> None:
            if link.is_open and link.reader.reusable and not answer.cancelled():
                link.answer, link.timeout_s = None, MAX_IDLE_S
                idle[link] = None
            else:
                link.drop()
            self._turns.leave()
            then(answer)

        answer = link.ask(request, timeout_s)
        answer.add_done_callback(release)
        return answer

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for link in list(self._links):
            link.drop(NoReply("Closed", "the store was closed") if link.answer else None)
        await asyncio.sleep(0)  # transports give up their sockets on the loop's next turn

    async def _connect(self, dialer: Dialer) -> Link:
        if len(self._links) + self._connecting >= self.limit and (spare := max(self._idle.values(), key=len)):
            next(iter(spare)).drop()
        self._connecting += 1
        try:
            link = await dialer.connect()
        finally:
            self._connecting -= 1
        link.homes = self._links, self._idle[dialer]
        self._links[link] = None
        self._timer = self._timer or asyncio.get_running_loop().call_later(TICK_S, self._tick)
        return link

    def _tick(self) -> None:
        for link in list(self._links):
            link.tick()
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick) if self._links else None
