"""R's .rds and .RData files, parsed by rdata. No R code is run.

Columns are converted from their vectors and attributes, since rdata's own data frame drops dates, units and labels.
Objects that are not tables, such as the models in a saved workspace, are never converted.
"""

import warnings
from collections.abc import Iterator
from copy import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from rdata.conversion import convert
from rdata.parser import RData, RObject, RObjectType, parse_data

from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import FitbriefError, InputError, make_unknown_name_error
from fitbrief.data.frames import apply_value_labels, read_frame
from fitbrief.data.grid import Grid, as_text
from fitbrief.data.options import ReadOptions
from fitbrief.data.table import normalise_name
from fitbrief.data.temporal import SECONDS_PER_DAY, SECONDS_PER_HOUR, make_dates
from fitbrief.data.text_file import read_decompressed

R_EPOCH = "1970-01-01"
ATOMIC_TYPES = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL, RObjectType.STR)
DIFFTIME_UNITS = {"secs": "s", "mins": "min", "hours": "h"}  # "days" and "weeks" are shown as they are
MAX_LISTED_TABLES = 20


def read_r_file(path: Path, options: ReadOptions, keep_originals: bool) -> Grid:
    """Read one data frame or matrix from an R file.

    Of several, it is the one that `options.sheet` names, or else the only one with all `options.required_columns`.
    """
    content = read_decompressed(path)
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # rdata warns of each class that it has no constructor for
            parsed = parse_data(content)
            reader = _ObjectReader(parsed, options)
            tables = dict(reader.find_tables(parsed.object, ""))
            name = _select_table(
                {name: reader.get_column_names(table) for name, table in tables.items()}, options
            )
            return replace(
                reader.read_table(tables[name], keep_originals), sheet=name if len(tables) > 1 else ""
            )
    except FitbriefError, MemoryError:
        raise
    except Exception as error:  # the parser has no exception type of its own
        raise InputError(
            "The file is damaged, or holds an R object that cannot be parsed. "
            "In R, save the data frame alone with saveRDS() or write.csv()."
        ) from error


def _select_table(column_names: dict[str, list[str]], options: ReadOptions) -> str:
    """Return the name of the data frame to read: `options.sheet`, or the one with the most required columns."""
    if not column_names:
        raise InputError("The file holds no data frame, and no matrix with column names.")
    if options.sheet and "" not in column_names:
        if options.sheet not in column_names:
            raise make_unknown_name_error("data frame", options.sheet, column_names)
        return options.sheet
    required_names = set(map(normalise_name, options.required_columns))
    match_counts = {
        name: len(required_names & set(map(normalise_name, names))) for name, names in column_names.items()
    }
    candidates = [name for name, count in match_counts.items() if count == max(match_counts.values())]
    if len(candidates) > 1:
        listing = ", ".join(f'"{name}"' for name in candidates[:MAX_LISTED_TABLES])
        raise InputError(f"Several data frames could be the table: {listing}. Choose one with --sheet.")
    return candidates[0]


def _iterate_pairlist(node: RObject | None) -> Iterator[tuple[str, RObject]]:
    """Yield the tags and values of a pairlist, which is how R stores attributes and a workspace."""
    while node is not None and node.info.type is RObjectType.LIST:
        assert node.tag is not None
        symbol = node.tag.referenced_object or node.tag
        yield as_text(symbol.value.value), node.value[0]
        node = node.value[1]


