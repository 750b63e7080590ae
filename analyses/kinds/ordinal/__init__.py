"""Ordered grades, numbered from 0."""
