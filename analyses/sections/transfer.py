"""Full evaluation of the recommended model on the holdout and external test sets."""

from copy import replace

from fitbrief.analyses.core.audit import Profile
from fitbrief.analyses.core.dataset import Dataset, select_subtable
from fitbrief.analyses.core.records import Record, Result
from fitbrief.analyses.validation.evaluation import Assessment, evaluate_predictions
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.external_validation import (
    CohortComparison,
    Recalibration,
    compare_cohorts,
    recalibrate_formula,
)


class HeldOutEvaluation(Record):
    rows: int
    events: int | None
    assessment: Assessment
    cohorts: CohortComparison | None  # held-out rows are of the same cohort
    recalibrated: Recalibration | None


class Transfer(Result):
    tests: dict[str, HeldOutEvaluation]  # "holdout" and "external"


def analyse_test_sets(evidence: Evidence) -> Transfer | None:
    """Evaluate the recommended model on each test set; None if there is no signal or no test set."""
    if not (evidence.has_signal and evidence.cohort.tests):
        return None
    tests = {
        source: _evaluate_test_set(evidence, source, data) for source, data in evidence.cohort.tests.items()
    }
    findings = (
        replace(finding, evidence=finding.evidence | {"source": source})
        for source, test in tests.items()
        for finding in test.assessment.findings
    )
    return Transfer(findings=tuple(findings), tests=tests)


def _evaluate_test_set(evidence: Evidence, source: str, data: Dataset) -> HeldOutEvaluation:
    """Evaluate the recommended model, without refitting, on the hold-out or external rows of `data`."""
    kind, formula, training_table = evidence.kind, evidence.formula, evidence.data.table
    predictions = kind.evaluator.apply_threshold(
        evidence.predict_final(evidence.recommended, data), evidence.decision_results[1]
    )
    subgroup_names = [
        column.name for column in evidence.cohort.subgroups.columns if column.name in data.table
    ]
    input_names = [column_spec.name for column_spec in formula.inputs]
    is_external, subgroup_table = (
        source == "external",
        select_subtable(data.table, data.row_indices, subgroup_names),
    )
    assessment = evaluate_predictions(
        kind,
        predictions,
        None,
        subgroup_table,
        evidence.data.factors,
        input_names,
        evidence.data.row_count,
        not is_external,
    )
    profiles = {
        name: Profile.from_values(
            training_table[name], training_table.get_column(name).levels, evidence.data.sample_weight
        )
        for name in input_names
        if is_external
    }
    return HeldOutEvaluation(
        rows=data.row_count,
        events=kind.encoder.count_events(data.y, data.frequencies),
        assessment=assessment,
        cohorts=compare_cohorts(formula, profiles, data) if is_external else None,
        recalibrated=recalibrate_formula(kind, formula, data, predictions)
        if is_external and assessment.findings
        else None,
    )
