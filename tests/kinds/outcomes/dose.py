import numpy as np


def simulate_outcome(signal, rng):
    return {"y": np.exp(4 + (signal + rng.normal(size=len(signal))) / 10)}, {}
