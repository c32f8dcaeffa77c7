"""What gives a run one head, wherever that is.

The head writes the run's record every 2 s, each time on condition that it replaces its own. It sends no
request once 8 s have passed since it began the last write that succeeded. Another head takes over only when
it has itself seen one record stand for 12 s. So no clock has to agree with another.
"""

import asyncio
import contextvars
import hashlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path

from outhaul.state.record import Record
from outhaul.state.url import StateUrl
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError, warn

RENEW_S, HELD_S, FREE_AFTER_S = 2, 8, 12
LONG_AGO_S = 20 * 60  # S3 refuses a machine whose clock is 15 minutes out
LOOK_EVERY_S = 0.25

Change = Callable[[Record], Record]


class Overtaken(UnreachableError):
    """Another head has the run."""


def mark_of(folder: Path) -> str:
    """Stands for one ledger on one machine."""
    return hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{folder}")).hexdigest()[:16]


def is_free(record: Record, stood_s: float, folder: Path | None = None) -> bool:
    """Whether it has no head, having stood so long. The caller has the run's lock in `folder`."""
    if record.status.state != "running" or (folder and record.head.startswith(mark_of(folder))):
        return True
    if record.interval_s is not None:  # a released head keeps no lease, and stops at its next checkpoint
        return max(stood_s, record.age_s) > 2 * record.interval_s + 2
    return stood_s > FREE_AFTER_S or record.age_s > LONG_AGO_S


def wait_until_free(state: StateUrl, record: Record, folder: Path) -> None:
    seen_s = time.monotonic()
    while not is_free(record, time.monotonic() - seen_s, folder):
        time.sleep(LOOK_EVERY_S)
        if _version(state.read(record.run)) != _version(record):
            raise RequestError(
                f"run {record.run} is being driven by an outhaul on another machine",
                "`outhaul wait` watches it, and `outhaul cancel` stops it",
            )


def cancel(state: StateUrl, record: Record) -> Record:
    """Stop the run for good, and give its record once it has no head. One that has ended is left as it is."""
    if record.is_released and not is_free(record, 0):
        raise RequestError(f"the head of run {record.run} is of an older release", "stop it where it runs")
    seen_s = time.monotonic()
    while record.is_open and not record.is_released:
        if is_free(record, time.monotonic() - seen_s):
            state.write(record.stopped())
        elif not record.is_cancelled:
            state.write(record.changed(is_cancelled=True))
        else:
            time.sleep(LOOK_EVERY_S)
        before, record = record, state.find(record.run)
        if _version(record) != _version(before):
            seen_s = time.monotonic()
    return record


def _version(record: Record | None) -> str | None:
    return record.entry.etag if record and record.entry else None


class Lease:
    """It is renewed on a thread of its own, so that a busy head is not taken for dead."""

    def __init__(self, state: StateUrl, run: str, folder: Path, seen: Record | None = None) -> None:
        """`seen` is the record that was found to be free. Without one, `take` makes sure of that."""
        self.state, self.run, self._folder = state, run, folder
        self.report: Change = lambda record: record  # brings each renewal up to date
        self.on_cancel: Callable[[], object] = lambda: None
        self.error: OuthaulError | None = None  # why it is lost for good
        self.is_taken = self.is_handed_back = self.is_cancelled = False
        self._seen, self._head = seen, f"{mark_of(folder)}-{secrets.token_hex(8)}"
        self._renewed = -float("inf"), -float("inf")
        self._writing, self._woken = threading.RLock(), threading.Event()
        self._is_closed = False

    def take(self, first: Record, patience_s: float) -> None:
        """`first` is for a run with no record. The lease is lost after `patience_s` with no renewal."""
        try:
            if not self._seen and (seen := self.state.read(self.run)):
                wait_until_free(self.state, seen, self._folder)
                self._seen = seen
            record = (self._seen or first).headless("running")
            self.record = record.changed(head=self._head, host=socket.gethostname(), is_behind=True)
            self.write(within_s=None)  # keys may have to be asked for
        except OuthaulError as error:
            self.error = error
            raise
        self.is_taken = True
        arguments = [self._keep, patience_s]
        threading.Thread(
            None, contextvars.copy_context().run, "outhaul-lease", arguments, daemon=True
        ).start()

    @property
    def is_held(self) -> bool:
        return not self.error and self._since_renewal_s < HELD_S

    async def held(self) -> None:
        while not self.is_held:
            if self.error:
                raise self.error
            await asyncio.sleep(0.01)

    def make_sure(self) -> None:
        """Like `held`, for a thread. It tries once."""
        if not self.is_held:
            self.write()

    def write(self, change: Change = lambda record: record, within_s: float | None = HELD_S / 2) -> None:
        """Renew it now. A change that could not be written goes with the next renewal."""
        with self._writing:
            if isinstance(self.error, Overtaken):
                raise self.error
            if self.record.status.state != "running":
                return  # the ending is its last word, whatever thread is late
            self.record = change(self.report(self.record))
            while True:
                began = time.monotonic(), time.time()
                if written := self.state.write(self.record.changed(is_cancelled=self.is_cancelled), within_s):
                    self.record, self._renewed = written, began
                    return
                self._catch_up(within_s)

    def stop_for_good(self) -> None:
        """Have the record say so at once, since this head may not live to end the run. It does not block."""
        self.is_cancelled = True
        self._woken.set()

    def close(self) -> None:
        self._is_closed = True
        self._woken.set()
        self.state.close()

    @property
    def _since_renewal_s(self) -> float:
        """The monotonic clock stands still while a machine sleeps."""
        return max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1])

    def _catch_up(self, within_s: float | None) -> None:
        """A write of ours may have landed unheard, or someone has asked to cancel."""
        found = self.state.read(self.run, within_s)
        if found and found.head != self._head:
            self.error = Overtaken(f"another head has taken run {self.run} over", "let that one finish it")
            raise self.error
        self.record = self.record.changed(entry=found and found.entry, beat=(found or self.record).beat)
        if found and found.is_cancelled and not self.is_cancelled:
            self.is_cancelled = True
            self.on_cancel()

    def _keep(self, patience_s: float) -> None:
        while not (self._is_closed or self.error):
            is_urgent = self._woken.wait(max(LOOK_EVERY_S, RENEW_S - self._since_renewal_s))
            self._woken.clear()
            try:
                with self._writing:
                    is_due = is_urgent or self._since_renewal_s >= RENEW_S
                    if is_due and not self._is_closed:
                        self.write()
            except (CancelledError, Overtaken):  # the first comes of `close`
                return
            except OuthaulError as error:
                if self._since_renewal_s > max(patience_s, HELD_S):
                    self.error = UnreachableError(
                        f"the run's record cannot be saved: {error.message}", error.hint
                    )
                elif not self.is_held:
                    warn(f"the run waits, since its record cannot be saved: {error.message}")
