"""The tables of a formula's coefficients, limits and lookup values."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from fitbrief.templates import numbers
from fitbrief.templates.labels import format_sentence_start
from fitbrief.templates.numbers import (
    DASH,
    align_decimal_points,
    format_exact,
    format_fixed,
    format_significant,
)
from fitbrief.templates.text_tables import TextTable, pack_pairs, split_table
lazy from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec
lazy from fitbrief.analyses.model.formula import Formula
lazy from fitbrief.analyses.prediction_tools.lookup import Correction
lazy from fitbrief.analyses.sections import final
lazy from fitbrief.templates.results import Results
lazy from fitbrief.templates.view import View

MAX_COLUMNS_WITH_EXAMPLE, MAX_COEFFICIENT_COLUMNS = (
    3,
    7,
)  # columns of coefficients that fit a page, with the example and without


@dataclass(frozen=True)
class FormulaTableBuilder:
    """Builds the tables that state a formula."""

    view: View
    results: Results

    def make_formula_tables(self, section: final.Final, formula: Formula) -> list[TextTable]:
        """Return the coefficients of `formula` with the worked example of `section`.

        There is one table, unless the linear predictors are too many for the page width. Then the
        coefficients are split
        over several tables, and the example is the last.
        """

        def format_value(name: str) -> str:
            """Return the example's value of the input `name`, and the limit that replaces it, if any."""
            value, column_spec = section.example.values[name], formula.get_column_spec(name)
            if isinstance(value, str):
                return value
            text = self.view.append_unit(format_exact(value), name)
            if column_spec.floor is not None and value < column_spec.floor:
                return f"{text}, raised to {format_exact(column_spec.floor)}"
            if column_spec.ceiling is not None and value > column_spec.ceiling:
                return f"{text}, lowered to {format_exact(column_spec.ceiling)}"
            return text

        def format_example_value(basis_function: BasisFunction) -> str:
            value = section.example.values[basis_function.input]
            if basis_function.score and (column_spec := formula.get_column_spec(basis_function.input)):
                score = column_spec.scores[basis_function.score - 1][column_spec.levels.index(str(value))]
                return f"{value}, so {format_exact(score)}"
            if isinstance(value, str):
                return f"{value}, so {int(value in basis_function.levels)}"
            text, log = format_value(basis_function.input), section.example.logs.get(basis_function.input)
            if basis_function.spike:
                return f"{self.view.append_unit(format_exact(value), basis_function.input)}, so 0"
            return (
                text
                if log is None or basis_function.spline
                else f"{text}, so {format_significant(log, section.digits)}"
            )

        def format_limits(column_spec: ColumnSpec) -> str:
            bound_texts = {
                sign: format_exact(bound)
                for sign, bound in (("≥", column_spec.floor), ("≤", column_spec.ceiling))
                if bound is not None
            }
            return (
                " to ".join(bound_texts.values())
                if len(bound_texts) == 2
                else "".join(map(" ".join, bound_texts.items()))
            )

        rows = []
        for k, feature in enumerate(formula.features):
            column_specs = [
                formula.get_column_spec(name)
                for name in dict.fromkeys(basis_function.input for basis_function in feature.parts)
            ]
            limits = " and ".join(filter(None, map(format_limits, column_specs)))
            name = self.view.format_feature(feature, formula, include_limits=False)
            values = ", ".join(map(format_example_value, feature.parts))
            if any(basis_function.at or basis_function.shape != "line" for basis_function in feature.parts):
                values = " and ".join(format_value(column_spec.name) for column_spec in column_specs)
                values += f", so {format_significant(section.example.features[k], section.digits)}"
            rows.append([name, values, limits])
        constants = self.view.link.get_constant_rows(formula)
        rows = [*([name, "", ""] for name in constants), *rows]
        coefficients_by_predictor = zip(
            *constants.values(), *formula.coefficient_matrix.tolist(), strict=True
        )
        columns = [
            [format_exact(value, section.digits) for value in entries]
            for entries in coefficients_by_predictor
        ]
        names = self.view.link.get_coefficient_headers(formula)
        if formula.others:
            rows.append(["Sum for the example", "", ""])
            columns = [
                [*entries, format_fixed(x, 3)]
                for entries, x in zip(columns, section.example_sums, strict=True)
            ]
        elif section.errors:
            errors = [numbers.format_two_digits(error) for error in section.errors]
            names = [*names, "Standard error"]
            columns.append(errors[:1] * len(constants) + errors[1:])
        has_limits = any(row[2] for row in rows)
        header = ["Term", "Example value", *["Limits"] * has_limits]
        rows, cells = (
            [row[: len(header)] for row in rows],
            list(zip(*map(align_decimal_points, columns), strict=True)),
        )
        if len(names) <= MAX_COLUMNS_WITH_EXAMPLE:
            return [(header + names, [[*row, *entries] for row, entries in zip(rows, cells, strict=True)])]
        coefficient_table = (
            [header[0], *names],
            [[row[0], *entries] for row, entries in zip(rows, cells, strict=True)],
        )
        return [
            *split_table(coefficient_table, 1, MAX_COEFFICIENT_COLUMNS),
            (header, rows[len(constants) : -1]),
        ]

    def make_packed_formula_table(self, section: final.Final, formula: Formula) -> TextTable:
        """Return the terms and coefficients of `formula`, three per row."""
        names = ["Intercept", *(self.view.format_feature(feature, formula) for feature in formula.features)]
        values = [format_exact(value, section.digits) for value in (formula.intercept, *formula.coefficients)]
        return pack_pairs(["Term", "Coefficient"], zip(names, values, strict=True))

    def make_clipping_range_table(self) -> TextTable:
        """Return the range that each numeric input is clipped to, three inputs per row."""
        return pack_pairs([format_sentence_start(self.view.predictor), "Range"], self.view.clipping_ranges)

    def format_lookup_pairs(
        self, keys: Iterable[float], values: Iterable[float], missing_text: str = DASH
    ) -> list[tuple[str, str]]:
        """Format (key, value) pairs for a lookup strip of the field card, with `missing_text` for a
        non-finite value.
        """
        return [
            (format_exact(x), format_exact(y) if numbers.is_finite(y) else missing_text)
            for x, y in zip(keys, values, strict=True)
        ]

    def format_corrections(self, correction: Correction, multiply: bool) -> list[tuple[str, str]]:
        """Format (input value, correction) pairs for the field card: factors if `multiply`, and otherwise addends."""
        steps = zip(correction.steps.entries, correction.amounts, strict=True)
        return [
            (format_exact(cast(float, x)), numbers.format_correction(amounts[0], multiply))
            for x, amounts in steps
        ]
