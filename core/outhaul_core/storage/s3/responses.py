"""What S3's replies say, in their headers and their XML documents."""

import asyncio
import base64
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote_plus, urlencode

from outhaul_core import urls
from outhaul_core.errors import Fault
from outhaul_core.storage.s3.errors import BadReply, Call, ErrorReply, NoReply
from outhaul_core.storage.s3.http import Reply, header_text
from outhaul_core.storage.store import (
    ARCHIVED,
    REDIRECT,
    Entry,
    Level,
    ObjectInfo,
    Page,
    Part,
    Properties,
    Upload,
    Written,
    WrittenPart,
)

ALGORITHMS = (
    "SHA256",
    "SHA1",
    "CRC32C",
    "CRC32",
    "CRC64NVME",
    "SHA512",
    "MD5",
    "XXHASH64",
    "XXHASH3",
    "XXHASH128",
)
HASH_OFF_LOOP_BYTES = 256 * 1024


def _crc32c(data: bytes) -> bytes:
    try:
        return int(import_module("google_crc32c").value(data)).to_bytes(4)
    except ImportError:
        return int(import_module("awscrt.checksums").crc32c(data)).to_bytes(4)


def _crc64nvme(data: bytes) -> bytes:
    return int(import_module("awscrt.checksums").crc64nvme(data)).to_bytes(8)


_DIGESTS: dict[str, Callable[[bytes], bytes]] = {
    "CRC32": lambda data: zlib.crc32(data).to_bytes(4),
    "CRC32C": _crc32c,
    "CRC64NVME": _crc64nvme,
    "MD5": lambda data: hashlib.md5(data, usedforsecurity=False).digest(),
    "SHA1": lambda data: hashlib.sha1(data, usedforsecurity=False).digest(),
    "SHA256": lambda data: hashlib.sha256(data).digest(),
}


async def compute(algorithm: str, data: bytes) -> str:
    """In base64."""
    try:
        digest = _DIGESTS[algorithm]
        value = digest(data) if len(data) < HASH_OFF_LOOP_BYTES else await asyncio.to_thread(digest, data)
    except (ImportError, KeyError):
        cause = f"{algorithm} cannot be computed here for bytes that pass through outhaul"
        raise NoReply("ChecksumUnavailable", cause, Fault.PERMANENT) from None
    return base64.b64encode(value).decode()


def describe(fields: Mapping[str, str]) -> str | None:
    """`Written.checksum`, from fields named as in S3's documents."""
    for algorithm in ALGORITHMS:
        if value := fields.get(f"Checksum{algorithm}"):
            kind = "COMPOSITE" if "-" in value else fields.get("ChecksumType") or "FULL_OBJECT"
            return f"{algorithm}:{kind}:{value}"
    return None


# What a reply means when it has no body to say it in, as to any HEAD.
_CODE_BY_STATUS = {
    301: "PermanentRedirect",
    307: "TemporaryRedirect",
    400: "BadRequest",
    403: "AccessDenied",
    408: "RequestTimeout",
    412: "PreconditionFailed",
    429: "TooManyRequests",
    500: "InternalError",
    501: "NotImplemented",
    503: "ServiceUnavailable",
}


def read_error(call: Call, reply: Reply) -> ErrorReply:
    try:
        fields = read_fields(reply.body, "Error")
    except BadReply:
        fields = {}
    region = reply.header(b"x-amz-bucket-region") or fields.get("Region")
    if code := fields.get("Code", "").strip() or reply.header(b"x-minio-error-code"):
        return ErrorReply(reply.status, code, fields.get("Message", ""), region)
    code = _CODE_BY_STATUS.get(reply.status, f"HTTP{reply.status}")
    if reply.status == 404 and call.method == "HEAD":
        code = "NoSuchKey" if call.key else "NoSuchBucket"
    return ErrorReply(reply.status, code, "", region, is_bare=True)


if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_NAMESPACE = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'
# A slow reply is padded with white space, before or after the declaration.
_PROLOGUE = r"[ \t\r\n]*+(?:<\?xml [\t\r\n -;=?-~]*+>[ \t\r\n]*+)?+"
_prologue = re.compile(_PROLOGUE.encode()).match
_flat_document = re.compile(
    _PROLOGUE + r'<([A-Za-z]++)(?: xmlns="[!#-%\'-;=?-~]*+")?>'
    r"((?:<([A-Za-z][A-Za-z0-9]*+)>(?:[ -%\'-;=?-~]++|&quot;|&#34;)*+</\3>)*+)</\1>\n?"
).fullmatch
_ECHOED_KEY = re.compile(rb"<(Key|Location|Resource)>[^<]*+</\1>")
_flat_fields = re.compile(r"<([^>]++)>([^<]*+)<[^>]++>").findall

