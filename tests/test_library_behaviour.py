"""Undocumented behaviour of libraries that fitbrief relies on. After an upgrade, a failure here names the cause."""

from xml.etree.ElementTree import Element

import numpy as np
import pytest
from matplotlib.font_manager import findfont, get_font
from matplotlib.textpath import text_to_path
from scipy.linalg import blas

from fitbrief.reports.formats.pdf import load_weasyprint

PAGE = '<style>@page { margin: 0 } body { margin: 0 }</style><div id="box" style="margin-top: 30px; height: 50px">'


def test_weasyprint_anchors_hold_the_left_top_right_and_bottom_of_a_box():
    [page] = load_weasyprint().HTML(string=PAGE).render().pages
    assert page.anchors["box"] == pytest.approx((0, 30, page.width, 80))


def test_weasyprint_renders_changes_to_its_etree_element():
    html = load_weasyprint().HTML(string=PAGE)
    assert isinstance(html.etree_element, Element)
    html.etree_element.find(".//div").set("id", "renamed")
    assert list(html.render().pages[0].anchors) == ["renamed"]


def test_matplotlib_text_to_path_gives_glyph_positions_and_fills_the_outline_map():
    font, outlines = get_font(findfont("DejaVu Sans")), {}
    font.set_size(text_to_path.FONT_SCALE, text_to_path.DPI)
    glyphs, *_ = text_to_path.get_glyphs_with_font(font, "aba", outlines)
    names, x, y, _ = zip(*glyphs, strict=True)
    assert names[0] == names[2] != names[1]
    assert 0 == x[0] < x[1] < x[2] and y == (0, 0, 0)
    assert set(outlines) == set(names)
    assert all(len(vertices) == len(codes) > 0 for vertices, codes in outlines.values())


def test_dsyrk_updates_a_column_major_matrix_in_place():
    A, kernel = np.arange(6.0).reshape(3, 2), np.zeros((3, 3), order="F")
    blas.dsyrk(2.0, A, 1.0, kernel, lower=1, overwrite_c=1)
    np.testing.assert_allclose(kernel, np.tril(2 * A @ A.T))
