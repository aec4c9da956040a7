"""An expression means what the same column, computed beforehand in pandas, would."""

import pickle
import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import penrrr
from penrrr import InputError
from penrrr.formula import from_formula

pytestmark = pytest.mark.filterwarnings("ignore:.*rows were dropped")


def demean(x):
    x -= x.mean()
    return x


def strict(x):
    return np.asarray_chkfinite(x) ** 3


SCOPE = {"np": np, "pd": pd, "stats": stats, "demean": demean, "strict": strict}
SCOPE |= {"lag": lambda x: x.shift(2), "I": lambda x: x}
LAGS = [
    "X1.shift(1)",
    "X1.shift(-2)",
    "X1.diff()",
    "X1.rolling(3).mean()",
    "X1.rolling(3, center=True).max()",
    "X1.ewm(span=4).mean()",
    "X1.cumsum()",
    "X1.ffill()",
    "X1.groupby(g).shift(1)",
    "X1.groupby(g).rolling(2).mean().droplevel(0)",
    "np.append(np.nan, np.diff(X1))",
    "np.abs(X1.diff() * X3)",
    "X1.interpolate()",
    "lag(X1)",
    "X1.pipe(lag)",
]
NUMBERS = [
    "I(X1 - X1.mean())",
    "I(X1 / X1.max())",
    "I((X1 - np.mean(X1)) / np.std(X1))",
    "I(X1 * X3[X3 > 0].median() / len(X1))",
    "I(X1 - X1.iloc[0])",
    "X1.fillna(X1.mean())",
    "X1.clip(*X1.quantile([0.1, 0.9]))",
    "I(X1 - g.map(X1.groupby(g).mean()))",
    "I(X1 * np.ones(len(X1)))",
]


@pytest.fixture
def holed(df):
    df.loc[[10, 50], "X1"] = df.loc[30, "X2"] = np.nan
    df["w"], df["g"] = 1.0 * (df.index % 17 != 5), np.resize(list("abc"), 100)
    return df.set_axis(df.index[::-1] * 3)


def beforehand(term, frame):
    return frame.assign(z=eval(term, SCOPE | dict(frame.items())))


@pytest.mark.parametrize("term", LAGS + NUMBERS)
def test_as_the_column_computed_beforehand(holed, ols, term, tmp_path):
    res = ols(f"Y1 ~ {term} + X2", holed, weights="w", eval_env=SCOPE)
    plain = ols("Y1 ~ z + X2", beforehand(term, holed), weights="w")
    assert_allclose(res.params, plain.params, atol=1e-10)
    res.save(tmp_path / "fit", remove_data=True)
    new = holed[5:15]
    computed = beforehand(term, new) if term in LAGS else beforehand(term, holed)[5:15]
    for each in res, penrrr.load(tmp_path / "fit", SCOPE):
        pd.testing.assert_frame_equal(each.predict(new), plain.predict(computed))


@pytest.mark.parametrize("outer", ["center({})", "bs({}, df=4)", "I({} > 0)", "C({} > 0)"])
def test_a_lag_is_a_column_to_what_surrounds_it(holed, outer):
    ours = from_formula(f"Y1 ~ {outer.format('X1.diff()')} + X2", holed, weights="w")
    frame = beforehand("X1.diff()", holed)
    plain = from_formula(f"Y1 ~ {outer.format('z')} + X2", frame, weights="w")
    assert holed.index[0] not in ours.index
    assert_allclose(ours.X.values, plain.X.values)


def test_lags_of_transforms_responses_and_dated_rows(df):
    df.index = pd.date_range("2020-01-01", periods=100)
    sample = from_formula("Y1.diff() ~ standardize(X1).shift(1) + X2.rolling('3D').sum()", df)
    X = np.c_[stats.zscore(df.X1)[:-1], df.X2.rolling(3, 1).sum()[1:]]
    assert_allclose(np.c_[sample.Y, sample.X.values], np.c_[np.diff(df.Y1), X])


