import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from penrrr.errors import DataWarning, InputError
from penrrr.formula import from_arrays, from_formula
from penrrr.tables import table


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


def assert_same(one, other):
    assert list(one.design.columns) == list(other.design.columns)
    assert_array_equal(one.X.values, other.X.values)
    for name in "YU":
        assert_array_equal(getattr(one, name), getattr(other, name))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *(("k", d) for d in ("Int64", "Float64", "float32", "int8", "int64[pyarrow]", "object")),
        *(("site", d) for d in ("str", "string", "category", "string[pyarrow]", "object")),
        *(("flag", d) for d in ("boolean", "bool[pyarrow]", "object")),
    ],
)
def test_dtypes(df, name, dtype):
    df = df.assign(k=np.arange(40) % 3 * 60, flag=df.a > 3)
    formula = "Y1 ~ k + I(k**2) + C(k) + site + flag + I(~flag):a"
    typed = df.astype({name: dtype})
    assert_same(from_formula(formula, typed), from_formula(formula, df))
    if dtype not in ("int8", "float32"):
        typed.loc["r5", name] = pd.NA if dtype != "str" else "p"
        before, rest = typed.copy(), df.drop("r5")
        if dtype != "str":
            assert_same(from_formula(formula, typed), from_formula(formula, rest))
        pd.testing.assert_frame_equal(typed, before)


def test_other_containers(df):
    columns = {name: df[name].tolist() for name in df}
    for data in (columns, pl.DataFrame(columns), df.to_records(index=False)):
        assert_same(from_formula("Y1 ~ .", data), from_formula("Y1 ~ .", df))
    with refused("data must be a DataFrame"):
        from_formula("Y1 ~ .", df.to_numpy())


@pytest.mark.parametrize("formula", ["Y1 ~ .", "t ~ a", "Y1 ~ np.log(t)", "Y1 ~ center(t)"])
@pytest.mark.parametrize(
    ("values", "offender"),
    [(["1,5", "2,5"] * 20, ",5'"), ([" 2.0"] * 40, "' 2.0'"), ([1.5] * 39 + ["n/a"], "'n/a'")],
)
def test_numbers_held_as_text(df, formula, values, offender):
    with pytest.raises(InputError, match=f"'t' holds numbers as text.*{offender}"):
        from_formula(formula, df.assign(t=values))


def test_numbers_as_text_can_be_declared_categories(df):
    df["t"] = ["1", "2"] * 20
    assert list(from_formula("Y1 ~ C(t)", df).design.columns) == ["C(t)[T.2]"]
    assert list(from_formula("Y1 ~ t", df.astype({"t": "category"})).design.columns) == ["t[T.2]"]


DAYS = pd.date_range("2020-01-01", periods=4).repeat(10)


@pytest.mark.parametrize(
    "values", [[f"s{k}" for k in range(40)], DAYS, DAYS.date, DAYS.astype(str), DAYS.to_period("D")]
)
def test_dot_refuses_ids_and_dates(df, values):
    df["name"] = values
    with refused("Write `- name`"):
        from_formula("Y1 ~ .", df)
    with refused("Write `- name`"):
        from_arrays(df.Y1, df[["a", "name"]])
    assert from_formula("Y1 ~ C(name)", df).X.shape[1] == df.name.nunique() - 1


def test_rising_integers_warn_unless_named(df):
    df["year"] = range(1980, 2020)
    with pytest.warns(DataWarning, match="'year' looks like an id"):
        from_formula("Y1 ~ .", df)
    assert "year" in from_formula("Y1 ~ . + year", df).design.terms


@pytest.mark.parametrize("nothing", [np.nan, None, pd.NA])
def test_all_missing_column(df, nothing):
    with refused("'void' is missing in every row"):
        from_formula("Y1 ~ . + void", df.assign(void=nothing))


@pytest.mark.parametrize("formula", ["a ~ b", "Y1 ~ .", "Y1 ~ center(a)", "Y1 ~ np.log(a)"])
def test_inf_names_the_row(df, formula):
    df.loc["r7", "a"] = np.inf
    with refused("infinite (inf) in row 'r7'"):
        from_formula(formula, df)


def test_levels_are_those_of_the_kept_rows(df):
    df["site"] = pd.Categorical(df.site, ["z", "s", "r", "q", "p"])
    sample = from_formula("Y1 ~ site + sex", df, weights=(df.site != "q") & (df.sex == "f"))
    assert list(sample.design.columns) == ["site[T.r]", "site[T.p]", "sex[f]"]
    assert sample.n_dropped == 0


