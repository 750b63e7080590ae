"""Hazard ratios in successive periods of follow-up, for terms whose hazards are not proportional."""

from copy import replace
from itertools import pairwise

import numpy as np

from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Estimate, Floats, Real, Record
from fitbrief.analyses.inference.coefficient_inference import estimate_coefficient_covariance, estimate_effect
from fitbrief.analyses.kinds.survival.metrics import make_cox
from fitbrief.analyses.model.effects import Contrast
from fitbrief.analyses.validation.evidence import Evidence

MAX_CONTRASTS, MAX_PERIODS = 3, 5
EVENTS_PER_PERIOD, MIN_EVENTS_PER_PERIOD = 30, 8


class PeriodEffects(Record):
    """The hazard ratio of `contrast` between each pair of consecutive `times`."""

    contrast: Contrast
    times: list[Real]
    ratios: list[Estimate]


def estimate_period_effects(evidence: Evidence, terms: list[str]) -> list[PeriodEffects]:
    """Refit the recommended formula, unpenalised, in periods with about equally many events.

    Returns the contrast that changes most for each of `terms`, or nothing if the events are too few to split.
    """
    formula, data = evidence.formula.without_exposure.select_linear_predictor(0), evidence.data.sample
    outcome = SurvivalOutcome.from_array(data.y, data.sample_weight)
    contrasts = [contrast for contrast in evidence.contrasts if contrast.input in terms]
    if not contrasts or len(cuts := _choose_cut_times(outcome.stop[outcome.status == 1])) == 0:
        return []
    X, ratios = formula.encode(data.table), []
    for start, end in pairwise([-np.inf, *cuts, np.inf]):
        at_risk = (outcome.stop > start) & (outcome.entry < end)
        likelihood = make_cox(outcome[at_risk].censor_at(end))
        fit = estimate_coefficient_covariance(
            X[at_risk], likelihood, data.groups[at_risk], False, data.survey
        )
        refitted = replace(formula, coefficients=tuple(fit.estimate[1:].tolist()), current_coefficients=())
        ratios.append([estimate_effect(refitted, contrast, fit).size for contrast in contrasts])
    times = [
        evidence.settings.target.start,
        *cuts.tolist(),
        round_range(outcome.stop[outcome.status == 1])[1],
    ]
    effects = [
        PeriodEffects(contrast=contrast, times=times, ratios=list(estimates))
        for contrast, estimates in zip(contrasts, zip(*ratios, strict=True), strict=True)
    ]
    effects.sort(key=lambda effect: np.std(np.log([ratio.value for ratio in effect.ratios])))
    return list({effect.contrast.input: effect for effect in effects}.values())[::-1][:MAX_CONTRASTS]


def _choose_cut_times(event_times: Floats) -> Floats:
    """Return rounded quantiles of `event_times` that leave at least MIN_EVENTS_PER_PERIOD in every period."""
    period_count = int(np.clip(len(event_times) // EVENTS_PER_PERIOD, 2, MAX_PERIODS))
    cuts, origin = [-np.inf], event_times.min()
    for quantile in np.quantile(event_times, np.arange(1, period_count) / period_count):
        if quantile > origin:
            cut = round(float(quantile), 1 - int(np.floor(np.log10(quantile - origin))))
            event_counts = np.sum((event_times > cuts[-1]) & (event_times <= cut)), np.sum(event_times > cut)
            cuts += [cut] * bool(min(event_counts) >= MIN_EVENTS_PER_PERIOD)
    return np.array(cuts[1:])
