"""A trace file's header, and how it cuts rows into cells.

Nextflow quotes nothing, so a separator or a line end inside a cell looks like any other. The cells around it
tell them apart: a hash, a status or a number has a shape.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from outhaul_core.errors import RequestError
from outhaul_core.tables import SEPARATORS, OpenQuoteError, column_name, read_row
from outhaul_telemetry.nextflow.tracefile.cells import HASH, MISSING
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS, KEYWORDS, Kind

MULTI_LINE = ("script", "env")
_MAY_HOLD_SEPARATOR = (*MULTI_LINE, "name", "tag", "module", "cpu_model")
_MAX_PIECES_IN_A_NAME = 64
_MAX_ALIGNMENT_STEPS = 200_000

_SHAPES = {
    **{
        name: re.compile(r"[+-]?\d.*") for name, kind in COLUMNS.items() if kind not in (Kind.TEXT, Kind.LIST)
    },
    **{name: re.compile(r"[+-]?\d[\d.,]*") for name, kind in COLUMNS.items() if kind is Kind.COUNT},
    "hash": HASH,
    **{name: re.compile("|".join(words)) for name, words in KEYWORDS.items()},
    "workdir": re.compile(r"(/|\w+://).*"),
}
# Too loose to show where a row starts, but enough to choose between two ways of cutting it.
_LOOSE_SHAPES = {
    "name": re.compile(r"[^\s(),;|]+( \(.*\))?"),
    "process": re.compile(r"[^\s(),;|]+"),
    "module": re.compile(r"\[.*\]|[^\[\]\n]*"),
    "env": re.compile(r"(export )?[A-Za-z_]\w*=.*", re.DOTALL),
}


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r"^(%|x\.)", "p", title.lower()))  # R turns %cpu into X.cpu


_BY_PLAIN_NAME = {_plain(name): name for name in COLUMNS}
_BENCHMARK_KEY = "node_type"  # Tesseract's table of node types has no trace column at all


class Layout:
    def __init__(self, titles: list[str], separator: str) -> None:
        self.separator = separator
        self.columns = [column_name(title) for title in titles]
        for index, title in enumerate(titles):
            if (known := _BY_PLAIN_NAME.get(_plain(title))) and known not in titles:
                self.columns[index] = known
        self.known = sum(column in COLUMNS or column == _BENCHMARK_KEY for column in self.columns)
        spread = [index for index, column in enumerate(self.columns) if column in MULTI_LINE]
        self.multi_line = bool(spread)
        self._before = self.columns[: spread[0]] if spread else self.columns
        self._after = self.columns[spread[-1] + 1 :] if spread else []
        self.shows_start = any(column in _SHAPES for column in self._before)
        shaped = [column for column in self._after if column in _SHAPES]
        # A line of a script may well end in one number: then the next row's start is the surer sign.
        lone_number = len(shaped) == 1 and COLUMNS[shaped[0]] is not Kind.TEXT
        self.shows_end = bool(shaped) and not (lone_number and self.shows_start)

    @classmethod
    def of(cls, line: str) -> "Layout | None":
        """The layout for which `line` is the header, if it is one."""
        if len(line) > 100_000:
            return None
        line = line.removeprefix("#")
        first_gap = re.search(r"(?<=\w)\"?([^\w%\"\r]+)", line)
        layouts = []
        for separator in (*SEPARATORS, *(first_gap.groups() if first_gap else ())):
            titles = split_quoted(line, separator) or line.split(separator)
            layouts.append(cls([title.strip() for title in titles], separator))
        best = max(layouts, key=lambda layout: layout.known)
        named = [column for column in best.columns if column]
        if best.separator == " " and best.known < len(named):
            return None  # a sentence
        return best if best.known >= 2 or {"hash", "task_id", "workdir", _BENCHMARK_KEY} & {*named} else None

    def starts_row(self, line: str) -> bool:
        pieces = line.split(self.separator, len(self._before))
        return len(pieces) > len(self._before) and _resembles(self._before, pieces)

    def ends_row(self, line: str) -> bool:
        pieces = line.rsplit(self.separator, len(self._after))
        return len(pieces) > len(self._after) and _resembles(self._after[::-1], pieces[::-1])

    def opens_script(self, start: str) -> bool:
        """Whether the quote that the start of a row leaves open is that of a script or an environment."""
        cells = split_quoted(start + '"', self.separator) or []
        return 0 < len(cells) <= len(self.columns) and self.columns[len(cells) - 1] in MULTI_LINE

    def alignments(self, pieces: list[str]) -> list[list[str]]:
        """Ways to join `pieces` into one cell for each column: none, the only one, or two of several."""
        steps = 0

        def align(index: int, at: int) -> Iterator[list[slice]]:
            nonlocal steps
            if index == len(self.columns):
                yield from [[]] if at == len(pieces) else []
                return
            column, left = self.columns[index], self.columns[index + 1 :]
            spare = len(pieces) - at - len(left) - 1
            most = spare if column in MULTI_LINE else _MAX_PIECES_IN_A_NAME * (column in _MAY_HOLD_SEPARATOR)
            least = 0 if any(later in _MAY_HOLD_SEPARATOR for later in left) else max(spare, 0)
            for extra in range(least, min(most, spare) + 1):
                if (steps := steps + 1) > _MAX_ALIGNMENT_STEPS:
                    return
                span = slice(at, at + 1 + extra)
                if _fits(column, pieces[at] if column in MULTI_LINE else self.separator.join(pieces[span])):
                    yield from ([span, *rest] for rest in align(index + 1, span.stop))

        rows = ([self.separator.join(pieces[span]) for span in spans] for spans in align(0, 0))
        found = list(islice(filter(self._name_holds_tag, rows), 2))
        return found if steps <= _MAX_ALIGNMENT_STEPS else []

    def _name_holds_tag(self, cells: list[str]) -> bool:
        row = dict(zip(self.columns, cells, strict=True))
        tag = row.get("tag", "")
        return tag in MISSING or "name" not in row or row["name"].endswith(f"({tag})")


def split_quoted(text: str, separator: str) -> list[str] | None:
    """The cells of a row quoted as spreadsheets do. None if it is not one; [] if a quote is still open."""
    try:
        return read_row([text], separator, spaced=f'{separator} "' in text) if len(separator) == 1 else None
    except OpenQuoteError:
        return []
    except RequestError:
        return None


def _fits(column: str, cell: str) -> bool:
    if "\n" in cell and column not in MULTI_LINE:
        return False
    shape = _SHAPES.get(column) or _LOOSE_SHAPES.get(column)
    return shape is None or cell.strip() in MISSING or bool(shape.fullmatch(cell.strip()))


def _resembles(columns: Sequence[str], pieces: Sequence[str]) -> bool:
    """Whether half the shaped cells are in place: a row with a damaged cell must not pass for script."""
    shaped = sum(column in _SHAPES for column in columns)
    hits = 0
    for column, piece in zip(columns, pieces, strict=False):
        cell = piece.strip().strip('"')
        if column in _SHAPES and (cell == "-" or _SHAPES[column].fullmatch(cell)):
            hits += 1
    return hits > 0 and hits * 2 >= min(shaped, 4)
