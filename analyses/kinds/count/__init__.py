"""Counts and rates."""
