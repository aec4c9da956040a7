"""A fold's fit at λ is the one that a single fit to its rows returns, for every family."""

import numpy as np
import plain
import pytest
from scipy import special

import penrrr
from penrrr.core.fitting import stages
from penrrr.core.fitting.path import Path

FOLD = np.arange(72) % 3


def draw(family, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(72, p)) + 0.5 * rng.normal(size=(72, 1))
    eta = 0.4 * X[:, :4] @ rng.normal(size=(4, 2)) @ rng.normal(size=(2, 4))
    Y = {
        "binomial": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(1 + eta / 2)),
        "negbin": lambda: rng.poisson(np.exp(1 + eta / 2) * rng.gamma(2, 0.5, eta.shape)),
        "multinomial": lambda: (eta + rng.gumbel(size=eta.shape)).argmax(axis=1),
    }.get(family, lambda: eta + rng.normal(size=eta.shape))()
    return np.where(rng.random(Y.shape) < 0.15, np.nan, Y) if family == "holes" else Y, X


def errors(family, y, mu, size):
    if family == "multinomial":
        return -2 * np.log(mu[np.arange(len(y)), y])
    if family == "binomial":
        return -2 * np.log(np.where(y, mu, 1 - mu))
    if family == "negbin":
        return 2 * (special.xlogy(y, y / mu) - (y + size) * np.log((y + size) / (mu + size)))
    return 2 * special.kl_div(y, mu) if family == "poisson" else (y - mu) ** 2


def worst_gap(family, p, tol, seed=0, **options):
    Y, X = draw(family, p, seed)
    options |= {"rank": 2, "control": penrrr.Control(tol=tol, per_decade=8), "missing": "observed"}
    options["family"] = "gaussian" if family == "holes" else family
    curve, gaps = plain.fit(Y, X, cv=FOLD, **options).cv_curve, []
    for row in curve[1::3].itertuples():
        cells = []
        for train in np.arange(3)[:, None] != FOLD:
            res = plain.fit(Y[train], X[train], lam=row.lam, **options)
            size = 1 / res.at(lam=1e6).dispersion.to_numpy() if family == "negbin" else None
            cells.append(errors(family, Y[~train], res.predict(X[~train]).to_numpy(), size))
        gaps.append(abs(row.cv_error / np.nanmean(cells) - 1))
    return max(gaps)


@pytest.mark.parametrize(
    "family", ["gaussian", "holes", "binomial", "poisson", "negbin", "multinomial"]
)
@pytest.mark.parametrize("penalty", ["lasso", "scad", "hard", "mcp", "bridge", "adaptive"])
@pytest.mark.parametrize(
    ("p", "tol", "bound"), [(15, 1e-4, 1e-3), (450, 1e-4, 1e-3), (450, 1e-10, 1e-6)]
)
def test_every_family_and_penalty(family, penalty, p, tol, bound):
    assert worst_gap(family, p, tol, penalty=penalty) <= bound


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("p", [15, 450])
@pytest.mark.parametrize(
    "option", [{"shrink": 0.05}, {"select_responses": 3}, {"refit": "ols"}], ids=str
)
def test_the_later_stages(family, p, option):
    assert worst_gap(family, p, 1e-10, penalty="lasso", **option) <= 1e-6


@pytest.mark.parametrize("p", [15, 450])
def test_whitening_uses_each_folds_own_rows(p):
    assert worst_gap("gaussian", p, 1e-10, whiten=True) <= 1e-6


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("penalty", ["scad", "hard"])
def test_a_score_does_not_depend_on_the_other_lams(family, penalty):
    (Y, X), lams = draw(family, 600), np.geomspace(0.6, 0.1, 21)
    every, some = (
        plain.fit(Y, X, family=family, rank=2, penalty=penalty, lam=each).cv_curve["cv_error"]
        for each in (lams, lams[3::7])
    )
    np.testing.assert_allclose(some, every[3::7], rtol=1e-9)


@pytest.mark.parametrize("p", [15, 450])
@pytest.mark.parametrize("options", [{"penalty": "lasso"}, {"penalty": "adaptive", "ridge": 0.1}])
def test_a_convex_path_on_an_uneven_grid(p, options):
    Y, X = draw("gaussian", p)
    options = options | {"rank": 4, "control": penrrr.Control(tol=1e-10)}
    lams = [50.0, 0.9, 0.89, 0.7, 0.2, 0.19, 0.15, 0.04]
    curve = plain.fit(Y, X, cv=FOLD, lam=lams, **options).cv_curve
    for row in curve.itertuples():
        cells = []
        for train in np.arange(3)[:, None] != FOLD:
            res = plain.fit(Y[train], X[train], lam=row.lam, **options)
            cells.append((Y[~train] - res.predict(X[~train]).to_numpy()) ** 2)
        assert row.cv_error == pytest.approx(np.mean(cells), rel=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_chosen_fit_is_a_single_calls_from_the_searchs_ladder(family, monkeypatch):
    Y, X = draw(family, 450)
    options = {"family": family, "rank": 2, "penalty": "scad"}
    ladders = []
    monkeypatch.setattr(stages, "Path", lambda *a, **k: ladders.append(a) or Path(*a, **k))
    chosen = plain.fit(Y, X, cv=FOLD, lam=np.geomspace(0.8, 0.08, 12), **options)
    assert len(ladders) == 4  # on all the rows, and in each fold
    single = plain.fit(Y, X, lam=chosen.lam, **options)
    np.testing.assert_allclose(chosen.coef, single.coef, atol=1e-9)
