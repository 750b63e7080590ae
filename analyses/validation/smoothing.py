"""The calibration smoother: local linear regression with a tricube kernel, as in lowess (Cleveland, 1979)."""

import numpy as np

from fitbrief.analyses.core.records import Floats

SMOOTHING_SPAN = 2 / 3  # of the rows
INTERPOLATED_FRACTION = 0.01  # of the range of x: lowess's delta
# of x in a window, in squared half-widths; below it the local fit is a constant
MIN_RELATIVE_VARIANCE = 1e-12


def fit_local_line(
    offsets: Floats, y: Floats, half_width: float, sample_weight: Floats | None
) -> tuple[float, Floats]:
    """Return the local linear fit of `y` at offset 0, and each row's influence on it, which sums to zero.

    `offsets` are the rows' signed distances from the fitted point, and the kernel is zero beyond `half_width`.
    """
    scaled = np.asarray(offsets / half_width, dtype=np.float64)
    distances = np.asarray(np.minimum(np.abs(scaled), 1), dtype=np.float64)
    kernel = 1 - distances * distances * distances
    kernel *= kernel * kernel if sample_weight is None else kernel * kernel * sample_weight
    kernel /= kernel.sum()
    centre, mean = kernel @ scaled, kernel @ y
    deviations = scaled - centre
    variance = kernel @ (deviations * deviations)
    slope_weights = kernel * deviations * (1 / variance if variance > MIN_RELATIVE_VARIANCE else 0)
    slope = slope_weights @ y
    return float(mean - slope * centre), (kernel - slope_weights * centre) * (y - mean - slope * deviations)


def fit_lowess(x: Floats, y: Floats, sample_weight: Floats | None) -> Floats:
    """Return the lowess fit of `y` at each of the sorted `x`, without robustness iterations.

    As in R and statsmodels, which take no weights, it is computed at about 1 / INTERPOLATED_FRACTION values of
    `x`, and interpolated between them.
    """
    neighbour_count = min(max(int(SMOOTHING_SPAN * len(x) + 1e-10), 2), len(x))
    step, index, knots, fitted = INTERPOLATED_FRACTION * np.ptp(x), 0, [], []
    while index < len(x):
        offsets = x - x[index]
        half_width = np.partition(np.abs(offsets), neighbour_count - 1)[neighbour_count - 1]
        knots.append(x[index])
        fitted.append(fit_local_line(offsets, y, max(half_width, 1e-100), sample_weight)[0])
        last_within_step = min(int(x.searchsorted(x[index] + step, "right")), len(x) - 1) - 1
        index = max(last_within_step, int(x.searchsorted(x[index], "right")))
    return np.asarray(np.interp(x, knots, fitted))
