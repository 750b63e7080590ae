import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fitbrief import InputError, MachineError
from fitbrief.reports.builds.output_directory import (
    MANIFEST_FILE,
    Manifest,
    apply_pending_commit,
    write_files,
)

FILE_NAMES = ("report.html", "results.json", "study.toml", "tables/a.csv")


def write_generation(directory, content, names=FILE_NAMES):
    return write_files(directory, dict.fromkeys(names, content), Manifest())


def read_contents(directory):
    return {(directory / name).read_bytes() for name in FILE_NAMES}


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(OSError(errno.ENOSPC, "No space left"), MachineError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_full_disk_or_ctrl_c_leaves_the_previous_report(tmp_path, monkeypatch, failure, expected_error):
    write_generation(tmp_path, b"old")
    before, original = sorted(tmp_path.rglob("*")), Path.write_bytes

    def write_or_raise(path, content):
        if path.name == "study.toml":
            raise failure
        return original(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_or_raise)
    with pytest.raises(expected_error):
        write_generation(tmp_path, b"new")
    assert read_contents(tmp_path) == {b"old"}
    assert sorted(tmp_path.rglob("*")) == before


CRASH_SCRIPT = """
import os, sys
from pathlib import Path
from fitbrief.reports.builds.output_directory import Manifest, write_files
real, calls = getattr(Path, sys.argv[2]), []
def die(*arguments):
    calls.append(1)
    return os._exit(9) if len(calls) == 3 else real(*arguments)
setattr(Path, sys.argv[2], die)
write_files(Path(sys.argv[1]), dict.fromkeys(sys.argv[3:], b"new"), Manifest())
"""


@pytest.mark.parametrize(("step", "expected_content"), [("write_bytes", b"old"), ("replace", b"new")])
def test_a_kill_leaves_one_complete_report(tmp_path, step, expected_content):
    write_generation(tmp_path, b"old")
    assert subprocess.run([sys.executable, "-c", CRASH_SCRIPT, tmp_path, step, *FILE_NAMES]).returncode == 9
    apply_pending_commit(tmp_path)
    assert read_contents(tmp_path) == {expected_content}
    assert write_generation(tmp_path, b"next") == list(FILE_NAMES)


def test_two_runs_do_not_mix(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: write_generation(tmp_path, bytes([k]) * 100_000), range(8)))
    assert len(read_contents(tmp_path)) == 1


def test_somebody_elses_file_is_never_overwritten(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not written by fitbrief"):
        write_generation(tmp_path, b"new")
    assert (tmp_path / "report.html").read_text() == "mine"
    assert not (tmp_path / "results.json").exists()


def test_an_edited_study_is_kept_however_often_the_report_is_rebuilt(tmp_path):
    write_generation(tmp_path, b"first")
    (tmp_path / "study.toml").write_text("edited")
    for content in (b"second", b"third"):
        write_generation(tmp_path, content)
        assert (tmp_path / "study.toml").read_text() == "edited"
        assert (tmp_path / "study.new.toml").read_bytes() == content


def test_only_fitbriefs_unmodified_stale_files_are_removed(tmp_path):
    write_generation(tmp_path, b"old", ["a.csv", "b.csv", "report.html"])
    (tmp_path / "b.csv").write_text("annotated")
    (tmp_path / "notes.txt").write_text("mine")
    write_generation(tmp_path, b"new", ["report.html"])
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "b.csv",
        "notes.txt",
        "report.html",
        MANIFEST_FILE,
    }


def test_an_annotated_output_is_kept_beside_the_new_one(tmp_path):
    write_generation(tmp_path, b"old")
    (tmp_path / "tables/a.csv").write_text("with my notes")
    for content in (b"new", b"newer"):
        write_generation(tmp_path, content)
    assert sorted(path.read_text() for path in tmp_path.glob("tables/*")) == ["newer", "with my notes"]
