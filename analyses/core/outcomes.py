"""Outcomes with several fields per row.

Generic code holds an outcome as a float matrix `y`, which it only indexes by row. A kind reads the fields by name
through these classes, which alone know the column order.
"""

from copy import replace
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.records import Floats, Indices

NO_ENTRY = -1e30  # precedes every follow-up time, and is finite so that it does not count as missing


@dataclass(frozen=True)
class CountOutcome:
    """Each row's `count`, and its `exposure`, which is 1 if the study has none."""

    count: Floats
    exposure: Floats

    @classmethod
    def from_array(cls, y: Floats) -> Self:
        """Unpack `y`, a rows x 2 array of count and exposure."""
        return cls(*y.T)

    def to_array(self) -> Floats:
        """Return a rows x 2 array of count and exposure."""
        return np.column_stack([self.count, self.exposure])

    def __getitem__(self, row_indices: np.ndarray) -> Self:
        return self.from_array(self.to_array()[row_indices])

    @property
    def rate(self) -> Floats:
        return self.count / self.exposure


class ProportionOutcome(NamedTuple):
    """Each row's number of `events` out of its `trials`."""

    events: Floats
    trials: Floats

    @classmethod
    def from_array(cls, y: Floats) -> Self:
        """Unpack `y`, a rows x 2 array of events and trials."""
        return cls(*y.T)

    def to_array(self) -> Floats:
        """Return a rows x 2 array of events and trials."""
        return np.column_stack(self)

    @property
    def proportion(self) -> Floats:
        return self.events / self.trials


class MatchedOutcome(NamedTuple):
    """Cases and controls in matched sets."""

    is_case: Floats  # 0 or 1
    matched_set: Floats  # the set's value in its column
    row_index: Floats  # tells a resampled copy of a set from a larger set

    @classmethod
    def from_array(cls, y: Floats) -> Self:
        """Unpack `y`, a rows x 3 array of the fields in order."""
        return cls(*y.T)

    def to_array(self) -> Floats:
        """Return a rows x 3 array of the fields in order."""
        return np.column_stack(self)


@dataclass(frozen=True)
class SurvivalOutcome:
    """Counting-process data: each row is at risk in (`entry`, `stop`], and ends with `status`.

    `status` is 0 for censoring, 1 for the event and 2 for a competing event. A subject may have several rows.
    Its first row then holds the time and status of its first event, or of its last contact.
    """

    stop: Floats
    status: Floats
    entry: Floats
    stratum: Floats  # index of the baseline hazard
    subject_stop: Floats
    subject_status: Floats
    is_first_row: Floats  # 0 or 1
    subject: Floats  # index of the row's subject, if subjects have several rows; otherwise 0
    sample_weight: Floats | None = None  # not a column of `y`

    @classmethod
    def from_fields(
        cls,
        stop: ArrayLike,
        status: ArrayLike,
        entry: ArrayLike = NO_ENTRY,
        stratum: ArrayLike = 0,
        *,
        sample_weight: Floats | None = None,
    ) -> Self:
        """Return the outcome of rows that are each a subject. Scalars are broadcast."""
        stop, status, entry, stratum = (
            np.broadcast_to(np.asarray(field, float), np.shape(stop))
            for field in (stop, status, entry, stratum)
        )
        return cls(
            stop, status, entry, stratum, stop, status, np.ones(len(stop)), np.zeros(len(stop)), sample_weight
        )

    @classmethod
    def from_array(cls, y: Floats, sample_weight: Floats | None = None) -> Self:
        """Return the outcome that `to_array` encoded. `y` may also have only the columns of `from_fields`."""
        make_outcome = cls if y.shape[1] > 4 else cls.from_fields
        return make_outcome(*y.T, sample_weight=sample_weight)  # type: ignore[misc]

    def to_array(self) -> Floats:
        """Return a rows x 8 array of the fields in order, without `sample_weight`."""
        subject_fields = self.subject_stop, self.subject_status, self.is_first_row, self.subject
        return np.column_stack([self.stop, self.status, self.entry, self.stratum, *subject_fields])

    def __len__(self) -> int:
        return len(self.stop)

    def __getitem__(self, row_indices: np.ndarray) -> Self:
        weights = None if self.sample_weight is None else self.sample_weight[row_indices]
        return self.from_array(self.to_array()[row_indices], weights)

    @property
    def is_event(self) -> Floats:
        """1.0 for each row that ends in the event of interest; 0.0 for censoring or a competing event."""
        return np.asarray(self.status == 1, float)

    @property
    def is_left_truncated(self) -> bool:
        """Whether any row enters after another has left, so that the risk sets are not nested."""
        return bool(self.entry.max(initial=-np.inf) >= self.stop.min(initial=np.inf))

    @property
    def first_row_indices(self) -> Indices:
        return np.flatnonzero(self.is_first_row)

    def to_subjects(self) -> SurvivalOutcome:
        """Return one row per subject, aligned with `first_row_indices`: from its entry to its first event."""
        if self.is_first_row.all():
            return replace(self, stop=self.subject_stop, status=self.subject_status)
        return self[self.first_row_indices].to_subjects()

    def select_cause(self, cause: int) -> SurvivalOutcome:
        """Return the cause-specific outcome, in which status `cause` is the event and others are censored."""
        return replace(
            self, status=1.0 * (self.status == cause), subject_status=1.0 * (self.subject_status == cause)
        )

    def censor_at(self, time: float) -> SurvivalOutcome:
        """Return the outcome without the events after `time`."""
        return replace(
            self,
            status=self.status * (self.stop <= time),
            subject_status=self.subject_status * (self.subject_stop <= time),
        )
