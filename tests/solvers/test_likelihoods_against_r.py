"""Count, survival, ordinal and multinomial likelihoods against R's results; see fixtures/likelihoods.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.inference.survival_curves import (
    SurvivalCurve,
    compute_pseudo_values,
    count_at_risk,
    estimate_median_follow_up,
    evaluate_step_function,
)
from fitbrief.analyses.kinds.survival.hazards import BaselineHazard
from fitbrief.analyses.kinds.survival.proportional_hazards import compute_proportional_hazards_test
from fitbrief.analyses.model.links import HazardLink
from fitbrief.analyses.solvers.likelihoods.counts import NegativeBinomial, Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.likelihoods.multinomial import Multinomial
from fitbrief.analyses.solvers.likelihoods.ordinal import ProportionalOdds
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.penalised.tuning import cross_validate_penalty
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path
from fitbrief.analyses.validation.concordance import compute_harrell_contributions, compute_uno_contributions

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "likelihoods.json").read_text())
TABLE = pd.read_csv(FIXTURES / "likelihoods.csv")
GROUPS, AT = np.array(R["groups"]), np.array(R["at"])
X = TABLE.iloc[:, : len(GROUPS)].to_numpy()
TIME, EXACT, STATUS, RISK = TABLE[["time", "exact", "status", "risk"]].to_numpy().T
ANY_EVENT = (STATUS > 0) * 1.0
LIKELIHOODS = {
    "poisson": Poisson(TABLE["count"], np.log(TABLE.exposure)),
    "negative_binomial": NegativeBinomial(TABLE["count"], np.log(TABLE.exposure)),
    "cox": Cox(np.c_[TIME, STATUS == 1]),
    "ordinal": ProportionalOdds(TABLE.grade),
    "multinomial": Multinomial(TABLE["class"]),
}
each = pytest.mark.parametrize("name", LIKELIHOODS)


def compute_standard_error(contributions):
    return contributions.std() / np.sqrt(len(contributions))


@each
def test_estimates_and_standard_errors_are_those_of_r(name):
    likelihood, expected = LIKELIHOODS[name], R["fits"][name]
    actual, first = fit_model(X, likelihood), int(not likelihood.has_intercept)
    estimates = np.vstack([np.atleast_1d(actual.intercept), actual.coefficients.reshape(X.shape[1], -1)])
    errors = np.sqrt(actual.covariance.diagonal()).reshape(estimates.shape)[first:].T.ravel()
    # polr and multinom stop short of the maximum, and polr's information is a numerical derivative.
    tolerance = {"ordinal": 2e-3, "multinomial": 1e-5}.get(name, 1e-7)
    assert actual.converged and not actual.separated
    assert_allclose(estimates[first:].T.ravel() / errors, expected["coefficients"] / errors, atol=tolerance)
    assert_allclose(errors, expected["se"][: len(errors)], rtol=tolerance)
    assert actual.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    other = likelihood.evaluate_predictor(
        X @ actual.coefficients + actual.intercept * likelihood.has_intercept
    ).reported_nuisance
    assert_allclose(other, expected["other"], rtol=tolerance)


@each
def test_the_searches_make_the_moves_of_step(name):
    path, step = fit_forward_path(X, LIKELIHOODS[name], groups=GROUPS), R["forward"][name]
    stop = np.argmax(np.diff(path.aic) > 0)
    assert path.terms[:stop] == step["moves"]
    assert path.loglik[stop] == pytest.approx(step["loglik"], abs=1e-6)
    assert [path.aic[-1], path.bic[-1]] == pytest.approx([R["fits"][name]["aic"], R["fits"][name]["bic"]])

    path, step = fit_backward_path(X, LIKELIHOODS[name], groups=GROUPS), R["backward"][name]
    removals = np.argmax(np.diff(path.aic[::-1]) > 0)
    assert path.terms[::-1][:removals] == step["moves"]
    assert path.loglik[::-1][removals] == pytest.approx(step["loglik"], abs=1e-6)


@pytest.mark.parametrize("expected", R["glmnet"], ids=lambda fit: f"{fit['family']}-{fit['l1_ratio']}")
def test_penalised_fits_and_tuning_curves_are_those_of_glmnet(expected):
    likelihood = (
        Cox(np.c_[EXACT, STATUS == 1]) if expected["family"] == "cox" else LIKELIHOODS[expected["family"]]
    )
    actual = cross_validate_penalty(
        X,
        likelihood,
        l1_ratio=expected["l1_ratio"],
        folds=TABLE.fold,
        penalties=expected["penalties"],
        unpenalised=expected["unpenalised"],
    )
    spread = X.std(axis=0)[:, None]
    assert actual.converged.all()
    assert_allclose(
        np.atleast_3d(actual.coefficients) * spread,
        np.transpose(expected["coefficients"]) * spread,
        atol=5e-5,
    )
    assert_allclose(2 * actual.cv_loss, expected["loss"], rtol=2e-5)
    assert_allclose(2 * actual.cv_se, expected["se"], rtol=5e-4)


def test_residuals_and_risks_are_those_of_coxph():
    model = fit_model(X, LIKELIHOODS["cox"])
    linear = (X @ model.coefficients + model.intercept)[:, None]
    assert_allclose(model.state.score[0, :20], R["martingale"], atol=1e-8)
    baseline = BaselineHazard.from_outcome(SurvivalOutcome.from_fields(TIME, STATUS), linear)
    assert_allclose(
        HazardLink().invert(linear[:5] + np.log(baseline.evaluate_at(AT))),
        R["cox_risk"],
        rtol=1e-7,
    )


def test_the_test_of_proportional_hazards_is_cox_zph():
    drift = compute_proportional_hazards_test(
        X, SurvivalOutcome.from_fields(TIME, STATUS), fit_model(X, LIKELIHOODS["cox"]).state.eta.T, GROUPS
    )
    assert_allclose(np.c_[drift.chi_square, drift.df, drift.p], R["zph"], rtol=1e-6)


def test_risks_with_a_competing_cause_are_those_of_the_multistate_coxph():
    linear = np.hstack([fit_model(X, Cox(np.c_[EXACT, cause == STATUS])).state.eta.T for cause in (1, 2)])
    outcome, times = SurvivalOutcome.from_fields(EXACT, STATUS), np.unique(EXACT)
    timing = [
        BaselineHazard.from_outcome(outcome.select_cause(cause), linear[:, cause - 1]).evaluate_at(times)
        for cause in (1, 2)
    ]
    curves = HazardLink(timing=timing).compute_cumulative_incidence(linear[:5])
    assert_allclose(curves[:, times.searchsorted(AT / 8, "right") - 1], R["competing_risk"], rtol=1e-6)


def test_kaplan_meier_and_aalen_johansen_are_those_of_survfit():
    single_cause, competing = (
        SurvivalCurve.from_observations(TIME, ANY_EVENT),
        SurvivalCurve.from_observations(TIME, STATUS),
    )
    assert count_at_risk(TIME, AT).tolist() == R["at_risk"]
    assert estimate_median_follow_up(TIME, STATUS) == R["follow_up"]
    assert_allclose(evaluate_step_function(single_cause.times, single_cause.survival, AT), R["survival"])
    assert_allclose(
        evaluate_step_function(single_cause.times, single_cause.risk_standard_error, AT), R["survival_se"]
    )
    assert_allclose(evaluate_step_function(competing.times, competing.risk, AT), R["incidence"])
    assert_allclose(
        evaluate_step_function(competing.times, competing.risk_standard_error, AT), R["incidence_se"]
    )
    rows = [compute_pseudo_values(TIME, STATUS, horizon) for horizon in AT]
    assert_allclose(np.mean(rows, axis=1), R["incidence"])
    assert_allclose([compute_standard_error(row) for row in rows], R["incidence_se"])


@pytest.mark.parametrize(
    ("name", "measure", "horizon"),
    [
        ("harrell", compute_harrell_contributions, np.inf),
        ("harrell_until_10", compute_harrell_contributions, 10),
        ("uno", compute_uno_contributions, np.inf),
    ],
)
def test_c_and_its_standard_error_are_those_of_concordance(name, measure, horizon):
    rows = measure(TIME, ANY_EVENT, RISK, horizon)
    assert_allclose([rows.mean(), compute_standard_error(rows)], R[name], rtol=1e-8)
