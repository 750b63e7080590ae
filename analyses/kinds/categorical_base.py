"""Base classes and row scores for ordinal and multiclass outcomes.

`y` holds each row's zero-based level index, and predictions have shape (rows, levels).
"""

import math
from abc import abstractmethod
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field
from scipy.special import entr

from fitbrief.analyses.core.encoder import MIN_ROWS_PER_LEVEL, Encoder, LeakCode, OutcomeCoding
from fitbrief.analyses.core.name_resolution import factorise_column, find_level_index
from fitbrief.analyses.core.records import Estimate, Floats, Indices, Real, Record
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import RowSelector
from fitbrief.analyses.inference.sample_size import RISK_MARGIN, compute_overfitting_sample_sizes
from fitbrief.analyses.kinds.classification.kind import calibrate_risks
from fitbrief.analyses.kinds.leakage import NEAR_PERFECT_AGREEMENT, detect_binary_leak, detect_numeric_leak
from fitbrief.analyses.kinds.likelihood_base import (
    LikelihoodEvaluator,
    LikelihoodFitter,
    estimate_anticipated_r2,
)
from fitbrief.analyses.validation.calibration import Calibration
from fitbrief.analyses.validation.metrics import estimate_auc
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MAX_LEVELS = 30
MIN_PROBABILITY = 1e-5  # keeps the log loss finite for a level that is absent from a training fold


@dataclass(frozen=True)
class CategoricalCoding(OutcomeCoding):
    def encode(self, table: Table, name: str) -> Floats:
        """Return each row's index in `target.levels`, or NaN if its level is missing or was absent from training."""
        column, level_indices = factorise_column(table, name)
        codes = np.full(len(column.levels) + 1, np.nan)
        for text in (*self.target.levels, *self.merged_levels):
            if (index := find_level_index(column, text)) is not None:
                codes[index] = self.target.levels.index(self.merged_levels.get(text, text))
        return np.asarray(codes[level_indices])


def count_observed_levels(table: Table, name: str, row_indices: Indices) -> dict[str, int]:
    """Return the row count of each level of column `name` that occurs in `row_indices`, in the column's level order."""
    column, level_indices = factorise_column(table, name)
    counts = np.bincount(
        level_indices[row_indices], select_weights(table.frequencies, row_indices), len(column.levels)
    )
    return {level: int(count) for level, count in zip(column.levels, counts, strict=True) if count}


def check_level_count(level_counts: dict[str, int], name: str) -> dict[str, int]:
    """Return `level_counts` unchanged, or raise InputError if the outcome `name` has more than MAX_LEVELS levels."""
    if len(level_counts) > MAX_LEVELS:
        raise InputError(
            f'The outcome "{name}" has {len(level_counts):,} levels, and fitbrief models up to {MAX_LEVELS}. '
            f"Merge some, name one event with --positive LEVEL, or, for a quantity, "
            f'add --kind regression --numeric "{name}".'
        )
    return level_counts


def get_true_level_probability(y: Floats, probabilities: Floats) -> Floats:
    """Return the probability assigned to each row's true level `y`, from `probabilities` of shape (..., rows,
    levels).
    """
    return np.asarray(probabilities[..., np.arange(len(y)), y.astype(np.intp)])


def compute_log_loss(y: Floats, probabilities: Floats) -> Floats:
    """Return each row's negative log probability of its true level, with probabilities floored at MIN_PROBABILITY."""
    return -np.log(np.maximum(get_true_level_probability(y, probabilities), MIN_PROBABILITY))


def is_top_prediction(y: Floats, probabilities: Floats) -> Floats:
    """Return 1.0 for each row whose most probable level is the true level `y`, and 0.0 otherwise."""
    return np.asarray(probabilities.argmax(axis=-1) == y, float)


def compute_confusion_matrix(predictions: PredictionSet) -> Floats:
    """Return weighted row counts of true level by most probable level, averaged over cross-validation repeats."""
    level_count = predictions.predicted.shape[-1]
    cell_indices = predictions.y.astype(np.intp) * level_count + predictions.predicted.argmax(axis=-1)
    weights = np.resize(predictions.weights, cell_indices.size)
    return np.bincount(cell_indices.ravel(), weights, minlength=level_count**2).reshape(
        level_count, level_count
    ) / len(cell_indices)


