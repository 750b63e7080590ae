"""Fast paths for long tables give the same results as direct computation."""

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.core.records import MAX_SORTED_ROWS, Points
from fitbrief.analyses.model.formula import BATCH_ROW_COUNT
from fitbrief.data.table import Column, Table


def test_a_scatter_plot_keeps_outliers_that_thinning_would_pass_over():
    x, y = np.random.default_rng(0).normal(size=(2, 3 * MAX_SORTED_ROWS))
    y[1:29:3], y[2] = 100, np.nan
    assert np.count_nonzero(Points.from_rows(x, y).y > 50) == 10


def test_predictions_in_blocks_are_those_of_the_least_squares_line():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 60))
    report = fitbrief.report(
        pd.DataFrame({"x": x, "y": x + noise}), "y", models=["full"], bootstraps=0, jobs=1
    )
    x_new = rng.normal(size=2 * BATCH_ROW_COUNT + 7)
    table, expected = Table(x_new[:, None], (Column("x"),)), np.polyval(np.polyfit(x, x + noise, 1), x_new)
    row_indices, formula = rng.permutation(len(x_new)), report.results.models["full"].formula
    assert formula.predict_response(table) == pytest.approx(expected)
    assert formula.predict_response(table, row_indices) == pytest.approx(expected[row_indices])
