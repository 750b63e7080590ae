"""One hierarchy of log-likelihoods, scores and information matrices, all with sample weights."""
