"""One HTML file that holds its fonts, figures and scripts, and makes no request."""

from fitbrief.reports.render.document import Document


def render_html(document: Document) -> dict[str, bytes]:
    """Return the self-contained report.html, by file name."""
    return {"report.html": document.render("report.html.j2", "screen").encode()}
