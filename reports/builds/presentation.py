"""The part of the results that needs no refit: the author's text and style, the changes, and the checks."""

import base64
import datetime
import os
from collections.abc import Callable, Sequence
from copy import replace
from pathlib import Path
from typing import Any

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.study import Study
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.data.table import Table, normalise_name
from fitbrief.reports.builds.cache_keys import find_template_files
from fitbrief.reports.builds.checks import run_checks
from fitbrief.reports.builds.diff import compare_results
from fitbrief.reports.builds.disclosure import remove_withheld_levels
from fitbrief.reports.render.sections import BUILT_IN_SECTIONS, Section
from fitbrief.reports.study.toml_file import redact_study
from fitbrief.templates.labels import FINDING_NAMES, REDACTED_VALUES_TEXT
from fitbrief.templates.results import Presentation, Results

LOGO_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".svg": "image/svg+xml"}
MAX_LOGO_BYTES = 1_000_000


def attach_presentation(
    results: Results,
    study: Study,
    baseline: Results | None,
    sections: Sequence[Section] = (),
    load_table: Callable[[], Table] | None = None,
) -> Results:
    """Return `results` with the redacted study, date, logo, templates, changes since `baseline` and check verdicts.

    `load_table` returns the study's table, to which the baseline's formula is applied.
    """
    _check_names(results, study, sections)
    templates = {
        name: path.read_text(encoding="utf-8-sig", errors="replace")
        for name, path in find_template_files(study).items()
    }
    presentation = Presentation(
        study=remove_withheld_levels(_redact_exclusion_values(redact_study(study), results), results.data),
        date=study.date or _read_build_date(),
        logo=_encode_logo(study),
        templates=templates,
    )
    results = replace(results, presentation=presentation)
    changes = compare_results(baseline, results, load_table) if baseline else None
    finding_codes = [*FINDING_NAMES, *(code for section in sections for code in section.findings)]
    verdicts = list(run_checks(study.checks, results, changes, finding_codes))
    return replace(results, presentation=replace(presentation, changes=changes, checks=verdicts))


def _redact_exclusion_values(study: Study, results: Results) -> Study:
    """Return `study` without the values of exclusion rules that list ids, or that match only one or two rows."""
    identifier_columns = {
        normalise_name(name)
        for name, reason in results.data.excluded_columns.items()
        if reason in ("id", "dropped", "not_included", "free_text")
    }
    redacted_fields: dict[str, Any] = {"equals": (REDACTED_VALUES_TEXT,)}
    small_cell_indices = {
        k for k, exclusion in enumerate(results.data.exclusions) if 0 < exclusion.rows < MIN_CELL_SIZE
    }
    rules = [
        replace(rule, **redacted_fields)
        if rule.equals and (k in small_cell_indices or normalise_name(rule.column) in identifier_columns)
        else rule
        for k, rule in enumerate(study.exclude)
    ]
    return replace(study, exclude=tuple(rules))


def _check_names(results: Results, study: Study, sections: Sequence[Section]) -> None:
    """Raise InputError if `study` names a column, section or published metric that `results` lacks."""
    if study.columns:
        columns = {
            normalise_name(name): name
            for name in (results.data.outcome, *results.data.predictors, *results.data.excluded_columns)
        }
        for name in (name for name in study.columns if normalise_name(name) not in columns):
            raise make_unknown_name_error("column", name, columns.values())
    section_names = [section.name for section in (*BUILT_IN_SECTIONS, *sections)]
    if results.effect:
        section_names = ["description", "effect"]
        if study.published:
            raise InputError(
                "[[published]] compares predictive performance, so remove it from an effect report."
            )
    for name in (name for name in study.text.sections if name not in section_names):
        raise InputError(f"In [text.sections]: {make_unknown_name_error('section', name, section_names)}")
    metrics = [*results.model.metrics, "sensitivity", "specificity"]
    for published_value in (
        published_value for published_value in study.published if published_value.metric not in metrics
    ):
        raise InputError(
            f"In [[published]]: {make_unknown_name_error('metric', published_value.metric, metrics)}"
        )


def _read_build_date() -> datetime.date | None:
    """Return the UTC date of the SOURCE_DATE_EPOCH environment variable, or None if it is unset."""
    epoch = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return datetime.datetime.fromtimestamp(int(epoch), datetime.UTC).date() if epoch else None
    except ValueError, OverflowError, OSError:
        raise InputError("SOURCE_DATE_EPOCH must be a whole number of seconds since 1970.") from None


def _encode_logo(study: Study) -> str | None:
    """Return the study's logo as a data URL, or None if it has none."""
    if study.style.logo is None:
        return None
    path = Path(study.style.logo)
    if not path.is_file() or path.suffix.lower() not in LOGO_TYPES or path.stat().st_size > MAX_LOGO_BYTES:
        raise InputError(f'The logo "{path.name}" must be a PNG, JPEG or SVG file of at most 1 MB.')
    return f"data:{LOGO_TYPES[path.suffix.lower()]};base64,{base64.b64encode(path.read_bytes()).decode()}"
