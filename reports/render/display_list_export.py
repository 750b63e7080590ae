"""Export of a display list as PNG or SVG. The SVG is minimal, as WeasyPrint's time grows with elements and
style rules.
"""

import base64
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from html import escape
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_hex
from matplotlib.font_manager import weight_dict
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox
from PIL import Image

from fitbrief.reports.render.display_list import (
    EM_SIZE,
    DisplayList,
    PaintStyle,
    PathPrimitive,
    TextPrimitive,
)

POINTS_PER_INCH, PNG_DPI, RASTER_DPI = 72, 300, 170
# WeasyPrint sets an SVG's text letter by letter, which would break joined scripts and accents.
NEEDS_SHAPING = re.compile("[\u0300-\u036f\u0530-\u1dff\u2e00-\U0010ffff]")
SVG_PATH_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}


def _draw_bitmap(
    display_list: DisplayList, primitives: Iterable[PathPrimitive | TextPrimitive], dpi: int
) -> Image.Image:
    """Rasterise `primitives` with Agg, on a transparent image of the display list's size."""
    zoom = dpi / POINTS_PER_INCH
    pixel_size = int(display_list.width * zoom + 1e-6), int(display_list.height * zoom + 1e-6)
    renderer: Any = RendererAgg(*pixel_size, dpi)  # type: ignore[no-untyped-call]
    scale = Affine2D().scale(zoom)
    for primitive in primitives:
        gc, paint = renderer.new_gc(), primitive.paint
        gc.set_linewidth(paint.width)
        if paint.stroke:
            gc.set_foreground(paint.stroke)
            gc.set_dashes(paint.dash_offset, paint.dashes or None)
            gc.set_capstyle(paint.cap)
            gc.set_joinstyle(paint.join)
        if primitive.clip:
            gc.set_clip_rectangle(Bbox.from_bounds(*(zoom * length for length in primitive.clip)))
        gc.set_snap(isinstance(primitive, PathPrimitive) and primitive.snap)
        gc.set_antialiased(isinstance(primitive, TextPrimitive) or primitive.antialiased)
        if isinstance(primitive, TextPrimitive):
            text_transform = (
                Affine2D()
                .scale(primitive.size / EM_SIZE)
                .rotate_deg(primitive.angle)
                .translate(primitive.x, primitive.y)
            )
            vertices = np.concatenate([np.add(g.outline.vertices, (g.x, g.y)) for g in primitive.glyphs])
            codes = np.concatenate([np.asarray(glyph.outline.codes) for glyph in primitive.glyphs])
            renderer.draw_path(gc, Path(vertices, codes), text_transform.scale(zoom), paint.fill)
        elif primitive.marker_positions is None:
            renderer.draw_path(gc, primitive.path, scale, paint.fill)
        else:
            renderer.draw_markers(
                gc, primitive.path, scale, Path(primitive.marker_positions), scale, paint.fill
            )
    return Image.fromarray(np.asarray(renderer.buffer_rgba()))


def _encode_png(image: Image.Image, **options: Any) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "png", compress_level=3, **options)
    return stream.getvalue()


def export_png(display_list: DisplayList) -> bytes:
    """Return the display list as a PNG at `PNG_DPI`."""
    image = _draw_bitmap(display_list, display_list.primitives, PNG_DPI)
    is_opaque = image.getchannel("A").getextrema()[0] == 255
    return _encode_png(image.convert("RGB") if is_opaque else image, dpi=(PNG_DPI, PNG_DPI))


def _format_numbers(*values: float) -> str:
    """Return the values rounded to two decimals and separated by spaces, for an SVG attribute."""
    return " ".join(f"{round(value, 2) + 0.0:g}" for value in map(float, values))


def format_svg_size(width: float, height: float) -> str:
    """Return the SVG width and height attributes for a size in points."""
    return f'width="{_format_numbers(width)}pt" height="{_format_numbers(height)}pt"'


