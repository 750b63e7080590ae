"""Export as REDCap calculated fields, each one expression."""

import re
from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.prediction_tools.expression import Expression, Node, Program
from fitbrief.data.errors import InputError
from fitbrief.reports.exports.syntax import SYMBOLS, Syntax

MAX_LENGTH = 65_000  # characters: REDCap stores an equation in a MySQL TEXT column
TOO_LONG = (
    "This model's formula is too long for a REDCap calculated field. Use a smaller --model, or --to sql."
)


def make_level_codes(levels: Sequence[str]) -> list[str]:
    """Return each level's raw code: the levels themselves if all are valid codes, and otherwise 1, 2, ..."""
    if all(re.fullmatch(r"\w+", level, re.ASCII) for level in levels):
        return list(levels)
    return [str(k) for k in range(1, len(levels) + 1)]


class RedcapSyntax(Syntax):
    """Variables are inlined. A field has no room for a flag, so a caution gives a blank, as a refusal does."""

    symbols = SYMBOLS | {"equal": "=", "or": "or"}
    patterns = frozendict(
        {
            "input": "{0}",
            "is_missing": "({0} = '')",
            "is_not_number": "(1 = 0)",  # the field's own validation admits only numbers
            "if": "if({all})",
            "exp": "exponential({0})",
            "log": "log({0})",
            "sqrt": "sqrt({0})",
        }
    )

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._inlined: dict[str, str] = {}
        self._fields: dict[str, str] = {}
        for name in program.inputs:
            field = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "_", name.lower())).rstrip("_") or "field"
            while field in self._fields.values():
                field += "_2"
            self._fields[name] = field
        # Only the outer guard tests the inputs, so the steps that replace a refused value need not be inlined.
        self._checks = {str(node.arguments[0]) for node in program.checks}

    def format_expression(self, expression: Expression) -> str:
        if isinstance(expression, Node) and expression.operator == "cos":
            raise InputError(
                "This model has a periodic term, and REDCap has no cosine. Choose another --model."
            )
        if (
            isinstance(expression, Node)
            and expression.operator == "if"
            and self._reads_check_variable(expression.arguments[0])
        ):
            return self.format_expression(expression.arguments[2])
        return super().format_expression(expression)

    def _reads_check_variable(self, condition: Expression) -> bool:
        """Return whether the expression `condition` refers to any variable in `_checks`."""
        return isinstance(condition, Node) and any(
            self._reads_check_variable(argument)
            if condition.operator != "variable"
            else argument in self._checks
            for argument in condition.arguments
        )

    def format_number(self, value: float) -> str:
        return np.format_float_positional(value, trim="-")

    def format_text(self, text: str) -> str:
        return f"'{text}'"  # only ever a code

    def format_variable(self, name: str) -> str:
        if name not in self._inlined:
            self._inlined[name] = self.format_expression(self.program.steps[name])
        if len(self._inlined[name]) > MAX_LENGTH:
            raise InputError(TOO_LONG)
        return self._inlined[name]

    def format_input(self, name: str) -> str:
        return f"[{self._fields[name]}]"

    def format_level_index(self, reference: str, levels: Sequence[str]) -> str:
        codes = enumerate(make_level_codes(levels), 1)
        return f"({' + '.join(f'if({reference} = {self.format_text(code)}, {k}, 0)' for k, code in codes)})"

    def format_choice(self, index: str, constants: Sequence[Expression]) -> str:
        terms = [
            f"if({index} = {k}, {self.format_expression(c)}, 0)" for k, c in enumerate(constants, 1) if c
        ]
        return f"({' + '.join(terms or ['0'])})"

    @property
    def _numeric_outputs(self) -> dict[str, Expression]:
        """The outputs without the likeliest level, which is text."""
        outputs = self.program.outputs.items()
        return {
            name: node for name, node in outputs if not (isinstance(node, Node) and node.operator == "choose")
        }

    def render_file(self) -> bytes:
        checks = self.format_expression(Node("add", 0.0, *self.program.checks))
        lines = [
            f"if({checks} = 0, {self.format_expression(output)}, '')\n"
            for output in self._numeric_outputs.values()
        ]
        if max(map(len, lines)) > MAX_LENGTH:
            raise InputError(TOO_LONG)
        return "".join(lines).encode()

    def describe_usage(self) -> str:
        lines = [
            f"Each line is one calculated field, in this order: {', '.join(self._numeric_outputs)}. They read:"
        ]
        for name, source in self.program.inputs.items():
            pairs = zip(make_level_codes(source.levels), source.levels, strict=True)
            choices = " | ".join(f"{code}, {level}" for code, level in pairs)
            lines.append(f"  [{self._fields[name]}] {source.label}: {choices or 'validated as a number'}")
        return "\n".join(lines)
