"""Steps that bootstrap samples and large tables skip, against the complete searches and other libraries."""

from copy import replace
from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Lasso

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.splits import generate_bootstrap_samples
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.additive import fit_additive_model
from fitbrief.analyses.procedures.penalised import fit_penalised
from fitbrief.analyses.procedures.selection import select_forward
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.additive.basis_functions import is_nonlinear
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.penalised.tuning import cross_validate_penalty
from fitbrief.data.table import Column, Table


def make_bootstrap_training_sets():
    """Two columns that are informative only jointly, so that BIC rises before it falls, and 28 other columns."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 30))
    difference = X[:, 1].copy()
    X[:, 1] = X[:, 0] + 0.05 * difference
    y = 1.5 * difference + X[:, 2] + rng.logistic(size=400)
    y = 1.0 * (y > 0)
    data = Dataset(Table(X, tuple(Column(f"x{j}", "number") for j in range(30))), y, np.arange(400))
    return [
        TrainingSet(data, row_indices, make_kind(Settings(kind="classification")).fitter, frequencies)
        for row_indices, frequencies in generate_bootstrap_samples(data.groups, 8, 0)
    ]


def test_forward_selection_ends_early_only_where_no_later_step_could_win():
    late_minimum_count, truncated_count = 0, 0
    for training_set in make_bootstrap_training_sets():
        full_search, truncated_search = (
            select_forward(training_set),
            select_forward(training_set, final_size=0),
        )
        assert truncated_search.terms == full_search.terms
        assert truncated_search.formula.coefficients == pytest.approx(full_search.formula.coefficients)
        late_minimum_count += (np.diff(full_search.path.bic[: full_search.size + 1]) > 0).any()
        truncated_count += len(truncated_search.path.terms) < len(full_search.path.terms)
    assert late_minimum_count
    assert truncated_count


def make_large_training_set(kind, make_outcome):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 40))
    table = Table(np.asfortranarray(X), tuple(Column(f"x{j}", "number") for j in range(40)))
    data = Dataset(table, make_outcome(X, rng), np.arange(3000))
    return TrainingSet(data, data.row_indices, make_kind(Settings(kind=kind)).fitter)


def draw_sparse_outcome(X, rng):
    return 1.0 * (X[:, :4] @ [1, -0.7, 0.5, 0.3] + rng.logistic(size=len(X)) > 1.5)


def test_a_large_tables_forward_search_ends_early_with_the_complete_searchs_model():
    training_set = make_large_training_set("classification", draw_sparse_outcome)
    model = select_forward(training_set)
    assert len(model.path.terms) < 40
    assert sorted(model.terms) == ["x0", "x1", "x2", "x3"]
    expected = sm.Logit(training_set.y, sm.add_constant(training_set.X[:, :4])).fit(disp=0)
    assert model.path.bic[model.size] == pytest.approx(expected.bic)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("is_collinear", [False, True])
def test_a_tuning_curve_is_cut_short_only_if_it_has_stopped_falling(l1_ratio, is_collinear):
    def draw_outcome(X, rng):
        y = draw_sparse_outcome(X, rng)
        if is_collinear:  # the signal is a small difference, which only a weak penalty lets through
            X[:, 0] = X[:, 5] + 0.02 * X[:, 0]
        return y

    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 12))
    likelihood = Binomial(draw_outcome(X, rng))
    short, complete = (
        cross_validate_penalty(X, likelihood, l1_ratio=l1_ratio, folds=3, penalties=25, stop_early=stop_early)
        for stop_early in (True, False)
    )
    assert (len(short.penalties) == 25) == is_collinear
    assert short.cv_loss.min() == pytest.approx(complete.cv_loss.min(), abs=1 / len(X))


def test_a_large_tables_bootstrap_fits_the_lasso_at_the_final_penalty():
    training_set = make_large_training_set("regression", lambda X, rng: X[:, 0] + rng.normal(size=len(X)))
    model = (procedure := partial(fit_penalised, l1_ratio=1.0))(training_set)
    row_indices, frequencies = next(generate_bootstrap_samples(training_set.data.groups, 1, 0))
    sample = TrainingSet(training_set.data, row_indices, training_set.fitter, frequencies)
    X, y = sample.X.repeat(frequencies, axis=0), sample.y.repeat(frequencies)
    oracle = Lasso(model.tuning.penalties[model.selected_index] * y.std(), tol=1e-10).fit(
        X / X.std(axis=0), y
    )
    predicted = model.make_bootstrap_procedure(procedure, [])(sample).predict(sample.data.table, row_indices)
    assert predicted == pytest.approx(oracle.predict(sample.X / X.std(axis=0)), abs=1e-6)


def test_a_large_tables_bootstrap_revises_the_curves_of_a_fold():
    def draw_curved_outcome(X, rng):
        return np.abs(X[:, :20]).sum(axis=1) + rng.normal(size=len(X))

    training_set = make_large_training_set("regression", draw_curved_outcome)
    model = fit_additive_model(training_set)
    empty_fold = replace(model, search_results=(replace(model.search_results[0], features=()),))
    curve_counts = [
        len({f.term for f in refit(training_set).formula.features if is_nonlinear(f.parts)})
        for refit in (
            model.make_bootstrap_procedure(fit_additive_model, [fold]) for fold in (model, empty_fold)
        )
    ]
    # One round keeps a fold's twenty curves, and cannot find that many itself.
    assert curve_counts[0] >= 20 > curve_counts[1]