is_error = re.compile(_PROLOGUE.encode() + rb"<Error[ >]").match
# XML 1.0 cannot hold most control characters, and parsers alter line ends or trim the edges of text.
is_unfit_for_xml = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\ufffe\uffff]|\A\s|\s\Z").search


class OpenUpload(NamedTuple):
    key: str
    id: str
    began: float


def parse(body: bytes, root: str) -> "Element":
    """The document's tree, with no namespaces in its tags."""
    from xml.etree.ElementTree import ParseError, fromstring

    prologue = _prologue(body)
    content = body[prologue.end() if prologue else 0 :]
    if not content:
        raise BadReply("the reply is empty")
    try:
        text = content.decode()
        # S3 sends no DTD, and entities are how a small document fills memory.
        if "<!DOCTYPE" in text or "\0" in text:
            raise BadReply("the reply is not an S3 document")
        tree = fromstring(text)
    except (ParseError, ValueError):
        raise BadReply("the reply is cut off, or is not XML") from None
    for element in tree.iter():
        element.tag = element.tag.rpartition("}")[2]
    if tree.tag != root:
        raise BadReply(f"the reply is not a {root}")
    return tree


def read_fields(body: bytes, root: str) -> dict[str, str]:
    """The text of each child of the root. Every copy ends here, so the usual form skips the parser."""
    found = _flat_document(body.decode("latin-1"))
    if found and found[1] == root:
        return dict(_flat_fields(found[2].replace("&quot;", '"').replace("&#34;", '"')))
    # These documents echo the key, which nobody reads, even when it has characters that XML 1.0 forbids.
    return children(parse(_ECHOED_KEY.sub(b"", body), root))


def children(element: "Element") -> dict[str, str]:
    return {child.tag: child.text or "" for child in element}


def required(found: dict[str, str], name: str) -> str:
    if not found.get(name):
        raise BadReply(f"the reply lacks its {name}")
    return found[name]


def is_truncated(page: dict[str, str]) -> bool:
    flag = page.get("IsTruncated", "").strip().lower()
    if flag not in ("true", "false"):
        raise BadReply("the page does not say whether it is the last")
    return flag == "true"


def decoded_key(key: str, page: dict[str, str]) -> str:
    """Only a store that says it has encoded its keys has done so."""
    try:
        return unquote_plus(key, errors="strict") if page.get("EncodingType") == "url" else key
    except UnicodeDecodeError:
        raise BadReply("the page holds a key that is not UTF-8") from None


def read_tags(body: bytes) -> dict[str, str]:
    tag_set = parse(body, "Tagging").find("TagSet")
    tags = [] if tag_set is None else [children(tag) for tag in tag_set]
    return {required(tag, "Key"): tag.get("Value", "") for tag in tags}


def read_deletions(body: bytes) -> dict[str, dict[str, str] | None]:
    """For each key that the reply names, None if it is deleted, else the fields of its error."""
    tree = parse(body, "DeleteResult")
    deleted = [element.findtext("Key", "") for element in tree.findall("Deleted")]
    return {
        **dict.fromkeys(deleted),
        **{error.findtext("Key", ""): children(error) for error in tree.findall("Error")},
    }


def read_uploads(body: bytes) -> tuple[list[OpenUpload], dict[str, str] | None]:
    """A page of unfinished uploads, and the parameters that fetch the next."""
    tree = parse(body, "ListMultipartUploadsResult")
    page = children(tree)
    uploads = [
        OpenUpload(decoded_key(required(upload, "Key"), page), required(upload, "UploadId"), _began(upload))
        for upload in map(children, tree.findall("Upload"))
    ]
    if not is_truncated(page):
        return uploads, None
    key_marker = decoded_key(required(page, "NextKeyMarker"), page)
    return uploads, {"key-marker": key_marker, "upload-id-marker": page.get("NextUploadIdMarker", "")}


def write_completion(parts: Sequence[WrittenPart], algorithm: str | None) -> bytes:
    def element(part: WrittenPart) -> str:
        checksum = _element(f"Checksum{algorithm}", part.checksum) if algorithm and part.checksum else ""
        etag = _element("ETag", f'"{part.etag}"')
        return f"<Part><PartNumber>{part.number}</PartNumber>{etag}{checksum}</Part>"

    listed = "".join(map(element, sorted(parts, key=lambda part: part.number)))
    return f"<CompleteMultipartUpload {_NAMESPACE}>{listed}</CompleteMultipartUpload>".encode()


