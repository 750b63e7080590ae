"""Reading and writing study files."""

import os
import tomllib
from collections.abc import Callable, Mapping
from copy import replace
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
lazy import tomlkit

from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.traits import KIND_NAMES, get_traits
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.data.fetch import redact_url

BUILT_IN_STUDY_DIRECTORY = Path(__file__).parent.parent / "studies"
MAX_STUDY_BYTES = 10_000_000
PATH_KEYS = {"data": ("path", "join", "external", "report"), "style": ("logo", "templates")}
KIND_SPECIFIC_TABLES = {key for name in KIND_NAMES for key in get_traits(name).options}
EXPLICIT_DEFAULT_KEYS = {
    "predictors": {"drop", "keep", "categorical", "force", "transform", "missing", "limits"},
    "analysis": {"stop", "holdout", "seed"},
    "dose": {"loss", "tolerance"},
    "style": {"paper"},
}


def find_study(name: str | Path) -> Path:
    """Return the study file that `name` refers to: a path, a built-in study, or a directory with a study.toml."""
    path, built_in_studies = (
        Path(name),
        {file.stem: file for file in sorted(BUILT_IN_STUDY_DIRECTORY.glob("*.toml"))},
    )
    if path.is_file():
        return path
    if str(name) in built_in_studies:
        return built_in_studies[str(name)]
    if (path / "study.toml").is_file():
        return path / "study.toml"
    if path.suffix or len(path.parts) > 1:
        raise InputError(f'There is no study file "{name}".')
    raise make_unknown_name_error("built-in study", str(name), built_in_studies)


def get_study_name(path: Path) -> str:
    """Return the file's stem, or its directory's name if the stem is "study"."""
    return (path.resolve().parent.name or "study") if path.stem == "study" else path.stem


def load_study(path: Path) -> Study:
    """Read and validate a TOML study file, and make the paths in it absolute."""
    try:
        if path.stat().st_size > MAX_STUDY_BYTES:
            raise InputError(f"{path.name} is over {MAX_STUDY_BYTES // 10**6} MB. Is it a study file?")
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save the study file as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path.name} is not valid TOML: {error}. A study file is TOML; for data, use `report`."
        ) from None
    return map_paths(parse_study(tables, path.name), lambda value: os.path.abspath(path.parent / value))  # noqa: PTH100


def parse_study(tables: Mapping[str, Any], origin: str = "the options") -> Study:
    """Validate `tables` as a Study. Raise InputError, naming `origin` and the invalid key, if that fails."""
    try:
        return Study.model_validate(tables)
    except ValidationError as error:
        # A mistyped key also causes a "missing" error, so report the unknown key first.
        first_error = min(
            error.errors(), key=lambda error_details: error_details["type"] != "extra_forbidden"
        )
        keys = [part for part in first_error["loc"] if isinstance(part, str)]
        model, depth = _find_parent_model(keys)
        key_path = ".".join(keys[: depth + 1])
        if first_error["type"] == "extra_forbidden":
            message = str(_make_unknown_key_error(keys, model))
        elif first_error["type"] == "missing":
            message = f"{key_path} is required."
        else:
            message = (
                f"{key_path}: " * bool(key_path) + first_error["msg"].removeprefix("Value error, ") + "."
            )
        raise InputError(f"In {origin}: {message}") from None


def _find_model_type(annotation: Any) -> type[BaseModel] | None:
    """Return the first pydantic model class in a type `annotation`, searching its arguments recursively."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_model_type, get_args(annotation))), None)


def _find_parent_model(keys: list[str]) -> tuple[type[BaseModel], int]:
    """Return the model of the table that contains the last of `keys`, and that table's depth."""
    model = _find_model_type(Study.model_fields[keys[0]].annotation) if len(keys) > 1 else None
    return (Study, 0) if model is None else (model, 2 if keys[0] == "columns" else 1)


def _make_unknown_key_error(keys: list[str], model: type[BaseModel]) -> InputError:
    """Return an error for the key path `keys`, which names the table that the key belongs in, if there is one."""
    for table, field in Study.model_fields.items():
        if (table_model := _find_model_type(field.annotation)) and keys[-1] in table_model.model_fields:
            return InputError(f'The key "{keys[-1]}" belongs under [{table}].')
    if keys[-1] in Study.model_fields:
        return InputError(f'The key "{keys[-1]}" belongs at the top, before the first [table].')
    return make_unknown_name_error(
        f"key in [{'.'.join(keys[:-1])}] called" if keys[:-1] else "key", keys[-1], model.model_fields
    )


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def map_paths(study: Study, transform_path: Callable[[str], str]) -> Study:
    """Return `study` with `transform_path` applied to each file path. Raise InputError if one is a URL."""
    tables = {}
    for table, keys in PATH_KEYS.items():
        values = {key: getattr(getattr(study, table), key) for key in keys}
        if any("\0" in value or is_url(value) for value in values.values() if value):
            raise InputError(
                f"In [{table}], {', '.join(keys)} take a file's path. Only url takes an address."
            )
        changed = {key: transform_path(value) for key, value in values.items() if value is not None}
        tables[table] = replace(getattr(study, table), **changed)
    return replace(study, **tables)


def _redact_credentials(study: Study) -> Study:
    url = study.data.url and redact_url(study.data.url)
    return replace(study, data=replace(study.data, url=url))


def redact_study(study: Study) -> Study:
    """Return `study` without URL credentials, and with file names instead of paths."""
    return _redact_credentials(map_paths(study, lambda value: Path(value).name))


def format_study_toml(study: Study, directory: Path | None) -> str:
    """Return `study` as commented TOML, without credentials and with paths relative to `directory`."""

    def make_relative(value: str) -> str:
        try:
            return Path(
                os.path.relpath(value, directory.resolve())
                if directory and Path(value).is_absolute()
                else value
            ).as_posix()
        except ValueError:  # another drive
            return value

    original_url, study = study.data.url, _redact_credentials(map_paths(study, make_relative))
    explicit_values = study.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    kind_tables = get_traits(study.outcome.kind).options if study.outcome.kind else ()
    default_keys = {
        table: keys
        for table, keys in EXPLICIT_DEFAULT_KEYS.items()
        if table in kind_tables or table not in KIND_SPECIFIC_TABLES
    }
    for table, values in study.model_dump(mode="json", include=default_keys).items():
        explicit_values[table] = explicit_values.get(table, {}) | values
    document = tomlkit.document()
    document.add(tomlkit.comment("Rebuild the report with: fitbrief build study.toml"))
    document.add(tomlkit.comment("Edit this file freely. Once you have, fitbrief never overwrites it."))
    if original_url != study.data.url:
        document.add(
            tomlkit.comment("First put back the credentials or the query of url, which are not copied.")
        )
    document["format"] = study.format
    for name in (name for name in Study.model_fields if name in explicit_values):
        document[name] = explicit_values[name]
        section, table = getattr(study, name), document[name]
        if isinstance(section, BaseModel):
            for key, field in type(section).model_fields.items():
                if (
                    field.description
                    and key in explicit_values[name]
                    and not isinstance(explicit_values[name][key], dict)
                ):
                    table.value.item(key).comment(field.description)
    return tomlkit.dumps(document)
