"""The effect report's estimates against R's, which effects.R stores in effects.json."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fitbrief

EXPECTED = json.loads((Path(__file__).parent / "effects.json").read_text())
BIRTHS = {"effect": "smoke", "adjust": ["age", "lwt", "race"], "categorical": ["race"], "group": False}
DEATHS = {"effect": "rx", "time": "time", "horizon": 1826, "randomised": True}
SURVEY = {"survey_weights": "w", "survey_strata": "stratum", "survey_psu": "psu"}
# By case: the table, the outcome, the options, and the degrees of freedom of the intervals.
CASES = {
    "regression": ("births", "bwt", BIRTHS | {"subgroups": ["ui"]}, 183),
    "classification": ("births", "low", BIRTHS, np.inf),
    "ordinal": ("births", "visits", BIRTHS | {"adjust": ["age"], "kind": "ordinal"}, np.inf),
    "survey": ("sampled_births", "low", {"effect": "smoke", "adjust": ["age", "lwt"], **SURVEY}, 15),
    "clustered": (
        "epil",
        "y",
        {"effect": "trt", "adjust": ["lbase", "age"], "kind": "count", "group": "subject"},
        58,
    ),
    "count": (
        "claims",
        "Claims",
        {"effect": "city", "adjust": ["Age"], "exposure": "Holders", "group": False},
        np.inf,
    ),
    "proportion": (
        "esoph",
        "ncases",
        {"effect": "smokes", "adjust": ["band"], "trials": "total", "group": False},
        np.inf,
    ),
    "kaplan_meier": ("deaths", "status", DEATHS, np.inf),
    "cox": ("deaths", "status", DEATHS | {"adjust": ["age", "node4", "obstruct"]}, np.inf),
    "strata": ("deaths", "status", DEATHS | {"adjust": ["age"], "strata": "extent", "horizon": None}, np.inf),
    "competing": (
        "melanoma",
        "status",
        DEATHS | {"effect": "ulcer", "adjust": ["age", "thickness"], "positive": "1", "competing": "3"},
        np.inf,
    ),
    "entry": (
        "residents",
        "cens",
        {"effect": "sex", "entry": "entry", "time": "exit", "group": False},
        np.inf,
    ),
    "matched": (
        "infert",
        "case",
        {"effect": "miscarried", "adjust": ["induced"], "strata": "stratum"},
        np.inf,
    ),
    "mixed": ("oats", "Y", {"effect": "victory", "adjust": ["nitrogen"], "random": ["B", "plot"]}, 11),
    "mixed_logistic": ("bacteria", "y", {"effect": "ap", "adjust": ["week"], "random": ["ID"]}, 48),
}
# Of a standard error. R's differs by a small-sample factor, by the covariates' sampling variance (emmeans), or by
# using the model-based information (riskRegression).
TOLERANCES = {"classification": 0.01, "ordinal": 0.01, "kaplan_meier": 0.005, "cox": 0.02, "strata": 0.01}
# With high leverage, fitbrief's HC3 gives a row at least the pooled variance.
TOLERANCES |= {"count": 0.08, "proportion": 0.02}
TOLERANCES |= {"competing": 0.04, "entry": 0.005, "mixed_logistic": 0.03, "survey": 0.01}


@pytest.fixture(scope="module")
def tables(load_public_table):
    births, index = load_public_table("MASS::birthwt"), np.arange(189)
    return {
        "births": births.assign(visits=births.ftv.clip(upper=2)),
        "sampled_births": births.assign(psu=index % 24, stratum=index % 6, w=1 + index % 5),
        "epil": load_public_table("MASS::epil"),
        "claims": load_public_table("MASS::Insurance").assign(city=lambda t: 1 * (t.District == 4)),
        "esoph": load_public_table("datasets::esoph").assign(
            smokes=lambda t: 1 * (t.tobgp != "0-9g/day"),
            band=lambda t: t.agegp.rank(method="dense"),
            total=lambda t: t.ncases + t.ncontrols,
        ),
        "deaths": load_public_table("survival::colon").query("etype == 2 and rx != 'Lev'"),
        "melanoma": load_public_table("MASS::Melanoma"),
        "residents": load_public_table("boot::channing").query("exit > entry").drop(columns="time"),
        "infert": load_public_table("datasets::infert").assign(miscarried=lambda t: 1 * (t.spontaneous > 0)),
        "oats": load_public_table("MASS::oats").assign(
            victory=lambda t: 1 * (t.V == "Victory"),
            nitrogen=lambda t: t.N.str[:3].astype(float),
            plot=lambda t: t.B + t.V,
        ),
        "bacteria": load_public_table("MASS::bacteria"),
    }


@pytest.fixture(scope="module")
def reports(tables):
    return {
        name: fitbrief.report(tables[table], outcome, jobs=1, **options)
        for name, (table, outcome, options, _) in CASES.items()
    }


def assert_matches(measure, estimate, expected, df, tolerance=1e-4):
    bounds = np.array([estimate.value, estimate.low, estimate.high])
    value, low, high = np.log(bounds) if measure.endswith("ratio") else bounds
    assert value == pytest.approx(expected[0], abs=max(tolerance, 0.01) * expected[1]), measure
    assert (high - low) / 2 / stats.t.ppf(0.975, df) == pytest.approx(expected[1], rel=tolerance), measure


@pytest.mark.parametrize("case", CASES)
def test_estimates_and_standard_errors_match_r(reports, case):
    (contrast,) = reports[case].results.effect.contrasts
    for measure, expected in EXPECTED[case].items():
        assert_matches(
            measure, contrast.primary[measure], expected, CASES[case][3], TOLERANCES.get(case, 1e-4)
        )


@pytest.mark.parametrize("case", CASES)
def test_every_design_renders_without_undefined_values(reports, render_text, case):
    tokens = set(render_text(reports[case]).replace(",", " ").replace(".", " ").split())
    assert "pasted" in tokens
    assert not tokens & {"nan", "inf"}


def test_standardised_restricted_mean_matches_survfit(reports):
    (contrast,) = reports["cox"].results.effect.contrasts
    assert contrast.adjusted["rmst_difference"].value == pytest.approx(
        EXPECTED["cox_rmst"]["difference"][0], rel=1e-3
    )


def test_doubly_robust_estimate_matches_weighted_least_squares(reports):
    (contrast,) = reports["regression"].results.effect.contrasts
    assert_matches(
        "mean_difference",
        contrast.weighted["mean_difference"],
        EXPECTED["weighted"]["mean_difference"],
        183,
        0.01,
    )


def test_subgroups_match_the_interaction_model(reports):
    (analysis,) = reports["regression"].results.effect.subgroups
    assert_matches("mean_difference", analysis.effects[0].estimates[0], EXPECTED["subgroup"]["first"], 181)
    difference, standard_error = EXPECTED["subgroup"]["interaction"]
    assert analysis.p_value == pytest.approx(2 * stats.t.sf(difference / standard_error, 181), rel=1e-3)
