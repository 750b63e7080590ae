"""A tagged PDF through WeasyPrint."""

import contextlib
import ctypes.util
import io
import logging
import platform
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from fitbrief.data.errors import InputError, MachineError
from fitbrief.reports.formats.field_card import render_field_card
from fitbrief.reports.formats.pagination import optimise_pagination
from fitbrief.reports.formats.points_card import render_points_card
from fitbrief.reports.render.document import Document
from fitbrief.templates.environment import FONT_STYLES, read_font_file

PDF_OPTIONS = {"pdf_variant": "pdf/ua-1"}
MAX_REPAGINATION_LOOPS = 3  # to locate the targets, to compute their page numbers, and to typeset those
PANGO_INSTALL_COMMANDS = {
    "darwin": "brew install weasyprint; if it is still not found, "
    "export DYLD_FALLBACK_LIBRARY_PATH=$(brew --prefix)/lib",
    "win32": "in MSYS2's UCRT64 shell, pacman -S mingw-w64-ucrt-x86_64-pango; "
    r"unless that is in C:\msys64, set WEASYPRINT_DLL_DIRECTORIES to its ucrt64\bin",
    "debian": "sudo apt-get install libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0",
    "fedora": "sudo dnf install pango",
    "alpine": "apk add pango fontconfig",
    "arch": "sudo pacman -S pango",
    "suse": "sudo zypper install pango",
}


def get_pango_install_command() -> str:
    """Return the instructions for installing Pango on this operating system."""
    systems = [sys.platform]
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        systems += f"{release['ID']} {release.get('ID_LIKE', '')}".split()
    return next(
        (PANGO_INSTALL_COMMANDS[name] for name in systems if name in PANGO_INSTALL_COMMANDS),
        "install your system's pango package",
    )


@contextlib.contextmanager
def _skip_library_search() -> Iterator[None]:
    """On Linux, make `ctypes.util.find_library` find nothing in this context.

    WeasyPrint tries Windows' names for each library first, and every miss runs ldconfig, gcc and ld: 0.2 s in all.
    It goes on to the sonames, which the dynamic loader finds without a search.
    """
    find_library = ctypes.util.find_library
    if sys.platform == "linux":
        ctypes.util.find_library = lambda name: None
    try:
        yield
    finally:
        ctypes.util.find_library = find_library


@cache
def load_weasyprint() -> Any:
    """Import and return WeasyPrint, with its logging silenced. Raise MachineError if Pango is missing."""
    try:
        # It prints advice of its own.
        with contextlib.redirect_stdout(io.StringIO()), _skip_library_search():
            import weasyprint
    except OSError:
        raise MachineError(
            f"No PDF was written, because the Pango library is missing. To install it: {get_pango_install_command()}\n"
            "Then run the command again, or `fitbrief render` on the report's folder."
        ) from None
    logging.getLogger("fontTools").setLevel(logging.CRITICAL)
    logging.getLogger("weasyprint.progress").setLevel(logging.CRITICAL)
    logging.getLogger("weasyprint").setLevel(logging.ERROR)
    logging.getLogger("weasyprint").addFilter(_filter_log_record)
    return weasyprint


def _filter_log_record(record: logging.LogRecord) -> bool:
    """Drop the log record, but re-raise an active KeyboardInterrupt, SystemExit or MemoryError.

    While painting a figure, WeasyPrint only logs these, and would finish the PDF without that figure.
    """
    if isinstance(error := sys.exception(), KeyboardInterrupt | SystemExit | MemoryError):
        raise error
    return False


def _render_pages(parsed_html: Any) -> Any:
    """Return the paged document of `parsed_html`, with at most `MAX_REPAGINATION_LOOPS` loops over its pages.

    WeasyPrint never detects that `target-counter()` has converged, and would lay out the contents page eight times.
    """
    module = load_weasyprint().document
    layout_document = module.layout_document
    module.layout_document = partial(layout_document, max_loops=MAX_REPAGINATION_LOOPS)
    try:
        return parsed_html.render(**PDF_OPTIONS)
    finally:
        module.layout_document = layout_document


def convert_to_pdf(
    html: str, max_pages: int | None = None, get_figures: Callable[[], dict[str, bytes]] = dict
) -> bytes | None:
    """Return `html` as a tagged PDF, or None if it needs more than `max_pages`.

    `get_figures` returns the SVGs that figure: URLs name, and is called only after layout. Apart from those, only
    data: URLs and the bundled fonts are fetched, never a file or a network resource.
    """
    weasyprint = load_weasyprint()
    urls = weasyprint.urls

    class Fetcher(urls.URLFetcher):  # type: ignore[name-defined,misc]
        def fetch(self, url: str, headers: object = None) -> Any:
            if url in (f"font:{font_name}" for font_name in FONT_STYLES):
                return urls.URLFetcherResponse(url, read_font_file(url.removeprefix("font:"), "ttf"))
            if url.startswith("figure:"):
                return urls.URLFetcherResponse(url, get_figures()[url.removeprefix("figure:")])
            return super().fetch(url, headers)

    fetcher = Fetcher(allowed_protocols={"data"}, fail_on_errors=True)
    try:
        parsed = weasyprint.HTML(string=_strip_trailing_spaces(html), url_fetcher=fetcher)
        paged_document = optimise_pagination(parsed.etree_element, partial(_render_pages, parsed))
        if max_pages and len(paged_document.pages) > max_pages:
            return None
        get_figures()  # here, as WeasyPrint would swallow a drawing's error
        return bytes(paged_document.write_pdf(**PDF_OPTIONS))
    except urls.FatalURLFetchingError:
        raise InputError(
            "A template or logo of yours links to a file or an address. Embed it as a data: address."
        ) from None


def _strip_trailing_spaces(html: str) -> str:
    """Work around WeasyPrint, which breaks a line after one word if a text run fits except for its trailing space."""
    html = re.sub(r"(?<![ \n])[ \n]+(?=</(?:p|li|figcaption|caption)>)", "", html)
    return re.sub(r"(?<=[^ \n>])[ \n]+(?=<(?:a|b|i|code)\b)", "<span> </span>", html)


def render_pdf(document: Document) -> dict[str, bytes]:
    """Return report.pdf, and field-card.pdf or points-card.pdf if the study has one, by file name."""

    @cache
    def get_figures() -> dict[str, bytes]:
        document.start_drawing("png")  # the other cores make these while this one paints the pages
        return document.get_figure_files("print")

    load_weasyprint()
    report = convert_to_pdf(document.render("report.html.j2", "print"), get_figures=get_figures)
    assert report
    return (
        {"report.pdf": report}
        | render_field_card(document, convert_to_pdf)
        | render_points_card(document, convert_to_pdf)
    )
