"""The validated models of a study, their paired losses, and the choice of the recommended one."""

from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.encoder import Encoder
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Estimate, Floats
from fitbrief.analyses.core.splits import CVSplits, CVStrategy
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.inference.joint_tests import compute_wald_test
from fitbrief.analyses.model.effects import Contrast
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.drift import has_drift, predict_level
from fitbrief.analyses.procedures.model_effects import ModelEffects, estimate_effects
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import Fitter, Procedure, TrainingSet
from fitbrief.analyses.validation.global_association import compute_association_p_value, find_associated_terms
from fitbrief.analyses.validation.metrics import estimate_skill_score
from fitbrief.analyses.validation.prediction_set import CV_SE_INFLATION, PredictionSet
from fitbrief.analyses.validation.resample import CVResult, TaskMapper, cross_validate
from fitbrief.analyses.validation.risk_reference import RiskReference, fit_risk_reference
from fitbrief.data.table import Table

ASSOCIATION_ALPHA = 0.03  # below 5%, to allow for false positives of the skill score's own test
POINTS_MODEL = "points"
WEAK_SKILL_THRESHOLD = 0.1  # of the baseline's loss
LOSS_TOLERANCE = 1e-9  # of the baseline's loss: procedures that select identical models differ by less
LARGE_SKILL_THRESHOLD = 0.1  # of the best linear formula's loss


@dataclass(frozen=True)
class Cohort:
    """The rows of a study. Only `train` is ever explored or fitted on."""

    train: Dataset
    subgroups: Table  # of the training rows
    tests: dict[str, Dataset] = field(default_factory=dict)  # "holdout" and "external"
    has_inferred_subjects: bool = False  # subjects were inferred from near-duplicate rows


