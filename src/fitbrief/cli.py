"""The command line. Its imports are lazy, so that --help starts quickly."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal
lazy from importlib.metadata import version

import typer
from typer import Argument, Option

from fitbrief.cli_flags import (
    READ_FLAGS,
    STUDY_FLAGS,
    VALIDATE_FLAGS,
    GroupedHelpCommand,
    StrictCommand,
    with_flags,
)
from fitbrief.console import open_progress_display, print_build_summary, print_error, print_message
from fitbrief.data.errors import FitbriefError, InputError, MachineError
from fitbrief.reports.formats import parse_formats
lazy from fitbrief.analyses.core.study import Study
lazy from fitbrief.reports.builds.diff_text import format_changes
lazy from fitbrief.reports.builds.dry_run import describe_design
lazy from fitbrief.reports.builds.index import write_index
lazy from fitbrief.reports.builds.output_directory import check_no_unmanaged_files
lazy from fitbrief.reports.builds.update import RunOptions, find_baseline, render_stored, update_report
lazy from fitbrief.reports.exports.targets import TARGETS, make_syntax, write_export
lazy from fitbrief.reports.predict import predict_file
lazy from fitbrief.reports.serialization.results import read_results
lazy from fitbrief.reports.study.keywords import make_study_from_options
lazy from fitbrief.reports.study.toml_file import (
    BUILT_IN_STUDY_DIRECTORY,
    find_study,
    get_study_name,
    load_study,
)

app = typer.Typer(
    help="From a table and an outcome to an honestly validated model report.",
    epilog="Exit status: 0 done, 1 a check failed, 2 bad input, 3 something is missing on this machine.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DEMO_STUDIES = ["breast_cancer", "diabetes", "gbsg", "hormones", "penguins"]

Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Formats = Annotated[str, Option("--format", metavar="LIST", help="Any of html, pdf, docx, typst and qmd.")]
Jobs = Annotated[
    int | None, Option(min=1, metavar="N", help="Cores to use. The results do not depend on it.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run the fits on.")]
Sections = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A Python file with your own section. It is run.")
]
Refit = Annotated[bool, Option("--refit", help="Fit again, even if nothing has changed.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_message(f"fitbrief {version('fitbrief')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command(cls=GroupedHelpCommand)
@with_flags(STUDY_FLAGS)
def report(
    file: Annotated[
        str, Argument(metavar="FILE", help="A CSV, TSV, workbook, Parquet, Stata, SPSS, SAS, R or ARFF file.")
    ],
    outcome: Annotated[str, Option(metavar="COL", help="The column to predict.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="[default: out/NAME]")
    ] = None,
    section: Sections = None,
    formats: Formats = "html,pdf",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    refit: Refit = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the study design and each column's role; fit nothing.")
    ] = False,
    **options: Any,
) -> None:
    """Make a report from one table, with no study file."""
    if dry_run:
        print_message(describe_design(_make_study_from_flags(file, outcome, options)))
        return
    _build_from_flags(file, outcome, options, output, "", formats, (jobs, scheduler, refit), section or [])


@app.command(cls=GroupedHelpCommand)
@with_flags(VALIDATE_FLAGS)
def validate(
    file: Annotated[str, Argument(metavar="FILE", help="The table to test the model on.")],
    outcome: Annotated[str, Option(metavar="COL", help="The column that the model predicts.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="[default: out/NAME-validated]")
    ] = None,
    formats: Formats = "html,pdf",
    jobs: Jobs = None,
    refit: Refit = False,
    **options: Any,
) -> None:
    """Test an existing model on a table, without refitting it."""
    if not (options["prediction"] or options["report"]):
        raise InputError(
            "Name the model: --prediction COL for a column, or --report DIR for a stored report."
        )
    _build_from_flags(file, outcome, options, output, "-validated", formats, (jobs, None, refit), [])


def _make_study_from_flags(file: str, outcome: str, options: dict[str, Any]) -> Study:
    if options.pop("no_group"):
        options["group"] = False
    return make_study_from_options(file, outcome, options)


def _build_from_flags(
    file: str,
    outcome: str,
    options: dict[str, Any],
    output: Path | None,
    suffix: str,
    formats: str,
    execution_flags: tuple[int | None, str | None, bool],
    sections: list[Path],
) -> None:
    """Build the study that the flags in `options` describe, and exit. `execution_flags` is (jobs, scheduler, refit)."""
    jobs, scheduler, refit = execution_flags
    study = _make_study_from_flags(file, outcome, options)
    name = Path(study.data.path or "report").name.split(".")[0] or "report"
    output_directory = output or Path("out") / (name + suffix)
    with open_progress_display() as report_progress:
        run_options = RunOptions(jobs, scheduler, report_progress, refit)
        build_result = update_report(
            study, output_directory, parse_formats(formats), run_options, None, sections
        )
    raise typer.Exit(print_build_summary(build_result))


@app.command(cls=StrictCommand)
def build(
    studies: Annotated[
        list[str], Argument(metavar="STUDY...", help="TOML files, or donkeys, cancerseek, methylation.")
    ],
    output: Output = Path("out"),
    baseline: Annotated[Path | None, Option(metavar="DIR", help="An earlier build to compare with.")] = None,
    section: Sections = None,
    formats: Formats = "html,pdf",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    refit: Refit = False,
) -> None:
    """Make the reports of study files, redoing only what changed."""
    format_names, exit_statuses, failed_studies = parse_formats(formats), [], []
    arguments_by_name: dict[str, str] = {}
    check_no_unmanaged_files(output, ["index.html"])
    for study_argument in dict.fromkeys(studies):
        name = Path(study_argument).stem
        try:
            path = find_study(study_argument)
            name = get_study_name(path)
            if arguments_by_name.setdefault(name, study_argument) != study_argument:
                raise InputError(f'"{arguments_by_name[name]}" has the same name. Rename one of them.')
            with open_progress_display(f"{name}: ") as report_progress:
                baseline_path = find_baseline(baseline, name, len(studies) == 1, report_progress)
                run_options = RunOptions(jobs, scheduler, report_progress, refit)
                build_result = update_report(
                    load_study(path), output / name, format_names, run_options, baseline_path, section or ()
                )
            exit_statuses.append(print_build_summary(build_result))
        except Exception as error:  # one broken study must not stop the others
            exit_statuses.append(print_error(_to_fitbrief_error(error), study_argument))
            failed_studies.append(name)
    if len(failed_studies) < len(exit_statuses) or output.is_dir():
        print_message(f"\nAll the reports: {write_index(output, failed_studies)}")
    raise typer.Exit(max(exit_statuses))


@app.command(cls=StrictCommand)
def demo(
    output: Output = Path("out"),
    formats: Formats = "html,pdf",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    refit: Refit = False,
) -> None:
    """Build the five embedded studies. It needs no network."""
    studies = [str(BUILT_IN_STUDY_DIRECTORY / f"{name}.toml") for name in DEMO_STUDIES]
    build(studies, output, None, None, formats, jobs, scheduler, refit)


@app.command(cls=StrictCommand)
def render(
    report_directory: Annotated[Path, Argument(metavar="REPORT_DIR")],
    section: Sections = None,
    formats: Formats = "html,pdf",
    jobs: Jobs = None,
) -> None:
    """Write a report's documents again from its results.json, without refitting."""
    with open_progress_display() as report_progress:
        build_result = render_stored(
            report_directory, parse_formats(formats), RunOptions(jobs, None, report_progress), section or ()
        )
    raise typer.Exit(print_build_summary(build_result))


