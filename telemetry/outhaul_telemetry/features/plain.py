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
from outhaul_telemetry.nextflow.tracefile.cells import MISSING, parse_feature

MAX_COLUMNS = 1000
_SAMPLE_ROWS = 50
_COMMENTS = ("# ", "sep=", "```")
_SPACES = "'’ \xa0\u202f"
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:\d+|[1-9]\d{{0,2}}([{group}{_SPACES}])(?:\d{{2,3}}\1)*\d{{3}}|(?=[{mark}]))"
        rf"(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_NARROW = str.maketrans("０１２３４５６７８９．－−", "0123456789.--")
_UNIT = re.compile(r"-?|\(.*\)|\[.*\]")


class Line(NamedTuple):
    number: int
    cells: list[str]


class PlainTable(NamedTuple):
    name: str
    separator: str
    header: Line
    lines: list[Line]

    def columns(self) -> dict[str, list[str]]:
        """The cells under each title."""
        titles = self.header.cells
        if all(not isinstance(parse_feature(title), str) for title in titles if title):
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
        present = {cell for cell in cells if cell not in MISSING}
        readings = {
            mark: {cell: _number(cell, mark) for cell in present}
            for mark, shape in _NUMBERS.items()
            if all(len(cell) <= 40 and shape.fullmatch(cell) for cell in present)
        }
        if len(readings) == 2 and (odd := [c for c in cells if readings["."].get(c) != readings[","].get(c)]):
            mark = self._decimal_mark()
            if mark is None and self.separator != ";" and "," not in odd[0]:
                mark = "."
            if mark is None:
                message = f"{self.name}: {title} holds {odd[0]!r}, which could be a decimal or thousands"
                raise RequestError(message, "write numbers without thousands marks, as 1234.5")
            readings = {mark: readings[mark]}
        reading = next(iter(readings.values()), None) or {cell: parse_feature(cell) for cell in present}
        return [reading.get(cell) for cell in cells]

    def _decimal_mark(self) -> str | None:
        """The mark that the rest of the table leaves no doubt about."""
        marks = set()
        for _, cells in self.lines[:1000]:
            for cell in cells:
                if len(fits := [mark for mark, shape in _NUMBERS.items() if shape.fullmatch(cell)]) == 1:
                    marks.add(fits[0])
        return marks.pop() if len(marks) == 1 else None


def plain_table(content: bytes, name: str) -> PlainTable:
    """Finds the separator and the header among the lines of a file."""
    text = list(read_lines(io.BytesIO(content), name))
    separator = max("\t;,|", key=lambda candidate: _agreement(text, candidate))
    lines = list(_lines(text, separator, name))
    if not lines:
        raise RequestError(f"{name} is empty", "give a header and at least one row")
    # A title above the header has fewer cells than the rows below.
    filled = [sum(map(bool, line.cells)) for line in lines[:_SAMPLE_ROWS]]
    usual = max(median_low(filled), min(2, max(filled)))
    at = next(
        at for at, count in enumerate(filled) if count + (count > 1 and not lines[at].cells[0]) >= usual
    )
    if at and len(lines[at - 1].cells) > 1 and filled[at - 1] > 1 and _has_number(lines[at]):
        at -= 1  # a header that lacks a title: the rows will be refused for their width
    header = lines[at]
    header.cells[0] = header.cells[0].removeprefix("#").strip()
    return PlainTable(name, separator, header, lines[at + 1 :])


def _has_number(line: Line) -> bool:
    return any(not isinstance(parse_feature(cell), str) for cell in line.cells)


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
    if not cell.isascii() and not isinstance(parse_feature(narrow := cell.translate(_NARROW)), str):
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


def _number(cell: str, mark: str) -> Feature:
    grouping = _SPACES + ("," if mark == "." else ".")
    return parse_feature("".join(c for c in cell if c not in grouping).replace(",", "."))
