"""The steps of forward selection and backward elimination for any likelihood but least squares.

One Newton step bounds each candidate, and only those that might win are fitted.
"""

from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fitbrief.analyses.solvers.basis import add_intercept, make_null_coef
from fitbrief.analyses.solvers.firth import maximise_firth
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, LikelihoodState
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.linalg import (
    ALIASING_TOLERANCE,
    Floats,
    Indices,
    Mask,
    compute_damped_cholesky,
    find_independent_columns,
    generate_batches,
    solve_lower,
)
from fitbrief.analyses.solvers.newton import (
    ESTIMATE_DAMPING,
    NewtonResult,
    find_informative_rows,
    maximise_likelihood,
    maximise_with_weak_ridge,
)
from fitbrief.analyses.solvers.path import TIE_TOLERANCE, IncrementalBasis, Step, Terms, find_first_best

# Up to this many coefficients of the model and its candidates, an approximate search estimates their joint information.
MAX_JOINT_COEFFICIENTS = 1000
MAX_TESTED_TERMS = 20  # of more candidates, a cruder test first keeps this many
FLOAT32_RIDGE = 1e-6  # relative; it exceeds the rounding error of that estimate

# Fits by their set of columns and whether they have the weak ridge. Their slopes are in ascending order of column.
type FitCache = dict[tuple[frozenset[int], bool], NewtonResult]


@dataclass(frozen=True)
class EntryRule:
    """How forward selection compares candidates; see `fit_forward_path`."""

    cost_per_df: float = 1.0  # in log-likelihood
    is_approximate: bool = False


def _reorder_coef(likelihood: Likelihood, result: NewtonResult, order: Indices) -> NewtonResult:
    """Return `result` with its slopes in `order`, and any intercept still first."""
    coef_order = np.r_[0, order + 1] if likelihood.has_intercept else order
    return replace(result, coef=result.coef[coef_order])


def _compute_whitener(state: LikelihoodState, basis: Floats) -> Floats:
    """Return the inverse of the information's Cholesky factor."""
    size = len(basis) * len(state.eta)
    return (
        solve_lower(compute_damped_cholesky(state.compute_information(basis)), np.eye(size))
        if size
        else np.eye(0)
    )


