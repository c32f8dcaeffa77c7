"""Choosing one predictor by cross-validation: its features, its formula and its interval."""

import re
from collections import Counter
from collections.abc import Sequence
from math import ceil, inf
from statistics import median

import numpy as np

from outhaul_core.errors import RequestError
from outhaul_core.trace import Feature
from outhaul_telemetry.predict import formulas
from outhaul_telemetry.predict.formulas import Array
from outhaul_telemetry.predict.model import (
    MAX_LEVELS,
    Category,
    Input,
    Predictor,
    Quantity,
    Scale,
    encode,
)
from outhaul_telemetry.predict.rows import Row, label

MAX_ROWS = 5000
_FOLDS = 5
_MAX_CHOSEN = 8
_CLEARLY_BETTER = 0.98
_MAX_LEAN = 0.1
_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}([,.'’\s]\d{2,3})*[,.'’\s]\d{3}([.,]\d+)?|\d+,\d+")
_TWO_SIDED_ROWS = 200  # enough to place each end of the interval by itself


def fit(process: str, target: str, rows: Sequence[Row], names: Sequence[str], *, choose: bool) -> Predictor:
    """`rows` all hold the target. With `choose`, only the features among `names` that help are used."""
    shuffled = np.random.default_rng(0).permutation(len(rows))[:MAX_ROWS]  # so that order cannot align folds
    rows = [rows[i] for i in shuffled]
    targets = np.array([row[target] for row in rows], dtype=np.float64)
    offset = 0.0 if targets.min() > 0 else float(targets[targets > 0].min() / 2 if targets.any() else 1)
    logs = np.log(targets + offset)
    inputs = [found for name in names if (found := _describe(name, rows, strict=not choose))]
    if choose:
        inputs = _helpful(inputs, rows, logs)
    encoded, raw = _matrix(inputs, rows), _matrix(inputs, rows, additive=True)

    error = inf  # a constant always fits
    for candidate in formulas.CANDIDATES:
        columns = raw if candidate is formulas.additive else encoded
        held_out = _held_out_misses(candidate, columns, logs)
        if held_out is None or np.abs(held_out).mean() >= _CLEARLY_BETTER * error - 1e-9:
            continue
        if fitted := candidate(columns, logs):
            formula, misses, error = fitted, held_out, np.abs(held_out).mean()
    below, above = _conformal_interval(misses)
    return Predictor(
        process=process,
        target=target,
        rows=len(rows),
        inputs=inputs,
        formula=formula,
        offset=offset,
        lean=min(max(_lean(misses), below), above),
        below=below,
        above=above,
    )


def _describe(name: str, rows: Sequence[Row], *, strict: bool) -> Input | None:
    """How a column enters the model; None if it cannot tell rows apart, or only names them."""
    values = [row[name] for row in rows if name in row]
    if not strict and len(values) < len(rows) / 2:
        return None
    numbers = [value for value in values if not isinstance(value, str)]
    if len(numbers) == len(values):
        if not numbers or max(numbers) - min(numbers) <= max(1e-9 * abs(max(numbers)), 1e-40):
            return None
        low = min(numbers)
        scale: Scale = "log" if low > 0 else "log1p" if low == 0 else "linear"
        return Quantity(name=name, scale=scale, low=low, median=median(numbers), high=max(numbers))
    counts = Counter(map(label, values))
    if strict:
        _refuse_damaged_numbers(name, values)
    # A level seen once teaches nothing that can be checked.
    repeated = {level: count for level, count in counts.most_common(MAX_LEVELS) if count > 1}
    if len(counts) < 2 or not repeated or (not strict and len(counts) > len(values) / 4):
        return None
    total = sum(repeated.values())
    return Category(name=name, shares={level: count / total for level, count in sorted(repeated.items())})


def _refuse_damaged_numbers(name: str, values: list[Feature]) -> None:
    """One typing slip, or thousands marks, must not quietly turn a quantity into a category."""
    texts = [value for value in values if isinstance(value, str)]
    grouped = [text for text in texts if _GROUPED_NUMBER.fullmatch(text)]
    slip = len(texts) <= max(1, len(values) / 50) and len(set(values)) > 3
    if slip or len(grouped) == len(texts):
        message = f"the feature {name!r} looks numeric, but holds {texts[0][:60]!r}"
        raise RequestError(message, "write its numbers as 1234.5, and leave unknown cells empty")


def _matrix(inputs: Sequence[Input], rows: Sequence[Row], additive: bool = False) -> Array:
    return np.array([encode(inputs, row, additive) for row in rows], dtype=np.float64)


def _helpful(inputs: list[Input], rows: Sequence[Row], logs: Array) -> list[Input]:
    """Forward selection. Quantities are preferred, since they carry over to inputs never seen."""
    blocks = {i: _matrix([feature], rows) for i, feature in enumerate(inputs)}
    chosen: list[int] = []
    columns: Array = np.empty((len(rows), 0))

    def error_with(i: int) -> float:
        handicap = 1.05 if isinstance(inputs[i], Category) else 1.0
        return handicap * formulas.leave_one_out_error(np.hstack([columns, blocks[i]]), logs)

    while blocks and len(chosen) < _MAX_CHOSEN:
        error, best = min((error_with(i), i) for i in blocks)
        if error >= _CLEARLY_BETTER * formulas.leave_one_out_error(columns, logs) - 1e-6:
            break
        chosen.append(best)
        columns = np.hstack([columns, blocks.pop(best)])
    return [inputs[i] for i in sorted(chosen)]


def _held_out_misses(candidate: formulas.Candidate, columns: Array, logs: Array) -> Array | None:
    """log(actual / predicted) for each row, from a fit that did not see it."""
    misses = np.empty(len(logs))
    for fold in range(_FOLDS):
        held = np.arange(len(logs)) % _FOLDS == fold
        formula = candidate(columns[~held], logs[~held])
        if formula is None:
            return None
        misses[held] = logs[held] - [formula.log_value(line) for line in columns[held].tolist()]
    return misses


def _lean(misses: Array) -> float:
    """The shift with the least relative error, held to about 10% so that an estimate stays a typical value.

    Relative error charges more for guessing double than for guessing half, so its best guess is a
    weighted median of the misses, a little below the plain one.
    """
    ordered = np.sort(misses)
    weights = np.cumsum(np.exp(ordered[0] - ordered))
    return float(np.clip(ordered[np.searchsorted(weights, weights[-1] / 2)], -_MAX_LEAN, _MAX_LEAN))


def _conformal_interval(misses: Array) -> tuple[float, float]:
    """The ranks that a new miss falls between 95 times in 100, whatever the misses' distribution."""
    count = len(misses)
    if count < _TWO_SIDED_ROWS:
        above = np.sort(np.abs(misses))[min(ceil(0.95 * (count + 1)), count) - 1]
        below = -above
    else:
        rank = ceil(0.975 * (count + 1))
        below, above = np.sort(misses)[[count - rank, rank - 1]]
    rounding = 1e-6  # keeps a target that never varies inside its own interval
    return min(float(below), 0) - rounding, max(float(above), 0) + rounding
