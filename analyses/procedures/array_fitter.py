"""The part of a `Fitter` that works on arrays, and needs no training set."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.encoder import Encoder
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.design.design_spec import DesignSpec, RowSelector
from fitbrief.analyses.inference.coefficient_inference import estimate_coefficient_covariance
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.importance import rank_terms
from fitbrief.analyses.model.links import LINKS, Link, LinkName
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.path import SelectionPath
from fitbrief.data.table import Table
lazy from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance

TrainingData = tuple[Floats, Floats, Floats | None]  # design matrix, outcome and sample weights


@dataclass(frozen=True)
class ArrayFitter(ABC):
    """The likelihood, formula and loss of one kind of outcome, given a design matrix and an encoded outcome."""

    encoder: Encoder

    prediction_type: ClassVar[Literal["number", "risk", "risk_by_horizon", "levels", "relative_odds"]]
    link: ClassVar[LinkName]
    # names of formulas that are reported but never recommended
    comparators: ClassVar[tuple[str, ...]] = ()
    likelihood_class: ClassVar[type[Likelihood]]

    def make_likelihood(self, y: Floats, sample_weight: Floats | None = None) -> Likelihood:
        """Return the likelihood of the encoded outcome `y`, which the solvers take."""
        return self.likelihood_class(y, sample_weight=sample_weight)

    @property
    def settings(self) -> Settings:
        return self.encoder.settings

    def with_predictors(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied to the predictor settings."""
        return self.with_settings(self.settings.with_predictors(**changes))

    def with_settings(self, settings: Settings) -> Self:
        return cast(Self, replace(self, encoder=replace(self.encoder, settings=settings)))

    @property
    def link_class(self) -> type[Link]:
        return LINKS[self.link]

    def make_formula(
        self,
        design_spec: DesignSpec,
        intercept: ArrayLike,
        coef: Floats,
        X: Floats,
        y: Floats,
        sample_weight: Floats | None = None,
    ) -> Formula:
        """Return the formula for `intercept` and `coef`, fitted to `y` on the design matrix `X` of `design_spec`."""
        return Formula.from_coefficients(intercept, coef, self.link).with_design(design_spec)

    @abstractmethod
    def predict_by_size(
        self,
        path: SelectionPath,
        size_count: int,
        X: Floats,
        y: Floats,
        get_training_data: Callable[[], TrainingData],
    ) -> Floats:
        """Return the predictions for the test rows (`X`, `y`) of the first `size_count` models on `path`, one
        per entry of axis 0.

        `get_training_data` returns the design matrix, outcome and weights that `path` was fitted to.
        """

    def fit_estimator(
        self, estimator: Any, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> None:
        """Fit the scikit-learn `estimator` in place to the design matrix `X` and the encoded outcome `y`."""
        estimator.fit(X, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))

    def predict_estimator(self, estimator: Any, X: Floats, table: Table, row_indices: RowSelector) -> Floats:
        """Return the fitted `estimator`'s predictions for `X`, the design matrix of `row_indices` of `table`."""
        predicted = (
            estimator.predict(X) if self.prediction_type == "number" else estimator.predict_proba(X)[:, 1]
        )
        return np.asarray(predicted, float).reshape(len(X))

    def rank_terms(self, formula: Formula, X: Floats) -> list[str]:
        """Return the terms of `formula` by descending importance on the design matrix `X`."""
        return rank_terms(formula, X)

    def refit_unpenalised(
        self,
        model: FormulaModel,
        X: Floats,
        y: Floats,
        groups: Indices,
        sample_weight: Floats | None = None,
        survey: SurveyDesign | None = None,
    ) -> CoefficientCovariance:
        """Refit the terms of `model` to the design matrix `X` without a penalty, and return estimates and
        covariance.
        """
        return estimate_coefficient_covariance(
            X, self.make_likelihood(y, sample_weight), groups, model.separated, survey
        )

    def with_estimate(
        self, formula: Formula, estimate: Floats, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> Formula:
        """Return `formula` with the flat parameter vector `estimate` (intercepts first), which was fitted to
        `X` and `y`.
        """
        parameters = estimate.reshape(X.shape[1] + 1, -1)
        return replace(
            self.make_formula(formula.without_exposure, parameters[0], parameters[1:], X, y, sample_weight),
            power=formula.power,
        )

    @abstractmethod
    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        """Return each row's loss. Models are selected by its mean."""

    def make_loss(self, sample_weight: Floats | None) -> Callable[[Floats, Floats], Floats]:
        """Return `compute_loss` for rows with `sample_weight`, which matters if a loss depends on other rows."""
        return self.compute_loss
