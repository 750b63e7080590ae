"""Builders of the tables of external validation, prespecified models and centres: `validation(v)` in the templates."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fitbrief.templates.cohort_tables import FILE_ROLE_LABELS
from fitbrief.templates.numbers import (
    DASH,
    choose_decimals,
    format_exact_percent,
    format_fixed,
    format_p_value,
    format_percent,
    format_significant,
    format_with_common_decimals,
    is_finite,
)
from fitbrief.templates.text_tables import TextTable, drop_columns, format_coefficients
lazy from fitbrief.analyses.core.audit import Profile
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.model.formula import Formula
lazy from fitbrief.analyses.sections import centres, given, prespecified
lazy from fitbrief.analyses.validation.external_validation import CohortComparison, ColumnShift
lazy from fitbrief.analyses.validation.paired_comparison import PairedComparison
lazy from fitbrief.templates.results import Results
lazy from fitbrief.templates.view import View

Scores = Mapping[str, "Estimate"]
CALIBRATION_METRICS = ("calibration_slope", "observed_expected", "calibration_in_the_large")
TERM_TEST_LABELS = {"curvature": "its curvature", "interaction": "its interactions"}
GLOBAL_TEST_LABELS = {
    "all": "The whole model",
    "curvature": "all curvature",
    "interaction": "all interactions",
}
# Keyed by the recalibrated formula's link, because a column of predictions has no link.
RECALIBRATION_TERM_TEXTS = {
    "logit": "Its term is the log odds of the old risk.",
    "hazard": "Its term is ln(−ln(1 − the old risk)).",
    "log": "Its term is the logarithm of the old prediction, over any exposure.",
}
INVERSE_LINK_TEXTS = {
    "logit": "The risk is 1 / (1 + exp(−sum)).",
    "hazard": "The risk is 1 − exp(−exp(sum)).",
    "log": "The prediction is exp(sum), times any exposure.",
    "cutpoints": "The log odds of a higher grade are the sum less the cutpoint.",
}
INDENT = "\N{EM SPACE}"
MAX_KEY_METRICS = 4
STANDARDISED_DIFFERENCE_THRESHOLD = 0.25  # standard deviations
COEFFICIENT_DIGITS = 4


def format_bounds(estimate: Estimate, scale: float = 1) -> list[str]:
    """Return the value, low and high of `estimate`, times `scale`, to the digits that the interval supports."""
    value, low, high = (scale * x for x in (estimate.value, estimate.low, estimate.high))
    decimals = min(max(choose_decimals((high - low) / 2, 2), 1), 4)
    return [format_fixed(x, decimals) for x in (value, low, high)]


def format_scaled_estimate(estimate: Estimate, scale: float = 1) -> str:
    """Format `estimate`, times `scale`, as "value (low to high)"."""
    return "{} ({} to {})".format(*format_bounds(estimate, scale))


def format_centre_name(centre: centres.CentreMetrics) -> str:
    """Return the name of `centre`, or "Period N" for an unnamed time period."""
    return centre.name or f"Period {centre.block_number}"


@dataclass(frozen=True)
class ValidationTableBuilder:
    view: View

    max_printed_coefficients = 45
    format_scaled_estimate, format_bounds = staticmethod(format_scaled_estimate), staticmethod(format_bounds)

    def _format_cell(self, metric: str, scores: Scores) -> str:
        is_defined = metric in scores and is_finite(scores[metric].value)
        return self.view.format_with_interval(metric, scores[metric]) if is_defined else DASH

    def select_key_metrics(self, scores: Scores) -> dict[str, Estimate]:
        """Return up to `MAX_KEY_METRICS` finite estimates from `scores`, for the first page of an external
        model's report.
        """
        reported_metrics = self.view.reported_metrics
        names = dict.fromkeys(
            [reported_metrics[0], *CALIBRATION_METRICS[:2], *reported_metrics[1:], CALIBRATION_METRICS[2]]
        )
        defined_names = [name for name in names if name in scores and is_finite(scores[name].value)]
        return {name: scores[name] for name in defined_names[:MAX_KEY_METRICS]}

    def make_metric_table(self, columns: Iterable[tuple[str, Scores]]) -> TextTable:
        """Return a row per metric, and a column for each (heading, scores) in `columns` whose scores are not empty."""
        columns = [(name, scores) for name, scores in columns if scores]
        names = dict.fromkeys([*self.view.reported_metrics, *CALIBRATION_METRICS, "coverage"])
        rows = [
            [
                self.view.get_metric_name(name),
                *(self._format_cell(name, column_scores) for _, column_scores in columns),
            ]
            for name in names
        ]
        return ["Measure", *(name for name, _ in columns)], [row for row in rows if set(row[1:]) != {DASH}]

    def make_external_model_table(self, section: given.Validation) -> TextTable:
        """Return the key metrics of each external model."""
        scores = {name: entry.metrics for name, entry in section.curves.items()}
        names = list(
            dict.fromkeys(name for entry in scores.values() for name in self.select_key_metrics(entry))
        )[:MAX_KEY_METRICS]
        rows = [
            [self.get_external_model_name(model), *(self._format_cell(name, entry) for name in names)]
            for model, entry in scores.items()
        ]
        return ["Model", *map(self.view.get_metric_short_name, names)], rows

    def get_external_model_name(self, model: str) -> str:
        """Return the display name of the external `model`: stored, published, or the label of its column."""
        if self.view.models[model].formula:
            return "Stored model"
        return (
            "Published model"
            if model == "published" and self.view.study.given.coefficients
            else self.view.label(model)
        )

    def get_external_model_phrase(self, model: str) -> str:
        """Return the name of the external `model` as it appears inside a sentence."""
        name = self.get_external_model_name(model)
        return name if name == self.view.label(model) else f"the {name.lower()}"

    def make_cohort_table(self, cohorts: CohortComparison, validation_header: str) -> TextTable:
        """Return each predictor's distribution in the development and validation cohorts, with the
        standardised difference.
        """

        def make_row(comparison: ColumnShift) -> list[str]:
            def format_profile(profile: Profile) -> str:
                if comparison.level is not None:
                    return format_percent(profile.shares[comparison.level])
                reference_values = [comparison.before.mean + k * comparison.before.sd for k in (-1, 0, 1)]
                return "{} ({})".format(
                    *format_with_common_decimals([profile.mean, profile.sd], reference_values)
                )

            name = (
                self.view.format_axis_label(comparison.column)
                if comparison.level is None
                else f"{self.view.label(comparison.column)}: {comparison.level}"
            )
            missing_text = (
                f"{format_percent(comparison.before.missing)}, {format_percent(comparison.after.missing)}"
            )
            return [
                name,
                format_profile(comparison.before),
                format_profile(comparison.after),
                format_fixed(comparison.difference, 2),
                missing_text,
                format_fixed(comparison.outside),
            ]

        header = ["Predictor", "Development", validation_header, "Difference", "Missing", "Out of range"]
        is_complete = not any(
            comparison.before.missing or comparison.after.missing for comparison in cohorts.sides
        )
        return drop_columns({"Missing": is_complete}, header, list(map(make_row, cohorts.sides)))

    def find_shifted_columns(self, cohorts: CohortComparison) -> list[str]:
        """Return the columns whose standardised difference between the cohorts exceeds
        `STANDARDISED_DIFFERENCE_THRESHOLD`.
        """
        return [
            comparison.column
            for comparison in cohorts.sides
            if abs(comparison.difference) > STANDARDISED_DIFFERENCE_THRESHOLD
        ]

    def describe_recalibration_term(self, formula: Formula) -> str:
        """Return the sentence that defines the term of the recalibration `formula`; "" if its link needs none."""
        return RECALIBRATION_TERM_TEXTS.get(formula.link, "")

    def describe_inverse_link(self, formula: Formula) -> str:
        """Return the sentence that converts the linear predictor of `formula` to a prediction; "" if there is none."""
        if formula.link == "power" and formula.power != 1:
            return (
                f"The sum is the outcome to the power {formula.power:g}."
                if formula.power
                else "The prediction is exp(sum)."
            )
        return "" if formula.others else INVERSE_LINK_TEXTS.get(formula.link, "")

    def describe_prediction_type(self, formula: Formula) -> str:
        """Return the noun phrase for what `formula` converts a score to: grade probabilities or a risk."""
        return "the chances of the grades" if formula.cutpoints else "a risk"

    def make_coefficient_table(self, formula: Formula, levels: tuple[str, ...]) -> TextTable:
        """Return the coefficients and cutpoints of `formula`, with a column per linear predictor. `levels`
        are the outcome's.
        """
        formula = formula.without_exposure
        names = ["Intercept", *(self.view.format_feature(feature, formula) for feature in formula.features)]
        coefficient_headers = (
            ["Coefficient", "Competing events"]
            if formula.others and not levels
            else [*levels[1:]] * bool(formula.others)
        )
        columns = [
            format_coefficients(formula.select_linear_predictor(k), COEFFICIENT_DIGITS)
            for k in range(len(formula.intercepts))
        ]
        rows = [list(row) for row in zip(names, *columns, strict=True)]
        cutpoint_rows = [
            [f"Cutpoint above {level}", format_fixed(cutpoint, COEFFICIENT_DIGITS)]
            for level, cutpoint in zip(levels, formula.cutpoints, strict=False)
        ]
        return ["Term", *(coefficient_headers or ["Coefficient"])], [
            *rows[bool(cutpoint_rows) :],
            *cutpoint_rows,
        ]

    def make_difference_table(self, pairs: Iterable[tuple[str, PairedComparison]]) -> TextTable:
        """Return the paired differences in discrimination, loss and net benefit for each (name, comparison)
        in `pairs`.
        """
        view, rows = self.view, []
        for name, comparison in pairs:
            measures = [
                (
                    f"Change in {view.get_metric_phrase(view.wording.skill_metric)}",
                    comparison.discrimination,
                    1,
                )
            ]
            measures += [(f"Share of the {view.wording.loss} saved (%)", comparison.gain, 100)]
            measures += [
                (f"Net benefit per 100, acting at {format_exact_percent(threshold)}", estimate, 100)
                for threshold, estimate in comparison.benefits
            ]
            measure_rows = [
                [measure_name, format_scaled_estimate(estimate, scale)]
                for measure_name, estimate, scale in measures
                if estimate
            ]
            rows += [[name * (k == 0), *row] for k, row in enumerate(measure_rows)]
        header = ["Comparison", "Measure", "Change"]
        return (header, rows) if any(row[0] for row in rows) else (header[1:], [row[1:] for row in rows])

    def make_pairwise_table(self, section: given.Validation) -> TextTable:
        """Return the paired differences between the external models."""
        return self.make_difference_table(
            (
                f"{self.get_external_model_name(pair.first)} against {self.get_external_model_name(pair.second)}",
                pair.change,
            )
            for pair in section.pairs
        )

    def make_wald_test_table(self, section: prespecified.Prespecified) -> TextTable:
        """Return the F or Wald chi-squared test of each term, and of its nonlinear and interaction components."""
        rows = []
        for test in section.tests:
            name = (
                TERM_TEST_LABELS.get(test.aspect, self.view.label(test.term))
                if test.term
                else GLOBAL_TEST_LABELS[test.aspect]
            )
            statistic = format_fixed(test.statistic / (test.df if section.exact else 1), 2)
            rows.append(
                [
                    INDENT * (test.aspect != "all") + name,
                    statistic,
                    format_fixed(test.df)
                    + (f" and {format_significant(test.denominator_df)}" if test.denominator_df else ""),
                    format_p_value(test.p_value),
                ]
            )
        return ["Test of", "F" if section.exact else "Wald χ²", "Degrees of freedom", "p"], rows

    def make_optimism_table(self, section: prespecified.Prespecified) -> TextTable:
        """Return each metric's apparent value, bootstrap optimism, corrected value and cross-validated value."""
        assert section.optimism
        view, rows = self.view, []
        for name, correction in section.optimism.metrics.items():
            decimals = view.error_decimals + 1 if view.get_metric(name).scale == "unit" else 3
            cv_value = view.model.metrics[name].value if name in view.model.metrics else math.nan
            values = (correction.apparent, correction.optimism, correction.value, cv_value)
            rows.append([view.get_metric_name(name), *(format_fixed(value, decimals) for value in values)])
        return ["Measure", "Apparent", "Optimism", "Corrected", "Cross-validated"], rows

    def make_centre_table(self, section: centres.Centres) -> TextTable:
        """Return the metrics of each centre or period, their pooled means and, for centres, their prediction
        intervals.
        """
        view, names = self.view, list(section.scales)
        rows = [
            [
                format_centre_name(centre),
                format_fixed(centre.rows),
                format_fixed(centre.events or 0),
                *(self._format_cell(name, centre.metrics) for name in names),
            ]
            for centre in section.centres
        ]
        means = {name: pooled_estimate.mean for name, pooled_estimate in section.pooled.items()}
        ranges = [
            self.format_centre_prediction_interval(name, section.pooled[name]) if name in means else DASH
            for name in names
        ]
        rows += [["Pooled", "", "", *(self._format_cell(name, means) for name in names)]] * bool(means)
        rows += [["Range at a new one", "", "", *ranges]] * (bool(means) and not section.forwards)
        header = [view.label(section.column), "Rows", "Events", *map(view.get_metric_short_name, names)]
        return drop_columns({"Events": section.centres[0].events is None}, header, rows)

    def format_centre_prediction_interval(self, metric: str, pooled: centres.PooledMetric) -> str:
        """Format the meta-analytic prediction interval of `metric` at a new centre as "low to high"."""
        return " to ".join(self.view.value(metric, bound) for bound in pooled.expected)

    def make_provenance_table(self, results: Results) -> TextTable:
        """Return the input files with their checksums, and the library versions."""
        roles = FILE_ROLE_LABELS | {"report": "Stored report"}
        files = [
            row
            for role, file in results.data.files.items()
            for row in ([roles[role], file.name], ["SHA-256", file.sha256])
        ]
        return ["Item", "Value"], [*files, ["Versions", ", ".join(map(" ".join, results.versions.items()))]]
