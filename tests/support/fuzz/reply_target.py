"""HTTP replies: whole or refused, however the bytes arrive, and never whole when they are cut short."""

import contextlib
import dataclasses
import zlib

from outhaul_core.storage.s3 import errors, responses
from outhaul_core.storage.s3.errors import Call, NoReply
from outhaul_core.storage.s3.http import ReplyReader

SEEDS = [
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n1\r\nc\r\n0\r\nEtag: b\r\n\r\n",
    b'HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 3\r\nETag: "e"\r\n\r\nabc',
    b"HTTP/1.0 503 Slow Down\r\nx-amz-bucket-region: a\r\n\r\n<Error><Code>SlowDown</Code></Error>",
    b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nETag: e\r\nLast-Modified: Fri, 02 Jan 2026 03:04:05 GMT\r\n"
    b"x-amz-meta-a: =?UTF-8?B?w6k=?=\r\nx-amz-checksum-crc32: AAAAAA==\r\nx-amz-version-id: v\r\n\r\n",
]
TOKENS = [
    *(b"\r\n", b"\r\n\r\n", b"HTTP/1.1 200 OK\r\n", b"HTTP/1.1 101 S\r\n", b"HTTP/1.1 103 E\r\n", b"304"),
    *(b"Content-Length: 1\r\n", b"Transfer-Encoding: chunked\r\n", b"Connection: upgrade\r\nUpgrade: a\r\n"),
    *(b"0\r\n\r\n", b"=?utf-16?Q?", b"=?idna?B?", b"?=", b"Content-Length: 9\r\n"),
]
CALL = Call("CopyObject", "b", "k", {})


def check(data):
    dice = zlib.crc32(data) >> 9
    for is_head in False, True:
        reply, _ = _read([data], is_head)
        size = 1 + dice % 9
        assert _read([data[at : at + size] for at in range(0, len(data), size)], is_head)[0] == reply
        if reply:
            _check_reply(data, reply, is_head)
    _check_round_trip(data[:300], dice)


def _read(pieces, is_head=False):
    """The reply, or None, and whether the connection would be used again."""
    reader = ReplyReader(is_head, 1 << 20)
    try:
        for piece in pieces:
            if reply := reader.feed(piece):
                return dataclasses.replace(reply, headers=dict(reply.headers)), reader.reusable
        return reader.end(), False
    except NoReply:
        return None, False


def _check_reply(data, reply, is_head):
    assert 200 <= reply.status <= 999 and b"%d" % reply.status in data
    if is_head or reply.status in (204, 304):
        assert not reply.body
    elif b"content-length" in reply.headers:
        assert len(reply.body) == int(reply.headers[b"content-length"])
    if _read([data], is_head)[1]:
        assert not _read([data + b"HTTP/1.1 200"], is_head)[1], "a connection out of step would be reused"
    with contextlib.suppress(NoReply):
        assert responses.written(reply).etag.isprintable()
    with contextlib.suppress(NoReply):
        info = responses.object_info("s3://b/k", reply, is_aws=True)
        assert reply.status == 404 or info.entry.size >= 0
    error = responses.read_body("GetObject", dataclasses.replace(reply, status=max(reply.status, 300)))
    assert str(errors.refused(CALL, responses.read_error(CALL, error))).isprintable()


def _check_round_trip(body, dice):
    size = 1 + dice % 40
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    chunked = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    for rest in (
        b"Content-Length: %d\r\n\r\n%b" % (len(body), body),
        b"Transfer-Encoding: chunked\r\n\r\n" + chunked,
    ):
        whole = b"HTTP/1.1 200 OK\r\n" + rest
        reply, is_reusable = _read([whole])
        assert reply.body == body and is_reusable
        assert _read([whole[: dice % len(whole)]])[0] is None


def read_reply(data, is_head, max_body_bytes):
    """The reply of a server that sends `data` and hangs up."""
    reader = ReplyReader(is_head, max_body_bytes)
    return reader.feed(data) or reader.end()
