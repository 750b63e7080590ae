"""The validation cohort for externally developed models, with each model's predictions. Nothing is fitted."""

import re
from copy import replace
from dataclasses import dataclass, field

import numpy as np

from fitbrief.analyses.cohort.cohort_builder import LOST_ROW_FRACTION_THRESHOLD, MIN_ROWS, CohortBuilder
from fitbrief.analyses.cohort.frequency_detection import check_frequency_column
from fitbrief.analyses.cohort.grouping import choose_subgroup_columns
from fitbrief.analyses.cohort.missing_values import count_missing_by_row
from fitbrief.analyses.cohort.small_cells import (
    check_outcome_varies,
    find_rare_outcome_levels,
    suppress_rare_outcome_levels,
)
from fitbrief.analyses.cohort.survival_layout import detect_survival_layout
from fitbrief.analyses.core import audit
from fitbrief.analyses.core.dataset import Dataset, select_subtable
from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.encoder import is_observed
from fitbrief.analyses.core.frequencies import sum_rows
from fitbrief.analyses.core.name_resolution import get_level_index, resolve_column_names
from fitbrief.analyses.core.options import Settings, Target
from fitbrief.analyses.core.records import Finding, Floats, caution
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec, Feature
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.model.prediction import predict_with_flags
from fitbrief.analyses.validation.evaluator import Kind
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

PUBLISHED_MODEL_NAME = "published"
MIN_EVENTS = 3
PROBABILITY_TOLERANCE = 0.0051  # the rounding error of a probability with two decimals
LOG_TERM_PATTERN = re.compile(r"(?:log|ln)\((.+)\)")


@dataclass(frozen=True)
class StoredModel:
    """An earlier report's recommended model."""

    name: str
    formula: Formula
    interval: Interval
    imputes: bool
    data: audit.Audit


@dataclass(frozen=True)
class ExternalModel:
    """An external model's predictions for each row, with its terms and, if available, its formula."""

    predicted: Floats  # NaN where it has none
    terms: list[str]
    formula: Formula | None = None
    is_rank_only: bool = False  # a score that ranks rows, but is not a risk or a count

    @property
    def columns(self) -> list[str]:
        return (
            [column_spec.name for column_spec in self.formula.without_exposure.inputs]
            if self.formula
            else self.terms
        )


@dataclass(frozen=True)
class ValidationCohort:
    data: Dataset  # with every column that a model uses
    subgroups: Table
    settings: Settings
    audit: audit.Audit
    models: dict[str, ExternalModel]
    findings: list[Finding] = field(default_factory=list)
    rare_outcome_levels: frozenset[str] = frozenset()


