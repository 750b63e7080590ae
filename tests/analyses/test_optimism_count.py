import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.sections import prespecified
from fitbrief.analyses.validation import bootstrap_fits, optimism


def test_a_large_table_gets_the_default_resample_count_of_rms():
    x, noise = np.random.default_rng(0).normal(size=(2, 5001))
    report = fitbrief.report(pd.DataFrame({"x": x, "y": x + noise}), "y", prespecified=True, jobs=1)
    assert report.results.sections["prespecified"]["optimism"]["resamples"] == 40


@pytest.mark.parametrize("weights", [None, "count"])
def test_optimism_is_unchanged_by_reusing_the_stability_fits(make_report, monkeypatch, weights):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 80))
    frame = pd.DataFrame({"x": x, "y": x + noise} | ({weights: rng.integers(1, 4, 80)} if weights else {}))
    monkeypatch.setattr(bootstrap_fits, "choose_resample_count", lambda *_: 5)
    monkeypatch.setattr(prespecified, "choose_resample_count", lambda *_: 5)
    get_fitted_models, results = optimism._get_fitted_models, []
    for is_reused in (True, False):

        def get_models(evidence, is_reused=is_reused):
            models = get_fitted_models(evidence)
            assert len(models) == 5
            return models if is_reused else {}

        monkeypatch.setattr(optimism, "_get_fitted_models", get_models)
        report = make_report(frame, prespecified=True, models=None, bootstraps=None, weights=weights)
        results.append(report.results.sections["prespecified"]["optimism"])
    assert results[0]["resamples"] == 10
    assert results[0] == results[1]
