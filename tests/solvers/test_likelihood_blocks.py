"""Penalties solved in blocks, in single precision or from another fold's path still reach the minimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

from fitbrief.analyses.solvers.likelihoods import ordinal
from fitbrief.analyses.solvers.likelihoods.counts import NegativeBinomial, Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.likelihoods.multinomial import Multinomial
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.penalised.tuning import cross_validate_penalty, fit_penalty_path

NAMES = ["poisson", "negative_binomial", "cox", "ordinal", "multinomial"]
each = pytest.mark.parametrize("name", NAMES)


def make_problem(name, n, p, common_factor=0.5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + common_factor * rng.normal(size=(n, 1))
    signal = X[:, :8] @ rng.normal(size=(8, 4))
    signal /= signal.std(axis=0)
    mean = np.exp(signal[:, 0])
    return X, {
        "poisson": Poisson(rng.poisson(mean)),
        "negative_binomial": NegativeBinomial(rng.poisson(mean * rng.gamma(2, size=n))),
        "cox": Cox(np.c_[np.ceil(9 * rng.exponential(1 / mean)), rng.random(n) < 0.7]),
        "ordinal": ordinal.ProportionalOdds(np.digitize(signal[:, 0] + rng.logistic(size=n), [-1, 0, 1])),
        "multinomial": Multinomial((signal + rng.gumbel(size=(n, 4))).argmax(axis=1)),
    }[name]


def compute_max_kkt_violation(X, likelihood, l1_ratio, path):
    """Return the largest KKT violation over all columns and penalties, allowing for the ridge's curvature."""
    Z, rotation, worst = (X - X.mean(axis=0)) / X.std(axis=0), likelihood.rotation, 0
    for penalty, slopes, intercepts in zip(path.penalties, path.coefficients, path.intercepts, strict=True):
        b = slopes.reshape(len(Z.T), -1) * X.std(axis=0)[:, None] @ np.linalg.inv(rotation)
        length = np.linalg.norm(b, axis=1, keepdims=True)
        negative_gradient = (
            Z.T @ likelihood.evaluate_predictor(X @ slopes + intercepts).score.T @ rotation.T / len(X)
        )
        negative_gradient -= penalty * b * (1 - l1_ratio + l1_ratio / np.maximum(length, 1e-300))
        excess = np.linalg.norm(negative_gradient, axis=1) - penalty * l1_ratio * (length[:, 0] == 0)
        worst = max(worst, excess.max() / np.sqrt(1 + penalty * (1 - l1_ratio)))
    return worst


@each
@pytest.mark.parametrize(
    ("n", "p", "common_factor", "l1_ratio"),
    [(1500, 30, 0.5, 1), (700, 70, 0.5, 0.5), (300, 150, 0.5, 1), (300, 30, 30, 1), (700, 70, 3000, 0)],
    ids=["tall", "middling", "wide", "collinear", "beyond single precision"],
)
def test_every_shape_meets_the_conditions_for_a_minimum(name, n, p, common_factor, l1_ratio):
    X, likelihood = make_problem(name, n, p, common_factor)
    cv = cross_validate_penalty(X, likelihood, l1_ratio=l1_ratio, folds=2, penalties=25)
    assert cv.converged.all()
    assert compute_max_kkt_violation(X, likelihood, l1_ratio, cv) < 5e-5


@each
def test_a_fold_learns_nothing_from_the_fold_before_it(name):
    X, likelihood = make_problem(name, 90, 8)
    rows = np.arange(90)
    splits = [(rows[rows % 3 != k], rows[rows % 3 == k]) for k in range(3)]
    # A copy of the strongest column, except in the test rows of the second fold.
    strongest = np.abs(likelihood.null_residual @ X).argmax()
    X = np.c_[X[:, strongest] * np.where(rows % 3 == 1, -1, 1), X]
    grid = fit_penalty_path(X, likelihood, penalties=10).penalties
    curves = [
        cross_validate_penalty(X, likelihood, folds=order, penalties=grid).cv_loss
        for order in (splits, splits[1:] + splits[:1])
    ]
    assert_allclose(*curves, rtol=1e-4)


@pytest.mark.parametrize("dense", [0, 10**9])
def test_many_grades_have_the_likelihood_of_statsmodels_and_no_gradient(dense, monkeypatch):
    monkeypatch.setattr(ordinal, "MAX_DENSE_CELLS", dense)
    X, _ = make_problem("ordinal", 300, 8)
    y = (X[:, 0] + np.random.default_rng(1).logistic(size=300)).argsort().argsort() // 10
    ours, theirs = fit_model(X, ordinal.ProportionalOdds(y)), OrderedModel(y, X, distr="logit")
    cuts = ours.state.reported_nuisance - ours.intercept
    parameters = np.r_[ours.coefficients, cuts[0], np.log(np.diff(cuts))]
    assert ours.loglik == pytest.approx(theirs.loglike(parameters), abs=1e-8)
    assert_allclose(theirs.score(parameters), 0, atol=1e-4)


def test_a_start_that_overflows_on_a_row_that_its_fold_never_saw_is_dropped():
    X, likelihood = make_problem("poisson", 200, 8)
    strongest = np.abs(likelihood.null_residual @ X).argmax()
    X[0, strongest] = 1e4 * np.sign(likelihood.null_residual @ X[:, strongest])
    cv = cross_validate_penalty(X, likelihood, l1_ratio=0.5, folds=np.arange(200) % 3, penalties=10)
    assert cv.converged.all() and compute_max_kkt_violation(X, likelihood, 0.5, cv) < 5e-5


def test_columns_that_differ_beyond_single_precision_are_told_apart():
    X, likelihood = make_problem("poisson", 700, 70)
    X = X[:, -1:] + 1e-4 * X
    path = fit_penalty_path(X, likelihood, l1_ratio=0, penalties=np.geomspace(1e-3, 1e-11, 12))
    best = fit_model(X, likelihood).loglik
    assert path.converged.all()
    assert likelihood.evaluate_predictor(X @ path.coefficients[-1] + path.intercepts[-1]).loglik > best - 0.01
