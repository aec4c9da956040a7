"""Leverage, residuals and Cook's distance against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse

import penrrr


def sample(seed=0):
    rng = np.random.default_rng(seed)
    X, U = rng.normal(size=(120, 5)), rng.normal(size=(120, 1))
    return rng, X, U, 0.5 * np.outer(X[:, 0] - X[:, 1], [1, -1, 0.5]) + 0.3 * U


@pytest.mark.parametrize("missing", [False, True])
def test_gaussian_with_weights_covariates_and_missing_cells(missing):
    rng, X, U, eta = sample()
    Y, w = (eta + rng.normal(size=eta.shape)) * [1, 5, 2], rng.uniform(0.5, 3, 120)
    Y[: 15 * missing, 1] = np.nan
    model = penrrr.PenalizedRRR(Y, X, covariates=U, weights=w, missing="observed")
    res = model.fit(rank=1, penalty=None)
    design = np.column_stack([np.ones(120), U, res.transform()]) * np.sqrt(w)[:, None]
    wanted = np.full((3, 3, 120), np.nan)
    for k, y in enumerate(Y.T * np.sqrt(w)):
        seen = ~np.isnan(y)
        ols = sm.OLS(y[seen], design[seen]).fit()
        peer = ols.get_influence()
        parts = peer.hat_matrix_diag, ols.resid**2 / ols.scale, peer.cooks_distance[0]
        wanted[k][:, seen] = parts
    got = res.influence().to_numpy().T ** np.array([[1], [2], [1]])
    np.testing.assert_allclose(got, np.nanmean(wanted, axis=0), rtol=2e-3)


@pytest.mark.parametrize("name", ["poisson", "binomial", "gamma"])
def test_likelihoods(name):
    rng, X, _, eta = sample()
    mean = np.exp(eta[:, 0])
    y, family = {
        "poisson": (rng.poisson(mean), sm.families.Poisson()),
        "binomial": (rng.binomial(1, mean / (1 + mean)), sm.families.Binomial()),
        "gamma": (rng.gamma(4, mean / 4), sm.families.Gamma(sm.families.links.Log())),
    }[name]
    res = penrrr.PenalizedRRR(y[:, None], X, family=family).fit(rank=1, penalty=None)
    glm = sm.GLM(y, sm.add_constant(res.transform().to_numpy()), family).fit()
    peer, table = glm.get_influence(observed=False), res.influence()
    np.testing.assert_allclose(table["leverage"], peer.hat_matrix_diag, atol=1e-4)
    np.testing.assert_allclose(table["cooks_distance"], peer.cooks_distance[0], atol=1e-4)
    drawn = res.plot_diagnostics()[0].collections[0].get_offsets()
    np.testing.assert_allclose(drawn[:, 1], glm.resid_deviance / np.sqrt(glm.scale), atol=1e-3)


def test_two_classes_agree_with_the_binomial():
    rng, X, _, eta = sample()
    data = {"y": rng.random(120) < 1 / (1 + np.exp(-eta[:, 0])), "a": X[:, 0], "b": X[:, 1]}
    binomial, classes = (
        penrrr.fit("y ~ a + b", data, family=family, rank=1, penalty=None).influence()
        for family in ("binomial", "multinomial")
    )
    np.testing.assert_allclose(classes, binomial, atol=1e-3)


def test_sparse_predictors_give_the_dense_table():
    rng, X, _, eta = sample()
    X, Y = X * (np.abs(X) > 0.8), eta + rng.normal(size=eta.shape)
    dense, thin = (
        penrrr.PenalizedRRR(Y, each).fit(rank=2, lam=0.05) for each in (X, sparse.csc_array(X))
    )
    np.testing.assert_allclose(thin.influence(), dense.influence(), atol=1e-5)
    assert thin.plot_biplot(color="X1").collections[0].get_array().tolist() == X[:, 0].tolist()


def test_a_planted_row_is_named_and_a_lone_level_has_no_distance():
    df, _ = penrrr.datasets.simulate()
    df = df.rename(index=lambda i: f"row {i}").assign(site=["a"] + ["b"] * 99)
    df.iloc[7, :10] += 30
    res = penrrr.fit(
        "Y1 + ... + Y10 ~ .", df, rank=3, lam=0.5, covariates="site", standardize_y=False
    )
    assert res.influence()["cooks_distance"].isna().tolist() == [True] + [False] * 99
    assert res.plot_diagnostics()[2].texts[0].get_text() == "row 7"


def test_rows_of_a_multiindex_are_named_plainly():
    df, _ = penrrr.datasets.simulate()
    df.iloc[7, :10] += 30
    df = df.set_index([df.index // 2, np.resize(["a", "b"], 100)])
    res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3, lam=0.5, standardize_y=False)
    assert res.plot_diagnostics()[2].texts[0].get_text() == "3, b"


@pytest.mark.parametrize("standardize_y", [False, True])
def test_a_full_rank_ridge_has_the_ridges_hat_matrix(standardize_y):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(25, 40)) * rng.uniform(0.1, 50, 40), rng.normal(size=(25, 30))
    res = penrrr.PenalizedRRR(Y, X, standardize_y=standardize_y).fit(rank=24, penalty=None, ridge=2)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    hat = 1 / 25 + Z @ np.linalg.solve(Z.T @ Z + 25 * 2 * np.eye(40), Z.T)
    np.testing.assert_allclose(res.influence()["leverage"], np.diag(hat), rtol=1e-6)