def to_binary_predictions(predictions: PredictionSet, level_mask: np.ndarray) -> PredictionSet:
    """Collapse multi-level outcomes and probabilities to binary ones: the levels in `level_mask` against the rest."""
    return replace(
        predictions,
        y=level_mask[predictions.y.astype(np.intp)] * 1.0,
        predicted=predictions.predicted @ level_mask,
    )


class LevelContrast(Record):
    """Performance for one class, or for all grades from one upwards, against the remaining levels."""

    level: str
    rows: int
    proportion: Real = Field(validation_alias="share", serialization_alias="share")
    auc: Estimate
    calibration: Calibration | None  # none without a signal

    @classmethod
    def from_level_mask(cls, level: str, level_mask: np.ndarray, evidence: ModelComparison) -> LevelContrast:
        """Compute the out-of-fold prevalence, AUC and calibration of the levels in `level_mask` against the rest."""
        binary_predictions = to_binary_predictions(evidence.scored, level_mask)
        can_calibrate = evidence.has_signal and 0 < binary_predictions.y.sum() < len(binary_predictions.y)
        calibration = calibrate_risks(binary_predictions) if can_calibrate else None
        return cls(
            level=level,
            rows=binary_predictions.count_rows(binary_predictions.y == 1),
            proportion=binary_predictions.compute_mean(binary_predictions.y),
            auc=estimate_auc(binary_predictions),
            calibration=calibration,
        )


class CategoricalEncoder(Encoder):
    @property
    def levels(self) -> tuple[str, ...]:
        return self.settings.target.levels

    def get_fold_strata(self, y: Floats) -> Floats:
        return y

    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        """Detect a column that determines every level, is observed for only one, or was binned to define the levels.

        A column that separates only one level from the rest is not a leak.
        """
        for level_mask in (
            y == level for level in np.unique(y) if MIN_ROWS_PER_LEVEL <= np.sum(y == level) < len(y)
        ):
            if (
                np.isnan(x).any()
                and detect_binary_leak(x, level_mask * 1.0, is_label) == "filled_for_one_class"
            ):
                return "filled_for_one_class"
        x, y = x[~np.isnan(x)], y[~np.isnan(x)]
        if len(np.unique(y)) < 2:
            return None
        values, value_indices = np.unique(x, return_inverse=True)
        if len(values) * MIN_ROWS_PER_LEVEL <= len(x) and (is_label or len(values) <= len(self.levels)):
            contingency_table = np.zeros((len(values), len(self.levels)))
            np.add.at(contingency_table, (value_indices, y.astype(np.intp)), 1)
            if len(x) - contingency_table.max(axis=1).sum() <= 2 * (1 - NEAR_PERFECT_AGREEMENT) * (
                len(x) - contingency_table.sum(axis=0).max()
            ):
                return "copy" if len(values) == len(self.levels) else "determines_class"
        # With the roles swapped, test whether the levels are bins of `x`.
        return "cut" if not is_label and detect_numeric_leak(y, x, True) else None


class CategoricalFitter(LikelihoodFitter):
    encoder: CategoricalEncoder
    prediction_type = "levels"

    @property
    @abstractmethod
    def linear_predictor_count(self) -> int:
        """The number of linear predictors, and so of coefficients per design column."""

    def predict_estimator(self, estimator: Any, X: Floats, table: Table, row_indices: RowSelector) -> Floats:
        probabilities = np.zeros((len(X), len(self.encoder.levels)))
        probabilities[:, np.asarray(estimator.classes_, np.intp)] = estimator.predict_proba(X)
        return probabilities


class CategoricalEvaluator(LikelihoodEvaluator):
    fitter: CategoricalFitter

    def compute_required_sample_sizes(
        self, evidence: ModelComparison, parameter_count: int
    ) -> tuple[float, dict[str, int]]:
        proportions = (
            np.bincount(evidence.data.y.astype(np.intp), evidence.data.sample_weight)
            / evidence.data.row_count
        )
        null_loss, model_loss = (
            evidence.validated[n].scored.compute_mean_score(compute_log_loss)
            for n in ("baseline", evidence.recommended)
        )
        r2 = estimate_anticipated_r2(
            evidence, null_loss - model_loss, max_r2 := -np.expm1(-2 * entr(proportions).sum())
        )
        overall_risk_rows = math.ceil((1.96 / RISK_MARGIN) ** 2 * (proportions * (1 - proportions)).max())
        return r2, compute_overfitting_sample_sizes(
            parameter_count * self.fitter.linear_predictor_count, r2, max_r2
        ) | {"overall_risk": overall_risk_rows}