def test_one_mask_for_all(df):
    df.loc["r1", "Y1"] = df.loc["r2", "a"] = df.loc["r3", "c"] = df.loc["r4", "site"] = np.nan
    weights = np.arange(40.0)
    sample = from_formula("Y1 ~ center(a) + site", df, weights=weights, groups=np.arange(40) // 2)
    kept = df.drop(["r0", "r1", "r2", "r4"])
    rows = np.r_[3, 5:40]
    assert sample.index.equals(kept.index) and sample.n_dropped == 3
    assert_allclose(sample.X.values[:, 0], kept.a - kept.a.mean())
    assert_array_equal(sample.weights, rows)
    assert_array_equal(sample.groups, rows // 2 - 1)
    for labels in (np.arange(40), rows, pd.Series(range(40), df.index)[::-1]):
        assert_array_equal(sample.align(labels, "cv"), rows)
    assert_array_equal(sample.align("sex", "cv"), kept.sex)
    with refused("cv needs one value for each of the 40 rows"):
        sample.align([1, 2], "cv")
    with refused("first in row 'r1'"):
        from_formula("Y1 ~ a", df, missing="raise")


@pytest.mark.parametrize("term", ["standardize(a)", "bs(a, df=4)", "I(a > 2)", "center(log(b))"])
def test_one_nan_drops_one_row(df, term):
    df.loc["r9", ["a", "b"]] = np.nan, -1
    assert_same(from_formula(f"Y1 ~ {term}", df), from_formula(f"Y1 ~ {term}", df.drop("r9")))
    assert from_formula("Y1 ~ a.fillna(0)", df).X.values[9, 0] == 0


def test_many_dropped_rows_warn(df):
    df.iloc[:5, 2] = np.nan
    with pytest.warns(DataWarning, match=r"5 of 40 rows were dropped.*'a' \(5\)"):
        from_formula("Y1 ~ .", df)
    df.iloc[5:, 3] = np.nan
    with refused("No rows are left"):
        from_formula("Y1 ~ .", df)
    with refused("no rows"):
        from_formula("Y1 ~ .", df[:0])


def test_observed_keeps_partial_responses(df):
    df.loc["r1", "Y1"] = df.loc["r2", "Y1"] = df.loc["r2", "Y2"] = df.loc["r3", "Y2"] = np.nan
    sample = from_formula("Y1 + log(Y2) ~ a", df, missing="observed")
    assert_allclose(sample.Y, np.c_[df.Y1, np.log(df.Y2)][df.index != "r2"])
    with refused("Did you mean 'observed'"):
        from_formula("Y1 ~ a", df, missing="observe")


@pytest.mark.filterwarnings("ignore::penrrr.errors.DataWarning")
@given(arrays(bool, (9, 4), elements=st.sampled_from([False] * 5 + [True])), st.sampled_from("CF"))
def test_dropping_rows_in_place(holes, order):
    holes[0] = False
    X = np.array(np.where(holes, np.nan, np.arange(36).reshape(9, 4)), order=order)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "CHUNK", 10)
        sample = from_arrays(np.arange(9), X)
    assert_array_equal(sample.X.values, X[~holes.any(1)])
    assert sample.X.values.flags[order] and not np.shares_memory(sample.X.values, X)


def test_rows_are_matched_by_label(df):
    sample = from_arrays(df[["Y1"]][::-1], df[["a", "site"]], weights=df.b.sort_values())
    assert_same(sample, from_formula("Y1 ~ a + site", df))
    assert_array_equal(sample.weights, df.b)
    with refused("weights has no row labelled 'r0'"):
        from_formula("Y1 ~ a", df, weights=df.b.reset_index(drop=True))
    with refused("labels repeat"):
        from_arrays(df.set_index("sex").Y1[::-1], df.set_index("sex").a)
    with refused("Y has 39 rows, but X has 40"):
        from_arrays(df.Y1[1:], df.a)
    with refused("weights cannot be negative, but row 'r0'"):
        from_formula("Y1 ~ a", df, weights=-df.b)


def test_offsets(df):
    expected = df[["b", "c"]].to_numpy()
    named = df[["c", "b"]].set_axis(["Y2", "Y1"], axis=1)[::-1]
    for offset in (["b", "c"], expected, named):
        assert_array_equal(from_formula("Y1 + Y2 ~ a", df, offset=offset).offset, expected)
    with refused("offset has 2 columns"):
        from_formula("Y1 ~ a", df, offset=expected)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("count", -1, "negative value -1"),
        ("count", 0.5, "fractional value 0.5"),
        ("binary", 2, "between 0 and 1"),
        ("positive", 0, "positive values"),
        ("nonnegative", -0.5, "not negative"),
    ],
)
def test_response_ranges(df, kind, value, message):
    df["Y2"] = [1.0] * 39 + [value]
    with pytest.raises(InputError, match=f"response 'Y2' .*{message}"):
        from_formula("Y1 + Y2 ~ a", df, supports={"Y1": "real", "Y2": kind})


