"""One manifest being read: what its rows mean, whatever their format."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from outhaul_core import urls
from outhaul_core.errors import RequestError, Shortfall, warn
from outhaul_core.request import FileOptions, Request
from outhaul_core.text import MAX_LINE_CHARS
from outhaul_core.validation import explain, shown
from outhaul_publisher.inputs.manifests.columns import FIELDS, Columns, field_of, read_columns

MAX_DEPTH = 20
MAX_ENTRIES = 1000  # in a row, or in one of its options
MAX_OPTION_CHARS = 65_536  # in all of a row's options, which YAML's aliases could multiply
FLAT_ROWS = "a manifest is a list of flat rows"
_REMEMBERED = 4096
_MAX_FIELDS_NAMED = 20

# What R, pandas, databases and spreadsheets write in a cell that has no value.
_MISSING = frozenset(("", "-", "NA", "N/A", "n/a", "NaN", "nan", "None", "null", "NULL", "\\N", "#N/A"))
NOT_PATHS = _MISSING | {"#REF!", "#VALUE!", "#NAME?"}
_ABSOLUTE = re.compile(r"[/~]|[\w+.-]*:/")
_TASK_FOLDER = re.compile(r"(?:.*/)?([0-9a-f]{2})/([0-9a-f]{30})/?")

Row = tuple[int, tuple[str, ...], Sequence[Any]]  # its line, its keys and their values
SOURCE_ONLY = ("source",)


class BadNodeError(RequestError):
    """A fault in JSON or YAML that does not yet name its line."""


class _Pairs(tuple[tuple[str, Any], ...]):
    """A map, in a form that can be a cache's key."""


class Manifest:
    def __init__(
        self,
        name: str,
        defaults: FileOptions,
        to: str | None,
        on_bad_row: Callable[[RequestError], None] | None,
    ) -> None:
        self.name = name
        self.on_bad_row = on_bad_row
        self._is_cut = False
        self._defaults = defaults
        self._folder = to and urls.as_folder(to)
        self._said: set[str] = set()
        # Bounded, so that memory stays flat when every row differs.
        self.columns = lru_cache(_REMEMBERED)(self._read_columns)
        self._options = lru_cache(_REMEMBERED)(self._read_options)

    def requests(self, rows: Iterable[Row]) -> Iterator[Request]:
        is_empty, deletes = True, _deletes(self._defaults)
        for line, keys, values in rows:
            try:
                columns = self.columns(keys)
                request = self._request(columns, values)
            except RequestError as error:
                is_empty = False
                self.refuse(line, error)
                continue
            if columns.ignored:
                self._look_for_inner_rows(line, columns, values)
            if request:
                is_empty, deletes = False, deletes or _deletes(request.options)
                if self._is_cut and deletes:
                    break  # half of a path is another path: a parent folder, or someone else's file
                yield request
        if self._is_cut:
            cut = f"{self.name} ends without a line end, so it may have been cut short"
            if deletes:
                raise RequestError(
                    f"{cut}: its last row is left out, and nothing is moved or pruned",
                    "if it is whole, end its last line and publish it again",
                )
            warn(f"{cut}; its last row is published as it stands")
        if is_empty:
            warn(Shortfall(f"{self.name} lists no files, so there is nothing to publish"))

    def watch_end(self, pieces: Iterable[str]) -> Iterator[str]:
        """The text of a pipe, whose writer may die in mid-line."""
        last = "\n"
        for last in filter(None, pieces):
            yield last
        self._is_cut = not last.endswith(("\n", "\r", "\x1a"))

    def at(self, line: int, error: RequestError) -> RequestError:
        return RequestError(f"{self.name}, line {line}: {error.message}", error.hint)

    def refuse(self, line: int, error: RequestError) -> None:
        """Give up on one row, or on the manifest if nobody takes bad rows."""
        if self.on_bad_row is None:
            raise self.at(line, error) from None
        self.on_bad_row(self.at(line, error))

    def leave_out(self, line: int, doubt: RequestError) -> None:
        """Say that something which may be a row is not published."""
        warn(Shortfall(self.at(line, doubt)))

    def _look_for_inner_rows(self, line: int, columns: Columns, values: Sequence[Any]) -> None:
        for key, at in columns.ignored:
            if isinstance(values[at], list | dict) and (key == "files" or _holds_rows(values[at])):
                fault = f"the rows under {shown(key)} are not published"
                self.leave_out(line, RequestError(fault, FLAT_ROWS))

    def _request(self, columns: Columns, values: Sequence[Any]) -> Request | None:
        options: FileOptions | None = self._defaults
        if columns.options:
            options = self._options(tuple([(name, _frozen(values[at])) for name, at in columns.options]))
        if options is None:
            return None
        source = urls.parse(_path(values[columns.source], "source"))
        target = self._target(None if columns.target is None else values[columns.target])
        if not (source.isascii() and target.isascii()):
            _require_spelling(source, target)
        return Request(source, target, options, None if columns.task is None else _task(values[columns.task]))

    def _target(self, value: Any) -> str:
        if value is None or value == "":
            if self._folder is None:
                raise RequestError("there is no target", "give the row one, or name a folder with --to")
            return self._folder
        typed = _path(value, "target")
        url = urls.parse_target(typed)
        if self._folder and not _ABSOLUTE.match(typed):
            return urls.parse_target(self._folder + typed)
        return url

    def _read_columns(self, keys: tuple[str, ...]) -> Columns:
        if len(keys) > MAX_ENTRIES:
            raise RequestError(f"there are over {MAX_ENTRIES:,} fields", "put each file in a row of its own")
        columns = read_columns(keys)
        if columns.is_receipt:
            self._say_once(
                f"{self.name} is a receipt: rows of every status are published, with this run's options"
            )
        for key, _ in columns.ignored:
            self._say_once(f"{self.name}: ignoring {shown(key)}, which is not a field of a manifest")
        return columns

    def _say_once(self, message: str) -> None:
        if message not in self._said and len(self._said) < _MAX_FIELDS_NAMED:
            self._said.add(message)
            warn(message)

    def _read_options(self, cells: tuple[tuple[str, Any], ...]) -> FileOptions | None:
        """None for a row that is not enabled."""
        if _chars_in(cells) > MAX_OPTION_CHARS:
            raise RequestError(f"the row's options are over {MAX_OPTION_CHARS:,} characters", "shorten them")
        given = {
            name: dict(value) if isinstance(value, _Pairs) else value
            for name, value in cells
            if value is not None and value not in _MISSING
        }
        enabled = given.pop("enabled", True)
        try:
            if enabled is not True and not TypeAdapter(bool).validate_python(enabled):
                return None
        except ValidationError:
            raise RequestError(f"enabled cannot be {shown(enabled)}", "write true or false") from None
        try:
            return self._defaults.overridden(given) if given else self._defaults
        except ValidationError as error:
            raise explain(error, FIELDS, "") from None


