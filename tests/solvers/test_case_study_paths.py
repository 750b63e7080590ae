"""Forward selection on the published data, against R's step and statsmodels' Newton fits."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fitbrief.analyses import forward_path

EXPECTED = json.loads((Path(__file__).parent / "fixtures" / "case_studies.json").read_text())
SCALINGS = {
    "raw": lambda X: X,
    "log": np.log,
    "row_normalised": lambda X: X / np.linalg.norm(X, axis=1, keepdims=True),
}


def get_dataset_path(name):
    directory = os.environ.get("FITBRIEF_DATA")
    if not directory or not (Path(directory) / name).exists():
        pytest.skip(f"{name} may not be redistributed: set FITBRIEF_DATA to a folder that holds it")
    return Path(directory) / name


@pytest.fixture(scope="module")
def cancerseek():
    sheet = pd.read_excel(
        get_dataset_path("cancerseek.xlsx"), sheet_name="Table S6", header=2, engine="calamine"
    )
    cells = sheet.loc[:, "AFP (pg/ml)":"TIMP-2 (pg/ml)"].astype(str)
    proteins = cells.apply(lambda column: pd.to_numeric(column.str.lstrip("*"), errors="coerce")).dropna()
    return proteins, sheet.loc[proteins.index, "Tumor type"] != "Normal"


@pytest.mark.parametrize("scaling", SCALINGS)
def test_cancerseek_proteins_enter_in_the_reference_order(cancerseek, scaling):
    (proteins, cancer), expected = cancerseek, EXPECTED["cancerseek"][scaling]
    path = forward_path(SCALINGS[scaling](proteins.to_numpy()), cancer, "binomial")
    assert list(proteins.columns[path.terms[:12]]) == expected["order"]
    assert_allclose(path.loglik[1:13], expected["loglik"], atol=1e-3, rtol=0)
    assert path.loglik[39] == pytest.approx(expected["loglik_all_39"], abs=1e-3)
    assert (path.aic.argmin(), path.bic.argmin()) == (expected["aic_size"], expected["bic_size"])
    assert not path.separated.any()


def test_methylation_sites_enter_in_the_reference_order():
    sites = pd.read_csv(get_dataset_path("small_met.csv"), sep="\t", index_col="id")
    age, expected = sites.pop("age"), EXPECTED["methylation"]
    path = forward_path(sites, age, max_terms=150)
    assert list(sites.columns[path.terms[:12]]) == expected["order"]
    for name in ("loglik", "aic", "bic"):
        assert_allclose(getattr(path, name)[1:13], expected[name], atol=1e-3, rtol=0)
    assert (path.aic.argmin(), path.bic.argmin()) == (expected["aic_size_within_150"], expected["bic_size"])
