"""Power-link regression of a dose, under a squared relative error that weights overdoses asymmetrically."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.records import Finding, Floats, Indices, Points, caution
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.inference.covariance import compute_influence, compute_sandwich
from fitbrief.analyses.kinds.continuous_base import (
    CONTINUOUS_METRICS,
    ContinuousEncoder,
    ContinuousEvaluator,
    ContinuousFitter,
)
from fitbrief.analyses.kinds.dose.dosing import DOSE_DIRECTIONS, has_dose_direction, has_error_direction
from fitbrief.analyses.kinds.dose.procedure import (
    fit_dose_model,
    fit_prespecified_dose_model,
    refit_dose_model,
)
from fitbrief.analyses.kinds.dose.solver import DoseFits, compute_dose_loss, compute_relative_error
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import Procedure, TrainingSet
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.validation.metrics import Metric, estimate_positive_mean, estimate_score_proportion
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_intervals import fit_error_interval
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.resample import find_failure
from fitbrief.data.errors import InputError

FIXED_TOLERANCE = 0.1  # of within_10, over_10 and under_10
GROSS_OVERDOSE_RATIO = 2  # predicted dose / true dose


def report_gross_overdoses(evidence: ModelComparison) -> Iterator[Finding]:
    """Yield a caution if any out-of-fold prediction exceeds GROSS_OVERDOSE_RATIO times the true dose."""
    ratios = evidence.scored.predicted.mean(axis=0) / evidence.scored.y
    if overdose_count := evidence.scored.count_rows(ratios > GROSS_OVERDOSE_RATIO):
        yield caution("gross_overdose", rows=overdose_count, worst=float(ratios.max()))


class DoseEncoder(ContinuousEncoder):
    def check_outcome(self, y: Floats, name: str) -> None:
        if invalid_count := int((y <= 0).sum()):
            raise InputError(
                f'A dose needs an outcome above zero, but "{name}" is zero or less in {invalid_count:,} of the rows. '
                "Correct them, mark a code such as 0 with --missing-text, or use --kind regression."
            )

    def make_imputation_covariates(self, y: Floats) -> Floats:
        return np.array([y, np.log(y)])


class DoseFitter(ContinuousFitter):
    link = "power"
    comparators = ("least_squares",)  # shows the benefit of the asymmetric loss

    def fit_null_model(self, training_set: TrainingSet) -> FormulaModel:
        fits = DoseFits(
            np.empty((len(training_set.y), 0)),
            training_set.y,
            0,
            self.settings.dose.weight,
            training_set.sample_weight,
        )
        return FormulaModel(Formula((), (), float(fits.coefficients[0, 0]), (), self.link, 0.0))

    def fit_full_model(self, training_set: TrainingSet) -> FormulaModel:
        return fit_prespecified_dose_model(training_set)

    def make_scoring_targets(self, training_set: TrainingSet) -> list[RowLikelihood]:
        return [Gaussian(np.log(training_set.y), sample_weight=training_set.sample_weight)]

    def select_procedures(self, data: Dataset) -> tuple[dict[str, Procedure], dict[str, str]]:
        return {"full": fit_prespecified_dose_model} if self.settings.analysis.prespecified else {
            "dose": fit_dose_model
        }, {}

    def fit_comparators(
        self, fits: Mapping[str, list[Any]], data: Dataset, row_sets: list[Indices]
    ) -> dict[str, list[Any]]:
        if "dose" not in fits or find_failure(fits["dose"]):
            return {}
        pairs = zip(fits["dose"], row_sets, strict=True)
        return {
            "least_squares": [
                refit_dose_model(model, data, train_indices, None) for model, train_indices in pairs
            ]
        }

    def refit_unpenalised(
        self,
        model: FormulaModel,
        X: Floats,
        y: Floats,
        groups: Indices,
        sample_weight: Floats | None = None,
        survey: SurveyDesign | None = None,
    ) -> CoefficientCovariance:
        link_function, weight = model.formula.link_function, self.settings.dose.weight
        fits, subject_count = (
            DoseFits(X, y, model.formula.power, weight, sample_weight),
            len(np.unique(groups)),
        )
        estimate = fits.coefficients[0]
        error = compute_relative_error(y, link_function.invert(eta := estimate[0] + X @ estimate[1:]))
        weights, log_derivative = (
            np.where(error < 0, weight, 1) * (1 if sample_weight is None else sample_weight),
            (1 + error) * link_function.compute_effect_derivative(eta),
        )
        influence = compute_influence(
            X, weights * log_derivative**2, weights * log_derivative * error, groups, survey, sample_weight
        )
        covariance, converged = compute_sandwich(influence, groups, survey), fits.converged[0]
        if survey:
            df = survey.count_residual_df(groups, X.shape[1])
            return CoefficientCovariance("survey", covariance, df, estimate, converged)
        if subject_count == len(y):
            row_count = count_rows(np.arange(len(y)), sample_weight)
            return CoefficientCovariance("hc3", covariance, row_count - len(estimate), estimate, converged)
        return CoefficientCovariance("clustered", covariance, subject_count - 1, estimate, converged)

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        return compute_dose_loss(y, predicted, self.settings.dose.weight)


class DoseEvaluator(ContinuousEvaluator):
    subgroup_metrics = tuple(DOSE_DIRECTIONS)
    section_findings: ClassVar = {"performance": report_gross_overdoses}

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        return fit_error_interval(evidence.validated[model_name].scored, force_relative=True)

    @property
    def overprediction_weight(self) -> float:
        return self.settings.dose.weight

    @property
    def metrics(self) -> dict[str, Metric]:
        study_tolerance, directions = (
            self.settings.dose.tolerance,
            (("within", 0), ("over", -1), ("under", 1)),
        )
        metric_specs = [
            (f"{name}_10", has_error_direction, FIXED_TOLERANCE, direction) for name, direction in directions
        ]
        metric_specs += [
            (name, has_error_direction, study_tolerance, direction) for name, direction in directions
        ]
        metric_specs += [
            (name, has_dose_direction, study_tolerance, direction)
            for name, direction in DOSE_DIRECTIONS.items()
        ]
        proportion_metrics = {
            name: Metric(
                partial(
                    estimate_score_proportion, partial(indicator, tolerance=tolerance, direction=direction)
                ),
                direction == 0,
            )
            for name, indicator, tolerance, direction in metric_specs
        }
        return (
            proportion_metrics
            | {
                "loss": Metric(
                    partial(estimate_positive_mean, self.fitter.compute_loss, take_square_root=True)
                )
            }
            | CONTINUOUS_METRICS
        )

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        indicator = partial(has_dose_direction, tolerance=self.settings.dose.tolerance)
        return {
            name: predictions.compute_row_scores(partial(indicator, direction=direction))
            for name, direction in DOSE_DIRECTIONS.items()
            if direction <= 0
        }

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        return Points.from_rows(
            predictions.predicted[0],
            compute_relative_error(predictions.y, predictions.predicted[0]),
            predictions.representative_indices,
        )
