"""Link functions, which map a formula's linear predictors to predictions. `Formula.link` stores the link's name."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from scipy.special import expit, exprel, logit, softmax

from fitbrief.analyses.core.records import Floats

LinkName = Literal["identity", "logit", "log", "power", "hazard", "cutpoints", "softmax"]
EffectScale = Literal["difference", "odds_ratio", "ratio", "hazard_ratio"]
MIN_DISPLAYED_RISK = 0.001
MAX_LOG_HAZARD = 30.0  # the risk is already 1 in floating point
MAX_DISPLAYED_RATIO = 10  # a power link can diverge, so its printed scale ends at this multiple of the median


def from_power(eta: Floats, power: float) -> Floats:
    """Invert `to_power`: return eta ** (1 / power), or exp(eta) if `power` is 0; NaN where there is no inverse."""
    with np.errstate(over="ignore"):
        return np.exp(eta) if power == 0 else np.where(eta > 0, eta, np.nan) ** (1 / power)


def to_power(y: Floats, power: float) -> Floats:
    """Return y ** power, or log(y) if `power` is 0."""
    return np.log(y) if power == 0 else y**power


@dataclass(frozen=True)
class Link:
    """The identity link, and the base class of the other links."""

    power: float = 1.0
    cutpoints: tuple[float, ...] = ()
    timing: tuple[tuple[float, ...], ...] = ()
    name: ClassVar[LinkName] = "identity"
    effect: ClassVar[EffectScale] = "difference"
    is_additive: ClassVar[bool] = True  # an effect does not depend on the other terms
    positive: ClassVar[bool] = False  # predictions are strictly positive amounts
    diverges_at_zero: ClassVar[bool] = False  # the prediction is a scalar whose fixed link is infinite at 0
    predicts_risk: ClassVar[bool] = False  # the prediction is one probability
    takes_power: ClassVar[bool] = False
    has_predictor_per_level: ClassVar[bool] = False

    def invert(self, eta: Floats) -> Floats:
        """Apply the inverse link to one linear predictor `eta`, elementwise."""
        return eta

    def predict_response(self, linear_predictors: Floats) -> Floats:
        """Map `linear_predictors` (n, linear predictors) to predictions (n,) or level probabilities (n, levels)."""
        return self.invert(linear_predictors[:, 0])

    def to_scalar_prediction(self, predictions: Floats) -> Floats:
        """Reduce each row of `predictions` to one number, by which rows are sorted into bands."""
        return predictions

    def apply_link(self, outcome: Floats) -> Floats:
        """Map `outcome` to the scale of the linear predictor; the inverse of `invert`."""
        return outcome

    def to_effect_scale(self, eta: Floats) -> Floats:
        """Map `eta` to the scale on which effects are differences."""
        return eta

    def compute_effect_derivative(self, eta: Floats) -> Floats:
        """Return the derivative of `to_effect_scale` at `eta`, for the delta method."""
        return np.ones_like(eta)

    def to_reported_scale(self, effects: Floats) -> Floats:
        """Return `effects` unchanged if they are reported as differences, or exponentiated if as ratios."""
        return effects if self.effect == "difference" else np.exp(np.clip(effects, -50, 50))

    def compute_working_weights(self, eta: Floats) -> Floats:
        """Return the relative Fisher information of a row at each `eta`."""
        return np.ones_like(eta)

    def is_valid_prediction(self, predicted: Floats) -> np.ndarray:
        """Return whether each of `predicted` lies in the outcome's domain."""
        return np.isfinite(predicted)

    def compute_error_scale(self, predicted: Floats) -> Floats:
        """Return the denominator of each prediction's relative rounding error.

        It is |predicted| clipped to 0.01 to 5 standard deviations, as predictions may cross 0 or lie far from it.
        """
        return np.asarray(np.clip(np.abs(predicted), *np.nanstd(predicted) * np.array([0.01, 5])))

    def compute_display_range(self, predicted: Floats) -> tuple[float, float]:
        """Return the (low, high) part of the range of `predicted` that a printed scale can show."""
        return float(np.nanmin(predicted)), float(np.nanmax(predicted))

    @property
    def direction(self) -> int:
        """1 if the prediction increases with the linear predictor, and -1 if it decreases."""
        return -1 if self.power < 0 else 1


class LogitLink(Link):
    """The linear predictor is the log odds."""

    name: ClassVar[LinkName] = "logit"
    effect: ClassVar[EffectScale] = "odds_ratio"
    diverges_at_zero = predicts_risk = True

    def invert(self, eta: Floats) -> Floats:
        return np.asarray(expit(eta))

    def apply_link(self, outcome: Floats) -> Floats:
        return np.asarray(logit(outcome))

    def compute_working_weights(self, eta: Floats) -> Floats:
        variances = expit(eta) * expit(-eta)
        return np.asarray(np.maximum(variances, 1e-12))

    def compute_error_scale(self, predicted: Floats) -> Floats:
        return predicted

    def compute_display_range(self, predicted: Floats) -> tuple[float, float]:
        low, high = super().compute_display_range(predicted)
        return max(low, min(MIN_DISPLAYED_RISK, high / 10)), min(
            high, 1 - min(MIN_DISPLAYED_RISK, (1 - low) / 10)
        )


