"""`outhaul report`."""

from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened_run, run_argument
from outhaul.console import terminal
from outhaul.settings.fields import WHERE_RUNS_ARE


@click.command(cls=Command, settings=WHERE_RUNS_ARE)
@run_argument()
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    default="outhaul-report.html",
    help="Where to write the page: a path or a URL.",
)
def report(run: str | None, output: str, **flags: Any) -> None:
    """Write one HTML page about a run, which works offline.

    The tasks that made its files are on it too, if `outhaul nextflow` ran them or `ingest` has read them.

    Examples:
      outhaul report -o report.html
      outhaul report nightly -o s3://results/reports/nightly.html
    """
    from outhaul.operations.provenance import write_report_of

    with opened_run(run, flags) as (ledger, found, kept):
        write_report_of(ledger, found, output, kept.settings.connection, kept.state_url)
    terminal.say(f"{output} (run {found.run})", "report:", terminal.GREEN)
