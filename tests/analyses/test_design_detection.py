"""Undeclared designs are found from their values, under names that say nothing."""

import numpy as np
import pandas as pd
import pytest

from fitbrief import InputError
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.cohort.weight_detection import explain_sampling_weight
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

RNG = np.random.default_rng(0)
SKEWED = RNG.lognormal(0, 0.8, 600)
STRATUM_SIZES = np.array([97, 211, 292])


def prepare_audit(frame, outcome, **options):
    return prepare_cohort(make_study_from_options(None, outcome, options), read_table(frame), {}).audit


def anonymise_columns(frame, *kept_names):
    return frame.set_axis([name if name in kept_names else f"v{j}" for j, name in enumerate(frame)], axis=1)


def test_the_finest_matched_sets_are_used(load_public_table):
    frame = anonymise_columns(load_public_table("datasets::infert"), "case").sample(frac=1, random_state=0)
    audit = prepare_audit(frame, "case")
    assert (audit.target.matched_set, audit.design.is_detected("stratum")) == ("v6", True)
    assert audit.predictors == ["v3", "v5"]


def test_nearly_complete_sets_are_asked_about_and_chance_mixing_is_not(cases_directory):
    pairs = pd.read_csv(cases_directory / "matched_pairs.csv")
    with pytest.raises(InputError, match='--strata "matched_set" --missing drop'):
        prepare_audit(pairs[1:], "case")
    assert not prepare_audit(pairs, "case", drop=["matched_set"]).target.matched_set
    shuffled = pairs.assign(case=np.random.default_rng(0).permutation(pairs.case))
    assert not prepare_audit(shuffled, "case").target.matched_set


def test_a_sampling_weight_is_asked_about_until_the_study_says_what_it_is(cases_directory):
    frame = anonymise_columns(pd.read_csv(cases_directory / "sampling_weight.csv"), "disease")
    with pytest.raises(InputError, match=r'--survey-weights "v2".*--drop "v2".*--keep "v2"'):
        prepare_audit(frame, "disease")
    assert "v2" in prepare_audit(frame, "disease", keep=["v2"]).predictors
    assert "v2" not in prepare_audit(frame, "disease", survey_weights="v2").predictors


@pytest.mark.parametrize(
    ("name", "x", "is_weight"),
    [
        ("v", (SKEWED / SKEWED.mean()).round(4), True),
        ("v", np.repeat([5003, 7717, 1234] / STRATUM_SIZES, STRATUM_SIZES).round(6), True),
        ("v", np.repeat(1 / np.array([0.03, 0.15, 0.7]), STRATUM_SIZES).round(4), True),
        ("Stichprobengewicht", (40 * SKEWED).round(), True),
        ("peso", (40 * SKEWED).round(2), True),
        ("v", (40 * SKEWED).round(2), False),
        ("v", np.repeat([2.5, 5, 12.5], STRATUM_SIZES), False),
        ("weight", RNG.normal(75, 15, 600).round(1), False),
        ("sampling_weight", RNG.normal(size=600), False),
    ],
)
def test_values_show_a_weight_and_a_name_only_settles_a_doubt(name, x, is_weight):
    assert bool(explain_sampling_weight(name, x, np.arange(600) % 2.0)) == is_weight


def test_a_surveys_strata_and_psus_are_told_from_a_binary_predictor():
    rng = np.random.default_rng(1)
    stratum, psu, sex = rng.integers(0, [15, 2, 2], (3000, 3)).T
    x = rng.normal(size=(15, 2))[stratum, psu] + rng.normal(size=3000)
    columns = {"a": sex + 1, "b": psu + 1, "c": stratum + 75, "w": rng.uniform(5, 9, 3000), "x": x}
    frame = pd.DataFrame(columns | {"y": x + sex + rng.normal(size=3000)})
    with pytest.raises(InputError, match='add --survey-strata "c" --survey-psu "b"'):
        prepare_audit(frame, "y", survey_weights="w")


def test_numbered_herds_are_clusters(load_public_table):
    frame = anonymise_columns(load_public_table("lme4::cbpp"), "incidence", "size")
    audit = prepare_audit(frame, "incidence", exposure="size")
    assert (audit.group, audit.group_found, audit.predictors) == ("v0", True, ["v3"])
    assert prepare_audit(frame, "incidence", exposure="size", keep=["v0"]).predictors == ["v0", "v3"]


