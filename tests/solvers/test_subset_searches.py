from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orth
from scipy.special import expit, log_expit
from sklearn.datasets import load_breast_cancer

from fitbrief.analyses.solvers.api import FAMILIES
from fitbrief.analyses.solvers.best_subset import fit_best_subset_path
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path

SEARCHES = {
    "forward linear": (fit_forward_path, "gaussian"),
    "forward logistic": (fit_forward_path, "binomial"),
    "backward linear": (fit_backward_path, "gaussian"),
    "backward logistic": (fit_backward_path, "binomial"),
    "best subset": (fit_best_subset_path, "gaussian"),
}


@pytest.fixture(params=SEARCHES)
def search(request):
    function, family = SEARCHES[request.param]
    return (lambda X, y, **more: function(X, FAMILIES[family](y), **more)), family


def refit_subset(X, y, family, groups, terms):
    """Return a model's log-likelihood (its supremum, if separated) and rank, by reference methods."""
    design = orth(np.c_[np.ones(len(y)), X[:, np.isin(groups, terms)]], rcond=1e-9)
    if family == "gaussian":
        mean_square = np.mean((y - design @ (design.T @ y)) ** 2)
        return -len(y) / 2 * (np.log(2 * np.pi * mean_square) + 1), design.shape[1]
    eta, loglik = np.zeros(len(y)), -np.inf
    while (reached := log_expit((2 * y - 1) * eta).sum()) > loglik + 1e-10:
        information = design.T * expit(eta) * expit(-eta) @ design
        eta, loglik = eta + design @ np.linalg.lstsq(information, design.T @ (y - expit(eta)))[0], reached
    return max(loglik, reached), design.shape[1]


def compute_criterion(*model, df_penalty=2):
    loglik, rank = refit_subset(*model)
    return df_penalty * rank - 2 * loglik


def make_factor_dataset(table, family, seed):
    """Five numeric columns and three factors: two share a level, one has an empty and a separating level."""
    X, y = table(120, 5, family, seed)
    rng = np.random.default_rng(seed)
    first, second = (rng.integers(0, levels, 120)[:, None] == np.arange(1, levels) for levels in (4, 3))
    second = np.c_[second & ~first[:, :1], first[:, 0]]
    rare = np.c_[X[:, 3] > 1, np.zeros(120), (y > 0) & (rng.random(120) < 0.06 * (seed % 2))]
    shuffle = rng.permutation(14)
    return np.c_[X, first, second, rare][:, shuffle], y, np.repeat(range(8), [1] * 5 + [3] * 3)[shuffle]


@pytest.mark.parametrize("seed", range(6))
def test_each_forward_step_has_the_best_aic_of_all_refits(make_dataset, family, seed):
    X, y, groups = make_factor_dataset(make_dataset, family, seed)
    path = fit_forward_path(X, FAMILIES[family](y), groups=groups)
    assert len(path.terms) == 8
    for k, before in enumerate(path.subsets[:-1]):
        candidate_scores = [
            compute_criterion(X, y, family, groups, [*before, t]) for t in range(8) if t not in before
        ]
        assert path.aic[k + 1] == pytest.approx(min(candidate_scores), abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_each_backward_step_has_the_best_aic_of_all_refits(make_dataset, family, seed):
    X, y, groups = make_factor_dataset(make_dataset, family, seed)
    path = fit_backward_path(X, FAMILIES[family](y), groups=groups)
    assert len(path.terms) == 8
    for k, before in enumerate(path.subsets[1:]):
        candidate_scores = [compute_criterion(X, y, family, groups, rest) for rest in combinations(before, k)]
        assert path.aic[k] == pytest.approx(min(candidate_scores), abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["aic", "bic"])
def test_best_subsets_are_the_best_of_their_size(make_dataset, name, seed):
    X, y, groups = make_factor_dataset(make_dataset, "gaussian", seed)
    y = np.roll(y, seed // 2)  # no signal, so that the greedy path is a poor guide
    path, df_penalty = (
        fit_best_subset_path(X, Gaussian(y), groups=groups, criterion=name),
        2 if name == "aic" else np.log(len(y)),
    )
    for k in range(9):
        candidate_scores = [
            compute_criterion(X, y, "gaussian", groups, s, df_penalty=df_penalty)
            for s in combinations(range(8), k)
        ]
        assert getattr(path, name)[k] == pytest.approx(min(candidate_scores), abs=1e-6)


def test_best_subsets_with_a_wide_factor_and_a_forced_term_are_the_best_of_their_size():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(80, 5)), rng.integers(9, size=(80, 1)) == np.arange(1, 9)]
    groups, y = np.minimum(np.arange(13), 5), rng.normal(size=80)
    X[:, 0] = X[:, 1] + 0.1 * (y + rng.normal(size=80))  # a pair that forward selection misses
    path = fit_best_subset_path(X, Gaussian(y), groups=groups, forced=[4], criterion="aic")
    for subset, aic in zip(path.subsets[-6:], path.aic[-6:], strict=True):
        others = combinations([0, 1, 2, 3, 5], len(subset) - 1)
        expected = min(compute_criterion(X, y, "gaussian", groups, [4, *terms]) for terms in others)
        assert (subset[0], aic) == (4, pytest.approx(expected, abs=1e-6))


