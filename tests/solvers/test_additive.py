"""The additive model's fitting and feature search, against other libraries and known generating models."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Lasso

from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec, TransformedColumns
from fitbrief.analyses.solvers.additive.fitting import fit_penalised
from fitbrief.analyses.solvers.additive.score_screening import ScoreScreener
from fitbrief.analyses.solvers.additive.search import FeatureSearch, select_stepwise
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.counts import QuasiPoisson
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.data.table import Column, Table


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize(
    ("likelihood_class", "oracle"),
    [
        (Gaussian, sm.families.Gaussian),
        (Binomial, sm.families.Binomial),
        (QuasiPoisson, sm.families.Poisson),
    ],
)
def test_unpenalised_fit_is_statsmodels(rng, likelihood_class, oracle):
    X = rng.normal(size=(300, 3))
    y = (X[:, 0] + rng.normal(size=300) > 0).astype(float)
    fit = fit_penalised(likelihood_class(y), X.T.copy(), 0.0)
    expected = sm.GLM(y, sm.add_constant(X), oracle()).fit().params
    assert np.r_[fit.intercept, fit.slopes] == pytest.approx(expected, abs=1e-3)


def test_lasso_is_scikit_learns(rng):
    X = rng.normal(size=(200, 30)) + rng.normal(size=(200, 1))
    y = X[:, 0] - X[:, 1] + rng.normal(size=200)
    fit = fit_penalised(Gaussian(y), X.T.copy(), 0.0, np.full(30, 20.0))
    assert fit.slopes == pytest.approx(Lasso(0.1, tol=1e-10).fit(X, y).coef_, abs=2e-3)


def test_stepwise_swaps_a_proxy_for_the_real_thing(rng):
    real = rng.normal(size=500)
    design = np.array([real + 0.1 * rng.normal(size=500), real])
    assert select_stepwise(design @ design.T, design @ real, 1, np.full(2, 50.0)).tolist() == [1]


@pytest.mark.parametrize(("rows", "kept"), [(1, False), (30, True)])
def test_a_step_that_fits_one_outlier_is_dropped(rng, rows, kept):
    y, step = rng.normal(size=300), (BasisFunction("x", shape="over", at=299.0 - rows),)
    y[-rows:] += 25
    columns = TransformedColumns([ColumnSpec("x")], Table(np.arange(300.0)[:, None], (Column("x"),)))
    assert (
        step
        in FeatureSearch(Gaussian(y), ScoreScreener(columns, step), [step], np.zeros(300), None).run_rounds()
    ) == kept
