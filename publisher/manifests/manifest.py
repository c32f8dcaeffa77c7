"""One manifest being read: what its rows mean, whatever their format."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.request import FileOptions, Request
from outhaul_core.validation import explain, shown
from publisher.manifests.columns import FIELDS, Columns, read_columns

MAX_DEPTH = 20
MAX_ENTRIES = 1000  # in a row, or in one of its options
_REMEMBERED = 4096
_MAX_FIELDS_NAMED = 20

# What R, pandas, databases and spreadsheets write in a cell that has no value.
_MISSING = frozenset(("", "-", "NA", "N/A", "n/a", "NaN", "nan", "None", "null", "NULL", "\\N", "#N/A"))
NOT_PATHS = _MISSING | {"#REF!", "#VALUE!", "#NAME?"}
_ABSOLUTE = re.compile(r"[/~]|[\w+.-]*:/")
_TASK_FOLDER = re.compile(r"(?:.*/)?([0-9a-f]{2})/([0-9a-f]{30})/?")

Row = tuple[int, tuple[str, ...], Sequence[Any]]  # its line, its keys and their values
SOURCE_ONLY = ("source",)


class _Pairs(tuple[tuple[str, Any], ...]):
    """A map, in a form that can be a cache's key."""


class Manifest:
    def __init__(
        self,
        name: str,
        defaults: FileOptions,
        to: str | None,
        warn: Callable[[str], None],
        on_bad_row: Callable[[RequestError], None] | None,
    ) -> None:
        self.name = name
        self.on_bad_row = on_bad_row
        self._defaults = defaults
        self._folder = to and urls.as_folder(to)
        self._warn = warn
        self._said: set[str] = set()
        self._distinct = {defaults.model_dump_json(): defaults}
        # Bounded, so that memory stays flat when every row differs.
        self.columns = lru_cache(_REMEMBERED)(self._read_columns)
        self._options = lru_cache(_REMEMBERED)(self._read_options)

    def requests(self, rows: Iterable[Row]) -> Iterator[Request]:
        is_empty = True
        for line, keys, values in rows:
            is_empty = False
            try:
                request = self._request(self.columns(keys), values)
            except RequestError as error:
                self.refuse(line, error)
            else:
                if request:
                    yield request
        if is_empty:
            self._warn(f"{self.name} lists no files, so there is nothing to publish")

    def at(self, line: int, error: RequestError) -> RequestError:
        return RequestError(f"{self.name}, line {line}: {error.message}", error.hint)

    def refuse(self, line: int, error: RequestError) -> None:
        """Give up on one row, or on the manifest if nobody takes bad rows."""
        if self.on_bad_row is None:
            raise self.at(line, error) from None
        self.on_bad_row(self.at(line, error))

    def _request(self, columns: Columns, values: Sequence[Any]) -> Request | None:
        options: FileOptions | None = self._defaults
        if columns.options:
            options = self._options(tuple([(name, _frozen(values[at])) for name, at in columns.options]))
        if options is None:
            return None
        source = urls.parse(_path(values[columns.source], "source"))
        target = self._target(None if columns.target is None else values[columns.target])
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
        for key in columns.ignored:
            self._say_once(f"{self.name}: ignoring {shown(key)}, which is not a field of a manifest")
        return columns

    def _say_once(self, message: str) -> None:
        if message not in self._said and len(self._said) < _MAX_FIELDS_NAMED:
            self._said.add(message)
            self._warn(message)

    def _read_options(self, cells: tuple[tuple[str, Any], ...]) -> FileOptions | None:
        """None for a row that is not enabled."""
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
            options = self._defaults.overridden(given)
        except ValidationError as error:
            raise explain(error, FIELDS, "") from None
        text = options.model_dump_json()
        if len(self._distinct) < _REMEMBERED:
            self._distinct.setdefault(text, options)
        return self._distinct.get(text, options)


def entry_row(line: int, entry: Any) -> Row:
    """An entry of a JSON or YAML list: a map of fields, or a source alone."""
    return (
        (line, tuple(entry), [*entry.values()]) if isinstance(entry, dict) else (line, SOURCE_ONLY, [entry])
    )


def too_deep() -> RequestError:
    return RequestError(f"values nest over {MAX_DEPTH} deep", "a manifest is a list of flat rows")


def _path(value: Any, field: str) -> str:
    if isinstance(value, str) and value not in NOT_PATHS:
        return value
    if value is None or value == "":
        raise RequestError(f"the {field} is empty", "fill it in, or remove the row")
    hint = (
        f"give one path; for a file of that name write ./{value}"
        if isinstance(value, str)
        else "give one path"
    )
    raise RequestError(f"the {field} cannot be {shown(value)}", hint)


def _task(value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise RequestError(f"task cannot be {shown(value)}", "give the task's hash")
    if value is None or value in _MISSING:
        return None
    if len(value) > urls.MAX_PATH_CHARS or not value.isprintable():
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
