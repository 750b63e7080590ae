"""Hypothesis tests, standard errors and sample size."""
