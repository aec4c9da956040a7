"""Fits on every kind of X against the fit on float64 in memory, for every family."""

import _thread
import threading
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from holders import HOLDERS, genotypes
from numpy.testing import assert_allclose, assert_array_equal

import penrrr
from penrrr.core.stores import Store, base

FOLDS = np.arange(90) % 3
FIT = {"rank": 2, "penalty": "scad", "cv": FOLDS, "lam": [0.5, 0.3, 0.2]}
FAMILIES = ["gaussian", "gaps", "binomial", "poisson", "negbin", "multinomial", "huber"]


def draw(family, p=450, gaps=0.03):
    rng = np.random.default_rng(1)
    X = genotypes(90, p, gaps=gaps)
    eta = (np.nan_to_num(X[:, :3]) - 0.6) @ [[2, -2, 0], [0, 2, -2], [2, 0, -2]]
    noisy = eta + rng.normal(size=eta.shape)
    Y = {
        "gaps": np.where(rng.random(eta.shape) < 0.1, np.nan, noisy),
        "binomial": noisy > 0,
        "poisson": rng.poisson(np.exp(1 + eta / 4)),
        "negbin": rng.poisson(np.exp(1 + eta / 4) * rng.gamma(4, 0.25, eta.shape)),
        "multinomial": noisy.argmax(axis=1),
    }.get(family, noisy)
    return Y, X


def model(Y, X, family="gaussian", **options):
    family = "gaussian" if family == "gaps" else family
    return penrrr.PenalizedRRR(Y, X, family=family, missing="impute", **options)


def assert_same(res, plain):
    assert len(plain.selected) > 0
    assert_allclose(res.cv_curve["cv_error"], plain.cv_curve["cv_error"], rtol=1e-5)
    assert_allclose(res.params, plain.params, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_gives_the_fit_of_float64(family, tmp_path_factory):
    Y, X = draw(family)
    options = FIT | {"lam": np.multiply(FIT["lam"], 0.5 if "nomial" in family else 1.0)}
    plain = model(Y, X, family).fit(**options)
    for hold in HOLDERS.values():
        held = hold(X, tmp_path_factory.mktemp("x"))
        assert_same(model(Y, held, family).fit(**options), plain)


def test_a_fold_fills_the_gaps_with_its_own_means(tmp_path):
    Y, X = draw("gaussian", gaps=0.3)
    res = penrrr.PenalizedRRR(Y, HOLDERS["plink"](X, tmp_path), standardize_y=False).fit(**FIT)
    errors = []
    for fold in range(3):
        train = fold != FOLDS
        filled = np.where(np.isnan(X), np.nanmean(X[train], axis=0), X)
        own = penrrr.PenalizedRRR(Y[train], filled[train], standardize_y=False)
        predicted = own.fit(rank=2, penalty="scad", lam=0.3).predict(filled[~train])
        errors.append(np.mean((Y[~train] - np.asarray(predicted)) ** 2))
    assert res.cv_curve["cv_error"][1] == pytest.approx(np.mean(errors), rel=1e-4)


@pytest.mark.parametrize("p", [12, 450])
@pytest.mark.parametrize(("holder", "shift"), [("plink", 0), ("hdf5", 1000.5)])
def test_the_default_with_weights_and_covariates(holder, shift, p, tmp_path):
    Y, X = draw("gaussian", p)
    rng = np.random.default_rng(2)
    options = {"weights": rng.integers(4, size=90), "covariates": rng.normal(size=(90, 2))}
    held = HOLDERS[holder](X + shift, tmp_path)
    res, plain = (model(Y, each, **options).fit(cv=3) for each in (held, X + shift))
    assert_same(res, plain)


def test_folds_share_their_passes_and_threads_change_nothing(tmp_path, monkeypatch):
    Y, X = draw("gaussian")
    bed = HOLDERS["plink"](X, tmp_path)
    passes = []
    products = Store.products
    monkeypatch.setattr(
        Store, "products", lambda self, *given: passes.append(self) or products(self, *given)
    )
    counts, fits = [], []
    for cv, n_jobs in (2, 1), (10, 1), (10, 3):
        passes.clear()
        fits.append(penrrr.PenalizedRRR(Y, bed).fit(**FIT | {"cv": cv}, n_jobs=n_jobs))
        counts.append(sum(not store.in_memory for store in passes))
    assert counts[1] == counts[2] < 1.8 * counts[0]  # apart, 11 problems would make 3.7 times 3's
    assert_array_equal(fits[1].params, fits[2].params)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_a_shared_pass(tmp_path, monkeypatch):
    Y, X = draw("gaussian")
    monkeypatch.setattr("penrrr.core.stores.arrays._TILE_ENTRIES", 1)  # which makes 72 tiles
    monkeypatch.setattr("penrrr.core.stores.arrays.TILE_COLUMNS", 1)
    fitted = penrrr.PenalizedRRR(Y, HOLDERS["zarr"](X, tmp_path))
    tiles = []
    products = base._products  # noqa: SLF001

    def slowly(*given):
        if len(given[1]) > 6:  # the rows of several folds
            if not tiles:
                _thread.interrupt_main()
            tiles.append(time.sleep(0.1))
        return products(*given)

    monkeypatch.setattr(base, "_products", slowly)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(**FIT, n_jobs=1)
    assert len(tiles) < 20
    left = [thread.name for thread in set(threading.enumerate()) - before]
    assert not [name for name in left if name.startswith("ThreadPool")]  # tqdm keeps its own


def test_a_wide_binomial_fit_on_a_cluster():
    Y, X = draw("binomial", gaps=0.0)
    X += 0.5
    options = FIT | {"lam": [0.2, 0.15]}
    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, processes=False, **local) as cluster, Client(cluster):
        res = penrrr.PenalizedRRR(Y, da.from_array(X, (50, 300)), family="binomial").fit(**options)
    assert_same(res, penrrr.PenalizedRRR(Y, X, family="binomial").fit(**options))
