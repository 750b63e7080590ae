"""The strata and primary sampling units (PSUs) of a survey, with its variance estimator and its bootstrap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import fdtrc
lazy from scipy import sparse

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import RowSample


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """A stratified sample of PSUs, taken as drawn with replacement, like `svydesign` in R without `fpc`.

    It lists every PSU of the file and holds nothing by row. So any subset of rows, given by their PSU indices
    `groups`, is a domain of the whole design, in which a PSU without rows has a total of zero.
    """

    psu_strata: Indices  # the stratum index of each PSU; every stratum has at least two
    psus_are_people: bool = False

    @cached_property
    def stratum_sizes(self) -> Indices:
        """The number of PSUs in each stratum."""
        return np.bincount(self.psu_strata)

    def compute_covariance(self, influence: Floats, groups: Indices) -> Floats:
        """Return the covariance of the column totals of `influence` (rows x parameters), by Taylor linearisation.

        It is the sum over strata of n / (n - 1) times the scatter of the stratum's n PSU totals about their mean.
        """
        sizes = self.stratum_sizes[:, None]
        totals = _sum_rows(influence, groups, len(self.psu_strata))
        deviations = totals - (_sum_rows(totals, self.psu_strata, len(sizes)) / sizes)[self.psu_strata]
        return np.asarray((deviations * (sizes / (sizes - 1))[self.psu_strata]).T @ deviations)

    def count_degrees_of_freedom(self, groups: Indices) -> int:
        """Return the number of PSUs in `groups` minus the number of their strata (R's `degf`), and at least 1."""
        psu_indices = np.flatnonzero(np.bincount(groups))
        return max(len(psu_indices) - int(np.count_nonzero(np.bincount(self.psu_strata[psu_indices]))), 1)

    def count_residual_df(self, groups: Indices, slope_count: int) -> int:
        """Return the degrees of freedom of a regression's coefficients: the design's, minus `slope_count`.

        If that leaves none, where R gives no interval, they are the design's own, which is valid for predictors
        that vary within PSUs.
        """
        design_df = self.count_degrees_of_freedom(groups)
        return design_df - slope_count if design_df > slope_count else design_df

    def compute_wald_p_values(self, chi_square: Floats, df: Indices, groups: Indices) -> Floats:
        """Return the p-values of design-based Wald statistics, by the adjusted F test (Korn and Graubard, 1990).

        A p-value is NaN if its `df` is 0 or exceeds the design's degrees of freedom.
        """
        design_df = self.count_degrees_of_freedom(groups)
        denominator_df = np.where((df > 0) & (df <= design_df), design_df - df + 1, np.nan)
        return np.asarray(
            fdtrc(df, denominator_df, chi_square * denominator_df / (design_df * np.maximum(df, 1)))
        )

    def compute_bootstrap_factors(self, groups: Indices) -> Floats:
        """Return each row's n / (n - 1), by which its weight is rescaled in `generate_bootstrap_samples`."""
        return np.asarray((self.stratum_sizes / (self.stratum_sizes - 1))[self.psu_strata[groups]])

    def generate_bootstrap_samples(
        self, groups: Indices, sample_count: int, seed: int
    ) -> Iterator[RowSample]:
        """Yield samples that draw n - 1 of each stratum's n PSUs with replacement.

        This is the rescaled bootstrap (Rao, Wu and Yue, 1992). Drawing n would give (n - 1) / n of the variance.
        """
        rng, sizes = np.random.default_rng([seed, 1]), self.stratum_sizes
        psu_order = np.argsort(self.psu_strata, kind="stable")
        starts, ends = (np.repeat(bounds, sizes - 1) for bounds in (sizes.cumsum() - sizes, sizes.cumsum()))
        for _ in range(sample_count):
            draw_counts = np.bincount(psu_order[rng.integers(starts, ends)], minlength=len(psu_order))
            yield RowSample.from_frequencies(draw_counts[groups])


def _sum_rows(values: Floats, codes: Indices, code_count: int) -> Floats:
    """Return the sum of the rows of `values` for each of `code_count` codes, with zeros for an absent code."""
    if values.shape[1] == 1:  # every metric's standard error comes here, and this is ten times as fast
        return np.asarray(np.bincount(codes, values[:, 0], code_count)[:, None], float)
    indicators = (np.ones(len(codes)), (codes, np.arange(len(codes))))
    return np.asarray(sparse.csr_array(indicators, shape=(code_count, len(codes))) @ values)
