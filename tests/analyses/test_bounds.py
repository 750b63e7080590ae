"""A bounded outcome gets predictions and intervals within its bounds."""

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.kinds.regression.bounds import OutcomeBounds, find_bounds
from fitbrief.analyses.model.formula import Formula

NORMAL = np.random.default_rng(0).normal(size=400)
BETA = np.random.default_rng(0).beta(8, 2, 400)


@pytest.mark.parametrize(
    ("y", "floor", "ceiling"),
    [
        (BETA, 0, 1),
        (100 * BETA, 0, 100),
        (1 - BETA, 0, None),
        (np.minimum(26 + 2.5 * NORMAL, 30).round(), 0, 30),
        (np.clip(1.5 * NORMAL, -3, 3).round(), -3, 3),
        (np.exp(NORMAL), 0, None),
        (NORMAL, None, None),
        ((70 + 8 * NORMAL).round(), None, None),
        ((120 + 2 * NORMAL).round(), None, None),
    ],
)
def test_bounds_are_detected_from_the_values(y, floor, ceiling):
    assert find_bounds(y, np.arange(len(y))) == OutcomeBounds(floor, ceiling)


def test_repeated_rows_of_one_subject_are_no_point_mass():
    assert find_bounds(np.repeat(NORMAL, 6), np.repeat(np.arange(400), 6)) == OutcomeBounds()


def test_a_log_link_is_clipped_on_the_outcome_scale():
    formula = OutcomeBounds(5, 100).clip_formula(Formula((), (), 0, (), "log"))
    assert formula.invert(np.log([1, 50, 500])) == pytest.approx([5, 50, 100])


def test_percentages_are_predicted_within_0_and_100(make_report, cases_directory, render_text):
    frame = pd.read_csv(cases_directory / "percent_outcome.csv")
    report = make_report(frame, "percent")
    predicted = fitbrief.predict(report, pd.concat([frame, pd.DataFrame({"x": [-20, 20], "z": 0})]))
    numbers = predicted.iloc[:, -4:-1]
    assert (numbers.min(axis=None), numbers.max(axis=None)) == (0, 100)
    clipped = predicted.prediction_flag.str.contains("stops there")
    assert clipped.equals(predicted.prediction.isin([0, 100]))
    assert report.results.model.formula.cap == 100
    assert "A result above 100 counts as 100" in render_text(report)
