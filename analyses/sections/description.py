"""Descriptive statistics of the training rows, and the preprocessing that the final fit applied."""

from collections import Counter

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.disclosure import (
    MIN_CELL_SIZE,
    count_people,
    has_min_subjects,
    round_range,
    suppress_counts,
)
from fitbrief.analyses.core.records import (
    Array,
    Estimate,
    Floats,
    Indices,
    Points,
    Real,
    Record,
    Result,
    round_for_plot,
)
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.core.weighted import compute_weighted_quantiles, select_weights
from fitbrief.analyses.design.design_fit import fit_design_spec, format_interaction_name, list_products
from fitbrief.analyses.design.design_spec import NOT_RECORDED
from fitbrief.analyses.inference.association import compute_between_level_variance
from fitbrief.analyses.solvers.screening import screen_by_correlation
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.metrics import estimate_mean, estimate_proportion
from fitbrief.analyses.validation.prediction_set import PredictionSet

MAX_DESCRIBED_COLUMNS = 16  # with more candidates, only the top TOP_COLUMN_COUNT are described
TOP_COLUMN_COUNT = 10
MAX_PANELS = 3
MAX_BOXES = 12
MIN_BOX_ROWS = 10  # with fewer, five percentiles would disclose nearly every outcome
MIN_QUARTILE_PEOPLE = 5
MAX_DISCRETE_VALUES = 5  # a numeric column with at most this many is described by counts
OTHER_LEVEL = "other"
MAX_CODES = 9
RECENT_YEAR_RANGE = (1970, 2060)
QUANTILES = (0, 0.01, 0.25, 0.5, 0.75, 0.99, 1)
BOX_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class Characteristic(Record):
    """A number's QUANTILES or a factor's counts: for all rows, then for each class if there are classes.

    The extremes are rounded outwards, and a class has only quartiles. A count of one or two people is NaN.
    """

    name: str
    missing: int
    levels: tuple[str, ...] = ()
    columns: list[list[Real]]
    totals: tuple[int, ...] = ()  # of each column, if a count is withheld
    # the (column, level) indices of counts that conceal a withheld one
    approximate: tuple[tuple[int, int], ...] = ()
    shares: tuple[list[Real], ...] = ()  # as `columns`: a factor's weighted proportions, in a survey


class BoxPlot(Record):
    """The outcome's 5th, 25th, 50th, 75th and 95th percentiles within each level."""

    name: str
    levels: tuple[str, ...]
    percentiles: Array
    # from the lowest median to the highest
    median_range: Real = Field(validation_alias="reach", serialization_alias="reach")
    partial: bool = False  # some levels have too few rows to be drawn


class ColumnScatter(Record):
    x: str
    y: str
    correlation: Real
    points: Points


class Description(Result):
    rows: int
    subjects: int
    events: int | None
    outcome: list[Real]  # QUANTILES
    characteristics: list[Characteristic]
    logged: list[str]
    skewed_linear: tuple[str, ...] = ()  # skewed enough to log, but the outcome is linear in them
    not_recorded: tuple[str, ...] = ()  # factors whose missing values form a level
    scored: tuple[str, ...] = ()  # target-encoded factors
    years: tuple[str, ...] = ()  # the recommended model's inputs that look like recent calendar years
    censored: bool
    reduced_interactions: tuple[str, ...] = ()  # that lack a coefficient, because of a small cell
    coded: list[str]  # 1, 2, 3 and so on, which may be categories
    constant: list[str]  # after censoring
    screened_to: int | None
    boxes: list[BoxPlot]
    boxes_per: str = ""  # the exposure or trials that their outcome is divided by
    pair: ColumnScatter | None
    # Design-based estimates, in a survey.
    population_proportions: tuple[Estimate, ...] = ()  # of each class
    population_mean: Estimate | None = None  # of the outcome, if it has no classes


