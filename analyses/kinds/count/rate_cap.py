"""The upper limit of a count formula's predicted rate.

Under a log link, a row that is extreme in several inputs gets the product of their rate ratios. Real counts level off
instead, and a negative binomial fit barely penalises the excess.
"""

import numpy as np

from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.outcomes import CountOutcome
from fitbrief.analyses.core.records import Floats

MIN_SCALED_DEVIANCE_GAIN = 4  # about the 5% point of chi-squared with one degree of freedom
MAX_EXTRAPOLATION_RATIO = 2


def fit_rate_cap(rates: Floats, outcome: CountOutcome, sample_weight: Floats | None = None) -> float:
    """Return the rate at which to clip the predictions of a formula whose fitted `rates` are for `outcome`.

    It is the cap that minimises the Poisson deviance, if that falls by MIN_SCALED_DEVIANCE_GAIN times the Pearson
    dispersion. Otherwise it is MAX_EXTRAPOLATION_RATIO times the largest fitted or observed rate, rounded up.
    """
    weights = np.ones(len(rates)) if sample_weight is None else sample_weight
    means = rates * outcome.exposure
    squared_residuals = (outcome.count - means) ** 2 / means
    dispersion = max(float(np.average(squared_residuals, weights=weights)), 1.0)
    order = np.argsort(-rates, kind="stable")
    row_terms = np.array([outcome.count, outcome.exposure, outcome.count * np.log(rates) - means]) * weights
    counts, exposures, logliks = row_terms[:, order[:-1]].cumsum(axis=1)
    # A cap between two adjacent fitted rates clips the rows before it, and is best at their pooled rate.
    caps = np.clip(counts / exposures, rates[order[1:]], rates[order[:-1]])
    gains = 2 * (counts * np.log(caps) - exposures * caps - logliks)
    if gains.max() > MIN_SCALED_DEVIANCE_GAIN * dispersion:
        return float(f"{caps[gains.argmax()]:.3g}")
    return round_range(MAX_EXTRAPOLATION_RATIO * np.r_[0, rates, outcome.rate])[1]