class LogLink(Link):
    """The linear predictor is the log of the mean, so effects are multiplicative."""

    name, effect, positive, diverges_at_zero = "log", "ratio", True, True

    def invert(self, eta: Floats) -> Floats:
        return from_power(eta, 0)

    def apply_link(self, outcome: Floats) -> Floats:
        return to_power(outcome, 0)

    def compute_working_weights(self, eta: Floats) -> Floats:
        return np.asarray(np.exp(eta - eta.max()) + 1e-12)

    def compute_error_scale(self, predicted: Floats) -> Floats:
        return predicted


class PowerLink(Link):
    """The linear predictor is prediction ** power, or its log at power 0: Box-Cox without the shift and scale."""

    name, effect, is_additive, positive, takes_power = "power", "ratio", False, True, True

    def invert(self, eta: Floats) -> Floats:
        return from_power(eta, self.power)

    def apply_link(self, outcome: Floats) -> Floats:
        return to_power(outcome, self.power)

    def to_effect_scale(self, eta: Floats) -> Floats:
        return np.log(self.invert(eta))

    def compute_effect_derivative(self, eta: Floats) -> Floats:
        return 1 / (self.power * eta) if self.power else np.ones_like(eta)

    def is_valid_prediction(self, predicted: Floats) -> np.ndarray:
        return np.isfinite(predicted) & (predicted > 0)

    def compute_display_range(self, predicted: Floats) -> tuple[float, float]:
        (low, high), median = super().compute_display_range(predicted), float(np.nanmedian(predicted))
        return (
            (max(low, median / MAX_DISPLAYED_RATIO), min(high, median * MAX_DISPLAYED_RATIO))
            if self.power
            else (low, high)
        )


class HazardLink(LogitLink):
    """The linear predictor is the log cumulative hazard at the horizon; a second one is for competing events.

    `timing` holds, per linear predictor, the fraction of that hazard at equally spaced times from 0 to the horizon.
    """

    name, effect = "hazard", "hazard_ratio"

    def invert(self, eta: Floats) -> Floats:
        """Return the risk by the horizon in the absence of competing events."""
        return np.asarray(-np.expm1(-np.exp(np.minimum(eta, MAX_LOG_HAZARD))))

    def predict_response(self, linear_predictors: Floats) -> Floats:
        if linear_predictors.shape[1] == 1:
            return self.invert(linear_predictors[:, 0])
        return np.concatenate(
            [
                self.compute_cumulative_incidence(batch)[:, -1]
                for batch in np.array_split(linear_predictors, len(linear_predictors) // 9999 + 1)
            ]
        )

    def compute_cumulative_incidence(self, linear_predictors: Floats) -> Floats:
        """Return the event's cumulative incidence at the times of `timing`, with shape (n, times).

        Within a time step, the drop in survival is divided among causes in proportion to their hazards.
        """
        hazards, increments = (
            np.exp(np.minimum(linear_predictors, MAX_LOG_HAZARD)),
            np.diff(self.timing, prepend=0),
        )
        total_hazard = hazards @ increments
        survival = np.exp(-np.pad(total_hazard[:, :-1], ((0, 0), (1, 0))).cumsum(axis=1))
        return np.asarray((survival * exprel(-total_hazard) * hazards[:, :1] * increments[0]).cumsum(axis=1))

    def apply_link(self, outcome: Floats) -> Floats:
        return np.log(-np.log1p(-outcome))

    def compute_working_weights(self, eta: Floats) -> Floats:
        return self.invert(eta) + 1e-12


class CumulativeLogitLink(Link):
    """Proportional odds: logit P(grade > k) = linear predictor - cutpoints[k], as in MASS::polr."""

    name, effect = "cutpoints", "odds_ratio"

    def invert(self, eta: Floats) -> Floats:
        """Return the expected grade index, counted from 0."""
        return np.asarray(expit(np.subtract.outer(eta, self.cutpoints)).sum(axis=-1))

    def predict_response(self, linear_predictors: Floats) -> Floats:
        return np.asarray(np.diff(expit(np.array(self.cutpoints) - linear_predictors), prepend=0, append=1))

    def to_scalar_prediction(self, predictions: Floats) -> Floats:
        return np.asarray(predictions @ np.arange(predictions.shape[-1]))

    def apply_link(self, outcome: Floats) -> Floats:
        eta_grid = np.linspace(self.cutpoints[0] - 20, self.cutpoints[-1] + 20, 8001)
        return np.asarray(np.interp(outcome, self.invert(eta_grid), eta_grid))


class SoftmaxLink(LogitLink):
    """Multinomial logit: each linear predictor is the log odds of one class against the first.

    `invert` gives that class's probability conditional on the outcome being one of those two.
    """

    name, has_predictor_per_level, diverges_at_zero = "softmax", True, False

    def predict_response(self, linear_predictors: Floats) -> Floats:
        return np.asarray(softmax(np.insert(linear_predictors, 0, 0, axis=1), axis=1))

    def to_scalar_prediction(self, predictions: Floats) -> Floats:
        """Return the largest class probability of each row."""
        return np.asarray(predictions.max(axis=-1))


LINKS = {
    head.name: head
    for head in (Link, LogitLink, LogLink, PowerLink, HazardLink, CumulativeLogitLink, SoftmaxLink)
}
