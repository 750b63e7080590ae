"""Finding a study's files on disk, and their checksums, without reading them as tables."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from fitbrief.analyses.core.study import Data
from fitbrief.data.errors import InputError
from fitbrief.data.fetch import compute_checksum, fetch_url, redact_url


@dataclass(frozen=True)
class Source:
    name: str
    sha256: str
    path: Path | None = None


def locate_sources(data: Data) -> dict[str, Source]:
    """Return the input files by role: "main", and any of "join", "external" and "report". A URL is downloaded."""
    if data.sample:
        main = Source(data.sample, "")
    elif data.url:
        path = fetch_url(
            _expand_url_variables(data.url),
            sha256=data.sha256,
            name=data.file,
            timeout=data.timeout,
            retries=data.retries,
        )
        main = Source(data.file or redact_url(data.url).rpartition("/")[2], compute_checksum(path), path)
    else:
        main = _locate_local_file(data.path or "")
        if data.sha256 and main.sha256 != data.sha256.lower():
            raise InputError(
                f"{main.name} has changed: its SHA-256 is {main.sha256}. Update or remove sha256 in the study."
            )
    return {"main": main} | locate_auxiliary_sources(data)


def locate_auxiliary_sources(data: Data) -> dict[str, Source]:
    """Return those of the "join", "external" and "report" files that `data` names, by role."""
    report = (
        str(Path(data.report, "results.json")) if data.report and Path(data.report).is_dir() else data.report
    )
    paths = {"join": data.join, "external": data.external, "report": report}
    return {role: _locate_local_file(path) for role, path in paths.items() if path}


def _locate_local_file(name: str) -> Source:
    path = Path(name)
    if not path.is_file():
        raise InputError(
            f'"{name}" is a folder, not a file.' if path.is_dir() else f'There is no file "{name}".'
        )
    return Source(path.name, compute_checksum(path), path)


def _expand_url_variables(url: str) -> str:
    """Substitute ${FITBRIEF_...} environment variables. Others are rejected, so that a study cannot exfiltrate them."""

    def resolve_variable(match: re.Match[str]) -> str:
        if not match[1].startswith("FITBRIEF_"):
            raise InputError(f"An address can only use variables that start with FITBRIEF_, not {match[1]}.")
        if match[1] not in os.environ:
            raise InputError(f"The study's address needs the environment variable {match[1]}. Set it.")
        secret = os.environ[match[1]]
        is_encoded = not re.search(r"%(?![0-9A-Fa-f]{2})", secret)
        return quote(secret, safe="%" if is_encoded else "")

    if "${" in redact_url(url):
        raise InputError(
            "A variable can stand only in an address's user, password or query, which are never shown."
        )
    return re.sub(r"\$\{(\w+)\}", resolve_variable, url)
