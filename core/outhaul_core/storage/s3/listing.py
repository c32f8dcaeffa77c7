"""Reading a page of ListObjectsV2.

A parser's tree costs ten times what a scan does, so entries in a usual layout are scanned. The scan accounts
for every character of the page, and hands it to the parser at the first surprise.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from outhaul_core.storage.s3 import documents
from outhaul_core.storage.s3.headers import ARCHIVE_CLASSES, bare_etag
from outhaul_core.storage.s3.wire import BadReply
from outhaul_core.storage.store import ARCHIVED, Entry, Level, Page

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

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
    tree = documents.parse(body, _ROOT)
    columns = _columns(tree)
    names = (documents.required(documents.children(each), "Prefix") for each in tree.iter("CommonPrefixes"))
    folders = [documents.decoded_key(name, columns.envelope) for name in names]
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
        keys = [documents.decoded_key(key, envelope) if "%" in key or "+" in key else key for key in keys]
    # What starts both the least and the greatest key starts them all.
    if keys and not (min(keys).startswith(prefix) and max(keys).startswith(prefix)):
        raise BadReply("the page holds a key outside the prefix that was asked for")
    urls = [root_url + key for key in keys]
    rows = zip(urls, map(int, sizes), etags, dates, repeat(False), troubles or repeat(""))
    entries: list[Entry] = list(map(tuple.__new__, repeat(Entry), rows))  # Entry(...) takes twice as long
    token = (
        documents.required(envelope, "NextContinuationToken") if documents.is_truncated(envelope) else None
    )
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
        rests = {ending: documents.parse(f"<Contents>{ending}".encode(), "Contents") for ending in endings}
        if any(element.tag in _VALUES for rest in rests.values() for element in rest.iter()):
            return None
        tree = documents.parse(f"{text[:start]}<Contents/>{text[end:]}".encode(), _ROOT)
    except BadReply:
        return None
    if len(tree.findall("Contents")) != 1 or tree.find(".//Key") is not None:
        return None
    if "<!" in text[:start] or "<?" in text[text.find(_ROOT) : start]:
        return None
    keys, sizes, etags, dates = (pieces[1 + order.index(name) :: 5] for name in _VALUES)
    trouble_of = {ending: _trouble(rest) for ending, rest in rests.items()}
    troubles = [trouble_of[ending] for ending in pieces[5::5]] if any(trouble_of.values()) else []
    return _Columns(documents.children(tree), keys, sizes, etags, dates, troubles)


def _parse(body: bytes) -> _Columns:
    return _columns(documents.parse(body, _ROOT))


def _columns(tree: "Element") -> _Columns:
    entries = [documents.children(element) for element in tree.findall("Contents")]
    if len(entries) != sum(1 for _ in tree.iter("Key")):
        raise BadReply("the page holds an object that is out of place")
    keys, sizes, etags, dates = ([documents.required(entry, name) for entry in entries] for name in _VALUES)
    if not all(re.fullmatch(_VALUES["Size"], size) for size in sizes):
        raise BadReply("the page holds a size that is not a number")
    etags, troubles = list(map(bare_etag, etags)), list(map(_trouble, tree.findall("Contents")))
    return _Columns(documents.children(tree), keys, sizes, etags, dates, troubles if any(troubles) else [])


def _trouble(entry: "Element") -> str:
    is_archived = entry.findtext("StorageClass") in ARCHIVE_CLASSES
    return ARCHIVED if is_archived and entry.findtext("RestoreStatus/IsRestoreInProgress") != "false" else ""
