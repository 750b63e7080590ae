"""Intervals for one subject's risk, where the formula was selected or shrunk."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

import fitbrief
from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.posterior import _Gaussian, fit_predictor_posterior

SIMULATION = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "risk_coverage.py")


@pytest.mark.parametrize("design_effect", [1, 3])
def test_with_many_rows_the_posterior_is_that_of_maximum_likelihood(design_effect):
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=(5000, 3)))
    y = 1.0 * (rng.random(len(X)) < expit(X @ [-1, 1, -0.8, 0.6]))
    posterior, expected = fit_predictor_posterior(X.T, Binomial(y), design_effect), sm.Logit(y, X).fit(disp=0)
    np.testing.assert_allclose(posterior.mean, expected.fittedvalues, atol=0.1)
    variances = design_effect * np.vecdot(X @ expected.cov_params(), X)
    np.testing.assert_allclose(posterior.variance, variances, rtol=0.05)


@pytest.mark.parametrize("shape", [(5, 12), (12, 5)])
def test_both_factorisations_give_the_inverse_of_the_precision_matrix(shape):
    rng = np.random.default_rng(1)
    Z, curvature, precision = rng.normal(size=shape), rng.random(shape[1]), rng.random(shape[0])
    gaussian, expected = (
        _Gaussian(Z, curvature, precision),
        np.linalg.inv(Z * curvature @ Z.T + np.diag(precision)),
    )
    np.testing.assert_allclose(gaussian.compute_diagonal(), expected.diagonal())
    np.testing.assert_allclose(gaussian.multiply_vector(Z[:, 0]), expected @ Z[:, 0])
    np.testing.assert_allclose(gaussian.compute_row_variances(Z), (Z.T @ expected @ Z).diagonal())


@pytest.mark.parametrize(
    ("kind_name", "model_name", "effects", "max_coverage"),
    [
        ("classification", "forward", "Half matter equally", 0.96),
        ("classification", "curved", "3 strong, all others weak", 0.96),
        ("survival", "lasso", "3 strong, all others weak", 0.96),
        ("survival", "lasso", "1 to 5 columns matter", 0.98),
    ],
)
def test_intervals_hold_the_true_risk_after_selection(kind_name, model_name, effects, max_coverage):
    kind, coverages = SIMULATION["make_simulated_kind"](kind_name, [model_name]), []
    for seed in range(10):
        simulation = SIMULATION["simulate_table"](kind, effects, (300, 30), seed)
        comparison = SIMULATION["fit_models"](kind, simulation.data)
        coverages.append(SIMULATION["compute_coverage"](kind, comparison, model_name, simulation))
    assert 0.85 < np.mean(coverages) < max_coverage


def test_a_bias_moves_only_the_bound_on_its_own_side():
    formula = Formula((), (Feature("x", ()),), 0.0, (1.0,), "logit")
    interval = Interval(form="logit", below=-2, above=2, spread=0.1, bias=(0.1, 0.5))
    _, low, high = interval.predict_with_bounds(formula, np.array([[-1.0], [1.0]]))
    np.testing.assert_allclose(logit([low, high]), [[-1.6, 0.8], [-0.8, 1.8]])


def test_the_baseline_hazards_of_strata_are_not_taken_for_a_bias():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.normal(size=600), "site": rng.choice(["a", "b"], 600)})
    times = rng.exponential(np.exp(-frame.x - 2 * (frame.site == "b")))
    frame["time"], frame["event"] = np.minimum(times, 2), 1 * (times < 2)
    options = {"time": "time", "strata": "site", "horizon": 0.3, "bootstraps": 0, "jobs": 1}
    models = fitbrief.report(frame, "event", models=["full", "forward"], **options).results.models
    assert not models["full"].interval.bias
    assert models["forward"].interval.bias == pytest.approx([0, 0, 0], abs=0.05)
    np.testing.assert_allclose(
        models["forward"].interval.covariance, models["full"].interval.covariance, atol=0.003
    )


def test_intervals_hold_the_true_risk_in_the_next_period_of_a_series():
    kind, coverages = SIMULATION["make_simulated_kind"]("classification", ["full"]), []
    for seed in range(12):
        simulation = SIMULATION["simulate_table"](kind, "Half matter equally", (900, 2), seed, is_series=True)
        comparison = SIMULATION["fit_models"](kind, simulation.data)
        coverages.append(SIMULATION["compute_coverage"](kind, comparison, "full", simulation))
    assert np.mean(coverages) > 0.8
