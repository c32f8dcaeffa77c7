"""A clock for patience, which does not count the time that this process was paused."""

import time

LONGEST_STEP_S = 0.25


class WakingClock:
    """Read it several times a second: a longer gap is taken for a pause, such as SIGSTOP's."""

    def __init__(self) -> None:
        self._read_s = time.monotonic()
        self._awake_s = 0.0

    def __call__(self) -> float:
        now_s = time.monotonic()
        self._awake_s += min(now_s - self._read_s, LONGEST_STEP_S)
        self._read_s = now_s
        return self._awake_s
