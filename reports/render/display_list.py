"""A display list of a figure's paths and text, recorded in one matplotlib pass and exported to every file type."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase, GraphicsContextBase, RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Transform

from fitbrief.analyses.core.records import Floats

EM_SIZE = text_to_path.FONT_SCALE  # the size at which glyphs' outlines are kept
Colour = tuple[float, float, float, float]


class PaintStyle(NamedTuple):
    fill: Colour | None
    stroke: Colour | None = None
    width: float = 0
    dashes: tuple[float, ...] = ()
    dash_offset: float = 0
    cap: str = "butt"
    join: str = "round"


@dataclass(frozen=True)
class Primitive:
    """An element of a display list. Coordinates are in points, from the bottom left."""

    paint: PaintStyle
    clip: tuple[float, ...] | None  # left, bottom, width and height
    rasterized: bool  # vector formats embed it as a bitmap


@dataclass(frozen=True)
class PathPrimitive(Primitive):
    path: Path
    marker_positions: Floats | None  # shape (n, 2) if `path` is a marker, otherwise None
    snap: bool | None
    antialiased: bool


class Glyph(NamedTuple):
    name: str
    x: float
    y: float
    outline: Path


@dataclass(frozen=True)
class TextPrimitive(Primitive):
    text: str
    glyphs: tuple[Glyph, ...]
    x: float
    y: float
    angle: float
    size: float
    weight: str | int
    style: str
    families: tuple[str, ...]


@dataclass
class DisplayList:
    width: float
    height: float
    primitives: list[PathPrimitive | TextPrimitive] = field(default_factory=list)
    missing_code_points: set[int] = field(default_factory=set)  # characters that none of the fonts has
    is_complete: bool = True  # False with images, hatching or mathtext, which only matplotlib can export


@cache
def _find_font_files(font_properties: FontProperties) -> list[str]:
    """Return the font file of each family, in fallback order."""
    family_properties = [font_properties.copy() for _ in font_properties.get_family()]
    for properties, family in zip(family_properties, font_properties.get_family(), strict=True):
        properties.set_family(family)
    return [findfont(properties) for properties in family_properties]


@lru_cache(4096)
def _measure_text(text: str, font_properties: FontProperties, is_math: Any) -> tuple[float, float, float]:
    """Return the width, height and descent of `text`, in points."""
    return text_to_path.get_text_width_height_descent(text, font_properties, is_math)


_OUTLINES: dict[str, Any] = {}


@lru_cache(4096)
def _make_glyphs(text: str, font_properties: FontProperties) -> tuple[tuple[Glyph, ...], set[int]]:
    """Return the positioned glyphs of `text`, and the code points that no font covers."""
    missing_code_points = set(map(ord, text))
    for file in _find_font_files(font_properties):
        missing_code_points = {
            code for code in missing_code_points if not get_font(file).get_char_index(code)
        }
    font = get_font(_find_font_files(font_properties))
    font.set_size(EM_SIZE, text_to_path.DPI)
    positioned_glyphs, *_ = text_to_path.get_glyphs_with_font(font, text, _OUTLINES)
    return tuple(
        Glyph(name, x, y, _get_glyph_outline(name)) for name, x, y, _ in positioned_glyphs
    ), missing_code_points


@cache
def _get_glyph_outline(name: str) -> Path:
    return Path(*_OUTLINES[name])


def _resolve_colour(gc: GraphicsContextBase, colour: Iterable[float] | None) -> Colour | None:
    """Return `colour` as RGBA with `gc`'s forced alpha applied; None if it is absent or fully transparent."""
    if colour is None:
        return None
    red, green, blue, alpha, *_ = (*map(float, colour), 1.0)
    alpha = float(gc.get_alpha()) if gc.get_forced_alpha() else alpha
    return (red, green, blue, alpha) if alpha else None


