"""`outhaul wait`."""

import json
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import run_argument
from outhaul.console import terminal
from outhaul.settings.fields import WHERE_RUNS_ARE
from outhaul.settings.load import Flags


@click.command(cls=Command, settings=[*WHERE_RUNS_ARE, "as_json", "quiet"])
@run_argument()
def wait(run: str | None, **flags: Any) -> int:
    """Show a run's progress until it ends, and exit as it did.

    Ctrl-C stops the waiting, and leaves the run alone.

    Examples:
      outhaul wait
      outhaul wait nightly --state-url s3://work/outhaul/ --json
    """
    from outhaul.console.kept import lines_about, say_all
    from outhaul.console.progress import FRAME_S, StatusGauge, watch
    from outhaul.operations.waiting import Waiting
    from outhaul.operations.whereabouts import Whereabouts

    with Whereabouts(Flags(flags)) as where:
        waiting = Waiting(kept := where.find_to_wait(run))
        try:
            if waiting.goes_on(0) and not where.settings.quiet:
                watch(StatusGauge(waiting))
            while waiting.goes_on(FRAME_S):
                pass
        except KeyboardInterrupt:
            terminal.say(f"run {kept.id} is left as it is; `{kept.command('cancel', kept.id)}` stops it")
            raise
        status = waiting.status()
        lines = lines_about(kept, status)
        if where.settings.quiet and status.state == "succeeded":
            lines = (line for line in lines if line[0] == "warning")
        say_all(lines)
    if where.settings.as_json:
        terminal.print_lines([json.dumps(status.to_dict() | {"warnings": kept.warnings})])
    return status.exit_code or 0
