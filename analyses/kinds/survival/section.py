"""Follow-up summary, cumulative incidence by risk group, net benefit, and the proportional-hazards test."""

from copy import replace
from functools import partial

import numpy as np

from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.outcomes import NO_ENTRY, SurvivalOutcome
from fitbrief.analyses.core.records import (
    Array,
    Estimate,
    Floats,
    Points,
    Real,
    Record,
    Result,
    caution,
    note,
    round_for_plot,
)
from fitbrief.analyses.inference.survival_curves import (
    choose_step_times,
    count_at_risk,
    estimate_median_follow_up,
    evaluate_step_function,
)
from fitbrief.analyses.kinds.likelihood_base import MAX_TESTED_COLUMNS, AssumptionTest, fit_pilot_coefficients
from fitbrief.analyses.kinds.survival.encoder import SurvivalEncoder
from fitbrief.analyses.kinds.survival.horizons import HorizonScores, validate_horizons
from fitbrief.analyses.kinds.survival.metrics import (
    HorizonMetrics,
    estimate_survival_curve,
    get_outcome,
    make_cox,
    select_subjects,
)
from fitbrief.analyses.kinds.survival.period_effects import PeriodEffects, estimate_period_effects
from fitbrief.analyses.kinds.survival.proportional_hazards import compute_proportional_hazards_test
from fitbrief.analyses.validation.calibration import compute_calibration_curve, make_quantile_bins
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.metrics import compute_wilson_interval
from fitbrief.analyses.validation.net_benefit import compute_decision_curve
from fitbrief.analyses.validation.prediction_set import PredictionSet

TIME_STEP_COUNT, MAX_TICK_INTERVALS = 100, 6
Z_95 = 1.96
EVENTS_PER_GROUP, MAX_RISK_GROUPS = 25, 4


class RiskGroup(Record):
    """A group's cumulative incidence at the section's `times`, coarsened to several events per step. NaN
    after follow-up ends.
    """

    rows: int
    events: int
    predicted: Real  # the mean risk by the horizon, out of fold,
    observed: Estimate  # and the Aalen-Johansen estimate
    risk: Array
    low: Array
    high: Array
    at_risk: list[int]  # at the section's `ticks`


class FollowUp(Result):
    events: int
    events_by_horizon: int
    competing_events: int
    censored: int
    median_follow_up: Real  # by the reverse Kaplan-Meier method
    times: Array  # from the target's start to the horizon
    ticks: Array
    overall: RiskGroup
    groups: list[RiskGroup]  # from the lowest predicted risk; none without a signal
    smooth: Points | None  # observed against predicted risk
    risks: Array  # the thresholds of net benefit
    net_benefit: Array
    net_benefit_all: Array
    useful: tuple[Real, Real] | None
    proportional_hazards: AssumptionTest | None
    period_effects: tuple[PeriodEffects, ...] = ()  # of the terms that fail that test
    horizons: tuple[HorizonScores, ...] = ()  # if there are several
    subjects: int | None = None  # if some have several rows
    # after a subject's first; `events` includes them, and `events_by_horizon` does not
    repeat_events: int = 0


