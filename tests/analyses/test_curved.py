"""The curved procedure on tables whose truth is known."""

import numpy as np
import pytest

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.design.design_spec import OTHER_LEVEL
from fitbrief.analyses.design.periodic import detect_period, sort_calendar_levels
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.additive import fit_additive_model
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.additive import selection
from fitbrief.analyses.solvers.additive.basis_functions import is_nonlinear
from fitbrief.data.table import Column, Table


def make_table(X, levels=()):
    """Return `X` as a `Table` whose first column is a factor with `levels`, if any are given."""
    first = Column("x0", "label", tuple(levels)) if levels else Column("x0")
    return Table(np.asfortranarray(X, float), (first, *(Column(f"x{j}") for j in range(1, X.shape[1]))))


def fit_curved_model(X, y, levels=(), groups=None, kind="regression", row_indices=None, **predictors):
    data = Dataset(make_table(X, levels), y, np.arange(len(y)) if groups is None else groups)
    settings = Settings(kind=kind, predictors=predictors)
    return fit_additive_model(
        TrainingSet(
            data, data.row_indices if row_indices is None else row_indices, make_kind(settings).fitter
        )
    )


def compute_rmse(model, X, truth, levels=()):
    return np.sqrt(((model.predict(make_table(X, levels)) - truth) ** 2).mean())


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize(
    "true_function",
    [
        lambda X: 2 * np.abs(X[:, 0]),
        lambda X: 2.0 * (X[:, 0] > 0.5),
        lambda X: X[:, 0] * X[:, 1],
        lambda X: 3.0 * ((X[:, 0] > 0) & (X[:, 1] < 0)),
        lambda X: 2 * np.sin(2 * X[:, 0]),
    ],
)
def test_finds_shapes(rng, true_function):
    X = rng.uniform(-2, 2, (1500, 6))
    assert (
        compute_rmse(fit_curved_model(X, true_function(X) + rng.normal(size=1500)), X, true_function(X))
        < 0.35 * true_function(X).std()
    )


def test_an_informative_missing_indicator_is_a_term(rng):
    X, missing_mask = rng.normal(size=(500, 3)), rng.random(500) < 0.2
    truth = np.where(missing_mask, 2, X[:, 0])
    X[missing_mask, 0] = np.nan
    assert compute_rmse(fit_curved_model(X, truth + rng.normal(size=500)), X, truth) < 0.2


@pytest.mark.parametrize("columns", [(0, 0), (0, 1)])
def test_a_square_or_a_product_is_written_as_one(rng, columns):
    X = rng.uniform(1, 10, (500, 3))
    features = fit_curved_model(X, X[:, columns].prod(axis=1) - 9 + rng.normal(size=500)).formula.features
    curves = [[(part.input, part.shape) for part in f.parts] for f in features if is_nonlinear(f.parts)]
    assert curves == [[(f"x{j}", "line") for j in columns]]


def test_knots_and_limits_are_round_numbers(rng):
    X = rng.uniform(0, 100, (800, 2))
    formula = fit_curved_model(
        X, np.abs(X[:, 0] - 40) + 9 * (X[:, 1] > 70) - 9 + rng.normal(size=800)
    ).formula
    knots = [part.at for feature in formula.features for part in feature.parts]
    assert any(knots)
    assert all(knot % 1 == 0 for knot in knots)
    assert [column_spec.ceiling for column_spec in formula.inputs] == [100, 100]


def test_a_periodic_term_is_continuous_at_midnight(rng):
    X = np.c_[rng.uniform(0, 24, 800), rng.normal(size=800)]
    model = fit_curved_model(X, np.cos(2 * np.pi * (X[:, 0] - 3) / 24) + rng.normal(size=800))
    before, after, peak, trough = model.predict(make_table(np.array([[23.9, 0], [0.1, 0], [3, 0], [15, 0]])))
    assert abs(before - after) < 0.1
    assert peak - trough == pytest.approx(2, abs=0.3)


