import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

import fitbrief
from fitbrief.analyses.kinds.continuous_base import CONTINUOUS_METRICS
from fitbrief.analyses.validation.metrics import (
    compute_auc_contributions,
    compute_fold_contributions,
    extend_to_recent_periods,
)
from fitbrief.analyses.validation.prediction_intervals import estimate_level_variance, fit_error_interval
from fitbrief.analyses.validation.prediction_set import PredictionSet


def make_prediction_set(y, predicted):
    row_indices = np.arange(len(y))
    return PredictionSet(y, predicted[None], row_indices, (row_indices % 5)[None])


def test_homoscedastic_errors_get_one_width():
    rng = np.random.default_rng(0)
    predicted = rng.normal(size=4000)
    interval = fit_error_interval(
        make_prediction_set(predicted + rng.normal(size=4000), predicted), force_relative=False
    )
    assert interval.form == "additive"
    assert [interval.below, interval.above] == pytest.approx(stats.norm.interval(0.9), abs=0.08)


@pytest.mark.parametrize("sign", [1, -1])
def test_heteroscedastic_errors_are_covered_at_both_ends(sign):
    rng = np.random.default_rng(1)
    predicted = rng.uniform(-3, 3, 6000)
    interval = fit_error_interval(
        make_prediction_set(rng.normal(predicted, 3.5 + sign * predicted), predicted), force_relative=False
    )
    grid = np.array([-2.5, 0, 2.5])
    low, high = stats.norm(grid, 3.5 + sign * grid).cdf(interval.compute_outcome_bounds(grid))
    assert high - low == pytest.approx(0.9, abs=0.035)
    assert interval.coverage.value == pytest.approx(0.9, abs=0.01)


def test_a_count_has_no_negative_bound_and_high_ones_are_covered():
    rng = np.random.default_rng(2)
    predicted = rng.uniform(0.2, 6, 5000)
    y = rng.negative_binomial(1, 1 / (1 + predicted)).astype(float)
    low, high = fit_error_interval(
        make_prediction_set(y, predicted), force_relative=False
    ).compute_outcome_bounds(predicted)
    assert low.min() >= 0
    assert np.mean(((low <= y) & (y <= high))[predicted > 5]) > 0.85


def test_tied_predictions_are_covered_in_a_file_sorted_by_the_outcome():
    rng = np.random.default_rng(3)
    predicted = rng.choice([0.0, 5.0], 3000, p=[0.3, 0.7])
    y = rng.normal(predicted, 1 + 0.6 * predicted)
    interval = fit_error_interval(
        make_prediction_set(np.sort(y), predicted[np.argsort(y)]), force_relative=False
    )
    low, high = stats.norm([0, 5], [1, 4]).cdf(interval.compute_outcome_bounds(np.array([0.0, 5.0])))
    assert high - low == pytest.approx(0.9, abs=0.03)


def test_an_interval_is_extended_towards_the_apparent_performance(render_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 15))).add_prefix("x")
    frame["y"] = frame["x0"] + rng.normal(size=60)
    report = fitbrief.report(frame, "y", models=["full"], bootstraps=0, jobs=1)
    rmse = report.results.models["full"].metrics["rmse"]
    apparent = np.sqrt(np.mean(sm.OLS(frame.pop("y"), sm.add_constant(frame)).fit().resid ** 2))
    symmetric_bound = rmse.value**2 / rmse.high  # on the log scale
    assert rmse.low == pytest.approx(symmetric_bound - (rmse.value - apparent) / 5)
    assert "moved out by a fifth of the gap" in " ".join(render_text(report).split())


def make_series_predictions(y, predicted):
    periods = np.arange(len(y)) * 10 // len(y)
    return PredictionSet(y, predicted[None], periods, periods[None], naive_forecast=np.zeros(len(y)))


def test_a_series_prediction_interval_allows_for_errors_that_a_period_shares():
    rng, coverages = np.random.default_rng(0), []
    for _ in range(150):
        errors = 0.9 * rng.normal(size=10).repeat(20) + 0.19**0.5 * rng.normal(size=200)
        interval = fit_error_interval(make_series_predictions(errors, np.zeros(200)), force_relative=False)
        coverages.append(stats.norm.cdf(interval.above) - stats.norm.cdf(interval.below))
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.03)


def test_a_series_metric_interval_extends_towards_the_last_periods():
    errors = np.repeat([1.0, 1.2, 0.9, 1.1, 1, 1, 0.8, 1, 2, 2.4], 10)
    predictions, metric = make_series_predictions(errors, np.zeros(100)), CONTINUOUS_METRICS["mae"]
    extended = extend_to_recent_periods(estimate := metric(predictions), metric, predictions)
    assert estimate.high < 2.2
    assert (extended.value, extended.low) == (estimate.value, estimate.low)
    assert extended.high == pytest.approx(estimate.high + 2.2 - errors.mean())


def test_a_concordance_varies_between_the_periods_of_a_series():
    y, is_reversed = np.arange(200) % 2.0, np.arange(200) < 60
    predictions = make_series_predictions(y, np.where(is_reversed, 1 - y, y))
    contributions = compute_fold_contributions(compute_auc_contributions, predictions)
    assert predictions.compute_standard_error(contributions) == pytest.approx(stats.sem([0] * 3 + [1] * 7))


def test_the_level_variance_is_that_of_the_periods_log_odds():
    rng = np.random.default_rng(0)
    shifts = np.resize([-0.3, 0.3], 10).repeat(4000)
    y = 1.0 * (rng.random(len(shifts)) < expit(shifts - 1))
    predictions = make_series_predictions(y, np.full(len(y), expit(-1)))
    assert estimate_level_variance(predictions) == pytest.approx(0.3**2, rel=0.15)
