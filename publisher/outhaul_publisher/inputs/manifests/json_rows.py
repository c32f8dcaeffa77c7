"""JSON and JSON Lines."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from outhaul_core.errors import RequestError
from outhaul_core.tables import PADDING
from outhaul_core.validation import shown
from outhaul_publisher.inputs.manifests.manifest import MAX_DEPTH, Manifest, Row, entry_row, too_deep

MAX_DOCUMENT_CHARS = 1 << 28


def read_lines(lines: Iterable[tuple[int, str]], manifest: Manifest) -> Iterator[Row]:
    for number, line in lines:
        text = line.strip(PADDING)
        if not text or text[0] == "#":
            continue
        try:
            entry, end = _decode(text, 0)
            if text[end:] not in ("", ","):
                raise json.JSONDecodeError("Expecting one value on a line", text, end)
        except json.JSONDecodeError as error:
            manifest.refuse(number, _explain(error))
        except RequestError as error:
            manifest.refuse(number, error)
        else:
            yield entry_row(number, entry)


def read_document(pieces: Iterator[str], manifest: Manifest) -> Iterator[Row]:
    """A list of rows, `{"files": [...]}`, or one row; or several of those, one after another."""
    text = ""
    for piece in map(io.IncrementalNewlineDecoder(None, translate=True).decode, pieces):
        text += piece
        if len(text) > MAX_DOCUMENT_CHARS:
            raise RequestError(f"{manifest.name} is over {MAX_DOCUMENT_CHARS:,} characters", "use JSON Lines")
    cursor = _Cursor(text)
    try:
        while not cursor.take(r"\Z"):
            is_wrapped = cursor.take(r'\{\s*"files"\s*:\s*(?=\[)')
            if not cursor.take(r"\["):
                yield cursor.row()
                continue
            while not cursor.take("]"):
                yield cursor.row()
                cursor.expect(",|(?=])", "Expecting ',' or ']'")
            if is_wrapped:
                cursor.expect("}", "Expecting '}', since nothing may stand beside \"files\"")
    except json.JSONDecodeError as error:
        raise manifest.at(error.lineno, _explain(error)) from None
    except RequestError as error:
        raise manifest.at(cursor.line, error) from None


class _Cursor:
    """`json.loads` would not tell on which line a row stands, so `json` is given a row at a time."""

    def __init__(self, text: str) -> None:
        self._text, self._at, self.line = text, 0, 1
        self.take("")

    def take(self, token: str) -> bool:
        """If this pattern comes next, step over it and the space after it."""
        if found := _with_space(token).match(self._text, self._at):
            self.line += found[0].count("\n")
            self._at = found.end()
        return bool(found)

    def expect(self, token: str, fault: str) -> None:
        if not self.take(token):
            raise json.JSONDecodeError(fault, self._text, self._at)

    def row(self) -> Row:
        line, start = self.line, self._at
        entry, self._at = _decode(self._text, start)
        self.line += self._text.count("\n", start, self._at)
        self.take("")
        return entry_row(line, entry)


@cache
def _with_space(token: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{token})[ \t\n\x1a]*")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry = dict(pairs)
    if len(entry) < len(pairs):
        repeated = next(key for (key, _), first in zip(pairs, [*entry, None], strict=False) if key != first)
        raise RequestError(f"{shown(repeated)} is given twice", "keep one")
    return entry


# Numbers stay as they were typed: the tag 1.10 is not 1.1. NaN is how pandas says "no value".
_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_int=str, parse_float=str, parse_constant=lambda _: None
)


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        entry, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise too_deep() from None
    if text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH:
        _check_depth(entry, 1)
    return entry, end


def _check_depth(value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise too_deep()
        for member in value.values() if isinstance(value, dict) else value:
            _check_depth(member, depth + 1)


def _explain(error: json.JSONDecodeError) -> RequestError:
    found = error.doc[error.pos : error.pos + 1]
    if not found:
        hint = "it ends too soon: is it cut short?"
    elif found in "'‘’“”":
        hint = 'use straight double quotes (")'
    elif found in "/#":
        hint = "JSON has no comments"
    elif found == "`":
        hint = "remove the Markdown fence"
    elif found in "}]":
        hint = "remove the comma before it, or add the value that is missing"
    elif "escape" in error.msg:
        hint = "write a backslash as two"
    else:
        hint = f"look at {found!r}"
    fault = error.msg.removesuffix(" at").removesuffix(" starting")
    return RequestError(f"not valid JSON at column {error.colno}: {fault[0].lower()}{fault[1:]}", hint)
