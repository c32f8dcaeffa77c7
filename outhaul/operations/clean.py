"""Forgetting this folder's runs for good."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from outhaul.operations.whereabouts import Whereabouts
from outhaul.run.start import with_stores
from outhaul.settings.load import load_settings
from outhaul_batch.spec import log_folder
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError, warn
from outhaul_publisher.finishing.finish import abort_uploads
from outhaul_publisher.ledger.database import RunLock
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow


def clean_local(where: Whereabouts, before_s: float) -> Iterator[str]:
    """The id of each run that began before then, as it is forgotten. No state URL is written to."""
    with Ledger.existing(where.folder) as ledger:
        old = [run for run in ledger.runs() if run.started < before_s and run.state != "running"]
        elsewhere = where.gone_elsewhere(old)
        for run in old:
            if isinstance(kept := elsewhere.get(run.run), UnreachableError):
                warn(f"{kept.message}; it is kept")
            elif not kept or isinstance(kept, OuthaulError) or kept.status().exit_code is not None:
                with contextlib.suppress(RequestError):  # it has been resumed just now
                    if where.settings.dry_run or forget(ledger, run, where.given, owns_uploads=not kept):
                        yield run.run
        if old and not where.settings.dry_run:
            ledger.give_space_back()


def forget(ledger: Ledger, run: RunRow, given: Mapping[str, Any], owns_uploads: bool = True) -> bool:
    """False if it was kept, as the only record of uploads that could not be aborted.

    Those of a run that another head has taken are that head's.
    """
    with RunLock(ledger.folder, run.run):
        if owns_uploads and ledger.open_uploads(run):
            settings = load_settings({"stall_timeout": 10, **given}, run.settings)
            try:
                with_stores(settings, lambda stores: abort_uploads(ledger, run, stores))
            except UnreachableError as error:  # one store that has gone must not keep every other run
                warn(error.message)
        if owns_uploads and ledger.open_uploads(run):
            warn(f"run {run.run} is kept until its uploads can be aborted")
            return False
        ledger.forget(run)
        fleet_logs = log_folder(ledger.folder / "fleets", run.run)
        for folder in fleet_logs, *ledger.folder.glob(f"{run.run}.*"):  # the rest are half-made checkpoints
            shutil.rmtree(folder, ignore_errors=True)
        return True
