"""Dose outcomes: positive quantities fitted under an asymmetric relative loss."""
