"""The design matrix of an effect report: the exposure's columns, the compared values, and the imputed covariates."""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_fit import apply_overrides, fit_design_spec
from fitbrief.analyses.design.design_spec import NOT_RECORDED, DesignSpec
from fitbrief.analyses.model.effects import make_step_contrast, select_contrasts
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.multiple_imputation import MIN_ROWS_PER_COLUMN, draw_completed_rows
from fitbrief.analyses.procedures.training import Fitter
from fitbrief.analyses.solvers.linalg import find_independent_columns, standardise_columns
from fitbrief.data.errors import InputError
from fitbrief.data.numbers import format_number

# Between these limits, one imputation per percent of incomplete rows (White, Royston and Wood, 2011).
MIN_IMPUTATIONS, MAX_IMPUTATIONS = 20, 50
MIN_ROWS_PER_COEFFICIENT = 2
MIN_RESIDUAL_VARIANCE = 1e-8  # of an exposure column given the covariates, as a fraction of its variance


@dataclass(frozen=True)
class ExposureDesign:
    spec: DesignSpec  # of the exposure alone
    exposure: Floats  # rows x the exposure's columns
    covariate_sets: list[Floats]  # one per imputation
    settings: Floats  # the exposure's columns at each of `labels`
    labels: list[str]  # the reference first
    level_indices: Indices | None  # each row's index in `labels`; None for a continuous exposure


def encode_values(spec: DesignSpec, values: Floats) -> Floats:
    """Return the design rows of `spec`, which has one input, at its `values` (level indices for a factor)."""
    return spec.encode(spec.make_reference_table(len(values), {spec.inputs[0].name: values}))


def fit_columns_spec(data: Dataset, fitter: Fitter, names: list[str]) -> DesignSpec:
    """Return the design spec of the columns `names`, with the study's splines, knots, caps and interactions."""
    spec = fit_design_spec(data, data.row_indices, names, fitter.settings)
    return apply_overrides(spec, fitter.settings.predictors)


def make_exposure_design(data: Dataset, fitter: Fitter, name: str) -> ExposureDesign:
    """Encode the exposure `name` and the other columns of `data`. Raise InputError if the effect is not identified."""
    spec = fit_columns_spec(data, fitter, [name])
    column_spec, exposure = spec.inputs[0], spec.encode(data.table)
    if column_spec.levels:
        labels = sorted(column_spec.levels, key=lambda level: level != column_spec.reference)
        values = np.array([column_spec.levels.index(level) for level in labels], float)
        level_indices = np.argsort(values)[column_spec.get_level_indices(data.table)]
    else:
        formula = Formula.from_design(spec, 0, np.ones(len(spec.features)), fitter.link)
        step = fitter.settings.predictors.step.get(name)
        contrast = (
            make_step_contrast(column_spec, step)
            if step
            else select_contrasts(formula, data.table, [name], frequencies=data.frequencies)[0]
        )
        values, level_indices = np.array([contrast.start, contrast.end]), None
        labels = [format_number(float(f"{value:.10g}")) for value in values]
    covariate_sets = _impute_covariates(data, fitter, exposure, [n for n in data.names if n != name])
    coefficient_count = exposure.shape[1] + covariate_sets[0].shape[1] + 1
    if data.row_count < MIN_ROWS_PER_COEFFICIENT * coefficient_count:
        raise InputError(
            f"{data.row_count:,} rows are too few for {coefficient_count:,} coefficients. Give fewer --adjust columns."
        )
    if is_exposure_aliased(exposure, covariate_sets[0]):
        raise InputError(
            f'"{name}", or one of its levels, is determined by the --adjust columns, so its effect cannot be told from '
            "theirs. Remove the columns that define it. If it is constant within a centre or a subject, give that "
            "column as --group."
        )
    return ExposureDesign(spec, exposure, covariate_sets, encode_values(spec, values), labels, level_indices)


def is_exposure_aliased(exposure: Floats, covariates: Floats) -> bool:
    """Return whether some combination of the columns of `exposure` is a linear function of `covariates`."""
    Z, controls = standardise_columns(exposure)[0].T, standardise_columns(covariates)[0].T
    residuals = Z - controls @ np.linalg.lstsq(controls, Z)[0]
    return bool(np.linalg.eigvalsh(residuals.T @ residuals / len(Z))[0] < MIN_RESIDUAL_VARIANCE)


def _impute_covariates(data: Dataset, fitter: Fitter, exposure: Floats, names: list[str]) -> list[Floats]:
    """Return the design matrix of `names`: once if it is complete, else imputed given the exposure and the outcome.

    A missing category is imputed too, since a level for "not recorded" leaves confounding.
    """
    spec = fit_columns_spec(data, fitter, names)
    features = [
        f
        for f in spec.features
        if not any(
            part.levels == (NOT_RECORDED,) and np.isnan(data.table[part.input]).any() for part in f.parts
        )
    ]
    X = replace(spec, features=tuple(features)).encode(data.table)
    for column, feature in zip(X.T, features, strict=True):
        for part in feature.parts:
            column[np.isnan(data.table[part.input])] = np.nan
    if not (missing := np.isnan(X)).any():
        return [X]
    log_weights = [] if data.sample_weight is None else [np.log(data.sample_weight)]
    outcome_columns = fitter.encoder.make_imputation_covariates(data.y).T
    auxiliary = standardise_columns(np.column_stack([exposure, outcome_columns, *log_weights]))[0]
    joint = np.hstack([X, auxiliary[find_independent_columns(auxiliary @ auxiliary.T / len(X))[0]].T])
    observed_counts = (~missing).sum(axis=0)
    if observed_counts.min() < MIN_ROWS_PER_COLUMN * joint.shape[1]:
        raise InputError(
            f'"{features[observed_counts.argmin()].term}" has too few values to impute the rest. '
            "Remove it from --adjust, or add --missing drop."
        )
    count = int(np.clip(100 * missing.any(axis=1).mean(), MIN_IMPUTATIONS, MAX_IMPUTATIONS))
    draws = draw_completed_rows(joint, count, fitter.settings, data, data.row_indices)
    try:
        return [np.where(missing, completed[:, : X.shape[1]], X) for completed in draws]
    except np.linalg.LinAlgError:
        raise InputError(
            "The --adjust columns are collinear, so their missing values cannot be imputed. Remove the redundant "
            "ones, or add --missing drop."
        ) from None
