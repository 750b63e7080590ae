"""Rendering of results as pages and figures."""