class NewtonForward:
    """The maximum-likelihood fit of a growing model."""

    def __init__(
        self, span: IncrementalBasis, likelihood: Likelihood, Z: Floats, fit_cache: FitCache, rule: EntryRule
    ) -> None:
        self.rule = rule
        self.span, self.likelihood, self.Z, self.fit_cache = span, likelihood, Z, fit_cache
        self.basis = add_intercept(likelihood, Z[:0])
        self.result = maximise_likelihood(likelihood, self.basis)
        self.separated = self.result.separated  # once true, it is true of every larger model
        self.finite_coef = self.result.coef * 0  # of the previous step
        self.candidate_fits: dict[int, NewtonResult] = {}

    @property
    def is_perfect(self) -> bool:
        """Whether the search must stop: complete separation, no convergence, or no informative row."""
        result = self.result
        informative = find_informative_rows(self.likelihood, result.state)
        return result.completely_separated or not (result.converged and informative.any())

    def _fit_with(
        self, columns: Indices, min_loglik: float = -np.inf, step: Floats | None = None
    ) -> NewtonResult:
        """Fit the model with `columns` added, starting from the current fit."""
        coef = np.concatenate([self.result.coef, np.zeros((len(columns), self.likelihood.predictor_count))])
        basis = np.concatenate([self.basis, self.Z[columns]])
        return maximise_likelihood(
            self.likelihood, basis, coef, self.result.state, min_loglik=min_loglik, first_step=step
        )

    def _compute_score_steps(self, added: Floats, whitener: Floats) -> tuple[Floats, Floats]:
        """For terms of one size (terms x columns x rows), return Newton steps and their gains."""
        state, basis = self.result.state, self.basis
        (count, size, row_count), predictor_count = added.shape, len(state.eta)
        width = size * predictor_count
        weighted = state.multiply_information(added.reshape(-1, row_count)).reshape(count, -1, row_count)
        cross = (weighted.reshape(-1, row_count) @ basis.T).reshape(count, width, predictor_count, len(basis))
        cross = cross.mT.reshape(count, width, len(whitener)) @ whitener.T
        information = (weighted @ added.mT).reshape(count, width, predictor_count, size).mT
        information = information.reshape(count, width, width) - cross @ cross.mT
        information += ALIASING_TOLERANCE * self.likelihood.total_weight * np.eye(width)
        score = (added @ state.score.T).reshape(count, width, 1)
        slopes = np.linalg.solve(information, score) if width > 1 else score / information
        gains = np.abs(score.mT @ slopes)[:, 0, 0] / 2
        adjustment = ((slopes.mT @ cross)[:, 0] @ whitener).reshape(count, len(basis), predictor_count)
        slopes = slopes.reshape(count, size, predictor_count)
        return np.concatenate([-adjustment, slopes], axis=1), gains

    def _compute_step_lengths(self, added: Floats, steps: Floats, informative: Mask) -> Floats:
        """Return the largest change of an `informative` row's eta in each of `_compute_score_steps`' `steps`."""
        adjustment, slopes = np.split(steps.mT, [len(self.basis)], axis=2)
        eta_steps = slopes @ added if added.shape[1] > 1 else slopes * added
        flat_adjustment = adjustment.reshape(len(steps) * steps.shape[2], len(self.basis))
        eta_steps += (flat_adjustment @ self.basis).reshape(eta_steps.shape)
        if not informative.all():
            eta_steps *= informative
        return np.asarray(np.abs(eta_steps, out=eta_steps).max(axis=(1, 2)))

    def _test_candidates(self, columns: Indices, df: Indices) -> tuple[Floats, Floats, dict[int, Floats]]:
        """Return each term's Newton gain, step length (0 if approximate) and step; it has `df` of its `columns`."""
        likelihood, state = self.likelihood, self.result.state
        whitener, informative = _compute_whitener(state, self.basis), find_informative_rows(likelihood, state)
        gain, length = np.zeros(len(df)), np.zeros(len(df))
        steps: dict[int, Floats] = {}
        for size in set(df.tolist()) - {0}:
            same_size = np.flatnonzero(df == size)
            for part in generate_batches(
                len(same_size), size * likelihood.predictor_count * state.eta.size, min_length=4
            ):
                batch = same_size[part]
                added = self.Z[columns[batch, :size]]
                coef_steps, gain[batch] = self._compute_score_steps(added, whitener)
                if not self.rule.is_approximate:
                    length[batch] = self._compute_step_lengths(added, coef_steps, informative)
                steps.update(zip(batch.tolist(), coef_steps, strict=True))
        return gain, length, steps

    def _screen_terms(self, df: Indices, cost: Floats) -> Mask:
        """Return the mask of the MAX_TESTED_TERMS best candidates, by score tests that give all rows one curvature."""
        state, variance = self.result.state, self.span.variance
        whitener = _compute_whitener(state, np.ones((1, self.likelihood.row_count)))
        statistics = np.square(self.Z @ state.score.T @ whitener.T).sum(axis=1)
        statistics *= (variance > ALIASING_TOLERANCE) / variance.clip(min=ALIASING_TOLERANCE)
        net_gain = np.where(df, np.bincount(self.span.terms.column_terms, statistics) / 2 - cost, -np.inf)
        return np.asarray(net_gain >= np.sort(net_gain)[-MAX_TESTED_TERMS])

    def _estimate_gains(self, columns: Indices, df: Indices) -> Floats:
        """Return `_test_candidates`' gains from one estimated information matrix of the model and all candidates."""
        state, predictor_count = self.result.state, self.likelihood.predictor_count
        added = self.Z[columns[np.arange(columns.shape[1]) < df[:, None]]]
        stacked: Any = np.concatenate([self.basis, added], dtype=np.float32)
        information, size = state.estimate_information(stacked).astype(float), self.result.coef.size
        information += np.diag(FLOAT32_RIDGE * information.diagonal() + ESTIMATE_DAMPING)
        factor = compute_damped_cholesky(information[:size, :size])
        cross = solve_lower(factor, information[:size, size:])
        residual, score = information[size:, size:] - cross.T @ cross, (added @ state.score.T).ravel()
        gain, ends = np.zeros(len(df)), df.cumsum() * predictor_count
        for term in np.flatnonzero(df).tolist():
            block = slice(ends[term] - df[term] * predictor_count, ends[term])
            gain[term] = abs(score[block] @ np.linalg.solve(residual[block, block], score[block])) / 2
        return gain

    def choose_term(self, df: Indices, factors: dict[int, tuple[Indices, Floats]]) -> int:
        """Return the best term among `IncrementalBasis.find_candidates`, pruned by likelihood bounds."""
        likelihood, terms = self.likelihood, self.span.terms
        columns = np.zeros((terms.count, df.max()), dtype=np.intp)
        columns[terms.singles, 0] = terms.single_columns
        for term, (factor_columns, _) in factors.items():
            columns[term, : df[term]] = factor_columns
        cost = df * likelihood.predictor_count * self.rule.cost_per_df + terms.penalty
        is_estimated = self.rule.is_approximate and likelihood.has_costly_information(
            len(self.basis) + int(df.sum())
        )
        if is_estimated and np.count_nonzero(df) > MAX_TESTED_TERMS:
            df = df * self._screen_terms(df, cost)
        is_estimated &= (
            len(self.basis) + int(df.sum())
        ) * likelihood.predictor_count <= MAX_JOINT_COEFFICIENTS
        gain, length, steps = (
            (self._estimate_gains(columns, df), np.zeros(terms.count), {})
            if is_estimated
            else self._test_candidates(columns, df)
        )
        upper_bound = np.where(length < 1, self.result.loglik + 2 * gain - cost, np.inf)
        objective, min_objective, self.candidate_fits = np.full(terms.count, -np.inf), -np.inf, {}
        for term in np.argsort(cost - gain, kind="stable").tolist():
            if df[term] and upper_bound[term] >= min_objective:
                step = None if self.result.separated else steps.get(term)
                trial = self._fit_with(columns[term, : df[term]], min_objective + cost[term], step)
                objective[term] = trial.loglik - cost[term]
                if objective[term] >= min_objective:
                    self.candidate_fits[term], min_objective = (
                        trial,
                        max(min_objective, objective[term] - TIE_TOLERANCE),
                    )
        return find_first_best(objective)

    def _get_cached_fit(self, weak_ridge: bool = False) -> NewtonResult | None:
        """Return backward elimination's fit of the span's columns, if there is one."""
        cached = self.fit_cache.get((frozenset(self.span.columns.tolist()), weak_ridge))
        return cached and _reorder_coef(self.likelihood, cached, self.span.columns.argsort().argsort())

    def add_term(self, term: int, columns: Indices, factor: Floats) -> None:
        """Add `term`, with `columns` and `factor` from `IncrementalBasis.factorise_term`, reusing any cached fit."""
        self.span.add_columns(columns, factor)
        self.result = self._get_cached_fit() or self.candidate_fits.get(term) or self._fit_with(columns)
        self.basis = np.concatenate([self.basis, self.Z[columns]])
        self.separated |= self.result.separated

    def make_step(self, terms: tuple[int, ...]) -> Step:
        """Return the current model, with finite coefficients under separation."""
        likelihood, finite = self.likelihood, self.result
        if self.separated:
            start = np.pad(self.finite_coef, ((0, len(self.basis) - len(self.finite_coef)), (0, 0)))
            finite = self._get_cached_fit(weak_ridge=True) or (
                maximise_firth(likelihood, self.basis, start)
                if isinstance(likelihood, Binomial)
                else maximise_with_weak_ridge(likelihood, self.basis, start)
            )
        self.finite_coef = finite.coef
        return Step(
            terms, self.span.columns, finite.coef, self.result.loglik, self.separated, finite.converged
        )


