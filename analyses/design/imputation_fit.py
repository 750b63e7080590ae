"""Fitting of regression imputers for numeric columns, from the other columns of the training rows."""

from collections.abc import Iterator, Sequence
from copy import replace
from math import floor, log10

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE, round_range
from fitbrief.analyses.core.frequencies import sample_rows
from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS
from fitbrief.analyses.design.design_spec import NOT_RECORDED, OTHER_LEVEL, ColumnSpec
from fitbrief.analyses.design.imputation import ColumnScaler, RegressionImputer
from fitbrief.analyses.design.multivariate_normal import IncompleteNormalModel, estimate_iteration_cost

MAX_COLUMNS, MAX_LEVELS, MAX_AUXILIARY_VARIABLES = 80, 6, 8
MIN_ROWS_PER_COLUMN, MAX_MISSING_PER_ROW = 3, 8  # a row's cost is cubic in its missing count
MIN_PAIR_ROWS = 5  # per stored correlation: observed in one column, and not at the other's median
MIN_ITERATIONS, MAX_ITERATIONS = 6, 40
COST_BUDGET, MIN_SAMPLE_ROWS = 1e8, 300  # in the units of `estimate_iteration_cost`; the smallest subsample
# fraction left by earlier auxiliary variables; with less, rounding dominates the weight
MIN_RESIDUAL_VARIANCE = 0.01
MIN_SURROGATE_R2 = 0.1  # for a variable that is kept only in case better ones are missing
DIGITS = 4


def fit_imputers(
    data: Dataset,
    row_indices: Indices,
    inputs: Sequence[ColumnSpec],
    force: bool = False,
    frequencies: Indices | None = None,
) -> dict[str, RegressionImputer]:
    """Return, by name, a regression imputer for each numeric input that other `inputs` predict.

    Correlations are estimated by EM on `row_indices`; the outcome is not a covariate. The result is empty if no
    numeric input has a missing value, unless `force`. The subsamples are drawn from the rows repeated by their
    `frequencies`, and the moments use the sampling weights of `data`.
    """
    row_indices = sample_rows(row_indices, frequencies, MAX_FOLD_ROWS)
    missing_counts = [
        np.count_nonzero(np.isnan(data.table[column_spec.name].take(row_indices)))
        for column_spec in inputs
        if not column_spec.levels
    ]
    if not missing_counts or not (force or any(missing_counts)):
        return {}
    max_columns = int(
        min(
            MAX_COLUMNS,
            len(row_indices) / MIN_ROWS_PER_COLUMN,
            MAX_MISSING_PER_ROW * len(row_indices) / max(sum(missing_counts) / len(missing_counts), 1),
        )
    )
    scalers = [
        scaler
        for column_spec in _select_imputation_inputs(data, row_indices, inputs, max_columns)
        for scaler in _generate_scalers(data, row_indices, column_spec)
    ][:max_columns]
    if len(scalers) < 2:
        return {}
    X = np.column_stack([scaler.read_standardised(data.table, row_indices) for scaler in scalers])
    cost = estimate_iteration_cost(np.isnan(X))
    max_sample_rows = max(
        int(len(X) * COST_BUDGET / MIN_ITERATIONS / cost), MIN_SAMPLE_ROWS, MIN_ROWS_PER_COLUMN * len(scalers)
    )
    sample_indices = make_even_indices(len(X), max_sample_rows)
    X, row_indices, iteration_budget = (
        X[sample_indices],
        row_indices[sample_indices],
        COST_BUDGET / cost * len(X) / len(sample_indices),
    )

    is_supported = _find_supported_pairs(X, row_indices, data.groups)
    kept_indices = np.flatnonzero(is_supported.diagonal())
    if len(kept_indices) < 2:
        return {}
    X, is_supported = X[:, kept_indices], is_supported[np.ix_(kept_indices, kept_indices)]
    sampling_weights = None if data.has_frequencies else data.get_sample_weight(row_indices)
    mean, covariance = IncompleteNormalModel(X, sampling_weights).estimate_moments(
        int(np.clip(iteration_budget, MIN_ITERATIONS, MAX_ITERATIONS))
    )
    std = np.sqrt(covariance.diagonal())
    scalers = [
        _with_rounded_moments(scalers[j], *moments)
        for j, *moments in zip(kept_indices, mean, std, strict=True)
    ]
    correlations = (covariance / np.outer(std, std)).round(DIGITS)
    observed_mask = np.asarray(~np.isnan(X), float)
    pair_counts = observed_mask.T @ observed_mask * (is_supported & is_supported.T)
    imputers = {}
    for j, target_scaler in enumerate(scalers):
        if not target_scaler.level and (
            auxiliary_indices := _select_auxiliary_variables(correlations, pair_counts, j)
        ):
            auxiliary_correlations = tuple(
                tuple(correlations[k, auxiliary_indices[:position]].tolist())
                for position, k in enumerate(auxiliary_indices)
            )
            target_correlations = tuple(correlations[j, auxiliary_indices].tolist())
            imputers[target_scaler.name] = RegressionImputer(
                target_scaler,
                tuple(scalers[k] for k in auxiliary_indices),
                target_correlations,
                auxiliary_correlations,
            )
    return imputers


