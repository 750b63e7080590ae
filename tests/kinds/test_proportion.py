"""Events out of trials, against R's quasibinomial (solvers/fixtures/matched.R) and statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.solvers.likelihoods.quasi_binomial import QuasiBinomial, estimate_variance_inflation
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

EXPECTED = json.loads(
    (Path(__file__).parents[1] / "solvers/fixtures/matched.json").read_text(encoding="utf-8")
)


def simulate_table(trials, seed=0):
    """Return beta-binomial events, whose trials have a correlation of 0.1, with a slope of 0.5 on the log odds."""
    rng = np.random.default_rng(seed)
    probability = expit(0.5 * (x := rng.normal(size=len(trials))) - 1)
    return pd.DataFrame(
        {"x": x, "n": trials, "y": rng.binomial(trials, rng.beta(9 * probability, 9 - 9 * probability))}
    )


def prepare_table(frame, **options):
    return prepare_cohort(
        make_study_from_options(None, "y", {"trials": "n"} | options), read_table(frame), {}
    )


def test_coefficients_equal_those_of_glm(load_public_table):
    cbpp = load_public_table("lme4::cbpp")
    fit = fit_model(pd.get_dummies(cbpp.period).iloc[:, 1:], QuasiBinomial(cbpp.incidence, cbpp["size"], 2.0))
    assert_allclose([fit.intercept, *fit.coefficients], EXPECTED["cbpp"]["coef"], rtol=1e-6)


def test_equal_trials_give_quasibinomial_errors_and_a_probability_for_one_trial():
    frame = simulate_table(np.full(80, 20))
    report = fitbrief.report(frame, "y", trials="n", prespecified=True, bootstraps=0, jobs=1)
    expected = sm.GLM(
        np.c_[frame.y, frame.n - frame.y], sm.add_constant(frame.x), sm.families.Binomial()
    ).fit()
    dispersion = expected.pearson_chi2 / expected.df_resid
    assert_allclose(report.results.sections["final"]["errors"], expected.bse * dispersion**0.5, rtol=1e-5)
    assert_allclose(fitbrief.predict(report, frame[["x"]]).prediction, expected.fittedvalues, rtol=1e-4)


def test_intervals_cover_with_overdispersed_and_very_unequal_trials():
    covered = []
    for seed in range(300):
        trials = np.ceil(np.random.default_rng(seed + 1000).lognormal(3, 0.8, 100)).astype(int)
        frame = simulate_table(trials, seed)
        fit = fit_model(frame[["x"]], QuasiBinomial(frame.y, trials))
        inflation = estimate_variance_inflation(frame.y.to_numpy(), trials, expit(fit.state.eta[0]), 2)
        covered.append(abs(fit.coefficients[0] - 0.5) < 1.98 * np.sqrt(inflation * fit.covariance[1, 1]))
    assert 0.92 < np.mean(covered) < 0.98


def test_the_weighted_auc_is_that_of_single_trials():
    frame = simulate_table(np.arange(1, 61))
    prepared, weights = prepare_table(frame), np.random.default_rng(0).uniform(1, 9, 60)
    predictions = PredictionSet(
        prepared.cohort.train.y, expit(frame.x.to_numpy())[None], np.arange(60), sample_weight=weights
    )
    trial_weights = np.r_[frame.y * weights, (frame.n - frame.y) * weights]
    expected = roc_auc_score(np.repeat([1, 0], 60), np.tile(frame.x, 2), sample_weight=trial_weights)
    assert make_kind(prepared.settings).evaluator.metrics["auc"](predictions).value == pytest.approx(expected)


def test_a_column_of_failures_is_a_leak_and_a_row_without_trials_is_left_out():
    frame = simulate_table(np.arange(60))
    audit = prepare_table(frame.assign(failures=frame.n - frame.y)).audit
    assert (audit.excluded_columns["failures"], audit.rows_used) == ("leak", 59)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("y", 21, '"y" has more events than "n" has trials in 1 of'),
        ("y", 0.5, "whole number of events"),
        ("n", 19.5, "number of trials is a whole number"),
        ("n", 0, "more events than"),
    ],
)
def test_an_impossible_row_is_an_error(column, value, message):
    frame = simulate_table(np.full(60, 20)).astype(float)
    frame.loc[frame.y.idxmax(), column] = value
    with pytest.raises(fitbrief.InputError, match=message):
        prepare_table(frame)
