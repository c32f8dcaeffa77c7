"""Reading one HTTP reply from bytes as they arrive. It does no I/O, so it can be fuzzed."""

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from outhaul_core.storage import progress
from outhaul_core.storage.s3.wire import PROGRESS_BYTES, BadReply, NoReply, Reply

MAX_HEAD_BYTES = 256 * 1024


class ReplyReader:
    __slots__ = (
        "_body",
        "_headers",
        "_is_head",
        "_note_progress",
        "_parser",
        "_reply",
        "_room",
        "_status",
        "_unnoted",
        "begun",
        "reusable",
    )

    def __init__(self, is_head: bool, max_body_bytes: int) -> None:
        self.begun = False  # a byte has come
        self.reusable = False  # the connection may carry another request
        self._is_head = is_head
        self._room = max_body_bytes + MAX_HEAD_BYTES
        self._note_progress = progress.listener.get()  # `feed` is not called in the asker's context
        self._status = self._unnoted = 0
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._reply: Reply | None = None
        self._parser = HttpResponseParser(self)

    def feed(self, data: bytes) -> Reply | None:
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
            del (
                self._parser
            )  # it points back here, and a cycle for each request would keep the collector busy
        elif (unnoted := self._unnoted + len(data)) < PROGRESS_BYTES:
            self._unnoted = unnoted
        else:
            self._unnoted = 0
            self._note_progress()
        return self._reply

    def end(self) -> Reply:
        """The server has closed the connection, which ends only a reply that states no length."""
        if self._status and not self._headers.keys() & {b"content-length", b"transfer-encoding"}:
            return Reply(self._status, self._headers, b"".join(self._body))
        raise NoReply(
            "ConnectionError", f"the connection closed {'in mid-reply' if self.begun else 'with no reply'}"
        )

    # The parser calls these.

    def on_message_begin(self) -> None:
        # Bytes after the reply answer no request: the connection is out of step.
        self.reusable = False
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # a trailer is not a header
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:  # 100 Continue and its like come before the real reply
            self._status = status
            if self._is_head:
                self.on_message_complete()

    def on_body(self, data: bytes) -> None:
        self.reusable = False
        self._body.append(data)

    def on_message_complete(self) -> None:
        if self._status and self._reply is None:
            self._reply = Reply(self._status, self._headers, b"".join(self._body))
            self.reusable = self._parser.should_keep_alive()
