"""With a group column, the standard errors that a report prints are the cluster-robust ones of R or statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

FIXTURES = Path(__file__).parents[1] / "solvers" / "fixtures"
R = json.loads((FIXTURES / "likelihoods.json").read_text())
TABLE = pd.read_csv(FIXTURES / "likelihoods.csv")
X = TABLE[["x3", "x4"]]
CLUSTERED = {
    "cov_type": "cluster",
    "cov_kwds": {"groups": TABLE.cluster.to_numpy(), "use_correction": False},
    "method": "bfgs",
    "gtol": 1e-8,
    "maxiter": 500,
    "disp": False,
}


@pytest.fixture
def assert_reported_errors(make_report):
    def assert_errors(predictors, outcome, expected, rtol=1e-3, **options):
        """Compare the slopes' errors with the uncorrected sandwich errors `expected`, times Stata's correction."""
        frame = predictors.assign(cluster=TABLE.cluster, **outcome)
        report = make_report(
            frame, group="cluster", prespecified=True, models=None, transform="none", **options
        )
        section = report.results.sections["final"]
        errors = np.array([section["errors"], *section["other_errors"]], float).T
        (row_count, column_count), cluster_count = predictors.shape, TABLE.cluster.nunique()
        correction = cluster_count / (cluster_count - 1) * (row_count - 1) / (row_count - column_count - 1)
        expected = np.reshape(np.array(expected), (column_count, -1)) * np.sqrt(correction)
        assert_allclose(errors[1 : column_count + 1], expected, rtol=rtol)

    return assert_errors


def test_survival_errors_equal_coxph(assert_reported_errors):
    predictors = TABLE.iloc[:, : len(R["groups"])]
    outcome = {"y": 1 * (TABLE.status == 1), "time": TABLE.time}
    assert_reported_errors(predictors, outcome, R["robust_se"], time="time", horizon=8)


def test_count_errors_equal_statsmodels(assert_reported_errors):
    y, design = TABLE["count"], sm.add_constant(X)
    alpha = sm.NegativeBinomial(y, design, exposure=TABLE.exposure).fit(disp=False).params["alpha"]
    fit = sm.GLM(y, design, sm.families.NegativeBinomial(alpha=alpha), exposure=TABLE.exposure).fit(
        **CLUSTERED
    )
    outcome = {"y": TABLE["count"], "years": TABLE.exposure}
    # statsmodels holds alpha fixed, whereas the report's information allows for its estimation.
    assert_reported_errors(X, outcome, fit.bse[X.columns], rtol=0.01, exposure="years")


def test_ordinal_errors_equal_statsmodels(assert_reported_errors):
    fit = OrderedModel(TABLE.grade, X, distr="logit").fit(**CLUSTERED)
    assert_reported_errors(X, {"y": TABLE.grade}, fit.bse[X.columns], kind="ordinal")


def test_multiclass_errors_equal_statsmodels(assert_reported_errors):
    # The commonest class is the reference.
    reference = TABLE["class"].mode()[0]
    codes = TABLE["class"].replace(reference, -1)
    fit = sm.MNLogit(codes, sm.add_constant(X)).fit(**CLUSTERED)
    assert_reported_errors(X, {"y": TABLE["class"]}, fit.bse.loc[X.columns], kind="multiclass")
