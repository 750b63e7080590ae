import numpy as np


def simulate_outcome(signal, rng):
    event_time, competing_time, censoring_time = rng.exponential(1, (3, len(signal))) * [
        20 * np.exp(-0.7 * signal),
        80 + 0 * signal,
        60 + 0 * signal,
    ]
    status = np.array(["relapse", "death", "censored"])[
        np.argmin([event_time, competing_time, censoring_time], axis=0)
    ]
    columns = {
        "months": np.min([event_time, competing_time, censoring_time], axis=0).round(2) + 0.01,
        "y": status,
    }
    return columns, {"time": "months", "positive": "relapse", "competing": "death", "horizon": 12}
