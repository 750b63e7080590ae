def simulate_outcome(signal, rng):
    return {"y": signal + rng.normal(size=len(signal))}, {}
