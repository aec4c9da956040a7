"""Other libraries' containers are read as they are, and left as they were."""

import datetime

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.feature_selection import RFECV

import penrrr
from penrrr import InputError, PenalizedRRR
from penrrr.sklearn import PenalizedRRRegressor

FIXED = {"rank": 2, "penalty": "lasso", "lam": 0.1}


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("rows", [None, slice(10, 80)])
def test_a_backed_anndata_stays_open_and_only_its_x_is_read(df, hold, rows, tmp_path, monkeypatch):
    cells = pd.Index([f"cell{i}" for i in df.index], dtype=object)
    genes = pd.DataFrame(index=pd.Index(df.columns[4:], dtype=object))
    Y, X = df.filter(like="Y").set_axis(cells), df.filter(like="X").to_numpy()
    anndata.AnnData(hold(X), Y, genes, layers={"raw": 2 * X}).write_h5ad(tmp_path / "cells.h5ad")
    whole = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    data = whole if rows is None else whole[rows]
    monkeypatch.setattr(anndata.AnnData, "to_memory", lambda *_: pytest.fail("all was read"))
    plain = penrrr.fit("Y1 + ... + Y4 ~ .", df[rows or slice(None)], **FIXED)
    for res in (
        penrrr.fit("Y1 + ... + Y4 ~ .", data, **FIXED),
        PenalizedRRR(data.obs, data).fit(**FIXED),
    ):
        assert_allclose(res.predict(data), plain.fittedvalues, atol=1e-7)
    assert whole.isbacked and whole.file.is_open
    whole.file.close()


def test_a_backed_anndata_without_x(df, tmp_path):
    obs = df.set_axis(pd.Index([f"cell{i}" for i in df.index], dtype=object))
    anndata.AnnData(obs=obs, var=obs[[]]).write_h5ad(tmp_path / "cells.h5ad")
    data = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    with pytest.raises(InputError, match="has no X"):
        penrrr.fit("Y1 ~ X1", data)
    data.file.close()


@pytest.fixture
def no_pyarrow(monkeypatch):
    """polars reaches pyarrow only through these."""

    def absent(*_, **__):
        raise ModuleNotFoundError("No module named 'pyarrow'")

    for kind in pl.DataFrame, pl.Series:
        monkeypatch.setattr(kind, "to_pandas", absent)
        monkeypatch.setattr(kind, "to_arrow", absent)


def test_polars_needs_no_pyarrow(df, no_pyarrow):
    sites = ["west", "north", None, *["south", "west", "north"] * 32, "west"]
    flags = [None, *(df.X4 > 0).tolist()[1:]]
    counts = [*range(7), None, *(k % 5 for k in range(92))]
    noon = datetime.datetime(2020, 1, 1, 12)
    columns = {name: df[name].to_numpy() for name in ("Y1", "Y2", "X1")}
    polars = pl.DataFrame(columns | {"flag": flags, "count": counts, "text": sites}).with_columns(
        seen=pl.Series(sites[::-1], dtype=pl.Categorical),
        level=pl.Series(sites[1:] + sites[:1], dtype=pl.Enum(["south", "east", "west", "north"])),
        when=pl.Series([noon] * 100).dt.replace_time_zone("Europe/Paris"),
        nested=pl.Series([{"a": 1}] * 100),
    )
    pandas = pd.DataFrame(columns | {"flag": flags, "count": counts, "text": sites}).assign(
        seen=pd.Categorical(sites[::-1], ["west", "north", "south"]),
        level=pd.Categorical(sites[1:] + sites[:1], ["south", "east", "west", "north"]),
        when=pd.Timestamp(noon, tz="Europe/Paris"),
    )
    formula = "Y1 + Y2 ~ X1 + flag + count + text + seen + level + I(X1 * when.dt.hour)"
    weights = 1.0 + np.arange(100) % 3
    res = penrrr.fit(formula, polars, weights=pl.Series(weights), **FIXED | {"lam": 1e-3})
    plain = penrrr.fit(formula, pandas, weights=weights, **FIXED | {"lam": 1e-3})
    assert_frame_equal(res.params, plain.params)
    assert_frame_equal(res.predict(polars), plain.predict(pandas))


