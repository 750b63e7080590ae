"""Selection of the terms that change the cumulative incidence through the hazard of a competing event."""

import numpy as np

from fitbrief.analyses.core.frequencies import sum_rows
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.kinds.survival.metrics import HorizonMetrics, make_cox
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.stepwise import fit_forward_path

MAX_TERMS, MIN_COMPETING_EVENTS = 10, 10


def select_competing_terms(training_set: TrainingSet) -> list[int]:
    """Return the indices of the terms that predict both the competing event and the event's cumulative incidence.

    A search on the event's cause-specific hazard cannot find them. Each of the two searches here is forward
    selection by the extended BIC (Chen and Chen, 2008); the second regresses pseudo-values at the horizon.
    """
    target, X, term_indices = training_set.settings.target, training_set.X, training_set.term_of_column
    outcome = SurvivalOutcome.from_array(training_set.y, training_set.sample_weight)
    competing = outcome.select_cause(2).censor_at(target.horizon)
    if sum_rows(competing.is_event, training_set.frequencies) < MIN_COMPETING_EVENTS or not X.shape[1]:
        return []

    def select_terms(rows: np.ndarray | slice, likelihood: Likelihood, max_terms: int) -> list[int]:
        path = fit_forward_path(
            X[rows], likelihood, groups=term_indices, max_terms=max_terms, n_iter_no_change=2
        )
        criterion = path.bic + np.log(term_indices.max() + 1) * np.arange(len(path.bic))
        return [int(term) for term in path.terms[: np.where(path.converged, criterion, np.inf).argmin()]]

    if not (hazard_terms := select_terms(slice(None), make_cox(competing), MAX_TERMS)):
        return []
    pseudo_values = HorizonMetrics(target.horizon).compute_pseudo_values(subjects := outcome.to_subjects())
    incidence = Gaussian(pseudo_values, sample_weight=subjects.sample_weight)
    incidence_terms = select_terms(outcome.first_row_indices, incidence, 2 * MAX_TERMS)
    return [term for term in hazard_terms if term in incidence_terms][
        : training_set.settings.analysis.max_terms
    ]
