"""Identifiers and clusters of rows are detected from the values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fitbrief
from fitbrief.analyses.cohort.cluster_detection import group_by_column
from fitbrief.analyses.cohort.duplicates import find_duplicate_groups
from fitbrief.analyses.cohort.identifiers import find_identifiers
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

pytestmark = pytest.mark.max_cv_repeats(2)

ROW_INDICES = np.arange(240)
RNG = np.random.default_rng(0)
SHUFFLED, NOISE = RNG.permutation(240), RNG.normal(size=(4, 240))
# an outcome with a random intercept for each of 40 subjects
CLUSTERED_OUTCOME = RNG.normal(size=240)[ROW_INDICES // 6] + 0.5 * NOISE[0]


def detect_identifier_role(name, values, y=NOISE[0]):
    table = read_table(pd.DataFrame({"a": NOISE[1], name: values, "b": NOISE[2], "y": y}))
    return find_identifiers(table, ["a", name, "b"], "y").get(name)


def simulate_subjects(subject_count=40, visit_count=4, column_count=8, within_std=0.15, seed=0):
    """Return noise in which the rows of a subject differ by `within_std`."""
    rng = np.random.default_rng(seed)
    values = np.repeat(rng.normal(size=(subject_count, column_count + 1)), visit_count, axis=0)
    values += within_std * rng.normal(size=values.shape)
    return pd.DataFrame(values).add_prefix("x").rename(columns={f"x{column_count}": "y"})


def prepare_study(frame, **options):
    return prepare_cohort(make_study_from_options(None, "y", options), read_table(frame), {})


@pytest.mark.parametrize(
    ("name", "values", "y", "expected"),
    [
        ("code", [f"A{i}" for i in SHUFFLED], NOISE[0], "id"),
        ("PatientID", 1000 + 7 * SHUFFLED, NOISE[0], "id"),
        ("subject", ROW_INDICES // 20, NOISE[0], "id"),
        ("被験者", 1 + ROW_INDICES // 6, CLUSTERED_OUTCOME, "id"),
        ("numéro", (1 + ROW_INDICES // 6)[SHUFFLED], CLUSTERED_OUTCOME[SHUFFLED], "id"),
        ("Akte", RNG.integers(10**5, 10**6, 40)[ROW_INDICES // 6], CLUSTERED_OUTCOME, "id"),
        ("Nome", [f"pessoa {'abcdefgh'[i % 8]}{'vwxyz'[i % 5]}" for i in SHUFFLED], NOISE[0], "id"),
        ("X", ROW_INDICES + 1, NOISE[0], "row_number"),
        ("X", ROW_INDICES + 1, np.sort(NOISE[0]), "row_number"),
        ("X", ROW_INDICES + 1, ROW_INDICES / 50 + NOISE[0], None),
        ("platelets", 150_000 + 997 * SHUFFLED, SHUFFLED / 50 + NOISE[0], None),
        ("year", 1780 + ROW_INDICES, NOISE[0], None),
        ("age", 20 + ROW_INDICES // 6, ROW_INDICES / 50 + NOISE[0], None),
        ("dose", 1 + ROW_INDICES // 6, np.sin(ROW_INDICES / 40) + 0.2 * NOISE[0], None),
        ("town", [f"T{i // 30}" for i in ROW_INDICES], CLUSTERED_OUTCOME, None),
        ("month", pd.date_range("2000-01", periods=240, freq="MS").month_name(), CLUSTERED_OUTCOME, None),
        ("animal", ["cat", "dog", "cow", "pig", "hen"] * 48, NOISE[0], None),
    ],
)
def test_identifiers_are_distinguished_from_factors_and_quantities(name, values, y, expected):
    assert detect_identifier_role(name, values, y) == expected


def test_rows_with_a_placeholder_or_no_id_are_each_their_own_group():
    ids = ["NL"] * 60 + [None] * 5 + [f"P{i // 2}" for i in range(40)]
    actual = group_by_column(read_table(pd.DataFrame({"patient": ids})), "patient")
    assert actual.placeholder_count == 1
    assert np.bincount(actual.groups)[actual.groups].tolist() == [1] * 65 + [2] * 40


def test_one_large_site_is_no_placeholder():
    actual = group_by_column(
        read_table(pd.DataFrame({"site": ["big"] * 200 + list("abcdefghijkl") * 8})), "site"
    )
    assert (len(set(actual.groups)), actual.placeholder_count) == (13, 0)


@pytest.mark.parametrize(
    ("file", "outcome", "group", "count"),
    [
        ("patnr.csv", "Blutdruck", "Pat-Nr", 30),
        ("subjects_as_text.csv", "y", "Proband", 40),
        ("replicates.csv", "y", "hospital_number", 40),
        ("near_copies.csv", "y", None, 60),
        ("few_copies.csv", "y", None, 18),
        ("names_with_visits.csv", "viral_load", "Name", 30),
    ],
)
def test_noise_in_repeated_subjects_is_no_signal(cases_directory, file, outcome, group, count):
    results = fitbrief.report(cases_directory / file, outcome, bootstraps=0, jobs=1).results
    assert (results.data.group, results.sections["description"]["subjects"]) == (group, count)
    assert {"no_signal", "dependent_rows"} <= {f.code for f in results.findings if f.severity == "caution"}
    assert b"Person A" not in results.to_json()


@pytest.mark.parametrize("seed", range(5))
def test_near_copies_are_found_in_any_order_and_independent_rows_are_left_alone(seed):
    frame = simulate_subjects(seed=seed).sample(frac=1, random_state=seed)
    groups = prepare_study(frame).cohort.train.groups
    assert pd.Series(groups).groupby(frame.index // 4).nunique().mean() < 1.1
    assert len(set(groups)) >= 35
    rng = np.random.default_rng(seed)
    correlated = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 8)) + 0.05 * rng.normal(size=(300, 8))
    table = read_table(
        pd.DataFrame(np.c_[np.exp(correlated), rng.integers(3, size=(300, 4))]).add_prefix("x")
    )
    assert not list(find_duplicate_groups(table, [column.name for column in table.columns]))


def test_rows_that_share_their_fixed_facts_are_one_subject():
    frame = simulate_subjects(column_count=2, within_std=0).assign(
        **{f"v{j}": np.random.default_rng(j + 1).normal(size=160) for j in range(6)}
    )
    assert prepare_study(frame).audit.rows_copied == 120


def test_no_held_out_row_has_a_duplicate_though_a_leak_differs_among_them():
    frame = simulate_subjects(60, column_count=4, within_std=0).assign(y=NOISE[0], twice=2 * NOISE[0])
    cohort = prepare_study(frame, holdout=0.25).cohort
    assert not set(cohort.train.table["x0"]) & set(cohort.tests["holdout"].table["x0"])


def test_subjects_within_centres_are_split_by_centre():
    frame = simulate_subjects(120, 2).assign(patient=ROW_INDICES // 2, Klinik=101 + ROW_INDICES // 8)
    frame["y"] += 3 * NOISE[3][ROW_INDICES // 8]
    assert prepare_study(frame).audit.group == "Klinik"


def test_a_hospitals_number_is_a_cluster(make_report, load_public_table):
    data = make_report(load_public_table("COUNT::medpar"), "los").results.data
    assert (data.group, data.excluded_columns["provnum"]) == ("provnum", "id")


def test_hours_that_are_heaped_on_four_values_are_no_id(load_public_table):
    storms = load_public_table("dplyr::storms").drop(columns=["name", "category"])
    assert find_identifiers(read_table(storms), list(storms.columns.drop("status")), "status") == {}


def test_a_town_of_forty_rows_stays_a_predictor(make_sample, make_report):
    town = np.arange(800) // 40
    frame = make_sample(800).assign(town=[f"T{k}" for k in town], y=lambda f: f.y + 2 * NOISE[3][town])
    assert "town" in make_report(frame).results.model.terms


def test_namesakes_do_not_make_names_a_factor(make_report, cases_directory):
    results = make_report(cases_directory / "names_some_repeat.csv", "total").results
    assert results.data.excluded_columns == {"athlete": "id"}
    assert results.model.metrics["mae"].value < 1


@pytest.mark.parametrize(("file", "term"), [("inner_diameter.csv", "pipe_id_mm"), ("day_number.csv", "day")])
def test_a_quantity_that_looks_like_an_id_is_a_predictor(make_report, cases_directory, file, term):
    assert term in make_report(cases_directory / file).results.model.terms


def test_columns_filled_once_a_subject_are_carried_to_its_other_rows(make_report, cases_directory):
    frame = pd.read_csv(cases_directory / "redcap_long.csv")
    expected = smf.ols("sbp ~ age + bmi", frame.ffill()).fit().rsquared
    assert make_report(frame, "sbp").results.model.metrics["r2"].value == pytest.approx(expected, abs=0.03)


def test_incomplete_rows_that_hold_the_events_are_kept(make_report, cases_directory, make_sample):
    assert (
        make_report(cases_directory / "dropped_rows_hold_events.csv", "stroke").results.data.rows_used == 600
    )
    assert (
        make_report(make_sample().assign(x1=lambda f: f.x1.where(f.index > 3))).results.data.rows_used == 146
    )


def test_levels_of_one_or_two_people_are_never_named(make_sample, make_report, render_text):
    frame = make_sample().assign(job=["astronaut", "bishop", "bishop", "conjuror", *["clerk", "nurse"] * 73])
    for table in (frame, frame[3:]):
        report = make_report(table, models=["full"])
        text = render_text(report) + report.results.to_json().decode()
        assert "nurse" in text
        assert not any(job in text for job in ("astronaut", "bishop", "conjuror"))
        assert report.results.data.rows_used == len(table)


def test_every_row_of_a_new_site_is_used(make_sample, make_report, tmp_path):
    make_sample(40, seed=1).assign(site="east").to_csv(path := tmp_path / "east.csv", index=False)
    assert (
        make_report(
            make_sample().assign(site=["north", "south"] * 75), external=path
        ).results.data.rows_external
        == 40
    )


def simulate_follow_up(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    event, censoring_time = rng.exponential(900 * np.exp(0.7 * x)), rng.uniform(500, 1500, row_count)
    return pd.DataFrame(
        {"a": x, "b": np.minimum(event, censoring_time).round(), "c": (event < censoring_time) * 1}
    )


@pytest.mark.parametrize("outcome", ["b", "c"])
def test_a_time_and_its_status_are_recognised_under_any_name(make_report, outcome):
    with pytest.raises(fitbrief.InputError, match=r'"b" and "c" look like a follow-up time.*--kind'):
        make_report(simulate_follow_up(), outcome)


@pytest.mark.parametrize(
    ("name", "outcome", "status", "time", "others"),
    [
        ("gbsg", "status", "status", "rfstime", set()),
        ("gbsg", "rfstime", "status", "rfstime", set()),
        ("rotterdam", "death", "death", "dtime", {"rtime", "recur"}),
    ],
)
def test_a_time_and_status_pair_is_modelled_as_survival(
    load_public_table, name, outcome, status, time, others
):
    actual = prepare_cohort(
        make_study_from_options(None, outcome, {}), read_table(load_public_table(f"survival::{name}")), {}
    )
    assert (actual.settings.kind, actual.audit.outcome, actual.audit.target.time) == (
        "survival",
        status,
        time,
    )
    assert {
        name for name, reason in actual.audit.excluded_columns.items() if reason == "other_outcome"
    } == others
    assert actual.findings[0].code == "follow_up"


def test_a_study_can_insist_on_half_of_a_censored_outcome(make_report, load_public_table):
    results = make_report(load_public_table("survival::rotterdam"), "death", kind="classification").results
    assert {"dtime", "rtime", "recur"} <= set(results.data.excluded_columns)
    assert "censored" in [finding.code for finding in results.findings]
    assert "b" in make_report(simulate_follow_up(), "c", keep="b").results.model.terms


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("modeldata::credit_data", "Status"), ("modeldata::attrition", "Attrition"), ("ISLR::OJ", "Purchase")],
)
def test_years_in_a_job_are_no_follow_up(load_public_table, name, outcome):
    assert (
        "other_outcome"
        not in prepare_study(
            load_public_table(name).rename(columns={outcome: "y"})
        ).audit.excluded_columns.values()
    )


def test_keeping_the_subjects_column_undoes_the_grouping(make_report, cases_directory):
    results = make_report(cases_directory / "subjects_as_text.csv", keep="Proband").results
    assert (results.data.group, results.data.rows_copied) == (None, 0)


@pytest.mark.parametrize("shape", [(60, 2, 10, 0.3), (40, 5, 12, 0.4), (25, 8, 6, 0.2)])
def test_noisy_duplicates_are_found_where_all_subjects_have_them(shape):
    assert prepare_study(simulate_subjects(*shape)).cohort.train.subject_count < 1.3 * shape[0]


def test_a_towns_population_is_no_id(make_sample):
    town = np.arange(800) // 40
    frame = make_sample(800).assign(
        town=[f"T{k}" for k in town], people=np.random.default_rng(1).integers(10**4, 10**5, 20)[town]
    )
    assert prepare_study(frame.assign(y=frame.y + 2 * NOISE[3][town])).audit.excluded_columns == {}


def test_a_dozen_animals_with_letter_names_are_subjects():
    assert (
        prepare_study(simulate_subjects(12, 20).assign(Tier=np.repeat(list("abcdefghijkl"), 20))).audit.group
        == "Tier"
    )


def test_an_id_that_was_given_out_with_the_outcome_is_still_an_id():
    assert detect_identifier_role("pid", 1000 + 7 * SHUFFLED, SHUFFLED / 50 + NOISE[0]) == "id"


def test_nine_nations_stay_a_factor_though_their_regions_are_numbered_in_order(load_public_table):
    assert (
        "nation"
        in prepare_study(
            load_public_table("mlmRev::Mmmec").drop(columns="expected").rename(columns={"deaths": "y"})
        ).audit.predictors
    )


@pytest.mark.parametrize("seed", range(3))
def test_ids_that_start_again_at_each_centre_are_other_subjects_unless_they_are_alike(
    load_public_table, seed
):
    trial = load_public_table("geepack::respiratory")  # 111 patients, numbered from 1 at each of two centres
    assert prepare_study(trial.rename(columns={"outcome": "y"})).cohort.train.subject_count == 111
    multi_site_frame = simulate_subjects(seed=seed).assign(
        id=lambda d: d.index // 4, site=lambda d: d.index % 4
    )
    assert prepare_study(multi_site_frame).cohort.train.subject_count == len(multi_site_frame) // 4


@pytest.mark.parametrize("positive_count", [1, 2, 3])
def test_a_rare_indicator_does_not_make_rows_of_equal_age_one_subject(positive_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(30, 80, 60), "a": NOISE[0, :60], "b": NOISE[1, :60]})
    unique_age_rows = frame.drop_duplicates("age", keep=False).index
    frame["rare"] = frame.index.isin(unique_age_rows[:positive_count]).astype(int)
    assert not list(find_duplicate_groups(read_table(frame), list(frame)))


def test_a_quantity_that_is_heaped_on_round_numbers_is_no_id():
    """Recalled days of illness: their histogram is jagged, as a code's is, but falls."""
    rng, values = np.random.default_rng(0), np.arange(1, 31)
    shares = np.exp(-values / 8) * np.where(values % 5, 1, 10)
    days = rng.choice(values, 4000, p=shares / shares.sum())
    y = 1.0 * (days % 5 == 0) + rng.normal(size=4000)
    table = read_table(pd.DataFrame({"a": rng.normal(size=4000), "days": days, "y": y}))
    assert find_identifiers(table, ["a", "days"], "y") == {}
