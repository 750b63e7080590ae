"""With few clusters, an effect's standard error is the leave-one-cluster-out jackknife's."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fitbrief


def test_standard_error_equals_that_of_refitting_without_each_cluster():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(10), rng.integers(5, 40, 10))
    frame = pd.DataFrame({"ward": clusters, "arm": clusters % 2, "age": rng.normal(50, 9, len(clusters))})
    frame["y"] = frame.arm + rng.normal(size=10)[clusters] + rng.normal(size=len(frame))

    def fit_slope(rows):
        return np.linalg.lstsq(rows[["arm", "age"]].assign(intercept=1), rows.y)[0][0]

    changes = np.array([fit_slope(frame[clusters != k]) for k in range(10)]) - fit_slope(frame)
    report = fitbrief.report(frame, "y", effect="arm", adjust=["age"], group="ward", jobs=1)
    estimate = report.results.effect.contrasts[0].primary["mean_difference"]
    expected = stats.t.ppf(0.975, 9) * np.sqrt(0.9 * changes @ changes)
    assert estimate.high - estimate.value == pytest.approx(expected, rel=1e-4)
