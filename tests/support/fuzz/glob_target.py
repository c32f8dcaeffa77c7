"""Globs, against a slow matcher that shares no code with ours. The input is a glob and paths, a line each."""

import re

from outhaul_core.errors import RequestError
from outhaul_core.globs import MAX_GLOB_CHARS, compile_glob

SEEDS = [b"**/*.{bam,bai}\na/b.bam\nb.bai", b"[!a-c]?\\*\nd1*\na1*", b"{a,b*,}[-x]\nbb-\nx", b"[a-]*\n-a"]
TOKENS = [b"**", b"[!", b"[^", b"-]", b"{,}", b"\\", b"/", b"\n", b"[a-z]"]
_PIECE = re.compile(r"\\.|\*\*|\[[^\]]*\]|.", re.DOTALL)


def check(data):
    pattern, *paths = data.decode(errors="replace").split("\n")
    if len(pattern) < 200:
        exact = compile_glob(escape_glob(pattern))
        assert exact(pattern) and all(exact(path) == (path == pattern) for path in paths[:4])
    try:
        matches = compile_glob(pattern)
    except RequestError as error:
        assert str(error).isprintable()
        assert len(pattern) > MAX_GLOB_CHARS or set(pattern) & set("[{\\"), "a plain glob was refused"
        return
    for path in [*paths[:4], pattern]:
        answer = matches(path[:1024])
        if len(pattern) < 200 and len(path) < 200:
            assert answer == _reference(pattern, path)


def _reference(pattern, path):
    """Follows the set of places in `path` that the glob so far can reach."""
    places, before_braces, after_braces = {0}, None, set()
    for piece in _PIECE.findall(pattern):
        if piece == "{":
            before_braces, after_braces = places, set()
        elif piece == "," and before_braces is not None:
            places, after_braces = before_braces, after_braces | places
        elif piece == "}" and before_braces is not None:
            places, before_braces = places | after_braces, None
        elif piece == "**":
            places = set(range(min(places, default=len(path) + 1), len(path) + 1))
        elif piece == "*":
            places = {end for at in places for end in range(at, (path + "/").index("/", at) + 1)}
        else:
            places = {at + 1 for at in places if at < len(path) and _takes(piece, path[at])}
    return len(path) in places


def _takes(piece, char):
    if piece == "?":
        return char != "/"
    if piece[0] != "[":
        return char == piece[-1]
    members = re.findall(r"(.)(?:-(.))?", piece[1:-1].removeprefix("!"), re.DOTALL)
    is_member = any(low <= char <= (high or low) for low, high in members)
    return char != "/" and is_member != piece.startswith("[!")


def escape_glob(text):
    """The glob that matches exactly `text`."""
    return "".join("\\" + char if char in "\\*?[]{}," else char for char in text)
