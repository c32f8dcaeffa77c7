"""`outhaul dag`."""

import sys
from typing import Any

import click

from outhaul.cli.command import Command
from outhaul.cli.ledger import opened_run, run_argument
from outhaul.settings.fields import WHERE_RUNS_ARE


@click.command(cls=Command, settings=WHERE_RUNS_ARE)
@run_argument()
@click.option(
    "--format", type=click.Choice(["mermaid", "dot", "json"]), default="mermaid", help="How to print it."
)
def dag(run: str | None, format: str, **flags: Any) -> None:
    """Print a run's graph: inputs, tasks, copy jobs and published files.

    Examples:
      outhaul dag > run.mmd
      outhaul dag nightly --format dot | dot -Tsvg > nightly.svg
    """
    from outhaul.operations.provenance import graph_of
    from outhaul_telemetry.dag.formats import to_dot, to_json, to_mermaid

    with opened_run(run, flags) as (ledger, found, _):
        graph = graph_of(ledger, found)
    sys.stdout.write({"mermaid": to_mermaid, "dot": to_dot, "json": to_json}[format](graph))
