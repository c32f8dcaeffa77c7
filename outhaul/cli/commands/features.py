"""`outhaul features`."""

import sys
from functools import partial
from typing import Any

import click

from outhaul.cli.command import Group
from outhaul.cli.ledger import opened, run_argument
from outhaul.console.terminal import GREEN, printable, say
from outhaul.settings.load import Flags, load_settings
from outhaul_core.errors import RequestError
from outhaul_core.units import format_count, parse_duration

STORES = "state_dir", "endpoint_url", "profile", "region"

Words = tuple[str, ...]

sources_argument = partial(
    click.argument,
    "sources",
    nargs=-1,
    metavar="[TABLE|RUN]...",
    help="Traces, CSV or TSV tables, or runs. By default, every pipeline run here.",
)
repeatable = partial(click.option, multiple=True)
join_option = repeatable(
    "--join", metavar="COLUMN=TABLE", help="Add a table's features, matched on a column. Repeatable."
)
benchmarks_option = repeatable(
    "--benchmarks", metavar="TABLE", help="Add the figures of `outhaul features benchmark`, by node type."
)


@click.group(cls=Group)
def features() -> None:
    """Add input and system features to tasks, and export training tables.

    Examples:
      outhaul features add --script ./count_reads.sh
      outhaul features benchmark >> nodes.tsv
      outhaul features export -o tables --benchmarks nodes.tsv
    """


@features.command(settings=["state_dir"])
@run_argument(help="A run's id or name. By default, the last pipeline run.")
@click.option(
    "--script", metavar="COMMAND", required=True, help="It gets a task's inputs as arguments, and prints CSV."
)
@click.option("--process", metavar="NAME", help="Only this process's tasks.")
@click.option("--timeout", metavar="TIME", default="60s", help="How long it may take for a task.")
def add(run: str | None, script: str, process: str | None, timeout: str, **flags: Any) -> None:
    """Run a script for each task, and keep what it prints as the task's features.

    Examples:
      outhaul features add --script ./count_reads.sh
      outhaul features add rnaseq --script "python shape.py" --process ALIGN
    """
    from outhaul.operations.predict import store_script_features

    with opened(flags) as (ledger, _):
        pipelines = [each for each in ledger.runs() if each.has_tasks]
        found = pipelines[-1] if pipelines and not run else ledger.find(run, prefer="ingest")
        count = store_script_features(ledger, found, script, process, parse_duration(timeout))
    if not count:
        raise RequestError(
            "the script gave no task a feature", "make it print a header and a row, and exit 0"
        )
    say(f"added to {format_count(count, 'task')} (run {found.run})", "features:", GREEN)


@features.command()
@click.option("--node-type", metavar="NAME", help="What to call this machine. By default, its host name.")
@click.option("--duration", metavar="TIME", default="3s", help="How long to measure.")
@click.option("--folder", metavar="PATH", default=".", help="A folder on the disk to measure.")
def benchmark(node_type: str | None, duration: str, folder: str) -> None:
    """Measure this machine's CPU, memory and disk, and print a table for --benchmarks.

    Examples:
      outhaul features benchmark >> nodes.tsv
      outhaul features benchmark --node-type m6i.2xlarge --folder /scratch
    """
    from outhaul_telemetry.features.benchmark import benchmark, write_benchmark

    measured = benchmark(node_type, seconds=parse_duration(duration), folder=folder)
    write_benchmark(measured, sys.stdout)


@features.command(settings=STORES)
@sources_argument()
@click.option("--output", "-o", metavar="FOLDER", default=".", help="A path or a URL.")
@click.option("--pipeline", metavar="NAME", default="pipeline", help="Each file's name begins so.")
@join_option
@benchmarks_option
def export(sources: Words, output: str, pipeline: str, join: Words, benchmarks: Words, **flags: Any) -> None:
    """Write a training table for each process, in Tesseract's layout, and print where.

    Examples:
      outhaul features export -o tables --pipeline rnaseq
      outhaul features export monday tuesday --join sample=samples.csv
    """
    from outhaul.operations.predict import tasks_from
    from outhaul_telemetry.features.tables import export_tables

    settings = load_settings(Flags(flags))
    records = tasks_from(sources, join, benchmarks, settings)
    for location in export_tables(records, output, pipeline, settings.connection):
        print(printable(location))
