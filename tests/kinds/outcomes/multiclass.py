import numpy as np


def simulate_outcome(signal, rng):
    utilities = np.outer(signal, [0, 1, -1]) + rng.gumbel(size=(len(signal), 3))
    return {"y": np.array(["oak", "ash", "elm"])[utilities.argmax(axis=1)]}, {}