@pytest.mark.parametrize(
    "term",
    [
        "X1.rank()",
        "X1.rank(method='first')",
        "X1.diff().rank()",
        "pd.qcut(X1, 4, labels=False)",
        "pd.cut(X1, 3, labels=False)",
        "stats.zscore(X1)",
        "demean(X1)",
        "X1.groupby(g).transform('mean')",
        "g.astype('category').cat.codes",
        "pd.factorize(g)[0]",
    ],
)
@pytest.mark.parametrize("order", ["X1", "X2"])
def test_what_depends_on_all_rows_fits_but_does_not_predict(df, ols, term, order, tmp_path):
    df = df.assign(g=np.resize(list("abc"), 100)).sort_values(order)
    before = df.copy()
    res = ols(f"Y1 ~ {term}", df, eval_env=SCOPE)
    assert df.equals(before)
    assert_allclose(res.fittedvalues, ols("Y1 ~ z", beforehand(term, df.copy())).fittedvalues)
    res.save(tmp_path / "fit")
    for each in res, penrrr.load(tmp_path / "fit"):
        with pytest.raises(InputError, match="depends on all the rows"):
            each.predict(df[:3])


def test_code_that_cannot_take_a_missing_value(holed, ols):
    formula = "Y1 ~ strict(X1) + I(X1 > np.median(X1)) + bs(X2, knots=np.percentile(X2, [30, 60]))"
    res = ols(formula, holed, eval_env=SCOPE)
    x = holed.X1
    plain = holed.assign(a=x**3, b=x > x.median())
    scope = {"k": holed.X2.quantile([0.3, 0.6]).tolist()}
    assert_allclose(res.params, ols("Y1 ~ a + b + bs(X2, knots=k)", plain, eval_env=scope).params)
    assert_allclose(res.predict(holed[:3]), res.fittedvalues[:3])


@pytest.mark.parametrize("term", ["np.array([1., 5, 9])[k]", "v[k]", "np.take(v, k)", "s[k]"])
def test_an_integer_column_indexes(df, ols, term):
    df["k"] = pd.array([2, 0, 1, None] + [0, 1, 2] * 32)
    v = np.array([1.0, 5, 9])
    res = ols(f"Y1 ~ {term}", df, eval_env={"v": v, "s": pd.Series(v)})
    plain = ols("Y1 ~ z", df.assign(z=df.k.map({0: 1, 1: 5, 2: 9})))
    assert_allclose(res.params, plain.params)
    assert_allclose(res.predict(df[:3]), plain.fittedvalues[:3])


def test_a_categorys_codes_are_those_of_the_fit(df, ols, tmp_path):
    df["size"] = pd.Categorical(np.resize(["S", "M", "L"], 100), ["S", "M", "L"], ordered=True)
    res = ols("Y1 ~ size.cat.codes", df)
    res.save(tmp_path / "fit")
    for each in pickle.loads(pickle.dumps(res)), penrrr.load(tmp_path / "fit"):
        for new in ["M", "L"], pd.Categorical(["M", "L"]):
            assert_allclose(each.predict({"size": new}), res.fittedvalues[1:3])


def test_numbers_drawn_from_the_scope(df, ols):
    raw = pd.Series(np.arange(500.0))
    res = ols("Y1 ~ I(X1 - raw.mean()) + I(X2 / df.X2.std())", df, eval_env={"raw": raw, "df": df})
    plain = ols("Y1 ~ a + b", df.assign(a=df.X1 - 249.5, b=df.X2 / df.X2.std()))
    assert_allclose(res.params, plain.params)
    assert_allclose(pickle.loads(pickle.dumps(res)).predict(df[:2]), plain.fittedvalues[:2])


@pytest.mark.parametrize("term", ["X1.shift(1)", "X1.cumsum()", "lag(X1)", "X1.rank()"])
def test_other_rows_are_out_of_reach_on_dask(df, ols, term):
    lazy, res = dd.from_pandas(df, 3), ols(f"Y1 ~ {term}", df, eval_env=SCOPE)
    for use in lambda: ols(f"Y1 ~ {term}", lazy, eval_env=SCOPE), lambda: res.predict(lazy):
        with pytest.raises(InputError, match="another Dask partition"):
            use()


ROWWISE = ["X1", "g", "np.exp(X2)", "I(X1 > 0)", "C(k)", "center(X3)", "bs(X2, df=4)", "strict(X3)"]
ROWWISE += ["standardize(np.log(X3 + 1.5))", "g.map({'a': 1, 'b': 4, 'c': 2})", *NUMBERS]
ROWWISE += ["I(X2 > X2.median())", "center(X1 / X1.std())"]


