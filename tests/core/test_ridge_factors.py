"""`penalty_factor` multiplies the ridge, against closed forms and optimality conditions."""

import dask.array as da
import numpy as np
import pandas as pd
import plain
import pytest
from numpy.testing import assert_allclose
from plain import default_fit, draw, fit
from scipy import sparse, special

import penrrr

SHAPES = {"tall": (200, 12), "square": (40, 30), "wide": (30, 70)}


def factors_for(p):
    factors = np.ones(p)
    factors[[0, 1, 2, 5, 7]] = 100, 0, 0.1, 0, 3
    return factors, {f"X{j + 1}": factor for j, factor in enumerate(factors)}


def closed_form(Y, X, ridges, rank):
    """The intercepts, then the coefficients, of reduced-rank ridge regression."""
    Z, n = plain.standardized(X), len(X)
    S = Z.T @ (Y - Y.mean(axis=0)) / n
    C = np.linalg.solve(Z.T @ Z / n + np.diag(ridges), S)
    A = np.linalg.eigh(S.T @ C)[1][:, -rank:]
    coef = C @ A @ A.T / X.std(axis=0)[:, None]
    return np.vstack([Y.mean(axis=0) - X.mean(axis=0) @ coef, coef])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rank", [2, 5])
def test_a_ridge_and_its_folds_have_the_closed_form(shape, container, rank):
    Y, X = draw(*SHAPES[shape])
    (factors, named), fold = factors_for(X.shape[1]), np.arange(len(X)) % 3
    options = {"penalty": None, "rank": rank, "ridge": [0.5, 0.05], "cv": fold}
    res = fit(Y, container(X), penalty_factor=named, **options)
    assert_allclose(res.params, closed_form(Y, X, res.ridge * factors, rank), atol=1e-8)
    for ridge, error in res.cv_curve[["ridge", "cv_error"]].to_numpy():
        held_out = np.empty_like(Y)
        for test in fold == np.arange(3)[:, None]:
            params = closed_form(Y[~test], X[~test], ridge * factors, rank)
            held_out[test] = params[0] + X[test] @ params[1:]
        assert error == pytest.approx(np.mean((Y - held_out) ** 2), rel=1e-8)


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize("factor", [1e-12, 1e-5, 1e12])
def test_extreme_factors(shape, factor):
    Y, X = draw(*SHAPES[shape])
    res = fit(Y, X, penalty=None, rank=2, ridge=0.5, penalty_factor={"X1": factor})
    ridges = 0.5 * np.r_[factor, np.ones(X.shape[1] - 1)]
    assert_allclose(res.params, closed_form(Y, X, ridges, 2), atol=1e-7)


def test_copies_of_an_unpenalized_column():
    Y, X = draw()
    options = {"penalty": None, "rank": 2, "ridge": 0.5}
    copied = fit(Y, np.c_[X, X[:, 0], X[:, 0]], penalty_factor={"X1": 0, "X13": 0}, **options)
    alone = fit(Y, X, penalty_factor={"X1": 0}, **options)
    assert_allclose(copied.fittedvalues, alone.fittedvalues, atol=1e-9)


@pytest.mark.parametrize("penalty", plain.DERIVATIVES)
@pytest.mark.parametrize("shape", [(100, 25), (60, 600)])
def test_optimality_under_a_named_penalty(penalty, shape):
    Y, X = draw(*shape)
    factors, named = factors_for(X.shape[1])
    res = fit(Y, X, rank=2, penalty=penalty, lam=0.3, ridge=0.3, penalty_factor=named)
    assert plain.residual(res, Y, X, penalty, factors, ridge=0.3) <= 1e-7


