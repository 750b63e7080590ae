"""Forward selection and backward elimination for any likelihood.

Unless `approximate`, a path is the one that refitting every candidate would give. The steps are in
`least_squares` and `likelihood_steps`.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.solvers.least_squares import LeastSquaresBackward, LeastSquaresForward
from fitbrief.analyses.solvers.likelihood_steps import EntryRule, FitCache, NewtonBackward, NewtonForward
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.linalg import Floats, standardise_columns
from fitbrief.analyses.solvers.path import IncrementalBasis, SelectionPath, Step, Terms


def fit_forward_path(
    X: ArrayLike,
    likelihood: Likelihood,
    *,
    max_terms: int | None = None,
    groups: ArrayLike | None = None,
    forced: Sequence[int] = (),
    n_iter_no_change: int | None = None,
    term_penalty: ArrayLike = 0,
    approximate: bool = False,
    criterion: Literal["aic", "bic"] = "aic",
) -> SelectionPath:
    """Add, one at a time, the term of X (rows x columns) that gives the best `criterion`; for least squares, AIC.

    `groups` gives each column's term; a term enters whole and in all linear predictors, at its non-aliased degrees
    of freedom. `forced` terms enter first, in order. The path ends at `max_terms`, when BIC has not improved for
    `n_iter_no_change` steps after the forced ones, before saturation, when no term adds rank, or once the fit is
    perfect or separation complete. `term_penalty` is subtracted from a term's log-likelihood when candidates are
    compared; the path's own log-likelihoods and criteria exclude it. If `approximate`, a candidate is fitted only
    if twice its score test's gain would win; that bound is otherwise used only where it is proved.

    A step costs at most O(n p) for least squares, and otherwise O(n p k) with k columns in the model.
    """
    Z, scaling = standardise_columns(likelihood.check_design(X), sample_weight=likelihood.sample_weight)
    terms = Terms(groups, len(Z), forced, term_penalty)
    rule = EntryRule(math.log(likelihood.sample_size) / 2 if criterion == "bic" else 1.0, approximate)
    steps = select_forward(Z, likelihood, terms, max_terms, n_iter_no_change, rule=rule)
    return SelectionPath.from_steps(steps, scaling, likelihood)


def fit_backward_path(
    X: ArrayLike,
    likelihood: Likelihood,
    *,
    groups: ArrayLike | None = None,
    forced: Sequence[int] = (),
    term_penalty: ArrayLike = 0,
) -> SelectionPath:
    """Remove, one at a time, the term whose removal leaves the best AIC. The arguments are `fit_forward_path`'s.

    Index k of the path is the model with k terms, so `terms` is the reverse order of removal, after the `forced`
    ones. Terms wholly aliased with earlier ones are left out. Where there are too many columns for the full model,
    elimination starts from forward selection's last model.

    A step costs O(p²) for least squares, and otherwise O(n p²).
    """
    Z, scaling = standardise_columns(likelihood.check_design(X), sample_weight=likelihood.sample_weight)
    terms = Terms(groups, len(Z), forced, term_penalty)
    members = list(dict.fromkeys([*terms.forced, *range(terms.count)]))
    if np.count_nonzero(scaling.factor) > likelihood.sample_size - 2:
        members = list(select_forward(Z, likelihood, terms)[-1].terms)
    fit_cache: FitCache = {}
    model = (
        LeastSquaresBackward(Z, likelihood, terms, members)
        if isinstance(likelihood, Gaussian)
        else NewtonBackward(Z, likelihood, terms, members, fit_cache)
    )
    removable, order = model.get_removable_terms(), list[int]()
    while len(removable) > 1:
        order.append(model.remove_best_term(removable))
        removable.remove(order[-1])
    order = terms.forced + removable + order[::-1]
    steps = select_forward(Z, likelihood, Terms(groups, len(Z), order), len(order), fit_cache=fit_cache)
    return SelectionPath.from_steps(steps, scaling, likelihood)


def select_forward(
    Z: Floats,
    likelihood: Likelihood,
    terms: Terms,
    max_terms: int | None = None,
    n_iter_no_change: int | None = None,
    fit_cache: FitCache | None = None,
    rule: EntryRule | None = None,
) -> list[Step]:
    """Return the steps of `fit_forward_path` on the standardised columns Z."""
    limit = terms.count if max_terms is None else min(max_terms, terms.count)
    expected_rank = (
        limit if n_iter_no_change is None else min(limit, len(terms.forced) + 4 * n_iter_no_change)
    )
    span = IncrementalBasis(likelihood.scale_rows(Z), terms, expected_rank, int(likelihood.sample_size) - 2)
    model = (
        LeastSquaresForward(span, likelihood)
        if isinstance(likelihood, Gaussian)
        else NewtonForward(span, likelihood, Z, fit_cache or {}, rule or EntryRule())
    )
    entered: list[int] = []
    steps = [model.make_step(())]
    best_bic, steps_since_best = np.inf, 0
    while len(entered) < limit:
        if len(entered) < len(terms.forced):
            term = terms.forced[len(entered)]
        else:
            if n_iter_no_change is not None:
                bic = np.log(likelihood.sample_size) * len(span.columns) * likelihood.predictor_count
                bic += 2 * (terms.penalty[entered].sum() - steps[-1].loglik)
                best_bic, steps_since_best = (bic, 0) if bic < best_bic else (best_bic, steps_since_best + 1)
                if steps_since_best >= n_iter_no_change:
                    break
            df, factors = span.find_candidates(entered)
            if model.is_perfect or not df.any():
                break
            term = model.choose_term(df, factors)
        columns, factor = span.factorise_term(term)
        if len(columns) > span.remaining_rank:
            break
        model.add_term(term, columns, factor)
        entered.append(term)
        steps.append(model.make_step(tuple(entered)))
    return model.convert_steps(steps) if isinstance(model, LeastSquaresForward) else steps
