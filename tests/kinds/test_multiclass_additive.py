"""The additive multinomial formula, checked against the data-generating model."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options


def simulate_classes(linear_predictors, row_count, seed=0):
    """Return a simulated frame, and each row's true probabilities of the classes a, b and c."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["u", "v", "w"])
    true_logits = np.column_stack([np.zeros(row_count), *linear_predictors(frame)])
    frame["y"] = np.array(list("abc"))[(true_logits + rng.gumbel(size=true_logits.shape)).argmax(axis=1)]
    return frame, softmax(true_logits, axis=1)


def fit_additive(frame):
    prepared = prepare_cohort(make_study_from_options(None, "y", {}), read_table(frame), {})
    training_set = TrainingSet(
        prepared.cohort.train, prepared.cohort.train.row_indices, make_kind(prepared.settings).fitter
    )
    return training_set.fitter.fit_additive_model(training_set)


def test_a_class_between_two_others_is_fitted_as_linear():
    tables = (simulate_classes(lambda f: (2 * f.u + 1, 4 * f.u), 1500, seed)[0] for seed in range(5))
    assert sum(fit_additive(frame).is_nonlinear for frame in tables) <= 1


def test_quadratic_and_linear_terms_are_both_kept():
    frame, probabilities = simulate_classes(lambda f: (f.u**2 - 2, 2 * f.u - 2), 3000)
    assert frame.y.value_counts().index[0] == "a"
    assert np.abs(fit_additive(frame).predict(read_table(frame)) - probabilities).mean() < 0.02


def test_each_curve_is_plotted_for_the_class_that_it_affects(render_text):
    frame, _ = simulate_classes(lambda f: (f.u**2 - 2, 2.5 * (f.v > 0.5) - 2), 1200)
    report = fitbrief.report(frame, "y", models=["full", "curved"], bootstraps=2, jobs=1)
    assert report.results.recommended == "curved"
    text = " ".join(render_text(report).split())
    assert "u, for “b”falls" in text
    assert "v, for “c”jumps" in text
    new_rows = pd.DataFrame({"u": [-1.5, 0, 1.5], "v": 0.0, "w": 0.0})
    expected = softmax(np.column_stack([np.zeros(3), new_rows.u**2 - 2, np.full(3, -2)]), axis=1)
    assert fitbrief.predict(report, new_rows).probability_b.tolist() == pytest.approx(
        expected[:, 1], abs=0.08
    )
