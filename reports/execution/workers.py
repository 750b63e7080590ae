"""A pool of local workers. The calling process also runs tasks, because each extra process must import the
libraries.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from typing import Any, Self

import loky
from cloudpickle import dumps, loads
from threadpoolctl import ThreadpoolController

from fitbrief.data.errors import MachineError
from fitbrief.reports.execution import process

# Larger data is shared by threads, not copied to processes. Its work is in BLAS, which releases the GIL.
MAX_COPIED_BYTES = 100_000_000
MAX_DEFAULT_JOBS = 8
CHUNKS_PER_CORE = 12  # enough to balance the load, and few enough to keep the transfer overhead low
IDLE_TIMEOUT_SECONDS = 300  # after which a worker process ends
PROGRESS_INTERVAL_SECONDS = 4  # minimum time between progress messages
# BLAS thread limits, matplotlib's settings and warning filters are process-wide. Concurrent calls would
# overwrite them and restore them out of order, so this lock serialises the calls.
_GLOBAL_STATE_LOCK = threading.RLock()


class WorkerLostError(MachineError):
    """A worker process died. Unlike other MachineErrors during rendering, this aborts every format."""


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)

    return ThreadpoolController()


def run_single_threaded[Shared, Item, Answer](
    task: Callable[[Shared, Item], Answer], shared: Shared, task_inputs: Sequence[Item]
) -> list[Answer]:
    """Return `task(shared, x)` for each x in `task_inputs`, with BLAS limited to one thread.

    The order of BLAS summation depends on the thread count, and results must not depend on the machine.
    """
    with _get_threadpool_controller().limit(limits=1):
        return [task(shared, task_input) for task_input in task_inputs]


@lru_cache(1)
def _unpickle_task(pickled_task: bytes) -> Any:
    """Unpickle a (task, shared) pair once for all its chunks, which then share its cached properties."""
    return loads(pickled_task)


def _run_pickled_chunk(pickled_task: bytes, chunk: bytes) -> bytes:
    """Run a pickled (task, shared) pair on a pickled `chunk` of inputs, and return the pickled results.

    The calling thread unpickles them. Unpickling imports modules, and in loky's own thread that could deadlock
    with the same import in a task that the caller is running.
    """
    task, shared = _unpickle_task(pickled_task)
    return bytes(dumps(run_single_threaded(task, shared, loads(chunk))))


class Workers:
    """A context manager that maps tasks in parallel. Results are in input order, and do not depend on `jobs`."""

    def __init__(
        self, jobs: int | None = None, report_progress: Callable[[str], None] = lambda line: None
    ) -> None:
        self.jobs = jobs or min(loky.cpu_count(), MAX_DEFAULT_JOBS)
        self._report_progress, self._stage, self._last_progress_time = report_progress, "", time.monotonic()
        # One thread for each other core. It runs a chunk itself, or submits one at a time to a process.
        self._threads = ThreadPoolExecutor(max(self.jobs - 1, 1))
        self._processes: Any = None

    def report_stage(self, stage: str) -> None:
        """Report that `stage` has begun. Later progress counts are labelled with it."""
        self._stage, self._last_progress_time = stage, time.monotonic()
        self._report_progress(stage)

    def _report_task_count(self, completed_count: int, task_count: int) -> None:
        """Report the completed task count, at most once per `PROGRESS_INTERVAL_SECONDS`."""
        if time.monotonic() - self._last_progress_time > PROGRESS_INTERVAL_SECONDS:
            self._last_progress_time = time.monotonic()
            self._report_progress(f"{self._stage}: {completed_count} of {task_count} done")

    def _submit[Answer](self, call: Callable[[], Answer]) -> Future[Answer]:
        """Submit `call` to the pool of `jobs` - 1 processes, which is started on first use."""
        with process.suppress_sigint():
            self._processes = self._processes or loky.get_reusable_executor(
                self.jobs - 1,
                timeout=IDLE_TIMEOUT_SECONDS,
                initializer=process.configure_worker_process,
                initargs=(os.getpid(),),
            )
            future: Future[Answer] = self._processes.submit(call)
        return future

    def start_processes(self, *modules: str) -> None:
        """Start the worker processes and import `modules` in them, without blocking."""
        for _ in range(self.jobs - 1):
            self._threads.submit(self._submit(partial(process.import_modules, *modules)).result)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(_GLOBAL_STATE_LOCK)
            stack.enter_context(_get_threadpool_controller().limit(limits=1))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        with self._exit_stack:
            self._threads.shutdown(wait=False, cancel_futures=True)
            if self._processes and any(error):
                self._processes.shutdown(kill_workers=True)

    def submit_tasks[Shared, Item, Answer](
        self,
        task: Callable[[Shared, Item], Answer],
        shared: Shared,
        task_inputs: Sequence[Item],
        caller_participates: bool = True,
    ) -> Iterator[Answer]:
        """Start `task(shared, x)` for each x in `task_inputs` without blocking, and return an iterator of the
        results.

        If `caller_participates` or `jobs` is 1, iterating makes this process run the pending chunks, last first.
        """
        chunk_size = math.ceil(len(task_inputs) / (CHUNKS_PER_CORE * self.jobs)) or 1
        chunks = [task_inputs[k : k + chunk_size] for k in range(0, len(task_inputs), chunk_size)]
        calls = [partial(run_single_threaded, task, shared, chunk) for chunk in chunks]
        if self.jobs == 1 or not calls:
            futures: list[Future[Any]] = [Future() for _ in calls]
        elif getattr(shared, "nbytes", 0) > MAX_COPIED_BYTES:
            futures = [self._threads.submit(call) for call in calls]
        else:
            # Pickled now, before this process's own tasks fill these objects' caches.
            pickled_task = dumps((task, shared))
            pickled_calls = [partial(_run_pickled_chunk, pickled_task, dumps(chunk)) for chunk in chunks]
            futures = [
                self._threads.submit(lambda call: self._submit(call).result(), call) for call in pickled_calls
            ]
        return self._collect_results(calls, futures, len(task_inputs), caller_participates or self.jobs == 1)

    def _collect_results[Answer](
        self,
        calls: Sequence[Callable[[], list[Answer]]],
        futures: list[Future[Any]],
        task_count: int,
        caller_participates: bool,
    ) -> Iterator[Answer]:
        """Yield the results in order; if `caller_participates`, first run unstarted `calls` in this process."""
        local_results = {}
        for call, future in zip(calls[::-1], futures[::-1], strict=True):
            if caller_participates and future.cancel():  # no other core has begun it
                local_results[future] = call()
                self._report_task_count(
                    task_count * sum(future.done() for future in futures) // len(futures), task_count
                )
        try:
            for future in futures:
                chunk_results = local_results[future] if future in local_results else future.result()
                yield from loads(chunk_results) if isinstance(chunk_results, bytes) else chunk_results
        except BrokenExecutor:
            raise WorkerLostError(
                "A worker process was killed, most likely for want of memory. Try --jobs 1, or fewer columns."
            ) from None
