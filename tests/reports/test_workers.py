import os
import signal
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest

import fitbrief
from fitbrief import MachineError
from fitbrief.reports.execution.workers import Workers


def test_a_worker_that_dies_is_a_clear_error_and_the_next_task_runs():
    def stop_if_worker(parent, _):
        time.sleep(0.2) if os.getpid() == parent else os._exit(1)

    with pytest.raises(MachineError, match="want of memory"), Workers(2) as workers:
        list(workers.submit_tasks(stop_if_worker, os.getpid(), range(2)))
    with Workers(2) as workers:
        workers.start_processes("json")
        assert list(workers.submit_tasks(pow, 2, [3, 4])) == [8, 16]


def test_a_worker_that_dies_while_it_draws_is_the_same_clear_error(monkeypatch, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    frame = pd.DataFrame({"x": X[:, 0], "y": X.sum(axis=1)})
    report = fitbrief.report(frame, "y", models=["full"], bootstraps=0, jobs=2)

    def submit_to_broken_pool(*_):
        future = Future()
        future.set_exception(BrokenExecutor())
        return future

    monkeypatch.setattr(Workers, "_submit", submit_to_broken_pool)
    with pytest.raises(MachineError, match="want of memory"):
        report.write(tmp_path / "out")


def test_results_keep_their_order_when_this_process_shares_the_work():
    def get_task_and_pid(pause, task):
        time.sleep(pause)
        return task, os.getpid()

    with Workers(2) as workers:
        tasks, processes = zip(*list(workers.submit_tasks(get_task_and_pid, 0.002, range(101))), strict=True)
    assert tasks == tuple(range(101))
    assert os.getpid() in processes
    assert len(set(processes)) == 2


@pytest.mark.parametrize(
    ("progress_delay", "counts"), [(-1, ["Fitting: 1 of 2 done", "Fitting: 2 of 2 done"]), (600, [])]
)
def test_only_a_long_stage_says_how_far_it_is(monkeypatch, progress_delay, counts):
    monkeypatch.setattr("fitbrief.reports.execution.workers.PROGRESS_INTERVAL_SECONDS", progress_delay)
    lines = []
    with Workers(1, lines.append) as workers:
        workers.report_stage("Fitting")
        list(workers.submit_tasks(pow, 2, [3, 4]))
    assert lines == ["Fitting", *counts]


BUSY_WORKERS_SCRIPT = """
import os, time
from fitbrief.reports.execution import process, workers
process.configure_main_process()
with workers.Workers(2) as run:
    run.start_processes("json")
    print("starting", flush=True)
    task = lambda here, _: (os.getpid() == here or print("working", flush=True), time.sleep(600))
    list(run.submit_tasks(task, os.getpid(), range(8)))
"""


@pytest.fixture
def start_program():
    """Yield a function that starts `program` in a new process group and returns once it has printed `word`."""
    groups = []

    def start_process(program, word):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A test run in the background would hand down a Ctrl-C that is ignored.
        program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{program}"
        parent = subprocess.Popen([sys.executable, "-c", program], start_new_session=True, **pipes)
        groups.append(parent.pid)
        assert any(word in line for line in parent.stdout)
        return parent

    yield start_process
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


@pytest.mark.parametrize(
    ("stage", "signal_number"), [("working", signal.SIGKILL), ("starting", signal.SIGTERM)]
)
def test_workers_do_not_outlive_their_parent(start_program, stage, signal_number):
    parent = start_program(BUSY_WORKERS_SCRIPT, stage)
    assert len(psutil.Process(parent.pid).children()) >= 2
    parent.send_signal(signal_number)
    parent.communicate(timeout=30)  # the pipes close only when the last child has gone


def test_a_worker_that_has_grown_is_replaced_silently():
    program = """
import builtins, os, time
from fitbrief.reports.execution import process, workers
process.configure_main_process()
def grow(_, size):
    builtins.kept = b"x" * size
    time.sleep(0.6)  # loky looks at a worker's memory once a second
    return os.getpid()
with workers.Workers(2) as run:
    seen = [run._submit(lambda size=size: grow(None, size)) for size in (0, *[400_000_000] * 4)]
    print(len({future.result() for future in seen}))
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert int(process.stdout) > 1
    assert process.stderr == ""


def test_ctrl_c_while_the_workers_start_is_quiet(start_program):
    parent = start_program(BUSY_WORKERS_SCRIPT, "starting")
    time.sleep(0.3)  # for the workers to reach their imports
    for child in psutil.Process(
        parent.pid
    ).children():  # children first, as the parent would kill them before they print a traceback
        child.send_signal(signal.SIGINT)
    assert "working" in parent.stdout.readline()
    os.killpg(parent.pid, signal.SIGINT)
    assert (parent.communicate(timeout=30)[1], parent.returncode) == ("", 130)


def test_ctrl_c_does_not_wait_for_a_thread_s_fit_of_a_large_table(start_program):
    large = BUSY_WORKERS_SCRIPT.replace("os.getpid() == here or ", "").replace(
        "os.getpid(),", "types.SimpleNamespace(nbytes=1e12),"
    )
    parent = start_program("import types\n" + large.replace('run.start_processes("json")', ""), "working")
    parent.send_signal(signal.SIGINT)
    assert (parent.communicate(timeout=30)[1], parent.returncode) == ("", 130)


def test_ctrl_c_does_not_wait_for_native_code_in_the_main_thread(start_program):
    program = """
import hashlib, threading
from fitbrief.reports.execution import process
process.configure_main_process()
threading.Timer(0.2, print, ["working"], {"flush": True}).start()
hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # like LAPACK, it does not check for signals
"""
    parent = start_program(program, "working")
    parent.send_signal(signal.SIGINT)
    assert (parent.communicate(timeout=30)[1], parent.returncode) == ("", 130)


def test_ctrl_c_during_the_command_s_imports_is_quiet(start_program):
    blocking_hook = (
        "name == 'import' and what[0] == 'typer' and (print('importing', flush=True), time.sleep(600))"
    )
    program = f"import sys, time; sys.addaudithook(lambda name, what: {blocking_hook})\n"
    parent = start_program(program + "from fitbrief.__main__ import main; main()", "importing")
    parent.send_signal(signal.SIGINT)
    assert (parent.communicate(timeout=30)[1], parent.returncode) == ("", 130)
