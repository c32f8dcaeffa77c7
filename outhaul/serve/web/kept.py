"""An answer that any number of viewers share."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Generic, NamedTuple, TypeVar

from outhaul_core.errors import OuthaulError

T = TypeVar("T")

WAIT_S = 2
log = logging.getLogger("outhaul.serve")


class Reading(NamedTuple, Generic[T]):
    value: T | None = None  # the last that could be read
    trouble: str | None = None  # why none could since


class Kept(Generic[T]):
    """It is read only when asked for, on a thread of its own, so that a silent server holds nobody up."""

    def __init__(self, read: Callable[[], T], for_s: float) -> None:
        self._read, self._for_s = read, for_s
        self._last: Reading[T] = Reading()
        self._due_s = 0.0
        self._reading = threading.Lock()

    def get(self) -> Reading[T]:
        if time.monotonic() >= self._due_s and self._reading.acquire(blocking=False):
            reader = threading.Thread(target=self._renew, name="outhaul-kept", daemon=True)
            reader.start()
            reader.join(WAIT_S)
        return self._last

    def _renew(self) -> None:
        try:
            self._last = Reading(self._read())
        except Exception as error:
            if not isinstance(error, OuthaulError | CancelledError):  # which comes as serve stops
                log.error("reading failed", exc_info=error)
            self._last = Reading(self._last.value, str(error) or repr(error))
        finally:
            self._due_s = time.monotonic() + self._for_s
            self._reading.release()
