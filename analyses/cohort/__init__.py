"""Cohort preparation: detection of identifiers, clustered rows and columns that are not valid predictors."""
