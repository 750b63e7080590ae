"""Additive models: a linear lasso, a search for nonlinear terms and interactions, and a joint refit."""
