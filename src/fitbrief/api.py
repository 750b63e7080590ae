"""The Python API."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from fitbrief.analyses.report_diff.changes import ReportChanges
from fitbrief.reports.builds.diff import compare_results
from fitbrief.reports.builds.output_directory import apply_pending_commit
from fitbrief.reports.builds.report import Report
from fitbrief.reports.builds.update import RunOptions, make_report
from fitbrief.reports.render.sections import Section
from fitbrief.reports.serialization.results import read_results
from fitbrief.reports.study.keywords import make_study_from_options
from fitbrief.reports.study.toml_file import find_study, load_study
lazy from fitbrief.data.frames import as_pandas
lazy from fitbrief.reports.exports.targets import make_syntax, write_export
lazy from fitbrief.reports.predict import predict_frame


def report(
    data: pd.DataFrame | str | Path,
    outcome: str,
    *,
    estimators: Mapping[str, Any] | None = None,
    sections: Sequence[Section] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Report:
    """Fit, validate and compare models of `outcome`, and return the report.

    Parameters
    ----------
    data : DataFrame, str or Path
        A file's path, or a DataFrame of pandas or of any Arrow-compatible library.
    outcome : str
        The name of the column to predict.
    estimators : mapping of str to estimator, optional
        scikit-learn estimators, by name, to include in the model comparison.
    sections : sequence of Section
        Custom sections to add to the report.
    jobs : int, optional
        The number of cores. The results do not depend on it.
    scheduler : str, optional
        The address of a Dask scheduler on which to run the fits.
    **options
        Keys of the study file, such as `kind`, `drop` or `holdout`.

    Returns
    -------
    Report
        The results in memory. `Report.write` writes the files.
    """
    path, frame = (data, None) if isinstance(data, str | os.PathLike) else (None, data)
    study = make_study_from_options(path, outcome, options)
    return make_report(
        study, RunOptions(jobs, scheduler), frame=frame, estimators=estimators, sections=sections
    )


def build(
    study: str | Path,
    *,
    baseline: Report | str | Path | None = None,
    estimators: Mapping[str, Any] | None = None,
    sections: Sequence[Section] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    """Run the analysis that a study file specifies, and return the report.

    Parameters
    ----------
    study : str or Path
        The path of a TOML study file, or the name of a built-in study.
    baseline : Report, str or Path, optional
        An earlier report, or its directory, to compare with.
    estimators, sections, jobs, scheduler
        As in `report`.

    Returns
    -------
    Report
    """
    baseline_results = _as_report(baseline).results if baseline else None
    parsed_study = load_study(find_study(study))
    return make_report(
        parsed_study,
        RunOptions(jobs, scheduler),
        baseline=baseline_results,
        estimators=estimators,
        sections=sections,
    )


def load(folder: str | Path, *, sections: Sequence[Section] = ()) -> Report:
    """Load a written report from its results.json, without refitting.

    Parameters
    ----------
    folder : str or Path
        The report's directory. An interrupted write there is completed first.
    sections : sequence of Section
        The custom sections that the report was built with, which are needed to render it.

    Returns
    -------
    Report
    """
    apply_pending_commit(Path(folder))
    return Report(read_results(Path(folder)), sections=sections)


def diff(old: Report | str | Path, new: Report | str | Path) -> ReportChanges:
    """Compare the data, settings, models, metrics and findings of two reports.

    Parameters
    ----------
    old, new : Report, str or Path
        The reports, or their directories.

    Returns
    -------
    Changes
    """
    return compare_results(_as_report(old).results, _as_report(new).results)


def predict(
    report: Report | str | Path, data: pd.DataFrame | str | Path, *, model: str | None = None, **read: Any
) -> pd.DataFrame:
    """Apply a report's stored model to new rows.

    Parameters
    ----------
    report : Report, str or Path
        The report, or its directory.
    data : DataFrame, str or Path
        The new rows, or their file.
    model : str, optional
        The name of one of the report's models, or "recalibrated". The default is the recommended model.
    **read
        Options for reading the file, such as `sheet`.

    Returns
    -------
    DataFrame
        The rows of `data`, with columns added for the prediction, its interval and its flags.
    """
    source = data if isinstance(data, str | os.PathLike) else as_pandas(data)
    return predict_frame(_as_report(report).results, source, model, read)


def export(report: Report | str | Path, to: str, output: str | Path, *, model: str | None = None) -> Path:
    """Write a report's formula for another program.

    Parameters
    ----------
    report : Report, str or Path
        The report, or its directory.
    to : {"xlsx", "sql", "r", "python", "redcap"}
        The target.
    output : str or Path
        The file to create. An existing file is never overwritten.
    model : str, optional
        The name of one of the report's models, or "recalibrated". The default is the recommended model.

    Returns
    -------
    Path
        The file.
    """
    write_export(make_syntax(_as_report(report).results, to, model), Path(output))
    return Path(output)


def _as_report(report: Report | str | Path) -> Report:
    return report if isinstance(report, Report) else load(report)
