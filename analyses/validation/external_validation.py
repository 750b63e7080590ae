"""External validation: comparison of the training and test cohorts' inputs, and recalibration on the test cohort."""

from collections.abc import Mapping
from copy import replace
from functools import partial, reduce

import numpy as np

from fitbrief.analyses.core.audit import Profile
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import Estimate, Real, Record
from fitbrief.analyses.core.splits import FOLD_COUNT, CVStrategy
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.procedures.full import recalibrated
from fitbrief.analyses.procedures.models import require_formula_model
from fitbrief.analyses.procedures.training import FitError, TrainingSet
from fitbrief.analyses.validation.metrics import estimate_skill_score
from fitbrief.analyses.validation.model_comparison import Cohort, ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.resample import cross_validate, map_serially
from fitbrief.data.table import Table
lazy from fitbrief.analyses.validation.evaluator import Kind

RECALIBRATED_MODEL_NAME = "recalibrated"  # its name for `predict`
MAX_COLUMNS = 15
MIN_RECALIBRATION_SUBJECTS = 4 * FOLD_COUNT  # subjects
MIN_RECALIBRATION_EVENTS = 2 * FOLD_COUNT


class ColumnShift(Record):
    """A column's profile in the training and the test rows. For a factor, it is the proportion at `level`."""

    column: str
    level: str | None = None
    before: Profile
    after: Profile
    difference: Real  # in pooled standard deviations
    outside: int  # rows beyond the training range, or with a level that training never saw


class CohortComparison(Record):
    sides: list[ColumnShift]  # the most different first
    columns: int
    outside: int  # rows with any such value


class Recalibration(Record):
    formula: Formula
    factor: Real  # on every coefficient; NaN with several linear predictors
    metrics: dict[str, Estimate]  # cross-validated in the test rows
    gain: Estimate  # skill score relative to the original model
    interval: Interval | None = None
    relinks: bool = False  # its first input is a prediction, which goes through `transform_to_link_scale`


def compare_cohorts(formula: Formula, profiles: Mapping[str, Profile], data: Dataset) -> CohortComparison:
    """Compare each input of `formula` between its training `profiles` and the test `data`, with its weights.

    Returns the MAX_COLUMNS largest standardised mean differences, and counts of rows outside the training range.
    """
    table = data.table
    out_of_range_masks = {
        column_spec.name: _mask_out_of_range(column_spec, table) for column_spec in formula.inputs
    }
    shifts = [
        _compare_profiles(
            name,
            profiles[name],
            Profile.from_values(table[name], table.get_column(name).levels, data.sample_weight),
            data.count_rows(mask),
        )
        for name, mask in out_of_range_masks.items()
        if name in profiles
    ]
    shifts.sort(key=lambda shift: -np.nan_to_num(abs(shift.difference), nan=np.inf))
    return CohortComparison(
        sides=shifts[:MAX_COLUMNS],
        columns=len(out_of_range_masks),
        outside=data.count_rows(
            reduce(np.logical_or, out_of_range_masks.values(), np.zeros(len(data), bool))
        ),
    )


def _mask_out_of_range(column_spec: ColumnSpec, table: Table) -> np.ndarray:
    """Return the mask of the rows with an unseen level, or a value outside the training range."""
    x = table[column_spec.name]
    is_out_of_range = (
        column_spec.get_level_indices(table) == -2
        if column_spec.levels
        else ((x < column_spec.low) | (x > column_spec.high)) & (x != column_spec.spike)
    )
    return np.asarray(is_out_of_range)