@app.command(cls=GroupedHelpCommand)
@with_flags({"Reading the file": READ_FLAGS})
def predict(
    report_directory: Annotated[Path, Argument(metavar="REPORT_DIR")],
    file: Annotated[Path, Argument(metavar="FILE")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="CSV", help="[default: standard output]")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Another of its models, or recalibrated.")
    ] = None,
    **options: Any,
) -> None:
    """Add a report's predictions, with intervals, to the rows of a file."""
    read_options = {key: value for key, value in options.items() if value}
    print_message(
        predict_file(read_results(report_directory), file, output, model, read_options), to_stderr=True
    )


@app.command(cls=StrictCommand)
def export(
    report_directory: Annotated[Path, Argument(metavar="REPORT_DIR")],
    target: Annotated[str, Option("--to", metavar="TARGET", help="xlsx, sql, r, python or redcap.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="[default: model.xlsx, model.sql, ...]")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Another of its models, or recalibrated.")
    ] = None,
) -> None:
    """Write a report's formula as a workbook, a query, a function or a REDCap field."""
    syntax = make_syntax(read_results(report_directory), target, model)
    write_export(syntax, path := output or Path(TARGETS[target][1]))
    print_message(f"Wrote {path}\n{syntax.describe_usage()}".strip())


@app.command(cls=StrictCommand)
def diff(
    old: Annotated[Path, Argument(metavar="OLD_DIR")],
    new: Annotated[Path, Argument(metavar="NEW_DIR")],
    output_format: Annotated[
        Literal["text", "markdown", "json"], Option("--format", help="How to print it.")
    ] = "text",
) -> None:
    """Say what changed between two reports, or two builds."""
    print_message(format_changes(old, new, output_format))


def _to_fitbrief_error(error: Exception) -> FitbriefError:
    """Convert `error` to a FitbriefError with a message for users. With FITBRIEF_DEBUG set, re-raise an
    unexpected one.
    """
    if isinstance(error, FitbriefError):
        return error
    if isinstance(error, MemoryError):
        return MachineError("This machine ran out of memory. Try --jobs 1, or fewer columns.")
    if isinstance(error, OSError):
        return InputError(
            f'Cannot use "{error.filename}": {error.strerror}.' if error.filename else f"{error}."
        )
    if os.environ.get("FITBRIEF_DEBUG"):
        raise error
    return FitbriefError(
        f"fitbrief failed unexpectedly ({type(error).__name__}: {error}). "
        "Set FITBRIEF_DEBUG=1 to see where, and please report it."
    )


def main() -> None:
    try:
        app(prog_name="fitbrief")
    except Exception as error:
        sys.exit(print_error(_to_fitbrief_error(error)))
    finally:
        gc.freeze()  # a final garbage collection would only delay the exit