def _format_path_data(path: Path, transform: Affine2D | None = None, **clean_options: Any) -> str:
    """Return `path` as the value of an SVG `d` attribute."""
    cleaned: Any = path.cleaned(transform, remove_nans=True, curves=True, **clean_options)
    parts, remaining_vertices = [], 0
    for (x, y), code in zip(cleaned.vertices.round(2).tolist(), cleaned.codes.tolist(), strict=True):
        if code in SVG_PATH_COMMANDS:
            parts.append(f"{' ' if remaining_vertices else SVG_PATH_COMMANDS[code]}{x:g} {y:g}")
            remaining_vertices = (remaining_vertices or Path.NUM_VERTICES_FOR_CODE[code]) - 1
        elif code == Path.CLOSEPOLY:
            parts.append("Z")
    return "".join(parts)


@lru_cache(4096)
def _format_glyph_definition(name: str, outline: Path) -> str:
    return f'<path id="{escape(name)}" d="{_format_path_data(outline)}"/>'


@lru_cache(4096)
def _format_paint_attributes(paint: PaintStyle) -> str:
    """Return `paint` as SVG attributes, omitting the values inherited from the root element."""
    values: dict[str, object] = {}
    for name, colour in (("fill", paint.fill), ("stroke", paint.stroke)):
        if colour:
            values |= {name: to_hex(colour), f"{name}-opacity": colour[3] < 1 and _format_numbers(colour[3])}
    if paint.stroke:
        values |= {
            "stroke-width": _format_numbers(paint.width),
            "stroke-dasharray": _format_numbers(*paint.dashes),
            "stroke-dashoffset": paint.dash_offset,
            "stroke-linecap": paint.cap != "butt" and paint.cap.replace("projecting", "square"),
            "stroke-linejoin": paint.join != "round" and paint.join,
        }
    return "".join(f' {name}="{value}"' for name, value in values.items() if value)


