"""The nesting and crossing of a study's `random` columns, read from their values and never from the outcome's."""

from copy import replace

import numpy as np

from fitbrief.analyses.cohort.exclusions import apply_exclusions
from fitbrief.analyses.cohort.missing_values import count_missing_by_row
from fitbrief.analyses.core.name_resolution import resolve_column_names
from fitbrief.analyses.core.random_factors import MIN_CLUSTERS, RandomFactor, index_combinations, is_nested
from fitbrief.analyses.core.records import Indices, count_distinct
from fitbrief.analyses.core.study import Study
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table


def resolve_random_factors(study: Study, table: Table) -> tuple[Study, tuple[RandomFactor, ...]]:
    """Return `study` with the predictors that its random effects imply, and the grouping factors.

    The first factor is the one that validation leaves out. Raises InputError if a factor has too few clusters, or
    the factors, slopes and `group` contradict each other.
    """
    names = resolve_column_names(table, study.analysis.random)
    if not names:
        return study, ()
    slopes, options = resolve_column_names(table, study.analysis.random_slope), study.predictors
    for name in (name for name in slopes if name in names):
        raise InputError(f'"{name}" is in both --random and --random-slope. A slope is on a predictor.')
    rows = np.flatnonzero(
        apply_exclusions(table, study.exclude, strict=True)[0] & (count_missing_by_row(table, names) == 0)
    )
    kept_names = resolve_column_names(table, (*options.keep, *options.force))
    if names[0] in kept_names:
        raise InputError(
            f'"{names[0]}" has a random effect, so it cannot also be a predictor. Leave one out.'
        )
    factors, treatments = _combine_labels(table, rows, names, kept_names)
    clusters = {factor.name: factor.get_cluster_indices(table, rows) for factor in factors}
    factors = [
        replace(
            factor,
            parent=_find_parent(factor.name, clusters),
            slopes=tuple(
                name
                for name in slopes
                if _has_within_cluster_variation(table, rows, name, clusters[factor.name])
            ),
        )
        for factor in factors
    ]
    for name in (name for name in slopes if not any(name in factor.slopes for factor in factors)):
        raise InputError(
            f'"{name}" varies within fewer than {MIN_CLUSTERS} clusters, so its slope cannot differ between them. '
            "Leave it out of --random-slope; it remains a predictor."
        )
    outer = next(f for f in factors if not f.parent and is_nested(clusters[names[0]], clusters[f.name]))
    group = study.data.group
    if group is False or (group and not is_nested(clusters[outer.name], table[group][rows])):
        raise InputError(
            f'--random "{outer.name}" keeps each of its clusters in one fold, which '
            f"{f'--group "{group}"' if group else '--no-group'} would split. Leave that option out."
        )
    dropped_names = resolve_column_names(table, options.drop)
    included_names = names if options.include is None else resolve_column_names(table, options.include)
    treatments = [name for name in treatments if name in included_names and name not in dropped_names]
    predictors = replace(options, keep=(*options.keep, *treatments), force=(*options.force, *slopes))
    return (
        replace(study, predictors=predictors, data=replace(study.data, group=group or outer.name)),
        (outer, *(factor for factor in factors if factor is not outer)),
    )


def _combine_labels(
    table: Table, rows: Indices, names: tuple[str, ...], kept_names: tuple[str, ...]
) -> tuple[list[RandomFactor], list[str]]:
    """Return a factor for each of `names`, and the names that look like treatments applied within clusters.

    A column labels the parts of the preceding factor's clusters, as in lme4's a/b, if it has too few values to be a
    factor itself, is also a predictor, or is numbered afresh in each cluster.
    """
    factors: list[RandomFactor] = []
    treatments = []
    for name in names:
        labels = index_combinations([table[name][rows]])
        has_few_values = count_distinct(labels) < MIN_CLUSTERS
        if not factors and has_few_values:
            raise InputError(
                f'--random "{name}" needs at least {MIN_CLUSTERS} clusters to estimate their variance, but it has '
                f'{count_distinct(labels)}. Use it as a predictor with --categorical "{name}", or, if it labels the '
                "parts of larger clusters, name those first."
            )
        is_renumbered = bool(factors) and _is_renumbered(labels, factors[-1].get_cluster_indices(table, rows))
        is_label = has_few_values or is_renumbered or name in kept_names
        factors.append(RandomFactor(columns=(*factors[-1].columns, name) if is_label else (name,)))
        if has_few_values and not is_renumbered:
            treatments.append(name)
    return factors, treatments


def _is_renumbered(labels: Indices, clusters: Indices) -> bool:
    """Return whether each of `clusters` has the first k `labels`, with k varying and the pairs replicated."""
    first_rows = np.unique(index_combinations([clusters, labels]), return_index=True)[1]
    label_counts = np.bincount(clusters[first_rows])
    return bool(
        2 * len(first_rows) <= len(labels)
        and np.ptp(label_counts)
        and (labels < label_counts[clusters]).all()
    )


def _find_parent(name: str, clusters: dict[str, Indices]) -> str | None:
    """Return the finest other factor in which the factor `name` is nested. Raises InputError if two coincide."""
    parents = [other for other in clusters if other != name and is_nested(clusters[name], clusters[other])]
    for other in (other for other in parents if is_nested(clusters[other], clusters[name])):
        raise InputError(
            f'--random "{name}" and "{other}" give the same clusters, so their variances cannot be told apart. '
            "Leave one out."
        )
    return max(parents, key=lambda other: clusters[other].max(), default=None)


def _has_within_cluster_variation(table: Table, rows: Indices, name: str, clusters: Indices) -> bool:
    """Return whether the column `name` has several values in at least MIN_CLUSTERS of `clusters`."""
    is_observed = ~np.isnan(values := table[name][rows])
    pairs = index_combinations([clusters[is_observed], values[is_observed]])
    value_counts = np.bincount(clusters[is_observed][np.unique(pairs, return_index=True)[1]])
    return bool(np.count_nonzero(value_counts > 1) >= MIN_CLUSTERS)
