"""The worked example of McLernon and others (2023): developed in Rotterdam, validated on the German trial."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.inference.survival_curves import compute_censoring_weights, compute_pseudo_values
from fitbrief.analyses.kinds.survival import metrics as horizon
from fitbrief.analyses.kinds.survival.hazards import BaselineHazard
from fitbrief.analyses.kinds.survival.metrics import HorizonMetrics
from fitbrief.analyses.model.links import HazardLink
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.concordance import compute_harrell_contributions, compute_uno_contributions
from fitbrief.analyses.validation.metrics import compute_weighted_auc_contributions
from fitbrief.analyses.validation.prediction_set import PredictionSet


def make_survival_arrays(size, nodes, grade, days, event):
    nodes = np.minimum(nodes, 19)
    cubes = [np.maximum(nodes - knot, 0) ** 3 for knot in (0, 1, 9)]
    spline_term = (cubes[0] - cubes[1] * 9 / 8 + cubes[2] / 8) / 81
    years = np.asarray(days / 365.25)
    X = np.column_stack([size == 1, size == 2, nodes, spline_term, grade == 3]).astype(float)
    return X, np.minimum(years, 5), np.asarray(event & (years <= 5), dtype=float)


@pytest.fixture(scope="module")
def developed(load_public_table):
    d = load_public_table("survival::rotterdam")
    size = d["size"].map({"<=20": 0, "20-50": 1, ">50": 2})
    days = d.rtime.where((d.recur == 1) | (d.death == 0), d.dtime)
    X, time, status = make_survival_arrays(size, d.nodes, d.grade, days, (d.recur | d.death) == 1)
    cox = Cox(np.c_[time, status])
    model = fit_model(X, cox)
    return (
        cox,
        model,
        BaselineHazard.from_outcome(SurvivalOutcome.from_fields(time, status), X @ model.coefficients),
    )


@pytest.fixture(scope="module")
def external(load_public_table, developed):
    d, (_, model, baseline) = load_public_table("survival::gbsg"), developed
    X, time, status = make_survival_arrays(
        np.searchsorted([20, 50], d["size"]), d.nodes, d.grade, d.rfstime, d.status == 1
    )
    return time, status, HazardLink().invert(X @ model.coefficients + np.log(baseline.evaluate_at(5)))


def make_predictions(time, status, risk):
    return PredictionSet(np.c_[time, status], risk[None], np.arange(len(time)))


def compute_interval(row_values):
    return row_values.mean() + np.array([0, -1.96, 1.96]) * row_values.std() / np.sqrt(len(row_values))


def test_the_model_is_the_published_one(developed):
    cox, model, _ = developed
    assert (cox.sample_size, cox.row_count) == (1275, 2982)
    assert_allclose(model.coefficients, [0.341842, 0.573555, 0.303965, -0.811167, 0.361710], atol=1e-6)
    assert_allclose([cox.null.loglik, model.loglik], [-9862.4209, -9596.9224], atol=1e-4, rtol=0)


def test_its_discrimination_is_the_published_one(external):
    time, status, risk = external
    assert (status.sum(), len(status)) == (285, 686)
    assert_allclose(
        [compute_harrell_contributions(*external).mean(), compute_uno_contributions(*external).mean()],
        [0.652401, 0.635371],
        atol=1e-6,
    )
    event, weights = (
        horizon.has_event_by_horizon(time, status, 4.99),
        compute_censoring_weights(time, status, 4.99),
    )
    assert_allclose(
        compute_interval(compute_weighted_auc_contributions(event, risk, weights)),
        [0.68, 0.62, 0.73],
        atol=0.006,
    )
    metrics, predictions = HorizonMetrics(4.99), make_predictions(*external)
    assert_allclose(
        [
            metrics.estimate_brier_score(predictions).value,
            metrics.estimate_scaled_brier_score(predictions).value,
        ],
        [0.22, 0.10],
        atol=0.005,
    )


def test_its_calibration_is_the_published_one(external):
    time, status, risk = external
    assert_allclose(
        [risk.mean(), compute_pseudo_values(time, status, 5).mean()], [0.499666, 0.508355], atol=1e-6
    )
    for measure, published in [
        (HorizonMetrics(5).estimate_observed_expected, [1.017, 0.906, 1.143]),
        (HorizonMetrics(5).estimate_calibration_slope, [1.056, 0.816, 1.297]),
    ]:
        ours = list(measure(make_predictions(*external)).model_dump().values())
        assert ours[0] == pytest.approx(published[0], abs=5e-4)
        assert_allclose(ours, published, atol=0.04)
