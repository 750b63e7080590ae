"""The mean of a prediction over the random effects of a new cluster. templates/scripts/model.js does the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.model.links import LinkName

# The trapezoidal rule on the normal density has a relative error below 1e-6 up to an SD of 4, where Gauss-Hermite
# quadrature with as many nodes does not.
QUADRATURE_NODES = np.linspace(-9, 9, 73)
MAX_ABS_LOG_ODDS = 500.0  # keeps both probabilities above zero


def marginalise_eta(eta: Floats, variance: Floats, link: LinkName) -> Floats:
    """Return the linear predictor of the mean prediction, when a normal effect with `variance` is added to `eta`."""
    if link == "identity":
        return eta
    if link == "log":
        return eta + variance / 2
    log_odds, sd = np.clip(eta, -MAX_ABS_LOG_ODDS, MAX_ABS_LOG_ODDS), np.sqrt(variance)
    event, non_event = (
        sum(np.exp(-(z**2) / 2) * expit(sign * log_odds + z * sd) for z in QUADRATURE_NODES)
        for sign in (1, -1)
    )
    return np.asarray(np.log(event) - np.log(non_event))


@dataclass(frozen=True)
class RandomEffects:
    """The `covariance` of a new cluster's intercept and its slopes on `features`, summed over grouping factors."""

    features: tuple[Feature, ...]
    covariance: tuple[tuple[float, ...], ...]

    def get_row_covariance(self, features: Sequence[Feature]) -> tuple[list[int], Floats]:
        """Return the indices in `features` of those with a slope, and the covariance of the intercept and them."""
        present = [k for k, feature in enumerate(self.features) if feature in features]
        kept = [0, *(k + 1 for k in present)]
        indices = [features.index(self.features[k]) for k in present]
        return indices, np.array(self.covariance)[np.ix_(kept, kept)]

    def compute_variance(self, X: Floats, features: Sequence[Feature]) -> Floats:
        """Return the variance of the total random effect in each row of `X`, the design matrix of `features`."""
        indices, covariance = self.get_row_covariance(features)
        covariates = np.column_stack([np.ones(len(X)), X[:, indices]])
        variances = np.vecdot(covariates @ covariance, covariates)
        return np.asarray(np.maximum(variances, 0))
