"""`outhaul features` and `outhaul predict`."""

import json
import os
import sys
from typing import Annotated

import typer

from outhaul.cli.commands.runs import opened
from outhaul.cli.flags import Given, with_flags
from outhaul.console.terminal import GREEN, printable, say
from outhaul.settings.load import load_settings
from outhaul_core.errors import RequestError
from outhaul_core.units import format_count, parse_duration

DEFAULT_MODEL = "outhaul-model.json"
_FLAGS = ["state_dir", "endpoint_url", "profile", "region"]

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="TABLE|RUN", help="Traces, CSV or TSV tables, or runs. By default, every pipeline run here."
    ),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD", help="What to predict. By default realtime, peak_rss and write_bytes."),
]
Features = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="What to predict it from. By default they are chosen.")
]
Joins = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=TABLE", help="Add a table's features, matched on a column. Repeatable."),
]
Benchmarks = Annotated[
    list[str] | None,
    typer.Option(metavar="TABLE", help="Add the figures of `outhaul features benchmark`, by node type."),
]

features = typer.Typer(
    help="""Add input and system features to tasks, and export training tables.

    Examples:
      outhaul features add --script ./count_reads.sh
      outhaul features benchmark >> nodes.tsv
      outhaul features export -o tables --benchmarks nodes.tsv
    """
)
predict = typer.Typer(
    help="""Learn each process's runtime, memory and disk use from past tasks.

    Examples:
      outhaul predict evaluate trace.txt --target realtime --features n_reads,cpus
      outhaul predict train
      outhaul predict estimate --directives > resources.config
    """
)


@features.command()
@with_flags(["state_dir"])
def add(
    script: Annotated[
        str, typer.Option(metavar="COMMAND", help="It gets a task's inputs as arguments, and prints CSV.")
    ],
    run: Annotated[
        str | None, typer.Argument(help="A run's id or name. By default, the last pipeline run.")
    ] = None,
    process: Annotated[str | None, typer.Option(metavar="NAME", help="Only this process's tasks.")] = None,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="How long it may take for a task.")] = "60s",
    *,
    given: Given,
) -> None:
    """Run a script for each task, and keep what it prints as the task's features.

    Examples:
      outhaul features add --script ./count_reads.sh
      outhaul features add rnaseq --script "python shape.py" --process ALIGN
    """
    from outhaul.operations.predict import store_script_features

    with opened(given) as (ledger, _):
        pipelines = [each for each in ledger.runs() if each.has_tasks]
        found = pipelines[-1] if pipelines and not run else ledger.find(run, prefer="ingest")
        count = store_script_features(ledger, found, script, process, parse_duration(timeout))
    if not count:
        raise RequestError(
            "the script gave no task a feature", "make it print a header and a row, and exit 0"
        )
    say(f"added to {format_count(count, 'task')} (run {found.run})", "features:", GREEN)


@features.command()
def benchmark(
    node_type: Annotated[
        str | None, typer.Option(metavar="NAME", help="What to call this machine. By default, its host name.")
    ] = None,
    duration: Annotated[str, typer.Option(metavar="TIME", help="How long to measure.")] = "3s",
    folder: Annotated[str, typer.Option(metavar="PATH", help="A folder on the disk to measure.")] = ".",
) -> None:
    """Measure this machine's CPU, memory and disk, and print a table for --benchmarks.

    Examples:
      outhaul features benchmark >> nodes.tsv
      outhaul features benchmark --node-type m6i.2xlarge --folder /scratch
    """
    from outhaul_telemetry.features.benchmark import benchmark, write_benchmark

    measured = benchmark(node_type, seconds=parse_duration(duration), folder=folder)
    write_benchmark(measured, sys.stdout)


@features.command()
@with_flags(_FLAGS)
def export(
    sources: Sources = None,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FOLDER", help="A path or a URL.")] = ".",
    pipeline: Annotated[str, typer.Option(metavar="NAME", help="Each file's name begins so.")] = "pipeline",
    join: Joins = None,
    benchmarks: Benchmarks = None,
    *,
    given: Given,
) -> None:
    """Write a training table for each process, in Tesseract's layout, and print where.

    Examples:
      outhaul features export -o tables --pipeline rnaseq
      outhaul features export monday tuesday --join sample=samples.csv --benchmarks nodes.tsv
    """
    from outhaul.operations.predict import tasks_from
    from outhaul_telemetry.features.tables import export_tables

    settings = load_settings(given)
    records = tasks_from(sources or (), join or (), benchmarks or (), settings)
    for location in export_tables(records, output, pipeline, settings.connection):
        print(printable(location))


