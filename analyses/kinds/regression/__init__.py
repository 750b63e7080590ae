"""Continuous outcomes, fitted by least squares."""
