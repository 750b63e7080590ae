"""A value unique to one person is inserted in each role, and the outputs are searched for it."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fitbrief
from fitbrief.analyses.core.disclosure import find_near_constant
from fitbrief.data.errors import InputError

pytestmark = pytest.mark.max_cv_repeats(1)

SECRET = "Soloville"
SECRET_NUMBER = 47.613
ROW_COUNT = 150


def make_frame(seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=ROW_COUNT).round(3), "z": rng.normal(size=ROW_COUNT).round(3)})
    frame["town"] = rng.choice(["Aton", "Bton", "Cton"], ROW_COUNT)
    frame["sex"] = rng.choice(["F", "M"], ROW_COUNT)
    frame["y"] = (2 * frame.x + frame.z + 2 * (frame.town == "Aton") + rng.normal(size=ROW_COUNT)).round(3)
    return frame


def insert_value(frame, column, value=SECRET, row_indices=(0,)):
    frame = frame.copy()
    frame.loc[list(row_indices), column] = value
    return frame


def make_classes(labels):
    frame = make_frame()
    noisy = frame.y + np.random.default_rng(1).normal(0, 2, ROW_COUNT)
    return frame.assign(y=pd.qcut(noisy, len(labels), labels).astype(str))


def make_follow_up():
    frame, rng = make_frame(), np.random.default_rng(2)
    months = (rng.exponential(30 * np.exp(-frame.x)) + 1).round(1)
    return frame.assign(months=months, y=rng.choice(["dead", "alive"], ROW_COUNT, p=[0.7, 0.3]))


def get_features(report, model="full"):
    return report.results.models[model].formula.features


@pytest.fixture
def make_full_model_report(make_report):
    return lambda frame, **options: make_report(frame, **{"models": ["full"]} | options)


@pytest.fixture
def read_outputs(render_text):
    """Return results.json and the page's text. Every other output but study.toml is rendered from the first."""
    return lambda report: report.results.to_json().decode() + render_text(report)


def test_no_file_and_no_terminal_line_has_a_planted_value(run_command_in_subprocess, read_pdf_text, tmp_path):
    frame = insert_value(insert_value(make_frame(), "town"), "z", SECRET_NUMBER, [1])
    frame["hiv"] = (frame.index == 2).astype(int)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    options = "--outcome y --force town --keep hiv --model full --bootstraps 0 --jobs 1 -o out"
    process = run_command_in_subprocess("report", "rows.csv", *options.split(), cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    paths = [path for path in (tmp_path / "out").rglob("*") if path.suffix not in ("", ".png", ".pdf")]
    assert {".html", ".json", ".csv", ".toml", ".svg"} <= {path.suffix for path in paths}
    texts = [process.stdout, process.stderr, read_pdf_text(tmp_path / "out" / "report.pdf")]
    for text in [*texts, *(path.read_text() for path in paths)]:
        assert SECRET not in text
        assert f"{SECRET_NUMBER} " not in text and f": {SECRET_NUMBER}" not in text
    assert "Bton" in texts[2] and "nearly every row" in texts[2]


@pytest.mark.parametrize("options", [{"keep": ["town"]}, {"subgroups": ["town"], "holdout": 0.3}])
def test_a_predictor_level_is_not_named(options, make_full_model_report, read_outputs):
    outputs = read_outputs(
        make_full_model_report(insert_value(make_frame(), "town", row_indices=[0, 1]), **options)
    )
    assert SECRET not in outputs and "Bton" in outputs


def test_a_level_that_the_study_lists_is_not_named(read_outputs, tmp_path):
    insert_value(make_frame(), "town").to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "study.toml").write_text(
        '[data]\npath = "rows.csv"\n[outcome]\ncolumn = "y"\n[analysis]\nmodels = ["full"]\nbootstraps = 0\n'
        f'[columns]\ntown = {{ levels = ["{SECRET}", "Cton", "Bton", "Aton"], reference = "{SECRET}" }}\n'
    )
    report = fitbrief.build(tmp_path / "study.toml", jobs=1)
    assert SECRET not in read_outputs(report)
    assert report.results.presentation.study.columns["town"].levels == ("Cton", "Bton", "Aton")
    expected_proportion = (make_frame().town[1:].eq("Cton").sum() + 1) / ROW_COUNT  # with its neighbour
    assert report.results.data.profiles["town"].shares["Cton"] == pytest.approx(expected_proportion)


