"""The choice between a skewed column and its logarithm, by the outcome of a least-squares fit."""

from copy import replace

import numpy as np

from fitbrief.analyses.core.frequencies import sample_rows
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import DesignSpec
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.linalg import standardise_columns

MAX_PILOT_ROWS, MAX_PILOT_COLUMNS, MIN_ROWS_PER_COLUMN = 2000, 30, 5
MIN_GAIN_Z = 1.5  # standard errors of the gain in leave-one-out loss
PILOT_RIDGE = 1e-6  # per row, for exactly collinear columns


def undo_harmful_logs(design_spec: DesignSpec, training_set: TrainingSet) -> DesignSpec:
    """Return `design_spec` without the log transforms of columns in which the outcome is clearly linear.

    A pilot regression has the numeric columns that correlate most with the outcome. Each logged one is tried
    untransformed, the most correlated first, and stays so if that lowers the leave-one-out squared error by
    MIN_GAIN_Z standard errors. One extreme row can give at most one standard error.
    """
    specs = [spec for spec in design_spec.inputs if not spec.levels]
    if not any(spec.log for spec in specs):
        return design_spec
    frequencies = training_set.frequencies if training_set.data.has_frequencies else None
    indices = sample_rows(np.arange(len(training_set.y)), frequencies, MAX_PILOT_ROWS)
    table, row_indices, y = (
        training_set.data.table,
        training_set.row_indices[indices],
        training_set.y[indices],
    )
    weights = select_weights(training_set.sample_weight, indices)
    weights = np.ones(len(y)) if weights is None or frequencies is not None else weights
    raw_specs = [replace(spec, log=False, log_shift=0.0) for spec in specs]
    Z, raw = (
        standardise_columns(
            np.column_stack([spec.read_transformed(table, row_indices) for spec in variants])
        )[0]
        for variants in (specs, raw_specs)
    )
    y = y - y.mean()
    correlations = np.maximum(np.abs(Z @ y), np.abs(raw @ y))
    columns = np.argsort(-correlations, kind="stable")[
        : min(MAX_PILOT_COLUMNS, len(y) // MIN_ROWS_PER_COLUMN)
    ]
    pilot = np.vstack([Z[columns], np.ones(len(y))])
    losses, replacements = _compute_leave_one_out_losses(pilot, y, weights), {}
    for k, j in enumerate(columns.tolist()):
        if not specs[j].log or specs[j].knots:
            continue
        trial = pilot.copy()
        trial[k] = raw[j]
        trial_losses = _compute_leave_one_out_losses(trial, y, weights)
        gains = weights * (losses - trial_losses)
        if gains.sum() > MIN_GAIN_Z * np.linalg.norm(gains - gains.mean()):
            pilot, losses, replacements[specs[j].name] = trial, trial_losses, raw_specs[j]
    return replace(
        design_spec, inputs=tuple(replacements.get(spec.name, spec) for spec in design_spec.inputs)
    )


def _compute_leave_one_out_losses(Z: Floats, y: Floats, weights: Floats) -> Floats:
    """Return each row's squared error in the weighted regression of `y` on `Z` (columns x rows) without that row."""
    weighted = Z * weights
    information = weighted @ Z.T + PILOT_RIDGE * weights.sum() * np.eye(len(Z))
    projection = np.linalg.inv(information) @ weighted
    leverages = (Z * projection).sum(axis=0)
    residuals = y - (projection @ y) @ Z
    return np.asarray((residuals / (1 - leverages)) ** 2)
