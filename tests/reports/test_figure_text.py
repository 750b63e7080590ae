"""Any text can be drawn in a figure."""

import re
from xml.etree import ElementTree

import pytest
from matplotlib import font_manager

from fitbrief.reports.render import drawing


def render_title(title, file_format):
    return drawing.render_figure(None, (lambda figure, *_: figure.suptitle(title), None, [file_format]))[
        file_format
    ]


@pytest.mark.parametrize("file_format", ["svg", "print"])
def test_a_figure_is_valid_xml_whatever_its_text(file_format):
    assert ElementTree.fromstring(render_title("age\a --> <b>", file_format)).tag.endswith("svg")


@pytest.mark.parametrize("word", ["血圧", "혈압"])
def test_a_font_is_found_that_matplotlib_has_not_listed(monkeypatch, word):
    if not any("CJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("no CJK font is installed")
    drawing.load_style()
    listed_fonts = [font for font in font_manager.fontManager.ttflist if font.name in drawing.FONTS]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", listed_fonts)
    glyphs = set(re.findall(r'<path id="([^"]+)"', render_title(word, "svg").decode()))
    assert len(glyphs) == 2 and not any("LastResort" in glyph or "DejaVu" in glyph for glyph in glyphs)


def test_a_figure_is_plotted_once_for_its_size_and_its_content_but_not_shared_between_documents():
    titles = []

    def plot_title(figure, title, _):
        titles.append(title)
        figure.suptitle(title)

    def render_title(title, file_type, document_id):
        return drawing.render_figure(None, (plot_title, title, [file_type]), document_id)[file_type]

    render_title("First", "frame", "a")
    assert b">First<" in render_title("First", "print", "a")
    render_title("Second", "frame", "b")
    assert b">Third<" in render_title("Third", "print", "c")
    assert titles == ["First", "Second", "Third"]
