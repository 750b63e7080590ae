import io
import logging
import re
import shutil
import subprocess
from copy import replace
from pathlib import Path

import pytest
from pypdf import PdfReader

import fitbrief
from fitbrief.reports.formats.pdf import convert_to_pdf, load_weasyprint
from fitbrief.reports.render.document import make_data_url
from fitbrief.reports.render.drawing import render_figure

PRINT_STYLE = Path(__file__).parents[2] / "templates/style/print.css"


def test_no_line_is_left_with_one_word_at_any_width():
    sentence = "Values are in the units of the source columns"
    paragraphs = (
        f'<p style="width:{width}px">{sentence} <b>and so</b> on\n</p>' for width in range(250, 480, 2)
    )
    pages = PdfReader(io.BytesIO(convert_to_pdf("<title>t</title>" + "".join(paragraphs)))).pages
    assert "Values" not in [line.strip() for page in pages for line in page.extract_text().splitlines()]


def test_a_document_over_its_pages_is_not_written():
    html = '<title>t</title><p>one</p><p style="break-before:page">two</p>'
    assert convert_to_pdf(html, max_pages=1) is None
    assert len(PdfReader(io.BytesIO(convert_to_pdf(html, max_pages=2))).pages) == 2


def test_page_references_are_resolved_in_three_layouts_of_their_page(caplog):
    load_weasyprint()
    style = "a::after { content: target-counter(attr(href), page) } p { break-before: page }"
    html = f'<title>t</title><style>{style}</style><a href="#last">page </a><p>two</p><p id="last">three</p>'
    with caplog.at_level(logging.INFO, "weasyprint.progress"):
        pdf = convert_to_pdf(html)
    assert PdfReader(io.BytesIO(pdf)).pages[0].extract_text().split() == ["page", "3"]
    assert sum(message.endswith("Page 1") for message in caplog.messages) == 3


def test_print_keeps_letters_as_text_unless_they_must_be_joined():
    def render_title(title):
        return render_figure(None, (lambda figure, *_: figure.suptitle(title), None, ["print"]))["print"]

    assert b"<text" in render_title("βάρος")
    assert b"<text" not in render_title("الوزن")


def render_pages(preceding_line_count, heights):
    """Lay out 120 numbered lines, 40 to a page, and return each page's tokens.

    Figures with `heights`, as fractions of a page, follow the first `preceding_line_count` lines.
    """
    lines = [f"<p>line-{k}</p>" for k in range(120)]
    figures = [
        f'<figure id="f{k}" style="height:{400 * height_fraction}pt">figure-{k}</figure>'
        for k, height_fraction in enumerate(heights)
    ]
    style = "@page { size: 200pt 400pt; margin: 0 } * { margin: 0; font: 8pt/10pt serif }"
    style += "figure { break-inside: avoid }"
    sections = (
        "".join(lines[:preceding_line_count] + figures),
        "<h2>heading</h2>" + "".join(lines[preceding_line_count:]),
    )
    html = f"<title>t</title><style>{style}</style>" + "".join(f"<section>{s}</section>" for s in sections)
    reader = PdfReader(io.BytesIO(convert_to_pdf(html)))
    anchors = {name for name in reader.named_destinations if not name.startswith("-bookmark-")}
    assert anchors == {f"f{k}" for k in range(len(heights))}
    return [page.extract_text().split() for page in reader.pages]


@pytest.mark.parametrize("heights", [[0.6], [0.9], [0.7, 0.3], [0.5, 0.8, 0.5]])
@pytest.mark.parametrize("preceding_line_count", [2, 18, 25, 34])
def test_no_figure_leaves_a_third_of_a_page_empty(preceding_line_count, heights):
    pages = render_pages(preceding_line_count, heights)
    height_by_figure = {f"figure-{k}": height_fraction for k, height_fraction in enumerate(heights)}
    assert min(sum(height_by_figure.get(word, 1 / 40) for word in page) for page in pages[:-1]) > 2 / 3
    tokens = [word for page in pages for word in page]
    assert [word for word in tokens if word in height_by_figure] == list(height_by_figure)
    assert [word for word in tokens if word.startswith("line")] == [f"line-{k}" for k in range(120)]
    assert tokens[tokens.index("heading") + 1] == f"line-{preceding_line_count}"


