"""Text files as people save them: any Unicode encoding or Western Windows text, with any line ending."""

import codecs
import io
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from outhaul_core.errors import RequestError, warn

MAX_LINE_CHARS = 1 << 20
MAX_TOML_CHARS = 1 << 20
MAX_KEY_PARTS = 20
_CHUNK_BYTES = 1 << 16

_NARROW = ["ascii", "utf_8", "cp1252"]  # in order of preference
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_NOT_TEXT = {
    b"PK\x03\x04": ("a spreadsheet or a zip archive", "save it as CSV UTF-8"),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook", "save it as CSV UTF-8"),
    b"\x1f\x8b": ("compressed with gzip", "unpack it first"),
    b"PAR1\x15": ("a Parquet file", "export it as CSV"),
}
# How Cyrillic, Japanese and UTF-8 show when they are read as Windows-1252.
_NOT_WESTERN = re.compile("[^\0-\x7f]{4}|ƒ|[Â-ß][^\0-\x7fÀ-ÿ]|[à-ï][^\0-\x7fÀ-ÿ]{2}")
UNDECODED = "\udc81"  # stands for bytes that are not text in the file's encoding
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


class Decoder:
    """Text from bytes that arrive in pieces. The first piece that is not ASCII settles the encoding."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._held = b""
        self._may_be_wide = True
        self._encoding = "ascii"
        self._codec = codecs.getincrementaldecoder("ascii")()

    def decode(self, data: bytes, final: bool = False) -> str:
        if self._encoding == "ascii":
            self._held += data
            if not (final or _ends_between_characters(self._held)):
                return ""
            data, self._held = self._held, b""
            self._encoding = _encoding_of(data, self._name, self._may_be_wide)
            self._may_be_wide = False
            self._codec = codecs.getincrementaldecoder(self._encoding)("outhaul.mark")
        text = self._codec.decode(data, final)
        return _NOT_WESTERN.sub(UNDECODED, text) if self._encoding == "cp1252" else text


def _ends_between_characters(data: bytes) -> bool:
    is_enough = b"\n" in data or b"\r" in data or (len(data) >= 16 and len(data) % 4 == 0)
    return (is_enough and data[-1:].isascii()) or len(data) > 4 * MAX_LINE_CHARS


def _encoding_of(sample: bytes, name: str, may_be_wide: bool) -> str:
    from charset_normalizer import from_bytes

    for magic, (kind, hint) in _NOT_TEXT.items():
        if sample.startswith(magic):
            raise RequestError(f"{name} is {kind}, not text", hint)
    # The library judges prose, and paths are not: at its own threshold it rejects valid UTF-8, and its own
    # ranking reads some ASCII as Chinese. So it rejects only what is mostly unprintable, as UTF-16 is when
    # read as UTF-8, and the choice among the rest is fixed.
    matches = from_bytes(
        sample,
        steps=1,
        threshold=2 if may_be_wide else math.inf,
        cp_isolation=_NARROW + _WIDE if may_be_wide else _NARROW,
        preemptive_behaviour=False,
    )
    fitting = [match for match in matches if match.encoding in _NARROW or "Basic Latin" in match.alphabets]
    if not fitting:
        return "utf_8"  # the lines that are not will be refused by their numbers
    best = min(fitting, key=lambda match: [*_NARROW, match.encoding].index(match.encoding))
    if best.encoding == "cp1252":
        warn(f"{name} is not UTF-8; reading it as Windows-1252, so check its accented names")
    elif best.encoding in _WIDE and not best.bom:
        warn(f"{name} has no byte-order mark; reading it as {best.encoding.upper().replace('_', '-')}")
    return best.encoding


def decode(file: BinaryIO, name: str) -> Iterator[str]:
    """The text of `file`, in pieces as they arrive."""
    read = getattr(file, "read1", file.read)  # `read` would wait for a full chunk
    decoder = Decoder(name)
    while data := read(_CHUNK_BYTES):
        yield decoder.decode(data)
    yield decoder.decode(b"", final=True)


def read_lines(file: BinaryIO, name: str) -> Iterator[str]:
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
