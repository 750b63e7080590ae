"""The card of a points score: one sheet, to tick and add up by hand."""

from collections.abc import Callable
from dataclasses import dataclass

from fitbrief.data.errors import InputError
from fitbrief.reports.render.document import Document, make_data_url
from fitbrief.templates.points_card import PointsCard


@dataclass(frozen=True)
class CardLayout:
    font_size: float  # in points
    has_figure: bool
    max_pages: int


# Tried in turn until one fits. Only the last ones use the back of the sheet.
LAYOUTS = (
    CardLayout(11, True, 1),
    CardLayout(9.5, True, 1),
    CardLayout(9.5, False, 1),
    CardLayout(8.5, False, 1),
    CardLayout(9.5, True, 2),
    CardLayout(7, False, 2),
)


def render_points_card(
    document: Document, convert_to_pdf: Callable[[str, int], bytes | None]
) -> dict[str, bytes]:
    """Return points-card.pdf by file name, in the first of `LAYOUTS` that fits; empty without a usable score.

    `convert_to_pdf(html, max_pages)` returns None if the pages do not fit.
    """
    card = PointsCard(document.results, document.view)
    if not card.is_usable:
        return {}
    figure = document.get_figure_files("print").get("totals")  # a custom template may omit it
    for layout in LAYOUTS:
        chart = make_data_url("image/svg+xml", figure) if figure and layout.has_figure else None
        html = document.render("points/card.html.j2", "print", card=card, layout=layout, chart=chart)
        if content := convert_to_pdf(html, layout.max_pages):
            return {"points-card.pdf": content}
    raise InputError(
        "The points card does not fit on one sheet. Lower --points, or shorten the study's population and caution."
    )
