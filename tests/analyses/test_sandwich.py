"""Sandwich covariances agree with R and statsmodels, and intervals hold under unequal variance."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from fitbrief.analyses.inference.covariance import compute_fit_covariance
from fitbrief.analyses.inference.regression_diagnostics import compute_nonlinearity_test
from fitbrief.analyses.solvers.likelihoods.counts import Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.model_fit import fit_model

FIXTURES = Path(__file__).parents[1] / "solvers" / "fixtures"
R = json.loads((FIXTURES / "likelihoods.json").read_text())
TABLE = pd.read_csv(FIXTURES / "likelihoods.csv")
DESIGN = TABLE.iloc[:, : len(R["groups"])].to_numpy()


def compute_covariance(X, y, likelihood_class=Gaussian, groups=None):
    likelihood, groups = likelihood_class(y), np.arange(len(y)) if groups is None else groups
    return compute_fit_covariance(fit_model(X, likelihood), X, likelihood, groups)


def test_cox_cluster_errors_equal_coxph():
    y, groups = np.c_[TABLE.time, TABLE.status == 1], TABLE.cluster.to_numpy()
    covariance = compute_covariance(DESIGN, y, Cox, groups)
    cluster_count = TABLE.cluster.nunique()  # coxph omits the G / (G - 1) correction
    expected = np.square(R["robust_se"]) * cluster_count / (cluster_count - 1)
    assert_allclose(covariance.diagonal()[1:], expected, rtol=1e-5)


def test_poisson_cluster_covariance_equals_statsmodels():
    y, groups = TABLE["count"].to_numpy(float), np.arange(len(TABLE)) // 5
    expected = sm.GLM(y, sm.add_constant(DESIGN), sm.families.Poisson()).fit(
        cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}, tol=1e-12
    )
    covariance = compute_covariance(DESIGN, y, Poisson, groups)
    assert_allclose(covariance, expected.cov_params() * (1 + 1 / groups.max()), rtol=1e-5)


def test_hc3_equals_statsmodels_and_is_zero_for_an_aliased_column():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(80, 3)) * [1, 1e4, 1e-3] + [0, 1e6, 0]
    y = X[:, 0] * (1 + rng.normal(size=80))
    covariance = compute_covariance(np.c_[X, 2 * X[:, 0]], y)
    assert_allclose(covariance[:4, :4], sm.OLS(y, sm.add_constant(X)).fit().cov_HC3, rtol=1e-6)
    assert not covariance[4].any()


@pytest.mark.parametrize("level_values", [[2.0], [2.0, 2.0, 2.0]])
def test_a_rare_level_with_zero_residuals_gets_the_pooled_variance(level_values):
    y = np.r_[level_values, np.random.default_rng(0).normal(size=200)]
    X = (np.arange(len(y)) < len(level_values))[:, None] * 1.0
    expected = sm.OLS(y, sm.add_constant(X)).fit().cov_params()
    assert compute_covariance(X, y)[1, 1] == pytest.approx(expected[1, 1], rel=0.01)


def test_the_curvature_test_keeps_its_level_under_unequal_variance():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(200):
        X = rng.normal(size=(150, 1))
        y = X[:, 0] + X[:, 0] ** 2 * rng.normal(size=150)
        p_values.append(compute_nonlinearity_test(X, X**2, Gaussian(y), fit_model(X, Gaussian(y)))[0])
    assert np.mean(np.array(p_values) < 0.05) < 0.1


def test_medexp_poor_health_has_the_hc3_interval_of_r(make_report, load_public_table):
    frame = load_public_table("Ecdat::MedExp")
    report = make_report(frame, "med", prespecified=True, models=None, transform="none")
    effects = report.results.sections["final"]["effects"]
    poor = next(e for e in effects if list(e["contrast"]["levels"]) == ["poor"])
    assert [poor["size"][key] for key in ("value", "low", "high")] == pytest.approx([839, -146, 1823], abs=1)
    assert poor["p_value"] > 0.05


@pytest.mark.parametrize("missing_count", [0, 10])
@pytest.mark.parametrize("kind", ["regression", "dose"])
def test_a_small_noisy_group_gets_the_standard_error_of_its_own_variance(make_report, kind, missing_count):
    rng = np.random.default_rng(0)
    x, noisy = rng.uniform(10, 20, 400), np.arange(400) < 40
    y = 100 + 5 * x + np.where(noisy, 10, 1) * rng.normal(size=400)
    frame = pd.DataFrame({"x": x, "group": np.where(noisy, "b", "a"), "y": y})
    frame.loc[400 - missing_count :, "x"] = np.nan
    options = {"dose": {"power": 1}} if kind == "dose" else {}
    results = make_report(
        frame, kind=kind, prespecified=True, models=None, missing="impute", **options
    ).results
    # The classical standard error is about 0.55.
    assert results.sections["final"]["errors"][-1] == pytest.approx(10 / np.sqrt(40), rel=0.4)
