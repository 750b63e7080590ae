"""The invariant behind every reported figure: nothing that a fold learns depends on its test rows.

tests/kinds/test_conformance.py checks it for every kind and procedure; here are the harder cases.
"""

from copy import replace

import numpy as np
import pytest

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Analysis, Settings
from fitbrief.analyses.core.splits import CVSplits, CVStrategy, generate_bootstrap_samples
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures import training
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.sections import performance
from fitbrief.analyses.validation.evidence import build_evidence
from fitbrief.analyses.validation.model_comparison import Cohort
from fitbrief.data.table import Column, Table

ROW_COUNT = 240
COLUMNS = (
    Column("plain"),
    Column("skewed"),
    Column("gappy"),
    Column("idle"),
    Column("f", "label", tuple("abc")),
)


def simulate_dataset(kind, seed=0):
    """Simulate 80 subjects with a skewed column, an incomplete column and a factor, so that the design must
    be fitted.
    """
    rng = np.random.default_rng(seed)
    groups = np.arange(ROW_COUNT) // 3
    X = rng.normal(size=(ROW_COUNT, 4)) + 0.5 * rng.normal(size=(ROW_COUNT, 4))[groups]
    y = X[:, :3].sum(axis=1) + rng.normal(size=ROW_COUNT) + rng.normal(size=ROW_COUNT)[groups]
    X[:, 1], X[:, 0] = np.exp(1.5 * X[:, 1]), X[:, 0] + 10 + 3 * seed
    X[:, 2] = np.where(rng.random(ROW_COUNT) < 0.15, np.nan, X[:, 2] + 10 + 3 * seed)
    values = np.asfortranarray(np.column_stack([X, rng.integers(3, size=ROW_COUNT)]))
    y = {"regression": y, "classification": (y > 0).astype(float), "dose": np.exp(4 + y / 10)}[kind]
    return Dataset(Table(values, COLUMNS), y, groups)


def replace_rows(data, row_indices, kind):
    other, values, y = simulate_dataset(kind, seed=1), data.table.values.copy(order="F"), data.y.copy()
    values[row_indices], y[row_indices] = other.table.values[row_indices], other.y[row_indices]
    return Dataset(Table(values, COLUMNS), y, data.groups)


def run_analysis(data, kind, cv_splits, **options):
    """Run the analysis on fixed `cv_splits`, since folds are stratified by the outcomes that these tests change."""

    class FixedSplits(CVStrategy):
        def make_outer_splits(self, *_):
            return cv_splits

    cohort = Cohort(replace(data, cv_strategy=FixedSplits()), Table(np.empty((ROW_COUNT, 0)), ()))
    return build_evidence(cohort, make_kind(Settings(kind=kind, analysis=Analysis(**options))))


def run_before_and_after_change(kind, **options):
    data = simulate_dataset(kind)
    cv_splits = CVSplits.from_groups(data.groups, None, 6, 1, 0)
    changed = replace_rows(data, cv_splits.splits[0][1], kind)
    return run_analysis(data, kind, cv_splits, **options), run_analysis(changed, kind, cv_splits, **options)


def assert_only_other_folds_change(before, after):
    probe = before.data.table
    for name in before.validated:
        old, new = ([m.predict(probe) for m in e.validated[name].models[:2]] for e in (before, after))
        assert np.array_equal(old[0], new[0]), name
        assert not np.array_equal(old[1], new[1]), name


def test_a_folds_test_rows_change_nothing_when_columns_are_screened_and_inner_folds_stop_the_search(
    monkeypatch,
):
    monkeypatch.setattr(training, "SCREENING_THRESHOLD", 3)
    monkeypatch.setattr(training, "SCREENED_COLUMN_COUNT", 2)
    assert_only_other_folds_change(
        *run_before_and_after_change("regression", models=("forward", "lasso"), one_se=True)
    )


@pytest.mark.parametrize("model", ["full", "forward", "ridge"])
def test_a_folds_test_rows_do_not_change_its_threshold(model):
    """The unchanged test rows form a subgroup, whose classifications must not depend on the other test rows."""
    data = simulate_dataset("classification")
    cv_splits = CVSplits.from_groups(data.groups, None, 6, 1, 0)
    subgroup_indices, changed = np.split(cv_splits.splits[0][1], [33])
    subgroups = Table(
        np.isin(data.row_indices, subgroup_indices)[:, None] * 1.0,
        (Column("s", "label", ("rest", "watched")),),
    )

    def compute_subgroup_rates(shift):
        values, y = data.table.values.copy(order="F"), data.y.copy()
        values[changed, 0], y[changed] = values[changed, 0] + shift, 0
        evidence = run_analysis(
            Dataset(Table(values, COLUMNS), y, data.groups), "classification", cv_splits, models=(model,)
        )
        evidence = replace(evidence, cohort=Cohort(evidence.data, subgroups))
        # the altered rows would otherwise change the recommendation
        vars(evidence)["recommended"] = model
        metrics = performance.analyse_performance(evidence).subgroups["s"][1].metrics
        return metrics["sensitivity"].value, metrics["specificity"].value

    low, high = compute_subgroup_rates(-4), compute_subgroup_rates(4)
    assert low == high
    assert 0 < low[0] < 1


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_inner_folds_keep_a_subject_and_its_bootstrap_copies_together(kind):
    data = simulate_dataset(kind)
    for row_indices, frequencies in (
        (data.row_indices[30:], None),
        *generate_bootstrap_samples(data.groups, 2, 0),
    ):
        groups, inner = (
            data.groups[row_indices],
            TrainingSet(data, row_indices, make_kind(Settings(kind=kind)).fitter, frequencies).inner_splits,
        )
        assert len(inner) == 5
        assert all(set(groups[fit]).isdisjoint(groups[test]) for fit, test in inner)
