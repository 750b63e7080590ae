"""Tests of association between the candidate columns and the outcome, which need no fitted model."""

from functools import partial

import numpy as np

from fitbrief.analyses.core.intraclass_correlation import compute_fractional_ranks
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS
from fitbrief.analyses.inference.association import (
    compute_bonferroni_p_value,
    compute_global_p_value,
    find_associated_columns,
)
from fitbrief.analyses.procedures.target_encoding import fit_target_encoding
from fitbrief.analyses.procedures.training import TrainingSet

MAX_TESTED_CELLS = 20_000_000


def encode_for_association_test(training_set: TrainingSet, row_indices: Indices) -> Floats:
    """Return the design matrix at `row_indices`, with one-way held-out target encodings that can be tested
    like any column.
    """
    held_out_scores = fit_target_encoding(training_set.design_spec, training_set, one_way=True)[1]
    return training_set.design_spec.encode(training_set.data.table, row_indices, held_out_scores)


def compute_association_p_value(training_set: TrainingSet) -> float:
    """Return the p-value of no association: by permutation, or by Bonferroni's bound if columns were screened."""
    X, null_residuals, groups, sample_weight = _prepare_association_data(training_set)
    candidate_count = max(training_set.data.parameter_count, X.shape[1])
    permutation_test = partial(compute_global_p_value, test_count=len(null_residuals))
    test = (
        partial(compute_bonferroni_p_value, candidate_count=candidate_count)
        if training_set.screened_column_count
        else permutation_test
    )
    return min(
        len(null_residuals) * min(test(X, y, groups, sample_weight=sample_weight) for y in null_residuals),
        1.0,
    )


def find_associated_terms(training_set: TrainingSet) -> list[str]:
    """Return the terms whose univariate association is significant, allowing for the number of tests."""
    X, null_residuals, groups, sample_weight = _prepare_association_data(training_set)
    test_count = max(training_set.data.parameter_count, X.shape[1], 1) * len(null_residuals)
    column_indices = [
        j for y in null_residuals for j in find_associated_columns(X, y, groups, test_count, sample_weight)
    ]
    return list(dict.fromkeys(training_set.design_spec.features[j].term for j in column_indices))


def _prepare_association_data(training_set: TrainingSet) -> tuple[Floats, Floats, Indices, Floats | None]:
    """Return the design matrix, the null residuals (components x rows), the groups and the weights of an
    evenly spaced subsample.
    """
    data, design_spec = training_set.data, training_set.design_spec
    row_indices = data.sample_rows(min(MAX_FOLD_ROWS, MAX_TESTED_CELLS // max(len(design_spec.features), 1)))
    sample = data.select_copies(row_indices)
    X, y, groups = (
        encode_for_association_test(training_set, row_indices),
        sample.null_residuals.T,
        sample.groups,
    )
    X = training_set.fitter.encoder.make_score_design(X, sample.y)
    # Subject-level scores are studentised, so one outlier would mask any association; ranking prevents
    # that. Residuals are not ranked: only their mean is independent of the exposure or the censoring.
    has_repeated_measures = data.has_clusters and not (data.cv_strategy.is_time_series or data.survey)
    if has_repeated_measures and np.array_equal(
        y.T, [training_set.fitter.encoder.to_scalar_outcome(sample.y)]
    ):
        y = compute_fractional_ranks(y[:, 0])[:, None]
    X, y = data.cv_strategy.difference_series(X), data.cv_strategy.difference_series(y)
    return X, y.T, groups[len(groups) - len(y) :], sample.sample_weight
