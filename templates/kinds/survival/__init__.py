"""The wording and tables of a time-to-event outcome."""

import re
from collections.abc import Mapping

from fitbrief.data.boolean_labels import find_affirmative_level
from fitbrief.templates.cohort_tables import MAX_TABULATED_LEVELS
from fitbrief.templates.kinds import KindWording
from fitbrief.templates.numbers import DASH, format_fixed, format_percent, format_significant, is_finite
from fitbrief.templates.text_tables import TextTable
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.kinds.survival.section import FollowUp
lazy from fitbrief.analyses.model.formula import Formula
lazy from fitbrief.analyses.validation.evaluation import Subgroup

UNITS_PER_YEAR = {"days": 365.25, "weeks": 52, "months": 12, "years": 1}
YEAR_TOLERANCE = 0.004  # in years, so that 1,825 days count as five years
EVENT_NAME_PATTERNS = {  # event noun: pattern of the level or column name that implies it
    "death": "death|dead|died|deceased",
    "relapse": "relapsed?",
    "recurrence": "recur(?:red|rence)?",
    "progression": "progress(?:ed|ion)",
    "failure": "fail(?:ed|ure)?",
}
ALPHABETIC_NAME_PATTERN = r"[^\W\d_](?:[^\W\d_]| ){2,30}"
GENERIC_NAME_PATTERN = "event|status|outcome|cens|observed|^yes$|^true$|^false$"
SOURCE_SUFFIXES = {"cross_validation": "", "holdout": ", held out", "external": ", external"}
RISK_GROUP_NAMES = {
    2: ("Lower risk", "Higher risk"),
    3: ("Low risk", "Middle risk", "High risk"),
    4: ("Lowest risk", "Lower risk", "Higher risk", "Highest risk"),
}


