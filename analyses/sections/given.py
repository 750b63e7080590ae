"""Models that are not refitted: a stored report's, published coefficients, or columns of predictions."""

from copy import replace
from itertools import combinations
from typing import Literal

import numpy as np

from fitbrief.analyses.cohort.external_models import (
    ExternalModel,
    StoredModel,
    ValidationCohort,
    make_column_spec,
)
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Finding, Record, Result, caution
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.design.design_spec import BasisFunction, DesignSpec, Feature
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.link_transform import transform_to_link_scale
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.sections.added import ModelCurves, compute_model_curves
from fitbrief.analyses.validation.cutoffs import detect_low_positive
from fitbrief.analyses.validation.evaluation import Assessment, evaluate_predictions
from fitbrief.analyses.validation.evaluator import Kind
from fitbrief.analyses.validation.external_validation import (
    CohortComparison,
    Recalibration,
    compare_cohorts,
    recalibrate_formula,
)
from fitbrief.analyses.validation.metrics import estimate_skill_score
from fitbrief.analyses.validation.model_results import ModelResult
from fitbrief.analyses.validation.paired_comparison import PairedComparison, compare_predictions
from fitbrief.analyses.validation.prediction_set import PredictionSet

ModelSource = Literal["report", "coefficients", "column", "score"]
RANK_METRICS = ("auc", "c_index", "uno_c")
MIN_PROBABILITY = 1e-6  # replaces 0 before taking logarithms


class ModelPair(Record):
    first: str
    second: str
    change: PairedComparison


class Validation(Result):
    """`assessment`, `cohorts` and `recalibrated` are of the first model."""

    rows: int
    subjects: int
    events: int | None
    sources: dict[str, ModelSource]
    curves: dict[str, ModelCurves]
    assessment: Assessment | None  # a score has none
    before: dict[str, Estimate]  # the stored report's metrics
    cohorts: CohortComparison | None
    recalibrated: Recalibration | None
    pairs: list[ModelPair]
    # Scores whose low values predict the event. They are ranked negated.
    reversed_scores: tuple[str, ...] = ()

    @property
    def unclear_reversals(self) -> list[str]:
        """The `reversed_scores` whose AUC's interval includes 0.5."""
        return [name for name in self.reversed_scores if not self.curves[name].metrics["auc"].low > 0.5]


def analyse_external_models(
    given: ValidationCohort, stored: StoredModel | None, stored_metrics: dict[str, Estimate]
) -> tuple[Validation, dict[str, ModelResult]]:
    """Evaluate and compare the models in `given` without refitting them.

    Returns the section's result, and a ModelResult for each model and the baseline. The first model is
    also recalibrated if it is miscalibrated or is only a score. `stored` and `stored_metrics` come from an
    earlier report, if there is one.
    """
    kind, data = make_kind(given.settings), given.data
    reversed_scores = tuple(
        name
        for name, model in given.models.items()
        if model.is_rank_only
        and get_traits(given.settings.kind).has_cutoffs
        and detect_low_positive(data.y, model.predicted, data.sample_weight)
    )
    predictions = {
        name: PredictionSet.from_dataset(data, model.predicted[None] * (-1 if name in reversed_scores else 1))
        for name, model in given.models.items()
    }
    curves = {
        name: _compute_curves(kind, predictions[name], model.is_rank_only)
        for name, model in given.models.items()
    }
    name, first_model = next(iter(given.models.items()))
    factors = [column.name for column in given.subgroups.columns if column.levels]
    assessment, training_row_count = None, stored.data.rows_training if stored else 0
    if not first_model.is_rank_only:
        assessment = evaluate_predictions(
            kind, predictions[name], None, given.subgroups, factors, first_model.terms, training_row_count
        )

    null_model = kind.fitter.fit_null_model(TrainingSet(data, data.row_indices, kind.fitter))
    null_predictions = PredictionSet.from_dataset(data, null_model.predict(data.table)[None])
    models = {
        "baseline": ModelResult(
            terms=[],
            metrics=kind.evaluator.compute_metrics(null_predictions),
            gain=_estimate_skill(kind, null_predictions, null_predictions),
            tied=False,
        )
    }
    for model_name, model in given.models.items():
        stored_model = stored if stored and model_name == stored.name else None
        models[model_name] = ModelResult(
            terms=model.terms,
            metrics=curves[model_name].metrics,
            external=curves[model_name].metrics,
            gain=UNDEFINED
            if model.is_rank_only
            else _estimate_skill(kind, predictions[model_name], null_predictions),
            tied=False,
            formula=stored_model.formula if stored_model else None,
            interval=stored_model.interval if stored_model else None,
        )

    findings: list[Finding] = [
        replace(finding, evidence=finding.evidence | {"source": "given"})
        for finding in (assessment.findings if assessment else ())
    ]
    should_recalibrate = first_model.is_rank_only or bool(findings)
    if (
        kind.evaluator.concordance_function
        and not models[name].metrics[kind.evaluator.skill_metric].low > kind.evaluator.null_skill
    ):
        findings.append(
            caution(
                "no_discrimination",
                reversed=models[name].metrics[kind.evaluator.skill_metric].high < kind.evaluator.null_skill,
            )
        )
    result = Validation(
        findings=tuple(findings),
        rows=data.row_count,
        subjects=data.subject_count,
        events=kind.encoder.count_events(data.y, data.frequencies),
        sources={
            model_name: _get_model_source(model_name, model, stored)
            for model_name, model in given.models.items()
        },
        curves=curves,
        reversed_scores=reversed_scores,
        assessment=assessment,
        before=stored_metrics,
        cohorts=compare_cohorts(stored.formula, stored.data.profiles, data) if stored else None,
        recalibrated=_recalibrate_model(kind, given, first_model, predictions[name])
        if should_recalibrate
        else None,
        pairs=[
            ModelPair(
                first=a,
                second=b,
                change=compare_predictions(
                    kind,
                    predictions[a],
                    predictions[b],
                    given.models[a].is_rank_only or given.models[b].is_rank_only,
                ),
            )
            for a, b in combinations(predictions, 2)
        ],
    )
    return result, models


