"""Text files as people save them: any Unicode encoding or Western Windows text, with any line ending."""

import codecs
import io
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from outhaul_core.errors import RequestError, warn

MAX_LINE_CHARS = 1 << 20
MAX_TOML_CHARS = 1 << 20
MAX_KEY_PARTS = 20
JUDGED_BYTES = 16 << 20
_PIECE = 1 << 16

_CERTAIN = "utf_8", "utf_16", "utf_32"  # the last two by their byte-order marks
_GUESSED = {
    "cp1252": "Windows-1252",
    **{f"utf_{bits}_{end.lower()}": f"UTF-{bits}-{end}" for bits in (16, 32) for end in ("LE", "BE")},
}
_NOT_TEXT = {
    b"PK\x03\x04": ("a spreadsheet or a zip archive", "save it as CSV UTF-8"),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook", "save it as CSV UTF-8"),
    b"\x1f\x8b": ("compressed with gzip", "unpack it first"),
    b"PAR1\x15": ("a Parquet file", "export it as CSV"),
}
UNDECODED = "\udc81"  # stands for bytes that are not in the file's encoding
_TOML_TEXT = re.compile(  # strings of the four kinds, closed or not, and comments
    r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#.*"
)
# tomllib spends time and memory on the square of a key's parts.
_LONG_KEY = re.compile(rf"(?:\.[^.=,\n]*+){{{MAX_KEY_PARTS}}}")
_HUGE_NUMBER = re.compile(r"\b0[xob]\w{100}")  # tomllib reads these, and Python then refuses to print them
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_PLAIN_NUMBER = re.compile(r"-|-\d+(\.\d+)?([eE][+-]?\d+)?")

codecs.register_error("outhaul.mark", lambda error: (UNDECODED, getattr(error, "end", 0)))


