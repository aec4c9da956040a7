"""Information criteria on responses that vary more than their family allows."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plain import fit
from scipy import special, stats

import penrrr

TRUE = {"X1", "X2", "X3"}
SHAPES = [(100, 20), (60, 150)]
KINDS = ["poisson", "offset", "trials", "fixed alpha"]


def counts(kind, shape, effect, overdispersed, seed=0):
    """Y, X and the model's options."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    eta = effect * X[:, :3].sum(axis=1, keepdims=True) * [1, -1, 1, -1]
    if kind == "trials":
        trials, p = rng.integers(10, 60, len(X)), special.expit(2 * eta)
        p = rng.beta(4 * p, 4 * (1 - p)) if overdispersed else p
        return rng.binomial(trials[:, None], p), X, {"family": "binomial", "trials": trials}
    options = {"family": "poisson"}
    if kind == "offset":
        options["offset"] = rng.uniform(-1, 1, len(X))
        eta += options["offset"][:, None]
    if kind == "fixed alpha":
        options["family"] = sm.families.NegativeBinomial(alpha=0.01)
    mu = 20 * np.exp(eta)
    return rng.negative_binomial(2, 2 / (2 + mu)) if overdispersed else rng.poisson(mu), X, options


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_overdispersed_noise_selects_next_to_nothing(kind, shape):
    sets = [counts(kind, shape, 0.0, True, seed) for seed in range(3)]
    sizes = sorted(len(fit(Y, X, select="bic", **options).selected) for Y, X, options in sets)
    assert sizes[:2] == [0, 0] and sizes[2] <= 2
    Y, X, options = sets[0]
    assert fit(Y, X, select="ebic", rank=1, **options).selected == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("overdispersed", [False, True])
def test_true_terms_are_found(kind, shape, overdispersed):
    Y, X, options = counts(kind, shape, 0.4, overdispersed)
    selected = set(fit(Y, X, select="bic", rank=1, **options).selected)
    assert selected >= TRUE and len(selected) <= 7


@pytest.mark.parametrize("select", ["aic", "bic"])
def test_the_score_is_the_quasi_likelihoods(select, tmp_path):
    Y, X, options = counts("poisson", SHAPES[0], 0.0, True)
    res = fit(Y, X, select=select, rank=1, lam=[99, 50], **options)
    pearson = Y.var(axis=0, ddof=1) / Y.mean(axis=0)
    llf = stats.poisson.logpmf(Y, Y.mean(axis=0)).sum(axis=0)
    assert_allclose(res.cv_curve[select], -2 * np.sum(llf / pearson), rtol=1e-8)
    res.save(tmp_path / "fit", remove_data=True)
    said = " ".join(str(penrrr.load(tmp_path / "fit").summary()).split())
    assert f"divides each log-likelihood by its dispersion: Y1 {pearson[0]:.3g}, Y2" in said


def test_without_overdispersion_the_score_is_the_plain_one():
    Y, X, options = counts("poisson", SHAPES[0], 0.4, False)
    res = fit(Y, X, select="aic", rank=1, **options)
    assert res.cv_curve["aic"].min() == pytest.approx(-2 * res.llf + 2 * res.df_model, rel=1e-6)
    assert "dispersion" not in str(res.summary())


def test_only_the_counts_among_mixed_families_are_scaled():
    Y, X, _ = counts("poisson", SHAPES[0], 0.0, True)
    Y = np.c_[Y[:, :3], Y[:, 3] > 20].astype(float)
    Y[::9, 0] = np.nan
    family = {"Y1": "poisson", "Y2": "negbin", "Y3": "gaussian", "Y4": "binomial"}
    res = fit(Y, X, select="bic", family=family, missing="observed")
    pearson = np.nanvar(Y[:, 0], ddof=1) / np.nanmean(Y[:, 0])
    assert res.selected == []
    assert f"dispersion: Y1 {pearson:.3g}." in " ".join(str(res.summary()).split())
