"""Text files as people save them: any Unicode encoding or Western Windows text, with any line ending."""

import codecs
import io
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from outhaul_core.errors import RequestError, warn

MAX_LINE_CHARS = 1 << 20
MAX_TOML_CHARS = 1 << 20
MAX_KEY_PARTS = 20
_CHUNK_BYTES = 1 << 16

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # it begins like UTF-16's, so it comes first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    b"PK\x03\x04": ("a spreadsheet or a zip archive", "save it as CSV UTF-8"),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook", "save it as CSV UTF-8"),
    b"\x1f\x8b": ("compressed with gzip", "unpack it first"),
    b"PAR1\x15": ("a Parquet file", "export it as CSV"),
}
# Bytes that are not UTF-8 arrive as lone surrogates. Western text has few in a row, and none of those left
# out here, which begin Japanese characters. Other code pages cannot be told apart, so none is guessed.
_UNDECODED = re.compile("[\udc80-\udcff]+")
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|[\udc81\udc83\udc8d\udc8f\udc90\udc9d]")
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_TOML_TEXT = re.compile(  # strings of the four kinds, closed or not, and comments
    r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#.*"
)
# tomllib spends time and memory on the square of a key's parts.
_LONG_KEY = re.compile(rf"(?:\.[^.=,\n]*+){{{MAX_KEY_PARTS}}}")
_HUGE_NUMBER = re.compile(r"\b0[xob]\w{100}")  # tomllib reads these, and Python then refuses to print them
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_PLAIN_NUMBER = re.compile(r"-|-\d+(\.\d+)?([eE][+-]?\d+)?")

codecs.register_error("outhaul.mark", lambda error: ("\udc81", getattr(error, "end", 0)))


def read_lines(file: BinaryIO, name: str) -> Iterator[str]:
    """The lines of `file`, each with its ending. From a pipe, each comes as soon as it is whole."""
    return split_lines(decode(file, name), name)


def decode(file: BinaryIO, name: str) -> Iterator[str]:
    """The text of `file`, in pieces as they arrive. What cannot be decoded stays as lone surrogates."""
    read = getattr(file, "read1", file.read)  # `read` would wait for a full chunk
    chunks = iter(lambda: read(_CHUNK_BYTES), b"")
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 16 or (head.endswith(b"\n") and b"\0" not in head):
            break
    encoding = encoding_of(head, name)
    if encoding.endswith(("-le", "-be")):
        warn(f"{name} has no byte-order mark; reading it as {encoding.upper()}")
    errors = "surrogateescape" if encoding.startswith("utf-8") else "outhaul.mark"
    warned = False
    for text in codecs.iterdecode(chain([head], chunks), encoding, errors):
        if encoding == "utf-8" and not text.isascii() and (western := _as_western(text)) != text:
            if not warned:
                warn(f"{name} is not UTF-8; reading it as Windows-1252, so check its accented names")
            text, warned = western, True
        yield text


def split_lines(
    pieces: Iterable[str],
    name: str,
    on_bad_line: Callable[[RequestError], None] | None = None,
    keep_marks: bool = False,
) -> Iterator[str]:
    """Lines that end in LF, CRLF or CR. One that is too long or is not text raises `RequestError`.

    With `on_bad_line` it is reported there instead, and comes as an empty line, which keeps the count.
    Files joined with cat leave byte-order marks at the start of lines, which go unless `keep_marks`.
    """

    def refuse(number: int, fault: str, hint: str) -> str:
        error = RequestError(f"{name}, line {number}: {fault}", hint)
        if on_bad_line is None:
            raise error
        on_bad_line(error)
        return "\n"

    def checked(line: str, number: int) -> str:
        if len(line) > MAX_LINE_CHARS:
            return refuse(
                number, f"it is over {MAX_LINE_CHARS:,} characters", "put each entry on its own line"
            )
        if _UNREADABLE.search(line):
            return refuse(number, "it holds a NUL, or bytes of an unknown encoding", "save the file as UTF-8")
        return line if keep_marks else line.lstrip("\ufeff")

    count, rest, dropping = 0, "", False
    for piece in pieces:
        text = rest + piece
        lines = io.StringIO(text, newline="").readlines()
        # A final CR may be half of a CRLF.
        rest = "" if not lines or text[-1] == "\n" else lines.pop()
        if dropping and lines:
            del lines[0]
            dropping = False
        if text.isascii() and "\0" not in text and len(text) <= MAX_LINE_CHARS:
            yield from lines
        else:
            yield from (checked(line, number) for number, line in enumerate(lines, count + 1))
        count += len(lines)
        if len(rest) > MAX_LINE_CHARS and not dropping:
            count, dropping = count + 1, True
            yield checked(rest, count)
        if dropping:
            rest = rest[-1:]
    if not dropping and (rest := rest.removesuffix("\x1a")):  # DOS tools end a file with Ctrl-Z
        yield checked(rest, count + 1)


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


def encoding_of(head: bytes, name: str) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    for magic, (kind, hint) in _NOT_TEXT.items():
        if head.startswith(magic):
            raise RequestError(f"{name} is {kind}, not text", hint)
    # Paths are mostly ASCII, so a wide encoding shows in where its zero bytes fall.
    zeros = [head[at::4].count(0) / max(len(head[at::4]), 1) for at in range(4)]
    if zeros[3] == 1 and zeros[2] > 0.5 > zeros[0]:
        return "utf-32-le"
    if zeros[0] == 1 and zeros[1] > 0.5 > zeros[3]:
        return "utf-32-be"
    even, odd = sorted(zeros[::2]), sorted(zeros[1::2])
    if odd[0] > 0.3 and even[1] < 0.1:
        return "utf-16-le"
    if even[0] > 0.3 and odd[1] < 0.1:
        return "utf-16-be"
    return "utf-8"


def _as_western(text: str) -> str:
    def recode(found: re.Match[str]) -> str:
        return found[0].encode(errors="surrogateescape").decode("cp1252")

    return text if _NOT_WESTERN.search(text) else _UNDECODED.sub(recode, text)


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
