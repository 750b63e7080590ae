"""A kind's and a link's pages are files of their own, and templates stay readable."""

import re
import sys
from copy import replace
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pytest

from fitbrief.analyses.core import traits
from fitbrief.data.errors import InputError
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.document import Document
from fitbrief.templates.kinds import KindWording
from fitbrief.templates.wording import MetricFormat

ROOT = Path(str(files("fitbrief.templates")))
TEMPLATES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in ROOT.rglob("*.j2")}


def make_document(results, **changes):
    return Document(replace(results, **changes), Workers(1))


def test_templates_have_short_lines_and_build_no_lists():
    assert "report.html.j2" in TEMPLATES
    lines = [(name, line) for name, text in TEMPLATES.items() for line in text.splitlines()]
    assert [pair for pair in lines if len(pair[1]) > 120 or re.search(r"\{%-? do ", pair[1])] == []


def test_no_template_asks_for_the_name_of_a_kind_or_link():
    pattern = re.compile(r"\b[vr]\.kind\b|\b(f|formula)\.link\b")
    assert [name for name, text in TEMPLATES.items() if pattern.search(text)] == []


def test_an_unknown_kind_is_an_error(make_sample, make_report):
    with pytest.raises(InputError, match='no pages for "novel"'):
        make_document(make_report(make_sample()).results, kind="novel")


def test_a_new_kind_needs_only_its_wording_and_four_macros(make_sample, make_report, monkeypatch):
    class Wording(KindWording):
        loss, method, skill_metric, higher_is_better = "novel loss", "novel regression", "r2", False
        lead_metric, reported_metrics = ("mae", "a", "typical miss"), ("mae",)
        metrics = property(lambda self: {"mae": MetricFormat("Typical miss", "unit")})

    monkeypatch.setitem(sys.modules, "fitbrief.templates.kinds.novel", SimpleNamespace(Wording=Wording))
    monkeypatch.setattr(traits, "TRAITS", traits.TRAITS | {"novel": traits.Traits()})
    monkeypatch.setattr(traits, "KIND_NAMES", (*traits.KIND_NAMES, "novel"))
    macros = """
        {% macro state_result(scores, baseline) %}is novel.{% endmacro %}
        {% macro answer(c) %}{% endmacro %}
        {% macro answer_figure() %}{% endmacro %}
        {% macro performance(s, c) %}{% call figure("performance", "calibration", "") %}{% endcall %}{% endmacro %}
    """
    results = make_report(make_sample()).results
    presentation = replace(results.presentation, templates={"kinds/novel/text.html.j2": macros})
    pages = make_document(results, kind="novel", presentation=presentation)
    text = " ".join(pages.render("report.html.j2", "quarto").split())
    for phrase in ("is novel.", "lowest novel loss", "using novel regression", "Its typical miss is"):
        assert phrase in text


def test_effects_follow_the_link_and_not_the_kind(make_sample, make_report):
    results = make_report(make_sample()).results
    logged = replace(results.model.formula, link="power", power=0.0)
    models = results.models | {results.recommended: replace(results.model, formula=logged)}
    text = make_document(results, models=models).render_text("report.html.j2")
    assert "ln(y) =" in text
    assert re.search(r"goes with a change of [+−][\d.,]+%", text)


def test_the_folds_are_counted_from_the_results(make_sample, make_report):
    results = make_report(make_sample()).results
    sections = results.sections | {"comparison": results.sections["comparison"] | {"folds": 10}}
    text = make_document(results, sections=sections).render_text("report.html.j2")
    assert "ten-fold cross-validation" in text
    assert "Set on nine folds and tested on the tenth" in text
