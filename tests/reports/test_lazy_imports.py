import subprocess
import sys

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

PROGRAM = """
import sys
from fitbrief.reports.execution.process import configure_main_process
configure_main_process()
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from threadpoolctl import threadpool_info
assert "openmp" in [library["user_api"] for library in threadpool_info()], "the first fit would use every core"
X = np.random.default_rng(0).normal(size=(80, 3))
y = X[:, 0] > X[:, 1]
print(HistGradientBoostingClassifier(max_iter=5).fit(X, y).predict_proba(X)[0, 1])
print("scipy.stats" in sys.modules)
print(RandomForestClassifier(20, random_state=0).fit(X, y).score(X, y))
"""


def test_boosting_gives_the_same_fit_without_loading_scipy_stats():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    X = np.random.default_rng(0).normal(size=(80, 3))
    expected = HistGradientBoostingClassifier(max_iter=5).fit(X, X[:, 0] > X[:, 1]).predict_proba(X)[0, 1]
    risk, has_loaded_stats, forest_accuracy = process.stdout.split()
    assert (float(risk), has_loaded_stats, process.stderr) == (expected, "False", "")
    assert float(forest_accuracy) > 0.95
