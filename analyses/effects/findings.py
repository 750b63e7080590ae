"""The cautions and notes of an effect report."""

from collections.abc import Iterator

from fitbrief.analyses.core.records import Finding, caution, note
from fitbrief.analyses.effects.models import EffectAnalysis
from fitbrief.analyses.effects.records import EffectResult

ALPHA = 0.05
MAX_EXTREME_PROPORTION = 0.1  # of the rows; above it, overlap is poor
MAX_LOST_PROPORTION = 0.1  # of the eligible rows
MIN_EVENTS_PER_COEFFICIENT = 5  # Vittinghoff and McCulloch (2007)
MIN_CLUSTERS = 30  # with fewer, even the jackknife can be too small
MIN_GROUP_SIZE = 10  # rows or events; with fewer, Wald intervals are rough
MAX_WEIGHTED_DIFFERENCE = 0.25  # Rubin (2001)


def list_findings(analysis: EffectAnalysis, result: EffectResult) -> Iterator[Finding]:
    """Yield the cautions and notes on sparse data, overlap, lost rows and model assumptions for `result`."""
    data, design, audit = analysis.data, analysis.design, analysis.cohort.prepared.audit
    is_binary = analysis.family in ("binomial", "conditional_logistic")
    sizes = {
        g.level: g.rows if g.events is None else min(g.events, g.rows - g.events) if is_binary else g.events
        for g in result.groups
    }
    smallest = min(sizes, key=sizes.__getitem__)
    if not result.is_continuous and sizes[smallest] < MIN_GROUP_SIZE:
        yield caution("effect_sparse", column=result.column, level=smallest, count=sizes[smallest])
    if result.separated and sizes[smallest]:
        yield note("effect_separation")
    if result.overlap and result.overlap.extreme_proportion > MAX_EXTREME_PROPORTION:
        yield caution("poor_overlap", share=result.overlap.extreme_proportion)
    elif unbalanced := [
        row.column
        for row in result.baseline
        if row.column in result.adjusted_for and abs(row.weighted_difference) > MAX_WEIGHTED_DIFFERENCE
    ]:
        yield note("effect_imbalance", columns=list(dict.fromkeys(unbalanced)))
    if any(
        not contrast.adjusted[name].low <= estimate.value <= contrast.adjusted[name].high
        for contrast in result.contrasts
        for name, estimate in contrast.weighted.items()
        if name == result.measure
    ):
        yield caution("effect_model_dependent")
    if not (result.randomised or result.adjusted_for):
        yield caution("effect_unadjusted")
    coefficient_count = design.exposure.shape[1] + design.covariate_sets[0].shape[1]
    if result.adjusted_for and sum(sizes.values()) < MIN_EVENTS_PER_COEFFICIENT * coefficient_count:
        yield caution("effect_overfitted", count=sum(sizes.values()), coefficients=coefficient_count)
    if result.covariance == "jackknife" and data.subject_count < MIN_CLUSTERS:
        yield caution("effect_few_clusters", count=data.subject_count)
    lost_count = audit.rows_without_outcome + audit.rows_incomplete + result.rows_without_exposure
    if lost_count > MAX_LOST_PROPORTION * (lost_count + data.row_count):
        yield caution("effect_rows_lost", rows=lost_count, share=lost_count / (lost_count + data.row_count))
    if result.proportional_hazards_p_value < ALPHA:
        yield caution("effect_hazards_drift", p_value=result.proportional_hazards_p_value)
    if result.dose_response and result.dose_response.curvature_p_value < ALPHA and not result.uses_spline:
        yield caution("effect_curved", p_value=result.dose_response.curvature_p_value)
