"""Dask and sparse data give the fit of the same rows in a dense frame."""

import os
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import KFold

import penrrr

PLAIN = "Y1 + ... + Y4 ~ X1 + ... + X8"


@pytest.fixture
def df():
    frame, _ = penrrr.datasets.simulate(n=300, p=8, q=4, rank=2, p0=4, sigma2=1)
    rng = np.random.default_rng(0)
    frame["site"] = np.repeat(["c", "a", "b"], 100)  # no partition has every level
    frame["Y1"] += 3 * (frame["site"] == "a")
    frame["w"], frame["fold"] = rng.integers(0, 9, 300), rng.integers(0, 4, 300)
    frame["time"] = 1e6 + rng.normal(size=300)
    frame.loc[[5, 200], "X1"] = np.nan
    return frame


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def assert_same(res, other):
    assert res.selected == other.selected
    assert (res.nobs, res.rank) == (other.nobs, other.rank)
    assert_allclose(res.coef, other.coef, rtol=0, atol=1e-8)
    assert_allclose(res.params, other.params, rtol=1e-8, atol=1e-8)
    assert_allclose([res.lam, res.aic], [other.lam, other.aic], rtol=1e-8)
    assert_allclose(res.loadings, other.loadings, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Y1 + ... + Y4 ~ .", {"rank": None}),
        (PLAIN + " + C(site) + bs(time, df=4)", {"weights": "w", "covariates": "center(time):X8"}),
        (PLAIN + " - 1", {"offset": "X8", "select": "bic", "standardize_y": True}),
        (PLAIN, {"penalty": "adaptive", "refit": "ols", "loss": "sum"}),
    ],
)
def test_a_dask_frame_equals_the_frame(df, formula, options):
    options = {"rank": 2, "cv": "fold"} | options
    lazy = dd.from_pandas(df, npartitions=6)
    res, plain = (penrrr.fit(formula, data, **options) for data in (lazy, df))
    assert_same(res, plain)
    assert str(res.summary()) == str(plain.summary(plain.infer("nonrobust")))
    assert_same(res.at(n_selected=2), plain.at(n_selected=2))
    for ours, theirs in (res.resid, plain.resid), (res.predict(lazy), plain.predict(df)):
        pd.testing.assert_frame_equal(ours.compute(), theirs, atol=1e-7)


def test_results_for_rows_are_lazy(df):
    lazy = dd.from_pandas(df, npartitions=3)
    res = penrrr.fit(PLAIN, lazy, rank=2)
    with dask.config.set(scheduler=lambda *args, **options: pytest.fail("computed")):
        for frame in res.fittedvalues, res.resid, res.predict(lazy), res.transform(lazy):
            assert isinstance(frame, dd.DataFrame)


def test_dask_arrays_and_empty_partitions(df):
    df = df.dropna()
    Y, X = df.filter(like="Y").to_numpy(), df.filter(like="X").to_numpy()
    lazy = da.from_array(Y, 70), da.from_array(X, (50, 3))
    res, plain = (penrrr.PenalizedRRR(*a).fit(rank=2, select="bic") for a in (lazy, (Y, X)))
    assert_same(res, plain)
    assert_allclose(res.predict(lazy[1]).compute(), plain.fittedvalues, atol=1e-8)
    assert_allclose(res.resid.compute(), plain.resid, atol=1e-8)
    frames = (each[each["site"] != "c"] for each in (dd.from_pandas(df, npartitions=6), df))
    assert_same(*(penrrr.fit(PLAIN + " + site", each, rank=2, cv="fold") for each in frames))


def test_a_dask_fit_is_saved_without_its_rows(df, tmp_path):
    res = penrrr.fit(PLAIN, dd.from_pandas(df, npartitions=3), rank=2, groups="w", cv=2)
    res.save(tmp_path / "fit")
    again = penrrr.load(tmp_path / "fit")
    assert_same(again.at(lam=0.5), res.at(lam=0.5))
    with pytest.raises(penrrr.InputError, match="training rows"):
        again.predict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson"}, "only Gaussian responses"),
        ({"missing": "observed"}, "only Gaussian responses"),
        ({"cv": KFold()}, "number of folds or the name of a column"),
        ({"cv": "folds"}, "Did you mean 'fold'"),
        ({"weights": np.ones(300)}, "as column names"),
        ({"missing": "raise"}, "missing in 'X1'"),
        ({"groups": "site"}, "maximum is 3, the number of groups"),
        ({"groups": "site", "cv": "fold"}, "one of the two"),
    ],
)
def test_what_dask_cannot_do(df, options, message):
    with pytest.raises(penrrr.InputError, match=message):
        penrrr.fit(PLAIN, dd.from_pandas(df, npartitions=3), rank=2, **options)