@st.composite
def frames(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    frame = pd.DataFrame(rng.normal(size=(60, 5)), columns=["Y1", "Y2", "X1", "X2", "X3"])
    frame["g"], frame["k"] = rng.choice(list("abc"), 60), rng.integers(3, size=60)
    frame = frame.mask(rng.random(frame.shape) < draw(st.sampled_from([0, 0.03])))
    frame.loc[0, "X1"] = 0.5
    return frame.assign(w=rng.choice([0, 1, 2], 60, p=[0.1, 0.6, 0.3]))


def formulas(factors):
    term = st.lists(st.sampled_from(factors), min_size=1, max_size=2, unique=True).map(":".join)
    return st.lists(term, min_size=1, max_size=3).map(lambda terms: " + ".join(terms))


def ridge(right, data, **options):
    options |= {"weights": "w", "eval_env": SCOPE, "n_jobs": 1}
    return penrrr.fit(f"Y1 + Y2 ~ {right}", data, rank=1, penalty=None, ridge=0.1, **options)


@settings(max_examples=25)
@given(frames(), formulas(ROWWISE), st.lists(st.integers(0, 999), max_size=5))
def test_any_training_rows_predict_their_fitted_values_and_dask_agrees(frame, right, picks):
    res = ridge(right, frame)
    labels = res.fittedvalues.index[[i % res.nobs for i in picks]]
    assert_allclose(res.predict(frame.loc[labels]), res.fittedvalues.loc[labels], atol=1e-9)
    with dask.config.set(scheduler="sync"):
        lazy = ridge(right, dd.from_pandas(frame, 3))
        pd.testing.assert_frame_equal(lazy.params, res.params, atol=1e-7)
        pd.testing.assert_frame_equal(lazy.fittedvalues.compute(), res.fittedvalues, atol=1e-7)


@given(frames(), st.sampled_from(LAGS), formulas(ROWWISE[:8]), st.sampled_from("+:"))
def test_lags_among_other_terms(frame, lag, right, join):
    frame["g"] = frame["g"].fillna("a")
    res, plain = (
        ridge(f"{lag}{join}{right}", frame),
        ridge(f"z{join}{right}", beforehand(lag, frame)),
    )
    pd.testing.assert_frame_equal(res.fittedvalues, plain.fittedvalues)


@pytest.fixture
def timed(df):
    df["g"], df["ts"], df["one"] = np.resize(list("abc"), 100), 1.7e9 + 10 * np.arange(100), 1.0
    slopes = df.g.map({"a": 0.01, "b": -0.02, "c": 0.03})
    return df.assign(Y1=slopes * (df.ts - 1.7e9) + df.X1, near=df.ts - 1.7e9)


@pytest.mark.parametrize(
    ("right", "covariates"),
    [
        ("g/ts", None),
        ("X1", "g/ts"),
        ("g:ts", "g"),
        ("g*ts + X1", None),
        ("C(g, Sum)/ts - 1", None),
        ("g + ts - 1", None),
        ("ts - 1", "g"),
        ("one + ts - 1", None),
        ("X1*ts", None),
        ("g*X1*I(ts + 0)", None),
    ],
)
def test_timestamps_keep_their_slopes(timed, ols, right, covariates, tmp_path):
    res = ols(f"Y1 ~ {right}", timed, covariates=covariates)
    formula = f"Y1 ~ {covariates or 1} + {right}"
    near = smf.ols(formula.replace("ts", "near"), timed).fit()
    assert_allclose(res.fittedvalues["Y1"], near.fittedvalues, atol=1e-6)
    columns = smf.ols(formula, timed).data.orig_exog
    assert_allclose(columns @ res.params["Y1"], near.fittedvalues, atol=1e-4)
    res.save(tmp_path / "fit", remove_data=True)
    again = penrrr.load(tmp_path / "fit")
    assert again.params.equals(res.params)
    assert_allclose(again.predict(timed[:3]), res.fittedvalues[:3])


def test_timestamps_under_a_penalty_and_on_dask(timed, ols):
    options = {"rank": 1, "penalty": "lasso", "lam": 0.1}
    near = penrrr.fit("Y1 ~ g/near + X1 + X2", timed, **options)
    for data in timed, dd.from_pandas(timed, 3):
        res = penrrr.fit("Y1 ~ g/ts + X1 + X2", data, **options)
        assert_allclose(res.predict(timed), near.fittedvalues, atol=1e-7)
    with pytest.raises(InputError, match=r"lost to rounding.*center\(ts\)"):
        ols("Y1 ~ g:ts", timed)


@pytest.mark.parametrize("hold", ["memory", "dask", "a group in each partition"])
@pytest.mark.parametrize(
    ("right", "covariates", "near"),
    [
        ("X1*ts", None, "X1*near"),
        ("a + b + c + ts - 1", None, "g + near"),
        ("b + c + ta + tb + tc", None, "g/near"),
        ("X1", "b + c + ta + tb + tc", "X1 + g/near"),
    ],
)
def test_timestamps_in_tall_data_with_dummies_made_by_hand(ols, hold, right, covariates, near):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.resize(list("abc"), 600), "near": np.arange(600.0)})
    data["ts"], data["X1"], data["w"] = 1.7e9 + data.near, *rng.uniform(1, 2, (2, 600))
    data["Y1"] = data.g.map({"a": 0.01, "b": -0.02, "c": 0.03}) * data.near + rng.normal(size=600)
    for level in "abc":
        data[level], data[f"t{level}"] = 1.0 * (data.g == level), (data.g == level) * data.ts
    rows = data.sort_values("g", ignore_index=True) if "group" in hold else data
    rows = rows if hold == "memory" else dd.from_pandas(rows, 3)
    res = ols(f"Y1 ~ {right}", rows, covariates=covariates, weights="w")
    theirs = smf.wls(f"Y1 ~ {near}", data, weights=data.w).fit()
    assert_allclose(res.predict(data)["Y1"], theirs.fittedvalues, atol=1e-5)


