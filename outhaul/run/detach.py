"""`--detach`: a run is checked and recorded, and left for `outhaul serve` to drive."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from outhaul.run.hooks.checkpoints import record_of
from outhaul.run.inputs import Input, RunValidator
from outhaul.run.result import Result
from outhaul.run.start import option_table, stored_form
from outhaul.settings.fields import FILES_OF_A_RUN, Settings
from outhaul.settings.load import flag_of
from outhaul.state.checkpoints import Chain
from outhaul.state.lease import cancel
from outhaul.state.url import StateUrl
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, UnreachableError, Warnings, under_strict, warn
from outhaul_core.request import Request
from outhaul_core.trace import Task
from outhaul_publisher.inputs.validation import take_whole
from outhaul_publisher.ledger.checkpoints import Draft, Spans
from outhaul_publisher.ledger.database import RunLock, state_folder
from outhaul_publisher.ledger.ledger import Ledger, new_run_id
from outhaul_publisher.ledger.moves import EarlierMoves
from outhaul_publisher.ledger.plan import Plan

_CHOSEN_BY_SERVE = "broker", "queue", "workers", "fleet", "processes", "engine", "with_tower"
CLEAR_UP_S = 5
_WITHOUT = "publish without --detach"


def check_detachable(settings: Settings) -> None:
    """Before any input is read."""
    if not settings.state_url:
        raise RequestError(
            "--detach leaves the run at a state URL", "give the --state-url that `outhaul serve` has"
        )
    if settings.follow:
        raise RequestError(
            "--follow watches a pipeline from this machine", f"{_WITHOUT}, or once it has ended"
        )
    for field in FILES_OF_A_RUN:
        _refuse_if_local(getattr(settings, field))


def detach(settings: Settings, given: Input, warnings: Warnings) -> Result:
    """All of the input is read first, a stream too."""
    if ignored := [flag_of(field) for field in _CHOSEN_BY_SERVE if field in settings.model_fields_set]:
        warn(f"`outhaul serve` decides where copies are made, and ignores {', '.join(ignored)}")
    run, folder, tasks = new_run_id(), state_folder(settings.state_dir), list[Task]()
    requests = map(RunValidator(settings).validate, _requests(given, tasks))
    begin = run, settings.run_name, stored_form(settings) | {"detached": True}
    with Ledger(folder) as ledger, RunLock(folder, run), StateUrl(settings) as state:
        plan = take_whole(ledger, requests, option_table(settings), begin)
        try:
            if settings.strict and warnings.shortfalls:
                raise RequestError(under_strict(warnings.shortfalls))
            if plan.options.has_prunes and (moved := EarlierMoves(plan).known_only_here(plan.run)):
                raise RequestError(
                    f"a move left {moved}, which only this folder's ledger knows, so serve might prune it",
                    _WITHOUT,
                )
            ledger.add_tasks(plan.run, tasks)
            _record(plan, settings, state)
        except BaseException:
            ledger.forget(plan.run)
            raise
        summary = replace(ledger.summary(plan.run), state="queued")
    return Result(**vars(summary), warnings=tuple(warnings.kept), _folder=folder)


def _requests(given: Input, tasks: list[Task]) -> Iterator[Request]:
    for arrival in given.arrivals:
        if isinstance(arrival, Task):
            tasks.append(arrival)
        elif not isinstance(arrival, Request):
            raise RequestError(f"{arrival.source}: {arrival.message}", "nothing was detached")
        elif arrival.save_as:
            raise RequestError(
                "save_as is a function that only this process has", f"{_WITHOUT}, or name each target"
            )
        else:
            _refuse_if_local(arrival.source)
            _refuse_if_local(arrival.target)
            yield arrival


def _refuse_if_local(url: str | None) -> None:
    if url and urls.is_local(url):
        raise RequestError(f"{url} is on this machine's disk, which `outhaul serve` cannot reach", _WITHOUT)


def _record(plan: Plan, settings: Settings, state: StateUrl) -> None:
    def freeze(draft: Draft) -> Spans:
        draft.freeze(plan.run.run)
        return {}

    record = record_of(plan, plan.ledger.status(plan.run), settings).headless("queued")
    chain = Chain(state, record, plan.ledger.folder)
    is_listed = False
    try:
        chain.save(freeze, 0, lambda: None)
        is_listed = True
        # If it seems to lose a race, that was with a try of its own whose reply was lost.
        state.write(record.changed(chain=chain.name, is_behind=False, is_detached=True))
        state.flag_open(record)
    except UnreachableError as error:
        with contextlib.suppress(OuthaulError):  # so that what was not handed over is not driven
            if is_listed and (written := state.read(record.run, CLEAR_UP_S)):
                cancel(state, written)
        raise UnreachableError(f"the run could not be recorded: {error.message}", error.hint) from error
