"""GetObject: exactly the bytes that were asked for, of exactly the planned version."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from outhaul_core.errors import Fault
from outhaul_core.storage.bodies import Chunk, Sink
from outhaul_core.storage.s3 import responses
from outhaul_core.storage.s3.api import Api
from outhaul_core.storage.s3.errors import BadReply, NoReply
from outhaul_core.storage.s3.http import Reply
from outhaul_core.storage.s3.responses import AMAZON, MINIO
from outhaul_core.storage.store import Entry, ObjectInfo

_OTHER_BYTES = "the reply does not hold the bytes that were asked for"


async def get(store: Api, entry: Entry, offset: int, size: int, sink: Sink | None) -> Reply:
    url, etag = entry.url, entry.etag

    def check(reply: Reply) -> Reply:
        if responses.etag_of(url, reply) != etag:
            raise NoReply("PreconditionFailed", "the object is another version", Fault.PRECONDITION)
        span = reply.header(b"content-range") or "bytes 0-"
        if size and not (span.startswith(f"bytes {offset}-") and (sink or len(reply.body) == size)):
            raise BadReply(_OTHER_BYTES)
        return reply

    def take(reply: Reply, chunks: Iterable[Chunk]) -> None:
        check(reply)
        if sink:
            sink(_exactly(size, chunks))

    # No range can name zero bytes, but the version must be checked all the same.
    # A range is more work for a store, but keeps some from unpacking a compressed object.
    is_ranged = size and (size != entry.size or store.server not in (AMAZON, MINIO))
    operation, span = "GetObject" if size else "HeadObject", byte_range(offset, size) if is_ranged else None
    call = store.call(operation, url, IfMatch=f'"{etag}"', Range=span)
    return await store.send(call._replace(reply_bytes=size, take=take if sink else None), check)


def info(entry: Entry, reply: Reply, is_aws: bool) -> ObjectInfo | None:
    try:
        return responses.object_info(entry.url, reply, is_aws)
    except BadReply:  # a reply in chunks states no length
        return None


def byte_range(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def dated(entry: Entry, reply: Reply) -> ObjectInfo | None:
    if not (modified := _date_of(reply.header(b"last-modified"))):
        return None
    version = reply.header(b"x-amz-version-id") or "null"
    dated = Entry(entry.url, entry.size, entry.etag, modified)
    return ObjectInfo(dated, version=None if version == "null" else version)


@lru_cache(maxsize=1024)  # files that were made together share their second
def _date_of(header: str | None) -> str | None:
    date = responses.parse_date(header)
    return date.isoformat() if date else None


def _exactly(size: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        if (size := size - len(chunk)) < 0:
            break
        yield chunk
    if size:
        raise BadReply(_OTHER_BYTES)
