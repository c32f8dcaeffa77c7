"""CSV, TSV and plain lists. A line that may be a row is never passed over in silence."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import eq

from outhaul_core.errors import RequestError
from outhaul_core.tables import MAX_TITLE_LINES, PADDING, SEPARATORS, fitted, split_cells
from outhaul_core.validation import shown
from outhaul_publisher.inputs.manifests.columns import field_of, is_field
from outhaul_publisher.inputs.manifests.manifest import NOT_PATHS, SOURCE_ONLY, Manifest, Row

_MAX_HEADER_CHARS = 65_536
_PAIR = ("source", "target")
_RELATIVE = re.compile(r"[^\s,;|./]*+[./][^\s,;|]*+")
_SECOND_PATH = re.compile(r"""\t|[\s,;|]["']?(\w+://|/\w)""")
_HASH_CELL = re.compile(r"[^\s,;|]*+[\t,;|]")  # as in `#1,a.txt`, and not in `# a remark, say`
_is_absolute = re.compile(r'"?(\w+://|\.{0,2}/|~/)').match
_is_relative = re.compile(r"[^\s./]*+[./]\S*+").fullmatch
_is_number = re.compile(r"[\d./:-]*").fullmatch  # or a date
_is_word = re.compile(r"\S*[^\s:]").fullmatch
_has_extension = re.compile(r"\S\.[A-Za-z]\w{0,7}$").search
_NO_SEPARATOR = "\0"  # a line that holds one has been refused
_SORT_HINT = "put the header first, and sort only the rows under it; begin a title with # and a space"

Lines = Iterator[tuple[int, str]]


def read(lines: Lines, manifest: Manifest, usual_separator: str | None) -> Iterator[Row]:
    """A table under a header, which a title may precede; or, with no header, pairs or a list of sources.

    It reads no further than it must to tell them apart, since the next line of a pipe may be hours away.
    """
    held: list[tuple[int, str]] = []
    remarks: list[tuple[int, str]] = []  # those that the columns may yet show to be rows
    for number, line in lines:
        if not (text := line.strip(PADDING + SEPARATORS)):
            continue
        if header := _as_header(line, usual_separator):
            keys, separator = header
            source_at = _source_column(keys, number, manifest)
            _pass_over_title(sorted(held + remarks), manifest, keys, separator)
            if not usual_separator and sum(map(is_field, keys)) == 1:
                _doubt_header(number, keys[source_at], manifest)
            return _read_table(lines, manifest, keys, separator, has_header=True)
        if not _is_comment(line.strip(PADDING)):
            held.append((number, line))
            if len(held) > MAX_TITLE_LINES or _names_a_file(text, usual_separator):
                break
        elif len(remarks) < MAX_TITLE_LINES and (_HASH_CELL.match(text) or os.path.lexists(text)):
            remarks.append((number, line))
    for number, line in held:
        _refuse_header_without_source(number, line, manifest, usual_separator)
    lines = chain(sorted(held + remarks), lines)
    if held and (pair_separator := _pair_separator(held[-1][1])):
        return _read_table(lines, manifest, _PAIR, pair_separator)
    if usual_separator:
        return _read_table(lines, manifest, SOURCE_ONLY, usual_separator)
    return read_list(lines, manifest)


def read_list(lines: Lines, manifest: Manifest) -> Iterator[Row]:
    for number, line in lines:
        text = line.strip(PADDING)
        try:
            if not text or (text[0] in "#`" and _is_commented_out(text, _NO_SEPARATOR, 0)):
                continue
            if text[0] != '"' and _SECOND_PATH.search(text):
                raise RequestError(
                    "the line seems to hold more than a source",
                    "begin a table with the header source,target; put a single path in double quotes",
                )
            cells = split_cells(text, _NO_SEPARATOR)
        except RequestError as error:
            manifest.refuse(number, error)
        else:
            yield number, SOURCE_ONLY, cells


def _read_table(
    lines: Lines, manifest: Manifest, keys: tuple[str, ...], separator: str, has_header: bool = False
) -> Iterator[Row]:
    further: list[str] = []

    def remembered() -> Iterator[str]:
        for _, line in lines:
            further.append(line)
            yield line

    # In an open stream, one stray quote must not swallow the rows after it.
    rest = () if manifest.on_bad_row else remembered()
    source_at = manifest.columns(keys).source
    for number, line in lines:
        if line.isspace():
            continue
        # Tables joined with cat repeat their header, perhaps in another order.
        header = None if "/" in line else _as_header(line, separator)
        try:
            is_marked = line.lstrip(" \ufeff")[:1] in "#`" and not (header and keys[0].startswith("#"))
            if is_marked and _is_commented_out(line, separator, source_at):
                continue
            further.clear()
            cells = split_cells(line, separator, rest)
            if further and "\n" not in _cell(cells, source_at):  # else it fails as a missing file
                _refuse_swallowed_rows([line, *further], separator, len(keys), source_at)
            if not any(cells):
                continue
            if not header and len(cells) != len(keys):
                cells = fitted(cells, len(keys), separator)
        except RequestError as error:
            manifest.refuse(number, error)
            continue
        if header and not has_header and not all(map(eq, map(field_of, header[0]), keys)):
            # The rows so far were read by a guess, which may have had them the wrong way round.
            raise manifest.at(number, RequestError("the header stands below rows", _SORT_HINT))
        if header and all(is_field(key) or key in keys for key in header[0]):
            _doubt_header(number, _cell(cells, source_at), manifest, is_new=header[0] != keys)
            (keys, separator), has_header = header, True
            source_at = _source_column(keys, number, manifest)
        elif header and len(cells) != len(keys):
            manifest.refuse(number, RequestError("a second header has other columns", "use one header"))
        else:
            yield number, keys, cells


