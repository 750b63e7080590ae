"""Target encoding of high-cardinality factors: each level's random effect, shrunk most for levels with few rows.

A score computed from a row's own outcome would leak it. Procedures are therefore fitted on out-of-fold scores, and
their formulas store the scores from all the training rows.
"""

from copy import replace
from typing import Protocol

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.order_statistics import select_order_statistics
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import (
    BasisFunction,
    ColumnSpec,
    DesignSpec,
    Feature,
    OutOfFoldValues,
)
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood
from fitbrief.analyses.solvers.linalg import standardise_columns
from fitbrief.analyses.solvers.random_effects import LevelEffects, fit_random_intercepts

FOLD_COUNT = 10
MAX_COVARIATES, MIN_ROWS_PER_COVARIATE = 100, 20  # that the scores are adjusted for
SIGNIFICANT_DIGITS = 4  # of the largest score


class TargetEncodingData(Protocol):
    """The part of a training set that level scores are fitted to."""

    data: Dataset
    row_indices: Indices

    @property
    def null_residuals(self) -> Floats:
        """The rows' residuals under the model without predictors."""

    @property
    def sample_weight(self) -> Floats | None: ...

    @property
    def seed(self) -> int: ...

    @property
    def scoring_targets(self) -> list[RowLikelihood]:
        """The likelihoods to fit level effects to, each of which gives the levels one score."""


def fit_target_encoding(
    design_spec: DesignSpec, training_set: TargetEncodingData, one_way: bool = False
) -> tuple[DesignSpec, OutOfFoldValues]:
    """Return `design_spec` with its factors' level scores fitted, and the training rows' out-of-fold scores.

    Folds keep each subject's rows together, and the scores are adjusted for the other features. With `one_way`, a
    fold's scores use only earlier folds, which a hypothesis test needs.
    """
    if not (factor_specs := [column_spec for column_spec in design_spec.inputs if column_spec.scores]):
        return design_spec, {}
    codes = [
        column_spec.read_transformed(training_set.data.table, training_set.row_indices).astype(np.intp)
        for column_spec in factor_specs
    ]
    data = training_set.data
    units = data.groups if data.fold_indices is None else data.fold_indices
    subjects = np.unique_inverse(units[training_set.row_indices]).inverse_indices
    folds = np.random.default_rng(training_set.seed).permutation(subjects.max() + 1) % FOLD_COUNT
    X = _select_covariates(design_spec, training_set)
    fits = [
        fit_random_intercepts(X, codes, likelihood, folds[subjects], one_way)
        for likelihood in training_set.scoring_targets
    ]
    inputs, out_of_fold_scores = {column_spec.name: column_spec for column_spec in design_spec.inputs}, {}
    for column_spec, factor_codes, *factor_fits in zip(factor_specs, codes, *fits, strict=True):
        factor_fits.sort(key=lambda fit: -fit.effects.var())  # effects are reported for the first
        inputs[column_spec.name] = _with_scores(
            column_spec, factor_codes, factor_fits, training_set.sample_weight
        )
        for k, fit in enumerate(factor_fits, 1):
            out_of_fold_scores[basis_function := BasisFunction(column_spec.name, score=k)] = np.zeros(
                len(training_set.data)
            )
            out_of_fold_scores[basis_function][training_set.row_indices] = fit.held_out
    features = []
    for feature in design_spec.features:
        if feature.parts[0].score == 1:
            features += [
                Feature(feature.term, (basis_function,))
                for basis_function in out_of_fold_scores
                if basis_function.input == feature.term
            ]
        elif not feature.parts[0].score:
            features.append(feature)
    return DesignSpec(tuple(inputs.values()), tuple(features)), out_of_fold_scores


def _select_covariates(design_spec: DesignSpec, training_set: TargetEncodingData) -> Floats:
    """Return the standardised features without scores that are most associated with the outcome, as (covariates, n)."""
    covariate_design = DesignSpec(
        design_spec.inputs, tuple(f for f in design_spec.features if not f.parts[0].score)
    )
    X, weights = (
        covariate_design.encode(training_set.data.table, training_set.row_indices),
        training_set.sample_weight,
    )
    Z = standardise_columns(X, sample_weight=weights)[0]
    association = np.linalg.norm(
        Z @ (training_set.null_residuals * (1 if weights is None else weights)).T, axis=1
    )
    size = len(X) if weights is None else round(weights.sum())
    return Z[np.argsort(-association, kind="stable")[: min(MAX_COVARIATES, size // MIN_ROWS_PER_COVARIATE)]]


def _with_scores(
    column_spec: ColumnSpec, codes: Indices, fits: list[LevelEffects], weights: Floats | None
) -> ColumnSpec:
    """Return `column_spec` with the rounded level effects of `fits` as scores, and its quartile levels."""
    scores = np.zeros((len(fits), len(column_spec.levels)))
    scores[:, : codes.max() + 1] = [fit.effects for fit in fits]
    scores = scores.round(SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(np.abs(scores).max() or 1)))) + 0.0
    order = np.argsort(scores[0, codes], kind="stable")
    sorted_codes, size = codes[order], len(codes) if weights is None else round(weights.sum())
    quartile_ranks = [size // 4, 3 * size // 4]
    q1, q3 = map(
        int, select_order_statistics(sorted_codes * 1.0, quartile_ranks, select_weights(weights, order))
    )
    if scores[0, q1] == scores[0, q3]:  # one level has half of the rows
        q1, q3 = sorted_codes[[0, -1]].tolist()
    return replace(
        column_spec, scores=tuple(map(tuple, scores.tolist())), score_error=fits[0].error, q1=q1, q3=q3
    )
