"""The serialisable specification that maps raw columns to a design matrix."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.imputation import ColumnScaler, RegressionImputer
from fitbrief.data.table import Column, Table, normalise_level

RowSelector = Indices | slice
ALL_ROWS = slice(None)
NOT_RECORDED = "not recorded"  # the level for a factor's missing values, if they are frequent
OTHER_LEVEL = "any other"  # pools the levels that are too rare to be named
MAX_CACHED_CELLS = 2**23

Shape = Literal["line", "log", "above", "below", "over", "upto", "wave", "blank"]
# Each is a function of x - at. templates/scripts/model.js has the same.
SHAPES: dict[Shape, Callable[[Floats], np.ndarray]] = {
    "line": lambda x: x,
    "log": np.log,
    "above": lambda x: np.maximum(x, 0),
    "below": lambda x: np.maximum(-x, 0),
    "over": lambda x: x > 0,
    "upto": lambda x: x <= 0,
}


@lru_cache(256)  # called repeatedly by every fold and bootstrap sample
def _map_level_indices(model_levels: tuple[str, ...], table_levels: tuple[str, ...]) -> Indices:
    """Return the index in `model_levels` of each of the `table_levels`, followed by -1 for a missing value."""
    index_by_level = {normalise_level(level): k for k, level in enumerate(model_levels)} | {
        level: k for k, level in enumerate(model_levels)
    }
    unknown_index = index_by_level.get(OTHER_LEVEL, -2)
    level_indices = [
        index_by_level[level]
        if level in index_by_level
        else index_by_level.get(normalise_level(level), unknown_index)
        for level in table_levels
    ]
    return np.array([*level_indices, -1], np.intp)


@dataclass(frozen=True, slots=True)
class ColumnSpec:
    """The preprocessing of one source column, as fitted on the training rows.

    A missing number is imputed by `fill`, or else by the `median`. Values are clipped to [`floor`, `ceiling`], then
    log-transformed if `log`, after adding `log_shift`, which is positive only for a column with zeros.
    The `spike`, a point mass apart from the other values, is replaced by the median and excluded from the range.
    If `held`, the bounds are the rounded ends of that range, and not only detection limits.

    A factor has `levels`; a missing value becomes `commonest`, which may be NOT_RECORDED. A high-cardinality factor
    is target-encoded by `scores`, with standard error about `score_error`. Its `q1` and `q3` are then the indices of
    the levels whose scores are the quartiles over rows.
    """

    name: str
    low: float = 0.0
    q1: float = 0.0
    median: float = 0.0
    q3: float = 0.0
    high: float = 0.0
    floor: float | None = None
    ceiling: float | None = None
    log: bool = False
    knots: tuple[float, ...] = ()  # after the log, if any
    levels: tuple[str, ...] = ()
    reference: str = ""
    commonest: str = ""
    spike: float | None = None
    held: bool = False
    fill: RegressionImputer | None = None
    scores: tuple[tuple[float, ...], ...] = ()  # one set, or one for each of several classes
    score_error: float = 0.0
    log_shift: float = 0.0

    def get_level_indices(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Indices:
        """Return each row's index in `levels`: -1 if missing; for an unknown level, that of OTHER_LEVEL or else -2."""
        level_indices, cells = (
            _map_level_indices(self.levels, table.get_column(self.name).levels),
            table[self.name][row_indices],
        )
        return level_indices[np.where(np.isnan(cells), -1, cells).astype(np.intp)]

    def read_transformed(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        """Return the column imputed and transformed, or a factor's level indices as floats.

        Every row gets a value; rejecting unreliable rows is left to the `prediction` module.
        """
        if self.levels:
            codes = self.get_level_indices(table, row_indices)
            return np.where(codes < 0, float(self.levels.index(self.commonest)), codes)
        return self.transform(self.read_imputed(table, row_indices))

    def read_imputed(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        """Return the numeric column in original units, with missing values imputed by `fill` where possible,
        else NaN.
        """
        x = table[self.name][row_indices]
        if self.fill and (missing_mask := np.isnan(x)).any():
            x, table_indices = (
                x.copy(),
                np.arange(len(table.values))[row_indices] if isinstance(row_indices, slice) else row_indices,
            )
            x[missing_mask] = self.fill.predict_values(table, table_indices[missing_mask])
        return x

    def transform(self, x: Floats) -> Floats:
        """Return `x` with NaN and `spike` replaced by the median, clipped to the bounds, and log-transformed
        if `log`.
        """
        missing = np.isnan(x) if self.spike is None else np.isnan(x) | (x == self.spike)
        if missing.any():
            x = np.where(missing, self.median, x)
        if self.floor is not None or self.ceiling is not None:
            x = np.clip(x, self.floor, self.ceiling)
        if not self.log:
            return x
        return np.log(np.where(x > 0, x, max(self.low, self.floor or 0)) + self.log_shift)


@dataclass(frozen=True, slots=True)
class BasisFunction:
    """A function of the column `input`: an indicator of `levels` or of its `spike`, a `spline` component, or
    a `shape`.

    The shape "wave" is a cosine with a peak at `at` and the given `period`. `score` is the 1-based index of a set of
    the column's target-encoding scores.
    """

    input: str
    levels: tuple[str, ...] = ()
    spline: int = 0
    spike: bool = False
    shape: Shape = "line"
    at: float = 0.0
    period: float = 0.0
    score: int = 0

    @property
    def is_nonlinear(self) -> bool:
        return bool(self.spline) or self.shape not in ("line", "blank")


Product = tuple[BasisFunction, ...]
# Out-of-fold values of basis functions, indexed by table row. Only the training rows' entries are valid.
OutOfFoldValues = dict[BasisFunction, np.ndarray]


@dataclass(frozen=True, slots=True)
class Feature:
    """One column of the design matrix: the product of the basis functions `parts`, belonging to `term`."""

    term: str
    parts: tuple[BasisFunction, ...]


def compute_spline_component(x: Floats, knots: Sequence[float], k: int) -> Floats:
    """Return the `k`-th (1-based) nonlinear restricted cubic spline basis at `x`, scaled as in Harrell's
    rcspline.eval.
    """
    knot, penultimate_knot, last_knot = knots[k - 1], knots[-2], knots[-1]
    knot_cubic, penultimate_cubic, last_cubic = (
        np.maximum(x - location, 0) ** 3 for location in (knot, penultimate_knot, last_knot)
    )
    component = knot_cubic - (
        penultimate_cubic * (last_knot - knot) - last_cubic * (penultimate_knot - knot)
    ) / (last_knot - penultimate_knot)
    return np.asarray(component / (last_knot - knots[0]) ** 2)


class _ColumnCache(dict[str, Floats]):
    """Transformed columns by name, computed on first access. The cache is cleared at `max_size` entries, to
    bound memory.
    """

    def __init__(
        self, inputs: Mapping[str, ColumnSpec], table: Table, row_indices: RowSelector, max_size: int
    ) -> None:
        self.inputs, self.table, self.row_indices, self.max_size = inputs, table, row_indices, max_size

    def __missing__(self, name: str) -> Floats:
        if len(self) >= self.max_size:
            self.clear()
        return self.setdefault(name, self.inputs[name].read_transformed(self.table, self.row_indices))


class TransformedColumns:
    """Selected rows of a table, lazily transformed by the column specs `inputs`, for evaluating basis functions."""

    def __init__(
        self,
        inputs: Iterable[ColumnSpec],
        table: Table,
        row_indices: RowSelector = ALL_ROWS,
        held_out: OutOfFoldValues | None = None,
    ) -> None:
        self.inputs, self.table, self.row_indices = (
            {column_spec.name: column_spec for column_spec in inputs},
            table,
            row_indices,
        )
        self.held_out = held_out
        self.row_count = (
            len(range(len(table.values))[row_indices]) if isinstance(row_indices, slice) else len(row_indices)
        )
        self.values = _ColumnCache(
            self.inputs, table, row_indices, MAX_CACHED_CELLS // max(self.row_count, 1)
        )

    def get_raw_column(self, name: str) -> Floats:
        """Return the untransformed values of column `name` in the selected rows."""
        return self.table[name][self.row_indices]

    def evaluate_basis(self, basis_function: BasisFunction) -> np.ndarray:
        """Return the value of `basis_function` in each selected row, using its out-of-fold values if there are any."""
        if self.held_out and basis_function in self.held_out:
            return np.asarray(self.held_out[basis_function][self.row_indices])
        column_spec, x = self.inputs[basis_function.input], self.values[basis_function.input]
        if len(basis_function.levels) == 1 and basis_function.levels[0] in column_spec.levels:
            return np.asarray(x == column_spec.levels.index(basis_function.levels[0]))
        if basis_function.levels:
            selected_levels = set(basis_function.levels)
            return np.array([level in selected_levels for level in column_spec.levels])[x.astype(np.intp)]
        if basis_function.score:
            return np.asarray(np.array(column_spec.scores[basis_function.score - 1])[x.astype(np.intp)])
        if basis_function.spike:
            return np.asarray(self.get_raw_column(column_spec.name) == column_spec.spike)
        if basis_function.spline:
            return compute_spline_component(x, column_spec.knots, basis_function.spline)
        if basis_function.shape == "blank":
            return np.isnan(self.get_raw_column(column_spec.name))
        x = x - basis_function.at if basis_function.at else x
        return (
            np.cos(2 * np.pi * x / basis_function.period)
            if basis_function.shape == "wave"
            else SHAPES[basis_function.shape](x)
        )

    def encode(self, products: Sequence[Product]) -> Floats:
        """Return the transposed design matrix, of shape (len(products), row_count). An empty product gives ones."""
        design = np.empty((len(products), self.row_count))
        for row, product in zip(design, products, strict=True):
            row[:] = self.evaluate_basis(product[0]) if product else 1
            for basis_function in product[1:]:
                row *= self.evaluate_basis(basis_function)
        return design

    def select_rows(self, indices: Indices) -> TransformedColumns:
        """Return the subset at the strictly increasing `indices`, which are relative to the selected rows."""
        row_indices = (
            np.arange(len(self.table.values))[self.row_indices]
            if isinstance(self.row_indices, slice)
            else self.row_indices
        )
        if len(indices) == len(row_indices):
            return self
        return TransformedColumns(self.inputs.values(), self.table, row_indices[indices], self.held_out)


@dataclass(frozen=True)
class DesignSpec:
    """The mapping from raw columns to a design matrix: column specs in `inputs`, and design columns in `features`."""

    inputs: tuple[ColumnSpec, ...]
    features: tuple[Feature, ...]

    @property
    def terms(self) -> list[str]:
        """The distinct term names of `features`, in order of first appearance."""
        return list(dict.fromkeys(feature.term for feature in self.features))

    def get_column_spec(self, name: str) -> ColumnSpec:
        """Return the spec of the source column `name`."""
        return next(column_spec for column_spec in self.inputs if column_spec.name == name)

    def find_missing_values(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> dict[str, np.ndarray]:
        """Return a mask of imputed rows for each input that has any. Factors with a NOT_RECORDED level are
        not imputed.
        """
        masks = (
            (column_spec.name, np.isnan(table[column_spec.name][row_indices]))
            for column_spec in self.inputs
            if column_spec.commonest != NOT_RECORDED
        )
        return {name: missing_mask for name, missing_mask in masks if missing_mask.any()}

    @property
    def imputers(self) -> dict[str, RegressionImputer]:
        return {column_spec.name: column_spec.fill for column_spec in self.inputs if column_spec.fill}

    def with_imputers(self, imputers: Mapping[str, RegressionImputer]) -> DesignSpec:
        """Return a copy in which the inputs named in `imputers` use those imputers."""
        inputs = (
            replace(column_spec, fill=imputers[column_spec.name])
            if column_spec.name in imputers
            else column_spec
            for column_spec in self.inputs
        )
        return replace(self, inputs=tuple(inputs))

    @property
    def auxiliary_variables(self) -> dict[str, list[ColumnScaler]]:
        """The scalers, by column name, of the columns that imputation uses if present but that are not model inputs."""
        scalers_by_name: dict[str, list[ColumnScaler]] = {}
        input_names = {column_spec.name for column_spec in self.inputs}
        for scaler in dict.fromkeys(
            scaler for imputer in self.imputers.values() for scaler in imputer.auxiliaries
        ):
            if scaler.name not in input_names:
                scalers_by_name.setdefault(scaler.name, []).append(scaler)
        return scalers_by_name

    def encode(
        self, table: Table, row_indices: RowSelector = ALL_ROWS, held_out: OutOfFoldValues | None = None
    ) -> Floats:
        """Return the (row_count, feature_count) design matrix, without an intercept, for `row_indices` of `table`."""
        return (
            TransformedColumns(self.inputs, table, row_indices, held_out)
            .encode([f.parts for f in self.features])
            .T
        )

    def make_reference_table(self, row_count: int, changes: Mapping[str, Sequence[float] | Floats]) -> Table:
        """Return `row_count` rows with each input at its median or reference level, except the columns in `changes`.

        A factor's values in `changes` are level indices.
        """
        reference_values = [
            column_spec.levels.index(column_spec.reference) if column_spec.levels else column_spec.median
            for column_spec in self.inputs
        ]
        values = np.tile(np.array(reference_values, float), (row_count, 1))
        for j, column_spec in enumerate(self.inputs):
            values[:, j] = changes.get(column_spec.name, values[:, j])
        columns = tuple(Column(i.name, "label" if i.levels else "number", i.levels) for i in self.inputs)
        return Table(values, columns)
