"""Baseline hazards for the hazard link, used by Cox formulas and by the gradient-boosted benchmark."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.disclosure import find_safe_cut_indices
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Floats, round_for_plot
from fitbrief.analyses.design.design_spec import (
    ALL_ROWS,
    BasisFunction,
    ColumnSpec,
    DesignSpec,
    Feature,
    RowSelector,
)
from fitbrief.analyses.inference.survival_curves import evaluate_step_function
from fitbrief.analyses.kinds.likelihood_base import fit_pilot_coefficients
from fitbrief.analyses.kinds.survival.metrics import make_cox
from fitbrief.analyses.model.formula import Formula, HorizonBaseline
from fitbrief.analyses.procedures.estimators import RateBooster, wrap_estimator_errors
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.data.table import Table

BASELINE_STEP_COUNT = 50  # of a stored baseline hazard
MIN_HAZARD = 1e-9
EMPTY_STRATUM_EVENT_COUNT = 0.5  # the continuity correction of a stratum without events by the horizon


def estimate_baseline_profile(
    outcome: SurvivalOutcome, linear_predictor: Floats, horizon: float, start: float = 0.0
) -> tuple[float, tuple[float, ...]]:
    """Return the log baseline cumulative hazard of status 1 at `horizon`, and the fraction of it reached at evenly
    spaced times from `start`. `outcome` has one stratum.

    The fractions are interpolated linearly between knots several events apart, so that no individual's
    event time is disclosed.
    """
    grid, centre = np.linspace(start, horizon, BASELINE_STEP_COUNT + 1), linear_predictor.mean()
    cumulative = BaselineHazard.from_outcome(outcome, linear_predictor - centre).evaluate_at(grid[1:])
    total = max(cumulative[-1], MIN_HAZARD)
    events = outcome[outcome.status == 1]
    # As in the Cox likelihood, integer weights are frequencies. A row with a sampling weight is one subject.
    has_frequencies = outcome.sample_weight is not None and not (outcome.sample_weight % 1).any()
    event_counts = np.bincount(
        grid[1:].searchsorted(events.stop), events.sample_weight if has_frequencies else None, len(grid)
    )
    knot_indices = find_safe_cut_indices(event_counts[:-1].cumsum().astype(np.intp))[:-1]
    fractions = np.interp(
        grid, np.r_[start, grid[1:][knot_indices], horizon], np.r_[0, cumulative[knot_indices] / total, 1]
    )
    return float(np.log(total) - centre), tuple(round_for_plot(fractions).tolist())


def _estimate_stratum_profile(
    subjects: SurvivalOutcome, linear_predictor: Floats, target: Target, horizon: float, stratum: int
) -> tuple[float, tuple[float, ...]]:
    """Return `estimate_baseline_profile` within `stratum`; that of all rows if none of `subjects` is in it."""
    if not (target.strata and (row_mask := subjects.stratum == stratum).any()):
        pooled = replace(subjects, stratum=np.zeros(len(subjects)))
        return estimate_baseline_profile(pooled, linear_predictor, horizon, target.start)
    subjects, linear_predictor = subjects[row_mask], linear_predictor[row_mask]
    log_hazard, timing = estimate_baseline_profile(subjects, linear_predictor, horizon, target.start)
    if not subjects.censor_at(horizon).is_event.any():
        log_weights = 0 if subjects.sample_weight is None else np.log(subjects.sample_weight)
        log_hazard = float(
            np.log(EMPTY_STRATUM_EVENT_COUNT) - np.logaddexp.reduce(linear_predictor + log_weights)
        )
    return log_hazard, timing


def add_baseline_hazards(
    formula: Formula, outcome: SurvivalOutcome, linear_predictors: Sequence[Floats], target: Target
) -> Formula:
    """Return `formula` with the intercepts, timing and baselines of the causes that have `linear_predictors`.

    They are estimated from each subject's first row and first event. So they give the risk of a first event from the
    predictors' starting values, however those change later.
    """
    subjects, first_rows = outcome.to_subjects(), outcome.first_row_indices
    causes = [(subjects.select_cause(k + 1), lp[first_rows]) for k, lp in enumerate(linear_predictors)]
    baselines = []
    for horizon in target.horizons:
        for stratum, level in enumerate(target.strata_levels or ("",)):
            log_hazards, timing = zip(
                *(_estimate_stratum_profile(*cause, target, horizon, stratum) for cause in causes),
                strict=True,
            )
            baselines.append(HorizonBaseline(horizon, level, log_hazards, timing))
    intercepts = np.array(baselines[0].shifts)
    return replace(
        formula.with_coefficients(intercepts, formula.coefficient_matrix),
        timing=baselines[0].timing,
        baselines=tuple(replace(b, shifts=tuple((b.shifts - intercepts).tolist())) for b in baselines)
        if len(baselines) > 1
        else (),
    )


def add_stratum_features(formula: Formula, target: Target) -> Formula:
    """Return `formula` with the strata as its last input, whose coefficients are its baselines' log ratios."""
    if not (name := target.strata):
        return formula
    reference, *levels = target.strata_levels
    return replace(
        formula,
        inputs=(
            *formula.inputs,
            ColumnSpec(name, levels=target.strata_levels, reference=reference, commonest=reference),
        ),
        features=(*formula.features, *(Feature(name, (BasisFunction(name, (level,)),)) for level in levels)),
        coefficients=(*formula.coefficients, *(b.shifts[0] for b in formula.baselines[1 : len(levels) + 1])),
        strata=name,
    )


