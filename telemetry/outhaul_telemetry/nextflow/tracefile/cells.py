"""One cell of a trace file: raw or human, as Nextflow wrote it or as a spreadsheet wrote it back."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from outhaul_core.errors import RequestError
from outhaul_core.trace import Feature
from outhaul_core.units import parse_duration, parse_size
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS, KEYWORDS, UNKNOWN_EXIT, Kind

HASH = re.compile(r"[0-9a-f]{2}/?[0-9a-f]{6,30}")
# What pandas, R, databases and spreadsheets put in an empty cell. In a user's own text they are just words.
MISSING = frozenset(
    ("", "-", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None")
)
_USERS_TEXT = ("name", "tag", "process", "script", "env")
_MAX_NUMBER = 2**63 - 1
_MAX_DATE_MS = 253_402_000_000_000  # the year 9999

_PLAIN_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_SPACES = "'’ \xa0\u202f"
_NUMBERS = {  # by decimal mark
    mark: re.compile(
        rf"[+-]?(?:\d+|[1-9]\d{{0,2}}([{group}{_SPACES}])(?:\d{{2,3}}\1)*\d{{3}}|(?=[{mark}]))"
        rf"(?:[{mark}]\d+)?(?:[eE][+-]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_RESPELLINGS = {mark: str.maketrans(mark, ".", group + _SPACES) for mark, group in (".,", ",.")}
_LOCAL_DATE = re.compile(
    r"(\d{1,4})([/.-])(\d{1,2})\2(\d{1,4}),?[ T]+(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d{1,6}))?)?\s*([AP]M)?",
    re.I,
)
_CLOCK_ONLY = re.compile(r"\d{1,2}:\d\d(:\d\d)?([.,]\d+)?")
# Whether a size or a duration is in the human form.
has_unit = re.compile(r"[0-9].*[a-zA-Z]|[0-9]+:[0-9]{2}:[0-9]{2}").fullmatch


def parse_feature(text: str) -> Feature:
    """A number where the text plainly is one. `007`, `1_000` and `inf` stay text."""
    if len(text) > 40 or not _PLAIN_NUMBER.fullmatch(text):
        return text
    if text.lstrip("+-").isdigit():
        return int(text) if abs(int(text)) <= _MAX_NUMBER else text
    return float(text) if math.isfinite(float(text)) else text


def spellings(text: str) -> dict[str, str]:
    """The number in `text` spelled as 1234.5, under each decimal mark with which it is one."""
    marks = (mark for mark, shape in _NUMBERS.items() if len(text) < 60 and shape.fullmatch(text))
    return {mark: text.translate(_RESPELLINGS[mark]) for mark in marks}


class CellError(ValueError):
    """Its text completes the sentence "the cell ..."."""


class CellReader:
    """Reads the cells of one file, and learns from them how it writes decimals and dates."""

    def __init__(self, separator: str, notice: Callable[[str, str], None]) -> None:
        self._decimal_mark = "," if separator == ";" else "."
        self._day_first: bool | None = None
        self._notice = notice  # takes a column, and what was lost in it

    def value(self, column: str, cell: str) -> Any:
        text = cell.strip()
        if column == "name":
            text = text.replace("\xa0(", " (", 1)  # pasted from a page; the process is what precedes it
        if column in _USERS_TEXT:
            return None if text in ("", "-") else cell if column in ("script", "env") else text
        if text in MISSING:
            return None
        match COLUMNS[column]:
            case Kind.TEXT:
                return self._text(column, text)
            case Kind.LIST:
                return [name.strip() for name in text.strip("[]").split(",") if name.strip()]
            case Kind.PERCENT:
                return float(self._number(text.removesuffix("%").rstrip(), whole=False))
            case Kind.DATE:
                return self._date(column, text)
            case Kind.TIME | Kind.SIZE if has_unit(text):
                return self._with_unit(COLUMNS[column], text)
        number = self._integer(column, text)
        return None if column == "exit" and number == UNKNOWN_EXIT else number

    def feature(self, column: str, cell: str) -> Feature | None:
        text = cell.strip()
        if text in MISSING:
            return None
        if self._decimal_mark == "," and re.fullmatch(r"[^,.]+,[^,.]+", text):
            number = parse_feature(text.replace(",", "."))
            return text if isinstance(number, str) else number
        feature = parse_feature(text)
        if isinstance(feature, str) and re.search(rf"[,{_SPACES}]|\..*\.", text) and spellings(text):
            # `1,2` and `100,200` may as well be lists.
            self._notice(column, f"holds {text!r}, which is kept as text: write a number as 1234.5")
        return feature

    def _text(self, column: str, text: str) -> str:
        if column in KEYWORDS:
            if text.upper() in KEYWORDS[column]:
                return text.upper()
            self._notice(column, f"holds {text!r}, which is none of {', '.join(KEYWORDS[column])}")
        if column == "hash":
            if HASH.fullmatch(text.lower()):
                return text.lower()
            self._notice(column, f"holds {text!r}, which is no task hash: a spreadsheet may have altered it")
        return text

    def _with_unit(self, kind: Kind, text: str) -> int:
        spelled = re.sub(r"(?<=\d),(?=\d\d?\D)", ".", " ".join(text.split()))
        try:
            return parse_size(spelled) if kind is Kind.SIZE else round(parse_duration(spelled) * 1000)
        except RequestError:
            example = "a size such as 1.5 GB" if kind is Kind.SIZE else "a duration such as 1m 30s"
            raise CellError(f"is not {example}") from None

    def _integer(self, column: str, text: str) -> int:
        if len(text) < 19 and text.isascii() and text.removesuffix(".0").isdigit():
            return int(text.removesuffix(".0"))
        number = self._number(text, whole=True)
        if number != int(number):
            raise CellError("is not a whole number")
        if int(number.as_tuple().exponent) > 0:
            self._notice(column, f"holds numbers such as {text}, whose last digits a spreadsheet has dropped")
        return int(number)

    def _number(self, text: str, whole: bool) -> Decimal:
        if not (found := spellings(text)):
            raise CellError("is not a number")
        if len(found) > 1 and "e" in text.lower():  # in 1.772E+12 the mark is a decimal one
            del found["." if "," in text else ","]
        if len({*found.values()}) > 1 and (self._decimal_mark in text) == whole:
            raise CellError("could have a decimal mark or a thousands mark")
        mark = self._decimal_mark if len(found) > 1 else next(iter(found))
        if mark in text:
            self._decimal_mark = mark
        number = Decimal(found[mark])
        if abs(number) > _MAX_NUMBER:
            raise CellError("is too large")
        return number

    def _date(self, column: str, text: str) -> int | None:
        if ":" not in text and spellings(text):
            epoch_ms = self._integer(column, text)
            if not 0 <= epoch_ms <= _MAX_DATE_MS:
                raise CellError("is not a date")
            if 0 < epoch_ms < 10**11:
                self._notice(column, f"holds {text}, which as milliseconds since 1970 is before 1974")
            return epoch_ms
        if _CLOCK_ONLY.fullmatch(text):
            self._notice(
                column, f"holds times such as {text}, whose date a spreadsheet has dropped: left unknown"
            )
            return None
        if text.count(":") < 2:
            self._notice(column, f"holds dates such as {text}, whose seconds a spreadsheet has dropped")
        with suppress(ValueError, OverflowError, OSError):
            return round(datetime.fromisoformat(text).timestamp() * 1000)
        if not (found := _LOCAL_DATE.fullmatch(text)):
            raise CellError("is not a date such as 2026-03-02 10:15:30.250")
        first, mark, second, third, hour, minute, seconds, fraction, half = found.groups("")
        if len(first) == 4:
            year, month, day = int(first), int(second), int(third)
        else:
            year = int(third) + (2000 if len(third) <= 2 else 0)
            day, month = self._day_and_month(int(first), int(second), mark)
        hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
        try:
            moment = datetime(year, month, day, hours, int(minute), int(seconds or 0))
            return round((moment.timestamp() + float(f"0.{fraction}")) * 1000)
        except (ValueError, OverflowError, OSError):
            raise CellError("is not a date") from None

    def _day_and_month(self, first: int, second: int, mark: str) -> tuple[int, int]:
        if self._day_first is None and (mark == "." or max(first, second) > 12):
            self._day_first = second <= 12
        if self._day_first is None and first != second:
            raise CellError("could have the day or the month first")
        return (first, second) if self._day_first else (second, first)
