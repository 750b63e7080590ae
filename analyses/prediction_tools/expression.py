"""A language-neutral expression tree, and straight-line programs of such expressions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Literal

# The leaves, whose one argument is a name, are "variable" and those that read an input. "level_index" is 1-based
# and 0 for an unknown level. "choose" takes a 1-based index and then constants. "if" evaluates only one branch.
type Operator = Literal[
    "variable", "input", "is_missing", "is_not_number", "level_index",
    "add", "subtract", "multiply", "divide", "exp", "log", "cos", "sqrt",
    "less", "equal", "or", "if", "choose", "concatenate",
]  # fmt: skip
type Expression = Node | float | str

LEAF_OPERATORS = ("variable", "input", "is_missing", "is_not_number", "level_index")
MAX_OPERANDS = 40  # in one step: SQLite limits an expression's depth, and Excel a formula's length
MAX_EXPONENT = 300.0  # PostgreSQL raises an error on underflow, even in a product of two exponentials


class Node:
    """An `operator` applied to `arguments`. Python's arithmetic operators build larger nodes."""

    def __init__(self, operator: Operator, *arguments: Expression) -> None:
        self.operator, self.arguments = operator, arguments

    def __add__(self, other: Expression) -> Node:
        return Node("add", self, other)

    def __sub__(self, other: Expression) -> Node:
        return Node("subtract", self, other)

    def __rsub__(self, other: float) -> Node:
        return Node("subtract", other, self)

    def __mul__(self, other: Expression) -> Node:
        return Node("multiply", self, other)

    def __truediv__(self, other: Expression) -> Node:
        return Node("divide", self, other)


def make_indicator(condition: Node) -> Node:
    """Return an expression that is 1 if `condition` holds, and otherwise 0."""
    return Node("if", condition, 1.0, 0.0)


def make_maximum(first: Expression, second: Expression) -> Node:
    return Node("if", Node("less", first, second), second, first)


def make_minimum(first: Expression, second: Expression) -> Node:
    return Node("if", Node("less", second, first), second, first)


def iter_variables(expression: Expression) -> Iterator[str]:
    """Yield the name of every variable that `expression` reads."""
    if isinstance(expression, Node):
        if expression.operator == "variable":
            yield str(expression.arguments[0])
        for argument in expression.arguments:
            yield from iter_variables(argument)


@dataclass(frozen=True)
class ProgramInput:
    """A source column, with its `levels` or its training range."""

    name: str
    label: str
    levels: tuple[str, ...]
    low: float
    high: float


@dataclass
class Program:
    """Assignments to variables, in order of evaluation, and the named outputs that are computed from them."""

    heading: str = ""  # what is predicted
    inputs: dict[str, ProgramInput] = field(default_factory=dict)
    steps: dict[str, Expression] = field(default_factory=dict)
    outputs: dict[str, Expression] = field(default_factory=dict)
    refusal_count: Expression = 0.0  # where it is positive, `outputs` are void
    checks: list[Node] = field(default_factory=list)  # a 0/1 variable for each refusal and each caution
    flag: Expression = ""  # the sentences of the refusals and cautions

    def assign(self, stem: str, expression: Expression) -> Node:
        """Add a step for `expression`, named after `stem`, and return its variable."""
        name = f"{stem}_{len(self.steps) + 1}"
        self.steps[name] = expression
        return Node("variable", name)

    def assign_total(self, stem: str, operator: Operator, operands: Sequence[Expression]) -> Node:
        """Add steps that combine `operands` by "add" or "concatenate", MAX_OPERANDS at a time."""
        while len(operands) > MAX_OPERANDS:
            batches = batched(operands, MAX_OPERANDS, strict=False)
            operands = [self.assign(f"{stem}_part", Node(operator, *batch)) for batch in batches]
        return self.assign(stem, Node(operator, *operands))

    def assign_clipped(self, stem: str, value: Node, low: float | None, high: float | None) -> Node:
        """Add a step that clips the variable `value` to [`low`, `high`], where None is no bound."""
        clipped = value if high is None else make_minimum(value, high)
        if low is not None:
            clipped = Node("if", Node("less", value, low), low, clipped)
        return value if clipped is value else self.assign(stem, clipped)

    def assign_exponential(self, stem: str, exponent: Expression) -> Node:
        """Add steps for exp(`exponent`) that cannot overflow or underflow."""
        value = self.assign("exponent", exponent)
        return self.assign(
            stem, Node("exp", self.assign_clipped("exponent", value, -MAX_EXPONENT, MAX_EXPONENT))
        )

    def select_steps(self, expressions: Iterable[Expression]) -> dict[str, Expression]:
        """Return the steps that `expressions` depend on, in order."""
        needed = {name for expression in expressions for name in iter_variables(expression)}
        for name, expression in reversed(self.steps.items()):
            if name in needed:
                needed.update(iter_variables(expression))
        return {name: expression for name, expression in self.steps.items() if name in needed}
