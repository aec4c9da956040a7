import numpy as np
import pandas as pd
import pytest

import penrrr


@pytest.fixture
def df():
    """Normal predictors X1 to X10, and responses Y1 to Y4 that depend on the first three."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 10))
    Y = X[:, :3] @ rng.uniform(1, 2, (3, 4)) + 0.5 * rng.normal(size=(100, 4))
    names = [f"Y{k}" for k in range(1, 5)] + [f"X{j}" for j in range(1, 11)]
    return pd.DataFrame(np.hstack([Y, X]), columns=names)


@pytest.fixture
def ols():
    """Least squares: no penalty, and a rank that does not bind for the formulas here."""

    def fit(formula, data, rank=1, eval_env=None, **options):
        return penrrr.fit(
            formula, data, rank=rank, penalty=None, eval_env=eval_env or {}, n_jobs=1, **options
        )

    return fit
