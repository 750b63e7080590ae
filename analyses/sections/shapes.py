"""Partial dependence of the curved formula on each input and interaction, and its skill over the best linear
formula.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.records import Estimate, Finding, Result, note
from fitbrief.analyses.inference.regression_diagnostics import HIGH_VIF, compute_vif
from fitbrief.analyses.sections.effect_curves import EffectCurve, EffectPlotBuilder, InteractionEffect
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.model_comparison import POINTS_MODEL

MAX_TERMS, MAX_INTERACTIONS = 12, 6


class Shapes(Result):
    is_nonlinear: bool = Field(validation_alias="bent", serialization_alias="bent")
    curves: list[EffectCurve] = []  # noqa: RUF012 (pydantic copies it). The most important first; none unless recommended
    pairs: list[InteractionEffect] = []  # noqa: RUF012
    all_pairs: int = 0
    resamples: int = 0
    straight: str | None = None  # the best linear formula
    gain: Estimate | None = None  # over that


def analyse_shapes(evidence: Evidence) -> Shapes | None:
    """Return the curved model's effect curves and interactions; None if it was not validated, and no curves
    unless it is recommended.
    """
    if "curved" not in evidence.validated:
        return None
    is_nonlinear = evidence.formula_models["curved"].is_nonlinear
    if evidence.recommended != "curved" or not is_nonlinear:
        return Shapes(is_nonlinear=is_nonlinear)
    formula, bootstrap_fits = evidence.formula, evidence.bootstrap_fits
    builders = [EffectPlotBuilder(evidence, k) for k in range(len(formula.intercepts))]

    def get_builder(*names: str) -> EffectPlotBuilder:
        return builders[
            _find_most_affected_class(evidence, set(names))
            if formula.link_function.has_predictor_per_level
            else 0
        ]

    inputs = {column_spec.name: column_spec for column_spec in formula.inputs}
    interaction_inputs = {
        f.term: names for f in formula.features if len(names := {p.input for p in f.parts}) > 1
    }
    pairs = [
        [inputs[name] for name in inputs if name in interaction_inputs[term]]
        for term in evidence.ranked_terms
        if term in interaction_inputs
    ]
    linear_models = [name for name in evidence.candidate_models if name not in ("curved", POINTS_MODEL)]
    best_linear_model = min(linear_models, key=lambda name: evidence.mean_losses[name], default=None)
    return Shapes(
        findings=tuple(_report_collinearity(evidence)),
        is_nonlinear=True,
        curves=[
            get_builder(name).build_curve(inputs[name], pairs)
            for name in [n for n in evidence.ranked_terms if n in inputs][:MAX_TERMS]
        ],
        pairs=[get_builder(a.name, b.name).build_interaction(a, b) for a, b in pairs[:MAX_INTERACTIONS]],
        all_pairs=len(pairs),
        resamples=len(bootstrap_fits.formulas["curved"]) if bootstrap_fits else 0,
        straight=best_linear_model,
        gain=evidence.estimate_skill("curved", reference=best_linear_model) if best_linear_model else None,
    )


def _find_most_affected_class(evidence: Evidence, names: set[str]) -> int:
    """Return the index of the linear predictor that the inputs `names` affect most.

    The criterion is their contribution's variance over the rows of that class and the reference class,
    times the class size.
    """
    formula, data = evidence.formula, evidence.data
    feature_mask = [
        names <= {basis_function.input for basis_function in feature.parts} for feature in formula.features
    ]
    contributions, y = (
        formula.encode(data.table, data.sample_indices)[:, feature_mask]
        @ formula.coefficient_matrix[feature_mask],
        data.y[data.sample_indices],
    )
    return int(
        np.argmax([x[(y == 0) | (y == k)].var() * np.sum(y == k) for k, x in enumerate(contributions.T, 1)])
    )


def _report_collinearity(evidence: Evidence) -> Iterator[Finding]:
    """Yield a note that lists the numeric inputs whose variance inflation factor exceeds `HIGH_VIF`."""
    numeric_inputs, data = (
        [column_spec for column_spec in evidence.formula.inputs if not column_spec.levels],
        evidence.data,
    )
    if 1 < len(numeric_inputs) < data.row_count / 2:
        X = np.column_stack(
            [column_spec.read_transformed(data.table, data.sample_indices) for column_spec in numeric_inputs]
        )
        inflation = compute_vif(X, np.array([column_spec.name for column_spec in numeric_inputs]))
        if collinear_terms := [name for name, factor in inflation.items() if factor > HIGH_VIF]:
            yield note("collinear", exact=False, terms=list(collinear_terms))
