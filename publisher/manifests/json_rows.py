"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from outhaul_core.errors import RequestError
from outhaul_core.validation import shown
from publisher.manifests.cells import PADDING
from publisher.manifests.manifest import MAX_DEPTH, Manifest, Row, entry_row, too_deep

MAX_DOCUMENT_CHARS = 256 << 20

_SPACE = re.compile(r"[ \t\r\n]*")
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
            manifest.refuse(number, _explain(error))
        except RequestError as error:
            manifest.refuse(number, error)
        else:
            yield entry_row(number, entry)


def read_document(pieces: Iterable[str], manifest: Manifest) -> Iterator[Row]:
    """A list of rows, `{"files": [...]}`, or one row; or several of those, one after another."""
    document = _Document(_whole(pieces, manifest.name))
    try:
        while document.next_char():
            yield from document.rows()
    except json.JSONDecodeError as error:
        raise manifest.at(error.lineno, _explain(error)) from None
    except RequestError as error:
        raise manifest.at(document.line, error) from None


class _Document:
    """Steps through the outer list by itself, so that each row knows its line."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._counted_to = 0
        self.line = 1

    def next_char(self) -> str:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]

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

    def _take(self, char: str, otherwise: str) -> None:
        if self.next_char() != char:
            raise json.JSONDecodeError(otherwise, self._text, self._at)
        self._at += 1

    def _row(self) -> Row:
        self.line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        entry, self._at = _decode(self._text, self._at)
        return entry_row(self.line, entry)


def _whole(pieces: Iterable[str], name: str) -> str:
    kept, chars = [], 0
    for piece in pieces:
        kept.append(piece)
        if (chars := chars + len(piece)) > MAX_DOCUMENT_CHARS:
            raise RequestError(
                f"{name} is over {MAX_DOCUMENT_CHARS:,} characters",
                "use JSON Lines or CSV, which have no limit",
            )
    return "".join(kept).removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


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
    elif found in "}]":
        hint = "remove the comma before it, or add the value that is missing"
    elif "escape" in error.msg:
        hint = "write a backslash as two"
    else:
        hint = f"look at {found!r}"
    fault = error.msg.removesuffix(" at").removesuffix(" starting")
    return RequestError(f"not valid JSON at column {error.colno}: {fault[0].lower()}{fault[1:]}", hint)
