"""Whole lines of text from bytes that arrive in pieces, in any usual encoding and with any line ends."""

import codecs
import re

from outhaul_core.errors import RequestError
from outhaul_core.text import encoding_of

MAX_ROW_CHARS = 4 << 20
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class LineSplitter:
    def __init__(self, name: str) -> None:
        self._name = name
        self._head = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._newline = ""
        self._rest = ""
        self.guessed_encoding = False

    def feed(self, data: bytes, final: bool = False) -> list[str]:
        """The lines that `data` completes, without their ends."""
        if self._decoder is None:
            self._head = data = self._head + data
            if len(data) < 16 and not final:
                return []
            self._decoder = self._decoder_for(data)
        text = self._rest + self._decoder.decode(data, final)
        # A lone CR ends lines only in a file whose first line ends so. Elsewhere it is part of a script.
        if not self._newline and (end := re.search(r"\n|\r(?=[^\r\n])" + (r"|\r" if final else ""), text)):
            self._newline = end[0]
        *lines, self._rest = text.split(self._newline or "\n")
        if len(self._rest) > MAX_ROW_CHARS:
            raise RequestError(
                f"{self._name} has a line of over {MAX_ROW_CHARS:,} characters", "name a trace file"
            )
        return [self._tidy(line) for line in lines]

    def unfinished(self) -> str:
        """What follows the last line end."""
        return self._tidy(self._rest).rstrip("\x1a\0")

    def _decoder_for(self, head: bytes) -> codecs.IncrementalDecoder:
        encoding = encoding_of(head, self._name)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        return codecs.getincrementaldecoder(encoding)(errors)

    def _tidy(self, line: str) -> str:
        if not line.isascii():
            line = line.lstrip("\ufeff")  # files joined with cat have a mark each
            if _NOT_UTF8.search(line):
                self.guessed_encoding = True
                line = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
        return line.rstrip("\r")
