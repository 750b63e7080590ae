"""Records of the differences between two reports, and of the results of a study's checks."""

import datetime
from typing import Literal

from pydantic import Field

from fitbrief.analyses.core.audit import File
from fitbrief.analyses.core.records import Estimate, Real, Record

Direction = Literal["better", "worse", "same", "higher", "lower"]  # the last two are for measures of effect


class ColumnDrift(Record):
    """A change in a column's mean, in a level's proportion, or in its proportion missing."""

    column: str
    what: Literal["mean", "level", "missing"]
    level: str = ""
    old: Real
    new: Real
    size: Real = 0  # a standardised difference, by which drifts are ranked


class MetricChange(Record):
    """A metric's estimates in the two reports."""

    metric: str
    old: Estimate
    new: Estimate
    direction: Direction
    beyond_uncertainty: bool

    @property
    def deterioration(self) -> float:
        """The absolute change, which is negated if the metric improved."""
        return abs(self.new.value - self.old.value) * (-1 if self.direction == "better" else 1)


class PredictionShift(Record):
    """The absolute differences between two models' predictions for the same subjects."""

    rows: int
    made_up: bool
    of: Literal["amount", "chance", "levels"]
    direction: Literal["rose", "fell", "moved"]  # "rose" or "fell" only if at least 95% did
    mean: Real
    high: Real  # the 95th percentile
    relative: Real  # `mean` divided by the mean absolute earlier prediction
    positive: bool  # all earlier predictions were positive, so `relative` is meaningful


class BaselineReport(Record):
    """The identity of the earlier report in a comparison."""

    title: str
    date: datetime.date | None
    file: File
    version: str
    formula: str  # a digest


class ReportChanges(Record):
    comparable: bool  # the outcome, the event and the kind are the same
    same_data: bool
    rows: tuple[int, int]
    settings: list[str]
    versions: list[str]
    columns_added: list[str]
    columns_removed: list[str]
    drifted: list[ColumnDrift]
    recommended: tuple[str, str]
    terms_added: list[str]
    terms_removed: list[str]
    metrics: list[MetricChange]
    new_cautions: list[str]
    resolved_cautions: list[str]
    setting_values: dict[str, tuple[str, str]] = Field(default_factory=dict)  # "" where one is not set
    earlier: BaselineReport | None = None
    shift: PredictionShift | None = None
    # what changed in it
    points_score: Literal["added", "removed", "same", "risks", "conditions"] | None = None


class CheckResult(Record):
    check: Literal["floor", "ceiling", "max_drop", "shift", "forbid"]
    subject: str  # a metric, or a finding's code
    limit: Real = 0
    value: Real = 0
    passed: bool | None  # None where there is no baseline to compare with
