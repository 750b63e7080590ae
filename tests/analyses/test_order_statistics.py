"""Weighted quantiles are NumPy's quantiles of the repeated values."""

import numpy as np
from numpy.testing import assert_allclose

from fitbrief.analyses.core.order_statistics import compute_sorted_quantiles, sort_with_weights

LEVELS = np.linspace(0, 1, 9)


def test_integer_weights_give_the_quantiles_of_repeated_values():
    rng = np.random.default_rng(0)
    values, counts = rng.normal(size=(20, 15)), rng.integers(1, 6, 15)
    values[rng.random(values.shape) < 0.2] = np.nan
    sorted_values, weights = sort_with_weights(values, counts * 1.0)
    expected = np.nanquantile(values.repeat(counts, axis=1), LEVELS, axis=1).T
    assert_allclose(compute_sorted_quantiles(sorted_values, LEVELS, weights), expected)


def test_the_extremes_are_kept_however_small_their_weights():
    quantiles = compute_sorted_quantiles(np.arange(3.0), [0, 0.5, 1], np.array([0.01, 2.98, 0.01]))
    assert quantiles.tolist() == [0, 1, 2]
