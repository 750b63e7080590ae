"""Immutable result records, and their serialisation to strict JSON."""

import math
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, PlainSerializer, PlainValidator

from fitbrief.analyses.core.disclosure import resample_within_cells
from fitbrief.data.arrays import Floats as Floats
from fitbrief.data.arrays import Indices as Indices

EXTREME_POINT_COUNT = 10  # points with the lowest and the highest y, which are always plotted
MAX_SORTED_ROWS = 100_000  # larger inputs are first subsampled to this size, plus the extremes

# JSON has no NaN: an undefined number is written as null, and read back as NaN.
Real = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
Array = Annotated[
    Floats, PlainValidator(lambda value: np.array(value, dtype=float)), PlainSerializer(np.ndarray.tolist)
]


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, defer_build=True, validate_by_name=True, validate_by_alias=True, serialize_by_alias=True
    )


class Estimate(Record):
    """A value with its 95% interval."""

    value: Real
    low: Real
    high: Real


UNDEFINED = Estimate(value=math.nan, low=math.nan, high=math.nan)


class Finding(Record):
    """A coded diagnostic with its evidence. A caution appears on the first page; templates supply the text."""

    code: str
    severity: Literal["caution", "note"]
    evidence: dict[str, JsonValue] = Field(default_factory=dict)


def caution(code: str, **evidence: JsonValue) -> Finding:
    """Return a finding of severity "caution", with the keyword arguments as its evidence."""
    return Finding(code=code, severity="caution", evidence=evidence)


def note(code: str, **evidence: JsonValue) -> Finding:
    """Return a finding of severity "note", with the keyword arguments as its evidence."""
    return Finding(code=code, severity="note", evidence=evidence)


class Result(Record):
    """What a section's analysis returns."""

    findings: tuple[Finding, ...] = ()


def round_for_plot(values: ArrayLike) -> Floats:
    """Return `values` rounded to five significant digits, to keep plot data in results.json small."""
    array = np.asarray(values, dtype=float)
    return np.array([float(f"{value:.5g}") for value in array.ravel().tolist()]).reshape(array.shape)


def count_distinct(codes: Indices) -> int:
    """Return the number of distinct integer `codes`.

    Sorting is used because `np.unique` hashes integers, which is 50 times slower for a million subjects.
    """
    return int(np.count_nonzero(np.diff(np.sort(codes)))) + bool(len(codes))


def make_even_indices(count: int, max_count: int) -> Indices:
    """Return min(`count`, `max_count`) evenly spaced indices from 0 to `count` - 1."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)


class Points(Record):
    """The coordinates of a curve or scatter plot. Row-level data must pass through `from_rows`, which perturbs them."""

    x: Array
    y: Array
    blurred: bool = False

    @classmethod
    def from_rows(
        cls, x: Floats, y: Floats, sample_indices: Indices | None = None, max_points: int = 1500
    ) -> Points:
        """Return scatter points for the complete (`x`, `y`) pairs, perturbed for disclosure control.

        At most `max_points` are taken, evenly spaced in the order of `x`, plus those with the most extreme `y`.
        All but those are from `sample_indices`, in which rows may repeat; by default, from all rows.
        """
        is_complete = ~(np.isnan(x) | np.isnan(y))
        complete_indices = np.flatnonzero(is_complete)
        row_indices = (
            complete_indices if sample_indices is None else sample_indices[is_complete[sample_indices]]
        )
        row_indices = row_indices[make_even_indices(len(row_indices), MAX_SORTED_ROWS)]
        is_omitted = np.bincount(row_indices, minlength=len(x))[complete_indices] == 0
        if is_omitted.any():
            is_extreme = np.zeros(len(complete_indices), bool)
            for values, extreme_count in (
                (x[complete_indices], 1),
                (y[complete_indices], EXTREME_POINT_COUNT),
            ):
                rank = min(extreme_count, len(values) - 1)
                low, high = np.partition(values, [rank, -rank - 1])[[rank, -rank - 1]]
                is_extreme |= (values < low) | (values > high)
            row_indices = np.sort(np.r_[row_indices, complete_indices[is_extreme & is_omitted]])
        order = row_indices[np.argsort(x[row_indices], kind="stable")]
        # Subsampling alone would drop the outliers, which a diagnostic plot must show.
        y_order = np.argsort(y[order], kind="stable")
        plotted_ranks = np.r_[
            make_even_indices(len(order), max_points),
            y_order[:EXTREME_POINT_COUNT],
            y_order[-EXTREME_POINT_COUNT:],
        ]
        plotted_indices = order[np.unique(plotted_ranks)]
        x, y = (
            resample_within_cells(x[plotted_indices], y[plotted_indices])
            if len(plotted_indices)
            else (x[plotted_indices], y[plotted_indices])
        )
        return cls(x=round_for_plot(x), y=round_for_plot(y), blurred=True)
