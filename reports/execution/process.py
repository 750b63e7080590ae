"""Process-wide settings for the command and its workers. The process of a Python API user is not modified."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module

lazy import psutil

from fitbrief.reports.execution.lazy_imports import defer_library_imports

INTERRUPT_EXIT_STATUS = 130  # the shell's exit status for Ctrl-C
PARENT_POLL_SECONDS = 0.5
SHUTDOWN_TIMEOUT_SECONDS = 2  # for cleanup after Ctrl-C
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # mallopt's parameters, from glibc's malloc.h
MAX_HEAP_ALLOCATION_BYTES = 2**25  # glibc's upper limit
MAX_RETAINED_BYTES = 2**27  # well below the growth of 300 MB at which loky restarts a worker


def configure_main_process() -> None:
    """Set the command's SIGINT handler, BLAS threads, warning filters, thread switch interval, memory and imports."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle_sigint)
        _start_sigint_watchdog()
    # Fits run on one BLAS thread each, so a pool of more would only cost time at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Likewise for OpenMP. Without this variable, scikit-learn also counts the cores again for every tree.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # After an interrupt, loky's resource tracker would warn of each resource that it removes.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # loky restarts a worker whose memory has grown, without losing a task.
    warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs were given")
    # A task passes through several threads on its way to a worker, and each would wait 5 ms for a busy one.
    sys.setswitchinterval(0.0002)
    _configure_memory()
    defer_library_imports()


def configure_worker_process(parent_pid: int) -> None:
    """Make a worker ignore SIGINT, exit when `parent_pid` does, and skip interpreter finalisation."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    threading.Thread(target=_wait_for_parent_exit, args=(parent_pid,), daemon=True).start()
    # A worker has no state to save, and finalisation would delay the command's exit.
    atexit.register(os._exit, 0)
    _configure_memory()
    defer_library_imports()


@contextmanager
def suppress_sigint() -> Iterator[None]:
    """Ignore SIGINT in this context, so that child processes inherit that before `configure_worker_process` runs."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT):
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def import_modules(*modules: str) -> None:
    """Import `modules`, and exclude all existing objects from garbage collection."""
    for module in modules:
        import_module(module)
    gc.freeze()  # or each collection would scan the libraries again


def _configure_memory() -> None:
    """Raise the thresholds of the garbage collector and of glibc's allocator."""
    # Imports and page layout create millions of long-lived objects, which each collection would rescan.
    gc.set_threshold(2_000_000, 2, 10)
    if platform.libc_ver()[0] == "glibc":
        # By default, a freed array's pages go back to the kernel, and the next array faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, MAX_HEAP_ALLOCATION_BYTES)
        mallopt(M_TRIM_THRESHOLD, MAX_RETAINED_BYTES)


def _handle_sigint(*_: object) -> None:
    """Exit with `INTERRUPT_EXIT_STATUS`, running cleanup handlers."""
    # the work is abandoned, so a thread's failure no longer matters
    threading.excepthook = lambda failure: None
    sys.exit(INTERRUPT_EXIT_STATUS)


def _start_sigint_watchdog() -> None:
    """Start a thread that ends the process `SHUTDOWN_TIMEOUT_SECONDS` after SIGINT, if it is still running.

    `_handle_sigint` alone can take as long as a fit: Python runs it only once the main thread has left native
    code, and then joins the other threads. The wakeup file descriptor is written as soon as the signal arrives.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def exit_after_sigint() -> None:
        while ord(reader.recv(1)) != signal.SIGINT:
            pass
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(INTERRUPT_EXIT_STATUS)

    threading.Thread(target=exit_after_sigint, daemon=True).start()


def _wait_for_parent_exit(pid: int) -> None:
    """Exit this process when process `pid` ends, because a killed parent cannot stop its workers."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)
