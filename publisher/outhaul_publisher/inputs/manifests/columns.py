"""What a manifest's column names, or its keys, stand for."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from outhaul_core.errors import RequestError
from outhaul_core.request import FileOptions
from outhaul_core.validation import bare_spelling, nearest, shown

OPTIONS = (*FileOptions.model_fields, "enabled")
FIELDS = ("source", "target", "task", *OPTIONS)

_BY_SPELLING = {bare_spelling(field): field for field in FIELDS} | {
    "src": "source",
    "dest": "target",
    "destination": "target",
    "dst": "target",
    "tag": "tags",
}
# Names that ask for something, so that passing over them would publish other than was meant.
_NOT_PER_ROW = {
    **dict.fromkeys(("saveas", "rename"), "put the new name in target"),
    **dict.fromkeys(("to", "outdir", "publishdir"), "did you mean target?"),
    **dict.fromkeys(
        ("failonerror", "requestpayer", "expectedbucketowner", "endpointurl", "profile", "dryrun", "options"),
        "give it on the command line, for the whole run",
    ),
    "include": "did you mean pattern?",
    "mimetype": "did you mean content_type?",
    "encryption": "did you mean sse?",
}
_RECEIPT_KEYS = {"status", "sourceetag", "targetetag"}


class Columns(NamedTuple):
    """Where each field stands in a row."""

    source: int
    target: int | None
    task: int | None
    options: tuple[tuple[str, int], ...]
    ignored: tuple[tuple[str, int], ...]
    is_receipt: bool


def field_of(key: str) -> str | None:
    return None if key.startswith("_") else _BY_SPELLING.get(bare_spelling(key))


def is_field(key: str) -> bool:
    return field_of(key) is not None


def read_columns(keys: Sequence[str]) -> Columns:
    """A key that looks like a misspelt field is refused. One that begins with `_` is the author's own."""
    is_receipt = {bare_spelling(key) for key in keys} >= _RECEIPT_KEYS
    places: dict[str, int] = {}
    ignored = []
    for place, key in enumerate(keys):
        if field := field_of(key):
            if places.setdefault(field, place) != place:
                raise RequestError(f"{field} is given twice", "keep one")
        elif key and not key.startswith("_") and not is_receipt:
            if hint := _likely_meaning(key[:100]):
                raise RequestError(
                    f"unknown field {shown(key)}", f"{hint} (begin a field of your own with _)"
                )
            ignored.append((key, place))
    if "source" not in places:
        found = ", ".join(shown(key) for key in keys[:8]) or "none"
        raise RequestError(f"there is no source among the fields ({found})", "name the files' field source")
    options = tuple((field, place) for field, place in places.items() if field in OPTIONS)
    return Columns(
        places["source"], places.get("target"), places.get("task"), options, (*ignored,), is_receipt
    )


@lru_cache(4096)
def _likely_meaning(key: str) -> str | None:
    spelling = bare_spelling(key)
    if spelling in _NOT_PER_ROW:
        return _NOT_PER_ROW[spelling]
    shuffled = (known for known in _BY_SPELLING if sorted(known) == sorted(spelling))
    # `target_dir` or `tags.project`, say.
    first_word = re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", key)[0].lower()
    extended = first_word if _BY_SPELLING.get(first_word) in ("target", "tags", "overwrite", "sse") else None
    near = nearest(spelling, _BY_SPELLING, cutoff=0.8) or next(shuffled, extended)
    if near is None and len(spelling) <= 4:  # too short for a ratio to notice one wrong letter
        near = next((known for known in ("mode", "tags", "acl") if _one_letter_off(spelling, known)), None)
    return near and f"did you mean {_BY_SPELLING[near]}?"


def _one_letter_off(word: str, other: str) -> bool:
    return len(word) == len(other) and sum(a != b for a, b in zip(word, other, strict=True)) == 1