def test_only_values_that_span_a_period_are_periodic(rng):
    periodic_columns = [rng.integers(low, high, 900) for low, high in [(1, 13), (0, 7), (0, 24), (1, 366)]]
    unimodal, count = rng.normal(180, 50, 900).clip(0, 355).round(), rng.poisson(1, 300) % 7
    others = [np.r_[0, unimodal, 355], np.r_[count, 6], rng.integers(1, 11, 300)]
    columns = [np.sort(x) * 1.0 for x in periodic_columns + others]
    assert [detect_period("day_or_month", x) for x in columns] == [12, 7, 24, 365, 0, 0, 0]
    assert [detect_period("occupation", x) for x in columns[:4]] == [0, 0, 24, 365]
    assert sort_calendar_levels(["Marital", "Single"]) == ()
    assert sort_calendar_levels(["août", "juillet", "juin"]) == ("juin", "juillet", "août")


def test_a_season_of_named_months_is_one_term(rng):
    months = ["Apr", "Aug", "Dec", "Feb", "Jan", "Jul", "Jun", "Mar", "May", "Nov", "Oct", "Sep"]
    X = np.c_[rng.integers(0, 12, 400), rng.normal(size=400)]
    model = fit_curved_model(X, np.isin(X[:, 0], [9, 2, 4, 3]) + rng.normal(size=400), months)
    assert ("Nov", "Dec", "Jan", "Feb") in [f.parts[0].levels for f in model.formula.features]


@pytest.mark.parametrize(("std", "max_rmse"), [(1.0, 0.45), (0.0, 0.1)])
def test_many_levels_are_pooled(rng, std, max_rmse):
    codes, levels = rng.integers(0, 200, 4000), [f"town {k}" for k in range(200)]
    truth, X = std * rng.normal(size=200)[codes], np.c_[codes, rng.normal(size=4000)]
    model = fit_curved_model(X, truth + rng.normal(size=4000), levels)
    assert compute_rmse(model, X, truth, levels) < max_rmse
    assert len(model.formula.features) < 45


def test_a_level_of_two_people_is_not_named_however_many_rows_they_have(rng):
    groups = np.arange(400) // 10
    X = np.c_[np.where(groups < 2, 2, groups % 2), rng.normal(size=400)]
    model = fit_curved_model(X, 3 * X[:, 0] + rng.normal(size=400), ["a", "b", "Ann and Bob"], groups)
    assert model.formula.get_column_spec("x0").levels == ("a", "b", OTHER_LEVEL)


def test_the_log_link_predicts_the_mean_and_stays_in_range(rng):
    X = rng.normal(size=(2000, 3))
    mean = np.exp(0.5 * X.sum(axis=1))
    y = mean * rng.gamma(4, 0.25, 2000)
    model = fit_curved_model(X, y)
    assert model.formula.link == "log"
    assert model.predict(make_table(X)).mean() == pytest.approx(mean.mean(), rel=0.03)
    assert model.predict(make_table(np.full((1, 3), 1e9)))[0] <= 2 * y.max()


def test_an_exact_line_stays_exact_and_is_not_followed_beyond_the_data(rng):
    X = rng.uniform(-2, 2, (200, 4))
    model = fit_curved_model(X, 50 + 3 * X[:, 0] - X[:, 1])
    assert (model.formula.link, model.is_nonlinear, model.terms) == ("identity", False, ["x0", "x1"])
    assert model.formula.coefficients == pytest.approx([3, -1], abs=1e-3)
    assert model.predict(make_table(np.array([[1e6, 0, 0, 0]]))) == pytest.approx([56], abs=0.01)


def test_subjects_and_a_bootstraps_copies_cause_no_spurious_curves(rng):
    groups, nonlinear_counts = np.arange(600) // 15, np.zeros(2)
    for _ in range(12):
        X = rng.normal(size=(40, 4))[groups]
        nonlinear_counts[0] += fit_curved_model(
            X, X[:, 0] + rng.normal(size=40)[groups] + rng.normal(size=600), groups=groups
        ).is_nonlinear
        X = rng.normal(size=(300, 4))
        nonlinear_counts[1] += fit_curved_model(
            X, X[:, 0] + rng.normal(size=300), row_indices=np.sort(rng.integers(0, 300, 300))
        ).is_nonlinear
    assert nonlinear_counts.max() <= 2


