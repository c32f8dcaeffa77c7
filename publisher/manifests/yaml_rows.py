"""YAML, built from the parser's events.

So rows stream and know their lines, every scalar stays text (`no`, `1.10`, `012`), a repeated key is seen,
and an alias is a reference that is never expanded.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from outhaul_core.errors import RequestError
from outhaul_core.validation import one_line, shown
from publisher.manifests.manifest import MAX_DEPTH, MAX_ENTRIES, Manifest, Row, entry_row, too_deep

_NULLS = ("", "~", "null", "Null", "NULL")
_TEXT_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map")}
_QUOTE_IT = "check the indentation (spaces, not tabs), and quote a value that holds * { [ ! : or #"


def read(lines: Iterator[str], manifest: Manifest) -> Iterator[Row]:
    """Each document is a list of rows, that list under `files`, or one row."""
    stream = _Stream(lines)
    parser = _Parser(yaml.parse(stream, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    try:
        yield from parser.rows()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        fault = RequestError(f"not valid YAML: {one_line(error.problem or '')}", _QUOTE_IT)
        raise manifest.at(min(mark.line + 1, stream.line) if mark else stream.line, fault) from None
    except (yaml.YAMLError, UnicodeError):
        fault = RequestError("not valid YAML: it holds a control character", "remove it")
        raise manifest.at(stream.line, fault) from None
    except _BadNodeError as error:
        raise manifest.at(parser.line, error) from None


class _BadNodeError(RequestError):
    """A fault that does not yet name its line."""


class _Stream:
    """Lines, as the file that the parser wants."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self.line = 0

    def read(self, _size: int = 0, /) -> str:
        text = next(self._lines, "")
        self.line += bool(text)
        return text


class _Parser:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Any] = {}
        self.line = 1

    def rows(self) -> Iterator[Row]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield from self._document(self._next())

    def _document(self, top: Any) -> Iterator[Row]:
        line = self.line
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
                raise _BadNodeError(
                    f"{shown(beside[0])} stands beside files",
                    "put options in each row; a key that only holds an anchor begins with _",
                )
        elif self._value(top, 1) is not None:
            raise _BadNodeError("this is text, not a list", "begin each entry with a hyphen and a space")

    def _list(self) -> Iterator[Row]:
        for event in self._members():
            line = self.line
            if (entry := self._value(event, 1)) is not None:
                yield entry_row(line, entry)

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
                raise _BadNodeError("a key is not text", _QUOTE_IT)
            if key in seen:
                raise _BadNodeError(
                    f"{shown(key)} is given twice", "keep one, or begin a new row with a hyphen"
                )
            seen.add(key)
            yield key

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _BadNodeError(f"{shown(f'*{event.anchor}')} names no anchor", "quote a glob")
            return self._anchors[event.anchor]
        if event.tag is not None and event.tag not in _TEXT_TAGS:
            raise _BadNodeError(
                f"the YAML tag {shown(event.tag)} is not read", "quote a value that begins with !"
            )
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in _NULLS and not str(event.tag).endswith(":str")
            value = None if is_null else event.value
            if event.style in ("|", ">"):  # the line break that ends a block is not part of a path
                value = event.value.removesuffix("\n")
        elif depth > MAX_DEPTH:
            raise _BadNodeError(too_deep().message, too_deep().hint)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(member, depth + 1) for member in self._members()]
        else:
            value = _merged([(key, self._value(self._next(), depth + 1)) for key in self._keys(depth)])
        if event.anchor:
            self._anchors[event.anchor] = value
        return value


def _merged(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """The map of `fields`, over those that its `<<` key names."""
    own = dict(fields)
    inherited = own.pop("<<", [])
    parents = inherited if isinstance(inherited, list) else [inherited]
    if len(parents) > MAX_ENTRIES or not all(isinstance(parent, dict) for parent in parents):
        raise _BadNodeError("<< does not name a map", "give it an alias of one, such as *defaults")
    if sum(map(len, parents)) > MAX_ENTRIES:
        raise _BadNodeError(f"<< brings in over {MAX_ENTRIES:,} keys", "a manifest is a list of flat rows")
    return {key: value for parent in [*reversed(parents), own] for key, value in parent.items()}
