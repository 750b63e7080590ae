"""Detection of sampling weights, by the traces that their construction leaves in the values."""

import re

import numpy as np

from fitbrief.analyses.core.intraclass_correlation import compute_correlation, compute_fractional_ranks
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.data.column_heuristics import tokenise_name

_WEIGHT = (
    r"(?:weights?|wts?|wgts?|wghts?|gewicht\w*|poids|pesos?|pesi|vikt|vægt|vekt|paino|waga|v[aá]ha|súly|ağırlık"
    r"|bobot|вес|权重|權重|重み|가중치)"
)
_SURVEY = (
    r"(?:sampl\w*|samp|survey|svy|design|prob\w*|final|fnl?|analysis|person|pers?|household|hh|post ?strat\w*"
    r"|rak\w+|calib\w*|expansion|stichproben?|steekproef|sondage|muestra\w*|amostra\w*|campion\w+|выборочный|抽样)"
)
# The name of a survey's weight, and of something that may also be a mass.
SURVEY_WEIGHT_NAME = re.compile(
    rf"^{_SURVEY} ?{_WEIGHT}(?: ?\d*)$|^{_WEIGHT} ?(?:d[aeio] )?{_SURVEY}$"
    r"|^(?:pw|ipw|[pd] ?weight|[ps]spwght|anweight|llcpwt|wtss\w*|wt(?:mec|int|saf|drd)\w*|fexp|pondera\w*|pondér\w*)$"
    r"|factor (?:de )?(?:expansi|elevaci)|hochrechnung|gewichtung|weegfactor"
)
WEIGHT_NAME = re.compile(rf"(?:^| ){_WEIGHT}(?: |\d|$)")

MIN_ROWS = 30
MAX_ZERO_FRACTION = 0.5  # rows outside a subsample have weight 0
ALPHA = 1e-4
MAX_DECIMALS, FLOAT32_ERROR = 6, 2e-7
MIN_VARIATION, MASS_MAX_VARIATION = 0.1, 0.7  # coefficients of variation
NORMALISED_MEAN_TOLERANCE = 0.01  # standard errors
MIN_OUTCOME_CORRELATION, MIN_NEAR_ONE_FRACTION = 0.3, 0.05
MIN_ROWS_PER_CELL, MAX_TIED_FRACTION = 5, 0.01
MIN_EVEN_GAPS = 15  # a base weight times the size of a household has fewer values
MEASURED_DIGITS, COMPUTED_DIGITS = 4, 7  # at most and at least this many significant digits


def count_decimals(x: Floats) -> int:
    """Return the number of decimals that `x` was rounded to, in single precision too; at most MAX_DECIMALS."""
    return next(
        (k for k in range(MAX_DECIMALS) if (np.abs(x - x.round(k)) <= FLOAT32_ERROR * x).all()), MAX_DECIMALS
    )


def _has_integer_stratum_totals(values: Floats, counts: Indices, decimals: int) -> bool:
    """Return whether each value times its count is a whole population size, more exactly than chance allows."""
    totals = values * counts
    tolerances = np.maximum(counts * 10.0**-decimals / 2, FLOAT32_ERROR * totals)
    chance = np.minimum(2 * tolerances, 1)[np.abs(values - values.round()) > tolerances].prod()
    return bool(chance < ALPHA and (np.abs(totals - totals.round()) <= tolerances).all())


def _has_round_reciprocals(values: Floats, decimals: int) -> bool:
    """Return whether `values` are 1 over whole percentages, more exactly than chance allows."""
    percentages = 100 / values
    tolerances = percentages * np.maximum(10.0**-decimals / 2 / values, FLOAT32_ERROR)
    chance = np.minimum(2 * tolerances, 1)[values % 1 != 0].prod()
    return bool(chance < ALPHA and (np.abs(percentages - percentages.round()) <= tolerances).all())


def _is_evenly_spaced(values: Floats, decimals: int) -> bool:
    """Return whether most of the sorted `values` are one step apart, as those converted from another unit are."""
    gaps = np.diff(values)
    step, tolerance = np.quantile(gaps, 0.5, method="lower"), 10.0**-decimals + 2 * FLOAT32_ERROR * values[-1]
    return len(gaps) >= MIN_EVEN_GAPS and bool(np.mean(np.abs(gaps - step) <= tolerance) > 0.5)


def explain_sampling_weight(name: str, x: Floats, outcome: Floats) -> str | None:
    """Return the evidence that the numeric column `name`, with values `x`, is a sampling weight; None without any."""
    if (x < 0).any() or np.count_nonzero(x == 0) > MAX_ZERO_FRACTION * len(x):
        return None
    outcome, x = outcome[x > 0], x[x > 0]
    values, counts = np.unique_counts(x)
    if len(x) < MIN_ROWS or len(values) < 2:
        return None
    order = np.argsort(values)
    values, counts, tokens = values[order], counts[order], tokenise_name(name)
    decimals, variation = count_decimals(values), x.std() / x.mean()
    digit_count = decimals + int(np.log10(max(np.median(x), 1))) + 1
    has_cells, is_at_least_one = len(values) * MIN_ROWS_PER_CELL <= len(x), values[0] >= 1
    is_skewed = np.median(x) < x.mean() and variation > MIN_VARIATION
    if decimals and is_skewed and abs(x.mean() - 1) < NORMALISED_MEAN_TOLERANCE * x.std() / np.sqrt(len(x)):
        return "its values are positive and average exactly 1"
    if decimals and has_cells and is_at_least_one and _has_integer_stratum_totals(values, counts, decimals):
        return "each of its values, times the rows that have it, is a whole population"
    if decimals and has_cells and is_at_least_one and _has_round_reciprocals(values, decimals):
        return "its values are 1 over round probabilities"
    if decimals and values[0] == 1 and counts[0] > 2 * counts[1:].max() and variation > MASS_MAX_VARIATION:
        correlation = compute_correlation(compute_fractional_ranks(x), compute_fractional_ranks(outcome))
        if abs(correlation) > MIN_OUTCOME_CORRELATION and np.mean((x > 1) & (x < 2)) > MIN_NEAR_ONE_FRACTION:
            return "its values pile up at 1 and trail off upwards, as 1 over a probability does"
    # Round amounts of money times a deflator are tied too, but in heaps.
    has_heaps = counts.max() > MAX_TIED_FRACTION * len(x)
    is_partly_tied = len(x) / 5 < np.count_nonzero(counts == 1) < len(x) / 1.5 and not has_heaps
    if decimals and is_skewed and is_partly_tied and digit_count >= COMPUTED_DIGITS and values[0] > 100:
        return "its values are large and unrounded, yet many rows share one, as in a weighting class"
    if SURVEY_WEIGHT_NAME.search(tokens) and (not is_at_least_one or has_cells or variation > MIN_VARIATION):
        return "its values are positive, and its name is that of one"
    is_unlike_mass = (
        (has_cells and digit_count > MEASURED_DIGITS and not _is_evenly_spaced(values, decimals))
        or (decimals and is_at_least_one and variation > MASS_MAX_VARIATION)
        or (decimals and abs(x.mean() - 1) < MIN_VARIATION and variation > 2 * MIN_VARIATION)
    )
    return (
        "it is named as a weight, and its values are unlike a mass"
        if is_unlike_mass and WEIGHT_NAME.search(tokens)
        else None
    )
