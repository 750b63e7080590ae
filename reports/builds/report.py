"""The Report object, which writes and displays results."""

from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass, field
from html import escape
from importlib import import_module
from pathlib import Path
from typing import Any

from fitbrief.analyses.core.study import Study
from fitbrief.data.errors import MachineError
from fitbrief.reports.builds.diff_text import extract_list_items
from fitbrief.reports.builds.index import update_parent_index
from fitbrief.reports.builds.output_directory import Manifest, is_intact, read_manifest, write_files
from fitbrief.reports.execution.workers import WorkerLostError, Workers
from fitbrief.reports.formats import DEFAULT_FORMATS, WRITERS, parse_formats
from fitbrief.reports.render.document import Document
from fitbrief.reports.render.sections import Section
from fitbrief.reports.study.toml_file import format_study_toml
from fitbrief.templates.results import Results


@dataclass(frozen=True)
class WriteResult:
    directory: Path
    files: list[str]
    manifest: Manifest
    errors: list[MachineError]  # one for each format that failed; the other formats were written


@dataclass(frozen=True, repr=False)
class Report:
    """The results of a study, with methods that render and write them.

    Attributes
    ----------
    results : Results
        The contents of results.json.
    """

    results: Results
    study: Study | None = None  # with absolute paths; None for a report loaded from its directory
    sections: Sequence[Section] = ()
    jobs: int | None = None
    cache_keys: dict[str, str] = field(default_factory=dict)  # the manifest's fit_key and page_key

    def write(self, folder: str | Path, formats: str | Iterable[str] = DEFAULT_FORMATS) -> Path:
        """Write the documents, results.json, tables, figures and study.toml.

        Parameters
        ----------
        folder : str or Path
            The output directory, which is created if necessary.
        formats : str or iterable of str
            Any of "html", "pdf", "qmd", "docx" and "typst". A string may list several, separated by commas.

        Returns
        -------
        Path
            The output directory.

        Raises
        ------
        MachineError
            If a format needs a program that is missing. The other formats are still written.
        """
        write_result = self.write_outputs(Path(folder), parse_formats(formats))
        if write_result.errors:
            raise write_result.errors[0]
        return write_result.directory

    def write_outputs(
        self, directory: Path, formats: Sequence[str], documents_only: bool = False
    ) -> WriteResult:
        """Render `formats` and write them to `directory`. A format's MachineError is returned in the result,
        not raised.

        With `documents_only`, results.json, study.toml and the other existing files are left unchanged.
        """
        with Workers(self.jobs) as workers:
            workers.start_processes("fitbrief.reports.render.drawing")
            document = Document(self.results, workers, self.sections)
            files, rendered_formats, errors = _render_outputs(document, formats)
        if not documents_only:
            files["results.json"] = self.results.to_json()
            # A loaded report stores its input files' names but not their directories.
            study_path = directory / "study.toml"
            keep_study_file = self.study is None and is_intact(
                directory, read_manifest(directory), study_path.name
            )
            text = format_study_toml(self.study or self.results.presentation.study, directory)
            files[study_path.name] = study_path.read_bytes() if keep_study_file else text.encode()
        manifest = read_manifest(directory) if documents_only else Manifest.model_validate(self.cache_keys)
        intact_formats = [
            name for name in manifest.formats if is_intact(directory, manifest, WRITERS[name][1])
        ]
        manifest = replace(
            manifest, **_make_manifest_summary(document), formats=sorted({*intact_formats, *rendered_formats})
        )
        names = write_files(directory, files, manifest, keep_existing=documents_only)
        errors += update_parent_index(directory, was_built=self.study is not None)
        return WriteResult(directory, names, manifest, errors)

    def html(self) -> str:
        """Return the report as one self-contained HTML document."""
        with Workers(self.jobs) as workers:
            return Document(self.results, workers, self.sections).render("report.html.j2", "screen")

    def summary(self) -> str:
        """Return the main result of page one, as plain text."""
        return Document(self.results, Workers(1), self.sections).render_text("answer.html.j2")

    def __repr__(self) -> str:
        return f"<Report: {self.summary()}>"

    def _repr_html_(self) -> str:
        """Return the HTML report in a sandboxed iframe, for display in a notebook."""
        # An iframe isolates the report's CSS from the notebook's.
        frame = (
            'title="Report" sandbox="allow-scripts allow-downloads" style="width:100%;height:42rem;border:0"'
        )
        return f'<iframe {frame} srcdoc="{escape(self.html())}"></iframe>'


def _render_outputs(
    document: Document, formats: Sequence[str]
) -> tuple[dict[str, bytes], list[str], list[MachineError]]:
    """Return the contents of the documents, tables and figures by path, the formats rendered, and the others'
    errors.
    """
    if "pdf" in formats:
        document.start_drawing("frame")
        document.start_drawing("svg", "print", "sketch")
    else:
        document.start_drawing("svg", "png")
    files = {f"tables/{name}.csv": content for name, content in document.csv.items()}
    rendered_formats: list[str] = []
    errors: list[MachineError] = []
    # PDF first: its layout runs while workers draw the figures
    for name in sorted(formats, key="pdf".__ne__):
        try:
            files |= getattr(import_module(f"fitbrief.reports.formats.{WRITERS[name][0]}"), f"render_{name}")(
                document
            )
            rendered_formats.append(name)
        except WorkerLostError:
            raise
        except MachineError as error:
            errors += [error] * (str(error) not in map(str, errors))
    for extension in ("svg", "png"):
        files |= {
            f"figures/{name}.{extension}": content
            for name, content in document.get_figure_files(extension).items()
        }
    return files, rendered_formats, errors


def _make_manifest_summary(document: Document) -> dict[str, Any]:
    """Return the report's title, design, answer, cautions and failed checks as plain text."""
    results = document.results
    failed = [verdict for verdict in results.presentation.checks if verdict.passed is False]
    return {
        "title": document.view.title,
        "design": document.view.design_sentence,
        "answer": document.render_text("answer.html.j2"),
        "cautions": extract_list_items(document.render("cautions.html.j2", None)),
        "failed_checks": [document.render_text("verdict.html.j2", verdict=verdict) for verdict in failed],
    }
