"""A plain table, as people and spreadsheets write one: any usual separator, a title, numbers in any style."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from outhaul_core.errors import RequestError, warn
from outhaul_core.tables import (
    OpenQuoteError,
    column_name,
    fitted,
    is_total,
    refuse_repeated_columns,
    split_cells,
)
from outhaul_core.text import read_lines
from outhaul_core.trace import Feature
from outhaul_telemetry.nextflow.tracefile.cells import MISSING, parse_feature, spellings

MAX_COLUMNS = 1000
_SAMPLE_ROWS = 50
_COMMENTS = ("# ", "sep=", "```")
_NARROW = str.maketrans("０１２３４５６７８９．－−", "0123456789.--")
_UNIT = re.compile(r"-?|\(.*\)|\[.*\]")


class Line(NamedTuple):
    number: int
    cells: list[str]


class PlainTable:
    def __init__(self, content: bytes, name: str) -> None:
        """Finds the separator and the header among the lines of a file."""
        text = list(read_lines(io.BytesIO(content), name))
        self.name = name
        self.separator = max("\t;,|", key=lambda candidate: _agreement(text, candidate))
        if not (lines := list(_lines(text, self.separator, name))):
            raise RequestError(f"{name} is empty", "give a header and at least one row")
        # A title above the header has fewer cells than the rows below.
        filled = [sum(map(bool, line.cells)) for line in lines[:_SAMPLE_ROWS]]
        usual = max(median_low(filled), min(2, max(filled)))
        at = next(
            at for at, count in enumerate(filled) if count + (count > 1 and not lines[at].cells[0]) >= usual
        )
        if at and filled[at - 1] > 1 and any(map(is_number, lines[at].cells)):
            at -= 1  # a header that lacks a title: the rows will be refused for their width
        self.header, *self.lines = lines[at:]
        self.header.cells[0] = self.header.cells[0].removeprefix("#").strip()

    def columns(self) -> dict[str, list[str]]:
        """The cells under each title."""
        titles = self.header.cells
        if all(is_number(title) for title in titles if title):
            message = f"{self.name}, line {self.header.number}, holds numbers where the header should be"
            raise RequestError(message, "begin with a line that names the columns")
        refuse_repeated_columns(titles, self.name)
        if len(titles) > MAX_COLUMNS:
            raise RequestError(f"{self.name} has over {MAX_COLUMNS:,} columns", "keep those that are needed")
        width = max(at for at, title in enumerate(titles) if title) + 1
        rows = []
        for number, cells in self.lines:
            if cells == titles:  # files joined with cat
                continue
            if is_total(next(filter(None, cells))) and number == self.lines[-1].number:
                warn(f"{self.name}, line {number}, looks like a total and is left out")
            elif number == self.lines[0].number and all(map(_UNIT.fullmatch, cells)):
                warn(f"{self.name}, line {number}, holds no values, only units, and is left out")
            else:
                try:
                    rows.append(fitted(cells, width, self.separator))
                except RequestError as error:
                    raise RequestError(f"{self.name}, line {number}: {error.message}", error.hint) from None
        return {title: [row[at] for row in rows] for at, title in enumerate(titles) if column_name(title)}

    def values(self, title: str, cells: Sequence[str]) -> list[Feature | None]:
        """A column's values. Its cells together tell whether a comma marks decimals or thousands."""
        spelled = {cell: spellings(cell) for cell in cells if cell not in MISSING}
        marks = [mark for mark in ".," if all(mark in found for found in spelled.values())]
        odd = next((cell for cell, found in spelled.items() if len({*found.values()}) > 1), None)
        if len(marks) == 2 and odd:
            marks = self._decimal_marks()
            if len(marks) != 1 and self.separator != ";" and "," not in odd:
                marks = ["."]
            if len(marks) != 1:
                message = f"{self.name}: {title} holds {odd!r}, which could be a decimal or thousands"
                raise RequestError(message, "write numbers without thousands marks, as 1234.5")
        values = {cell: parse_feature(found[marks[0]] if marks else cell) for cell, found in spelled.items()}
        return [values.get(cell) for cell in cells]

    def _decimal_marks(self) -> list[str]:
        """Those that some cell of the table leaves no doubt about."""
        spelled = (spellings(cell) for line in self.lines[:1000] for cell in line.cells)
        return list({mark for found in spelled if len(found) == 1 for mark in found})


def is_number(cell: str) -> bool:
    return not isinstance(parse_feature(cell), str)


def _lines(text: Sequence[str], separator: str, name: str) -> Iterator[Line]:
    numbered = enumerate(text, 1)
    for number, line in numbered:
        try:
            row = _row(line, separator, (more for _, more in numbered))
        except RequestError as error:
            raise RequestError(f"{name}, line {number}: {error.message}", error.hint) from None
        cells = [_tidy(cell) for cell in row]
        is_comment = cells[0].startswith(_COMMENTS) and not any(cells[2:])
        if any(cells) and not is_comment:
            yield Line(number, cells)


def _row(line: str, separator: str, rest: Iterator[str]) -> list[str]:
    """A stray quote is let pass within its line, but could swallow the rows below it."""
    try:
        return split_cells(line, separator, strict=False)
    except OpenQuoteError:
        return split_cells(line, separator, rest)


def _tidy(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    if not cell.isascii() and is_number(narrow := cell.translate(_NARROW)):
        return narrow
    return cell


def _agreement(text: Sequence[str], separator: str) -> int:
    """How many of the first rows have the same number of cells, above one."""
    rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
    filled = (row for row in rows if any(row) and not row[0].startswith(_COMMENTS))
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        widths.update(map(len, islice(filled, _SAMPLE_ROWS)))
    return max((count for width, count in widths.items() if width > 1), default=0)
