import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import fitbrief
from fitbrief.estimators import (
    CurvedClassifier,
    CurvedRegressor,
    DoseRegressor,
    SubsetClassifier,
    SubsetRegressor,
)


@parametrize_with_checks(
    [
        SubsetRegressor(),
        SubsetRegressor("backward", stop="aic"),
        SubsetRegressor("best_subset", stop="cv"),
        SubsetClassifier(),
        SubsetClassifier("backward", stop="cv"),
        DoseRegressor(),
        CurvedRegressor(),
        CurvedClassifier(),
    ]
)
def test_scikit_learn_s_own_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["forward", "backward", "best_subset"])
def test_a_selector_is_least_squares_on_the_true_terms(table, method):
    X = table.drop(columns="y")
    model = SubsetRegressor(method).fit(X, table.y)
    assert model.support_.tolist() == [True, True, False, False]
    assert model.predict(X) == pytest.approx(sm.OLS(table.y, sm.add_constant(X[["a", "b"]])).fit().predict())


def test_the_classifier_is_logistic_regression_on_its_terms(table):
    X, event = table.drop(columns="y"), table.y > 10
    model = SubsetClassifier().fit(X, event.map({True: "yes", False: "no"}))
    risk = sm.Logit(event, sm.add_constant(X[["a", "b"]])).fit(disp=0).predict()
    assert model.predict_proba(X)[:, 1] == pytest.approx(risk, abs=1e-6)
    assert model.predict(X).tolist() == np.where(risk > 0.5, "yes", "no").tolist()


def test_a_selector_fits_the_formula_that_a_report_does(table):
    report = fitbrief.report(table, "y", models=["forward"], stop="cv", bootstraps=0, jobs=1)
    model = SubsetRegressor(stop="cv").fit(table.drop(columns="y"), table.y)
    assert model.formula_.coefficients == pytest.approx(report.results.models["forward"].formula.coefficients)


@pytest.fixture
def dose_data():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"girth": rng.uniform(1, 4, 300), "breed": rng.choice([10, 20, 30], 300)})
    return X, X.girth**2 * np.where(X.breed == 20, 1.5, 1) * rng.lognormal(0, 0.05, 300)


def test_the_dose_model_finds_the_power_law_and_merges_equal_levels(dose_data):
    model = DoseRegressor(categorical=["breed"]).fit(*dose_data)
    assert (model.formula_.power, model.formula_.coefficients[0]) == (0, pytest.approx(2, abs=0.03))
    assert sorted(model.model_.blocks["breed"]) == [("10", "30"), ("20",)]
    assert model.predict(pd.DataFrame({"girth": [2], "breed": [20]})) == pytest.approx([6], rel=0.05)
    with pytest.raises(ValueError, match="not seen in fitting"):
        model.predict(pd.DataFrame({"girth": [2], "breed": [40]}))


def test_a_heavier_overdose_weight_gives_smaller_doses(dose_data):
    conservative_doses, liberal_doses = (
        DoseRegressor(w, categorical=[1]).fit(*dose_data).predict(dose_data[0]) for w in (3, 1 / 3)
    )
    assert (conservative_doses < liberal_doses).all()


def test_a_grid_search_tunes_a_selector(table):
    search = GridSearchCV(SubsetRegressor(stop="cv"), {"max_terms": [1, 2]})
    search.fit(table.drop(columns="y"), table.y)
    assert search.best_params_ == {"max_terms": 2}


def test_too_few_groups_for_the_folds_are_refused(table):
    with pytest.raises(ValueError, match="at least 5 groups"):
        SubsetRegressor().fit(table.drop(columns="y"), table.y, groups=np.arange(120) % 3)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SubsetRegressor("foward"), 'Did you mean "forward"'),
        (SubsetClassifier("best_subset"), "no classification method"),
        (SubsetRegressor(stop="never"), "stop: "),
        (SubsetRegressor(categorical=["z"]), 'no column "z"'),
        (DoseRegressor(-1), "overdose_weight: "),
        (DoseRegressor(), "above zero"),
    ],
)
def test_bad_settings_are_named(table, estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(table[["a", "b"]], (table.y > 10).astype(int))