def analyse_description(evidence: Evidence) -> Description:
    """Return descriptive statistics, box plots and a preprocessing summary of the training rows."""
    data, training_set = evidence.data, evidence.training_set
    y, strata = evidence.encoder.to_scalar_outcome(data.y), evidence.encoder.get_fold_strata(data.y)
    class_masks = [] if strata is None else [strata == k for k in range(max(int(strata.max()) + 1, 2))]
    top_columns = _select_top_columns(evidence)
    described_columns = data.names if len(data.names) <= MAX_DESCRIBED_COLUMNS else top_columns
    numeric_columns = [name for name in top_columns if name not in data.factors]
    factors = [
        name
        for name in data.factors
        if not class_masks and len(data.table.get_column(name).levels) <= MAX_BOXES
    ]
    row_indices = data.sample_indices
    exposure = evidence.settings.target.exposure
    plotted_outcome = y / data.table[exposure] if exposure else y  # counts would mostly show the exposure
    factors.sort(
        key=lambda name: (
            -compute_between_level_variance(data.table[name][row_indices], plotted_outcome[row_indices])
        )
    )
    boxes = [_compute_box_plot(data, plotted_outcome, name) for name in factors[:MAX_PANELS]]
    used_columns = {column_spec.name for column_spec in training_set.design_spec.inputs}
    population = PredictionSet.from_dataset(data, np.empty((0, len(data))))
    return Description(
        rows=data.row_count,
        subjects=evidence.data.subject_count,
        events=evidence.encoder.count_events(data.y, data.frequencies),
        outcome=_compute_quantiles(y, data.sample_weight),
        population_proportions=tuple(
            estimate_proportion(mask * 1.0, population) for mask in class_masks if data.survey
        ),
        population_mean=estimate_mean(y, population) if data.survey and not class_masks else None,
        characteristics=[_describe_column(evidence, name, class_masks) for name in described_columns],
        censored=any(
            column_spec.floor is not None
            or column_spec.ceiling != evidence.settings.predictors.caps.get(column_spec.name)
            for column_spec in training_set.design_spec.inputs
        ),
        coded=[
            column_spec.name
            for column_spec in evidence.formula.without_exposure.inputs
            if _is_possibly_categorical(data.table[column_spec.name], column_spec.levels)
        ],
        not_recorded=tuple(
            column_spec.name
            for column_spec in training_set.design_spec.inputs
            if column_spec.commonest == NOT_RECORDED
        ),
        scored=tuple(
            column_spec.name for column_spec in training_set.design_spec.inputs if column_spec.scores
        ),
        years=tuple(
            column_spec.name
            for column_spec in evidence.formula.inputs
            if RECENT_YEAR_RANGE[0] <= column_spec.low < column_spec.high <= RECENT_YEAR_RANGE[1]
            and column_spec.low % 1 == 0
        ),
        reduced_interactions=_find_reduced_interactions(evidence),
        logged=[column_spec.name for column_spec in training_set.design_spec.inputs if column_spec.log],
        skewed_linear=_find_skewed_linear_columns(evidence),
        constant=[]
        if training_set.screened_column_count
        else [name for name in data.names if name not in used_columns],
        screened_to=training_set.screened_column_count,
        boxes=[box for box in boxes if len(box.levels) > 1],
        boxes_per=exposure or evidence.settings.target.trials,
        pair=_make_column_scatter(evidence, *numeric_columns[:2])
        if get_traits(evidence.settings.kind).is_hand_calculable and len(numeric_columns) > 1
        else None,
    )


def _find_skewed_linear_columns(evidence: Evidence) -> tuple[str, ...]:
    """Return the columns whose automatic log transform `Fitter.revise_design` undid."""
    training_set = evidence.training_set
    names = [
        spec.name for spec in training_set.design_spec.inputs if not (spec.levels or spec.log or spec.knots)
    ]
    unrevised = fit_design_spec(
        evidence.data,
        training_set.row_indices,
        names,
        evidence.settings,
        frequencies=training_set.frequencies,
    )
    return tuple(spec.name for spec in unrevised.inputs if spec.log)


