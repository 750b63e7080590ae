"""The backtracking line search of every solver that fits one model at a time."""

from collections.abc import Callable
from typing import NamedTuple

from fitbrief.analyses.solvers.linalg import Floats

MAX_HALVINGS = 20


class AcceptedStep[Value](NamedTuple):
    size: float  # the fraction of the proposed step
    objective: float
    value: Value


def search_line[Point: (float, Floats), Value](
    evaluate: Callable[[Point], tuple[float, Value]],
    start: Point,
    step: Point,
    min_objective: float,
    max_halvings: int = MAX_HALVINGS,
) -> AcceptedStep[Value] | None:
    """Halve `step` until the objective at `start` + `step` reaches `min_objective`; return None if it never does.

    `evaluate` returns the objective at a point, and whatever else its caller needs there.
    """
    for halvings in range(max_halvings):
        objective, value = evaluate(start + (size := 0.5**halvings) * step)
        if objective >= min_objective:
            return AcceptedStep(size, objective, value)
    return None
