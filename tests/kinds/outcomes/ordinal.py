import numpy as np


def simulate_outcome(signal, rng):
    grade = np.searchsorted([-1.5, 0, 1.5], signal + rng.logistic(size=len(signal)))
    return {"y": np.array(["none", "mild", "moderate", "severe"])[grade]}, {}
