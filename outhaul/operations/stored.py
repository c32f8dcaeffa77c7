"""A run at a state URL. Anybody may have written it, so none of its settings is used."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from outhaul.operations.kept import KeptRun
from outhaul.run.advice import WHOLE_INPUT_AGAIN, stored_command
from outhaul.run.result import Opener
from outhaul.settings.fields import CONNECTING, Settings
from outhaul.state import lease
from outhaul.state.checkpoints import viewed
from outhaul.state.record import NOT_DRIVEN, OPEN_STATES, SUPERSEDED, Failure, Record
from outhaul.state.url import CHECKPOINT, NoSuchRun, StateUrl
from outhaul_core import urls
from outhaul_core.errors import (
    Fault,
    OuthaulError,
    RequestError,
    StoreError,
    UnreachableError,
    exit_code_of,
    warn,
)
from outhaul_core.failures import PUBLISH_AGAIN, Remedy, remedy_for_cause
from outhaul_core.receipt import RunStatus
from outhaul_core.storage.paced import Verb
from outhaul_publisher.ledger.checkpoints import distrusting
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow

ON_A_DISK = "on a disk, which is read only for the runs of this folder"


class StoredRun(KeptRun):
    def __init__(self, settings: Settings, state: StateUrl, record: Record) -> None:
        self.id, self.settings, self.opener = (
            record.run,
            settings,
            opener_of(settings, record.run),
        )
        self.state, self.state_url, self.record = state, state.url, record

    def status(self) -> RunStatus:
        status, code = self.record.shown, None
        if status.state not in OPEN_STATES:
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
        if self.record.is_damaged:
            warn(f"run {self.id} is read as of its last whole checkpoint, since {self.record.status.error}")
        with viewed(self.state, self.record) as ledger:
            try:
                yield ledger
            except OuthaulError:
                raise
            except Exception:
                with distrusting(self.state.url + self.id + CHECKPOINT):
                    raise

    def row_in(self, ledger: Ledger) -> RunRow:
        """The record is later than the checkpoint, and knows whether there is a head."""
        row = ledger.find(self.id)
        return row if self.record.is_damaged else row._replace(state=self.status().state)

    def cancel(self) -> None:
        if self.record.may_be_sound:
            raise UnreachableError(f"run {self.id} cannot be cancelled from here: {self.record.status.error}")
        self.record = lease.cancel(self.state, self.record)

    def command(self, *words: str) -> str:
        return stored_command(list(words), self.settings)

    def first_failure(self) -> str | None:
        return next((failure.example for failure in self.failures), None)

    def remedy(self) -> Remedy:
        """From the record alone, which knows the commonest failures and nothing of later runs."""
        causes = [failure.cause for failure in self.failures] or [self.record.status.error or ""]
        return max(map(remedy_for_cause, causes))

    def next_step(self) -> str | None:
        from outhaul_publisher.head import INCOMPLETE

        status = self.status()
        has_own_advice = any(words in (status.error or "") for words in (NOT_DRIVEN, SUPERSEDED))
        if self.record.is_damaged or has_own_advice or status.exit_code == RequestError.exit_code:
            return None
        if (status.error or "").startswith(INCOMPLETE.message) and not status.failed:
            return WHOLE_INPUT_AGAIN
        return self.command("resume", self.id) if self.remedy() is Remedy.RESUME else PUBLISH_AGAIN


def opener_of(settings: Settings, run: str) -> Opener:
    """It holds only the settings that it needs, since a `Result` is pickled, and a broker has a password."""
    return partial(
        _opened_anew, {field: getattr(settings, field) for field in ("state_url", *CONNECTING)}, run
    )


@contextlib.contextmanager
def _opened_anew(place: dict[str, Any], run: str) -> Iterator[Ledger]:
    settings = Settings.model_validate(place)
    with StateUrl(settings) as state, StoredRun(settings, state, state.find(run)).opened() as ledger:
        yield ledger


def no_disk(url: str, verb: Verb = "read") -> None:
    """The `Fence` for what is done on a stored run's word."""
    if not urls.is_in_a_bucket(url):
        raise StoreError(Fault.DENIED, "NotAllowed", f"{url} is {ON_A_DISK}")


def other_stores(run: RunRow, settings: Settings) -> str | None:
    """How the stores that these settings lead to differ from those that the run names."""
    from outhaul.run.start import worker_config

    theirs, ours = run.settings.get("stores"), list(worker_config(settings).identities)
    if theirs == ours:
        return None
    named = [" and ".join(map(str, filter(None, each))) for each in (theirs or ["no store"], ours)]
    return urls.without_credentials(
        f"it was planned against {named[0]}, but the settings here lead to {named[1]}"
    )
