"""The peers' fits for the accuracy tables. They are deterministic, and so are cached on disk.

Each is a matrix of coefficients, row by row with the intercepts first.
"""

import sys
import warnings
from collections.abc import Sequence

import numpy as np
from joblib import Memory
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import MultiTaskLassoCV, RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from benchmarks.common import CACHE
from benchmarks.problems import FOLDS, Problem
from benchmarks.race import Contender, solve

cached = Memory(CACHE, verbose=0).cache
INNER = KFold(FOLDS, shuffle=True, random_state=0)


def ridge(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """One penalty for all the responses, chosen by leaving one row out."""
    return RidgeCV(alphas=np.logspace(-4, 6, 51)).fit(X, Y).coef_.T


def pls(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Up to 20 components, chosen on five folds."""

    def path(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        model = PLSRegression(min(20, X.shape[1]), scale=False).fit(X, Y)
        return np.cumsum(np.einsum("pk,qk->kpq", model.x_rotations_, model.y_loadings_), axis=0)

    errors = 0.0
    for train, test in INNER.split(X):
        predicted = (X[test] - X[train].mean(axis=0)) @ path(X[train], Y[train])
        errors += np.sum((Y[test] - Y[train].mean(axis=0) - predicted) ** 2, axis=(1, 2))
    return path(X, Y)[np.argmin(errors)]


def multitask_lasso(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Cut down for time: 20 λ for 100, a tolerance of 1e-3 for 1e-4, and 200 sweeps for 1,000."""
    search = MultiTaskLassoCV(alphas=20, tol=1e-3, max_iter=200, cv=INNER)
    return search.fit(X, Y).coef_.T


SCIKIT_LEARN = {"ridge": ridge, "PLS": pls, "MultiTaskLassoCV": multitask_lasso}


@cached
def scikit_learn(name: str, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Fit to standardized predictors, and answer in their own units."""
    scaler = StandardScaler().fit(X)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        coef = SCIKIT_LEARN[name](scaler.transform(X), Y) / scaler.scale_[:, None]
    return np.vstack([Y.mean(axis=0) - scaler.mean_ @ coef, coef])


@cached(ignore=["answer"])
def _stored(key: tuple[object, ...], answer: np.ndarray | None = None) -> np.ndarray | None:
    return answer


def in_r(contender: Contender, problems: Sequence[Problem]) -> list[np.ndarray]:
    """Fit those that are not in the cache, all in one process. NaN stands for a failure."""
    keys = [(contender.adapter, contender.rank, p.family, p.Y, p.X) for p in problems]
    new = [k for k, key in enumerate(keys) if not _stored.check_call_in_cache(key)]
    for k, run in zip(new, solve([problems[k] for k in new], contender) if new else []):
        if run.failure:
            print(f"{contender.adapter}: {run.failure}", file=sys.stderr)
            return [np.full((p.X.shape[1] + 1) * p.q, np.nan) for p in problems]
        _stored(keys[k], run.answer)
    return [_stored(key) for key in keys]
