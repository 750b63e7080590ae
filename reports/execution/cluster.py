"""Folds and bootstraps on a Dask cluster."""

import gc
import logging
import operator
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Self

from fitbrief.data.errors import InputError, MachineError
from fitbrief.reports.execution.workers import Workers, run_single_threaded
from fitbrief.reports.serialization.versions import get_versions

try:
    import distributed
except ImportError:
    raise MachineError('--scheduler needs Dask. To install it: pip install "dask[distributed]"') from None

CONNECT_TIMEOUT_SECONDS = 5
FIRST_WORKER_TIMEOUT_SECONDS = 5
RESTART_TIMEOUT_SECONDS = 60  # for a worker to come back, when the last one has died
POLL_INTERVAL_SECONDS = 1


class _SharedDataPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """A plugin that keeps `shared` on every worker, including those that join later.

    Scattered data is not sufficient: Dask drops idle replicas, and the last is lost with its worker.
    """

    def __init__(self, shared: object) -> None:
        self.shared = shared

    def setup(self, worker: object) -> None:
        """Limit the Dask worker's BLAS to one thread."""
        # Held until teardown. Otherwise one thread would lift the BLAS limit while another is fitting.
        self._blas_limit = ExitStack()
        self._blas_limit.enter_context(Workers(1))

    def teardown(self, worker: object) -> None:
        self._blas_limit.close()


def _run_on_worker[Item, Answer](
    task: Callable[[Any, Item], Answer], plugin_name: str, task_input: Item
) -> Answer:
    """Run `task` on `task_input` in a Dask worker, single-threaded, with the shared data of `plugin_name`."""
    return run_single_threaded(task, distributed.get_worker().plugins[plugin_name].shared, [task_input])[0]


def _wait_for_worker(client: Any, timeout: float) -> None:
    """Block until the scheduler has a worker; raise MachineError after `timeout` seconds."""
    try:
        if not client.nthreads():
            client.wait_for_workers(1, timeout=timeout)
    except TimeoutError:
        address = client.scheduler.address
        raise MachineError(
            f"The Dask scheduler at {address} has no workers. Start some with: dask worker {address}"
        ) from None


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """Filter out the traceback that Dask logs on losing the scheduler, which fitbrief reports as a MachineError."""
    return not record.exc_info


class DaskWorkers(Workers):
    """Workers that run tasks on the Dask cluster at `address`."""

    def __init__(
        self,
        address: str,
        jobs: int | None = None,
        report_progress: Callable[[str], None] = lambda line: None,
    ) -> None:
        if not address.strip():
            raise InputError("Give --scheduler an address, such as tcp://HOST:8786.")
        super().__init__(jobs, report_progress)
        self.address = address
        # by id(); the reference prevents reuse of that id
        self._shared_plugins: dict[int, tuple[str, object]] = {}

    def start_processes(self, *modules: str) -> None:
        """Do nothing: the cluster's processes are already running."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for log in map(
                logging.getLogger, ("distributed.client", "distributed.batched", "distributed.utils")
            ):
                log.addFilter(_has_no_traceback)
                stack.callback(log.removeFilter, _has_no_traceback)
            self._client = stack.enter_context(self._connect())
            _wait_for_worker(self._client, FIRST_WORKER_TIMEOUT_SECONDS)
            self._check_versions()
            self._connection = stack.pop_all()
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        with self._connection, suppress(OSError):
            while self._shared_plugins and self._client.status == "running":
                self._client.unregister_worker_plugin(self._shared_plugins.popitem()[1][0])

    def submit_tasks[Shared, Item, Answer](
        self,
        task: Callable[[Shared, Item], Answer],
        shared: Shared,
        task_inputs: Sequence[Item],
        caller_participates: bool = True,
    ) -> Iterator[Answer]:
        with self._convert_dask_errors():
            name = self._register_shared_data(shared)
            # In a partial, where Dask does not search an item for keys and futures.
            calls = [partial(_run_on_worker, task, name, task_input) for task_input in task_inputs]
            return self._iter_results(self._client.map(operator.call, calls, pure=False))

    def _iter_results(self, futures: Sequence[Any]) -> Iterator[Any]:
        """Yield the results of `futures` in submission order, reporting progress."""
        for completed_count, future in enumerate(futures, 1):
            with self._convert_dask_errors():
                result = self._wait_for_result(future)
            self._report_task_count(completed_count, len(futures))
            yield result

    @contextmanager
    def _convert_dask_errors(self) -> Iterator[None]:
        """Convert a killed worker or a lost connection to a MachineError."""
        try:
            yield
        except distributed.KilledWorker:
            raise MachineError(
                "One fit killed every Dask worker that tried it. Give the workers more memory."
            ) from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, distributed.CancelledError):
                raise
            raise MachineError(f"The connection to the Dask scheduler at {self.address} was lost.") from None

    def _wait_for_result(self, future: Any) -> Any:
        while not future.done():  # with no worker left, Dask would wait for ever
            try:
                future.exception(timeout=POLL_INTERVAL_SECONDS)  # waits without transferring the result
            except TimeoutError:
                _wait_for_worker(self._client, RESTART_TIMEOUT_SECONDS)
        return future.result()

    def _connect(self) -> Any:
        # A client that failed to connect deadlocks the next, if it is collected while that holds Dask's loop lock.
        gc.collect()
        try:
            return distributed.Client(self.address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise InputError(
                f'"{self.address}" is no Dask address, such as tcp://HOST:8786: {error}'
            ) from None
        except OSError, RuntimeError:
            raise MachineError(
                f"No Dask scheduler answers at {self.address}. Check the address, or leave out --scheduler."
            ) from None

    def _check_versions(self) -> None:
        """Raise MachineError if a worker lacks fitbrief, or has other package versions than this process."""
        local_versions = get_versions()
        try:
            versions_by_worker = self._client.run(get_versions)
        except ImportError as error:
            raise MachineError(f"Install fitbrief on every Dask worker: {error}.") from None
        for worker, worker_versions in versions_by_worker.items():
            for name in (
                name for name in local_versions if worker_versions.get(name) != local_versions[name]
            ):
                raise MachineError(
                    f"The Dask worker at {worker} has {name} {worker_versions.get(name)}, "
                    f"and this machine {local_versions[name]}. "
                    "Install the same versions, or the results could differ."
                )

    def _register_shared_data(self, shared: object) -> str:
        """Send `shared` to the workers once, and return the name of its plugin."""
        if id(shared) not in self._shared_plugins:
            name = f"fitbrief-data-{uuid.uuid4().hex}"
            self._client.register_plugin(_SharedDataPlugin(shared), name=name)
            self._shared_plugins[id(shared)] = name, shared
        return self._shared_plugins[id(shared)][0]
