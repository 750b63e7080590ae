"""Conditional logistic regression. A prediction is an odds relative to the average row's, and never a risk."""

from copy import replace
from typing import Any

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.outcomes import MatchedOutcome
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Points
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.kinds.likelihood_base import LikelihoodEvaluator, LikelihoodFitter
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.registry import select_procedures
from fitbrief.analyses.procedures.training import Procedure
from fitbrief.analyses.solvers.likelihoods.conditional_logistic import ConditionalLogistic
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.calibration import (
    Calibration,
    compute_binned_residuals,
    fit_calibration_line,
    has_varying_predictions,
    summarise_calibration,
)
from fitbrief.analyses.validation.metrics import (
    Metric,
    estimate_concordance,
    estimate_proportion,
    estimate_skill_score,
)
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet

ODDS_RANGE = (1e-300, 1e300)


def _to_log_odds(relative_odds: Floats) -> Floats:
    return np.asarray(np.log(np.clip(relative_odds, *ODDS_RANGE)))


def compute_concordance_contributions(
    y: Floats, scores: Floats, sample_weight: Floats | None = None
) -> Floats:
    """Return per-row contributions whose mean is the share of (case, control) pairs within a set in which the case
    has the higher of `scores`. Ties count one half. All are NaN if there is no pair.
    """
    outcome = MatchedOutcome.from_array(y)
    is_case, set_keys = outcome.is_case == 1, np.unique_inverse(outcome.matched_set).inverse_indices * len(y)
    keys = set_keys + np.unique_inverse(scores).inverse_indices
    find_control_rank = np.sort(keys[~is_case]).searchsorted
    first_ranks = find_control_rank(set_keys)
    pair_counts = is_case * (find_control_rank(set_keys + len(y)) - first_ranks)
    concordant_counts = is_case * (
        (find_control_rank(keys) + find_control_rank(keys, "right")) / 2 - first_ranks
    )
    if not pair_counts.any():
        return np.full(len(y), np.nan)
    concordance = concordant_counts.sum() / pair_counts.sum()
    return np.asarray(concordance + (concordant_counts - concordance * pair_counts) / pair_counts.mean())


def _estimate_concordance(predictions: PredictionSet) -> Estimate:
    """Return the concordance of case-control pairs within matched sets, with its interval."""
    sets = ConditionalLogistic(predictions.y)
    # Under the null hypothesis a set's Mann-Whitney share has the variance (size + 1) / (12 pairs).
    pair_counts = sets.case_counts * (sets.sizes - sets.case_counts)
    sample_size = 3 * pair_counts.sum() ** 2 / max(pair_counts @ (sets.sizes + 1), 1)
    return estimate_concordance(compute_concordance_contributions, predictions.merge_folds(), sample_size)


def _fit_calibration_line(predictions: PredictionSet) -> tuple[Estimate, Estimate]:
    """Return the conditional logistic calibration line; undefined for constant predictions or separation."""
    log_odds, sets = _to_log_odds(predictions.predicted), ConditionalLogistic(predictions.y)
    if not has_varying_predictions(predictions) or any(
        fit_model(x[:, None], sets).separated for x in log_odds
    ):
        return UNDEFINED, UNDEFINED
    return fit_calibration_line(predictions, ConditionalLogistic, log_odds)


class MatchedFitter(LikelihoodFitter):
    link = "log"
    prediction_type = "relative_odds"
    likelihood_class = ConditionalLogistic

    def select_procedures(self, data: Dataset) -> tuple[dict[str, Procedure], dict[str, str]]:
        """Return the procedures that maximise the conditional likelihood, which boosting and learned curves do not."""
        selected, skip_reasons = select_procedures(data, self.settings, self.likelihood_class)
        selected.pop("boosting", None)
        skip_reasons.pop("boosting", None)
        return selected, skip_reasons

    def fit_estimator(
        self, estimator: Any, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> None:
        raise TypeError("a scikit-learn estimator cannot condition on matched sets")

    def compute_coefficient_covariance(self, model: FormulaModel, data: Dataset) -> CoefficientCovariance:
        """Return the inverse information, as the likelihood allows for the sets; a sandwich if groups join sets."""
        has_joined_sets = data.subject_count < len(np.unique(MatchedOutcome.from_array(data.y).matched_set))
        return super().compute_coefficient_covariance(
            model, data if has_joined_sets else replace(data, groups=data.row_indices)
        )

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        """Return each set's deviance, divided equally among its rows."""
        sets = ConditionalLogistic(y)
        set_logliks = sets.evaluate(_to_log_odds(predicted)[..., None, :]).set_logliks[..., 0, :]
        return sets.scatter_rows(sets.repeat_sets(np.maximum(-2 * set_logliks, 0) / sets.sizes))


class MatchedEvaluator(LikelihoodEvaluator):
    path_metric = skill_metric = "concordance"
    null_skill = 0.5

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        """Return an interval of zero width, since no prediction is reported for a single row."""
        return Interval(form="additive")

    def _estimate_deviance_explained(self, predictions: PredictionSet) -> Estimate:
        null_loss = self.fitter.compute_loss(predictions.y, np.ones(len(predictions.y)))
        return estimate_skill_score(
            predictions.compute_row_scores(self.fitter.compute_loss), null_loss, predictions, 0.95
        )

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "concordance": Metric(_estimate_concordance, higher_is_better=True),
            "deviance_explained": Metric(self._estimate_deviance_explained, higher_is_better=True),
            "calibration_slope": Metric(lambda predictions: _fit_calibration_line(predictions)[1], ideal=1),
        }

    def compute_path_metric(
        self, y: Floats, predicted: Floats, sample_weight: Floats | None = None
    ) -> Floats:
        return np.array([compute_concordance_contributions(y, scores).mean() for scores in predicted])

    def to_calibration_scale(self, predictions: PredictionSet) -> PredictionSet:
        """Return each row's probability of being a case, given how many cases its set has."""
        is_case, sets = MatchedOutcome.from_array(predictions.y).is_case, ConditionalLogistic(predictions.y)
        residuals = sets.evaluate(_to_log_odds(predictions.predicted)[:, None]).score[:, 0]
        return replace(predictions, y=is_case, predicted=is_case - residuals)

    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        conditional = self.to_calibration_scale(predictions)
        return summarise_calibration(
            conditional,
            *_fit_calibration_line(predictions),
            lambda row_indices: estimate_proportion(conditional.y[row_indices], conditional[row_indices]),
        )

    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        return {"concordance": _estimate_concordance(predictions)}

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        return {}

    def compute_summary_plot(self, predictions: PredictionSet) -> tuple[Points, Floats]:
        """Return the proportion of cases against the mean conditional probability, in bins."""
        bins = self.evaluate_calibration(predictions).bins
        x, y, low, high = np.array(
            [(b.predicted, b.observed.value, b.observed.low, b.observed.high) for b in bins]
        ).T
        return Points(x=x, y=y), np.array([low, high])

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        conditional = self.to_calibration_scale(predictions)
        relative_odds = predictions.predicted[0]
        # `compute_binned_residuals` subtracts the predictions that it bins by.
        return compute_binned_residuals(
            replace(predictions, y=conditional.y - conditional.predicted[0] + relative_odds)
        )
