"""The number of significant digits that a printed formula needs, and its worked example."""

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.records import Floats, Real, Record
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.model.formula import Formula

MAX_ROUNDING_ERROR = 0.002  # maximum relative change in a prediction from rounding the coefficients


class Example(Record):
    values: dict[str, float | str]
    logs: dict[str, float] = Field(default_factory=dict)  # transformed values of log-transformed inputs
    features: tuple[float, ...] = ()  # the encoded row
    linear: Real
    prediction: Real


def find_significant_digits(formula: Formula, X: Floats) -> int:
    """Return the fewest significant digits (4 to 15) to which the parameters of `formula` can be rounded.

    Rounding must keep the prediction for every row of the design matrix `X` within MAX_ROUNDING_ERROR, relative to the
    link's error scale.
    """

    def predict_rows(candidate: Formula) -> Floats:
        return candidate.link_function.invert(candidate.compute_linear_predictors(X)[:, 0])

    exact_predictions = predict_rows(formula)
    error_scale = formula.link_function.compute_error_scale(exact_predictions)
    for digits in range(4, 15):
        if not (
            np.abs(predict_rows(formula.round_parameters(digits)) - exact_predictions)
            > MAX_ROUNDING_ERROR * error_scale
        ).any():
            return digits
    return 15


def _get_example_value(column_spec: ColumnSpec) -> float:
    """Return the median to 4 digits, rounded down if it is a half-integer in an integer-valued column."""
    is_half_integer = (
        column_spec.median % 1 == 0.5
        and column_spec.low % 1 == column_spec.high % 1 == 0
        and not column_spec.log
    )
    return float(f"{column_spec.median - 0.5 * is_half_integer:.4g}")


def make_worked_example(formula: Formula) -> Example:
    """Return each step of the prediction for a subject with median values and reference levels."""
    numeric_values = {
        column_spec.name: _get_example_value(column_spec)
        for column_spec in formula.inputs
        if not column_spec.levels
    }
    row = formula.encode(
        formula.make_reference_table(1, {name: [value] for name, value in numeric_values.items()})
    )
    linear_predictor = formula.compute_eta(row)
    values: dict[str, float | str] = {
        column_spec.name: numeric_values.get(column_spec.name, column_spec.reference)
        for column_spec in formula.inputs
    }
    logs = {
        column_spec.name: float(column_spec.transform(np.array([numeric_values[column_spec.name]]))[0])
        for column_spec in formula.inputs
        if column_spec.log
    }
    return Example(
        values=values,
        logs=logs,
        features=tuple(row[0]),
        linear=linear_predictor[0],
        prediction=formula.link_function.invert(formula.compute_linear_predictors(row)[:, 0])[0],
    )
