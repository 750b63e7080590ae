"""The solvers' shortcuts for large multinomial fits, against exact answers."""

import warnings
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.linalg import eigvalsh
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from fitbrief.analyses.solvers import likelihood_steps
from fitbrief.analyses.solvers.likelihoods.multinomial import Multinomial
from fitbrief.analyses.solvers.likelihoods.ordinal import ProportionalOdds
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.penalised import generic
from fitbrief.analyses.solvers.penalised.empirical_bayes import fit_empirical_bayes_lasso
from fitbrief.analyses.solvers.penalised.quadratic import ADMMSolver
from fitbrief.analyses.solvers.penalised.tuning import fit_penalty_path
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path


def simulate_classes(row_count, column_count, class_count, signal_count=3):
    """Return X, whose last column is a rare indicator, the classes and the true linear predictors."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    X[:, -1] = rng.random(row_count) < 0.02
    coef = rng.normal(size=(signal_count, class_count)) * np.geomspace(1, 0.3, signal_count)[:, None]
    logits = X[:, :signal_count] @ coef
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits


def compute_log_probabilities(X, intercepts, coef):
    return log_softmax(np.insert(X @ coef + intercepts, 0, 0, axis=1), axis=1)


@pytest.mark.parametrize("column_count", [8, 45], ids=["sampled rows", "sampled pairs"])
def test_estimated_information_is_within_a_factor_of_two_in_every_direction(column_count):
    X, y, logits = simulate_classes(8000, column_count, 4)
    weights = np.random.default_rng(1).integers(1, 4, len(y))
    X[:, 3] = X[:, 4] + (np.arange(len(y)) % 2000 == 7)  # four rows identify the difference
    probability = softmax(logits, axis=1)[:, 1:]
    covariance = probability[:, :, None] * (np.eye(3) - probability[:, None]) * weights[:, None, None]
    expected = np.einsum("ia,ikl,ib->akbl", X, covariance, X, optimize=True).reshape(3 * column_count, -1)
    state = Multinomial(y, sample_weight=weights).evaluate_predictor(logits[:, 1:] - logits[:, :1])
    ratios = eigvalsh(state.estimate_information(X.T.astype(np.float32)), expected)
    assert 0.5 < ratios.min() < 0.99
    assert ratios.max() < 2


def test_quasi_newton_fit_matches_scikit_learn():
    X, y, _ = simulate_classes(7000, 12, 4)
    assert Multinomial(y).has_costly_information(12)
    fit = fit_model(X, Multinomial(y))
    expected = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(X, y).coef_
    assert fit.converged
    assert not fit.separated
    assert fit.coefficients == pytest.approx((expected[1:] - expected[0]).T, abs=1e-5)


def test_quasi_newton_fit_detects_a_level_without_one_class():
    X, y, _ = simulate_classes(7000, 12, 4)
    y[(X[:, -1] == 1) & (y == 2)] = 0
    assert fit_model(X, Multinomial(y)).separated


def test_estimated_score_tests_give_the_exact_forward_path():
    X, y, _ = simulate_classes(2000, 40, 4, signal_count=5)
    exact, approximate = (
        fit_forward_path(X, Multinomial(y), max_terms=5, approximate=flag) for flag in (False, True)
    )
    assert sorted(exact.terms) == [0, 1, 2, 3, 4]
    assert approximate.terms == exact.terms


@pytest.mark.parametrize("max_information_cost", [0, np.inf], ids=["spectral", "newton"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(1500, 10), (40, 50)], ids=["tall", "wide"])
def test_approximate_path_is_within_a_tenth_of_the_exact_objective(
    monkeypatch, shape, l1_ratio, max_information_cost
):
    monkeypatch.setattr(generic, "MAX_INFORMATION_COST", max_information_cost)
    X, y, _ = simulate_classes(*shape, 4)
    penalties = np.geomspace(0.2, 0.01, 6)

    def compute_objectives(approximate):
        path = fit_penalty_path(
            X,
            Multinomial(y),
            l1_ratio=l1_ratio,
            penalties=penalties,
            unpenalised=[0],
            approximate=approximate,
        )
        assert path.converged.all()
        for penalty, intercepts, coef in zip(penalties, path.intercepts, path.coefficients, strict=True):
            standardised = (np.insert(coef, 0, 0, axis=1) * X.std(axis=0)[:, None])[1:]
            norms = np.linalg.norm(standardised - standardised.mean(axis=1, keepdims=True), axis=1)
            loglik = compute_log_probabilities(X, intercepts, coef)[np.arange(len(y)), y].sum()
            yield len(y) * penalty * (l1_ratio * norms + (1 - l1_ratio) * norms**2 / 2).sum() - loglik

    assert list(compute_objectives(True)) == pytest.approx(list(compute_objectives(False)), abs=0.1)


def test_admm_reports_an_indefinite_matrix_without_a_warning():
    H = np.array([[[1, 1.001], [1.001, 1]]], np.float32)
    l1, l2, x = np.full((1, 1), 1e-6), np.zeros((1, 1)), np.array([[[1.0, 0.0]]])
    with warnings.catch_warnings(action="error"):
        solver = ADMMSolver(H, l1, l2, x)
        solver.inverse *= 1e7
        z, solved = solver.minimise(np.array([[[1.0, -1.0]]]), l1, l2, x)
    assert solver.needs_float64
    assert not solved.any()
    assert np.isfinite(z).all()


def test_empirical_bayes_lasso_drops_most_noise_and_beats_maximum_likelihood():
    X, y, logits = simulate_classes(800, 30, 5)
    intercepts, coef = fit_empirical_bayes_lasso(X, Multinomial(y), unpenalised=[10])
    assert coef[[0, 1, 2, 10]].all()
    assert np.delete(coef, [0, 1, 2, 10], axis=0).any(axis=1).mean() < 0.5
    errors = [
        np.abs(probability - softmax(logits, axis=1)).mean()
        for probability in (
            np.exp(compute_log_probabilities(X, intercepts, coef)),
            LogisticRegression(alpha=0, max_iter=500).fit(X, y).predict_proba(X),
        )
    ]
    assert errors[0] < 0.6 * errors[1]


def test_empirical_bayes_lasso_is_invariant_to_the_reference_class():
    X, y, _ = simulate_classes(800, 6, 4)
    first, last = (
        compute_log_probabilities(X, *fit_empirical_bayes_lasso(X, Multinomial(codes)))
        for codes in (y, 3 - y)
    )
    assert first == pytest.approx(last[:, ::-1], abs=1e-3)


def test_empirical_bayes_lasso_without_columns_gives_the_class_proportions():
    y = np.repeat([0, 1, 2], [5, 3, 2])
    intercepts, coef = fit_empirical_bayes_lasso(np.empty((10, 0)), Multinomial(y))
    assert coef.shape == (0, 2)
    assert intercepts == pytest.approx(np.log([3 / 5, 2 / 5]), abs=1e-3)


def test_ordinal_loglik_is_exact_beyond_the_log_odds_limit():
    state = ProportionalOdds([0, 1]).evaluate(np.array([[200.0, -100.0]]), np.zeros(1))
    assert state.loglik == pytest.approx(-300)


def test_backward_elimination_with_a_separated_class_matches_scikit_learn_in_few_fits(monkeypatch):
    X, y, _ = simulate_classes(300, 8, 3, signal_count=5)
    X[:, -1] = (y > 0) & (np.arange(len(y)) % 5 == 0)

    def compute_loglik(columns):
        model = LogisticRegression(alpha=1e-9, solver="newton-cholesky", tol=1e-9).fit(X[:, columns], y)
        return model.predict_log_proba(X[:, columns])[np.arange(len(y)), y].sum()

    remaining, removed = list(range(8)), []
    while len(remaining) > 1:
        removed.append(max(remaining, key=lambda j: compute_loglik([k for k in remaining if k != j])))
        remaining.remove(removed[-1])
    maximise = Mock(wraps=likelihood_steps.maximise_likelihood)
    monkeypatch.setattr(likelihood_steps, "maximise_likelihood", maximise)
    path = fit_backward_path(X, Multinomial(y))
    assert path.separated[-1]
    assert path.terms == remaining + removed[::-1]
    candidate_count = sum("min_loglik" in call.kwargs for call in maximise.call_args_list)
    assert candidate_count < 28  # of 35


@pytest.mark.parametrize(("last_row", "expected"), [([1, 2], True), ([2, 2], False), ([-1, -1], False)])
def test_classes_are_separated_only_if_each_rows_own_is_strictly_the_most_probable(last_row, expected):
    eta = np.tile([[-1.0, -2.0], [3.0, 1.0], [1.0, 2.0]], (400, 1))
    eta[-1] = last_row
    assert Multinomial(np.tile([0, 1, 2], 400)).is_separated_by(eta.T) == expected
