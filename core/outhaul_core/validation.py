"""pydantic's findings as one line that a person can act on."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from outhaul_core.errors import RequestError
from outhaul_core.urls import without_credentials

if TYPE_CHECKING:
    from pydantic import ValidationError

_MAX_SHOWN_CHARS = 80


def explain(error: "ValidationError", known: Iterable[str], where: str) -> RequestError:
    """The first fault in `error`. `known` are the valid keys; `where` names the file or line, or is empty."""
    faults = error.errors(include_url=False)
    # A misspelt key also makes the right one missing, and is the more useful of the two to hear of.
    fault = next((fault for fault in faults if fault["type"] == "extra_forbidden"), faults[0])
    if fault["type"] == "extra_forbidden":
        return unknown_key(str(fault["loc"][-1]), known, where)
    key = str(fault["loc"][0]) if fault["loc"] else ""
    if fault["type"] == "missing":
        return RequestError(located(where, f"{key} is missing"), "add it")
    reason = one_line(fault["msg"].removeprefix("Value error, "))
    if fault["type"] == "value_error":
        message, _, hint = reason.partition("; ")
        return RequestError(located(where, f"{key}: {message}" if key else message), hint)
    hint = reason.replace("Input should", "it should", 1).replace("valid tuple", "list")
    if len(fault["loc"]) > 1 and isinstance(fault["loc"][1], str):
        key += f" {shown(fault['loc'][1])}"
    message = f"{key or 'the value'} cannot be {shown(fault['input'])}"
    return RequestError(located(where, message), hint[:1].lower() + hint[1:])


def unknown_key(key: str, known: Iterable[str], where: str, noun: str = "key") -> RequestError:
    choices = sorted(known)
    if near := nearest(key, choices):
        hint = f"did you mean {near}?"
    else:
        hint = f"use one of {', '.join(choices)}" if 0 < len(choices) <= 25 else "remove it"
    return RequestError(located(where, f"unknown {noun} {shown(key)}"), hint)


def field_names(typed: str | None) -> list[str]:
    return (typed or "").replace(",", " ").split()


def chosen_fields(typed: str | None, known: Collection[str], of: str) -> list[str]:
    """What `--fields` names, of a trace or a receipt."""
    for name in (names := field_names(typed)):
        if name not in known:
            near = nearest(name, known)
            hint = f"did you mean {near}?" if near else f"choose from {', '.join(known)}"
            raise RequestError(f"there is no {of} field {name!r}", hint)
    return names


def bare_spelling(key: str) -> str:
    """The same for `content_type`, `contentType`, `Content Type` and `--content-type`."""
    return "".join(filter(str.isalnum, key)).lower()


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    by_lower_case = {choice.lower(): choice for choice in known}
    near = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[near[0]] if near else None


def shown(value: object) -> str:
    """A user's value as a message may quote it: short, on one line, with no credentials."""
    if value is None:
        return "empty"
    if isinstance(value, dict | list | tuple | set):
        return "a table" if isinstance(value, dict) else "a list"
    text = without_credentials(str(value))
    text = text if len(text) <= _MAX_SHOWN_CHARS else text[:_MAX_SHOWN_CHARS] + "…"
    return repr(text) if isinstance(value, str) else one_line(text)


def one_line(text: str) -> str:
    return without_credentials(" ".join(text.split()))


def located(where: str, message: str) -> str:
    return f"{where}: {message}" if where else message