@pytest.mark.parametrize(("typical", "rare"), [(0, 1), (1, 0), (0.0, SECRET_NUMBER), ("no", SECRET)])
@pytest.mark.parametrize("person_count", [2, 3])
def test_a_column_needs_three_people_apart_from_the_rest(typical, rare, person_count, make_full_model_report):
    frame = make_frame().assign(flag=[rare] * person_count + [typical] * (ROW_COUNT - person_count))
    report = make_full_model_report(frame, keep=["flag"], as_typed=["flag"])
    assert any(feature.term == "flag" for feature in get_features(report)) == (person_count == 3)


def test_a_forced_flag_of_one_person_is_refused(make_full_model_report):
    with pytest.raises(InputError, match='same value of "flag"'):
        make_full_model_report(insert_value(make_frame().assign(flag=0), "flag", 1), force=["flag"])


def test_people_are_counted_and_not_their_rows(make_full_model_report, read_outputs):
    frame = make_frame().assign(patient=np.arange(ROW_COUNT) // 10, flag=0, age=lambda f: f.z + 50)
    patient_row_indices = range(10)
    frame = insert_value(
        insert_value(
            insert_value(frame, "town", row_indices=patient_row_indices), "flag", 1, patient_row_indices
        ),
        "age",
        61.613,
        patient_row_indices,
    )
    report = make_full_model_report(frame.drop(columns="z"), group="patient")
    assert report.results.data.excluded_columns["flag"] == "near_constant"
    assert not any(part.spike for feature in get_features(report) for part in feature.parts)
    outputs = read_outputs(report)
    assert SECRET not in outputs and "61.613" not in outputs


def test_an_outlier_is_fitted_but_its_value_is_not_stored(make_full_model_report, read_outputs):
    frame = insert_value(make_frame(), "z", SECRET_NUMBER)
    report = make_full_model_report(frame, as_typed=["z"], drop=["town", "sex"])
    assert str(SECRET_NUMBER) not in read_outputs(report)
    expected = smf.ols("y ~ x + z", frame).fit().params
    assert report.results.models["full"].formula.coefficients == pytest.approx(expected[["x", "z"]])


@pytest.mark.parametrize("cell", [("Aton", "F"), ("Bton", "M"), ("Cton", "F")])
def test_no_interaction_reproduces_a_cell_of_one_person(cell, make_full_model_report, render_text):
    frame = make_frame()
    frame = frame.drop(frame.index[(frame.town == cell[0]) & (frame.sex == cell[1])][1:])
    is_alone = (frame.town == cell[0]) & (frame.sex == cell[1])
    frame.loc[is_alone, "y"] += 6
    report = make_full_model_report(frame, interactions=[("town", "sex")], prespecified=True)
    assert sum(len(feature.parts) == 2 for feature in get_features(report)) == 1  # of 2
    assert abs(frame.y - fitbrief.predict(report, frame).prediction.to_numpy())[is_alone].item() > 1
    assert "gets no effect of its own" in render_text(report)


def test_the_curved_formula_gives_one_persons_missing_values_no_term(make_full_model_report):
    frame = make_frame().assign(patient=np.arange(ROW_COUNT) // 5)
    frame.loc[:4, "z"] = np.nan
    frame.loc[:4, "y"] += 10
    report = make_full_model_report(frame, group="patient", missing="impute", models=["curved"])
    assert not any(part.shape == "blank" for f in get_features(report, "curved") for part in f.parts)


def test_a_grade_is_merged_with_its_neighbour(make_full_model_report, read_outputs):
    frame = make_classes(["mild", "moderate", "severe"])
    frame.loc[frame.index[frame.y == "mild"][0], "y"] = "none"
    report = make_full_model_report(frame)
    assert report.results.data.target.levels == ("mild", "moderate", "severe")
    assert report.results.data.rows_training == ROW_COUNT
    assert "counted with the nearest one" in read_outputs(report)


def test_an_unordered_class_is_refused_without_its_name(make_full_model_report):
    with pytest.raises(InputError, match="rarest class") as error:
        make_full_model_report(insert_value(make_classes(["cat", "dog", "hen"]), "y"))
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "options", [{"positive": ["ill"]}, {"negative": ["well"]}, {"positive": ["ill", SECRET]}]
)
def test_a_class_on_either_side_is_not_named(options, make_full_model_report, read_outputs):
    assert SECRET not in read_outputs(
        make_full_model_report(insert_value(make_classes(["well", "ill"]), "y"), **options)
    )


@pytest.mark.parametrize("competing", [[], [SECRET]])
def test_a_status_is_not_named_and_gets_no_model(competing, make_full_model_report, read_outputs):
    report = make_full_model_report(
        insert_value(make_follow_up(), "y"), time="months", positive=["dead"], competing=competing
    )
    assert SECRET not in read_outputs(report)
    assert not report.results.models["full"].formula.others


def test_an_outcome_that_only_two_people_have_is_refused(make_full_model_report):
    frame = make_frame().assign(patient=np.arange(ROW_COUNT) // 5)
    with pytest.raises(InputError, match='same value of "y"'):
        make_full_model_report(frame.assign(y=(frame.patient < 2).astype(int)), group="patient")


def test_a_centre_is_not_named(make_full_model_report, read_outputs):
    frame = make_frame().assign(site=np.resize(["North", "South", "East"], ROW_COUNT))
    outputs = read_outputs(make_full_model_report(insert_value(frame, "site"), validate_by="site"))
    assert SECRET not in outputs and "North" in outputs


def test_table_one_withholds_a_count_that_subtraction_cannot_restore(make_full_model_report, render_text):
    frame = make_classes(["well", "ill"])
    frame["smoker"] = "no"
    frame.loc[frame.index[frame.y == "ill"][:29], "smoker"] = "yes"
    stored = []
    for moved_count in (0, 1):  # one well smoker and 30 ill ones; then two and 29
        modified = insert_value(frame, "smoker", "yes", frame.index[frame.y == "well"][: 1 + moved_count])
        modified = insert_value(
            modified, "smoker", "yes", frame.index[frame.y == "ill"][29 : 30 - moved_count]
        )
        report = make_full_model_report(modified, positive=["ill"], subgroups=["smoker"])
        sections = report.results.sections
        stored.append(next(c for c in sections["description"]["characteristics"] if c["name"] == "smoker"))
        assert sections["performance"]["subgroups"]["smoker"][1]["events"] is None
    assert stored[0] == stored[1]
    assert "smoker: yes31 (21%)few≈30 (40%)" in render_text(report)


def test_a_second_cohort_names_nobody(make_full_model_report, read_outputs, tmp_path):
    second = insert_value(insert_value(make_frame(seed=5), "town"), "z", SECRET_NUMBER, [1])
    second.assign(y=second.y * 2 + 5).to_csv(tmp_path / "second.csv", index=False)  # to be recalibrated
    report = make_full_model_report(make_frame(), external=tmp_path / "second.csv", missing="impute")
    report.write(tmp_path / "first", formats="html")
    validation = fitbrief.report(tmp_path / "second.csv", "y", report=tmp_path / "first", jobs=1)
    for outputs in map(read_outputs, (report, validation)):
        assert SECRET not in outputs and str(SECRET_NUMBER) not in outputs


def test_validating_published_coefficients_names_nobody(read_outputs, tmp_path):
    insert_value(insert_value(make_classes(["well", "ill"]), "town"), "y", "Lightning", [1]).to_csv(
        tmp_path / "rows.csv"
    )
    (tmp_path / "study.toml").write_text(
        '[data]\npath = "rows.csv"\n[outcome]\ncolumn = "y"\npositive = "ill"\n'
        '[given]\nintercept = 3\ncoefficients = { x = 4, "town=Aton" = 4 }\n'
    )
    report = fitbrief.build(tmp_path / "study.toml", jobs=1)
    assert "Aton" in json.dumps(report.results.sections["given"]["recalibrated"])
    outputs = read_outputs(report)
    assert SECRET not in outputs and "Lightning" not in outputs


def test_validate_asks_for_an_event_level_that_the_report_withholds(make_full_model_report, tmp_path):
    frame = insert_value(make_classes(["well", "ill"]), "y")
    make_full_model_report(frame, positive=["ill", SECRET]).write(tmp_path, formats="html")
    with pytest.raises(InputError, match="Give the levels again"):
        fitbrief.report(frame, "y", report=tmp_path, jobs=1)


def test_near_constant_agrees_with_trying_every_value():
    rng = np.random.default_rng(0)
    for _ in range(300):
        x, people = rng.choice([0, 1, 2], 20, p=[0.85, 0.1, 0.05]).astype(float), rng.permutation(20) // 2
        expected = next((value for value in set(x) if 0 < len(set(people[x != value])) < 3), None)
        assert find_near_constant(x, people) == expected


def test_complete_separation_is_named_without_advice_to_recalibrate(
    make_report, cases_directory, render_text
):
    report = make_report(cases_directory / "separable.csv", models=["lasso"])
    cautions = [finding.code for finding in report.results.findings if finding.severity == "caution"]
    assert cautions == ["separation"]
    text = render_text(report)
    assert "Recalibrate" not in text and "too extreme" not in text and "nan" not in text.split()