def test_many_dropped_rows_warn(df):
    df.loc[:49, "X1"] = np.nan
    with pytest.warns(penrrr.DataWarning, match="51 of 300 rows were dropped"):
        penrrr.fit(PLAIN, dd.from_pandas(df, npartitions=6), rank=2)


def test_resampling_needs_the_rows_in_memory(df):
    res = penrrr.fit(PLAIN, dd.from_pandas(df, npartitions=3), rank=2)
    for method in res.bootstrap, res.split_test, res.permutation_test:
        with pytest.raises(penrrr.InputError, match="needs the rows in memory"):
            method()


def test_a_cluster_reads_parquet(df, client, tmp_path):
    dd.from_pandas(df, npartitions=5).to_parquet(tmp_path)
    formula, options = PLAIN + " + site + center(time)", {"rank": 3, "cv": "fold"}
    plain = penrrr.fit(formula, df, **options)
    with client.as_current():
        res = penrrr.fit(formula, dd.read_parquet(tmp_path), **options)
        assert_allclose(res.fittedvalues.compute(), plain.fittedvalues, atol=1e-8)
    assert_same(res, plain)


def test_the_bootstrap_runs_on_a_cluster(df, client):
    res = penrrr.fit(PLAIN, df, rank=2)
    before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    with joblib.parallel_config(backend="dask", client=client):
        there = res.bootstrap(4)
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > before
    pd.testing.assert_frame_equal(there.table, res.bootstrap(4, n_jobs=1).table)


def test_a_worker_dies_during_the_pass(df, client, tmp_path):
    mark, parent = tmp_path / "died", os.getpid()

    def read(part):
        if 150 in part.index and os.getpid() != parent and not mark.exists():
            mark.touch()
            os._exit(1)
        return part

    lazy = dd.from_pandas(df, npartitions=10)
    with client.as_current():
        res = penrrr.fit(PLAIN, lazy.map_partitions(read, meta=lazy._meta), rank=2, cv="fold")  # noqa: SLF001
    assert mark.exists()
    assert_same(res, penrrr.fit(PLAIN, df, rank=2, cv="fold"))
    client.wait_for_workers(2, timeout=20)


def sparse_problem(n, p, density):
    rng = np.random.default_rng(0)
    count = int(n * p * density)
    cells = rng.integers(n, size=count), rng.integers(p, size=count)
    X = sparse.csr_array((rng.uniform(1, 2, count), cells), (n, p))
    return X[:, :3] @ rng.normal(3, 1, (3, 3)) + 0.1 * rng.normal(size=(n, 3)), X


@pytest.mark.parametrize("shape", [(200, 20), (80, 900)])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_sparse_equals_dense(shape, family):
    Y, X = sparse_problem(*shape, 0.2)
    Y = np.floor(np.abs(Y)) if family == "poisson" else Y
    columns = {
        f"X{j + 1}": pd.arrays.SparseArray(x, fill_value=0.0) for j, x in enumerate(X.toarray().T)
    }
    options = {"family": family, "weights": 1.0 + np.arange(len(Y)) % 3}
    dense, *others = (
        penrrr.PenalizedRRR(Y, each, **options).fit(rank=2, penalty="lasso", lam=[1, 0.5, 0.3])
        for each in (X.toarray(), X, sparse.coo_matrix(X), pd.DataFrame(columns))
    )
    for res in others:
        assert res.selected == dense.selected != []
        assert_allclose(res.params, dense.params, atol=1e-7)
        assert_allclose(res.cv_curve["cv_error"], dense.cv_curve["cv_error"], rtol=1e-4)
        assert_allclose(res.predict(X), dense.fittedvalues, rtol=1e-6, atol=1e-7)


def test_sparse_stays_sparse():
    Y, X = sparse_problem(4000, 20_000, 0.002)
    penrrr.PenalizedRRR(Y, X[:, :5]).fit(rank=1)  # so that loading the kernels is not counted
    tracemalloc.start()
    res = penrrr.PenalizedRRR(Y, X).fit(rank=1, lam=[0.2, 0.1])
    res.predict(X), res.resid
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert res.selected == ["X1", "X2", "X3"]
    assert peak < 0.15 * 8 * 4000 * 20_000