def analyse_follow_up(evidence: Evidence) -> FollowUp | None:
    """Summarise follow-up, risk groups, net benefit and the proportional-hazards test. Return None for other kinds."""
    if not isinstance(evidence.encoder, SurvivalEncoder):
        return None
    horizon_metrics, predictions = evidence.encoder.horizon_metrics, select_subjects(evidence.scored)
    risk, start = predictions.predicted.mean(axis=0), evidence.settings.target.start
    times, ticks = (
        np.linspace(start, horizon_metrics.time, TIME_STEP_COUNT + 1),
        np.linspace(start, horizon_metrics.time, _choose_tick_interval_count(evidence) + 1),
    )
    events = horizon_metrics.get_event_indicators(get_outcome(predictions))
    event_count = predictions.sum_rows(events)
    if (scored := get_outcome(predictions)).is_left_truncated:
        # Events in small early risk sets dominate a curve, so take Kish's effective number.
        weights = events * horizon_metrics.compute_censoring_weights(scored)
        event_count = predictions.sum_rows(weights) ** 2 / (predictions.sum_rows(weights**2) or 1)
    group_count = int(np.clip(event_count // EVENTS_PER_GROUP, 2, MAX_RISK_GROUPS))
    groups = make_quantile_bins(risk, group_count, predictions.frequencies) if evidence.has_signal else []
    pseudo_values = evidence.evaluator.to_calibration_scale(predictions)
    benefit = compute_decision_curve(pseudo_values, evidence.settings.analysis)
    assumption_test = _test_proportional_hazards(evidence)
    outcome = SurvivalOutcome.from_array(
        evidence.data.y, evidence.data.frequencies
    )  # includes the rows that no fold tests
    subjects = outcome.to_subjects()
    follow_up = subjects.stop - np.maximum(subjects.entry, 0)
    subject_weights = evidence.data.get_sample_weight(outcome.first_row_indices)
    median_follow_up = estimate_median_follow_up(follow_up, subjects.status, subject_weights)
    drifting_terms = assumption_test.broken if assumption_test else []
    findings = [note("hazards_drift", terms=list(drifting_terms))] * bool(drifting_terms)
    if omitted_horizons := evidence.settings.target.omitted_horizons:
        findings.append(caution("omitted_horizons", horizons=list(omitted_horizons)))
    all_event_count, count_subjects = (
        evidence.data.count_rows(outcome.status == 1),
        partial(count_rows, frequencies=subjects.sample_weight),
    )
    return FollowUp(
        findings=tuple(findings),
        period_effects=tuple(estimate_period_effects(evidence, drifting_terms)) if drifting_terms else (),
        horizons=tuple(validate_horizons(evidence)),
        events=all_event_count,
        repeat_events=all_event_count - count_subjects(subjects.status == 1),
        subjects=len(subjects) if evidence.settings.target.subject else None,
        events_by_horizon=count_subjects(horizon_metrics.get_event_indicators(subjects) == 1),
        competing_events=count_subjects(subjects.status > 1),
        censored=count_subjects(subjects.status == 0),
        median_follow_up=float(f"{median_follow_up:.3g}"),
        times=round_for_plot(times),
        ticks=round_for_plot(ticks),
        overall=_summarise_risk_group(predictions, horizon_metrics, times, ticks),
        groups=[
            _summarise_risk_group(predictions[row_indices], horizon_metrics, times, ticks)
            for row_indices in groups
        ],
        smooth=compute_calibration_curve(pseudo_values) if evidence.has_signal else None,
        risks=benefit.risks,
        net_benefit=benefit.model,
        net_benefit_all=benefit.everyone,
        useful=benefit.useful,
        proportional_hazards=assumption_test,
    )


def _choose_tick_interval_count(evidence: Evidence) -> int:
    """Return a number of intervals that divides the horizon into round values, in months or years where those apply."""
    target = evidence.settings.target
    duration = target.horizon - target.start
    years = duration / {"days": 365.25, "weeks": 52, "months": 12}.get(target.time_unit, np.inf)
    length = 12 if round(years, 2) == 1 else round(years, 2) if years >= 2 else duration
    mantissa = round(length / 10 ** np.floor(np.log10(length)), 2)
    divisors = (
        k
        for size in (length, mantissa, 10 * mantissa)
        for k in range(MAX_TICK_INTERVALS, 2, -1)
        if size % k == 0
    )
    return next(divisors, 4)


def _summarise_risk_group(
    predictions: PredictionSet, horizon_metrics: HorizonMetrics, times: Floats, ticks: Floats
) -> RiskGroup:
    """Return one risk group's Aalen-Johansen curve at `times`, and its numbers at risk at `ticks`."""
    curve = estimate_survival_curve(subjects := get_outcome(predictions))
    time, status = subjects.stop, subjects.status
    at_risk = count_at_risk(
        time, ticks, np.where(subjects.entry > 0, subjects.entry, NO_ENTRY), predictions.frequencies
    )
    step_times = choose_step_times(time, status == 1, times[1:], predictions.frequencies)
    risk, standard_error = (
        evaluate_step_function(step_times, evaluate_step_function(curve.times, values, step_times), times)
        for values in (curve.risk, curve.risk_standard_error)
    )
    if not horizon_metrics.is_risk_identified(subjects):
        risk[times > ticks[at_risk > 0].max(initial=ticks[0])] = np.nan
    # Aalen-Johansen interval, without between-fold variance
    observed = horizon_metrics.estimate_observed_risk(replace(predictions, folds=None))
    low, high = _compute_band(risk, standard_error, observed, predictions.row_count)
    return RiskGroup(
        rows=predictions.row_count,
        events=predictions.count_rows(status == 1),
        predicted=horizon_metrics.estimate_predicted_risk(predictions).value,
        observed=observed,
        risk=round_for_plot(risk),
        low=round_for_plot(low),
        high=round_for_plot(high),
        at_risk=at_risk.astype(int).tolist(),
    )


def _compute_band(risk: Floats, error: Floats, observed: Estimate, row_count: int) -> Floats:
    """Return pointwise Wilson limits, with shape (2, times), that end at the tabulated interval `observed`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.fmin(np.where(error > 0, risk * (1 - risk) / error**2, np.nan), row_count)
    if 0 < observed.low < observed.value < 1:
        # Wilson's equation, solved for the effective sample size, carries over any design effect of `observed`.
        sizes *= (
            Z_95**2 * observed.low * (1 - observed.low) / (observed.value - observed.low) ** 2 / sizes[-1]
        )
    intervals = [
        compute_wilson_interval(value, size, Z_95)
        for value, size in zip(risk.tolist(), sizes.tolist(), strict=True)
    ]
    if np.isfinite(observed.value):
        intervals[-1] = observed
    return np.transpose([(interval.low, interval.high) for interval in intervals])


def _test_proportional_hazards(evidence: Evidence) -> AssumptionTest | None:
    """Return the formula's proportional-hazards score test; None with no features or over `MAX_TESTED_COLUMNS`."""
    formula, data = evidence.formula.without_exposure, evidence.data.sample
    if not 0 < len(formula.features) <= MAX_TESTED_COLUMNS:
        return None
    X, outcome = (
        formula.encode(data.table),
        SurvivalOutcome.from_array(data.y, data.sample_weight),
    )
    term_indices = np.array([formula.terms.index(feature.term) for feature in formula.features])
    coef = np.array(formula.for_current_values.coefficients)
    if evidence.settings.target.is_stopped:  # the test spans all of the follow-up, so its fit must too
        coef = fit_pilot_coefficients(X, make_cox(outcome))
    score_test = compute_proportional_hazards_test(X, outcome, X @ coef, term_indices, data=data)
    return AssumptionTest.from_p_values(evidence.formula.terms, score_test.p)
