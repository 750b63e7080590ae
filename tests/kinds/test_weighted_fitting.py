"""For every kind and procedure, integer weights give the fit of repeated rows."""

import runpy
from copy import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsRegressor

from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.traits import KIND_NAMES
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures import training
from fitbrief.analyses.procedures.estimators import fit_estimator_model
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.data.read import read_table
from fitbrief.data.table import Column, Table
from fitbrief.reports.study.keywords import make_study_from_options

make_example = runpy.run_path(Path(__file__).with_name("test_conformance.py"))["make_example"]


@cache
def prepare_example(kind):
    """Return the example's dataset and fitter, with a spline so that knots are learned."""
    frame, options = make_example(kind)
    options |= {} if kind == "dose" else {"splines": ["plain"]}
    prepared = prepare_cohort(make_study_from_options(None, "y", options), read_table(frame), {})
    return prepared.cohort.train, make_kind(prepared.settings).fitter


def assert_same_fits(actual_set, expected_set, table):
    fitter = actual_set.fitter
    procedures = {"baseline": fitter.fit_null_model} | fitter.select_procedures(actual_set.data)[0]
    for name in procedures:
        actual, expected = procedures[name](actual_set), procedures[name](expected_set)
        assert actual.terms == expected.terms, name
        assert_allclose(actual.predict(table), expected.predict(table), rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("kind", KIND_NAMES)
def test_frequencies_equal_repeated_rows(kind):
    data, fitter = prepare_example(kind)
    frequencies = np.random.default_rng(0).integers(1, 5, data.groups.max() + 1)[data.groups]
    weighted = TrainingSet(data, data.row_indices, fitter, frequencies)
    repeated_data = data.select_rows(data.row_indices.repeat(frequencies))
    repeated = TrainingSet(repeated_data, repeated_data.row_indices, fitter)
    # The copies of a subject share a fold, but are distinct subjects in AIC and BIC.
    copy_numbers = np.concatenate([np.arange(count) for count in frequencies])
    distinct_data = replace(repeated_data, groups=5 * repeated_data.groups + copy_numbers)
    repeated.criterion_penalties = TrainingSet(
        distinct_data, repeated.row_indices, fitter
    ).criterion_penalties
    assert_allclose(weighted.X.repeat(frequencies, axis=0), repeated.X, atol=1e-9)
    assert_same_fits(weighted, repeated, data.table)


@pytest.mark.parametrize("kind", KIND_NAMES)
def test_sampling_weights_give_the_full_model_of_repeated_rows(kind):
    data, fitter = prepare_example(kind)
    data, fitter = data.select_columns(["plain", "noise", "f"]), fitter.with_predictors(splines=())
    counts = np.random.default_rng(0).integers(1, 9, data.groups.max() + 1)[data.groups]
    weighted_data = replace(data, sample_weight=counts / counts.mean())
    repeated_data = data.select_rows(data.row_indices.repeat(counts))
    actual, expected, unweighted = (
        fitter.fit_full_model(TrainingSet(version, version.row_indices, fitter)).predict(data.table)
        for version in (weighted_data, repeated_data, data)
    )
    # Efron's approximation takes copies for ties, so Cox models differ slightly.
    tolerance = 0.3 if kind == "survival" else 1e-4
    assert np.abs(actual - expected).mean() < tolerance * np.abs(unweighted - expected).mean()


def test_screening_and_target_encoding_with_frequencies_equal_repeated_rows(monkeypatch):
    monkeypatch.setattr(training, "SCREENING_THRESHOLD", 10)
    monkeypatch.setattr(training, "SCREENED_COLUMN_COUNT", 5)
    rng, levels = np.random.default_rng(0), tuple(f"site {k}" for k in range(70))
    X, sites, frequencies = rng.normal(size=(700, 40)), np.arange(700) % 70, rng.integers(1, 6, 700)
    columns = (*(Column(f"x{j}", "number") for j in range(40)), Column("site", "label", levels))
    y = X[:, 0] + rng.normal(size=70)[sites] + rng.normal(size=700)
    data = Dataset(Table(np.c_[X, sites], columns), y, np.arange(700))
    fitter = make_kind(Settings(kind="regression")).fitter
    weighted = TrainingSet(data, data.row_indices, fitter, frequencies)
    repeated_data = data.select_rows(data.row_indices.repeat(frequencies))
    repeated = TrainingSet(repeated_data, repeated_data.row_indices, fitter)
    assert len(weighted.design_spec.terms) < 20
    assert weighted.design_spec.get_column_spec("site").scores
    assert_allclose(weighted.X.repeat(frequencies, axis=0), repeated.X, atol=1e-4)


def test_an_estimator_without_sample_weight_gets_repeated_rows():
    data, fitter = prepare_example("regression")
    weights = np.resize([0.5, 0.5, 2], len(data))
    data = replace(data, sample_weight=weights, y=1.0 * (weights > 1))
    model = fit_estimator_model(TrainingSet(data, data.row_indices, fitter), KNeighborsRegressor(len(data)))
    assert_allclose(model.predict(data.table), 2 / 3)


def test_weights_multiply_the_criterion_penalties_by_their_design_effect():
    data, fitter = prepare_example("regression")
    weights = np.resize([0.2, 1.8], len(data))
    data = replace(data, sample_weight=weights, groups=data.row_indices)
    design_effects = TrainingSet(data, data.row_indices, fitter).criterion_penalties.design_effects
    assert design_effects.mean() == pytest.approx(np.mean(weights**2), rel=0.05)
