"""The registry of procedures, and the data sizes that each supports. A new family of models is added here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.splits import FOLD_COUNT, MAX_FOLD_ROWS
from fitbrief.analyses.design.design_fit import count_coefficients
from fitbrief.analyses.procedures import selection
from fitbrief.analyses.procedures.additive import CURVE_LIKELIHOODS, fit_additive_model
from fitbrief.analyses.procedures.estimators import fit_boosting
from fitbrief.analyses.procedures.full import fit_full_model
from fitbrief.analyses.procedures.penalised import L1_RATIOS, fit_penalised
from fitbrief.analyses.procedures.points import fit_points_score
from fitbrief.analyses.procedures.training import Procedure
from fitbrief.analyses.solvers.likelihoods.base import Likelihood


@dataclass(frozen=True)
class ProblemSize:
    row_count: int
    term_count: int
    parameter_count: int
    is_linear: bool
    stored_row_count: int  # fewer than `row_count` if the rows have frequencies

    @property
    def inner_row_count(self) -> float:
        """The number of training rows in an inner fold of nested cross-validation."""
        return self.row_count * (1 - 1 / FOLD_COUNT) ** 2


def _get_full_skip_reason(problem_size: ProblemSize) -> str | None:
    """Return the code for why the full model is not fitted at `problem_size`, or None if it is."""
    # With fewer than two rows a parameter, any two classes can be separated (Cover, 1965).
    if problem_size.parameter_count * (1 if problem_size.is_linear else 2) + 1 >= problem_size.row_count:
        return "too_many_parameters"
    return "too_large" if problem_size.parameter_count > (2000 if problem_size.is_linear else 300) else None


def _get_backward_skip_reason(problem_size: ProblemSize) -> str | None:
    if (
        problem_size.parameter_count * (1 if problem_size.is_linear else 2) + 2
        >= problem_size.inner_row_count
    ):
        return "too_many_parameters"
    is_too_large = (
        problem_size.parameter_count > 300
        if problem_size.is_linear
        else problem_size.parameter_count > 60
        or problem_size.stored_row_count * problem_size.parameter_count > 500_000
    )
    return "too_large" if is_too_large else None


def _get_best_subset_skip_reason(problem_size: ProblemSize) -> str | None:
    if not problem_size.is_linear:
        return "linear_only"
    return "too_large" if problem_size.term_count > 20 else _get_backward_skip_reason(problem_size)


def _get_boosting_skip_reason(problem_size: ProblemSize) -> str | None:
    return (
        "too_large" if problem_size.parameter_count > 100 or problem_size.row_count > MAX_FOLD_ROWS else None
    )


def _get_no_skip_reason(problem_size: ProblemSize) -> None:
    return None


# Each procedure, with a function that returns a reason code if it must be skipped. Among equally good models
# with equally many terms, the earlier is recommended, as unpenalised ones have standard errors.
PROCEDURES: dict[str, tuple[Procedure, Callable[[ProblemSize], str | None]]] = {
    "full": (fit_full_model, _get_full_skip_reason),
    "forward": (selection.select_forward, _get_no_skip_reason),
    "backward": (selection.select_backward, _get_backward_skip_reason),
    "best_subset": (selection.select_best_subset, _get_best_subset_skip_reason),
    **{
        name: (partial(fit_penalised, l1_ratio=L1_RATIOS[name]), _get_no_skip_reason)
        for name in ("ridge", "lasso", "elastic_net")
    },
    "curved": (fit_additive_model, _get_no_skip_reason),
    "points": (fit_points_score, _get_no_skip_reason),
    "boosting": (fit_boosting, _get_boosting_skip_reason),
}


def select_procedures(
    data: Dataset, settings: Settings, likelihood_class: type[Likelihood]
) -> tuple[dict[str, Procedure], dict[str, str]]:
    """Return the procedures to compare by name, and a reason code for each requested one that does not suit `data`."""
    problem_size, requested = (
        ProblemSize(
            data.row_count,
            len(data.names),
            count_coefficients(data, settings),
            likelihood_class.is_least_squares,
            len(data),
        ),
        settings.analysis.requested_models,
    )
    skip_reasons = {
        name: get_skip_reason(problem_size)
        for name, (_, get_skip_reason) in PROCEDURES.items()
        if (settings.analysis.points if name == "points" else requested is None or name in requested)
    }
    if likelihood_class.name not in CURVE_LIKELIHOODS:
        skip_reasons.pop("curved", None)
    selected = {name: PROCEDURES[name][0] for name, reason in skip_reasons.items() if not reason}
    return selected, {name: reason for name, reason in skip_reasons.items() if reason}
