"""Builders of the tables in the section on missing values: `tables.missing` in the templates."""

from dataclasses import dataclass

from fitbrief.templates.claims import Claims
from fitbrief.templates.labels import format_sentence_start
from fitbrief.templates.numbers import DASH, format_exact, format_fixed, format_percent, is_finite
lazy from fitbrief.analyses.sections.missing import Missing, MissingColumn
lazy from fitbrief.templates.text_tables import TextTable
lazy from fitbrief.templates.view import View


@dataclass(frozen=True)
class MissingTableBuilder:
    view: View
    rows: int

    def _describe_imputation(self, gap: MissingColumn) -> str:
        """Return how `gap`'s column is imputed: from auxiliary variables, by its mode or by its median."""
        column_spec = self.view.formula.get_column_spec(gap.column)
        if gap.auxiliary_variables:
            return f"Estimated from {self.view.format_labels(gap.auxiliary_variables, 4)}"
        if column_spec.levels:
            return f"The commonest level, {column_spec.commonest}"
        return f"The median, {self.view.append_unit(format_exact(column_spec.median, 6), column_spec.name)}"

    def make_imputation_table(self, section: Missing) -> TextTable:
        """Return each incomplete input's imputation method, missing proportion and any variance explained by
        auxiliary variables.
        """
        column_count = 4 if any(gap.auxiliary_variables for gap in section.gaps) else 3
        rows = [
            [
                self.view.label(gap.column),
                self._describe_imputation(gap),
                format_percent(gap.missing_fraction),
                format_percent(gap.explained) if gap.auxiliary_variables else DASH,
            ]
            for gap in section.gaps
        ]
        header = [format_sentence_start(self.view.predictor), "Filled in", "Missing", "Variance explained"]
        return header[:column_count], [row[:column_count] for row in rows]

    def make_pattern_table(self, section: Missing) -> TextTable:
        """Return the count and proportion of rows with each pattern of missing values."""
        counts = [(self.view.format_labels(pattern.columns, 6), pattern.rows) for pattern in section.patterns]
        counts += [("Other patterns", section.other_rows)] * bool(section.other_rows)
        return ["Missing", "Rows", "Share"], [
            [name, format_fixed(n), format_percent(n / self.rows)] for name, n in counts
        ]

    def make_complete_case_table(self, section: Missing) -> TextTable:
        """Return each effect as estimated from all rows, by multiple imputation, and from complete cases."""
        view, rows = self.view, []
        for comparison in section.effects:
            contrast, level = comparison.pooled.contrast, comparison.pooled.level
            contrast_text = Claims(view).format_step(contrast)
            complete_case_text = (
                view.format_effect(comparison.complete) if is_finite(comparison.complete.value) else DASH
            )
            name = f"{view.label(contrast.input)}, for {level}" if level else view.label(contrast.input)
            rows.append([name, contrast_text, view.format_effect(comparison.pooled.size), complete_case_text])
        return [format_sentence_start(view.predictor), "Step", "All rows", "Complete rows"], rows
