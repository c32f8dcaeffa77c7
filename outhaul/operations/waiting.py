"""Waiting for a run whose head is in another process, or is yet to come."""

import math
import time

from outhaul.operations.kept import KeptRun
from outhaul_core.errors import UnreachableError, Warnings, warn
from outhaul_core.receipt import RunStatus

LEAST_PAUSE_S, MOST_PAUSE_S = 0.5, 3
PAUSE_TO_LOOK = 10  # a large ledger takes long to count, on the cores of its head
LONGEST_LOOK_S = 15
ADOPTED_WITHIN_S = 3


class Waiting:
    """It only reads, and only in `goes_on`."""

    def __init__(self, kept: KeptRun, timeout_s: float = math.inf) -> None:
        self.id, self._kept, self._status = kept.id, kept, kept.status()
        self._answered_s = self._had_head_s = now_s = time.monotonic()
        self._look_at_s, self._deadline_s = now_s + LEAST_PAUSE_S, now_s + timeout_s
        self._warn_once = Warnings(warn)

    def status(self) -> RunStatus:
        return self._status

    def goes_on(self, after_s: float) -> bool:
        """Wait that long, unless it has ended. Raises `TimeoutError` once the timeout has passed."""
        if self._status.exit_code is None:
            if (left_s := self._deadline_s - time.monotonic()) <= 0:
                raise TimeoutError(f"run {self.id} is still {self._status.state}, and is left as it is")
            time.sleep(min(after_s, left_s))
            if time.monotonic() >= min(self._look_at_s, self._deadline_s):
                self._look(min(LONGEST_LOOK_S, max(left_s, 1)))
        return self._status.exit_code is None

    def _look(self, within_s: float) -> None:
        began_s, kept = time.monotonic(), self._kept
        try:
            self._status = kept.look_again(within_s)
            self._answered_s = time.monotonic()
        except UnreachableError as error:
            if time.monotonic() - self._answered_s > kept.settings.stall_timeout:
                message = f"run {self.id} may be going on, but cannot be watched: {error.message}"
                raise UnreachableError(message, error.hint) from error
            self._warn_once(f"still waiting, though the run cannot be read just now: {error.message}")
        now_s = time.monotonic()
        self._look_at_s = now_s + min(max(LEAST_PAUSE_S, PAUSE_TO_LOOK * (now_s - began_s)), MOST_PAUSE_S)
        if self._status.state != "queued":
            self._had_head_s = now_s
        elif self._answered_s - self._had_head_s > ADOPTED_WITHIN_S:
            self._warn_once(f"run {self.id} has no head; {how_to_give_a_head(kept)}")


def how_to_give_a_head(kept: KeptRun) -> str:
    return f"`outhaul serve` gives it one in its turn, or `{kept.command('resume', kept.id)}`"
