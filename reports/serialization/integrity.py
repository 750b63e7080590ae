"""Consistency checks for stored models. A file can be valid by the schema and still lack part of a formula."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fitbrief.analyses.validation.model_results import ModelResult


def check_uniform_keys(stored_models: dict[str, Any]) -> None:
    """Raise ValueError if an object lacks a key that the other objects of its type have.

    The schema would substitute a default, such as `log = False`, and so change the predictions. One version of
    fitbrief wrote the whole file, so objects at the same path have the same keys.
    """
    key_sets: defaultdict[str, set[frozenset[str]]] = defaultdict(set)

    def collect_keys(node: Any, path: str) -> None:
        if isinstance(node, dict):
            key_sets[path].add(frozenset(node))
            for key, child in node.items():
                collect_keys(child, f"{path}.{key}")
        elif isinstance(node, list) and node and isinstance(node[0], dict):
            for child in node:
                collect_keys(child, path)

    for model in stored_models.values():
        key_sets["model"].add(frozenset(model))
        for key in ("formula", "interval"):
            collect_keys(model.get(key), key)
    for path, variants in key_sets.items():
        if len(variants) > 1:
            raise ValueError(f"the objects at {path} have different keys")


def check_model(model: ModelResult, outcome_levels: Sequence[str]) -> None:
    """Evaluate the model's formula and interval on a typical row and on a row of missing values.

    Raises
    ------
    ValueError, LookupError
        If a coefficient, input, knot, level or cutpoint that the evaluation needs is absent.
    """
    if (formula := model.formula) is None:
        return
    for feature in formula.features:
        if not feature.parts:
            raise ValueError(f"a feature of term {feature.term!r} has no parts")
    knot_counts = {spec.name: len(spec.knots) for spec in formula.inputs}
    for basis_function in (
        basis_function for feature in formula.features for basis_function in feature.parts
    ):
        if basis_function.spline > max(knot_counts[basis_function.input] - 2, 0):
            raise ValueError(
                f"input {basis_function.input!r} has too few knots for spline component {basis_function.spline}"
            )
    table = formula.make_reference_table(2, {})
    table.values[1] = np.nan
    with np.errstate(all="ignore"):
        predictions = formula.predict_response(table)
        if model.interval:
            model.interval.predict_with_bounds(formula, formula.encode(table))
    if len(outcome_levels) > 2 and predictions.shape[1:] != (len(outcome_levels),):
        raise ValueError(
            f"predictions have shape {predictions.shape} for {len(outcome_levels)} outcome levels"
        )
