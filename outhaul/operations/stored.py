"""A run at a state URL. Anybody may have written it, so none of its settings is used."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from outhaul.operations.kept import KeptRun
from outhaul.run.advice import WHOLE_INPUT_AGAIN, command
from outhaul.settings.fields import WHERE_RUNS_ARE, Settings
from outhaul.settings.load import flag_of
from outhaul.state import lease
from outhaul.state.checkpoints import viewed
from outhaul.state.record import Failure, Record
from outhaul.state.url import CHECKPOINT, NoSuchRun, StateUrl
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError, exit_code_of
from outhaul_core.failures import PUBLISH_AGAIN, Remedy, remedy_for_cause
from outhaul_core.receipt import RunStatus
from outhaul_publisher.head import INCOMPLETE
from outhaul_publisher.ledger.checkpoints import distrusting
from outhaul_publisher.ledger.ledger import Ledger


class StoredRun(KeptRun):
    def __init__(self, settings: Settings, state: StateUrl, record: Record) -> None:
        self.id, self.settings, self.opener = (
            record.run,
            settings,
            partial(_opened_anew, settings, record.run),
        )
        self.state, self.record = state, record

    def status(self) -> RunStatus:
        status, code = self.record.shown, None
        if status.state not in ("queued", "running"):
            code = exit_code_of(status.state, None, True) if status.exit_code is None else status.exit_code
        return replace(status, exit_code=code)

    def look_again(self, within_s: float | None = None) -> RunStatus:
        if not (record := self.state.read(self.id, within_s)):
            raise NoSuchRun(f"run {self.id} is no longer at {self.state.url}", "it may have been cleaned")
        self.record = record
        return self.status()

    def counted(self) -> RunStatus:
        status = self.status()
        if not self.record.is_released:
            return status
        with self.opened() as ledger:
            return replace(
                ledger.status(ledger.find(self.id)), state=status.state, exit_code=status.exit_code
            )

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.record.warnings

    @property
    def failures(self) -> tuple[Failure, ...]:
        return self.record.failures

    @contextlib.contextmanager
    def opened(self) -> Iterator[Ledger]:
        if self.record.is_damaged:  # the checkpoint alone may lack its increments
            raise UnreachableError(f"run {self.id} cannot be read: {self.record.status.error}")
        with viewed(self.state, self.record) as ledger:
            try:
                yield ledger
            except OuthaulError:
                raise
            except Exception:
                with distrusting(self.state.url + self.id + CHECKPOINT):
                    raise

    def cancel(self) -> None:
        self.record = lease.cancel(self.state, self.record)

    def command(self, *words: str) -> str:
        flags = {flag_of(field): getattr(self.settings, field) for field in WHERE_RUNS_ARE}
        return command(list(words), self.settings, flags)

    def next_step(self) -> str | None:
        """From the record alone, which knows the commonest failures and nothing of later runs."""
        status, causes = self.status(), [failure.cause for failure in self.failures]
        if self.record.is_damaged or status.exit_code == RequestError.exit_code:
            return None
        if (status.error or "").startswith(INCOMPLETE.message) and not status.failed:
            return WHOLE_INPUT_AGAIN
        if any(remedy_for_cause(cause) is not Remedy.RESUME for cause in causes or [status.error or ""]):
            return PUBLISH_AGAIN
        return self.command("resume", self.id)


@contextlib.contextmanager
def _opened_anew(settings: Settings, run: str) -> Iterator[Ledger]:
    with StateUrl(settings) as state, StoredRun(settings, state, state.find(run)).opened() as ledger:
        yield ledger
