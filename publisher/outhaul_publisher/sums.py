"""Lists of whole files' digests, in the format of `sha256sum` and `md5sum`."""

import re
from typing import NamedTuple

from outhaul_core.jobs import SumsAlgorithm

# By hashlib's names, the length of a digest in hex.
DIGITS = {"md5": 32, "sha1": 40, "sha224": 56, "sha256": 64, "sha384": 96, "sha512": 128}
_BY_DIGITS = {digits: algorithm for algorithm, digits in DIGITS.items()}
_WRITTEN: tuple[SumsAlgorithm, ...] = "sha256", "md5"
_ESCAPES = {"\\": r"\\", "\n": r"\n", "\r": r"\r"}
_ESCAPING = str.maketrans(_ESCAPES)
_MEANINGS = {escape: character for character, escape in _ESCAPES.items()}
_PLAIN = r"(?P<digest>[0-9a-f]{32,})(?:[ \t][ *]?(?P<path>.*))?"  # `md5 -r` has no mark of text or binary
_TAGGED = r"(?P<tag>[\w/-]+) ?\((?P<path>.*)\) ?= ?(?P<digest>[0-9a-f]+)[ \t]*"  # of BSD and OpenSSL


class Sum(NamedTuple):
    algorithm: str
    digest_hex: str
    path: str  # empty if the line has none


def algorithm_of(url: str) -> SumsAlgorithm | None:
    """By the file's name: `SHA256SUMS` or `*.sha256`, `MD5SUMS` or `*.md5`, in any case."""
    name = url.rpartition("/")[2].lower()
    return next((each for each in _WRITTEN if name == f"{each}sums" or name.endswith(f".{each}")), None)


def line(digest_hex: str, path: str) -> str:
    """As coreutils writes it. A leading backslash says that the path holds escapes."""
    escaped = path.translate(_ESCAPING)
    mark = "" if escaped == path else "\\"
    return f"{mark}{digest_hex}  {'./-' if path == '-' else escaped}\n"  # a bare dash is standard input


def parse(text: str) -> Sum:
    """One line, of any tool's. Raises `ValueError` with its fault."""
    text = text.lstrip(" \t").rstrip("\r\n")
    bare = text.removeprefix("\\")
    if not (found := re.fullmatch(_PLAIN, bare, re.I) or re.fullmatch(_TAGGED, bare, re.I)):
        raise ValueError("it is not a digest and a file's name")
    digest, path, tag = found["digest"].lower(), found["path"] or "", found.groupdict().get("tag")
    algorithm = re.sub("2?-", "", tag.lower()) if tag else _BY_DIGITS.get(len(digest), "")
    if tag and algorithm not in DIGITS:
        raise ValueError(f"{tag[:20]} is not MD5, SHA-1 or SHA-2")
    if len(digest) != DIGITS.get(algorithm):
        raise ValueError(f"no {tag or 'known'} digest has {len(digest)} digits")
    return Sum(algorithm, digest, path if bare == text else re.sub(r"\\.?", _unescaped, path))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[0] not in _MEANINGS:
        raise ValueError(f"{escape[0]} is not an escape that coreutils writes")
    return _MEANINGS[escape[0]]
