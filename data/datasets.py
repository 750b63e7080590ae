"""The open data sets that need no network. Their credits are in samples/CREDITS.md."""

from importlib.resources import files

import pandas as pd
lazy from sklearn import datasets

from fitbrief.data.errors import make_unknown_name_error

SAMPLES = ("breast_cancer", "diabetes", "gbsg", "penguins")


def load_sample(name: str) -> pd.DataFrame:
    """Load one of `SAMPLES`.

    Their outcomes are, in order, `diagnosis`, `progression`, `status` (with the time `rfstime`) and
    `body_mass_g`.
    """
    if name not in SAMPLES:
        raise make_unknown_name_error("sample", name, SAMPLES)
    if name in ("gbsg", "penguins"):
        with files("fitbrief.data").joinpath("samples", f"{name}.csv").open("rb") as file:
            return pd.read_csv(file)

    if name == "diabetes":
        data = datasets.load_diabetes(scaled=False)
        return pd.DataFrame(data.data, columns=data.feature_names).assign(progression=data.target)
    data = datasets.load_breast_cancer()
    frame = pd.DataFrame(data.data, columns=data.feature_names.tolist())
    return frame.assign(diagnosis=data.target_names[data.target])
