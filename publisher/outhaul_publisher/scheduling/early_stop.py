"""When to stop a run early, with one message and not a million. Pure, and part of the coordinator."""

from collections.abc import Iterable

from outhaul_core.errors import Fault, UnreachableError
from outhaul_core.jobs import Outcome
from outhaul_core.units import format_duration

FAILURES_IN_A_ROW = 100
REFUSED_FOR_S = 3


class EarlyStop:
    def __init__(self, stall_timeout_s: float, has_succeeded: bool) -> None:
        self._stall_timeout_s = stall_timeout_s
        self._has_succeeded = has_succeeded  # by an earlier head of the run too
        self._progress_s = 0.0
        self._first_of_streak: Outcome | None = None
        self._streak = self._settled = 0
        self._refused_since_s: float | None = None
        self._refusal = ""
        self._had_last_chance = self._may_yet_succeed = False
        self._spared_until_s = 0.0
        self.waiting_on: str | None = None

    def note_progress(self, now_s: float) -> None:
        self._progress_s = now_s
        self._refused_since_s = None

    def note_catching_up(self, now_s: float) -> None:
        """A job that stalled is moving again, though over old ground."""
        self._spared_until_s = now_s + self._stall_timeout_s / 4

    def note_rest_of_run(self, has_succeeded: bool, may_yet_succeed: bool) -> None:
        self._has_succeeded |= has_succeeded
        self._may_yet_succeed = may_yet_succeed

    def note_claim(self) -> None:
        self._refused_since_s = None

    def note_refusal(self, why: str, now_s: float) -> None:
        self._refusal = why
        if self._refused_since_s is None:
            self._refused_since_s = now_s

    def note_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self._settled += 1
            if outcome.cause is None:
                self._has_succeeded |= outcome.status != "failed"
                self._first_of_streak, self._streak = None, 0
            elif self._first_of_streak and outcome.cause == self._first_of_streak.cause:
                self._streak += 1
            else:
                self._first_of_streak, self._streak = outcome, 1

    @property
    def is_alarmed(self) -> bool:
        """Whether to start no more jobs until those begun have ended: a denial is quicker than a copy."""
        return self._streak >= FAILURES_IN_A_ROW and self._is_general

    def take_last_chance(self) -> bool:
        """True once, when the alarm first goes."""
        is_due = self.is_alarmed and not self._had_last_chance
        self._had_last_chance |= is_due
        return is_due

    def verdict(
        self, now_s: float, running: int, queued: int, is_finished: bool, workers: int
    ) -> UnreachableError | None:
        """Jobs are `running` if they are out, or `queued` to go next. `is_finished` means no step is left."""
        if first := self._first_of_streak:
            all_failed = is_finished and self._streak == self._settled > 1 and self._is_general
            if all_failed or (self.is_alarmed and not running + queued):
                if self._may_yet_succeed and not self._is_hopeless:
                    self.note_progress(now_s)  # it is waiting on others, who keep their own time
                    return None
                return EveryFileFails(f"every file fails for one cause: {first.note}", first.cause or "")
        if (
            self._refused_since_s is not None
            and now_s - self._refused_since_s > REFUSED_FOR_S
            and not running
        ):
            return UnreachableError(f"the workers refuse this run: {self._refusal}")
        if now_s - self._progress_s > self._stall_timeout_s and now_s > self._spared_until_s:
            waited = format_duration(self._stall_timeout_s * 1000)
            if not workers:
                return UnreachableError(
                    f"no worker has listened for {waited}", "start `outhaul worker` on this broker and queue"
                )
            cause = f" (last seen: {self.waiting_on})" if self.waiting_on else ""
            return UnreachableError(
                f"no progress for {waited}{cause}", "--stall-timeout sets how long to wait"
            )
        return None

    @property
    def _is_general(self) -> bool:
        """A denial is taken for one folder's trouble once any file has gone through."""
        return self._is_hopeless or not self._has_succeeded

    @property
    def _is_hopeless(self) -> bool:
        cause = (self._first_of_streak and self._first_of_streak.cause) or ""
        return cause.startswith(Fault.UNREACHABLE)


class EveryFileFails(UnreachableError):
    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause
