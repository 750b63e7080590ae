"""The output formats. Each is a function from a Document to files; a new one is added to WRITERS."""

from collections.abc import Iterable

from fitbrief.data.errors import InputError, make_unknown_name_error

# For each format, the module that defines `render_FORMAT`, and the main output file.
WRITERS = {
    "html": ("html", "report.html"),
    "pdf": ("pdf", "report.pdf"),
    "qmd": ("quarto", "report.qmd"),
    "docx": ("quarto", "report.docx"),
    "typst": ("quarto", "report-typst.pdf"),
}
DEFAULT_FORMATS = ("html", "pdf")


def parse_formats(formats: str | Iterable[str]) -> list[str]:
    """Validate format names, given as an iterable or a comma-separated string, and return them in `WRITERS` order."""
    names = [
        name.strip().lower()
        for name in (formats.split(",") if isinstance(formats, str) else formats)
        if name.strip()
    ]
    for name in (name for name in names if name not in WRITERS):
        raise make_unknown_name_error("format", name, WRITERS)
    if not names:
        raise InputError(f"Name at least one format: {', '.join(WRITERS)}.")
    return [name for name in WRITERS if name in names]
