"""A risk's interval where subjects have several rows."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit, logit, ndtri

import fitbrief


def test_it_is_as_wide_as_that_of_estimating_equations():
    rng = np.random.default_rng(1)
    subject = np.repeat(np.arange(150), 12)
    frame = pd.DataFrame(
        {"id": subject, "fixed": rng.normal(size=150)[subject], "varies": rng.normal(size=1800)}
    )
    log_odds = frame["fixed"] + frame["varies"] + 2 * rng.normal(size=150)[subject]
    frame["y"] = (rng.random(1800) < expit(log_odds)).astype(int)
    report = fitbrief.report(frame, "y", group="id", models=["full"], bootstraps=0, jobs=1)
    new = pd.DataFrame({"fixed": [0, 1.5, 0], "varies": [0, 0, 1.5]})
    predicted = fitbrief.predict(report, new)
    errors = (logit(predicted["prediction_high"]) - logit(predicted["prediction"])) / ndtri(0.95)

    design = sm.add_constant(frame[["fixed", "varies"]])
    fit = sm.GEE(frame["y"], design, subject, family=sm.families.Binomial()).fit()
    new_design = np.c_[np.ones(3), new]
    robust, naive = (np.sqrt(np.diag(new_design @ c @ new_design.T)) for c in (fit.cov_robust, fit.cov_naive))
    assert robust[0] > 1.8 * naive[0]
    np.testing.assert_allclose(errors, robust, rtol=0.15)
