"""Bringing a run from its state URL into a ledger, for a head there to go on with."""

from pathlib import Path

from outhaul.settings.fields import Settings
from outhaul.state.checkpoints import restore, scratch_in
from outhaul.state.lease import mark_of, wait_until_free
from outhaul.state.record import Record
from outhaul.state.url import NoSuchRun, StateUrl
from outhaul_core.errors import RequestError
from outhaul_publisher.ledger.checkpoints import copy_run, note_restored
from outhaul_publisher.ledger.database import RunLock
from outhaul_publisher.ledger.ledger import Ledger


def fetch(settings: Settings, wanted: str | None, folder: Path) -> Record | None:
    """Gives the record by which the run was found to have no head, or None if it is not there."""
    with StateUrl(settings) as state:
        try:
            record = state.find(wanted) if wanted else _the_unfinished_run(state)
        except NoSuchRun:
            return None
        if record:
            with RunLock(folder, record.run):
                wait_until_free(state, record, folder)
                bring(state, record, folder)
    return record


def bring(state: StateUrl, record: Record, folder: Path) -> None:
    """Unless the ledger in `folder` is where it was last driven. The run must have no other head."""
    with Ledger(folder) as ledger:
        is_held = any(run.run == record.run and not run.is_detached for run in ledger.runs())
    if is_held and record.ledger in ("", mark_of(folder)):
        return
    with scratch_in(folder, record.run) as scratch:
        restore(state, record, scratch)
        with Ledger(scratch) as ledger:
            if record.is_behind:
                note_restored(ledger, record.run)
        copy_run(record.run, scratch, folder)


def _the_unfinished_run(state: StateUrl) -> Record | None:
    unfinished = [record for record in state.newest_first() if record.is_unfinished]
    if len(unfinished) > 1:
        runs = ", ".join(record.run for record in unfinished[:10])
        raise RequestError(
            f"{len(unfinished)} runs in {state.url} are unfinished: {runs}", "name one: outhaul resume RUN"
        )
    return unfinished[0] if unfinished else None