def write_deletion(keys_and_etags: Iterable[tuple[str, str]]) -> bytes:
    listed = "".join(
        f"<Object>{_element('Key', key)}{_element('ETag', etag)}</Object>" for key, etag in keys_and_etags
    )
    return f"<Delete {_NAMESPACE}>{listed}</Delete>".encode()


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{text.replace('&', '&amp;').replace('<', '&lt;').replace('>', '&gt;')}</{tag}>"


def _began(upload: dict[str, str]) -> float:
    try:
        moment = datetime.fromisoformat(required(upload, "Initiated"))
    except ValueError:
        raise BadReply("an upload's date cannot be read") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


KEPT = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
    REDIRECT,
)
METADATA = "x-amz-meta-"
ARCHIVE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")

_is_name = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+").fullmatch
_has_control = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]").search
_HTTP_DATE = re.compile(r"\w+, (\d\d?) (\w{3}) (\d{4}) (\d\d):(\d\d):(\d\d) (?:GMT|UTC)")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def for_object(properties: Properties, is_aws: bool) -> dict[str, str]:
    """The headers that give a new object its properties, but for the checksum."""
    optional = {
        "x-amz-tagging": urlencode(properties.tags, quote_via=quote),
        "x-amz-storage-class": properties.storage_class,
        "x-amz-server-side-encryption": properties.sse or (properties.sse_kms_key_id and "aws:kms"),
        "x-amz-server-side-encryption-aws-kms-key-id": properties.sse_kms_key_id,
        "x-amz-acl": properties.acl,
    }
    headers = {name: value for name, value in optional.items() if value}
    for name, value in (properties.headers or {}).items():
        if name.lower() in KEPT:
            headers[name.lower()] = value
    for name, value in (properties.metadata or {}).items():
        # AWS takes and gives other text than ASCII as RFC 2047 words. Other stores keep the bytes as sent.
        if _has_control(value) or (is_aws and not value.isascii()):
            value = f"=?UTF-8?B?{base64.b64encode(value.encode(errors='replace')).decode()}?="
        headers[METADATA + name.lower()] = value
    for name, value in headers.items():
        if not _is_name(name) or _has_control(value):
            raise NoReply(
                "InvalidHeader", f"the header {name!r} holds characters that HTTP forbids", Fault.PERMANENT
            )
    return headers


def object_info(url: str, reply: Reply, is_aws: bool) -> ObjectInfo:
    """What the reply to HeadObject tells."""
    headers = {name.decode("latin-1"): header_text(value) for name, value in reply.headers.items()}
    size, modified = headers.get("content-length", ""), parse_date(headers.get("last-modified"))
    if not re.fullmatch(r"[0-9]{1,19}", size) or modified is None:
        raise BadReply("the reply lacks the object's size or date")
    is_archived = headers.get("x-amz-storage-class") in ARCHIVE_CLASSES or "x-amz-archive-status" in headers
    is_restored = 'ongoing-request="false"' in headers.get("x-amz-restore", "")
    etag, trouble = bare_etag(headers.get("etag")), ARCHIVED if is_archived and not is_restored else ""
    return ObjectInfo(
        Entry(url, int(size), etag, f"{modified:%Y-%m-%dT%H:%M:%S}.000Z", trouble=trouble),
        headers={name: headers[name] for name in KEPT if name in headers},
        metadata={
            name.removeprefix(METADATA): _decode_words(value) if is_aws else value
            for name, value in headers.items()
            if name.startswith(METADATA)
        },
        version=version(reply),
        checksum=checksum(reply),
        storage_class=headers.get("x-amz-storage-class"),
        sse=headers.get("x-amz-server-side-encryption"),
        sse_kms_key_id=headers.get("x-amz-server-side-encryption-aws-kms-key-id"),
    )


def bare_etag(quoted: str | None) -> str:
    """Without its quotes. It goes back into headers, so nothing odd may pass."""
    etag = (quoted or "").strip().strip('"')
    if not etag or etag == "*" or '"' in etag or not (etag.isascii() and etag.isprintable()):
        raise BadReply("the reply holds no ETag")
    return etag


def version(reply: Reply, name: bytes = b"x-amz-version-id") -> str | None:
    value = reply.headers.get(name)
    return header_text(value) if value and value != b"null" else None


def checksum(reply: Reply) -> str | None:
    names = ("Type", *ALGORITHMS)
    return describe(
        {f"Checksum{name}": reply.header(f"x-amz-checksum-{name.lower()}".encode()) or "" for name in names}
    )