def test_a_polars_y_keeps_its_names_in_scikit_learn(df, no_pyarrow):
    df = df.rename(columns=str.lower)
    data = pl.DataFrame({name: df[name].to_numpy() for name in df})
    X, Y = data[:, 4:], data[:, :4]
    plain = PenalizedRRR(df.iloc[:, :4], df.iloc[:, 4:]).fit(**FIXED)
    assert_frame_equal(PenalizedRRRegressor(**FIXED).fit(X, Y).results_.coef, plain.coef)
    one = PenalizedRRRegressor(**FIXED).fit(X, Y["y2"])
    assert list(one.results_.coef) == ["y2"] and one.predict(X).shape == (100,)
    kind = pl.Series("kind", np.where(df.y1 > 0, "up", "down").tolist(), pl.Enum(["up", "down"]))
    classes = PenalizedRRRegressor(family="multinomial", **FIXED).fit(X, kind).results_
    assert list(classes.coef) == ["up", "down"]


@pytest.mark.parametrize("rows", [("time",), ("day", "hour")])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_dataset_whose_columns_are_stacked(df, rows, labelled):
    Y, X = df.filter(like="Y")[:30].to_numpy(), df.filter(like="X")[:30].to_numpy()[:, :6]
    shape = (30,) if len(rows) == 1 else (5, 6)
    coordinates = {"lat": [10, 20], "lon": [1, 2, 3], "y": ["Y1", "Y2", "Y3", "Y4"]}
    if labelled:
        coordinates |= {dim: 100 + np.arange(size) for dim, size in zip(rows, shape)}
    variables = {
        "Y": ((*rows, "y"), Y.reshape(*shape, 4)),
        "X": ((*rows, "lat", "lon"), X.reshape(*shape, 2, 3)),
    }
    data = xr.Dataset(variables, coordinates).stack(cell=["lat", "lon"]).transpose("cell", ...)
    res = penrrr.fit("Y1 + ... + Y4 ~ .", data, **FIXED)
    assert res.nobs == 30
    assert_allclose(res.coef, PenalizedRRR(Y, X).fit(**FIXED).coef, atol=1e-9)


@pytest.mark.parametrize("rank", [2, [1, 3], np.arange(2, 9)])
def test_in_scikit_learn_the_rank_is_a_limit(df, rank):
    X, Y = df.iloc[:, 4:9], df.iloc[:, :4]
    model = PenalizedRRRegressor(rank, penalty="lasso", lam=0.05)
    assert list(RFECV(model, cv=2).fit(X, Y).get_feature_names_out())[:3] == ["X1", "X2", "X3"]
    assert model.fit(X[["X1"]], Y).results_.rank == 1 and model.rank is rank


def test_the_limit_allows_for_classes_and_refuses_what_is_no_rank(df):
    X, kind = df.iloc[:, 4:], df.iloc[:, 4:7].idxmax(axis=1)
    model = PenalizedRRRegressor(5, family="multinomial", penalty="lasso", lam=0.05)
    assert model.fit(X, kind).results_.rank == 2
    for rank in 0, 7.5, "3":
        with pytest.raises(InputError, match="rank must be an integer"):
            PenalizedRRRegressor(rank).fit(X, df.Y1)


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize("dtype", [None, object, "string", "category"])
def test_text_classes_keep_their_dtype_in_a_file(df, family, dtype, tmp_path):
    df["kind"] = pd.Series(np.where(df.Y1 > 0, "up", "down"), dtype=dtype)
    res = penrrr.fit("kind ~ X1 + X2", df, family=family, **FIXED | {"rank": 1})
    res.save(tmp_path / "first")
    penrrr.load(tmp_path / "first").save(tmp_path / "second")
    new = df.assign(X1=df.X1.where(df.index > 0))
    for each in res, penrrr.load(tmp_path / "first"), penrrr.load(tmp_path / "second"):
        found = each.predict(new, which="class").squeeze()
        assert found.dtype == df.kind.dtype and found.isna().sum() == 1
