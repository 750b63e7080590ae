"""From a study to its results: read, prepare, validate, analyse."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

lazy import pandas as pd

from fitbrief.analyses.cohort.leakage_sensitivity import CohortFit, fit_with_leakage_sensitivity
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.estimators import fit_estimator_model
from fitbrief.analyses.validation.evidence import build_evidence
from fitbrief.analyses.validation.model_results import describe_forward, describe_models
from fitbrief.data.errors import InputError
from fitbrief.reports.builds.cohorts import load_cohort
from fitbrief.reports.builds.disclosure import apply_disclosure_check
from fitbrief.reports.builds.effect import estimate_study_effect
from fitbrief.reports.builds.validation import validate_study
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.sections import BUILT_IN_SECTIONS, Section
from fitbrief.reports.serialization.versions import get_versions
from fitbrief.reports.study.sources import Source
from fitbrief.reports.study.toml_file import redact_study
from fitbrief.templates.results import Presentation, Results

PRIORITY_FINDINGS = ("misread", "no_signal", "leak", "batch_limits")
BOOTSTRAP_SECTIONS = ("shapes", "stability")


def fit_study(
    study: Study,
    sources: dict[str, Source],
    workers: Workers,
    frame: pd.DataFrame | None = None,
    estimators: Mapping[str, Any] | None = None,
    sections: Sequence[Section] = (),
) -> Results:
    """Read the study's data, fit and cross-validate its models, run every section, and apply the disclosure check.

    Parameters
    ----------
    study : Study
        If it supplies existing models, they are validated and nothing is fitted.
    sources : dict of str to Source
        The input files, by role.
    workers : Workers
        Runs the folds and bootstraps, and reports progress.
    frame : DataFrame, optional
        Replaces the main file.
    estimators : mapping of str to estimator, optional
        scikit-learn estimators to include in the comparison.
    sections : sequence of Section
        Custom sections, in addition to the built-in ones.
    """
    for name in {s.name for s in BUILT_IN_SECTIONS}.intersection(s.name for s in sections):
        raise InputError(f'"{name}" is the name of a built-in section. Give yours another.')
    if study.analysis.effect:
        if estimators or sections:
            raise InputError(
                "An effect report fits no prediction model, so it takes no estimators or custom sections."
            )
        workers.report_stage(f"Estimating the effect in {sources['main'].name}")
        return estimate_study_effect(study, sources, frame)
    if study.is_validation_only:
        workers.report_stage(f"Testing the given models on {sources['main'].name}")
        return validate_study(study, sources, frame)
    extra_procedures = {
        name: partial(fit_estimator_model, estimator=estimator)
        for name, estimator in (estimators or {}).items()
    }

    def fit_models(trusted_columns: Sequence[str]) -> CohortFit:
        workers.report_stage(f"Reading {sources['main'].name}")
        prepared = load_cohort(study, sources, frame, trusted_columns)
        workers.report_stage(
            f"Fitting and cross-validating the models on {prepared.cohort.train.row_count:,} rows"
        )
        return prepared, build_evidence(
            prepared.cohort, make_kind(prepared.settings), extra_procedures, workers.submit_tasks
        )

    prepared, evidence = fit_with_leakage_sensitivity(fit_models)
    workers.report_stage("Checking and bootstrapping the recommended model")
    # runs on the workers, while this process analyses the sections that need no bootstrap
    evidence.start_bootstrap_fits()
    models, all_sections = describe_models(evidence), (*BUILT_IN_SECTIONS, *sections)
    analysed = {
        s.name: s.analyse(evidence) for s in sorted(all_sections, key=lambda s: s.name in BOOTSTRAP_SECTIONS)
    }
    section_results = {s.name: result for s in all_sections if (result := analysed[s.name]) is not None}
    findings = [
        *prepared.findings,
        *(finding for result in section_results.values() for finding in result.findings),
    ]
    findings.sort(key=lambda f: (f.severity != "caution", (*PRIORITY_FINDINGS, f.code).index(f.code)))
    results = Results(
        kind=prepared.settings.kind,
        recommended=evidence.recommended,
        findings=findings,
        data=prepared.audit,
        models=models,
        forward=describe_forward(evidence),
        versions=get_versions(),
        presentation=Presentation(study=redact_study(study)),
        sections={name: json.loads(result.model_dump_json()) for name, result in section_results.items()},
    )
    return apply_disclosure_check(results, prepared.cohort.train, prepared.rare_outcome_levels)
