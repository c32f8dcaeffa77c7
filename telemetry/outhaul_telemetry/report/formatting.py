"""Numbers and names as the page shows them."""

from outhaul_core.units import format_bytes, format_duration

UNKNOWN = "–"


def size(size_bytes: float | None) -> str:
    return UNKNOWN if size_bytes is None else format_bytes(size_bytes)


def duration(ms: float | None) -> str:
    return UNKNOWN if ms is None else format_duration(max(ms, 0))


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}%"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def amount(value: float) -> str:
    """Of CPUs or GB-hours, where less than a hundredth is as good as none."""
    return "<0.01" if 0 < value < 0.01 else number(value)


def clip(text: str, limit: int = 160) -> str:
    """At most `limit` characters. Both ends stay, since either may be what tells two names apart."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"
