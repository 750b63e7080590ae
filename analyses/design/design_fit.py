"""Fitting of a design spec on training rows: detection limits, spikes, log transforms, knots and reference levels."""

import math
from collections.abc import Sequence
from copy import replace
from functools import partial
from itertools import product

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE, has_min_subjects
from fitbrief.analyses.core.frequencies import sample_rows
from fitbrief.analyses.core.options import Predictors, Settings
from fitbrief.analyses.core.order_statistics import (
    compute_sorted_quantiles,
    select_order_statistics,
    sort_with_weights,
)
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import (
    NOT_RECORDED,
    OTHER_LEVEL,
    BasisFunction,
    ColumnSpec,
    DesignSpec,
    Feature,
    Product,
)
from fitbrief.analyses.design.detection_limits import choose_common_limits
from fitbrief.analyses.design.interactions import remove_small_cell_products
from fitbrief.analyses.design.knots import choose_knots
from fitbrief.analyses.design.spikes import detect_spikes

MIN_SKEWNESS_FOR_LOG = 1.5
MIN_DISTINCT_FOR_LOG = 3
# max / min; over a narrower range, such as calendar years, log is almost linear
MIN_RATIO_FOR_LOG = 1.5
MIN_RATIO_TO_SHIFT = 10  # of the maximum to the log shift: a count below 10 keeps its effect per unit
# Frequent missing values in a factor often mean "none" or "not asked", so they get their own level.
MISSING_LEVEL_MIN_FRACTION, MISSING_LEVEL_MIN_ROWS = 0.05, 10
BLOCK_CELLS = 2**22
MAX_MEAN_REPEATS = 2  # a bootstrap sample has about 1.6 copies of each of its rows
MAX_DUMMY_CODED_LEVELS = 60  # a factor with more is target-encoded as one column
MAX_LEVELS = 100  # dummy-coded levels of a factor that the study requires; rarer ones are pooled


def format_interaction_name(pair: Sequence[str]) -> str:
    """Return the term name of the interaction between the two columns in `pair`."""
    return " × ".join(pair)


def list_forced_terms(settings: Settings) -> list[str]:
    """Return the terms that every model must include: the forced ones, and each interaction with its main effects."""
    pairs = settings.predictors.interactions
    main_effects = [name for pair in pairs for name in pair]
    return list(
        dict.fromkeys([*settings.predictors.force, *main_effects, *map(format_interaction_name, pairs)])
    )


def fit_design_spec(
    data: Dataset,
    row_indices: Indices,
    names: Sequence[str],
    settings: Settings,
    pools_levels: bool = False,
    frequencies: Indices | None = None,
) -> DesignSpec:
    """Fit the design spec of the columns `names` on `row_indices`, omitting columns that are constant there.

    If the procedure `pools_levels` itself, a factor keeps every level with at least MIN_CELL_SIZE subjects, unless it
    is target-encoded. Target-encoding scores are initialised to zero. Rows are weighted by their `frequencies`
    and by the sampling weights of `data`.
    """
    if frequencies is None and data.frequencies is not None:
        frequencies = data.frequencies[row_indices].astype(np.intp)
    factors, sample_weight = set(data.factors), data.get_sample_weight(row_indices, frequencies)
    specs_by_name = {
        column_spec.name: column_spec
        for column_spec in _fit_numeric_specs(
            data, row_indices, [n for n in names if n not in factors], settings, frequencies
        )
    }
    for name in factors.intersection(names):
        column_spec = _fit_factor_spec(data, row_indices, name, settings, pools_levels, sample_weight)
        if len(column_spec.levels) > 1:
            specs_by_name[name] = column_spec
    for name in settings.predictors.splines:
        if name in specs_by_name:
            column_spec, x = specs_by_name[name], data.table[name][row_indices]
            mask = ~np.isnan(x) & (x != column_spec.spike)
            specs_by_name[name] = with_knots(
                column_spec, column_spec.transform(x[mask]), select_weights(sample_weight, mask)
            )
    inputs = tuple(specs_by_name[name] for name in names if name in specs_by_name)
    features = [
        Feature(column_spec.name, (basis_function,))
        for column_spec in inputs
        for basis_function in list_basis_functions(column_spec)
    ]
    for pair in settings.predictors.interactions:
        if all(name in specs_by_name for name in pair):
            column_specs = [specs_by_name[name] for name in pair]
            main_effects = [
                basis_function
                for column_spec in column_specs
                for basis_function in list_basis_functions(column_spec)
            ]
            products = remove_small_cell_products(
                data, row_indices, column_specs, main_effects, list_products(column_specs)
            )
            features += [
                Feature(format_interaction_name(pair), basis_functions) for basis_functions in products
            ]
    return DesignSpec(inputs, tuple(features))


