"""A figure rendered from its display list must match matplotlib's own output."""

import io
import shutil
import subprocess

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image, ImageFilter

from fitbrief.reports.formats.pdf import convert_to_pdf
from fitbrief.reports.render import drawing
from fitbrief.reports.render.document import make_data_url


def draw_all_artists(figure, *_):
    rng = np.random.default_rng(0)
    left, right = figure.subplots(1, 2)
    left.plot([0, 1, 2, np.nan, 3, 1e9], [0, 1, 0, 1, 1, -1e9], "--", linewidth=3, label="dashed & <cut>")
    left.plot([0.5, 1.5, 9], [0.2, 0.2, 0.2], "s", markersize=9, alpha=0.5, markeredgecolor="k")
    left.plot(*rng.random((2, 300)), "o", alpha=0.4, markeredgewidth=0, rasterized=True)
    left.fill_between([0, 4], -1, [0, 0.5], alpha=0.3)
    left.set(xlim=(0, 3.5), ylim=(-0.5, 1.5), ylabel="Two\n\nlines", title="AVA, βάρος")
    left.legend(loc="upper right")
    right.pcolormesh(rng.random((2, 3)), edgecolors="w")
    right.add_collection(LineCollection(2 * rng.random((5, 2, 2)), colors="r", linewidths=2))
    right.set_xticks([1, 2], [" offer", "slanted"], rotation=40)


def draw_image(figure, *_):
    figure.subplots().imshow(np.eye(3))


def draw_hatched_bars(figure, *_):
    figure.subplots().bar([0, 1], [1, 2], hatch="//", color="w")


def draw_math_text(figure, *_):
    figure.text(0.1, 0.3, r"$\frac{a}{b}$", parse_math=True, fontsize=60)


def render_files(draw, *file_formats):
    return drawing.render_figure(None, (draw, None, file_formats))


def render_with_matplotlib(draw, file_format):
    with mpl.rc_context(drawing.load_style() | {"text.hinting": "none"}):
        figure, stream = Figure((drawing.FIGURE_WIDTH, drawing.FIGURE_HEIGHT), 72), io.BytesIO()
        draw(figure)
        figure.savefig(stream, format=file_format, dpi=300 if file_format == "png" else 170)
    return stream.getvalue()


def wrap_without_layout(draw):
    """Disable the layout engine for `draw`: text extents differ between backends, which would move the axes."""
    return lambda figure, *_: (figure.set_layout_engine("none"), draw(figure))


def compute_max_pixel_difference(*images, blur_radius):
    first, second = (
        np.asarray(
            Image.open(io.BytesIO(png)).convert("RGB").filter(ImageFilter.GaussianBlur(blur_radius)), float
        )
        for png in images
    )
    return np.abs(first - second).max()


def render_svg_through_pdf(svg):
    font_rules = "".join(
        f"@font-face {{ font-family: 'Source Sans 3'; font-weight: {weight}; src: url(font:{font_name}) }}"
        for font_name, weight in (("Regular", 400), ("Semibold", 600))
    )
    page = f"<style>{font_rules} @page {{ size: 7in 2.5in; margin: 0 }}</style>"
    pdf = convert_to_pdf(f'<title>t</title>{page}<img alt="a" src="{make_data_url("image/svg+xml", svg)}">')
    return subprocess.run(
        ["pdftoppm", "-r", "150", "-png"], input=pdf, capture_output=True, check=True
    ).stdout


@pytest.mark.parametrize("draw", [draw_all_artists, draw_image, draw_hatched_bars, draw_math_text])
def test_the_png_is_matplotlibs(draw):
    assert (
        compute_max_pixel_difference(
            render_files(wrap_without_layout(draw), "png")["png"],
            render_with_matplotlib(draw, "png"),
            blur_radius=6,
        )
        < 25
    )


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="needs pdftoppm")
@pytest.mark.parametrize("file_format", ["svg", "print"])
def test_the_svg_is_matplotlibs(file_format):
    expected = render_svg_through_pdf(render_with_matplotlib(draw_all_artists, "svg"))
    assert (
        compute_max_pixel_difference(
            render_svg_through_pdf(
                render_files(wrap_without_layout(draw_all_artists), file_format)[file_format]
            ),
            expected,
            blur_radius=3,
        )
        < 25
    )


def test_a_display_list_gives_the_same_files_later():
    first = render_files(draw_all_artists, "sketch", "png", "svg", "print")
    assert render_files(first.pop("sketch"), "png", "svg", "print") == first


def test_an_unsupported_artist_gives_an_empty_display_list():
    assert render_files(draw_image, "sketch") == {"sketch": b""}
