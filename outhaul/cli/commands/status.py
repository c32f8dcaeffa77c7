"""`outhaul status`."""

import json
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.commands.runs import json_of
from outhaul.cli.ledger import opened, run_argument
from outhaul.console.terminal import printable


@click.command(cls=Command, settings=["state_dir", "as_json"])
@run_argument()
def status(run: str | None, **flags: Any) -> None:
    """Show how far a run has got, live or finished.

    Examples:
      outhaul status
      outhaul status nightly --json
    """
    from outhaul.console.failures import next_step, unfinished_files
    from outhaul.console.run import counts_in, tasks_in

    with opened(flags) as (ledger, settings):
        found = ledger.find(run)
        if settings.as_json:
            return print(json.dumps(json_of(ledger, found)))
        if found.kind == "ingest":
            return print(f"ingested: {tasks_in(ledger.task_counts(found))} (run {found.run})")
        summary = ledger.summary(found)
        lines = [f"{summary.state}: {counts_in(ledger, summary)} (run {summary.run})"]
        lines += unfinished_files(ledger, summary, settings)
        step = next_step(ledger, summary, settings)
    if summary.error:
        lines.append(f"error: {summary.error}")
    if step:
        lines.append(f"next: {step}")
    return print("\n".join(map(printable, lines)))