def test_few_codes_with_an_unordered_effect_are_categories_and_a_trend_is_a_quantity():
    rng = np.random.default_rng(0)
    code, noise = rng.integers(1, 11, 400), rng.normal(size=400)
    frame = pd.DataFrame({"v": code, "x": rng.normal(size=400)})
    study = make_study_from_options(None, "y", {})
    table = read_table(frame.assign(y=noise + rng.normal(size=11)[code]))
    prepared = prepare_cohort(study, table, {})
    assert prepared.cohort.train.table.get_column("v").levels == tuple(map(str, range(1, 11)))
    assert (prepared.cohort.train.table["v"] == code - 1).all() and (table["v"] == code).all()
    assert "numbered_categories" in {finding.code for finding in prepared.findings}
    trend = prepare_cohort(study, read_table(frame.assign(y=noise + 0.3 * code)), {}).cohort.train
    assert (trend.names, trend.factors) == (["v", "x"], [])


def test_many_codes_named_as_clusters_are_asked_about():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"herd": rng.integers(1, 41, 400), "x": rng.normal(size=400)})
    with pytest.raises(InputError, match=r'--random "herd".*--categorical "herd".*--keep "herd"'):
        prepare_audit(frame.assign(y=rng.normal(size=400)), "y")


def test_a_factorial_layout_is_asked_about_whatever_its_names(load_public_table):
    frame = load_public_table("lattice::barley").rename(columns={"year": "case"})
    with pytest.raises(InputError, match='balanced layout, as "site" seems to be'):
        prepare_audit(frame, "case")


def test_pairs_are_asked_about_unless_a_name_says_that_they_are_matched(cases_directory):
    pairs = pd.read_csv(cases_directory / "matched_pairs.csv")
    with pytest.raises(InputError, match=r'--strata "v0".*--effect "v4"'):
        prepare_audit(anonymise_columns(pairs), "v4")
    assert prepare_audit(anonymise_columns(pairs, "matched_set"), "v4").target.matched_set == "matched_set"
    labelled = anonymise_columns(pairs.assign(case=pairs.case.map({0: "control", 1: "case"})))
    assert prepare_audit(labelled, "v4").target.matched_set == "v0"


def test_sets_with_several_cases_are_found_by_their_fixed_ratio():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"v": np.arange(320) // 8, "x": rng.normal(size=320), "case": 1 * (np.arange(320) % 8 < 3)}
    )
    assert prepare_audit(frame, "case").target.matched_set == "v"


def test_a_mass_converted_from_another_unit_is_no_sampling_weight():
    rng = np.random.default_rng(0)
    pounds, outcome = rng.normal(165, 25, 2000).round(), np.arange(2000) % 2.0
    assert not explain_sampling_weight("weight", (0.45359237 * pounds).round(4), outcome)
    assert explain_sampling_weight("weight", rng.choice(rng.uniform(50, 100, 100).round(4), 2000), outcome)


def test_integers_that_rise_with_another_column_are_a_quantity(load_public_table):
    frame = load_public_table("mosaicData::Weather").query("precip != 'T'").astype({"precip": float})
    study = make_study_from_options(None, "precip", {})
    prepared = prepare_cohort(study, read_table(frame), {})
    assert "avg_vis" in prepared.cohort.train.names and "avg_vis" not in prepared.cohort.train.factors


def test_small_integers_that_match_by_chance_are_no_start_stop_rows(load_public_table):
    audit = prepare_audit(load_public_table("Stat2Data::NCbirths"), "Low")
    assert {"Smoke", "MomAge"} <= set(audit.predictors) and not audit.target.time


def test_a_factor_with_a_few_common_levels_and_many_rare_ones_is_no_id(load_public_table):
    audit = prepare_audit(load_public_table("openintro::duke_forest"), "price")
    assert not audit.group and {"heating", "parking"} <= set(audit.predictors)


@pytest.mark.parametrize(
    ("name", "options", "expected_kind"),
    [
        ("glass_type", {}, "multiclass"),
        ("glass_type", {"kind": "regression"}, "regression"),
        ("glass_type", {"numeric": ["glass_type"]}, "regression"),
        ("score", {}, "regression"),
    ],
)
def test_an_outcome_of_codes_has_classes_unless_the_study_says_otherwise(name, options, expected_kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), name: rng.integers(1, 7, 200)})
    prepared = prepare_cohort(make_study_from_options(None, name, options), read_table(frame), {})
    assert prepared.settings.kind == expected_kind
    assert ("outcome_codes" in {f.code for f in prepared.findings}) == (expected_kind == "multiclass")