def _encoding_of(data: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    # The library judges prose, and paths are not. So only text that is a third NULs is too messy, and its
    # own ranking, which would misread one short UTF-8 manifest in sixty, only breaks ties.
    matches = from_bytes(data, cp_isolation=[*_CERTAIN, *_GUESSED], threshold=3, preemptive_behaviour=False)
    if not (possible := [encoding for match in matches for encoding in match.could_be_from_charset]):
        raise RequestError(f"{name} holds bytes of an unknown encoding", "save the file as UTF-8")
    encoding = min(possible, key=lambda each: (each != "utf_8", each != "cp1252"))
    if guess := _GUESSED.get(encoding):
        warn(f"{name} is not UTF-8; reading it as {guess}, so check its accented names")
    return encoding


def decoder_of(encoding: str) -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder(encoding)("outhaul.mark")


def decode(file: IO[bytes], name: str) -> Iterator[str]:
    """The text of `file`, in pieces. Its start decides the encoding, which in a pipe is what comes first."""
    read = getattr(file, "read1", file.read)  # `read` would wait for a full piece
    start = file.read(JUDGED_BYTES) if file.seekable() else read(_PIECE)
    for magic, (kind, hint) in _NOT_TEXT.items():
        if start.startswith(magic):
            raise RequestError(f"{name} is {kind}, not text", hint)
    is_whole = file.seekable() and len(start) < JUDGED_BYTES  # if not, it may end inside a character
    decoder = decoder_of(_encoding_of(start if is_whole else start.rstrip(bytes(range(128, 256))), name))
    for at in range(0, len(start), _PIECE):
        yield decoder.decode(start[at : at + _PIECE])
    while data := read(_PIECE):
        yield decoder.decode(data)
    yield decoder.decode(b"", final=True)


def read_lines(file: IO[bytes], name: str) -> Iterator[str]:
    """The lines of `file`, each with its ending, and without the marks that files joined with cat leave."""
    return (line.lstrip("\ufeff") for line in split_lines(decode(file, name), name))


def split_lines(
    pieces: Iterable[str], name: str, on_bad_line: Callable[[RequestError], None] | None = None
) -> Iterator[str]:
    """Lines that end in LF, CRLF or CR. One that is too long or is not text raises `RequestError`.

    With `on_bad_line` it is reported there instead, and comes as an empty line, which keeps the count.
    """
    for number, line in enumerate(_lines(pieces), 1):
        if len(line) > MAX_LINE_CHARS:
            fault, hint = f"it is over {MAX_LINE_CHARS:,} characters", "put each entry on its own line"
        elif "\0" in line or UNDECODED in line:
            fault, hint = "it holds a NUL, or bytes of an unknown encoding", "save the file as UTF-8"
        else:
            yield line
            continue
        error = RequestError(f"{name}, line {number}: {fault}", hint)
        if on_bad_line is None:
            raise error
        on_bad_line(error)
        yield "\n"


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    """A line comes as soon as it is too long, and the rest of it is dropped."""
    rest, dropping = "", False
    for piece in pieces:
        lines = io.StringIO(rest + piece, newline="").readlines()
        rest = lines.pop() if lines and lines[-1][-1] != "\n" else ""  # a final CR may be half of a CRLF
        if dropping and lines:
            lines, dropping = lines[1:], False
        yield from lines
        if len(rest) > MAX_LINE_CHARS and not dropping:
            dropping = True
            yield rest
        if dropping:
            rest = rest[-1:]
    if not dropping and (rest := rest.removesuffix("\x1a")):  # DOS tools end a file with Ctrl-Z
        yield rest


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    name = os.fspath(path)
    lines, chars = [], 0
    try:
        with open(path, "rb") as file:
            for line in read_lines(file, name):
                if (chars := chars + len(line)) > MAX_TOML_CHARS:
                    raise RequestError(
                        f"{name} is over {MAX_TOML_CHARS:,} characters", "is it the right file?"
                    )
                lines.append(line.rstrip("\r\n"))
    except OSError as error:
        raise RequestError(f"cannot read {name}: {error.strerror}", "check the path") from None
    text = "\n".join(lines) + "\n"
    _refuse_excess(text, name)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _toml_error(str(error), name, lines) from None
    except (RecursionError, ValueError):
        raise RequestError(f"{name} nests too deeply, or holds a huge number", "simplify it") from None


def spreadsheet_safe(cell: str) -> str:
    """`cell`, behind an apostrophe if a spreadsheet would run it as a formula. Numbers and `-` are kept."""
    return "'" + cell if _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell) else cell


def _refuse_excess(text: str, name: str) -> None:
    bare = _TOML_TEXT.sub(lambda found: "\n" * found[0].count("\n"), text)
    for pattern, fault, hint in (
        (_LONG_KEY, f"a key has over {MAX_KEY_PARTS} parts", "quote a name that holds dots"),
        (_HUGE_NUMBER, "a number has 100 digits or more", "quote it, if it is text"),
    ):
        if found := pattern.search(bare):
            number = bare.count("\n", 0, found.start()) + 1
            raise RequestError(f"{name}, line {number}: {fault}", hint)


def _toml_error(message: str, name: str, lines: list[str]) -> RequestError:
    fault, _, place = message.rpartition(" (at ")
    number = min(int(found[1]), len(lines)) if (found := re.match(r"line (\d+)", place)) else len(lines)
    line = lines[number - 1]
    if re.search("[“”„‘’]", line):
        hint = 'replace the curly quotes with straight ones (")'
    elif re.search("[\u00a0\u200b\u202f\u3000]", line):
        hint = "replace the no-break or invisible space on that line with a plain one"
    elif "\\" in line:
        hint = r"a backslash escapes inside double quotes, so use single ones: 'C:\data', '\w+'"
    elif "overwrite a value" in fault or "twice" in fault:
        hint = "give each key once; a table that repeats needs double brackets, [[name]]"
    else:
        hint = 'write key = "text", with text in quotes, true and false in lower case, and # before a comment'
    return RequestError(f"{name}, line {number}: not valid TOML: {fault[:1].lower()}{fault[1:200]}", hint)
