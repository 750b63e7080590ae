"""Transactional writes to an output directory, which never overwrite a file that fitbrief did not write.

Files are staged in a hidden directory, committed by one rename, and then moved to their destinations. If the
process is killed during the moves, the next process that opens the directory completes them.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import replace
from pathlib import Path, PurePosixPath

from filelock import FileLock
from pydantic import BaseModel, Field

from fitbrief.data.errors import InputError, MachineError
from fitbrief.data.fetch import compute_checksum

MANIFEST_FILE = "fitbrief-files.json"
LOCK_FILE, STAGING_DIRECTORY, COMMITTED_DIRECTORY, OBSOLETE_LIST_FILE = (
    ".fitbrief.lock",
    ".fitbrief-staging",
    ".fitbrief-committed",
    ".obsolete",
)
EDITABLE_SUFFIXES = (".toml", ".qmd", ".docx")  # an edited one is kept, and the new one written beside it


class Manifest(BaseModel):
    """The files that fitbrief wrote, with their checksums, and what they were made from."""

    files: dict[str, str] = Field(default_factory=dict)
    fit_key: str = ""
    page_key: str = ""
    formats: list[str] = Field(default_factory=list)
    title: str = ""
    design: str = ""
    answer: str = ""
    cautions: list[str] = Field(default_factory=list)
    failed_checks: list[str] = Field(default_factory=list)
    broken: list[str] = Field(default_factory=list)  # of an index: the studies whose latest build failed


def read_manifest(directory: Path) -> Manifest:
    """Return the directory's manifest, or an empty one if it is absent, invalid or names a path outside `directory`."""
    try:
        manifest = Manifest.model_validate_json((directory / MANIFEST_FILE).read_bytes())
    except OSError, ValueError:
        return Manifest()
    has_safe_paths = all(
        not (path := PurePosixPath(name)).is_absolute() and ".." not in path.parts for name in manifest.files
    )
    return manifest if has_safe_paths else Manifest()


def is_intact(directory: Path, manifest: Manifest, name: str) -> bool:
    """Return whether the file `name` exists and has the checksum that `manifest` records."""
    return (directory / name).is_file() and compute_checksum(directory / name) == manifest.files.get(name)


def apply_pending_commit(directory: Path) -> None:
    """Complete a write to `directory` that was committed and then interrupted, if there is one."""
    if (directory / COMMITTED_DIRECTORY).is_dir():
        with _lock_directory(directory):
            pass


