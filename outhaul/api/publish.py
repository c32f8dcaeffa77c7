"""Publishing, and resuming, in one call that waits."""

import os
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Unpack

from outhaul.api.endings import see_through
from outhaul.api.keywords import (
    OnProgress,
    PathLike,
    PublishKeywords,
    RunKeywords,
    function,
    is_on,
    progress_in,
)
from outhaul.run.inputs import Input, input_of
from outhaul.run.result import Result
from outhaul.run.resume import start_again
from outhaul.run.start import start
from outhaul.settings.load import load_settings
from outhaul_core.errors import Warnings, warnings_to
from outhaul_core.receipt import RunStatus, Summary
from outhaul_core.request import SaveAs
from outhaul_core.storage.s3.config import sharing_keys


def publish(
    source: PathLike | Iterable[PathLike] | None = None,
    target: PathLike | None = None,
    *,
    save_as: SaveAs | None = None,
    enabled: bool = True,
    **options: Unpack[PublishKeywords],
) -> Result:
    """Publish `source` (one or several) to `target`, and wait. Keywords are the command's options.

    `save_as` maps a file's path under the target to another, or to None to leave the file out. Raises
    `RequestError` for what is refused, `UnreachableError`, and `PublishError` unless `fail_on_error=False`.
    """
    on_progress = progress_in(options)
    with warnings_to(warnings := Warnings()), sharing_keys():
        settings = load_settings(options)
        sources = [source] if isinstance(source, str | os.PathLike) else list(source or ())
        given = Input((), is_stream=False)
        if settings.detach:
            from outhaul.run.detach import check_detachable

            check_detachable(settings)
        if is_on(enabled):
            given = input_of(sources, target, settings, options, function("save_as", save_as))
        if settings.dry_run:
            from outhaul.run.dry_run import run_dry

            return _told(run_dry(settings, given.requests(), warnings), on_progress)
        if settings.detach:
            from outhaul.operations.stored import opener_of
            from outhaul.run.detach import detach

            result = detach(settings, given, warnings)
            return _told(replace(result, _opener=opener_of(settings, result.run)), on_progress)
        return see_through(start(settings, given, warnings), on_progress)


def resume(run: str | None = None, **options: Unpack[RunKeywords]) -> Result:
    """Finish an interrupted run, and try its failed files again. Keywords override the run's own settings."""
    on_progress = progress_in(options)
    with warnings_to(warnings := Warnings()), sharing_keys():
        return see_through(start_again(run, options, warnings), on_progress)


def _told(result: Result, on_progress: OnProgress | None) -> Result:
    """With no head here, there is only the end to tell of."""
    if on_progress:
        on_progress(RunStatus(**{each.name: getattr(result, each.name) for each in fields(Summary)}))
    return result
