"""The predictive distribution of a count: negative binomial with dispersion `theta`, or Poisson if it is infinite."""

import numpy as np
from scipy import special  # importing scipy.stats would add a tenth to a small report's time

from fitbrief.analyses.solvers.linalg import Floats


def _compute_cdf(count: Floats | float, mean: Floats, theta: float) -> Floats:
    """Return the probability of at most `count`, an integer >= 0, for each `mean`."""
    if np.isinf(theta):
        return np.asarray(special.pdtr(count, mean))
    return np.asarray(special.betainc(theta, count + 1, theta / (theta + mean)))


def _compute_quantile(probability: float, mean: Floats, theta: float) -> Floats:
    """Return the smallest count whose cumulative probability is at least `probability`, for each `mean`."""
    root = (
        special.pdtrik(probability, mean)
        if np.isinf(theta)
        else special.nbdtrik(probability, theta, theta / (theta + mean))
    )
    count = np.where(_compute_cdf(0, mean, theta) >= probability, 0, np.round(root))
    return np.asarray(count + (_compute_cdf(count, mean, theta) < probability))


def compute_count_interval(mean: Floats, theta: float = np.inf, level: float = 0.95) -> tuple[Floats, Floats]:
    """Return inclusive integer bounds for each `mean`, with tail probability at most (1 - `level`) / 2 on each side."""
    return _compute_quantile((1 - level) / 2, mean, theta), _compute_quantile((1 + level) / 2, mean, theta)


def compute_expected_frequencies(mean: Floats, theta: float, bin_starts: Floats) -> Floats:
    """Return the expected number of rows in each count bin, given each row's predicted `mean`.

    `bin_starts` holds the ascending lower edges, starting at 0; the last bin is unbounded.
    """
    return np.diff([0, *(_compute_cdf(start - 1, mean, theta).sum() for start in bin_starts[1:]), len(mean)])