@pytest.mark.parametrize("term", ["first(X1)", "np.arange(len(X1))", "total(X1)"])
def test_what_counts_from_the_first_row_is_no_lag(df, ols, term):
    scope = {"first": lambda x: x / x.iloc[0], "total": lambda x: x.cumsum()}
    res = ols(f"Y1 ~ {term}", df, eval_env=scope)
    with pytest.raises(InputError, match="depends on all the rows"):
        res.predict(df[50:])


@pytest.mark.parametrize("dtype", ["int8", "Int64"])
@pytest.mark.parametrize("text", ["k.astype(str)", "k.map(str)", 'k.astype("string")'])
def test_whole_numbers_as_text_have_no_decimal_point(df, text, dtype):
    df["k"] = pd.array(np.resize([0, 1, 2], 100), dtype)
    sample = from_formula(f"Y1 ~ np.where({text} == '1', 1.0, 0.0) + C({text})", df)
    assert_allclose(
        sample.X.values, np.column_stack([df.k == 1, df.k == 1, df.k == 2]).astype(float)
    )
    assert sample.design.columns[1].endswith("[T.1]")


@pytest.mark.parametrize(
    "term",
    [
        "bs(X1, df=2000000)",
        "cr(X1, 2000000)",
        "bs(X1, knots=[0], degree=10**6)",
        "te(bs(X1, df=90), bs(X2, df=90), bs(X3, df=90))",
    ],
)
def test_a_huge_spline_is_refused_at_once(df, term):
    start = time.process_time()
    with pytest.raises(InputError, match="limit for a spline is 5,000"):
        from_formula(f"Y1 ~ {term}", df)
    assert time.process_time() - start < 1


def test_a_factor_of_4999_levels_costs_little_more_than_its_columns():
    frame = pd.DataFrame({"y": 1.0, "g": [f"level {k % 4999}" for k in range(6000)]})
    sample = from_formula("y ~ g", frame)
    assert sample.X.shape == (6000, 4998) and sample.X.values.sum() == 5998
    assert len(pickle.dumps(sample.design)) < 1e6


def test_dots_give_a_result_or_an_input_error():
    names = ["y", "x1", "x2", "x03", "x9999999999", "a.b", "fat g", "x²", "..."]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, len(names))), columns=names)
    words = [
        *names[:6],
        "`fat g`",
        "`x²`",
        "`...`",
        ".",
        ".",
        "...",
        "...",
        "…",
        "1",
        "(.)",
        "I(.)",
    ]
    words += ["(x1 + ... + x2)", "..", "x1...x2", "(", "cbind(.)", "cbind(y, ...)", "log(x1)", ""]
    joins = [" + "] * 8 + [" - ", ":", "*", "/", "**", "**2 + ", " ", ") + "]
    rng, fitted = np.random.default_rng(0), 0

    def side():
        count = rng.integers(1, 5)
        return "".join(np.c_[rng.choice(joins, count), rng.choice(words, count)].ravel()[1:])

    for _ in range(800):
        formula, start = f"{'y' if rng.random() < 0.7 else side()} ~ {side()}", time.process_time()
        try:
            sample = from_formula(formula, frame, env={})
        except (InputError, penrrr.DataWarning):
            continue
        finally:
            assert time.process_time() - start < 1, formula
        assert set(sample.design.responses).isdisjoint(sample.design.terms), formula
        fitted += 1
    assert fitted > 50
