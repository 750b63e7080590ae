"""Reading of survival tables as people record them, under default settings. Expected values are from R 4.2."""

import numpy as np
import pandas as pd
import pytest

from fitbrief import InputError
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options
from fitbrief.templates.design_sentence import format_design_sentence

FULL_MODEL = {"models": ["full"]}


@pytest.fixture(scope="module")
def load_case(cases_directory):
    return lambda name: pd.read_csv(cases_directory / f"{name}.csv", keep_default_na=False, na_values="")


def prepare_frame(frame, outcome, **options):
    return prepare_cohort(make_study_from_options(None, outcome, options), read_table(frame), {})


def anonymise_columns(frame, *names):
    """Return `frame` with uninformative column names, and the new name of each of `names`."""
    new_names = {name: f"x{j}" for j, name in enumerate(frame.columns)}
    return frame.rename(columns=new_names), *(new_names[name] for name in names)


def list_codes(prepared):
    return [finding.code for finding in prepared.findings if finding.severity == "caution"]


def test_cnsr_marks_censoring(load_case, make_report, render_text):
    report = make_report(load_case("cnsr"), "CNSR", time="AVAL", horizon=36, **FULL_MODEL)
    assert report.results.model.metrics["c_index"].value == pytest.approx(0.69, abs=0.02)
    text = " ".join(render_text(report).split())
    assert "followed from time zero to AVAL (no unit stated); the event is CNSR = 0, in 140 rows." in text
    assert '--positive "1"' in text
    assert "51%" in text


def test_values_that_contradict_the_usual_coding_raise_a_question(load_case):
    with pytest.raises(InputError, match=r'"status" is 1 for the event.*--positive "1" or --positive "2"'):
        prepare_frame(load_case("dead_1_alive_2"), "status", time="months")
    frame, status, time = anonymise_columns(load_case("cnsr"), "CNSR", "AVAL")
    with pytest.raises(InputError, match="is 0 for the event"):
        prepare_frame(frame, status, time=time)
    assert (
        prepare_frame(load_case("dead_1_alive_2"), "status", time="months", positive="1").audit.event_count
        == 140
    )


def test_the_year_of_entry_neither_reverses_a_status_nor_is_excluded():
    rng = np.random.default_rng(0)
    year, event_time = rng.uniform(2000, 2010, 600), rng.exponential(10, 600)
    frame = pd.DataFrame(
        {"a": year, "t": np.minimum(event_time, 2011 - year), "s": 1 * (event_time < 2011 - year)}
    )
    prepared = prepare_frame(frame, "s", time="t")
    assert (prepared.audit.events, prepared.audit.predictors, list_codes(prepared)) == (("1",), ["a"], [])


@pytest.mark.parametrize("name", ["survival::rotterdam", "survival::nwtco", "MASS::Melanoma"])
def test_a_real_year_or_study_of_entry_stays_a_predictor(load_public_table, name):
    status, time, column = {
        "survival::rotterdam": ("death", "dtime", "year"),
        "survival::nwtco": ("rel", "edrel", "study"),
        "MASS::Melanoma": ("status", "time", "year"),
    }[name]
    assert column in prepare_frame(load_public_table(name), status, time=time, positive="1").audit.predictors


def test_delayed_entry_is_detected_without_names(load_case, make_report):
    frame, status, time, entry, smoker = anonymise_columns(
        load_case("delayed_entry"), "died", "exit_age", "entry_age", "smoker"
    )
    results = make_report(frame, status, time=time, horizon=60, **FULL_MODEL).results
    assert (results.data.design.get_column("entry"), results.data.design.is_detected("entry")) == (
        entry,
        True,
    )
    formula = results.model.formula
    assert np.exp(formula.coefficients[formula.terms.index(smoker)]) == pytest.approx(1.86, abs=0.02)
    assert results.sections["follow_up"]["overall"]["observed"]["value"] == pytest.approx(0.76, abs=0.02)


def test_channing_house_is_read_on_the_age_scale(load_public_table):
    audit = prepare_frame(load_public_table("boot::channing"), "cens", time="exit").audit
    assert (audit.rows_used, audit.event_count, audit.predictors) == (457, 175, ["sex"])
    assert not audit.target.time_unit


def test_a_bounded_column_of_unknown_meaning_raises_a_question(load_case):
    frame = load_case("cnsr")
    frame["treated"] = (frame.AVAL * np.random.default_rng(0).uniform(0, 0.9, len(frame))).round(2)
    with pytest.raises(InputError, match=r'--entry "treated".*--drop "treated".*--keep "treated"'):
        prepare_frame(frame, "CNSR", time="AVAL")
    assert "treated" in prepare_frame(frame, "CNSR", time="AVAL", keep="treated").audit.predictors


def test_start_stop_rows_are_detected_despite_an_empty_interval(load_case):
    prepared = prepare_frame(load_case("start_stop"), "event", time="tstop", horizon=36)
    assert (prepared.audit.target.entry, prepared.audit.target.subject) == ("tstart", "id")
    assert prepared.audit.predictors == ["age", "marker", "arm"]


def test_repeated_visits_count_once(load_public_table):
    audit = prepare_frame(load_public_table("survival::pbcseq"), "status", time="futime", positive="2").audit
    assert (audit.subject_count, audit.event_count) == (312, 140)
    assert "day" not in audit.predictors


