import os
import shutil

import numpy as np
import pandas as pd
import pytest


def _require_program(program, name):
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return path


@pytest.fixture(scope="session")
def quarto():
    return _require_program(os.environ.get("FITBRIEF_QUARTO") or "quarto", "Quarto")


@pytest.fixture(scope="session")
def actionlint():
    return _require_program(os.environ.get("ACTIONLINT") or "actionlint", "actionlint")


@pytest.fixture(scope="session")
def table():
    """The outcome y follows a and b, and not c or d."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("abcd"))
    return frame.assign(y=10 + 2 * frame.a - frame.b + rng.normal(scale=0.5, size=120))