def test_best_subsets_find_a_pair_that_forward_selection_misses():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 20)), rng.normal(size=200)
    X[:, 18], X[:, :3] = X[:, 19] + 0.05 * y, X[:, :3] + y[:, None]
    assert (
        sorted(fit_best_subset_path(X, Gaussian(y)).subsets[2])
        == [18, 19]
        != sorted(fit_forward_path(X, Gaussian(y)).subsets[2])
    )
    with pytest.raises(ValueError, match="at most 20"):
        fit_best_subset_path(np.c_[X, y], Gaussian(y))


def test_every_step_holds_the_fit_of_its_subset(make_dataset, search):
    run, family = search
    X, y, groups = make_factor_dataset(make_dataset, family, 1)
    X = np.asfortranarray((X + 2) * np.logspace(-9, 12, 14))
    X.flags.writeable = y.flags.writeable = False
    path = run(X, y, groups=groups)
    assert_allclose(path.predict_linear(X), X @ path.coefficients.T + path.intercepts, atol=1e-9)
    for k, subset in enumerate(path.subsets):
        subset_design = X[:, np.isin(groups, subset)]
        fit = fit_model(subset_design, FAMILIES[family](y))
        assert_allclose(
            path.predict_linear(X)[:, k], fit.intercept + subset_design @ fit.coefficients, atol=1e-5
        )
        assert (path.df[k], path.separated[k]) == (1 + (~fit.aliased).sum(), fit.separated)
    assert path.separated.any() == (family == "binomial") and path.converged.all()


def test_forced_terms_come_first_and_never_leave(make_dataset, search):
    run, family = search
    path = run(*make_dataset(100, 7, family), forced=[6, 4])
    assert path.subsets[1] == (6,) and all(subset[:2] == (6, 4) for subset in path.subsets[2:])
    assert len(path.subsets) == 8


def test_constant_and_duplicate_columns_never_enter(make_dataset, search):
    run, family = search
    X, y = make_dataset(80, 3, family)
    assert sorted(run(np.c_[np.full(80, 0.3), X, 3 * X[:, 0] + 1], y).terms) == [1, 2, 3]


@pytest.mark.parametrize("p", [0, 1])
def test_the_smallest_tables_have_a_path(make_dataset, search, p):
    run, family = search
    X, y = make_dataset(30, p, family)
    path = run(X, y)
    assert path.terms == list(range(p)) and path.predict_linear(X).shape == (30, p + 1)


def test_a_wide_table_is_never_saturated(make_dataset, search):
    run, family = search
    path = run(*make_dataset(12, 18, family))
    assert 1 < path.df.max() <= 11 and np.isfinite(path.coefficients).all()


def test_a_constant_outcome_keeps_the_intercept_alone(make_dataset, search):
    path = search[0](make_dataset(30, 3)[0], np.ones(30))
    assert path.bic.argmin() == 0 and np.isfinite(path.bic).all()


def test_n_iter_no_change_ends_the_path_that_many_steps_after_the_best_bic(make_dataset, family):
    X, y = make_dataset(300, 30, family)
    full, truncated = (
        fit_forward_path(X, FAMILIES[family](y)),
        fit_forward_path(X, FAMILIES[family](y), n_iter_no_change=3),
    )
    assert truncated.terms == full.terms[: full.bic.argmin() + 3]
    assert fit_forward_path(X, FAMILIES[family](y), max_terms=2).terms == full.terms[:2]


def test_forward_selection_ends_at_a_perfect_fit(make_dataset):
    X, _ = make_dataset(50, 6)
    assert sorted(fit_forward_path(X, Gaussian(X[:, 1] - 2 * X[:, 4])).terms) == [1, 4]


def test_a_separating_term_wins_with_the_supremum_and_ends_the_path(make_dataset):
    X, _ = make_dataset(60, 5)
    path = fit_forward_path(X, Binomial(X[:, 3] > 0))
    assert path.terms == [3] and path.loglik[1] == 0 and path.separated.tolist() == [False, True]


def test_elimination_leaves_the_complete_separation_of_the_breast_cancer_data():
    X, y = load_breast_cancer(return_X_y=True)
    path = fit_backward_path(X, Binomial(y))
    assert len(path.terms) == 30 and path.separated[-1] and not path.separated[:15].any()
    assert path.converged.all() and (np.diff(path.loglik) >= 0).all()
