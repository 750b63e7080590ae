import numpy as np


def simulate_outcome(signal, rng):
    years = rng.uniform(0.5, 4, len(signal)).round(1)
    mean = years * np.exp(0.4 * signal) * rng.gamma(4, 1 / 4, len(signal))
    return {"years": years, "y": rng.poisson(mean)}, {"exposure": "years"}
