"""Incremental value of added columns: nested models without term selection, compared on the same folds."""

from copy import replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import Estimate, Points, Record, Result
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.inference.joint_tests import JointTest, compute_wald_test
from fitbrief.analyses.procedures.models import require_formula_model
from fitbrief.analyses.procedures.multiple_imputation import fit_with_multiple_imputation
from fitbrief.analyses.procedures.registry import PROCEDURES
from fitbrief.analyses.procedures.training import FitError, Procedure, TrainingSet
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.evaluator import Kind
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.mean_calibration import MeanCalibration, compute_mean_calibration
from fitbrief.analyses.validation.model_results import score_predictions
from fitbrief.analyses.validation.net_benefit import DecisionCurve, compute_decision_curve
from fitbrief.analyses.validation.paired_comparison import PairedComparison, compare_predictions
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.errors import InputError

ALPHA, STRICT_ALPHA = 0.05, 0.01
# Rows or events. With fewer, unpenalised fits overfit and the test is anti-conservative (Vittinghoff, 2007).
MIN_ROWS_PER_PARAMETER = 5


class ModelCurves(Record):
    """The metrics and plot data of one of the compared models."""

    metrics: dict[str, Estimate]
    roc: Points | None
    mean_calibration: MeanCalibration | None = Field(validation_alias="face", serialization_alias="face")
    benefit: DecisionCurve | None


class Added(Result):
    columns: list[str]
    others: int
    model: Literal["full", "ridge"]
    base: ModelCurves
    extended: ModelCurves
    change: PairedComparison
    test: JointTest | None
    test_by: Literal["likelihood", "wald"] | None
    # related: the test shows it, but no clear gain in the folds
    verdict: Literal["useful", "related", "none"]


def analyse_added_value(evidence: Evidence) -> Added | None:
    """Compare the models with and without the `--added` columns, or return None if there are none.

    Raises InputError if no base column remains, or if the two models cannot both be cross-validated.
    """
    data, options = evidence.data, evidence.settings.predictors
    if not evidence.settings.analysis.added:
        return None
    added_columns = list(
        dict.fromkeys(data.table.get_column(name).name for name in evidence.settings.analysis.added)
    )
    base_columns = [name for name in data.names if name not in added_columns]
    if not base_columns:
        raise InputError("--added names every predictor, so there is no base model to add them to.")
    base_data = data.select_columns(base_columns)
    base_options: dict[str, object] = {
        "force": tuple(name for name in options.force if name in base_columns),
        "interactions": tuple(pair for pair in options.interactions if set(pair) <= set(base_columns)),
    }
    minority_class = evidence.encoder.count_minority_class(data.y, data.frequencies)
    has_enough_rows = (
        min(minority_class[0] if minority_class else data.row_count, data.row_count)
        >= MIN_ROWS_PER_PARAMETER * data.parameter_count
    )
    candidate_procedures: dict[Literal["full", "ridge"], Procedure] = (
        {"full": evidence.fitter.fit_full_model} if has_enough_rows else {}
    )
    if not get_traits(evidence.settings.kind).is_hand_calculable:  # no ridge is fitted under a dosing loss
        candidate_procedures["ridge"] = PROCEDURES["ridge"][0]
    for model, fit in candidate_procedures.items():
        # Impute both as the report's own models are, so that imputation does not confound the comparison.
        procedure: dict[str, Procedure] = {model: partial(fit_with_multiple_imputation, procedure=fit)}
        extended_result = evidence.validated.get(model) or evidence.cross_validate(procedure).get(model)
        if extended_result and (
            base_result := evidence.cross_validate(procedure, base_data, **base_options).get(model)
        ):
            break
    else:
        raise InputError(
            "The models with and without the --added columns could not both be fitted in every fold. "
            f"Use --drop until there are at least {MIN_ROWS_PER_PARAMETER} rows or events for each coefficient."
        )
    change = compare_predictions(evidence.kind, extended_result.scored, base_result.scored)
    test, test_method = (
        (None, None)
        if extended_result.models[0].is_shrunk
        else _test_added_columns(evidence, base_data, added_columns, base_options)
    )
    assert change.gain
    is_significant = test.p_value < ALPHA if test else change.gain.low > 0
    # The test has far more power than the gain's interval (Pepe and others, 2013).
    is_useful = change.gain.low > 0 or (test and test.p_value < STRICT_ALPHA and change.gain.value > 0)
    return Added(
        columns=added_columns,
        others=len(base_columns),
        model=model,
        base=compute_model_curves(evidence.kind, base_result.scored),
        extended=replace(
            compute_model_curves(evidence.kind, extended_result.scored),
            metrics=score_predictions(evidence, extended_result.scored),
        ),
        change=change,
        test=test,
        test_by=test_method,
        verdict="none" if not is_significant else "useful" if is_useful else "related",
    )


def compute_model_curves(kind: Kind, predictions: PredictionSet) -> ModelCurves:
    """Return the metrics and mean calibration of `predictions` and, for risks, their ROC and decision curves."""
    scalar_predictions = kind.evaluator.to_calibration_scale(predictions)
    return ModelCurves(
        metrics=kind.evaluator.compute_metrics(predictions),
        roc=kind.evaluator.compute_summary_plot(predictions)[0]
        if kind.fitter.prediction_type == "risk"
        else None,
        mean_calibration=compute_mean_calibration(
            scalar_predictions, kind.evaluator.calibration_scale, kind.evaluator.overprediction_weight
        ),
        benefit=compute_decision_curve(scalar_predictions, kind.settings.analysis)
        if kind.evaluator.calibration_scale == "risk"
        else None,
    )


def _test_added_columns(
    evidence: Evidence, base_data: Dataset, added_columns: list[str], base_options: dict[str, object]
) -> tuple[JointTest | None, Literal["likelihood", "wald"] | None]:
    """Return the joint test of `added_columns` and its method, or (None, None) if it cannot be computed.

    The likelihood ratio test is used for independent and complete rows, and otherwise the Wald test.
    """
    data, training_set, likelihood = (
        evidence.data,
        evidence.training_set,
        evidence.fitter.make_likelihood(evidence.data.y, evidence.data.sample_weight),
    )
    try:
        model = evidence.formula_models.get("full") or require_formula_model(
            fit_with_multiple_imputation(training_set, evidence.fitter.fit_full_model)
        )
    except FitError:
        return None, None
    covariance = evidence.fitter.compute_coefficient_covariance(model, data)
    if covariance.method != "classical" or covariance.between_imputation:
        wald_test = compute_wald_test(
            model.formula, covariance, lambda feature: any(p.input in added_columns for p in feature.parts)
        )
        return wald_test, "wald" if wald_test else None
    X = TrainingSet(base_data, base_data.row_indices, evidence.fitter.with_predictors(**base_options)).X
    base_fit, extended_fit = fit_model(X, likelihood), fit_model(training_set.X, likelihood)
    ranks = [int(np.count_nonzero(~fit.aliased)) for fit in (base_fit, extended_fit)]
    if (df := ranks[1] - ranks[0]) < 1:
        return None, None
    loglik_gain = max(extended_fit.loglik - base_fit.loglik, 0)
    p_value = likelihood.compute_p_value(loglik_gain, df, ranks[1] + 1)
    return JointTest(term="", statistic=2 * loglik_gain, df=df, p_value=p_value), "likelihood"
