"""Rows of a table as spreadsheets, pandas, R and people write them: manifests, traces and training tables."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from outhaul_core.errors import RequestError
from outhaul_core.text import MAX_LINE_CHARS

SEPARATORS = "\t,;|"
PADDING = " \t\r\n\u00a0\u200b\u202f\u3000\ufeff"
MAX_TITLE_LINES = 50
MAX_ROW_CHARS = 4 << 20
is_total = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE).fullmatch

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))  # one for the process, so never lowered


class OpenQuoteError(RequestError):
    """The row may go on in a line that has not come."""


def read_row(lines: Iterable[str], separator: str, *, strict: bool = True, spaced: bool = False) -> list[str]:
    """The cells of the first row. With `spaced`, a space may follow the separator."""

    def more() -> Iterator[str]:
        yield from lines
        raise OpenQuoteError("a quote is never closed", 'close it; write "" for a quote inside quotes')

    try:
        return next(csv.reader(more(), delimiter=separator, strict=strict, skipinitialspace=spaced))
    except csv.Error:
        raise RequestError("text follows a closing quote", 'write "" for a quote inside quotes') from None


def split_cells(line: str, separator: str, rest: Iterable[str] = (), *, strict: bool = True) -> list[str]:
    """The cells of the row that begins with `line`. A quoted one is exact, and may go on in `rest`."""
    if '"' not in line:
        return [cell.strip(PADDING) for cell in line.split(separator)]
    bare = line.rstrip("\r\n")
    if bare[0] == bare[-1] == '"':  # R quotes every cell, and this halves the time to read its tables
        cells = bare[1:-1].split(f'"{separator}"')
        if bare.count('"') == 2 * len(cells):
            return cells
    return read_row(_unpadded(line, separator, rest), separator, strict=strict) or [""]


def fitted(cells: list[str], width: int, separator: str) -> list[str]:
    """A row may omit its last cells, or end in empty ones."""
    if any(cells[width:]):
        raise RequestError(
            f"the row has {len(cells)} cells, not {width}",
            f"name every column in a header, and put a cell that holds {separator!r} in double quotes",
        )
    return cells[:width] + [""] * (width - len(cells))


def column_name(title: str) -> str:
    """Empty for the index that pandas adds."""
    return "" if re.fullmatch(r"Unnamed: \d+", title) else title


def refuse_repeated_columns(columns: Sequence[str], name: str) -> None:
    if twice := [column for column, count in Counter(columns).items() if column and count > 1]:
        raise RequestError(f"{name} has two columns named {twice[0]!r}", "remove or rename one")


def _unpadded(line: str, separator: str, rest: Iterable[str]) -> Iterator[str]:
    """`csv` does not say which cells were quoted, so the padding goes before it reads them."""
    trimmed, chars = _trimmed(separator).findall, len(line)
    yield separator.join(trimmed(line))
    for more in rest:
        yield separator.join(trimmed('"' + more))[1:]
        if (chars := chars + len(more)) > MAX_LINE_CHARS:
            return


@cache
def _trimmed(separator: str) -> re.Pattern[str]:
    pad, end = PADDING.replace(separator, ""), re.escape(separator)
    quoted = rf'"(?:[^"]++|"")*+"?(?=[{pad}]*+(?:{end}|\Z))'
    return re.compile(rf"(?:^|{end})[{pad}]*+({quoted}|(?:[{pad}]*+[^{pad}{end}]++)*+)[{pad}]*+")
