"""Detection of columns whose values label matched sets, clusters, or a survey's strata and PSUs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, chdtr, fdtrc

from fitbrief.analyses.cohort.identifiers import MIN_GROUP_COUNT, MIN_ID_VALUES, Partition
from fitbrief.analyses.core.intraclass_correlation import (
    IntraclassCorrelation,
    compute_correlation,
    rank_columns,
)
from fitbrief.analyses.core.random_factors import index_combinations, is_nested
from fitbrief.analyses.core.records import Floats
from fitbrief.data.column_heuristics import tokenise_name


def _compile_label_name(nouns: str) -> re.Pattern[str]:
    """Return a regex for a tokenised column name that is one of `nouns`, with optional id or code affixes."""
    return re.compile(rf"^(?:(?:id|cod\w*) )?(?:{nouns})(?: ?(?:id|no|nr|num|nummer|number|code))?$")


CLUSTER_NAME = _compile_label_name(
    "cluster|clust|herd|flock|farm|litter|cage|pen|tank|block|school|classroom|teacher|village|district|community"
    "|household|family|practice|physician|surgeon|therapist|interviewer|herde|betrieb|schule|dorf|klinik|troupeau"
    "|ferme|[ée]cole|grappe|bloc|rebaño|granja|escuela|escola|conglomerado|bloque|bloco|scuola|gregge"
)
PSU_NAME = _compile_label_name(r"\w*psu|upm|upa|primary sampling unit")
STRATUM_NAME = _compile_label_name(r"\w*(?:strat(?:um|a|e|o)?|stra|ststr)|schicht")

CASE_NAME = re.compile(r"\b(?:is ?)?(?:cases?|casos?|cas|fall|f[äa]lle|casecontrol|caco)\b|病例|症例|случай")
MATCHED_SET_NAME = re.compile(
    r"\b(?:matched\w*|matching|risk ?set|set(?: ?id)?$|strat(?:um|a)$|emparej|appari)"
)

MATCHING_ALPHA = 1e-6
MIN_MIXED_FRACTION = 0.9
MAX_SET_SIZE = 20  # larger balanced groups are frequency matching, for which an ordinary adjustment suffices
NOMINAL_ALPHA, TREND_ALPHA = 1e-4, 0.01
MAX_SIZE_RATIO = 3  # of the largest cluster to the smallest; a quantity's histogram has a mode and thin tails
MIN_COVARIATE_TREND_Z = 3
MAX_PSUS_PER_STRATUM = 10
MIN_PROVEN_CLUSTERS, MIN_CODE = 10, 100


@dataclass(frozen=True)
class MatchingEvidence:
    set_count: int
    mixed_count: int  # sets with both classes


def measure_matching(x: Floats, is_case: np.ndarray) -> MatchingEvidence | None:
    """Return the evidence that the values of `x` are matched sets of the binary `is_case`, or None if it is weak.

    Matching makes sets more mixed than chance does, whereas clustering and any real effect make them less so.
    """
    observed_mask = ~np.isnan(x)
    _, sets, sizes = np.unique(x[observed_mask], return_inverse=True, return_counts=True)
    if len(sizes) < MIN_GROUP_COUNT or observed_mask.mean() < MIN_MIXED_FRACTION:
        return None
    case_counts, case_fraction = np.bincount(sets, is_case[observed_mask]), is_case[observed_mask].mean()
    mixed_count = int(np.count_nonzero((case_counts > 0) & (case_counts < sizes)))
    if mixed_count < MIN_MIXED_FRACTION * len(sizes):
        return None
    # The binomial tail at the mean probability bounds that of unequal probabilities (Hoeffding, 1956).
    mixed_probability = np.mean(1 - case_fraction**sizes - (1 - case_fraction) ** sizes)
    p_value = float(bdtrc(mixed_count - 1, len(sizes), mixed_probability))
    if (
        sizes.mean() <= MAX_SET_SIZE
    ):  # sets with several cases are often mixed by chance, but not in one ratio
        expected = sizes * case_fraction
        chi_squared = np.sum((case_counts - expected) ** 2 / expected) / (1 - case_fraction)
        p_value = min(p_value, float(chdtr(len(sizes) - 1, chi_squared)))
    return MatchingEvidence(len(sizes), mixed_count) if p_value < MATCHING_ALPHA else None


def is_crossed_factor(x: Floats, sets: Floats, is_case: np.ndarray) -> bool:
    """Return whether `x` varies within `sets`, and yet has exactly the same distribution in both classes.

    That holds for another factor of a balanced layout. An exposure is observed after sampling, so it has such balance
    only by chance, and a matching variable is constant within sets.
    """
    observed_mask = ~np.isnan(x + sets)
    codes, is_case = np.unique_inverse(x[observed_mask]).inverse_indices, is_case[observed_mask]
    return (
        len(codes) > 0
        and np.allclose(np.bincount(codes, is_case), np.bincount(codes) * is_case.mean())
        and not is_nested(index_combinations([sets[observed_mask]]), codes)
    )


def has_case_control_names(set_name: str, outcome_texts: Sequence[str]) -> bool:
    """Return whether `set_name` names matched sets, or one of the outcome's name and levels names a case."""
    return bool(
        MATCHED_SET_NAME.search(tokenise_name(set_name))
        or any(CASE_NAME.search(tokenise_name(text)) for text in outcome_texts)
    )


