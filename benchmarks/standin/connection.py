"""HTTP/1.1 on httptools: whole requests in, replies out, one at a time."""

import asyncio
import socket
import struct
from collections.abc import Callable, Iterator
from email.utils import formatdate
from functools import lru_cache
from http.client import responses

import httptools

from benchmarks.standin.buckets import MAX_REQUEST_BYTES
from benchmarks.standin.messages import Reply, S3Error

MAX_HEADER_BYTES = 8 * 1024

Handler = Callable[["Connection", str, str, dict[str, str], bytes], None]


@lru_cache(maxsize=64)
def _opening(status: int, second: int) -> str:
    return (
        f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}\r\nDate: {formatdate(second, usegmt=True)}\r\n"
        "Server: AmazonS3\r\nx-amz-request-id: STANDIN\r\n"
    )


class Connection(asyncio.Protocol):
    """Calls `handle` for each request, which answers with `send` or `drop`, at once or later."""

    def __init__(self, handle: Handler, clock: Callable[[], int], everyone: set["Connection"]) -> None:
        self._handle = handle
        self._clock = clock
        self._everyone = everyone
        self._parser = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []
        self._method = ""
        self._keep_alive = True
        self._download: Iterator[bytes] | None = None
        self._paused = False

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._everyone.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._everyone.discard(self)
        self._download = None

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise  # a fault of the stand-in's own
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._refuse(S3Error("BadRequest", str(error)))

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower().decode()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        headers = self._headers
        self._method = self._parser.get_method().decode()
        if len("".join(headers)) + len("".join(headers.values())) > MAX_HEADER_BYTES:
            self._refuse(S3Error("RequestHeaderSectionTooLarge", "Your request header section is too large."))
        elif int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            self._refuse(S3Error("EntityTooLarge", "Your proposed upload exceeds the maximum allowed size"))
        elif "expect" in headers:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        url, headers, body = self._url, self._headers, b"".join(self._body)
        self._url, self._headers, self._body = b"", {}, []
        if self._transport.is_closing():
            return
        self._keep_alive = self._parser.should_keep_alive()
        if body and headers.get("x-amz-content-sha256", "").startswith("STREAMING-"):
            body = _without_aws_chunks(body, headers)
        self._handle(self, self._method, url.decode(errors="replace"), headers, body)

    def send(self, reply: Reply) -> None:
        if self._transport.is_closing():
            return
        status, headers, body, length = reply
        if isinstance(body, bytes):
            length = len(body) if length is None else length
        else:
            self._download, body = body, b""
        if not self._keep_alive:
            headers += "Connection: close\r\n"
        head = f"{_opening(status, self._clock())}{headers}Content-Length: {length}\r\n\r\n"
        self._transport.write(head.encode("latin-1", "replace") + (b"" if self._method == "HEAD" else body))
        if self._download:
            self._pump()
        elif not self._keep_alive:
            self._transport.close()

    def send_cut_off(self, reply: Reply) -> None:
        """Announce the whole body, send about half, and hang up."""
        body = reply.body if isinstance(reply.body, bytes) else next(reply.body, b"")
        self.send(reply._replace(body=body[: len(body) // 2], length=reply.length or len(body)))
        self._transport.close()

    def drop(self) -> None:
        """End with a reset, not with an orderly close."""
        if not self._transport.is_closing():
            raw = self._transport.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._transport.abort()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._pump()

    def _pump(self) -> None:
        """Send one chunk in each turn of the loop, so that a large download holds nobody up."""
        if self._download is None or self._paused or self._transport.is_closing():
            return
        if (chunk := next(self._download, None)) is not None:
            self._transport.write(chunk)
            asyncio.get_running_loop().call_soon(self._pump)
            return
        self._download = None
        if not self._keep_alive:
            self._transport.close()

    def _refuse(self, error: S3Error) -> None:
        self._keep_alive = False
        self.send(error.reply())


def _without_aws_chunks(framed: bytes, headers: dict[str, str]) -> bytes:
    """Undo the framing that SDKs use to send a checksum after the body, and move that into the headers."""
    chunks, position = [], 0
    while True:
        start = framed.index(b"\r\n", position) + 2
        length = int(framed[position:start].partition(b";")[0], 16)
        if not length:
            break
        chunks.append(framed[start : start + length])
        position = start + length + 2
    for trailer in framed[start:].decode().split():
        name, _, value = trailer.partition(":")
        headers[name.lower()] = value
    codings = [name.strip() for name in headers.pop("content-encoding", "").split(",")]
    if kept := ",".join(name for name in codings if name not in ("", "aws-chunked")):
        headers["content-encoding"] = kept
    return b"".join(chunks)
