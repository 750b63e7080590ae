"""Detection of complete and quasi-complete separation in a logistic model."""

from collections.abc import Iterator

import numpy as np

from fitbrief.analyses.core.records import Finding, Floats, caution, note
from fitbrief.analyses.core.weighted import compute_weighted_mean
from fitbrief.analyses.validation.model_comparison import ModelComparison

SEPARATION_ALPHA = 0.01


def has_perfect_ranking(y: Floats, predicted: Floats) -> bool:
    """Return whether, in any repeat of `predicted` (repeats x rows), every event ranks above every non-event."""
    return bool((predicted[:, y == 1].min(axis=1) > predicted[:, y == 0].max(axis=1)).any())


def is_completely_separated(evidence: ModelComparison) -> bool:
    """Return whether the recommended formula separates the classes, however it was penalised.

    With fewer than two rows a parameter any two classes can be separated, so only test folds then count.
    """
    data, predictions = evidence.data, evidence.scored
    if has_perfect_ranking(predictions.y, predictions.predicted):
        return True
    has_enough_rows = data.row_count > 2 * data.parameter_count + 1
    return has_enough_rows and has_perfect_ranking(data.y, evidence.formula.predict_eta(data.table)[None])


def report_separation(evidence: ModelComparison) -> Iterator[Finding]:
    """Yield a finding if the recommended model is separated, or if one of its levels contains only one class."""
    levels, complete = find_single_class_levels(evidence), is_completely_separated(evidence)
    separated = complete or evidence.formula_models[evidence.recommended].separated
    if levels or separated:
        # A small level can contain one class by chance, and a penalty handles that.
        yield (caution if separated or min(levels.values()) < SEPARATION_ALPHA else note)(
            "separation",
            model=evidence.recommended,
            complete=complete,
            by_chance=min(levels.values(), default=0) >= SEPARATION_ALPHA,
            levels=[list(pair) for pair in sorted(levels, key=levels.__getitem__)],
        )


def find_single_class_levels(evidence: ModelComparison) -> dict[tuple[str, str], float]:
    """Map each (column, level) of the formula whose rows all have one outcome to the probability of that by chance.

    0/1 columns count as factors. The probability is Bonferroni-corrected for the column's number of levels.
    """
    p_values, y = {}, evidence.encoder.to_scalar_outcome(evidence.data.y)
    frequencies = evidence.data.frequencies
    # target encoding shrinks the others
    for column_spec in (column_spec for column_spec in evidence.formula.inputs if not column_spec.scores):
        x = column_spec.read_transformed(evidence.data.table)
        if column_spec.levels or ((column_spec.low, column_spec.high) == (0, 1) and np.isin(x, (0, 1)).all()):
            codes, levels = x.astype(np.intp), column_spec.levels or ("0", "1")
            counts = np.bincount(codes, frequencies)
            event_rates = np.bincount(codes, y) / np.bincount(codes)
            for k in np.flatnonzero((event_rates == 0) | (event_rates == 1)):
                p_values[column_spec.name, levels[k]] = float(
                    compute_weighted_mean(y == event_rates[k], frequencies) ** counts[k] * (len(levels) - 1)
                )
    return p_values