def prepare_validation_cohort(
    study: Study, table: Table, files: dict[str, audit.File], stored_model: StoredModel | None
) -> ValidationCohort:
    """Return the validation cohort: the rows with an outcome and a prediction from every external model.

    The models are `stored_model`, if any, and the study's published coefficients and prediction columns.
    """
    check_frequency_column(study, table)
    # A stored model fixes the layout.
    completed_study, layout_findings = (study, []) if stored_model else detect_survival_layout(study, table)
    builder = CohortBuilder(completed_study, table, study)
    builder.findings += layout_findings
    builder.group_rows()
    builder.encode_outcome()
    builder.groups_are_people = builder.has_people_as_groups()
    _adapt_coding(builder, stored_model)
    models = _collect_models(study, table, builder.kind, stored_model, builder.role_names)

    rows = builder.row_indices[is_observed(builder.y)[builder.row_indices]]
    rows_with_outcome = builder.count_rows(rows)
    rows = builder.row_indices = rows[
        np.all([is_observed(m.predicted)[rows] for m in models.values()], axis=0)
    ]
    _check_sample_size(builder.kind, builder.y[rows], builder.outcome, builder.frequencies)
    check_outcome_varies(
        builder.kind.encoder.to_scalar_outcome(builder.y[rows]), builder.get_people(), builder.outcome
    )
    names = list(resolve_column_names(table, [name for model in models.values() for name in model.columns]))
    auxiliary_names = [
        name
        for name in (stored_model.formula.auxiliary_variables if stored_model else ())
        if name in table and name not in names
    ]
    data = builder.make_dataset(rows, [*names, *auxiliary_names])
    # Any column may define subgroups, not only those that the models use.
    candidate_data = builder.make_dataset(rows, builder.candidates.names)
    kept_row_count = builder.count_rows(builder.keep_mask)
    audit_record = builder.make_audit(
        files,
        [*builder.candidates.names, *names],
        rows_used=data.row_count,
        predictors=names,
        excluded_columns={name: "not_included" for name in builder.candidates.all_names if name not in names},
        conversions=[
            replace(conversion, example="")
            for conversion in table.conversions
            if conversion.column in (*builder.role_names, *names)
        ],
        rows_without_outcome=kept_row_count - rows_with_outcome,
        rows_incomplete=rows_with_outcome - data.row_count,
        rows_training=0,
        rows_holdout=0,
        rows_external=data.row_count,
        rows_external_dropped=0,
        imputes=bool(stored_model and stored_model.imputes),
        cells_imputed=int(sum_rows(count_missing_by_row(data.table, names), data.frequencies)),
        repeats=[],
        profiles={name: _make_profile(data, name, stored_model) for name in names},
    )
    if (lost_row_count := kept_row_count - data.row_count) > LOST_ROW_FRACTION_THRESHOLD * kept_row_count:
        builder.findings.append(
            caution("unpredicted", rows=lost_row_count, share=lost_row_count / kept_row_count)
        )
    return ValidationCohort(
        data,
        select_subtable(table, rows, choose_subgroup_columns(study, table, candidate_data)),
        builder.settings,
        audit_record,
        {name: replace(model, predicted=model.predicted[rows]) for name, model in models.items()},
        [*builder.coding.findings, *builder.findings],
        find_rare_outcome_levels(builder.coding, table, builder.outcome, rows, builder.get_people()),
    )


def _adapt_coding(builder: CohortBuilder, stored_model: StoredModel | None) -> None:
    """Give the outcome coding the parameters of `stored_model`, or suppress rare levels if only scores are given."""
    coding, table, given = builder.coding, builder.table, builder.study.given
    if stored_model:
        builder.apply_coding(
            replace(coding, target=_with_stored_parameters(coding.target, stored_model.data.target))
        )
    # Any other model has a probability or a cutpoint for each level, so its levels cannot be merged.
    elif coding.target.levels and not given.coefficients and all(name in table for name in given.prediction):
        is_ordered = not builder.kind.fitter.link_class.has_predictor_per_level
        builder.apply_coding(
            suppress_rare_outcome_levels(
                coding, table, builder.outcome, builder.row_indices, builder.get_people(), is_ordered
            )
        )


def _make_profile(data: Dataset, name: str, stored_model: StoredModel | None) -> audit.Profile:
    """Return the profile of column `name`, omitting levels unknown to `stored_model`, which could identify a person."""
    profile = audit.Profile.from_values(
        data.table[name], data.table.get_column(name).levels, data.frequencies
    )
    stored_levels = (
        stored_model.data.profiles[name].shares if stored_model and name in stored_model.data.profiles else {}
    )
    return replace(
        profile,
        shares={level: proportion for level, proportion in profile.shares.items() if level in stored_levels},
    )


def _with_stored_parameters(target: Target, stored_target: Target) -> Target:
    """Return `target` with the `levels`, `theta`, `is_stopped` and `is_time_varying` of `stored_target`."""
    return replace(
        target,
        levels=stored_target.levels,
        theta=stored_target.theta,
        is_stopped=stored_target.is_stopped,
        is_time_varying=stored_target.is_time_varying,
    )


def _check_sample_size(kind: Kind, y: Floats, outcome: str, frequencies: Floats | None) -> None:
    """Raise InputError if `y` has fewer than `MIN_ROWS` rows, or too few in its minority class, to validate on."""
    if len(y) < MIN_ROWS:
        raise InputError(
            f"Only {len(y)} rows have both the outcome and a prediction from every model. At least {MIN_ROWS} are "
            "needed. Look for blanks, levels that a model does not know, and columns in other units."
        )
    kind.encoder.check_outcome(y, outcome)
    if (
        (minority_class := kind.encoder.count_minority_class(y, frequencies))
        and minority_class[0] < MIN_EVENTS
        and not kind.settings.target.levels
    ):
        description = minority_class[1].replace("training ", "")
        raise InputError(f"Only {minority_class[0]} {description}, which is too few to validate a model on.")


