"""Which run a resume takes up, and with what settings."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from outhaul.run.advice import Standing
from outhaul.run.inputs import refuse_unsigned_moves
from outhaul.run.start import Run, worker_config
from outhaul.settings.fields import INPUT, Settings
from outhaul.settings.load import field_of, load_settings
from outhaul_core.errors import RequestError, Warnings, warn
from outhaul_core.request import FileOptions
from outhaul_publisher.ledger.database import state_folder
from outhaul_publisher.ledger.history import LaterRuns
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow

if TYPE_CHECKING:
    from outhaul.state.lease import Lease
    from outhaul.state.record import Record


def start_again(wanted: str | None, given: Mapping[str, Any], warnings: Warnings) -> Run:
    """`given` override the run's own settings. Those that a resume could only ignore are refused."""
    first = load_settings(given)
    if first.dry_run:
        raise RequestError("resume has no dry run", "turn dry_run off; `outhaul status` shows what is left")
    if given.get("detach"):
        raise RequestError("resume drives the run itself, and cannot detach it", "leave that out")
    for key, value in given.items():
        if value is not None and field_of(key) in (*INPUT, *FileOptions.model_fields):
            raise RequestError(f"a run's {key} cannot be changed by resume", "publish again with it")
    folder = state_folder(first.state_dir)
    seen = _fetch(first, wanted, folder) if first.state_url else None
    wanted = seen.run if seen else wanted
    with Ledger.existing(folder) as ledger:
        run = ledger.find(wanted, prefer="publish undo") if wanted else _the_unfinished_run(ledger, given)
        if run.undoes:
            from outhaul.run.undo import UndoRun, settings_for

            return UndoRun(settings_for(run, given), warnings, run.run).resume()
        run = ledger.find_publish(run.run, "resume")
        options = list(ledger.options(run).values())
        if later := ledger.overtaken_by(run):
            raise RequestError(
                f"run {run.run} is not resumed, since run {later} has published to its targets since",
                "run the pipeline again with -resume, which also makes up for what this run left",
            )
    settings = _settings_of(run, given)
    refuse_unsigned_moves(settings, options)
    if settings.state_url and not first.state_url:  # another machine may have gone on with it since
        seen = _fetch(settings, run.run, folder)
    if run.is_detached and not seen:  # this ledger has only its requests, and would do them all again
        raise RequestError(
            f"run {run.run} was detached to {run.settings['state_url']}, and is no longer there",
            "publish again, if it is still wanted",
        )
    return Run(settings, warnings, run.run, _lease_after(seen, settings, folder) if seen else None).resume()


def _fetch(settings: Settings, wanted: str | None, folder: Path) -> "Record | None":
    from outhaul.run.fetch import fetch

    return fetch(settings, wanted, folder)


def _lease_after(seen: "Record", settings: Settings, folder: Path) -> "Lease":
    from outhaul.state.lease import Lease
    from outhaul.state.url import StateUrl

    return Lease(StateUrl(settings), seen.run, folder, seen.changed(deaths=0))


def _the_unfinished_run(ledger: Ledger, given: Mapping[str, Any]) -> RunRow:
    undone = {run.undoes for run in ledger.runs()}
    runs = [run for run in ledger.runs() if run.kind != "ingest" and run.run not in undone]
    failed = [run for run in runs if run.state in ("failed", "interrupted") and not ledger.overtaken_by(run)]
    detached = [run for run in failed if run.is_detached]
    local = [run for run in failed if not run.is_detached]
    later_runs = LaterRuns(ledger, local[0]) if local else None
    stopped = [Standing.of(ledger, run, later_runs) for run in local]
    unfinished = [each.run for each in stopped if each.is_unfinished] + _stopped_among(detached, given)
    if len(unfinished) > 1:
        listed = ", ".join(f"{run.run} ({run.name or run.state})" for run in unfinished[-10:])
        raise RequestError(f"{len(unfinished)} runs are unfinished: {listed}", "name one: outhaul resume RUN")
    if unfinished:
        return unfinished[0]
    # With none, the latest is gone through again: it may have sources left to delete, or still be running.
    latest = (runs or [ledger.find_publish(None, "resume")])[-1]
    if passed_over := [each for each in stopped if each.run.id != latest.id and not each.is_made_up_for]:
        run = passed_over[-1].run
        warn(f"run {run.run} did not succeed, and is resumed only by name; see `outhaul status {run.run}`")
    return latest


def _stopped_among(detached: list[RunRow], given: Mapping[str, Any]) -> list[RunRow]:
    """By their records. One that is open is left to `serve`."""
    from outhaul.state.url import StateUrl

    stopped = set[str]()
    for _, alike in itertools.groupby(
        detached, lambda run: (run.settings["state_url"], run.settings["stores"])
    ):
        runs = list(alike)
        with StateUrl(load_settings(given, runs[0].settings)) as state:
            records = state.newest_first(dict.fromkeys(run.run for run in runs))
            stopped |= {each.run for each in records if each.is_unfinished and not each.is_open}
    return [run for run in detached if run.run in stopped]


def _settings_of(run: RunRow, given: Mapping[str, Any]) -> Settings:
    stored = dict(run.settings)
    if given.get("broker") is not None and load_settings({"broker": given["broker"]}).broker is None:
        stored |= {"fleet": None, "workers": None}
    settings = load_settings(given, stored)
    if (broker := stored.get("broker_address")) and not (
        settings.broker or settings.broker_secret or given.get("broker")
    ):
        raise RequestError(
            f"the run used the broker {broker}, whose password was not kept",
            "set OUTHAUL_BROKER again, or finish on this machine with --broker none",
        )
    if list(worker_config(settings).identities) != stored["stores"]:
        raise RequestError(
            f"run {run.run} was planned against {' and '.join(filter(None, stored['stores']))}",
            "resume it there, or publish anew",
        )
    return settings
