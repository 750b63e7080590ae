"""Missingness patterns of the model's columns, and multiply imputed against complete-case effects."""

from collections.abc import Sequence
from copy import replace
from typing import Any

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.disclosure import has_min_subjects
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Indices, Real, Record, Result
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.inference.coefficient_inference import Effect, estimate_contrasts
from fitbrief.analyses.procedures.model_effects import estimate_effects
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.validation.evidence import Evidence

MAX_COLUMNS, MAX_PATTERNS, MAX_EFFECTS = 8, 5, 8
MIN_RELATIVE_DIFFERENCE = 0.1  # of an effect; on a large table, far smaller ones are significant
MIN_ROWS_PER_PARAMETER = 2  # for the complete-case fit


class MissingColumn(Record):
    column: str
    missing_fraction: Real = Field(validation_alias="share", serialization_alias="share")  # of the rows
    # the columns that it is estimated from
    auxiliary_variables: list[str] = Field(validation_alias="clues", serialization_alias="clues")
    explained: Real


class MissingnessPattern(Record):
    columns: list[str]
    rows: int


class EffectComparison(Record):
    pooled: Effect
    complete: Estimate


class Missing(Result):
    incomplete: int  # rows with a missing value in one of the formula's columns
    columns: int  # that have one
    gaps: list[MissingColumn]  # the most frequently missing
    patterns: list[MissingnessPattern]
    other_rows: int  # whose patterns are not listed
    model: str = ""  # whose effects are compared: the recommended one, or else the best that was pooled
    imputations: int = 0
    complete: int = 0  # rows, for that model
    effects: tuple[EffectComparison, ...] = ()
    differing: tuple[str, ...] = ()  # inputs whose two effects differ significantly and materially


def analyse_missingness(evidence: Evidence) -> Missing | None:
    """Return the missingness summary of the recommended formula's columns, or None if too few subjects have
    missing values.
    """
    if not evidence.has_signal:
        return None
    formula, data, groups = evidence.formula, evidence.data, evidence.data.groups
    missing_masks = formula.find_missing_values(evidence.data.table)
    if not missing_masks or not has_min_subjects(
        groups[incomplete_mask := np.any(list(missing_masks.values()), axis=0)]
    ):
        return None
    missing_columns = []
    for name in sorted(missing_masks, key=lambda name: -data.count_rows(missing_masks[name]))[:MAX_COLUMNS]:
        imputer = formula.get_column_spec(name).fill
        auxiliary_variables, explained = (imputer.columns, imputer.r_squared) if imputer else ([], np.nan)
        missing_columns.append(
            MissingColumn(
                column=name,
                missing_fraction=data.count_rows(missing_masks[name]) / data.row_count,
                auxiliary_variables=auxiliary_variables,
                explained=explained,
            )
        )
    incomplete_row_masks = [missing_mask[incomplete_mask] for missing_mask in missing_masks.values()]
    listed_patterns = find_missingness_patterns(
        list(missing_masks),
        np.array(incomplete_row_masks).T,
        groups[incomplete_mask],
        select_weights(data.frequencies, incomplete_mask),
    )
    result = Missing(
        incomplete=data.count_rows(incomplete_mask),
        columns=len(missing_masks),
        gaps=missing_columns,
        patterns=listed_patterns,
        other_rows=data.count_rows(incomplete_mask) - sum(pattern.rows for pattern in listed_patterns),
    )
    imputed_models = [name for name in evidence.candidate_models if evidence.formula_models[name].pooled]
    if not imputed_models:
        return result
    name = min(imputed_models, key=lambda name: (name != evidence.recommended, evidence.mean_losses[name]))
    return replace(result, **_compare_complete_case(evidence, name))


