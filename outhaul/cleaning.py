"""Forgetting a run for good."""

import contextlib
import shutil
from collections.abc import Callable, Mapping
from typing import Any

from outhaul.configuration import load_settings
from outhaul.wiring import open_reach, run_apart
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

    lock = RunLock(ledger.folder, run.run)
    lock.acquire()
    try:
        if open_uploads(ledger.db, run):
            run_apart(abort_uploads())
        if open_uploads(ledger.db, run):
            warn(f"run {run.run} is kept until its uploads can be aborted")
            return False
        ledger.forget(run)
        shutil.rmtree(ledger.folder / "fleets" / run.run, ignore_errors=True)
        return True
    finally:
        lock.release()
