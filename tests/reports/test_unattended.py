"""Threads, containers, locked files and other libraries' frames."""

import errno
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib as mpl
import pandas as pd
import pyarrow as pa
import pytest

import fitbrief
from fitbrief.data import resource_limits
from fitbrief.reports.builds.index import update_parent_index, write_index
from fitbrief.reports.builds.output_directory import (
    Manifest,
    apply_pending_commit,
    is_intact,
    read_manifest,
    write_files,
)
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.drawing import render_figure


def test_threads_change_neither_each_others_figures_nor_the_processes_settings():
    def draw_slowly(figure, pause, _):
        time.sleep(pause)  # so that one thread's drawing ends during another's
        figure.subplots().set_title("A title")

    def render_svg(pause):
        with Workers(1):
            return render_figure(None, (draw_slowly, pause, ["svg"]))["svg"]

    expected_svg, before = render_svg(0), (mpl.rcParams["font.size"], list(warnings.filters))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(render_svg, (0.05, 0.4))) == [expected_svg, expected_svg]
    assert (mpl.rcParams["font.size"], warnings.filters) == before


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": 3000, "job/memory.current": 2500, "job/step/memory.max": "max"}),
        ("4:memory:/host/x", {"memory/memory.limit_in_bytes": 3000, "memory/memory.usage_in_bytes": 2500}),
    ],
)
def test_the_size_check_sees_a_containers_limit(tmp_path, monkeypatch, line, files):
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
        (tmp_path / name).with_name("memory.stat").write_text("inactive_file 500\ntotal_inactive_file 500\n")
    (tmp_path / "own").write_text(f"2:cpu:/\n{line}\n")
    monkeypatch.setattr(resource_limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(resource_limits, "PROCESS_CGROUPS", tmp_path / "own")
    resource_limits.check_shape(10, 10)
    with pytest.raises(fitbrief.MachineError):
        resource_limits.check_shape(11, 10)


def test_a_locked_output_is_named_and_the_next_run_replaces_it(tmp_path, monkeypatch):
    names, original = ("report.html", "report.pdf", "results.json"), Path.replace
    write_files(tmp_path, dict.fromkeys(names, b"old"), Manifest())

    def replace_unless_locked(path, target):
        if path.name == "report.pdf":
            raise PermissionError(errno.EACCES, "Access is denied")
        return original(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_locked)
        with pytest.raises(
            fitbrief.MachineError, match=r"earlier report: report.pdf \(Access is denied\). The"
        ):
            write_files(tmp_path, dict.fromkeys(names, b"new"), Manifest())
    assert [(tmp_path / name).read_bytes() for name in names] == [b"new", b"old", b"new"]
    apply_pending_commit(tmp_path)
    assert (tmp_path / "report.pdf").read_bytes() == b"new"
    assert all(is_intact(tmp_path, read_manifest(tmp_path), name) for name in names)


def test_any_arrow_compatible_frame_is_read_as_pandas_is(make_sample, make_report):
    frame = make_sample(60, 2).assign(arm=["a", "b"] * 30, site=pd.Categorical(["x", "y", "z"] * 20))
    site = pa.array([0, 1, 2] * 20, pa.uint32()), pa.array(["x", "y", "z"], pa.string_view())
    columns = {name: frame[name].to_numpy() for name in ("x0", "x1", "y")}
    columns |= {
        "arm": pa.array(["a", "b"] * 30, pa.string_view()),
        "site": pa.DictionaryArray.from_arrays(*site),
    }

    class Foreign:  # with the types that polars exports
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table(columns).__arrow_c_stream__(requested_schema)

    expected, actual = (make_report(source, models=["full"]) for source in (frame, Foreign()))
    assert actual.results.model == expected.results.model
    assert list(fitbrief.predict(actual, Foreign()).prediction) == list(
        fitbrief.predict(actual, frame).prediction
    )
    for other in ([1, 2], frame.x0):
        with pytest.raises(fitbrief.InputError, match="Arrow-compatible"):
            make_report(other)


def test_a_locked_index_is_no_failure_of_a_report_that_it_lists(tmp_path, monkeypatch):
    write_index(tmp_path)

    def raise_permission_error(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(Path, "replace", raise_permission_error)
    (error,) = update_parent_index(tmp_path / "study", was_built=True)
    assert "index.html (Access is denied)" in str(error)
