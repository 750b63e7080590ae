"""A mixed model for a `group` column with too few values to select and tune models by."""

from copy import replace

import numpy as np

from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.cohort.exclusions import apply_exclusions
from fitbrief.analyses.cohort.size_checks import MIN_SUBJECTS
from fitbrief.analyses.core.compatibility import is_compatible, list_features
from fitbrief.analyses.core.intraclass_correlation import count_runs
from fitbrief.analyses.core.random_factors import MIN_CLUSTERS, index_combinations
from fitbrief.analyses.core.records import Finding, Floats, Indices, caution, count_distinct
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.kinds.registry import infer_kind_name
from fitbrief.data.table import Table


def model_few_groups(study: Study, table: Table) -> tuple[Study, list[Finding]]:
    """Return `study` with `random` if its `group` has enough values for a mixed model, but fewer than MIN_SUBJECTS.

    The study is unchanged if it uses a feature that a mixed model excludes.
    """
    options = study.analysis
    if not study.data.group or options.random or options.models not in (None, ("full",)):
        return study, []
    name = table.get_column(study.data.group).name
    is_observed = ~np.isnan(table[name] + table[study.outcome.column])
    rows = np.flatnonzero(apply_exclusions(table, study.exclude, strict=True)[0] & is_observed)
    block_count = len(np.unique(table[name][rows]))
    if not MIN_CLUSTERS <= block_count < MIN_SUBJECTS:
        return study, []
    features = list_features(study, infer_kind_name(study, table, rows))
    if not all(is_compatible("random", feature) for feature in features):
        return study, []
    blocks = index_combinations([table[name][rows]])
    candidates = (other for other in CandidateColumns(study, table).names if other != name)
    treatment = next((n for n in candidates if is_whole_plot_factor(table[n][rows], blocks)), None)
    treatments = (treatment,) if treatment else ()
    study = replace(
        study,
        analysis=replace(options, random=(name, *treatments), prespecified=True),
        predictors=replace(study.predictors, keep=(*study.predictors.keep, *treatments)),
    )
    return study, [caution("blocks_modelled", column=name, count=block_count, treatment=treatment)]


def is_whole_plot_factor(x: Floats, blocks: Indices) -> bool:
    """Return whether each value of `x` fills one run of several adjacent rows in every one of `blocks`.

    If the rows were merely sorted so, the extra random effect is a treatment-by-block interaction, which is also valid.
    """
    if np.isnan(x).any():
        return False
    plots, level_count = index_combinations([blocks, x]), len(np.unique(x))
    return bool(
        level_count > 1
        and count_runs(plots.astype(float)) == count_distinct(plots) == level_count * count_distinct(blocks)
        and np.bincount(plots).min() > 1
    )
