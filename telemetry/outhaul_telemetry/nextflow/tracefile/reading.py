"""Trace files into records. What cannot be read for certain is refused, with its line and the reason."""

import gzip
import re
import zlib
from collections import deque
from collections.abc import Iterator
from typing import IO, Any, cast

from outhaul_core.errors import RequestError, Shortfall, warn
from outhaul_core.tables import MAX_ROW_CHARS, MAX_TITLE_LINES, is_total, refuse_repeated_columns
from outhaul_core.text import UNDECODED, decode
from outhaul_core.trace import TraceRecord
from outhaul_telemetry.nextflow.tracefile.cells import MISSING, CellError, CellReader, has_unit
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS, Kind
from outhaul_telemetry.nextflow.tracefile.layout import MULTI_LINE, Layout, split_quoted

_IDENTITY = ("task_id", "hash", "name", "process", "status")
_USE_THE_ORIGINAL = "correct it, or use the file as Nextflow wrote it"
_USE_TABS = "have Nextflow write it with tabs, and with hash first and status last in trace.fields"


def read_trace(binary_file: IO[bytes], name: str) -> Iterator[TraceRecord]:
    """The rows of a whole file, which may be gzipped. `name` stands for it in messages."""
    parser = TraceParser(name)
    if binary_file.seekable():
        magic = binary_file.read(2)
        binary_file.seek(-len(magic), 1)
        if magic == b"\x1f\x8b":
            binary_file = cast(IO[bytes], gzip.GzipFile(fileobj=binary_file, mode="rb"))
    try:
        for piece in decode(binary_file, name):
            yield from parser.feed(piece)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise RequestError(f"{name} is a damaged gzip file ({error})", "copy it again") from None
    yield from parser.close()


