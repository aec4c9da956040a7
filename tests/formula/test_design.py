import datetime
import json
import pickle

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from penrrr.errors import InputError
from penrrr.formula import from_arrays, from_formula
from penrrr.storage import schema
from penrrr.storage.codec import decode_labels, encode_labels
from penrrr.storage.document import decode_sample
from penrrr.storage.fields import FileContext
from penrrr.storage.formulas import decode_design, encode_design
from penrrr.storage.sandbox import Sandbox

RICH = (
    "Y1 ~ C(site, Sum)*center(a) + bs(b, knots=k) + numpy.log(c) + double(standardize(c))"
    " + te(cr(a, df=3), cc(b, df=3), constraints='center')"
)


def double(x):
    return 2 * x


def through_json(state):
    """The state after a trip through JSON, and the arrays that travelled beside it."""
    held = []

    def put(array):
        assert array.dtype.kind in "biuf" and array.dtype.itemsize <= 8
        held.append(array.copy())
        return {"@": len(held) - 1}

    text = json.dumps(state, default=put, allow_nan=False)
    return json.loads(text, object_hook=lambda d: held[d["@"]] if "@" in d else d), held


def read_design(state, env):
    return decode_design(state, FileContext(schema.VERSION), Sandbox(env, trusted=False))


def every(design, new, **options):
    return design.new_rows(new, range(len(design.terms)), **options)


@pytest.fixture
def rich(df):
    env = {"k": [2.0, 3.0], "numpy": np, "double": double}
    sample = from_formula(RICH, df, env=env, covariates="sex", offset="np.log(Y2)")
    env["k"].append(4.0)
    return sample


def test_new_rows_repeat_the_training_rows(df, rich):
    new = df.iloc[[7, 3, 3], :0:-1].assign(extra="x")
    for data in (new, new.to_dict("list"), pl.from_pandas(new), new.astype({"site": "category"})):
        rows = every(rich.design, data)
        assert_allclose(rows.X.values, rich.X.values[[7, 3, 3]], atol=1e-13)
        for name in ("U", "offset"):
            assert_allclose(getattr(rows, name), getattr(rich, name)[[7, 3, 3]], atol=1e-13)
    assert every(rich.design, new).index.equals(new.index)
    for one in (df.iloc[7], df.iloc[7].to_dict(), df.iloc[[7]]):
        assert_allclose(every(rich.design, one).X.values, rich.X.values[[7]], atol=1e-13)
    assert every(rich.design, df[:0]).X.shape == (0, rich.X.shape[1])


@pytest.mark.parametrize("name", ["a", "b", "c", "site"])
def test_a_nan_spoils_only_its_row(df, rich, name):
    df.loc["r2", name] = np.nan
    assert list(np.flatnonzero(np.isnan(every(rich.design, df).X.values).any(1))) == [2]
    assert np.isnan(every(rich.design, df.iloc[2]).X.values).any()


def test_dropped_terms_are_not_read(df):
    design = from_formula("Y1 ~ .", df).design
    assert_array_equal(design.new_rows(df[["c", "a"]], [1, 3]).X.values, df[["a", "c"]])
    assert design.new_rows(df[[]], []).X.shape == (40, 0)
    with pytest.raises(InputError, match="no column 'b'"):
        design.new_rows(df[["c", "a"]], [2])


def test_bad_new_rows(df, rich):
    with pytest.raises(InputError, match=r"level 'z'.*column 'site'"):
        every(rich.design, df.assign(site="z"))
    with pytest.raises(InputError, match="outside the range of the spline's knots"):
        every(rich.design, df.assign(b=9.0))
    with pytest.raises(InputError, match=r"'a' must hold numbers.*'1,5'"):
        every(from_formula("Y1 ~ a", df).design, df.assign(a="1,5"))


def test_array_models(df):
    X, U = df[["a", "b"]].to_numpy(), df.c.to_numpy()
    design = from_arrays(df.Y1.to_numpy(), X, covariates=U, offset=U).design
    assert list(design.covariate_columns) == ["Intercept", "U1"]
    for new, covariates in [(X, U), (df[["a", "b"]], df.c[::-1]), (X, df[["c"]])]:
        rows = design.new_rows(new, [1], offset=U, covariates=covariates)
        assert_array_equal(
            np.c_[rows.X.values, rows.U, rows.offset], np.c_[df.b, np.ones(40), U, U]
        )
    assert_array_equal(every(design, X[0], covariates=U[:1], linear=False).X.values, X[:1])
    for new, options, message in [
        (X, {"covariates": U}, "as offset="),
        (X, {"offset": U}, "as covariates="),
        (X[:, :1], {}, "1 columns; the model needs 2"),
    ]:
        with pytest.raises(InputError, match=message):
            every(design, new, **options)


