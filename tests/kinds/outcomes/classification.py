import numpy as np


def simulate_outcome(signal, rng):
    return {"y": np.where(signal + rng.logistic(size=len(signal)) > 0, "yes", "no")}, {}
