"""The base class for reading, validating and summarising an outcome: the first of a kind's three components."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fitbrief.analyses.core.options import Settings, Target
from fitbrief.analyses.core.records import Finding, Floats, Indices
from fitbrief.analyses.core.study import Study
from fitbrief.data.table import Table

LeakCode = Literal[
    "copy",
    "transform",
    "rate",
    "grouping",
    "filled_for_one_class",
    "zero_for_one_class",
    "determines_class",
    "cut",
    "close",
]
# A valid predictor, such as a baseline value, can correlate with the outcome as strongly as a repeat
# measurement.
AMBIGUOUS_LEAK: LeakCode = "close"
MIN_ROWS_PER_LEVEL = 5  # with fewer, levels can determine any outcome by chance
LEAKAGE_ALPHA = 1e-4


@dataclass(frozen=True)
class OutcomeCoding:
    """The mapping from a table's outcome column to `y`, as learned on the training rows."""

    events: tuple[str, ...] = ()
    non_events: tuple[str, ...] = ()
    target: Target = field(default_factory=Target, kw_only=True)
    findings: tuple[Finding, ...] = field(default=(), kw_only=True)
    merged_levels: frozendict[str, str] = field(default=frozendict(), kw_only=True)  # rare grade to neighbour

    def encode(self, table: Table, name: str) -> Floats:
        """Return the outcome in column `name` with shape (row_count,) or (row_count, k); NaN where it is missing."""
        return table[name].copy()


def is_observed(y: Floats) -> np.ndarray:
    """Return a Boolean mask of the rows of `y` (one- or two-dimensional) that contain no NaN."""
    return np.asarray(~np.isnan(y.reshape(len(y), -1)).any(axis=1))


@dataclass(frozen=True)
class Encoder(ABC):
    """Reads an outcome into `y`, and describes `y` without any model. Rows count once, or by their `frequencies`."""

    settings: Settings

    @staticmethod
    @abstractmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        """Return whether this kind should be inferred from the study's outcome in `row_indices`."""

    @abstractmethod
    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        """Return how the study's outcome is coded as numbers, determined from `row_indices` of `table`."""

    def check_outcome(self, y: Floats, name: str) -> None:  # noqa: B027
        """Raise InputError if the outcome `y`, from column `name`, cannot be modelled or scored."""

    def get_fold_strata(self, y: Floats) -> Floats | None:
        """Return each row's class for stratifying folds, or None if folds are not stratified."""
        return None

    def count_minority_class(self, y: Floats, frequencies: Floats | None = None) -> tuple[int, str] | None:
        """Return the row count of the rarest outcome class and a phrase for those rows, or None if there are
        no classes.
        """
        return None

    def can_fit(self, y: Floats) -> bool:
        """Return whether a model can be fitted to `y`: by default, unless it has only one stratum."""
        strata = self.get_fold_strata(y)
        return strata is None or bool(strata.min() < strata.max())

    def count_events(self, y: Floats, frequencies: Floats | None = None) -> int | None:
        """Return the number of events in `y`, or None if this kind has no events."""
        return None

    def to_scalar_outcome(self, y: Floats) -> Floats:
        """Return the outcome as one value per row, for descriptive statistics."""
        return y

    def compute_null_residuals(self, y: Floats, frequencies: Floats | None = None) -> Floats:
        """Return the null model's score residuals, up to a constant, with shape (1 or class_count, row_count)."""
        return self.to_scalar_outcome(y)[None]

    def compute_null_information(self, y: Floats) -> Floats:
        """Return each row's Fisher information under the null model, up to a constant, if an exposure scales it."""
        return np.ones(len(y))

    def make_score_design(self, X: Floats, y: Floats) -> Floats:
        """Return `X` centred and scaled so that its product with the null residuals is the efficient score."""
        information = self.compute_null_information(y)
        if not np.ptp(information):
            return X
        X = X - X[0]  # so that a constant column stays exactly 0
        centred = X - information @ X / information.sum()
        return np.asarray(centred * np.sqrt(information)[:, None])

    def make_imputation_covariates(self, y: Floats) -> Floats:
        """Return the outcome's terms for a linear imputation model, with shape (k, row_count). They may be
        collinear.

        For a survival outcome they span the event indicator and the cumulative hazard (White and Royston, 2009).
        """
        return np.vstack([self.to_scalar_outcome(y), self.compute_null_residuals(y)])

    @abstractmethod
    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        """Return how column `x` (categorical if `is_label`) reveals the outcome `y`, or None if it does not."""