def _collect_models(
    study: Study, table: Table, kind: Kind, stored_model: StoredModel | None, outcome_columns: list[str]
) -> dict[str, ExternalModel]:
    """Return each model to validate by name, with its predictions for the rows of `table`."""
    models, given = {}, study.given
    if stored_model:
        prediction = predict_with_flags(
            stored_model.formula, stored_model.interval, table, stored_model.imputes
        )
        predicted = prediction.value if prediction.probabilities is None else prediction.probabilities
        models[stored_model.name] = ExternalModel(predicted, stored_model.formula.terms, stored_model.formula)
    if given.coefficients:
        formula = _build_published_formula(study, table, kind)
        complete = count_missing_by_row(table, [column_spec.name for column_spec in formula.inputs]) == 0
        exposure = table[name] if (name := kind.settings.target.exposure) else 1
        with np.errstate(all="ignore"):  # a logarithm of zero, whose row is left out
            usable = complete & np.isfinite(formula.predict_eta(table))
            predicted = np.where(usable, formula.predict_response(table).T * exposure, np.nan).T
        models[PUBLISHED_MODEL_NAME] = ExternalModel(predicted, formula.terms, formula)
    for name in dict.fromkeys(
        table.get_column(name).name if name in table else name for name in given.prediction
    ):
        if name in (*outcome_columns, *models, "baseline"):
            raise InputError(
                f'A column of predictions cannot be "{name}": the outcome or a model has that name.'
            )
        models[name] = (
            _read_level_predictions if kind.fitter.prediction_type == "levels" else _read_scalar_predictions
        )(table, name, kind)
    if kind.settings.target.other_horizons:
        raise InputError("fitbrief validate tests one --horizon at a time. Run it once for each.")
    has_external_risks = given.coefficients or any(not (m.formula or m.is_rank_only) for m in models.values())
    if has_external_risks and kind.settings.target.horizon_chosen:
        raise InputError(
            "A risk is of the event by some time. Give the one that these are for with --horizon."
        )
    return models


def _read_numeric_column(table: Table, name: str, is_probability: bool) -> Floats:
    column, x = table.get_column(name), table[name]
    if column.kind != "number" or np.isnan(x).all():
        raise InputError(
            f'"{name}" does not hold numbers. If its labels are stray words, add --numeric "{name}".'
        )
    return x / 100 if is_probability and column.unit == "%" else x


def _read_level_predictions(table: Table, prefix: str, kind: Kind) -> ExternalModel:
    """Read class probabilities from the columns PREFIX_LEVEL, or for an ordinal outcome a score from the
    column `prefix`.
    """
    levels = kind.settings.target.levels
    names = [f"{prefix}_{level}" for level in levels]
    if all(name in table for name in names):
        probabilities = np.column_stack([_read_numeric_column(table, name, True) for name in names])
        totals = probabilities.sum(axis=1, keepdims=True)
        if (probabilities < 0).any() or (np.abs(totals - 1) > PROBABILITY_TOLERANCE * len(levels)).any():
            raise InputError(f'The chances in "{names[0]}" to "{names[-1]}" must add up to 1 in every row.')
        return ExternalModel(probabilities / totals, list(resolve_column_names(table, names)))
    if prefix not in table or kind.fitter.link_class.has_predictor_per_level:
        raise InputError(
            f"The outcome has {len(levels)} levels, so --prediction needs a column of chances for each, such as "
            f'"{next(name for name in names if name not in table)}". For one level against the rest, add --positive.'
        )
    # Pseudo-probabilities that preserve the score's order; only their ranks are used.
    x = _read_numeric_column(table, prefix, False)
    fractional_ranks = np.where(np.isnan(x), np.nan, np.unique_inverse(x).inverse_indices / len(x))
    probabilities = np.column_stack(
        [1 - fractional_ranks, np.zeros((len(x), len(levels) - 2)), fractional_ranks]
    )
    return ExternalModel(probabilities, [prefix], is_rank_only=True)


