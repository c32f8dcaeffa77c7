"""Durations, sizes and counts, read in Nextflow's spellings and written as its human trace writes them."""

import re
from fractions import Fraction

from outhaul_core.errors import RequestError

GB_HOUR = 2**30 * 3_600_000  # in byte-milliseconds

_MAX_CHARS = 100
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_MS_IN = {
    spelling: ms
    for ms, spellings in {
        1: "ms msec milli millis millisecond milliseconds",
        1000: "s sec secs second seconds",
        60_000: "m min mins minute minutes",
        3_600_000: "h hr hrs hour hours",
        86_400_000: "d day days",
        604_800_000: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
# The dot is Groovy's, as in `2.h` and `8.GB`, which people copy from a pipeline's config.
_TERM = re.compile(rf"{_NUMBER}\s*\.?([a-z]+)\s*", re.ASCII | re.IGNORECASE)
_CLOCK = re.compile(r"(\d+):([0-5]?\d):([0-5]?\d)", re.ASCII)
_SIZE = re.compile(rf"{_NUMBER}\s*(?:\.?(?:([KMGTPEZ])(?:i?B|i)?|B|bytes?))?", re.ASCII | re.IGNORECASE)
_PREFIXES = "KMGTPEZ"


def parse_duration(text: str) -> float:
    """Seconds, to the millisecond, from `350ms`, `1.5h`, `1h 30m`, `2 days` or `01:30:00`."""
    typed = _tidy(text)
    if clock := _CLOCK.fullmatch(typed):
        return float(int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]))
    if re.fullmatch(_NUMBER, typed, re.ASCII):
        if Fraction(typed):
            raise RequestError(
                f"the duration {typed!r} has no unit", f"write {typed}s, {typed}ms or {typed}m"
            )
        return 0.0
    terms = _TERM.findall(typed)
    # A capital M alone could as well be months.
    if (
        not terms
        or _TERM.sub("", typed)
        or any(unit == "M" or unit.lower() not in _MS_IN for _, unit in terms)
    ):
        raise RequestError(f"{text[:40]!r} is not a duration", "write it as 350ms, 90s, 1h 30m or 01:30:00")
    return _half_up(sum(Fraction(number) * _MS_IN[unit.lower()] for number, unit in terms)) / 1000


def parse_size(text: str) -> int:
    """Bytes, from `512`, `2 GB`, `2g` or `1.5 MiB`. Every unit is a power of 1024, as in Nextflow."""
    found = _SIZE.fullmatch(_tidy(text))
    if not found or (not found[2] and Fraction(found[1]).denominator != 1):
        raise RequestError(
            f"{text[:40]!r} is not a size", "write whole bytes, or a size such as 1.5 MB or 5 GB"
        )
    power = _PREFIXES.index(found[2].upper()) + 1 if found[2] else 0
    return _half_up(Fraction(found[1]) * 1024**power)


def format_duration(ms: float) -> str:
    whole_ms = int(ms)
    if whole_ms < 1000:
        return f"{whole_ms}ms"
    if whole_ms < 60_000:
        return f"{(whole_ms + 50) // 100 / 10:g}s"
    minutes, seconds = divmod((whole_ms + 500) // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    counts = {"d": days, "h": hours, "m": minutes, "s": seconds}
    return " ".join(f"{count}{unit}" for unit, count in counts.items() if count)


def format_size(size_bytes: float) -> str:
    if size_bytes < 1024:
        return f"{int(size_bytes)} B" if size_bytes else "0"
    power = min((int(size_bytes).bit_length() - 1) // 10, len(_PREFIXES))
    return f"{size_bytes / 1024**power:.1f}".removesuffix(".0") + f" {_PREFIXES[power - 1]}B"


def format_bytes(size_bytes: float) -> str:
    """Like `format_size`, for prose, where zero needs its unit too."""
    return format_size(size_bytes) if size_bytes >= 1 else "0 B"


def format_count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _tidy(text: str) -> str:
    return " ".join(text.split()) if len(text) <= _MAX_CHARS else ""


def _half_up(number: Fraction | int) -> int:
    return int(number + Fraction(1, 2))
