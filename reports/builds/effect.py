"""The effect report: read the table, estimate the effect of one exposure, and fit no prediction model."""

lazy import pandas as pd

from fitbrief.analyses.core.records import UNDEFINED
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.effects.analysis import analyse_effect
from fitbrief.analyses.effects.cohort import EffectCohort, prepare_effect_cohort
from fitbrief.analyses.validation.model_results import ModelResult
from fitbrief.reports.builds.disclosure import apply_disclosure_check
from fitbrief.reports.serialization.versions import get_versions
from fitbrief.reports.study.loading import describe_files, load_table
from fitbrief.reports.study.sources import Source
from fitbrief.reports.study.toml_file import redact_study
from fitbrief.templates.results import Presentation, Results


def load_effect_cohort(
    study: Study, sources: dict[str, Source], frame: pd.DataFrame | None = None
) -> EffectCohort:
    """Read the study's main file, or `frame`, and return the cohort of its `effect`."""
    table = load_table(study, sources, frame)
    files = describe_files(sources, table)
    return prepare_effect_cohort(study, table, files)


def estimate_study_effect(study: Study, sources: dict[str, Source], frame: pd.DataFrame | None) -> Results:
    """Return the results of the study's `effect` on its table, or on `frame` if given.

    The one stored model has no formula, since its other coefficients are not effects. Its metrics are the primary
    measures, which checks and diffs read.
    """
    cohort = load_effect_cohort(study, sources, frame)
    result, prepared = analyse_effect(cohort), cohort.prepared
    model = ModelResult(
        terms=prepared.audit.predictors, metrics=result.collect_metrics(), gain=UNDEFINED, tied=True
    )
    results = Results(
        kind=prepared.settings.kind,
        recommended="full",
        findings=list(result.findings),
        data=prepared.audit,
        models={"full": model},
        forward=None,
        versions=get_versions(),
        presentation=Presentation(study=redact_study(study)),
        sections={},
        effect=result,
    )
    return apply_disclosure_check(results, prepared.cohort.train, prepared.rare_outcome_levels)
