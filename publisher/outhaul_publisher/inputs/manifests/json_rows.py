"""JSON and JSON Lines."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from outhaul_core.errors import RequestError
from outhaul_core.tables import PADDING
from outhaul_core.text import MAX_LINE_CHARS
from outhaul_core.validation import shown
from outhaul_publisher.inputs.manifests.manifest import (
    MAX_DEPTH,
    BadNodeError,
    Manifest,
    Row,
    entry_row,
    too_deep,
    too_long,
)

_SPACE = re.compile(r"[ \t\n\x1a]*")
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
    window = _Window(pieces)
    try:
        while window.next_char:
            is_wrapped = window.skip(_WRAPPER)
            if not window.take("["):
                yield window.row()
                continue
            while not window.take("]"):
                yield window.row()
                if not window.take(",") and window.next_char != "]":
                    raise window.error("Expecting ',' or ']'")
            if is_wrapped and not window.take("}"):
                raise window.error("Expecting '}', since nothing may stand beside \"files\"")
    except json.JSONDecodeError as error:
        window.move_to(error.pos)
        raise manifest.at(window.line, _explain(error, window.column)) from None
    except BadNodeError as error:
        raise manifest.at(window.line, error) from None


class _Window:
    """The next few megabytes of a document. `json` reads a row at a time from it, so memory stays flat."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = map(io.IncrementalNewlineDecoder(None, translate=True).decode, pieces)
        self._text, self._at = "", 0
        self.line = self.column = 1
        self._step_to(0)

    def take(self, char: str) -> bool:
        if is_next := self.next_char == char:
            self._step_to(self._at + 1)
        return is_next

    def skip(self, pattern: re.Pattern[str]) -> bool:
        if found := pattern.match(self._text, self._at):
            self._step_to(found.end())
        return bool(found)

    def row(self) -> Row:
        line, furthest = self.line, self._at + MAX_LINE_CHARS
        try:
            entry, end = _decode(self._text, self._at)
        except json.JSONDecodeError as error:
            reached = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            raise too_long() if reached > furthest else error from None
        if end > furthest:
            raise too_long()
        self._step_to(end)
        return entry_row(line, entry)

    def error(self, message: str) -> json.JSONDecodeError:
        return json.JSONDecodeError(message, self._text, self._at)

    def move_to(self, end: int) -> None:
        last = self._text.rfind("\n", self._at, end)
        self.line += self._text.count("\n", self._at, end)
        self.column = end - last if last >= 0 else self.column + end - self._at
        self._at = end

    def _step_to(self, end: int) -> None:
        """And on to the next token, with room for the longest row after it."""
        while space := _SPACE.match(self._text, end):
            self.move_to(space.end())
            if len(self._text) - self._at > MAX_LINE_CHARS + 16 or not (more := [*islice(self._pieces, 16)]):
                break
            self._text, self._at, end = "".join([self._text[self._at :], *more]), 0, 0
        self.next_char = self._text[self._at : self._at + 1]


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
