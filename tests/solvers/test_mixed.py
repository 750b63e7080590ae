"""The mixed-model solver against lme4 and lmerTest. fixtures/mixed.R writes the expected values."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from fitbrief.analyses.inference.mixed_df import BetweenWithinDF, SatterthwaiteDF
from fitbrief.analyses.solvers.mixed.fitting import fit_mixed_model
from fitbrief.analyses.solvers.mixed.responses import (
    Response,
    estimate_cluster_effects,
    find_conditional_modes,
)
from fitbrief.analyses.solvers.mixed.structure import RandomDesign, RandomTerm

FIXTURE = json.loads((Path(__file__).parent / "fixtures" / "mixed.json").read_text())
TABLES = {name: pd.DataFrame(columns) for name, columns in FIXTURE["tables"].items()}
TABLES["unbalanced"] = TABLES["sleepstudy"].drop(range(0, 120, 3)).eval("squared = Days ** 2")
# The table, family, outcome, size, fixed columns, and each grouping factor's slopes.
CASES = {
    "sleepstudy": ("sleepstudy", "gaussian", "Reaction", None, ["Days"], {"Subject": ["Days"]}),
    "unbalanced": ("unbalanced", "gaussian", "Reaction", None, ["Days", "squared"], {"Subject": []}),
    "oats": ("oats", "gaussian", "Y", None, ["V", "N"], {"B": [], "plot": []}),
    "penicillin": ("penicillin", "gaussian", "diameter", None, [], {"plate": [], "sample": []}),
    "dyestuff2": ("dyestuff2", "gaussian", "Yield", None, [], {"Batch": []}),
    "crossed_slope": ("simulated", "gaussian", "number", None, ["x"], {"b": [], "a": ["x"]}),
    "cbpp": ("cbpp", "binomial", "incidence", "size", ["period"], {"herd": []}),
    "epil": ("epil", "poisson", "y", None, ["base", "trt", "V4"], {"subject": []}),
    "crossed_logistic": ("simulated", "binomial", "event", None, ["x"], {"b": [], "a": ["x"]}),
    "negative_binomial": ("simulated", "negative_binomial", "count", "days", ["x"], {"a": []}),
}
LME4_CASES = [name for name in CASES if name != "negative_binomial"]


def make_problem(name):
    table_name, family, outcome, size, fixed_names, slopes_by_factor = CASES[name]
    table = TABLES[table_name]
    ones = np.ones(len(table))
    columns = [pd.get_dummies(table[[column]], drop_first=True) for column in fixed_names]
    terms = [
        RandomTerm(pd.factorize(table[factor])[0], np.column_stack([ones, table[slopes]]).astype(float))
        for factor, slopes in slopes_by_factor.items()
    ]
    response = Response(family, table[outcome].to_numpy(float), table[size].to_numpy(float) if size else ones)
    return np.column_stack([ones, *columns]).astype(float)[:, 1:], response, terms


@cache
def fit_case(name):
    return fit_mixed_model(*make_problem(name))


def make_satterthwaite_df(name):
    return SatterthwaiteDF(fit_case(name).covariance, fit_case(name).compute_covariance_perturbations())


@pytest.mark.parametrize("name", LME4_CASES)
def test_estimates_errors_and_variances_match_lme4(name):
    fit, expected = fit_case(name), FIXTURE["fits"][name]
    assert fit.converged
    assert_allclose(fit.estimate, expected["estimate"], rtol=1e-4, atol=1e-5)
    assert_allclose(np.sqrt(fit.covariance.diagonal()), expected["se"], rtol=1e-3)
    assert fit.components.dispersion == pytest.approx(expected["sigma"], rel=1e-4)
    assert any(fit.singular_terms) == expected["singular"]
    for factor, covariance in zip(CASES[name][-1], fit.components.covariances, strict=True):
        assert_allclose(covariance.ravel(), expected["covariances"][factor], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", LME4_CASES)
def test_cluster_effects_and_their_sds_match_lme4(name):
    (X, response, terms), fit, expected = make_problem(name), fit_case(name), FIXTURE["fits"][name]
    design, factor = RandomDesign(terms), block_diag(*fit.components.factors)
    fixed_eta = fit.estimate[0] + X @ fit.estimate[1:]
    modes = find_conditional_modes(
        response, design, design.values @ factor, fixed_eta, fit.components.dispersion
    )
    for column, (effects, sds) in zip(
        CASES[name][-1], estimate_cluster_effects(design, modes, factor), strict=True
    ):
        assert_allclose(np.sort(effects[:, 0]), np.sort(expected["effects"][column]), rtol=1e-3, atol=1e-4)
        assert_allclose(np.sort(sds[:, 0]), np.sort(expected["effect_sds"][column]), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1] == "gaussian"])
def test_satterthwaite_df_match_lmertest(name):
    compute_df = make_satterthwaite_df(name)
    actual = [compute_df(row[None]) for row in np.eye(len(fit_case(name).estimate))]
    assert_allclose(actual, FIXTURE["fits"][name]["df"], rtol=1e-3)


def test_joint_satterthwaite_df_match_lmertest():
    actual = make_satterthwaite_df("unbalanced")(np.eye(3)[1:])
    assert actual == pytest.approx(FIXTURE["fits"]["unbalanced"]["joint_df"], rel=1e-4)


def test_negative_binomial_is_close_to_glmer_nb():
    # glmer.nb uses expected information in the determinant, and holds theta fixed for the standard errors.
    fit, expected = fit_case("negative_binomial"), FIXTURE["fits"]["negative_binomial"]
    assert_allclose(fit.estimate, expected["estimate"], atol=0.01)
    assert_allclose(np.sqrt(fit.covariance.diagonal()), expected["se"], rtol=0.02)
    assert fit.components.dispersion**-2 == pytest.approx(expected["theta"], rel=0.01)
    assert fit.components.covariances[0].item() == pytest.approx(expected["covariances"]["a"], rel=0.02)


def test_profile_intervals_match_lme4():
    def compute_icc(components):
        return components.covariances[0].item() / (
            components.covariances[0].item() + components.dispersion**2
        )

    variance_interval = fit_case("cbpp").compute_profile_interval(lambda c: c.covariances[0].item())
    assert_allclose(np.sqrt(variance_interval), FIXTURE["fits"]["cbpp"]["sd_interval"], rtol=1e-3)
    icc_interval = fit_case("unbalanced").compute_profile_interval(compute_icc)
    assert_allclose(icc_interval, FIXTURE["fits"]["unbalanced"]["icc_interval"], rtol=1e-4)


def test_profile_interval_of_a_singular_variance_starts_at_zero():
    low, high = fit_case("dyestuff2").compute_profile_interval(lambda c: c.covariances[0].item())
    assert low < 1e-4 and 3 < high < 15


def test_only_cluster_level_coefficients_have_the_clusters_df():
    X, _, terms = make_problem("epil")  # base and trt are constant within each of 59 subjects
    assert BetweenWithinDF.from_design(X, terms).coefficient_df.tolist() == [56, 56, 56, np.inf]
    X, _, terms = make_problem("crossed_logistic")  # 12 intercepts; x has a slope in each of 20 clusters
    assert BetweenWithinDF.from_design(X, terms).coefficient_df.tolist() == [11, 19]


def test_fit_is_equivariant_to_units():
    X, response, (term,) = make_problem("sleepstudy")
    shifted_term = RandomTerm(term.cluster_indices, term.covariates * [1, 1e4] + [0, 1e7])
    fit = fit_mixed_model(
        X * 1e4 + 1e7, Response("gaussian", response.y * 1e-6 + 5, response.size), [shifted_term]
    )
    assert fit.estimate[1] * 1e10 == pytest.approx(FIXTURE["fits"]["sleepstudy"]["estimate"][1], rel=1e-5)
    assert fit.components.dispersion * 1e6 == pytest.approx(FIXTURE["fits"]["sleepstudy"]["sigma"], rel=1e-4)


@pytest.mark.parametrize("name", LME4_CASES)
def test_approximate_fit_is_within_a_hundredth_of_lme4s_standard_error(name):
    fit, expected = fit_mixed_model(*make_problem(name), approximate=True), FIXTURE["fits"][name]
    assert fit.converged
    assert (np.abs(fit.estimate - expected["estimate"]) < 0.01 * np.array(expected["se"])).all()