@dataclass(frozen=True)
class ModelComparison:
    """The final and cross-validated models of every procedure, compared by their paired per-row losses."""

    cohort: Cohort
    fitter: Fitter
    cv_splits: CVSplits
    procedures: dict[str, Procedure]
    final: dict[str, Model]  # each model, fitted on all training rows
    validated: dict[str, CVResult]
    failure_codes: dict[str, str]
    map_tasks: TaskMapper
    error_messages: dict[str, str] = field(default_factory=dict)  # exception message of each failed estimator

    @property
    def data(self) -> Dataset:
        return self.cohort.train

    @property
    def settings(self) -> Settings:
        return self.fitter.settings

    @property
    def encoder(self) -> Encoder:
        return self.fitter.encoder

    @cached_property
    def formula_models(self) -> dict[str, FormulaModel]:
        """The final models that a formula describes, by name."""
        return {name: model for name, model in self.final.items() if isinstance(model, FormulaModel)}

    def get_model[ModelType: FormulaModel](self, name: str, model_class: type[ModelType]) -> ModelType:
        """Return the final model `name`, for a section that describes its procedure's `model_class`."""
        model = self.final[name]
        assert isinstance(model, model_class), f"model {name!r} is no {model_class.__name__}"
        return model

    @cached_property
    def training_set(self) -> TrainingSet:
        """The TrainingSet of all training rows."""
        training_set = TrainingSet(self.data, self.data.row_indices, self.fitter)
        designs = (model.get_shared_design() for model in self.formula_models.values())
        if design_spec := next(filter(None, designs), None):
            training_set.design_spec = design_spec  # refitting it would take seconds on a large table
        return training_set

    def get_risk_reference(self, name: str) -> RiskReference | None:
        """Return the reference for the risks of model `name`; None if it was neither selected nor shrunk."""
        model = self.formula_models[name]
        is_biased = (model.selects_terms or model.is_shrunk) and self.training_set.design_spec.features
        if not is_biased:
            return None
        reference, formula = self._risk_reference, model.formula
        if not formula.current_coefficients:
            return reference
        # The reference is for current values, so it moves as the formula did in becoming a landmark model.
        X = formula.encode(self.data.sample.table)
        shift = formula.compute_eta(X) - formula.for_current_values.compute_eta(X)
        return replace(reference, mean=reference.mean + shift)

    @cached_property
    def _risk_reference(self) -> RiskReference:
        curved_formulas = [model.formula for model in self.formula_models.values() if model.searches_shapes]
        return fit_risk_reference(self.training_set, curved_formulas)

    @cached_property
    def row_losses(self) -> dict[str, Floats]:
        """Each validated model's out-of-fold loss per row, averaged over the repeats."""
        return {name: result.scored.compute_losses(self.fitter) for name, result in self.validated.items()}

    @cached_property
    def mean_losses(self) -> dict[str, float]:
        """The weighted mean of each validated model's `row_losses`."""
        return {
            name: self.validated[name].scored.compute_mean(losses) for name, losses in self.row_losses.items()
        }

    @cached_property
    def candidate_models(self) -> list[str]:
        """The models that can be recommended: formulas with at least one term."""
        formulas = [name for name in self.validated if name in self.formula_models]
        return [name for name in formulas if name not in self.fitter.comparators and self.final[name].terms]

    @cached_property
    def best_model(self) -> str:
        """The name of the candidate model with the lowest mean loss, or "baseline" if there is none."""
        return min(
            self.candidate_models,
            key=lambda name: float(f"{self.mean_losses[name]:.8g}"),
            default="baseline",
        )

    def estimate_skill(self, name: str, reference: str = "baseline") -> Estimate:
        """Return the proportion of the `reference` model's out-of-fold loss that model `name` removes, with a
        90% interval.
        """
        return estimate_skill_score(
            self.row_losses[name], self.row_losses[reference], self.validated[name].scored
        )

    def is_tied_with_best(self, name: str) -> bool:
        """Return whether the mean loss of model `name` is within one paired standard error of that of `best_model`."""
        loss_differences = self.row_losses[name] - self.row_losses[self.best_model]
        standard_error = CV_SE_INFLATION * self.validated[name].scored.compute_standard_error(
            loss_differences
        )
        return bool(
            self.validated[name].scored.compute_mean(loss_differences)
            <= standard_error + LOSS_TOLERANCE * self.mean_losses["baseline"]
        )

    @cached_property
    def recommended(self) -> str:
        return "full" if self.settings.analysis.prespecified else select_recommended_model(self)

    @property
    def has_random_folds(self) -> bool:
        """Whether the fold models differ from the final model only by omitting a random fifth of the rows."""
        return type(self.data.cv_strategy) is CVStrategy and not self.cv_splits.is_subsampled

    @property
    def has_signal(self) -> bool:
        """Whether a model other than the baseline is recommended."""
        return self.recommended != "baseline"

    @property
    def is_provisional(self) -> bool:
        """Whether the interval of the recommended formula's skill score includes zero."""
        return self.has_signal and self.estimate_skill(self.recommended).low <= 0

    @property
    def has_association(self) -> bool:
        """Whether the skill score or the global test shows an association between the predictors and the outcome."""
        return (
            self.has_signal and not self.is_provisional and not self.has_trend
        ) or self.is_association_significant

    @cached_property
    def has_trend(self) -> bool:
        """Whether the outcome is a time series with drift, which any other drifting series predicts spuriously."""
        return self.data.cv_strategy.is_time_series and any(map(has_drift, self.data.null_residuals))

    @property
    def is_association_significant(self) -> bool:
        return self.association_p_value <= ASSOCIATION_ALPHA

    @cached_property
    def association_p_value(self) -> float:
        """The p-value of the global null hypothesis that no candidate column is associated with the outcome."""
        if self.settings.random_factors:  # permuting a few whole clusters has no power
            joint_test = compute_wald_test(self.formula, self.coefficient_covariance, lambda feature: True)
            return joint_test.p_value if joint_test else 1.0
        return compute_association_p_value(self.training_set)

    @cached_property
    def associated_terms(self) -> list[str]:
        """The terms with a significant univariate association with the outcome, even if no formula is recommended."""
        return find_associated_terms(self.training_set) if self.has_association else []

    @property
    def formula(self) -> Formula:
        """The formula of the recommended model."""
        return self.formula_models[self.recommended].formula

    @cached_property
    def effects(self) -> ModelEffects:
        """The effects of the recommended model's inputs."""
        return estimate_effects(self.formula_models[self.recommended], self.data, self.fitter)

    @property
    def ranked_terms(self) -> list[str]:
        """The recommended model's terms, the most important first."""
        return self.effects.ranked_terms

    @property
    def contrasts(self) -> list[Contrast]:
        """The input contrasts for which the recommended model's effects are reported."""
        return self.effects.contrasts

    @property
    def reference_model(self) -> str:
        """The name of the model for comparing preprocessing variants: "full" or "ridge", else `best_model`."""
        return next((name for name in ("full", "ridge") if name in self.validated), self.best_model)

    @property
    def scored(self) -> PredictionSet:
        """The recommended procedure's out-of-fold predictions."""
        return self.validated[self.recommended].scored

    @property
    def coefficient_covariance(self) -> CoefficientCovariance:
        """The coefficient covariance of the recommended formula."""
        return self.effects.covariance

    def predict_final(self, name: str, data: Dataset) -> PredictionSet:
        """Return the predictions of the final model `name` for `data`, as a PredictionSet with one repeat."""
        naive_forecast = None
        if data.cv_strategy.is_time_series and data.y.ndim == 1:
            naive_forecast = predict_level(self.data.y, len(data))
        predictions = replace(
            PredictionSet.from_dataset(data, self.final[name].predict(data.table)[None]),
            naive_forecast=naive_forecast,
        )
        # The forecast is for later rows, and not for the training rows themselves.
        return (
            add_baseline_drift(predictions, self.fitter)
            if name == "baseline" and data is not self.data
            else predictions
        )

    def compute_apparent_loss(self, name: str) -> float:
        """Return the mean loss of the final model `name` on its own training rows."""
        predictions = self.predict_final(name, self.data)
        return predictions.compute_mean(predictions.compute_losses(self.fitter))

    def cross_validate(
        self, procedures: Mapping[str, Procedure], data: Dataset | None = None, **predictors: Any
    ) -> dict[str, CVResult]:
        """Cross-validate further procedures on the study's outer folds.

        Parameters
        ----------
        procedures
            The procedures to fit, by name.
        data
            The same rows with other columns. The default is the training data.
        **predictors
            Overrides of the study's predictor options.

        Returns
        -------
        dict[str, CVResult]
            The result of each procedure that could be fitted in every fold.
        """
        fitter = self.fitter.with_predictors(**predictors)
        return cross_validate(
            self.data if data is None else data, fitter, procedures, self.cv_splits, self.map_tasks
        )


