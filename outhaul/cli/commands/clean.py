"""`outhaul clean`."""

import time
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.settings.fields import WHERE_RUNS_ARE, fields_under
from outhaul.settings.load import Flags
from outhaul_core.units import parse_duration


@click.command(cls=Command, settings=[*WHERE_RUNS_ARE, "dry_run", *fields_under("Connection")])
@click.option("--before", metavar="AGE", required=True, help="Forget runs that began longer ago than this.")
def clean(before: str, **flags: Any) -> None:
    """Forget old runs, and abort any uploads that they left open.

    Published files are not touched. A run that is queued or being driven is kept. The runs at a state URL
    are cleaned only if --state-url itself is given.

    Examples:
      outhaul clean --before 30d
      outhaul clean --before 12h --state-url s3://work/outhaul/ --dry-run
    """
    from outhaul.operations.whereabouts import Whereabouts

    before_s = time.time() - parse_duration(before)
    with Whereabouts(Flags(flags)) as where:
        if where.is_url_given:
            from outhaul.operations.clean_stored import clean_stored as forget_old
        else:
            from outhaul.operations.clean import clean_local as forget_old
        for run in forget_old(where, before_s):
            print(run)
