"""The simple models that compete for each target. This module needs the `predict` extra."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import HuberRegressor

from outhaul_telemetry.predict.model import Formula, TreeNode

Array = NDArray[np.float64]
Candidate = Callable[[Array, Array], Formula | None]

_TREES = 30
_LEARNING_RATE = 0.2
_MIN_BOOSTED_ROWS = 60
_MAX_PRODUCTS = 200
_LEAST_SPREAD = 1e-4  # columns that differ by less than this share count as one


def constant(columns: Array, logs: Array) -> Formula:
    return Formula(kind="constant", intercept=float(np.median(logs)), weights=[0.0] * columns.shape[1])


def power_law(columns: Array, logs: Array) -> Formula:
    intercept, *weights = np.linalg.lstsq(_with_intercept(columns), logs, rcond=_LEAST_SPREAD)[0]
    return Formula(kind="power law", intercept=intercept, weights=weights)


def robust_power_law(columns: Array, logs: Array) -> Formula | None:
    if (line := _huber(_with_intercept(columns), logs)) is None:
        return None
    return Formula(kind="robust power law", intercept=line[0], weights=list(line[1:]))


def curved(columns: Array, logs: Array) -> Formula | None:
    """A power law whose exponents may drift, and differ between categories."""
    width = columns.shape[1]
    if not 0 < width * (width + 1) // 2 <= _MAX_PRODUCTS:
        return None
    held = columns.clip(0, 1)
    pairs = list(combinations_with_replacement(range(width), 2))
    design = np.column_stack([_with_intercept(columns), *(held[:, i] * held[:, j] for i, j in pairs)])
    if (curve := _huber(design, logs, penalty=1e-3)) is None:
        return None
    intercept, *weights = curve
    products = [(i, j, weight) for (i, j), weight in zip(pairs, weights[width:], strict=True) if weight]
    return Formula(kind="curved", intercept=intercept, weights=weights[:width], products=products)


def additive(amounts: Array, logs: Array) -> Formula | None:
    """A fixed cost and a cost for each unit of each amount, fitted on relative error."""
    design = _with_intercept(amounts)
    sizes = np.maximum(design.max(axis=0), 1e-12)
    targets = np.exp(logs)
    expected = targets
    # Dividing by the observed value favours low estimates, so later passes divide by the fitted one.
    for _ in range(3):
        try:
            costs = nnls(design / sizes / expected[:, None], targets / expected)[0] / sizes
        except RuntimeError:
            return None
        expected = np.sqrt(np.maximum(design @ costs, targets.min()) * targets)
    intercept, *weights = costs
    return Formula(kind="additive", intercept=max(intercept, targets.min() / 1000), weights=weights)


def boosted(columns: Array, logs: Array) -> Formula | None:
    """A power law, with small trees for the steps and plateaus that it misses."""
    if len(logs) < _MIN_BOOSTED_ROWS or not columns.shape[1]:
        return None
    design = _with_intercept(columns)
    if (line := _huber(design, logs)) is None:
        return None
    residuals = logs - design @ line
    booster = GradientBoostingRegressor(
        n_estimators=_TREES, learning_rate=_LEARNING_RATE, min_samples_leaf=5, init="zero", random_state=0
    ).fit(columns.clip(0, 1), residuals.clip(*np.quantile(residuals, [0.01, 0.99])))
    trees = [
        [
            TreeNode(int(column), float(threshold), int(left), int(right))
            if left > 0
            else TreeNode(0, float(value) * _LEARNING_RATE, 0, 0)
            for column, threshold, left, right, value in zip(
                t.feature, t.threshold, t.children_left, t.children_right, t.value.ravel(), strict=True
            )
        ]
        for t in (stage.tree_ for stage in booster.estimators_.ravel())
    ]
    return Formula(kind="boosted", intercept=line[0], weights=list(line[1:]), trees=trees)


# Simplest first: a later one must do clearly better to be chosen.
CANDIDATES: tuple[Candidate, ...] = (constant, power_law, robust_power_law, additive, curved, boosted)


def leave_one_out_error(columns: Array, logs: Array) -> float:
    """A power law's mean absolute error on each row when fitted to the others, in closed form."""
    design = _with_intercept(columns)
    projector = np.linalg.pinv(design, _LEAST_SPREAD)
    leverage = np.einsum("ij,ji->i", design, projector)
    residuals = (logs - design @ (projector @ logs)) / np.maximum(1 - leverage, 1e-9)
    return float(np.abs(residuals).mean())


def _with_intercept(columns: Array) -> Array:
    return np.column_stack([np.ones(len(columns)), columns])


def _huber(design: Array, logs: Array, penalty: float = 1e-6) -> Array | None:
    """None where the solver breaks down. Short of that, cross-validation judges whatever it has reached."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), suppress(ValueError):
        return np.asarray(HuberRegressor(alpha=penalty, fit_intercept=False).fit(design, logs).coef_)
    return None
