"""The importance of a formula's terms: each one's share of the variance of the linear predictor."""

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.model.formula import Formula

# Directions of the standardised terms with less variance than this are damped. In them, large coefficients cancel.
COLLINEARITY_RIDGE = 0.02


def rank_terms(formula: Formula, X: Floats) -> list[str]:
    """Return the terms of `formula` by descending `compute_importance` on the design matrix `X`."""
    scores = compute_importance(formula, X)
    return sorted(scores, key=scores.__getitem__, reverse=True)


def compute_importance(formula: Formula, X: Floats) -> dict[str, float]:
    """Return each term's share of the linear predictor's variance on the design matrix `X`, in units of variance.

    With C the covariance of the terms' contributions, that variance is the squared norm of C^(1/2) 1, and a term's
    share is its entry squared: a ZCA decorrelation, as in Zuber and Strimmer's CAR scores. Collinear terms therefore
    divide their joint effect, of which a Wald test would credit neither. A term with a tiny coefficient gets little,
    unless it is nearly a copy of another; see COLLINEARITY_RIDGE.

    Rows have the link's working weights, so uncorrelated terms are in the order of their Wald statistics.
    An input's share includes those of its interactions, and an input that appears only in interactions is listed too.
    """
    if not formula.features:
        return {}
    weights = formula.link_function.compute_working_weights(formula.compute_eta(X))
    Z = (X - np.average(X, axis=0, weights=weights)) * np.sqrt(weights / weights.sum())[:, None]
    inputs_by_term: dict[str, dict[str, None]] = {}
    for feature in formula.features:
        inputs_by_term.setdefault(feature.term, {}).update(dict.fromkeys(p.input for p in feature.parts))
    shares = decompose_variance(_compute_contributions(formula, Z, inputs_by_term))
    importance: dict[str, float] = {}
    for (term, inputs), share in zip(inputs_by_term.items(), shares.tolist(), strict=True):
        for name in {**inputs, term: None}:
            importance[name] = importance.get(name, 0.0) + share
    return importance


def _compute_contributions(formula: Formula, Z: Floats, inputs_by_term: dict[str, dict[str, None]]) -> Floats:
    """Return each term's part of the linear predictor on the centred design matrix `Z`, with shape (terms, rows).

    What an interaction's main effects can reproduce of it is moved to them, since that depends on the inputs' origins.
    """
    term_indices = {term: k for k, term in enumerate(inputs_by_term)}
    term_of_column = np.array([term_indices[feature.term] for feature in formula.features])
    coef, contributions = np.array(formula.coefficients), np.zeros((len(term_indices), len(Z)))
    for term, inputs in inputs_by_term.items():
        is_own = term_of_column == term_indices[term]
        contribution = Z[:, is_own] @ coef[is_own]
        main_terms = [term_indices[name] for name in inputs if name != term and name in term_indices]
        if main_terms:
            columns = np.flatnonzero(np.isin(term_of_column, main_terms))
            main_effects = Z[:, columns]
            parts = main_effects * np.linalg.lstsq(main_effects, contribution)[0]
            np.add.at(contributions, term_of_column[columns], parts.T)
            contribution = contribution - parts.sum(axis=1)
        contributions[term_indices[term]] += contribution
    return contributions


def decompose_variance(contributions: Floats) -> Floats:
    """Return the share of each row of `contributions` (terms x rows, centred) in the squared norm of their sum."""
    norms = np.linalg.norm(contributions, axis=1)
    # The terms' correlation matrix is root @ root.T. A root has min(terms, rows) columns, which bounds the cost.
    root = contributions / np.where(norms > 0, norms, 1)[:, None]
    if root.shape[1] > len(root):
        eigenvalues, eigenvectors = np.linalg.eigh(root @ root.T)
        eigenvalues = np.maximum(eigenvalues, 0)
        root = eigenvectors * np.sqrt(eigenvalues)
    vectors, scales, _ = np.linalg.svd(root, full_matrices=False)
    damping = scales**2 / (scales**2 + COLLINEARITY_RIDGE)
    coef = vectors @ (damping * (norms @ vectors))
    vectors, scales, _ = np.linalg.svd(coef[:, None] * root, full_matrices=False)
    loadings = scales * vectors.sum(axis=0)
    return np.asarray((vectors @ loadings) ** 2)
