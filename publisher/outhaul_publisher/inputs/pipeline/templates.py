"""Names with `{field}` and `{field|filter}` in them. They are substituted, and nothing is evaluated."""

import posixpath
import re
from collections.abc import Callable, Mapping

from outhaul_core.errors import RequestError
from outhaul_core.validation import shown, unknown_key

FILTERS: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "upper": str.upper,
    "first": lambda value: value.partition("_")[0],
}
_PART = re.compile(r"\{\{|\}\}|\$?\{([^{}]*)\}|[{}]")

Values = Mapping[str, str | None]


class Template:
    def __init__(self, text: str) -> None:
        self._text = text
        fields = [found for found in _PART.finditer(text) if found[0] not in ("{{", "}}")]
        for found in fields:
            if found[1] is None:
                raise RequestError(
                    f"{shown(text)} has a lone brace", "write {{ or }} for the character itself"
                )
            if found[0].startswith("$"):
                raise RequestError(
                    f"{shown(found[0])} is Groovy", "write the value out, or use a field such as {tag}"
                )
            field, *filters = _words(found[1])
            if field not in FIELDS:
                raise unknown_key(field, FIELDS, "", "field")
            if unknown := [name for name in filters if name not in FILTERS]:
                raise unknown_key(unknown[0], FILTERS, "", "filter")
        self.start = text[: fields[0].start()] if fields else text  # what every result begins with

    def render(self, values: Values) -> str:
        def substitute(found: re.Match[str]) -> str:
            if found[1] is None:
                return found[0][0]
            field, *filters = _words(found[1])
            if (value := values[field]) is None:
                raise RequestError(f"the task has no {field}", f"leave {{{field}}} out of its rule")
            for name in filters:
                value = FILTERS[name](value)
            return value

        return _PART.sub(substitute, self._text)


def task_values(process: str, name: str | None, tag: str | None, full_hash: str | None) -> Values:
    workflow, _, simple = process.rpartition(":")
    return {
        "process": simple,
        "workflow": workflow.replace(":", "/"),
        "tag": tag,
        "task": name,
        "hash": full_hash,
    }


def file_values(file: str) -> Values:
    folder, name = posixpath.split(file)
    stem, suffix = posixpath.splitext(name)
    simple_name = name[:1] + name[1:].partition(".")[0]
    return {
        "file": file,
        "dir": folder,
        "name": name,
        "stem": stem,
        "suffix": suffix,
        "simple_name": simple_name,
    }


FIELDS = (*task_values("", None, None, None), *file_values(""))


def _words(inside: str) -> list[str]:
    return [word.strip() for word in inside.split("|")]
