"""Labels and dtypes come back as they went in, whatever held them."""

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_index_equal
from scipy import sparse

import penrrr
from penrrr import InputError, PenalizedRRR
from penrrr.model import partitions

FIXED = {"rank": 2, "penalty": "lasso", "lam": 0.1}


@pytest.fixture
def YX(df):
    df = df.set_axis([f"cell{i}" for i in df.index])
    return df.filter(like="Y"), df.filter(like="X")


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([400, 410, 420, 430], name="nm"),
        pd.RangeIndex(4),
        pd.MultiIndex.from_product([["liver", "lung"], [1, 2]], names=["organ", "day"]),
        pd.date_range("2020", periods=4),
        pd.Index([0.5, "b", (1, 2), 7], tupleize_cols=False),
    ],
)
def test_labels_of_columns(YX, labels, tmp_path):
    Y, X = YX[0].set_axis(labels, axis=1), YX[1].iloc[:, :4].set_axis(labels[::-1], axis=1)
    res = PenalizedRRR(Y, X).fit(**FIXED)
    res.save(tmp_path / "fit")
    for each in res, penrrr.load(tmp_path / "fit"):
        assert_frame_equal(Y - each.predict(X), each.resid)
        for found in each.coef.columns, each.A.index, each.rsquared.index:
            assert_index_equal(found, labels)
        assert_index_equal(each.coef.index, X.columns)
        assert each.selected == X.columns.tolist()[:3]
        assert len(each.loadings) == 8 and len(each.tidy()) == 3 and len(each.params) == 5
        assert str(each.selected[0]) in str(each.summary())
    both = pd.concat([Y.set_axis(labels.to_flat_index(), axis=1), YX[1]], axis=1)
    assert list(penrrr.fit(". ~ X1 + ... + X10", both, **FIXED).resid) == list(labels)


def as_array(frame):
    return xr.DataArray(frame, dims=["cell", frame.columns[0][0]])


@pytest.mark.parametrize(
    "hold",
    [
        as_array,
        lambda frame: as_array(frame).chunk(30),
        xr.Dataset.from_dataframe,
        anndata.AnnData,
        lambda frame: anndata.AnnData(sparse.csr_matrix(frame), frame[[]], frame.T[[]]),
    ],
)
def test_xarray_and_anndata(YX, hold):
    Y, X = YX
    res, plain = PenalizedRRR(hold(Y[::-1]), hold(X)).fit(**FIXED), PenalizedRRR(Y, X).fit(**FIXED)
    loose = {"check_names": False, "atol": 1e-7}
    assert_frame_equal(res.coef, plain.coef, **loose)
    assert_frame_equal(res.predict(hold(X.iloc[:5, ::-1])), plain.fittedvalues[:5], **loose)
    whole = hold(Y.join(X))
    res = penrrr.fit("Y1 + ... + Y4 ~ .", whole, **FIXED)
    assert_frame_equal(res.predict(whole), plain.fittedvalues, **loose)


@pytest.mark.filterwarnings("ignore:Transforming to str index")
def test_rows_without_labels_or_with_labels_turned_into_text(df):
    df.index += 500
    Y, X = df.filter(like="Y"), df.filter(like="X")
    plain = PenalizedRRR(Y, X, weights=X.X1**2).fit(**FIXED)
    weights = xr.DataArray(X.X1.to_numpy() ** 2, name="w")
    for each in xr.DataArray(X.to_numpy()), as_array(X).drop_vars("cell"), anndata.AnnData(X):
        assert_frame_equal(
            PenalizedRRR(Y, each, weights=weights).fit(**FIXED).coef, plain.coef, check_names=False
        )


def test_what_describes_the_rows_can_be_named(YX):
    Y, X = YX
    site = np.resize(["a", "b"], 100)
    plain = penrrr.fit("Y1 + ... + Y4 ~ .", Y.join(X).assign(site=site), covariates="site", **FIXED)
    dataset = xr.Dataset({"Y": as_array(Y).rename(Y="y"), "X": as_array(X).rename(X="x").T})
    annotated = anndata.AnnData(sparse.csr_matrix(X), Y.assign(site=site), X.T[[]])
    for data in dataset.assign_coords(site=("cell", site)), annotated:
        res = penrrr.fit("Y1 + ... + Y4 ~ .", data, covariates="site", **FIXED)
        assert_allclose(res.predict(data), plain.fittedvalues, atol=1e-7)


