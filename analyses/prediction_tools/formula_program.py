"""Translation of a formula, with the checks of its inputs, into a `Program`."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from fitbrief.analyses.design.design_spec import NOT_RECORDED, OTHER_LEVEL, BasisFunction, ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.links import MAX_LOG_HAZARD
from fitbrief.analyses.model.random_effects import MAX_ABS_LOG_ODDS, QUADRATURE_NODES
from fitbrief.analyses.prediction_tools.expression import (
    Expression,
    Node,
    Program,
    ProgramInput,
    make_indicator,
    make_maximum,
    make_minimum,
)


class ProgramBuilder:
    """Builds the program of one formula.

    A refused input is replaced by a valid value, so that no later step raises an error in any language.

    Parameters
    ----------
    get_label : callable
        Returns the label of a column.
    format_problem : callable
        Returns the sentence for a code of `model/prediction.py` and the column that it concerns, if any.
    """

    def __init__(
        self, get_label: Callable[[str], str], format_problem: Callable[[str, ColumnSpec | None], str]
    ) -> None:
        self._program, self._get_label, self._format_problem = Program(), get_label, format_problem
        self._values: dict[str, tuple[Node, Node]] = {}  # each column's raw and transformed value
        self._refusals: list[Node] = []
        self._sentences: list[Expression] = [""]

    def build(self, formula: Formula, levels: Sequence[str], other_horizons: Sequence[float]) -> Program:
        """Return the program whose outputs have the names and values of `predict`'s columns."""
        program = self._program
        for spec in formula.inputs:
            label = self._get_label(spec.name)
            program.inputs[spec.name] = ProgramInput(spec.name, label, spec.levels, spec.low, spec.high)
            self._values[spec.name] = self._read_level(spec) if spec.levels else self._read_number(spec)
        columns = [
            program.assign(
                "term",
                Node("multiply", *(self._evaluate_basis(formula, basis) for basis in feature.parts)),
            )
            for feature in formula.features
        ]
        responses = self._predict_response(formula, columns)
        if levels:
            program.outputs["prediction"] = Node("choose", self._compute_argmax(responses), *levels)
            program.outputs |= {f"probability_{level}": p for level, p in zip(levels, responses, strict=True)}
        else:
            program.outputs["prediction"] = responses[0]
        for horizon in other_horizons if formula.baselines else ():
            [risk] = self._predict_response(formula.at_horizon(horizon), columns)
            program.outputs[f"risk_by_{horizon:.12g}"] = risk
        if formula.points:
            term_points = [
                column * float(points) for column, points in zip(columns, formula.points, strict=True)
            ]
            program.outputs["points"] = program.assign_total("total_points", "add", [0.0, *term_points])
        program.refusal_count = program.assign_total("refusal_count", "add", [0.0, *self._refusals])
        program.flag = program.assign_total("flag", "concatenate", self._sentences)
        return program

    def add_caution(self, sentence: str) -> None:
        """Put `sentence` in the flag of every row."""
        self._sentences.append(sentence + " ")

    def _add_check(self, condition: Node, code: str, spec: ColumnSpec | None, *, refuses: bool) -> Node:
        """Flag the rows that meet `condition`, and return the test of its stored result."""
        failed = self._program.assign(code, make_indicator(condition))
        self._program.checks.append(failed)
        self._refusals += [failed] * refuses
        has_failed = Node("equal", failed, 1.0)
        self._sentences.append(Node("if", has_failed, self._format_problem(code, spec) + " ", ""))
        return has_failed

    def _read_level(self, spec: ColumnSpec) -> tuple[Node, Node]:
        """Return the 1-based index of the level, twice."""

        def get_index(level: str) -> float:
            return spec.levels.index(level) + 1.0 if level in spec.levels else 0.0

        is_missing = Node("is_missing", spec.name)
        if spec.commonest != NOT_RECORDED:
            self._add_check(is_missing, "missing", spec, refuses=True)
        index = self._program.assign(
            "level", Node("if", is_missing, get_index(spec.commonest), Node("level_index", spec.name))
        )
        is_pooled = OTHER_LEVEL in spec.levels
        is_unknown = self._add_check(
            Node("equal", index, 0.0),
            "other_level" if is_pooled else "unseen_level",
            spec,
            refuses=not is_pooled,
        )
        index = self._program.assign("level", Node("if", is_unknown, get_index(OTHER_LEVEL) or 1.0, index))
        return index, index

    def _read_number(self, spec: ColumnSpec) -> tuple[Node, Node]:
        """Return the raw value, and the value after `ColumnSpec.transform`."""
        program = self._program
        is_missing = self._add_check(Node("is_missing", spec.name), "missing", spec, refuses=True)
        is_unreadable = self._add_check(Node("is_not_number", spec.name), "unreadable", spec, refuses=True)
        raw = value = program.assign(
            "value", Node("if", Node("or", is_missing, is_unreadable), spec.median, Node("input", spec.name))
        )
        if spec.spike is not None:
            value = program.assign("value", Node("if", Node("equal", raw, spec.spike), spec.median, raw))
        if spec.log:
            is_negative = Node("less", value, 0.0)
            is_invalid = self._add_check(
                is_negative if spec.log_shift else Node("or", is_negative, Node("equal", value, 0.0)),
                "below_zero" if spec.log_shift else "not_positive",
                spec,
                refuses=True,
            )
            value = program.assign("value", Node("if", is_invalid, spec.median, value))
        is_outside = Node("or", Node("less", value, spec.low), Node("less", spec.high, value))
        self._add_check(is_outside, "outside_range", spec, refuses=False)
        value = program.assign_clipped("value", value, spec.floor, spec.ceiling)
        if spec.log:
            value = program.assign("log", Node("log", value + spec.log_shift if spec.log_shift else value))
        return raw, value

    def _evaluate_basis(self, formula: Formula, basis: BasisFunction) -> Expression:
        """Return the expression of `TransformedColumns.evaluate_basis`."""
        spec, (raw, x) = formula.get_column_spec(basis.input), self._values[basis.input]
        if len(basis.levels) == 1 and basis.levels[0] in spec.levels:
            return make_indicator(Node("equal", x, spec.levels.index(basis.levels[0]) + 1.0))
        if basis.levels:
            return Node("choose", x, *(float(level in basis.levels) for level in spec.levels))
        if basis.score:
            return Node("choose", x, *spec.scores[basis.score - 1])
        if basis.spike and spec.spike is not None:
            return make_indicator(Node("equal", raw, spec.spike))
        if basis.spline:
            return self._evaluate_spline(x, spec.knots, basis.spline)
        shifted = x - basis.at if basis.at else x
        match basis.shape:
            case "line":
                return shifted
            case "log":
                # The formula holds such a column within its training range, so the argument is positive.
                return Node("log", shifted)
            case "above":
                return make_maximum(shifted, 0.0)
            case "below":
                return make_maximum(basis.at - x, 0.0)
            case "over":
                return make_indicator(Node("less", basis.at, x))
            case "upto":
                return Node("if", Node("less", basis.at, x), 0.0, 1.0)
            case "wave":
                return Node("cos", shifted * (2 * math.pi / basis.period))
            case "blank":
                return make_indicator(Node("is_missing", spec.name))

    def _evaluate_spline(self, x: Node, knots: Sequence[float], k: int) -> Node:
        """Return the `k`-th nonlinear component of a restricted cubic spline, as `compute_spline_component` does."""
        knot, penultimate, last = knots[k - 1], knots[-2], knots[-1]
        hinges = [
            self._program.assign("hinge", make_maximum(x - at, 0.0)) for at in (knot, penultimate, last)
        ]
        cubes = [Node("multiply", hinge, hinge, hinge) for hinge in hinges]
        tail = (cubes[1] * (last - knot) - cubes[2] * (penultimate - knot)) / (last - penultimate)
        return (cubes[0] - tail) / (last - knots[0]) ** 2

    def _predict_response(self, formula: Formula, columns: Sequence[Node]) -> list[Node]:
        """Return the prediction, or each level's probability, as `Formula.predict_response` does."""
        program, etas = self._program, []
        for intercept, coef in zip(
            formula.intercepts.tolist(), formula.coefficient_matrix.T.tolist(), strict=True
        ):
            products = [column * weight for column, weight in zip(columns, coef, strict=True) if weight]
            etas.append(program.assign_total("eta", "add", [intercept, *products]))
        if formula.random_effects and formula.link != "identity":
            variance = self._compute_random_variance(formula, columns)
            if formula.link == "logit":
                return [self._integrate_risk(etas[0], variance)]
            etas = [program.assign("eta", etas[0] + variance / 2.0)]
        if formula.exposure and formula.cap is not None:
            log_rate = program.assign("log_rate", etas[0] - columns[-1])
            etas = [program.assign("eta", make_minimum(log_rate, formula.cap) + columns[-1])]
        else:
            etas = [program.assign_clipped("eta", eta, formula.floor, formula.cap) for eta in etas]
        match formula.link:
            case "identity":
                return etas
            case "logit":
                return [self._compute_expit(etas[0])]
            case "power" if formula.power:
                is_invalid = Node("or", Node("less", etas[0], 0.0), Node("equal", etas[0], 0.0))
                is_invalid = self._add_check(is_invalid, "outside_domain", None, refuses=True)
                base = program.assign("base", Node("if", is_invalid, 1.0, etas[0]))
                return [program.assign_exponential("prediction", Node("log", base) / formula.power)]
            case "log" | "power":
                return [program.assign_exponential("prediction", etas[0])]
            case "hazard":
                return [self._compute_incidence(etas, formula.timing)]
            case "cutpoints":
                cumulative: list[Expression] = [
                    0.0,
                    *(self._compute_expit(cut - etas[0]) for cut in formula.cutpoints),
                    1.0,
                ]
                return [
                    program.assign("probability", Node("subtract", b, a)) for a, b in pairwise(cumulative)
                ]
            case "softmax":
                odds: list[Expression] = [1.0, *(program.assign_exponential("odds", eta) for eta in etas)]
                total = program.assign_total("total_odds", "add", odds)
                return [program.assign("probability", Node("divide", value, total)) for value in odds]

    def _compute_expit(self, eta: Node) -> Node:
        inverse_odds = self._program.assign_exponential("inverse_odds", 0.0 - eta)
        return self._program.assign("probability", Node("divide", 1.0, inverse_odds + 1.0))

    def _compute_random_variance(self, formula: Formula, columns: Sequence[Node]) -> Node:
        """Return the variance of a new cluster's total random effect."""
        assert formula.random_effects
        indices, covariance = formula.random_effects.get_row_covariance(formula.features)
        covariates: list[Expression] = [1.0, *(columns[j] for j in indices)]
        products = [
            Node("multiply", first, second, float(covariance[i, j]))
            for i, first in enumerate(covariates)
            for j, second in enumerate(covariates)
        ]
        return self._program.assign(
            "variance", make_maximum(self._program.assign_total("variance", "add", products), 0.0)
        )

    def _integrate_risk(self, eta: Node, variance: Node) -> Node:
        """Return the mean risk over a normal random effect, by the quadrature of `marginalise_eta`."""
        program = self._program
        eta = program.assign_clipped("eta", eta, -MAX_ABS_LOG_ODDS, MAX_ABS_LOG_ODDS)
        sd = program.assign("sd", Node("sqrt", variance))
        weights = {float(z): math.exp(-(z**2) / 2) for z in QUADRATURE_NODES}
        total = sum(weights.values())
        risks = [self._compute_expit(eta + sd * z) * (weight / total) for z, weight in weights.items()]
        return program.assign_total("probability", "add", risks)

    def _compute_incidence(self, etas: Sequence[Node], timing: Sequence[Sequence[float]]) -> Node:
        """Return the risk by the horizon. In each time step the causes divide the loss of survival by their hazards."""
        program = self._program
        hazards = [
            program.assign_exponential("hazard", program.assign_clipped("eta", eta, None, MAX_LOG_HAZARD))
            for eta in etas
        ]
        if len(hazards) == 1:
            return program.assign("risk", 1.0 - program.assign_exponential("survival", 0.0 - hazards[0]))
        event, competing = hazards
        fractions = list(zip(*timing, strict=True))
        survival = [
            program.assign_exponential("survival", 0.0 - (event * a + competing * b)) for a, b in fractions
        ]
        increments: list[Expression] = [0.0]
        for (before, after), (start, end) in zip(pairwise(survival), pairwise(fractions), strict=True):
            if event_step := end[0] - start[0]:
                total_hazard = event * event_step + competing * (end[1] - start[1])
                increments.append((before - after) * (event * event_step / total_hazard))
        return program.assign_total("risk", "add", increments)

    def _compute_argmax(self, values: Sequence[Node]) -> Node:
        """Return the 1-based index of the first largest of `values`."""
        candidates: list[Expression] = []
        for k, value in enumerate(values):
            earlier = [
                Node("or", Node("less", value, other), Node("equal", value, other)) for other in values[:k]
            ]
            is_beaten = Node("or", *earlier, *(Node("less", value, other) for other in values[k + 1 :]))
            candidates.append(Node("if", is_beaten, 0.0, k + 1.0))
        return self._program.assign_total("likeliest", "add", candidates)
