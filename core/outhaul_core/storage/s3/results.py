"""What a reply with a good status says for each operation. One that falls short of its word is `NoReply`."""

from outhaul_core import urls
from outhaul_core.errors import Fault
from outhaul_core.storage.s3 import checksums, documents, headers, listing
from outhaul_core.storage.s3.wire import BadReply, NoReply, Reply
from outhaul_core.storage.store import Level, Page, Part, Upload, Written, WrittenPart


def nothing(reply: Reply) -> None:
    pass


def no_content(reply: Reply) -> None:
    if reply.status != 204 and reply.body.strip():
        raise BadReply("the reply does not confirm it")


def page(prefix: str, after: str, token: object | None, reply: Reply) -> Page:
    found = listing.read_page(reply.body, urls.root(prefix), urls.split(prefix)[1])
    if (token is not None and found.token == token) or (found.entries and found.entries[0].url <= after):
        raise BadReply("the listing does not go on from where it was asked to")
    return found


def level(prefix: str, token: object | None, reply: Reply) -> Level:
    found = listing.read_level(reply.body, urls.root(prefix), urls.split(prefix)[1])
    if token is not None and found.token == token:
        raise BadReply("the listing does not go on from where it was asked to")
    return found


def uploads(
    markers: dict[str, str], reply: Reply
) -> tuple[list[documents.OpenUpload], dict[str, str] | None]:
    found, following = documents.read_uploads(reply.body)
    if following == markers:
        raise BadReply("the listing does not go on from where it was asked to")
    return found, following


def content(etag: str, offset: int, size: int, reply: Reply) -> bytes:
    if headers.bare_etag(reply.header(b"etag")) != etag:
        raise NoReply("PreconditionFailed", "the object is another version", Fault.PRECONDITION)
    span = reply.header(b"content-range") or "bytes 0-"
    if size and (len(reply.body) != size or not span.startswith(f"bytes {offset}-")):
        raise BadReply("the reply does not hold the bytes that were asked for")
    return reply.body


def put(reply: Reply) -> Written:
    return Written(
        headers.bare_etag(reply.header(b"etag")), headers.version(reply), None, headers.checksum(reply)
    )


def copy(reply: Reply) -> Written:
    fields = documents.fields(reply.body, "CopyObjectResult")
    return Written(
        headers.bare_etag(fields.get("ETag")),
        headers.version(reply),
        headers.version(reply, b"x-amz-copy-source-version-id"),
        checksums.describe(fields),
    )


def upload_id(reply: Reply) -> str:
    return documents.required(documents.fields(reply.body, "InitiateMultipartUploadResult"), "UploadId")


def copied_part(upload: Upload, part: Part, reply: Reply) -> WrittenPart:
    fields = documents.fields(reply.body, "CopyPartResult")
    checksum = fields.get(f"Checksum{upload.checksum_algorithm}") or None
    return WrittenPart(part.number, headers.bare_etag(fields.get("ETag")), checksum)


def completion(reply: Reply) -> Written:
    fields = documents.fields(reply.body, "CompleteMultipartUploadResult")
    checksum = checksums.describe(fields) or headers.checksum(reply)
    return Written(headers.bare_etag(fields.get("ETag")), headers.version(reply), None, checksum)
