"""The dose procedure: select measurements and a power on inner folds, then merge factor levels."""

from collections.abc import Sequence
from copy import copy, replace
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.frequencies import sample_rows
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import (
    ALL_ROWS,
    BasisFunction,
    DesignSpec,
    Feature,
    OutOfFoldValues,
    RowSelector,
)
from fitbrief.analyses.kinds.dose import merging
from fitbrief.analyses.kinds.dose.merging import WALD_THRESHOLD, LevelGroups
from fitbrief.analyses.kinds.dose.solver import DoseFits, compute_dose_loss
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.links import from_power, to_power
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import FitError, TrainingSet
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.data.table import Table

POWERS = (0, 1, 0.5, 0.333, -1, 2, -0.5, -0.333, 0.667, 1.5, 0.75, -0.667, -0.75)  # simplest first
MAX_EXHAUSTIVE_MEASUREMENTS = 4  # measurements; with more, the search is greedy
GREEDY_CANDIDATES = 3  # evaluated at each step: those most correlated with the residuals
MAX_MEASUREMENTS = 8
MAX_SEARCH_ROWS = 5000

WeightedRows = tuple[Indices, Floats]  # indices into a training set, and their sample weights


@dataclass(frozen=True)
class DoseSearch:
    subsets: list[tuple[str, ...]]
    powers: Floats
    loss: Floats  # subsets x powers: the root mean loss on the inner folds' test rows
    exhaustive: bool


