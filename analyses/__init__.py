"""Solvers, procedures, validation and findings: numbers in, frozen results out."""

# Lazy, so that reading a study's options does not load SciPy.
lazy from fitbrief.analyses.solvers.api import forward_path, penalty_cv

__all__ = ["forward_path", "penalty_cv"]
