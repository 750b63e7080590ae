import numpy as np
import pytest
from scipy.special import expit


@pytest.fixture
def make_dataset():
    """Return a factory of correlated columns and an outcome that depends on the first few of them."""

    def generate_dataset(n, p, family="gaussian", seed=0, common_factor=0.7, intercept=0.0):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, p)) + common_factor * rng.normal(size=(n, 1))
        signal = X[:, :4] @ np.array([1.0, -0.8, 0.5, 0.3])[:p]
        if family == "gaussian":
            return X, signal + rng.normal(size=n)
        return X, (rng.random(n) < expit(signal + intercept)).astype(float)

    return generate_dataset


@pytest.fixture(params=["gaussian", "binomial"])
def family(request):
    return request.param