def list_products(pair: Sequence[ColumnSpec]) -> list[Product]:
    """Return every design column of the interaction of two inputs."""
    return list(
        product(
            *(
                [p for p in list_basis_functions(column_spec) if not (p.spline or p.spike)]
                for column_spec in pair
            )
        )
    )


def list_basis_functions(column_spec: ColumnSpec) -> list[BasisFunction]:
    """Return a column's main-effect basis: scores, non-reference level indicators, or linear, spline and
    spike terms.
    """
    if column_spec.scores:
        return [BasisFunction(column_spec.name, score=k + 1) for k in range(len(column_spec.scores))]
    if column_spec.levels:
        return [
            BasisFunction(column_spec.name, (level,))
            for level in column_spec.levels
            if level != column_spec.reference
        ]
    basis_functions = [
        BasisFunction(column_spec.name, spline=k) for k in range(max(len(column_spec.knots) - 1, 1))
    ]
    return (
        basis_functions
        if column_spec.spike is None
        else [*basis_functions, BasisFunction(column_spec.name, spike=True)]
    )


def with_knots(column_spec: ColumnSpec, x: Floats, sample_weight: Floats | None = None) -> ColumnSpec:
    """Return `column_spec` with spline knots chosen from its transformed values `x`; none if too few are distinct."""
    return replace(column_spec, knots=choose_knots(x, sample_weight))


def is_target_encoded(data: Dataset, name: str, settings: Settings) -> bool:
    """Return whether factor `name` has over MAX_DUMMY_CODED_LEVELS levels and is not a term that the study
    specifies.
    """
    if len(data.table.get_column(name).levels) <= MAX_DUMMY_CODED_LEVELS:
        return False
    added_names = (n for n in settings.analysis.added if n in data.table)
    explicit_terms = (*list_forced_terms(settings), *(data.table.get_column(n).name for n in added_names))
    if name in (*explicit_terms, *(settings.dose.categories or ())) or settings.analysis.prespecified:
        return False
    return bool(np.isfinite(np.unique_counts(data.table[name]).values).sum() > MAX_DUMMY_CODED_LEVELS)


def count_coefficients(data: Dataset, settings: Settings) -> int:
    """Return `data.parameter_count`, but counting each target-encoded factor as one coefficient."""
    target_encoded = (
        data.select_columns([name]) for name in data.factors if is_target_encoded(data, name, settings)
    )
    return data.parameter_count - sum(factor.parameter_count - 1 for factor in target_encoded)


def _fit_factor_spec(
    data: Dataset,
    row_indices: Indices,
    name: str,
    settings: Settings,
    pools_levels: bool,
    sample_weight: Floats | None,
) -> ColumnSpec:
    """Return the encoding of factor `name`, with the levels to keep chosen from its counts in `row_indices`."""
    cells, table_levels = data.table[name][row_indices], data.table.get_column(name).levels
    codes, groups = cells[~np.isnan(cells)].astype(np.intp), data.groups[row_indices][~np.isnan(cells)]
    counts = np.bincount(codes, select_weights(sample_weight, ~np.isnan(cells)), len(table_levels))
    total_weight = len(cells) if sample_weight is None else sample_weight.sum()
    keep_mask, uses_target_encoding = counts > 0, is_target_encoded(data, name, settings)
    if uses_target_encoding:  # one row is informative, but a level's name must not identify one or two people
        column = data.table[name]
        keep_mask &= (
            np.bincount(column[~np.isnan(column)].astype(np.intp), minlength=len(table_levels))
            >= MIN_CELL_SIZE
        )
    elif pools_levels or keep_mask.sum() > MAX_LEVELS:
        # plain `unique` hashes, far more slowly
        pairs = np.unique_counts(groups * len(table_levels) + codes).values
        keep_mask = np.bincount(pairs % len(table_levels), minlength=len(table_levels)) >= MIN_CELL_SIZE
        if not pools_levels:
            keep_mask[np.argsort(-counts * keep_mask, kind="stable")[MAX_LEVELS:]] = False
    # A new level can be given an average score, but no dose.
    pooled_levels = (
        [OTHER_LEVEL]
        if counts[~keep_mask].any()
        or (uses_target_encoding and not get_traits(settings.kind).is_hand_calculable)
        else []
    )
    levels = tuple(dict.fromkeys([*(table_levels[k] for k in np.flatnonzero(keep_mask)), *pooled_levels]))
    imputed_level = table_levels[int((counts * keep_mask).argmax())] if keep_mask.any() else OTHER_LEVEL
    requested_reference = settings.references.get(name, "")
    reference = requested_reference if requested_reference in levels else imputed_level
    # A dose must not depend on whether a category was recorded.
    if (
        total_weight - counts.sum() >= max(MISSING_LEVEL_MIN_FRACTION * total_weight, MISSING_LEVEL_MIN_ROWS)
        and has_min_subjects(data.person_indices[row_indices[np.isnan(cells)]])
        and not get_traits(settings.kind).is_hand_calculable
    ):
        levels, imputed_level = tuple(dict.fromkeys([*levels, NOT_RECORDED])), NOT_RECORDED
    scores = ((0.0,) * len(levels),) * uses_target_encoding
    return ColumnSpec(name, levels=levels, reference=reference, commonest=imputed_level, scores=scores)