def test_an_outlier_causes_no_curve(rng):
    X = rng.normal(size=(300, 4))
    y = X[:, 0] + rng.normal(size=300)
    y[X[:, 1].argmax()] += 25
    assert not fit_curved_model(X, y).is_nonlinear


def test_the_studys_terms_are_kept_though_they_do_nothing(rng):
    X = rng.normal(size=(300, 5))
    model = fit_curved_model(X, 3 * X[:, 0] + rng.normal(size=300), force=["x1"], interactions=[["x3", "x2"]])
    assert {"x0", "x1", "x2", "x3", "x3 × x2"} <= set(model.terms)
    assert not model.is_nonlinear


def test_a_spline_that_is_asked_for_is_the_columns_only_curve(rng):
    X = rng.uniform(-2, 2, (400, 2))
    model = fit_curved_model(X, np.abs(X[:, 0]) - 1 + 0.3 * rng.normal(size=400), splines=["x0"])
    parts = [part for feature in model.formula.features for part in feature.parts if part.input == "x0"]
    assert {(part.shape, part.spline > 0) for part in parts} == {("line", False), ("line", True)}
    assert compute_rmse(model, X, np.abs(X[:, 0]) - 1) < 0.15


@pytest.mark.parametrize(("as_typed", "spike"), [((), 0), (("x0",), None)])
def test_a_spike_has_its_own_term_unless_it_is_as_typed(rng, as_typed, spike):
    X = np.c_[np.where(np.arange(300) % 5, rng.normal(80, 5, 300), 0), rng.normal(size=300)]
    assert (
        fit_curved_model(X, X[:, 0] - 50 + rng.normal(size=300), as_typed=as_typed)
        .formula.get_column_spec("x0")
        .spike
        == spike
    )


def test_a_column_in_two_units_is_used_once(rng):
    x = rng.uniform(0, 300, 500)
    assert fit_curved_model(
        np.c_[x, (0.17 * x).round(2)], np.abs(x - 100) - 9 + rng.normal(size=500)
    ).terms == ["x0"]


def test_units_do_not_matter_and_runs_agree(rng):
    X = rng.uniform(1, 9, (600, 3))
    y = np.abs(X[:, 0] - 5) + rng.normal(size=600)
    predicted = fit_curved_model(X, y).predict(make_table(X))
    assert np.array_equal(fit_curved_model(X, y).predict(make_table(X)), predicted)
    for unit in (1e-9, 1e9):
        assert fit_curved_model(X * unit, y / unit).predict(make_table(X * unit)) * unit == pytest.approx(
            predicted, abs=0.02
        )


def test_a_long_table_is_searched_on_a_sample(rng, monkeypatch):
    monkeypatch.setattr(selection, "MAX_SEARCH_ROWS", 500)
    X = rng.uniform(-2, 2, (5000, 3))
    assert (
        compute_rmse(fit_curved_model(X, X[:, 0] * X[:, 1] + rng.normal(size=5000)), X, X[:, 0] * X[:, 1])
        < 0.08
    )


def test_a_wide_table_is_screened_again_in_each_fold_that_tunes(rng):
    X = rng.normal(size=(120, 2000))
    assert len(fit_curved_model(X, rng.normal(size=120)).terms) < 15
    assert "x1999" in fit_curved_model(X, X[:, -1] + rng.normal(size=120)).terms


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["regression", "classification"])
@pytest.mark.parametrize("row_count", [6, 25, 200])
def test_degenerate_tables_give_finite_predictions(rng, kind, row_count):
    x = rng.normal(size=row_count)
    degenerate = np.c_[np.arange(row_count), x, x, np.ones(row_count), np.full(row_count, np.nan), x > 0]
    for X in (degenerate, degenerate[:, :1], np.ones((row_count, 2)), rng.normal(size=(row_count, 60))):
        for y in (x > 0, np.zeros(row_count), np.arange(row_count) == 0):
            model = fit_curved_model(X, y.astype(float), kind=kind)
            assert np.isfinite(model.predict(make_table(np.r_[X, X * 1e6, X * np.nan]))).all()
