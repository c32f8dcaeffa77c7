"""`outhaul trace`."""

import sys
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened_run, run_argument
from outhaul.settings.fields import WHERE_RUNS_ARE


@click.command(cls=Command, settings=WHERE_RUNS_ARE)
@run_argument()
@click.option(
    "--format",
    type=click.Choice(["tsv", "jsonl"]),
    default="tsv",
    help="Nextflow's trace file, or JSON Lines.",
)
@click.option("--fields", metavar="A,B", help="Nextflow's trace fields to print.")
@click.option("--raw", is_flag=True, help="Milliseconds and bytes, not 1.2s and 5 MB.")
def trace(run: str | None, format: str, fields: str | None, raw: bool, **flags: Any) -> None:
    """Print a row for each job attempt, and each task of a pipeline.

    Examples:
      outhaul trace
      outhaul trace --fields name,status,realtime,peak_rss --raw
      outhaul trace --format jsonl
    """
    from outhaul_telemetry.nextflow.tracefile.writing import write_jsonl, write_trace

    with opened_run(run, flags) as (ledger, found, _):
        records = ledger.trace(found)
        if format == "jsonl":
            write_jsonl(records, sys.stdout, fields)
        else:
            write_trace(records, sys.stdout, fields, raw)
