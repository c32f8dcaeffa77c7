"""Connections for bodies that are not held whole.

Each has a thread, which moves the bytes between a file and its socket. The kernel and OpenSSL do nearly all
that work, and without the interpreter's lock, so it spreads over every core.
"""

import asyncio
import contextlib
import select
import socket
import ssl
from collections.abc import Iterator
from itertools import chain

from outhaul_core import progress
from outhaul_core.storage.bodies import CHUNK_BYTES, Chunk
from outhaul_core.storage.s3.errors import NoReply
from outhaul_core.storage.s3.http import (
    PROGRESS_BYTES,
    Dialer,
    HttpRequest,
    Link,
    Reply,
    ReplyReader,
    keep_alive,
)
from outhaul_core.threads import Threads, pause

_WAIT_S = 0.05  # between two checks of whether the caller has given up
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class BulkDialer(Dialer):
    async def _connect_to(self, address: str) -> Link:
        link = _ThreadLink(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
        try:
            await asyncio.get_running_loop().sock_connect(link.wire, (address, self._port))
            if self._tls:
                await link.secure(self._tls, self._host, self._tls.sessions.get(self._host))
        except BaseException:
            link.drop()
            raise
        return link


class _ThreadLink(Link):
    def __init__(self, wire: socket.socket) -> None:
        super().__init__()
        self.wire = wire
        wire.setblocking(False)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        keep_alive(wire)
        self._thread = Threads(1, "bulk")
        self._buffer = memoryview(b"")
        self._reply: Reply | None = None
        self._dropped_for: NoReply | None = None

    async def secure(self, tls: ssl.SSLContext, host: str, session: ssl.SSLSession | None) -> None:
        self.wire = wire = tls.wrap_socket(
            self.wire, server_hostname=host, do_handshake_on_connect=False, session=session
        )
        await self._thread.run(self._shake_hands, wire)

    async def ask(self, request: HttpRequest, timeout_s: float) -> Reply:
        self.reader = ReplyReader(False, request.max_reply_bytes)
        self.answer, self.silent_s, self.timeout_s = request, 0.0, timeout_s
        try:
            return await self._thread.run(self._exchange, request)
        except NoReply as error:
            raise self._dropped_for or error from None

    def session(self) -> ssl.SSLSession | None:
        return self.wire.session if isinstance(self.wire, ssl.SSLSocket) else None

    def drop(self, error: NoReply | None = None) -> None:
        if error and self.answer:
            self._dropped_for = error
            # Its thread is still at work, and would go on with a number that another file may get.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.wire, socket.SHUT_RDWR)
            return
        super().drop()
        if self.is_open:
            self.is_open = False
            self.wire.close()
            self._thread.close()

    def tick(self) -> None:
        if not self.answer:  # else its thread counts, since the time may be the disk's
            super().tick()

    # The rest runs on the thread.

    def _shake_hands(self, wire: ssl.SSLSocket) -> None:
        while True:
            try:
                return wire.do_handshake()
            except ssl.SSLWantReadError:
                self._wait(select.POLLIN)
            except ssl.SSLWantWriteError:
                self._wait(select.POLLOUT)

    def _exchange(self, request: HttpRequest) -> Reply:
        self._reply, self._buffer = None, memoryview(bytearray(CHUNK_BYTES if request.take else 4096))
        try:
            if self._arrived(self._buffer) != b"":
                raise NoReply("ConnectionError", "the connection closed with no reply")
            is_sent = self._send(request)
            while not (self._reply or self.reader.status):
                self._receive()
            if request.take and self.reader.status < 300:
                begun = self._reply or self.reader.so_far()
                request.take(begun, chain([begun.body], () if self._reply else self._rest_of(begun)))
            while not self._reply:
                self._receive()
            self.reader.reusable &= is_sent
            return self._reply
        finally:
            self._reply, self._buffer = None, memoryview(b"")

    def _send(self, request: HttpRequest) -> bool:
        """False if the server has answered or hung up first, as it does when it refuses."""
        body = request.body
        for chunk in chain([request.head], [body] if isinstance(body, bytes) else body.chunks()):
            pause(0)
            unsent = memoryview(chunk)
            while unsent:
                try:
                    unsent = unsent[self.wire.send(unsent) :]
                except _WOULD_BLOCK:
                    self._wait(select.POLLIN | select.POLLOUT)
                    self._feed(self._arrived(self._buffer))
                    if self._reply:
                        return False
                except OSError:
                    return False
                else:
                    self.silent_s = 0.0
                    progress.note()
        return True

    def _rest_of(self, begun: Reply) -> Iterator[Chunk]:
        if (length := self.reader.hand_over()) is None:
            while not self._reply:
                self._receive()
                yield (self._reply or self.reader.so_far()).body
            return
        for offset in range(len(begun.body), length, CHUNK_BYTES):
            chunk = unfilled = self._buffer[: length - offset]
            while unfilled:
                if (data := self._await_into(unfilled)) is None:
                    raise NoReply("ConnectionError", "the connection closed in mid-reply")
                # As for any reply, a trickle is no progress.
                if len(unfilled) // PROGRESS_BYTES != (len(unfilled) - len(data)) // PROGRESS_BYTES:
                    progress.note()
                unfilled = unfilled[len(data) :]
            yield chunk
        self._reply = begun

    def _receive(self) -> None:
        self._feed(self._await_into(self._buffer))

    def _await_into(self, buffer: memoryview) -> Chunk | None:
        pause(0)
        while (data := self._arrived(buffer)) is not None and not data:
            self._wait(select.POLLIN)
        self.silent_s = 0.0
        return data

    def _feed(self, data: Chunk | None) -> None:
        if data is None:
            self._reply = self.reader.end()
        elif data:
            self._reply = self.reader.feed(data)

    def _arrived(self, buffer: memoryview) -> Chunk | None:
        """Without waiting. None once the server has hung up. TLS gives only 16 KiB at a time."""
        size = 0
        try:
            while size < len(buffer):
                if not (count := self.wire.recv_into(buffer[size:])):
                    return buffer[:size] or None
                size += count
        except _WOULD_BLOCK:
            pass
        except OSError:
            if not size:
                raise NoReply("ConnectionError", "the connection was reset") from None
        return buffer[:size]

    def _wait(self, events: int) -> None:
        pause(0)
        poll = select.poll()
        poll.register(self.wire, events)
        if not poll.poll(1000 * _WAIT_S):
            self.silent_s += _WAIT_S
            if self.silent_s > self.timeout_s:
                raise self.timeout()
