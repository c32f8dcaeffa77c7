"""Reading and steering a run, wherever its head is. `run` is an id or a name, and by default the latest."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import TypeAdapter, ValidationError

from outhaul.api.endings import PROGRESS_EVERY_S, raise_failure
from outhaul.api.keywords import PathLike, Time, VerifyKeywords, WaitKeywords, WhereKeywords, progress_in
from outhaul.operations.waiting import Waiting
from outhaul.operations.whereabouts import Whereabouts
from outhaul.run.result import Result
from outhaul.settings.fields import Seconds
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError
from outhaul_core.receipt import RunStatus, Summary
from outhaul_core.storage.s3.config import sharing_keys

if TYPE_CHECKING:
    from outhaul.operations.verify import Audit


def status(run: str | None = None, **options: Unpack[WhereKeywords]) -> RunStatus:
    """How far a run has got. Its `exit_code` is None until it has ended."""
    with _whereabouts(run, options) as where:
        return where.find(run).counted()


def wait(run: str | None = None, *, timeout: Time | None = None, **options: Unpack[WaitKeywords]) -> Result:
    """Wait for a run to end, and return or raise as `publish` does.

    After `timeout` it raises `TimeoutError`. That, and Ctrl-C, leave the run alone.
    """
    on_progress, timeout_s = progress_in(options) or (lambda _: None), _seconds(timeout)
    with _whereabouts(run, options) as where:
        waiting = Waiting(kept := where.find_to_wait(run), timeout_s)
        while waiting.goes_on(PROGRESS_EVERY_S):
            on_progress(waiting.status())
        on_progress(ended := kept.counted())
        facts = {each.name: getattr(ended, each.name) for each in fields(Summary)}
        result = Result(**facts, warnings=kept.warnings, _folder=where.folder, _opener=kept.opener)
        for kind in RequestError, UnreachableError:
            if ended.exit_code == kind.exit_code:
                raise kind(ended.error or f"run {kept.id} has failed")
        if ended.exit_code and where.settings.fail_on_error:
            raise_failure(kept, result, OuthaulError(*ended.error.split("; ", 1)) if ended.error else None)
        return result


def cancel(run: str, **options: Unpack[WhereKeywords]) -> RunStatus:
    """Stop a run, and return once it has stopped. One that has already ended is left as it is."""
    if not run:  # a slip must not stop the latest
        raise RequestError("no run is named to cancel", "give its id or its name")
    with _whereabouts(run, options) as where:
        kept = where.find_to_cancel(run)
        kept.cancel()
        return kept.counted()


def verify(
    run: str | None = None,
    *,
    deep: bool = False,
    from_: PathLike | None = None,
    **options: Unpack[VerifyKeywords],
) -> "Audit":
    """Compare a run's receipt, or the sums file or stored receipt `from_`, with what the target holds now.

    It returns whatever it finds: `state` is passed, failed or inconclusive.
    """
    from outhaul.operations.verify import audit_of

    with _whereabouts(run, options) as where:
        return audit_of(where, run, None if from_ is None else os.fspath(from_), deep, lambda _: None)[0]


@contextlib.contextmanager
def _whereabouts(run: object, options: Mapping[str, Any]) -> Iterator[Whereabouts]:
    if not isinstance(run, str | None):
        raise RequestError(
            f"a run is named by text, not by a {type(run).__name__}", "give its id, as result.run"
        )
    with sharing_keys(), Whereabouts(options) as where:
        yield where


def _seconds(timeout: Time | None) -> float:
    try:
        return math.inf if timeout is None else TypeAdapter(Seconds).validate_python(timeout)
    except ValidationError:
        raise RequestError(
            f"timeout cannot be {timeout!r}", "give seconds, a timedelta or '1h 30m'"
        ) from None