@pytest.mark.parametrize("family", ["poisson", "binomial", "multinomial"])
@pytest.mark.parametrize("shape", [(120, 12), (50, 70)])
@pytest.mark.parametrize("lam", [0.0, 0.03])
def test_optimality_under_a_likelihood(family, shape, lam):
    (eta, X), rng = draw(*shape, q=3, noise=3), np.random.default_rng(0)
    eta, (factors, named) = 0.7 * plain.standardized(eta), factors_for(X.shape[1])
    if family == "multinomial":
        given = np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)
        Y = np.eye(3)[given]
    elif family == "poisson":
        Y = given = rng.poisson(np.exp(eta))
    else:
        Y = given = rng.binomial(1, special.expit(eta))
    options = {"rank": 1, "penalty": "lasso", "lam": lam, "ridge": 0.2, "penalty_factor": named}
    res = fit(given, X, family=family, **options)
    C = res.coef.to_numpy() * X.std(axis=0)[:, None]
    E = plain.standardized(X).T @ (Y - res.fittedvalues.to_numpy()) / len(X)
    E -= 0.2 * factors[:, None] * C
    assert plain.violation(E, C, 1, lambda t: lam * factors, lam * factors) < 1e-6


@pytest.mark.parametrize("factor", [0, 7])
def test_a_term_of_several_columns(factor):
    """Its ridge acts on its orthonormalized columns, and so on the variance of its effect."""
    Y, X = draw(p=4)
    df = plain.frame(Y, X).assign(site=np.resize(list("abcd"), len(Y)))
    options = {"penalty": None, "rank": 5, "ridge": 0.5, "standardize_y": False}
    res = penrrr.fit("Y1+...+Y5 ~ .", df, penalty_factor={"site": factor}, **options)
    dummies = pd.get_dummies(df["site"], drop_first=True).to_numpy(float)
    design = np.c_[X, np.linalg.qr(dummies - dummies.mean(axis=0))[0]]
    params = closed_form(Y, design, 0.5 * np.r_[np.ones(4), np.full(3, factor)], 5)
    assert_allclose(res.fittedvalues, params[0] + design @ params[1:], atol=1e-9)


def test_dask():
    Y, X = draw(*SHAPES["tall"])
    factors, named = factors_for(12)
    lazy = da.from_array(Y, (50, -1)), da.from_array(X, (50, -1))
    res = fit(*lazy, penalty=None, rank=2, ridge=0.5, penalty_factor=named)
    assert_allclose(res.params, closed_form(Y, X, 0.5 * factors, 2), atol=1e-8)


def dense(n=60, p=80):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 8)) @ rng.normal(size=(8, p)) + rng.normal(size=(n, p))
    return X @ rng.normal(size=(p, 3)) / 20 + rng.normal(size=(n, 3)), X


def test_the_defaults_ridge_follows_the_factors(tmp_path):
    Y, X = dense()
    factors, named = factors_for(80)
    res = default_fit(Y, X, penalty_factor=named, shrink=0, standardize_y=False, cv=5)
    assert res.lam == 0
    assert_allclose(res.params, closed_form(Y, X, res.ridge * factors, res.rank), atol=1e-8)
    res.save(tmp_path / "fit")
    assert_allclose(penrrr.load(tmp_path / "fit").at(lam=0).coef, res.coef, atol=1e-10)


def test_a_common_factor_only_rescales_the_defaults_ridge():
    Y, X = dense()
    even = default_fit(Y, X, cv=5)
    scaled = default_fit(Y, X, cv=5, penalty_factor={f"X{j}": 1e4 for j in range(1, 81)})
    assert scaled.ridge == pytest.approx(even.ridge / 1e4)
    assert_allclose(scaled.coef, even.coef, atol=1e-8)


def test_leverage_is_the_scaled_ridges():
    Y, X = draw(p=3, p0=3)
    res = fit(Y, X, penalty=None, rank=3, ridge=0.5, penalty_factor={"X1": 0, "X2": 9})
    Z, n = plain.standardized(X), len(X)
    hat = Z @ np.linalg.solve(Z.T @ Z + 0.5 * n * np.diag([0, 9, 1]), Z.T)
    assert_allclose(res.influence()["leverage"], 1 / n + np.diag(hat), atol=1e-9)
