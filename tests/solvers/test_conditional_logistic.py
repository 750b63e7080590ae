"""The conditional logistic likelihood against R's clogit (fixtures/matched.R), and against enumeration."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from fitbrief.analyses.solvers.likelihoods.conditional_logistic import ConditionalLogistic
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.penalised.tuning import fit_penalty_path
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path

EXPECTED = json.loads((Path(__file__).parent / "fixtures" / "matched.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def infert(load_public_table):
    frame = load_public_table("datasets::infert")
    return frame.assign(education=frame.education.factorize()[0])


@pytest.mark.parametrize(
    ("name", "set_column"),
    [("infert", "stratum"), ("infert_by_age", "age"), ("infert_by_education", "education")],
)
def test_a_fit_agrees_with_clogit_for_one_to_forty_cases_in_a_set(infert, name, set_column):
    likelihood = ConditionalLogistic(infert[["case", set_column]])
    fit = fit_model(infert[["spontaneous", "induced"]], likelihood)
    assert_allclose(fit.coefficients, EXPECTED[name]["coef"], rtol=1e-6)
    assert_allclose(np.sqrt(np.diag(fit.covariance))[1:], EXPECTED[name]["se"], rtol=1e-6)
    assert_allclose([likelihood.null.loglik, fit.loglik], EXPECTED[name]["loglik"], rtol=1e-9)


@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("case_count", [1, 3, 6])
def test_the_likelihood_and_its_derivatives_equal_an_enumeration(case_count, scale):
    eta, is_case = scale * np.random.default_rng(0).normal(size=7), np.arange(7) < case_count
    subsets = np.array(
        [np.isin(np.arange(7), subset) for subset in combinations(range(7), case_count)], float
    )
    probabilities = softmax(subsets @ eta)
    means = probabilities @ subsets
    state = ConditionalLogistic(np.column_stack([is_case, np.zeros(7)])).evaluate(eta[None])
    assert_allclose(state.loglik, eta @ is_case - logsumexp(subsets @ eta), atol=1e-10)
    assert_allclose(state.score[0], is_case - means, atol=1e-12)
    covariance = (subsets.T * probabilities) @ subsets - np.outer(means, means)
    assert_allclose(state.compute_information(np.eye(7)), covariance, atol=1e-12)


@pytest.mark.parametrize("set_column", ["stratum", "age"])
def test_resampled_copies_and_weights_are_separate_sets(infert, set_column):
    X, y = (
        infert[["spontaneous", "induced"]].to_numpy(),
        infert[["case", set_column]].reset_index().to_numpy(),
    )
    y, name = np.roll(y, -1, axis=1), "infert" if set_column == "stratum" else "infert_by_age"
    copied = fit_model(np.vstack([X, X]), ConditionalLogistic(np.vstack([y, y])))
    weighted = fit_model(X, ConditionalLogistic(y, sample_weight=np.full(len(y), 2)))
    for fit in (copied, weighted):
        assert_allclose(fit.coefficients, EXPECTED[name]["coef"], rtol=1e-6)
        assert_allclose(np.sqrt(2 * np.diag(fit.covariance))[1:], EXPECTED[name]["se"], rtol=1e-6)


@pytest.mark.parametrize(("name", "set_column"), [("infert", "stratum"), ("infert_by_age", "age")])
def test_no_solver_gives_a_matching_variable_a_coefficient(infert, name, set_column):
    X = infert[["age", "spontaneous", "induced"]].to_numpy(float)
    likelihood, expected = ConditionalLogistic(infert[["case", set_column]]), [0, *EXPECTED[name]["coef"]]
    fit = fit_model(X, likelihood)
    assert not fit.separated
    assert_allclose(fit.coefficients, expected, atol=1e-5)
    for path in (fit_forward_path(X, likelihood), fit_backward_path(X, likelihood)):
        coef, size = np.zeros(3), int(path.aic.argmin())
        coef[path.used_columns] = path.used_coefficients[size]
        assert_allclose(coef, expected, atol=1e-4)
        assert not path.separated.any()
    assert_allclose(
        fit_penalty_path(X, likelihood, penalties=[0.01, 1e-7]).coefficients[1], expected, atol=1e-3
    )
