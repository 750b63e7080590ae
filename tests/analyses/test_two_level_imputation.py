"""Imputation for mixed models. Expected values are those of the simulation, and of the complete data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fitbrief
from fitbrief.analyses.design.two_level_normal import compute_cluster_means, generate_two_level_imputations

CLUSTERS = np.arange(1200) // 10


def simulate_columns():
    """Return complete and incomplete (row-level x, cluster-level w, y). Clusters explain most of x and of y."""
    rng = np.random.default_rng(0)
    x_means, w, intercepts = (2 * rng.normal(size=(120, 3)))[CLUSTERS].T
    x = x_means + rng.normal(size=1200)
    complete = np.column_stack([x, w, x + w + 2 * intercepts + rng.normal(size=1200)])
    incomplete = complete.copy()
    incomplete[rng.random(1200) < 0.4, 0] = np.nan
    incomplete[(rng.random(1200) < 0.3) | (CLUSTERS < 15), 1] = np.nan
    return complete, incomplete


def test_imputations_keep_observed_values_cluster_level_columns_and_within_cluster_covariance():
    complete, incomplete = simulate_columns()
    draws = list(generate_two_level_imputations(incomplete, CLUSTERS, 10, 15, 3, 0))
    is_observed = ~np.isnan(incomplete)
    assert_allclose(draws[0][is_observed], complete[is_observed], atol=1e-9)
    assert_allclose(draws[0][CLUSTERS >= 15, 1], complete[CLUSTERS >= 15, 1], atol=1e-9)
    assert draws[0][0, 1] != draws[1][0, 1]
    expected, *covariances = (
        np.cov(X - compute_cluster_means(X, CLUSTERS)[CLUSTERS], rowvar=False) for X in (complete, *draws)
    )
    assert_allclose(np.mean(covariances, axis=0), expected, rtol=0.08, atol=1e-9)


@pytest.mark.max_cv_repeats(1)
def test_a_mixed_models_slopes_are_not_attenuated():
    frame = pd.DataFrame(simulate_columns()[1], columns=["x", "w", "y"]).assign(ward=CLUSTERS)[:600]
    options = {"random": ["ward"], "missing": "impute", "keep": ["x", "w"], "bootstraps": 0, "jobs": 1}
    assert_allclose(
        fitbrief.report(frame, "y", **options).results.model.formula.coefficients[0], 1, atol=0.12
    )
    effect = fitbrief.report(
        frame.assign(arm=frame.index % 2), "y", random=["ward"], effect="arm", adjust=["x"]
    )
    assert effect.results.effect.covariance == "mixed"