class TraceParser:
    """Reads a file that is still growing: `feed` it each new piece, and `close` it at the end.

    Only complete rows come out. Where `script` or `env` ends the row, it is known to be complete only
    when the next begins. After a RequestError for one row, `feed("")` goes on with the next.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._newline = self._rest = ""
        self._waiting: deque[str] = deque()
        self._line_number = 0
        self._table: _Table | None = None

    @property
    def columns(self) -> list[str] | None:
        """None until the header has arrived."""
        return self._table.layout.columns if self._table else None

    @property
    def is_inside_line(self) -> bool:
        return bool(self._rest.strip(" \t\r\0\x1a"))

    def feed(self, piece: str) -> Iterator[TraceRecord]:
        self._split(piece, final=False)
        return self._drain()

    def close(self) -> Iterator[TraceRecord]:
        self._split("", final=True)
        yield from self._drain()
        if last := self._rest.lstrip("\ufeff").rstrip("\r\x1a\0"):
            yield from self._take_unfinished(last)
        if self._table is None:
            raise self._no_header()
        yield from self._table.finish()

    def _split(self, piece: str, final: bool) -> None:
        text = self._rest + piece
        # A lone CR ends lines only in a file whose first line ends so. Elsewhere it is part of a script.
        if not self._newline and (end := re.search(r"\n|\r(?=[^\r\n])" + (r"|\r" if final else ""), text)):
            self._newline = end[0]
        *lines, self._rest = text.split(self._newline or "\n")
        if len(self._rest) > MAX_ROW_CHARS:
            message = f"{self._name} has a line of over {MAX_ROW_CHARS:,} characters"
            raise RequestError(message, "name a trace file")
        # Files joined with cat have a mark each.
        self._waiting.extend(line.lstrip("\ufeff").rstrip("\r") for line in lines)

    def _take_unfinished(self, line: str) -> Iterator[TraceRecord]:
        # An editor may drop the last line end, but so may a run that was killed in the middle of a row.
        if self._table and self._table.is_ended_by(line):
            yield from self._table.finish()
        self._waiting.append(line)
        try:
            yield from self._drain()
            yield from self._table.finish() if self._table else ()
        except RequestError as error:
            if self._table is None:
                raise
            warn(Shortfall(f"{error.message}: the file ends inside this row, which is left out"))
        else:
            warn(f"{self._name} has no final line end: check that its last cell is whole")

    def _drain(self) -> Iterator[TraceRecord]:
        while self._waiting:
            if self._table and self._table.is_ended_by(self._waiting[0]):
                yield from self._table.finish()
            line = self._waiting.popleft()
            self._line_number += 1
            if self._table is None or self._table.is_header(line):
                self._begin(line)
            else:
                yield from self._table.take(line, self._line_number)

    def _begin(self, line: str) -> None:
        if layout := Layout.of(line):
            self._table = _Table(layout, self._name)
        elif self._line_number > MAX_TITLE_LINES:
            raise self._no_header()

    def _no_header(self) -> RequestError:
        cause = (
            "has no header of trace fields, such as task_id, hash and name"
            if self._line_number
            else "is empty"
        )
        return RequestError(f"{self._name} {cause}", "name the file that Nextflow's -with-trace wrote")


class _Table:
    """The rows under one header."""

    def __init__(self, layout: Layout, name: str) -> None:
        self.layout = layout
        self._name = name
        self._cells = CellReader(layout.separator, self._notice)
        self._noticed: set[str] = set()
        self._lines: list[str] = []  # of the row being gathered
        self._chars = 0
        self._first_line = 0
        self._quote_open = False
        self._script_is_quoted = False  # then only the closing quote ends it, whatever its lines look like
        refuse_repeated_columns(layout.columns, name)
        if layout.multi_line and not (layout.shows_start or layout.shows_end):
            raise RequestError(
                f"nothing in {name} shows where one script ends and the next begins", _USE_TABS
            )

    def is_header(self, line: str) -> bool:
        """Traces joined with cat have a header each."""
        first = line.partition(self.layout.separator)[0].strip('" ')
        if first not in COLUMNS and first != self.layout.columns[0]:
            return False
        layout = None if self._quote_open or not first else Layout.of(line)
        return layout is not None and layout.known >= min(3, self.layout.known)

    def is_ended_by(self, line: str) -> bool:
        if not self._lines or (self._script_is_quoted and self._quote_open):
            return False
        return self.is_header(line) or (self.layout.multi_line and self.layout.starts_row(line))

    def take(self, line: str, number: int) -> Iterator[TraceRecord]:
        layout = self.layout
        if not self._lines:
            self._first_line, self._chars = number, 0
            if (layout.shows_start or not layout.multi_line) and self._is_no_row(line):
                return
        self._lines.append(line)
        self._chars += len(line) + 1
        if self._chars > MAX_ROW_CHARS:
            self._lines, self._quote_open = [], False
            raise self._error(f"starts a row of over {MAX_ROW_CHARS:,} characters")
        if len(self._lines) == 1:
            self._quote_open = '"' in line and split_quoted(line, layout.separator) == []
            self._script_is_quoted = False
        elif self._quote_open and '"' in line:
            self._quote_open = split_quoted('"' + line, layout.separator) == []
        if layout.multi_line and self._quote_open and not self._script_is_quoted and '"' in line:
            self._script_is_quoted = layout.opens_script("\n".join(self._lines))
        if self._script_is_quoted and self._quote_open:
            complete = False
        elif layout.multi_line:
            complete = layout.shows_end and layout.ends_row(line)
            if self._script_is_quoted:
                self._script_is_quoted = False
                cells = split_quoted("\n".join(self._lines), layout.separator)
                complete |= len(cells or ()) == len(layout.columns)
        else:
            # Nextflow leaves the quote in a tag such as `"5 prime` open, in a row that has all its cells.
            complete = not self._quote_open or line.count(layout.separator) + 1 == len(layout.columns)
        if complete:
            yield from self.finish()

    def finish(self) -> Iterator[TraceRecord]:
        text = "\n".join(self._lines)
        self._lines, self._quote_open = [], False
        if self.layout.columns[-1] not in MULTI_LINE:
            text = text.rstrip("\n")
        if not text.strip():
            return
        if UNDECODED in text:
            raise self._error("holds bytes of an unknown encoding", "save the file as UTF-8")
        row = self._cut(text)
        identity = [row[column].strip() for column in _IDENTITY if column in row]
        if len(identity) > 1 and not any(identity):
            warn(f"{self._name}, line {self._first_line}, names no task and is left out")
        else:
            yield self._record(row)

    def _is_no_row(self, line: str) -> bool:
        if not line.replace(self.layout.separator, "").strip(' \t"`'):
            return True
        cells = line.split(self.layout.separator)
        is_comment = line.startswith("#") and len(cells) < len(self.layout.columns)
        if is_comment or (self.layout.columns[0] in ("task_id", "hash") and is_total(cells[0].strip('" '))):
            warn(f"{self._name}, line {self._first_line}, is a comment or a total, and is left out")
            return True
        return False

    def _cut(self, text: str) -> dict[str, str]:
        layout, count = self.layout, len(self.layout.columns)
        quoted = split_quoted(text.rstrip("\n"), layout.separator) if '"' in text else None
        pieces = quoted or text.split(layout.separator)
        if len(pieces) < count and not any(layout.columns[len(pieces) :]):
            pieces += [""] * (count - len(pieces))
        if not layout.multi_line and not "".join(pieces[count:]).strip():
            del pieces[count:]
        if len(pieces) != count or (not quoted and "\n" in text):
            ways = layout.alignments(pieces := text.split(layout.separator))
            if len(ways) > 1:
                raise self._error(
                    "has a separator inside a cell, and could be cut in several ways", _USE_TABS
                )
            if not ways:
                raise self._error(f"has {len(pieces)} cells that do not fit the header's {count} columns")
            pieces = ways[0]
        if any(
            cell.strip() for column, cell in zip(layout.columns[1:], pieces[1:], strict=True) if not column
        ):
            self._notice("a column with no title", "is left out")
        return dict(zip(layout.columns, pieces, strict=True))

    def _record(self, row: dict[str, str]) -> TraceRecord:
        values: dict[str, Any] = {}
        features = {}
        for column, cell in row.items():
            if column in COLUMNS:
                try:
                    values[column] = self._cells.value(column, cell)
                except CellError as error:
                    raise self._error(f"has {column} {cell.strip()[:60]!r}, which {error}") from None
            elif column and (feature := self._cells.feature(column, cell)) is not None:
                features[column] = feature
        self._check_percentages(row)
        return TraceRecord(**values, features=features or None)

    def _check_percentages(self, row: dict[str, str]) -> None:
        # A spreadsheet holds 97.0% as 0.97, and may save it so. Only the units beside it give that away.
        for column in ("%cpu", "%mem"):
            cell = row.get(column, "").strip()
            if cell in MISSING or cell.endswith("%") or not cell.strip("0.,"):
                continue
            if any(has_unit(row[other]) for other in _MEASURED if other in row):
                raise self._error(
                    f"has {column} {cell!r} with no % sign, which may be a percent or a fraction"
                )

    def _notice(self, column: str, what: str) -> None:
        if column not in self._noticed:
            self._noticed.add(column)
            warn(f"{self._name}, line {self._first_line}: {column} {what}")

    def _error(self, what: str, hint: str = _USE_THE_ORIGINAL) -> RequestError:
        return RequestError(f"{self._name}, line {self._first_line}, {what}", hint)


_MEASURED = [column for column, kind in COLUMNS.items() if kind in (Kind.TIME, Kind.SIZE)]
