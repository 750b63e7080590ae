"""Fit FasterRisk with its defaults, in its own environment: python points_peer.py ARRAYS.npz CONDITION_COUNT

Prints the test rows' risks and the fit's CPU seconds as JSON.
"""

import json
import sys
import time

import numpy as np
from fasterrisk.fasterrisk import RiskScoreOptimizer

arrays = np.load(sys.argv[1])
start = time.process_time()
optimizer = RiskScoreOptimizer(X=arrays["X_train"], y=2 * arrays["y_train"] - 1, k=int(sys.argv[2]))
optimizer.optimize()
multiplier, intercept, points = optimizer.get_models(0)
seconds = time.process_time() - start
risks = 1 / (1 + np.exp(-(intercept + arrays["X_test"] @ points) / multiplier))
print(json.dumps({"risks": risks.tolist(), "seconds": seconds}))
