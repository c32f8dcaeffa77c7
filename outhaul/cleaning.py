"""Forgetting a run for good."""

import contextlib
import shutil
from collections.abc import Callable, Mapping
from typing import Any

from batch.spec import log_folder
from outhaul.configuration import load_settings
from outhaul.wiring import open_reach, run_apart
from outhaul_core.errors import UnreachableError
from publisher.finishing.sweeping import open_uploads, sweep
from publisher.ledger.ledger import Ledger
from publisher.ledger.location import RunLock
from publisher.ledger.rows import RunRow


def forget(ledger: Ledger, run: RunRow, given: Mapping[str, Any], warn: Callable[[str], None]) -> bool:
    """False if it was kept, as the only record of uploads that could not be aborted."""

    async def abort_uploads() -> None:
        settings = load_settings({"stall_timeout": 10, **given}, warn, run.settings)
        async with contextlib.aclosing(open_reach(settings, warn)) as reach:
            await sweep(ledger.db, run, reach, warn)

    with RunLock(ledger.folder, run.run):
        if open_uploads(ledger.db, run):
            try:
                run_apart(abort_uploads())
            except UnreachableError as error:  # one store that has gone must not keep every other run
                warn(error.message)
        if open_uploads(ledger.db, run):
            warn(f"run {run.run} is kept until its uploads can be aborted")
            return False
        ledger.forget(run)
        fleet_logs = log_folder(ledger.folder / "fleets", run.run)
        for folder in fleet_logs, *ledger.folder.glob(f"{run.run}.*"):  # the rest are half-made checkpoints
            shutil.rmtree(folder, ignore_errors=True)
        return True
