"""S3's XML documents, read and written. A reader gives a whole document's content, or `BadReply`."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote_plus

from outhaul_core.storage.s3.wire import BadReply
from outhaul_core.storage.store import WrittenPart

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


def fields(body: bytes, root: str) -> dict[str, str]:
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
