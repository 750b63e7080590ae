"""The formula models as scikit-learn estimators. Each runs the same procedure as a report."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.core.splits import FOLD_COUNT
from fitbrief.analyses.kinds.dose.procedure import fit_dose_model
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures import selection
from fitbrief.analyses.procedures.additive import fit_additive_model
from fitbrief.analyses.procedures.training import FitError, Procedure, TrainingSet
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.data.table import Column, Table

__all__ = ["CurvedClassifier", "CurvedRegressor", "DoseRegressor", "SubsetClassifier", "SubsetRegressor"]

Columns = Sequence[int | str]
LogTransform = Literal["auto", "none", "log"]
VALIDATION_OPTIONS = {"dtype": np.float64, "order": "F", "ensure_all_finite": "allow-nan"}


class _ProcedureEstimator(BaseEstimator):  # type: ignore[misc]
    categorical: Columns
    logs: LogTransform
    random_state: int

    def _get_procedure(self) -> Procedure:
        raise NotImplementedError

    def _get_settings(self) -> dict[str, Any]:
        """Return the subclass's study settings, as nested tables."""
        raise NotImplementedError

    def _encode_outcome(self, y: NDArray[Any]) -> Floats:
        """Validate `y`, and return it as floats."""
        return y.astype(float)

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Run the procedure on `X` and `y`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric predictors. NaN is a missing value.
        y : array-like of shape (n_samples,)
            The outcome.
        groups : array-like of shape (n_samples,), optional
            Rows with the same value stay in one fold of the cross-validation that tunes the model.

        Returns
        -------
        self
        """
        procedure, settings = self._get_procedure(), self._validate_settings()
        values, outcome = validate_data(self, X, y, ensure_min_samples=FOLD_COUNT, **VALIDATION_OPTIONS)
        check_consistent_length(values, groups)
        group_labels = np.arange(len(values)) if groups is None else column_or_1d(groups)
        self._column_names = list(
            getattr(self, "feature_names_in_", [f"x{j}" for j in range(values.shape[1])])
        )
        self._factor_indices = {self._get_column_index(column) for column in self.categorical}
        data = Dataset(
            self._make_table(values),
            self._encode_outcome(outcome),
            np.unique(group_labels, return_inverse=True)[1],
        )
        if data.groups.max() + 1 < FOLD_COUNT:
            raise InputError(f"Give at least {FOLD_COUNT} groups, one for each fold.")
        try:
            model: Any = procedure(TrainingSet(data, data.row_indices, make_kind(settings).fitter))
        except FitError as error:
            raise InputError(f"No model could be fitted: {str(error).replace('_', ' ')}.") from None
        self.model_, self.formula_, self.terms_ = model, model.formula, model.terms
        self.support_ = np.isin(
            self._column_names, [column_spec.name for column_spec in self.formula_.inputs]
        )
        return self

    def _validate_settings(self) -> Settings:
        """Return the parameters as Settings. Raise InputError, naming the parameter, if one is invalid."""
        tables = self._get_settings()
        tables["analysis"] = tables.get("analysis", {}) | {"seed": self.random_state}
        try:
            return Settings.model_validate(tables | {"predictors": {"transform": self.logs}})
        except ValidationError as error:
            first_error = error.errors()[0]
            name = {"seed": "random_state", "transform": "logs"}.get(
                str(first_error["loc"][-1]), first_error["loc"][-1]
            )
            raise InputError(f"{name}: {first_error['msg']}, not {first_error['input']!r}.") from None

    def _get_column_index(self, column: int | str) -> int:
        if column in self._column_names:
            return self._column_names.index(column)
        if isinstance(column, str) or not 0 <= column < len(self._column_names):
            raise make_unknown_name_error("column", str(column), self._column_names)
        return int(column)

    def _make_table(self, values: Floats) -> Table:
        """Wrap `values` in a Table, with the `categorical` columns encoded as level indices."""
        columns = [Column(name) for name in self._column_names]
        values = values.copy("F") if self._factor_indices else values
        for j in self._factor_indices:
            observed_mask = ~np.isnan(values[:, j])
            codes, values[observed_mask, j] = np.unique(values[observed_mask, j], return_inverse=True)
            columns[j] = Column(self._column_names[j], "label", tuple(f"{code:.15g}" for code in codes))
        return Table(values, tuple(columns))

    def _predict(self, X: ArrayLike) -> Floats:
        """Return the model's predictions for `X` on the response scale; raise InputError for an unseen level."""
        check_is_fitted(self, "model_")
        table = self._make_table(validate_data(self, X, reset=False, **VALIDATION_OPTIONS))
        for column_spec in self.formula_.inputs:
            if column_spec.levels and (column_spec.get_level_indices(table) == -2).any():
                raise InputError(f'"{column_spec.name}" has a level that was not seen in fitting.')
        return np.asarray(self.model_.predict(table))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class _Regressor(RegressorMixin, _ProcedureEstimator):  # type: ignore[misc]
    def predict(self, X: ArrayLike) -> Floats:
        return self._predict(X)


