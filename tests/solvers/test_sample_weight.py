"""Integer sample weights are equivalent to repeated rows, for every likelihood and every solver."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from fitbrief import analyses
from fitbrief.analyses.design.design_spec import ColumnSpec, TransformedColumns
from fitbrief.analyses.solvers.additive.selection import SearchProblem, learn
from fitbrief.analyses.solvers.best_subset import fit_best_subset_path
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.counts import NegativeBinomial, Poisson, QuasiPoisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.likelihoods.multinomial import Multinomial
from fitbrief.analyses.solvers.likelihoods.ordinal import FixedCutpoints, ProportionalOdds
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.penalised import specialised
from fitbrief.analyses.solvers.penalised.tuning import cross_validate_penalty, fit_penalty_path
from fitbrief.analyses.solvers.random_effects import fit_random_intercepts
from fitbrief.analyses.solvers.screening import screen_columns
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path
from fitbrief.data.table import Column, Table

LIKELIHOODS = ["gaussian", "binomial", "poisson", "negative_binomial", "cox", "ordinal", "multinomial"]
ROW_LIKELIHOODS = ["gaussian", "binomial", "poisson", "negative_binomial", "quasi_poisson", "fixed_cutpoints"]
GROUPS = [0, 1, 2, 3, 3, 4, 5, 6]


def make_problem(name, row_count=90, column_count=8, separated=False):
    """Return X, integer weights that depend on the outcome, and a function from weights to the likelihood."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    signal = X[:, 0] - 0.6 * X[:, 1] + np.abs(X[:, 2]) - 0.8
    latent, offset = signal + rng.logistic(size=row_count), rng.normal(0, 0.3, row_count)
    counts = rng.poisson(np.exp(signal / 2 + offset) * rng.gamma(2, size=row_count))
    grades, cutpoints = np.digitize(latent, [-1, 0, 1]), np.array([-np.inf, -1, 0, 1, np.inf])
    events = (rng.random(row_count) < 0.7) & (grades > 0)
    if separated:
        X[:, -1] = (grades == 0) & (counts == 0)
    constructor = {
        "gaussian": partial(Gaussian, latent),
        "binomial": partial(Binomial, latent > 0),
        "poisson": partial(Poisson, counts, offset),
        "quasi_poisson": partial(QuasiPoisson, np.exp(latent / 3)),
        "negative_binomial": partial(NegativeBinomial, counts, offset, 2.0),
        "cox": partial(Cox, np.c_[np.ceil(6 * rng.exponential(np.exp(-signal))), events]),
        "ordinal": partial(ProportionalOdds, grades),
        "fixed_cutpoints": partial(FixedCutpoints, np.c_[cutpoints[grades], cutpoints[grades + 1]]),
        "multinomial": partial(Multinomial, grades // 2 + (grades > 0)),
    }[name]
    return (
        X,
        rng.integers(1, 4, row_count) + 2 * (latent > 1),
        lambda weights: constructor(sample_weight=weights),
    )


def make_splits(row_ids):
    return [(np.flatnonzero(row_ids % 3 != k), np.flatnonzero(row_ids % 3 == k)) for k in range(3)]


def assert_weights_equal_repeats(solve, problem, tolerance=1e-6):
    """`solve(X, likelihood, row_ids)` returns named values; `row_ids` gives each row's original index."""
    X, weights, make_likelihood = problem
    row_ids = np.arange(len(X))
    repeated = row_ids.repeat(weights)
    actual = solve(X, make_likelihood(weights), row_ids)
    expected = solve(X[repeated], make_likelihood(None)[repeated], repeated)
    for key, value in expected.items():
        if isinstance(value, list | tuple):
            assert actual[key] == value, key
        else:
            assert_allclose(actual[key], value, rtol=tolerance, atol=tolerance, err_msg=key)
    return actual


def summarise_fit(X, likelihood, row_ids, firth=None):
    fit = fit_model(X, likelihood, firth=firth)
    keys = ["intercept", "coefficients", "covariance", "loglik", "separated", "converged"]
    return {key: getattr(fit, key) for key in keys} | {
        "nuisance": fit.state.reported_nuisance,
        "influence": np.array([np.bincount(row_ids, column) for column in fit.compute_influence().T]),
        "null_residual": np.bincount(row_ids, likelihood.null_residual),
        "p_value": likelihood.compute_p_value(2.0, 2, 9),
        "r2": likelihood.compute_r2(2.0, fit.loglik),
        "max_term_count": likelihood.max_term_count,
    }


def tune_penalty(X, likelihood, row_ids, **options):
    return vars(cross_validate_penalty(X, likelihood, folds=make_splits(row_ids), penalties=8, **options))


SOLVERS = {
    "fit": summarise_fit,
    "forward": lambda X, likelihood, _: vars(
        fit_forward_path(X, likelihood, groups=GROUPS, n_iter_no_change=3)
    ),
    "backward": lambda X, likelihood, _: vars(fit_backward_path(X, likelihood, groups=GROUPS, forced=[4])),
    "screening": lambda X, likelihood, row_ids: {
        "columns": np.array(screen_columns(X, likelihood, [test for _, test in make_splits(row_ids)], 4))
    },
}
PENALISED_SOLVERS = {
    "path": lambda X, likelihood, _: vars(fit_penalty_path(X, likelihood, l1_ratio=0.5, penalties=8)),
    "lasso": tune_penalty,
    "ridge": partial(tune_penalty, l1_ratio=0, unpenalised=[1, 7]),
    "screened": partial(tune_penalty, l1_ratio=0.5, screen=4, end_at_best=True),
}


@pytest.mark.parametrize("separated", [False, True])
@pytest.mark.parametrize("solver", [*SOLVERS, *PENALISED_SOLVERS])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_integer_weights_equal_repeated_rows(name, solver, separated):
    solve, tolerance = (SOLVERS[solver], 1e-6) if solver in SOLVERS else (PENALISED_SOLVERS[solver], 2e-4)
    actual = assert_weights_equal_repeats(solve, make_problem(name, separated=separated), tolerance)
    if solver == "fit":
        assert actual["separated"] == (separated and name != "gaussian")


def test_firth_with_weights_equals_repeated_rows():
    assert_weights_equal_repeats(partial(summarise_fit, firth=True), make_problem("binomial"))


def test_best_subsets_with_weights_equal_repeated_rows():
    assert_weights_equal_repeats(
        lambda X, likelihood, _: vars(fit_best_subset_path(X, likelihood, groups=GROUPS)),
        make_problem("gaussian"),
    )


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize(("name", "column_count"), [("gaussian", 620), ("binomial", 130), ("cox", 130)])
def test_wide_penalised_solvers_with_weights_equal_repeated_rows(name, column_count, l1_ratio):
    assert_weights_equal_repeats(
        partial(tune_penalty, l1_ratio=l1_ratio), make_problem(name, 50, column_count), 1e-3
    )


@pytest.mark.parametrize("name", ["gaussian", "binomial"])
def test_tall_penalised_solvers_with_weights_equal_repeated_rows(name, monkeypatch):
    monkeypatch.setattr(specialised, "TALL_ROWS", 10)
    assert_weights_equal_repeats(partial(tune_penalty, unpenalised=[1]), make_problem(name), 1e-3)


@pytest.mark.parametrize("name", ROW_LIKELIHOODS)
def test_random_effects_with_weights_equal_repeated_rows(name):
    def fit_level_effects(X, likelihood, row_ids):
        (fit,) = fit_random_intercepts(
            X[:, 1:3].T, [np.digitize(X[:, 0], np.linspace(-1, 1, 7))], likelihood, row_ids % 5
        )
        return vars(fit) | {"held_out": fit.held_out[np.unique(row_ids, return_index=True)[1]]}

    assert_weights_equal_repeats(fit_level_effects, make_problem(name), 1e-5)


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("name", ROW_LIKELIHOODS)
def test_the_curve_search_with_weights_equals_repeated_rows(name, clustered):
    def learn_curves(X, likelihood, row_ids):
        values = np.c_[X[:, :3], np.exp(X[:, 3]), np.digitize(X[:, 1], [-1, -0.5, 0, 1])]
        inputs = [
            *map(ColumnSpec, "abcd"),
            ColumnSpec("e", levels=tuple("vwxyz"), reference="v", commonest="v"),
        ]
        columns = TransformedColumns(
            inputs, Table(values, tuple(Column(item.name, levels=item.levels) for item in inputs))
        )
        likelihoods = [likelihood]
        if name == "quasi_poisson":
            likelihoods.insert(0, Gaussian(likelihood.y, sample_weight=likelihood.sample_weight))
        model = learn(
            SearchProblem(columns, make_splits(row_ids), row_ids // 2 if clustered else None), likelihoods
        )
        assert clustered or any(part.is_nonlinear for product in model.products for part in product)
        # Rounding decides between two knots that give the same feature, and the order of features.
        shapes = sorted([(part.input, part.shape) for part in product] for product in model.products)
        eta = model.eta[np.unique(row_ids, return_index=True)[1]]
        return {
            "shapes": shapes,
            "link": [model.likelihood.link],
            "slopes": np.sort(model.slopes),
            "eta": eta,
        }

    assert_weights_equal_repeats(learn_curves, make_problem(name, 400))


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson"])
def test_fractional_weights_equal_the_frequency_weights_of_statsmodels(name):
    X, _, make_likelihood = make_problem(name)
    likelihood = make_likelihood(weights := 3 * expit(X[:, 0]))
    family, offset = getattr(sm.families, name.title())(), getattr(likelihood, "offset", None)
    expected = sm.GLM(likelihood.y, sm.add_constant(X), family, offset, freq_weights=weights).fit(tol=1e-12)
    fit = fit_model(X, likelihood)
    assert_allclose(np.r_[fit.intercept, fit.coefficients], expected.params, rtol=1e-6)
    assert_allclose(fit.covariance, expected.cov_params(), rtol=1e-5)


def test_cox_coefficients_are_invariant_to_the_scale_of_fractional_weights():
    X, _, make_likelihood = make_problem("cox")
    expected, fit = (fit_model(X, make_likelihood(scale * expit(X[:, 0]))) for scale in (3, 0.7))
    assert fit.converged and not fit.separated
    assert_allclose(fit.coefficients, expected.coefficients, rtol=1e-6)


def test_the_public_solvers_take_weights():
    X, weights, make_likelihood = make_problem("gaussian")
    y, rows = make_likelihood(None).y, np.arange(len(X)).repeat(weights)
    assert_allclose(
        analyses.forward_path(X, y, sample_weight=weights).bic, analyses.forward_path(X[rows], y[rows]).bic
    )
    tuned = analyses.penalty_cv(X, y, folds=np.arange(len(X)) % 3, sample_weight=weights)
    assert_allclose(tuned.cv_loss, analyses.penalty_cv(X[rows], y[rows], folds=rows % 3).cv_loss)


@pytest.mark.parametrize("weights", [[1, 0], [1, -1], [1, np.nan], [1, np.inf], [1]])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(ValueError, match="sample_weight must"):
        Gaussian([0, 1], sample_weight=weights)
