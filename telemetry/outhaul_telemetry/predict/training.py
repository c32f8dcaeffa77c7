"""Training a model, and measuring honestly how good it would be."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from statistics import fmean, median
from typing import Any, NamedTuple

from outhaul_core.errors import RequestError, warn
from outhaul_core.extras import require_extra
from outhaul_core.trace import COPY_PROCESS, SUCCEEDED, TraceRecord
from outhaul_telemetry.predict.model import MAX_FEATURES, Interval, Model, Predictor
from outhaul_telemetry.predict.rows import FIELDS, Row, by_process, row_of, target_column

MIN_ROWS = 19  # the fewest misses from which a 95% conformal interval follows
FOLDS = 5
MIN_EVALUATION_ROWS = 24  # leaves MIN_ROWS when a fold is held out
DEFAULT_TARGETS = ("realtime", "peak_rss", "write_bytes")
_KNOWN_BEFOREHAND = ("cpus", "accelerator", "accelerator_type", "machineType", "queue")
# Results, which would look like excellent predictors and are not there when an estimate is wanted.
_RESULTS = frozenset({"runtime_hr", "memory_GB", "disk_GB"})
_COPY_RESULTS = frozenset({"requests", "retries", "throttles", "failed", "concurrency"})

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
    """A predictor for each process and target. By default: runtime, memory and disk, on chosen features."""
    datasets = _datasets(records, targets, features, MIN_ROWS)
    predictors = [dataset.fit(dataset.rows) for dataset in datasets]
    for process in dict.fromkeys(dataset.process for dataset in datasets):
        used = [feature.name for found in predictors if found.process == process for feature in found.inputs]
        _mention_unused(process, features, used)
    return Model(predictors=predictors)


def evaluate(
    records: Iterable[TraceRecord], target: str = "realtime", features: Sequence[str] | None = None
) -> Evaluation:
    """Holds out a process's row i in fold i mod 5. Every choice is made anew without the held-out rows."""
    datasets = _datasets(records, [target], features, MIN_EVALUATION_ROWS)
    trials = {dataset.process: list(_trials(dataset)) for dataset in datasets}
    overall = _score([trial for group in trials.values() for trial in group])
    scores = {process: _score(group) for process, group in trials.items()}
    for process, score in scores.items():
        _mention_unused(process, features, score.features)
    return Evaluation(datasets[0].target, overall, scores)


def _mention_unused(process: str, named: Sequence[str] | None, used: Sequence[str]) -> None:
    if unused := [name for name in named or () if name not in used]:
        warn(
            f"{process} is modelled without {', '.join(unused)}: absent, constant, or text that never repeats"
        )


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
    min_rows: int,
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

    datasets, thin = [], {}
    for process, table in tables.items():
        names = list(dict.fromkeys(features or _candidate_features(process, groups[process])))
        for target in wanted:
            rows: list[Row] = [row for row in table if target in row]
            _require_amounts(process, target, rows)
            if len(rows) < min_rows:
                thin[process, target] = len(rows)
                continue
            others = [name for name in names if name != target and (features or name not in wanted)]
            datasets.append(_Dataset(process, target, rows, others, choose=not features))
    if not datasets:
        (process, target), count = max(thin.items(), key=lambda item: item[1])
        message = f"too little history: {process} has {count} successful tasks with {target}"
        raise RequestError(message, f"a process needs {min_rows}; add more runs or tables")
    for process in tables:
        if counts := {target: thin[process, target] for target in wanted if (process, target) in thin}:
            have = max(counts.values())
            warn(f"too little history for {', '.join(counts)} of {process}: {have} of {min_rows} tasks")
    return datasets


def _successes(records: Sequence[TraceRecord]) -> list[TraceRecord]:
    """The records with exit 0; where none has an exit code, those not marked as failed or unfinished."""
    if any(record.exit is not None for record in records):
        return [record for record in records if record.exit == 0]
    return [record for record in records if record.status in (None, *SUCCEEDED)]


def _candidate_features(process: str, records: Sequence[TraceRecord]) -> list[str]:
    """The columns that are known before a task runs."""
    names = {name for record in records for name in record.features or ()} - _RESULTS
    if process == COPY_PROCESS:
        names -= _COPY_RESULTS
    return [*sorted(names - set(FIELDS.values())), *_KNOWN_BEFOREHAND]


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
