"""`outhaul runs`."""

import contextlib
import json
from typing import TYPE_CHECKING, Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened
from outhaul.console import terminal
from outhaul.settings.load import Flags, load_settings
from outhaul_core.units import format_duration, format_size

if TYPE_CHECKING:
    from outhaul_publisher.ledger.ledger import Ledger
    from outhaul_publisher.ledger.rows import RunRow


@click.command(cls=Command, settings=["state_dir", "as_json"])
def runs(**flags: Any) -> None:
    """List the runs kept in this folder, oldest first.

    Examples:
      outhaul runs
      outhaul runs --json
    """
    from outhaul_publisher.ledger.ledger import NoRuns

    as_json = load_settings(Flags(flags)).as_json
    rows: list[Any] = []
    with contextlib.suppress(NoRuns), opened(flags) as (ledger, _):
        rows = [(json_of if as_json else _cells)(ledger, run) for run in ledger.runs()]
    if as_json:
        return print(json.dumps(rows))
    if not rows:
        return terminal.say("there are no runs here yet")
    titles = "RUN", "STATE", "COPIED", "SKIPPED", "FAILED", "SIZE", "TIME", "NAME"
    return terminal.print_table(titles, "<<>>>>><", rows)


def json_of(ledger: "Ledger", run: "RunRow") -> dict[str, Any]:
    summary = vars(ledger.summary(run))
    if run.kind != "ingest":
        return summary
    statuses = ledger.task_counts(run)
    return summary | {"tasks": sum(statuses.values()), "statuses": statuses}


def _cells(ledger: "Ledger", run: "RunRow") -> tuple[str, ...]:
    from outhaul.console.run import tasks_in

    name = run.name or ""
    if run.kind == "ingest":
        name = f"{name} ({tasks_in(ledger.task_counts(run))})".strip()
        return run.run, "ingested", "-", "-", "-", "-", "-", name
    each = ledger.summary(run)
    counts = (f"{count:,}" for count in (each.copied, each.skipped, each.failed))
    return run.run, run.state, *counts, format_size(each.bytes), format_duration(each.seconds * 1000), name