@dataclass(frozen=True)
class DoseModel(FormulaModel):
    extremes: tuple[float, float]  # of the training outcomes
    search: DoseSearch
    measurements: tuple[str, ...]
    blocks: dict[str, LevelGroups]
    unmerged: Formula
    held_out: OutOfFoldValues

    def predict(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        return _replace_out_of_domain(
            self.formula.predict(table, row_indices), self.formula.power, self.extremes
        )


def _replace_out_of_domain(predicted: Floats, power: ArrayLike, outcome_range: tuple[float, float]) -> Floats:
    """Replace non-finite or non-positive predictions by the training maximum if `power` < 0, otherwise the minimum."""
    fallback = np.where(np.asarray(power) < 0, outcome_range[1], outcome_range[0])
    return np.where(np.isfinite(predicted) & (predicted > 0), predicted, fallback)


def fit_dose_model(training_set: TrainingSet) -> DoseModel:
    """Fit a dosing formula: select measurements and a power, merge factor levels, then drop insignificant
    measurements.

    The smallest subset, and then the simplest power, whose inner-fold loss is within the `simplicity`
    option of the minimum is selected. Raises FitError if no fit converges.
    """
    options = training_set.settings.dose
    search = _search_subsets_and_powers(training_set)
    if not np.isfinite(search.loss).any():
        raise FitError("not_converged")
    near_best_mask = search.loss <= search.loss.min() * (1 + options.simplicity)
    candidate_subsets = [s for s in range(len(near_best_mask)) if near_best_mask[s].any()]
    subset = min(candidate_subsets, key=lambda s: (len(search.subsets[s]), search.loss[s].min()))
    power, names = float(search.powers[near_best_mask[subset].argmax()]), search.subsets[subset]

    # The fits' covariance takes weights as frequencies, so it is multiplied by Kish's design effect.
    design_effect = training_set.weighting_effect
    factors = [column_spec for column_spec in training_set.design_spec.inputs if column_spec.levels]
    if options.categories is not None:
        factors = [column_spec for column_spec in factors if column_spec.name in options.categories]
    level_groups = {
        column_spec.name: merging.make_initial_groups(training_set, column_spec) for column_spec in factors
    }
    formula, fits = _fit_formula(training_set, names, level_groups, power)
    unmerged = formula
    if options.categories is not None:
        level_groups = {
            column_spec.name: merging.make_specified_groups(column_spec, options.categories[column_spec.name])
            for column_spec in factors
        }
        formula, fits = _fit_formula(training_set, names, level_groups, power)
    else:
        while merged := merging.merge_closest_groups(
            training_set, level_groups, formula, design_effect * fits.covariance[0]
        ):
            level_groups = merged
            formula, fits = _fit_formula(training_set, names, level_groups, power)
    # Drop measurements that were only proxies for a factor, because each is costly to collect.
    retained_names, forced_names = (
        names,
        (*(options.measurements or ()), *training_set.settings.predictors.force),
    )
    while any(len(groups) > 1 for groups in level_groups.values()) and (
        redundant_name := _find_insignificant_measurement(
            retained_names, forced_names, formula, design_effect * fits.covariance[0]
        )
    ):
        retained_names = tuple(name for name in retained_names if name != redundant_name)
        formula, fits = _fit_formula(training_set, retained_names, level_groups, power)
    if not fits.converged[0]:
        raise FitError("not_converged")
    outcome_range = float(training_set.y.min()), float(training_set.y.max())
    held_out = merging.compute_held_out_indicators(training_set, level_groups)
    training_set.out_of_fold_scores |= held_out  # reused by later refits of these terms
    return DoseModel(
        formula,
        outcome_range,
        search,
        names,
        level_groups,
        unmerged,
        held_out,
        selects_terms=not training_set.settings.analysis.prespecified,
    )


def refit_dose_model(
    model: DoseModel, data: Dataset, row_indices: Indices, overdose_weight: float | None
) -> DoseModel:
    """Refit the coefficients of `model` on `row_indices` with `overdose_weight`; if None, by least squares on
    its power scale.
    """
    X, power = model.formula.encode(data.table, row_indices, model.held_out), model.formula.power
    y, sample_weight = data.y[row_indices], data.get_sample_weight(row_indices)
    if overdose_weight is None:
        fit = fit_model(X, Gaussian(to_power(y, power), sample_weight=sample_weight))
        intercept, coef = fit.intercept, fit.coefficients
    else:
        fits = DoseFits(X, y, power, overdose_weight, sample_weight)
        if not fits.converged[0]:
            raise FitError("not_converged")
        intercept, coef = fits.coefficients[0, 0], fits.coefficients[0, 1:]
    formula = replace(model.formula, intercept=float(intercept), coefficients=tuple(coef.tolist()))
    return replace(model, formula=formula)


def _search_subsets_and_powers(training_set: TrainingSet) -> DoseSearch:
    """Cross-validate every power for subsets of the numeric predictors: exhaustively if few, otherwise by
    forward selection.
    """
    options = training_set.settings.dose
    powers = np.array(POWERS if options.power is None else [options.power], float)
    factors = {f.term for f in training_set.design_spec.features if f.parts[0].levels or f.parts[0].score}
    column_index = {
        f.term: j for j, f in enumerate(training_set.design_spec.features) if f.term not in factors
    }
    forced = tuple(name for name in training_set.settings.predictors.force if name in column_index)
    optional_names = [name for name in column_index if name not in forced]
    folds = [
        (_sample_rows(training_set, train_indices, MAX_SEARCH_ROWS), _sample_rows(training_set, test_indices))
        for train_indices, test_indices in training_set.inner_splits
    ]
    loss_by_subset: dict[tuple[str, ...], Floats] = {}

    def evaluate_subset(names: tuple[str, ...]) -> float:
        X = training_set.X[:, [column_index[name] for name in names]]
        loss_by_subset[names] = _compute_cv_loss(X, training_set.y, folds, powers, options.weight)
        return float(loss_by_subset[names].min())

    exhaustive = options.measurements is not None or len(optional_names) <= MAX_EXHAUSTIVE_MEASUREMENTS
    if options.measurements is not None:
        evaluate_subset(tuple(name for name in options.measurements if name in column_index))
    elif exhaustive:
        for size in range(len(optional_names) + 1):
            for names in combinations(optional_names, size):
                evaluate_subset(forced + names)
    else:
        chosen, loss = forced, evaluate_subset(forced)
        while optional_names and len(chosen) < MAX_MEASUREMENTS:
            candidates = _screen_candidates(
                training_set,
                [column_index[name] for name in chosen],
                {n: column_index[n] for n in optional_names},
            )
            best, name = min((evaluate_subset((*chosen, name)), name) for name in candidates)
            if best * (1 + options.simplicity / 4) >= loss:
                break
            chosen, loss = (*chosen, name), best
            optional_names.remove(name)
    return DoseSearch(list(loss_by_subset), powers, np.array(list(loss_by_subset.values())), exhaustive)


def _screen_candidates(
    training_set: TrainingSet, selected_columns: list[int], candidate_columns: dict[str, int]
) -> list[str]:
    """Return the GREEDY_CANDIDATES names with the largest partial correlation with log y, given `selected_columns`."""
    row_scales = training_set.likelihood.scale_rows(np.ones(len(training_set.y)))[:, None]
    basis = np.linalg.qr(np.hstack([row_scales, row_scales * training_set.X[:, selected_columns]]))[0]
    residuals = np.column_stack([np.log(training_set.y), training_set.X[:, list(candidate_columns.values())]])
    residuals *= row_scales
    residuals -= basis @ (basis.T @ residuals)
    scores = np.abs(residuals[:, 0] @ residuals[:, 1:]) / (np.linalg.norm(residuals[:, 1:], axis=0) + 1e-300)
    names = list(candidate_columns)
    return [names[j] for j in np.argsort(-scores, kind="stable")[:GREEDY_CANDIDATES]]


def _sample_rows(training_set: TrainingSet, indices: Indices, max_count: int | None = None) -> WeightedRows:
    """Return `indices` with their weights; if there are over `max_count`, an even sample of their copies."""
    frequencies = None if training_set.frequencies is None else training_set.frequencies[indices]
    if max_count and len(indices) > max_count:
        indices, frequencies = np.unique_counts(sample_rows(indices, frequencies, max_count))
    sample_weight = training_set.data.get_sample_weight(training_set.row_indices[indices], frequencies)
    return indices, np.ones(len(indices)) if sample_weight is None else sample_weight


def _compute_cv_loss(
    X: Floats,
    y: Floats,
    folds: list[tuple[WeightedRows, WeightedRows]],
    powers: Floats,
    overdose_weight: float,
) -> Floats:
    """Return the root mean dose loss on the test rows of `folds` for each of `powers`; inf if any fit did not
    converge.
    """
    total = np.zeros(len(powers))
    for (train_indices, train_weights), (test_indices, test_weights) in folds:
        fits = DoseFits(X[train_indices], y[train_indices], powers, overdose_weight, train_weights)
        eta = fits.coefficients[:, :1] + fits.coefficients[:, 1:] @ X[test_indices].T
        predicted = np.array([from_power(e, p) for e, p in zip(eta, powers.tolist(), strict=True)])
        predicted = _replace_out_of_domain(
            predicted, powers[:, None], (y[train_indices].min(), y[train_indices].max())
        )
        total += np.where(
            fits.converged,
            compute_dose_loss(y[test_indices], predicted, overdose_weight) @ test_weights,
            np.inf,
        )
    total_weight = sum(test_weights.sum() for _, (_, test_weights) in folds)
    return np.sqrt(total / total_weight)


def _fit_formula(
    training_set: TrainingSet, names: Sequence[str], level_groups: dict[str, LevelGroups], power: float
) -> tuple[Formula, DoseFits]:
    """Fit the dosing formula with the measurements `names`, indicators of `level_groups` and a fixed `power`."""
    features = [Feature(name, (BasisFunction(name),)) for name in names]
    for name, groups in level_groups.items():
        reference = training_set.design_spec.get_column_spec(name).reference
        features += [
            Feature(name, (BasisFunction(name, group),)) for group in groups if reference not in group
        ]
    used_specs = map(training_set.design_spec.get_column_spec, dict.fromkeys(f.term for f in features))
    inputs, held_out = (
        tuple(replace(i, scores=()) for i in used_specs),
        merging.compute_held_out_indicators(training_set, level_groups),
    )
    X = DesignSpec(inputs, tuple(features)).encode(
        training_set.data.table, training_set.row_indices, held_out
    )
    fits = DoseFits(X, training_set.y, power, training_set.settings.dose.weight, training_set.sample_weight)
    intercept, *coef = fits.coefficients[0].tolist()
    return Formula(inputs, tuple(features), intercept, tuple(coef), "power", power), fits


def _find_insignificant_measurement(
    names: Sequence[str], forced_names: Sequence[str], formula: Formula, covariance: Floats
) -> str | None:
    """Return the unforced measurement with the smallest Wald statistic, or None if all are significant at 5%."""
    variances = np.maximum(covariance.diagonal()[1:], 1e-300)
    wald_statistics = zip(
        np.square(formula.coefficients) / variances, (f.term for f in formula.features), strict=True
    )
    min_statistic, name = min(
        ((z, term) for z, term in wald_statistics if term in names and term not in forced_names),
        default=(np.inf, None),
    )
    return name if min_statistic < WALD_THRESHOLD else None


def fit_prespecified_dose_model(training_set: TrainingSet) -> DoseModel:
    """Fit the dosing formula with every predictor, no merged levels, and the study's power (by default 0, the
    logarithm).
    """
    options, inputs = training_set.settings.dose, training_set.design_spec.inputs
    overrides: dict[str, Any] = {
        "measurements": tuple(column_spec.name for column_spec in inputs if not column_spec.levels),
        "categories": {column_spec.name: () for column_spec in inputs if column_spec.levels},
        "power": options.power or 0.0,
    }
    prespecified_set = copy(training_set)  # a shallow copy keeps the cached design
    prespecified_set.fitter = training_set.fitter.with_settings(
        replace(training_set.settings, dose=replace(options, **overrides))
    )
    return fit_dose_model(prespecified_set)