def _get_model_source(name: str, model: ExternalModel, stored: StoredModel | None) -> ModelSource:
    if stored and name == stored.name:
        return "report"
    return "coefficients" if model.formula else "score" if model.is_rank_only else "column"


def _estimate_skill(kind: Kind, predictions: PredictionSet, null_predictions: PredictionSet) -> Estimate:
    """Return the skill score, 1 - loss / null loss, of `predictions` against `null_predictions`."""
    return estimate_skill_score(
        predictions.compute_losses(kind.fitter),
        null_predictions.compute_losses(kind.fitter),
        predictions,
    )


def _compute_curves(kind: Kind, predictions: PredictionSet, is_rank_only: bool) -> ModelCurves:
    """Return a model's metrics and curves; only rank metrics and the ROC curve if `is_rank_only`."""
    if not is_rank_only:
        return compute_model_curves(kind, predictions)
    metrics = {
        name: metric(predictions) if name in RANK_METRICS else UNDEFINED
        for name, metric in kind.evaluator.metrics.items()
    }
    roc = (
        kind.evaluator.compute_summary_plot(predictions)[0] if kind.fitter.prediction_type == "risk" else None
    )
    return ModelCurves(metrics=metrics, roc=roc, mean_calibration=None, benefit=None)


def _recalibrate_model(
    kind: Kind, given: ValidationCohort, model: ExternalModel, predictions: PredictionSet
) -> Recalibration | None:
    data, original_predictions = given.data, None if model.is_rank_only else predictions
    if model.formula:
        return recalibrate_formula(kind, model.formula, data, original_predictions)
    # Express prediction columns as a formula, on the kind's link scale.
    table, names, coef = data.table, model.terms, np.ones((1, 1))
    if needs_link_transform := kind.fitter.link_class.diverges_at_zero and not model.is_rank_only:
        table = transform_to_link_scale(table, names[0], kind.fitter.link, kind.settings.target.exposure)
    if is_multiclass := len(names) > 1:  # each level's log odds against the first; of grades, only the last's
        coef = np.vstack([-np.ones(len(names) - 1), np.eye(len(names) - 1)])
        coef = coef if kind.fitter.link_class.has_predictor_per_level else coef[:, -1:]
    inputs = [make_column_spec(table, name) for name in names]
    design_spec = DesignSpec(
        tuple(
            replace(column_spec, log=True, floor=MIN_PROBABILITY) if is_multiclass else column_spec
            for column_spec in inputs
        ),
        tuple(Feature(name, (BasisFunction(name),)) for name in names),
    )
    formula = Formula.from_coefficients(np.zeros(coef.shape[1]), coef, kind.fitter.link).with_design(
        design_spec
    )
    recalibration = recalibrate_formula(kind, formula, replace(data, table=table), original_predictions)
    return recalibration and replace(recalibration, relinks=needs_link_transform)
