"""The standard streams: messages for a person, and what to do when nobody is reading."""

import contextlib
import errno
import io
import json
import logging
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import IO

from outhaul_core.urls import without_credentials

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_PASSWORD_IN_URL = re.compile(r"\b(rediss?|sentinel|https?)://\S*@")
BOLD, RED, YELLOW, GREEN = 1, 31, 33, 32
_SHOW_CURSOR = "\x1b[?25h"


def prepare_streams() -> None:
    """Results are UTF-8 in every locale, and no character or closed stream can stop the command."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # or the ledger could be opened in its place
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def discard(stream: IO[str]) -> None:
    """Send the rest nowhere. Python would otherwise fail to flush it as it exits, and change the code."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def flush_or_discard(stream: IO[str]) -> None:
    try:
        stream.flush()
    except OSError:
        discard(stream)


def print_lines(lines: Iterable[str]) -> None:
    """For a command whose exit code is a verdict, which a reader that leaves early must not change."""
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:
        discard(sys.stdout)


def print_table(titles: Sequence[str], sides: str, rows: Iterable[Sequence[str]]) -> None:
    """`sides` has a < or a > for each column."""
    table = [titles, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))
        print("  ".join(cells).rstrip())


def printable(text: str) -> str:
    """A file's name cannot move the cursor or forge a line."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _PASSWORD_IN_URL.sub(r"\1://***@", text))


def is_terminal(stream: IO[str]) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def styled(text: str, colour: int, stream: IO[str]) -> str:
    has_colour = colour and is_terminal(stream) and not os.environ.get("NO_COLOR")
    return f"\x1b[1;{colour}m{text}\x1b[0m" if has_colour else text


def say(text: str, label: str = "", colour: int = 0) -> None:
    start = f"{styled(label, colour, sys.stderr)} " if label else ""
    try:
        sys.stderr.write(f"{start}{printable(text)}\n")  # one write, since any thread may warn
        sys.stderr.flush()
    except OSError:  # nobody listening is no reason to stop a publish
        discard(sys.stderr)


def on_stop_signals(handler: Callable[[int, object], object]) -> None:
    """Ctrl-C, SIGTERM and the loss of the terminal."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, handler)


def say_from_handler(text: str) -> None:
    """Last words from a signal handler, which may have cut into a write, or into the live display."""
    with contextlib.suppress(OSError):
        os.write(2, f"{_SHOW_CURSOR * os.isatty(2)}\n{printable(text)}\n".encode())


def warn(message: str) -> None:
    say(message, "warning:", YELLOW)


def show_error(message: str, hint: str = "") -> None:
    say(f"{message}; {hint}" if hint else message, "error:", RED)


def show_next_steps(error: BaseException) -> None:
    for note in getattr(error, "__notes__", ()):
        say(note, "next:", YELLOW)


def show_fault(error: BaseException | None, with_traceback: bool) -> None:
    """For an error that nothing of ours foresaw."""
    if error is None:
        return
    for line in "".join(traceback.format_exception(error)).splitlines() if with_traceback else ():
        say(without_credentials(line))
    if isinstance(error, OSError) and error.strerror:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        fix = "raise the limit with ulimit -n" if error.errno == errno.EMFILE else "put that right"
        show_error(cause, f"{fix}, and run the command again")
    else:
        cause = without_credentials(" ".join(f"{type(error).__name__}: {error}".split()))[:500]
        hint = "please report it" + ("" if with_traceback else ", with what OUTHAUL_VERBOSE=true prints")
        show_error(f"outhaul has a fault of its own ({cause})", hint)
    show_next_steps(error)


class JsonLines(logging.Formatter):
    """A fixed phrase and its fields, such as run, job and attempt."""

    _STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "data"}

    def __init__(self, with_tracebacks: bool = True) -> None:
        super().__init__()
        self._with_tracebacks = with_tracebacks

    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        line = {"time": f"{stamp}.{int(record.msecs):03}Z", "level": record.levelname.lower()}
        line["event"] = without_credentials(record.getMessage())[:2000]
        line |= {
            key: value
            for key, value in vars(record).items()
            if key not in self._STANDARD and value is not None
        }
        if record.exc_info and self._with_tracebacks:
            line["traceback"] = without_credentials(self.formatException(record.exc_info))
        elif record.exc_info:
            line["fault"] = without_credentials(repr(record.exc_info[1]))
        return json.dumps(line, default=str)


def log_to_stderr(level: int) -> None:
    """Ours at `level`. Libraries log only warnings, since their debug lines hold signed headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines(with_tracebacks=level < logging.ERROR))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.raiseExceptions = False  # such as a closed pipe
    logging.captureWarnings(True)
    logging.getLogger("outhaul").setLevel(level)