def _pass_over_title(
    title: list[tuple[int, str]], manifest: Manifest, keys: tuple[str, ...], separator: str
) -> None:
    columns = manifest.columns(keys)
    for number, line in title:
        cells = _rough_cells(line, separator)
        is_remark = _is_comment(line.strip(PADDING))
        if is_remark and not columns.source and not os.path.lexists(cells[0]):
            continue
        source, filled = _cell(cells, columns.source), sum(map(bool, cells))
        if (
            _is_absolute(source)
            or os.path.lexists(source)
            or (_may_be_a_path(source) and filled >= max(len(keys), 2))
        ):
            raise manifest.at(number, RequestError("a row stands above the header", _SORT_HINT))
        is_name = filled > 1 and ((_is_word(source) and not _is_number(source)) or _has_extension(source))
        if not is_remark and (
            is_name or _may_be_a_path(source) or _may_be_a_path(_cell(cells, columns.target))
        ):
            manifest.leave_out(number, RequestError("it is taken for a title, but may be a row", _SORT_HINT))


def _doubt_header(number: int, source: str, manifest: Manifest, is_new: bool = False) -> None:
    """`source` is the cell that would be published if the header were a row. A folder may be called src."""
    if os.path.lexists(source):
        doubt = RequestError(
            f"it reads as a header, but a file is called {shown(source)} too",
            "write ./ before a file's name, or keep one header",
        )
        if is_new:
            raise manifest.at(number, doubt)
        manifest.leave_out(number, doubt)


def _source_column(keys: tuple[str, ...], line: int, manifest: Manifest) -> int:
    try:
        return manifest.columns(keys).source
    except RequestError as error:
        raise manifest.at(line, error) from None


def _names_a_file(text: str, usual_separator: str | None) -> bool:
    if _is_absolute(text):
        return True
    return not usual_separator and bool(_RELATIVE.fullmatch(text) or os.path.lexists(text))


def _splits(line: str, usual_separator: str | None) -> Iterator[tuple[tuple[str, ...], str]]:
    """The line's cells under each separator that it may have, less the empty ones at its end."""
    if len(line) > _MAX_HEADER_CHARS:
        return
    for separator in [found for found in SEPARATORS if found in line] or [usual_separator or "\t"]:
        try:
            cells = split_cells(line, separator)
        except RequestError:
            continue
        while cells and not cells[-1]:
            cells.pop()
        yield tuple(cells), separator


def _as_header(line: str, usual_separator: str | None) -> tuple[tuple[str, ...], str] | None:
    for cells, separator in _splits(line, usual_separator):
        names_source = any(field_of(cell) == "source" and not re.search(r"[/.,;|]", cell) for cell in cells)
        is_remark = line.lstrip(PADDING)[:1] == "#" and not (len(cells) > 1 and all(map(is_field, cells[1:])))
        # Alone on a line, `src` is more likely a folder to publish.
        if names_source and not is_remark and (len(cells) > 1 or cells[0].lower() == "source"):
            holds_path = any(_is_absolute(cell) or cell.endswith("/") for cell in cells)
            return None if holds_path else (cells, separator)
    return None


def _refuse_header_without_source(number: int, line: str, manifest: Manifest, separator: str | None) -> None:
    for cells, _ in _splits(line, separator):
        if len(cells) > 1 and "/" not in line and (separator or any(map(is_field, cells))):
            _source_column(cells, number, manifest)
    if len(words := line.split()) > 1 and all(map(is_field, words)):
        raise manifest.at(number, RequestError("spaces separate the columns", "use commas or tabs"))


def _pair_separator(line: str) -> str | None:
    for cells, separator in _splits(line, None):
        if len(cells) == 2 and _is_absolute(cells[1]):
            return separator
    return None


def _may_be_a_path(text: str) -> bool:
    is_relative = _is_relative(text) and not _is_number(text) and text not in NOT_PATHS
    return bool(is_relative or _is_absolute(text)) or os.path.lexists(text)


def _is_comment(text: str) -> bool:
    """So is the fence around a table that was pasted from Markdown."""
    return text.startswith(("#", "```")) and re.split(r"[\t,;|]", text, maxsplit=1)[0] not in NOT_PATHS


def _is_commented_out(line: str, separator: str, source_at: int) -> bool:
    """For a line that begins as a comment does. Raises if it could as well be a row."""
    cells = _rough_cells(line, separator)
    if source_at:
        is_doubtful = any("/" in each for each in cells[source_at:]) or (
            not cells[0].startswith("# ") and _may_be_a_path(_cell(cells, source_at))
        )
    else:
        is_doubtful = os.path.lexists(cells[0])
    if is_doubtful:
        raise RequestError(
            "the line begins with #, and may be a row or a comment",
            "quote its first cell, or delete the line",
        )
    return _is_comment(line.strip(PADDING))


def _refuse_swallowed_rows(lines: Sequence[str], separator: str, width: int, source_at: int) -> None:
    """`lines` were read as one row. Two stray quotes make that of all the rows between them."""
    split = [[each.strip(PADDING) for each in line.split(separator)] for line in lines]
    sources = (_cell(cells, source_at) for cells in split if len(cells) >= min(width, len(split[0])))
    if sum('"' not in source and _may_be_a_path(source) for source in sources) > 1:
        raise RequestError(
            f"a quote joins {len(lines):,} lines that look like rows of their own",
            'close it on its line, and write "" for a quote inside quotes',
        )


def _rough_cells(line: str, separator: str) -> list[str]:
    """The cells of a line that need not be a valid row."""
    try:
        return split_cells(line, separator)
    except RequestError:
        return [each.strip(PADDING) for each in line.split(separator)]


def _cell(cells: Sequence[str], at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""
