"""Training a model, and measuring honestly how good it would be."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from statistics import fmean, median
from typing import Any, NamedTuple

from outhaul_core.errors import RequestError, warn
from outhaul_core.extras import require_extra
from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.candidates import candidate_features
from outhaul_telemetry.predict.model import MAX_FEATURES, Interval, Model, Predictor, by_process_and_target
from outhaul_telemetry.predict.needs import DISK, MEMORY, TIME, histories, thinned
from outhaul_telemetry.predict.rows import (
    FIELDS,
    Row,
    by_process,
    has_run_whole,
    named,
    row_of,
    target_column,
)

MIN_ROWS = 19  # the fewest misses from which a 95% conformal interval follows
MIN_ROUGH_ROWS = 8
FOLDS = 5
MIN_EVALUATION_ROWS = 24  # leaves MIN_ROWS when a fold is held out
DEFAULT_TARGETS = (TIME, MEMORY, DISK)

_Trial = tuple[float, Interval, Predictor]  # a held-out value, its estimate, and who made that


class Score(NamedTuple):
    """Errors on held-out rows. Percentages leave out the rows whose true value is 0."""

    rows: int
    mape: float | None
    median_ape: float | None
    mae: float
    coverage: float  # the share of rows inside their 95% interval
    interval_ratio: float | None  # the median of an interval's upper end over its lower
    features: list[str]  # those that any fold used
    models: list[str]


class Evaluation(NamedTuple):
    target: str
    overall: Score
    processes: dict[str, Score]

    def as_dict(self) -> dict[str, Any]:
        processes = {name: score._asdict() for name, score in self.processes.items()}
        return {"target": self.target, **self.overall._asdict(), "processes": processes}


class _Dataset(NamedTuple):
    """All that is known about one target of one process."""

    process: str
    target: str
    rows: list[Row]
    features: list[str]
    choose: bool

    def fit(self, rows: Sequence[Row]) -> Predictor:
        require_extra("predict", "sklearn", "training a model")
        from outhaul_telemetry.predict.fitting import fit

        return fit(self.process, self.target, rows, self.features, choose=self.choose)


def train(
    records: Iterable[TraceRecord],
    targets: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
) -> Model:
    """A predictor for each process and target. By default: runtime, memory and disk, on chosen features.

    A process with too few tasks for that still has its history kept, which is enough for advice.
    """
    records = list(records)
    datasets = _datasets(records, targets, features)
    sized = [each for each in datasets if each.target in (MEMORY, TIME) and each.process != COPY_PROCESS]
    large = _large_enough(datasets, MIN_ROWS, needed=not any(each.rows for each in sized))
    predictors = [each.fit(each.rows) for each in large]
    few = (each.fit(each.rows) for each in sized if MIN_ROUGH_ROWS <= len(each.rows) < MIN_ROWS)
    rough = [predictor for predictor in few if predictor.inputs]
    used: dict[str, list[str]] = {}
    for predictor in predictors:
        used.setdefault(predictor.process, []).extend(feature.name for feature in predictor.inputs)
    _mention_unused(features, used)
    past = histories(records, {each.target for each in sized}, by_process_and_target(*predictors, *rough))
    return Model(predictors=predictors, histories=[*map(thinned, past)], rough=rough)


def evaluate(
    records: Iterable[TraceRecord], target: str = "realtime", features: Sequence[str] | None = None
) -> Evaluation:
    """Holds out a process's row i in fold i mod 5. Every choice is made anew without the held-out rows."""
    datasets = _large_enough(_datasets(records, [target], features), MIN_EVALUATION_ROWS, needed=True)
    trials = {dataset.process: list(_trials(dataset)) for dataset in datasets}
    overall = _score([trial for group in trials.values() for trial in group])
    scores = {process: _score(group) for process, group in trials.items()}
    _mention_unused(features, {process: score.features for process, score in scores.items()})
    return Evaluation(datasets[0].target, overall, scores)


def _mention_unused(features: Sequence[str] | None, used: dict[str, list[str]]) -> None:
    if lacking := [process for process, names in used.items() if not {*(features or ())} <= {*names}]:
        unused = [name for name in features or () if any(name not in used[process] for process in lacking)]
        why = "absent, constant, or text that never repeats"
        warn(f"{', '.join(unused)} could not be used for {named(lacking)}: {why}")


