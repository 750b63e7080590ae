"""The exact best subset of each size, for linear models."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.linalg import (
    ALIASING_TOLERANCE,
    Floats,
    Indices,
    find_independent_columns,
    solve_lower,
    standardise_columns,
)
from fitbrief.analyses.solvers.path import TIE_TOLERANCE, SelectionPath, Step, Terms, find_first_best
from fitbrief.analyses.solvers.stepwise import select_forward

# The search may visit every subset, so its cost can double with each term that is not forced.
MAX_FREE_TERMS = 20
# A factor of this many columns is decided first, since each open subset holds a matrix of the undecided ones.
MIN_WIDE_COLUMNS = 6
# Added to the diagonal so that aliased columns can be factorised; far below the aliasing threshold.
JITTER = ALIASING_TOLERANCE / 100


def fit_best_subset_path(
    X: ArrayLike,
    likelihood: Gaussian,
    *,
    groups: ArrayLike | None = None,
    forced: Sequence[int] = (),
    criterion: Literal["aic", "bic"] = "bic",
    term_penalty: ArrayLike = 0,
) -> SelectionPath:
    """Return, for each number of terms, the subset with the best `criterion` (at equal df, the smallest RSS).

    So the path holds the subset that is best overall by that criterion. Its subsets need not be
    nested; they begin with the `forced` terms, and bear their `term_penalty`, as in `forward_path`.

    Branch and bound, breadth first: each level decides one term for all open subsets at once, by
    Gaussian elimination on their residual Gram matrices. A subset is closed when adding every
    undecided term could not beat the best known at any size. Forward selection supplies the order
    and the first bounds. After the O(n p²) Gram matrix, the cost is at worst O(2ᵀ) for T terms.
    """
    Z, scaling = standardise_columns(likelihood.check_design(X), sample_weight=likelihood.sample_weight)
    terms = Terms(groups, len(Z), forced, term_penalty)
    if criterion not in ("aic", "bic"):
        raise ValueError(f"criterion must be 'aic' or 'bic', not {criterion!r}")
    if terms.count - len(terms.forced) > MAX_FREE_TERMS:
        raise ValueError(f"best subsets takes at most {MAX_FREE_TERMS} terms besides the forced ones")
    steps = select_forward(Z, likelihood, terms)
    if len(steps) <= len(terms.forced) + 1:
        return SelectionPath.from_steps(steps, scaling, likelihood)

    products = Z @ likelihood.apply_weights(likelihood.y - likelihood.mean) / likelihood.total_weight
    gram = np.block([[likelihood.compute_gram(Z), products[:, None]], [products, likelihood.variance]])
    order = list(dict.fromkeys([*steps[-1].terms, *range(terms.count)]))
    df_penalty = 1.0 if criterion == "aic" else np.log(likelihood.sample_size) / 2
    free_terms = sorted(order[len(terms.forced) :], key=lambda term: terms.sizes[term] < MIN_WIDE_COLUMNS)
    search_order = [*order[: len(terms.forced)], *free_terms]
    for members in _run_branch_and_bound(gram, likelihood, terms, search_order, steps, df_penalty):
        subset = tuple(sorted(members, key=order.index))
        columns = terms.get_columns(*subset)
        kept, factor = find_independent_columns(gram[columns][:, columns])
        theta = solve_lower(factor, products[columns[kept]])
        loglik = float(likelihood.compute_loglik(likelihood.variance - theta @ theta))
        coef = np.concatenate([[likelihood.mean], solve_lower(factor, theta, transposed=True)])[:, None]
        steps[len(subset) : len(subset) + 1] = [Step(subset, columns[kept], coef, loglik)]
    return SelectionPath.from_steps(steps, scaling, likelihood)


def _run_branch_and_bound(
    gram: Floats,
    likelihood: Gaussian,
    terms: Terms,
    order: list[int],
    incumbents: list[Step],
    df_penalty: float,
) -> list[tuple[int, ...]]:
    """Return the subsets, by size, that improve on `incumbents` in loglik - df_penalty * df - term penalties."""
    forced = len(terms.forced)
    best = np.full(len(order) + 1, -np.inf)
    best[: len(incumbents)] = [
        step.loglik - df_penalty * len(step.columns) - terms.penalty[list(step.terms[forced:])].sum()
        for step in incumbents
    ]
    winners: dict[int, int] = {}
    columns = np.r_[terms.get_columns(*order), -1]
    term_min_df = [_compute_min_df(gram, terms, term) for term in order[forced:]]
    residual, df = _eliminate_columns(gram[columns][:, columns][None], len(terms.get_columns(*terms.forced)))
    size, members, term_penalty = np.array([forced]), np.array([0]), np.zeros(1)
    upper_bound = _compute_loglik_bound(residual, likelihood)
    for level, term in enumerate(order[forced:]):
        width = terms.sizes[term]
        grown, added = _eliminate_columns(residual, int(width))
        valid = np.flatnonzero((added > 0) & (df + added <= likelihood.sample_size - 2))
        grown, grown_df, grown_size = grown[valid], (df + added)[valid], size[valid] + 1
        grown_members, grown_penalty = members[valid] | 1 << level, term_penalty[valid] + terms.penalty[term]
        objective = likelihood.compute_loglik(grown[:, -1, -1]) - df_penalty * grown_df - grown_penalty
        for k in np.unique(grown_size[objective > best[grown_size] + TIE_TOLERANCE]).tolist():
            winner = find_first_best(np.where(grown_size == k, objective, -np.inf))
            best[k], winners[k] = objective[winner], int(grown_members[winner])

        undecided = len(order) - forced - level - 1
        if not undecided:
            break
        residual = residual[:, width:, width:]
        upper_bound = np.r_[upper_bound[valid], _compute_loglik_bound(residual, likelihood)]
        df, size, members = np.r_[grown_df, df], np.r_[grown_size, size], np.r_[grown_members, members]
        term_penalty = np.r_[grown_penalty, term_penalty]
        more = np.arange(1, undecided + 1)
        min_df = np.cumsum(np.sort(term_min_df[level + 1 :]))
        sizes = np.arange(len(best) - undecided)
        needed = (best[sizes[:, None] + more] + df_penalty * min_df).min(axis=1)
        open_mask = upper_bound - df_penalty * df - term_penalty > needed[size]
        residual = np.concatenate([grown[open_mask[: len(valid)]], residual[open_mask[len(valid) :]]])
        upper_bound, df, size, members = (
            upper_bound[open_mask],
            df[open_mask],
            size[open_mask],
            members[open_mask],
        )
        term_penalty = term_penalty[open_mask]
    return [
        (*terms.forced, *(term for level, term in enumerate(order[forced:]) if winners[k] >> level & 1))
        for k in sorted(winners)
    ]


def _compute_min_df(gram: Floats, terms: Terms, term: int) -> int:
    """Return a lower bound on the rank that `term` adds to any subset that it can enter."""
    if terms.sizes[term] == 1:
        return 1
    columns = np.argsort(terms.column_terms == term, kind="stable")
    kept = columns[find_independent_columns(gram[columns][:, columns])[0]]
    return max(int(np.count_nonzero(terms.column_terms[kept] == term)), 1)


def _eliminate_columns(grams: Floats, count: int) -> tuple[Floats, Indices]:
    """Eliminate the first `count` columns of each of `grams`; return the Schur complements and the ranks added."""
    rank = np.zeros(len(grams), dtype=np.intp)
    for _ in range(count):
        adds = grams[:, 0, 0] > ALIASING_TOLERANCE
        pivots = np.maximum(grams[:, 0, 0], ALIASING_TOLERANCE)
        row_scales = adds / np.sqrt(pivots)
        row = grams[:, 0, 1:] * row_scales[:, None]
        grams = grams[:, 1:, 1:] - row[:, :, None] * row[:, None, :]
        rank += adds
    return grams, rank


def _compute_loglik_bound(grams: Floats, likelihood: Gaussian) -> Floats:
    """Return an upper bound for each subset: its log-likelihood with all undecided columns added."""
    # Padding the outcome's square keeps the last pivot positive when the fit is perfect.
    padding = np.diag(np.r_[np.full(grams.shape[1] - 1, JITTER), likelihood.variance])
    try:
        mean_square = np.linalg.cholesky(grams + padding)[:, -1, -1] ** 2 - likelihood.variance
    except np.linalg.LinAlgError:
        mean_square = np.zeros(len(grams))
    return likelihood.compute_loglik(mean_square)
