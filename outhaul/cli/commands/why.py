"""`outhaul why`."""

import sys
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened


@click.command(cls=Command, settings=["state_dir", "as_json"])
@click.argument("url", help="A published file.")
def why(url: str, **flags: Any) -> None:
    """Show which copy, task and inputs a published file comes from.

    It looks through every run in this folder. It knows the tasks of `outhaul nextflow` and `ingest`.

    Examples:
      outhaul why s3://results/bams/s1.bam
      outhaul why results/multiqc_report.html --json
    """
    from outhaul.operations.provenance import origins_of
    from outhaul_telemetry.dag.why import to_json, to_text

    with opened(flags) as (ledger, settings):
        sys.stdout.write((to_json if settings.as_json else to_text)(origins_of(ledger, url)))
