"""Refitting an unpenalised formula's coefficients by multiple imputation."""

from collections.abc import Iterator
from copy import replace
from itertools import islice

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Floats, Indices, count_distinct
from fitbrief.analyses.design.multivariate_normal import estimate_iteration_cost, generate_imputations
from fitbrief.analyses.design.two_level_normal import generate_two_level_imputations
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.inference.rubin import pool_estimates
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.smcfcs import generate_compatible_imputations
from fitbrief.analyses.procedures.training import Procedure, TrainingSet
from fitbrief.analyses.solvers.likelihoods.counts import Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.linalg import find_independent_columns, standardise_columns

MIN_IMPUTATIONS, MAX_IMPUTATIONS = 5, 50  # for the full data, whose fit gives the intervals
MAX_FOLD_IMPUTATIONS = 4  # a fold needs only point estimates
BURN_IN_STEPS, THINNING_STEPS = 15, 3  # steps of the sampler
COST_BUDGET = 3e8  # for the full data, in the units of the sampler's cost estimate
MAX_FEATURES, MAX_AUXILIARY_VARIABLES = 150, 20
# observed rows; with fewer, a column's regression on the others is too unstable to sample
MIN_ROWS_PER_COLUMN = 2
MAX_STACKED_ROWS = 10_000  # enough to estimate a baseline hazard or cutpoints
MAX_COST_PER_ROW = 20_000  # about 20 missing values


def fit_with_multiple_imputation(training_set: TrainingSet, procedure: Procedure) -> Model:
    """Run `procedure`, then re-estimate its coefficients by multiple imputation and Rubin's rules.

    The terms remain those selected on singly imputed data. The model is returned unchanged if it is shrunk, has no
    formula or no missing values, or if imputation is infeasible.
    """
    model = procedure(training_set)
    if not isinstance(model, FormulaModel) or model.is_shrunk:
        return model
    # Cached, because several procedures often select the same terms.
    cache = training_set.pooled_fields
    key = model.formula.features, model.formula.power, model.separated
    if key not in cache:
        cache[key] = _refit_pooled(training_set.repeat_rows(), model)
    return replace(model, **cache[key]) if cache[key] else model


def _compute_missing_mask(formula: Formula, training_set: TrainingSet) -> np.ndarray | None:
    """Return the (rows, features) mask of features that depend on a missing value, or None if there are none."""
    if not (
        missing_by_input := formula.find_missing_values(training_set.data.table, training_set.row_indices)
    ):
        return None
    missing = np.zeros((len(formula.features), len(training_set.row_indices)), bool)
    for feature_mask, feature in zip(missing, formula.features, strict=True):
        for basis_function in feature.parts:
            feature_mask |= missing_by_input.get(basis_function.input, False)
    return missing.T


def _find_redundant_columns(complete_cases: Floats) -> np.ndarray:
    """Return the mask of columns, such as totals, that earlier columns determine in `complete_cases`.

    Only the errors of single imputation had made them linearly independent.
    """
    is_redundant = np.zeros(complete_cases.shape[1], bool)
    if len(complete_cases) > MIN_ROWS_PER_COLUMN * complete_cases.shape[1]:
        Z = standardise_columns(complete_cases)[0]
        is_redundant[:] = Z.any(axis=1)
        is_redundant[find_independent_columns(Z @ Z.T / len(complete_cases))[0]] = False
    return is_redundant


