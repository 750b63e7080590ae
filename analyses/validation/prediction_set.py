"""Predictions with their outcomes and sampling design, and the mean and standard error that every metric uses."""

from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.frequencies import count_rows, sample_rows, sum_rows
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.core.weighted import compute_weighted_mean, compute_weighting_effect, select_weights
lazy from fitbrief.analyses.procedures.array_fitter import ArrayFitter

# Folds share training rows, so their errors are correlated and the naive standard error is too small (Bates,
# Hastie and Tibshirani, 2023). benchmarks/interval_coverage.py measures the coverage that this factor gives.
CV_SE_INFLATION = 1.3
# With few subjects, the final model can also differ substantially from the fold models.
SMALL_SAMPLE_SE_INFLATION = 1.6

RowScore = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class PredictionSet:
    """Outcomes `y` with their `predicted` values, of shape (repeats, rows) or (repeats, rows, classes).

    `groups` holds each row's subject or PSU index. `folds`, of shape (repeats, rows), holds each row's test fold,
    and is None if a single model made all predictions.
    """

    y: Floats
    predicted: Floats
    groups: Indices
    folds: Indices | None = None
    is_small_sample: bool = False
    naive_forecast: Floats | None = None  # time series: recent level and drift, extrapolated to each row
    predicted_positive: Floats | None = None  # per row, the fraction of repeats above the threshold
    # True if the folds are centres or periods. Holding out a fold with a high mean outcome lowers its model's
    # predictions, so ranks and calibration slopes are computed within folds.
    has_block_folds: bool = False
    sample_weight: Floats | None = None  # no result depends on their scale, unless they are frequencies
    survey: SurveyDesign | None = None  # the strata of the PSUs in `groups`
    has_frequencies: bool = False  # `sample_weight` counts identical rows, so `len(y)` is not `row_count`

    @classmethod
    def from_dataset(cls, data: Dataset, predicted: Floats, rows: slice = slice(None)) -> PredictionSet:
        """Return `predicted`, with repeats on axis 0, with the outcomes and sampling design of `rows` of `data`."""
        sample_weight = select_weights(data.sample_weight, rows)
        return cls(
            data.y[rows],
            predicted,
            data.groups[rows],
            sample_weight=sample_weight,
            survey=data.survey,
            has_frequencies=data.has_frequencies,
        )

    def __getitem__(self, row_indices: np.ndarray) -> PredictionSet:
        naive_forecast, predicted_positive, sample_weight = (
            None if x is None else x[row_indices]
            for x in (self.naive_forecast, self.predicted_positive, self.sample_weight)
        )
        return replace(
            self,
            y=self.y[row_indices],
            predicted=self.predicted[:, row_indices],
            groups=self.groups[row_indices],
            folds=None if self.folds is None else self.folds[:, row_indices],
            naive_forecast=naive_forecast,
            predicted_positive=predicted_positive,
            sample_weight=sample_weight,
        )

    @property
    def frequencies(self) -> Floats | None:
        """The number of identical rows that each row stands for; None for one each."""
        return self.sample_weight if self.has_frequencies else None

    def sum_rows(self, values: Floats) -> float:
        """Return the sum of `values` over the observed rows: with `frequencies`, but without sampling weights."""
        return sum_rows(values, self.frequencies)

    def count_rows(self, rows: np.ndarray) -> int:
        """Return the total frequency of `rows`, which is a mask or an array of indices."""
        return count_rows(rows, self.frequencies)

    @property
    def row_count(self) -> int:
        """The number of observed rows, counting each by its frequency."""
        return len(self.y) if self.frequencies is None else round(self.frequencies.sum())

    def sample_rows(self, max_count: int) -> Indices:
        """Return at most `max_count` evenly spaced row indices, in which rows repeat in proportion to `frequencies`."""
        return sample_rows(np.arange(len(self.y)), self.frequencies, max_count)

    @property
    def representative_indices(self) -> Indices:
        """Rows whose unweighted distribution is that of the set: all, or a sample under frequencies."""
        return self.sample_rows(MAX_FOLD_ROWS if self.has_frequencies else len(self.y))

    def take_sample(self, max_count: int) -> PredictionSet:
        """Return the set of `sample_rows`, which has no frequencies."""
        sample = self[self.sample_rows(max_count)]
        if not self.has_frequencies:
            return sample
        groups = sample.groups if self.has_clusters else np.arange(len(sample.y))
        return replace(sample, groups=groups, sample_weight=None, has_frequencies=False)

    def iter_folds(self) -> Iterator[tuple[int, Indices]]:
        """Yield the repeat index and the row indices of each test fold; without folds, all rows are one."""
        folds = np.zeros(self.predicted.shape[:2], np.intp) if self.folds is None else self.folds
        for repeat_index, fold_ids in enumerate(folds):
            for fold_id in np.flatnonzero(np.bincount(fold_ids)):
                yield repeat_index, np.flatnonzero(fold_ids == fold_id)

    def merge_folds(self) -> PredictionSet:
        """Return a copy with all rows in one fold, for subgroups too small to score per fold.

        The copy still counts as cross-validated. Block folds are not merged.
        """
        return (
            self
            if self.folds is None or self.has_block_folds
            else replace(self, folds=np.zeros_like(self.folds))
        )

    @property
    def ranking_scores(self) -> Floats:
        """The first repeat's predictions, converted to within-fold fractional mid-ranks if `has_block_folds`."""
        scores: Floats = self.predicted[0].copy()
        if self.folds is not None and self.has_block_folds:
            for fold_mask in (self.folds[0] == k for k in np.unique(self.folds)):
                ranks = np.unique_inverse(scores[fold_mask]).inverse_indices
                counts = np.bincount(ranks, select_weights(self.frequencies, fold_mask))
                scores[fold_mask] = ((counts.cumsum() - counts / 2) / counts.sum())[ranks]
        return scores

    @property
    def person_indices(self) -> Indices:
        """The units that disclosure rules count: `groups`, or the rows if those are the PSUs of a survey."""
        return np.arange(len(self.y)) if self.survey and not self.survey.psus_are_people else self.groups

    @cached_property
    def has_clusters(self) -> bool:
        """Whether rows share `groups`."""
        return bool(np.bincount(self.groups).max(initial=0) > 1)

    @cached_property
    def subject_count(self) -> int:
        """The number of independent units: the clusters, or else `row_count`."""
        return int(np.count_nonzero(np.bincount(self.groups))) if self.has_clusters else self.row_count

    def compute_row_scores(self, score_function: RowScore) -> Floats:
        """Return `score_function(y, predicted)` for each row, averaged over the repeats."""
        return np.asarray(score_function(self.y, self.predicted).mean(axis=0))

    def compute_losses(self, fitter: ArrayFitter) -> Floats:
        """Return each row's loss under `fitter`, averaged over the repeats."""
        return self.compute_row_scores(fitter.make_loss(self.sample_weight))

    @cached_property
    def weights(self) -> Floats:
        """The rows' weights, scaled to sum to `row_count`; all 1 without `sample_weight`."""
        if self.sample_weight is None:
            return np.ones(len(self.y))
        return np.asarray(self.sample_weight * (self.row_count / self.sample_weight.sum()))

    @property
    def weighting_effect(self) -> float:
        """Kish's design effect of the sampling weights."""
        return 1.0 if self.has_frequencies else compute_weighting_effect(self.sample_weight)

    @property
    def effective_row_count(self) -> float:
        """Kish's effective sample size, which allows for unequal weights but not for clustering."""
        return self.row_count / self.weighting_effect

    @cached_property
    def degrees_of_freedom(self) -> int:
        """The degrees of freedom of `compute_standard_error`: clusters minus strata."""
        if self.survey:
            return self.survey.count_degrees_of_freedom(self.groups)
        return max(self.subject_count - 1, 1)

    def compute_mean(self, values: np.ndarray) -> float:
        """Return the weighted mean of `values`, of shape (rows,) or (repeats, rows)."""
        return compute_weighted_mean(values, self.sample_weight)

    def compute_mean_score(self, score_function: RowScore) -> float:
        """Return the weighted mean of `score_function(y, predicted)`."""
        return self.compute_mean(self.compute_row_scores(score_function))

    def compute_standard_error(self, contributions: Floats) -> float:
        """Return the linearised standard error of the weighted mean of `contributions`, by subject or PSU."""
        influence = self.weights * (contributions - self.compute_mean(contributions))
        if self.survey:
            variance = self.survey.compute_covariance(influence[:, None], self.groups)[0, 0]
        else:
            squares = (
                np.bincount(self.groups, influence) ** 2
                if self.frequencies is None or self.has_clusters
                else influence**2 / self.frequencies
            )
            variance = squares.sum() * self.subject_count / self.degrees_of_freedom
        return float(np.sqrt(variance) / self.row_count)

    @property
    def se_inflation(self) -> float:
        """The factor on standard errors that allows for correlated folds; 1 without cross-validation."""
        return (
            1.0
            if self.folds is None
            else SMALL_SAMPLE_SE_INFLATION
            if self.is_small_sample
            else CV_SE_INFLATION
        )

    def get_critical_value(self, confidence_level: float = 0.95) -> float:
        """Return an interval's half-width in standard errors: the two-sided t quantile times `se_inflation`."""
        return float(stdtrit(self.degrees_of_freedom, (1 + confidence_level) / 2)) * self.se_inflation
