"""External validation of existing models: read, predict and evaluate, without refitting."""

import json
from collections import defaultdict
from copy import replace
from pathlib import Path
from typing import Any

lazy import pandas as pd

from fitbrief.analyses.cohort.external_models import StoredModel, ValidationCohort, prepare_validation_cohort
from fitbrief.analyses.cohort.value_anomalies import mask_missing_codes
from fitbrief.analyses.core.audit import Audit
from fitbrief.analyses.core.disclosure import RARE_LEVEL
from fitbrief.analyses.core.records import caution
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.sections import cutoffs, given
from fitbrief.data.errors import InputError
from fitbrief.reports.builds.disclosure import apply_disclosure_check
from fitbrief.reports.serialization.results import read_results
from fitbrief.reports.serialization.versions import get_versions
from fitbrief.reports.study.loading import describe_files, load_table
from fitbrief.reports.study.sources import Source
from fitbrief.reports.study.toml_file import redact_study
from fitbrief.templates.results import Presentation, Results


def validate_study(study: Study, sources: dict[str, Source], frame: pd.DataFrame | None) -> Results:
    """Evaluate the study's prediction columns, coefficients or stored report on its table, or on `frame` if given."""
    stored_results = read_results(sources["report"].path or Path()) if "report" in sources else None
    stored_model = _extract_stored_model(stored_results, study.outcome.horizon) if stored_results else None
    effective_study = _apply_stored_settings(study, stored_results) if stored_results else study
    table = load_table(effective_study, sources, frame)
    table = mask_missing_codes(table, stored_results.findings) if stored_results else table
    files = describe_files(sources, table)
    cohort = prepare_validation_cohort(effective_study, table, files, stored_model)
    result, models = given.analyse_external_models(
        cohort, stored_model, stored_results.model.metrics if stored_results else {}
    )
    sections = {"given": result, "cutoffs": cutoffs.analyse_external_cutoffs(cohort)}
    is_training_data = stored_results and _get_row_provenance(
        stored_results.presentation.study, stored_results.data
    ) == _get_row_provenance(study, cohort.audit)
    results = Results(
        kind=cohort.settings.kind,
        recommended=next(iter(cohort.models)),
        findings=[*[caution("own_rows")] * bool(is_training_data), *result.findings, *cohort.findings],
        data=cohort.audit,
        models=models,
        forward=None,
        versions=get_versions(),
        presentation=Presentation(study=redact_study(study)),
        sections={
            name: json.loads(section.model_dump_json()) for name, section in sections.items() if section
        },
    )
    model_levels = _get_model_levels(cohort, stored_model)
    return apply_disclosure_check(results, cohort.data, cohort.rare_outcome_levels, model_levels)


def _get_model_levels(cohort: ValidationCohort, stored_model: StoredModel | None) -> dict[str, set[str]]:
    """Return, by column, the levels that the given models name, however few of these rows have them."""
    outcome, model_levels = cohort.audit.outcome, defaultdict[str, set[str]](set)
    model_levels[outcome].update(cohort.audit.target.levels)
    for formula in filter(None, (model.formula for model in cohort.models.values())):
        for basis_function in (
            basis_function for feature in formula.features for basis_function in feature.parts
        ):
            model_levels[basis_function.input].update(basis_function.levels)
    if stored_model:
        audit = stored_model.data
        model_levels[outcome].update(audit.events, audit.non_events, audit.target.competing)
        for name, profile in audit.profiles.items():
            model_levels[name].update(profile.shares)
        for column_spec in stored_model.formula.inputs:
            model_levels[column_spec.name].update(column_spec.levels)
    return model_levels


def _get_row_provenance(study: Study, audit: Audit) -> tuple[object, ...]:
    """Return the checksum, sheet and exclusions that together identify the analysed rows."""
    return audit.files["main"].sha256, study.data.sheet, audit.exclusions


def _extract_stored_model(results: Results, horizons: tuple[float, ...]) -> StoredModel:
    """Return the recommended formula of `results`, at the first of `horizons` if that one is stored."""
    model = results.model
    if not (model.formula and model.interval and model.terms):
        raise InputError("That report recommends no formula, so it has no model to validate.")
    is_other_horizon = horizons and horizons[0] in results.data.target.other_horizons
    formula = model.formula.at_horizon(horizons[0]) if is_other_horizon else model.formula
    has_horizon_interval = is_other_horizon and model.interval.horizon_variances
    interval = model.interval.at_horizon(horizons[0]) if has_horizon_interval else model.interval
    return StoredModel(results.recommended, formula, interval, results.imputes_missing_values, results.data)


def _apply_stored_settings(study: Study, stored_results: Results) -> Study:
    """Return `study` with the stored report's outcome definition, column types and missing-value codes."""
    stored_study, audit, outcome = stored_results.presentation.study, stored_results.data, study.outcome
    if outcome.kind not in (None, stored_results.kind):
        raise InputError(f'The stored model is of the kind "{stored_results.kind}", so leave --kind out.')
    if not set(outcome.horizon) <= set(audit.target.horizons):
        raise InputError("The stored model predicts for its own horizons alone, so leave --horizon out.")
    inherited: dict[str, Any] = {
        "kind": stored_results.kind,
        "horizon": outcome.horizon or tuple(filter(None, [audit.target.horizon])),
    }
    inherited["time"] = (
        outcome.time or audit.design.get_columns("time") or tuple(filter(None, [audit.target.time]))
    )
    inherited |= {
        key: getattr(outcome, key) or getattr(audit.target, key) or None
        for key in ("entry", "strata", "exposure", "trials")
    }
    inherited["time_unit"] = outcome.time_unit or stored_study.outcome.time_unit
    inherited["competing"] = outcome.competing or audit.target.competing
    if not (outcome.positive or outcome.negative) and "positive" in get_traits(stored_results.kind).options:
        inherited |= (
            {"negative": stored_study.outcome.negative}
            if stored_study.outcome.negative
            else {"positive": audit.events}
        )
    negative = audit.non_events if "negative" in inherited else ()
    if RARE_LEVEL in (*inherited.get("positive", ()), *negative, *inherited["competing"]):
        raise InputError(
            "The stored report withholds a level of its outcome that one or two subjects had. Give the levels "
            "again, with --positive or --negative, and --competing if there are any."
        )
    assert stored_results.model.formula
    factors = [column_spec.name for column_spec in stored_results.model.formula.inputs if column_spec.levels]
    numeric_columns = [
        column_spec.name for column_spec in stored_results.model.formula.inputs if not column_spec.levels
    ]
    outcome_column_options = (
        {outcome.column: stored_study.columns[audit.outcome]} if audit.outcome in stored_study.columns else {}
    )
    return replace(
        study,
        outcome=replace(outcome, **inherited),
        columns=outcome_column_options | study.columns,
        dose=replace(stored_study.dose, measurements=None, categories=None),
        predictors=replace(study.predictors, categorical=(*study.predictors.categorical, *factors)),
        data=replace(
            study.data,
            numeric=(*study.data.numeric, *numeric_columns),
            missing_text=(*study.data.missing_text, *stored_study.data.missing_text),
            keep_text=(*study.data.keep_text, *stored_study.data.keep_text),
        ),
    )
