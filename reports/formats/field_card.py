"""The field card of a dose study: one sheet, for someone with a tape measure and no computer."""

from collections.abc import Callable
from dataclasses import dataclass

from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.prediction_tools.alignment_chart import make_alignment_chart
from fitbrief.analyses.prediction_tools.lookup import LookupTable, make_lookup_table
from fitbrief.data.errors import InputError
from fitbrief.reports.render.calculator_context import CalculatorContext
from fitbrief.reports.render.document import Document, make_data_url
from fitbrief.templates.numbers import format_exact
lazy from fitbrief.reports.render.drawing import render_figure

MAX_PAGES = 2
# in all level names: more cannot fit, and trying each layout would take minutes
MAX_LEVEL_CHARACTERS = 12_000
WEIGHT_MARGIN = 1.1  # the card's tables extend by this factor beyond the observed weights
LINE_DIGITS = 1000  # digits that fit across the page, times the type size in points
CELL_PADDING = 1.3  # in digits
MAX_COLUMNS = 24
DOSE_TABLE_INCHES = 1.6  # added to the chart's height if there is no dose table
# a list for one measurement folds across the page, so it can be this many times longer
SINGLE_INPUT_ROW_MULTIPLIER = 2


@dataclass(frozen=True)
class CardLayout:
    font_size: float  # in points
    max_rows: int  # of the lookup table; 0 for no table
    max_entries: int  # of a measurement's correction table
    chart_height: float  # inches high; 0 for none
    formula: bool = True


# Tried in turn until one fits. The last two are for formulas that no sheet can tabulate.
LAYOUTS = (
    CardLayout(9.5, 48, 24, 6.0),
    CardLayout(8.5, 48, 12, 5.4),
    CardLayout(7.5, 30, 12, 4.8),
    CardLayout(7, 18, 8, 0, formula=False),
    CardLayout(7.5, 0, 0, 0),
    CardLayout(7.5, 0, 0, 0, formula=False),
)


def render_field_card(
    document: Document, convert_to_pdf: Callable[[str, int], bytes | None]
) -> dict[str, bytes]:
    """Return field-card.pdf by file name, in the first of `LAYOUTS` that fits one sheet.

    `convert_to_pdf(html, max_pages)` returns None if the pages do not fit. The result is empty for other kinds than
    dose, for a validation report, and for a model without signal, which must not be used for dosing.
    """
    view = document.view
    if not get_traits(view.kind).is_hand_calculable or not view.has_signal or view.study.is_validation_only:
        return {}
    character_count = sum(
        len(level) + 2 for column_spec in document.view.formula.inputs for level in column_spec.levels
    )
    for layout in LAYOUTS if character_count <= MAX_LEVEL_CHARACTERS else LAYOUTS[-1:]:
        if content := convert_to_pdf(render_card_html(document, layout), MAX_PAGES):
            return {"field-card.pdf": content}
    raise InputError("The field card does not fit on one sheet. Shorten the study's population and caution.")


def render_card_html(document: Document, layout: CardLayout) -> str:
    """Return the field card's HTML in `layout`, with its lookup table, alignment chart and dose table."""
    context = CalculatorContext(document.results)
    weight_range = (
        context.description.outcome[0] / WEIGHT_MARGIN,
        context.description.outcome[-1] * WEIGHT_MARGIN,
    )
    table = _make_lookup_table(context, weight_range, layout) if layout.max_rows else None
    worked_example, chart_url = table.make_example() if table else None, None
    chart = (
        make_alignment_chart(context.formula, table.low, table.high)
        if table and layout.chart_height
        else None
    )
    if table and table.columns and worked_example and chart:
        example = {
            table.rows.input: table.rows.entries[worked_example.row],
            table.columns.input: table.columns.entries[worked_example.column],
        }
        height = layout.chart_height + (0 if context.dosage else DOSE_TABLE_INCHES)
        chart_files = render_figure(
            document.view, (("use", "alignment"), (chart, example, height), ["print"])
        )
        chart_url = make_data_url("image/svg+xml", chart_files["print"])
    return document.render(
        "card/card.html.j2",
        "print",
        layout=layout,
        lookup=table,
        reading=worked_example,
        chart=chart_url,
        weights=(context.description.outcome[0], context.description.outcome[-1]),
        doses=context.dosage.tabulate_doses(*weight_range) if context.dosage else None,
        across=lambda texts: _count_fitting_columns(texts, layout),
    )


def _count_fitting_columns(texts: list[str], layout: CardLayout) -> int:
    """Return how many columns of the longest of `texts` fit the page. WeasyPrint silently clips a wider table."""
    return int(LINE_DIGITS / layout.font_size / (max(map(len, texts)) + CELL_PADDING))


def _make_lookup_table(
    context: CalculatorContext, weight_range: tuple[float, float], layout: CardLayout
) -> LookupTable | None:
    """Return the formula's lookup table, with no more rows and columns than fit `layout`, or None."""
    max_rows = layout.max_rows if context.support else layout.max_rows * SINGLE_INPUT_ROW_MULTIPLIER
    table = make_lookup_table(
        context.formula, context.support, weight_range, (max_rows, MAX_COLUMNS, layout.max_entries)
    )
    if table and table.columns:
        cell_values = [*table.columns.entries, *(cell for row in table.cells for cell in row)]
        max_columns = (
            _count_fitting_columns([format_exact(x) for x in cell_values if isinstance(x, float)], layout) - 2
        )
        if max_columns < len(table.columns.entries):
            return make_lookup_table(
                context.formula, context.support, weight_range, (max_rows, max_columns, layout.max_entries)
            )
    return table
