"""Model comparison: presence of signal, the gap to the boosting benchmark, and dominance of a single column."""

from typing import Literal

from pydantic import Field

from fitbrief.analyses.core.records import Array, Estimate, Finding, Points, Real, Result, caution, note
from fitbrief.analyses.procedures.penalised import L1_RATIOS
from fitbrief.analyses.procedures.registry import PROCEDURES
from fitbrief.analyses.procedures.selection import SubsetModel
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.model_comparison import WEAK_SKILL_THRESHOLD
from fitbrief.analyses.validation.prediction_set import PredictionSet

LARGE_BENCHMARK_SKILL = 0.15  # of the recommended model's loss
MIN_DOMINANT_SKILL_RATIO = 0.9  # of the skill of all the other columns together
MIN_DOMINANT_SKILL, SUSPICIOUS_SKILL = 0.5, 0.8  # R², or 2 AUC - 1, from one column
SKILL_MARGIN = 0.1
MAX_ASSOCIATED_TERMS = 3


class Comparison(Result):
    folds: int
    repeats: int
    fold_rows: int  # that each fold trained on
    sampled: bool  # which were a sample of its training rows
    shortened: bool = False  # `Dataset.is_large`
    searches_shortened: bool = False  # least squares always runs its searches to the end
    sampling_gap: float | None  # 1 - apparent loss / cross-validated loss
    best: str
    weak: bool
    related: bool  # a predictor is associated with the outcome, even without significant skill
    leads: tuple[str, ...] = ()  # the strongest such predictors, where there is no signal
    relation_p: Real | None = None
    is_association_significant: bool = Field(
        default=False, validation_alias="relation_shown", serialization_alias="relation_shown"
    )  # by that p-value
    provisional: bool = False  # the recommended formula's skill interval includes zero
    reaching: bool = False  # the models' intervals are extended towards their apparent values
    has_recent_extension: bool = False  # they are extended towards their values in a series' last periods
    left_out: dict[str, str]
    errors: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    benchmark_verdict: Literal["far_ahead", "ahead", "unsure", "level", "behind"] | None = Field(
        validation_alias="yardstick", serialization_alias="yardstick"
    )
    benchmark_skill: Estimate | None = Field(
        validation_alias="yardstick_gain", serialization_alias="yardstick_gain"
    )
    points: Points  # the summary plot: the ROC curve, or predicted against actual
    risks: Array  # for classification, each class's histogram


