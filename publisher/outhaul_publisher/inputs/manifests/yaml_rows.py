"""YAML, from PyYAML's events.

Its loaders hold a whole document, and expand each `<<`. Here rows stream and know their lines, every scalar
stays text (`no`, `1.10`, `012`), a repeated key is seen, and an alias is a reference.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from outhaul_core.errors import RequestError
from outhaul_core.text import MAX_LINE_CHARS
from outhaul_core.validation import one_line, shown
from outhaul_publisher.inputs.manifests.manifest import (
    MAX_DEPTH,
    MAX_ENTRIES,
    BadNodeError,
    Manifest,
    Row,
    entry_row,
    too_deep,
    too_long,
)

MAX_HELD_VALUES = 1_000_000

_NULLS = ("", "~", "null", "Null", "NULL")
_TEXT_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map")}
_ROW_INSIDE = re.compile(r"\s- (?:\w+: .{0,200}?)?(?:source|src): ")
_QUOTE_IT = "check the indentation (spaces, not tabs), and quote a value that holds * { [ ! : or #"


def read(lines: Iterator[str], manifest: Manifest) -> Iterator[Row]:
    """Each document is a list of rows, that list under `files`, or one row."""
    parser = _Parser(lines, manifest)
    try:
        yield from parser.rows()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        fault = RequestError(f"not valid YAML: {one_line(error.problem or '')}", parser.hint)
        raise manifest.at(
            min(mark.line + 1, parser.lines_read) if mark else parser.lines_read, fault
        ) from None
    except (yaml.YAMLError, UnicodeError):
        fault = RequestError("not valid YAML: it holds a control character", "remove it")
        raise manifest.at(parser.lines_read, fault) from None
    except BadNodeError as error:
        raise manifest.at(parser.line, error) from None


class _Parser:
    def __init__(self, lines: Iterator[str], manifest: Manifest) -> None:
        self._lines, self._manifest = lines, manifest
        self._events: Iterator[Any] = yaml.parse(self, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with the number of values in it
        self._chars_in_row = self._values_in_row = self._values_in_anchors = self.lines_read = 0
        self.line = 1
        self.hint = _QUOTE_IT  # the likeliest fix, should PyYAML fail

    def read(self, _size: int = 0, /) -> str:
        """PyYAML's file. It gives a line at a time, so that a pipe's rows do not wait."""
        text = next(self._lines, "").lstrip("\ufeff")  # files joined with cat have a mark each
        self.lines_read += bool(text)
        if text.startswith("```"):
            self.hint = "remove the Markdown fence"
        elif ":\u00a0" in text:
            self.hint = f"replace the no-break space on line {self.lines_read} with a plain one"
        if not text.lstrip().startswith("#"):
            self._chars_in_row += len(text)
        if self._chars_in_row > 2 * MAX_LINE_CHARS:  # PyYAML reads a line ahead
            raise too_long()
        return text

    def rows(self) -> Iterator[Row]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield from self._document(self._next())

    def _document(self, top: Any) -> Iterator[Row]:
        line = self._begin_row()
        if isinstance(top, yaml.SequenceStartEvent):
            yield from self._list()
        elif isinstance(top, yaml.MappingStartEvent):
            fields, has_files = [], False
            for key in self._keys(1):
                event = self._next()
                if key == "files" and isinstance(event, yaml.SequenceStartEvent):
                    has_files = True
                    yield from self._list()
                else:
                    fields.append((key, self._value(event, 2)))
            if not has_files:
                yield entry_row(line, _merged(fields))
            elif beside := [key for key, _ in fields if not key.startswith("_")]:
                self.line = line
                raise BadNodeError(
                    f"{shown(beside[0])} stands beside files",
                    "put options in each row; a key that only holds an anchor begins with _",
                )
        elif self._value(top, 1) is not None:
            raise BadNodeError("this is text, not a list", "begin each entry with a hyphen and a space")

    def _list(self) -> Iterator[Row]:
        for event in self._members():
            line = self._begin_row()
            if (entry := self._value(event, 1)) is None:
                self._manifest.leave_out(line, RequestError("the entry is empty", "fill it in, or remove it"))
            else:
                yield entry_row(line, entry)

    def _begin_row(self) -> int:
        self._chars_in_row = self._values_in_row = 0
        return self.line

    def _next(self) -> Any:
        event = next(self._events)
        self.line = event.start_mark.line + 1
        return event

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.CollectionEndEvent):
            yield event

    def _keys(self, depth: int) -> Iterator[str]:
        seen = set()
        for event in self._members():
            key = self._value(event, depth + 1)
            if not isinstance(key, str):
                raise BadNodeError("a key is not text", _QUOTE_IT)
            if key in seen:
                raise BadNodeError(
                    f"{shown(key)} is given twice", "keep one, or begin a new row with a hyphen"
                )
            seen.add(key)
            yield key

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise BadNodeError(f"{shown(f'*{event.anchor}')} names no anchor", "quote a glob")
            return self._anchors[event.anchor][0]
        if event.tag is not None and event.tag not in _TEXT_TAGS:
            raise BadNodeError(
                f"the YAML tag {shown(event.tag)} is not read", "quote a value that begins with !"
            )
        value: Any
        values_before = self._values_in_row
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in _NULLS and not str(event.tag).endswith(":str")
            value = None if is_null else event.value
            if event.style in ("|", ">"):  # the line break that ends a block is not part of a path
                value = event.value.removesuffix("\n")
            elif event.style and _holds_a_row(event):
                raise BadNodeError(
                    "a quote joins lines that look like rows of their own", "close it on its line"
                )
        elif depth > MAX_DEPTH:
            raise too_deep()
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(member, depth + 1) for member in self._members()]
        else:
            value = _merged([(key, self._value(self._next(), depth + 1)) for key in self._keys(depth)])
        self._values_in_row += 1 + (len(value) if isinstance(value, dict) else 0)  # << copies keys
        if event.anchor:
            size = self._values_in_row - values_before
            self._values_in_anchors += size - self._anchors.get(event.anchor, (None, 0))[1]
            self._anchors[event.anchor] = value, size
        if self._values_in_row + self._values_in_anchors > MAX_HELD_VALUES:
            raise BadNodeError(
                f"a row and the anchors hold over {MAX_HELD_VALUES:,} values", "use JSON Lines or CSV"
            )
        return value


def _holds_a_row(scalar: Any) -> bool:
    return scalar.end_mark.line > scalar.start_mark.line and bool(_ROW_INSIDE.search(scalar.value))


def _merged(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """The map of `fields`, over those that its `<<` key names."""
    own = dict(fields)
    inherited = own.pop("<<", [])
    parents = inherited if isinstance(inherited, list) else [inherited]
    if len(parents) > MAX_ENTRIES or not all(isinstance(parent, dict) for parent in parents):
        raise BadNodeError("<< does not name a map", "give it an alias of one, such as *defaults")
    if sum(map(len, parents)) > MAX_ENTRIES:
        raise BadNodeError(f"<< brings in over {MAX_ENTRIES:,} keys", "a manifest is a list of flat rows")
    return {key: value for parent in [*reversed(parents), own] for key, value in parent.items()}
