"""The solvers on every likelihood, against brute force, numerical derivatives and ill-conditioned data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import nbinom

from fitbrief.analyses.model.links import CumulativeLogitLink
from fitbrief.analyses.solvers.likelihoods.counts import NegativeBinomial, Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.likelihoods.multinomial import Multinomial
from fitbrief.analyses.solvers.likelihoods.ordinal import ProportionalOdds
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.penalised.tuning import cross_validate_penalty, fit_penalty_path
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path

NAMES = ["poisson", "negative_binomial", "cox", "ordinal", "multinomial"]
each = pytest.mark.parametrize("name", NAMES)


def make_problem(name, n=150, p=6, seed=0, extreme=0):
    """The first `extreme` rows have no events, or are of the lowest level."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    signal, usual = X[:, :3] @ [0.7, -0.5, 0.3], np.arange(n) >= extreme
    X[:, 2::3] = np.exp(X[:, 2::3])
    offset = rng.normal(scale=0.4, size=n)
    if name == "poisson":
        return X, Poisson(rng.poisson(np.exp(signal + offset)) * usual, offset)
    if name == "negative_binomial":
        return X, NegativeBinomial(
            rng.poisson(np.exp(signal + offset) * rng.gamma(2, size=n)) * usual, offset
        )
    if name == "cox":
        return X, Cox(np.c_[np.ceil(5 * rng.exponential(np.exp(-signal))), (rng.random(n) < 0.7) * usual])
    if name == "ordinal":
        return X, ProportionalOdds(np.digitize(signal + rng.logistic(size=n), [-1, 0, 1]) * usual)
    return X, Multinomial((np.outer(signal, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1) * usual)


@each
def test_scores_and_curvatures_are_the_derivatives(name):
    X, likelihood = make_problem(name)
    eta, h = fit_model(X, likelihood).state.eta, 1e-4
    point = likelihood.evaluate(eta)
    for row in range(4):
        nudge = np.zeros_like(eta)
        nudge[-1, row] = h
        up, down = likelihood.evaluate(eta + nudge), likelihood.evaluate(eta - nudge)
        assert (up.loglik - down.loglik) / (2 * h) == pytest.approx(point.score[-1, row], abs=1e-6)
        bend = (down.score - up.score)[-1, row] / (2 * h)
        assert bend == pytest.approx(point.curvature[-1, row], rel=0.1 if likelihood.nuisance_df else 1e-6)
    assert likelihood.null_residual.shape == (len(X),)
    assert likelihood.null_residual.sum() == pytest.approx(0, abs=1e-7)


@each
def test_influence_approximates_leave_one_out_changes(name):
    X, likelihood = make_problem(name, 1000, 3)
    model, rows = fit_model(X, likelihood), np.arange(len(X))
    moved = [
        model.coefficients - fit_model(X[rows != i], likelihood[rows[rows != i]]).coefficients
        for i in range(10)
    ]
    foretold = model.compute_influence()[:10, likelihood.predictor_count :]
    assert_allclose(foretold, np.reshape(moved, foretold.shape), atol=0.1 * np.abs(moved).max())


@each
def test_aliased_and_constant_columns_change_nothing(name):
    X, likelihood = make_problem(name)
    padded, reference = (
        fit_model(np.c_[X, X[:, 0] - X[:, 1], np.full(len(X), 7)], likelihood),
        fit_model(X, likelihood),
    )
    assert padded.aliased.tolist() == np.repeat([False] * 6 + [True] * 2, likelihood.predictor_count).tolist()
    assert_allclose(
        padded.coefficients, np.r_[reference.coefficients, 0 * reference.coefficients[:2]], atol=1e-9
    )
    assert fit_model(X[:, :0], likelihood).loglik == pytest.approx(likelihood.null.loglik)


@each
def test_a_level_without_events_is_named_and_gets_a_finite_coefficient(name):
    X, likelihood = make_problem(name, extreme=12)
    X = np.c_[X, np.arange(len(X)) < 12]
    model = fit_model(X, likelihood)
    assert model.separated and model.converged
    assert (model.coefficients[-1] < -1).all() and (model.coefficients[-1] > -12).all()
    for path in (fit_forward_path(X, likelihood), fit_backward_path(X, likelihood)):
        assert path.separated.tolist() == [6 in subset for subset in path.subsets] and path.converged.all()
        assert_allclose(path.predict_linear(X)[:, -1], (X @ model.coefficients + model.intercept), atol=1e-5)
    forced = cross_validate_penalty(X, likelihood, penalties=10, unpenalised=[6])
    assert forced.converged.all() and np.abs(forced.coefficients).max() < 12


@pytest.mark.parametrize(
    "bind",
    [
        lambda x: Cox(np.c_[-x, x * 0 + 1]),
        lambda x: ProportionalOdds(x // 20),
        lambda x: Multinomial(x // 20),
    ],
    ids=NAMES[2:],
)
def test_a_column_that_orders_the_outcome_perfectly_is_separation(bind):
    x = np.arange(60.0)
    X = np.c_[np.cos(x), x]
    model, path = fit_model(X, bind(x)), fit_forward_path(X, bind(x))
    assert model.separated and model.converged and (model.coefficients[1] > 0).all()
    assert path.terms[0] == 1 and path.separated[1] and path.converged.all()


def test_counts_that_are_not_overdispersed_get_the_poisson_fit():
    X, _ = make_problem("poisson")
    y = np.random.default_rng(0).binomial(4, 0.5, len(X))
    model = fit_model(X, NegativeBinomial(y))
    assert model.converged and not model.separated and model.state.reported_nuisance[0] > 1e5
    assert_allclose(model.coefficients, fit_model(X, Poisson(y)).coefficients, atol=1e-6)


@pytest.mark.parametrize("bind", [Poisson, NegativeBinomial])
def test_counts_in_the_billions_converge(bind):
    X, likelihood = make_problem("negative_binomial", 40)
    for y in (
        (likelihood.y + 1) * 1e6,
        (likelihood.y + 1) * 1e9,
        np.random.default_rng(0).poisson(1e9 * np.exp(X[:, 0] / 10)),
    ):
        path = fit_forward_path(X, bind(y))
        assert path.converged.all() and not path.separated.any()
        assert fit_penalty_path(X, bind(y), penalties=10).converged.all()


@each
@pytest.mark.parametrize("seed", range(2))
def test_the_searches_are_those_of_refitting_every_candidate(name, seed):
    X, likelihood = make_problem(name, 120, 9, seed)
    groups, term_penalty = np.array([0, 1, 2, 3, 3, 4, 5, 5, 6]), np.array([0, 3, 0, 0, 0, 0.5, 0])
    X[:, 7] = X[:, 0] + X[:, 3]

    def compute_objective(terms):
        model = fit_model(X[:, np.isin(groups, terms)], likelihood)
        return model.loglik - (~model.aliased).sum() - term_penalty[terms].sum()

    added, left, removed = [4], list(range(7)), []
    while len(added) < 7:
        added.append(max(set(range(7)) - set(added), key=lambda term: compute_objective([*added, term])))
        removed.append(
            max(set(left) - {4}, key=lambda term: compute_objective([t for t in left if t != term]))
        )
        left.remove(removed[-1])
    arguments = {"groups": groups, "forced": [4], "term_penalty": term_penalty}
    assert fit_forward_path(X, likelihood, **arguments).terms == added
    assert fit_backward_path(X, likelihood, **arguments).terms == [4, *removed[::-1]]


def test_an_outlier_that_hides_a_term_from_the_score_test_does_not_hide_it_from_the_search():
    X, likelihood = make_problem("poisson", 300)
    X[np.argmin(likelihood.y), 0] = -300
    exact = [fit_model(X[:, [j]], likelihood).loglik for j in range(6)]
    scores = np.abs(likelihood.null_residual @ X) / X.std(axis=0)
    assert fit_forward_path(X, likelihood, max_terms=1).terms == [np.argmax(exact)] != [scores.argmax()]


@each
def test_n_iter_no_change_ends_a_wide_search_and_backward_elimination_copes(name):
    X, likelihood = make_problem(name, 200, 220)
    path = fit_forward_path(X, likelihood, n_iter_no_change=2)
    assert len(path.terms) == path.bic.argmin() + 2
    X, likelihood = make_problem(name, 16, 20)
    assert np.isfinite(fit_backward_path(X, likelihood).coefficients).all()


@each
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_wide_penalised_fits_meet_the_conditions_for_a_minimum(name, l1_ratio):
    X, likelihood = make_problem(name, 60, 130)
    path = fit_penalty_path(X, likelihood, l1_ratio=l1_ratio, penalties=12, unpenalised=[1])
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    assert path.converged.all()
    for penalty, slopes, intercepts in zip(path.penalties, path.coefficients, path.intercepts, strict=True):
        score, b = (
            likelihood.evaluate_predictor(X @ slopes + intercepts).score.T,
            slopes.reshape(130, -1) * X.std(axis=0)[:, None],
        )
        if name == "multinomial":
            score, b = np.c_[-score.sum(axis=1), score], np.c_[np.zeros(len(b)), b]
            b -= b.mean(axis=1, keepdims=True)
        l1_penalty, length = penalty * (np.arange(130) != 1), np.linalg.norm(b, axis=1)
        negative_gradient = Z.T @ score / len(X) - (1 - l1_ratio) * l1_penalty[:, None] * b
        negative_gradient -= (l1_ratio * l1_penalty / np.maximum(length, 1e-300))[:, None] * b
        assert (
            np.linalg.norm(negative_gradient, axis=1) < l1_ratio * l1_penalty * (length == 0) + 2e-4
        ).all()


@each
def test_screening_and_ending_at_the_best_keep_the_signal(name):
    X, likelihood = make_problem(name, 300, 60)
    full, short = (
        cross_validate_penalty(X, likelihood, penalties=15, screen=10, end_at_best=end)
        for end in (False, True)
    )
    assert (
        np.atleast_3d(full.coefficients).any(axis=(0, 2)).sum() <= 10
        and full.coefficients[full.best, 0].all()
    )
    assert_allclose(short.coefficients[-1], full.coefficients[full.best], atol=1e-5)


@pytest.mark.parametrize("bind", [ProportionalOdds, Multinomial])
@pytest.mark.parametrize("rare", [0, 2, 4])
def test_a_level_that_a_fold_never_sees_has_no_probability_and_a_finite_loss(bind, rare):
    X, graded = make_problem("ordinal")
    y = graded.y + (graded.y >= rare)
    y[0] = rare
    cv = cross_validate_penalty(X, bind(y), penalties=8)
    assert cv.converged.all() and np.isfinite(cv.cv_loss).all() and cv.best > 0
    model = fit_model(X[1:], bind(y)[np.arange(1, len(y))])
    linear = X @ model.coefficients + model.intercept
    chances = (
        softmax(np.insert(linear, 0, 0, axis=1), axis=1)
        if bind is Multinomial
        else CumulativeLogitLink(cutpoints=tuple(model.state.reported_nuisance)).predict_response(
            linear.reshape(-1, 1)
        )
    )
    assert chances[:, rare].max() < 1e-3
    assert_allclose(chances.mean(axis=0), np.bincount(y) / len(y), atol=0.03)


@pytest.mark.parametrize(
    ("bind", "message"),
    [
        (lambda: Poisson([1, -1]), "negative"),
        (lambda: Poisson([1, 2], [0, -np.inf]), "exposure"),
        (lambda: Cox([1, 2]), "time and status"),
        (lambda: Cox([[1, 2]]), "1 for the event"),
        (lambda: Multinomial([0, 0.5]), "whole number"),
        (lambda: ProportionalOdds([1, 1]), "same grade"),
        (lambda: fit_model(np.ones((3, 1)), Poisson([1, 2])), "2 rows"),
    ],
)
def test_bad_input_is_named(bind, message):
    with pytest.raises(ValueError, match=message):
        bind()


@pytest.mark.parametrize(("scale", "theta"), [(1, 0.2), (5, 3), (2000, 150)])
def test_theta_maximises_scipy_s_negative_binomial_likelihood(scale, theta):
    rng = np.random.default_rng(0)
    mean = scale * rng.lognormal(0, 0.5, 500)
    y = rng.negative_binomial(theta, theta / (theta + mean))
    expected = minimize_scalar(
        lambda size: -nbinom.logpmf(y, size, size / (size + mean)).sum(),
        bounds=(theta / 5, theta * 5),
        options={"xatol": 1e-9},
    )
    assert_allclose(NegativeBinomial(y).evaluate(np.log(mean)[None]).nuisance, expected.x, rtol=1e-5)
