import json
import re

import pytest
from pypdf import PdfReader

import fitbrief

FILES = {"donkeys": "donkeys.csv", "cancerseek": "cancerseek.xlsx", "methylation": "small_met.csv"}
EXPECTED_PHRASES = {
    "donkeys": [
        "measured twice in 31 donkeys",
        "within 1 kg",
        "nearly a cylinder",
        "All 7 subsets",
        "13 Box-Cox powers",
        "Sex drops out",
        "merges 5-10, 10-15, 15-20 and >20",
    ],
    "cancerseek": [
        "BIC charges 7.5",
        "agree to under 0.0001 AUC",
        "In the 1,617 rows where TGFa",
        "other run effects may remain",
        "OPG",
        "no replication",
        "screening would do worse",
        "published sensitivity is 62%",
        "At a prevalence of 1%",
        "Ovary",
    ],
    "methylation": [
        "stops at 42 sites",
        "AIC never stops",
        "ran to 150 sites",
        "Selection flatters itself",
        "overfitting",
        "ahead of forward selection",
    ],
}


def check_donkeys(results):
    metrics = results["models"]["dose"]["metrics"]
    assert (results["data"]["rows_read"], results["data"]["rows_used"]) == (544, 541)
    assert metrics["within_10"]["value"] >= 0.87
    assert metrics["over_10"]["value"] <= 0.03


def check_cancerseek(results):
    sections = results["sections"]
    assert (
        results["data"]["rows_read"],
        results["data"]["rows_used"],
        sections["description"]["events"],
    ) == (1817, 1803, 1004)
    assert 0.935 <= results["models"]["lasso"]["metrics"]["auc"]["value"] < 0.952
    assert 0.935 <= results["models"][results["recommended"]]["metrics"]["auc"]["value"] < 0.965
    assert sections["libraries"]["gap"] < 1e-4
    aucs = {name: metrics["auc"]["value"] for name, metrics in sections["scalings"]["metrics"].items()}
    assert aucs == pytest.approx(
        {"raw": 0.934044, "log": 0.954495, "row_normalised": 0.929731}, abs=0.003
    )  # other folds
    assert (
        sections["batch"]["as_given"]["boosting"]["value"]
        > 0.99
        > 0.975
        > sections["batch"]["common"]["boosting"]["value"]
    )


def check_methylation(results):
    assert results["sections"]["selection"]["bic_size"] == 42
    assert results["recommended"] in ("ridge", "lasso", "elastic_net")


@pytest.mark.parametrize(
    ("name", "check"),
    [("donkeys", check_donkeys), ("cancerseek", check_cancerseek), ("methylation", check_methylation)],
)
def test_a_case_study_builds_with_its_published_figures(
    get_case_study_path, run_command, read_pdf_text, tmp_path, monkeypatch, name, check
):
    # No published figure comes from the bootstrap.
    monkeypatch.setattr("fitbrief.analyses.validation.bootstrap_fits.choose_resample_count", lambda *_: 20)
    process = run_command(
        "build", name, cwd=tmp_path, FITBRIEF_DATA=str(get_case_study_path(FILES[name]).parent)
    )
    assert process.returncode == 0, process.stderr
    directory = tmp_path / "out" / name
    check(json.loads((directory / "results.json").read_text(), parse_constant=pytest.fail))
    text, pages = read_pdf_text(directory / "report.pdf"), PdfReader(directory / "report.pdf").pages
    assert [
        phrase for phrase in EXPECTED_PHRASES[name] if phrase.replace(" ", "") not in text.replace(" ", "")
    ] == []
    assert 8 <= len(pages) <= 14
    page = (directory / "report.html").read_text()
    assert len(page.encode()) < 3_000_000
    headline = re.findall(
        r"\d[\d.]*%?",
        re.search(r'<p class="answer">(.*?)</dl>\s*</div>', page, re.DOTALL)[1].replace("&gt;", ">"),
    )
    assert len(headline) > 10
    first_page_text = pages[0].extract_text()
    assert [figure for figure in headline if figure not in first_page_text] == []


def test_methylation_on_all_rows_shows_no_leak(get_case_study_path):
    results = fitbrief.report(
        get_case_study_path("small_met.csv"), "age", transform="none", bootstraps=0, jobs=1
    ).results
    assert results.models["forward"].metrics["mae"].value > 8
    assert results.model.metrics["mae"].value <= 8.0
    assert results.forward.terms[:3] == ["cg13856810", "cg23552821", "cg09856436"]
    assert results.forward.bic[1:4] == pytest.approx([5203.2829, 5146.939, 5093.1338], abs=1e-3)


def test_the_untouched_workbook_needs_no_study(get_case_study_path, make_report):
    results = make_report(
        get_case_study_path("cancerseek.xlsx"), "Tumor type", sheet="Table S6", negative="Normal"
    ).results
    assert results.data.excluded_columns == {"Patient ID #": "id", "Sample ID #": "id", "AJCC Stage": "leak"}
    evidence_by_code = {finding.code: finding.evidence for finding in results.findings}
    assert "batch_limits" in evidence_by_code
    assert evidence_by_code["dominant"]["column"] == "CancerSEEK Logistic Regression Score"


@pytest.mark.max_cv_repeats(1)
def test_the_donkey_file_needs_no_study(get_case_study_path, make_report):
    data = make_report(get_case_study_path("donkeys.csv"), "Weight", kind="dose").results.data
    assert (data.rows_used, data.excluded_columns) == (544, {"WeightAlt": "leak"})
