"""fitbrief turns a table and an outcome into a model report that a statistician would sign."""

# Lazy, so that `fitbrief --help` does not load the numerical libraries.
lazy import fitbrief.analyses as analyses
lazy import fitbrief.estimators as estimators
lazy from fitbrief.analyses.core.records import Result, caution, note
lazy from fitbrief.api import build, diff, export, load, predict, report
lazy from fitbrief.data.errors import FitbriefError, InputError, MachineError
lazy from fitbrief.reports.builds.report import Report
lazy from fitbrief.reports.render.sections import Section

__all__ = [
    "FitbriefError",
    "InputError",
    "MachineError",
    "Report",
    "Result",
    "Section",
    "analyses",
    "build",
    "caution",
    "diff",
    "estimators",
    "export",
    "load",
    "note",
    "predict",
    "report",
]
