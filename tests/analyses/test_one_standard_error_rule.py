"""With `one_se`, tuning takes the simplest model whose loss is within one standard error of the minimum."""

import numpy as np
import pytest
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.penalised import fit_penalised
from fitbrief.analyses.procedures.selection import select_forward
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.data.table import Column, Table

SLOPES = [2, 1, 0.5, 0.25, 0.12]


def make_training(one_se):
    """Return 300 rows whose slopes halve, so that forward selection's order is the same in every fold."""
    rng = np.random.default_rng(3)
    X = rng.normal(size=(300, len(SLOPES)))
    table = Table(np.asfortranarray(X), tuple(Column(f"x{index}") for index in range(len(SLOPES))))
    data = Dataset(table, X @ SLOPES + rng.normal(size=len(X)), np.arange(len(X)))
    return TrainingSet(
        data,
        data.row_indices,
        make_kind(Settings(kind="regression", analysis={"stop": "cv", "one_se": one_se})).fitter,
    )


def select_index(models, train, one_se):
    """Return the index that scikit-learn's fold losses select among (estimator, X) pairs, simplest first."""
    losses = -np.array(
        [
            cross_val_score(*model, train.y, cv=train.inner_splits, scoring="neg_mean_squared_error")
            for model in models
        ]
    )
    mean, error = losses.mean(axis=1), losses.std(axis=1, ddof=1) / np.sqrt(losses.shape[1])
    best, simplest = mean.argmin(), np.argmax(mean <= mean.min() + error[mean.argmin()])
    assert simplest < best, "the data must distinguish the two rules"
    return simplest if one_se else best


@pytest.mark.parametrize("one_se", [False, True])
def test_forward_selection_applies_the_rule(one_se):
    train = make_training(one_se)
    models = [(LinearRegression(), train.X[:, :size]) for size in range(1, len(SLOPES) + 1)]
    assert select_forward(train).size == 1 + select_index(models, train, one_se)


def test_the_lasso_applies_the_rule():
    train = make_training(one_se=True)
    model = fit_penalised(train, l1_ratio=1.0)
    alphas = model.tuning.penalties[: model.tuning.best + 1] * train.y.std()
    models = [(make_pipeline(StandardScaler(), Lasso(alpha)), train.X) for alpha in alphas]
    assert model.selected_index == select_index(models, train, one_se=True)
