"""The effect within subgroups, with Wald tests of interaction and Holm's correction for their number."""

from copy import replace
from itertools import pairwise

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.name_resolution import factorise_column
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.effects.design import ExposureDesign, is_exposure_aliased
from fitbrief.analyses.effects.measures import ExposureEffects, get_event_counts, get_family
from fitbrief.analyses.effects.records import SubgroupAnalysis, SubgroupEffect
from fitbrief.analyses.effects.regression import compute_wald_p_value
from fitbrief.analyses.procedures.training import Fitter
from fitbrief.data.errors import InputError
from fitbrief.data.numbers import format_number
from fitbrief.data.table import Table

MAX_NUMERIC_LEVELS = 5  # a number with more distinct values is split at its median
MAX_SUBGROUP_LEVELS = 20
MIN_ROWS_PER_CELL = 5  # of one exposure level within a subgroup


def split_at_quantiles(x: Floats, part_count: int, sample_indices: Indices) -> tuple[list[str], Indices]:
    """Return the labels of up to `part_count` nonempty ranges of `x`, and each row's range index (-1 if missing).

    The ranges divide `x[sample_indices]` evenly.
    """
    distinct, observed = np.unique(x[~np.isnan(x)]), x[sample_indices[~np.isnan(x[sample_indices])]]
    quantiles = np.quantile(observed, np.arange(1, part_count) / part_count, method="lower")
    rounded = np.array([float(f"{value:.3g}") for value in quantiles])
    has_same_parts = (
        np.abs(
            np.mean(observed[:, None] <= rounded, axis=0) - np.mean(observed[:, None] <= quantiles, axis=0)
        )
        < 0.02
    ).all()
    cuts = np.unique(np.clip(rounded if has_same_parts else quantiles, distinct[0], distinct[-2]))
    texts = [format_number(float(f"{cut:.7g}")) for cut in cuts]
    labels = [
        f"up to {texts[0]}",
        *(f"over {a} to {b}" for a, b in pairwise(texts)),
        f"over {texts[-1]}",
    ]
    return labels, np.where(np.isnan(x), -1, cuts.searchsorted(x))


def compute_holm_p_values(p_values: Floats) -> Floats:
    """Return Holm's adjusted p-values. NaNs stay NaN, and do not count as tests."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    multipliers = np.isfinite(p_values).sum() - np.arange(len(p_values))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * multipliers), 1)
    return adjusted


def analyse_subgroups(
    fitter: Fitter, data: Dataset, design: ExposureDesign, table: Table
) -> list[SubgroupAnalysis]:
    """Return the effect at each level of each column of `table`, which has the rows of `data`."""
    analyses = [_analyse_column(fitter, data, design, table, column.name) for column in table.columns]
    adjusted = compute_holm_p_values(np.array([analysis.p_value for analysis in analyses]))
    return [
        replace(analysis, holm_p_value=p) for analysis, p in zip(analyses, adjusted.tolist(), strict=True)
    ]


def _analyse_column(
    fitter: Fitter, data: Dataset, design: ExposureDesign, table: Table, name: str
) -> SubgroupAnalysis:
    """Fit the adjusted model with a separate exposure effect, and intercept, at each level of column `name`."""
    column, codes = factorise_column(table, name)
    labels = list(column.levels)
    if not table.get_column(name).levels and len(labels) > MAX_NUMERIC_LEVELS:
        labels, codes = split_at_quantiles(table[name], 2, data.representative_indices)
    if len(np.unique(codes)) > MAX_SUBGROUP_LEVELS:
        raise InputError(
            f'--subgroup "{name}" has more than {MAX_SUBGROUP_LEVELS} levels. Merge some of them.'
        )
    cells = np.zeros(len(data), np.intp) if design.level_indices is None else design.level_indices

    def is_estimable(mask: np.ndarray) -> bool:
        if (
            np.bincount(cells[mask], select_weights(data.frequencies, mask), cells.max() + 1).min()
            < MIN_ROWS_PER_CELL
        ):
            return False
        # A cell without events has no finite ratio, except by Firth's method for two classes.
        events = get_event_counts(fitter, data.y)
        has_events = (
            events is None
            or get_family(fitter) == "binomial"
            or bool(np.bincount(cells[mask], events[mask]).all())
        )
        return (
            has_events
            and fitter.encoder.can_fit(data.y[mask])
            and bool(np.ptp(design.exposure[mask], axis=0).all())
        )

    kept = [k for k in range(len(labels)) if is_estimable(codes == k)]
    rows = np.flatnonzero(np.isin(codes, kept))
    unestimated = SubgroupAnalysis(
        column=name, effects=[], rows_omitted=data.row_count, p_value=np.nan, holm_p_value=np.nan
    )
    if len(kept) < 2:
        return unestimated
    indicators = (codes[rows, None] == kept).astype(float)
    exposure = (indicators[:, :, None] * design.exposure[rows, None]).reshape(len(rows), -1)
    covariate_sets = [
        np.hstack([indicators[:, 1:], covariates[rows]]) for covariates in design.covariate_sets
    ]
    if is_exposure_aliased(exposure, covariate_sets[0]):
        return unestimated
    selectors = np.eye(len(kept))
    spec = replace(design.spec, features=design.spec.features * len(kept))
    interacted = ExposureDesign(spec, exposure, covariate_sets, np.eye(exposure.shape[1]), [], None)
    effects = ExposureEffects.fit(fitter, data.select_rows(rows), interacted)
    changes = design.settings[1:] - design.settings[0]
    return SubgroupAnalysis(
        column=name,
        effects=[
            SubgroupEffect(
                level=labels[k],
                rows=data.count_rows(codes == k),
                estimates=[effects.estimate_conditional(row) for row in np.kron(selector, changes)],
            )
            for k, selector in zip(kept, selectors, strict=True)
        ],
        rows_omitted=data.row_count - data.count_rows(rows),
        p_value=compute_wald_p_value(effects.coefficients, np.kron(selectors[1:] - selectors[0], changes)),
        holm_p_value=np.nan,
    )
