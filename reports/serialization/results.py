"""Reading results.json."""

import json
from contextlib import suppress
from pathlib import Path

from fitbrief.data.errors import InputError
from fitbrief.reports.serialization.integrity import check_model, check_uniform_keys
from fitbrief.reports.serialization.migration import migrate_results
from fitbrief.templates.results import SCHEMA_VERSION, Results


def read_results(location: Path) -> Results:
    """Read, migrate and validate a results.json, given the file or its directory. Raise InputError if that fails."""
    path = location / "results.json" if location.is_dir() else location
    if not path.is_file():
        raise InputError(f'There is no results.json in "{location}". Give the folder that holds a report.')
    problem = "is damaged, or is not from fitbrief. Build the report again."
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        document = json.loads(path.read_bytes())
        if document.get("schema_version", 0) > SCHEMA_VERSION:
            problem = "was written by a newer fitbrief. Upgrade fitbrief to read it."
        elif (results := Results.model_validate(migrate_results(document))).recommended in results.models:
            check_uniform_keys(document["models"])
            for model in results.models.values():
                check_model(model, results.data.target.levels)
            return results
    raise InputError(f'"{path}" {problem}')
