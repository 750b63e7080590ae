"""Approximate score tests of all basis functions and many interactions, which select candidates for exact tests."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import replace
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import BasisFunction, Product, TransformedColumns
from fitbrief.analyses.solvers.additive.basis_functions import (
    SortedSample,
    choose_knots,
    is_linear,
    make_interaction,
    round_to_resolution,
)
from fitbrief.analyses.solvers.additive.fitting import standardise_features
from fitbrief.analyses.solvers.linalg import compute_damped_cholesky, compute_weighted_gram, solve_lower

MAX_CANDIDATES = 50  # of single parts, and again of products
MAX_KNOTS_PER_SHAPE = 2  # knots of one column and shape: more would be near copies
FINE_KNOT_DENSITY = 4
MAX_PARENTS = 40
MAX_SCAN_CELLS = 2**24  # parts × rows; a bigger table is scanned on a sample
MIN_SCAN_ROWS = 2000
MIN_VARIANCE = 0.003  # relative to a standardised part's: stops near-constant candidates from ranking first
MAX_CACHED_CELLS = 2**24
MIN_LEVELS_TO_POOL = 4
POOLING_PRIOR_ROWS = 5  # a level's residual is shrunk by this many pseudo-rows at zero


def sample_row_indices(row_count: int, max_count: int) -> Indices:
    """Return at most `max_count` sorted indices below `row_count`, sampled without replacement with a fixed seed."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_count])


def _evaluate_scaled(columns: TransformedColumns, weights: Floats | None, part: BasisFunction) -> Floats:
    """Return the values of `part` in single precision, divided by their weighted root mean square."""
    values = np.asarray(columns.evaluate_basis(part), float)
    mean_square = values @ values / len(values) if weights is None else values**2 @ weights / weights.sum()
    return np.asarray(values * (1 / (np.sqrt(mean_square) or 1)), np.float32)


