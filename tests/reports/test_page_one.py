"""The first sentence has the answer with its interval, and an external cohort's figures lead."""

import re

import pytest
from markupsafe import Markup
from sklearn.metrics import roc_auc_score

import fitbrief
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.document import Document


def get_headline(report):
    return Document(report.results, Workers(1)).render_text("headline.html.j2")


@pytest.fixture(scope="module")
def pima(load_public_table, make_report, tmp_path_factory):
    """The report, the external file's path, and scikit-learn's AUC in that file."""
    external, path = load_public_table("MASS::Pima.te"), tmp_path_factory.mktemp("pima") / "external.csv"
    external.to_csv(path, index=False)
    report = make_report(load_public_table("MASS::Pima.tr"), "type", models=["full"], external=path)
    return report, path, roc_auc_score(external.type == "Yes", fitbrief.predict(report, external).prediction)


def test_an_external_cohort_has_the_first_sentence_the_tiles_and_the_figure(pima):
    report, _, expected_auc = pima
    assert f"{report.results.model.metrics['auc'].value:.2f}" != f"{expected_auc:.2f}"
    assert re.match(
        rf"In the 332 rows of the external file, .* AUC of {expected_auc:.2f} \(95% interval",
        get_headline(report),
    )
    document = Document(report.results, Workers(1))
    tile = re.search("<dl>.*?</dl>", document.render("report.html.j2", "quarto"), re.DOTALL)[0]
    assert Markup(tile).striptags().startswith(f"AUC {expected_auc:.2f} ")
    assert next(iter(document.figures)) == "external"
    assert "answer" in document.figures


def test_a_validation_starts_with_its_result_and_interval(pima, tmp_path):
    report, path, expected_auc = pima
    (tmp_path / "results.json").write_bytes(report.results.to_json())
    validation = fitbrief.report(path, "type", report=tmp_path, jobs=1)
    assert re.match(
        rf"[^.]*the AUC is {expected_auc:.2f} \(95% interval 0\.\d+ to 0\.\d+\)", validation.summary()
    )


def test_a_null_result_starts_with_the_best_gain_and_its_interval(make_sample, make_report):
    headline = get_headline(make_report(make_sample(noise=1000), models=["full"]))
    assert re.fullmatch(r".* no formula predicts y .* \(90% interval \S+% to \S+%\)\.", headline)


def test_added_value_starts_with_the_gain_and_its_interval(make_sample, make_report):
    headline = get_headline(make_report(make_sample(), models=["full"], added=["x1"]))
    assert re.fullmatch(r"Adding x1 .* improves prediction: .*% \(95% interval \S+% to \S+%\)\.", headline)


def test_long_names_do_not_delay_the_interval(make_sample, make_report):
    frame = make_sample(column_count=3).rename(
        columns=lambda name: name if name == "y" else f"{name} {'long name ' * 8}end"
    )
    report = make_report(frame, models=["full"])
    assert get_headline(report).index("95% interval") < 100
    assert "x0 long name" in report.summary()
