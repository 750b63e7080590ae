"""The geometry of a straight-edge alignment chart for two numeric inputs."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.prediction import get_training_range
from fitbrief.analyses.prediction_tools.scales import (
    Scale,
    compute_input_effect,
    compute_reference_eta,
    make_position_function,
)


@dataclass(frozen=True)
class AlignmentChart:
    """Three vertical scales with positions from 0 to 1. The outcome's is `outcome_position` of the way from
    left to right.
    """

    inputs: tuple[str, str]
    left: Scale
    right: Scale
    outcome: Scale
    outcome_position: float


def make_alignment_chart(formula: Formula, low: float, high: float) -> AlignmentChart | None:
    """Lay out a parallel-scale chart for outcomes from `low` to `high`; None unless there are exactly 2
    numeric inputs.

    Factors are at their reference levels. A line between heights u and v crosses the outcome scale at (1 - m) u + m v.
    With m the right scale's fraction of the two effects' total range, that is the rescaled sum of the effects.
    """
    numeric_inputs = [column_spec for column_spec in formula.inputs if not column_spec.levels]
    if len(numeric_inputs) != 2:
        return None
    sides = []
    for column_spec in numeric_inputs:
        curve = partial(compute_input_effect, formula, column_spec.name, {})
        start, end = sorted(curve(np.array(get_training_range(column_spec))).tolist())[
            :: formula.link_function.direction
        ]
        sides.append(
            (
                end - start,
                start,
                column_spec.name,
                Scale(*get_training_range(column_spec), make_position_function(curve, start, end - start)),
            )
        )
    spans, starts, names, scales = zip(*sorted(sides, key=lambda side: -abs(side[0])), strict=True)
    to_position = make_position_function(
        formula.link_function.apply_link, compute_reference_eta(formula) + sum(starts), sum(spans)
    )
    return AlignmentChart(names, scales[0], scales[1], Scale(low, high, to_position), spans[1] / sum(spans))