def _refit_pooled(training_set: TrainingSet, model: FormulaModel) -> dict[str, object]:
    """Return the fields of `model` to replace with pooled ones; empty if imputation is unnecessary or infeasible."""
    formula, fitter, y = model.formula.without_exposure, training_set.fitter, training_set.y
    feature_count = len(formula.features)
    if feature_count > MAX_FEATURES or (missing := _compute_missing_mask(formula, training_set)) is None:
        return {}
    X = np.where(missing, np.nan, training_set.encode(formula))
    if (redundant := _find_redundant_columns(X[~missing.any(axis=1)])).any():
        reduced_formula = formula.with_coefficients(
            formula.intercepts, formula.coefficient_matrix * ~redundant[:, None]
        ).with_design(formula)
        return _refit_pooled(training_set, replace(model, formula=reduced_formula))
    covariates, weights = training_set.encoder.make_imputation_covariates(y), training_set.sample_weight
    if weights is not None:  # imputation must condition on the sampling design (Reiter and others, 2006)
        covariates = np.vstack([covariates, np.log(weights)])
    outcome = standardise_columns(covariates.T)[0]
    outcome = outcome[find_independent_columns(outcome @ outcome.T / len(y))[0]]
    spare_column_count = (
        int((~missing).sum(axis=0).min()) // MIN_ROWS_PER_COLUMN - feature_count - len(outcome)
    )
    auxiliary_variables = list(
        _select_auxiliary_variables(
            formula, training_set, missing, min(spare_column_count, MAX_AUXILIARY_VARIABLES)
        )
    )
    joint = np.column_stack([X, *auxiliary_variables, *outcome])
    cost = estimate_iteration_cost(np.isnan(joint))
    if spare_column_count < 0 or cost > MAX_COST_PER_ROW * len(X):
        return {}
    imputation_count = int(np.clip(COST_BUDGET / cost / THINNING_STEPS, MIN_IMPUTATIONS, MAX_IMPUTATIONS))
    imputation_count = (
        imputation_count
        if training_set.is_full_data
        else max(imputation_count * MAX_FOLD_IMPUTATIONS // MAX_IMPUTATIONS, 1)
    )

    fits, stacked = [], list[Floats]()
    try:
        for completed, fit in islice(
            _generate_imputations(
                training_set, model, joint, feature_count + len(auxiliary_variables), imputation_count
            ),
            imputation_count,
        ):
            fits.append(fit)
            if len(stacked) < MAX_FOLD_IMPUTATIONS and len(stacked) * len(X) < MAX_STACKED_ROWS:
                stacked.append(completed)
    except np.linalg.LinAlgError:
        return {}
    if not all(fit.converged for fit in fits):
        return {}
    estimate, covariance, between = pool_estimates([f.estimate for f in fits], [f.covariance for f in fits])
    pooled_covariance = replace(fits[0], estimate=estimate, covariance=covariance, between_imputation=between)
    # Estimate a baseline hazard or cutpoints on stacked imputations, which preserve the columns' variance.
    pooled_formula = fitter.with_estimate(
        formula,
        estimate,
        np.vstack(stacked),
        np.concatenate([y] * len(stacked)),
        None if weights is None else np.tile(weights, len(stacked)),
    )
    return (
        {
            "formula": replace(pooled_formula, random_effects=formula.random_effects),
            "pooled": pooled_covariance,
        }
        if len(pooled_formula.without_exposure.features) == feature_count
        else {}
    )


def draw_completed_rows(
    joint: Floats, imputation_count: int, settings: Settings, data: Dataset, row_indices: Indices
) -> Iterator[Floats]:
    """Return `imputation_count` completed copies of `joint`, whose rows are `row_indices` of `data`.

    For a mixed model, the imputation model has a level for the finest grouping factor with several rows a cluster.
    """
    schedule = imputation_count, BURN_IN_STEPS, THINNING_STEPS, settings.analysis.seed
    partitions = (
        factor.get_cluster_indices(data.role_table, row_indices)
        for factor in settings.random_factors
        if data.role_table
    )
    replicated = [
        clusters for clusters in partitions if count_distinct(clusters) + joint.shape[1] < len(joint)
    ]
    if not replicated:
        return generate_imputations(joint, *schedule)
    return generate_two_level_imputations(joint, max(replicated, key=count_distinct), *schedule)


def _generate_imputations(
    training_set: TrainingSet, model: FormulaModel, joint: Floats, predictor_count: int, imputation_count: int
) -> Iterator[tuple[Floats, CoefficientCovariance]]:
    """Yield (completed design matrix, its fit). `joint` holds `predictor_count` predictor columns, then the
    outcome's.
    """
    fitter, seed, feature_count = (
        training_set.fitter,
        training_set.settings.analysis.seed,
        len(model.formula.without_exposure.features),
    )
    incomplete = joint[:, :feature_count]

    def fit_completed(X: Floats) -> CoefficientCovariance:
        return fitter.refit_rows(model, X, training_set)

    draws = draw_completed_rows(
        joint, imputation_count, training_set.settings, training_set.data, training_set.row_indices
    )
    likelihood = training_set.likelihood
    # A mixed model's likelihood is no sum over rows.
    if isinstance(likelihood, Cox | Poisson) and not training_set.settings.random_factors:
        yield from generate_compatible_imputations(
            joint[:, :predictor_count],
            next(draws)[:, :predictor_count],
            feature_count,
            likelihood,
            fit_completed,
            seed + 1,
        )
    for completed in draws:
        X = np.where(np.isnan(incomplete), completed[:, :feature_count], incomplete)
        yield X, fit_completed(X)


def _select_auxiliary_variables(
    formula: Formula, training_set: TrainingSet, missing: np.ndarray, max_count: int
) -> Iterator[Floats]:
    """Yield at most `max_count` columns outside `formula` that best predict its missing inputs."""
    model_inputs = {column_spec.name for column_spec in formula.inputs}
    incomplete_inputs = {
        p.input
        for f, feature_mask in zip(formula.features, missing.T, strict=True)
        if feature_mask.any()
        for p in f.parts
    }
    imputers = [
        column_spec.fill
        for column_spec in formula.inputs
        if column_spec.fill and column_spec.name in incomplete_inputs
    ]
    ranked = sorted(
        ((k, auxiliary) for imputer in imputers for k, auxiliary in enumerate(imputer.auxiliaries)),
        key=lambda pair: pair[0],
    )
    min_observed_count = MIN_ROWS_PER_COLUMN * (
        len(formula.features) + len(training_set.null_residuals) + max_count
    )
    for auxiliary in list(
        dict.fromkeys(auxiliary for _, auxiliary in ranked if auxiliary.name not in model_inputs)
    )[: max(max_count, 0)]:
        x = auxiliary.read_standardised(training_set.data.table, training_set.row_indices)
        if np.count_nonzero(~np.isnan(x)) >= min(min_observed_count, len(x) // 2):
            yield x
