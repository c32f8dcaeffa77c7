"""`outhaul resume`."""

import logging
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import run_argument
from outhaul.console import terminal
from outhaul.settings.fields import fields_of
from outhaul.settings.load import Flags, load_settings
from outhaul_core.errors import Warnings, warnings_to


@click.command(cls=Command, settings=fields_of("resume"))
@run_argument(help="An id or a name. By default, the one unfinished run.")
def resume(run: str | None, **flags: Any) -> int:
    """Finish an interrupted run, and try its failed files again.

    The run keeps its settings, but for those given here.

    Examples:
      outhaul resume
      outhaul resume nightly --broker none
      outhaul resume nightly --state-url s3://work/outhaul/
    """
    from outhaul.console.run import see_through
    from outhaul.run.resume import start_again

    given = Flags(flags)
    with warnings_to(warnings := Warnings(terminal.warn)):
        terminal.log_to_stderr(logging.INFO if load_settings(given).verbose else logging.ERROR)
        return see_through(start_again(run, given, warnings))