def _trials(dataset: _Dataset) -> Iterator[_Trial]:
    for fold in range(FOLDS):
        predictor = dataset.fit([row for i, row in enumerate(dataset.rows) if i % FOLDS != fold])
        for row in dataset.rows[fold::FOLDS]:
            yield float(row[dataset.target]), predictor.predict(row), predictor


def _score(trials: list[_Trial]) -> Score:
    percents = [100 * abs(got.value - actual) / actual for actual, got, _ in trials if actual]
    ratios = [got.high / got.low for _, got, _ in trials if got.low]
    return Score(
        rows=len(trials),
        mape=fmean(percents) if percents else None,
        median_ape=median(percents) if percents else None,
        mae=fmean(abs(got.value - actual) for actual, got, _ in trials),
        coverage=fmean(got.low <= actual <= got.high for actual, got, _ in trials),
        interval_ratio=median(ratios) if ratios else None,
        features=sorted({feature.name for _, _, predictor in trials for feature in predictor.inputs}),
        models=sorted({predictor.formula.kind for _, _, predictor in trials}),
    )


def _datasets(
    records: Iterable[TraceRecord],
    targets: Sequence[str] | None,
    features: Sequence[str] | None,
) -> list[_Dataset]:
    groups = {process: _successes(group) for process, group in by_process(records).items()}
    tables = {process: [row_of(record) for record in group] for process, group in groups.items()}
    columns = {column for rows in tables.values() for row in rows for column in row}
    if not columns:
        raise RequestError("too little history: no successful task", "name a run or a table that has some")
    wanted = list(dict.fromkeys(target_column(name, columns) for name in targets or ()))
    _require_columns([*wanted, *(features or ())], columns)
    wanted = wanted or [name for name in DEFAULT_TARGETS if name in columns]
    if not wanted:
        raise RequestError(f"no task has any of {', '.join(DEFAULT_TARGETS)}", "name a column with --target")
    if features and len(features) > MAX_FEATURES:
        raise RequestError(f"{len(features)} features are too many", f"name at most {MAX_FEATURES}")
    if features and len(wanted) == 1 and wanted[0] in features:
        raise RequestError(f"{wanted[0]!r} is both the target and a feature", "take it out of --features")

    datasets = []
    for process, table in tables.items():
        names = list(dict.fromkeys(features or candidate_features(process, groups[process])))
        for target in wanted:
            rows: list[Row] = [row for row in table if target in row]
            _require_amounts(process, target, rows)
            others = [name for name in names if name != target and (features or name not in wanted)]
            datasets.append(_Dataset(process, target, rows, others, choose=not features))
    return datasets


def _large_enough(datasets: list[_Dataset], min_rows: int, *, needed: bool) -> list[_Dataset]:
    large = [each for each in datasets if len(each.rows) >= min_rows]
    if needed and not large:
        most = max(datasets, key=lambda each: len(each.rows))
        message = (
            f"too little history: {most.process} has {len(most.rows)} successful tasks with {most.target}"
        )
        raise RequestError(message, f"a process needs {min_rows}; add more runs or tables")
    if thin := list(dict.fromkeys(each.process for each in datasets if len(each.rows) < min_rows)):
        warn(f"too little history for estimates, which need {min_rows} tasks: {named(thin)}")
    return large


def _successes(records: Sequence[TraceRecord]) -> list[TraceRecord]:
    """The records with exit 0; where none has an exit code, those not marked as failed or unfinished."""
    if any(record.exit is not None for record in records):
        return [record for record in records if record.exit == 0]
    return [record for record in records if has_run_whole(record)]


def _require_columns(names: Iterable[str], columns: set[str]) -> None:
    for name in names:
        if name not in columns:
            near = get_close_matches(name, sorted(columns), n=1)
            known = ", ".join(sorted(columns - set(FIELDS.values()))[:20]) or "none"
            hint = f"did you mean {near[0]!r}?" if near else f"features here: {known}"
            raise RequestError(f"no successful task has a value for {name!r}", hint)


def _require_amounts(process: str, target: str, rows: list[Row]) -> None:
    for row in rows:
        if isinstance(value := row[target], str) or value < 0:
            message = f"{target} is {value!r} in {row.get('name', process)}"
            raise RequestError(message, "a target must be a number, 0 or more")
