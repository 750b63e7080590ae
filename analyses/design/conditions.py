"""The yes-or-no conditions that a points score chooses from: round cut-offs, and sets of levels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise

import numpy as np

from fitbrief.analyses.core.disclosure import has_min_subjects
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_fit import MISSING_LEVEL_MIN_ROWS
from fitbrief.analyses.design.design_spec import NOT_RECORDED, BasisFunction, ColumnSpec, TransformedColumns

# One cut-off is offered between each two consecutive quantiles.
WINDOW_QUANTILES = (0.01, 0.04, 0.1, 0.18, 0.26, 0.34, 0.42, 0.5, 0.58, 0.66, 0.74, 0.82, 0.9, 0.96, 0.99)
MAX_LISTED_LEVELS = 4  # a condition on an unordered factor includes, or excludes, at most this many
MIN_RESIDUAL_SUM = 1e-6  # above rounding error
COSINE_COUNT = 8
INDICATOR_SCALE = 1.5  # the prior SD of a level's effect, relative to that of a standardised slope
MAX_ABS_Z = 4  # the linear term is winsorised here


def find_roundest_number(low: float, high: float) -> float:
    """Return the number in [`low`, `high`) that is a multiple of the largest step, of ..., 10, 5, 1, 0.5, ..."""
    max_exponent = math.ceil(math.log10(max(abs(low), abs(high))))
    steps = (digit * 10.0**exponent for exponent in count(max_exponent, -1) for digit in (5, 1))
    for step in steps:
        if step < 1e-12 * abs(low):
            break
        # The multiple nearest to the middle is in the interval if any is.
        multiple = math.ceil((low + high) / 2 / step - 0.5 - 1e-9)
        if low <= (value := float(f"{multiple * step:.13g}")) < high:
            return value
    return low


def generate_cutoffs(x: Floats, weights: Floats, people: Indices) -> Iterator[float]:
    """Yield round cut-offs for `x` > cut-off, ascending. No band that they delimit has only one or two `people`."""
    order = x.argsort(kind="stable")
    x, people, cumulative_weights = x[order], people[order], weights[order].cumsum()
    quantile_weights = np.array(WINDOW_QUANTILES) * cumulative_weights[-1]
    quantile_indices = cumulative_weights.searchsorted(quantile_weights)
    quantiles = x[quantile_indices]
    start = 0
    for low, high in pairwise(dict.fromkeys(quantiles.tolist())):
        stop = int(x.searchsorted(cutoff := find_roundest_number(low, high), "right"))
        if has_min_subjects(people[start:stop]) and has_min_subjects(people[stop:]):
            start = stop
            yield cutoff


@dataclass(frozen=True)
class ColumnSample:
    """One column in the training rows. `columns` reads it in its own units; `spec` may have a log transform."""

    spec: ColumnSpec
    columns: TransformedColumns
    weights: Floats
    people: Indices

    @property
    def values(self) -> Floats:
        return self.columns.values[self.spec.name]

    @cached_property
    def special_values(self) -> list[BasisFunction]:
        """The indicators of a numeric column's missing values and spike, where those are frequent."""
        name = self.spec.name
        indicators = (BasisFunction(name, shape="blank"), BasisFunction(name, spike=True))
        return [
            indicator
            for indicator in indicators[: 1 + (self.spec.spike is not None)]
            if self.weights @ self.columns.evaluate_basis(indicator) >= MISSING_LEVEL_MIN_ROWS
        ]

    def list_conditions(self, residuals: Floats, curvature: Floats, is_ordered: bool) -> list[BasisFunction]:
        """Return the conditions that go with a higher marginal risk, and that do not single out one or two people.

        `residuals` and `curvature` are the weighted derivatives of the null model's log-likelihood.
        """
        if self.spec.levels:
            candidates = list(self._generate_level_sets(residuals, curvature, is_ordered))
        else:
            candidates = [
                BasisFunction(
                    self.spec.name, shape="over" if residuals @ (self.values > at) > 0 else "upto", at=at
                )
                for at in generate_cutoffs(self.values, self.weights, self.people)
            ]
            candidates += self.special_values
        return [
            condition
            for condition in candidates
            if residuals @ (is_met := self.columns.evaluate_basis(condition)) > MIN_RESIDUAL_SUM
            and (
                condition.shape in ("over", "upto")
                or (has_min_subjects(self.people[is_met]) and has_min_subjects(self.people[~is_met]))
            )
        ]

    def _generate_level_sets(
        self, residuals: Floats, curvature: Floats, is_ordered: bool
    ) -> Iterator[BasisFunction]:
        """Yield both ends of an ordered factor at each split, or else the levels with the highest marginal risks."""
        levels, codes = self.spec.levels, self.values.astype(np.intp)
        if is_ordered:
            grades = [k for k, level in enumerate(levels) if level != NOT_RECORDED]
            index_sets = [end for k in range(1, len(grades)) for end in (grades[:k], grades[k:])]
            index_sets += [[levels.index(NOT_RECORDED)]] if NOT_RECORDED in levels else []
        else:
            excess, expected = (np.bincount(codes, x, len(levels)) for x in (residuals, curvature))
            order = np.argsort(-np.round(excess / (expected + 1), 9), kind="stable").tolist()
            sizes = (k for k in range(1, len(levels)) if min(k, len(levels) - k) <= MAX_LISTED_LEVELS)
            index_sets = [sorted(order[:size]) for size in sizes]
        for indices in index_sets:
            yield BasisFunction(self.spec.name, tuple(levels[k] for k in indices))

    def make_smooth_basis(self) -> Floats:
        """Return the reference model's basis (functions x rows), scaled for a prior with equal variances.

        A number gets a linear term, and the leading components of Brownian motion over its fractional rank.
        """
        x = self.values
        if self.spec.levels:
            return np.asarray(INDICATOR_SCALE * (x == np.arange(len(self.spec.levels))[:, None]))
        distinct_values, codes = np.unique_inverse(x)
        counts = np.bincount(codes, self.weights)
        ranks = (counts.cumsum() - counts / 2) / counts.sum()
        frequencies = np.arange(1, min(COSINE_COUNT + 1, max(len(counts), 2)))[:, None]
        basis = [np.sqrt(2) * np.cos(np.pi * frequencies * ranks) / frequencies]
        if len(counts) > 2:
            z = self.spec.transform(distinct_values)
            z = z - np.average(z, weights=counts)
            basis.append(np.clip(z / np.sqrt(np.average(z**2, weights=counts)), -MAX_ABS_Z, MAX_ABS_Z))
        indicators = self.columns.encode([(indicator,) for indicator in self.special_values])
        return np.vstack([np.vstack(basis)[:, codes], INDICATOR_SCALE * indicators])
