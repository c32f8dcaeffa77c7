"""A run that has been found, to read and to steer, and the kind that lies in this folder's ledger."""

import contextlib
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from outhaul.run.advice import Standing, command
from outhaul.run.result import Opener, source_and_cause
from outhaul.settings.fields import Settings
from outhaul_core.errors import RequestError
from outhaul_core.failures import Remedy
from outhaul_core.receipt import RunStatus
from outhaul_publisher.ledger.database import RunLock
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow

if TYPE_CHECKING:
    from outhaul.state.record import Failure

LOOK_EVERY_S = 0.1


class KeptRun(ABC):
    id: str
    settings: Settings  # by which it was found
    state_url: str | None = None  # if that is where
    opener: Opener  # of a ledger that holds it. It can be pickled, and outlasts `close`.

    @abstractmethod
    def status(self) -> RunStatus:
        """Its `exit_code` is None until it has ended."""

    def look_again(self, within_s: float | None = None) -> RunStatus:
        return self.status()

    def counted(self) -> RunStatus:
        """Like `status`, with counts even where they are dear."""
        return self.status()

    @property
    def warnings(self) -> tuple[str, ...]:
        """These and `failures` are what its record says, if it is read by one."""
        return ()

    @property
    def failures(self) -> tuple["Failure", ...]:
        return ()

    def opened(self) -> contextlib.AbstractContextManager[Ledger]:
        return self.opener()

    def row_in(self, ledger: Ledger) -> RunRow:
        return ledger.find(self.id)

    @abstractmethod
    def cancel(self) -> None:
        """Returns once it has ended."""

    @abstractmethod
    def command(self, *words: str) -> str:
        """One to paste, which finds the run where it is."""

    @abstractmethod
    def first_failure(self) -> str | None:
        """A file that failed, and why."""

    @abstractmethod
    def remedy(self) -> Remedy: ...

    @abstractmethod
    def next_step(self) -> str | None:
        """What finishes one that has failed or was interrupted. None where its error has said it."""


class LocalRun(KeptRun):
    def __init__(self, settings: Settings, folder: Path, run: str) -> None:
        self.id, self.settings, self.opener = run, settings, partial(Ledger, folder)
        self._lock = RunLock(folder, run)

    @property
    def has_head(self) -> bool:
        return self._lock.is_held()

    def status(self) -> RunStatus:
        # The marker and the sums are written after the ledger's ending, and may yet fail the run.
        has_head = self.has_head
        with self.opened() as ledger:
            try:
                status = ledger.status(ledger.find(self.id))
            except RequestError:
                raise RequestError(
                    f"run {self.id} is gone: it was refused before any write, or cleaned", "publish again"
                ) from None
        return replace(status, state="running", exit_code=None) if has_head else status

    def cancel(self) -> None:
        with self.opened() as ledger:
            run = ledger.find(self.id)
            while self.has_head:
                if not ledger.is_cancelled(run):  # a resume that is just starting wipes it
                    ledger.cancel(run)
                time.sleep(LOOK_EVERY_S)

    def command(self, *words: str) -> str:
        return command(list(words), self.settings)

    def first_failure(self) -> str | None:
        with self.opened() as ledger:
            return next(map(source_and_cause, ledger.receipt(ledger.find(self.id), status="failed")), None)

    def remedy(self) -> Remedy:
        return self._standing().remedy

    def next_step(self) -> str | None:
        return self._standing().next_step(self.settings)

    def _standing(self) -> Standing:
        with self.opened() as ledger:
            return Standing.of(ledger, ledger.find(self.id))