def parse_date(text: str | None) -> datetime | None:
    if not (found := _HTTP_DATE.fullmatch(text or "")):
        return None
    day, month, year, hour, minute, second = found.groups()
    try:
        return datetime(
            int(year), _MONTHS.index(month) + 1, int(day), int(hour), int(minute), int(second), 0, UTC
        )
    except ValueError:
        return None


def _decode_words(value: str) -> str:
    if not value.startswith("=?"):
        return value
    from email.errors import MessageError
    from email.header import decode_header, make_header

    try:
        text = str(make_header(decode_header(value)))
    except (MessageError, LookupError, ValueError):
        return value
    # Words that stand for plain text would not be encoded again on the way back.
    return value if text.isascii() and not _has_control(text) else text


_ROOT = "ListBucketResult"
_QUOTE = '(?:&quot;|&#34;|")'
_VALUES = {
    "Key": r"([ -%'-;=?-~]++)",
    "Size": r"([0-9]{1,19}+)",
    "ETag": _QUOTE + r"([0-9A-Za-z-]++)" + _QUOTE,
    "LastModified": r"([0-9TZ:.+-]++)",
}
# S3 puts these before Size, on the objects that have a checksum.
_CHECKSUMS = (
    r"(?:<ChecksumAlgorithm>[A-Z0-9]++</ChecksumAlgorithm>)*+(?:<ChecksumType>[A-Z_]++</ChecksumType>)?+"
)
_MAX_DISTINCT_ENDINGS = 20


class _Columns(NamedTuple):
    envelope: dict[str, str]
    keys: Sequence[str]
    sizes: Sequence[str]
    etags: Sequence[str]
    dates: Sequence[str]
    troubles: Sequence[str]  # empty if no object has any


def read_page(body: bytes, root_url: str, prefix: str) -> Page:
    """There may be no entries and yet a token. `root_url` is the bucket's, with its slash."""
    columns = _scan(body) or _parse(body)
    if "CommonPrefixes" in columns.envelope:
        raise BadReply("the page holds folders in place of their objects")
    return _page(columns, root_url, prefix, 0)


def read_level(body: bytes, root_url: str, prefix: str) -> Level:
    """A page that was asked for with a slash as its delimiter."""
    tree = parse(body, _ROOT)
    columns = _columns(tree)
    names = (required(children(each), "Prefix") for each in tree.iter("CommonPrefixes"))
    folders = [decoded_key(name, columns.envelope) for name in names]
    if not all(folder.startswith(prefix) and folder.endswith("/") for folder in folders):
        raise BadReply("the page holds a folder outside the prefix that was asked for")
    entries, token = _page(columns, root_url, prefix, len(folders))
    return Level(entries, [root_url + folder for folder in folders], token)


def _page(columns: _Columns, root_url: str, prefix: str, folders: int) -> Page:
    envelope, keys, sizes, etags, dates, troubles = columns
    # Stores differ on whether a folder counts.
    if envelope.get("KeyCount", str(len(keys))).strip() not in (str(len(keys)), str(len(keys) + folders)):
        raise BadReply("the page does not hold as many objects as it says")
    joined = "".join(keys)
    if "%" in joined or "+" in joined:
        keys = [decoded_key(key, envelope) if "%" in key or "+" in key else key for key in keys]
    # What starts both the least and the greatest key starts them all.
    if keys and not (min(keys).startswith(prefix) and max(keys).startswith(prefix)):
        raise BadReply("the page holds a key outside the prefix that was asked for")
    urls = [root_url + key for key in keys]
    rows = zip(urls, map(int, sizes), etags, dates, repeat(False), troubles or repeat(""))
    entries: list[Entry] = list(map(tuple.__new__, repeat(Entry), rows))  # Entry(...) takes twice as long
    token = required(envelope, "NextContinuationToken") if is_truncated(envelope) else None
    return Page(entries, token)


@cache
def _entry_pattern(order: tuple[str, ...]) -> re.Pattern[str]:
    elements = [f"{_CHECKSUMS if name == 'Size' else ''}<{name}>{_VALUES[name]}</{name}>" for name in order]
    return re.compile("<Contents>" + "".join(elements))


