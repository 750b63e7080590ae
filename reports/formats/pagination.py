"""Pagination without large gaps. WeasyPrint has no page floats, so figures are moved later in the element tree."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element

MAX_GAP, TARGET_GAP = 1 / 3, 1 / 5  # of the sheet's height, with its bottom margin
BOTTOM_MARGIN = 0.06  # of the sheet's height
MAX_LAYOUT_PASSES, MAX_MOVES_PER_FIGURE = 5, 2
WIDTH_TOLERANCE = 1.01
MIN_LAST_PAGE = 1 / 3  # of the sheet's height, with its top margin
MAX_COMPACTABLE_HEIGHT = 1 / 4  # a last page that ends above this may fit on the one before, in smaller type
CLOSING_SECTION_COUNT = 3  # the limits, the methods and the appendix
PROBE_ID_PREFIX = "block:"  # of temporary ids that locate each block on the pages
HEADING_TAGS = ("h2", "h3")


@dataclass(frozen=True)
class _Block:
    element: Element
    section: Element
    heights: dict[int, float]  # by page index, as fractions of the page height
    bottoms: dict[int, float]


def optimise_pagination(root: Element, compute_layout: Callable[[], Any]) -> Any:
    """Return a WeasyPrint document without large gaps or a short last page, modifying the tree under `root`.

    `compute_layout` lays out that tree. It is called again only after a modification.
    """
    for k, element in enumerate(element for section in root.iter("section") for element in section):
        element.attrib.setdefault("id", f"{PROBE_ID_PREFIX}{k}")
    document, move_counts = _fit_wide_tables(root, compute_layout), Counter[Element]()
    for _ in range(MAX_LAYOUT_PASSES - 1):
        if not _close_first_gap(_measure_blocks(root, document.pages), move_counts):
            break
        document = compute_layout()
    document = _adjust_last_page(root, document, compute_layout)
    for page in document.pages:
        page.anchors = {
            name: box for name, box in page.anchors.items() if not name.startswith(PROBE_ID_PREFIX)
        }
    return document


def _fit_wide_tables(root: Element, compute_layout: Callable[[], Any]) -> Any:
    """Return a layout in which no table is wider than its container.

    The headings of such a table first get line-break opportunities, and then its type is scaled down.
    """
    document = compute_layout()
    if wide_tables := _measure_wide_tables(root, document.pages):
        for element in (element for table in wide_tables for element in table.iter("th")):
            if element.text:
                element.text = re.sub(r"(?<=\w\w[_/])(?=\w)", "\N{ZERO WIDTH SPACE}", element.text)
        document = compute_layout()
    if wide_tables := _measure_wide_tables(root, document.pages):
        for table, width_ratio in wide_tables.items():
            for row in table.iter("tr"):
                row.set("style", f"font-size: {1 / (width_ratio * WIDTH_TOLERANCE):.3f}em")
        document = compute_layout()
    return document


def _measure_wide_tables(root: Element, pages: list[Any]) -> dict[Element, float]:
    """Return each table that overflows its container, with the ratio of their widths."""
    widths = {name: right - left for page in pages for name, (left, _, right, _) in page.anchors.items()}
    ratios = {
        table: widths[table.get("id")] / widths[container.get("id")]
        for container in root.iter("div")
        for table in container.findall("table")
        if table.get("id") in widths and container.get("id") in widths
    }
    return {table: ratio for table, ratio in ratios.items() if ratio > WIDTH_TOLERANCE}


def _adjust_last_page(root: Element, document: Any, compute_layout: Callable[[], Any]) -> Any:
    """Set the closing sections in smaller type if that saves the last page, or else move the last section onto it."""
    blocks, page_count = _measure_blocks(root, document.pages), len(document.pages)
    content_bottom = max((block.bottoms.get(page_count - 1, 0) for block in blocks), default=0)
    if not 0 < content_bottom < MIN_LAST_PAGE:
        return document
    closing_sections = list(root.iter("section"))[-CLOSING_SECTION_COUNT:]
    if content_bottom < MAX_COMPACTABLE_HEIGHT:
        for section in closing_sections:
            section.set("data-compact", "")
        if len((compact := compute_layout()).pages) < page_count:
            return compact
        for section in closing_sections:
            del section.attrib["data-compact"]
    closing_sections[-1].set("data-new-page", "")
    return compute_layout()


def _measure_blocks(root: Element, pages: list[Any]) -> list[_Block]:
    """Return each rendered child of a section, with its height and bottom on each page as page-height fractions."""
    blocks = {e.get("id"): _Block(e, section, {}, {}) for section in root.iter("section") for e in section}
    for page_index, page in enumerate(pages):
        for name, (_, top, _, bottom) in page.anchors.items():
            if block := blocks.get(name):
                block.heights[page_index], block.bottoms[page_index] = (
                    (bottom - top) / page.height,
                    bottom / page.height,
                )
    return [block for block in blocks.values() if block.bottoms]


def _close_first_gap(blocks: list[_Block], move_counts: Counter[Element]) -> bool:
    """Defer the first figure that leaves a gap above `MAX_GAP` and may still move, and add it to `move_counts`.

    Return whether there was one.
    """
    for k, (previous, block) in enumerate(pairwise(blocks), 1):
        page = max(previous.bottoms)
        gap = 1 - previous.bottoms[page]
        if min(block.bottoms) > page and gap > MAX_GAP:
            # The figure's heading and introductory line may have moved to the next page with it.
            for start, candidate in enumerate(blocks[k : k + 3], k):
                if (
                    candidate.element.tag == "figure"
                    and move_counts[candidate.element] < MAX_MOVES_PER_FIGURE
                ):
                    move_counts[candidate.element] += 1
                    _move_figure_later(
                        blocks[start:], gap - sum(sum(b.heights.values()) for b in blocks[k:start])
                    )
                    return True
    return False


def _move_figure_later(blocks: list[_Block], gap: float) -> None:
    """Move the leading figure after enough text to fill `gap`. Intervening figures move too, to preserve
    their order.
    """
    figures = []
    for block, following in pairwise(blocks):
        if block.element.tag == "figure":
            figures.append(block)
            continue
        gap -= sum(block.heights.values())
        introduces_next = following.element.tag in ("ul", "ol") or following.element.get("class") in (
            "equation",
            "quote",
        )
        # A table that starts the next page would leave no room there for a tall figure.
        is_full = gap < TARGET_GAP or (
            gap < MAX_GAP
            and following.element.tag == "div"
            and sum(following.heights.values()) > gap - BOTTOM_MARGIN
        )
        if is_full and block.element.tag not in HEADING_TAGS and not introduces_next:
            for figure in figures:
                figure.section.remove(figure.element)
            insert_index = list(block.section).index(block.element) + 1
            block.section[insert_index:insert_index] = [figure.element for figure in figures]
            return