@pytest.mark.parametrize("options", [{}, {"time": "days_to_death"}, {"time": "days_to_last_follow_up"}])
def test_a_time_in_two_columns_is_joined(load_case, options):
    audit = prepare_frame(load_case("time_in_two_columns"), "vital_status", **options).audit
    assert (audit.rows_used, audit.event_count, audit.predictors) == (300, 140, ["age", "marker", "arm"])


def test_two_dates_raise_a_question_whose_flags_work(load_case):
    frame = load_case("follow_up_dates")
    with pytest.raises(InputError, match='--entry "diagnosis_date" --time "last_contact_date"'):
        prepare_frame(frame, "status")
    assert prepare_frame(frame, "status", time="last_contact_date").audit.target.entry == "diagnosis_date"
    assert prepare_frame(frame, "status", kind="classification").settings.kind == "classification"


def test_a_time_and_status_with_a_common_prefix_are_survival(load_public_table):
    assert prepare_frame(load_public_table("rpart::stagec"), "pgstat").audit.target.time == "pgtime"


def test_a_percentage_is_no_follow_up_time(load_case):
    prepared = prepare_frame(load_case("percentage_not_time"), "outcome")
    assert (prepared.settings.kind, prepared.audit.excluded_columns) == ("classification", {})


def test_a_predictor_named_status_is_kept(load_case):
    audit = prepare_frame(load_case("receptor_status"), "Status", time="Survival Months").audit
    assert audit.predictors == ["age", "Receptor Status", "size"]


@pytest.mark.parametrize(
    ("case", "status", "time", "later_names"),
    [
        ("cause_of_death", "OS_STATUS", "OS_MONTHS", ["CAUSE_OF_DEATH_SOURCE"]),
        ("age_at_last_contact", "died", "months", ["age_at_last_contact"]),
        ("immortal_time", "died", "years", ["transplant", "wait_years"]),
    ],
)
def test_columns_recorded_during_follow_up_are_excluded_without_names(
    load_case, case, status, time, later_names
):
    frame, status, time, *later_names = anonymise_columns(load_case(case), status, time, *later_names)
    assert list(prepare_frame(frame, status, time=time).audit.excluded_columns) == [time, *later_names]


def test_immortal_time_without_its_waiting_time_raises_a_question(load_case):
    with pytest.raises(InputError, match=r'--drop "transplant".*--keep "transplant"'):
        prepare_frame(load_case("immortal_time").drop(columns="wait_years"), "died", time="years")


def test_age_at_last_contact_alone_draws_a_caution():
    rng = np.random.default_rng(0)
    age = rng.uniform(50, 80, 500)
    event_time, censoring_time = rng.exponential(15 * np.exp((65 - age) / 8)), rng.uniform(0, 20, 500)
    time = np.minimum(event_time, censoring_time)
    frame = pd.DataFrame({"a": age + time, "t": time, "s": 1 * (event_time < censoring_time)})
    assert "predicts_censoring" in list_codes(prepare_frame(frame, "s", time="t", positive="1"))


def test_a_prespecified_model_names_the_terms_that_it_loses(load_case, make_report, render_text):
    report = make_report(
        load_case("age_at_last_contact"), "died", time="months", prespecified=True, models=None
    )
    assert "The prespecified model lacks age_at_last_contact" in " ".join(render_text(report).split())


def test_a_model_far_from_its_own_rows_is_not_called_usable(load_case, make_report, render_text):
    report = make_report(
        load_case("age_at_last_contact"), "died", time="months", keep="age_at_last_contact", **FULL_MODEL
    )
    assert report.results.findings[0].code == "misread"
    text = render_text(report)
    assert "the table was probably misread" in text
    assert "ecalibrate" not in text


@pytest.mark.parametrize(
    ("outcome", "options", "expected"),
    [
        ("marker", {}, "300 rows, taken as independent; marker is a measured quantity."),
        (
            "arm",
            {"positive": "drug", "holdout": 0.2},
            "240 rows (and 60 held out), taken as independent; the event is",
        ),
        ("age", {"kind": "count", "exposure": "marker"}, "age is a count per unit of marker."),
    ],
)
def test_every_kind_has_a_design_sentence(load_case, outcome, options, expected):
    prepared = prepare_frame(load_case("cnsr"), outcome, **options)
    assert expected in format_design_sentence(prepared.settings.kind, prepared.audit)


def test_a_dry_run_prints_each_role_and_writes_nothing(run_command, cases_directory, tmp_path):
    path = cases_directory / "start_stop.csv"
    result = run_command("report", path, "--outcome", "event", "--time", "tstop", "--dry-run", cwd=tmp_path)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert {
        "tstop time (declared)",
        "tstart entry (detected)",
        "id subject (detected)",
        "age predictor",
    } <= set(lines)
    assert not list(tmp_path.iterdir())


def test_the_stanford_transplant_is_no_baseline_predictor(load_public_table):
    frame, status, time, *expected = anonymise_columns(
        load_public_table("openintro::heart_transplant"), "survived", "survtime", "acceptyear", "age", "prior"
    )
    assert prepare_frame(frame, status, time=time).audit.predictors == expected


def test_start_stop_rows_without_a_time_raise_a_question(load_case):
    frame, status, start, stop = anonymise_columns(load_case("start_stop"), "event", "tstart", "tstop")
    with pytest.raises(InputError, match=f'--entry "{start}" --time "{stop}"'):
        prepare_frame(frame, status)


def test_a_value_that_is_blank_for_one_subject_with_no_follow_up_is_kept(load_public_table):
    assert (
        "riskscore"
        in prepare_frame(load_public_table("survival::udca2"), "status", time="futime").audit.predictors
    )
