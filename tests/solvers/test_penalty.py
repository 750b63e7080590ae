import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fitbrief.analyses import penalty_cv
from fitbrief.analyses.solvers.api import FAMILIES
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.penalised import active_set
from fitbrief.analyses.solvers.penalised.tuning import fit_penalty_path

any_ratio = pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])


def assert_optimal(path, X, y, family, l1_ratio, unpenalised=()):
    """The Karush-Kuhn-Tucker conditions, on standardised columns."""
    assert path.converged.all()
    std = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
    linear = path.coefficients @ X.T + path.intercepts[:, None]
    residuals = y - (linear if family == "gaussian" else expit(linear))
    slopes = path.coefficients * X.std(axis=0)
    penalty = np.outer(path.penalties, ~np.isin(np.arange(X.shape[1]), unpenalised))
    negative_gradient = residuals @ ((X - X.mean(axis=0)) / std) / len(y) - (1 - l1_ratio) * penalty * slopes
    bound = l1_ratio * penalty
    excess = np.where(
        slopes != 0, np.abs(negative_gradient - bound * np.sign(slopes)), np.abs(negative_gradient) - bound
    )
    tolerance = 1e-7 * y.std() if family == "gaussian" else 1e-5
    assert excess.max(initial=0) < tolerance and np.abs(residuals.mean(axis=1)).max() < tolerance


@any_ratio
@pytest.mark.parametrize(
    ("n", "p"), [(200, 12), (12, 5), (60, 55), (300, 250), (40, 900), (30, 1), (70_000, 5)]
)
def test_paths_are_optimal_at_any_shape(make_dataset, family, l1_ratio, n, p):
    X, y = make_dataset(n, p, family)
    assert_optimal(
        fit_penalty_path(X, FAMILIES[family](y), l1_ratio=l1_ratio, penalties=40), X, y, family, l1_ratio
    )


@any_ratio
@pytest.mark.parametrize(("n", "p"), [(150, 8), (40, 700), (70_000, 6)])
def test_paths_are_optimal_with_aliased_and_unpenalised_columns_in_any_units(
    make_dataset, family, l1_ratio, n, p
):
    X, y = make_dataset(n, p, family, common_factor=3)
    levels = np.arange(n)[:, None] % 3 == np.arange(3)
    X = np.c_[X, X[:, 0], X[:, 1] - X[:, 2], np.full(n, 0.7), levels, X[:, 5]]
    X = np.asfortranarray((X + 5) * np.logspace(-9, 12, p + 7))
    X.flags.writeable = y.flags.writeable = False
    forced = [5, 4, p + 2, p + 6]
    path = fit_penalty_path(X, FAMILIES[family](y), l1_ratio=l1_ratio, penalties=30, unpenalised=forced)
    assert_optimal(path, X, y, family, l1_ratio, forced)
    assert path.coefficients[:, 4].all() and not path.coefficients[:, p + 2].any()


def test_an_elastic_net_may_keep_more_columns_than_rows(make_dataset):
    X, y = make_dataset(30, 800)
    path = fit_penalty_path(X, Gaussian(100 * y), l1_ratio=0.3)
    assert np.count_nonzero(path.coefficients[-1]) > 300
    assert_optimal(path, X, 100 * y, "gaussian", 0.3)


@any_ratio
def test_separable_data_and_three_events_converge(make_dataset, l1_ratio):
    X, _ = make_dataset(200, 10)
    for data in ((X, X[:, 0] > 0), (X, np.arange(200) < 3), load_breast_cancer(return_X_y=True)):
        assert_optimal(penalty_cv(*data, "binomial", l1_ratio), *data, "binomial", l1_ratio)


@any_ratio
def test_an_unpenalised_level_without_events_gets_a_finite_effect(make_dataset, l1_ratio):
    X, y = make_dataset(200, 6, "binomial")
    level = (y == 0) & (np.arange(200) < 20)
    cv = penalty_cv(np.c_[level, X], y, "binomial", l1_ratio, unpenalised=[0])
    assert cv.converged.all() and ((cv.coefficients[:, 0] > -10) & (cv.coefficients[:, 0] < -2)).all()


