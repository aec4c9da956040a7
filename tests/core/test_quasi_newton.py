"""A wide ridge under a likelihood starts from L-BFGS, and must end at the same optimum."""

import numpy as np
import plain
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from penrrr.core.solvers import reweighted


def wide(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 120))
    eta = X[:, :5] @ rng.normal(size=(5, 3)) / 2
    Y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, special.expit(eta))
    return Y, X


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_it_ends_at_scikit_learns_optimum(family, monkeypatch):
    rounds = []
    minimize = reweighted.ReweightedSolver.minimize

    def counted(solver, fits, subproblem):
        rounds.append(minimize(solver, fits, subproblem).rounds[0])
        return fits

    monkeypatch.setattr(reweighted.ReweightedSolver, "minimize", counted)
    Y, X = wide(family)
    res = plain.default_fit(Y, X, family=family, penalty=None, rank=3, ridge=0.2)
    theirs = LogisticRegression(C=1 / (0.2 * 90), tol=1e-12, solver="newton-cholesky")
    if family == "poisson":
        theirs = PoissonRegressor(alpha=0.2, tol=1e-12, solver="newton-cholesky")
    for k in range(3):
        coef = theirs.fit(plain.standardized(X), Y[:, k]).coef_.ravel()
        assert_allclose(res.coef.iloc[:, k] * X.std(axis=0), coef, atol=1e-6)
    assert rounds[0] == 1  # which only confirms the start
