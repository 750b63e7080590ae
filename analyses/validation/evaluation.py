"""Full evaluation of any set of predictions: calibration, net benefit and subgroup performance."""

from collections.abc import Collection
from copy import replace

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE, round_range
from fitbrief.analyses.core.records import Estimate, Floats, Real, Record, Result, caution
from fitbrief.analyses.design.design_spec import NOT_RECORDED
from fitbrief.analyses.validation.calibration import Calibration, make_quantile_bins
from fitbrief.analyses.validation.decisions import Decisions
from fitbrief.analyses.validation.mean_calibration import (
    MeanCalibration,
    MiscalibratedClass,
    compute_mean_calibration,
    compute_se_inflation,
    find_miscalibrated_class,
)
from fitbrief.analyses.validation.net_benefit import DecisionCurve, compute_decision_curve
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.subgroups import compute_heterogeneity_p_value, split_subgroups
from fitbrief.data.table import Table
lazy from fitbrief.analyses.validation.evaluator import Kind

MAX_PREDICTION_BINS = 5
HETEROGENEITY_ALPHA = 0.05  # Bonferroni-corrected over the subgroup columns


class Subgroup(Record):
    """Rows with one level, or with a number from `low` to `high`."""

    level: str | None = None
    low: Real = 0
    high: Real = 0
    middle: Real = 0
    rows: int
    events: int | None = None
    metrics: dict[str, Estimate]


class Assessment(Result):
    calibration: Calibration
    decisions: Decisions | None
    by_range: list[Subgroup]  # of the prediction
    subgroups: dict[str, list[Subgroup]]
    uneven: dict[str, list[str]]  # by column, the metrics with significant heterogeneity
    mean_calibration: MeanCalibration | None = Field(
        default=None, validation_alias="face", serialization_alias="face"
    )
    level_off: MiscalibratedClass | None = None
    benefit: DecisionCurve | None = None  # for risks, where `decisions` does not have it


