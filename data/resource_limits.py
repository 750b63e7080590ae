"""Size limits, which are checked before memory is allocated."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from fitbrief.data.errors import InputError, MachineError

GB = 10**9
MAX_ROWS = 100_000_000
MAX_COLUMNS = 5_000_000
MAX_TEXT_BYTES = 50 * GB
MAX_LINE_BYTES = 250_000_000
MAX_WORKBOOK_BYTES = 2 * GB
MAX_R_FILE_BYTES = 10 * GB
MAX_WORKBOOK_CELLS = 50_000_000
# Real tables compress by up to about 50 times, and deflate can reach 1,030. Small files are exempt.
MAX_COMPRESSION_RATIO = 300
RATIO_EXEMPT_BYTES = 50_000_000
# The fraction of available memory that the matrix may use. The remainder is for temporary arrays.
MEMORY_FRACTION = 0.8
CGROUPS, PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller, for cgroups 2 and 1: the files of the limit and the use, and the key of cache that can be dropped.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_memory() -> int:
    """Return the bytes that a table may use: `MEMORY_FRACTION` of what the host and its cgroups have available."""
    return int(min([psutil.virtual_memory().available, *_iterate_cgroup_headroom()]) * MEMORY_FRACTION)


def _iterate_cgroup_headroom() -> Iterator[int]:
    """Yield the unused bytes under the memory limit of this process's cgroup and of each ancestor.

    psutil reports the host's memory, but a container or a batch job is killed at its cgroup's limit.
    """
    with suppress(OSError):
        for _, controller, path in (line.split(":", 2) for line in PROCESS_CGROUPS.read_text().splitlines()):
            cgroup_path = PurePosixPath(path.lstrip("/"))
            for group in (cgroup_path, *cgroup_path.parents) if controller in CGROUP_FILES else ():
                directory, (limit, usage_file, cache_key) = (
                    CGROUPS / controller / group,
                    CGROUP_FILES[controller],
                )
                with suppress(OSError, ValueError):  # no such file, or a limit of "max"
                    headroom = int((directory / limit).read_text()) - int(
                        (directory / usage_file).read_text()
                    )
                    stats = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                    yield max(headroom + int(stats.get(cache_key, 0)), 0)


def check_shape(row_count: int, column_count: int, cell_bytes: int = 8) -> None:
    """Check that a table of this shape is within the limits and fits in memory.

    Raises
    ------
    InputError
        If `row_count` exceeds `MAX_ROWS`, or `column_count` exceeds `MAX_COLUMNS`.
    MachineError
        If the cells, at `cell_bytes` each, need more than `get_available_memory()`.
    """
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS:
        raise InputError(
            f"The table has {row_count:,} rows and {column_count:,} columns. "
            f"The limits are {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns."
        )
    required_bytes, available_bytes = row_count * column_count * cell_bytes, get_available_memory()
    if required_bytes > available_bytes:
        raise MachineError(
            f"{row_count:,} rows by {column_count:,} columns need {required_bytes / GB:,.1f} GB of memory, and "
            f"{available_bytes / GB:,.1f} GB is free. Use fewer rows or columns, or a larger machine."
        )


def check_decompressed_size(decompressed_bytes: int, compressed_bytes: int, limit: int) -> None:
    """Raise InputError if `decompressed_bytes` exceeds `limit`, or `MAX_COMPRESSION_RATIO` times the input."""
    if decompressed_bytes > limit:
        raise InputError(f"The file holds more than {limit / GB:g} GB, the limit for its format.")
    if decompressed_bytes > max(RATIO_EXEMPT_BYTES, compressed_bytes * MAX_COMPRESSION_RATIO):
        raise InputError(
            f"The file unpacks to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If it is a real table, save it as plain CSV."
        )


def estimate_workbook_memory(decompressed_bytes: int) -> int:
    """Return an upper bound on the bytes needed to parse a valid workbook, so that a corrupt one fails early."""
    return 2 * GB + 100 * decompressed_bytes