@predict.command()
@with_flags([*_FLAGS, "as_json"])
def train(
    sources: Sources = None,
    target: Targets = None,
    features: Features = None,
    model: Annotated[
        str, typer.Option("--model", "-o", metavar="PATH", help="Where to write it: a path or a URL.")
    ] = DEFAULT_MODEL,
    join: Joins = None,
    benchmarks: Benchmarks = None,
    *,
    given: Given,
) -> None:
    """Fit a model for each process, and save them in one file.

    Examples:
      outhaul predict train
      outhaul predict train tables/*.trace.txt --target realtime --features n_reads --model align.json
    """
    from outhaul.cli.prediction_tables import print_model
    from outhaul.operations.predict import tasks_from
    from outhaul_telemetry.predict import training
    from outhaul_telemetry.predict.model import save_model

    settings = load_settings(given)
    records = tasks_from(sources or (), join or (), benchmarks or (), settings)
    trained = training.train(records, _listed(target), _listed(features))
    save_model(trained, model, settings.connection)
    if settings.as_json:
        print(json.dumps({"model": model, "predictors": [each.outline() for each in trained.predictors]}))
    else:
        print_model(trained)
    say(model, "model:", GREEN)


@predict.command()
@with_flags([*_FLAGS, "as_json"])
def evaluate(
    sources: Sources = None,
    target: Annotated[str, typer.Option(metavar="FIELD", help="What to predict.")] = "realtime",
    features: Features = None,
    join: Joins = None,
    benchmarks: Benchmarks = None,
    *,
    given: Given,
) -> None:
    """Measure the error on tasks that the model has not seen, by 5-fold cross-validation.

    Examples:
      outhaul predict evaluate --target peak_rss
      outhaul predict evaluate trace.txt --features n_rows,np --join dataset=sets.csv --json
    """
    from outhaul.cli.prediction_tables import print_evaluation
    from outhaul.operations.predict import tasks_from
    from outhaul_telemetry.predict import training

    settings = load_settings(given)
    records = tasks_from(sources or (), join or (), benchmarks or (), settings)
    evaluation = training.evaluate(records, target, _listed(features))
    if settings.as_json:
        print(json.dumps(evaluation.as_dict()))
    else:
        print_evaluation(evaluation)


@predict.command()
@with_flags([*_FLAGS, "as_json"])
def estimate(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TABLE|RUN", help="Tasks, past or to come. By default, the last pipeline run."
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="PATH", help=f"A saved model. By default, {DEFAULT_MODEL}.")
    ] = None,
    target: Targets = None,
    features: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Use no saved model: learn from those tasks that have ended."),
    ] = None,
    outliers: Annotated[
        bool, typer.Option("--outliers", help="List only the tasks that fell outside their interval.")
    ] = False,
    directives: Annotated[
        bool, typer.Option("--directives", help="Print a Nextflow config with time, memory and disk instead.")
    ] = False,
    join: Joins = None,
    benchmarks: Benchmarks = None,
    *,
    given: Given,
) -> None:
    """Estimate each task's needs with a 95% interval, and flag those that fell outside it.

    Examples:
      outhaul predict estimate next_samples.csv
      outhaul predict estimate nightly --outliers
      outhaul predict estimate --model align.json --directives > resources.config
    """
    from outhaul.cli.prediction_tables import print_estimates
    from outhaul.operations.predict import narrowed, tasks_from
    from outhaul_telemetry.predict import estimates, training
    from outhaul_telemetry.predict.model import load_model

    if model and features:
        raise RequestError("a saved model has its own features", "give --model or --features, not both")
    if not (model or features or os.path.exists(DEFAULT_MODEL)):
        raise RequestError(
            f"there is no {DEFAULT_MODEL} here", "run `outhaul predict train`, or give --model"
        )
    settings = load_settings(given)
    records = tasks_from(sources or (), join or (), benchmarks or (), settings, latest_only=True)
    if features:
        chosen = training.train(records, _listed(target), _listed(features))
    else:
        chosen = narrowed(load_model(model or DEFAULT_MODEL, settings.connection), _listed(target))
    found = estimates.estimate(chosen, records)
    shown, config = [each for each in found if each.flag or not outliers], estimates.directives(found)
    if settings.as_json:
        print(json.dumps({"estimates": [each._asdict() for each in shown], "directives": config}))
    elif not directives:
        print_estimates(shown)
    elif config:
        sys.stdout.write(config)
    else:
        raise RequestError("no estimate gives a directive", "train on realtime, peak_rss or write_bytes")


def _listed(given: list[str] | None) -> list[str] | None:
    """A flag may be repeated, or hold several names."""
    return [name.strip() for names in given or () for name in names.split(",") if name.strip()] or None
