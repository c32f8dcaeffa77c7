"""Forgetting the runs at a state URL. Anybody may have written them, so they name no endpoint and no disk."""

import contextvars
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from outhaul.operations.stored import StoredRun, no_disk, other_stores
from outhaul.operations.whereabouts import Whereabouts
from outhaul.run.start import with_stores
from outhaul.state.lease import is_free
from outhaul.state.record import Record
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, UnreachableError, warn
from outhaul_core.storage.paced import PacedStores
from outhaul_publisher.finishing.finish import abort_uploads
from outhaul_publisher.ledger.checkpoints import Damaged, note_restored
from outhaul_publisher.ledger.ledger import Ledger

RUNS_AT_ONCE = 8
PATIENCE_S = 10


def clean_stored(where: Whereabouts, before_s: float) -> Iterator[str]:
    """The id of each run that began before then, as it is forgotten."""
    state, is_dry = where.state(), where.settings.dry_run
    # An id starts with its run's first second, which spares reading the records of the rest.
    last = f"{datetime.fromtimestamp(max(before_s, 0), UTC):%Y%m%d-%H%M%S}"
    listed = [each for each in state.listing().items() if each[0][: len(last)] <= last]
    threads, context = ThreadPoolExecutor(RUNS_AT_ONCE), contextvars.copy_context()

    def has_gone(record: Record) -> bool:
        return is_dry or context.copy().run(_forget, where.stored(record))

    try:
        for records in state.in_batches(listed):
            old = [record for record in records if _is_over(record) and record.started_s < before_s]
            yield from (each.run for each, gone in zip(old, threads.map(has_gone, old), strict=True) if gone)
    finally:
        threads.shutdown(cancel_futures=True)


def _is_over(record: Record) -> bool:
    if record.may_be_sound:
        warn(f"run {record.run} is kept, since it may be going on: {record.status.error}")
        return False
    return not record.is_open or (record.status.state == "running" and is_free(record, 0))


def _forget(kept: StoredRun) -> bool:
    state, record = kept.state, kept.record
    try:
        # Its head died long ago. This keeps `serve` from adopting it while its uploads are aborted.
        if record.is_open and not record.is_released and not state.write(record.stopped()):
            return False
        kept.look_again()
        before = kept.record
        if not _is_over(before):
            return False
        # One that succeeded has warned of any that it left open.
        if before.status.state != "succeeded" or before.warnings or before.is_released:
            _abort_uploads(kept)
        kept.look_again()
        if kept.record.entry != before.entry:  # it has been resumed just now
            return False
        if not state.forget(before):
            raise UnreachableError(f"its objects could not all be deleted from {state.url}")
    except OuthaulError as error:
        warn(f"run {kept.id} is kept: {error.message}")
        return False
    return True


def _abort_uploads(kept: StoredRun) -> None:
    """Raises unless none is left that this run is the only record of."""
    try:
        with kept.opened() as ledger:
            _abort_those_in(ledger, kept)
    except Damaged as error:
        warn(f"any uploads that run {kept.id} left open stay so: {error.message}")


def _abort_those_in(ledger: Ledger, kept: StoredRun) -> None:
    if kept.record.is_behind:
        note_restored(ledger, kept.id)
    run = ledger.find(kept.id)
    for upload in ledger.open_uploads(run):
        if not urls.is_in_a_bucket(upload.target):
            warn(
                f"run {kept.id} may have left drafts on its own machine, which `outhaul clean` there removes"
            )
            ledger.forget_upload(run, upload.transfer)
    if not ledger.open_uploads(run):
        return
    if difference := other_stores(run, kept.settings):  # which would say that it has no such uploads
        raise UnreachableError(f"it has open uploads, and {difference}")

    async def abort(stores: PacedStores) -> None:
        stores.fence = no_disk
        await abort_uploads(ledger, run, stores)

    with_stores(kept.settings.model_copy(update={"stall_timeout": PATIENCE_S, "engine": "auto"}), abort)
    if ledger.open_uploads(run):
        raise UnreachableError("its uploads could not be aborted")
