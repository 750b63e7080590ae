"""The analysis of an effect report, from its cohort to its result. Nothing in it is selected by the outcome."""

from copy import replace

import numpy as np

from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import DesignSpec, Feature
from fitbrief.analyses.effects import confounding
from fitbrief.analyses.effects.baseline import compute_moments, describe_baseline
from fitbrief.analyses.effects.cohort import EffectCohort
from fitbrief.analyses.effects.findings import list_findings
from fitbrief.analyses.effects.measures import ExposureEffects
from fitbrief.analyses.effects.models import EffectAnalysis
from fitbrief.analyses.effects.records import EffectContrast, EffectResult, GradeCut, Measures, RowFlow
from fitbrief.analyses.effects.regression import get_row_weights
from fitbrief.analyses.effects.subgroups import analyse_subgroups


def _collect_measures(pair: tuple[ExposureEffects, ExposureEffects] | None, index: int) -> Measures:
    """Return the measures of contrast `index` from a (conditional, absolute) `pair` of fits; empty for None."""
    if pair is None:
        return {}
    effects, absolute = pair
    conditional = effects.estimate_measures(index)
    return conditional if absolute is effects else absolute.estimate_measures(index) | conditional


def analyse_effect(cohort: EffectCohort) -> EffectResult:
    """Estimate the crude and adjusted effects in `cohort`, with the checks that its design calls for."""
    analysis = EffectAnalysis(cohort)
    data, design, fitter, (labels, group_indices) = (
        analysis.data,
        analysis.design,
        analysis.fitter,
        analysis.grouping,
    )
    analysis.check_groups()
    is_randomised, weights = fitter.settings.analysis.randomised, get_row_weights(data)
    crude = analysis.fit_model_pair(adjusted=False)
    adjusted = analysis.fit_model_pair(adjusted=True) if cohort.adjusted_for else None
    weighted = analysis.fit_model_pair(adjusted=True, weighted=True) if analysis.weight_sets else None
    primary = (adjusted or crude)[0]
    contrasts = []
    for index in range(1, len(design.labels)):
        contrast = EffectContrast(
            level=design.labels[index],
            reference=design.labels[0],
            crude=_collect_measures(crude, index),
            adjusted=_collect_measures(adjusted, index),
            crude_p_value=crude[0].compute_p_value(index),
            adjusted_p_value=adjusted[0].compute_p_value(index) if adjusted else np.nan,
            weighted=_collect_measures(weighted, index),
        )
        if not is_randomised:
            outcome_sd = (
                compute_moments(fitter.encoder.to_scalar_outcome(data.y), weights, data.frequencies)[1] ** 0.5
            )
            e_value, e_value_limit = confounding.compute_e_values(contrast.primary, outcome_sd)
            contrast = replace(contrast, e_value=e_value, e_value_limit=e_value_limit)
        contrasts.append(contrast)
    indicators = np.eye(len(labels))[:, 1:]
    by_group = (
        crude[1]
        if design.level_indices is not None
        else analysis.fit_effects(
            adjusted=False,
            cut=analysis.headline_cut,
            design=replace(
                design,
                spec=DesignSpec((), (Feature("", ()),) * (len(labels) - 1)),
                exposure=indicators[group_indices],
                settings=indicators,
            ),
        )
    )
    grades, cut_models = (
        fitter.settings.target.levels,
        {k: analysis.fit_effects(adjusted=True, cut=k) for k in analysis.grade_cuts},
    )
    model = primary.models[0]
    audit, baseline_indices = cohort.prepared.audit, analysis.baseline_indices
    result = EffectResult(
        column=cohort.exposure,
        adjusted_for=list(cohort.adjusted_for),
        randomised=is_randomised,
        is_continuous=design.level_indices is None,
        measure=primary.measure,
        contrasts=contrasts,
        groups=[analysis.describe_group(k, by_group, adjusted and adjusted[1]) for k in range(len(labels))],
        joint_p_value=primary.compute_p_value(),
        covariance=model.method,
        cluster_count=data.subject_count,
        separated=model.separated,
        imputations=len(design.covariate_sets) * (len(design.covariate_sets) > 1),
        rows_without_exposure=cohort.rows_without_exposure,
        flow=RowFlow(
            read=audit.rows_read,
            excluded=sum(rule.rows for rule in audit.exclusions),
            without_outcome=audit.rows_without_outcome,
        ),
        uses_spline=bool(design.spec.inputs[0].knots),
        baseline=describe_baseline(
            replace(cohort.baseline, values=cohort.baseline.values[baseline_indices]),
            group_indices[baseline_indices],
            weights[baseline_indices],
            np.mean(analysis.weight_sets, axis=0)[baseline_indices] if weighted else None,
            select_weights(data.frequencies, baseline_indices),
        ),
        overlap=confounding.describe_overlap(
            np.mean(analysis.propensity_sets, axis=0), group_indices, weights, data.frequencies
        )
        if weighted
        else None,
        subgroups=analyse_subgroups(fitter, data, design, cohort.subgroups),
        dose_response=analysis.estimate_dose_response(),
        grade_cuts=[
            GradeCut(
                grade=grades[k], measures=[effects.estimate_measures(j) for j in range(1, len(design.labels))]
            )
            for k, effects in cut_models.items()
        ],
        headline_grade="" if analysis.headline_cut is None else grades[analysis.headline_cut],
        time_ticks=analysis.time_ticks,
        proportional_hazards_p_value=analysis.compute_hazards_p_value(primary),
    )
    findings = sorted(
        [*list_findings(analysis, result), *cohort.findings], key=lambda f: f.severity != "caution"
    )
    return replace(result, findings=tuple(findings))