def _read_scalar_predictions(table: Table, name: str, kind: Kind) -> ExternalModel:
    """Return column `name` as a model, rank-only if it cannot be a risk; raise InputError for invalid means."""
    x = _read_numeric_column(table, name, kind.evaluator.calibration_scale == "risk")
    if kind.evaluator.calibration_scale == "risk":
        return ExternalModel(
            x, [name], is_rank_only=bool(np.nanmin(x) < 0 or np.nanmax(x) > 1 or not np.nansum(x % 1))
        )
    if kind.settings.target.trials and not 0 <= np.nanmin(x) <= np.nanmax(x) <= 1:
        raise InputError(
            f'With --trials a prediction is a probability from 0 to 1, but some of "{name}" are not.'
        )
    if kind.fitter.link_class.positive and np.nanmin(x) <= 0:
        raise InputError(f'A predicted count or dose is above zero, but some of "{name}" are not.')
    return ExternalModel(x, [name])


def make_column_spec(table: Table, name: str) -> ColumnSpec:
    """Return an untransformed spec of column `name`, with its levels or its rounded range in `table`."""
    column, x = table.get_column(name), table[name]
    if column.levels:
        return ColumnSpec(
            column.name, levels=column.levels, reference=column.levels[0], commonest=column.levels[0]
        )
    low, high = round_range(observed_values) if len(observed_values := x[~np.isnan(x)]) else (0, 0)
    return ColumnSpec(column.name, low=low, median=(low + high) / 2, high=high)


def _build_published_formula(study: Study, table: Table, kind: Kind) -> Formula:
    """Return the formula of the study's given coefficients. Each key is COLUMN, log(COLUMN) or COLUMN=LEVEL."""
    given, features, inputs = study.given, [], {}
    for key in given.coefficients:
        log_match = None if key in table else LOG_TERM_PATTERN.fullmatch(key)
        name, _, level = (
            (key, "", "") if key in table else (log_match[1] if log_match else key).partition("=")
        )
        column = table.get_column(name.strip())
        if bool(level) != bool(column.levels):
            raise InputError(
                f"In [given.coefficients], write a number's as \"{column.name}\", and a category's as "
                f'"{column.name}=LEVEL". "{column.name}" holds {column.kind}s.'
            )
        selected_levels = (column.levels[get_level_index(column, level.strip())],) if level else ()
        inputs[column.name] = make_column_spec(table, column.name)
        features.append(
            Feature(
                column.name,
                (BasisFunction(column.name, selected_levels, shape="log" if log_match else "line"),),
            )
        )
    return Formula(
        tuple(inputs.values()),
        tuple(features),
        given.intercept or 0.0,
        tuple(given.coefficients.values()),
        kind.fitter.link,
        _get_power(study, kind),
        cutpoints=_validate_cutpoints(given.cutpoints, kind),
    )


def _get_power(study: Study, kind: Kind) -> float:
    """Return the study's dose power, 1 by default; raise InputError if the link needs one and none is given."""
    if kind.fitter.link_class.takes_power and study.dose.power is None:
        raise InputError(
            "Say what the published sum stands for, with power under [dose]: 1 for the outcome itself, "
            "0.5 for its square root, or 0 for its natural logarithm."
        )
    return 1.0 if study.dose.power is None else study.dose.power


def _validate_cutpoints(cutpoints: tuple[float, ...], kind: Kind) -> tuple[float, ...]:
    """Return `cutpoints`, or raise InputError unless there is one per level after the first, in ascending order."""
    expected_count = len(kind.settings.target.levels[1:])
    if expected_count and kind.fitter.link_class.has_predictor_per_level:
        raise InputError(
            "One sum cannot give the chance of each class. Put those in a column each, such as "
            f'"chance_{kind.settings.target.levels[0]}", and validate them with --prediction chance.'
        )
    if len(cutpoints) != expected_count or sorted(cutpoints) != list(cutpoints):
        raise InputError(
            f"A published model of these grades needs {expected_count} cutpoints under [given], in rising order."
            if expected_count
            else "Only grades have cutpoints. Give an intercept instead."
        )
    return cutpoints
