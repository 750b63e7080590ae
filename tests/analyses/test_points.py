"""The points score's conditions, search and rounding."""

from itertools import combinations, product

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Analysis, Settings
from fitbrief.analyses.design.conditions import find_roundest_number, generate_cutoffs
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures import points
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers import points as solver
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.data.table import Column, Table


def make_dataset(X, y, groups=None, columns=None, **fields):
    columns = columns or tuple(Column(f"x{j}") for j in range(X.shape[1]))
    groups = np.arange(len(y)) if groups is None else groups
    return Dataset(Table(np.asfortranarray(X, float), columns), np.asarray(y, float), groups, **fields)


def fit_score(data, count=5, row_indices=None, frequencies=None, **settings):
    fitter = make_kind(Settings(kind="classification", analysis=Analysis(points=count), **settings)).fitter
    row_indices = data.row_indices if row_indices is None else row_indices
    return points.fit_points_score(TrainingSet(data, row_indices, fitter, frequencies)).formula


def simulate_table(row_count=400, column_count=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(50, 15, (row_count, column_count)).round()
    return X, rng.random(row_count) < expit((X[:, 0] - X[:, 1]) / 15 - 1)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0, 1, 0),
        (1, 2, 1),
        (57, 63, 60),
        (121, 127, 125),
        (-3, 2, 0),
        (-0.34, -0.26, -0.3),
        (0.011, 0.012, 0.011),
    ],
)
def test_the_roundest_number_of_an_interval_is_chosen(low, high, expected):
    assert find_roundest_number(low, high) == expected


def test_no_band_between_cutoffs_has_fewer_than_three_people():
    people = np.arange(120) // 10
    x = (people**2).astype(float)
    cutoffs = list(generate_cutoffs(x, np.ones(120), people))
    assert len(cutoffs) > 1
    assert np.bincount(np.searchsorted(cutoffs, np.unique(x))).min() >= 3


def test_a_level_of_two_people_earns_no_points():
    rng, people = np.random.default_rng(0), np.arange(300) // 10
    level = np.where(people < 2, 2, people % 2)
    data = make_dataset(
        level[:, None], (level == 2) | (rng.random(300) < 0.1), people, (Column("g", "label", tuple("abc")),)
    )
    assert ("c",) not in [feature.parts[0].levels for feature in fit_score(data).features]


def test_a_shifted_likelihood_is_a_regression_on_fractional_outcomes():
    X, y = simulate_table()
    fractions, Z = 0.3 * y + 0.7 * expit(X[:, 0] / 20 - 3), solver.add_constant(1.0 * (X.T > 50))
    fit = solver.ShiftedLikelihood(Binomial(y), fractions - y).maximise(Z, np.zeros(5), np.zeros(5))
    assert fit.coef == pytest.approx(sm.GLM(fractions, Z.T, sm.families.Binomial()).fit().params, abs=0.005)


def test_exchanges_find_the_best_subset_where_forward_selection_does_not():
    rng = np.random.default_rng(0)
    Z = 1.0 * (rng.random((5, 1500)) < 0.3)
    Z[4] = np.maximum(Z[0], Z[1]) * (rng.random(1500) < 0.97)  # the best single column
    y = 1.0 * (rng.random(1500) < expit(1.5 * Z[0] + 1.5 * Z[1] - 2))
    target, conflicts = solver.ShiftedLikelihood(Binomial(y), np.zeros(1500)), np.zeros((5, 5), bool)
    expected = max(
        combinations(range(5), 2), key=lambda pair: sm.Logit(y, sm.add_constant(Z[[*pair]].T)).fit(disp=0).llf
    )
    assert solver.fit_integer_score(target, Z, 1, conflicts).indices.tolist() == [4]
    assert tuple(solver.fit_integer_score(target, Z, 2, conflicts).indices) == expected == (0, 1)


def test_a_column_with_a_negative_effect_is_never_selected():
    rng = np.random.default_rng(0)
    Z = 1.0 * (rng.random((2, 800)) < 0.5)
    target = solver.ShiftedLikelihood(Binomial(rng.random(800) < expit(Z[1] - 2 * Z[0])), np.zeros(800))
    assert solver.fit_integer_score(target, Z, 1, np.zeros((2, 2), bool)).indices.tolist() == [1]


@pytest.mark.parametrize("seed", range(5))
def test_rounding_matches_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    coef, root = rng.uniform(0.2, 1.5, 4), rng.normal(size=(40, 4))

    def compute_loss(integers):
        residual = np.linalg.lstsq((root @ integers)[:, None], root @ coef)[1][0]
        return residual / 2 + solver.POINT_PENALTY * sum(integers)

    expected = min(map(compute_loss, list(product(range(6), repeat=4))[1:]))
    assert compute_loss(solver.round_coefficients(coef, root.T @ root)) == pytest.approx(expected)


def test_the_misfit_variance_is_the_distance_of_each_total_from_the_line():
    Z = np.repeat([[0.0, 1, 0, 1], [0, 0, 1, 1]], 2000, axis=1)
    y = 1.0 * (np.arange(8000) % 2000 < np.repeat([600, 800, 800, 1400], 2000))
    target = solver.ShiftedLikelihood(Binomial(y), np.zeros(8000))
    score = solver.fit_integer_score(target, Z, 2, np.zeros((2, 2), bool))
    line = sm.Logit(y, sm.add_constant(Z.sum(axis=0))).fit(disp=0)
    errors = np.log([3 / 7, 2 / 3, 2 / 3, 7 / 3]) - line.fittedvalues[::2000]
    assert score.misfit.variance == pytest.approx(np.mean(errors**2), rel=0.1)


