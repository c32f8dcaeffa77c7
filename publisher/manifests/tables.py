"""CSV, TSV and plain lists."""

import os
import re
from collections.abc import Iterator
from itertools import chain

from outhaul_core.errors import RequestError
from publisher.manifests.cells import PADDING, split_cells
from publisher.manifests.columns import field_of, is_field
from publisher.manifests.manifest import NOT_PATHS, SOURCE_ONLY, Manifest, Row

MAX_TITLE_LINES = 50
_MAX_HEADER_CHARS = 65_536
_DELIMITERS = "\t,;|"
_PAIR = ("source", "target")
_ABSOLUTE = re.compile(r'"?(\w+://|\.{0,2}/|~/)')
_RELATIVE = re.compile(r"[^\s,;|]*[./][^\s,;|]*")
_SECOND_PATH = re.compile(r"""\t|[\s,;|]["']?(\w+://|/\w)""")

Lines = Iterator[tuple[int, str]]


def read(lines: Lines, manifest: Manifest, usual_delimiter: str | None) -> Iterator[Row]:
    """A table under a header, which a title may precede; or, with no header, pairs or a list of sources.

    It reads no further than it must to tell them apart, since the next line of a pipe may be hours away.
    """
    held: list[tuple[int, str]] = []
    for number, line in lines:
        if header := _as_header(line, usual_delimiter):
            return _read_table(lines, manifest, *header, header_line=number)
        text = line.strip(PADDING + _DELIMITERS)
        if text and not _is_comment(text):
            held.append((number, line))
            if len(held) > MAX_TITLE_LINES or _names_a_file(text, usual_delimiter):
                break
    for number, line in held:
        _refuse_header_without_source(number, line, manifest, usual_delimiter)
    lines = chain(held, lines)
    if held and (delimiter := _pair_delimiter(held[-1][1])):
        return _read_table(lines, manifest, _PAIR, delimiter)
    if usual_delimiter:
        return _read_table(lines, manifest, SOURCE_ONLY, usual_delimiter)
    return read_list(lines, manifest)


def read_list(lines: Lines, manifest: Manifest) -> Iterator[Row]:
    for number, line in lines:
        text = line.strip(PADDING)
        if not text or _is_comment(text):
            continue
        try:
            if text[0] != '"' and _SECOND_PATH.search(text):
                raise RequestError(
                    "the line seems to hold more than a source",
                    "begin a table with the header source,target; put a single path in double quotes",
                )
            cells = split_cells(text, "\n")
        except RequestError as error:
            manifest.refuse(number, error)
        else:
            yield number, SOURCE_ONLY, cells


def _read_table(
    lines: Lines, manifest: Manifest, keys: tuple[str, ...], delimiter: str, header_line: int = 0
) -> Iterator[Row]:
    def next_line() -> str:
        # In an open stream, one stray quote must not swallow the rows after it.
        return "" if manifest.on_bad_row else next(lines, (0, ""))[1]

    source_at = _source_column(keys, header_line, manifest)
    for number, line in lines:
        try:
            if line.lstrip(" \ufeff")[:1] in "#`" and _is_commented_out(line, delimiter, source_at):
                continue
            cells = split_cells(line, delimiter, next_line)
            if not any(cells):
                continue
            # Tables joined with cat repeat their header, perhaps in another order.
            is_header = "/" not in line and _as_header(line, delimiter)
            if not is_header and len(cells) != len(keys):
                cells = _fitted(cells, len(keys), delimiter)
        except RequestError as error:
            manifest.refuse(number, error)
            continue
        if is_header and all(is_field(key) or key in keys for key in is_header[0]):
            keys, delimiter = is_header
            source_at = _source_column(keys, number, manifest)
        elif is_header and len(cells) != len(keys):
            manifest.refuse(number, RequestError("a second header has other columns", "use one header"))
        else:
            yield number, keys, cells


def _source_column(keys: tuple[str, ...], line: int, manifest: Manifest) -> int:
    try:
        return manifest.columns(keys).source
    except RequestError as error:
        raise manifest.at(line, error) from None


def _fitted(cells: list[str], width: int, delimiter: str) -> list[str]:
    if any(cells[width:]):
        raise RequestError(
            f"the row has {len(cells)} cells, not {width}",
            f"name every column in a header, and put a cell that holds {delimiter!r} in double quotes",
        )
    return cells[:width] + [""] * (width - len(cells))


def _is_comment(text: str) -> bool:
    """So is the fence around a table that was pasted from Markdown."""
    return text.startswith(("#", "```")) and re.split(r"[\t,;|]", text, maxsplit=1)[0] not in NOT_PATHS


def _is_commented_out(line: str, delimiter: str, source_at: int) -> bool:
    if source_at and any("/" in cell for cell in line.split(delimiter)[source_at:]):
        raise RequestError(
            "the line begins with #, and may be a row or a comment",
            "quote its first cell, or delete the line",
        )
    return _is_comment(line.strip(PADDING))


def _names_a_file(text: str, usual_delimiter: str | None) -> bool:
    if _ABSOLUTE.match(text):
        return True
    return not usual_delimiter and bool(_RELATIVE.fullmatch(text) or os.path.lexists(text))


def _splits(line: str, usual_delimiter: str | None) -> Iterator[tuple[tuple[str, ...], str]]:
    """The line's cells under each delimiter that it may have, less the empty ones at its end."""
    if len(line) > _MAX_HEADER_CHARS:
        return
    for delimiter in [found for found in _DELIMITERS if found in line] or [usual_delimiter or "\t"]:
        try:
            cells = split_cells(line, delimiter)
        except RequestError:
            continue
        while cells and not cells[-1]:
            cells.pop()
        yield tuple(cells), delimiter


def _as_header(line: str, usual_delimiter: str | None) -> tuple[tuple[str, ...], str] | None:
    for cells, delimiter in _splits(line, usual_delimiter):
        names_source = any(field_of(cell) == "source" and not re.search(r"[/.,;|]", cell) for cell in cells)
        is_remark = line.lstrip(PADDING)[:1] == "#" and not (len(cells) > 1 and all(map(is_field, cells[1:])))
        # Alone on a line, `src` is more likely a folder to publish.
        if names_source and not is_remark and (len(cells) > 1 or cells[0].lower() == "source"):
            return cells, delimiter
    return None


def _refuse_header_without_source(number: int, line: str, manifest: Manifest, delimiter: str | None) -> None:
    for cells, _ in _splits(line, delimiter):
        if len(cells) > 1 and "/" not in line and (delimiter or any(map(is_field, cells))):
            _source_column(cells, number, manifest)
    if len(words := line.split()) > 1 and all(map(is_field, words)):
        raise manifest.at(number, RequestError("spaces separate the columns", "use commas or tabs"))


def _pair_delimiter(line: str) -> str | None:
    for cells, delimiter in _splits(line, None):
        if len(cells) == 2 and _ABSOLUTE.match(cells[1]):
            return delimiter
    return None
