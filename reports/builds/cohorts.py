"""From a study and its sources to the prepared cohort."""

from collections.abc import Sequence
from functools import partial

lazy import pandas as pd

from fitbrief.analyses.cohort.designs import prepare_for_design
from fitbrief.analyses.cohort.preparation import PreparedCohort, prepare_cohort
from fitbrief.analyses.core.study import Study
from fitbrief.reports.study.loading import describe_files, load_external_table, load_table
from fitbrief.reports.study.sources import Source


def load_cohort(
    study: Study,
    sources: dict[str, Source],
    frame: pd.DataFrame | None = None,
    trusted_columns: Sequence[str] = (),
) -> PreparedCohort:
    """Read the study's main file, or `frame`, and return its cohort. `trusted_columns` are never excluded as leaks."""
    table = load_table(study, sources, frame)
    files = describe_files(sources, table)
    external = partial(load_external_table, study, sources["external"]) if "external" in sources else None
    return prepare_for_design(
        study,
        table,
        lambda requested_study: prepare_cohort(requested_study, table, files, external, trusted_columns),
    )
