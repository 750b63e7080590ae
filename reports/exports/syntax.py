"""Printing of expression trees. A target language overrides what it writes differently."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from fitbrief.analyses.prediction_tools.expression import LEAF_OPERATORS, Expression, Program

SYMBOLS = frozendict(add="+", subtract="-", multiply="*", divide="/", less="<")


class Syntax(ABC):
    """Prints the expressions of one `program` in one language."""

    symbols: ClassVar[frozendict[str, str]]  # of the infix operators
    # The other operators, as format strings of their printed arguments. Those of an input get its reference.
    patterns: ClassVar[frozendict[str, str]]

    def __init__(self, program: Program) -> None:
        self.program = program

    def format_expression(self, expression: Expression) -> str:
        """Return the source code of a literal or an expression tree in the target language."""
        if isinstance(expression, str):
            return self.format_text(expression)
        if isinstance(expression, int | float):
            text = self.format_number(float(expression))
            return f"({text})" if text.startswith("-") else text
        operator, (first, *others) = expression.operator, expression.arguments
        if operator == "variable":
            return self.format_variable(str(first))
        if operator == "level_index":
            return self.format_level_index(
                self.format_input(str(first)), self.program.inputs[str(first)].levels
            )
        if operator in LEAF_OPERATORS:
            return self.patterns[operator].format(self.format_input(str(first)))
        if operator == "choose":
            return self.format_choice(self.format_expression(first), others)
        arguments = [self.format_expression(argument) for argument in expression.arguments]
        if operator in self.symbols:
            return f"({f' {self.symbols[operator]} '.join(arguments)})" if others else arguments[0]
        return self.patterns[operator].format(*arguments, all=", ".join(arguments))

    def format_list(self, expressions: Sequence[Expression]) -> str:
        return ", ".join(map(self.format_expression, expressions))

    def format_number(self, value: float) -> str:
        return repr(value).removesuffix(".0")

    def format_variable(self, name: str) -> str:
        return name

    @abstractmethod
    def format_text(self, text: str) -> str:
        """Return a literal whose value is exactly `text`."""

    @abstractmethod
    def format_input(self, name: str) -> str:
        """Return the reference to the raw value of the column `name`."""

    @abstractmethod
    def format_level_index(self, reference: str, levels: Sequence[str]) -> str:
        """Return the 1-based index in `levels` of the input `reference`, or 0."""

    @abstractmethod
    def format_choice(self, index: str, constants: Sequence[Expression]) -> str:
        """Return the element of `constants` at the 1-based `index`."""

    @abstractmethod
    def render_file(self) -> bytes:
        """Return the whole export."""

    def describe_usage(self) -> str:
        """Return what a user must know that the file itself cannot say."""
        return ""
