"""CSV, TSV and plain lists."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from operator import eq

from outhaul_core.errors import RequestError
from outhaul_core.validation import shown
from outhaul_publisher.inputs.manifests import guesses
from outhaul_publisher.inputs.manifests.cells import PADDING, split_cells
from outhaul_publisher.inputs.manifests.columns import field_of, is_field
from outhaul_publisher.inputs.manifests.guesses import DELIMITERS, is_absolute
from outhaul_publisher.inputs.manifests.manifest import SOURCE_ONLY, Manifest, Row

MAX_TITLE_LINES = 50
_MAX_HEADER_CHARS = 65_536
_PAIR = ("source", "target")
_RELATIVE = re.compile(r"[^\s,;|./]*+[./][^\s,;|]*+")
_SECOND_PATH = re.compile(r"""\t|[\s,;|]["']?(\w+://|/\w)""")
_HASH_CELL = re.compile(r"[^\s,;|]*+[\t,;|]")  # as in `#1,a.txt`, and not in `# a remark, say`
_SORT_HINT = "put the header first, and sort only the rows under it; begin a title with # and a space"

Lines = Iterator[tuple[int, str]]


def read(lines: Lines, manifest: Manifest, usual_delimiter: str | None) -> Iterator[Row]:
    """A table under a header, which a title may precede; or, with no header, pairs or a list of sources.

    It reads no further than it must to tell them apart, since the next line of a pipe may be hours away.
    """
    held: list[tuple[int, str]] = []
    remarks: list[tuple[int, str]] = []  # those that the columns may yet show to be rows
    for number, line in lines:
        if not (text := line.strip(PADDING + DELIMITERS)):
            continue
        if header := _as_header(line, usual_delimiter):
            keys, delimiter = header
            source_at = _source_column(keys, number, manifest)
            _pass_over_title(sorted(held + remarks), manifest, keys, delimiter)
            if not usual_delimiter and sum(map(is_field, keys)) == 1:
                _doubt_header(number, keys[source_at], manifest)
            return _read_table(lines, manifest, keys, delimiter, has_header=True)
        if not guesses.is_comment(line.strip(PADDING)):
            held.append((number, line))
            if len(held) > MAX_TITLE_LINES or _names_a_file(text, usual_delimiter):
                break
        elif len(remarks) < MAX_TITLE_LINES and _may_be_no_remark(text):
            remarks.append((number, line))
    for number, line in held:
        _refuse_header_without_source(number, line, manifest, usual_delimiter)
    lines = chain(sorted(held + remarks), lines)
    if held and (pair_delimiter := _pair_delimiter(held[-1][1])):
        return _read_table(lines, manifest, _PAIR, pair_delimiter)
    if usual_delimiter:
        return _read_table(lines, manifest, SOURCE_ONLY, usual_delimiter)
    return read_list(lines, manifest)


def read_list(lines: Lines, manifest: Manifest) -> Iterator[Row]:
    for number, line in lines:
        text = line.strip(PADDING)
        try:
            if not text or (text[0] in "#`" and guesses.is_commented_out(text, "\n", 0)):
                continue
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
    lines: Lines, manifest: Manifest, keys: tuple[str, ...], delimiter: str, has_header: bool = False
) -> Iterator[Row]:
    further: list[str] = []

    def next_line() -> str:
        # In an open stream, one stray quote must not swallow the rows after it.
        further.append("" if manifest.on_bad_row else next(lines, (0, ""))[1])
        return further[-1]

    source_at = manifest.columns(keys).source
    for number, line in lines:
        if line.isspace():
            continue
        # Tables joined with cat repeat their header, perhaps in another order.
        header = None if "/" in line else _as_header(line, delimiter)
        try:
            is_marked = line.lstrip(" \ufeff")[:1] in "#`" and not (header and keys[0].startswith("#"))
            if is_marked and guesses.is_commented_out(line, delimiter, source_at):
                continue
            further.clear()
            cells = split_cells(line, delimiter, next_line)
            if further and "\n" not in guesses.cell(cells, source_at):  # else it fails as a missing file
                guesses.refuse_swallowed_rows([line, *further], delimiter, len(keys), source_at)
            if not any(cells):
                continue
            if not header and len(cells) != len(keys):
                cells = _fitted(cells, len(keys), delimiter)
        except RequestError as error:
            manifest.refuse(number, error)
            continue
        if header and not has_header and not all(map(eq, map(field_of, header[0]), keys)):
            # The rows so far were read by a guess, which may have had them the wrong way round.
            raise manifest.at(number, RequestError("the header stands below rows", _SORT_HINT))
        if header and all(is_field(key) or key in keys for key in header[0]):
            _doubt_header(number, guesses.cell(cells, source_at), manifest, is_new=header[0] != keys)
            (keys, delimiter), has_header = header, True
            source_at = _source_column(keys, number, manifest)
        elif header and len(cells) != len(keys):
            manifest.refuse(number, RequestError("a second header has other columns", "use one header"))
        else:
            yield number, keys, cells


def _pass_over_title(
    title: list[tuple[int, str]], manifest: Manifest, keys: tuple[str, ...], delimiter: str
) -> None:
    columns = manifest.columns(keys)
    for number, line in title:
        cells = guesses.rough_cells(line, delimiter)
        is_remark = guesses.is_comment(line.strip(PADDING))
        if is_remark and not columns.source and not os.path.lexists(cells[0]):
            continue
        if guesses.is_row(cells, columns.source, len(keys)):
            raise manifest.at(number, RequestError("a row stands above the header", _SORT_HINT))
        if not is_remark and guesses.may_be_a_row(cells, columns):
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


def _fitted(cells: list[str], width: int, delimiter: str) -> list[str]:
    if any(cells[width:]):
        raise RequestError(
            f"the row has {len(cells)} cells, not {width}",
            f"name every column in a header, and put a cell that holds {delimiter!r} in double quotes",
        )
    return cells[:width] + [""] * (width - len(cells))


def _may_be_no_remark(text: str) -> bool:
    return bool(_HASH_CELL.match(text)) or os.path.lexists(text)


def _names_a_file(text: str, usual_delimiter: str | None) -> bool:
    if is_absolute(text):
        return True
    return not usual_delimiter and bool(_RELATIVE.fullmatch(text) or os.path.lexists(text))


def _splits(line: str, usual_delimiter: str | None) -> Iterator[tuple[tuple[str, ...], str]]:
    """The line's cells under each delimiter that it may have, less the empty ones at its end."""
    if len(line) > _MAX_HEADER_CHARS:
        return
    for delimiter in [found for found in DELIMITERS if found in line] or [usual_delimiter or "\t"]:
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
            holds_path = any(is_absolute(cell) or cell.endswith("/") for cell in cells)
            return None if holds_path else (cells, delimiter)
    return None


def _refuse_header_without_source(number: int, line: str, manifest: Manifest, delimiter: str | None) -> None:
    for cells, _ in _splits(line, delimiter):
        if len(cells) > 1 and "/" not in line and (delimiter or any(map(is_field, cells))):
            _source_column(cells, number, manifest)
    if len(words := line.split()) > 1 and all(map(is_field, words)):
        raise manifest.at(number, RequestError("spaces separate the columns", "use commas or tabs"))


def _pair_delimiter(line: str) -> str | None:
    for cells, delimiter in _splits(line, None):
        if len(cells) == 2 and is_absolute(cells[1]):
            return delimiter
    return None
