"""A study from flat options, as the command line and `fitbrief.report` give them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from fitbrief.analyses.core.options import Analysis, Dose, Options, Predictors
from fitbrief.analyses.core.study import Data, Given, Outcome, Study, Style
from fitbrief.data.errors import make_unknown_name_error
from fitbrief.reports.study.toml_file import is_url, map_paths, parse_study

FLAT_TABLES: dict[str, type[Options]] = {
    table.__name__.lower(): table for table in (Outcome, Predictors, Analysis, Data, Dose, Given, Style)
}


def make_study_from_options(source: str | Path | None, outcome: str, options: Mapping[str, Any]) -> Study:
    """Return a validated Study with absolute paths.

    Each of `options` is a key of one of the study's tables, or an entire table. `source` is a path or URL, or None
    for a DataFrame.
    """
    table_by_key = {key: table for table, model in FLAT_TABLES.items() for key in model.model_fields}
    location = "data.csv" if source is None else str(source)
    tables: dict[str, Any] = {
        "data": {"url" if is_url(location) else "path": location},
        "outcome": {"column": outcome},
    }
    for key, value in options.items():
        value = os.fspath(value) if isinstance(value, Path) else value
        if value is None:
            continue
        if key in Study.model_fields:
            tables[key] = tables.get(key, {}) | value if isinstance(value, dict) else value
        elif key in table_by_key:
            annotation = FLAT_TABLES[table_by_key[key]].model_fields[key].annotation
            needs_list = isinstance(value, str) and tuple in map(
                get_origin, (annotation, *get_args(annotation))
            )
            tables.setdefault(table_by_key[key], {})[key] = [value] if needs_list else value
        else:
            raise make_unknown_name_error("option", key, [*table_by_key, *Study.model_fields])
    return map_paths(
        parse_study(tables),
        lambda path: path if source is None and path == location else str(Path(path).resolve()),
    )
