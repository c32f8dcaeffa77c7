"""One run in `serve`: its lease is taken, its checkpoint is checked, and a head drives it to an end."""

import contextlib
import logging
import shutil
from collections.abc import Container
from pathlib import Path

from outhaul.run.fetch import bring
from outhaul.run.start import Run, start_thread
from outhaul.serve.fence import Fences
from outhaul.serve.later_runs import fenced_from_later_runs
from outhaul.state.lease import LONG_AGO_S, Lease, Overtaken
from outhaul.state.record import NOT_DRIVEN, Record
from outhaul.state.url import StateUrl
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, UnreachableError, Warnings, warnings_to
from outhaul_publisher.ledger.ledger import Ledger

MOST_DEATHS = 5
PATIENCE_S = 600  # with a state URL that is out of reach
log = logging.getLogger("outhaul.serve")


class Adoption:
    """It goes on by itself, on threads of its own. Nothing that befalls it touches another."""

    def __init__(
        self, record: Record, state: StateUrl, fences: Fences, folder: Path, unbegun: Container[str]
    ) -> None:
        """`state` is its own to close, and `folder` to fill and remove."""
        self._seen, self._fences, self._folder, self._unbegun = record, fences, folder, unbegun
        has_died = record.status.state == "running"
        self._lease = Lease(state, record.run, folder, record.changed(deaths=record.deaths + has_died))
        self._run: Run | None = None
        self._is_wanted_back = self.has_ended = False
        self.was_thwarted = False  # its record could not be written
        start_thread("adoption", self._see_through)

    @property
    def record(self) -> Record | None:
        """As it last wrote it. None if another head was quicker."""
        return self._lease.record if self._lease.is_taken else None

    def hand_back(self) -> None:
        self._is_wanted_back = True
        if self._run:
            self._run.hand_back()

    def _see_through(self) -> None:
        where = {"run": self._seen.run}
        warnings = Warnings(lambda text: log.warning("run warns", extra=where | {"warning": text}))
        try:
            with warnings_to(warnings), contextlib.closing(self._lease):
                if self._seen.is_cancelled:  # and its head died before it could stop
                    self._lease.state.write(self._seen.stopped())
                    return
                self._lease.take(self._seen, PATIENCE_S)
                log.info("run adopted", extra=where | {"was": self._seen.status.state})
                try:
                    self._drive(warnings)
                except Exception as error:
                    self._fail(error)
            status = self._lease.record.status
            if self._lease.error:
                log.warning("run lost", extra=where | {"error": self._lease.error.message})
            else:
                log.info("run left", extra=where | {"state": status.state, "error": status.error})
        except Overtaken:
            pass
        except Exception as error:
            self.was_thwarted = True
            log.warning("run not driven", extra=where | {"error": str(error)})
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
            self.has_ended = True

    def _drive(self, warnings: Warnings) -> None:
        seen, lease = self._seen, self._lease
        if lease.record.deaths >= MOST_DEATHS:
            raise UnreachableError(f"{MOST_DEATHS} heads have died with it", "`outhaul resume` tries again")
        bring(lease.state, seen, self._folder)
        with Ledger(self._folder) as ledger:
            row = ledger.find(seen.run)
            settings = self._fences.settings_for(ledger, row)
            if row.is_nextflow and (not row.input_closed or seen.age_s > LONG_AGO_S):
                raise UnreachableError(
                    "a later run of its pipeline may have newer files there",
                    "run the pipeline again with -resume",
                )
            fence = fenced_from_later_runs(self._fences, lease.state, seen, settings, ledger, self._unbegun)
            self._run = run = Run(settings, warnings, seen.run, lease, fence)
            if self._is_wanted_back:
                run.hand_back()
            run.resume().finished.result()

    def _fail(self, error: Exception) -> None:
        """Unless a head has begun, the record goes back to the one that had it, which may only be asleep."""
        if not isinstance(error, OuthaulError):
            log.error("run crashed", extra={"run": self._seen.run}, exc_info=error)
            error = UnreachableError(f"its record is damaged, or outhaul has a fault of its own ({error!r})")
        why = f"{NOT_DRIVEN}: {urls.without_credentials(str(error))}"[:2000]

        def failed(record: Record) -> Record:
            if record.chain == self._seen.chain:
                record = self._seen.changed(entry=record.entry, beat=record.beat)
            return record.headless("failed", why, UnreachableError.exit_code)

        self._lease.write(failed)