def test_a_shrunk_target_gives_a_bias_towards_the_fit_to_the_outcomes():
    Z = np.repeat([[0.0, 1]], 2000, axis=1)
    y = 1.0 * (np.arange(4000) % 2000 < np.repeat([600, 1400], 2000))
    target = solver.ShiftedLikelihood(Binomial(y), np.repeat([0.02, -0.02], 2000))
    score, expected = solver.fit_integer_score(target, Z, 1, np.zeros((1, 1), bool)), np.log([3 / 7, 49 / 9])
    assert score.slope < expected[1] - 0.15
    corrected = [score.intercept + score.misfit.offset, score.slope + score.misfit.slope]
    assert corrected == pytest.approx(expected, abs=0.01)


def test_a_true_score_is_recovered():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(20, 100, 6000), rng.integers(2, size=6000), rng.integers(9, size=6000)])
    y = rng.random(6000) < expit(2 * (X[:, 0] > 60) + (X[:, 1] == 0) - 2)
    formula = fit_score(make_dataset(X, y), 2)
    conditions = [(part.input, part.shape, part.at) for feature in formula.features for part in feature.parts]
    assert (conditions, formula.points) == ([("x0", "over", 60), ("x1", "upto", 0)], (2, 1))
    assert formula.coefficients == pytest.approx((2, 1), abs=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_every_condition_goes_with_a_higher_marginal_risk(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=600)
    X = np.column_stack([x, x + 0.5 * rng.normal(size=600), rng.normal(size=600)])
    # The second column's adjusted effect is opposite to its marginal one, and the third has an inverted U.
    y = rng.random(600) < expit(3.5 * X[:, 0] - 2 * X[:, 1] - X[:, 2] ** 2)
    formula = fit_score(data := make_dataset(X, y), 8)
    indicators, terms = formula.encode(data.table) == 1, np.array([f.term for f in formula.features])
    assert 1 < len(formula.points) <= 8 and set(formula.points) <= {1, 2, 3, 4, 5}
    assert all(y[is_met].mean() > y[~is_met].mean() for is_met in indicators.T)
    assert not any(indicators[:, terms == term].any(axis=1).all() for term in formula.terms)


def test_an_ordered_factor_is_cut_in_its_order():
    rng = np.random.default_rng(0)
    grade = rng.integers(4, size=800)
    y = rng.random(800) < np.array([0.1, 0.6, 0.3, 0.8])[grade]
    data = make_dataset(grade[:, None], y, columns=(Column("g", "label", tuple("abcd")),))
    assert fit_score(data, 1).features[0].parts[0].levels == ("b", "d")
    assert fit_score(data, 1, ordered=("g",)).features[0].parts[0].levels in [("b", "c", "d"), ("d",)]


def test_frequencies_equal_repeated_rows():
    X, y = simulate_table()
    X[::9, 0] = np.nan
    counts = np.random.default_rng(1).integers(1, 4, len(y))
    rows = np.arange(len(y)).repeat(counts)
    expected = fit_score(make_dataset(X[rows], y[rows], rows))
    actual = fit_score(make_dataset(X, y), frequencies=counts)
    assert (actual.features, actual.points) == (expected.features, expected.points)
    assert actual.coefficients == pytest.approx(expected.coefficients)


def test_sampling_weights_decide_the_conditions_and_the_mean_risk():
    X, y = simulate_table(800)
    X[400:] = X[400:, ::-1]  # the outcome depends on other columns in the second half
    weights = np.where(np.arange(800) < 400, 0.05, 1.5) * (1 + y)
    formula = fit_score(data := make_dataset(X, y, sample_weight=weights), 2)
    assert set(formula.terms) == {"x2", "x3"}
    assert np.average(formula.predict(data.table) - y, weights=weights) == pytest.approx(0, abs=0.003)


def test_a_fold_learns_nothing_from_its_test_rows():
    X, y = simulate_table()
    expected = fit_score(make_dataset(X, y), row_indices=np.arange(300))
    X[300:], y[300:] = X[300:] * 3, ~y[300:]
    assert fit_score(make_dataset(X, y), row_indices=np.arange(300)) == expected


def test_sampling_rows_and_screening_columns_keep_the_score_calibrated(monkeypatch):
    monkeypatch.setattr(points, "MAX_ROWS_PER_CLASS", 500)
    monkeypatch.setattr(points, "MAX_COLUMNS", 3)
    X, y = simulate_table(4000, 8)
    formula = fit_score(data := make_dataset(X[:, ::-1], y), 4)
    assert set(formula.terms) == {"x6", "x7"}
    assert formula.predict(data.table).mean() == pytest.approx(y.mean(), abs=0.02)


def test_noise_seldom_earns_points():
    samples = (simulate_table(200, 6, seed) for seed in range(10))
    counts = [len(fit_score(make_dataset(X[:, 2:], y)).points) for X, y in samples]
    assert np.median(counts) <= 1
