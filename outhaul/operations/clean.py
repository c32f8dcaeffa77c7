"""Forgetting a run for good."""

import shutil
from collections.abc import Mapping
from typing import Any

from outhaul.run.start import with_stores
from outhaul.settings.load import load_settings
from outhaul_batch.spec import log_folder
from outhaul_core.errors import UnreachableError, warn
from outhaul_publisher.finishing.finish import abort_uploads
from outhaul_publisher.ledger.database import RunLock
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow


def forget(ledger: Ledger, run: RunRow, given: Mapping[str, Any]) -> bool:
    """False if it was kept, as the only record of uploads that could not be aborted."""
    with RunLock(ledger.folder, run.run):
        if ledger.open_uploads(run):
            settings = load_settings({"stall_timeout": 10, **given}, run.settings)
            try:
                with_stores(settings, lambda stores: abort_uploads(ledger, run, stores))
            except UnreachableError as error:  # one store that has gone must not keep every other run
                warn(error.message)
        if ledger.open_uploads(run):
            warn(f"run {run.run} is kept until its uploads can be aborted")
            return False
        ledger.forget(run)
        fleet_logs = log_folder(ledger.folder / "fleets", run.run)
        for folder in fleet_logs, *ledger.folder.glob(f"{run.run}.*"):  # the rest are half-made checkpoints
            shutil.rmtree(folder, ignore_errors=True)
        return True
