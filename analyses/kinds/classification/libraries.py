"""Comparison of one logistic model in statsmodels and scikit-learn, under default and equivalent settings."""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
lazy from sklearn.linear_model import LogisticRegression
lazy from statsmodels.genmod.families import Binomial
lazy from statsmodels.genmod.generalized_linear_model import GLM

from fitbrief.analyses.core.records import Floats, Real, Record, Result
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.validation.evidence import Evidence

AUC_TOLERANCE = 1e-4  # in AUC
# Whether to standardise, and LogisticRegression's arguments.
SCIKIT_LEARN_SETUPS: dict[str, tuple[bool, dict[str, float | str]]] = {
    "defaults": (False, {}),
    "no_penalty": (False, {"alpha": 0.0}),
    "standardised": (True, {}),
    "alike": (True, {"alpha": 0.0, "solver": "newton-cholesky", "tol": 1e-10, "max_iter": 1000}),
}


class Setup(Record):
    metrics: dict[str, Real]
    converged: int


class Libraries(Result):
    setups: dict[str, Setup]
    folds: int
    separated: bool  # then no maximum exists for either library to find
    default_gap: Real  # statsmodels' AUC less that of scikit-learn's defaults
    gap: Real
    agree: bool


@dataclass(frozen=True)
class _LibraryModel(FormulaModel):
    """A library's fit, kept even if it did not converge, because the section reports convergence."""

    converged: bool


def _fit_library_model(training_set: TrainingSet, setup: str) -> _LibraryModel:
    """Fit a logistic regression with the statsmodels or scikit-learn `setup`; the formula is in original units."""
    standardise, arguments = SCIKIT_LEARN_SETUPS.get(setup, (True, {}))
    centre, scale = (training_set.X.mean(axis=0), training_set.X.std(axis=0)) if standardise else (0.0, 1.0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        X = (training_set.X - centre) / scale
        beta, converged = (
            _fit_statsmodels(X, training_set.y, training_set.sample_weight)
            if setup == "statsmodels"
            else _fit_scikit_learn(X, training_set.y, training_set.sample_weight, arguments)
        )
    coef = beta[1:] / scale
    return _LibraryModel(training_set.make_formula(beta[0] - np.sum(coef * centre), coef), converged)


def _fit_statsmodels(X: Floats, y: Floats, sample_weight: Floats | None) -> tuple[Floats, bool]:
    """Return a binomial GLM's intercept and slopes as one array, and whether it converged."""
    fit = GLM(y, np.column_stack([np.ones(len(y)), X]), family=Binomial(), freq_weights=sample_weight).fit(
        tol=1e-10
    )
    return fit.params, bool(fit.converged)


def _fit_scikit_learn(
    X: Floats, y: Floats, sample_weight: Floats | None, arguments: dict[str, float | str]
) -> tuple[Floats, bool]:
    """Return the intercept and slopes of `LogisticRegression(**arguments)` as one array, and whether it converged."""
    fit = LogisticRegression(**arguments).fit(X, y, sample_weight)
    return np.r_[fit.intercept_, fit.coef_[0]], bool(fit.n_iter_[0] < fit.max_iter)


def analyse_libraries(evidence: Evidence) -> Libraries | None:
    """Cross-validate the full logistic model under each library setup and compare AUCs. Return None unless
    requested.
    """
    if not evidence.settings.analysis.libraries or "full" not in evidence.validated:
        return None
    procedures = {
        setup: partial(_fit_library_model, setup=setup) for setup in (*SCIKIT_LEARN_SETUPS, "statsmodels")
    }
    cv_results = evidence.cross_validate(procedures, transform="none", limits="as-given")
    setups = {
        name: Setup(
            metrics={
                metric: estimate.value
                for metric, estimate in evidence.evaluator.compute_metrics(result.scored).items()
            },
            converged=sum(model.converged for model in result.models),
        )
        for name, result in cv_results.items()
    }
    default_gap, gap = (
        setups["statsmodels"].metrics["auc"] - setups[s].metrics["auc"] for s in ("defaults", "alike")
    )
    return Libraries(
        setups=setups,
        folds=len(evidence.cv_splits.splits),
        separated=any(model.separated for model in evidence.validated["full"].models),
        default_gap=default_gap,
        gap=abs(gap),
        agree=abs(gap) < AUC_TOLERANCE,
    )
