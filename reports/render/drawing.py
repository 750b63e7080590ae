"""Rendering of a section's plot function as SVG or PNG, in the report's style."""

import io
import logging
import pickle
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from importlib.resources import files
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.ticker import ScalarFormatter

from fitbrief.reports.render.display_list import DisplayList, DisplayListCanvas
from fitbrief.reports.render.display_list_export import (
    PNG_DPI,
    POINTS_PER_INCH,
    RASTER_DPI,
    export_png,
    export_svg,
    format_svg_size,
)
from fitbrief.reports.render.sections import FigureFileType, PlotFunction
from fitbrief.templates.numbers import format_exact, format_fixed
from fitbrief.templates.view import View

FIGURE_WIDTH, FIGURE_HEIGHT = 6.7, 2.05  # inches; a plot function may change the height
PHONE_WIDTH = 3.9  # inches; 358 CSS pixels then give labels of 10 pixels
FONTS = ("Source Sans 3", "DejaVu Sans")
# a label in a study file may hold any character
INVALID_XML_BYTES = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
TEXT_COLOUR = "#22272b"


@cache
def load_style() -> dict[Any, Any]:
    """Register the bundled fonts, and return the rcParams of the report's style."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    for font_weight in ("Regular", "Semibold"):
        font_manager.fontManager.addfont(
            str(files("fitbrief.templates") / "fonts" / f"SourceSans3-{font_weight}.ttf")
        )
    return {
        **{key: value for key, value in mpl.rcParamsDefault.items() if not key.startswith("backend")},
        "font.family": list(FONTS),
        "font.size": 8.5,
        "text.parse_math": False,  # users' text is never markup
        "text.color": TEXT_COLOUR,
        "text.hinting": "none",  # as in a display list
        "axes.titlesize": 9,
        "axes.titleweight": "semibold",
        "axes.titlelocation": "left",
        "axes.titley": 1.0,
        "axes.titlepad": 5,
        "axes.labelcolor": TEXT_COLOUR,
        "axes.edgecolor": "#7b848c",
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.useoffset": False,
        "axes.formatter.limits": (-4, 7),
        "lines.linewidth": 1.4,
        "lines.markersize": 4,
        "legend.frameon": False,
        "legend.fontsize": 8,
        **{
            f"{axis}tick.{key}": value
            for axis in "xy"
            for key, value in {
                "color": "#7b848c",
                "labelcolor": TEXT_COLOUR,
                "labelsize": 8,
                "major.size": 2.5,
                "major.width": 0.6,
                "minor.size": 0,
            }.items()
        },
        "svg.hashsalt": "fitbrief",
    }


def _add_thousands_separators(figure: Figure) -> None:
    """Format the ticks like numbers in the text, on each default-formatted axis that reaches 3,000."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if (
            type(axis.get_major_formatter()) is ScalarFormatter
            and max(map(abs, axis.get_view_interval())) >= 3000
        ):
            axis.set_major_formatter(
                lambda value, _: (
                    format_fixed(value) if value % 1 == 0 and abs(value) < 1e9 else format_exact(value)
                )
            )


@lru_cache(1)
def _get_framed_canvases(document_id: str) -> dict[PlotFunction, DisplayListCanvas]:
    """Return the canvases that are plotted but not yet drawn. Only the latest `document_id` keeps any."""
    return {}