def analyse_comparison(evidence: Evidence) -> Comparison:
    """Return the cross-validation design, the evidence of signal, and the comparison with the boosting benchmark."""
    findings: list[Finding] = []
    benchmark_verdict, benchmark_skill = None, None
    if "boosting" in evidence.validated:
        benchmark_skill = evidence.estimate_skill("boosting", reference=evidence.recommended)
        ahead_verdict: Literal["far_ahead", "ahead"] = (
            "far_ahead" if benchmark_skill.value >= LARGE_BENCHMARK_SKILL else "ahead"
        )
        tied_verdict: Literal["unsure", "level"] = (
            "unsure" if benchmark_skill.high >= LARGE_BENCHMARK_SKILL else "level"
        )
        benchmark_verdict = (
            ahead_verdict
            if benchmark_skill.low > 0
            else "behind"
            if benchmark_skill.high < 0
            else tied_verdict
        )
    is_prespecified = evidence.settings.analysis.prespecified
    if not evidence.has_signal or (is_prespecified and not evidence.has_association):
        findings.append(caution("no_signal"))
    if benchmark_verdict == "far_ahead":
        findings.append(caution("boosting_ahead"))
    findings += [*evidence.evaluator.get_findings("comparison", evidence), *_report_dominant_column(evidence)]
    plotted_predictions = evidence.validated[
        evidence.recommended if evidence.has_signal else evidence.best_model
    ].scored
    train_indices, sampled = (
        max((row_indices for row_indices, _ in evidence.cv_splits.splits), key=evidence.data.count_rows),
        evidence.cv_splits.is_subsampled,
    )
    apparent_loss = evidence.compute_apparent_loss(evidence.recommended)
    points, histograms = evidence.evaluator.compute_summary_plot(plotted_predictions)
    return Comparison(
        findings=tuple(findings),
        folds=len(evidence.cv_splits.splits) // len(evidence.cv_splits.folds),
        repeats=len(evidence.cv_splits.folds),
        fold_rows=evidence.data.count_rows(train_indices),
        sampled=sampled,
        shortened=evidence.data.is_large,
        searches_shortened=not evidence.fitter.likelihood_class.is_least_squares
        and (evidence.data.is_large or not L1_RATIOS.keys().isdisjoint(evidence.validated)),
        sampling_gap=1 - apparent_loss / evidence.mean_losses[evidence.recommended] if sampled else None,
        best=evidence.best_model,
        weak=evidence.estimate_skill(evidence.recommended).value < WEAK_SKILL_THRESHOLD,
        related=evidence.has_association,
        relation_p=None
        if is_prespecified
        else evidence.association_p_value,  # which has a joint test of its own
        is_association_significant=evidence.is_association_significant,
        provisional=evidence.is_provisional,
        reaching=evidence.has_random_folds,
        has_recent_extension=evidence.data.cv_strategy.is_time_series,
        leads=() if evidence.has_signal else tuple(evidence.associated_terms[:MAX_ASSOCIATED_TERMS]),
        left_out=evidence.failure_codes,
        errors=evidence.error_messages,
        benchmark_verdict=benchmark_verdict,
        benchmark_skill=benchmark_skill,
        points=points,
        risks=histograms,
    )


def _report_dominant_column(evidence: Evidence) -> list[Finding]:
    """Return a finding if the first column of forward selection alone has about the skill of all other
    columns together.
    """
    if "forward" not in evidence.final:
        return []
    data, forward = evidence.data, evidence.get_model("forward", SubsetModel)
    if not evidence.has_signal or not forward.path.terms or len(data.names) < 3:
        return []
    name = forward.design_spec.terms[forward.path.terms[0]]
    if name not in data.table or evidence.training_set.screened_column_count:
        return []

    null_skill = evidence.evaluator.null_skill

    def compute_normalised_skill(predictions: PredictionSet) -> float:
        return (
            evidence.evaluator.metrics[evidence.evaluator.skill_metric](predictions).value - null_skill
        ) / (1 - null_skill)

    def cross_validate_columns(names: list[str], model: str) -> float | None:
        cv_results = evidence.cross_validate(
            {model: PROCEDURES[model][0]}, data.select_columns(names), force=(), interactions=()
        )
        return compute_normalised_skill(cv_results[model].scored) if cv_results else None

    single_skill = cross_validate_columns([name], "full")
    # Leaving one column out of many costs little, so a column far below the whole model cannot qualify.
    if single_skill is None or single_skill < max(
        0.5 * compute_normalised_skill(evidence.scored), MIN_DOMINANT_SKILL
    ):
        return []
    others_skill = cross_validate_columns([other for other in data.names if other != name], "ridge")
    if (
        others_skill is None
        or single_skill < MIN_DOMINANT_SKILL_RATIO * others_skill
        or 1 - single_skill > 2 * (1 - others_skill)
    ):
        return []
    make_finding, is_better = (
        caution if single_skill >= SUSPICIOUS_SKILL else note,
        single_skill > others_skill + SKILL_MARGIN,
    )
    single_skill, others_skill = (
        null_skill + (1 - null_skill) * value for value in (single_skill, others_skill)
    )
    return [
        make_finding(
            "dominant",
            column=name,
            suspect=make_finding is caution,
            better=is_better,
            alone=single_skill,
            others=others_skill,
        )
    ]
