"""Merging of a dosing formula's factor levels into groups whose coefficients differ significantly."""

from collections.abc import Sequence
from math import comb

import numpy as np

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec, OutOfFoldValues
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.training import TrainingSet

WALD_THRESHOLD = 3.84  # chi-squared(1) at 5%: groups with a smaller squared z are merged
MAX_GROUPS_FOR_REFIT = 12  # with this many groups or fewer, the formula is refitted after every merge
BIN_WIDTH_IN_ERRORS, MAX_BINS = 2, 60  # bin width in standard errors of the scores, and the maximum bin count

LevelGroups = list[tuple[str, ...]]  # a factor's levels, in groups that share a coefficient


def make_specified_groups(column_spec: ColumnSpec, merges: Sequence[Sequence[str]]) -> LevelGroups:
    """Partition the levels of `column_spec` as the user's `merges` specify; each unlisted level is its own group."""

    def get_group(level: str) -> tuple[str, ...]:
        merged_levels = next((merge for merge in merges if level in merge), [level])
        return tuple(other for other in column_spec.levels if other in merged_levels)

    return list(dict.fromkeys(map(get_group, column_spec.levels)))


def make_initial_groups(training_set: TrainingSet, column_spec: ColumnSpec) -> LevelGroups:
    """Return one group per level or, for a target-encoded factor, one per bin of scores in ascending order."""
    if not column_spec.scores:
        return [(level,) for level in column_spec.levels]
    level_bins = _bin_scores(training_set, column_spec)[0]
    return [
        tuple(column_spec.levels[k] for k in np.flatnonzero(level_bins == bin_index))
        for bin_index in np.unique(level_bins)
    ]


def _bin_scores(training_set: TrainingSet, column_spec: ColumnSpec) -> tuple[Indices, Indices]:
    """Return the bin index of each level by its score, and of each row by its held-out score. No bin is empty."""
    scores, held_out_scores = (
        np.array(column_spec.scores[0]),
        training_set.out_of_fold_scores[BasisFunction(column_spec.name, score=1)],
    )
    bin_width = max(BIN_WIDTH_IN_ERRORS * column_spec.score_error, np.ptp(scores) / MAX_BINS)
    grid_indices, row_bins = np.unique_inverse(
        np.round(held_out_scores[training_set.row_indices] / bin_width)
    )
    counts = np.bincount(row_bins, training_set.frequencies)
    centres = np.intersect1d(grid_indices[counts >= MIN_CELL_SIZE], np.round(scores / bin_width)) * bin_width
    edges = (centres[1:] + centres[:-1]) / 2
    return edges.searchsorted(scores), edges.searchsorted(held_out_scores)


def compute_held_out_indicators(
    training_set: TrainingSet, level_groups: dict[str, LevelGroups]
) -> OutOfFoldValues:
    """Return 0/1 columns for the groups of target-encoded factors, from held-out scores so that no row's own
    outcome leaks.
    """
    indicators: OutOfFoldValues = {}
    for column_spec in (
        column_spec
        for column_spec in training_set.design_spec.inputs
        if column_spec.scores and column_spec.name in level_groups
    ):
        level_bins, row_bins = _bin_scores(training_set, column_spec)
        bin_by_level = dict(zip(column_spec.levels, level_bins.tolist(), strict=True))
        for group in level_groups[column_spec.name]:
            indicators[BasisFunction(column_spec.name, group)] = np.isin(
                row_bins, list({bin_by_level[level] for level in group})
            )
    return indicators


def merge_closest_groups(
    training_set: TrainingSet, level_groups: dict[str, LevelGroups], formula: Formula, covariance: Floats
) -> dict[str, LevelGroups] | None:
    """Merge the two level groups with the smallest Wald statistic relative to its threshold; None if all
    differ significantly.

    Ordered levels and score bins merge only with neighbours. While a factor has more than
    MAX_GROUPS_FOR_REFIT groups, merging continues without a refit, by conditioning the coefficients and
    `covariance` on each equality constraint.
    """
    coefficient_index = {(f.term, f.parts[0].levels): j + 1 for j, f in enumerate(formula.features)}
    # An extra coefficient with zero value and variance represents the reference groups.
    beta, covariance = np.r_[formula.intercept, formula.coefficients, 0], np.pad(covariance, (0, 1))
    groups = {name: [set(group) for group in factor_groups] for name, factor_groups in level_groups.items()}
    group_indices = {
        name: [coefficient_index.get((name, group), -1) for group in factor_groups]
        for name, factor_groups in level_groups.items()
    }
    merge_count = 0
    while not merge_count or max(map(len, group_indices.values())) > MAX_GROUPS_FOR_REFIT:
        candidates = [
            pair
            for name, factor_groups in group_indices.items()
            for pair in _find_closest_pair(training_set, name, factor_groups, beta, covariance)
        ]
        if not candidates or min(candidates)[0] >= 1:
            break
        _, name, a, b = min(candidates)
        i, j = group_indices[name][a], group_indices[name].pop(b)
        groups[name][a] |= groups[name].pop(b)
        contrast_covariance = covariance[i] - covariance[j]
        gain = contrast_covariance / max(contrast_covariance[i] - contrast_covariance[j], 1e-300)
        beta, covariance = beta - gain * (beta[i] - beta[j]), covariance - np.outer(gain, contrast_covariance)
        merge_count += 1
    if not merge_count:
        return None
    levels = {name: training_set.design_spec.get_column_spec(name).levels for name in groups}
    return {
        name: [tuple(filter(g.__contains__, levels[name])) for g in factor_groups]
        for name, factor_groups in groups.items()
    }


def _find_closest_pair(
    training_set: TrainingSet, name: str, coefficient_indices: list[int], beta: Floats, covariance: Floats
) -> list[tuple[float, str, int, int]]:
    """Return [(squared z / threshold, name, a, b)] for the closest groups a and b of factor `name`; [] if
    none may merge.
    """
    if len(coefficient_indices) <= 1 + (name in training_set.settings.predictors.force):
        return []
    column_spec, first = (
        training_set.design_spec.get_column_spec(name),
        np.arange(len(coefficient_indices) - 1),
    )
    if column_spec.scores or name in training_set.settings.ordered:
        (a, b), threshold = (first, first + 1), WALD_THRESHOLD
    else:  # unordered levels: the threshold rises with the number of pairs, to correct for multiplicity
        (a, b), threshold = (
            np.triu_indices(len(coefficient_indices), 1),
            WALD_THRESHOLD + 2 * np.log(comb(len(column_spec.levels), 2)),
        )
    i, j = np.take(coefficient_indices, a), np.take(coefficient_indices, b)
    variance = covariance[i, i] + covariance[j, j] - 2 * covariance[i, j]
    ratios = (beta[i] - beta[j]) ** 2 / np.maximum(variance, 1e-300) / threshold
    best = ratios.argmin()
    return [(float(ratios[best]), name, int(a[best]), int(b[best]))]
