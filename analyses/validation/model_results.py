"""The results.json records of each validated model and of the forward selection path."""

from copy import replace

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import Estimate, Real, Record
from fitbrief.analyses.core.splits import FOLD_COUNT
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.procedures.selection import SubsetModel
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.metrics import estimate_proportion, extend_to_recent_periods
from fitbrief.analyses.validation.prediction_set import PredictionSet


class ModelResult(Record):
    terms: list[str]
    metrics: dict[str, Estimate]  # from outer cross-validation
    holdout: dict[str, Estimate] | None = None
    external: dict[str, Estimate] | None = None
    gain: Estimate  # skill score relative to the baseline
    tied: bool  # within one standard error of the best formula
    separated: bool = False
    formula: Formula | None = None
    interval: Interval | None = None


class ForwardPathResult(Record):
    """Index k of the criteria is the model with the first k terms."""

    terms: list[str]
    loglik: list[Real]
    aic: list[Real]
    bic: list[Real]


def describe_models(evidence: Evidence) -> dict[str, ModelResult]:
    """Return the ModelResult of each validated model, by name."""
    return {name: _describe_model(evidence, name) for name in evidence.validated}


def compute_cv_metrics(evidence: Evidence, name: str) -> dict[str, Estimate]:
    """Return the cross-validated metrics of model `name`, with intervals adjusted to apply to the final model.

    The final model is fitted on more rows than a fold model, and benefits most where it overfits most. So
    the favourable bound is extended by 1 / (number of folds) of the difference between the apparent and
    the cross-validated value. In simulations, non-coverage is then equal on both sides. A series' intervals are
    extended to apply to its next period instead.
    """
    estimates = evidence.evaluator.compute_metrics(predictions := evidence.validated[name].scored)
    if evidence.data.cv_strategy.is_time_series:
        return estimates | {
            metric_name: extend_to_recent_periods(estimates[metric_name], metric, predictions)
            for metric_name, metric in evidence.evaluator.metrics.items()
            if metric.ideal is None
        }
    if not evidence.has_random_folds or name == "baseline":
        return estimates
    apparent_predictions = evidence.predict_final(name, evidence.data)
    for metric_name, metric in evidence.evaluator.metrics.items():
        if metric.ideal is None:
            estimate, apparent = estimates[metric_name], metric(apparent_predictions).value
            if (
                extension := (metric.to_utility(apparent) - metric.to_utility(estimate.value)) / FOLD_COUNT
            ) > 0:
                extended_bounds = (
                    {"high": min(estimate.high + extension, 1)},
                    {"low": max(estimate.low - extension, 0)},
                )
                estimates[metric_name] = replace(estimate, **extended_bounds[not metric.higher_is_better])
    return estimates


def score_predictions(evidence: Evidence, predictions: PredictionSet) -> dict[str, Estimate]:
    """Return the metrics of `predictions`; if they equal a validated model's, return exactly that model's metrics."""
    for name, cv_result in evidence.validated.items():
        if np.array_equal(cv_result.scored.predicted, predictions.predicted):
            return compute_cv_metrics(evidence, name)
    return evidence.evaluator.compute_metrics(predictions)


def _describe_model(evidence: Evidence, name: str) -> ModelResult:
    """Return model `name`'s stored result, with its formula, prediction interval and test-set metrics."""
    model, formula_model = evidence.final[name], evidence.formula_models.get(name)
    formula = formula_model.formula if formula_model else None
    interval = evidence.evaluator.fit_prediction_interval(evidence, name) if formula else None

    def score_test_set(data: Dataset | None) -> dict[str, Estimate] | None:
        if data is None:
            return None
        predictions = evidence.predict_final(name, data)
        scores = evidence.evaluator.compute_metrics(predictions)
        if formula and interval and interval.coverage:
            _, low, high = interval.predict_with_bounds(formula, formula.encode(data.table))
            y = evidence.encoder.to_scalar_outcome(data.y)
            scores["coverage"] = estimate_proportion(np.asarray((low <= y) & (y <= high), float), predictions)
        return scores

    return ModelResult(
        terms=model.terms,
        metrics=compute_cv_metrics(evidence, name),
        holdout=score_test_set(evidence.cohort.tests.get("holdout")),
        external=score_test_set(evidence.cohort.tests.get("external")),
        gain=evidence.estimate_skill(name),
        tied=evidence.is_tied_with_best(name),
        separated=formula_model is not None and formula_model.separated,
        formula=formula,
        interval=interval,
    )


def describe_forward(evidence: Evidence) -> ForwardPathResult | None:
    """Return the terms, log-likelihoods, AIC and BIC along the final forward selection path, or None if there
    is none.
    """
    if "forward" not in evidence.final:
        return None
    model = evidence.get_model("forward", SubsetModel)
    path, names = model.path, model.design_spec.terms
    terms = [names[term] for term in path.terms]
    return ForwardPathResult(
        terms=terms, loglik=path.loglik.tolist(), aic=path.aic.tolist(), bic=path.bic.tolist()
    )