def test_penalties_may_come_in_any_order(make_dataset, family):
    X, y = make_dataset(50, 200, family)
    path = fit_penalty_path(X, FAMILIES[family](y), penalties=[0.003, 50, 0.1, 0.003])
    assert path.penalties.tolist() == [0.003, 50, 0.1, 0.003]
    assert_optimal(path, X, y, family, 1)


@pytest.mark.parametrize(("n", "p", "depth"), [(50, 60, 1e-2), (500, 5, 1e-4)])
def test_the_grid_starts_where_the_first_column_is_about_to_enter(make_dataset, family, n, p, depth):
    X, y = make_dataset(n, p, family)
    path = fit_penalty_path(X, FAMILIES[family](y), l1_ratio=0.5)
    assert not path.coefficients[0].any()
    assert fit_penalty_path(
        X, FAMILIES[family](y), l1_ratio=0.5, penalties=[0.999 * path.penalties[0]]
    ).coefficients.any()
    assert (
        not fit_penalty_path(X, FAMILIES[family](y), l1_ratio=0.5, penalties=path.penalties * (1 - 1e-13))
        .coefficients[0]
        .any()
    )
    assert path.penalties[-1] == pytest.approx(depth * path.penalties[0])


def test_the_ridge_grid_runs_from_nearly_null_to_nearly_unpenalised(make_dataset, family):
    X, y = make_dataset(300, 8, family)
    path, full = (
        fit_penalty_path(X, FAMILIES[family](y), l1_ratio=0),
        fit_model(X, FAMILIES[family](y)).coefficients,
    )
    assert np.abs(path.coefficients[0]).max() < 0.02 * np.abs(full).max()
    assert_allclose(path.coefficients[-1], full, atol=1e-3)


def test_the_tuning_curve_is_that_of_a_scikit_learn_pipeline_with_repeated_rows(make_dataset):
    X, y = make_dataset(90, 8)
    rng = np.random.default_rng(0)
    folds = [(rng.choice(train, 70), test) for train, test in KFold(3).split(X)]
    cv = penalty_cv(X, y, l1_ratio=0.5, folds=folds, penalties=5)
    for penalty, loss, se in zip(cv.penalties, cv.cv_loss, cv.cv_se, strict=True):
        model = make_pipeline(StandardScaler(), ElasticNet(penalty, l1_ratio=0.5, tol=1e-12))
        errors = -cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error")
        assert_allclose([loss, se], [errors.mean(), errors.std(ddof=1) / np.sqrt(3)], rtol=1e-7)
    assert cv.best == cv.cv_loss.argmin()


def test_a_tall_table_is_fitted_on_each_folds_own_rows(make_dataset, family):
    X, y = make_dataset(100_000, 4, family)
    train, test = np.arange(30_000, 100_000), np.arange(30_000)
    cv = penalty_cv(X, y, family, folds=[(train, test)], penalties=8)
    path = fit_penalty_path(X[train], FAMILIES[family](y[train]), penalties=cv.penalties)
    linear = path.coefficients @ X[test].T + path.intercepts[:, None]
    losses = (linear - y[test]) ** 2 if family == "gaussian" else np.logaddexp(0, linear) - y[test] * linear
    assert_allclose(cv.cv_loss, losses.mean(axis=1), rtol=1e-6)


