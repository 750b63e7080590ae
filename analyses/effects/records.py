"""The `effect` key of results.json."""

from typing import Literal

from pydantic import Field

from fitbrief.analyses.core.records import Array, Estimate, Real, Record, Result

# By name: mean_difference, odds_ratio, risk_difference, risk_ratio, rate_ratio, rate_difference, hazard_ratio and
# rmst_difference. Odds and hazard ratios are conditional on the adjustment set; the others are standardised.
Measures = dict[str, Estimate]
CovarianceMethod = Literal["robust", "hc3", "clustered", "jackknife", "survey", "model", "mixed"]


class EffectContrast(Record):
    """One level, or one value of a continuous exposure, against the reference."""

    level: str
    reference: str
    crude: Measures
    adjusted: Measures  # empty without an adjustment set
    crude_p_value: Real  # Wald test of the regression coefficient
    adjusted_p_value: Real
    weighted: Measures = Field(default_factory=dict)  # adjusted, and weighted by the inverse propensity score
    e_value: Real = float("nan")
    e_value_limit: Real = float("nan")  # of the confidence limit nearer to no effect

    @property
    def primary(self) -> Measures:
        """The measures that page one reports."""
        return self.adjusted or self.crude


class RiskCurve(Record):
    """A group's cumulative incidence, sampled so that each step covers at least MIN_CELL_SIZE events."""

    times: Array
    risk: Array
    low: Array
    high: Array
    at_risk: list[int]  # at each of `EffectResult.time_ticks`


class ExposureGroup(Record):
    """The rows at one level of the exposure, or in one third of a continuous exposure's distribution."""

    level: str
    rows: int
    rows_eligible: int  # before rows with missing values were dropped
    rows_without_outcome: int
    events: int | None = None
    subjects: int | None = None  # if the rows are start-stop intervals
    denominator: Real = float("nan")  # total person-time or trials
    sd: Real = float("nan")
    crude: dict[str, Estimate] = Field(default_factory=dict)  # "mean", "risk", "rate" or "rmst"
    adjusted: dict[str, Estimate] = Field(default_factory=dict)
    grade_counts: list[int] = Field(default_factory=list)
    grade_proportions: list[Real] = Field(default_factory=list)
    curve: RiskCurve | None = None


class BaselineRow(Record):
    """One row of Table 1: a numeric column, or one `level` of a factor. `values` has an entry for each group."""

    column: str
    level: str = ""
    statistic: Literal["count", "mean", "median", "missing"]
    values: list[list[Real]]  # (count, proportion), (mean, SD) or (median, first quartile, third quartile)
    # A count is NaN if it or its complement is a small cell; the proportion is then rounded to 0 or 1.
    difference: Real = float("nan")  # the standardised difference from the reference that is largest in size
    weighted_difference: Real = float("nan")


class Overlap(Record):
    """The distribution of the propensity score: the probability of not being in the reference group."""

    densities: list[Array]  # for each group, the proportion of its rows in equal bins from 0 to 1
    extreme_proportion: Real  # of the rows that had almost no chance of being in one of the groups
    effective_rows: list[Real]  # Kish's effective size of each weighted group


class SubgroupEffect(Record):
    level: str
    rows: int
    estimates: list[Estimate]  # one for each contrast


class SubgroupAnalysis(Record):
    column: str
    effects: list[SubgroupEffect]  # empty if fewer than two subgroups could be analysed
    rows_omitted: int  # with a missing value, or in a subgroup that is too small
    p_value: Real  # Wald test of interaction
    holm_p_value: Real


class DoseResponse(Record):
    """The standardised outcome along a spline of the exposure; in a design without one, the ratio to the reference."""

    x: Array
    value: Array
    low: Array
    high: Array
    curvature_p_value: Real
    overall_p_value: Real
    knot_count: int


class GradeCut(Record):
    """The effect on being in `grade` or a higher one, from a logistic model of that cut alone."""

    grade: str
    measures: list[Measures]  # one for each contrast


class RowFlow(Record):
    read: int
    excluded: int  # by the study's rules
    without_outcome: int


class EffectResult(Result):
    column: str
    adjusted_for: list[str]
    randomised: bool
    is_continuous: bool
    measure: str  # the regression model's own measure
    contrasts: list[EffectContrast]
    groups: list[ExposureGroup]  # the reference first
    joint_p_value: Real  # of all contrasts together, in the primary model
    covariance: CovarianceMethod
    cluster_count: int
    separated: bool
    imputations: int
    rows_without_exposure: int
    flow: RowFlow
    uses_spline: bool  # for the contrast of a continuous exposure
    baseline: list[BaselineRow]
    overlap: Overlap | None = None
    subgroups: list[SubgroupAnalysis] = Field(default_factory=list)
    dose_response: DoseResponse | None = None
    grade_cuts: list[GradeCut] = Field(default_factory=list)
    headline_grade: str = ""  # the cut that the risks of an ordinal outcome refer to
    time_ticks: list[Real] = Field(default_factory=list)
    proportional_hazards_p_value: Real = float("nan")

    @property
    def comparison_key(self) -> tuple[str, ...]:
        """The settings that must be equal in two reports for their measures to be comparable."""
        first = self.contrasts[0]
        return self.column, first.reference, first.level * (len(self.contrasts) == 1), self.headline_grade

    def collect_metrics(self) -> Measures:
        """Return the primary measures by the names that checks and diffs use: MEASURE, or MEASURE:LEVEL."""
        return {
            f"{name}:{contrast.level}" if len(self.contrasts) > 1 else name: estimate
            for contrast in self.contrasts
            for name, estimate in contrast.primary.items()
        }
