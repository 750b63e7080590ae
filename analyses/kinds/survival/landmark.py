"""Conversion of a Cox formula with time-varying predictors to a landmark model, for risks from first rows.

Cox's coefficients describe current values. A first value says less about later events, by an amount that differs
between predictors, and a fixed predictor may act through later values.
"""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.random_factors import is_nested
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.kinds.survival.hazards import (
    add_baseline_hazards,
    add_stratum_features,
    compute_interval_hazards,
)
from fitbrief.analyses.kinds.survival.metrics import make_cox
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.counts import Poisson
from fitbrief.analyses.solvers.model_fit import fit_model

MIN_SLOPE, MAX_SLOPE = 0.05, 2.0
MIN_AT_RISK_FRACTION = 0.1  # of the subjects; limits the weight of a time
SCALING_ROUNDS = 2  # each estimates the landmark model's baseline hazard again


@dataclass(frozen=True)
class LandmarkProjection:
    """A Poisson regression, on first rows, of the first events that a model of current values expects of each subject.

    Observed events would add their noise, and undo a penalty. Each time is weighted by the inverse of the number at
    risk, since a risk depends on the whole cumulative hazard, and not most on its start.
    """

    outcome: SurvivalOutcome  # one row per subject
    X: Floats  # their first rows
    expected_events: Floats

    @classmethod
    def from_rows(cls, outcome: SurvivalOutcome, X: Floats, linear_predictor: Floats) -> LandmarkProjection:
        """Return the projection of the start-stop rows `X`, whose current log hazards are `linear_predictor`."""
        subjects = outcome.subject.astype(np.intp)
        first_rows, subject_outcome = outcome.first_row_indices, outcome.to_subjects()
        last_stops = np.bincount(subjects[first_rows], subject_outcome.stop, subjects.max() + 1)
        mask = outcome.stop <= last_stops[subjects]  # up to the first event
        rows, eta = outcome[mask], linear_predictor[mask]
        eta = eta * estimate_first_event_slope(outcome, linear_predictor, mask)
        totals = np.bincount(subjects[mask], _compute_expected_events(rows, eta), len(last_stops))
        return cls(subject_outcome, X[first_rows], totals[subjects[first_rows]])

    def fit_coefficients(self, coef: Floats, keep_ratios: bool) -> Floats:
        """Return `coef` times one slope, and then, unless `keep_ratios`, with a shrunken correction to each."""
        slope = 1.0
        for _ in range(SCALING_ROUNDS):
            slope += self._fit_correction(slope * coef, self.X @ coef[:, None])[0][0]
            slope = float(np.clip(slope, MIN_SLOPE, MAX_SLOPE))
        if keep_ratios:
            return slope * coef
        correction, shrinkage = self._fit_correction(slope * coef, self.X)
        return slope * coef + shrinkage * correction

    def _fit_correction(self, coef: Floats, Z: Floats) -> tuple[Floats, float]:
        """Return the coefficients of the columns `Z` beside the offset of `coef`, and their James-Stein factor.

        That is from the robust score test. A constant column gets 0, as do all if the fit fails.
        """
        correction, is_varying = np.zeros(Z.shape[1]), np.ptp(Z, axis=0) > 0
        if not is_varying.any():
            return correction, 0.0
        Z, offset = Z[:, is_varying], np.log(_compute_expected_events(self.outcome, self.X @ coef))
        likelihood = Poisson(self.expected_events, offset, sample_weight=self.outcome.sample_weight)
        if not (fit := fit_model(Z, likelihood)).converged or fit.separated:
            return correction, 0.0
        correction[is_varying] = np.nan_to_num(fit.coefficients)
        curvature, residuals = likelihood.null.curvature[0], likelihood.null.score[0]
        scores = (Z - curvature @ Z / curvature.sum()) * residuals[:, None]
        statistic = (scores @ np.linalg.lstsq(scores, np.ones(len(scores)))[0]).sum()
        return correction, float(1 - Z.shape[1] / max(statistic, Z.shape[1]))


def _compute_expected_events(outcome: SurvivalOutcome, linear_predictor: Floats) -> Floats:
    """Return each row's cumulative hazard over its interval, with each time weighted by 1 / the fraction at risk."""
    entries, stops = np.sort(outcome.entry), np.sort(outcome.stop)

    def compute_time_weights(times: Floats) -> Floats:
        counts = entries.searchsorted(times) - stops.searchsorted(times)
        return 1 / np.maximum(counts / outcome.is_first_row.sum(), MIN_AT_RISK_FRACTION)

    centred = linear_predictor - linear_predictor.mean()
    return np.asarray(np.exp(centred) * compute_interval_hazards(outcome, centred, compute_time_weights))


def estimate_first_event_slope(outcome: SurvivalOutcome, linear_predictor: Floats, mask: np.ndarray) -> float:
    """Return the Cox slope of `linear_predictor` in the rows up to first events, `mask`, over that in all rows.

    The ratio keeps any shrinkage by a penalty. It is drawn towards 1 by one unit of chi-squared, since a weak
    `linear_predictor` cannot determine it, and is 1 without recurrent events or if either slope is undefined.
    """
    if not (outcome.is_event[~mask].any() and np.ptp(linear_predictor[mask])):
        return 1.0
    overall = fit_model(linear_predictor[:, None], likelihood := make_cox(outcome))
    first = fit_model(linear_predictor[mask, None], make_cox(outcome[mask]))
    if (
        not all(fit.converged and not fit.separated for fit in (overall, first))
        or overall.coefficients[0] <= 0
    ):
        return 1.0
    chi_squared = 2 * (overall.loglik - likelihood.null.loglik)
    ratio = first.coefficients[0] / overall.coefficients[0]
    return float(np.clip((chi_squared * ratio + 1) / (chi_squared + 1), MIN_SLOPE, MAX_SLOPE))


def make_landmark_formula(formula: Formula, training_set: TrainingSet, keep_ratios: bool) -> Formula:
    """Return `formula` with each cause's coefficients and baseline hazard for first rows, up to the horizon.

    If `keep_ratios`, the coefficients are only scaled together. A formula whose sum changes within no subject is
    returned unchanged.
    """
    target, regression = training_set.settings.target, formula.without_exposure
    X = training_set.encode(regression)
    outcome, coefs = SurvivalOutcome.from_array(training_set.y, training_set.sample_weight), []
    subjects = np.unique_inverse(outcome.subject).inverse_indices
    if is_nested(subjects, (X @ regression.coefficient_matrix[:, 0]).round(9)):
        return formula
    for cause, coef in enumerate(regression.coefficient_matrix.T, 1):
        cause_outcome = outcome.censor_at(target.horizon).select_cause(cause)
        projection = LandmarkProjection.from_rows(cause_outcome, X, X @ coef)
        coefs.append(projection.fit_coefficients(coef, keep_ratios))
    landmark = regression.with_coefficients(np.zeros(len(coefs)), np.column_stack(coefs))
    landmark = add_baseline_hazards(landmark, outcome, [X @ coef for coef in coefs], target)
    return replace(add_stratum_features(landmark, target), current_coefficients=regression.coefficients)