def _find_reduced_interactions(evidence: Evidence) -> tuple[str, ...]:
    """Return the names of the requested interactions whose design has fewer than all of their product columns."""
    design_spec = evidence.training_set.design_spec
    inputs = {column_spec.name: column_spec for column_spec in design_spec.inputs}
    feature_counts = Counter(feature.term for feature in design_spec.features)
    return tuple(
        format_interaction_name(pair)
        for pair in evidence.settings.predictors.interactions
        if set(pair) <= inputs.keys()
        and feature_counts[format_interaction_name(pair)]
        < len(list_products([inputs[name] for name in pair]))
    )


def _select_top_columns(evidence: Evidence) -> list[str]:
    """Return up to TOP_COLUMN_COUNT columns: the recommended model's main terms, then those most correlated
    with the outcome.
    """
    data = evidence.data
    row_indices = data.sample_indices
    names = [term for term in evidence.ranked_terms if term in data.table]
    if len(names) < TOP_COLUMN_COUNT:
        y = data.null_residuals[0]
        names += [
            data.names[j]
            for j in screen_by_correlation(data.candidate_values, y, [row_indices], TOP_COLUMN_COUNT)[0]
        ]
    return list(dict.fromkeys(names))[:TOP_COLUMN_COUNT]


def _is_possibly_categorical(x: Floats, levels: tuple[str, ...]) -> bool:
    """Return whether a numeric column's values are exactly 1 to k, for k from 3 to `MAX_CODES`."""
    values = np.unique(x[~np.isnan(x)])
    return not levels and 2 < len(values) <= MAX_CODES and np.array_equal(values, np.arange(len(values)) + 1)


def _compute_quantiles(x: Floats, sample_weight: Floats | None, include_tails: bool = True) -> list[float]:
    """Return the weighted `QUANTILES` of `x`, NaN where suppressed; the tails are rounded, if `include_tails`."""
    sample_weight = select_weights(sample_weight, ~np.isnan(x))
    x, quantiles = x[~np.isnan(x)], np.full(len(QUANTILES), np.nan)
    if len(x) >= MIN_CELL_SIZE:
        quantiles[2:-2] = compute_weighted_quantiles(x, QUANTILES[2:-2], sample_weight)
        if include_tails:
            low, high = quantiles[[0, -1]] = round_range(x)
            quantiles[[1, -2]] = np.clip(
                round_range(compute_weighted_quantiles(x, [QUANTILES[1], QUANTILES[-2]], sample_weight)),
                low,
                high,
            )
    return list(quantiles.tolist())


def _compute_class_quantiles(x: Floats, data: Dataset, class_mask: np.ndarray) -> list[float]:
    """Return QUANTILES of `x` with NaN for all but the quartiles, or all but the median if quartiles would
    disclose every value.
    """
    mask = class_mask & ~np.isnan(x)
    quantiles = _compute_quantiles(x[mask], select_weights(data.sample_weight, mask), include_tails=False)
    person_count = data.count_people(mask)
    min_people = [MIN_CELL_SIZE if level == 0.5 else MIN_QUARTILE_PEOPLE for level in QUANTILES]
    return list(np.where(person_count >= np.array(min_people), quantiles, np.nan).tolist())


def _to_discrete_levels(x: Floats, person_ids: Indices) -> tuple[Floats, tuple[str, ...]]:
    """Return level codes and labels for an `x` with few distinct values, pooling values of one or two people
    as OTHER_LEVEL.

    Any other `x` is returned unchanged, with no labels.
    """
    values = np.unique(x[~np.isnan(x)])
    if len(values) > MAX_DISCRETE_VALUES:
        return x, ()
    frequent_values = values[[has_min_subjects(person_ids[x == value]) for value in values]]
    if len(frequent_values) < 2:
        return x, ()
    codes = np.where(np.isin(x, frequent_values), frequent_values.searchsorted(x), len(frequent_values))
    return np.where(np.isnan(x), np.nan, codes), (
        *(f"{value + 0:.12g}" for value in frequent_values),
        OTHER_LEVEL,
    )