@pytest.mark.parametrize(("line_count", "expected"), [(42, [42]), (52, [36, 16]), (60, [40, 20])])
def test_the_last_page_is_never_nearly_empty(line_count, expected):
    """Pages hold 40 lines, or 44 in compact type, and the last section has 16."""
    style = "@page { size: 200pt 400pt; margin: 0 } * { margin: 0 } body { font: 8pt/1.25 serif }"
    style += "".join(re.findall(r"^\[data-.*", PRINT_STYLE.read_text(), re.MULTILINE))
    sections = "".join(f"<section>{'<p>line</p>' * count}</section>" for count in (line_count - 16, 16))
    pages = PdfReader(io.BytesIO(convert_to_pdf(f"<title>t</title><style>{style}</style>{sections}"))).pages
    assert [page.extract_text().count("line") for page in pages] == expected


@pytest.mark.parametrize("name", ["Considerable_deterioration", "Considerabledeterioration"])
def test_a_table_with_long_headings_keeps_all_its_columns_on_the_page(name):
    cells = "".join(f"<th>{name}</th>" for _ in range(6)) + "<th>last</th>"
    style = "@page { size: 500pt 400pt; margin: 0 } * { margin: 0; padding: 0 } body { font: 10pt serif }"
    table = f'<section><div><table id="t"><tr>{cells}</tr></table></div></section>'
    (page,) = PdfReader(io.BytesIO(convert_to_pdf(f"<title>t</title><style>{style}</style>{table}"))).pages
    left_edges = []
    page.extract_text(
        visitor_operand_before=lambda operator, operands, matrix, _: left_edges.extend(
            [float(operands[4]) * matrix[0] + matrix[4]] if operator == b"Tm" else []
        )
    )
    assert 400 < max(left_edges) < 495


def test_a_figure_that_fits_stays_in_its_place():
    assert render_pages(2, [0.6])[0][:4] == ["line-0", "line-1", "figure-0", "heading"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    stored = fitbrief.load(Path(__file__).parents[1] / "formats/1/classification")
    return replace(stored, jobs=1).write(tmp_path_factory.mktemp("pdf"), "pdf") / "report.pdf"


def test_every_link_is_tagged_as_one_and_the_contents_give_the_right_pages(report):
    reader = PdfReader(report)
    numbered = reader.trailer["/Root"]["/StructTreeRoot"]["/ParentTree"]["/Nums"]
    parents = dict(zip(numbered[::2], numbered[1::2], strict=True))
    links = [link.get_object() for page in reader.pages for link in page.get("/Annots", [])]
    assert {parents[link["/StructParent"]].get_object()["/S"] for link in links} == {"/Link"}
    methods = reader.get_destination_page_number(reader.named_destinations["sec-methods"]) + 1
    contents = reader.pages[1].extract_text(extraction_mode="layout")
    assert re.search(rf"Methods and reproduction +{methods}\b", contents)


@pytest.mark.skipif(not shutil.which("verapdf"), reason="needs veraPDF, which conda-forge has")
def test_a_report_is_valid_pdf_ua(report):
    checked = subprocess.run(["verapdf", "-f", "ua1", "--format", "text", "-v", report], capture_output=True)
    assert checked.stdout.startswith(b"PASS"), checked.stdout


def test_an_interrupt_while_a_figure_is_painted_is_not_swallowed():
    frame = b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><image href="figure:a"/></svg>'
    calls = []

    def get_figures():
        calls.append(None)
        if len(calls) > 1:  # by WeasyPrint, as it paints
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        convert_to_pdf(
            f'<title>t</title><img alt="a" src="{make_data_url("image/svg+xml", frame)}">',
            get_figures=get_figures,
        )
