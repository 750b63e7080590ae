"""Metrics for survival, count and ordinal outcomes, against brute force, known truths and published values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.stats import kstest
from sklearn.metrics import roc_auc_score

from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.inference.sample_size import compute_survival_sample_sizes
from fitbrief.analyses.inference.survival_curves import (
    compute_censoring_weights,
    compute_pseudo_values,
)
from fitbrief.analyses.kinds.ordinal.kind import compute_ranked_probability_score
from fitbrief.analyses.kinds.ordinal.proportional_odds import compute_brant_test
from fitbrief.analyses.kinds.survival import metrics as horizon
from fitbrief.analyses.kinds.survival.calibration import (
    compute_ratio_contributions,
    compute_slope_contributions,
)
from fitbrief.analyses.kinds.survival.hazards import add_baseline_hazards
from fitbrief.analyses.model.counts import compute_count_interval, compute_expected_frequencies
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.validation.concordance import compute_harrell_contributions, compute_uno_contributions
from fitbrief.analyses.validation.metrics import compute_weighted_auc_contributions


def simulate_competing_risks(n, seed=0, competing_rate=0.5, censoring_rate=0.6):
    """Return times, statuses, the true cumulative incidence at time 1, and the linear predictors of both causes."""
    rng = np.random.default_rng(seed)
    linear_predictors = rng.normal(size=(n, 2)) * [0.8, 0.4]
    rates = np.exp(linear_predictors) * [0.6, competing_rate + 1e-12]
    latent = np.c_[rng.exponential(size=n) / (censoring_rate + 1e-12), rng.exponential(size=(n, 2)) / rates]
    risk = rates[:, 0] / rates.sum(axis=1) * -np.expm1(-rates.sum(axis=1))
    return latent.min(axis=1), latent.argmin(axis=1) * 1.0, risk, linear_predictors


def compute_metric_contributions(time, status, risk):
    event, weights = horizon.has_event_by_horizon(time, status, 1), compute_censoring_weights(time, status, 1)
    pseudo_values = compute_pseudo_values(time, status, 1)
    contributions = [
        compute_uno_contributions(time, status, risk, 1),
        compute_ratio_contributions(pseudo_values, risk),
        compute_slope_contributions(pseudo_values, risk),
    ]
    brier = compute_pseudo_values(time, status, 1, values=(event - risk) ** 2)
    return np.array([*contributions, compute_weighted_auc_contributions(event, risk, weights), brier])


def test_c_with_competing_events_and_ties_is_that_of_counting_the_pairs():
    time, status, risk, _ = simulate_competing_risks(200)
    time, risk = np.ceil(5 * time), risk.round(1)
    comparable_mask = (time > time[:, None]) | ((time == time[:, None]) & (status == 0)) | (status == 2)
    concordance = (np.sign(risk[:, None] - risk) + 1) / 2
    assert compute_harrell_contributions(time, status, risk).mean() == pytest.approx(
        concordance[comparable_mask & (status == 1)[:, None]].mean()
    )
    uncensored_status = np.where(status == 0, 1, status)
    assert compute_uno_contributions(time, uncensored_status, risk).mean() == pytest.approx(
        compute_harrell_contributions(time, uncensored_status, risk).mean()
    )


def test_censoring_weights_give_the_aalen_johansen_risk_despite_ties():
    time, status, risk, _ = simulate_competing_risks(300)
    time = np.ceil(5 * time)
    event, weights = horizon.has_event_by_horizon(time, status, 4), compute_censoring_weights(time, status, 4)
    assert weights.mean() == pytest.approx(1)
    assert compute_pseudo_values(time, status, 4).mean() == pytest.approx(np.mean(event * weights))
    expected_auc = roc_auc_score(event, risk.round(1), sample_weight=weights)
    assert compute_weighted_auc_contributions(event, risk.round(1), weights).mean() == pytest.approx(
        expected_auc
    )


@pytest.mark.parametrize("competing_rate", [0, 0.5])
def test_under_censoring_the_measures_are_unbiased_and_their_errors_are_right(competing_rate):
    truth = compute_metric_contributions(
        *simulate_competing_risks(30_000, 999, competing_rate, censoring_rate=0)[:3]
    ).mean(axis=1)
    assert_allclose(truth[1:3], 1, atol=0.03)
    runs = np.array(
        [
            compute_metric_contributions(*simulate_competing_risks(400, seed, competing_rate)[:3])
            for seed in range(100)
        ]
    )
    std = runs.mean(axis=2).std(axis=0)
    assert (np.abs(runs.mean(axis=(0, 2)) - truth) < 0.5 * std).all()
    assert_allclose(runs.std(axis=2).mean(axis=0) / np.sqrt(400), std, rtol=0.3)


def test_thinned_hazards_give_the_true_cumulative_incidence():
    time, status, risk, linear_predictors = simulate_competing_risks(30_000)
    formula = add_baseline_hazards(
        Formula.from_coefficients([0, 0], np.eye(2), "hazard"),
        SurvivalOutcome.from_fields(time, status),
        list(linear_predictors.T),
        Target(horizon=1),
    )
    predicted = formula.link_function.predict_response(
        formula.compute_linear_predictors(linear_predictors[:500])
    )
    assert_allclose(predicted, risk[:500], atol=0.015)


def test_without_events_the_measures_are_undefined():
    time, _, risk, _ = simulate_competing_risks(30)
    assert np.isnan(compute_metric_contributions(time, np.zeros(30), risk)[[0, 3]]).all()


def test_rileys_example_of_venous_thromboembolism():
    required_rows = compute_survival_sample_sizes(30, 0.051, rate=0.065, follow_up=2.07, horizon=2)
    # As printed by Whittle and Ensor's pmsampsize 0.1.0 for Python, with type="s" and these inputs.
    assert (required_rows["shrinkage"], required_rows["optimism"]) == (5143, 1039)
    # With that many subjects, the exponential model's interval for the risk just meets the margin.
    error = np.sqrt(0.065 / (required_rows["overall_risk"] * 2.07))
    assert np.exp(-2 * (0.065 - 1.96 * error)) - np.exp(-2 * 0.065) == pytest.approx(0.05, abs=3e-4)


@pytest.mark.parametrize("theta", [np.inf, 1.5])
def test_count_intervals_and_frequencies_match_simulated_counts(theta):
    rng = np.random.default_rng(0)
    mean = rng.uniform(0.1, 20, 20_000)
    y = rng.poisson(mean * (1 if np.isinf(theta) else rng.gamma(theta, 1 / theta, len(mean))))
    low, high = compute_count_interval(mean, theta)
    assert (low >= 0).all() and (np.r_[low, high] % 1 == 0).all()
    assert max((y < low).mean(), (y > high).mean()) < 0.027 < ((y <= low).mean() + (y >= high).mean()) / 2
    assert_allclose(
        compute_expected_frequencies(mean, theta, np.arange(4)), np.bincount(np.minimum(y, 3)), rtol=0.1
    )


@pytest.mark.parametrize("theta", [0.05, 3, 1e5, np.inf])
def test_count_intervals_equal_the_quantiles_of_scipy(theta):
    mean = np.r_[np.nan, 0, np.geomspace(1e-6, 1e5, 200)]
    distribution = stats.poisson(mean) if np.isinf(theta) else stats.nbinom(theta, theta / (theta + mean))
    assert_allclose(compute_count_interval(mean, theta), distribution.ppf([[0.025], [0.975]]))


def test_the_ranked_probability_score_and_the_interval_of_grades():
    probabilities = np.array([[0.2, 0.5, 0.3], [0.01, 0.01, 0.98]])
    assert_allclose(
        compute_ranked_probability_score(np.array([0, 2]), probabilities),
        [(0.64 + 0.09) / 2, (1e-4 + 4e-4) / 2],
    )
    assert np.transpose(
        Interval(form="grades", level=0.95).compute_outcome_bounds(probabilities)
    ).tolist() == [[0, 2], [2, 2]]


def test_the_test_of_proportional_odds_keeps_its_size_and_finds_the_term_that_breaks_it():
    def compute_p_values(seed, scale_effect):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 3))
        latent = X @ [1, 0.5, 0] + rng.logistic(size=500) * np.exp(scale_effect * X[:, 2])
        return compute_brant_test(X, np.digitize(latent, [-1, 0, 1]), np.array([0, 0, 1])).p

    assert all(
        kstest(column, "uniform").pvalue > 0.01
        for column in np.transpose([compute_p_values(s, 0) for s in range(150)])
    )
    p_values = compute_p_values(0, 0.7)
    assert p_values[1] < 1e-4 < p_values[0]
    assert np.isnan(compute_brant_test(np.eye(6)[:, :1], np.arange(6) % 3, np.array([0])).p).all()
