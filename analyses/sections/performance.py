"""The assessment of the recommended model's cross-validated predictions."""

from copy import replace

from fitbrief.analyses.validation.evaluation import Assessment, evaluate_predictions
from fitbrief.analyses.validation.evidence import Evidence


def analyse_performance(evidence: Evidence) -> Assessment | None:
    """Evaluate the recommended model's out-of-fold predictions, or return None without a signal."""
    if not evidence.has_signal:
        return None
    subgroup_table = evidence.cohort.subgroups
    subgroup_table = replace(subgroup_table, values=subgroup_table.values[evidence.cv_splits.test_slice])
    input_names = [column_spec.name for column_spec in evidence.formula.inputs]
    assessment = evaluate_predictions(
        evidence.kind, *evidence.decision_results, subgroup_table, evidence.data.factors, input_names
    )
    # Under complete separation the coefficients' scale is arbitrary, so no recalibration on these rows can mend it.
    is_separated = any(
        finding.evidence.get("complete") for finding in evidence.evaluator.get_findings("final", evidence)
    )
    calibration_findings = () if is_separated else assessment.findings
    if _is_misread(assessment, evidence):
        calibration_findings = (replace(assessment.findings[0], code="misread"),)
    return replace(
        assessment,
        findings=(*calibration_findings, *evidence.evaluator.get_findings("performance", evidence)),
    )


def _is_misread(assessment: Assessment, evidence: Evidence) -> bool:
    """Return whether the model misses the mean outcome of exchangeable test rows, which a fit to them cannot do.

    Another period or centre may have another mean, so a forward or block validation proves nothing.
    """
    strategy, calibration = evidence.data.cv_strategy, assessment.mean_calibration
    if strategy.is_time_series or strategy.has_heterogeneous_folds or calibration is None:
        return False
    # The confidence scale compares the likeliest class's probability with its accuracy, and not with a mean outcome.
    return (calibration.off and calibration.scale != "confidence") or assessment.level_off is not None