class Wording(KindWording):
    loss, method, prediction = "Brier score", "Cox regression", "risk"
    loss_metric = "brier"
    lead_metric, skill_metric = ("c_index", "a", "C-index"), "c_index"
    reported_metrics = ("c_index", "uno_c", "auc", "brier", "observed_expected", "calibration_slope")
    subgroup_metrics = (
        "observed_expected",
        "c_index",
        "observed",
        "predicted",
    )  # the first is the one tested
    higher_is_better = True
    interval, fit = "confidence interval", "the partial likelihood"
    separation_remedy, constant_phrase, bic_sample_unit = (
        "a weak ridge penalty",
        "a baseline hazard",
        "events",
    )
    validation_sections = ("performance", "follow_up", "stability", "diagnostics")
    subgroup_interval_count = 2

    null_concordance, max_tabulated_levels = 0.5, MAX_TABULATED_LEVELS

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        auc = f"AUC at {self.horizon}"
        return {
            "c_index": MetricFormat("C-index", phrase="C-index"),
            "uno_c": MetricFormat("Uno’s C", phrase="C-index by Uno’s method"),
            "auc": MetricFormat(auc, short_name="AUC", phrase=auc),
            "brier": MetricFormat("Brier score", short_name="Brier", phrase="Brier score"),
            "scaled_brier": MetricFormat("Scaled Brier score", "share", phrase="scaled Brier score"),
            "observed_expected": MetricFormat(
                "Observed / expected", "plain", "O/E", "ratio of observed to expected risk"
            ),
            "calibration_slope": MetricFormat("Calibration slope", short_name="Slope"),
            "observed": MetricFormat("Observed", "share", phrase="observed risk"),
            "predicted": MetricFormat("Predicted", "share", phrase="predicted risk"),
        }

    def count_effective_rows(self, metric: str, group: Subgroup) -> int:
        return group.events or 0

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        names = ("c_index", "auc", "observed_expected", "calibration_slope")[
            : 4 if self.view.has_signal else 3
        ]
        return {name: metrics[name] for name in names if is_finite(metrics[name].value)}

    @property
    def event(self) -> str:
        """The noun phrase for the event, used in sentences instead of "status = 1". The first page states the level."""
        view, level = self.view, "|".join(self.view.events).casefold()
        is_affirmative = (
            len(view.non_events) == 1 and find_affirmative_level([level, *view.non_events]) == level
        )
        is_indicator = is_affirmative or (level in ("1", "yes", "true") and len(view.non_events) < 2)
        event_text = view.outcome if is_indicator else "|".join(view.events)
        names = (
            name
            for name, pattern in EVENT_NAME_PATTERNS.items()
            if re.fullmatch(pattern, event_text.casefold())
        )
        # Any other name is quoted, as it may not be a noun. If the levels are codes, the column name is
        # probably one too.
        is_descriptive = (
            re.fullmatch(ALPHABETIC_NAME_PATTERN, event_text)
            and level[:1].isalpha()
            and not re.search(GENERIC_NAME_PATTERN, event_text.casefold())
        )
        return view.study.text.event or next(names, f"“{event_text}”" if is_descriptive else "the event")

    @property
    def subject(self) -> str:
        """The noun for whoever has a risk: not the default "row" if a subject has several."""
        return "subject" if self.view.target.subject and self.view.subject == "row" else self.view.subject

    @property
    def subjects(self) -> str:
        return self.view.subjects if self.subject == self.view.subject else "subjects"

    @property
    def title(self) -> str:
        return f"Predicting the risk of {self.event} by {self.horizon}"

    @property
    def predicted(self) -> tuple[str, str]:
        return f"Risk of {self.event} by {self.horizon}", ""

    @property
    def result(self) -> str:
        return f"the risk by {self.horizon}"

    @property
    def display_time_unit(self) -> tuple[float, str]:
        """(scale, name) of the unit that times are displayed in, where scale is its length in the time
        column's units.
        """
        target = self.view.target
        units_per_year = UNITS_PER_YEAR.get(target.time_unit, 0)
        years = round(target.horizon / units_per_year) if units_per_year else 0
        if target.start or not years or abs(target.horizon / units_per_year - years) > YEAR_TOLERANCE:
            return 1, target.time_unit or self.view.get_unit(target.time)
        return (target.horizon / years, "years") if years > 1 else (target.horizon / 12, "months")

    def format_duration(self, time: float, digits: int = 2) -> str:
        """Format `time`, given in the time column's units, in the display unit to `digits` significant digits."""
        scale, unit = self.display_time_unit
        number = format_significant(time / scale, digits)
        if not unit:
            return f"{number}\N{NO-BREAK SPACE}unit{'s' * (number != '1')} of {self.view.label(self.view.target.time)}"
        return f"{number}\N{NO-BREAK SPACE}{unit[:-1] if number == '1' and unit in UNITS_PER_YEAR else unit}"

    @property
    def horizon(self) -> str:
        """The prediction horizon as text, with its unit."""
        return self.format_time(self.view.target.horizon)

    def format_time(self, time: float) -> str:
        """Format a point on the time scale. Under delayed entry, one without a unit is named by its column."""
        if self.view.target.start and not self.display_time_unit[1]:
            return f"{self.view.label(self.view.target.time)}\N{NO-BREAK SPACE}{format_significant(time, 5)}"
        scale = self.display_time_unit[0]
        if scale != 1 and (count := round(time / scale)) and abs(time / scale - count) <= YEAR_TOLERANCE:
            time = count * scale  # 365 days are 1 year, and not 0.999
        return self.format_duration(time, 5 if time == self.view.target.horizon else 3)

    def get_time_number(self, fraction: float) -> float:
        """Return, in the display unit, the time at `fraction` of the way from the start to the horizon."""
        target = self.view.target
        return (target.start + fraction * (target.horizon - target.start)) / self.display_time_unit[0]

    @property
    def time_axis_label(self) -> str:
        unit = self.display_time_unit[1]
        if self.view.target.start:  # an age or a calendar time, and no duration
            label = self.view.label(self.view.target.time)
            return f"{label} ({unit})" if unit else label
        return f"Follow-up ({unit})" if unit else self.view.label(self.view.target.time)

    def format_risk(self, estimate: Estimate) -> str:
        """Format the risk `estimate` as a percentage with its interval; a dash if it is undefined."""
        if not is_finite(estimate.value):
            return DASH
        value, low, high = (
            self.format_proportion(x, estimate.value) for x in (estimate.value, estimate.low, estimate.high)
        )
        return f"{value} ({low} to {high})"

    def format_proportion(self, value: float, reference_value: float | None = None) -> str:
        """Format `value` as a percentage, with one decimal if `reference_value`, by default `value`, is below 9.5%."""
        return format_percent(value, int((value if reference_value is None else reference_value) < 0.095))

    def get_risk_group_names(self, section: FollowUp) -> tuple[str, ...]:
        """Return the names of the risk groups from lowest to highest; () unless there are two to four."""
        return RISK_GROUP_NAMES.get(len(section.groups), ())

    def make_risk_group_table(self, section: FollowUp) -> TextTable:
        """Return the rows, events, mean predicted risk and observed risk of each risk group and overall."""
        named_groups = [
            *zip(self.get_risk_group_names(section), section.groups, strict=False),
            ("All", section.overall),
        ]
        return [
            "Group",
            "Subjects" if section.subjects else "Rows",
            "Events",
            "Mean predicted",
            "Observed",
        ], [
            [
                name,
                *map(format_fixed, (group.rows, group.events)),
                self.format_proportion(group.predicted),
                self.format_risk(group.observed),
            ]
            for name, group in named_groups
        ]

    def make_baseline_hazard_table(self, formula: Formula) -> TextTable:
        """Return each cause's cumulative baseline hazard at each tenth of the horizon, as a fraction of its
        value at the horizon.
        """
        step_count = len(formula.timing[0]) - 1
        indices = range(step_count // 10, step_count + 1, step_count // 10)
        rows = list(zip(("Share of H", "Share of G"), formula.timing, strict=False))
        if formula.strata:
            rows = [
                (b.level, b.timing[0]) for b in formula.baselines if b.horizon == self.view.target.horizon
            ]
        return [
            self.time_axis_label,
            *(format_significant(self.get_time_number(k / step_count)) for k in indices),
        ], [[name, *(format_fixed(fractions[k], 3) for k in indices)] for name, fractions in rows]

    def make_horizon_table(self, section: FollowUp) -> TextTable:
        """Return the observed risk and the scores at each horizon, on each set of test rows."""
        names = ("auc", "observed_expected", "calibration_slope")
        return ["Horizon", "Observed", "AUC", "O/E", "Slope"], [
            [
                self.format_time(scores.horizon) + SOURCE_SUFFIXES[scores.source],
                self.format_risk(scores.metrics["observed"]),
                *(self.view.format_with_interval(name, scores.metrics[name]) for name in names),
            ]
            for scores in section.horizons
        ]
