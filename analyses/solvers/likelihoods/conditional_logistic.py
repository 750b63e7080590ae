"""The exact conditional logistic likelihood of matched sets, as in R's clogit(method = "exact")."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, logit

from fitbrief.analyses.solvers.likelihoods.base import Likelihood, LikelihoodState
from fitbrief.analyses.solvers.linalg import Floats, Indices, generate_batches

# A set's expected case count need only be this near its observed count, for that count's probability to be large.
CASE_COUNT_TOLERANCE, MAX_BISECTIONS = 0.25, 60
# A count of variance at most v is further than NODES_PER_STD * sqrt(v) + EXTRA_NODES from its mean with a
# probability below rounding error (Bernstein's inequality), so more Fourier nodes change nothing.
NODES_PER_STD, EXTRA_NODES = 9, 25


class ConditionalLogistic(Likelihood):
    """`y` is rows of (1 for a case or 0 for a control, set label), and optionally a row label.

    A set's likelihood is the probability of its cases, given how many it has. One without a case or a control
    contributes nothing. Rows with equal labels are resampled copies, and the k-th copies form a set of their own.
    A set's weight is the mean of its rows' `sample_weight`, which should be equal.
    """

    name, has_intercept, has_coupled_rows, is_categorical = "conditional_logistic", False, True, True

    def __init__(self, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> None:
        y = np.asarray(y, dtype=float)
        if (
            y.ndim != 2
            or y.shape[1] not in (2, 3)
            or not np.isfinite(y).all()
            or not np.isin(y[:, 0], (0, 1)).all()
        ):
            raise ValueError(f"y must be complete rows of 0 or 1 and a set label, got shape {y.shape}")
        super().__init__(y, sample_weight=sample_weight)
        set_indices = _index_sets(y)
        case_counts, sizes = np.bincount(set_indices, y[:, 0]), np.bincount(set_indices)
        is_informative = (case_counts > 0) & (case_counts < sizes)
        # The other attributes describe the informative sets, and their rows in this order.
        self.order = np.argsort(set_indices, kind="stable")
        self.order = self.order[is_informative[set_indices[self.order]]]
        self.case_counts, self.sizes = case_counts[is_informative], sizes[is_informative]
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.is_case = y[self.order, 0]
        self.set_weights = self.sum_sets(self.apply_weights(np.ones(len(y)))[self.order]) / self.sizes

    def sum_sets(self, values: np.ndarray) -> np.ndarray:
        """Return the sum in each set of `values`, whose last axis follows `order`."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def repeat_sets(self, values: np.ndarray) -> np.ndarray:
        """Return each set's entry of `values` (sets last) for each of its rows."""
        return values.repeat(self.sizes, axis=-1)

    def scatter_rows(self, values: Floats) -> Floats:
        """Return `values`, whose last axis follows `order`, in the order of `y`; 0 in uninformative sets."""
        scattered = np.zeros((*values.shape[:-1], self.row_count))
        scattered[..., self.order] = values
        return scattered

    def centre_within_sets(self, Z: Floats) -> Floats:
        """Return Z (rows last) less its mean in each set; 0 in uninformative sets."""
        ordered = Z.take(self.order, axis=-1)
        return self.scatter_rows(ordered - self.repeat_sets(self.sum_sets(ordered) / self.sizes))

    def scale_rows(self, values: Floats) -> Floats:
        """Also centre `values` within sets, so that the solvers find a column aliased if it is constant in them."""
        return super().scale_rows(self.centre_within_sets(values))

    @cached_property
    def sample_size(self) -> float:
        """The total weight of the cases in informative sets."""
        return max(float(self.case_counts @ self.set_weights), 1)

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> ConditionalState:
        return (_SingleCaseState if (self.case_counts == 1).all() else _MultipleCaseState)(self, eta)

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        """Return minus the log-likelihood of the test rows, whose sets must not have training rows."""
        tested = self[test]
        batches = generate_batches(len(eta), len(test), min_length=1)
        return -np.concatenate([tested.evaluate(eta[batch, :, : len(test)]).loglik for batch in batches])


def _index_sets(y: Floats) -> Indices:
    """Return each row's matched-set index; repeats of a row id (`y[:, 2]`, if present) go in separate sets."""
    labels = y[:, 1]
    if y.shape[1] == 3:
        order = np.argsort(y[:, 2], kind="stable")
        copy_indices = np.empty(len(y))
        copy_indices[order] = np.arange(len(y)) - y[order, 2].searchsorted(y[order, 2])
        labels = np.unique_inverse(labels).inverse_indices + len(y) * copy_indices
    return np.unique_inverse(labels).inverse_indices


