"""Peer models for accuracy.py. Each function fits a task's training rows and returns predictions for its test rows."""

import lightgbm
import numpy as np
from accuracy_tables import Task
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from numpy.typing import NDArray
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def _fit_predict(model, task: Task) -> NDArray[np.float64]:
    model.fit(task.X[task.train], task.y[task.train])
    X = task.X[task.test]
    return model.predict_proba(X)[:, 1] if task.binary else model.predict(X)


def predict_with_lasso(task: Task) -> NDArray[np.float64]:
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), task.factors),
        remainder=SimpleImputer(strategy="median"),
    )
    if task.binary:
        model = LogisticRegressionCV(
            alphas=np.geomspace(200, 0.5, 12),
            l1_ratios=(1,),
            scoring="neg_log_loss",
            cv=5,
            tol=1e-3,
            random_state=0,
        )
    else:
        model = LassoCV(cv=5, alphas=50)
    return _fit_predict(make_pipeline(encoder, StandardScaler(), model), task)


def predict_with_lightgbm(task: Task) -> NDArray[np.float64]:
    """Fit LightGBM, with the tree size and tree count chosen by 4-fold CV, and predict the test rows."""
    training_data = lightgbm.Dataset(
        task.X[task.train], task.y[task.train], categorical_feature=task.factors, free_raw_data=False,
        params={"feature_pre_filter": False, "verbose": -1},
    )  # fmt: skip
    shared_parameters = {
        "objective": "binary" if task.binary else "l2", "learning_rate": 0.05, "feature_fraction": 0.6,
        "bagging_fraction": 0.8, "bagging_freq": 1, "num_threads": 1, "verbose": -1, "seed": 0,
    }  # fmt: skip
    trials = []
    for leaf_count, min_leaf_size in ((4, 10), (10, 10), (31, 20)):
        settings = shared_parameters | {"num_leaves": leaf_count, "min_data_in_leaf": min_leaf_size}
        early_stopping = lightgbm.early_stopping(40, verbose=False)
        losses = next(
            iter(
                lightgbm.cv(
                    settings, training_data, 1500, nfold=4, stratified=task.binary, callbacks=[early_stopping]
                ).values()
            )
        )
        trials.append((losses[-1], len(losses), settings))
    _, tree_count, settings = min(trials, key=lambda trial: trial[0])
    return lightgbm.train(settings, training_data, tree_count).predict(task.X[task.test])


def predict_with_ebm(task: Task) -> NDArray[np.float64]:
    estimator_class = ExplainableBoostingClassifier if task.binary else ExplainableBoostingRegressor
    types = ["nominal" if j in task.factors else "continuous" for j in range(task.X.shape[1])]
    fast_parameters = {
        "outer_bags": 3,
        "interactions": 10,
        "max_bins": 256,
        "learning_rate": 0.04,
        "smoothing_rounds": 100,
    }
    return _fit_predict(
        estimator_class(
            feature_types=types, early_stopping_rounds=50, n_jobs=1, random_state=0, **fast_parameters
        ),
        task,
    )


PEERS = {"lasso": predict_with_lasso, "lightgbm": predict_with_lightgbm, "ebm": predict_with_ebm}
