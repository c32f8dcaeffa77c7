"""Models, scores, estimates and advice, laid out for a person."""

import sys
from collections.abc import Iterable

from outhaul.console.terminal import is_terminal, print_table, say
from outhaul.operations.predict import Advised
from outhaul_core.errors import RequestError
from outhaul_core.units import format_duration, format_size
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS, Kind
from outhaul_telemetry.predict.estimates import Estimate
from outhaul_telemetry.predict.model import Model
from outhaul_telemetry.predict.training import Evaluation


def print_model(model: Model) -> None:
    rows = [
        (
            each.process,
            each.target,
            f"{each.rows:,}",
            each.formula.kind,
            ", ".join(feature.name for feature in each.inputs) or "-",
        )
        for each in model.predictors
    ]
    print_table(("PROCESS", "TARGET", "TASKS", "MODEL", "FEATURES"), "<<><<", rows)


def print_evaluation(evaluation: Evaluation) -> None:
    scores = [*evaluation.processes.items()]
    scores += [("(all)", evaluation.overall)] if len(scores) > 1 else []
    rows = [
        (
            process,
            evaluation.target,
            f"{score.rows:,}",
            _percent(score.mape),
            _percent(score.median_ape),
            _percent(100 * score.coverage),
            ", ".join(score.features) or "-",
        )
        for process, score in scores
    ]
    titles = "PROCESS", "TARGET", "TASKS", "MEAN ERROR", "MEDIAN ERROR", "IN INTERVAL", "FEATURES"
    print_table(titles, "<<>>>><", rows)


def print_estimates(estimates: Iterable[Estimate]) -> None:
    rows = [
        (
            each.name or each.process,
            each.target,
            *(_amount(each.target, value) for value in (each.estimate, each.low, each.high, each.actual)),
            "; ".join(filter(None, [each.flag, *each.doubts])),
        )
        for each in estimates
    ]
    print_table(("TASK", "TARGET", "ESTIMATE", "LOW", "HIGH", "ACTUAL", "NOTE"), "<<>>>><", rows)


def print_advice(advised: Advised) -> None:
    if not advised.advice:
        raise RequestError("no estimate gives a directive", "train on realtime, peak_rss or write_bytes")
    sys.stdout.write(advised.config)
    # The config opens with the same lines, which a terminal has then shown already.
    if advised.savings and not is_terminal(sys.stdout):
        for line in advised.savings.lines():
            say(line)


def _amount(target: str, value: float | None) -> str:
    if value is None:
        return "-"
    if COLUMNS.get(target) is Kind.TIME:
        return format_duration(round(value))
    return format_size(round(value)) if COLUMNS.get(target) is Kind.SIZE else f"{value:.4g}"


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}%"
