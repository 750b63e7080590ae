"""index.html: each study's answer and main figure, with relative links that work from any folder or host."""

from collections.abc import Sequence
from copy import replace
from pathlib import Path
from urllib.parse import quote

from fitbrief.data.errors import MachineError
from fitbrief.data.tokens import remove_bidi_controls
from fitbrief.reports.builds.output_directory import read_manifest, write_files
lazy from fitbrief.templates.environment import make_environment

INDEX_FILE = "index.html"


def write_index(directory: Path, failed_studies: Sequence[str] = (), rebuilt_study: str = "") -> Path:
    """Write an index.html that lists every report in `directory`, and return its path.

    Each of `failed_studies` stays marked until it is passed as `rebuilt_study`, or the index is deleted.
    """
    index_manifest = read_manifest(directory)
    failed_studies = sorted(
        {*(index_manifest.broken if (directory / INDEX_FILE).is_file() else ()), *failed_studies}
        - {rebuilt_study}
    )
    reports = {path.name: read_manifest(path) for path in sorted(directory.glob("*/"))}
    entries = [(name, quote(name), manifest) for name, manifest in reports.items() if manifest.title]
    page = make_environment({}).get_template("index.html.j2").render(entries=entries, broken=failed_studies)
    write_files(
        directory,
        {INDEX_FILE: remove_bidi_controls(page).encode()},
        replace(index_manifest, broken=failed_studies),
        keep_existing=True,
    )
    return directory / INDEX_FILE


def update_parent_index(report_directory: Path, was_built: bool) -> list[MachineError]:
    """Rewrite the index in the parent of `report_directory`, if there is one. `was_built` clears a failure mark.

    A MachineError is returned, not raised, because the report itself was written.
    """
    report_directory = report_directory.absolute()
    if (report_directory.parent / INDEX_FILE).is_file() and INDEX_FILE in read_manifest(
        report_directory.parent
    ).files:
        try:
            write_index(report_directory.parent, rebuilt_study=report_directory.name if was_built else "")
        except MachineError as error:
            return [error]
    return []
