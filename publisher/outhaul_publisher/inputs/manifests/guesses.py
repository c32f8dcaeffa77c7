"""Whether a line of a table is a row. One that may be is never passed over in silence."""

import os
import re
from collections.abc import Sequence

from outhaul_core.errors import RequestError
from outhaul_publisher.inputs.manifests.cells import PADDING, split_cells
from outhaul_publisher.inputs.manifests.columns import Columns
from outhaul_publisher.inputs.manifests.manifest import NOT_PATHS

DELIMITERS = "\t,;|"
is_absolute = re.compile(r'"?(\w+://|\.{0,2}/|~/)').match
_is_number = re.compile(r"[\d./:-]*").fullmatch  # or a date
_is_word = re.compile(r"\S*[^\s:]").fullmatch
_is_relative = re.compile(r"[^\s./]*+[./]\S*+").fullmatch
_has_extension = re.compile(r"\S\.[A-Za-z]\w{0,7}$").search


def names_a_file(text: str) -> bool:
    return bool(is_absolute(text)) or os.path.lexists(text)


def may_be_a_path(text: str) -> bool:
    return names_a_file(text) or bool(_is_relative(text) and not _is_number(text) and text not in NOT_PATHS)


def rough_cells(line: str, delimiter: str) -> list[str]:
    """The cells of a line that need not be a valid row."""
    try:
        return split_cells(line, delimiter)
    except RequestError:
        return [each.strip(PADDING) for each in line.split(delimiter)]


def is_row(cells: Sequence[str], source_at: int, width: int) -> bool:
    source = cell(cells, source_at)
    return names_a_file(source) or (may_be_a_path(source) and sum(map(bool, cells)) >= max(width, 2))


def may_be_a_row(cells: Sequence[str], columns: Columns) -> bool:
    source, target = cell(cells, columns.source), cell(cells, columns.target)
    is_name = (_is_word(source) and not _is_number(source)) or _has_extension(source)
    return may_be_a_path(source) or may_be_a_path(target) or bool(is_name and sum(map(bool, cells)) > 1)


def is_comment(text: str) -> bool:
    """So is the fence around a table that was pasted from Markdown."""
    return text.startswith(("#", "```")) and re.split(r"[\t,;|]", text, maxsplit=1)[0] not in NOT_PATHS


def is_commented_out(line: str, delimiter: str, source_at: int) -> bool:
    """For a line that begins as a comment does. Raises if it could as well be a row."""
    cells = rough_cells(line, delimiter)
    if source_at:
        is_doubtful = any("/" in each for each in cells[source_at:]) or (
            not cells[0].startswith("# ") and may_be_a_path(cell(cells, source_at))
        )
    else:
        is_doubtful = os.path.lexists(cells[0])
    if is_doubtful:
        raise RequestError(
            "the line begins with #, and may be a row or a comment",
            "quote its first cell, or delete the line",
        )
    return is_comment(line.strip(PADDING))


def refuse_swallowed_rows(lines: Sequence[str], delimiter: str, width: int, source_at: int) -> None:
    """`lines` were read as one row. Two stray quotes make that of all the rows between them."""
    split = [[each.strip(PADDING) for each in line.split(delimiter)] for line in lines]
    sources = (cell(cells, source_at) for cells in split if len(cells) >= min(width, len(split[0])))
    if sum('"' not in source and may_be_a_path(source) for source in sources) > 1:
        raise RequestError(
            f"a quote joins {len(lines):,} lines that look like rows of their own",
            'close it on its line, and write "" for a quote inside quotes',
        )


def cell(cells: Sequence[str], at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""
