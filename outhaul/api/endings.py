"""Waiting for a run in this process, and what a call raises for a run that has not succeeded."""

import concurrent.futures
from typing import NoReturn

from outhaul.api.keywords import OnProgress
from outhaul.operations.kept import KeptRun, LocalRun
from outhaul.run.result import PublishError, Result
from outhaul.run.start import Run
from outhaul_core.errors import OuthaulError
from outhaul_core.failures import PUBLISH_AGAIN, Remedy

PROGRESS_EVERY_S = 0.25


def see_through(run: Run, on_progress: OnProgress | None = None) -> Result:
    try:
        if on_progress:
            tell_progress(run, on_progress)
        ending = run.finished.result()
    except BaseException:  # Ctrl-C, or whatever the caller's own signal handler or `on_progress` raises
        run.interrupt()
        concurrent.futures.wait([run.finished])
        raise
    result = run.result()
    if ending.error and ending.error.exit_code != 1:
        raise ending.error
    if result.state == "succeeded" or not run.settings.fail_on_error:
        return result
    raise_failure(LocalRun(run.settings, run.folder, run.id), result, ending.error)
    return None


def tell_progress(run: Run, on_progress: OnProgress) -> None:
    """Until it has finished, and then once more."""
    while run.goes_on(PROGRESS_EVERY_S):
        on_progress(run.head.status())
    try:
        run.result()
    except Exception:  # it was refused, or its ledger has failed, which the caller is about to hear
        return
    on_progress(LocalRun(run.settings, run.folder, run.id).status())


def raise_failure(kept: KeptRun, result: Result, error: OuthaulError | None) -> NoReturn:
    where = f", state_url={kept.state_url!r}" if kept.state_url else ""
    resuming = f"outhaul.resume({result.run!r}{where}) tries again"
    hint = resuming if kept.remedy() is Remedy.RESUME else PUBLISH_AGAIN
    if result.failed:
        example = kept.first_failure()
        raise PublishError(
            f"{result.failed:,} failed" + (f", such as {example}" if example else ""), hint, result
        )
    if error:
        raise PublishError(error.message, error.hint or hint, result)
    raise PublishError("the run was interrupted", hint, result)