class _Classifier(ClassifierMixin, _ProcedureEstimator):  # type: ignore[misc]
    def _encode_outcome(self, y: NDArray[Any]) -> Floats:
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise InputError("Only binary classification is supported. For more, use OneVsRestClassifier.")
        self.classes_, events = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("The outcome has one class, and a classifier needs two.")
        return events.astype(float)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the class probabilities as a rows x 2 array, in the order of `classes_`."""
        risk = self._predict(X)
        return np.column_stack([1 - risk, risk])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the more probable of `classes_` for each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class _SubsetEstimator(_ProcedureEstimator):
    _kind: str
    _methods: tuple[str, ...]

    def __init__(
        self,
        method: Literal["forward", "backward", "best_subset"] = "forward",
        *,
        stop: Literal["auto", "aic", "bic", "cv"] = "auto",
        one_se: bool = False,
        max_terms: int | None = None,
        categorical: Columns = (),
        logs: LogTransform = "auto",
        random_state: int = 0,
    ) -> None:
        self.method, self.stop, self.one_se, self.max_terms = method, stop, one_se, max_terms
        self.categorical, self.logs, self.random_state = categorical, logs, random_state

    def _get_procedure(self) -> Procedure:
        if self.method not in self._methods:
            raise make_unknown_name_error(f"{self._kind} method", str(self.method), self._methods)
        procedure: Procedure = getattr(selection, f"select_{self.method}")
        return procedure

    def _get_settings(self) -> dict[str, Any]:
        analysis = {"stop": self.stop, "one_se": self.one_se, "max_terms": self.max_terms}
        return {"kind": self._kind, "analysis": analysis}


class SubsetRegressor(_Regressor, _SubsetEstimator):
    """Least squares on the columns chosen by forward, backward or best-subset selection.

    Parameters
    ----------
    method : {"forward", "backward", "best_subset"}
        The search.
    stop : {"auto", "aic", "bic", "cv"}
        The criterion that chooses the number of terms.
    one_se : bool
        Whether to apply the one-standard-error rule in cross-validation.
    max_terms : int, optional
        The maximum number of terms in forward selection.
    categorical : sequence of int or str
        The indices or names of the columns that are factors.
    logs : {"auto", "none", "log"}
        Log transformation of predictors. "auto" transforms the skewed ones.
    random_state : int
        The seed of the folds.
    """

    _kind, _methods = "regression", ("forward", "backward", "best_subset")


class SubsetClassifier(_Classifier, _SubsetEstimator):
    """Binary logistic regression on the columns chosen by forward or backward selection.

    Parameters
    ----------
    method : {"forward", "backward"}
        The search.
    stop, one_se, max_terms, categorical, logs, random_state
        As in `SubsetRegressor`.
    """

    _kind, _methods = "classification", ("forward", "backward")


class _CurvedEstimator(_ProcedureEstimator):
    _kind: str

    def __init__(
        self, *, categorical: Columns = (), logs: LogTransform = "auto", random_state: int = 0
    ) -> None:
        self.categorical, self.logs, self.random_state = categorical, logs, random_state

    def _get_procedure(self) -> Procedure:
        return fit_additive_model

    def _get_settings(self) -> dict[str, Any]:
        return {"kind": self._kind}


class CurvedRegressor(_Regressor, _CurvedEstimator):
    """An additive regression that selects nonlinear terms, interactions, and an additive or multiplicative scale.

    Parameters
    ----------
    categorical, logs, random_state
        As in `SubsetRegressor`.
    """

    _kind = "regression"


class CurvedClassifier(_Classifier, _CurvedEstimator):
    """An additive binary logistic regression that selects nonlinear terms and interactions.

    Parameters
    ----------
    categorical, logs, random_state
        As in `SubsetRegressor`.
    """

    _kind = "classification"


class DoseRegressor(_Regressor):
    """A simple formula for a positive outcome, fitted under an asymmetric relative loss.

    Parameters
    ----------
    overdose_weight : float
        The loss of an overdose, relative to an underdose of the same size.
    power : float, optional
        The outcome's Box-Cox power, where 0 is the log. By default it is chosen from the data.
    simplicity : float
        The study's `dose.simplicity`: the relative increase in loss that is accepted for a simpler formula.
    categorical, logs, random_state
        As in `SubsetRegressor`.
    """

    def __init__(
        self,
        overdose_weight: float = 3.0,
        *,
        power: float | None = None,
        simplicity: float = 0.05,
        categorical: Columns = (),
        logs: LogTransform = "auto",
        random_state: int = 0,
    ) -> None:
        self.overdose_weight, self.power, self.simplicity = overdose_weight, power, simplicity
        self.categorical, self.logs, self.random_state = categorical, logs, random_state

    def _get_procedure(self) -> Procedure:
        return fit_dose_model

    def _get_settings(self) -> dict[str, Any]:
        options = {
            "overdose_weight": self.overdose_weight,
            "power": self.power,
            "simplicity": self.simplicity,
        }
        return {"kind": "dose", "dose": options}

    def _encode_outcome(self, y: NDArray[Any]) -> Floats:
        outcome = super()._encode_outcome(y)
        if (outcome <= 0).any():
            raise InputError("A dose's outcome must be above zero in every row.")
        return outcome

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
