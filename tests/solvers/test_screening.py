import tracemalloc

import numpy as np
import pandas as pd
import pytest

from fitbrief.analyses.solvers.screening import screen_by_correlation


@pytest.mark.parametrize("missing", [0, 0.2])
def test_each_set_gets_the_columns_that_correlate_best_on_its_own_rows(make_dataset, missing):
    X, y = make_dataset(60, 5000)
    rng = np.random.default_rng(0)
    X = np.where(rng.random(X.shape) < missing, np.nan, (X + 100) * np.logspace(-9, 12, 5000))
    row_sets = [np.arange(60), np.arange(20, 50), rng.integers(0, 60, 60)]
    for rows, kept in zip(row_sets, screen_by_correlation(X, y, row_sets, 25), strict=True):
        subset = pd.DataFrame(X[rows])
        filled = np.where(subset.isna(), subset.mean(), subset)
        correlation = (filled - filled.mean(axis=0)).T @ y[rows] / filled.std(axis=0)
        assert kept.tolist() == sorted(np.argsort(-np.abs(correlation))[:25])


def test_columns_that_are_constant_or_missing_in_a_set_come_last(make_dataset):
    X, y = make_dataset(40, 6)
    X[:20, 0], X[:20, 1], X[:, 2] = 0.1, np.nan, np.nan
    assert screen_by_correlation(X, y, [np.arange(20)], 3)[0].tolist() == [3, 4, 5]
    assert screen_by_correlation(X, y, [np.arange(20)], 10)[0].tolist() == list(range(6))


def test_the_table_is_not_copied(make_dataset):
    X, y = make_dataset(200, 20_000)
    X = np.asfortranarray(X)
    tracemalloc.start()
    screen_by_correlation(X, y, [np.arange(200)] * 3, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
