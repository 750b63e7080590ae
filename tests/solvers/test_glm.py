import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from scipy.special import expit, log_expit
from sklearn.datasets import load_breast_cancer

from fitbrief.analyses.solvers.api import FAMILIES
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.model_fit import fit_model


def is_separable(X, y):
    """Detect separation by Konis's linear programme: a direction that increases a margin and decreases none."""
    signed = np.c_[np.ones(len(y)), X] * (2 * y - 1)[:, None]
    return linprog(-signed.sum(axis=0), -signed, np.zeros(len(y)), bounds=(-1, 1)).fun < -1e-7


def test_estimates_and_covariance_are_those_of_statsmodels_in_any_units(make_dataset, family):
    X, y = make_dataset(300, 6, family)
    reference = (sm.OLS if family == "gaussian" else sm.Logit)(y, sm.add_constant(X + 3)).fit(disp=0)
    units = np.array([1, 1e-9, 1e12, 1, 1e3, 1e-3, 7])
    fit = fit_model((X + 3) * units[1:], FAMILIES[family](y))
    assert_allclose(np.r_[fit.intercept, fit.coefficients] * units, reference.params, rtol=1e-8)
    assert_allclose(fit.covariance * np.outer(units, units), reference.cov_params(), rtol=1e-7)
    assert fit.loglik == pytest.approx(reference.llf, abs=1e-8)
    assert fit.converged and not fit.separated and not fit.firth


def test_of_aliased_columns_the_later_ones_lose(make_dataset, family):
    X, y = make_dataset(100, 3, family)
    aliased_design = np.c_[np.full(100, 0.1), X[:, :2], X[:, 0], 1e6 * X[:, 0] - X[:, 1] + 5, X[:, 2]]
    fit, reference_fit = fit_model(aliased_design, FAMILIES[family](y)), fit_model(X, FAMILIES[family](y))
    assert fit.aliased.tolist() == [True, False, False, True, True, False]
    assert_allclose(fit.coefficients[~fit.aliased], reference_fit.coefficients)
    assert not fit.coefficients[fit.aliased].any() and not fit.covariance[1:][fit.aliased].any()


def test_least_squares_stays_accurate_for_a_raw_polynomial():
    X = np.linspace(0, 1, 200)[:, None] ** np.arange(1, 8)
    assert_allclose(fit_model(X, Gaussian(1 + X.sum(axis=1))).coefficients, 1, rtol=1e-7)


def test_no_columns_give_the_mean_or_the_log_odds():
    y = [0, 0, 0, 1]
    assert fit_model(np.empty((4, 0)), Gaussian(y)).intercept == 0.25
    assert fit_model(np.empty((4, 0)), Binomial(y)).intercept == pytest.approx(-np.log(3))


def test_a_saturated_model_interpolates_and_has_no_covariance(make_dataset):
    X, y = make_dataset(8, 20)
    fit = fit_model(X, Gaussian(y))
    assert_allclose(fit.intercept + X @ fit.coefficients, y)
    assert np.isnan(fit.covariance[0, 0])


@pytest.mark.parametrize("counts", [(30, 20, 6, 0), (9, 0, 0, 7), (70_000, 30_000, 1, 0)])
def test_firth_adds_a_half_to_each_cell_of_a_two_by_two_table(counts):
    x, y = np.repeat([0, 0, 1, 1], counts), np.repeat([0, 1, 0, 1], counts)
    a, b, c, d = np.array(counts) + 0.5
    fit = fit_model(x[:, None], Binomial(y))
    assert fit.separated and fit.firth and fit.converged
    assert_allclose([fit.intercept, fit.coefficients[0]], np.log([b / a, a * d / (b * c)]), atol=1e-6)


def test_firth_maximises_the_penalised_likelihood(make_dataset):
    X, y = make_dataset(40, 3, "binomial")
    design = sm.add_constant(X)

    def compute_objective(beta):
        eta = design @ beta
        information = design.T * expit(eta) * expit(-eta) @ design
        return -log_expit((2 * y - 1) * eta).sum() - np.linalg.slogdet(information)[1] / 2

    fit = fit_model(X, Binomial(y), firth=True)
    assert_allclose(
        np.r_[fit.intercept, fit.coefficients], minimize(compute_objective, np.zeros(4)).x, atol=1e-4
    )
    assert fit.firth and not fit.separated


def test_separation_is_found_exactly_when_linear_programming_finds_it(make_dataset):
    verdicts = []
    for seed in range(150):
        X, y = make_dataset(30, 4, "binomial", seed)
        X[:, 3] = np.maximum(X[:, 3] - 1, 0) ** (seed % 3 + 1) if seed % 2 else X[:, 3] > 1.3
        fit = fit_model(X, Binomial(y))
        verdicts.append(is_separable(X, y))
        assert fit.separated == verdicts[-1] and fit.converged, seed
    assert 30 < sum(verdicts) < 120


def test_a_far_outlier_is_not_separation(make_dataset):
    X, y = make_dataset(500, 2, "binomial")
    X[0, 0], y[0] = 1e4, 1
    fit = fit_model(X, Binomial(y))
    assert not fit.separated
    assert_allclose(fit.coefficients, sm.Logit(y[1:], sm.add_constant(X[1:])).fit(disp=0).params[1:])


def test_the_breast_cancer_data_separate_so_only_firth_converges():
    X, y = load_breast_cancer(return_X_y=True)
    fit = fit_model(X, Binomial(y))
    assert fit.separated and fit.firth and fit.converged
    assert not fit_model(X, Binomial(y), firth=False).converged


@pytest.mark.parametrize(
    ("X", "y", "family", "message"),
    [
        ([[1], [2]], [0, 2], "binomial", "0 or 1"),
        ([[1], [np.nan]], [0, 1], "gaussian", "X holds missing"),
        ([[1], [2]], [0, np.nan], "gaussian", "y holds missing"),
        ([[1], [2]], [0, 1, 1], "gaussian", "y's 3 rows"),
    ],
)
def test_bad_input_is_named(X, y, family, message):
    with pytest.raises(ValueError, match=message):
        fit_model(X, FAMILIES[family](y))
