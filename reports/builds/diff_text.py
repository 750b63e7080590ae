"""`fitbrief diff` as text, Markdown or JSON. The sentences are those of a report's "What changed"."""

import json
import re
from pathlib import Path

from fitbrief.data.errors import InputError
from fitbrief.reports.builds.diff import compare_results
from fitbrief.reports.serialization.results import read_results
from fitbrief.templates.environment import make_environment, strip_tags
from fitbrief.templates.view import View


def format_changes(old: Path, new: Path, output_format: str) -> str:
    """Format the changes between two reports as "text", "markdown" or "json".

    `old` and `new` are two reports, or two directories of reports, which are matched by name.
    """
    if new.is_file() or (new / "results.json").is_file():
        pairs: dict[str, tuple[Path | None, Path | None]] = {"": (old, new)}
    else:
        old_reports, new_reports = (
            {p.parent.name: p for p in sorted(directory.glob("*/results.json"))} for directory in (old, new)
        )
        for directory in (
            directory for directory, reports in ((old, old_reports), (new, new_reports)) if not reports
        ):
            raise InputError(
                f"There is no report in \"{directory}\". Give two reports' folders, or two builds'."
            )
        pairs = {name: (old_reports.get(name), new_reports.get(name)) for name in new_reports | old_reports}
    template, records, blocks = make_environment({}).get_template("changes.html.j2"), {}, []
    for name, (old_path, new_path) in pairs.items():
        view = View.from_results(results := read_results(new_path or old_path or new))
        changes = compare_results(read_results(old_path), results) if old_path and new_path else None
        records[name] = (
            json.loads(changes.model_dump_json()) if changes else {"only_in": "new" if new_path else "old"}
        )
        title = " ".join(view.title.split())
        lines = extract_list_items(template.render(c=changes, v=view, is_new=bool(new_path)))
        if output_format == "markdown":
            title, lines = f"## {_escape_markdown(title)}\n", list(map(_escape_markdown, lines))
        blocks.append("\n".join([title, *(f"- {line}" for line in lines)]))
    return json.dumps(records.get("", records), indent=1) if output_format == "json" else "\n\n".join(blocks)


def extract_list_items(html: str) -> list[str]:
    """Return the plain text of each <li> element in `html`."""
    return [strip_tags(list_item) for list_item in re.findall(r"<li>(.*?)</li>", html, re.DOTALL)]


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#@!]|:(?=\S))", r"\\\1", text)
