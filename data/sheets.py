"""A program that writes a workbook's sheets to standard output, as a pickle.

It runs as a process of its own, with a cap on its memory: a tiny workbook can repeat one long cell
millions of times, and the parser aborts when it cannot allocate. It imports nothing of fitbrief,
so it starts at once.
"""

import contextlib
import pickle
import sys
from typing import Any
lazy import resource

import python_calamine as calamine

TOO_LARGE = 10  # exit statuses
PASSWORD = 11

Merge = tuple[tuple[int, int], tuple[int, int]]


def read_sheet_rows(sheet: calamine.CalamineSheet) -> tuple[list[list[Any]], list[Merge]]:
    """Return the rows from cell A1, and the corner indices of each merged range."""
    rows: list[list[Any]] = [
        [cell.value if type(cell) is calamine.CellError else cell for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    try:
        return rows, sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported, calamine.MergedCellsNotLoaded:
        return rows, []


def main(path: str, name: str, max_cells: int, max_bytes: int) -> None:
    """Dump the names of all sheets, and the rows of the named one, or of every visible one."""
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    sheets = {}
    # From a stream, the format is told by the content and not by the extension.
    with open(path, "rb") as file:  # noqa: PTH123
        is_ods = b"opendocument" in file.read(100)  # whose merged cells the parser cannot give
        file.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(file)
    worksheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    for metadata in worksheets:
        is_requested = metadata.name.casefold().split() == name.casefold().split()
        if is_requested if name else metadata.visible == calamine.SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(metadata.name, load_merged_cells=not is_ods)
            max_cells -= (sheet.end[0] + 1) * (sheet.end[1] + 1) if sheet.end else 0
            if max_cells < 0:
                sys.exit(TOO_LARGE)
            sheets[metadata.name] = read_sheet_rows(sheet)
    pickle.dump(([metadata.name for metadata in worksheets], sheets), sys.stdout.buffer)


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    except calamine.PasswordError:
        sys.exit(PASSWORD)
    except MemoryError:
        sys.exit(TOO_LARGE)
