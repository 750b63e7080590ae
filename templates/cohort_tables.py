"""The tables of participant flow, characteristics and provenance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fitbrief.templates import numbers
from fitbrief.templates.labels import format_list
from fitbrief.templates.numbers import DASH, format_exact, format_fixed
from fitbrief.templates.text_tables import TextTable, drop_columns, format_range
lazy from fitbrief.analyses.sections.description import Characteristic, Description
lazy from fitbrief.templates.results import Results
lazy from fitbrief.templates.view import View

MIN_ROWS_FOR_TAIL_QUANTILES = 100  # with fewer rows, the 1% and 99% quantiles only repeat the extremes
MAX_TABULATED_LEVELS = 10  # of a factor, in a table of characteristics
FILE_ROLE_LABELS = {"main": "Data", "join": "Joined data", "external": "External data"}


def make_characteristics_table(section: Description, header: list[str], rows: list[list[str]]) -> TextTable:
    """Wrap `header` in "Characteristic" and "Missing", and drop the last column if no value is missing."""
    is_complete = not any(characteristic.missing for characteristic in section.characteristics)
    return drop_columns({"Missing": is_complete}, ["Characteristic", *header, "Missing"], rows)


def format_count(characteristic: Characteristic, column: int, k: int, text: str) -> str:
    """Return `text` for the count of level `k` in `column`, unless the disclosure check withheld or adjusted it."""
    if math.isnan(characteristic.columns[column][k]):
        return "few"
    return f"≈{text}" if (column, k) in characteristic.approximate else text


@dataclass(frozen=True)
class CohortTableBuilder:
    """Builds the tables that describe the data."""

    view: View
    results: Results

    def make_flow_table(self) -> TextTable:
        """Return the participant flow: the rows read, removed at each step (negative), and used."""
        view, audit = self.view, self.results.data
        steps = [
            ("Counted in the file" if view.study.data.weights else "Read from the file", audit.rows_read)
        ]
        for rule, exclusion in zip(view.study.exclude, audit.exclusions, strict=False):
            conditions = [format_list(rule.equals, 5, "or")] if rule.equals else []
            for direction, bound in (("below", rule.below), ("above", rule.above)):
                conditions += (
                    []
                    if bound is None
                    else [f"{direction} {view.append_unit(format_exact(bound), rule.column)}"]
                )
            has_range = not rule.equals and numbers.is_finite(exclusion.low)
            range_text = f" (found: about {format_range(exclusion.low, exclusion.high)})" if has_range else ""
            condition_text = f"{view.label(rule.column)} is {format_list(conditions, 3, 'or')}{range_text}"
            steps.append((f"Excluded where {condition_text}: {rule.reason}", -exclusion.rows))
        partner = audit.target.time or audit.target.exposure or audit.target.trials
        outcome_values = (
            f"usable value of {view.outcome} or {view.label(partner)}"
            if partner
            else f"value of {view.outcome}"
        )
        holdout_label = "The latest, held out" if audit.forwards else "Held out at random"
        other_steps = {
            "With a sampling weight of zero": -audit.survey.zero_weight_rows if audit.survey else 0,
            "Later visits that repeat an outcome": -audit.rows_later_visits,
            f"Without a {outcome_values}": -audit.rows_without_outcome,
            f"With a missing {view.predictor}": -audit.rows_incomplete,
            f"{holdout_label} for the last test": -audit.rows_holdout,
            "Used for training and cross-validation": audit.rows_training,
            "External rows left out: excluded, incomplete or with a new level": audit.rows_external_dropped,
            "External rows used for validation": audit.rows_external,
        }
        steps += [(name, row_count) for name, row_count in other_steps.items() if row_count]
        return ["Step", "Rows"], [[name, format_fixed(row_count)] for name, row_count in steps]

    def make_quantile_table(self, section: Description) -> TextTable:
        """Return the quantiles of the outcome and of each numeric characteristic."""
        columns = [(self.results.data.outcome, section.outcome, 0)]
        columns += [
            (characteristic.name, characteristic.columns[0], characteristic.missing)
            for characteristic in section.characteristics
            if not characteristic.levels
        ]
        rows = [
            [
                self.view.format_axis_label(name),
                *numbers.format_with_common_decimals(quantiles),
                format_fixed(missing_count),
            ]
            for name, quantiles, missing_count in columns
        ]
        if trials := self.view.target.trials:
            rows[0][0] = f"{self.view.outcome} / {self.view.label(trials)}"
        table = make_characteristics_table(
            section, ["Lowest", "1%", "25%", "Median", "75%", "99%", "Highest"], rows
        )
        return drop_columns(dict.fromkeys(("1%", "99%"), section.rows < MIN_ROWS_FOR_TAIL_QUANTILES), *table)

    def make_level_count_table(self, section: Description) -> TextTable:
        """Return the row count of each level of each categorical characteristic."""
        rows = []
        for characteristic in (
            characteristic for characteristic in section.characteristics if characteristic.levels
        ):
            texts = [format_fixed(count) for count in characteristic.columns[0]]
            for k, proportion in enumerate(characteristic.shares[0] if characteristic.shares else ()):
                texts[k] += f"; {numbers.format_percent(proportion)} weighted"
            counts = [
                f"{level} ({format_count(characteristic, 0, k, texts[k])})"
                for k, level in enumerate(characteristic.levels)
            ]
            counts += [f"missing ({format_fixed(characteristic.missing)})"] * bool(characteristic.missing)
            rows.append([self.view.label(characteristic.name), format_list(counts, 14)])
        return ["Characteristic", "Levels (rows)"], rows

    def make_group_table(
        self,
        section: Description,
        group_sizes: Mapping[str, int] | Sequence[tuple[str, int]],
        is_compact: bool = False,
    ) -> TextTable:
        """Return the characteristics overall and by group: median (quartiles), or count (percentage).

        `group_sizes` gives each column's heading and row count. If `is_compact`, only medians and
        percentages are printed.
        """

        def format_quartiles(quantiles: list[float], reference_quantiles: list[float]) -> str:
            low, median, high = numbers.format_with_common_decimals(quantiles[2:5], reference_quantiles[2:5])
            return median if is_compact or DASH in (low, median) else f"{median} ({low} to {high})"

        def format_level_count(characteristic: Characteristic, column: int, k: int) -> str:
            count, counts = characteristic.columns[column][k], characteristic.columns[column]
            total = characteristic.totals[column] if characteristic.totals else sum(counts)
            if not total:
                return DASH
            percent_text = numbers.format_percent(
                characteristic.shares[column][k] if characteristic.shares else count / total
            )
            return format_count(
                characteristic,
                column,
                k,
                percent_text if is_compact else f"{format_fixed(count)} ({percent_text})",
            )

        view, rows = self.view, []
        for characteristic in section.characteristics:
            missing_text = format_fixed(characteristic.missing)
            if not characteristic.levels:
                rows.append(
                    [
                        view.format_axis_label(characteristic.name),
                        *(
                            format_quartiles(quantiles, characteristic.columns[0])
                            for quantiles in characteristic.columns
                        ),
                        missing_text,
                    ]
                )
            frequent_level_indices = sorted(
                range(len(characteristic.levels)), key=lambda k: -np.nan_to_num(characteristic.columns[0][k])
            )[:MAX_TABULATED_LEVELS]
            for k in [1] if len(characteristic.levels) == 2 else sorted(frequent_level_indices):
                rows.append(
                    [
                        f"{view.label(characteristic.name)}: {characteristic.levels[k]}",
                        *(
                            format_level_count(characteristic, j, k)
                            for j in range(len(characteristic.columns))
                        ),
                        missing_text,
                    ]
                )
                missing_text = ""
        pairs = group_sizes.items() if isinstance(group_sizes, Mapping) else group_sizes
        return make_characteristics_table(section, [f"{name} ({size:,})" for name, size in pairs], rows)

    def make_provenance_table(self) -> TextTable:
        """Return the input files with their checksums, the main settings and the library versions."""
        audit, predictor_options, analysis_options, rows = (
            self.results.data,
            self.view.study.predictors,
            self.view.study.analysis,
            [],
        )
        for role, file in audit.files.items():
            sheet = f", sheet {audit.sheet}" if audit.sheet and role == "main" else ""
            rows += [[FILE_ROLE_LABELS[role], file.name + sheet], ["SHA-256", file.sha256]]
        settings = (
            f"seed {analysis_options.seed}, hold-out {numbers.format_exact_percent(analysis_options.holdout)}, "
            f"transform {predictor_options.transform}, "
            f"missing {predictor_options.missing}, limits {predictor_options.limits}, stop {analysis_options.stop}"
        )
        versions = ", ".join(map(" ".join, self.results.versions.items()))
        return ["Item", "Value"], [*rows, ["Settings", settings], ["Versions", versions]]
