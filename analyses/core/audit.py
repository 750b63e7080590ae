"""The audit record of how a file's rows and columns were used: the `data` key of results.json."""

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.records import Floats, Real, Record
from fitbrief.analyses.core.study_design import StudyDesign, SurveySummary
from fitbrief.analyses.core.weighted import compute_weighted_mean, compute_weighted_variance, select_weights
from fitbrief.data.table import Column, Conversion, Table

MAX_PROFILES = 1000


class File(Record):
    name: str
    sha256: str


class Excluded(Record):
    """The rows that one of the study's rules took out, with their range in its column if that is a number."""

    rows: int
    low: Real = np.nan
    high: Real = np.nan


class Agreement(Record):
    """Agreement between two repeated measurements of one quantity."""

    pairs: int
    largest: Real
    error: Real  # the standard deviation of one measurement

    @classmethod
    def from_measurements(cls, first: Floats, second: Floats) -> Agreement:
        """Return the count, largest absolute difference and within-subject standard deviation of the complete pairs."""
        differences = (first - second)[~np.isnan(first - second)]
        if not len(differences):
            return cls(pairs=0, largest=np.nan, error=np.nan)
        return cls(
            pairs=len(differences),
            largest=np.abs(differences).max(),
            error=np.sqrt(np.mean(differences**2) / 2),
        )


class Repeated(Record):
    training: Agreement
    holdout: Agreement


class Profile(Record):
    """Summary statistics of a column, stored for later drift detection."""

    missing: Real
    mean: Real = np.nan
    sd: Real = np.nan
    shares: dict[str, Real] = Field(default_factory=dict)
    is_integer: bool = False  # every observed value is a whole number
    below_limit: float | None = None  # the highest x of the cells written "<x"
    above_limit: float | None = None  # the lowest x of the cells written ">x"

    @classmethod
    def from_values(
        cls, x: Floats, levels: tuple[str, ...] = (), sample_weight: Floats | None = None
    ) -> Profile:
        """Summarise `x`: the missing fraction, and level proportions if `x` indexes `levels`, otherwise mean and SD."""
        observed_values, weights = x[~np.isnan(x)], select_weights(sample_weight, ~np.isnan(x))
        missing = 1 - compute_weighted_mean(~np.isnan(x), sample_weight)
        if not levels:
            return (
                cls(
                    missing=missing,
                    mean=compute_weighted_mean(observed_values, weights),
                    sd=compute_weighted_variance(observed_values, weights) ** 0.5,
                    is_integer=not (observed_values % 1).any(),
                )
                if len(observed_values)
                else cls(missing=missing)
            )
        counts = np.bincount(observed_values.astype(np.intp), weights)
        return cls(
            missing=missing,
            shares={levels[k]: counts[k] / counts.sum() for k in np.flatnonzero(counts)},
        )


def make_profiles(table: Table, sample_weight: Floats | None = None) -> dict[str, Profile]:
    """Return the profiles of the first MAX_PROFILES columns of `table`, by name."""
    return {
        column.name: _make_profile(table, column, sample_weight) for column in table.columns[:MAX_PROFILES]
    }


def _make_profile(table: Table, column: Column, sample_weight: Floats | None) -> Profile:
    """Return the profile of `column`, with the innermost detection limits that FEWEST cells reach."""
    values = table[column.name]
    profile = Profile.from_values(values, column.levels, sample_weight)
    if (sides := table.limits.get(column.name)) is None:
        return profile
    below, above = (np.sort(values[(sides == side) & ~np.isnan(values)]).tolist() for side in (-1, 1))
    return profile.model_copy(
        update={
            "below_limit": below[-MIN_CELL_SIZE] if len(below) >= MIN_CELL_SIZE else None,
            "above_limit": above[MIN_CELL_SIZE - 1] if len(above) >= MIN_CELL_SIZE else None,
        }
    )


class Audit(Record):
    rows_read: int
    rows_used: int  # the training and the hold-out rows
    predictors: list[str]
    excluded_columns: dict[str, str]
    files: dict[str, File]
    sheet: str
    conversions: list[Conversion]
    labels: dict[str, str]  # from the file's metadata
    units: dict[str, str]
    outcome: str
    events: tuple[str, ...]
    non_events: tuple[str, ...]
    target: Target = Target()
    design: StudyDesign = StudyDesign()  # empty in reports from before 0.4
    exclusions: list[Excluded]
    rows_without_outcome: int
    rows_later_visits: int = 0  # left out, because they repeat a subject's time and status
    rows_incomplete: int  # and so dropped
    rows_training: int
    rows_holdout: int
    rows_external: int
    rows_external_dropped: int
    imputes: bool
    cells_imputed: int
    group: str | None
    group_found: bool  # detected automatically, not named by the study
    rows_copied: int = 0  # training rows that repeat another's predictors, or nearly, and are grouped with it
    forwards: bool = False  # the rows are a series, validated forwards in time
    subject_count: int | None = None  # the groups among the training rows, or among those of a validation
    event_count: int | None = None  # in the same rows
    possible_time: str = ""  # a predictor of two classes that may instead be their follow-up time
    placeholders: int
    survey: SurveySummary | None = None
    carried: list[str] = Field(default_factory=list)  # columns copied down from each subject's first row
    pooled: list[str] = Field(default_factory=list)  # factors that had levels of one or two people
    repeats: list[Repeated]
    profiles: dict[str, Profile]
