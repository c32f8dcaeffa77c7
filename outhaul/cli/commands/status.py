"""`outhaul status`."""

import json
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.commands.runs import json_of
from outhaul.cli.ledger import run_argument
from outhaul.console.terminal import printable
from outhaul.settings.fields import WHERE_RUNS_ARE
from outhaul.settings.load import Flags


@click.command(cls=Command, settings=[*WHERE_RUNS_ARE, "as_json"])
@run_argument()
def status(run: str | None, **flags: Any) -> None:
    """Show how far a run has got, live or finished.

    Examples:
      outhaul status
      outhaul status nightly --state-url s3://work/outhaul/ --json
    """
    from outhaul.console.kept import lines_about
    from outhaul.console.run import tasks_in
    from outhaul.operations.kept import LocalRun
    from outhaul.operations.whereabouts import Whereabouts

    with Whereabouts(Flags(flags)) as where:
        kept, as_json = where.find(run), where.settings.as_json
        if isinstance(kept, LocalRun):
            with kept.opened() as ledger:
                if (row := ledger.find(kept.id)).kind == "ingest":
                    tasks = f"ingested: {tasks_in(ledger.task_counts(row))} (run {row.run})"
                    return print(json.dumps(json_of(ledger, row)) if as_json else tasks)
        if as_json:
            return print(json.dumps(kept.counted().to_dict()))
        lines = [f"{label}: {text}" if label else text for label, text in lines_about(kept, kept.counted())]
    return print("\n".join(map(printable, lines)))
