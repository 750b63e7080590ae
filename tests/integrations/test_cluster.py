import logging
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import Client, LocalCluster
from sklearn.linear_model import LinearRegression

import fitbrief
from fitbrief.reports.execution import cluster as module
from fitbrief.reports.execution.cluster import DaskWorkers

OPTIONS = {"models": ["forward", "lasso"], "bootstraps": 10, "jobs": 1}


def make_local_cluster(worker_count):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def local_cluster():
    with dask.config.set({"distributed.scheduler.allowed-failures": 1}), make_local_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(local_cluster):
    with Client(local_cluster.scheduler_address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture
def address(client):
    return client.scheduler.address


@pytest.mark.max_cv_repeats(2)
def test_results_are_byte_identical_to_local_ones(table, address):
    local = fitbrief.report(table, "y", **OPTIONS)
    remote = fitbrief.report(table, "y", scheduler=address, **OPTIONS)
    assert remote.results.to_json() == local.results.to_json()


@pytest.mark.max_cv_repeats(1)
def test_results_survive_a_worker_that_is_killed_in_a_fit(table, address, tmp_path):
    parent_pid, kill_marker = os.getpid(), tmp_path / "died"

    class CrashingRegressor(LinearRegression):
        def fit(self, X, y):
            if os.getpid() != parent_pid:
                try:
                    kill_marker.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileExistsError:
                    pass
            return super().fit(X, y)

    options = OPTIONS | {"estimators": {"own": CrashingRegressor()}}
    local = fitbrief.report(table, "y", **options)
    remote = fitbrief.report(table, "y", scheduler=address, **options)
    assert kill_marker.exists()
    assert remote.results.to_json() == local.results.to_json()


def test_data_reaches_each_worker_once_and_is_removed_afterwards(client, address, tmp_path):
    log = tmp_path / "arrivals"

    def record_unpickling():
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return 100

    class Data:
        def __reduce__(self):
            return record_unpickling, ()

    data, workers = Data(), list(client.run(os.getpid).values())
    with DaskWorkers(address) as mapper:
        for _ in range(3):
            assert list(mapper.submit_tasks(lambda shared, task: shared + task, data, range(6))) == list(
                range(100, 106)
            )
    assert sorted(map(int, log.read_text().split())) == sorted(workers)
    remaining_plugins = client.run(
        lambda dask_worker: [name for name in dask_worker.plugins if "fitbrief" in name]
    )
    assert list(remaining_plugins.values()) == [[], []]


def test_a_task_s_own_error_comes_back(address):
    with DaskWorkers(address) as mapper, pytest.raises(ZeroDivisionError):
        list(mapper.submit_tasks(lambda shared, task: shared / task, 1, [1, 0]))


def test_a_task_that_kills_every_worker_is_an_error_and_no_hang(address):
    with DaskWorkers(address) as mapper, pytest.raises(fitbrief.MachineError, match="more memory"):
        list(mapper.submit_tasks(lambda shared, task: os.kill(os.getpid(), signal.SIGKILL), None, [0]))


def test_a_worker_with_other_versions_is_refused(address, monkeypatch):
    parent_pid = os.getpid()
    monkeypatch.setattr(module, "get_versions", lambda: {"numpy": "2" if os.getpid() == parent_pid else "1"})
    with pytest.raises(fitbrief.MachineError, match="has numpy 1, and this machine 2"), DaskWorkers(address):
        pass


def test_an_unreachable_scheduler_is_named(table, monkeypatch):
    monkeypatch.setattr(module, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        with pytest.raises(fitbrief.MachineError, match=f"No Dask scheduler answers at {address}"):
            fitbrief.report(table, "y", scheduler=address)


@pytest.mark.parametrize("address", ["", "nonsense://127.0.0.1:1", "tcp://127.0.0.1:port"])
def test_a_malformed_address_is_bad_input(address):
    with pytest.raises(fitbrief.InputError, match="tcp://HOST:8786"), DaskWorkers(address):
        pass


def test_a_scheduler_without_workers_says_how_to_start_some(monkeypatch):
    monkeypatch.setattr(module, "FIRST_WORKER_TIMEOUT_SECONDS", 0.2)
    with (
        make_local_cluster(0) as empty,
        pytest.raises(fitbrief.MachineError, match="dask worker tcp://"),
        DaskWorkers(empty.scheduler_address),
    ):
        pass


@pytest.mark.parametrize(
    ("lost_component", "message"), [("workers", "has no workers"), ("scheduler", "was lost")]
)
def test_losing_the_cluster_midway_is_an_error_and_no_hang(lost_component, message, monkeypatch):
    monkeypatch.setattr(module, "RESTART_TIMEOUT_SECONDS", 0.2)
    # Or closing the cluster would try for half a minute to reach its scheduler.
    short_timeout = dask.config.set({"distributed.comm.timeouts.connect": "2s"})
    with (
        short_timeout,
        make_local_cluster(1) as cluster,
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor() as pool,
    ):
        listener.settimeout(20)

        def wait_on_socket(socket_address, task):
            with socket.create_connection(socket_address) as connection:
                return connection.recv(1)

        def drop_component():
            with listener.accept()[0]:
                if lost_component == "workers":
                    worker = cluster.workers[0].worker_address
                    cluster.sync(cluster.scheduler.remove_worker, worker, stimulus_id="test")
                else:
                    cluster.sync(cluster.scheduler.close)

        pool.submit(drop_component)
        with (
            pytest.raises(fitbrief.MachineError, match=message),
            DaskWorkers(cluster.scheduler_address) as mapper,
        ):
            list(mapper.submit_tasks(wait_on_socket, listener.getsockname(), [0]))


def test_without_dask_the_command_exits_3_and_says_how_to_install_it(table, tmp_path):
    table.to_csv(tmp_path / "t.csv", index=False)
    program = "import sys; sys.modules['distributed'] = None; from fitbrief.cli import main; main()"
    arguments = ["report", "t.csv", "--outcome", "y", "--scheduler", "tcp://127.0.0.1:1"]
    process = subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 3
    assert 'pip install "dask[distributed]"' in process.stderr


def test_the_command_reports_a_lost_scheduler_without_a_traceback(table, tmp_path):
    table.to_csv(tmp_path / "t.csv", index=False)
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}), make_local_cluster(1) as cluster:
        arguments = [
            "report",
            "t.csv",
            "--outcome",
            "y",
            "--jobs",
            "1",
            "--scheduler",
            cluster.scheduler_address,
        ]
        command = subprocess.Popen(
            [sys.executable, "-m", "fitbrief", *arguments], cwd=tmp_path, stderr=subprocess.PIPE, text=True
        )
        while not cluster.scheduler.tasks and command.poll() is None:
            time.sleep(0.01)

        async def drop_connections():
            cluster.scheduler.listeners.pop().stop()
            for stream in cluster.scheduler.client_comms.values():
                stream.abort()

        cluster.sync(drop_connections)
        stderr = command.communicate(timeout=60)[1]
        # Closing the cluster may need a new connection to its scheduler.
        cluster.sync(cluster.scheduler.listen, arguments[-1])
    assert command.returncode == 3
    assert "was lost" in stderr
    assert "Traceback" not in stderr, stderr