def _fit_numeric_specs(
    data: Dataset, row_indices: Indices, names: Sequence[str], settings: Settings, frequencies: Indices | None
) -> list[ColumnSpec]:
    """Return the encoding (median, range, limits, spike, log transform) of each numeric column in `names`."""
    limits = choose_common_limits(data, _repeat_rows(row_indices, frequencies), settings.predictors.limits)
    sample_weight = data.get_sample_weight(row_indices, frequencies)
    rule = settings.predictors.transform
    if rule == "auto" and get_traits(settings.kind).is_hand_calculable:
        rule = "log"  # body mass is proportional to a product of lengths
    column_specs = []
    chunk_size = max(BLOCK_CELLS // len(row_indices), 1)
    for start in range(0, len(names), chunk_size):
        chunk = names[start : start + chunk_size]
        block, weights = sort_with_weights(
            np.array([data.table[name].take(row_indices) for name in chunk]), sample_weight
        )
        spike_values = _detect_column_spikes(data, row_indices, chunk, block, settings, frequencies)
        for j in np.flatnonzero(~np.isnan(spike_values)).tolist():
            block[j, block[j] == spike_values[j]] = np.nan
            order = block[j].argsort(kind="stable")
            block[j] = block[j, order]
            if weights is not None:
                weights[j] = weights[j, order]
        summary = compute_sorted_quantiles(block, np.linspace(0, 1, 5), weights)
        for j, name in enumerate(chunk):
            if name in limits:
                np.clip(block[j], limits[name].floor, limits[name].ceiling, out=block[j])
        varies = np.fmax.reduce(block, axis=1) > block[:, 0]
        shifts = np.zeros(len(chunk))
        for j in np.flatnonzero((summary[:, 0] == 0) & varies & (rule == "auto")).tolist():
            shifts[j] = choose_log_shift(block[j], None if weights is None else weights[j])
            block[j] += shifts[j]
        log_mask = _should_log(block, summary[:, 2] + shifts, rule, weights) & (summary[:, 0] + shifts > 0)
        column_summaries = zip(
            chunk,
            summary.tolist(),
            varies,
            log_mask.tolist(),
            (shifts * log_mask).tolist(),
            spike_values.tolist(),
            strict=True,
        )
        for name, five_numbers, keep, log, shift, value in column_summaries:
            if keep:
                floor, ceiling = (
                    (limits[name].floor, limits[name].ceiling) if name in limits else (None, None)
                )
                low, q1, median, q3, high = five_numbers
                spike = None if math.isnan(value) else value
                column_specs.append(
                    ColumnSpec(
                        name, low, q1, median, q3, high, floor, ceiling, log, spike=spike, log_shift=shift
                    )
                )
    return column_specs


def _repeat_rows(row_indices: Indices, frequencies: Indices | None) -> Indices:
    """Return `row_indices` repeated by their `frequencies`, or an even sample if that would be far more rows."""
    return sample_rows(row_indices, frequencies, max(MAX_MEAN_REPEATS * len(row_indices), MAX_FOLD_ROWS))


def choose_log_shift(sorted_values: Floats, weights: Floats | None = None) -> float:
    """Return c for log(x + c), or 0 if the range of `sorted_values` is too narrow for a log transform.

    c is the power of ten at or below the first decile of the positive values. It therefore scales with the unit
    (1 for counts, 0.001 for the same counts in thousands), and does not depend on a single row.
    """
    positive, weights = sorted_values[sorted_values > 0], select_weights(weights, sorted_values > 0)
    size = len(positive) if weights is None else weights.sum()
    (decile,) = select_order_statistics(positive, [size // 10], weights)
    shift = float(f"1e{math.floor(math.log10(decile) + 1e-9)}")
    return shift if positive[-1] >= MIN_RATIO_TO_SHIFT * shift * (1 - 1e-9) else 0.0


def _detect_column_spikes(
    data: Dataset,
    row_indices: Indices,
    names: Sequence[str],
    sorted_columns: Floats,
    settings: Settings,
    frequencies: Indices | None,
) -> Floats:
    """Return each column's point mass, or NaN. Hand-calculable (dosing) formulas have none.

    Under a bootstrap's `frequencies` it must be one without them too: an outlier that was drawn four times is none.
    """
    if get_traits(settings.kind).is_hand_calculable:
        return np.full(len(names), np.nan)
    repeated_rows = _repeat_rows(row_indices, frequencies)

    def detect_repeated_spike(name: str) -> float:
        return float(detect_spikes(np.sort(data.table[name][repeated_rows])[None])[0])

    spike_values = (
        np.array([detect_repeated_spike(name) for name in names])
        if data.has_frequencies
        else detect_spikes(sorted_columns)
    )
    for j in np.flatnonzero(~np.isnan(spike_values)).tolist():
        is_spike = data.table[names[j]][row_indices] == spike_values[j]
        spike_rows = row_indices[is_spike]
        people = data.person_indices[spike_rows]
        if (
            names[j] in settings.predictors.as_typed
            or names[j] in data.table.limits
            or not has_min_subjects(people)
            or (frequencies is not None and np.isnan(detect_repeated_spike(names[j])))
        ):
            spike_values[j] = np.nan
    return spike_values


def _should_log(sorted_columns: Floats, medians: Floats, rule: str, weights: Floats | None) -> np.ndarray:
    """Return a mask of the columns to log-transform: positive and, for `rule` "auto", wide-ranging and skewed."""
    candidates = (sorted_columns[:, 0] > 0) & (rule in ("auto", "log"))
    if rule == "auto":
        candidates &= np.fmax.reduce(sorted_columns, axis=1) >= MIN_RATIO_FOR_LOG * sorted_columns[:, 0]
    if rule == "auto" and candidates.any():
        x = sorted_columns[candidates]
        np.copyto(x, medians[candidates, None], where=np.isnan(x))
        average = partial(np.average, axis=1, weights=select_weights(weights, candidates))
        x -= average(x)[:, None]
        x *= 1 / np.maximum(x.max(axis=1, keepdims=True), -x.min(axis=1, keepdims=True))
        square = x * x
        candidates[candidates] = average(square * x) > MIN_SKEWNESS_FOR_LOG * average(square) ** 1.5
    x = sorted_columns[candidates]
    candidates[candidates] = (x[:, 1:] > x[:, :-1]).sum(axis=1) + 1 >= MIN_DISTINCT_FOR_LOG
    return np.asarray(candidates)


def apply_overrides(design_spec: DesignSpec, options: Predictors) -> DesignSpec:
    """Return `design_spec` with the fixed knots and caps in `options` applied. Fixed knots disable the log
    transform.
    """
    if not (options.knots or options.caps):
        return design_spec

    def apply_column_overrides(column_spec: ColumnSpec) -> ColumnSpec:
        if column_spec.name in options.caps:
            column_spec = replace(column_spec, ceiling=options.caps[column_spec.name])
        return (
            replace(column_spec, knots=options.knots[column_spec.name], log=False)
            if column_spec.name in options.knots
            else column_spec
        )

    inputs = tuple(map(apply_column_overrides, design_spec.inputs))
    features = [
        Feature(column_spec.name, (basis_function,))
        for column_spec in inputs
        for basis_function in list_basis_functions(column_spec)
    ]
    return DesignSpec(
        inputs, (*features, *(feature for feature in design_spec.features if len(feature.parts) > 1))
    )