def _scan(body: bytes) -> _Columns | None:
    if not body.isascii():
        return None
    text = body.decode()
    start, end = text.find("<Contents>"), text.rfind("</Contents>") + len("</Contents>")
    if not 0 < start < end:
        return None
    order = tuple(sorted(_VALUES, key=lambda name: text.find(f"<{name}>", start)))
    # Five pieces an entry: its four values, then whatever else it holds, up to the next entry.
    pieces = _entry_pattern(order).split(text[start:end])
    endings = set(pieces[5::5])
    if pieces[0] or len(endings) > _MAX_DISTINCT_ENDINGS:
        return None
    try:
        rests = {ending: parse(f"<Contents>{ending}".encode(), "Contents") for ending in endings}
        if any(element.tag in _VALUES for rest in rests.values() for element in rest.iter()):
            return None
        tree = parse(f"{text[:start]}<Contents/>{text[end:]}".encode(), _ROOT)
    except BadReply:
        return None
    if len(tree.findall("Contents")) != 1 or tree.find(".//Key") is not None:
        return None
    if "<!" in text[:start] or "<?" in text[text.find(_ROOT) : start]:
        return None
    keys, sizes, etags, dates = (pieces[1 + order.index(name) :: 5] for name in _VALUES)
    trouble_of = {ending: _trouble(rest) for ending, rest in rests.items()}
    troubles = [trouble_of[ending] for ending in pieces[5::5]] if any(trouble_of.values()) else []
    return _Columns(children(tree), keys, sizes, etags, dates, troubles)


def _parse(body: bytes) -> _Columns:
    return _columns(parse(body, _ROOT))


def _columns(tree: "Element") -> _Columns:
    entries = [children(element) for element in tree.findall("Contents")]
    if len(entries) != sum(1 for _ in tree.iter("Key")):
        raise BadReply("the page holds an object that is out of place")
    keys, sizes, etags, dates = ([required(entry, name) for entry in entries] for name in _VALUES)
    if not all(re.fullmatch(_VALUES["Size"], size) for size in sizes):
        raise BadReply("the page holds a size that is not a number")
    etags, troubles = list(map(bare_etag, etags)), list(map(_trouble, tree.findall("Contents")))
    return _Columns(children(tree), keys, sizes, etags, dates, troubles if any(troubles) else [])


def _trouble(entry: "Element") -> str:
    is_archived = entry.findtext("StorageClass") in ARCHIVE_CLASSES
    return ARCHIVED if is_archived and entry.findtext("RestoreStatus/IsRestoreInProgress") != "false" else ""


def nothing(reply: Reply) -> None:
    pass


def no_content(reply: Reply) -> None:
    if reply.status != 204 and reply.body.strip():
        raise BadReply("the reply does not confirm it")


def page(prefix: str, after: str, token: object | None, reply: Reply) -> Page:
    found = read_page(reply.body, urls.root(prefix), urls.split(prefix)[1])
    if (token is not None and found.token == token) or (found.entries and found.entries[0].url <= after):
        raise BadReply("the listing does not go on from where it was asked to")
    return found


def level(prefix: str, token: object | None, reply: Reply) -> Level:
    found = read_level(reply.body, urls.root(prefix), urls.split(prefix)[1])
    if token is not None and found.token == token:
        raise BadReply("the listing does not go on from where it was asked to")
    return found


def uploads(markers: dict[str, str], reply: Reply) -> tuple[list[OpenUpload], dict[str, str] | None]:
    found, following = read_uploads(reply.body)
    if following == markers:
        raise BadReply("the listing does not go on from where it was asked to")
    return found, following


def content(etag: str, offset: int, size: int, reply: Reply) -> bytes:
    if bare_etag(reply.header(b"etag")) != etag:
        raise NoReply("PreconditionFailed", "the object is another version", Fault.PRECONDITION)
    span = reply.header(b"content-range") or "bytes 0-"
    if size and (len(reply.body) != size or not span.startswith(f"bytes {offset}-")):
        raise BadReply("the reply does not hold the bytes that were asked for")
    return reply.body


def put(reply: Reply) -> Written:
    return Written(bare_etag(reply.header(b"etag")), version(reply), None, checksum(reply))


def copy(reply: Reply) -> Written:
    fields = read_fields(reply.body, "CopyObjectResult")
    return Written(
        bare_etag(fields.get("ETag")),
        version(reply),
        version(reply, b"x-amz-copy-source-version-id"),
        describe(fields),
    )


def upload_id(reply: Reply) -> str:
    return required(read_fields(reply.body, "InitiateMultipartUploadResult"), "UploadId")


def copied_part(upload: Upload, part: Part, reply: Reply) -> WrittenPart:
    fields = read_fields(reply.body, "CopyPartResult")
    checksum = fields.get(f"Checksum{upload.checksum_algorithm}") or None
    return WrittenPart(part.number, bare_etag(fields.get("ETag")), checksum)


def completion(reply: Reply) -> Written:
    fields = read_fields(reply.body, "CompleteMultipartUploadResult")
    stored = describe(fields) or checksum(reply)
    return Written(bare_etag(fields.get("ETag")), version(reply), None, stored)