@dataclass(frozen=True)
class _Removal:
    """A candidate for elimination, as its Wald step describes it."""

    term: int
    kept: Indices  # the independent rows of the basis without it
    start: Floats  # their coefficients after the Wald step
    saving: float  # its degrees of freedom and its term penalty
    wald_cost: float  # half the Wald statistic, less `saving`
    upper_bound: float  # of the reduced model's log-likelihood plus `saving`


class NewtonBackward:
    """The maximum-likelihood fit of a shrinking model. It stores each fit in `fit_cache`."""

    def __init__(
        self, Z: Floats, likelihood: Likelihood, terms: Terms, members: list[int], fit_cache: FitCache
    ) -> None:
        self.likelihood, self.terms, self.members, self.fit_cache = likelihood, terms, members, fit_cache
        columns = terms.get_columns(*members)
        self.basis, intercept = (
            add_intercept(likelihood, Z[columns]),
            np.full(int(likelihood.has_intercept), -1),
        )
        self.columns, self.labels = np.r_[intercept, columns], np.r_[intercept, terms.column_terms[columns]]
        self.gram = likelihood.compute_gram(self.basis)
        self.kept = self._find_independent(np.arange(len(self.basis)))
        self.present = np.flatnonzero(np.isin(self.labels, [-1, *terms.forced, *self.get_removable_terms()]))
        self.result = self._cache_fit(maximise_likelihood(likelihood, self.basis[self.kept]))
        # Of the log-likelihood without each term. Removing others cannot raise it, so later steps reuse the bounds.
        self.loglik_bounds = np.full(terms.count, np.inf)
        self.ridge_start: Floats | None = (
            None  # the last removal's Wald step, if it was from a weak ridge fit
        )

    def _find_independent(self, indices: Indices) -> Indices:
        """Return the elements of `indices` whose columns are not aliased with earlier ones."""
        return (
            indices[find_independent_columns(self.gram[indices][:, indices])[0]] if len(indices) else indices
        )

    def _cache_fit(self, result: NewtonResult, weak_ridge: bool = False) -> NewtonResult:
        """Store `result`, a fit of the kept columns, and return it."""
        columns = self.columns[self.kept[self.likelihood.has_intercept :]]
        key = frozenset(columns.tolist()), weak_ridge
        self.fit_cache[key] = _reorder_coef(self.likelihood, result, columns.argsort())
        return result

    def get_removable_terms(self) -> list[int]:
        """Return the members that are neither forced nor wholly aliased."""
        return [
            term for term in self.members if term not in self.terms.forced and term in self.labels[self.kept]
        ]

    def _fit_wald_origin(self, basis: Floats) -> NewtonResult:
        """Return the fit from which Wald steps start: the current one, unless separation makes it unusable."""
        if isinstance(self.likelihood, Binomial):
            complete = self.result.completely_separated
            return maximise_firth(self.likelihood, basis, self.result.coef * 0) if complete else self.result
        if self.result.separated:
            finite = maximise_with_weak_ridge(self.likelihood, basis, self.ridge_start)
            return self._cache_fit(finite, weak_ridge=True)
        return self.result

    def _make_removals(self, removable: list[int], basis: Floats, origin: NewtonResult) -> list[_Removal]:
        """Return a `_Removal` for each term of `removable`, from its Wald step at `origin`."""
        predictor_count, whitener = self.likelihood.predictor_count, _compute_whitener(origin.state, basis)
        covariance, coef = whitener.T @ whitener, origin.coef.ravel()
        informative, has_aliasing = (
            find_informative_rows(self.likelihood, origin.state),
            len(self.present) > len(basis),
        )
        removals = []
        for term in removable:
            indices = np.flatnonzero((self.labels[self.kept] == term).repeat(predictor_count))
            root = compute_damped_cholesky(covariance[indices[:, None], indices])
            multipliers = lapack.dpotrs(root, coef[indices], lower=1)[0]
            step, wald = (
                (multipliers @ covariance[indices]).reshape(origin.coef.shape),
                multipliers @ coef[indices],
            )
            start = np.zeros((len(self.basis), predictor_count))
            start[self.kept] = origin.coef - step
            kept = self.present[self.labels[self.present] != term]
            kept = self._find_independent(kept) if has_aliasing else kept
            saving = (len(self.kept) - len(kept)) * predictor_count + self.terms.penalty[term]
            upper_bound = self.result.loglik + saving
            if origin is self.result and (not has_aliasing or np.isin(kept, self.kept).all()):
                # A fraction of the Wald step that changes eta by at most 1 gives a dual point.
                fraction = 1 / max(2, np.abs(step.T @ basis * informative).max())
                upper_bound -= fraction * (1 - fraction) * wald
            upper_bound = min(upper_bound, self.loglik_bounds[term] + saving)
            removals.append(_Removal(term, kept, start[kept], saving, wald / 2 - saving, upper_bound))
        return removals

    def remove_best_term(self, removable: list[int]) -> int:
        """Remove and return the term of `removable` that leaves the best AIC; of tied terms, the later one.

        Under complete separation many removals tie, and the one with the smallest Wald cost is taken.
        """
        likelihood, basis = self.likelihood, self.basis[self.kept]
        origin = self._fit_wald_origin(basis)
        tie_margin = TIE_TOLERANCE if self.result.completely_separated else -TIE_TOLERANCE
        objective, min_objective, fits = np.full(len(removable), -np.inf), -np.inf, {}
        for removal in sorted(
            self._make_removals(removable, basis, origin), key=lambda removal: removal.wald_cost
        ):
            if removal.upper_bound < min_objective:
                continue
            coef, reduced = removal.start, self.basis[removal.kept]
            eta = coef.T @ reduced
            nuisance = origin.state.nuisance + origin.state.compute_nuisance_step(eta - origin.state.eta)
            state = likelihood.evaluate(eta, nuisance)
            if state.loglik < likelihood.null.loglik:
                coef, state = make_null_coef(likelihood, len(reduced)), likelihood.null
            trial = maximise_likelihood(
                likelihood, reduced, coef, state, min_loglik=min_objective - removal.saving
            )
            bound = trial.loglik if trial.converged else trial.loglik_bound
            self.loglik_bounds[removal.term] = min(self.loglik_bounds[removal.term], bound)
            if (value := trial.loglik + removal.saving) >= min_objective:
                objective[removable.index(removal.term)], fits[removal.term] = value, (removal, trial)
                min_objective = max(min_objective, value + tie_margin)
        term = removable[-1 - find_first_best(objective[::-1])]
        removal, result = fits[term]
        self.kept, self.ridge_start = removal.kept, None if origin is self.result else removal.start
        self.present = self.present[self.labels[self.present] != term]
        self.result = self._cache_fit(result)
        return term
