"""`outhaul why`."""

import sys
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.settings.fields import WHERE_RUNS_ARE
from outhaul.settings.load import Flags


@click.command(cls=Command, settings=[*WHERE_RUNS_ARE, "as_json"])
@click.argument("url", help="A published file.")
def why(url: str, **flags: Any) -> None:
    """Show which copy, task and inputs a published file comes from.

    It looks through every run in this folder, and knows the tasks of `outhaul nextflow` and `ingest`. Of the
    newest 1,000 runs at a state URL, it opens up to 20 whose targets may hold the file.

    Examples:
      outhaul why s3://results/bams/s1.bam
      outhaul why results/multiqc_report.html --json
    """
    from outhaul.operations.origins import origins_of
    from outhaul.operations.whereabouts import Whereabouts
    from outhaul_telemetry.dag.why import to_json, to_text

    with Whereabouts(Flags(flags)) as where:
        sys.stdout.write((to_json if where.settings.as_json else to_text)(origins_of(where, url)))
