"""Split a line of a table. The csv module cannot say which cells were quoted, and only those are exact."""

import re
from collections.abc import Callable

from outhaul_core.errors import RequestError
from outhaul_core.text import MAX_LINE_CHARS

PADDING = " \t\r\n\u00a0\u200b\u202f\u3000\ufeff"
_INSIDE_QUOTES = re.compile(r'(?:[^"]++|"")*+')


def split_cells(line: str, delimiter: str, next_line: Callable[[], str] = str) -> list[str]:
    """The cells of the row that begins with `line`. A quoted cell may go on in `next_line()`."""
    if '"' not in line:
        return [cell.strip(PADDING) for cell in line.split(delimiter)]
    bare = line.rstrip("\r\n")
    if bare[0] == bare[-1] == '"':  # R and Nextflow quote every cell
        cells = bare[1:-1].split(f'"{delimiter}"')
        if bare.count('"') == 2 * len(cells):
            return cells
    cells, at, room = [], 0, MAX_LINE_CHARS
    while True:
        end = _cell_end(line, delimiter, at)
        cell = line[at:end].strip(PADDING)
        if cell.startswith('"'):
            at, parts = line.index('"', at) + 1, []
            while (close := _closing_quote(line, at)) == len(line):
                parts.append(line[at:])
                room -= len(line)
                line, at = next_line(), 0
                if not line or room < 0:
                    raise RequestError(
                        "a quote is never closed", 'close it; write "" for a quote inside quotes'
                    )
            cell = "".join([*parts, line[at:close]]).replace('""', '"')
            end = _cell_end(line, delimiter, close)
            if line[close + 1 : end].strip(PADDING):
                raise RequestError("text follows a closing quote", 'write "" for a quote inside quotes')
        cells.append(cell)
        if end == len(line):
            return cells
        at = end + 1


def _cell_end(line: str, delimiter: str, start: int) -> int:
    end = line.find(delimiter, start)
    return len(line) if end < 0 else end


def _closing_quote(line: str, start: int) -> int:
    inside = _INSIDE_QUOTES.match(line, start)
    return inside.end() if inside else start