def test_other_things_with_a_dask_graph(df):
    for data in dask.delayed(df), da.ones((3, 3)):
        with pytest.raises(InputError, match="data must be a DataFrame"):
            penrrr.fit("Y1 ~ X1", data)


@pytest.mark.parametrize("left", ["H", "np.abs(H)", "H[['Y1', 'Y2']] + Y3 + Y4"])
def test_a_frame_in_scope_as_responses(df, left):
    H = df.filter(like="Y").abs()[::-1]
    df[["Y3", "Y4"]] = H[["Y3", "Y4"]]
    plain = PenalizedRRR(H, df.filter(like="X")).fit(**FIXED)
    for right in ".", "X1 + ... + X10":
        assert_frame_equal(penrrr.fit(f"{left} ~ {right}", df, **FIXED).params, plain.params)
    with pytest.raises(InputError, match="has no row labelled 0"):
        penrrr.fit(f"{left} ~ X1", df, eval_env={"H": H[:-1]})


@pytest.fixture
def from_csv(df, tmp_path):
    """Each partition's index starts again at 0."""
    df.loc[3, "X1"] = np.nan
    df.assign(kind=1 + (df.Y1 > 0)).to_csv(tmp_path / "rows.csv", index=False)
    return dd.read_csv(tmp_path / "rows.csv", blocksize=8000)


def test_dask_predictions_land_on_their_rows(df, from_csv):
    res = penrrr.fit("Y1 + Y2 ~ X1 + X2", from_csv, **FIXED)
    found = from_csv.assign(
        new=res.predict(from_csv)["Y1"],
        old=res.fittedvalues["Y1"],
        z=res.transform(from_csv)["RR1"],
    ).compute()
    assert from_csv.npartitions > 2
    assert_allclose(found[["new", "old"]], res.predict(df)[["Y1", "Y1"]])
    assert_allclose(found["z"], res.transform(df)["RR1"])


ORDERED = pd.CategoricalDtype(["low", "never", "high"], ordered=True)


@pytest.mark.parametrize(
    ("labels", "dtype", "family"),
    [
        *(([1, 2], dtype, "multinomial") for dtype in ("int64", "int8", "float64", "Int64")),
        *((["low", "high"], ORDERED, family) for family in ("multinomial", "binomial")),
        *(([0, 1], dtype, "binomial") for dtype in ("bool", "int64", "boolean")),
        (["no", "yes"], "string", "binomial"),
    ],
)
def test_classes_have_the_responses_dtype(df, labels, dtype, family, tmp_path):
    df["kind"] = pd.Series(np.array(labels)[1 * (df.Y1 > 0)]).astype(dtype)
    res = penrrr.fit("kind ~ X1 + X2 + X3", df, family=family, **FIXED | {"rank": 1})
    res.save(tmp_path / "fit", remove_data=True)
    lazy = res.predict(dd.from_pandas(df, 3), which="class")
    for found in (
        res.predict(which="class"),
        penrrr.load(tmp_path / "fit").predict(df, which="class"),
        lazy.compute(),
    ):
        found = found.squeeze()
        assert found.dtype == df.kind.dtype and (found == df.kind).mean() > 0.9
    assert pd.DataFrame(lazy._meta).dtypes["kind"] == df.kind.dtype  # noqa: SLF001
    gap = res.predict(df.assign(X1=df.X1.where(df.index > 0)), which="class").squeeze()
    assert gap.isna().tolist() == [True] + [False] * 99 and (gap[1:] == found[1:]).all()


@pytest.mark.parametrize("count", [5, 10, 1500])
def test_every_fold_gets_a_group_on_dask(df, count, monkeypatch):
    frame = pd.concat([df] * 15, ignore_index=True).assign(g=np.arange(1500) % count)
    sizes = []
    stack = partitions.Moments.stack
    monkeypatch.setattr(
        partitions.Moments, "stack", lambda m: sizes.extend(e.n for e in m) or stack(m)
    )
    for data in frame, frame.astype({"g": str}):
        penrrr.fit(
            "Y1 + Y2 ~ X1 + X2", dd.from_pandas(data, 4), groups="g", rank=1, cv=5, penalty="lasso"
        )
    assert_allclose(sizes, [300] * 10, rtol=0.2 * (count > 1000))
