"""A report's pages. Templates are rendered twice: the first pass collects and numbers the figures and tables."""

import base64
import re
import uuid
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.metadata import version
from typing import Any, Literal

from jinja2 import TemplateError
from markupsafe import Markup, escape
from pydantic import ValidationError

from fitbrief.analyses.core.records import Finding, Result, caution
from fitbrief.data.errors import FitbriefError, InputError
from fitbrief.data.tokens import remove_bidi_controls
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.calculator_context import CalculatorContext
from fitbrief.reports.render.sections import BUILT_IN_SECTIONS, FigureFileType, PlotFunction, Section
from fitbrief.reports.render.tables import encode_csv, split_numeric_columns
from fitbrief.templates.conditions import ReportConditions
from fitbrief.templates.environment import MacroNamespace, make_environment, strip_tags
from fitbrief.templates.labels import format_sentence_start
from fitbrief.templates.results import Results
from fitbrief.templates.tables import TableBuilder
from fitbrief.templates.view import View
lazy from fitbrief.reports.render.drawing import render_figure

MAX_VERBATIM_NAMES = 5000
PAGE_ONE_FIGURES = ("answer", "external", "shares")
MAX_UNBROKEN_TABLE_LINES, CHARACTERS_PER_LINE = (
    12,
    80,
)  # a longer table may break, or it could leave a large gap
FigureJob = tuple[PlotFunction | tuple[str, str] | bytes, Any, Sequence[FigureFileType]]
Medium = Literal["screen", "print", "quarto"]


