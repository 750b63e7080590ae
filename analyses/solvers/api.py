"""The public solvers, which take arrays and the name of a family."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from fitbrief.analyses.solvers import stepwise
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.counts import Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.path import SelectionPath
from fitbrief.analyses.solvers.penalised import tuning

FAMILIES: dict[str, type[Likelihood]] = {family.name: family for family in (Gaussian, Binomial, Poisson, Cox)}


def _make_likelihood(family: str, y: ArrayLike, sample_weight: ArrayLike | None) -> Likelihood:
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}")
    return FAMILIES[family](y, sample_weight=sample_weight)


def forward_path(
    X: ArrayLike,
    y: ArrayLike,
    family: str = "gaussian",
    max_terms: int | None = None,
    groups: ArrayLike | None = None,
    forced: Sequence[int] = (),
    n_iter_no_change: int | None = None,
    term_penalty: ArrayLike = 0,
    *,
    sample_weight: ArrayLike | None = None,
) -> SelectionPath:
    """Run exact forward selection by AIC.

    Parameters
    ----------
    X : array of shape (rows, columns)
    y : array of shape (rows,), or (rows, 2) of time and status for "cox"
    family : {"gaussian", "binomial", "poisson", "cox"}
    max_terms, groups, forced, n_iter_no_change, term_penalty
        As in `solvers.stepwise.fit_forward_path`.
    sample_weight : array of shape (rows,), optional
        Positive frequency weights: an integer weight is equivalent to repeating the row.

    Returns
    -------
    SelectionPath
        One model for each number of terms.
    """
    return stepwise.fit_forward_path(
        X,
        _make_likelihood(family, y, sample_weight),
        max_terms=max_terms,
        groups=groups,
        forced=forced,
        n_iter_no_change=n_iter_no_change,
        term_penalty=term_penalty,
    )


def penalty_cv(
    X: ArrayLike,
    y: ArrayLike,
    family: str = "gaussian",
    l1_ratio: float = 1.0,
    folds: tuning.Folds = 5,
    penalties: int | ArrayLike = 100,
    unpenalised: Sequence[int] = (),
    screen: int | None = None,
    end_at_best: bool = False,
    *,
    sample_weight: ArrayLike | None = None,
) -> tuning.PenaltyCV:
    """Cross-validate a ridge, lasso or elastic-net path.

    Parameters
    ----------
    X, y, family, sample_weight
        As in `forward_path`.
    l1_ratio, folds, penalties, unpenalised, screen, end_at_best
        As in `solvers.penalised.tuning.cross_validate_penalty`.

    Returns
    -------
    PenaltyCV
        The path on all rows, with its tuning curve.
    """
    return tuning.cross_validate_penalty(
        X,
        _make_likelihood(family, y, sample_weight),
        l1_ratio=l1_ratio,
        folds=folds,
        penalties=penalties,
        unpenalised=unpenalised,
        screen=screen,
        end_at_best=end_at_best,
    )
