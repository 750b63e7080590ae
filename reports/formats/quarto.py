"""An editable Quarto document, converted from the report's own HTML, and the Word and Typst files made from it."""

import base64
import mimetypes
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from fitbrief.reports.formats.quarto_cli import find_quarto, run_quarto
from fitbrief.reports.formats.quarto_style import flatten_nested_tables, make_reference_docx, make_typst_style
from fitbrief.reports.render.document import Document
from fitbrief.templates.environment import ensure_contrast

# Pipe tables are the easiest to edit. With raw HTML off, what Markdown cannot say is left out.
MARKDOWN_FORMAT = "markdown-simple_tables-multiline_tables-grid_tables-raw_html"
FRONT_MATTER_TEMPLATE = """\
lang: en-GB
engine: markdown
date-format: iso
number-sections: true
crossref:
  sec-prefix: section
  title-delim: "."
format:
  html:
    html-math-method: mathml
  docx:
    reference-doc: quarto/style.docx
    tbl-align: left
  typst:
    papersize: {paper}
    margin: {{x: 2cm, y: 2cm}}
    mainfont: Source Sans 3
    fontsize: 10pt
    include-in-header:
      text: "#set text(hyphenate: false)"
    include-before-body: quarto/style.typ
"""


def render_qmd(document: Document) -> dict[str, bytes]:
    """Return report.qmd with its style files and logo, by path."""
    return _make_quarto_sources(document, find_quarto())


def render_docx(document: Document) -> dict[str, bytes]:
    """Return report.docx, rendered by Quarto, by file name."""
    return {"report.docx": flatten_nested_tables(_render_with_quarto(document, "docx", "report.docx"))}


def render_typst(document: Document) -> dict[str, bytes]:
    """Return report-typst.pdf, rendered by Quarto, by file name."""
    return {"report-typst.pdf": _render_with_quarto(document, "typst", "report.pdf")}


def _render_with_quarto(document: Document, output_format: str, output_name: str) -> bytes:
    """Render in a temporary directory, so that a user's edited report.qmd, which may contain code, is never run."""
    quarto = find_quarto()
    sources = _make_quarto_sources(document, quarto)
    figures = {f"figures/{name}.png": content for name, content in document.get_figure_files("png").items()}
    # Without a project file here, Quarto would use one from a parent directory.
    with _create_temporary_directory(
        sources | figures | {"_quarto.yml": b"project:\n  type: default\n"}
    ) as directory:
        fonts = str(files("fitbrief.templates") / "fonts")
        run_quarto(
            [*quarto, "render", "report.qmd", "--to", output_format], directory, TYPST_FONT_PATHS=fonts
        )
        return (directory / output_name).read_bytes()


def _make_quarto_sources(document: Document, quarto: list[str]) -> dict[str, bytes]:
    """Return report.qmd and the files that it references, except the figures, by path."""
    style, presentation = document.view.study.style, document.results.presentation
    colour = ensure_contrast(style.colour)
    default_reference_docx = run_quarto([*quarto, "pandoc", "--print-default-data-file", "reference.docx"])
    support_files = {
        "quarto/style.docx": make_reference_docx(default_reference_docx, style.paper, colour),
        "quarto/style.typ": make_typst_style(colour),
    }
    html = _prepare_html_for_pandoc(document.render("report.html.j2", "quarto"))
    if presentation.logo:
        media_type, _, content = presentation.logo.removeprefix("data:").partition(";base64,")
        logo = f"quarto/logo{mimetypes.guess_extension(media_type)}"
        support_files[logo], html = base64.b64decode(content), html.replace(presentation.logo, logo)
    settings = f'date: "{presentation.date}"\n' if presentation.date else ""
    settings += FRONT_MATTER_TEMPLATE.format(paper={"A4": "a4", "Letter": "us-letter"}[style.paper])
    inputs = {
        "report.html": html.encode(),
        "settings.yml": settings.encode(),
        "quarto.lua": (files("fitbrief.reports.formats") / "quarto.lua").read_bytes(),
    }
    options = [
        "--sandbox",
        "--from=html",
        f"--to={MARKDOWN_FORMAT}",
        "--wrap=none",
        "--lua-filter=quarto.lua",
    ]
    with _create_temporary_directory(inputs) as directory:
        return {
            "report.qmd": run_quarto([*quarto, "pandoc", *options, "report.html"], directory)
        } | support_files


def _prepare_html_for_pandoc(html: str) -> str:
    """Remove <main>, outside which Pandoc reads nothing, and wrap classed paragraphs and lists in divs, whose
    class it keeps.
    """
    html = re.sub(r"</?main>", "", html)
    return re.sub(r'(?s)<(p|ul|dl) class="([^"]*)">.*?</\1>', r'<div class="\2">\g<0></div>', html)


@contextmanager
def _create_temporary_directory(contents: Mapping[str, bytes]) -> Iterator[Path]:
    """Yield a temporary directory that holds `contents`, a mapping from relative path to bytes."""
    with TemporaryDirectory(prefix="fitbrief-") as directory:
        for name, content in contents.items():
            path = Path(directory, name)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        yield Path(directory)
