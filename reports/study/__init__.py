"""Parsing a study from a file or keywords, and loading its tables."""
