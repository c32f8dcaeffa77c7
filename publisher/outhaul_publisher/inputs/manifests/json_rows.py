"""JSON and JSON Lines."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from outhaul_core.errors import RequestError
from outhaul_core.text import MAX_LINE_CHARS
from outhaul_core.validation import shown
from outhaul_publisher.inputs.manifests.cells import PADDING
from outhaul_publisher.inputs.manifests.manifest import (
    MAX_DEPTH,
    BadNodeError,
    Manifest,
    Row,
    entry_row,
    too_deep,
    too_long,
)

_SPACE = re.compile(r"[ \t\n]*")
_EMPTY_LISTS = re.compile(r"(?:[ \t\n]*+\[[ \t\n]*+\])*+[ \t\n]*+")
_WRAPPER = re.compile(r'\{\s*"files"\s*:\s*(?=\[)')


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
            manifest.refuse(number, _explain(error, error.colno))
        except RequestError as error:
            manifest.refuse(number, error)
        else:
            yield entry_row(number, entry)


def read_document(pieces: Iterator[str], manifest: Manifest) -> Iterator[Row]:
    """A list of rows, `{"files": [...]}`, or one row; or several of those, one after another."""
    document = _Document(pieces)
    try:
        while document.next_char(_EMPTY_LISTS):
            yield from document.rows()
    except json.JSONDecodeError as error:
        line, column = document.place_of(error)
        raise manifest.at(line, _explain(error, column)) from None
    except BadNodeError as error:
        raise manifest.at(document.line, error) from None


class _Document:
    """Steps through the outer list by itself, so that each row knows its line and only a few are held."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._text = ""
        self._has_ended = False
        self._at = self._counted_to = 0
        self._lines_before = self._columns_before = 0  # of `_text`
        self.line = 1

    def next_char(self, skipped: re.Pattern[str] = _SPACE) -> str:
        while True:
            if space := skipped.match(self._text, self._at):
                self._at = space.end()
            if self._has_ended or len(self._text) - self._at >= 2 * MAX_LINE_CHARS:
                return self._text[self._at : self._at + 1]
            self._read_on()

    def place_of(self, error: json.JSONDecodeError) -> tuple[int, int]:
        return self._lines_before + error.lineno, error.colno + self._columns_before * (error.lineno == 1)

    def rows(self) -> Iterator[Row]:
        if wrapper := _WRAPPER.match(self._text, self._at):
            self._at = wrapper.end()
        if self.next_char() != "[":
            yield self._row()
            return
        self._at += 1
        while self.next_char() != "]":
            yield self._row()
            if self.next_char() != "]":
                self._take(",", "Expecting ',' or ']'")
        self._at += 1
        if wrapper:
            self._take("}", "Expecting '}', since nothing may stand beside \"files\"")

    def _read_on(self) -> None:
        self._count_lines()
        line_start = self._text.rfind("\n", 0, self._at) + 1
        self._columns_before = self._at - line_start + (0 if line_start else self._columns_before)
        self._lines_before = self.line - 1
        kept = [self._text[self._at :]]
        chars = len(kept[0])
        for piece in self._pieces:
            kept.append(self._newlines.decode(piece))
            if (chars := chars + len(kept[-1])) >= 3 * MAX_LINE_CHARS:
                self._text = "".join(kept)
                break
        else:
            self._text, self._has_ended = "".join(kept).removesuffix("\x1a"), True
        self._at = self._counted_to = 0

    def _count_lines(self) -> None:
        self.line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at

    def _take(self, char: str, otherwise: str) -> None:
        if self.next_char() != char:
            raise json.JSONDecodeError(otherwise, self._text, self._at)
        self._at += 1

    def _row(self) -> Row:
        self._count_lines()
        furthest = self._at + MAX_LINE_CHARS
        try:
            entry, self._at = _decode(self._text, self._at)
        except json.JSONDecodeError as error:
            reached = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            if reached > furthest:
                raise too_long() from None
            raise
        if self._at > furthest:
            raise too_long()
        return entry_row(self.line, entry)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry = dict(pairs)
    if len(entry) < len(pairs):
        repeated = next(key for (key, _), first in zip(pairs, [*entry, None], strict=False) if key != first)
        raise BadNodeError(f"{shown(repeated)} is given twice", "keep one")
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


def _explain(error: json.JSONDecodeError, column: int) -> RequestError:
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
    return RequestError(f"not valid JSON at column {column}: {fault[0].lower()}{fault[1:]}", hint)
