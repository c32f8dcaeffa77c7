"""`outhaul predict`."""

import json
import os
from typing import Any

import click

from outhaul.cli.command import Group
from outhaul.cli.commands.features import (
    STORES,
    Words,
    benchmarks_option,
    join_option,
    repeatable,
    sources_argument,
)
from outhaul.console.terminal import GREEN, say
from outhaul.settings.load import Flags, load_settings
from outhaul_core.errors import RequestError

DEFAULT_MODEL = "outhaul-model.json"

_targets = repeatable(
    "--target", metavar="FIELD", help="What to predict. By default realtime, peak_rss and write_bytes."
)
_features = repeatable(
    "--features", metavar="A,B", help="What to predict it from. By default they are chosen."
)


@click.group(cls=Group)
def predict() -> None:
    """Learn each process's runtime, memory and disk use from past tasks.

    Examples:
      outhaul predict evaluate trace.txt --target realtime --features n_reads,cpus
      outhaul predict train
      outhaul predict estimate --directives > resources.config
    """


@predict.command(settings=[*STORES, "as_json"])
@sources_argument()
@_targets
@_features
@click.option(
    "--model", "-o", metavar="PATH", default=DEFAULT_MODEL, help="Where to write it: a path or a URL."
)
@join_option
@benchmarks_option
def train(
    sources: Words, target: Words, features: Words, model: str, join: Words, benchmarks: Words, **flags: Any
) -> None:
    """Fit a model for each process, and save them in one file.

    Examples:
      outhaul predict train
      outhaul predict train tables/*.trace.txt --features n_reads -o align.json
    """
    from outhaul.cli.prediction_tables import print_model
    from outhaul.operations.predict import tasks_from
    from outhaul_telemetry.predict import training
    from outhaul_telemetry.predict.model import save_model

    settings = load_settings(Flags(flags))
    records = tasks_from(sources, join, benchmarks, settings)
    trained = training.train(records, _listed(target), _listed(features))
    save_model(trained, model, settings.connection)
    if settings.as_json:
        print(json.dumps({"model": model, "predictors": [each.outline() for each in trained.predictors]}))
    else:
        print_model(trained)
    say(model, "model:", GREEN)


@predict.command(settings=[*STORES, "as_json"])
@sources_argument()
@click.option("--target", metavar="FIELD", default="realtime", help="What to predict.")
@_features
@join_option
@benchmarks_option
def evaluate(
    sources: Words, target: str, features: Words, join: Words, benchmarks: Words, **flags: Any
) -> None:
    """Measure the error on tasks that the model has not seen, by 5-fold cross-validation.

    Examples:
      outhaul predict evaluate --target peak_rss
      outhaul predict evaluate trace.txt --features n_rows --join dataset=sets.csv
    """
    from outhaul.cli.prediction_tables import print_evaluation
    from outhaul.operations.predict import tasks_from
    from outhaul_telemetry.predict import training

    settings = load_settings(Flags(flags))
    records = tasks_from(sources, join, benchmarks, settings)
    evaluation = training.evaluate(records, target, _listed(features))
    if settings.as_json:
        print(json.dumps(evaluation.as_dict()))
    else:
        print_evaluation(evaluation)


@predict.command(settings=[*STORES, "as_json"])
@sources_argument(help="Tasks, past or to come. By default the last pipeline run, or with no model all.")
@click.option("--model", metavar="PATH", help=f"A saved model. By default, {DEFAULT_MODEL}.")
@_targets
@repeatable("--features", metavar="A,B", help="Use no saved model: learn from those tasks that have ended.")
@click.option("--outliers", is_flag=True, help="List only the tasks that fell outside their interval.")
@click.option(
    "--directives",
    is_flag=True,
    help="Print a Nextflow config with memory and time for each attempt. It needs no model.",
)
@join_option
@benchmarks_option
def estimate(
    sources: Words,
    model: str | None,
    target: Words,
    features: Words,
    outliers: bool,
    directives: bool,
    join: Words,
    benchmarks: Words,
    **flags: Any,
) -> None:
    """Estimate each task's needs with a 95% interval, or advise what each process should ask for.

    Examples:
      outhaul predict estimate next_samples.csv
      outhaul predict estimate nightly --outliers
      outhaul predict estimate --directives > resources.config
    """
    from outhaul.cli.prediction_tables import print_advice, print_estimates
    from outhaul.operations.predict import advise, model_for_advice, narrowed, tasks_from
    from outhaul_telemetry.predict import estimates, training
    from outhaul_telemetry.predict.model import load_model

    if model and features:
        raise RequestError("a saved model has its own features", "give --model or --features, not both")
    has_model = bool(model or features or os.path.exists(DEFAULT_MODEL))
    if not (has_model or directives):
        fix = "run `outhaul predict train`, or give --model; --directives needs no model"
        raise RequestError(f"there is no {DEFAULT_MODEL} here", fix)
    settings = load_settings(Flags(flags))
    records = tasks_from(sources, join, benchmarks, settings, latest_only=has_model)
    if features:
        chosen = training.train(records, _listed(target), _listed(features))
    elif has_model:
        chosen = narrowed(load_model(model or DEFAULT_MODEL, settings.connection), _listed(target))
    else:
        chosen = narrowed(model_for_advice(records), _listed(target))
    if not directives:
        estimates.check_processes(chosen, records)
    if directives and not settings.as_json:
        print_advice(advise(chosen, records, asked=True))
        return
    shown = [each for each in estimates.estimate(chosen, records) if each.flag or not outliers]
    if settings.as_json:
        advised = advise(chosen, records, asked=directives).as_dict()
        print(json.dumps({"estimates": [each._asdict() for each in shown], **advised}))
    else:
        print_estimates(shown)


def _listed(given: Words) -> list[str] | None:
    """A flag may be repeated, or hold several names."""
    return [name.strip() for names in given for name in names.split(",") if name.strip()] or None