def render_figure(
    view: View,
    job: tuple[PlotFunction | tuple[str, str] | bytes, Any, Sequence[FigureFileType]],
    document_id: str | None = None,
) -> dict[FigureFileType, bytes]:
    """Render one figure, and return its content by file type.

    `job` is (plot, section result, file types). The plot is a function, the (section, name) of a built-in figure, or
    a pickled DisplayList that was recorded earlier. A figure that was plotted for its "frame" is not plotted again by
    the next job with the same `document_id` in this process.
    """
    plot_function, result, file_types = job
    if isinstance(plot_function, bytes):
        display_list = pickle.loads(plot_function)
        return {file_type: _export_display_list(display_list, file_type) for file_type in file_types}
    if isinstance(plot_function, tuple):
        plot_function = getattr(
            import_module(f"fitbrief.reports.figures.{plot_function[0]}"),
            "plot_" + plot_function[1].replace("-", "_"),
        )
        assert callable(plot_function)
    # The warnings are of a glyph that no font has, or an axis without a range.
    with mpl.rc_context(load_style()), warnings.catch_warnings(action="ignore"):
        framed_canvases = _get_framed_canvases(document_id) if document_id else {}
        canvas = framed_canvases.pop(plot_function, None) or _plot_on_canvas(plot_function, result, view)
        if tuple(file_types) == ("frame",):
            framed_canvases[plot_function] = canvas
            return {"frame": format_svg_size(*canvas.figure.bbox.size).encode()}
        figure, display_list = _record_figure(canvas)
        if fonts := find_fallback_fonts(display_list.missing_code_points):
            mpl.rcParams["font.family"] = [*FONTS, *fonts]
            figure, display_list = _record_figure(_plot_on_canvas(plot_function, result, view))
        return {
            file_type: _export_figure(
                *_record_figure(_plot_on_canvas(plot_function, result, view, PHONE_WIDTH)), "svg"
            )
            if file_type == "phone"
            else _export_figure(figure, display_list, file_type)
            for file_type in file_types
        }


def _export_figure(figure: Figure, display_list: DisplayList, file_type: FigureFileType) -> bytes:
    """Return `file_type` bytes from `display_list`, or from Matplotlib if the list is incomplete."""
    return (
        _export_display_list(display_list, file_type)
        if display_list.is_complete
        else _save_with_matplotlib(figure, file_type)
    )


def _plot_on_canvas(
    plot_function: PlotFunction, result: Any, view: View, width: float = FIGURE_WIDTH
) -> DisplayListCanvas:
    canvas = DisplayListCanvas(
        Figure(figsize=(width, FIGURE_HEIGHT), dpi=POINTS_PER_INCH, layout="constrained")
    )
    plot_function(canvas.figure, result, view)
    return canvas


def _record_figure(canvas: DisplayListCanvas) -> tuple[Figure, DisplayList]:
    """Lay out and draw the plotted `canvas`; return its figure and display list."""
    _add_thousands_separators(canvas.figure)
    return canvas.figure, canvas.record_display_list()


def find_fallback_fonts(code_points: set[int]) -> list[str]:
    """Register installed fonts that cover `code_points`, and return their family names.

    The system is scanned, because matplotlib's cache lacks fonts installed after its first run.
    """
    family_names = []
    paths = sorted(font_manager.findSystemFonts()) if code_points else []
    for path in sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path)):
        with suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps
            font = FT2Font(path)
            if covered := set(filter(font.get_char_index, code_points)):
                font_manager.fontManager.addfont(path)
                family_names.append(font.family_name)
                code_points = code_points - covered
        if not code_points:
            break
    return family_names


def _export_display_list(display_list: DisplayList, file_type: FigureFileType) -> bytes:
    """Serialise `display_list`: a pickle for "sketch", PNG for "png", else SVG, with text elements for "print"."""
    if file_type == "sketch":
        return pickle.dumps(display_list)
    return (
        export_png(display_list)
        if file_type == "png"
        else INVALID_XML_BYTES.sub(b"", export_svg(display_list, as_text=file_type == "print"))
    )


def _save_with_matplotlib(figure: Figure, file_type: FigureFileType) -> bytes:
    """Export with `savefig`, for a figure that a DisplayList cannot represent."""
    stream = io.BytesIO()
    figure.set_layout_engine(None)  # it is laid out already
    if file_type == "png":
        figure.savefig(stream, format="png", dpi=PNG_DPI, metadata={"Software": None})
        return stream.getvalue()
    if file_type != "sketch":
        figure.savefig(stream, format="svg", dpi=RASTER_DPI, metadata={"Date": None, "Creator": None})
    return INVALID_XML_BYTES.sub(b"", stream.getvalue())
