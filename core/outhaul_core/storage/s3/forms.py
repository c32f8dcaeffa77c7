"""CopyObject as a form to fill in. It is most of what a run sends, and only three texts differ each time."""

import asyncio
import contextlib
import os

from outhaul_core.storage.s3 import errors, responses
from outhaul_core.storage.s3.errors import Call, ErrorReply, NoReply, Refusal
from outhaul_core.storage.s3.http import MAX_DOCUMENT_BYTES, HttpRequest, Reply, Then
from outhaul_core.storage.s3.keys import Keys
from outhaul_core.storage.s3.native import Start, Unsigned, copy_source, quote_key, signature
from outhaul_core.storage.store import Written

GAP = os.urandom(16).hex()  # it passes through quoting unchanged

SentCopy = asyncio.Future[Reply]


class CopyForm:
    """For one bucket of Amazon's, one condition and one set of properties. It soon goes out of date."""

    def __init__(self, call: Call, keys: Keys, unsigned: Unsigned, start: Start) -> None:
        """`call` has a `GAP` for the key, the source and the source's ETag, in that order on the wire."""
        self._call, self._keys, self._start = call, keys, start
        self._canonical, self._head = unsigned.canonical.split(GAP), unsigned.head.split(GAP)
        self._begun = unsigned.begun
        self._key_starts = len(f"s3://{call.bucket}/")

    def send(self, source: str, etag: str, target: str, then: Then) -> SentCopy:
        key, source = quote_key(target[self._key_starts :]), quote_key(copy_source(source))
        a, b, c, d = self._canonical
        signed = signature(self._begun, f"{a}{key}{b}{source}{c}{etag}{d}")
        a, b, c, d = self._head
        head = f"{a}{key}{b}{source}{c}{etag}{d}{signed}\r\ncontent-length: 0\r\nuser-agent: outhaul\r\n\r\n"
        return self._start(HttpRequest(head.encode(), b"", "PUT", MAX_DOCUMENT_BYTES, True), then)

    async def outcome(self, sent: SentCopy, source: str, target: str) -> Written | None:
        """None for a fault that a full call may mend, or get round."""

        with contextlib.suppress(NoReply):
            reply = await sent
            if (written := success(reply)) or reply.error is None:
                return written
            call = self._call._replace(key=target[self._key_starts :], source=source)
            told = responses.read_error(call, reply)
            error = errors.refused(call, told, self._keys, is_amazon=True)
            if not (_may_be_mended(told) or isinstance(error, Refusal)):
                raise error
        return None


def _may_be_mended(error: ErrorReply) -> bool:
    """Whether the region, the keys or the clock may be at fault."""
    return 300 <= error.status <= 400 or error.code in (*errors.EXPIRED, "RequestTimeTooSkewed")


def success(reply: Reply) -> Written | None:
    """Raises `NoReply` for one that cannot be read."""
    if responses.read_body("CopyObject", reply).error is not None:
        return None
    written = responses.copied(reply)
    return written if written.etag else None