def add_baseline_drift(baseline: PredictionSet, fitter: Fitter) -> PredictionSet:
    """Return a regression's `baseline` with the drift within each period, which a constant formula cannot have."""
    if baseline.naive_forecast is None or fitter.link != "identity":
        return baseline
    return replace(baseline, predicted=baseline.naive_forecast[None])


def select_recommended_model(comparison: ModelComparison) -> str:
    """Return the name of the smallest acceptable linear formula, or "curved" if that is preferable, or "baseline".

    A points score is preferred to all of them if it is acceptable beside the best of all the formulas.

    A small table seldom shows significant skill, so if the association test is significant the best model
    need only have positive skill. That does not apply if subjects were inferred from duplicates:
    undetected duplicates would bias both the test and the skill score. A series with drift also needs a
    significant association, since its skill can come from the time trend alone.
    """
    if comparison.has_trend and not comparison.is_association_significant:
        return "baseline"
    if POINTS_MODEL in comparison.validated and POINTS_MODEL in _list_acceptable_models(comparison):
        return POINTS_MODEL
    additive_model = next(
        (name for name, model in comparison.formula_models.items() if model.searches_shapes), ""
    )
    linear_comparison = replace(
        comparison,
        validated={n: v for n, v in comparison.validated.items() if n not in (additive_model, POINTS_MODEL)},
    )
    linear_model = min(
        _list_acceptable_models(linear_comparison),
        key=lambda name: len(comparison.final[name].terms),
        default=None,
    )
    if additive_model in _list_acceptable_models(comparison) and (
        not linear_model
        or _should_prefer_curved(comparison, additive_model, linear_model, linear_comparison.best_model)
    ):
        return additive_model
    beats_baseline = (
        comparison.estimate_skill(comparison.best_model).value > LOSS_TOLERANCE
        and not comparison.cohort.has_inferred_subjects
    )
    return linear_model or (
        comparison.best_model if beats_baseline and comparison.is_association_significant else "baseline"
    )


def _list_acceptable_models(comparison: ModelComparison) -> list[str]:
    """Return the candidates within one standard error of the best loss that have significant skill over the
    baseline.
    """
    return [
        name
        for name in comparison.candidate_models
        if comparison.is_tied_with_best(name) and comparison.estimate_skill(name).low > 0
    ]


def _should_prefer_curved(
    comparison: ModelComparison, additive_model: str, linear_model: str, best_linear_model: str
) -> bool:
    """Return whether `additive_model` should replace `linear_model`.

    Nonlinear terms have already passed a test against linear ones, so with any of them a lower loss
    suffices. Without them the model is a lasso on untransformed values, and needs significant or large
    skill over `best_linear_model`.
    """
    if comparison.formula_models[additive_model].is_nonlinear:
        return comparison.estimate_skill(additive_model, reference=linear_model).value > LOSS_TOLERANCE
    skill = comparison.estimate_skill(additive_model, reference=best_linear_model)
    return skill.low > 0 or skill.value > LARGE_SKILL_THRESHOLD