def make_data_url(media_type: str, content: bytes) -> str:
    """Return `content` as a base64 data URL."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class Heading:
    name: str
    title: str
    number: int


def _render_figure(view: View, job: FigureJob, document_id: str | None = None) -> dict[FigureFileType, bytes]:
    return render_figure(view, job, document_id)


class Document:
    """The template environment of one report, with the figures, tables and headings that its templates declare."""

    def __init__(self, results: Results, workers: Workers, sections: Sequence[Section] = ()) -> None:
        # Every page and figure is made from `results`, so this covers a study's text and older reports too.
        serialized = results.model_dump_json()
        if (sanitized := remove_bidi_controls(serialized)) != serialized:
            results = Results.model_validate_json(sanitized)
        self.results, self._workers, self._id = results, workers, uuid.uuid4().hex
        sections_by_name = {section.name: section for section in (*BUILT_IN_SECTIONS, *sections)}
        for name in results.sections.keys() - sections_by_name.keys():
            raise InputError(
                f'This report has a section "{name}" of your own. Give its file again with --section.'
            )
        self._custom_sections = [section for section in sections if section.name in results.sections]
        try:
            self.sections = {
                n: sections_by_name[n].result.model_validate(v) for n, v in results.sections.items()
            }
        except ValidationError:
            raise InputError("A section of this results.json is damaged. Build the report again.") from None
        try:
            self._collect_parts(results)
        except InputError:
            if not results.presentation.templates or results.versions["fitbrief"] == version("fitbrief"):
                raise
            self._collect_parts(_drop_outdated_templates(results))

    def _collect_parts(self, results: Results) -> None:
        """Set up the templates for `results`, and render them once to number the headings, figures and tables."""
        self.results = results
        if results.effect:  # for its figures
            self.sections["effect"] = results.effect
        self.view = View.from_results(results)
        self.figures: dict[str, tuple[PlotFunction | tuple[str, str], Result | None]] = {}
        self._figure_waiters: dict[FigureFileType, Callable[[], dict[str, dict[FigureFileType, bytes]]]] = {}
        self.tables: dict[str, tuple[list[str], list[list[str]]]] = {}
        self._text_column_counts: dict[str, int] = {}
        self.headings: dict[str, Heading] = {}
        self._medium: Medium | None = None  # None on the first pass
        custom_templates = {f"sections/{s.name}.html.j2": s.template or "" for s in self._custom_sections}
        self._environment = make_environment(custom_templates | results.presentation.templates)
        audit = results.data
        verbatim_tokens = {
            name.split()[0]
            for name in (audit.outcome, *audit.predictors[:MAX_VERBATIM_NAMES])
            if self.view.label(name) == name and name.strip()
        }
        self._environment.filters["opening"] = partial(format_sentence_start, verbatim_names=verbatim_tokens)
        env, view = self._environment, self.view
        finding_templates = env.list_templates(filter_func=lambda name: name.startswith("findings/"))
        self._findings = MacroNamespace(env, ["findings.html.j2", *finding_templates])
        self._parts = MacroNamespace(env, ["parts.html.j2"])
        kind_templates = [
            f"kinds/{view.kind}/text.html.j2",
            *view.wording.shared_templates,
            "kinds/common.html.j2",
        ]
        env.globals |= {
            "kind": MacroNamespace(env, kind_templates),
            "link": MacroNamespace(env, [f"links/{view.link_name}.html.j2"]),
            "survey": MacroNamespace(env, ["survey.html.j2"]),
            "say": MacroNamespace(env, ["phrases.html.j2"]),
            "tables": TableBuilder(view, results),
            "facts": ReportConditions(view, results),
            "r": results,
            "v": self.view,
            "study": self.view.study,
            "m": results.model,
            "found": self.sections,
            "use": CalculatorContext(results),
            "own_sections": [section.name for section in self._custom_sections],
            "headings": self.headings,
            "medium": lambda: self._medium,
            "heading": self._render_heading,
            "figure": self._render_figure_element,
            "table": self._render_table,
            "ref": self._render_reference,
            "explain": self.render_finding,
            "download": lambda name: make_data_url("text/csv", self.csv[name]) if self._medium else "",
        }
        self.render("report.html.j2", None)

    def render(self, template: str, medium: Medium | None, **values: object) -> str:
        """Render `template` for `medium`. With None, figures are registered but not drawn.

        If the report has custom templates, a template error is raised as InputError.
        """
        self._medium = medium
        try:
            return self._environment.get_template(template).render(values)
        except Exception as error:
            if isinstance(error, FitbriefError) or not (
                self.results.presentation.templates or self._custom_sections
            ):
                raise
            location = f" in {error.name}, line {error.lineno}" if hasattr(error, "lineno") else ""  # type: ignore[attr-defined]
            raise InputError(f"One of your templates failed{location}: {error}") from None

    def render_text(self, template: str, **values: object) -> str:
        """Render `template` as plain text, without markup."""
        return strip_tags(self.render(template, None, **values))

    def render_finding(self, finding: Finding) -> Markup:
        """Return the sentence for `finding`, from a custom section's template or the macro named by its code."""
        custom_template = next(
            (s.findings[finding.code] for s in self._custom_sections if finding.code in s.findings), None
        )
        if custom_template is not None:
            return Markup(self._environment.from_string(custom_template).render(e=finding.evidence))
        macro = getattr(self._findings, finding.code, None)
        return (
            Markup(macro(finding.evidence))
            if macro
            else escape(finding.code.replace("_", " ").capitalize() + ".")
        )

    def start_drawing(self, *file_types: FigureFileType) -> None:
        """Start rendering every figure as `file_types` on the workers.

        If display lists were requested earlier, wait for them and export those instead of drawing again.
        """
        display_lists = self.get_figure_files("sketch") if "sketch" in self._figure_waiters else {}
        jobs: dict[str, FigureJob] = {
            name: (display_lists[name], None, file_types)
            if display_lists.get(name)
            else (draw, result, file_types)
            for name, (draw, result) in self.figures.items()
        }
        if "svg" in file_types and (name := self._phone_figure_name):
            jobs[name] = (*self.figures[name], (*file_types, "phone"))
        # A custom section's functions may not be picklable, so they run in this process.
        remote_names = [name for name, job in jobs.items() if not callable(job[0])]
        # For a PDF, this process lays out the pages. Importing matplotlib would take longer than waiting.
        caller_participates = "frame" not in (*file_types, *self._figure_waiters)
        remote_results = self._workers.submit_tasks(
            partial(_render_figure, document_id=self._id),
            self.view,
            [jobs[name] for name in remote_names],
            caller_participates,
        )

        @cache
        def wait_for_figures() -> dict[str, dict[FigureFileType, bytes]]:
            files_by_figure = dict(zip(remote_names, remote_results, strict=True))
            return {
                name: files_by_figure.get(name) or _render_figure(self.view, job)
                for name, job in jobs.items()
            }

        self._figure_waiters |= dict.fromkeys(file_types, wait_for_figures)

    @property
    def _phone_figure_name(self) -> str | None:
        """The name of page one's figure. Only it has a phone layout, since one for every figure would double
        the time.
        """
        return next((name for name in list(self.figures)[:1] if name in PAGE_ONE_FIGURES), None)

    def get_figure_files(self, file_type: FigureFileType) -> dict[str, bytes]:
        """Return each figure's content as `file_type`, by name, rendering or waiting for it if necessary."""
        if file_type not in self._figure_waiters:
            self.start_drawing(file_type)
        return {name: files[file_type] for name, files in self._figure_waiters[file_type]().items()}

    @cached_property
    def csv(self) -> dict[str, bytes]:
        """The CSV content of each table, by name. A full table in the results replaces the displayed one."""
        displayed_tables = {
            name: encode_csv(*split_numeric_columns(header, rows, self._text_column_counts[name]))
            for name, (header, rows) in self.tables.items()
        }
        full_tables = self.results.make_tables()
        return displayed_tables | {
            name: encode_csv(list(rows[0]), [list(r.values()) for r in rows])
            for name, rows in full_tables.items()
            if rows
        }

    def _render_heading(self, name: str, title: str) -> Markup:
        """Register heading `name` with the next number, unless it has one, and return its markup."""
        heading = self.headings.setdefault(name, Heading(name, title, len(self.headings) + 1))
        return self._parts.heading(heading)

    def _render_figure_element(self, section: str, name: str, alt: str, caller: Callable[[], str]) -> Markup:
        """Register the figure and return its numbered markup. `caller` is Jinja's call block, which gives the
        caption.
        """
        custom_figures = next((s.figures for s in self._custom_sections if s.name == section), None)
        if not re.fullmatch(r"[a-z0-9-]+", name) or (
            custom_figures is not None and name not in custom_figures
        ):
            raise InputError(
                f'"{name}" must be a figure of section "{section}", named with a-z, 0-9 and hyphens.'
            )
        plot_reference = (section, name) if custom_figures is None else custom_figures[name]
        self.figures.setdefault(name, (plot_reference, self.sections.get(section)))
        source, phone_source = f"figures/{name}.png", ""
        if self._medium == "screen":
            source = make_data_url("image/svg+xml", self.get_figure_files("svg")[name])
            if name == self._phone_figure_name:
                phone_source = make_data_url("image/svg+xml", self._figure_waiters["svg"]()[name]["phone"])
        if self._medium == "print":
            # What an SVG links to is fetched only when it is painted, so the pages can be laid out before that.
            size = self.get_figure_files("frame")[name].decode()
            frame = f'<svg xmlns="http://www.w3.org/2000/svg" {size}><image href="figure:{name}"/></svg>'
            source = make_data_url("image/svg+xml", frame.encode())
        number = list(self.figures).index(name) + 1
        return self._parts.figure(name, number, source, strip_tags(escape(alt)), caller(), phone_source)

    def _render_table(
        self,
        name: str,
        head: Sequence[str],
        rows: Sequence[Sequence[str]],
        caller: Callable[[], str],
        text: int = 1,
        **layout: object,
    ) -> Markup:
        """Register the table for CSV export and return its numbered markup. `caller` gives the caption."""
        if not re.fullmatch(r"[a-z0-9-]+", name):
            raise InputError(f'Name the table "{name}" with a-z, 0-9 and hyphens only.')
        if name not in self.tables:
            self._text_column_counts[name] = text
            self.tables[name] = (
                [strip_tags(escape(cell)) for cell in head],
                [[strip_tags(escape(cell)) for cell in row] for row in rows],
            )
        number = list(self.tables).index(name) + 1
        line_count = sum(1 + sum(map(len, row)) // CHARACTERS_PER_LINE for row in self.tables[name][1])
        return self._parts.table(
            name, number, head, rows, caller(), line_count > MAX_UNBROKEN_TABLE_LINES, text=text, **layout
        )

    def _render_reference(self, key: str) -> Markup:
        """Return a cross-reference link for a `key` of the form "fig-NAME", "tbl-NAME" or "sec-NAME"."""
        prefix, _, name = key.partition("-")
        names = list({"fig": self.figures, "tbl": self.tables, "sec": self.headings}[prefix])  # type: ignore[call-overload]
        if name not in names and self._medium:
            raise TemplateError(f'there is no "{key}" to refer to')
        return self._parts.reference(key, prefix, names.index(name) + 1 if name in names else 0)


def _drop_outdated_templates(results: Results) -> Results:
    """Return `results` without the custom templates that another release stored, and with a caution that says so.

    A copy of a built-in template can use undocumented names, which change between releases.
    """
    finding = caution("outdated_templates", version=results.versions["fitbrief"])
    presentation = replace(results.presentation, templates={})
    return replace(results, presentation=presentation, findings=[finding, *results.findings])
