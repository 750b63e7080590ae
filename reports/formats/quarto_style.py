"""The house style for Quarto's Word and Typst files."""

import io
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import docx
from docx.document import Document
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Cm, Inches, Mm, Pt, RGBColor

PAPER_SIZES = {"A4": (Mm(210), Mm(297)), "Letter": (Inches(8.5), Inches(11))}
CELL_MARGIN_TWIPS = "50"
SECONDARY_TEXT_COLOUR = RGBColor.from_string("555E66")

TYPST_STYLE_TEMPLATE = """\
#set document(date: none)
#set par(justify: false)
#show heading: set text(fill: rgb("COLOUR"), weight: 600)
#show heading: set block(above: 1.4em, below: 0.8em)
#show ref: set text(fill: rgb("COLOUR"))
#show figure: set block(above: 1.4em, below: 1.4em)
#show figure.caption: it => align(left, text(size: 0.92em, fill: rgb("#555e66"), it))
#show figure.where(kind: "quarto-float-tbl"): set block(breakable: true)
#show figure.where(kind: "quarto-float-tbl"): it => {
  show figure.caption: set block(sticky: true)
  it
}
#set table(inset: (x: 4pt, y: 3.5pt), stroke: (_, y) => (bottom: 0.3pt + rgb("#c9cfd4")))
#show table: set text(size: 0.9em)
#show table.cell.where(y: 0): set text(weight: 600)
"""


def make_typst_style(colour: str) -> bytes:
    """Return the Typst style rules, with the hexadecimal `colour` for headings and references."""
    return TYPST_STYLE_TEMPLATE.replace("COLOUR", colour).encode()


def make_reference_docx(default_docx: bytes, paper: str, colour: str) -> bytes:
    """Return Pandoc's reference document `default_docx` with the given `paper` and `colour`, and smaller fonts."""
    document = docx.Document(io.BytesIO(default_docx))
    page = document.sections[0]
    page.page_width, page.page_height = PAPER_SIZES[paper]
    page.top_margin = page.right_margin = page.bottom_margin = page.left_margin = Cm(2)
    page.header_distance = page.footer_distance = page.gutter = Cm(0)
    styles = {style.style_id: style for style in document.styles}
    for font_colour, sizes in (
        (RGBColor.from_string(colour.removeprefix("#")), {"Title": 24, "Heading1": 15, "Heading2": 12}),
        (SECONDARY_TEXT_COLOUR, {"Subtitle": 13, "Author": 11, "Date": 11, "Caption": 9.5}),
        (None, {"BodyText": 10.5, "Compact": 9.5}),
    ):
        for name, font_size in sizes.items():
            font = styles[name].font
            font.size, font.color.rgb, font.italic = Pt(font_size), font_colour, None
    styles["Caption"].paragraph_format.keep_with_next = True
    for margin in document.styles.element.xpath("//w:tblCellMar/w:left | //w:tblCellMar/w:right"):
        margin.set(qn("w:w"), CELL_MARGIN_TWIPS)
    for fonts in document.styles.element.xpath("//w:rFonts[@w:asciiTheme or @w:eastAsiaTheme]"):
        fonts.attrib.clear()
        fonts.ascii = fonts.hAnsi = "Calibri"
    return _serialise_docx(document)


def flatten_nested_tables(content: bytes) -> bytes:
    """Return the .docx `content` without Quarto's one-cell wrapper tables, which override alignment and
    detach captions.
    """
    document = docx.Document(io.BytesIO(content))
    body = document.element.body
    # Word would join two tables that touch, such as the cautions and the figure below them.
    for table in body.xpath(".//w:tbl[following-sibling::*[1][self::w:tbl]]"):
        table.addnext(OxmlElement("w:p"))
    for alignment in body.xpath(".//w:jc[preceding-sibling::w:jc]"):
        alignment.getparent().remove(alignment)
    for wrapper_table in body.xpath(".//w:tbl[.//w:tbl]"):
        for child in wrapper_table.xpath("w:tr[1]/w:tc[1]/*[not(self::w:tcPr)]"):
            wrapper_table.addprevious(child)
        wrapper_table.getparent().remove(wrapper_table)
    for row in body.xpath(".//w:tr[.//w:drawing]"):  # a figure shares a cell with its caption
        row.get_or_add_trPr().append(OxmlElement("w:cantSplit"))
    return _serialise_docx(document)


def _serialise_docx(document: Document) -> bytes:
    """Return the .docx bytes without ZIP timestamps, so that the same results give the same bytes."""
    timestamped, reproducible = io.BytesIO(), io.BytesIO()
    document.save(timestamped)
    with ZipFile(timestamped) as source_archive, ZipFile(reproducible, "w") as target_archive:
        for name in source_archive.namelist():
            target_archive.writestr(ZipInfo(name), source_archive.read(name), ZIP_DEFLATED)
    return reproducible.getvalue()
