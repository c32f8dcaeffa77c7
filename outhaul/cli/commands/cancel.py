"""`outhaul cancel`."""

import json
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import run_argument
from outhaul.console import terminal
from outhaul.settings.fields import WHERE_RUNS_ARE
from outhaul.settings.load import Flags


@click.command(cls=Command, settings=[*WHERE_RUNS_ARE, "as_json", "quiet"])
@run_argument(required=True, help="A run's id or name.")
def cancel(run: str, **flags: Any) -> None:
    """Stop a run, wherever its head is.

    It returns once the run has stopped. What was copied stays. `serve` leaves the run alone from then on,
    and `resume` goes on with it.

    Examples:
      outhaul cancel nightly
      outhaul cancel nightly --state-url s3://work/outhaul/
    """
    from outhaul.console.kept import lines_about, say_all
    from outhaul.operations.whereabouts import Whereabouts

    with Whereabouts(Flags(flags)) as where:
        kept = where.find_to_cancel(run)
        had_ended = kept.status().exit_code is not None
        kept.cancel()
        status = kept.status()
        if had_ended or status.state != "interrupted":
            terminal.warn(f"run {kept.id} had already ended, so nothing was cancelled")
        if not where.settings.quiet:
            say_all(lines_about(kept, status))
    if where.settings.as_json:
        terminal.print_lines([json.dumps(status.to_dict())])