class _RecordingRenderer(RendererBase):
    def __init__(self) -> None:
        super().__init__()
        self.display_list, self.rasterized = DisplayList(0, 0), False

    def _get_primitive_fields(
        self, gc: GraphicsContextBase, paint: PaintStyle
    ) -> tuple[PaintStyle, tuple[float, ...] | None, bool]:
        """Return `paint`, the clip bounds and the raster flag; mark the list incomplete if `gc` is unsupported."""
        if gc.get_hatch() or gc.get_clip_path()[0] or gc.get_sketch_params() or gc.get_url():
            self.display_list.is_complete = False
        clip_box = gc.get_clip_rectangle()
        return paint, None if clip_box is None else tuple(map(float, clip_box.bounds)), self.rasterized

    def _record_path(
        self,
        gc: GraphicsContextBase,
        path: Path,
        transform: Transform,
        fill_colour: Any,
        marker_positions: Floats | None = None,
    ) -> None:
        """Append the transformed `path`, repeated at any `marker_positions`, to the display list if it is visible."""
        paint, (offset, dashes) = PaintStyle(_resolve_colour(gc, fill_colour)), gc.get_dashes()
        if (stroke := _resolve_colour(gc, gc.get_rgb())) and (width := float(gc.get_linewidth())):
            dash_pattern = () if dashes is None else tuple(np.asarray(dashes, float).tolist())
            paint = PaintStyle(
                paint.fill, stroke, width, dash_pattern, offset or 0, gc.get_capstyle(), gc.get_joinstyle()
            )
        if (paint.fill or paint.stroke) and len(path) and (marker_positions is None or len(marker_positions)):
            edge_options = gc.get_snap(), bool(gc.get_antialiased())
            primitive = PathPrimitive(
                *self._get_primitive_fields(gc, paint),
                transform.transform_path(path),
                marker_positions,
                *edge_options,
            )
            self.display_list.primitives.append(primitive)

    def draw_path(
        self, gc: GraphicsContextBase, path: Path, transform: Transform, rgbFace: Any = None
    ) -> None:
        self._record_path(gc, path, transform, rgbFace)

    def draw_markers(
        self,
        gc: GraphicsContextBase,
        marker_path: Path,
        marker_trans: Transform,
        path: Path,
        trans: Transform,
        rgbFace: Any = None,
    ) -> None:
        marker_positions = trans.transform(path.vertices)
        self._record_path(
            gc,
            marker_path,
            marker_trans,
            rgbFace,
            marker_positions[np.isfinite(marker_positions).all(axis=1)],
        )

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: object = None,
    ) -> None:
        glyphs, missing_code_points = _make_glyphs(s, prop.copy())
        self.display_list.missing_code_points |= missing_code_points
        self.display_list.is_complete &= not ismath
        if glyphs and (fill := _resolve_colour(gc, gc.get_rgb())):
            font = prop.get_size_in_points(), prop.get_weight(), prop.get_style(), tuple(prop.get_family())
            paint, clip, rasterized = self._get_primitive_fields(gc, PaintStyle(fill))
            self.display_list.primitives.append(
                TextPrimitive(paint, clip, rasterized, s, glyphs, x, y, angle, *font)
            )

    def draw_image(self, *_: object, **__: object) -> None:
        """Mark the display list incomplete, as it cannot record images."""
        self.display_list.is_complete = False

    draw_gouraud_triangles = draw_tex = draw_image

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: Any
    ) -> tuple[float, float, float]:
        return _measure_text(s, prop, ismath)

    def get_canvas_width_height(self) -> tuple[float, float]:
        return self.display_list.width, self.display_list.height

    def flipy(self) -> bool:
        return False

    def start_rasterizing(self) -> None:
        self.rasterized = True

    def stop_rasterizing(self) -> None:
        self.rasterized = False


class DisplayListCanvas(FigureCanvasBase):
    """A canvas that records a DisplayList. The figure must have 72 dpi, so that its pixels are points."""

    def __init__(self, figure: Figure) -> None:
        super().__init__(figure)
        self._recorder = _RecordingRenderer()

    def get_renderer(self) -> RendererBase:
        return self._recorder

    def record_display_list(self) -> DisplayList:
        """Lay out and draw the figure, and return its display list."""
        self._recorder.display_list = DisplayList(*self.figure.bbox.size)
        self.figure.draw(self._recorder)
        return self._recorder.display_list
