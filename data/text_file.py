"""A text file's compression, encoding and separator."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from xopen import xopen
lazy import chardet

from fitbrief.data import resource_limits
from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import DAMAGED, InputError
from fitbrief.data.header import HEAD_ROWS
from fitbrief.data.numbers import is_numeric_text

SAMPLE_BYTES = 2**20
QUOTED_CELL = re.compile(r'(?<![^,;|\s])"(?:[^"]++|"")*+"(?![^,;|\s])')
SEPARATORS = "\t;|,"  # the comma last: it also occurs within numbers and prose
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
NOT_A_TABLE = "This is not a table. Give a CSV, TSV, workbook, Parquet, Stata, SPSS, SAS, R or ARFF file."


def list_zip_members(path: Path) -> list[str]:
    """Return the names of a zip archive's files, excluding hidden ones such as those that macOS adds."""
    with zipfile.ZipFile(path) as archive:
        return [n for n in archive.namelist() if n[-1:] != "/" and not PurePosixPath(n).name.startswith(".")]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for binary reading, decompressing it according to its content."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive, archive.open(list_zip_members(path)[0]) as member:
            yield member
    else:
        # Without its name the content decides: browsers unpack a download and leave it called .gz.
        with path.open("rb") as named_file, open(named_file.fileno(), "rb", closefd=False) as file:
            yield xopen(file, "rb", threads=0)


@contextmanager
def open_text(path: Path, encoding: str | None, conversion_log: ConversionLog) -> Iterator[IO[str]]:
    """Open `path` as text in `encoding`, or in the detected one if None. A code page goes in `conversion_log`."""
    encoding = encoding or find_encoding(path)
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding) as file:
            yield file
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f'"{encoding}" is no text encoding. Try --encoding utf-8 or cp1252.') from None
    except UnicodeError:
        raise InputError(
            f"The text is not all {encoding}. Name its encoding, as in --encoding cp1252."
        ) from None
    if not encoding.lower().startswith(("utf", "ascii")):
        conversion_log.add("encoding", 1, example=encoding)


def read_decompressed(path: Path) -> bytes:
    """Return the file's whole content, decompressed, checking the size limits while it is read."""
    content, compressed_size = io.BytesIO(), path.stat().st_size
    for chunk in _read_chunks(path):
        content.write(chunk)
        resource_limits.check_decompressed_size(
            content.tell(), compressed_size, resource_limits.MAX_R_FILE_BYTES
        )
    return content.getvalue()


def _read_chunks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed file in chunks of about `SAMPLE_BYTES`, extended to a line end where one is near."""
    try:
        with open_bytes(path) as file:
            while chunk := file.read(SAMPLE_BYTES) + file.readline(SAMPLE_BYTES):
                yield chunk
    except Exception as error:  # each decompressor has its own exception types
        raise InputError(DAMAGED) from error


def count_lines(path: Path) -> int:
    """Return an upper bound on the file's line count; raise InputError if it exceeds the size limits."""
    line_count, total_bytes, line_bytes, compressed_bytes = 1, 0, 0, path.stat().st_size
    resource_limits.check_decompressed_size(
        compressed_bytes, compressed_bytes, resource_limits.MAX_TEXT_BYTES
    )
    for chunk in _read_chunks(path):
        break_count = int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
        if b"\r" in chunk:
            break_count += chunk.count(b"\r") - chunk.count(b"\r\n")
        line_count, total_bytes, line_bytes = (
            line_count + break_count,
            total_bytes + len(chunk),
            0 if break_count else line_bytes + len(chunk),
        )
        resource_limits.check_decompressed_size(total_bytes, compressed_bytes, resource_limits.MAX_TEXT_BYTES)
        if line_bytes > resource_limits.MAX_LINE_BYTES:
            raise InputError(f"A line is longer than the limit of {resource_limits.MAX_LINE_BYTES:,} bytes.")
    return line_count


def find_encoding(path: Path) -> str:
    """Detect the encoding with chardet, from non-ASCII cells only, since digits would dilute the evidence."""
    chunk = next((chunk for chunk in _read_chunks(path) if not chunk.isascii() or b"\0" in chunk), b"")
    if not chunk:
        return "utf-8"
    cells = dict.fromkeys(re.split(rb"[,;\t\r\n]", chunk))
    non_ascii_text = b" ".join(cell for cell in cells if not cell.isascii() or b"\0" in cell)
    detection = chardet.detect(
        non_ascii_text, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, compat_names=False
    )
    if not detection["encoding"]:
        raise InputError(f"{NOT_A_TABLE} If it is text, remove any NUL characters or give --encoding.")
    return detection["encoding"]


def find_separator(sample: str, requested_separator: str | None) -> str:
    """Return `requested_separator`, or else the one that splits most lines of `sample` into equally many cells.

    For a single column it is NUL.
    """
    if requested_separator is not None:
        separator = SEPARATOR_NAMES.get(requested_separator.lower(), requested_separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(
                f'--separator takes one character, or "tab" or "space", not "{requested_separator}".'
            )
        return separator
    sample = QUOTED_CELL.sub('"text"', sample)  # what is within quotes separates nothing, not even rows
    lines = [line for line in islice(io.StringIO(sample), HEAD_ROWS) if line.strip()]
    if len(lines) > 1 and not set(lines[0]) & set(SEPARATORS) and _has_one_number_per_line(lines[1:]):
        return "\0"
    consistent_counts = {separator: _count_consistent_lines(lines, separator) for separator in SEPARATORS}
    best = max(consistent_counts, key=lambda separator: consistent_counts[separator])
    if 3 * consistent_counts[best] > len(lines):
        return best
    # the header may be a cell short
    is_space_separated = 10 * _count_consistent_lines(lines, " ") >= 9 * (len(lines) - 1)
    if is_space_separated and len(lines) > 1 and _has_measurements(lines):
        return " "
    return best if consistent_counts[best] and (best in lines[0] or consistent_counts[best] > 2) else "\0"


def _has_measurements(lines: list[str]) -> bool:
    """Return whether spaces separate columns, judged by quotes or two numbers in a line, unlike "site 2"."""
    return lines[0].startswith('"') or sum(map(is_numeric_text, lines[len(lines) // 2].split())) > 1


def _has_one_number_per_line(lines: list[str]) -> bool:
    """Return whether at least 90% of `lines` are a single number with no inner space."""
    return 10 * sum(is_numeric_text(line) and " " not in line.strip() for line in lines) >= 9 * len(lines)


def _count_consistent_lines(lines: list[str], separator: str) -> int:
    """Return the number of lines that `separator` splits into the most frequent cell count above 1."""
    try:
        rows = csv.reader((line.strip(" \n") for line in lines), delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
    except csv.Error:
        return 0
    return max(widths.values(), default=0)
