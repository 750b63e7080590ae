"""The solvers against R (fixtures/make.R), on a table with factors and columns of very different scales."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitbrief.analyses import penalty_cv
from fitbrief.analyses.solvers.api import FAMILIES
from fitbrief.analyses.solvers.best_subset import fit_best_subset_path
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "answers.json").read_text())
TABLE = np.loadtxt(FIXTURES / "table.csv", delimiter=",", skiprows=1)
X, Y, FOLD = TABLE[:, :-3], {"gaussian": TABLE[:, -3], "binomial": TABLE[:, -2]}, TABLE[:, -1]


def test_forward_selection_makes_the_moves_of_step(family):
    path, step = fit_forward_path(X, FAMILIES[family](Y[family]), groups=R["groups"]), R["forward"][family]
    stop = np.argmax(np.diff(path.aic) > 0)
    assert path.terms[:stop] == step["moves"]
    assert path.loglik[stop] == pytest.approx(step["loglik"], abs=1e-7)


def test_backward_elimination_makes_the_moves_of_step(family):
    path, step = fit_backward_path(X, FAMILIES[family](Y[family]), groups=R["groups"]), R["backward"][family]
    removals = np.argmax(np.diff(path.aic[::-1]) > 0)
    assert path.terms[::-1][:removals] == step["moves"]
    assert path.loglik[::-1][removals] == pytest.approx(step["loglik"], abs=1e-7)


def test_best_subsets_of_columns_are_those_of_leaps():
    path = fit_best_subset_path(X, Gaussian(Y["gaussian"]))
    assert (path.coefficients[1:] != 0).tolist() == R["leaps"]["which"]
    rss = np.square(path.predict_linear(X) - Y["gaussian"][:, None]).sum(axis=0)
    assert_allclose(rss[1:], R["leaps"]["rss"], rtol=1e-9)


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_the_best_subset_of_whole_factors_is_that_of_fitting_them_all(criterion):
    path = fit_best_subset_path(X, Gaussian(Y["gaussian"]), groups=R["groups"], criterion=criterion)
    assert sorted(path.subsets[getattr(path, criterion).argmin()]) == R["best"][criterion]


@pytest.mark.parametrize("fit", R["glmnet"], ids=lambda fit: f"{fit['family']}-{fit['l1_ratio']}")
def test_penalised_fits_and_tuning_curves_are_those_of_glmnet(fit):
    family, y = fit["family"], Y[fit["family"]]
    rescaled = family == "gaussian" and fit["l1_ratio"] < 1
    actual = penalty_cv(X, y / y.std() if rescaled else y, family, fit["l1_ratio"], FOLD, fit["penalties"])
    std = X.std(axis=0)
    assert_allclose(actual.coefficients * std, fit["coefficients"] * std, atol=5e-5)
    assert_allclose(actual.intercepts, fit["intercepts"], rtol=1e-4, atol=1e-2)
    # glmnet reports deviance, twice the log loss, and restandardises y in each fold.
    factor, tolerance = (2 if family == "binomial" else 1), (2e-2 if rescaled else 1e-4)
    assert_allclose(factor * actual.cv_loss, fit["loss"], rtol=tolerance)
    assert_allclose(factor * actual.cv_se, fit["se"], rtol=5 * tolerance)
