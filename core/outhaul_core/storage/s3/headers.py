"""An object's properties, to and from HTTP headers."""

import base64
import re
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from outhaul_core.errors import Fault
from outhaul_core.storage.s3 import checksums
from outhaul_core.storage.s3.wire import BadReply, NoReply, Reply, header_text
from outhaul_core.storage.store import ARCHIVED, REDIRECT, Entry, ObjectInfo, Properties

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
    names = ("Type", *checksums.ALGORITHMS)
    return checksums.describe(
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
