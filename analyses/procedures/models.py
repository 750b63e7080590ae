"""The output of a procedure: a fitted model."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Protocol, Self

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import ALL_ROWS, DesignSpec, OutOfFoldValues, RowSelector
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.solvers.points import NO_MISFIT, Misfit
from fitbrief.data.table import Table
lazy from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance


class Model(Protocol):
    """A fitted model that predicts from raw columns."""

    @property
    def terms(self) -> list[str]:
        """The names of the terms that the model uses."""

    def predict(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        """Return predictions on the outcome scale for `row_indices` of `table`: (n,), or probabilities (n, levels)."""


class RowSet(Protocol):
    """Rows that a model is fitted to. `TrainingSet` implements it."""

    def take_rows(self, indices: Indices) -> Self:
        """Return the subset at `indices`."""


@dataclass(frozen=True)
class FormulaModel[Rows: RowSet = Any]:
    """A model that is fully described by a `Formula`, and can be refitted to `Rows`."""

    formula: Formula
    _: KW_ONLY
    separated: bool = False  # fitted by Firth's method or with a weak ridge, because of separation
    pooled: CoefficientCovariance | None = None  # if fitted by multiple imputation
    misfit: Misfit = NO_MISFIT  # of a points score, from smoothing, rounding and omitted columns
    selects_terms: bool = False  # its procedure may omit candidate terms
    # it learned a curve, an interaction or a link that the study did not specify
    is_nonlinear: bool = False
    is_rescaled: bool = False  # its coefficients are a given formula's, times a calibration slope
    searches_shapes: ClassVar[bool] = False  # its procedure also selects curves and interactions
    # on a large table, its bootstrap samples refit other samples' formulas, and do not search
    reuses_searches: ClassVar[bool] = False
    # shrinkage biases the coefficients, so standard errors are not reported
    is_shrunk: ClassVar[bool] = False

    @property
    def terms(self) -> list[str]:
        return self.formula.terms

    def predict(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        return self.formula.predict_response(table, row_indices)

    @property
    def ridge_penalty(self) -> float:
        """The L2 part of the penalty on the mean loss, for standardised columns."""
        return 0.0

    def get_shared_design(self) -> DesignSpec | None:
        """Return the `design_spec` of the training set that this model was fitted to, if it is stored."""
        return None

    def refit(self, training_set: Rows, indices: Indices, procedure: Callable[[Rows], Model]) -> Model:
        """Return this model refitted on `indices` into its `training_set`, or raise FitError.

        By default `procedure`, which fitted this model, is rerun. Subclasses reuse their design and tuning.
        """
        return procedure(training_set.take_rows(indices))

    def make_bootstrap_procedure(
        self, procedure: Callable[[Rows], Model], fold_models: Sequence[Model]
    ) -> Callable[[Rows], Model]:
        """Return the variant of `procedure`, which fitted this model and the `fold_models`, for bootstrap samples."""
        return procedure


@dataclass(frozen=True)
class FoldModel(FormulaModel):
    """A formula from some rows of a training set, which predicts its other rows from out-of-fold target encodings."""

    out_of_fold_scores: OutOfFoldValues

    def predict(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        X = self.formula.encode(table, row_indices, self.out_of_fold_scores)
        return self.formula.link_function.predict_response(self.formula.compute_linear_predictors(X))


def require_formula_model(model: Model) -> FormulaModel:
    """Return `model`, which is the result of a procedure that always fits a formula."""
    if not isinstance(model, FormulaModel):
        raise TypeError(f"model must be a FormulaModel, got {type(model).__name__}")
    return model
