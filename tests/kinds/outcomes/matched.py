import numpy as np


def simulate_outcome(signal, rng):
    utilities = (signal + rng.gumbel(size=len(signal))).reshape(-1, 3)
    is_case = utilities == utilities.max(axis=1, keepdims=True)
    return {"triplet": np.arange(len(signal)) // 3, "y": 1 * is_case.ravel()}, {"strata": "triplet"}