def test_screening_inside_the_folds_finds_nothing_in_noise():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(80, 3000)), rng.normal(size=80)
    cv = penalty_cv(X, y, l1_ratio=0, screen=20, unpenalised=[7])
    strongest = np.argsort(-np.abs([np.corrcoef(column, y)[0, 1] for column in X.T]))[:20]
    assert set(np.flatnonzero(cv.coefficients[-1])) == {7, *strongest}
    assert cv.cv_loss.min() > 0.9 * y.var()


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_ending_at_the_best_penalty_gives_the_same_choice_and_fit(make_dataset, family, l1_ratio):
    X, y = make_dataset(80, 30, family)
    full, truncated = (penalty_cv(X, y, family, l1_ratio, end_at_best=end) for end in (False, True))
    assert truncated.best == full.best == len(truncated.penalties) - 1
    assert_allclose(truncated.coefficients[-1], full.coefficients[full.best], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("anomaly", ["none", "outlier", "constant in a fold"])
def test_folds_that_share_a_gram_matrix_match_scikit_learn(anomaly):
    rng = np.random.default_rng(2)
    X = rng.normal(50, 1, size=(200, 110))
    y = X[:, :5].sum(axis=1) + rng.normal(size=200)
    if anomaly != "none":
        X[:, 1] = X[:, 1] if anomaly == "outlier" else 3.0
        X[0, 1] = 1e9 if anomaly == "outlier" else 4.0
    train, test = np.arange(40, 200), np.arange(40)
    cv = penalty_cv(X, y, l1_ratio=0.5, folds=[(train, test[1:])], penalties=[0.1])
    model = make_pipeline(StandardScaler(), ElasticNet(0.1, tol=1e-13)).fit(X[train], y[train])
    assert_allclose(cv.cv_loss, np.mean((model.predict(X[test[1:]]) - y[test[1:]]) ** 2), rtol=1e-8)


def test_a_fit_that_did_not_converge_is_flagged_and_not_chosen(make_dataset, monkeypatch):
    X, y = make_dataset(100, 30)
    penalties = [100, 0.1]
    assert penalty_cv(X, y, penalties=penalties).best == 1
    monkeypatch.setattr(active_set, "MAX_EXCHANGES", 0)
    monkeypatch.setattr(active_set, "MAX_DESCENTS", 0)
    cv = penalty_cv(X, y, penalties=penalties)
    assert cv.converged.tolist() == [True, False] and cv.best == 0


@any_ratio
def test_nothing_to_fit_gives_the_intercept(make_dataset, family, l1_ratio):
    X, y = make_dataset(20, 3, family)
    for columns, outcome in ((X[:, :0], y), (np.ones((20, 2)), y), (X, np.ones(20))):
        cv = penalty_cv(columns, outcome, family, l1_ratio)
        fitted = cv.intercepts if family == "gaussian" else expit(cv.intercepts)
        assert_allclose(fitted, outcome.mean(), atol=0.03 * (outcome is not y) + 1e-9)
        assert not cv.coefficients.any() and np.isfinite(cv.cv_loss).all()


@pytest.mark.parametrize("bad", [{"l1_ratio": 2}, {"penalties": [1, 0]}, {"penalties": 0}, {"folds": 1}])
def test_bad_settings_are_refused(make_dataset, bad):
    with pytest.raises(ValueError, match=next(iter(bad))[:4]):
        penalty_cv(*make_dataset(20, 3), **bad)


@any_ratio
@pytest.mark.parametrize("seed", range(4))
def test_small_logistic_folds_match_scikit_learn_on_their_own_rows(l1_ratio, seed):
    rng = np.random.default_rng(seed)
    X, folds = rng.normal(size=(120, 5)) * [1, 100, 0.01, 1, 1], np.arange(120) % 3
    X[:, 3] = np.isin(np.arange(120), [0, 3, 6])  # constant without the first fold
    y = 1.0 * (X[:, 0] + X[:, 1] / 100 + rng.logistic(size=120) > 0.5)
    cv = penalty_cv(X, y, "binomial", l1_ratio, folds)
    assert_optimal(cv, X, y, "binomial", l1_ratio)
    assert not (l1_ratio and cv.coefficients[0].any())
    for k in (5, 30):
        model = LogisticRegression(
            alpha=80 * cv.penalties[k], l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10_000
        )
        risk = cross_val_predict(
            make_pipeline(StandardScaler(), model), X, y, cv=PredefinedSplit(folds), method="predict_proba"
        )
        assert cv.cv_loss[k] == pytest.approx(log_loss(y, risk), rel=1e-5)