def test_categorical_responses(df):
    df["flag"] = df.b > 3
    sample = from_formula("sex + flag + I(c > 2) ~ a", df, supports="binary")
    assert_array_equal(sample.Y, np.c_[df.sex == "m", df.flag, df.c > 2])
    assert sample.design.levels["sex"] == ("f", "m")
    assert sample.design.levels["flag"] == (False, True)
    for y in (df.site, df.site.map(ord), df.site.map(ord).astype(str), df.site.astype("category")):
        sample = from_arrays(y, df.a, supports="classes")
        assert_array_equal(sample.Y, pd.get_dummies(y))
        assert list(sample.design.responses) == sorted(set(y))
        assert sample.design.response_name == "site"
    for formula, supports, message in [
        ("site ~ a", "binary", "needs two levels, but has 4"),
        ("site ~ a", "real", "multinomial family"),
        ("site + sex ~ a", "classes", "one response"),
        ("Y1 + Y2 ~ a", {"Y1": "real"}, "no entry for the response 'Y2'"),
        ("Y1 ~ a", {"y1": "real"}, "Did you mean 'Y1'"),
    ]:
        with refused(message):
            from_formula(formula, df, supports=supports)


def test_sparse_stays_sparse():
    dense = sparse.random(30, 5, 0.4, random_state=0).toarray()
    dense[3, 1] = np.nan
    frame = pd.DataFrame(dense, columns=list("abcde")).astype(pd.SparseDtype(float, 0))
    y, kept = np.arange(30.0), np.delete(dense, 3, 0)
    for X in (sparse.csr_matrix(dense), sparse.coo_array(dense), frame):
        sample = from_arrays(y, X)
        assert isinstance(sample.X.values, sparse.csc_array)
        assert_array_equal(sample.X.values.toarray(), kept)
        assert_array_equal(sample.design.new_rows(X, [1, 4]).X.values.toarray(), dense[:, [1, 4]])
    sample = from_formula("y ~ a + a:b + np.exp(c)", frame.assign(y=y))
    a, b, c = kept.T[:3]
    assert_allclose(sample.X.values.toarray(), np.c_[a, a * b, np.exp(c)])


@pytest.mark.parametrize("shape", [(100, 40_000), (40_000, 100)])
@pytest.mark.parametrize("layout", ["array", "frame", "blocks"])
def test_one_copy_of_the_data(shape, layout):
    data = np.ones(shape)
    data[5, 5] = np.nan
    frame = pd.DataFrame(data).add_prefix("x")
    frame = pd.concat([frame.iloc[:, :9], frame.iloc[:, 9:] * 1], axis=1)
    frame = frame if layout == "blocks" else frame.copy()
    tracemalloc.start()
    sample = from_arrays(data[:, 0], data) if layout == "array" else from_formula("x0 ~ .", frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample.n_dropped == 1 and peak < 1.85 * data.nbytes


def test_a_binary_category_may_have_a_level_never_seen(df):
    df["seen"] = pd.Categorical(["no"] * 40, ["no", "yes"])
    sample = from_formula("seen ~ a", df, supports="binary")
    assert sample.design.levels == {"seen": ("no", "yes")} and not sample.Y.any()


def test_a_response_left_in_x(df):
    with refused("'Y1' is a response, and also a column of X"):
        from_arrays(df.Y1, df)
    assert from_arrays(df.Y1.rename(0), df.a.rename(0)).design.terms == [0]


def test_series_from_the_scope_are_matched_by_label(df):
    env = {"z": df.b, "score": pd.Series({"f": 1.0, "m": 5.0})}
    part = df[:5:-1]
    sample = from_formula("Y1 ~ I(a * z) + sex.map(score)", part, env=env)
    assert_array_equal(sample.X.values, np.c_[part.a * part.b, np.where(part.sex == "f", 1, 5)])
    with refused("z has no row labelled 'r0'"):
        from_formula("Y1 ~ I(a * z)", df, env={"z": part.b})


@pytest.mark.parametrize("chunk", [10, 2**20])
@pytest.mark.parametrize("shape", [(6, 12), (30, 12)])
@pytest.mark.parametrize("layout", ["C", "F", "columns", "float32"])
@pytest.mark.parametrize("right", [".", ". - x5", "x9 + x10"])
def test_every_layout_gives_a_private_copy(monkeypatch, chunk, shape, layout, right):
    monkeypatch.setattr(table, "CHUNK", chunk)
    data = np.arange(np.prod(shape), dtype="f4" if layout == "float32" else "f8").reshape(shape)
    data = np.asfortranarray(data) if layout == "F" else data
    names = [f"x{j}" for j in range(12)]
    held = dict(zip(names, data.T)) if layout == "columns" else data
    frame = pd.DataFrame(held, columns=names, copy=False)
    sample = from_formula(f"x0 ~ {right}", frame)
    assert_array_equal(sample.X.values, frame[sample.design.terms])
    assert (
        sample.X.values.flags.forc
        and sample.X.values.flags.writeable
        and sample.X.values.dtype == float
    )
    assert not np.shares_memory(sample.X.values, data) and not np.shares_memory(sample.Y, data)
