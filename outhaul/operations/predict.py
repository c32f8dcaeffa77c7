"""What features and predictions start from: the tasks of runs and tables, and the models made of them."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from outhaul.settings.fields import Settings
from outhaul_core.errors import RequestError, warn
from outhaul_core.trace import TraceRecord
from outhaul_publisher.ledger.database import state_folder
from outhaul_publisher.ledger.ledger import Ledger, NoRuns
from outhaul_publisher.ledger.rows import RunRow
from outhaul_telemetry.features.joining import join_table
from outhaul_telemetry.features.script import add_script_features
from outhaul_telemetry.features.tables import read_table
from outhaul_telemetry.predict.advice import Advice, Adviser
from outhaul_telemetry.predict.config import config_of
from outhaul_telemetry.predict.estimates import check_processes
from outhaul_telemetry.predict.model import Model
from outhaul_telemetry.predict.needs import MEMORY, TIME, histories
from outhaul_telemetry.predict.rows import target_column
from outhaul_telemetry.predict.savings import Savings


def tasks_from(
    names: Sequence[str],
    joins: Iterable[str],
    benchmarks: Iterable[str],
    settings: Settings,
    *,
    latest_only: bool = False,
) -> list[TraceRecord]:
    """Each name is a table, or else a run. None means the pipelines' runs, or failing those the publishes."""
    joined = [*map(_join, joins), *((table, None) for table in benchmarks)]
    records: list[TraceRecord] = []
    for name in names:
        if "://" in name or os.path.exists(name):
            records += read_table(name, settings.connection)
        else:
            records += _of_run(name, settings)
    if not names:
        records = _of_all_runs(settings, latest_only)
    for table, key in joined:
        records = join_table(records, table, key, settings.connection)
    return records


def _of_run(name: str, settings: Settings) -> list[TraceRecord]:
    try:
        with Ledger.existing(state_folder(settings.state_dir)) as ledger:
            return list(ledger.trace(ledger.find(name)))
    except RequestError:
        raise RequestError(f"{name} is neither a file nor a run", "`outhaul runs` lists the runs") from None


def _of_all_runs(settings: Settings, latest_only: bool) -> list[TraceRecord]:
    with contextlib.suppress(NoRuns), Ledger.existing(state_folder(settings.state_dir)) as ledger:
        runs = ledger.runs()
        pipelines = [run for run in runs if run.is_nextflow or (run.has_tasks and run.state == "succeeded")]
        if runs := (pipelines or runs)[-1 if latest_only else 0 :]:
            return _records_of(ledger, runs)
    raise RequestError("too little history: there are no runs here", "name a table, or use `outhaul ingest`")


def _records_of(ledger: Ledger, runs: Iterable[RunRow]) -> list[TraceRecord]:
    """A resumed pipeline reports its cached tasks again, and each must count once."""
    records: list[TraceRecord] = []
    known: set[tuple[str | None, str | None]] = set()
    for run in runs:
        own = [task.record for task in ledger.tasks(run, jobs=not run.has_tasks)]
        records += (each for each in own if not (run.is_nextflow and (each.hash, each.name) in known))
        known.update((each.hash, each.name) for each in own)
    return records


def _join(text: str) -> tuple[str, str]:
    key, _, table = text.partition("=")
    if not key or not table:
        raise RequestError(
            f"--join {text} does not name a column and a table", "write --join sample=table.csv"
        )
    return table, key


def store_script_features(
    ledger: Ledger,
    run: RunRow,
    script: str,
    process: str | None,
    timeout_s: float,
) -> int:
    """Returns how many tasks got features."""
    if run.state == "running":
        raise RequestError(f"run {run.run} has not ended", "add features once it has")
    before = list(ledger.tasks(run))
    if run.kind == "ingest" and not any(task.meta for task in before):
        warn("the tasks' inputs are unknown, so the script gets no arguments; ingest with --work-dir")
    after = add_script_features(before, script, process=process, timeout_s=timeout_s)
    ledger.set_features(run, (task.record for task in after))
    return sum(new is not old for old, new in zip(before, after, strict=True))


def narrowed(model: Model, targets: Sequence[str] | None) -> Model:
    if not targets:
        return model
    known = model.targets
    wanted = {target_column(target, known) for target in targets}
    if unknown := sorted(wanted - known):
        fix = f"choose among {', '.join(sorted(known))}, or run `outhaul predict train --target {unknown[0]}`"
        raise RequestError(f"there is no model of {unknown[0]}", fix)
    return Model(
        predictors=[each for each in model.predictors if each.target in wanted],
        histories=[each for each in model.histories if each.target in wanted],
        rough=[each for each in model.rough if each.target in wanted],
    )


def model_for_advice(records: Sequence[TraceRecord]) -> Model:
    """It has no predictors, and so is quick to make and needs no extra."""
    if not (past := histories(records, (MEMORY, TIME))):
        message = "too little history: no pipeline task has a peak_rss or a realtime"
        raise RequestError(message, "name a run or a trace file that has them, or use `outhaul ingest`")
    return Model(predictors=[], histories=past)


class Advised(NamedTuple):
    advice: list[Advice]
    savings: Savings | None

    @property
    def config(self) -> str:
        return config_of(self.advice, self.savings)

    def as_dict(self) -> dict[str, Any]:
        return {
            "directives": self.config,
            "advice": {each.process: each.as_dict() for each in self.advice if each.attempts},
            "savings": self.savings and self.savings.as_dict(),
        }


def advise(model: Model, records: Sequence[TraceRecord], *, asked: bool) -> Advised:
    """What it lacks is told only to those who `asked` for it."""
    adviser = Adviser(model, records)
    advice = adviser.advice()
    if asked and not advice:
        check_processes(model, records)
    elif asked and (caveats := adviser.caveats(advice)):
        warn("; ".join(caveats))
    return Advised(advice, adviser.savings())