class ConditionalState(LikelihoodState, ABC):
    """`set_logliks` is unweighted, and `probabilities` are those of being a case, in the likelihood's `order`."""

    def __init__(self, likelihood: ConditionalLogistic, eta: Floats) -> None:
        super().__init__(eta)
        self.likelihood = likelihood
        self.set_logliks, self.probabilities = self._evaluate_sets(eta.take(likelihood.order, axis=-1))
        self.loglik = (self.set_logliks[..., 0, :] @ likelihood.set_weights)[()]
        self.score = self._to_weighted_rows(likelihood.is_case - self.probabilities)

    @abstractmethod
    def _evaluate_sets(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return `set_logliks` and `probabilities`."""

    @abstractmethod
    def _multiply_joint_probabilities(self, Z: Floats) -> Floats:
        """Return, for each row i, the sum over the other rows j of its set of P(i and j are cases) Z[j]."""

    def _to_weighted_rows(self, values: Floats) -> Floats:
        return self.likelihood.scatter_rows(values * self.likelihood.repeat_sets(self.likelihood.set_weights))

    @cached_property
    def curvature(self) -> Floats:
        return self._to_weighted_rows(self.probabilities * (1 - self.probabilities))

    def _multiply_covariance(self, Z: Floats) -> Floats:
        """Return `Z` times the weighted within-set covariance matrix of the case indicators, in row order."""
        sets, Z = self.likelihood, Z.take(self.likelihood.order, axis=-1)
        deviations = Z - sets.repeat_sets(sets.sum_sets(self.probabilities * Z))
        return self._to_weighted_rows(self.probabilities * deviations + self._multiply_joint_probabilities(Z))

    def multiply_information(self, Z: Floats) -> Floats:
        return self._multiply_covariance(Z)[:, None, None]

    def compute_information(self, Z: Floats) -> Floats:
        Z = self.likelihood.centre_within_sets(Z)  # which avoids cancellation, and changes nothing else
        return np.asarray(self._multiply_covariance(Z) @ Z.mT)

    def compute_row_scores(self, Z: Floats) -> Floats:
        return super().compute_row_scores(self.likelihood.centre_within_sets(Z))


class _SingleCaseState(ConditionalState):
    """With one case in each set, the probabilities are a softmax: O(n)."""

    def _evaluate_sets(self, eta: Floats) -> tuple[Floats, Floats]:
        sets = self.likelihood
        eta = eta - sets.repeat_sets(np.maximum.reduceat(eta, sets.starts, axis=-1))
        totals = sets.sum_sets(odds := np.exp(eta))
        return eta[..., sets.is_case == 1] - np.log(totals), odds / sets.repeat_sets(totals)

    def _multiply_joint_probabilities(self, Z: Floats) -> Floats:
        return np.zeros(())


class _MultipleCaseState(ConditionalState):
    """The rows are independent Bernoulli trials, conditioned on their sum, whose probability is found by inverting
    its characteristic function: O(n sqrt(cases in a set)), without overflow.
    """

    def _shift_to_case_counts(self, eta: Floats) -> Floats:
        """Return `eta` plus a constant for each set, found by bisection, at which it expects its own case count."""
        sets = self.likelihood
        low, high = (
            logit(sets.case_counts / sets.sizes) - extreme.reduceat(eta, sets.starts, axis=-1)
            for extreme in (np.maximum, np.minimum)
        )
        for _ in range(MAX_BISECTIONS):
            shifted = eta + sets.repeat_sets(middle := (low + high) / 2)
            excess = sets.sum_sets(expit(shifted)) - sets.case_counts
            if not (np.abs(excess) > CASE_COUNT_TOLERANCE).any():
                break
            low, high = np.where(excess > 0, low, middle), np.where(excess > 0, middle, high)
        return np.asarray(shifted)

    def _evaluate_sets(self, eta: Floats) -> tuple[Floats, Floats]:
        sets, eta = self.likelihood, self._shift_to_case_counts(eta)
        self._risks = expit(eta)
        max_variance = np.minimum(sets.case_counts, sets.sizes - sets.case_counts).max()
        # An odd count has no node at -1, where a row's characteristic function can be 0.
        node_count = int(min(sets.sizes.max() + 1, NODES_PER_STD * np.sqrt(max_variance) + EXTRA_NODES)) | 1
        self._nodes = np.exp(2j * np.pi * np.arange(node_count // 2 + 1) / node_count)
        terms = np.array(
            [
                np.multiply.reduceat(1 + self._risks * (node - 1), sets.starts, axis=-1)
                * node**-sets.case_counts
                for node in self._nodes
            ]
        )
        terms[1:] *= 2  # for their conjugates
        totals = terms.real.sum(axis=0)
        self._node_weights = terms / totals
        probabilities = np.zeros(eta.shape)
        for node, weights in zip(self._nodes, self._node_weights, strict=True):
            probabilities += (sets.repeat_sets(weights) * self._compute_case_factors(node)).real
        joint_logliks = sets.sum_sets(log_expit(eta * (2 * sets.is_case - 1)))
        return joint_logliks - np.log(totals / node_count), np.clip(probabilities, 0, 1)

    def _compute_case_factors(self, node: complex) -> np.ndarray:
        """Return the factor by which each row's being a case changes its set's characteristic function at `node`."""
        return np.asarray(self._risks * node / (1 + self._risks * (node - 1)))

    def _multiply_joint_probabilities(self, Z: Floats) -> Floats:
        sets, total = self.likelihood, np.zeros(np.broadcast_shapes(Z.shape, self._risks.shape))
        for node, weights in zip(self._nodes, self._node_weights, strict=True):
            products = (factors := self._compute_case_factors(node)) * Z
            total += (
                sets.repeat_sets(weights) * factors * (sets.repeat_sets(sets.sum_sets(products)) - products)
            ).real
        return total
