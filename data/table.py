"""The typed table that every file and DataFrame becomes."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fitbrief.data.errors import make_unknown_name_error
from fitbrief.data.tokens import BIDI_CONTROLS

ConversionCode = Literal[
    # The file. `count` is 1 unless the comment says otherwise.
    "encoding",  # the text is not Unicode; `example` is the encoding that it was read in
    "transposed",  # rows and columns were exchanged; `count` variables
    "merged_cells",  # `count` cells took the value of the merged cell that covers them
    # `count` rows. `example` is the first one's text.
    "title_rows",  # skipped above the header
    "units_row",  # read as the columns' units
    "labels_row",  # read as the columns' labels
    "header_rows",  # joined to make the names
    "other_header_rows",  # skipped below the header: dashes, or a program's own notes
    "hidden_rows",  # kept, though the sheet hides them
    "empty_rows",  # dropped
    "repeated_headers",  # dropped
    "footnote_rows",  # dropped below the table
    "summary_rows",  # totals or means dropped below the table
    "short_rows",  # kept, though they end early; the absent cells are missing
    # `count` columns.
    "empty_columns",  # dropped: neither a name nor a value
    "unnamed_column",  # given the name `column`
    "duplicate_name",  # `example` is the repeated name, `column` the new one
    # `count` cells of `column`, or of many columns where that is "". `example` is one such cell as typed.
    "missing_text",  # read as missing
    "decimal_comma",
    "thousands_separator",
    "percent",  # 12% read as 12
    "clock_times",  # 14:30 read as 14.5
    "durations",  # lengths of time, read in hours
    "user_missing",  # codes that the file itself declares to be missing
    "unit_removed",  # "12 kg" or "$12" read as 12
    "below_limit",
    "above_limit",
    "unreadable",  # text or an infinity in a number column, now missing
    "levels_merged",  # respelled as the commonest spelling of their level
    "case_kept",  # levels that differ only by case, such as genotypes, were kept apart
    "value_labels",  # codes replaced by the file's value labels
    "codes",  # whole numbers taken for categories, because of the column's name
    "partly_labelled",  # codes that have a label (`example`) among others that have none; all stay numbers
    "weighted",  # `count` rows, each counted as many times as `column` says
    # A join. `count` rows; `column` is the id column.
    "joined",  # found in both files
    "join_unmatched",  # absent from the second file, so its columns are missing there; `example` is an id
    "join_unused",  # of the second file, absent from the first; `example` is an id
]

# a date column holds days since 1970, and numbers from here for text that is no valid date
UNPARSED_DATE = 1e7

# Characters that show as nothing, and that XML forbids. The other control characters are spaces.
UNPRINTABLE = f"[{BIDI_CONTROLS}\\x00-\\x08\\x0e-\\x1b\\x7f-\\x84\\x86-\\x9f\u200b\ufeff\ufffe\uffff]"
_UNPRINTABLE = re.compile(UNPRINTABLE)
_FULL_WIDTH_TO_ASCII = {code_point: code_point - 0xFEE0 for code_point in range(0xFF01, 0xFF5F)}
_TRAILING_PUNCTUATION = re.compile(r"(?<=[^\W\d]) ?[.,;。]+$")


def clean_text(text: str) -> str:
    """Return `text` in NFC, with whitespace collapsed and control characters removed."""
    text = text if text.isprintable() else _UNPRINTABLE.sub("", text)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def normalise_name(text: str) -> str:
    """Return the key for comparing names: `clean_text(text)`, case-folded."""
    return clean_text(text).casefold()


def normalise_level_text(level: str) -> str:
    """Return a level's comparison key: `normalise_name`, also ignoring full-width forms and trailing punctuation."""
    return _TRAILING_PUNCTUATION.sub("", normalise_name(level.translate(_FULL_WIDTH_TO_ASCII)))


def normalise_level(level: str) -> str:
    """Return the key for matching a level across files: `normalise_level_text`, with 7, 07 and 7.0 equal."""
    try:
        return repr(float(level))
    except ValueError:
        return normalise_level_text(level)


@dataclass(frozen=True, slots=True)
class Column:
    """A column's name and type. A label column's cells are indices into `levels`."""

    name: str
    kind: Literal["number", "label", "date"] = "number"
    levels: tuple[str, ...] = ()
    unit: str = ""
    label: str = ""
    # Whether the source declares `levels` to be an ordinal scale. Not in repr(), from which checksums are computed.
    ordered: bool = field(default=False, repr=False)


@dataclass(frozen=True, slots=True)
class Conversion:
    """A conversion that the reader applied to `count` cells or rows. A template describes each `code`."""

    code: ConversionCode
    count: int
    column: str = ""
    example: str = ""


@dataclass(frozen=True)
class Table:
    """All cells as one column-major float matrix, NaN where missing, with no Python object per cell.

    `limits` marks values at an assay's limit, -1 below and 1 above; the cell holds the limit itself.
    `unreadable` marks cells of a number column that held unparsable text or an infinity, and are now NaN.
    The last three fields are set only under frequency weights, which divide each row of the file into parts.
    """

    values: NDArray[np.float64]
    columns: tuple[Column, ...]
    limits: dict[str, NDArray[np.int8]] = field(default_factory=dict)
    unreadable: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    conversions: tuple[Conversion, ...] = ()
    sheet: str = ""
    source_indices: NDArray[np.intp] | None = None  # the row of the file that each part comes from
    frequencies: NDArray[np.float64] | None = None  # the subjects in each part; None for one each
    fold_indices: NDArray[np.intp] | None = None  # the fold that those subjects were assigned to

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        """The column index by exact and by normalised name; an exact name takes precedence."""
        normalised_indices = {normalise_name(column.name): j for j, column in enumerate(self.columns)}
        return normalised_indices | {column.name: j for j, column in enumerate(self.columns)}

    def __contains__(self, name: str) -> bool:
        return name in self._column_indices or normalise_name(name) in self._column_indices

    def get_column_index(self, name: str) -> int:
        """Return the index of column `name`, ignoring case and spacing; raise InputError if it is absent."""
        if name not in self:
            raise make_unknown_name_error("column", name, (column.name for column in self.columns))
        return self._column_indices[name if name in self._column_indices else normalise_name(name)]

    def get_column(self, name: str) -> Column:
        """Return the `Column` called `name`, ignoring case and spacing; raise InputError if it is absent."""
        return self.columns[self.get_column_index(name)]

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        return self.values[:, self.get_column_index(name)]
