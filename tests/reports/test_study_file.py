import tomllib

import pytest
import tomlkit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fitbrief
from fitbrief import InputError
from fitbrief.analyses.core.study import Study
from fitbrief.reports.study.toml_file import (
    BUILT_IN_STUDY_DIRECTORY,
    format_study_toml,
    load_study,
    parse_study,
)

MINIMAL_STUDY = '[data]\npath = "d.csv"\n[outcome]\ncolumn = "y"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL_STUDY + "[analysis]\nholdot = 0.2", 'Did you mean "holdout"'),
        (MINIMAL_STUDY + "[analisys]", 'Did you mean "analysis"'),
        (MINIMAL_STUDY.replace("column", "colum"), 'Did you mean "column"'),
        (MINIMAL_STUDY + "[columns.x]\nlable = 'a'", 'Did you mean "label"'),
        (MINIMAL_STUDY + "seed = 1", r"belongs under \[analysis\]"),
        (MINIMAL_STUDY + "title = 'a'", "belongs at the top"),
        (MINIMAL_STUDY + "[analysis]\nholdout = 20", "analysis.holdout: .* 0.5"),
        (MINIMAL_STUDY + "[[exclude]]\ncolumn = 'x'\nbelow = 1", "exclude.reason is required"),
        (MINIMAL_STUDY + "[dose]\nloss = 'wormer'", "kind"),
        ("x,y\n1,2", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / "s.toml")


@pytest.mark.parametrize("path", sorted(BUILT_IN_STUDY_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_a_written_study_reads_back_equal(path):
    study = load_study(path)
    assert parse_study(tomllib.loads(format_study_toml(study, None))) == study


@settings(derandomize=True, max_examples=60)
@given(
    st.text(st.characters(exclude_categories=["Cs"]), min_size=1)
)  # as the default, without its slow codec scan
def test_any_text_survives_in_a_study_file(text):
    tables = {
        "title": text,
        "data": {"path": "d.csv"},
        "outcome": {"column": text},
        "columns": {text: {"label": text}},
    }
    study = parse_study(tables)
    assert parse_study(tomllib.loads(format_study_toml(study, None))) == study


def get_schema_keys(name):
    return list(Study.model_json_schema()["$defs"][name]["properties"])


NAMES = st.sampled_from(
    ["x0", "x1", "g", "y", "a", "auto", "log", "dose", "cv", "full", "", "\0", "..", "d.csv"]
)
SCALARS = NAMES | st.sampled_from([0, 1, 2, -1, 0.2, 0.5, 1e300, float("nan"), True, False])
VALUES = SCALARS | st.lists(NAMES, max_size=2) | st.lists(st.lists(NAMES, min_size=2, max_size=2), max_size=1)
VALUES |= st.dictionaries(NAMES, SCALARS, max_size=1)
TABLES = ["Data", "Outcome", "Predictors", "Analysis", "Dose", "Text", "Style", "Checks"]
EDITS = st.sampled_from(
    [(table.lower(), key) for table in TABLES for key in get_schema_keys(table) if key != "url"]
)


@pytest.mark.max_cv_repeats(1)
@settings(derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(EDITS, VALUES, min_size=1, max_size=2))
def test_any_study_ends_in_a_result_or_a_clear_error(make_sample, render_text, tmp_path, edits):
    make_sample(45, 2).assign(g=list("abc") * 15, y=lambda f: f.y + 20).to_csv(
        tmp_path / "d.csv", index=False
    )
    tables = tomllib.loads(MINIMAL_STUDY) | {"analysis": {"models": ["forward"], "bootstraps": 0}}
    for (table, key), value in edits.items():
        tables.setdefault(table, {})[key] = value
    (tmp_path / "s.toml").write_text(tomlkit.dumps(tables))
    try:
        outcome = render_text(fitbrief.build(tmp_path / "s.toml", jobs=1))
    except InputError as error:
        outcome = str(error)
    assert outcome.count(" ") > 3
