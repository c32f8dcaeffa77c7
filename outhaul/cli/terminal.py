"""Messages for a person, on standard error."""

import contextlib
import json
import logging
import os
import re
import sys
import time

from outhaul_core.urls import without_credentials

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_PASSWORD_IN_URL = re.compile(r"\b(rediss?|https?)://\S*@")
RED, YELLOW, GREEN = 31, 33, 32


def printable(text: str) -> str:
    """A file's name cannot move the cursor or forge a line."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _PASSWORD_IN_URL.sub(r"\1://***@", text))


def say(text: str, label: str = "", colour: int = 0) -> None:
    if label and colour and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        label = f"\x1b[1;{colour}m{label}\x1b[0m"
    with contextlib.suppress(OSError):  # nobody listening is no reason to stop a publish
        print(f"{label} {printable(text)}" if label else printable(text), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(message, "warning:", YELLOW)


def show_error(message: str, hint: str = "") -> None:
    say(f"{message}; {hint}" if hint else message, "error:", RED)


class JsonLines(logging.Formatter):
    """A fixed phrase and its fields, such as run, job and attempt."""

    _STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "data"}

    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        line = {"time": f"{stamp}.{int(record.msecs):03}Z", "level": record.levelname.lower()}
        line["event"] = without_credentials(record.getMessage())[:2000]
        line |= {
            key: value
            for key, value in vars(record).items()
            if key not in self._STANDARD and value is not None
        }
        if record.exc_info:
            line["traceback"] = without_credentials(self.formatException(record.exc_info))
        return json.dumps(line, default=str)


def log_to_stderr(level: int) -> None:
    """Ours at `level`. Libraries log only warnings, since their debug lines hold signed headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("outhaul").setLevel(level)
