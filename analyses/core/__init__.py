"""Core types: the study specification, datasets, cross-validation splits and result records."""
