"""Incremental builds: make a study's report and update its output directory, repeating only the stale stages.

The numerical libraries are imported lazily, so that an unchanged study returns quickly.
"""

import runpy
from collections.abc import Callable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

lazy import pandas as pd

from fitbrief.analyses.core.study import Study
from fitbrief.data.errors import InputError, MachineError
from fitbrief.reports.builds.cache_keys import compute_fit_key, compute_page_key
from fitbrief.reports.builds.index import update_parent_index
from fitbrief.reports.builds.output_directory import (
    EDITABLE_SUFFIXES,
    Manifest,
    apply_pending_commit,
    check_no_unmanaged_files,
    check_writable,
    is_intact,
    read_manifest,
)
from fitbrief.reports.formats import WRITERS
from fitbrief.reports.study.sources import Source, locate_auxiliary_sources, locate_sources
lazy from fitbrief.reports.builds.pipeline import fit_study
lazy from fitbrief.reports.builds.presentation import attach_presentation
lazy from fitbrief.reports.builds.report import Report
lazy from fitbrief.reports.execution.cluster import DaskWorkers
lazy from fitbrief.reports.execution.workers import Workers
lazy from fitbrief.reports.render.sections import Section
lazy from fitbrief.reports.serialization.results import read_results
lazy from fitbrief.reports.study.loading import load_table
lazy from fitbrief.templates.results import Results


@dataclass(frozen=True)
class RunOptions:
    """Execution options. None of them affects the results."""

    jobs: int | None = None
    scheduler: str | None = None
    progress: Callable[[str], None] = lambda stage: None
    refit: bool = False  # refit even if the stored results are up to date

    def make_workers(self) -> Workers:
        """Return a local worker pool, or a Dask cluster if `scheduler` is set."""
        if self.scheduler is None:
            return Workers(self.jobs, self.progress)
        return DaskWorkers(self.scheduler, self.jobs, self.progress)


@dataclass(frozen=True)
class BuildResult:
    directory: Path
    status: Literal["fitted", "rendered", "unchanged"]
    manifest: Manifest
    files: list[str]
    errors: list[MachineError] = field(default_factory=list)


def load_sections(paths: Sequence[Path]) -> list[Section]:
    """Run each Python file, and take the Section objects that it defines."""
    sections = []
    for path in paths:
        if not path.is_file():
            raise InputError(f'There is no section file "{path}".')
        try:
            file_sections = [
                value for value in runpy.run_path(str(path)).values() if isinstance(value, Section)
            ]
        except Exception as error:
            raise InputError(f'"{path}" failed with {type(error).__name__}: {error}') from error
        if not file_sections:
            raise InputError(f'"{path}" defines no fitbrief.Section.')
        sections += file_sections
    return sections


def make_report(
    study: Study,
    run_options: RunOptions,
    *,
    frame: pd.DataFrame | None = None,
    sources: dict[str, Source] | None = None,
    cached_results: Results | None = None,
    baseline: Results | None = None,
    estimators: Mapping[str, Any] | None = None,
    sections: Sequence[Section] = (),
) -> Report:
    """Fit `study`, unless `cached_results` is given, and return a Report with its presentation attached.

    `frame` replaces the main file, `sources` are the input files if they are already located, and `baseline` is an
    earlier report to compare with. Nothing is written.
    """
    if sources is None:
        sources = (
            locate_sources(study.data)
            if frame is None
            else {"main": Source("a DataFrame", "")} | locate_auxiliary_sources(study.data)
        )
    if cached_results is None:
        workers = run_options.make_workers()
        workers.start_processes("fitbrief.reports.render.drawing")
        with workers:
            cached_results = fit_study(study, sources, workers, frame, estimators, sections)
    read_table = partial(load_table, study, sources, frame)
    return Report(
        attach_presentation(cached_results, study, baseline, sections, read_table),
        study,
        sections,
        run_options.jobs,
    )


def update_report(
    study: Study,
    directory: Path,
    formats: Sequence[str],
    run_options: RunOptions,
    baseline: Path | None = None,
    section_files: Sequence[Path] = (),
) -> BuildResult:
    """Bring the report in `directory` up to date: refit, only render, or do nothing, according to the cache keys.

    `baseline` is the path of an earlier results.json, and `section_files` are Python files with custom sections.
    """
    if (
        study.data.report
        and directory.resolve()
        in (validated_report := Path(study.data.report).resolve(), validated_report.parent)
        and (validated_report.is_file() or directory.resolve() == validated_report)
    ):
        raise InputError(
            "That would overwrite the report that is being validated. Choose another folder with -o."
        )
    apply_pending_commit(directory)
    check_no_unmanaged_files(
        directory,
        ["results.json", *(n for f in formats if not (n := WRITERS[f][1]).endswith(EDITABLE_SUFFIXES))],
    )
    sections = load_sections(section_files) if section_files else []
    sources = locate_sources(study.data)
    cache_keys = {"fit_key": compute_fit_key(study, sources, section_files)}
    cache_keys["page_key"] = compute_page_key(cache_keys["fit_key"], study, baseline)
    old_manifest = Manifest() if run_options.refit else read_manifest(directory)
    is_up_to_date = old_manifest.page_key == cache_keys["page_key"] and set(formats) <= set(
        old_manifest.formats
    )
    if is_up_to_date and all(is_intact(directory, old_manifest, name) for name in old_manifest.files):
        return BuildResult(
            directory,
            "unchanged",
            old_manifest,
            list(old_manifest.files),
            update_parent_index(directory, was_built=True),
        )

    check_writable(directory)
    can_reuse_fit = old_manifest.fit_key == cache_keys["fit_key"] and is_intact(
        directory, old_manifest, "results.json"
    )
    report = make_report(
        study,
        run_options,
        sources=sources,
        cached_results=_load_results(directory) if can_reuse_fit else None,
        baseline=_load_results(baseline) if baseline else None,
        sections=sections,
    )
    run_options.progress("Drawing the figures and writing the documents")
    write_result = replace(report, cache_keys=cache_keys).write_outputs(directory, formats)
    return BuildResult(
        directory,
        "rendered" if can_reuse_fit else "fitted",
        write_result.manifest,
        write_result.files,
        write_result.errors,
    )


def _load_results(path: Path) -> Results:
    return read_results(path)


def render_stored(
    directory: Path, formats: Sequence[str], run_options: RunOptions, section_files: Sequence[Path] = ()
) -> BuildResult:
    """Render the documents in `directory` again from its results.json, without refitting."""
    apply_pending_commit(directory)
    report = Report(_load_results(directory), None, load_sections(section_files), run_options.jobs)
    run_options.progress("Drawing the figures and writing the documents")
    write_result = report.write_outputs(
        directory if directory.is_dir() else directory.parent, formats, documents_only=True
    )
    return BuildResult(
        write_result.directory, "rendered", write_result.manifest, write_result.files, write_result.errors
    )


def find_baseline(
    directory: Path | None, name: str, is_only_study: bool, progress: Callable[[str], None]
) -> Path | None:
    """Return the path of the earlier results.json of study `name` under `directory`.

    If `is_only_study`, it may be directly in `directory`. None is not an error: a scheduled build's first
    run has no baseline.
    """
    if directory is None:
        return None
    candidates = [directory / name / "results.json", *([directory / "results.json"] if is_only_study else [])]
    baseline_path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if baseline_path is None:
        progress(f"No earlier report in {directory}, so nothing is compared")
    return baseline_path
