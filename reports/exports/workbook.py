"""Export as an Excel workbook with live formulas."""

import io
from collections.abc import Sequence

import xlsxwriter
from xlsxwriter.utility import xl_range_abs

from fitbrief.analyses.prediction_tools.expression import Expression, Program
from fitbrief.reports.exports.syntax import SYMBOLS, Syntax

FIRST_INPUT_ROW = 3  # 1-based, as in a cell's address


class WorkbookSyntax(Syntax):
    """The sheet Calculator has the inputs and outputs, Steps the arithmetic, and Lists every text and lookup table."""

    symbols = SYMBOLS | {"equal": "=", "concatenate": "&"}
    patterns = frozendict(
        {
            "input": "{0}",
            "is_missing": '(TRIM({0})="")',
            "is_not_number": 'AND(TRIM({0})<>"", NOT(ISNUMBER({0})))',
            "if": "IF({all})",
            "or": "OR({all})",
            "exp": "EXP({0})",
            "log": "LN({0})",
            "cos": "COS({0})",
            "sqrt": "SQRT({0})",
        }
    )

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._input_rows = {name: row for row, name in enumerate(program.inputs, FIRST_INPUT_ROW)}
        self._step_rows = {name: row for row, name in enumerate(program.steps, 1)}
        self._list_columns: dict[tuple[Expression, ...], int] = {}

    def _get_list_range(self, constants: Sequence[Expression]) -> str:
        """Return the absolute range of `constants` on the Lists sheet, allocating a column on first use."""
        column = self._list_columns.setdefault(tuple(constants), len(self._list_columns))
        return f"Lists!{xl_range_abs(0, column, len(constants) - 1, column)}"

    def format_text(self, text: str) -> str:
        return self._get_list_range([text]) if text else '""'

    def format_variable(self, name: str) -> str:
        return f"Steps!$B${self._step_rows[name]}"

    def format_input(self, name: str) -> str:
        return f"Calculator!$B${self._input_rows[name]}"

    def format_level_index(self, reference: str, levels: Sequence[str]) -> str:
        # MATCH would ignore case, and take * and ? for wildcards.
        cells = self._get_list_range(levels)
        return f"SUMPRODUCT(EXACT({cells}, TRIM({reference}))*ROW({cells}))"

    def format_choice(self, index: str, constants: Sequence[Expression]) -> str:
        return f"INDEX({self._get_list_range(constants)}, {index})"

    def render_file(self) -> bytes:
        program, stream = self.program, io.BytesIO()
        options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
        with xlsxwriter.Workbook(stream, options) as workbook:
            calculator, steps, lists = map(workbook.add_worksheet, ("Calculator", "Steps", "Lists"))
            bold = workbook.add_format({"bold": True, "valign": "top"})
            entry = workbook.add_format(
                {"locked": False, "border": 1, "bg_color": "#FFF9E5", "align": "right"}
            )
            wrapped = workbook.add_format({"text_wrap": True, "valign": "top"})
            calculator.set_column(0, 2, 34)
            calculator.fit_to_pages(1, 0)
            calculator.write_string(0, 0, program.heading, bold)
            calculator.write_string(1, 0, "Fill in the shaded cells.")
            for name, source in program.inputs.items():
                row = self._input_rows[name] - 1
                calculator.write_string(row, 0, source.label)
                calculator.write_blank(row, 1, None, entry)
                if source.levels:
                    validation = {"validate": "list", "source": f"={self._get_list_range(source.levels)}"}
                    calculator.data_validation(row, 1, row, 1, validation | {"error_type": "warning"})
                else:
                    calculator.write_string(row, 2, f"Fitted on {source.low:g} to {source.high:g}")
            refused = self.format_expression(program.refusal_count)
            # The empty cached values make a spreadsheet program calculate, where a zero would be shown as it is.
            for row, (name, output) in enumerate(
                program.outputs.items(), FIRST_INPUT_ROW + len(program.inputs)
            ):
                calculator.write_string(row, 0, name, bold)
                calculator.write_formula(
                    row, 1, f'=IF({refused}>0, "", {self.format_expression(output)})', bold, ""
                )
            calculator.write_string(row + 1, 0, "flag", bold)
            calculator.merge_range(row + 1, 1, row + 8, 2, "", wrapped)
            calculator.write_formula(
                row + 1, 1, f"=TRIM({self.format_expression(program.flag)})", wrapped, ""
            )
            steps.set_column(0, 1, 24)
            for row, (name, step) in enumerate(program.steps.items()):
                steps.write_string(row, 0, name)
                steps.write_formula(row, 1, f"={self.format_expression(step)}", None, "")
            for constants, column in self._list_columns.items():
                for row, value in enumerate(constants):
                    (lists.write_string if isinstance(value, str) else lists.write_number)(row, column, value)
            for sheet in (calculator, steps, lists):
                sheet.protect(options={"format_columns": True})  # against slips, without a password
        return stream.getvalue()
