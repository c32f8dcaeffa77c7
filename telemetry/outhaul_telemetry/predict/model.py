"""A trained model: plain numbers in versioned JSON. Loading runs no code, and predicting needs no extra."""

import json
import os
from collections.abc import Mapping, Sequence
from math import exp, log, log1p, prod
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from outhaul_core.errors import RequestError
from outhaul_core.files import open_url
from outhaul_core.storage.store import Connection
from outhaul_telemetry.predict.rows import Row, label

FORMAT = "outhaul.model"
VERSION = 2
MAX_MODEL_BYTES = 32 << 20
MAX_FEATURES = 32
MAX_LEVELS = 64
MAX_AMOUNT = 1 << 53  # of bytes or milliseconds
_MAX_LOG = 230.0  # exp() of this is about 1e100

Number = Annotated[float, Field(ge=-1e120, le=1e120)]
Index = Annotated[int, Field(ge=0)]
Amount = Annotated[int, Field(ge=0, le=MAX_AMOUNT)]
Scale = Literal["log", "log1p", "linear"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Quantity(_Stored):
    """A numeric feature. It gives one column, which runs from 0 to 1 over the training range."""

    kind: Literal["quantity"] = "quantity"
    name: str
    scale: Scale
    low: Number
    median: Number
    high: Number

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.scale != "linear" and (self.low < 0 or (self.scale == "log" and self.low == 0)):
            raise ValueError("a logarithm's range is not positive")
        if (
            not self.low <= self.median <= self.high
            or self._scaled(self.high) - self._scaled(self.low) < 1e-50
        ):
            raise ValueError("a feature's range is empty")
        return self

    def _scaled(self, value: float) -> float:
        if self.scale == "linear":
            return value
        if self.scale == "log1p":
            return log1p(max(value, 0))
        return log(value if value > 0 else self.low)

    def columns(self, row: Row, additive: bool) -> list[float]:
        """An additive formula takes the quantity as it is."""
        if isinstance(value := row.get(self.name, self.median), str):
            value = self.median
        if additive:
            return [max(value, 0)]
        start = self._scaled(self.low)
        return [(self._scaled(value) - start) / (self._scaled(self.high) - start)]

    def doubt(self, row: Row) -> str | None:
        value = row.get(self.name)
        if value is None or isinstance(value, str):
            return f"no number for {self.name}"
        return None if self.low <= value <= self.high else f"{self.name} is outside the training range"


class Category(_Stored):
    """A text feature. It gives a column for each level; an unknown level is their weighted mix."""

    kind: Literal["category"] = "category"
    name: str
    shares: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(min_length=1, max_length=MAX_LEVELS)

    def columns(self, row: Row, additive: bool) -> list[float]:
        if self.doubt(row):
            return list(self.shares.values())
        found = label(row[self.name])
        return [float(level == found) for level in self.shares]

    def doubt(self, row: Row) -> str | None:
        if self.name not in row:
            return f"no value for {self.name}"
        return None if label(row[self.name]) in self.shares else f"this {self.name} was not trained on"


Input = Annotated[Quantity | Category, Field(discriminator="kind")]


def encode(inputs: Sequence[Input], row: Row, additive: bool = False) -> list[float]:
    return [column for feature in inputs for column in feature.columns(row, additive)]


class TreeNode(NamedTuple):
    """A split at `value`, or, where `left` is 0, a leaf worth `value`."""

    column: Index
    value: Number
    left: Index
    right: Index


class Formula(_Stored):
    """log(target) as a sum of weighted columns, products of two columns, and trees.

    An `additive` formula sums to the target itself.
    """

    kind: Literal["constant", "power law", "robust power law", "curved", "additive", "boosted"]
    intercept: Number
    weights: list[Number] = Field(max_length=MAX_FEATURES * MAX_LEVELS)
    products: list[tuple[Index, Index, Number]] = Field(default=[], max_length=1000)
    trees: list[Annotated[list[TreeNode], Field(min_length=1, max_length=255)]] = Field(
        default=[], max_length=200
    )

    def log_value(self, columns: Sequence[float]) -> float:
        total = self.intercept + sum(map(prod, zip(self.weights, columns, strict=True)))
        if self.kind == "additive":
            return log(max(total, 1e-100))
        if self.products:
            # Curves are not trusted beyond the data: outside it, only the power law goes on.
            held = [min(max(column, 0.0), 1.0) for column in columns]
            total += sum(weight * held[i] * held[j] for i, j, weight in self.products)
        for tree in self.trees:
            column, value, left, right = tree[0]
            while left:
                column, value, left, right = tree[left if columns[column] <= value else right]
            total += value
        return total


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Predictor(_Stored):
    """One target of one process."""

    process: str
    target: str
    rows: Index
    inputs: list[Input] = Field(max_length=MAX_FEATURES)
    formula: Formula
    offset: Annotated[Number, Field(ge=0)]  # added before taking logarithms, where some targets are 0
    # In logarithms, about the formula's value: the estimate, and the ends of its 95% interval.
    lean: Number
    below: Annotated[Number, Field(le=0)]
    above: Annotated[Number, Field(ge=0)]

    @model_validator(mode="after")
    def _refers_only_to_what_exists(self) -> Self:
        formula, width = self.formula, len(encode(self.inputs, {}))
        if len(formula.weights) != width or any(max(i, j) >= width for i, j, _ in formula.products):
            raise ValueError("the weights do not match the features")
        for tree in formula.trees:
            for at, (column, _, left, right) in enumerate(tree):
                # Children come after their parent, so every walk ends.
                if left and not (column < width and at < left < len(tree) and at < right < len(tree)):
                    raise ValueError("a tree points outside itself")
        return self

    def predict(self, row: Row) -> Interval:
        centre = self.formula.log_value(encode(self.inputs, row, additive=self.formula.kind == "additive"))
        logs = (centre + self.lean, centre + self.below, centre + self.above)
        return Interval(*(max(exp(min(_MAX_LOG, value)) - self.offset, 0.0) for value in logs))

    def outline(self) -> dict[str, object]:
        return {
            **self.model_dump(include={"process", "target", "rows"}),
            "model": self.formula.kind,
            "features": [feature.name for feature in self.inputs],
        }

    def doubts(self, row: Row) -> list[str]:
        """Why the interval's promise may not cover this row."""
        return [doubt for feature in self.inputs if (doubt := feature.doubt(row))]


Predictors = Mapping[tuple[str, str], Predictor]  # by process and target


def by_process_and_target(*predictors: Predictor) -> Predictors:
    return {(each.process, each.target): each for each in predictors}


class Need(NamedTuple):
    """What one task needed, in bytes or milliseconds. The last three fields are for memory."""

    amount: Annotated[Amount, Field(ge=1)]
    was_more: bool = False  # it was killed with this much, so that `amount` is a lower bound
    estimate: Amount | None = None  # what the model's predictor makes of it
    held_ms: Amount = 0
    requests: tuple[Amount, ...] = ()  # what it asked for at each attempt; 0 where that is unknown
    input_bytes: Amount | None = None


class History(_Stored):
    """What the past tasks of one process needed of one resource. Advice is made from this."""

    process: str
    target: str
    needs: list[Need] = Field(min_length=1)
    requested: Amount  # the most that any attempt asked for; 0 where that is unknown
    ignores_errors: bool

    @property
    def largest(self) -> int:
        return max(need.amount for need in self.needs)


class Model(_Stored):
    format: Literal["outhaul.model"] = "outhaul.model"
    version: Literal[1, 2] = 2
    predictors: list[Predictor]
    # Since version 2, and only for advice:
    histories: list[History] = []
    rough: list[Predictor] = []  # from too few tasks for their intervals to hold

    @property
    def targets(self) -> set[str]:
        return {each.target for each in self.predictors} | {each.target for each in self.histories}


def save_model(model: Model, path: str | os.PathLike[str], connection: Connection | None = None) -> None:
    content = model.model_dump_json().encode() + b"\n"
    if len(content) > MAX_MODEL_BYTES:
        raise RequestError(
            f"the model is over {MAX_MODEL_BYTES >> 20} MB", "train on fewer processes at once"
        )
    with open_url(path, "wb", connection) as file:
        file.write(content)


def load_model(path: str | os.PathLike[str], connection: Connection | None = None) -> Model:
    fix = "make one with `outhaul predict train`"
    with open_url(path, "rb", connection) as file:
        content = file.read(MAX_MODEL_BYTES + 1)
    if len(content) > MAX_MODEL_BYTES:
        raise RequestError(f"{path} is over {MAX_MODEL_BYTES >> 20} MB, too large for a model", fix)
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise RequestError(f"{path} is not an outhaul model", fix)
    if isinstance(version := stored.get("version"), int) and version > VERSION:
        message = f"{path} is a version {version} model, and this outhaul reads up to version {VERSION}"
        raise RequestError(message, "upgrade outhaul, or train the model again")
    try:
        return Model.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise RequestError(f"the model {path} is damaged at {where}: {first['msg']}", fix) from None
