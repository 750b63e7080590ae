"""The key figures and tables of an effect report."""

from dataclasses import dataclass

from fitbrief.analyses.effects.records import BaselineRow, ExposureGroup, Measures
from fitbrief.templates import numbers
from fitbrief.templates.effect_phrases import NO_BREAK_SPACE, EffectPhrases
from fitbrief.templates.labels import format_sentence_start
from fitbrief.templates.numbers import DASH, format_fixed, format_p_value, format_percent, is_finite
lazy from fitbrief.templates.text_tables import TextTable

MAX_TILES = 4


@dataclass(frozen=True)
class EffectWording(EffectPhrases):
    """The phrases and tables of an effect report: `w` in its templates."""

    def make_tiles(self) -> list[tuple[str, str, str]]:
        """Return page one's key figures as (name, value, interval)."""
        contrasts, lead = self.result.contrasts, self.measures[0]
        if len(contrasts) > 1:
            items = [(self.get_contrast_name(c), lead, c.primary[lead]) for c in contrasts]
        else:
            items = [
                (format_sentence_start(self.get_measure_name(name)), name, contrasts[0].primary[name])
                for name in self.measures
            ]
            if self.quantity in ("mean", "rate") and not self.result.is_continuous:
                items += [
                    (
                        format_sentence_start(f"{self.quantity}, {self.get_group_name(group.level)}"),
                        self.quantity,
                        (group.adjusted or group.crude)[self.quantity],
                    )
                    for group in self.result.groups[::-1]
                ]
        tiles = [
            (title, value, f"{low} to {high} {self.get_scale(name)[1].removeprefix('percentage ')}".strip())
            for title, name, estimate in items
            for value, low, high in [self.format_bounds(name, estimate)]
        ]
        if (
            len(contrasts) == 1
            and self.has_number_needed
            and self.get_direction(lead, contrasts[0].primary[lead])
        ):
            tiles.append(
                (
                    format_sentence_start(self.number_needed_name),
                    *self.format_number_needed(contrasts[0].primary["risk_difference"]),
                )
            )
        return tiles[:MAX_TILES]

    def make_effect_table(self) -> TextTable:
        """Return each measure of each contrast: crude, and adjusted if there is an adjustment set."""
        result, rows = self.result, []
        column_count = 1 + bool(result.adjusted_for)
        for contrast in result.contrasts:
            analyses = [contrast.crude, contrast.adjusted][:column_count]
            block = [
                [
                    self.format_heading(self.get_measure_name(name), name),
                    *(self.format_estimate(name, m.get(name)) for m in analyses),
                ]
                for name in self.measures
            ]
            if self.has_number_needed:
                texts = ("{} ({})".format(*self.format_number_needed(m["risk_difference"])) for m in analyses)
                block.append([format_sentence_start(self.number_needed_name), *texts])
            p_values = [contrast.crude_p_value, contrast.adjusted_p_value][:column_count]
            block.append(
                [f"p, for the {self.get_measure_name(result.measure)}", *map(format_p_value, p_values)]
            )
            if len(result.contrasts) > 1:
                block = [["" if k else self.get_contrast_name(contrast), *row] for k, row in enumerate(block)]
            rows += block
        return [
            *["Comparison"] * (len(result.contrasts) > 1),
            "Measure",
            *["Crude", "Adjusted"][:column_count],
        ], rows

    def make_group_table(self) -> TextTable:
        """Return each group's size, events and outcome: as observed, and standardised."""
        groups, view = self.result.groups, self.view
        columns = {
            format_sentence_start(view.subjects): [format_fixed(g.rows) for g in groups],
        }
        if groups[0].subjects:
            columns = {
                "Subjects": [format_fixed(g.subjects or 0) for g in groups],
                "Intervals": [format_fixed(g.rows) for g in groups],
            }
        columns |= {
            "Events": [format_fixed(g.events) for g in groups if g.events is not None],
            "SD": [numbers.format_significant(g.sd) for g in groups if is_finite(g.sd)],
        }
        if denominator := view.target.exposure or view.target.trials:
            columns[f"Total {view.label(denominator)}"] = [
                numbers.format_significant(g.denominator) for g in groups
            ]
        for name in groups[0].crude:
            noun = "restricted mean" if name == "rmst" else name
            columns[
                self.format_heading(
                    f"{'crude' if self.result.covariance == 'mixed' else 'observed'} {noun}", name
                )
            ] = [self.format_estimate(name, g.crude[name]) for g in groups]
            columns[self.format_heading(f"adjusted {noun}", name)] = [
                self.format_estimate(name, g.adjusted[name]) for g in groups if g.adjusted
            ]
        columns = {name: cells for name, cells in columns.items() if len(cells) == len(groups)}
        rows = zip([g.level for g in groups], *columns.values(), strict=True)
        return [view.format_axis_label(self.result.column), *columns], [list(row) for row in rows]

    def _get_group_heading(self, group: ExposureGroup) -> str:
        size = format_fixed(group.subjects or group.rows)
        return f"{self.get_group_name(group.level)}, n{NO_BREAK_SPACE}={NO_BREAK_SPACE}{size}"

    def get_characteristic_name(self, row: BaselineRow) -> str:
        """Return the label of `row`'s column, followed by its level if it has one."""
        label = self.view.label(row.column)
        return f"{label}: {row.level}" if row.level else label

    def make_baseline_table(self) -> TextTable:
        """Return Table 1. Standardised differences follow the groups, also weighted if there are propensities."""
        result, rows = self.result, []
        difference_count = 1 + bool(result.overlap)
        for row in result.baseline:
            name, cells = self.view.format_axis_label(row.column), []
            finite = [abs(x) for values in row.values for x in values if is_finite(x)]
            decimals = max(numbers.choose_decimals(max(finite, default=1) / 30, 1), 0)
            if row.statistic == "mean":
                decimals = max(decimals, numbers.choose_decimals(row.values[0][1] / 3, 1))
            elif not any(x % 1 for x in finite):
                decimals = 0
            for first, *others in row.values:
                if row.statistic == "count" and not is_finite(first):
                    cells.append("all but a few" if others[0] else "few")
                elif row.statistic in ("count", "missing"):
                    cells.append(f"{format_fixed(first)} ({format_percent(others[0])})")
                else:
                    spread = " to ".join(format_fixed(x, decimals) for x in others)
                    cells.append(f"{format_fixed(first, decimals)} ({spread})" if is_finite(first) else DASH)
            label = {
                "count": self.get_characteristic_name(row),
                "missing": f"{self.view.label(row.column)}: missing",
                "mean": f"{name}, mean (SD)",
                "median": f"{name}, median (quartiles)",
            }[row.statistic]
            rows.append(
                [
                    label,
                    *cells,
                    *(
                        format_fixed(x, 2)
                        for x in (row.difference, row.weighted_difference)[:difference_count]
                    ),
                ]
            )
        return [
            "Characteristic",
            *map(self._get_group_heading, result.groups),
            *["SMD", "Weighted SMD"][:difference_count],
        ], rows

    def make_grade_table(self) -> TextTable:
        """Return each grade's share by group, with the effect on being in that grade or a higher one."""
        result, cuts = self.result, {cut.grade: cut.measures for cut in self.result.grade_cuts}
        rows = [
            [
                grade,
                *(
                    f"{format_fixed(g.grade_counts[k])} ({format_percent(g.grade_proportions[k])})"
                    for g in result.groups
                ),
                *(
                    self.format_estimate(
                        "odds_ratio", cuts[grade][j]["odds_ratio"] if grade in cuts else None
                    )
                    for j in range(len(result.contrasts))
                ),
            ]
            for k, grade in enumerate(self.view.target.levels)
        ]
        ratio_names = [
            f"Odds ratio, {c.level}" if len(result.contrasts) > 1 else "Odds ratio" for c in result.contrasts
        ]
        return [self.view.outcome, *(self.get_group_name(g.level) for g in result.groups), *ratio_names], rows

    def make_sensitivity_table(self) -> TextTable:
        """Return the lead measure by regression alone and with propensity weights, and its E-values."""
        name, has_weights = self.measures[0], bool(self.result.overlap)

        def format_measure(measures: Measures) -> str:
            return self.format_estimate(name, measures.get(name))

        rows = [
            [
                self.get_contrast_name(c),
                format_measure(c.primary),
                *[format_measure(c.weighted)] * has_weights,
                format_fixed(c.e_value, 2),
                format_fixed(c.e_value_limit, 2),
            ]
            for c in self.result.contrasts
        ]
        return [
            "Comparison",
            "Regression",
            *["Also weighted"] * has_weights,
            "E-value",
            "For the limit",
        ], rows
