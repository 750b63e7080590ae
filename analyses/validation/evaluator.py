"""The Evaluator base class (metrics, calibration, prediction intervals), and Kind, which bundles a kind's parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from copy import replace
from dataclasses import dataclass
from typing import ClassVar

from fitbrief.analyses.core.encoder import Encoder
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Estimate, Finding, Floats, Points
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.model.links import LINKS
from fitbrief.analyses.procedures.training import Fitter
from fitbrief.analyses.validation.calibration import Calibration
from fitbrief.analyses.validation.decisions import Decisions
from fitbrief.analyses.validation.mean_calibration import CalibrationScale
from fitbrief.analyses.validation.metrics import ConcordanceFunction, Metric, estimate_proportion
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_intervals import estimate_level_variance
from fitbrief.analyses.validation.prediction_set import PredictionSet

FindingsFunction = Callable[[ModelComparison], Iterable[Finding]]


@dataclass(frozen=True)
class Evaluator(ABC):
    """Scores predictions against outcomes of one kind."""

    encoder: Encoder
    fitter: Fitter

    path_metric: ClassVar[str]  # the metric plotted against model size
    skill_metric: ClassVar[str]  # the metric that is 1 for perfect predictions
    null_skill: ClassVar[float] = 0  # the value of `skill_metric` for uninformative predictions
    calibration_scale: ClassVar[CalibrationScale] = "amount"  # of `to_calibration_scale`
    # metrics that necessarily vary with the model's own inputs
    risk_dependent_metrics: ClassVar[tuple[str, ...]] = ()
    section_findings: ClassVar[Mapping[str, FindingsFunction]] = {}  # by section

    @property
    def settings(self) -> Settings:
        return self.encoder.settings

    @abstractmethod
    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        """Return the prediction interval of the final formula of `model_name`."""

    def add_level_variance(self, interval: Interval, evidence: ModelComparison, model_name: str) -> Interval:
        """Return a risk's `interval`, widened in a time series by the error of the next period's intercept."""
        if not evidence.data.cv_strategy.is_time_series:
            return interval
        risks = self.to_calibration_scale(evidence.validated[model_name].scored)
        return interval.add_variance(estimate_level_variance(risks))

    @abstractmethod
    def compute_required_sample_sizes(
        self, evidence: ModelComparison, parameter_count: int
    ) -> tuple[float, dict[str, int]]:
        """Return the anticipated R², and the minimum row count under each of Riley's criteria for `parameter_count`."""

    @property
    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """The metrics of this kind of outcome, by name."""
        ...

    def compute_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        """Return the estimate of every metric in `metrics` for `predictions`, by name."""
        return {name: metric(predictions) for name, metric in self.metrics.items()}

    @abstractmethod
    def compute_path_metric(
        self, y: Floats, predicted: Floats, sample_weight: Floats | None = None
    ) -> Floats:
        """Return `path_metric` for each model on a selection path; axis 0 of `predicted` indexes the models."""

    @abstractmethod
    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        """Return the calibration intercept, slope and bins of `predictions`."""
        ...

    @property
    def concordance_function(self) -> ConcordanceFunction | None:
        """The function that gives per-row contributions to `skill_metric` if that is a concordance, else None."""
        return None

    @property
    def overprediction_weight(self) -> float:
        """The cost of an overprediction relative to an underprediction of the same size."""
        return 1.0

    def to_calibration_scale(self, predictions: PredictionSet) -> PredictionSet:
        """Return `predictions` with one scalar outcome and prediction per row, whose means agree if the model
        is calibrated.
        """
        return replace(
            predictions,
            y=self.encoder.to_scalar_outcome(predictions.y),
            predicted=LINKS[self.fitter.link]().to_scalar_prediction(predictions.predicted),
        )

    def select_subjects(self, predictions: PredictionSet) -> PredictionSet:
        """Return `predictions` with one row for each outcome, where an outcome can span several rows."""
        return predictions

    def estimate_observed_risk(self, predictions: PredictionSet) -> Estimate:
        """Return the observed risk of the event in the result of `select_subjects`, if the kind predicts one."""
        return estimate_proportion(predictions.y, predictions)

    def apply_threshold(self, predictions: PredictionSet, decisions: Decisions | None) -> PredictionSet:
        """Return a final model's `predictions` with `predicted_positive` set by `decisions.threshold`, if
        there is one.
        """
        return (
            replace(predictions, predicted_positive=1.0 * (predictions.predicted[0] > decisions.threshold))
            if decisions
            else predictions
        )

    def evaluate_decisions(self, evidence: ModelComparison) -> tuple[PredictionSet, Decisions | None]:
        """Return the out-of-fold predictions, classified at the decision threshold, and the metrics of those
        decisions.

        Kinds without a threshold return the predictions unchanged, and None.
        """
        return evidence.scored, None

    @abstractmethod
    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        """Return the metrics that are reported for a subgroup, given the `predictions` of its rows."""
        ...

    @abstractmethod
    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        """Return per-row contributions to each metric that is compared across subgroups; NaN for rows that
        have none.
        """

    @abstractmethod
    def compute_summary_plot(self, predictions: PredictionSet) -> tuple[Points, Floats]:
        """Return the points of the first page's plot (such as the ROC curve), and per-class histograms or an
        empty array.
        """

    @abstractmethod
    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        """Return the points of the residual plot: predictions on x, residuals on y."""
        ...

    def get_findings(self, section: str, evidence: ModelComparison) -> Iterable[Finding]:
        """Return the kind-specific findings for the report section named `section`."""
        return self.section_findings[section](evidence) if section in self.section_findings else ()


@dataclass(frozen=True)
class Kind:
    """The encoder, fitter and evaluator of one kind of outcome, bound to one study's settings."""

    encoder: Encoder
    fitter: Fitter
    evaluator: Evaluator

    @property
    def settings(self) -> Settings:
        return self.encoder.settings
