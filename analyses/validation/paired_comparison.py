"""Paired comparison of two sets of predictions for the same rows."""

import numpy as np
from scipy.special import stdtr

from fitbrief.analyses.core.records import Estimate, Real, Record
from fitbrief.analyses.validation.metrics import (
    compute_fold_contributions,
    estimate_mean,
    estimate_skill_score,
)
from fitbrief.analyses.validation.net_benefit import compute_row_benefits
from fitbrief.analyses.validation.prediction_set import PredictionSet
lazy from fitbrief.analyses.validation.evaluator import Kind

THRESHOLD_ODDS_RATIO = 2  # between the event rate and the outer default thresholds


class PairedComparison(Record):
    """Differences between two models, with 95% intervals. Positive values favour the first."""

    gain: Estimate | None  # skill score relative to the second
    discrimination: Estimate | None  # the change in the kind's concordance
    discrimination_p: Real = np.nan  # DeLong's test, for an AUC
    benefits: list[tuple[Real, Estimate]]  # the change in net benefit at each threshold


def compare_predictions(
    kind: Kind, first: PredictionSet, second: PredictionSet, is_rank_only: bool = False
) -> PairedComparison:
    """Return the skill score, concordance difference and net benefit differences of `first` relative to `second`.

    With `is_rank_only`, the predictions are arbitrary scores and only concordance is compared.
    """
    concordance_change, p_value = None, np.nan
    if concordance_function := kind.evaluator.concordance_function:
        row_differences = compute_fold_contributions(
            concordance_function, first
        ) - compute_fold_contributions(concordance_function, second)
        if np.isfinite(row_differences).all():
            concordance_change, standard_error = (
                estimate_mean(row_differences, first),
                first.se_inflation * first.compute_standard_error(row_differences),
            )
            p_value = (
                2 * stdtr(first.degrees_of_freedom, -abs(concordance_change.value) / standard_error)
                if standard_error
                else 1.0
            )
    if is_rank_only:
        return PairedComparison(
            gain=None, discrimination=concordance_change, discrimination_p=p_value, benefits=[]
        )
    first_scalar, second_scalar = (
        kind.evaluator.to_calibration_scale(first),
        kind.evaluator.to_calibration_scale(second),
    )
    return PairedComparison(
        gain=estimate_skill_score(
            first.compute_losses(kind.fitter),
            second.compute_losses(kind.fitter),
            first,
            0.95,
        ),
        discrimination=concordance_change,
        discrimination_p=p_value,
        benefits=[
            (
                threshold,
                estimate_mean(
                    compute_row_benefits(first_scalar, threshold)
                    - compute_row_benefits(second_scalar, threshold),
                    first_scalar,
                ),
            )
            for threshold in _choose_thresholds(kind, first_scalar.compute_mean(first_scalar.y))
        ],
    )


def _choose_thresholds(kind: Kind, event_rate: float) -> list[float]:
    """Return up to three risk thresholds, over the study's range or around `event_rate`; none unless a risk."""
    if kind.evaluator.calibration_scale != "risk" or not 0 < event_rate < 1:
        return []
    if threshold_range := kind.settings.analysis.thresholds:
        return np.linspace(*threshold_range, 3).round(10).tolist()
    odds = event_rate / (1 - event_rate) * np.array([1 / THRESHOLD_ODDS_RATIO, 1, THRESHOLD_ODDS_RATIO])
    rounded = {
        round(risk, 2) if risk >= 0.01 else float(f"{risk:.1g}") for risk in (odds / (1 + odds)).tolist()
    }
    return sorted(risk for risk in rounded if risk < 1)
