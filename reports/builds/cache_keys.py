"""Cache keys: hashes of everything that a report depends on, so that a build repeats only the stale stages."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import requires, version
from importlib.resources import files
from pathlib import Path

from fitbrief.analyses.core.study import Study
from fitbrief.data.errors import InputError
from fitbrief.reports.serialization.versions import get_versions
from fitbrief.reports.study.sources import Source


def hash_values(*values: object) -> str:
    """Return the hexadecimal SHA-256 of the `repr` of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()


def hash_files(paths: Iterable[Path]) -> str:
    """Return one hash of the files' names and contents."""
    return hash_values(*((path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in paths))


@cache
def _hash_package_files(package: str, *patterns: str) -> str:
    """Return one hash of the files under `fitbrief.<package>` that match the glob `patterns`."""
    root = Path(str(files(f"fitbrief.{package}")))
    return hash_files(sorted(path for pattern in patterns for path in root.rglob(pattern)))


@cache
def get_dependency_versions() -> frozendict[str, str]:
    """Return the installed version of each required distribution, so that no reader is missing from a key."""
    required = (line for line in requires("fitbrief") or () if ";" not in line)
    names = sorted(re.split(r"[^\w.-]", line)[0] for line in required)
    return frozendict({name: version(name) for name in names})


def find_template_files(study: Study) -> dict[str, Path]:
    """Return the paths of the study's custom templates, by template name. Raise InputError if its directory
    has none.
    """
    if study.style.templates is None:
        return {}
    template_directory = Path(study.style.templates)
    template_paths = {
        path.relative_to(template_directory).as_posix(): path
        for path in sorted(template_directory.rglob("*.j2"))
        if path.is_file()
    }
    if not template_paths:
        raise InputError(f'There is no template (*.j2) in the folder "{template_directory.name}".')
    return template_paths


def compute_fit_key(study: Study, sources: dict[str, Source], section_files: Sequence[Path]) -> str:
    """Return the cache key of the fitted results: a hash of the fit settings, data, code and library versions."""
    code_hashes = (
        _hash_package_files("analyses", "*.py"),
        _hash_package_files("data", "*.py", "*.csv"),
        _hash_package_files("reports", "*.py"),
        hash_files(section_files),
    )
    source_hashes = {role: (source.name, source.sha256) for role, source in sources.items()}
    return hash_values(
        study.serialise_fit_settings(), source_hashes, code_hashes, get_versions(), get_dependency_versions()
    )


def compute_page_key(fit_key: str, study: Study, baseline: Path | None) -> str:
    """Return the cache key of the documents: a hash of `fit_key`, the study, templates, logo, baseline and
    build date.
    """
    logo = Path(study.style.logo or "")
    user_files = [
        *find_template_files(study).values(),
        *([logo] if logo.is_file() else []),
        *([baseline] if baseline else []),
    ]
    template_hashes = (
        _hash_package_files("templates", "*.py", "*.j2", "*.css", "*.js", "*.ttf"),
        _hash_package_files("reports", "*.lua"),
        hash_files(user_files),
        list(find_template_files(study)),
    )
    return hash_values(
        fit_key,
        study.model_dump_json(),
        template_hashes,
        os.environ.get("SOURCE_DATE_EPOCH"),
    )
