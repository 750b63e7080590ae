from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from fitbrief.analyses.procedures.information_criteria import estimate_criterion_penalties
from fitbrief.analyses.solvers.api import FAMILIES
from fitbrief.analyses.solvers.best_subset import fit_best_subset_path
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path

SELECTION_MODELS = ["forward", "backward", "best_subset"]
SUBJECT_INDICES = np.repeat(np.arange(80), 10)


def simulate_repeated_measures(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 20))
    y = (X[:, 0] + X[:, 1] + rng.normal(size=80))[SUBJECT_INDICES] + 0.5 * rng.normal(size=800)
    return pd.DataFrame(X[SUBJECT_INDICES]).add_prefix("x").assign(y=y, who=SUBJECT_INDICES)


@pytest.mark.parametrize("seed", range(2))
def test_columns_that_only_identify_subjects_are_not_selected(make_report, render_text, seed):
    report = make_report(simulate_repeated_measures(seed), group="who", models=SELECTION_MODELS)
    for name in SELECTION_MODELS:
        model = report.results.models[name]
        assert {"x0", "x1"} <= set(model.terms)
        assert len(model.terms) <= 3
        assert model.metrics["r2"].value > 0.5
    assert np.argmin(report.results.forward.bic) == len(report.results.models["forward"].terms)
    assert "design effect" in render_text(report)


def test_a_small_effect_within_subjects_is_taken_before_them(make_report):
    frame = (
        simulate_repeated_measures(3)
        .drop(columns="x19")
        .assign(dose=np.random.default_rng(9).normal(size=800))
    )
    results = make_report(
        frame.assign(y=frame.y + 0.17 * frame.dose), group="who", models=SELECTION_MODELS
    ).results
    assert [set(results.models[name].terms) for name in SELECTION_MODELS] == [{"x0", "x1", "dose"}] * 3


def test_independent_rows_keep_statsmodels_criteria(make_sample, make_report, render_text):
    frame = make_sample()
    report = make_report(frame)
    path = report.results.forward
    fit = sm.OLS(frame.y, sm.add_constant(frame[path.terms[:2]])).fit()
    assert (path.aic[2], path.bic[2]) == pytest.approx((fit.aic, fit.bic))
    assert "design effect" not in render_text(report)


def test_design_effects_are_the_ratio_of_clustered_to_classical_variances():
    rng, subject_indices = np.random.default_rng(0), np.repeat(np.arange(1500), 6)
    X = np.column_stack([rng.normal(size=1500)[subject_indices], rng.normal(size=9000)])
    y = X @ [1, 3] + rng.normal(size=1500)[subject_indices] + rng.normal(size=9000)
    model = sm.OLS(y, sm.add_constant(X))
    expected = (model.fit(cov_type="cluster", cov_kwds={"groups": subject_indices}).bse / model.fit().bse)[
        1:
    ] ** 2
    assert estimate_criterion_penalties(X, y, subject_indices, np.arange(2)).design_effects == pytest.approx(
        expected, rel=0.12
    )


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("seed", range(3))
def test_searches_with_term_penalties_are_those_of_refitting_every_candidate(seed, family):
    rng = np.random.default_rng(seed)
    X, term_penalty = rng.normal(size=(150, 5)) + rng.normal(size=(150, 1)), rng.uniform(0, 8, 5)
    y = X @ rng.normal(0, 0.3, 5) + rng.normal(size=150)
    y, model = (y, sm.OLS) if family == "gaussian" else ((y > 0) * 1.0, sm.Logit)
    penalised_loglik = {
        frozenset(s): model(y, sm.add_constant(X[:, s])).fit(disp=0).llf - term_penalty[list(s)].sum()
        for size in range(1, 6)
        for s in combinations(range(5), size)
    }
    forward_subsets, backward_subsets = (
        list(map(frozenset, search(X, FAMILIES[family](y), term_penalty=term_penalty).subsets))
        for search in (fit_forward_path, fit_backward_path)
    )
    for size in range(1, 5):
        candidates = [s for s in penalised_loglik if len(s) == size]
        assert forward_subsets[size] == max(
            (s for s in candidates if s > forward_subsets[size - 1]), key=penalised_loglik.get
        )
        assert backward_subsets[size] == max(
            (s for s in candidates if s < backward_subsets[size + 1]), key=penalised_loglik.get
        )
        if family == "gaussian":
            assert set(fit_best_subset_path(X, Gaussian(y), term_penalty=term_penalty).subsets[size]) == max(
                candidates, key=penalised_loglik.get
            )