def find_missingness_patterns(
    names: Sequence[str], missing_mask: np.ndarray, groups: Indices, frequencies: Floats | None = None
) -> list[MissingnessPattern]:
    """Return the most frequent row patterns of `missing_mask` (rows x `names`).

    For disclosure control, each pattern covers several subjects, and so does the remainder, which
    subtraction would reveal.
    """
    packed = np.ascontiguousarray(np.packbits(missing_mask, axis=1))
    _, first_rows, pattern_indices = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
    counts = np.bincount(pattern_indices, frequencies).astype(np.intp)
    listed_indices = [
        k
        for k in np.argsort(-counts, kind="stable")[:MAX_PATTERNS]
        if has_min_subjects(groups[pattern_indices == k])
    ]
    if (
        listed_indices
        and len(unlisted_groups := groups[~np.isin(pattern_indices, listed_indices)])
        and not has_min_subjects(unlisted_groups)
    ):
        listed_indices.pop()
    return [
        MissingnessPattern(
            columns=[names[j] for j in np.flatnonzero(missing_mask[first_rows[k]]).tolist()],
            rows=int(counts[k]),
        )
        for k in listed_indices
    ]


def _has_material_difference(effect: EffectComparison, is_ratio: bool) -> bool:
    """Return whether the pooled effect is outside the complete-case interval, by a large relative difference."""
    pooled, complete = effect.pooled.size.value, effect.complete
    with np.errstate(divide="ignore"):
        pooled_effect, complete_case_effect = (
            np.log([pooled, complete.value]) if is_ratio else (pooled, complete.value)
        )
    return (pooled < complete.low or pooled > complete.high) and bool(
        abs(pooled_effect - complete_case_effect) > MIN_RELATIVE_DIFFERENCE * abs(pooled_effect)
    )


def _compare_complete_case(evidence: Evidence, name: str) -> dict[str, Any]:
    """Refit model `name` on the complete rows, and return the fields of Missing that compare its effects with
    the pooled ones.
    """
    data, kind, model = evidence.data, evidence.kind, evidence.formula_models[name]
    formula, levels = model.formula.without_exposure.for_current_values, evidence.settings.target.levels
    assert model.pooled is not None
    assert model.pooled.between_imputation is not None
    fields: dict[str, Any] = {"model": name, "imputations": model.pooled.between_imputation.imputations}
    complete_indices = np.flatnonzero(~np.any(list(formula.find_missing_values(data.table).values()), axis=0))
    has_enough_rows = len(np.unique(data.groups[complete_indices])) > 2 and data.count_rows(
        complete_indices
    ) > MIN_ROWS_PER_PARAMETER * len(model.pooled.estimate)
    if not (has_enough_rows and kind.encoder.can_fit(data.y[complete_indices])):
        return fields
    X = formula.encode(data.table, complete_indices, evidence.training_set.out_of_fold_scores)
    complete_case_fit = kind.fitter.refit_rows(model, X, TrainingSet(data, complete_indices, kind.fitter))
    if not complete_case_fit.converged:
        return fields
    contrasts = estimate_effects(model, data, kind.fitter).contrasts
    coef = complete_case_fit.estimate.reshape(len(formula.features) + 1, -1)
    pairs = zip(
        estimate_contrasts(formula, contrasts, model.pooled, levels),
        estimate_contrasts(
            formula.with_coefficients(coef[0], coef[1:]), contrasts, complete_case_fit, levels
        ),
        strict=True,
    )
    # A level that no complete row has gets no p-value there.
    effects = [
        EffectComparison(
            pooled=pooled_effect,
            complete=UNDEFINED if np.isnan(complete_case_effect.p_value) else complete_case_effect.size,
        )
        for pooled_effect, complete_case_effect in pairs
    ]
    effects = effects[:MAX_EFFECTS]
    differing_effects = [
        effect
        for effect in effects
        if _has_material_difference(
            effect, is_ratio=bool(formula.link_function.to_reported_scale(np.zeros(1))[0])
        )
    ]
    differing_inputs = tuple(dict.fromkeys(effect.pooled.contrast.input for effect in differing_effects))
    return fields | {
        "complete": data.count_rows(complete_indices),
        "effects": tuple(effects),
        "differing": differing_inputs,
    }
