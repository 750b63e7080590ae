"""Validation of the recommended formula at each of several horizons."""

from copy import replace
from typing import Literal

from fitbrief.analyses.core.records import Estimate, Real, Record
from fitbrief.analyses.kinds.survival.metrics import HorizonMetrics
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.resample import CVResult


class HorizonScores(Record):
    horizon: Real
    source: Literal["cross_validation", "holdout", "external"]
    metrics: dict[str, Estimate]


def validate_horizons(evidence: Evidence) -> list[HorizonScores]:
    """Return the scores at each horizon, out of fold and on each test set; none if there is only one horizon."""
    target, scores = evidence.settings.target, []
    for horizon in sorted(target.horizons) if target.other_horizons else ():
        fold_models = [
            FormulaModel(model.formula.at_horizon(horizon))
            for model in evidence.validated[evidence.recommended].models
        ]
        out_of_fold = CVResult.from_models(fold_models, evidence.data, evidence.cv_splits).scored
        prediction_sets = {"cross_validation": replace(evidence.scored, predicted=out_of_fold.predicted)}
        for name, data in evidence.cohort.tests.items():
            risk = evidence.formula.at_horizon(horizon).predict(data.table)
            prediction_sets[name] = PredictionSet.from_dataset(data, risk[None])
        metrics = HorizonMetrics(horizon, is_time_varying=target.is_time_varying)
        scores += [
            HorizonScores.model_validate(
                {"horizon": horizon, "source": name, "metrics": _compute_metrics(predictions, metrics)}
            )
            for name, predictions in prediction_sets.items()
        ]
    return scores


def _compute_metrics(predictions: PredictionSet, metrics: HorizonMetrics) -> dict[str, Estimate]:
    """Return the observed risk, AUC, Brier score, O/E ratio and calibration slope at the horizon of `metrics`."""
    return {
        "observed": metrics.estimate_observed_risk(replace(predictions, folds=None)),
        "auc": metrics.estimate_auc(predictions),
        "brier": metrics.estimate_brier_score(predictions),
        "observed_expected": metrics.estimate_observed_expected(predictions),
        "calibration_slope": metrics.estimate_calibration_slope(predictions),
    }