def _select_imputation_inputs(
    data: Dataset, row_indices: Indices, inputs: Sequence[ColumnSpec], max_columns: int
) -> list[ColumnSpec]:
    """Return at most `max_columns` inputs, numeric first; if too many, those most correlated with the outcome."""
    numeric_specs = [column_spec for column_spec in inputs if not column_spec.levels]
    if len(numeric_specs) > max_columns:
        row_indices = row_indices[make_even_indices(len(row_indices), 10 * MIN_SAMPLE_ROWS)]
        X, y = (
            np.array([data.table[column_spec.name].take(row_indices) for column_spec in numeric_specs]),
            data.compute_null_residuals(row_indices),
        )
        X = np.nan_to_num(X - np.array([[column_spec.median] for column_spec in numeric_specs]))
        association = np.abs(X @ (y.T - y.mean(axis=1))).max(axis=1) / np.maximum(X.std(axis=1), 1e-300)
        numeric_specs = [
            numeric_specs[j] for j in np.sort(np.argsort(-association, kind="stable")[:max_columns])
        ]
    return [*numeric_specs, *(column_spec for column_spec in inputs if column_spec.levels)][:max_columns]


def _generate_scalers(data: Dataset, row_indices: Indices, column_spec: ColumnSpec) -> Iterator[ColumnScaler]:
    """Yield one scaler for a numeric column, or one for each frequent non-reference level of a factor."""
    if column_spec.levels:
        counts = np.bincount(
            column_spec.get_level_indices(data.table, row_indices) + 2, minlength=len(column_spec.levels) + 2
        )[2:]
        # The most frequent level is the reference.
        for k in np.argsort(-counts, kind="stable")[1 : MAX_LEVELS + 1]:
            if column_spec.levels[k] not in (NOT_RECORDED, OTHER_LEVEL):
                yield ColumnScaler(column_spec.name, column_spec.levels[k])
    else:
        low, high = np.clip(
            round_range(np.r_[column_spec.low, column_spec.high]), column_spec.floor, column_spec.ceiling
        ).tolist()
        yield ColumnScaler(
            column_spec.name,
            "",
            low,
            high,
            column_spec.log,
            column_spec.spike,
            log_shift=column_spec.log_shift,
        )


def _find_supported_pairs(X: Floats, row_indices: Indices, groups: Indices) -> np.ndarray:
    """Return a mask whose (i, j) entry is true if enough rows have column j observed and column i off its median.

    A correlation from fewer rows would disclose one person's values.
    """
    row_indices, first_occurrences = np.unique(row_indices, return_index=True)
    sorted_values = np.sort(X := X[first_occurrences], axis=0)
    observed_mask = ~np.isnan(X)
    medians = sorted_values[observed_mask.sum(axis=0) // 2, np.arange(X.shape[1])]
    off_median_mask = observed_mask & (medians != X)
    subjects, subject_indices = np.unique_inverse(groups[row_indices])
    if len(subjects) < len(row_indices):
        off_median_mask &= [
            np.count_nonzero(np.bincount(subject_indices[column_mask])) >= MIN_CELL_SIZE
            for column_mask in off_median_mask.T
        ]
    return np.asarray(off_median_mask.T.astype(float) @ observed_mask >= MIN_PAIR_ROWS)


def _with_rounded_moments(scaler: ColumnScaler, mean: float, std: float) -> ColumnScaler:
    """Return `scaler` with `mean` and `std`, both rounded to the decimals that give `std` `DIGITS` digits."""
    decimals = DIGITS - 1 - floor(log10(std))
    return replace(scaler, mean=round(float(mean), decimals), spread=round(float(std), decimals))


def _select_auxiliary_variables(correlations: Floats, pair_counts: Floats, target_index: int) -> list[int]:
    """Return the indices of predictors for column `target_index`: by forward selection, followed by surrogates.

    `pair_counts` holds the number of rows in which both columns are observed.
    """
    residual_covariance, row_counts, auxiliary_indices = (
        correlations.copy(),
        pair_counts[target_index],
        list[int](),
    )
    usable = (row_counts > 0) & (np.arange(len(row_counts)) != target_index)
    # The BIC penalty, or with many columns that of the risk inflation criterion, as a squared correlation.
    r2_threshold = -np.expm1(
        -np.log(np.maximum(row_counts, len(row_counts) ** 2)) / np.maximum(row_counts - 2, 1)
    )
    marginal_r2 = correlations[target_index] ** 2
    surrogate_scores = marginal_r2 * (marginal_r2 > np.maximum(r2_threshold, MIN_SURROGATE_R2))
    while (
        len(auxiliary_indices) < MAX_AUXILIARY_VARIABLES
        and residual_covariance[target_index, target_index] > MIN_RESIDUAL_VARIANCE / 10
    ):
        usable &= residual_covariance.diagonal() > MIN_RESIDUAL_VARIANCE
        partial_r2 = (
            residual_covariance[target_index] ** 2
            / np.maximum(residual_covariance.diagonal(), MIN_RESIDUAL_VARIANCE)
            / residual_covariance[target_index, target_index]
        )
        selection_scores = usable * np.where(partial_r2 > r2_threshold, 1 + partial_r2, surrogate_scores)
        if not selection_scores[best_index := int(selection_scores.argmax())]:
            break
        auxiliary_indices.append(best_index)
        usable &= pair_counts[best_index] > 0
        residual_covariance -= np.outer(
            residual_covariance[best_index],
            residual_covariance[best_index] / residual_covariance[best_index, best_index],
        )
    return auxiliary_indices
