"""Brant's test (1990) of the proportional-odds assumption."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import chdtrc, expit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.linalg import Floats, Indices, find_independent_columns, standardise_columns
from fitbrief.analyses.solvers.model_fit import fit_model

# A cutpoint with fewer rows per parameter on either side is omitted: its Wald test has inflated type I error.
MIN_ROWS_PER_PARAMETER = 5


@dataclass(frozen=True)
class BrantTest:
    """Wald statistics: one per term, and a last for the global test. With fewer than two `cuts`, `p` is NaN."""

    chi_square: Floats
    df: Indices
    p: Floats
    cuts: Indices  # the grades above which a logistic model was fitted
    slopes: Floats  # cuts x columns


def compute_brant_test(X: Floats, y: Floats, term_indices: Indices, data: Dataset | None = None) -> BrantTest:
    """Test whether binary logistic fits of `y > grade` on `X` have equal coefficients at every grade (Brant's
    Wald test).

    `term_indices` gives each column's term. Cutpoints that are separated or have too few rows are omitted.
    If `data`, which has these rows, is a survey, the fits are weighted and the tests are design-based
    adjusted Wald tests (Korn and Graubard, 1990); those with more parameters than the design allows are NaN.
    """
    sample_weight = None if data is None else data.sample_weight
    Z, scaling = standardise_columns(X)
    independent_columns = find_independent_columns(Z @ Z.T / len(y))[0]
    basis = np.vstack([np.ones(len(y)), Z[independent_columns]])
    grades, counts = np.unique(y, return_counts=True)
    has_enough_rows = np.minimum(counts.cumsum(), len(y) - counts.cumsum()) >= MIN_ROWS_PER_PARAMETER * len(
        basis
    )
    fits_by_grade = {
        int(grade): fit_model(basis[1:].T, Binomial(y > grade, sample_weight=sample_weight), firth=False)
        for grade in grades[has_enough_rows]
    }
    cuts = [grade for grade, fit in fits_by_grade.items() if fit.converged]
    fits, column_count = [fits_by_grade[grade] for grade in cuts], len(independent_columns)
    upper_probabilities = [expit(fit.intercept + fit.coefficients @ basis[1:]) for fit in fits]
    covariance = np.empty((len(fits), column_count, len(fits), column_count))
    for j, k in combinations_with_replacement(range(len(fits)), 2):
        cross_information = (basis * (upper_probabilities[k] * (1 - upper_probabilities[j]))) @ basis.T
        covariance[j, :, k] = (fits[j].covariance @ cross_information @ fits[k].covariance)[1:, 1:]
        covariance[k, :, j] = covariance[j, :, k].T
    if data is not None and data.survey and fits:
        influence, groups = (
            np.hstack([fit.compute_influence()[:, 1:] for fit in fits]),
            data.groups,
        )
        covariance = data.survey.compute_covariance(influence, groups).reshape(covariance.shape)

    coef, tests = np.array([fit.coefficients for fit in fits]).reshape(len(fits), column_count), []
    for column_mask in [
        *(term_indices[independent_columns] == term for term in range(term_indices.max(initial=-1) + 1)),
        term_indices[independent_columns] >= 0,
    ]:
        differences = np.diff(coef[:, column_mask], axis=0).ravel()
        term_covariance = covariance[:, column_mask][..., column_mask]
        row_differences = np.diff(term_covariance, axis=0)
        variance = np.diff(row_differences, axis=2).reshape(len(differences), len(differences))
        tests.append(
            (
                differences @ np.linalg.pinv(variance, hermitian=True) @ differences
                if len(differences)
                else 0.0,
                len(differences),
            )
        )
    chi_square, df = map(np.array, zip(*tests, strict=True))
    unscaled_coef = np.zeros((len(fits), X.shape[1]))
    unscaled_coef[:, independent_columns] = coef * scaling.factor[independent_columns]
    p = np.where(df > 0, chdtrc(df, np.maximum(chi_square, 0)), np.nan)
    if data is not None and data.survey:
        p = data.survey.compute_wald_p_values(chi_square, df, data.groups)
    return BrantTest(chi_square, df, p, np.array(cuts, dtype=np.intp), unscaled_coef)