def has_label_name(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.match(tokenise_name(name)))


def _has_ordered_effect(partition: Partition) -> bool:
    """Return whether the outcome changes gradually from each value to the next, as it does along a quantity."""
    outcome_ranks = rank_columns(partition.table, [partition.outcome], partition.row_indices)
    anova = IntraclassCorrelation.from_groups(partition.groups, outcome_ranks)
    is_smooth = anova.p_value[0] < TREND_ALPHA and anova.local_icc[0] < anova.icc[0] / 3
    return bool(is_smooth or partition.has_trend)


def _has_covariate_trend(partition: Partition) -> bool:
    """Return whether another column rises or falls with the values, which the order of codes would not cause."""
    return any(partition.compute_trend_z(name) >= MIN_COVARIATE_TREND_Z for name in partition.other_names)


def _has_unimodal_counts(partition: Partition) -> bool:
    """Return whether the counts of consecutive values vary widely and have lag-1 correlation above 0.5."""
    counts = partition.counts.astype(float)
    return compute_correlation(counts[1:], counts[:-1]) > 0.5 and counts.max() > MAX_SIZE_RATIO * counts.min()


def is_numbered_cluster(partition: Partition) -> bool:
    """Return whether the values prove that an integer column numbers clusters.

    It counts up through the file in blocks, another column indexes the rows of each block, and its order is
    unrelated to the outcome.
    """
    return (
        partition.group_count >= MIN_PROVEN_CLUSTERS
        and partition.values[0] in (0, 1)
        and partition.is_consecutive
        and partition.is_contiguous
        and partition.has_visits
        and not _has_ordered_effect(partition)
    )


def explain_cluster_codes(partition: Partition) -> str | None:
    """Return the evidence that an integer column may number clusters, or None without any."""
    if partition.group_count < MIN_ID_VALUES or partition.mean_group_size < 2:
        return None
    has_cluster_name = has_label_name(CLUSTER_NAME, partition.name)
    if has_cluster_name and partition.is_contiguous:
        return "it is named as one, and its rows come in blocks"
    if _has_unimodal_counts(partition) or _has_ordered_effect(partition):
        return None
    # Years of school have a cluster's name too, but start above 1, or rise with another column such as income.
    if has_cluster_name and not 1 < partition.values[0] < MIN_CODE and not _has_covariate_trend(partition):
        return "it is named as one, and the order of its values is unrelated to the outcome"
    is_serial = partition.is_consecutive and partition.values[0] % 100 <= 1
    has_dominant_value = partition.counts.max() > partition.counts.sum() / 2
    is_plausible = (
        is_serial
        and not has_dominant_value
        and (
            partition.is_contiguous
            or (partition.group_count >= MIN_GROUP_COUNT and not _has_covariate_trend(partition))
        )
    )
    if is_plausible and partition.intraclass_correlation.has_nominal_effect(NOMINAL_ALPHA)[-1]:
        return "the outcome differs between its values, but not in their order"
    return None


def is_nested_psu(psu: Partition, stratum: Partition) -> bool:
    """Return whether `psu` numbers a few clusters within each value of `stratum`, and means nothing by itself.

    Some column then differs between a stratum's PSUs, and no column differs in the same way in all strata.
    """
    table, rows = stratum.table, stratum.row_indices
    rows = rows[np.isin(table[psu.name][rows], psu.values)]
    names = [name for name in (*stratum.other_names, stratum.outcome) if name != psu.name]
    if (
        psu.group_count > MAX_PSUS_PER_STRATUM
        or psu.values[0] != 1
        or not psu.is_consecutive
        or not len(rows)
    ):
        return False
    strata, codes = (np.unique_inverse(table[p.name][rows]).inverse_indices for p in (stratum, psu))
    cells = np.unique_inverse(strata * psu.group_count + codes).inverse_indices
    between_df, within_df = cells.max() - strata.max(), len(rows) - cells.max() - 1
    if between_df < max(int(strata.max()), 2 * psu.group_count) or within_df < between_df:
        return False
    nested_p_values, main_p_values = [], []
    for x in rank_columns(table, names, rows):
        x -= (np.bincount(strata, x) / np.bincount(strata))[strata]
        between, main = (
            float(np.sum(np.bincount(groups, x) ** 2 / np.bincount(groups))) for groups in (cells, codes)
        )
        if 1e-9 < between < x @ x - 1e-9:
            main_df = psu.group_count - 1
            interaction_variance = max(between - main, 1e-12) / (between_df - main_df)
            nested_p_values.append(
                fdtrc(between_df, within_df, between / between_df / ((x @ x - between) / within_df))
            )
            main_p_values.append(fdtrc(main_df, between_df - main_df, main / main_df / interaction_variance))
    return min(nested_p_values, default=1) < NOMINAL_ALPHA**2 and min(main_p_values) > TREND_ALPHA / len(
        names
    )