def evaluate_predictions(
    kind: Kind,
    predictions: PredictionSet,
    decisions: Decisions | None,
    subgroup_table: Table,
    missing_as_level: Collection[str],
    input_names: Collection[str] = (),
    training_row_count: int = 0,
    is_holdout: bool = False,
) -> Assessment:
    """Return the calibration, decision curve and subgroup performance of `predictions`.

    Parameters
    ----------
    decisions
        The threshold metrics, if already computed. They replace the decision curve and the prediction bins.
    subgroup_table
        The columns that define subgroups, with one row per predicted row.
    missing_as_level
        The columns in which missing values form a subgroup.
    input_names
        The model's inputs. Risk-dependent metrics are expected to vary with them, and are not tested there.
    training_row_count
        The number of other rows that the model was fitted on, or 0 if unknown.
    is_holdout
        Whether the predicted rows were held out from the training cohort.
    """

    def summarise_subgroup(row_indices: np.ndarray, **definition: str | float) -> Subgroup:
        subset = predictions[row_indices]
        counts = {"rows": subset.row_count, "events": kind.encoder.count_events(subset.y, subset.frequencies)}
        estimates = kind.evaluator.compute_subgroup_metrics(subset.merge_folds())
        metrics = {name: estimate for name, estimate in estimates.items() if np.isfinite(estimate.value)}
        return Subgroup.model_validate(counts | definition | {"metrics": metrics})

    def suppress_small_counts(subgroup: Subgroup) -> Subgroup:
        """Remove the metrics of a `subgroup` with only one or two events or non-events, which would disclose
        those subjects.
        """
        class_counts = () if subgroup.events is None else (subgroup.events, subgroup.rows - subgroup.events)
        is_small = kind.evaluator.calibration_scale == "risk" and any(
            0 < count < MIN_CELL_SIZE for count in class_counts
        )
        return replace(subgroup, events=None, metrics={}) if is_small else subgroup

    def summarise_bins(
        x: Floats, index_sets: list[np.ndarray], bounds: list[tuple[float, float]]
    ) -> list[Subgroup]:
        pairs = zip(index_sets, bounds, strict=True)
        return [
            summarise_subgroup(
                row_indices, low=low, middle=predictions[row_indices].compute_mean(x[row_indices]), high=high
            )
            for row_indices, (low, high) in pairs
        ]

    subgroups, heterogeneous_metrics, row_scores = (
        {},
        {},
        kind.evaluator.compute_subgroup_contributions(predictions),
    )
    for column in subgroup_table.columns:
        x, levels = subgroup_table[column.name], (*column.levels, NOT_RECORDED)
        if index_sets := split_subgroups(
            x, predictions, bool(column.levels), column.name in missing_as_level
        ):
            first_rows = [row_indices[0] for row_indices in index_sets]
            level_codes = np.nan_to_num(x[first_rows], nan=-1)
            level_subgroups = [
                summarise_subgroup(row_indices, level=levels[int(k)])
                for row_indices, k in zip(index_sets, level_codes, strict=True)
                if column.levels
            ]
            subgroups[column.name] = [
                *map(
                    suppress_small_counts,
                    level_subgroups or summarise_bins(x, index_sets, _compute_bin_bounds(x, index_sets)),
                )
            ]
            # Matched sets have no score in a subgroup that never holds a case together with its control.
            if not any(subgroup.metrics for subgroup in subgroups[column.name]):
                del subgroups[column.name]
                continue
            tested_metrics = [
                name
                for name in row_scores
                if column.name not in input_names or name not in kind.evaluator.risk_dependent_metrics
            ]
            tested_metrics = [
                name
                for name in tested_metrics
                if sum(name in subgroup.metrics for subgroup in subgroups[column.name]) > 1
            ]
            alpha = HETEROGENEITY_ALPHA / len(subgroup_table.columns)
            heterogeneous_metrics[column.name] = [
                name
                for name in tested_metrics
                if compute_heterogeneity_p_value(row_scores[name], index_sets, predictions) < alpha
            ]
    predicted, calibration = (
        kind.fitter.link_class().to_scalar_prediction(predictions.predicted.mean(axis=0)),
        kind.evaluator.evaluate_calibration(predictions),
    )
    prediction_bins = (
        []
        if decisions
        else make_quantile_bins(
            predicted,
            int(np.clip(predictions.row_count // 15, 2, MAX_PREDICTION_BINS)),
            predictions.frequencies,
        )
    )
    scalar_predictions = kind.evaluator.to_calibration_scale(predictions)
    # In an external cohort a shifted mean is the most likely difference, so its test does not allow for the
    # model's own sampling error.
    mean_calibration = compute_mean_calibration(
        scalar_predictions,
        kind.evaluator.calibration_scale,
        kind.evaluator.overprediction_weight,
        training_row_count * is_holdout,
    )
    miscalibrated_class = find_miscalibrated_class(
        predictions, kind.settings.target.levels, training_row_count * is_holdout
    )
    slope = calibration.slope
    is_slope_miscalibrated = (
        calibration.is_poor
        and abs(slope.value - 1)
        > compute_se_inflation(predictions, training_row_count) * (slope.high - slope.low) / 2
    )
    calibration_finding = caution(
        "poor_calibration",
        slope=slope.value if np.isfinite(slope.value) else None,
        spread=is_slope_miscalibrated,
        off=mean_calibration.off,
        level=miscalibrated_class.model_dump() if miscalibrated_class else None,
        scale=mean_calibration.scale,
        predicted=mean_calibration.predicted,
        observed=mean_calibration.observed.value,
    )
    return Assessment(
        findings=(calibration_finding,)
        * bool(is_slope_miscalibrated or mean_calibration.off or miscalibrated_class),
        level_off=miscalibrated_class,
        mean_calibration=mean_calibration,
        benefit=compute_decision_curve(scalar_predictions, kind.settings.analysis)
        if kind.evaluator.calibration_scale == "risk" and not decisions
        else None,
        calibration=calibration,
        decisions=decisions,
        by_range=summarise_bins(
            predicted,
            prediction_bins,
            [round_range(predicted[row_indices]) for row_indices in prediction_bins],
        ),
        subgroups=subgroups,
        uneven=heterogeneous_metrics,
    )


def _compute_bin_bounds(x: Floats, index_sets: list[np.ndarray]) -> list[tuple[float, float]]:
    """Return the range of `x` in each of `index_sets`, with the overall extremes rounded so as not to
    disclose single rows.
    """
    low, high = round_range(x[~np.isnan(x)])
    rounded = {np.nanmin(x): low, np.nanmax(x): high}
    bounds = [(x[row_indices].min(), x[row_indices].max()) for row_indices in index_sets]
    return [(rounded.get(a, a), rounded.get(b, b)) if a < b else (a, b) for a, b in bounds]