def _compare_profiles(
    name: str, training_profile: Profile, test_profile: Profile, out_of_range_count: int
) -> ColumnShift:
    """Return column `name`'s shift from training to test data, as a standardised difference."""

    def compute_standardised_difference(means: list[float], variances: list[float]) -> float:
        return (means[1] - means[0]) / (float(np.sqrt(np.mean(variances))) or np.nan)

    def compute_level_difference(level: str) -> float:
        proportions = [profile.shares.get(level, 0.0) for profile in (training_profile, test_profile)]
        return compute_standardised_difference(proportions, [p * (1 - p) for p in proportions])

    if not training_profile.shares:
        difference = compute_standardised_difference(
            [training_profile.mean, test_profile.mean], [training_profile.sd**2, test_profile.sd**2]
        )
        return ColumnShift(
            column=name,
            before=training_profile,
            after=test_profile,
            difference=difference,
            outside=out_of_range_count,
        )
    # Only training levels are reported: an unseen level could identify one person.
    level = max(
        reversed(training_profile.shares),
        key=lambda level: round(float(np.nan_to_num(abs(compute_level_difference(level)))), 9),
    )
    training_level_profile, test_level_profile = (
        Profile(missing=profile.missing, shares={level: profile.shares.get(level, 0.0)})
        for profile in (training_profile, test_profile)
    )
    return ColumnShift(
        column=name,
        level=level,
        before=training_level_profile,
        after=test_level_profile,
        difference=compute_level_difference(level),
        outside=out_of_range_count,
    )


def recalibrate_formula(
    kind: Kind, formula: Formula, data: Dataset, original_predictions: PredictionSet | None
) -> Recalibration | None:
    """Refit the intercept and overall slope of `formula` on `data`, and cross-validate the result.

    Skill is relative to `original_predictions`, if given. Returns None if there are too few subjects or
    events, if the formula has no terms or another link than `kind`, or if a fit fails.
    """
    minority_class = kind.encoder.count_minority_class(data.y, data.frequencies)
    is_too_small = data.subject_count < MIN_RECALIBRATION_SUBJECTS or (
        minority_class and minority_class[0] < MIN_RECALIBRATION_EVENTS
    )
    if is_too_small or not formula.terms or formula.link != kind.fitter.link:
        return None
    data, procedures = (
        replace(data, cv_strategy=CVStrategy()),
        {RECALIBRATED_MODEL_NAME: partial(recalibrated, formula=formula)},
    )
    cv_splits = data.make_outer_splits(kind.encoder.get_fold_strata(data.y), 1, kind.settings.analysis.seed)
    # A formula without a cap gets none, as a prespecified one does not.
    analysis = replace(kind.settings.analysis, prespecified=formula.cap is None)
    fitter = kind.fitter.with_settings(replace(kind.settings, analysis=analysis))
    training_set = TrainingSet(data, data.row_indices, fitter)
    try:
        final_model = require_formula_model(
            fitter.adjust_predictions(recalibrated(training_set, formula), training_set)
        )
    except FitError:
        return None
    cv_results = cross_validate(data, fitter, procedures, cv_splits, map_serially)
    if not cv_results or not np.isfinite(cv_results[RECALIBRATED_MODEL_NAME].scored.predicted).all():
        return None
    # Two parameters are fitted, however many columns the table has.
    predictions, recalibrated_formula = (
        replace(cv_results[RECALIBRATED_MODEL_NAME].scored, is_small_sample=False),
        final_model.formula,
    )
    has_multiple_predictors = bool(formula.others and kind.settings.target.levels)
    cohort = Cohort(data, data.table)
    comparison = ModelComparison(
        cohort,
        kind.fitter,
        cv_splits,
        {},
        {RECALIBRATED_MODEL_NAME: final_model},
        cv_results,
        {},
        map_serially,
    )
    return Recalibration(
        formula=recalibrated_formula,
        factor=np.nan
        if has_multiple_predictors
        else recalibrated_formula.coefficients[0] / formula.coefficients[0],
        metrics=kind.evaluator.compute_metrics(predictions),
        gain=estimate_skill_score(
            predictions.compute_losses(kind.fitter),
            (original_predictions or predictions).compute_losses(kind.fitter),
            predictions,
        ),
        interval=kind.evaluator.fit_prediction_interval(comparison, RECALIBRATED_MODEL_NAME),
    )