def entry_row(line: int, entry: Any) -> Row:
    """An entry of a JSON or YAML list: a map of fields, or a source alone."""
    return (
        (line, tuple(entry), [*entry.values()]) if isinstance(entry, dict) else (line, SOURCE_ONLY, [entry])
    )


def too_deep() -> BadNodeError:
    return BadNodeError(f"values nest over {MAX_DEPTH} deep", FLAT_ROWS)


def too_long() -> BadNodeError:
    return BadNodeError(f"a row is over {MAX_LINE_CHARS:,} characters", FLAT_ROWS)


def _deletes(options: FileOptions) -> bool:
    return options.mode == "move" or options.prune


def _holds_rows(value: list[Any] | dict[str, Any]) -> bool:
    first = value[0] if value and isinstance(value, list) else value
    return isinstance(first, dict) and "source" in map(field_of, first)


def _chars_in(value: Any) -> int:
    return sum(map(_chars_in, value)) if isinstance(value, tuple) else len(str(value))


def _path(value: Any, field: str) -> str:
    if isinstance(value, str) and value not in NOT_PATHS:
        return value
    if value is None or value == "":
        raise RequestError(f"the {field} is empty", "fill it in, or remove the row")
    as_a_file = f"; for a file of that name write ./{value}" if isinstance(value, str) else ""
    raise RequestError(f"the {field} cannot be {shown(value)}", f"give one path{as_a_file}")


def _require_spelling(*paths: str) -> None:
    for path in filter(urls.is_local, paths):
        try:
            os.fsencode(path)
        except UnicodeEncodeError as error:
            raise RequestError(
                f"{shown(path)} cannot be a file's name in this locale's {error.encoding}", "set PYTHONUTF8=1"
            ) from None


def _task(value: Any) -> str | None:
    if value is None or (isinstance(value, str) and value in _MISSING):
        return None
    if not isinstance(value, str) or len(value) > urls.MAX_PATH_CHARS or not value.isprintable():
        raise RequestError(f"task cannot be {shown(value)}", "give the task's hash")
    return folder[1] + folder[2] if "/" in value and (folder := _TASK_FOLDER.fullmatch(value)) else value


def _frozen(value: Any) -> Any:
    if not isinstance(value, list | dict):
        return value
    members = value.values() if isinstance(value, dict) else value
    if len(value) > MAX_ENTRIES or any(isinstance(member, list | dict) for member in members):
        raise RequestError(
            f"an option is nested, or has over {MAX_ENTRIES:,} entries",
            "tags are a map of text, and pattern and exclude are lists of text",
        )
    return _Pairs(value.items()) if isinstance(value, dict) else tuple(value)