class _SvgWriter:
    def __init__(self, display_list: DisplayList, as_text: bool) -> None:
        self.display_list, self.as_text = display_list, as_text
        self.flip_y = Affine2D().scale(1, -1).translate(0, display_list.height)
        self.definitions: dict[str, None] = {}

    def render_document(self) -> str:
        body, clip_ids = [], dict[tuple[float, ...], int]()
        for (clip, rasterized), group in groupby(
            self.display_list.primitives, lambda primitive: (primitive.clip, primitive.rasterized)
        ):
            markup = (self.render_bitmap if rasterized else self.render_elements)(list(group))
            if clip and not rasterized:
                markup = f'<g clip-path="url(#c{clip_ids.setdefault(clip, len(clip_ids))})">{markup}</g>'
            body.append(markup)
        for (left, bottom, width, height), k in clip_ids.items():
            box = self.format_box(left, self.display_list.height - bottom - height, width, height)
            self.definitions[f'<clipPath id="c{k}"><rect {box}/></clipPath>'] = None
        size = self.display_list.width, self.display_list.height
        root = (
            '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
            f' {format_svg_size(*size)} viewBox="0 0 {_format_numbers(*size)}"'
            ' fill="none" stroke-linejoin="round">'
        )
        return "\n".join([root, "<defs>", *self.definitions, "</defs>", *body, "</svg>\n"])

    @staticmethod
    def format_box(*lengths: float) -> str:
        """Return the SVG x, y, width and height attributes for four `lengths`."""
        return 'x="{}" y="{}" width="{}" height="{}"'.format(*map(_format_numbers, lengths))

    def render_bitmap(self, primitives: Iterable[PathPrimitive | TextPrimitive]) -> str:
        """Return `primitives` rasterised as an SVG image element with an inline, cropped PNG; empty if blank."""
        image, points_per_pixel = (
            _draw_bitmap(self.display_list, primitives, RASTER_DPI),
            POINTS_PER_INCH / RASTER_DPI,
        )
        if not (bounds := image.getbbox()):
            return ""
        left, top, right, bottom = (points_per_pixel * edge for edge in bounds)
        box = self.format_box(
            left, top + self.display_list.height - points_per_pixel * image.height, right - left, bottom - top
        )
        content = base64.b64encode(_encode_png(image.crop(bounds))).decode()
        return f'<image {box} xlink:href="data:image/png;base64,{content}"/>'

    def render_elements(self, primitives: Sequence[PathPrimitive | TextPrimitive]) -> str:
        """Return `primitives` as vector elements. Text comes last, so that the ticks between labels merge
        into one path.
        """
        elements = []
        for paint, group in groupby(
            (primitive for primitive in primitives if isinstance(primitive, PathPrimitive)),
            lambda primitive: primitive.paint,
        ):
            paths = [data for shape in group for data in self.format_paths(shape) if data]
            # Only opaque strokes are merged: fills and translucent strokes differ where subpaths overlap.
            if paths and paint.stroke and paint.stroke[3] == 1 and not paint.fill:
                paths = ["".join(paths)]
            elements += [f'<path d="{data}"{_format_paint_attributes(paint)}/>' for data in paths]
        return "\n".join(
            elements
            + [
                self.render_text(primitive)
                for primitive in primitives
                if isinstance(primitive, TextPrimitive)
            ]
        )

    def format_paths(self, shape: PathPrimitive) -> Sequence[str]:
        """Return the SVG path data of `shape`: one string for each marker near the canvas, or one for a path."""
        width, height = self.display_list.width, self.display_list.height
        if shape.marker_positions is not None:
            nearby_positions = [
                (x, y)
                for x, y in shape.marker_positions.tolist()
                if -width < x < 2 * width and -height < y < 2 * height
            ]
            return [
                _format_path_data(shape.path, Affine2D().scale(1, -1).translate(x, height - y))
                for x, y in nearby_positions
            ]
        if shape.paint.fill:
            return [_format_path_data(shape.path, self.flip_y)]
        return [
            _format_path_data(
                shape.path, self.flip_y, clip=(0, 0, width, height), simplify=shape.path.should_simplify
            )
        ]

    def render_text(self, label: TextPrimitive) -> str:
        x, y, scale = label.x, self.display_list.height - label.y, label.size / EM_SIZE
        rotation = f"rotate({_format_numbers(-label.angle, x, y)})" if label.angle else ""
        if self.as_text and not NEEDS_SHAPING.search(label.text):
            # WeasyPrint does not kern, so each character is positioned if glyphs map one-to-one to characters.
            glyph_offsets = (
                [glyph.x for glyph in label.glyphs] if len(label.glyphs) == len(label.text) else [0]
            )
            x_positions = _format_numbers(*(x + scale * position for position in glyph_offsets))
            families = escape(", ".join(map(repr, label.families)))
            return (
                f'<text x="{x_positions}" y="{_format_numbers(y)}" font-family="{families}" font-size="{label.size:g}"'
                f' font-weight="{weight_dict.get(str(label.weight), label.weight)}" font-style="{label.style}"'
                + f' transform="{rotation}"' * bool(rotation)
                + f' xml:space="preserve"{_format_paint_attributes(label.paint)}>{escape(label.text)}</text>'
            )
        visible_glyphs = [glyph for glyph in label.glyphs if len(glyph.outline)]
        self.definitions |= {
            _format_glyph_definition(glyph.name, glyph.outline): None for glyph in visible_glyphs
        }
        uses = "".join(
            f'<use xlink:href="#{escape(g.name)}" x="{g.x:.1f}"' + f' y="{g.y:.1f}"' * bool(g.y) + "/>"
            for g in visible_glyphs
        )
        position = f"{rotation} translate({_format_numbers(x, y)}) scale({scale:g} {-scale:g})".strip()
        paint_attributes = _format_paint_attributes(label.paint)
        return f'<g transform="{position}" aria-label="{escape(label.text)}"{paint_attributes}>{uses}</g>'


def export_svg(display_list: DisplayList, as_text: bool) -> bytes:
    """Return the display list as SVG, with searchable text if `as_text`, otherwise with font-independent outlines."""
    return _SvgWriter(display_list, as_text).render_document().encode()