class _ObjectReader:
    """Converts the objects of one parsed file."""

    def __init__(self, parsed: RData, options: ReadOptions) -> None:
        self.options, self.conversion_log = options, ConversionLog()
        self.encoding = options.encoding or parsed.extra.encoding or "utf-8"

    def find_tables(self, node: RObject, name: str) -> Iterator[tuple[str, RObject]]:
        """Yield the data frames and named matrices in `node`. Those in plain lists get names like "split$train"."""
        if node.info.type is RObjectType.LIST:
            for object_name, child in _iterate_pairlist(node):
                yield from self.find_tables(child, object_name)
        elif node.info.type is RObjectType.VEC:
            classes = self.get_attribute(node, "class")
            if "data.frame" in classes:
                yield name, node
            elif not classes:
                keys = self.get_attribute(node, "names") or range(1, len(node.value) + 1)
                for key, child in zip(keys, node.value, strict=True):
                    yield from self.find_tables(child, f"{name}${key}" if name else str(key))
        elif node.info.type in ATOMIC_TYPES and not node.info.object and self.get_dimension_names(node, 1):
            yield name, node

    def get_column_names(self, table: RObject) -> list[str]:
        is_data_frame = table.info.type is RObjectType.VEC
        return self.get_attribute(table, "names") if is_data_frame else self.get_dimension_names(table, 1)

    def get_attribute(self, node: RObject, name: str) -> list[Any]:
        """Return an atomic attribute of `node` as a list, which is empty if it is absent."""
        attribute = dict(_iterate_pairlist(node.attributes)).get(name)
        return (
            self.read_vector(attribute).tolist() if attribute and attribute.info.type in ATOMIC_TYPES else []
        )

    def get_dimension_names(self, node: RObject, axis: int) -> list[str]:
        """Return a matrix's row names (`axis` 0) or column names (1), or an empty list."""
        dimnames = dict(_iterate_pairlist(node.attributes)).get("dimnames")
        if (
            dimnames is None
            or len(dimnames.value) != 2
            or dimnames.value[axis].info.type is not RObjectType.STR
        ):
            return []
        return self.read_vector(dimnames.value[axis]).tolist()

    def read_vector(self, node: RObject) -> pd.Series[Any]:
        """Return the elements of an atomic vector, ignoring its attributes."""
        values = convert(replace(node, attributes=None), default_encoding=self.encoding)
        if node.info.type is RObjectType.STR:
            if any(isinstance(value, bytes) for value in values):
                raise InputError(
                    f"The text is not all {self.encoding}. Name its encoding, as in --encoding cp1252."
                )
            return pd.Series(values, dtype="str")
        if node.info.type is RObjectType.REAL:
            return pd.Series(values)
        dtype = "boolean" if node.info.type is RObjectType.LGL else "Int32"
        return pd.Series(np.ma.getdata(values), dtype=dtype).mask(np.ma.getmaskarray(values))

    def read_table(self, table: RObject, keep_originals: bool) -> Grid:
        if table.info.type is RObjectType.VEC:
            nodes = zip(self.get_column_names(table), table.value, strict=True)
            row_names = self.get_attribute(table, "row.names")
        else:
            nodes, row_names = zip([""], [table], strict=True), self.get_dimension_names(table, 0)
        columns, labels, units = [], {}, {}
        # Row numbers are not data, but row names may be the only subject ids.
        if any(isinstance(name, str) and not name.isdecimal() for name in row_names):
            columns.append(pd.Series(row_names, name=""))
        for name, node in nodes:
            labels[len(columns)] = next(map(str, self.get_attribute(node, "label")), "")
            unit = next(map(str, self.get_attribute(node, "units")), "")
            units[len(columns)] = (
                "h" if "hms" in self.get_attribute(node, "class") else DIFFTIME_UNITS.get(unit, unit)
            )
            columns += self.read_columns(node, name)
        grid = read_frame(
            pd.concat(columns, axis=1) if columns else pd.DataFrame(), self.options, keep_originals
        )
        return replace(grid, conversion_log=self.conversion_log, labels=labels, units=units)

    def read_columns(self, node: RObject, name: str) -> list[pd.Series[Any]]:
        """Return one data frame column as a series, or a matrix, such as that of `Surv()`, as one per column."""
        if node.info.type not in ATOMIC_TYPES:
            raise InputError(f'Column "{name}" is not a plain vector. In R, convert it or remove it.')
        values = self.read_vector(node).rename(name)
        shape = self.get_attribute(node, "dim")
        if len(shape) != 2 or (name and shape[1] == 1):
            return [pd.Series(self.apply_class(values, node), name=name)]
        row_count, column_count = shape
        suffixes = self.get_dimension_names(node, 1) or range(1, column_count + 1)
        return [
            pd.Series(
                values.array[index * row_count :][:row_count], name=f"{name}.{suffix}" if name else suffix
            )
            for index, suffix in enumerate(suffixes)
        ]

    def apply_class(self, values: pd.Series[Any], node: RObject) -> Any:
        """Interpret a vector by its S3 class. Any other class leaves the stored values."""
        classes = self.get_attribute(node, "class")
        if "factor" in classes:
            levels = pd.Series(self.get_attribute(node, "levels"))
            level_names = levels.reindex(values.fillna(0).to_numpy(int) - 1)
            return pd.Categorical(level_names, levels.dropna().unique(), ordered="ordered" in classes)
        if "Date" in classes or "POSIXct" in classes:
            seconds = values.to_numpy(np.float64, na_value=np.nan) * (
                SECONDS_PER_DAY if "Date" in classes else 1
            )
            return pd.arrays.ArrowExtensionArray(make_dates(seconds, R_EPOCH, with_time="POSIXct" in classes))
        if "hms" in classes:
            self.conversion_log.add("durations", values.count(), str(values.name))
            return values / SECONDS_PER_HOUR
        if "integer64" in classes:  # bit64 stores the bits in doubles, with the smallest integer for NA
            integers = values.to_numpy().view(np.int64)
            return pd.arrays.ArrowExtensionArray(pa.array(integers, mask=integers == np.iinfo(np.int64).min))
        return self.apply_haven_attributes(values, node)

    def apply_haven_attributes(self, values: pd.Series[Any], node: RObject) -> pd.Series[Any]:
        """Apply the missing codes and value labels that haven keeps from a Stata, SPSS or SAS file."""
        is_code = values.isin(self.get_attribute(node, "na_values"))
        if missing_range := self.get_attribute(node, "na_range"):
            is_code |= values.between(*missing_range).fillna(False)
        self.conversion_log.add("user_missing", is_code.sum(), str(values.name))
        values = values.mask(is_code)
        codes = self.get_attribute(node, "labels")
        if not codes or values.name in self.options.numeric:
            return values
        label_names = self.get_attribute(dict(_iterate_pairlist(node.attributes))["labels"], "names")
        labels = {code: label for code, label in zip(codes, label_names, strict=False) if pd.notna(code)}
        return apply_value_labels(values, labels, self.conversion_log)
