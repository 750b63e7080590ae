"""The input of a procedure: a `TrainingSet`, and the `Fitter` that adapts it to a kind of outcome."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.encoder import Encoder
from fitbrief.analyses.core.frequencies import count_rows, sample_rows
from fitbrief.analyses.core.options import Settings, Target
from fitbrief.analyses.core.order_statistics import repeat_by_frequency
from fitbrief.analyses.core.records import Floats, Indices, count_distinct
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS, Split
from fitbrief.analyses.core.weighted import compute_weighting_effect, select_weights
from fitbrief.analyses.design.design_fit import apply_overrides, fit_design_spec, list_forced_terms
from fitbrief.analyses.design.design_spec import DesignSpec, OutOfFoldValues
from fitbrief.analyses.design.imputation_fit import fit_imputers
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.array_fitter import ArrayFitter, TrainingData
from fitbrief.analyses.procedures.information_criteria import CriterionPenalties, estimate_criterion_penalties
from fitbrief.analyses.procedures.models import FoldModel, FormulaModel, Model
from fitbrief.analyses.procedures.target_encoding import fit_target_encoding
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, RowLikelihood
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.screening import screen_by_correlation
lazy from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance

SCREENING_THRESHOLD = 5000  # with more candidate columns, each fit screens them first
SCREENED_COLUMN_COUNT = 2000  # columns kept: those most correlated with the outcome in the fit's rows


MAX_REPEATED_ROWS = 1_000_000  # for a final model whose algorithm takes no frequencies


class FitError(Exception):
    """A procedure has no reliable fit on these rows. `code` is the reason, and `message` an optional library
    message.
    """

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message or self.code


@dataclass
class TrainingSet:
    """Distinct training rows with their frequencies, and the cached design and folds that procedures share."""

    data: Dataset
    row_indices: Indices
    fitter: Fitter
    frequencies: Indices | None = None  # the number of copies of each row; by default, as in `data`
    # by the terms of a formula, the model fields that multiple imputation replaces
    pooled_fields: dict[Hashable, dict[str, Any]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.frequencies is None and self.data.frequencies is not None:
            self.frequencies = self.data.frequencies[self.row_indices].astype(np.intp)

    @property
    def row_count(self) -> int:
        """The number of rows, counting each by its frequency."""
        return count_rows(np.arange(len(self.row_indices)), self.frequencies)

    @property
    def settings(self) -> Settings:
        return self.fitter.settings

    @property
    def encoder(self) -> Encoder:
        return self.fitter.encoder

    @property
    def seed(self) -> int:
        return self.settings.analysis.seed

    @property
    def scoring_targets(self) -> list[RowLikelihood]:
        """The likelihoods that target encoding fits level effects to."""
        return self.fitter.make_scoring_targets(self)

    @cached_property
    def y(self) -> Floats:
        return self.data.y[self.row_indices]

    @cached_property
    def sample_weight(self) -> Floats | None:
        """Each row's frequency times its sampling weight; None if there are neither."""
        return self.data.get_sample_weight(self.row_indices, self.frequencies)

    @property
    def weighting_effect(self) -> float:
        """Kish's design effect of the sampling weights."""
        if self.data.has_frequencies:
            return 1.0
        return compute_weighting_effect(self.data.get_sample_weight(self.row_indices))

    @cached_property
    def copy_indices(self) -> Indices:
        """Each index into `row_indices`, repeated as often as a bootstrap drew its cluster or its single subject."""
        indices = np.arange(len(self.row_indices))
        if self.frequencies is None or self.data.frequencies is None:
            return repeat_by_frequency(indices, self.frequencies)
        if not self.data.has_clusters:
            return indices
        return indices.repeat(self.frequencies // self.data.frequencies[self.row_indices].astype(np.intp))

    @cached_property
    def null_residuals(self) -> Floats:
        """The outcome as numeric targets for screening and imputation, with shape (targets, training rows)."""
        frequencies = None if self.frequencies is None else self.frequencies.astype(float)
        return self.data.compute_null_residuals(self.row_indices, frequencies)

    def screen_columns(self, values: Floats, splits: Sequence[Split], keep_count: int) -> Indices:
        """Return the indices of about `keep_count` columns of `values` that correlate most with `null_residuals`.

        `values` has all rows of `data`. The result has one row for the training rows, then one for each of `splits`.
        """
        residuals, weights = np.zeros((len(self.null_residuals), len(self.data))), np.ones(len(self.data))
        residuals[:, self.row_indices] = self.null_residuals
        weights[self.row_indices] = 1 if self.sample_weight is None else self.sample_weight
        row_sets = [self.row_indices, *(self.row_indices[train_indices] for train_indices, _ in splits)]
        return np.hstack(
            [
                screen_by_correlation(
                    values, y, row_sets, keep_count // len(residuals), sample_weight=weights
                )
                for y in residuals
            ]
        )

    @cached_property
    def inner_splits(self) -> list[Split]:
        """The cross-validation splits for tuning, as indices into `row_indices`. A row's copies share a fold."""
        copies = self.copy_indices
        strata = self.encoder.get_fold_strata(self.y[copies])
        splits = self.data.make_inner_splits(self.row_indices[copies], strata, self.seed + 1)
        return splits if self.frequencies is None else _map_splits(splits, copies)

    @cached_property
    def is_full_data(self) -> bool:
        """Whether these are all the rows of `data`, rather than a fold or a bootstrap sample."""
        has_all_rows = np.array_equal(self.row_indices, self.data.row_indices)
        return has_all_rows and bool(np.all(self.frequencies == self.data.frequencies))

    def take_rows(self, indices: Indices) -> TrainingSet:
        """Return the training set of `indices` into `row_indices`, which learns its own design."""
        frequencies = None if self.frequencies is None else self.frequencies[indices]
        return TrainingSet(self.data, self.row_indices[indices], self.fitter, frequencies)

    def repeat_rows(self) -> TrainingSet:
        """Return one row per copy, with the same design, for algorithms that cannot take frequencies.

        Under frequency weights it is an even sample of at most MAX_FOLD_ROWS, or MAX_REPEATED_ROWS for the full data.
        """
        if self.frequencies is None:
            return self
        design_spec, scores = self.design_spec, self.out_of_fold_scores
        if self.data.has_frequencies:
            max_count = MAX_REPEATED_ROWS if self.is_full_data else MAX_FOLD_ROWS
            row_indices = sample_rows(self.row_indices, self.frequencies, max_count)
            repeated = TrainingSet(
                self.data.select_copies(row_indices), np.arange(len(row_indices)), self.fitter
            )
            repeated.is_full_data = self.is_full_data
            scores = {feature: values[row_indices] for feature, values in scores.items()}
        else:
            repeated = TrainingSet(self.data, self.row_indices[self.copy_indices], self.fitter)
        repeated.design_spec, repeated.out_of_fold_scores = design_spec, scores
        return repeated

    @property
    def screened_column_count(self) -> int | None:
        """The number of columns that screening keeps, or None if there are too few to need it."""
        return SCREENED_COLUMN_COUNT if len(self.data.names) > SCREENING_THRESHOLD else None

    @cached_property
    def design_spec(self) -> DesignSpec:
        """The design learned from these rows: screening, transformations, imputation and target encoding."""
        names = self.data.names
        if self.screened_column_count:
            # Keep the union of the columns selected on these rows and on each inner fold; tuning screens again
            # within it.
            selected_indices = np.unique(
                self.screen_columns(self.data.candidate_values, self.inner_splits, self.screened_column_count)
            )
            forced_names = [name for name in list_forced_terms(self.settings) if name in self.data.table]
            names = list(
                dict.fromkeys([*forced_names, *self.data.factors, *(names[j] for j in selected_indices)])
            )
        options = self.settings.predictors
        design_spec = apply_overrides(
            fit_design_spec(self.data, self.row_indices, names, self.settings, frequencies=self.frequencies),
            options,
        )
        imputers = fit_imputers(
            self.data, self.row_indices, design_spec.inputs, options.missing == "impute", self.frequencies
        )
        design_spec = self.fitter.revise_design(design_spec.with_imputers(imputers), self)
        design_spec, self.out_of_fold_scores = fit_target_encoding(design_spec, self)
        return design_spec

    @cached_property
    def out_of_fold_scores(self) -> OutOfFoldValues:
        """The training rows' cross-fitted target encodings."""
        return fit_target_encoding(self.design_spec, self)[1]

    def encode(self, design_spec: DesignSpec) -> Floats:
        """Return the design matrix of the training rows, with out-of-fold target encodings so that no outcome leaks."""
        return design_spec.encode(self.data.table, self.row_indices, self.out_of_fold_scores)

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.fitter.make_likelihood(self.y, self.sample_weight)

    @cached_property
    def X(self) -> Floats:
        """The design matrix of the training rows, rows x features."""
        return self.encode(self.design_spec)

    @cached_property
    def term_of_column(self) -> Indices:
        """The index in `design_spec.terms` of each column of `X`."""
        term_indices = {term: k for k, term in enumerate(self.design_spec.terms)}
        return np.array([term_indices[feature.term] for feature in self.design_spec.features], np.intp)

    @cached_property
    def criterion_penalties(self) -> CriterionPenalties:
        """Each term's design effect and additional AIC and BIC penalty."""
        subjects = self.data.groups[self.row_indices]
        has_sampling_weights = self.data.sample_weight is not None and not self.data.has_frequencies
        if not has_sampling_weights and count_distinct(subjects) == len(subjects):
            return CriterionPenalties.from_design_effects(
                np.ones(len(self.term_of_column)), self.term_of_column, 1
            )
        # Bootstrap copies of a subject count as distinct subjects.
        copies = self.copy_indices
        copy_numbers = np.arange(len(copies)) - copies.searchsorted(copies)
        return estimate_criterion_penalties(
            self.X if self.frequencies is None else self.X[copies],
            self.null_residuals[0, copies],
            subjects[copies] * (copy_numbers.max() + 1) + copy_numbers,
            self.term_of_column,
            self.data.get_sample_weight(self.row_indices[copies]),
            self.data.has_frequencies,
        )

    @cached_property
    def forced_term_indices(self) -> list[int]:
        """The indices in `design_spec.terms` of the terms that every model must include."""
        terms = self.design_spec.terms
        declared_indices = [terms.index(term) for term in list_forced_terms(self.settings) if term in terms]
        return list(dict.fromkeys([*declared_indices, *self.fitter.select_required_terms(self)]))

    @property
    def forced_column_indices(self) -> list[int]:
        """The indices of the columns of `X` that belong to forced terms."""
        return [int(j) for j in np.flatnonzero(np.isin(self.term_of_column, self.forced_term_indices))]

    def make_formula(self, intercept: ArrayLike, coef: Floats) -> Formula:
        """Return the formula with `intercept` and `coef` for the columns of `X`."""
        return self.fitter.make_formula(self.design_spec, intercept, coef, self.X, self.y, self.sample_weight)

    def get_training_data(self, indices: Indices) -> TrainingData:
        """Return the design matrix, outcome and weights of `indices` into `row_indices`."""
        return self.X[indices], self.y[indices], select_weights(self.sample_weight, indices)

    def make_fold_model(self, intercept: ArrayLike, coef: Floats, indices: Indices) -> FoldModel:
        """Return the model with `intercept` and `coef` for the columns of `X`, which were fitted to `indices`."""
        formula = self.fitter.make_formula(
            self.design_spec, intercept, coef, *self.get_training_data(indices)
        )
        return FoldModel(formula, self.out_of_fold_scores)


def _map_splits(splits: list[Split], new_indices: Indices) -> list[Split]:
    """Return `splits` with each index i replaced by `new_indices[i]`, sorted and without duplicates."""
    return [
        (np.flatnonzero(np.bincount(new_indices[train])), np.flatnonzero(np.bincount(new_indices[test])))
        for train, test in splits
    ]


Procedure = Callable[[TrainingSet], Model]
TrainingDataGetter = Callable[[], TrainingData]


def select_within_one_se(loss: Floats, standard_error: Floats, best_index: int) -> int:
    """Apply the one-standard-error rule: return the first index whose `loss` is within one SE of that at
    `best_index`.

    Models must be ordered from simplest to most complex.
    """
    return int(np.argmax(loss <= loss[best_index] + standard_error[best_index]))


@dataclass(frozen=True)
class Fitter(ArrayFitter):
    """Fits models for one kind of outcome. A kind consists of an encoder, a fitter and an evaluator."""

    def select_required_terms(self, training_set: TrainingSet) -> list[int]:
        """Return the indices of terms that affect predictions in a way that the likelihood does not measure."""
        return []

    def resolve_target(self, training_set: TrainingSet) -> Target:
        """Return the target settings, completed with any that must be estimated from the predictors."""
        return self.settings.target

    @abstractmethod
    def fit_null_model(self, training_set: TrainingSet) -> FormulaModel:
        """Fit the model without predictors."""
        ...

    @abstractmethod
    def fit_full_model(self, training_set: TrainingSet) -> FormulaModel:
        """Fit all candidate terms, without selection or penalty."""

    def revise_design(self, design_spec: DesignSpec, training_set: TrainingSet) -> DesignSpec:
        """Return `design_spec`, which was learned from the predictors alone, revised for the outcome."""
        return design_spec

    def adjust_predictions(self, model: Model, training_set: TrainingSet) -> Model:
        """Return the `model` of any procedure with the limits or recalibration that this kind's predictions need."""
        return model

    def make_scoring_targets(self, training_set: TrainingSet) -> list[RowLikelihood]:
        """Return the (target, loss) pairs for target encoding, on the scale on which the model's effects are
        additive.
        """
        is_binary = (
            not self.likelihood_class.is_least_squares and np.isin(training_set.null_residuals, (0, 1)).all()
        )
        return [
            (Binomial if is_binary else Gaussian)(y, sample_weight=training_set.sample_weight)
            for y in training_set.null_residuals
        ]

    @abstractmethod
    def fit_benchmark_model(self, training_set: TrainingSet) -> Model:
        """Fit untuned gradient boosting, the benchmark for what nonlinearity and interactions could add."""
        ...

    @abstractmethod
    def select_procedures(self, data: Dataset) -> tuple[dict[str, Procedure], dict[str, str]]:
        """Return the procedures to compare on `data` by name, and a reason code for each that is skipped."""
        ...

    def fit_comparators(
        self, fits: Mapping[str, list[Any]], data: Dataset, row_sets: list[Indices]
    ) -> dict[str, list[Any]]:
        """Return each of the `comparators` for each of `row_sets`, derived from the procedures' `fits` on
        those rows.
        """
        return {}

    def compute_coefficient_covariance(self, model: FormulaModel, data: Dataset) -> CoefficientCovariance:
        """Return the coefficient covariance of `model`, which was fitted to all of `data`; the pooled one if
        it has one.
        """
        if model.pooled:
            return model.pooled
        X = model.formula.without_exposure.encode(data.table)
        return self.refit_rows(model, X, TrainingSet(data, data.row_indices, self))

    def refit_rows(self, model: FormulaModel, X: Floats, training_set: TrainingSet) -> CoefficientCovariance:
        """Refit the terms of `model` to their design matrix `X` on `training_set`, under the study's design."""
        data = training_set.data
        return self.refit_unpenalised(
            model,
            X,
            training_set.y,
            data.groups[training_set.row_indices],
            training_set.sample_weight,
            data.survey,
        )
