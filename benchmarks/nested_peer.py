"""The whole report's peer: scikit-learn's tuned ridge, lasso and elastic net, nested, then refitted."""

import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import ElasticNetCV, LassoCV, RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

frame = pd.read_csv(sys.argv[1], sep="\t")
X, y, errors = frame.drop(columns=["id", "age"]).to_numpy(), frame["age"].to_numpy(), []
for model in (RidgeCV(np.logspace(-2, 5, 100)), LassoCV(cv=5, eps=0.01), ElasticNetCV(cv=5, eps=0.01)):
    pipeline, folds = make_pipeline(StandardScaler(), model), KFold(5, shuffle=True, random_state=0)
    errors.append(-cross_val_score(pipeline, X, y, cv=folds, scoring="neg_mean_absolute_error").mean())
    pipeline.fit(X, y)
print(min(errors))
