"""What happened, and where a file came from: `report`, `dag` and `why`."""

import sys
from typing import Annotated, Literal

import typer

from outhaul.cli.commands.runs import Run, opened
from outhaul.cli.flags import Given, with_flags
from outhaul.console import terminal


@with_flags(["state_dir", "endpoint_url", "profile", "region"])
def report(
    run: Run = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="Where to write the page: a path or a URL.")
    ] = "outhaul-report.html",
    *,
    given: Given,
) -> None:
    """Write one HTML page about a run, which works offline.

    The tasks that made its files are on it too, if `outhaul nextflow` ran them or `ingest` has read them.

    Examples:
      outhaul report -o report.html
      outhaul report nightly -o s3://results/reports/nightly.html
    """
    from outhaul.operations.provenance import write_report_of

    with opened(given) as (ledger, settings):
        found = ledger.find(run)
        write_report_of(ledger, found, output, settings.connection)
    terminal.say(f"{output} (run {found.run})", "report:", terminal.GREEN)


@with_flags(["state_dir"])
def dag(
    run: Run = None,
    format: Annotated[Literal["mermaid", "dot", "json"], typer.Option(help="How to print it.")] = "mermaid",
    *,
    given: Given,
) -> None:
    """Print the graph of a run: inputs, tasks, copy jobs and published files.

    Examples:
      outhaul dag > run.mmd
      outhaul dag nightly --format dot | dot -Tsvg > nightly.svg
    """
    from outhaul.operations.provenance import graph_of
    from outhaul_telemetry.dag import to_dot, to_json, to_mermaid

    with opened(given) as (ledger, _):
        graph = graph_of(ledger, ledger.find(run))
    sys.stdout.write({"mermaid": to_mermaid, "dot": to_dot, "json": to_json}[format](graph))


@with_flags(["state_dir", "as_json"])
def why(
    url: Annotated[str, typer.Argument(help="A published file.", show_default=False)], *, given: Given
) -> None:
    """Show which copy, task and inputs a published file comes from.

    It looks through every run in this folder. It knows the tasks of `outhaul nextflow` and `ingest`.

    Examples:
      outhaul why s3://results/bams/s1.bam
      outhaul why results/multiqc_report.html --json
    """
    from outhaul.operations.provenance import origins_of
    from outhaul_telemetry.dag.why import to_json, to_text

    with opened(given) as (ledger, settings):
        sys.stdout.write((to_json if settings.as_json else to_text)(origins_of(ledger, url)))
