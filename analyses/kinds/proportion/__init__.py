"""Events out of a number of trials."""
