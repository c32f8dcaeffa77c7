"""`outhaul undo`."""

import os
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened, run_argument
from outhaul.console import terminal
from outhaul.settings.fields import CONNECTING
from outhaul.settings.load import Flags
from outhaul_core.errors import RequestError, Warnings, warnings_to

_SETTINGS = ["dry_run", "state_dir", "as_json", "quiet", "max_rate", "stall_timeout", *CONNECTING]


@click.command(cls=Command, settings=_SETTINGS)
@run_argument(help="An id or a name. By default, the latest publish.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Needed where there is no terminal.")
def undo(run: str | None, yes: bool, **flags: Any) -> int:
    """Take a run back, on a versioned bucket.

    It brings back what the run replaced or pruned, and removes what it added. What was written since is left
    alone, and no version is deleted.

    Examples:
      outhaul undo --dry-run
      outhaul undo nightly --yes
    """
    from outhaul.console.run import see_through
    from outhaul.console.undo import confirm, show_dry_run
    from outhaul.run.undo import propose

    with warnings_to(warnings := Warnings(terminal.warn)):
        with opened(flags) as (ledger, settings):
            if not (yes or settings.dry_run or (os.isatty(0) and os.isatty(2))):
                raise RequestError(
                    "there is no terminal to ask at", "see what it would do with --dry-run, and pass --yes"
                )
            proposal = propose(ledger, run, Flags(flags))
            if settings.dry_run:
                return show_dry_run(proposal)
            if not yes:
                confirm(proposal)
            started = proposal.start(warnings)
        return see_through(started)