def _describe_column(evidence: Evidence, name: str, class_masks: list[np.ndarray]) -> Characteristic:
    """Return column `name`'s quantiles or level counts, overall and within each of `class_masks`."""
    x, levels = evidence.data.table[name], evidence.data.table.get_column(name).levels
    person_ids, missing_count = evidence.data.person_indices, evidence.data.count_rows(np.isnan(x))
    sample_weight = evidence.data.sample_weight
    if not levels:
        x, levels = _to_discrete_levels(x, person_ids)
    if not levels:
        columns = [
            _compute_quantiles(x, sample_weight),
            *(_compute_class_quantiles(x, evidence.data, mask) for mask in class_masks),
        ]
        return Characteristic(name=name, missing=missing_count, columns=columns)
    observed = ~np.isnan(x)
    present, codes = np.unique_inverse(x[observed])
    masks = [np.ones(len(codes), bool), *(class_mask[observed] for class_mask in class_masks)]
    frequencies = select_weights(evidence.data.frequencies, observed)
    exact_counts = np.array(
        [np.bincount(codes[mask], select_weights(frequencies, mask), len(present)) for mask in masks], float
    )
    person_counts = np.array(
        [count_people(codes[mask], person_ids[observed][mask], len(present)) for mask in masks]
    )
    is_small = (person_counts > 0) & (person_counts < MIN_CELL_SIZE)
    totals = exact_counts.sum(axis=1).astype(int).tolist()
    counts, is_approximate = suppress_counts(exact_counts.copy(), is_small)
    weighted_proportions = []
    if sample_weight is not None and frequencies is None:
        weights = np.array(
            [np.bincount(codes, sample_weight[observed] * mask, len(present)) for mask in masks]
        )
        weight_totals = weights.sum(axis=1, keepdims=True)
        proportions = weights / np.where(weight_totals > 0, weight_totals, np.nan)
        # With equal weights, exact proportions would undo the suppression, so they follow the altered counts.
        weighted_proportions = round_for_plot(proportions * counts / np.maximum(exact_counts, 1)).tolist()
    return Characteristic(
        name=name,
        missing=missing_count,
        levels=tuple(levels[int(code)] for code in present),
        columns=counts.tolist(),
        totals=totals if is_small.any() else (),
        shares=tuple(weighted_proportions),
        approximate=tuple((int(i), int(j)) for i, j in np.argwhere(is_approximate)),
    )


def _compute_box_plot(data: Dataset, y: Floats, name: str) -> BoxPlot:
    """Return the weighted `BOX_QUANTILES` of `y` for each level of factor `name` that has enough subjects."""
    codes = data.table[name]
    level_masks = {level: codes == k for k, level in enumerate(data.table.get_column(name).levels)}
    level_masks.setdefault(NOT_RECORDED, np.isnan(codes))
    level_outcomes = {
        level: (y[mask], select_weights(data.sample_weight, mask))
        for level, mask in level_masks.items()
        if data.count_rows(mask) >= MIN_BOX_ROWS
        and has_min_subjects((data.person_indices if data.survey else data.groups)[mask])
    }
    is_partial = any(mask.any() and level not in level_outcomes for level, mask in level_masks.items())
    percentiles = round_for_plot(
        [
            compute_weighted_quantiles(outcomes, BOX_QUANTILES, weights)
            for outcomes, weights in level_outcomes.values()
        ]
    )
    median_range = np.ptp(percentiles[:, 2]) if level_outcomes else np.nan
    return BoxPlot(
        name=name,
        levels=tuple(level_outcomes),
        percentiles=percentiles,
        median_range=median_range,
        partial=is_partial,
    )


def _make_column_scatter(evidence: Evidence, first: str, second: str) -> ColumnScatter:
    x, y = evidence.data.table[second], evidence.data.table[first]
    observed_mask = ~np.isnan(x + y)
    weights = select_weights(evidence.data.sample_weight, observed_mask)
    covariance = np.cov(x[observed_mask], y[observed_mask], aweights=weights)
    return ColumnScatter(
        x=second,
        y=first,
        correlation=covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]),
        points=Points.from_rows(x, y, evidence.data.representative_indices),
    )
