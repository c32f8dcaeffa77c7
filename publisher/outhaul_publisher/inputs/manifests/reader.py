"""Pick a manifest's format, and turn its rows into requests."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_core.request import FileOptions, Request
from outhaul_core.text import MAX_LINE_CHARS, decode, split_lines
from outhaul_core.validation import unknown_key
from outhaul_publisher.inputs.manifests import json_rows, tables
from outhaul_publisher.inputs.manifests.columns import is_field
from outhaul_publisher.inputs.manifests.manifest import Manifest, Row

FORMATS = ("csv", "tsv", "json", "jsonl", "yaml", "list")

_BY_EXTENSION = {f".{kind}": kind for kind in FORMATS} | {".ndjson": "jsonl", ".yml": "yaml", ".tab": "tsv"}
_FIRST_ENTRY = re.compile(r"(?:\s++|#[^\r\n]*+)*+([^\r\n]*)([\r\n]?)")
_JSON_DOCUMENT = re.compile(r'\[\s*([\[{"\]]|$)|\{\s*("files"\s*:|$)')
_JSON_LINE = re.compile(r"""\{\s*["'“}]""")
_YAML = re.compile(r"---|%YAML|-(\s|$)|files:(\s|$)")


def read_manifest(
    file: BinaryIO,
    name: str,
    defaults: FileOptions,
    to: str | None,
    format: str | None = None,
    on_bad_row: Callable[[RequestError], None] | None = None,
) -> Iterator[Request]:
    """A request for each row of `file`; from a pipe, as each line arrives.

    A row's options override `defaults`. `to` is the folder for rows with no target, or a relative one.
    A bad row raises `RequestError`, unless `on_bad_row` takes it. A fault that leaves the rest
    unreadable, such as a bad header or broken YAML, always raises. So does a pipe that ends in mid-line,
    if anything was to be moved or pruned.
    """
    if format is not None and format.lower() not in FORMATS:
        raise unknown_key(format, FORMATS, "", "manifest format")
    manifest = Manifest(urls.without_credentials(name), defaults, to, on_bad_row)
    rows = _rows(decode(file, manifest.name), format and format.lower(), manifest, not file.seekable())
    return manifest.requests(rows)


def _rows(pieces: Iterator[str], stated: str | None, manifest: Manifest, is_pipe: bool) -> Iterator[Row]:
    head, first_line = _peek(pieces)
    pieces = chain([head], pieces)
    kind = stated or _guess_format(manifest.name, first_line)
    if is_pipe and kind != "json":  # a JSON document shows its own end
        pieces = manifest.watch_end(pieces)
    if kind == "json":
        yield from json_rows.read_document(pieces, manifest)
    elif kind == "yaml":
        from outhaul_publisher.inputs.manifests import yaml_rows

        yield from yaml_rows.read(split_lines(pieces, manifest.name), manifest)
    else:
        lines = enumerate(split_lines(pieces, manifest.name, manifest.on_bad_row), 1)
        if kind == "jsonl":
            yield from json_rows.read_lines(lines, manifest)
        elif kind == "list":
            yield from tables.read_list(lines, manifest)
        else:
            yield from tables.read(lines, manifest, {"csv": ",", "tsv": "\t"}.get(kind or ""))


def _peek(pieces: Iterator[str]) -> tuple[str, str]:
    """The text up to the first line that is not blank or a comment, and that line."""
    head = line = ""
    for piece in pieces:
        head = (head + piece).removeprefix("\ufeff")
        found = _FIRST_ENTRY.match(head)
        assert found  # every part of the pattern is optional
        line = found[1]
        if found[2] or len(head) > MAX_LINE_CHARS:
            break
    return head, line.rstrip()


def _guess_format(name: str, first_line: str) -> str | None:
    """None stands for a table or a list, which its first lines tell apart."""
    named = _BY_EXTENSION.get(os.path.splitext(name)[1].lower())
    if named not in (None, "json", "jsonl"):
        return named
    if _JSON_DOCUMENT.match(first_line):
        return "json"
    if named == "json" and not first_line.endswith("}"):
        return "json"
    if named or _JSON_LINE.match(first_line):
        return "jsonl"
    key = re.match(r"(\w+): ", first_line)
    return "yaml" if _YAML.match(first_line) or (key and key[1].islower() and is_field(key[1])) else None
