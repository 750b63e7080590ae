"""Observed grades by bin of prediction, calibration at each cutpoint, and the proportional-odds test."""

import numpy as np

from fitbrief.analyses.core.records import Array, Floats, Result, caution, note, round_for_plot
from fitbrief.analyses.kinds.categorical_base import LevelContrast, compute_confusion_matrix
from fitbrief.analyses.kinds.likelihood_base import AssumptionTest, make_assumption_test_design
from fitbrief.analyses.kinds.ordinal.kind import OrdinalEncoder, compute_mean_grade
from fitbrief.analyses.kinds.ordinal.proportional_odds import compute_brant_test
from fitbrief.analyses.validation.calibration import make_quantile_bins
from fitbrief.analyses.validation.evidence import Evidence

ROWS_PER_BIN, MAX_BINS = 30, 5


class OrdinalResult(Result):
    counts: list[int]
    confusion: Array  # true grade x most probable grade
    cuts: list[LevelContrast]  # each grade but the lowest, with those above it
    band_rows: list[int]  # in bands of the mean predicted grade, from the lowest; one band without a signal
    band_observed: Array  # bins x grades, as proportions
    band_predicted: Array
    proportional_odds: AssumptionTest | None


def analyse_grades(evidence: Evidence) -> OrdinalResult | None:
    """Compute the confusion matrix, grade distributions, per-cutpoint calibration and Brant's test. Return
    None for other kinds.
    """
    if not isinstance(evidence.encoder, OrdinalEncoder):
        return None
    predictions, levels = evidence.scored, evidence.encoder.levels
    grade_indices, predicted = np.arange(len(levels)), predictions.predicted.mean(axis=0)
    bin_count = int(np.clip(predictions.row_count // ROWS_PER_BIN, 2, MAX_BINS)) if evidence.has_signal else 1
    bins, grade_indicators, assumption_test = (
        make_quantile_bins(compute_mean_grade(predicted), bin_count, predictions.frequencies),
        predictions.y[:, None] == grade_indices,
        None,
    )
    if design := make_assumption_test_design(evidence):
        assumption_test = AssumptionTest.from_p_values(
            evidence.formula.terms, compute_brant_test(*design, evidence.data.sample).p
        )
    cuts = [LevelContrast.from_level_mask(levels[k], grade_indices >= k, evidence) for k in grade_indices[1:]]
    # With many rows any departure is significant, so it is a caution only if a cutpoint is poorly calibrated.
    severity = caution if any(cut.calibration and cut.calibration.is_poor for cut in cuts) else note

    def average_by_band(values: np.ndarray) -> Floats:
        bands = [(values[rows], predictions.weights[rows]) for rows in bins]
        means = [weights @ band / weights.sum() for band, weights in bands]
        return round_for_plot(means)

    return OrdinalResult(
        findings=(severity("odds_differ", terms=list(assumption_test.broken)),)
        if assumption_test and assumption_test.broken
        else (),
        counts=[evidence.data.count_rows(evidence.data.y == k) for k in grade_indices],
        confusion=round_for_plot(compute_confusion_matrix(predictions)),
        cuts=cuts,
        band_rows=[predictions.count_rows(row_indices) for row_indices in bins],
        band_observed=average_by_band(grade_indicators),
        band_predicted=average_by_band(predicted),
        proportional_odds=assumption_test
        if assumption_test and np.isfinite(assumption_test.p_value)
        else None,
    )
