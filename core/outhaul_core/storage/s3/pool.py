"""Kept-alive HTTP connections, one request at a time on each, with one timer for them all."""

import asyncio
import contextlib
import resource
from collections import defaultdict
from collections.abc import Callable
from typing import cast

from outhaul_core.storage import progress
from outhaul_core.storage.s3.config import Address, Settings
from outhaul_core.storage.s3.dialer import Dialer, ResumingContext, tls_context
from outhaul_core.storage.s3.replies import ReplyReader
from outhaul_core.storage.s3.wire import Call, NoReply, Reply

MAX_CONNECTIONS = 1024
SWEEP_EVERY_S = 0.25
# S3 drops an idle connection after about 20 s, and a NAT gateway may forget one without a word.
MAX_IDLE_S = 20.0
# A connection that was dead before its request shows it within a round trip.
STALE_WITHIN_S = 2.0
WRITE_AT_ONCE_BYTES = 64 * 1024


def connection_limit() -> int:
    """Half of the open-file limit at most, once that is raised as far as is useful and allowed."""
    wanted = 4 * MAX_CONNECTIONS
    soft, hard = (wanted if limit < 0 else limit for limit in resource.getrlimit(resource.RLIMIT_NOFILE))
    if soft < min(wanted, hard):
        with contextlib.suppress(ValueError, OSError):
            ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), ceiling))
            soft = min(wanted, hard)
    return max(1, min(MAX_CONNECTIONS, soft // 2))


class _Link(asyncio.Protocol):
    """One connection."""

    transport: asyncio.Transport
    reader: ReplyReader

    def __init__(self, links: set["_Link"], idle: dict["_Link", None]) -> None:
        self._links = links
        self._idle = idle
        self._new_future = asyncio.get_running_loop().create_future
        self.answer: asyncio.Future[Reply] | None = None
        self.is_open = True
        self.silent_s = 0.0
        self.timeout_s = MAX_IDLE_S
        self.unsent_bytes = 0
        self.note_progress: Callable[[], None] = lambda: None

    def ask(self, head: bytes, call: Call, timeout_s: float) -> asyncio.Future[Reply]:
        if not self.is_open:
            raise NoReply("ConnectionError", "the connection closed with no reply")
        self.reader = ReplyReader(call.method == "HEAD", call.max_reply_bytes)
        self.answer = answer = self._new_future()
        self.silent_s = 0.0
        self.timeout_s = timeout_s
        if len(call.body) <= WRITE_AT_ONCE_BYTES:
            self.transport.write(head + call.body)
        else:
            self.note_progress = progress.listener.get()
            self.transport.write(head)
            self.transport.write(call.body)
        return answer

    def drop(self, error: NoReply | None = None) -> None:
        if error and self.answer and not self.answer.done():
            self.answer.set_exception(error)
        self.answer = None
        self._idle.pop(self, None)
        self._links.discard(self)
        if self.is_open:
            self.is_open = False
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._links.add(self)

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
        try:
            if self.answer and not self.answer.done() and error is None:
                self.answer.set_result(self.reader.end())
            self.drop(NoReply("ConnectionError", "the connection was reset"))
        except NoReply as cut_off:
            self.drop(cut_off)


class Pool:
    """At most `limit` connections, to all hosts together. Callers beyond that wait their turn."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit or connection_limit()
        self._turns = asyncio.Semaphore(self.limit)
        self._links: set[_Link] = set()
        self._connecting = 0
        self._idle: defaultdict[Dialer, dict[_Link, None]] = defaultdict(dict)  # the warmest last
        self._dialers: dict[tuple[str, int, str | None], Dialer] = {}
        self._tls: dict[str, ResumingContext] = {}
        self._sweeper: asyncio.TimerHandle | None = None

    def dialer(self, address: Address, settings: Settings) -> Dialer:
        authorities = settings.trusted_certificates() if address.scheme == "https" else None
        if authorities and authorities not in self._tls:
            self._tls[authorities] = tls_context(authorities)
        dialer = Dialer(address.host, address.port, self._tls[authorities] if authorities else None)
        return self._dialers.setdefault((address.host, address.port, authorities), dialer)

    async def exchange(self, dialer: Dialer, head: bytes, call: Call, timeout_s: float) -> Reply:
        await self._turns.acquire()
        idle = self._idle[dialer]
        link = stale = None
        try:
            if idle:
                link = idle.popitem()[0]
                try:
                    reply = await link.ask(head, call, timeout_s)
                except NoReply as error:
                    if not _may_resend(link, call, error):
                        raise
                    link, stale = None, error
            if link is None:
                link = await self._connect(dialer)
                reply = await link.ask(head, call, timeout_s)
                dialer.keep_session(link.transport)
            # A reply that overtook its request leaves the rest of the body on the way.
            if link.is_open and link.reader.reusable and not (call.body and reply.status >= 300):
                link.answer, link.timeout_s = None, MAX_IDLE_S
                idle[link] = None
                link = None
            if stale and reply.status in (404, 409, 412) and call.method not in ("GET", "HEAD"):
                raise stale  # the first copy of the request may have landed after all, and caused this
            return reply
        finally:
            if link:
                link.drop()
            self._turns.release()

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
            self._sweeper = None
        for link in list(self._links):
            link.drop(NoReply("Closed", "the store was closed"))
        await asyncio.sleep(0)  # transports give up their sockets on the loop's next turn

    async def _connect(self, dialer: Dialer) -> _Link:
        if len(self._links) + self._connecting >= self.limit and (spare := max(self._idle.values(), key=len)):
            next(iter(spare)).drop()
        self._connecting += 1
        try:
            link = await dialer.connect(lambda: _Link(self._links, self._idle[dialer]))
        finally:
            self._connecting -= 1
        self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(SWEEP_EVERY_S, self._sweep)
        return link

    def _sweep(self) -> None:
        # Silence is counted in sweeps, so a process that was frozen or busy does not blame the server.
        for link in list(self._links):
            unsent_bytes = link.transport.get_write_buffer_size() if link.answer else 0
            if (
                unsent_bytes < link.unsent_bytes
            ):  # the kernel takes a body in pieces far larger than a trickle's
                link.note_progress()
            if unsent_bytes != link.unsent_bytes:
                link.unsent_bytes, link.silent_s = unsent_bytes, 0.0
            elif link.silent_s >= link.timeout_s:
                link.drop(NoReply("Timeout", f"the server was silent for {link.timeout_s:g} s"))
            else:
                link.silent_s += SWEEP_EVERY_S
        self._sweeper = (
            asyncio.get_running_loop().call_later(SWEEP_EVERY_S, self._sweep) if self._links else None
        )


def _may_resend(link: _Link, call: Call, error: NoReply) -> bool:
    """Whether the server seems to have closed the connection while it lay idle."""
    # A second CreateMultipartUpload could leave an upload that the caller has no reason to look for.
    return (
        error.code == "ConnectionError"
        and not link.reader.begun
        and link.silent_s < STALE_WITHIN_S
        and call.operation != "CreateMultipartUpload"
    )