def test_design_survives_json_and_pickle(df, rich):
    state, held = through_json(encode_design(rich.design))
    assert all(len(df) not in array.shape for array in held)
    loaded = read_design(state, {"double": double})
    for design in (loaded, pickle.loads(pickle.dumps(rich.design))):
        assert design.columns.equals(rich.design.columns)
        rows = every(design, df)
        assert_array_equal(
            np.c_[rows.X.values, rows.U, rows.offset], np.c_[rich.X.values, rich.U, rich.offset]
        )
    with pytest.raises(InputError, match="function 'double', which is not defined"):
        read_design(state, {})


def test_what_cannot_be_saved(df):
    class Own(patsy.state.Center):
        pass

    env = {"own": patsy.stateful_transform(Own), "day": datetime.timezone.utc}
    for term, message in [("own(a)", "not patsy's own"), ("I(a * (day != 1))", "variable 'day'")]:
        with pytest.raises(InputError, match=message):
            encode_design(from_formula(f"Y1 ~ {term}", df, env=env).design)


def test_vectors_from_the_scope_are_not_stored(df):
    design = from_formula("Y1 ~ I(a * z)", df, env={"z": df.b.to_numpy()}).design
    assert through_json(encode_design(design))[1] == []
    assert every(design, {"a": 2, "z": 3}).X.values == 6


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_sample_survives_json(df, kind):
    df.loc["r1", "Y1"] = np.nan
    sample = from_arrays(df.Y1, kind(df[["a", "b"]].to_numpy()), groups=df.site, weights=df.c)
    state, _ = through_json(schema.SAMPLE.encode(sample))
    back = decode_sample(state, FileContext(schema.VERSION, {"p": 2}), sample.design)
    assert back.index.equals(sample.index) and abs(back.X.values - sample.X.values).sum() == 0
    assert_array_equal(back.align(df.c[::-1], "cv"), sample.weights)
    assert_array_equal(back.align("X2", "color"), df.b.drop("r1"))


def test_pickle_carries_x_once():
    frame = pd.DataFrame(np.ones((2000, 50))).add_prefix("x").assign(fold=7)
    sample = from_formula("x0 ~ .", frame, reserved=["fold"])
    data = pickle.dumps(sample)
    assert len(data) < 1.2 * sample.X.values.nbytes
    assert set(pickle.loads(data).align("fold", "cv")) == {7}


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 9, 3, name="k"),
        pd.Index([3, 1], name=7),
        pd.Index([1.5, np.nan]),
        pd.Index([1, None], dtype="Int64"),
        pd.Index(["a", None]),
        pd.Index([1, "a", (2, 3), datetime.date(2020, 1, 1), pd.Timestamp("2020"), np.inf]),
        pd.date_range("2020-10-24", periods=3, tz="Europe/Berlin", name="day"),
        pd.DatetimeIndex(["2020-01-01 00:00+02:00", None]),
        pd.to_timedelta([1, 2], unit="h"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.CategoricalIndex(["b", None], ["z", "b"], ordered=True),
        pd.interval_range(0, 3),
        pd.MultiIndex.from_product(
            [["a", "b"], pd.date_range("2020", periods=2)], names=["u", None]
        ),
    ],
)
def test_labels_survive_json(index):
    back = decode_labels(through_json(encode_labels(index))[0])
    pd.testing.assert_index_equal(back, index, exact=True)


@pytest.mark.parametrize("shape", [(3000, 40), (60, 18_000)])
@pytest.mark.parametrize("order", "CF")
def test_large_blocks_beside_a_factor(shape, order):
    values = np.asarray(np.random.default_rng(0).random(shape), order=order)
    values[7, 5] = np.nan
    frame = pd.DataFrame(values, copy=False).add_prefix("v")
    frame["site"] = np.resize(["a", "b"], len(frame))
    X = from_formula("v0 ~ .", frame).X.values
    expected = np.column_stack([values[:, 1:], frame["site"] == "b"])
    assert np.array_equal(X, np.delete(expected, 7, axis=0))
