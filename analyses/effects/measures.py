"""The measures of effect of each kind of outcome, from one regression per imputation."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.outcomes import CountOutcome
from fitbrief.analyses.core.records import Estimate, Floats
from fitbrief.analyses.effects.design import ExposureDesign
from fitbrief.analyses.effects.records import Measures
from fitbrief.analyses.effects.regression import (
    ExposureFit,
    compute_t_interval,
    compute_wald_p_value,
    fit_exposure_model,
    pool_imputations,
)
from fitbrief.analyses.effects.survival import standardise_survival
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.procedures.training import Fitter

# By likelihood: the measure that a coefficient gives, and the quantities that are standardised over the rows.
FAMILY_MEASURES: frozendict[str, tuple[str, tuple[str, ...]]] = frozendict(
    gaussian=("mean_difference", ("mean",)),
    binomial=("odds_ratio", ("risk",)),
    quasi_binomial=("odds_ratio", ("risk",)),
    conditional_logistic=("odds_ratio", ()),
    poisson=("rate_ratio", ("rate",)),
    proportional_odds=("odds_ratio", ()),
    cox=("hazard_ratio", ("risk", "rmst")),
)


def get_family(fitter: Fitter) -> str:
    """Return the key of FAMILY_MEASURES for the outcome that `fitter` models."""
    return fitter.likelihood_class.name


def get_event_counts(fitter: Fitter, y: Floats) -> Floats | None:
    """Return each row's number of events; None for a numeric or ordinal outcome."""
    family = get_family(fitter)
    if family in ("gaussian", "proportional_odds"):
        return None
    return (
        CountOutcome.from_array(y).count
        if family == "quasi_binomial"
        else fitter.encoder.to_scalar_outcome(y)
    )


def get_denominators(fitter: Fitter, y: Floats) -> Floats | None:
    """Return each row's person-time or number of trials; None if the outcome has neither."""
    return (
        CountOutcome.from_array(y).exposure if get_family(fitter) in ("poisson", "quasi_binomial") else None
    )


@dataclass(frozen=True)
class ExposureEffects:
    """Regressions of one outcome, one per imputation, compared at the rows of `settings`. Row 0 is the reference."""

    fitter: Fitter
    models: Sequence[ExposureFit]
    settings: Floats  # values of the exposure's columns

    @classmethod
    def fit(
        cls, fitter: Fitter, data: Dataset, design: ExposureDesign, weight_sets: Sequence[Floats] = ()
    ) -> ExposureEffects:
        """Fit the exposure with each of the covariate sets of `design`, and with its propensity weights if given."""
        models = [
            fit_exposure_model(
                fitter,
                data,
                np.hstack([design.exposure, covariates]),
                design.spec.features,
                weight_sets[k] if weight_sets else None,
            )
            for k, covariates in enumerate(design.covariate_sets)
        ]
        return cls(fitter, models, design.settings)

    @property
    def measure(self) -> str:
        """The name of the model family's primary effect measure."""
        return FAMILY_MEASURES[get_family(self.fitter)][0]

    @property
    def quantities(self) -> tuple[str, ...]:
        """The standardised quantities. Strata and late entries leave no one curve that all rows share."""
        has_absolute_risk = not self.models[0].data.design.get_columns("entry", "stratum")
        return FAMILY_MEASURES[get_family(self.fitter)][1] if has_absolute_risk else ()

    @cached_property
    def coefficients(self) -> CoefficientCovariance:
        """The pooled coefficients of the exposure's columns."""
        return pool_imputations([model.select_exposure_coefficients() for model in self.models])

    @cached_property
    def standardised(self) -> CoefficientCovariance:
        """The pooled value of the first of `quantities` at each setting, followed by those of the second."""
        return pool_imputations([self._standardise_model(model) for model in self.models])

    def _standardise_model(self, model: ExposureFit) -> CoefficientCovariance:
        """Return the marginal means or survival quantities at each exposure setting, with their covariance."""
        if "rmst" in self.quantities:
            return standardise_survival(model, self.fitter, self.settings)
        return model.standardise_means(self.settings, get_denominators(self.fitter, model.data.y))

    def _make_selector(self, quantity: str, index: int) -> Floats:
        """Return the unit vector that selects `quantity` at setting `index` from the standardised estimates."""
        selector = np.zeros(len(self.standardised.estimate))
        selector[self.quantities.index(quantity) * len(self.settings) + index] = 1
        return selector

    def estimate_conditional(self, change: Floats) -> Estimate:
        """Return the model's own measure for `change` in the exposure's columns."""
        centre = float(change @ self.coefficients.estimate)
        return compute_t_interval(self.coefficients, centre, change, self.measure.endswith("ratio"))

    def estimate_quantities(self, index: int) -> dict[str, Estimate]:
        """Return the standardised quantities at setting `index`. A risk has a logit interval, and a rate a log one."""
        estimates = {}
        for name in self.quantities:
            selector, values = self._make_selector(name, index), self.standardised
            value = float(selector @ values.estimate)
            if name == "risk" and 0 < value < 1:
                interval = compute_t_interval(values, logit(value), selector / (value * (1 - value)))
                estimates[name] = Estimate(value=value, low=expit(interval.low), high=expit(interval.high))
            elif name == "rate":
                estimates[name] = compute_t_interval(
                    values, np.log(value), selector / value, exponentiate=True
                )
            else:
                estimates[name] = compute_t_interval(values, value, selector)
        return estimates

    def estimate_measures(self, index: int) -> Measures:
        """Return every measure of setting `index` against the reference."""
        measures = {self.measure: self.estimate_conditional(self.settings[index] - self.settings[0])}
        for name in (name for name in self.quantities if name != "mean"):
            values, reference, other = (
                self.standardised,
                self._make_selector(name, 0),
                self._make_selector(name, index),
            )
            before, after = float(reference @ values.estimate), float(other @ values.estimate)
            difference = compute_t_interval(values, after - before, other - reference)
            if name == "risk":
                difference = replace(difference, low=max(difference.low, -1), high=min(difference.high, 1))
            measures[f"{name}_difference"] = difference
            if name == "risk" and before > 0 < after:
                gradient = other / after - reference / before
                measures["risk_ratio"] = compute_t_interval(
                    values, np.log(after / before), gradient, exponentiate=True
                )
        return measures

    def compute_p_value(self, index: int | None = None) -> float:
        """Return the Wald test of setting `index` against the reference; by default, of all settings jointly."""
        changes = self.settings[1:] if index is None else self.settings[[index]]
        return compute_wald_p_value(self.coefficients, changes - self.settings[0])
