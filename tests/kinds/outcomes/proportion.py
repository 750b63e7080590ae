from scipy.special import expit


def simulate_outcome(signal, rng):
    trials = rng.integers(5, 40, len(signal))
    probability = expit(0.6 * signal - 1 + 0.4 * rng.normal(size=len(signal)))
    return {"tested": trials, "y": rng.binomial(trials, probability)}, {"trials": "tested"}