def check_no_unmanaged_files(directory: Path, names: Iterable[str]) -> None:
    """Raise InputError if `directory` is a file, or if one of `names` exists in it and is not in its manifest."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f'"{directory}" is a file. Give -o a folder.')
    managed_files = read_manifest(directory).files
    for name in names:
        if name not in managed_files and os.path.lexists(directory / name):
            raise InputError(
                f'"{directory / name}" was not written by fitbrief, which will not overwrite it. '
                "Move it, or choose another folder with -o."
            )


def check_writable(output_directory: Path) -> None:
    """Raise MachineError unless a file can be created in `output_directory` or its nearest existing ancestor."""
    path = output_directory.absolute()
    existing_path = next(candidate for candidate in (path, *path.parents) if os.path.lexists(candidate))
    try:
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise MachineError(
            f'Cannot write to "{output_directory}": {error.strerror}. Choose another directory with -o.'
        ) from None


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, and move committed files to their destinations on entry and on exit."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / LOCK_FILE):
            _move_committed_files(directory)
            try:
                yield
            finally:
                shutil.rmtree(directory / STAGING_DIRECTORY, ignore_errors=True)
                _move_committed_files(directory)
    except OSError as error:
        raise MachineError(
            f'Cannot write to "{directory}": {error.strerror or error}. Any earlier report there is intact.'
        ) from None


def write_files(
    directory: Path, files: Mapping[str, bytes], manifest: Manifest, keep_existing: bool = False
) -> list[str]:
    """Write `files` and `manifest` to `directory` in one transaction, and return the names written.

    A file that the user edited is preserved: an editable one stays and the new content goes to NAME.new.EXT, and
    any other is copied to NAME.edited-HASH.EXT. fitbrief's other unedited files are deleted unless `keep_existing`.
    """
    with _lock_directory(directory):
        old_manifest, staged, backups, names = read_manifest(directory), {}, {}, []
        for name, content in files.items():
            while not _can_write(directory, old_manifest, name, content):
                if not name.endswith(EDITABLE_SUFFIXES):
                    check_no_unmanaged_files(directory, [name])
                    # modified after fitbrief wrote it, perhaps with annotations
                    edited_content = (directory / name).read_bytes()
                    digest = hashlib.sha256(edited_content).hexdigest()[:6]
                    backup_suffix = f".edited-{digest}{PurePosixPath(name).suffix}"
                    backups[str(PurePosixPath(name).with_suffix(backup_suffix))] = edited_content
                    break
                name = str(PurePosixPath(name).with_suffix(".new" + PurePosixPath(name).suffix))
            staged[name] = content
            names.append(name)
        existing_checksums = {
            name: sha
            for name, sha in old_manifest.files.items()
            if name not in staged and is_intact(directory, old_manifest, name)
        }
        new_checksums = {name: hashlib.sha256(content).hexdigest() for name, content in staged.items()}
        manifest = replace(manifest, files=(existing_checksums if keep_existing else {}) | new_checksums)
        staged |= backups
        staged[OBSOLETE_LIST_FILE] = json.dumps([] if keep_existing else list(existing_checksums)).encode()
        staged[MANIFEST_FILE] = manifest.model_dump_json(indent=1).encode()
        shutil.rmtree(directory / STAGING_DIRECTORY, ignore_errors=True)
        for name, content in staged.items():
            if (directory / name).is_dir():
                raise InputError(
                    f'"{directory / name}" is a folder. Move it, or choose another folder with -o.'
                )
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / STAGING_DIRECTORY / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / STAGING_DIRECTORY / name).write_bytes(content)
        (directory / STAGING_DIRECTORY).rename(directory / COMMITTED_DIRECTORY)
    return [*names, *backups]


def _can_write(directory: Path, old_manifest: Manifest, name: str, content: bytes) -> bool:
    """Return whether file `name` is absent, unmodified since `old_manifest`, or already equal to `content`."""
    path = directory / name
    return (
        not os.path.lexists(path)
        or is_intact(directory, old_manifest, name)
        or (path.is_file() and path.read_bytes() == content)
    )


def _move_committed_files(directory: Path) -> None:
    """Delete obsolete files and move the committed ones into `directory`, the manifest last."""
    committed = directory / COMMITTED_DIRECTORY
    if not committed.is_dir():
        return
    old_manifest = read_manifest(directory)
    failed_files: list[str] = []
    with suppress(FileNotFoundError):
        for name in json.loads((committed / OBSOLETE_LIST_FILE).read_bytes()):
            with _record_os_error(failed_files, name):
                if is_intact(directory, old_manifest, name):
                    (directory / name).unlink()
    for path in sorted(path for path in committed.rglob("*") if path.is_file()):
        if (name := path.relative_to(committed).as_posix()) not in (OBSOLETE_LIST_FILE, MANIFEST_FILE):
            with _record_os_error(failed_files, name):
                path.replace(directory / name)
    if not failed_files and (committed / MANIFEST_FILE).exists():
        with _record_os_error(failed_files, MANIFEST_FILE):
            (committed / MANIFEST_FILE).replace(directory / MANIFEST_FILE)
    if failed_files:
        raise MachineError(
            f'In "{directory}", these are still from the earlier report: {", ".join(failed_files)}. '
            "The other files are new. Close any program that has them open, and run the command again."
        )
    shutil.rmtree(committed)


@contextmanager
def _record_os_error(failed_files: list[str], name: str) -> Iterator[None]:
    """Append an OSError to `failed_files`, so that one locked file, such as an open PDF on Windows, does not
    block the rest.
    """
    try:
        yield
    except OSError as error:
        failed_files.append(f"{name} ({error.strerror or error})")
