"""Stata, SPSS and SAS files, read by pyreadstat."""

from collections.abc import Mapping
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import pyreadstat

from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import FitbriefError, InputError
from fitbrief.data.frames import apply_value_labels, read_frame
from fitbrief.data.grid import Grid
from fitbrief.data.options import ReadOptions
from fitbrief.data.resource_limits import check_shape
from fitbrief.data.temporal import Program, convert_temporal

PROGRAMS: dict[str, Program] = {
    "dta": "stata",
    "sav": "spss",
    "por": "spss",
    "sas7bdat": "sas",
    "xport": "sas",
}
LEGACY_ENCODING = "cp1252"  # SAS's default on Windows. A transport file does not declare its encoding.


@dataclass(frozen=True)
class _ParsedFile:
    frame: pd.DataFrame
    metadata: Any
    value_labels: Mapping[str, Mapping[Any, str]]
    user_missing_counts: Mapping[Any, int]


def read_stats_file(path: Path, options: ReadOptions, keep_originals: bool, *, file_type: str) -> Grid:
    """Read a statistical package's file, applying its value labels, missing codes and date formats.

    Parameters
    ----------
    path : Path
    options : ReadOptions
    keep_originals : bool
        Whether to fill `Grid.originals`.
    file_type : str
        A key of `PROGRAMS`, which is the suffix of pyreadstat's `read_` function.
    """
    conversion_log = ConversionLog()
    try:
        try:
            parsed = _parse_file(path, file_type, options.encoding)
        except UnicodeDecodeError:
            if options.encoding:
                raise
            parsed = _parse_file(path, file_type, LEGACY_ENCODING)
            conversion_log.add("encoding", 1, example=LEGACY_ENCODING)
    except FitbriefError, MemoryError:
        raise
    except Exception as error:  # on a corrupt file the parser raises many types besides its own
        raise InputError("The file is damaged, or its text needs --encoding.") from error

    frame, duration_counts = parsed.frame, {}
    for name, count in parsed.user_missing_counts.items():
        conversion_log.add("user_missing", max(count, 0), name)
    for name, labels in parsed.value_labels.items():
        if name not in options.numeric:
            frame[name] = apply_value_labels(frame[name], labels, conversion_log)
    missing_codes = _parse_numeric_codes(options.missing_text)
    for column_index, name in enumerate(frame.columns):
        display_format = parsed.metadata.original_variable_types.get(name)
        if not display_format or frame[name].dtype.kind not in "fi":
            continue
        values = frame[name].to_numpy(np.float64)
        # --missing-text refers to the stored numbers, which the conversion rescales.
        masked_values = np.where(np.isin(values, missing_codes), np.nan, values)
        if (converted := convert_temporal(masked_values, display_format, PROGRAMS[file_type])) is None:
            continue
        is_duration = pa.types.is_floating(converted.type)
        frame[name] = converted.to_numpy() if is_duration else pd.arrays.ArrowExtensionArray(converted)
        observed_count = int(frame[name].count())
        conversion_log.add("missing_text", int(np.count_nonzero(~np.isnan(values))) - observed_count, name)
        if is_duration:
            duration_counts[column_index] = observed_count
    column_labels = {index: label for index, label in enumerate(parsed.metadata.column_labels) if label}
    grid = read_frame(frame, options, keep_originals)
    return replace(grid, conversion_log=conversion_log, labels=column_labels, durations=duration_counts)


def _parse_file(path: Path, file_type: str, encoding: str | None) -> _ParsedFile:
    """Read an SPSS, Stata or SAS file with pyreadstat, with its value labels and declared missing codes."""
    encoding_option = {"encoding": encoding} if encoding else {}
    read_file = partial(
        getattr(pyreadstat, f"read_{file_type}"),
        str(path),
        disable_datetime_conversion=True,
        **encoding_option,
    )
    _, metadata = read_file(metadataonly=True)
    check_shape(metadata.number_rows or 0, metadata.number_columns or 0, cell_bytes=48)
    frame, metadata = read_file()
    # The parser replaces declared missing codes without counting them, so compare with a read that keeps them.
    frame_with_codes = frame if file_type in ("por", "xport") else read_file(user_missing=True)[0]
    value_labels = metadata.variable_value_labels
    if file_type == "sas7bdat" and (catalog_path := path.with_suffix(".sas7bcat")).exists():
        catalog = pyreadstat.read_sas7bcat(str(catalog_path), **encoding_option)[1].value_labels
        value_labels = {
            name: catalog[key] for name, key in metadata.variable_to_label.items() if key in catalog
        }
    return _ParsedFile(frame, metadata, value_labels, (frame_with_codes.count() - frame.count()).to_dict())


def _parse_numeric_codes(codes: tuple[str, ...]) -> list[float]:
    """Return those of `codes` that convert to float, as floats."""
    numbers = []
    for code in codes:
        with suppress(ValueError):
            numbers.append(float(code))
    return numbers
