"""How often validation raises a false alarm: python benchmarks/validation_alarms.py [RUNS]"""

import sys
from collections import Counter

import numpy as np
import pandas as pd

import fitbrief

RUN_COUNT = int(sys.argv[1]) if sys.argv[1:] else 200
ROW_COUNT = 500

alarms: Counter[str] = Counter()
for seed in range(RUN_COUNT):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["a", "b", "noise"])
    frame["site"] = rng.integers((3, 6, 12)[seed % 3], size=ROW_COUNT)
    frame["y"] = 1 * (frame.a + 0.5 * frame.b - 1 + rng.logistic(size=ROW_COUNT) > 0)
    design = {"added": "noise", "validate_by": "site", "holdout": 0.2}
    results = fitbrief.report(frame, "y", models=["full"], bootstraps=0, jobs=1, **design).results
    alarms["noise called useful"] += results.sections["added"]["verdict"] == "useful"
    alarms.update(
        {f"{f.code} {f.evidence.get('source', '')}" for f in results.findings if f.severity == "caution"}
    )
for name, count in alarms.items():
    print(f"{name:30} {count / RUN_COUNT:.1%} of {RUN_COUNT}")
