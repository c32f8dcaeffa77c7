"""Which run an undo takes back, and starting one, or going on with one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from outhaul.run.fetch import fetch
from outhaul.run.start import (
    Run,
    option_table,
    placement_of,
    rules_of,
    start_thread,
    stored_form,
    terms_of,
    with_stores,
    worker_config,
)
from outhaul.settings.fields import CONNECTING, Settings, fields_under
from outhaul.settings.load import load_settings
from outhaul.state.record import Record
from outhaul.state.url import StateUrl
from outhaul_core.errors import RequestError, Warnings
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import RunRow
from outhaul_publisher.ledger.undoing import Steps, is_unfinished
from outhaul_publisher.undo.head import UndoHead
from outhaul_publisher.undo.survey import survey

_INHERITED = {
    *CONNECTING,
    *{*fields_under("Failures")} - {"fail_on_error", "strict"},
    *("state_dir", "max_rate", "acl", "engine", "as_json", "quiet"),
}


class UndoRun(Run):
    def resume(self, inbox: Inbox | None = None) -> Self:
        settings, stores = self.settings, self._stores
        with self._opening() as ledger:
            plan = Plan(ledger, ledger.find(self.id), self._options)
            plan.reopen(retries_files=False)
            placement = placement_of(settings, self.id, stores, self._waiting_on_cpu)
            self.head = UndoHead(
                plan, stores, rules_of(settings, stores), terms_of(settings, self.id), placement
            )
            start_thread("head", self._drive)
        return self


@dataclass(frozen=True)
class Proposal:
    """What an undo would do."""

    undone: RunRow
    settings: Settings
    steps: Steps
    begun: RunRow | None  # an undo of that run which is still to be finished
    record: Record | None = None  # at the run's state URL, where it has no head

    def start(self, warnings: Warnings) -> Run:
        if self.record and self.record.is_open:
            _keep_from_serve(self.record, _with_state_url(self.settings, self.undone))
        run = UndoRun(self.settings, warnings, self.begun.run if self.begun else None)
        if not self.begun:
            self.steps.begin(run.id, self.undone, stored_form(self.settings), option_table(self.settings))
        return run.resume()


def propose(ledger: Ledger, wanted: str | None, given: Mapping[str, Any]) -> Proposal:
    """Raises for a run that cannot be undone. Nothing is written."""
    run = ledger.find_publish(wanted, "undo", even_undone=True)
    undo = ledger.undo_of(run)
    for each in run, undo:
        if each and each.state == "running":
            raise RequestError(f"run {each.run} is still running", "wait for it or stop it, and undo again")
    if undo and is_unfinished(ledger, undo):
        return Proposal(run, settings_for(undo, given), Steps(ledger, run.run, undo), undo)
    settings, record = settings_for(run, given), None
    if run.settings.get("state_url") and not run.is_finished and not undo:  # another head may have gone on
        record = fetch(_with_state_url(settings, run), run.run, ledger.folder)
        if (run := ledger.find(run.run)).is_detached and not record:
            raise RequestError(
                f"run {run.run} is no longer at its state URL", "publish the right files again"
            )
    steps = with_stores(settings, lambda stores: survey(ledger, run, stores))
    return Proposal(run, settings, steps, None, record)


def _with_state_url(settings: Settings, run: RunRow) -> Settings:
    return settings.model_copy(update={"state_url": run.settings["state_url"]})


def _keep_from_serve(record: Record, settings: Settings) -> None:
    with StateUrl(settings) as state:
        if not state.write(record.stopped()):
            raise RequestError(f"run {record.run} has been taken up just now", "cancel it, and undo again")


def settings_for(run: RunRow, given: Mapping[str, Any]) -> Settings:
    """The run's way to its stores. An undo has no workers, and writes no receipt or marker of its own."""
    stored = {field: value for field, value in run.settings.items() if field in _INHERITED}
    values = load_settings(given, stored).model_dump(include=_INHERITED, exclude_unset=True)
    settings = Settings.model_validate(
        values | {"engine": "boto3" if values.get("engine") == "boto3" else "auto"}
    )
    if list(worker_config(settings).identities) != run.settings["stores"]:
        raise RequestError(
            f"run {run.run} was planned against {' and '.join(filter(None, run.settings['stores']))}",
            "undo it there",
        )
    return settings