def compute_poisson_exposure(X: Floats, outcome: SurvivalOutcome) -> Floats:
    """Return the baseline cumulative hazard over each row's interval: the exposure under which its event is Poisson
    (LeBlanc and Crowley, 1992).
    """
    linear_predictor = X @ fit_pilot_coefficients(X, make_cox(outcome))
    return compute_interval_hazards(outcome, linear_predictor - linear_predictor.mean())


def compute_interval_hazards(
    outcome: SurvivalOutcome,
    linear_predictor: Floats,
    compute_time_weights: Callable[[Floats], Floats] = np.ones_like,
) -> Floats:
    """Return the baseline cumulative hazard of each row's stratum over its interval; at least MIN_HAZARD.

    `compute_time_weights` gives a multiplier of the hazard at each event time.
    """
    exposure = np.empty(len(outcome))
    for row_mask in (outcome.stratum == stratum for stratum in np.unique(outcome.stratum)):
        baseline = BaselineHazard.from_outcome(rows := outcome[row_mask], linear_predictor[row_mask])
        increments = np.diff(baseline.cumulative, prepend=0) * compute_time_weights(baseline.times)
        baseline = replace(baseline, cumulative=increments.cumsum())
        exposure[row_mask] = baseline.evaluate_at(rows.stop) - baseline.evaluate_at(rows.entry)
    return np.maximum(exposure, MIN_HAZARD)


def list_causes(outcome: SurvivalOutcome, horizon: float) -> list[SurvivalOutcome]:
    """Return the cause-specific outcome of the event, and of competing events if any occurs by `horizon`."""
    has_competing_events = bool((outcome.censor_at(horizon).status == 2).any())
    return [outcome.select_cause(cause) for cause in (1, 2)[: 1 + has_competing_events]]


@dataclass(frozen=True)
class BoostedHazardModel:
    design_spec: DesignSpec
    boosters: list[RateBooster]  # for each cause
    baseline: Formula  # has no features but the strata

    @property
    def terms(self) -> list[str]:
        return self.design_spec.terms

    def predict(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        """Return the link's response for the baseline's linear predictors plus each booster's log hazard ratio."""
        X = self.design_spec.encode(table, row_indices)
        offsets = self.baseline.compute_linear_predictors(self.baseline.encode(table, row_indices))
        with wrap_estimator_errors():
            return self.baseline.link_function.predict_response(
                np.log([booster.predict(X) for booster in self.boosters]).T + offsets
            )


def fit_boosted_hazards(training_set: TrainingSet) -> BoostedHazardModel:
    """Fit gradient-boosted Poisson trees to each cause-specific hazard, to predict the risk by the horizon.

    A classifier at the horizon would instead learn who is censored early, such as late entrants, and be
    optimistically scored.
    """
    training_set = training_set.repeat_rows()
    X, target, boosters, linear_predictors = training_set.X, training_set.settings.target, [], []
    outcome = SurvivalOutcome.from_array(training_set.y, training_set.sample_weight)
    for cause in list_causes(outcome.censor_at(target.fitted_until), target.horizon):
        exposure, model = compute_poisson_exposure(X, cause), RateBooster(training_set.seed)
        weights = exposure if cause.sample_weight is None else exposure * cause.sample_weight
        with wrap_estimator_errors():
            boosters.append(model.fit(X, cause.is_event / exposure, sample_weight=weights))
            linear_predictors.append(np.log(model.predict(X)))
    empty_formula = Formula.from_coefficients(np.zeros(len(boosters)), np.empty((0, len(boosters))), "hazard")
    baseline = add_baseline_hazards(empty_formula, outcome, linear_predictors, target)
    return BoostedHazardModel(training_set.design_spec, boosters, add_stratum_features(baseline, target))


@dataclass(frozen=True)
class BaselineHazard:
    """The cumulative hazard at a linear predictor of 0."""

    times: Floats
    cumulative: Floats

    @classmethod
    def from_outcome(cls, outcome: SurvivalOutcome, linear_predictor: Floats) -> BaselineHazard:
        """Estimate the baseline hazard of status 1 in one stratum, with Efron's ties, as survfit does for coxph."""
        cox = make_cox(outcome)
        return cls(cox.times, cox.evaluate(linear_predictor.reshape(1, -1)).hazard.cumsum())

    def evaluate_at(self, times: ArrayLike) -> Floats:
        """Return the cumulative hazard at `times`, as a step function."""
        return evaluate_step_function(self.times, self.cumulative, times)