class ScoreScreener:
    """Screens candidate features by score tests, from standardised single-precision values of every basis function."""

    def __init__(
        self, columns: TransformedColumns, parts: Sequence[BasisFunction], sample_weight: Floats | None = None
    ) -> None:
        self.columns, self.parts, self.sample_weight = columns, parts, sample_weight
        self.part_indices = {part: k for k, part in enumerate(parts)}
        self.linear_terms = {part.input: part for part in parts if is_linear(part)}
        self.fine_knots: dict[str, list[float]] = {}
        self.row_indices = sample_row_indices(
            columns.row_count, max(MAX_SCAN_CELLS // max(len(parts), 1), MIN_SCAN_ROWS)
        )
        self.sampled = columns.select_rows(self.row_indices)
        self.row_weights = None if sample_weight is None else sample_weight[self.row_indices]
        self.total_weight = (
            len(self.row_indices) if self.row_weights is None else float(self.row_weights.sum())
        )
        self.column_indices = {name: j for j, name in enumerate(columns.inputs)}
        self.part_columns = np.array([self.column_indices[part.input] for part in parts], np.intp)
        starts = np.flatnonzero(np.diff(self.part_columns, prepend=-1, append=-1))
        self.blocks = [slice(*ends) for ends in pairwise(starts.tolist())]
        self.values = np.empty((len(parts), len(self.row_indices)), np.float32)
        for block in self.blocks:
            values = self.sampled.encode([(part,) for part in parts[block]])
            standardise_features(values, self.row_weights)
            self.values[block] = values
        self.squares = self.values**2
        self._get_scaled_part = lru_cache(MAX_CACHED_CELLS // columns.row_count)(
            partial(_evaluate_scaled, columns, sample_weight)
        )

    def encode_scaled(self, products: Sequence[Product]) -> np.ndarray:
        """Return `products` x all rows in single precision, each part at a mean square of 1."""
        design = np.empty((len(products), self.columns.row_count), np.float32)
        for row, (first, *others) in zip(design, products, strict=True):
            row[:] = self._get_scaled_part(first)
            for part in others:
                row *= self._get_scaled_part(part)
        return design

    def _take_scanned_rows(self, design: Floats) -> Floats:
        return design if len(self.row_indices) == design.shape[1] else design.take(self.row_indices, axis=1)

    def screen_candidates(
        self, model: Sequence[Product], design: Floats, score: Floats, curvature: Floats
    ) -> list[Product]:
        """Return features that may improve `model` (most important first), given each row's `score` and `curvature`."""
        pools = list(self._generate_level_pools(score, curvature))
        score, curvature = score[self.row_indices], curvature[self.row_indices]
        unit_score = score if self.row_weights is None else score / self.row_weights
        variance = np.average((unit_score - score.sum() / self.total_weight) ** 2, weights=self.row_weights)
        score = (score / (np.sqrt(variance) or 1)).astype(np.float32)
        curvature = (curvature / (curvature.sum() / self.total_weight)).astype(np.float32)
        singles = self._screen_main_effects(self._take_scanned_rows(design), score, curvature)
        nonlinear_columns = {feature[0].input for feature in singles}
        squares = [(part, part) for part in self.linear_terms.values() if part.input in nonlinear_columns]
        return [
            *singles,
            *squares,
            *self._screen_interactions(model, score, curvature),
            *self._generate_neighbours(model),
            *pools,
        ]

    def _screen_main_effects(self, design: Floats, score: np.ndarray, curvature: np.ndarray) -> list[Product]:
        """Return the candidate main effects with the largest score statistics, adjusted for `design`."""
        design = np.vstack([np.ones(len(score)), design], dtype=np.float32)
        root = compute_damped_cholesky(compute_weighted_gram(design, curvature) + np.eye(len(design)))
        basis = solve_lower(root, np.eye(len(root))).astype(np.float32) @ design
        explained = self.values @ (basis * curvature).T
        variance = np.maximum(self.squares @ curvature - (explained**2).sum(axis=1), 0)
        gains = (self.values @ score - explained @ (basis @ score)) ** 2 / (
            variance + MIN_VARIANCE * self.total_weight
        )
        selected: list[Product] = []
        shape_counts: Counter[tuple[str, str]] = Counter()
        for k in np.argsort(-gains, kind="stable"):
            part = self.parts[k]
            shape_counts[part.input, part.shape] += 1
            if shape_counts[part.input, part.shape] <= MAX_KNOTS_PER_SHAPE:
                selected.append((part,))
            if len(selected) == MAX_CANDIDATES:
                break
        return selected

    def _screen_interactions(
        self, model: Sequence[Product], score: np.ndarray, curvature: np.ndarray
    ) -> Iterator[Product]:
        """Return each parent's best interaction with each column, tested as if only the parent were in the model."""
        used = [
            side
            for feature in model
            for part in feature
            if not part.spline
            for side in self.get_complements(part)
        ]
        parents = list(dict.fromkeys([*used, *self.linear_terms.values()]))[:MAX_PARENTS]
        if not parents:
            return
        values = self._take_scanned_rows(self.encode_scaled([(part,) for part in parents]))
        weights, scores = values**2 * curvature, values * score
        sums = weights @ self.values.T
        means = sums / (weights.sum(axis=1, keepdims=True) + 1e-9)
        variance = np.maximum(weights @ self.squares.T - sums * means, 0) + MIN_VARIANCE * self.total_weight
        gains = (scores @ self.values.T - means * scores.sum(axis=1, keepdims=True)) ** 2 / variance
        gains[
            np.array([self.column_indices[part.input] for part in parents])[:, None] == self.part_columns
        ] = 0
        best = np.maximum.reduceat(gains, [block.start for block in self.blocks], axis=1)
        for index in np.argsort(-best, axis=None, kind="stable")[
            : min(MAX_CANDIDATES, np.count_nonzero(best))
        ]:
            k, block = index // len(self.blocks), self.blocks[index % len(self.blocks)]
            partner = self.parts[block.start + gains[k, block].argmax()]
            yield (partner,)
            yield make_interaction(parents[k], self.linear_terms.get(partner.input, partner))
            yield from (make_interaction(parents[k], side) for side in self.get_complements(partner))

    def get_complements(self, part: BasisFunction) -> list[BasisFunction]:
        """Return an indicator and its complement, which differ only in an interaction; any other function alone."""
        if part.shape in ("over", "upto"):
            return [replace(part, shape="over"), replace(part, shape="upto")]
        if part.levels:
            chosen, levels = set(part.levels), self.columns.inputs[part.input].levels
            return [part, BasisFunction(part.input, tuple(level for level in levels if level not in chosen))]
        return [part]

    def _generate_neighbours(self, model: Sequence[Product]) -> Iterator[Product]:
        """Return variants of the model's features, with one knot shifted or one part of a product made linear."""
        for feature in model:
            for k, part in enumerate(feature):
                yield from (
                    (*feature[:k], replace(part, at=at), *feature[k + 1 :])
                    for at in self._find_nearby_knots(part)
                )
                if part.input in self.linear_terms and not part.spline:
                    yield (*feature[:k], self.linear_terms[part.input], *feature[k + 1 :])

    def _find_nearby_knots(self, part: BasisFunction) -> list[float]:
        """Return knots adjacent to that of `part`; on a finer grid for steps, whose fit is more sensitive to
        the knot.
        """
        if part.shape in ("over", "upto"):
            if part.input not in self.fine_knots:
                self.fine_knots[part.input] = choose_knots(
                    SortedSample(self.columns.values[part.input], self.sample_weight), FINE_KNOT_DENSITY
                )
            index = bisect_left(knots := self.fine_knots[part.input], part.at)
            near = knots[max(index - 2, 0) : index + 3]
            rounder = round_to_resolution(part.at, 3 * np.ptp(near)) if len(near) > 1 else np.nan
            return [*near, rounder] if near and near[0] < rounder < near[-1] else near
        index = self.part_indices.get(part, 0)
        return [p.at for p in self.parts[max(index - 1, 0) : index + 2] if replace(p, at=part.at) == part]

    def _generate_level_pools(self, score: Floats, curvature: Floats) -> Iterator[Product]:
        """Return, for each factor, the smaller side of the best split of its levels, sorted by residual."""
        mean_curvature = curvature.sum() / (
            len(score) if self.sample_weight is None else self.sample_weight.sum()
        )
        for name, column_spec in self.columns.inputs.items():
            if len(column_spec.levels) < MIN_LEVELS_TO_POOL or column_spec.scores:
                continue
            codes = self.columns.values[name].astype(np.intp)
            scores, weights = (
                np.bincount(codes, values, len(column_spec.levels)) for values in (score, curvature)
            )
            order = np.argsort(scores / (weights + POOLING_PRIOR_ROWS * mean_curvature), kind="stable")
            proportion = np.cumsum(weights[order])[:-1] / weights.sum()
            gains = np.cumsum(scores[order])[:-1] ** 2 / (proportion * (1 - proportion) + 1e-12)
            side = min(np.split(order, [gains.argmax() + 1]), key=len)
            yield (BasisFunction(name, tuple(column_spec.levels[k] for k in np.sort(side))),)
