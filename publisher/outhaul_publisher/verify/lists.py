"""Reading a sums file or a stored receipt, as what it expects of each file."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.tables import PADDING, fitted, read_row
from outhaul_core.text import read_lines, spreadsheet_safe
from outhaul_publisher import sums
from outhaul_publisher.ledger.rows import Status
from outhaul_publisher.verify.findings import Expected, digests_of

_HEADER = re.compile(r'(?=.*([,;\t]))(?:[\w" ]*\1)*[ "]*target[ "]*(?:\1[\w" ]*)*', re.IGNORECASE)
_CANONICAL = re.compile(rf"(?:(?:{'|'.join(urls.SCHEMES)})://[^/]+)?/[^\0]*[^\0/]")
_LEFT_ALONE = "the target exists", "the target has the same size"
_EVIDENCE = "status", "size", "target_etag", "sha256", "md5"
# What a receipt's fields may hold. The others are free text.
_FORMS = {
    "status": re.compile("|".join(Status)),
    "size": re.compile(r"[0-9]{0,19}"),
    "checksum": re.compile(r"(\w+:\w+:[^:]+)?"),
    "sha256": re.compile(r"([0-9a-fA-F]{64})?"),
    "md5": re.compile(r"([0-9a-fA-F]{32})?"),
}


def read_list(file: IO[bytes], url: str) -> Iterator[Expected]:
    """Its first line tells which it is. Any line that cannot be read raises `RequestError`."""
    number = 0

    def numbered() -> Iterator[str]:
        nonlocal number
        for line in read_lines(file, url):
            number += 1
            yield line

    lines = numbered()
    entries = (line for line in lines if line.strip(PADDING + ',;"')[:1] not in ("", "#"))
    if not (first := next(entries, None)):
        return
    hint = "check the file against its sender's"
    try:
        if header := _HEADER.fullmatch(first.rstrip("\r\n")):
            columns = [name.strip().lower() for name in read_row([first], header[1])]
            for line in entries:
                cells = fitted(read_row(itertools.chain([line], lines), header[1]), len(columns), header[1])
                yield from _of_receipt(dict(zip(columns, map(_as_written, cells), strict=True)))
        elif first.lstrip().startswith("{"):
            for line in itertools.chain([first], entries):
                yield from _of_receipt(_json_row(line))
        else:
            hint = "give a receipt, or lines such as sha256sum and md5sum write"
            for line in itertools.chain([first], entries):
                yield _of_sum(sums.parse(line), url)
    except ValueError as error:
        raise RequestError(f"{url}, line {number}: {error}", hint) from None
    except RequestError as error:
        if error.message.startswith(url):
            raise
        raise RequestError(f"{url}, line {number}: {error.message}", hint) from None


def _follow(path: str, folder: str) -> str:
    """Where `sha256sum -c` would look, if it ran in the folder."""
    if urls.name(f"/{path}") in ("", ".", ".."):
        raise ValueError(f"{path[:200]} is a folder, not a file")
    if urls.is_local(folder):
        above, name = os.path.split(os.path.join(folder, path))
        # Only the disk knows where these lead, if links are on the way.
        is_roundabout = path.startswith("/") or "../" in path
        return os.path.join(os.path.realpath(above) if is_roundabout else os.path.normpath(above), name)
    if path.startswith("/"):
        raise ValueError(f"{path[:200]} is a path on a disk, and the list is in a bucket")
    # Further on in a key, dots and doubled slashes are only text.
    while step := re.match(r"(\.\.?)/+", path):
        if step[1] == "..":
            if folder == urls.root(folder):
                raise ValueError(f"its path leads out of {folder}")
            folder = urls.folder(folder[:-1])
        path = path[step.end() :]
    return folder + path


def _of_sum(found: sums.Sum, url: str) -> Expected:
    path = found.path
    name, _, suffix = urls.name(url).rpartition(".")
    if path in ("", "-") and suffix.lower() == found.algorithm:
        path = name  # `reads.bam.md5` may hold a digest alone, or that of standard input
    if not path:
        raise ValueError("it names no file")
    return Expected(_follow(path, urls.folder(url)), digests_of(**{found.algorithm: found.digest_hex}))


def _json_row(line: str) -> dict[str, Any]:
    try:
        if isinstance(row := json.loads(line), dict):
            return row
    except (ValueError, RecursionError):
        pass
    raise ValueError("it is not a whole row of JSON")


def _as_written(cell: str) -> str:
    return cell[1:] if cell and spreadsheet_safe(cell[1:]) == cell else cell


def _of_receipt(values: Mapping[str, Any]) -> Iterator[Expected]:
    """Nothing for a row that had nothing to publish, such as an optional source's."""
    if "target" not in values or values.keys().isdisjoint(_EVIDENCE):
        raise ValueError(f"a receipt's row has a target, and one of {', '.join(_EVIDENCE)}")

    def field(name: str) -> str:
        text = "" if (value := values.get(name)) is None else str(value)
        if not urls.is_text(text) or (name in values and name in _FORMS and not _FORMS[name].fullmatch(text)):
            raise ValueError(f"{text[:80]!r} is no {name}")
        return text

    target, status, size, etag = map(field, ("target", "status", "size", "target_etag"))
    digests = digests_of(sha256=field("sha256"), md5=field("md5"))
    is_skipped = status == Status.SKIPPED
    is_left_alone = is_skipped and field("reason") in _LEFT_ALONE
    if is_skipped and "target_etag" in values and not (etag or digests or is_left_alone):
        return
    row = Expected(
        *(target, digests, target, field("source"), status or Status.COPIED, int(size) if size else None),
        *(field("source_etag"), etag, field("checksum"), is_left_alone, field("error") or field("reason")),
    )
    if row.has_arrived and not _CANONICAL.fullmatch(target):
        raise ValueError(f"{target[:200]!r} is not a file's URL or absolute path")
    yield row
