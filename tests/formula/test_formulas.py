import re
import time

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from penrrr.errors import DataWarning, InputError
from penrrr.formula import capture, from_formula


def numbers(names, n=12):
    return pd.DataFrame(np.random.default_rng(1).normal(size=(n, len(names))), columns=names)


def assert_as_patsy(right, df):
    sample = from_formula(f"Y1 ~ {right}", df)
    ours = pd.DataFrame(
        np.hstack([sample.U, sample.X.values]),
        columns=[*sample.design.covariate_columns, *sample.design.columns],
    )
    theirs = patsy.dmatrix(right, df, return_type="dataframe")
    assert sorted(ours) == sorted(theirs)
    assert_allclose(ours[theirs.columns], theirs, atol=1e-12)
    for term, width in zip(sample.design.terms, np.diff(sample.design.starts)):
        span = theirs.design_info.term_name_slices[term]
        assert width == span.stop - span.start


@pytest.mark.parametrize(
    "right",
    [
        "a + site",
        "0 + site + sex",
        "site:sex",
        "site*sex*a - 1",
        "site/a + b:c",
        "(a + b + c + site)**3 - a:b",
        "C(site, Sum) + C(sex, Treatment('m')):b",
        "C(site, levels=['s', 'r', 'q', 'p']) + I(a > 3)",
        "bs(a, df=5):site + center(b) + standardize(np.log(c), ddof=1)",
        "te(cr(a, df=3), cc(b, df=3), constraints='center')",
        "-1 + a + (b - 1) + 1",
    ],
)
def test_terms_are_patsys(df, right):
    assert_as_patsy(right, df)


def test_random_formulas_are_patsys(df):
    def join(parts):
        return st.tuples(parts, st.sampled_from("+:*/"), parts).map(lambda p: f"({''.join(p)})")

    @given(st.recursive(st.sampled_from(["a", "b", "site", "sex"]), join), st.booleans())
    def check(right, intercept):
        assert_as_patsy(f"{right} + {int(intercept)}", df)

    check()


@pytest.mark.parametrize(
    ("formula", "responses", "terms"),
    [
        ("Y1 + np.log(Y2) ~ . - c", ["Y1", "np.log(Y2)"], ["a", "b"]),
        ("cbind(Y1, Y2) ~ . + a:b", ["Y1", "Y2"], ["a", "b", "c", "a:b"]),
        ("Y1 + Y2 ~ (.)**2", ["Y1", "Y2"], ["a", "b", "c", "a:b", "a:c", "b:c"]),
        (". ~ a + np.log(b)", ["Y1", "Y2", "c"], ["a", "np.log(b)"]),
        (". - c~b+a", ["Y1", "Y2"], ["b", "a"]),
        ("Y1+…+Y2 ~ a + ... + c", ["Y1", "Y2"], ["a", "b", "c"]),
        ("Y1 ~ . - (a + ... + c)", ["Y1"], ["Y2"]),
        ("Y1 ~ \n a +\n log(b)", ["Y1"], ["a", "log(b)"]),
    ],
)
def test_dots(df, formula, responses, terms):
    design = from_formula(formula, df.iloc[:, :5]).design
    assert (list(design.responses), design.terms) == (responses, terms)


def test_dot_skips_columns_used_elsewhere(df):
    df = df.assign(fold=1, extra=df.a**2)
    options = {"weights": "a", "offset": "np.log(b)", "groups": "sex", "reserved": ["fold"]}
    sample = from_formula("Y1 + Y2 ~ . - 1", df, covariates="C(site)", **options)
    assert sample.design.terms == ["c", "extra"]
    assert_array_equal(sample.U, pd.get_dummies(df.site))
    assert_allclose(sample.offset[:, 0], np.log(df.b))
    assert_array_equal(sample.groups, df.sex == "m")
    assert [sample.reserved_ok(name) for name in ("fold", "c", "Y1")] == [True, False, False]


def test_numbered_runs(shared):
    frame = pd.read_csv(shared / "data" / "yeast.csv")
    with pytest.warns(DataWarning, match="'gene' looks like an id.*`- gene`"):
        design = from_formula("alpha0 + ... + alpha119 ~ .", frame).design
    assert list(design.responses) == [f"alpha{k}" for k in range(0, 120, 7)]
    assert len(from_formula("alpha0 + ... + alpha119 ~ . - gene", frame).design.terms) == 106


def test_runs_are_in_numeric_order_and_gaps_warn():
    frame = numbers(["x10", "y", "x08", "x09", "x11", "x06", "x30"])
    assert from_formula("y ~ x08 + ... + x11", frame).design.terms == ["x08", "x09", "x10", "x11"]
    with pytest.warns(DataWarning, match="gap.*'x07'"):
        from_formula("y ~ x06 + ... + x11", frame)


def test_thousands_of_terms():
    ys, xs = [f"y{k}" for k in range(600)], [f"x{k}" for k in range(20_000)]
    frame = numbers(ys + xs)
    sample = from_formula(f"{'+'.join(ys)} ~ .", frame)
    assert_array_equal(np.hstack([sample.Y, sample.X.values]), frame)
    assert_array_equal(
        from_formula(f"y0 ~ {' + '.join(xs[:2000])} - 1", frame).X.values, frame[xs[:2000]]
    )
    sample = from_formula("y0 ~ (x0 + ... + x199)**2", frame)
    assert sample.X.shape[1] == 200 + 199 * 100
    assert_array_equal(sample.X.values[:, -1], frame.x198 * frame.x199)


def test_too_large_a_design_is_refused_at_once():
    frame = numbers(["y", *(f"x{k}" for k in range(5000))])
    start = time.perf_counter()
    with pytest.raises(InputError, match=r"too large.*12,502,500 columns.*GiB"):
        from_formula("y ~ (.)**2", frame)
    assert time.perf_counter() - start < 1


def test_too_large_a_product_of_factors_is_refused():
    frame = pd.DataFrame({"y": 1.0, **{k: np.arange(3000) % 300 for k in "abc"}})
    with pytest.raises(InputError, match="too large"):
        from_formula("y ~ C(a):C(b):C(c)", frame)


ODD = ["class", "gene.1", "2b", "fat g", "größe", "it's", "Intercept", 7, "a~b", "1/0", "inf", "."]


@pytest.mark.parametrize("name", ODD)
def test_odd_names(name):
    frame = numbers(["y", *ODD])
    design = from_formula("y ~ .", frame).design
    assert list(design.columns) == list(map(str, ODD))
    assert list(design.covariate_columns) == ["(Intercept)"]
    for written in (f"`{name}`", f"Q({name!r})"):
        sample = from_formula(f"y ~ {written} + I({written} * 2)", frame)
        assert sample.design.terms == [str(name), f"I({name} * 2)"]
        assert_array_equal(sample.X.values, np.outer(frame[name], [1, 2]))
        assert sample.design.find_term(f"I( {written}*2 )") == 1


def test_columns_and_variables_called_c_q_i(df):
    frame = df.assign(C=df.a, I=df.b)
    formula = "Y1 ~ C(site) + C + I(I * Q) + Q('c') + center(b)"
    sample = from_formula(formula, frame, env={"C": 1, "Q": 2, "I": print, "center": 0})
    assert_allclose(sample.X.values[:, 3:], np.c_[df.a, 2 * df.b, df.c, df.b - df.b.mean()])


def test_callers_scope(df):
    def library(eval_env=None):
        return from_formula("Y1 ~ twice(a) + z", df, env=capture(eval_env, 1))

    def twice(x):
        return 2 * x

    z = df.b[::-1]
    df.loc["r3", "a"] = np.nan
    assert_array_equal(library().X.values, np.c_[twice(df.a), z[::-1]][df.a.notna()])
    assert_array_equal(library({"twice": abs, "z": z}).X.values[:, 0], df.a.dropna())
    assert_array_equal((lambda: library(1))().X.values, library().X.values)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Y1 ~ sitte", "no column 'sitte'. Did you mean 'site'?"),
        ("Y1 ~ . - sitte", "Did you mean 'site'?"),
        ("Y1 ~ np.log(`sitte`)", "Did you mean 'site'?"),
        ("Y1 + Y2 ~ a + np.log(Y2)", "'Y2' is a response, and also"),
        ("Y1 + a", "one ~"),
        ("~ a", "needs responses"),
        ("Y1 ~ 1", "no predictors"),
        (". ~ .", "one side only"),
        ("Y1 ~ a +", "cannot be read"),
        ("Y1 ~ (a + b", "cannot be read"),
        ("Y1 ~ a + 'b", "cannot be read"),
        ("Y1 ~ fat g", "backticks"),
        ("Y1 ~ a + ...", "a column on each side"),
        ("Y1 ~ c + ... + a", "'a' must follow 'c'"),
        ("Y1 ~ 2 * a", "use I()"),
        ("Y1 ~ (a + b)^2", "cannot be read"),
        ("Y1 ~ I(a^2)", "written ** rather than ^"),
        pytest.param("Y1 ~ a" + ":b" * 3000, "nests too many", id="deep"),
        ("Y1:Y2 ~ a", "is an interaction"),
        ("Y1 ~ a + offset(b)", "offset= instead"),
        ("Y1 ~ I(a.mean())", "one value, or one row, per row"),
        ("Y1 ~ np.log(df.a)", "takes rows from the variable 'df'"),
        ("Y1 ~ standardize(a * 0)", "not finite in row 'r0'"),
    ],
)
def test_bad_formulas(df, formula, message):
    with pytest.raises(InputError, match=re.escape(message)):
        from_formula(formula, df)


def test_two_columns_with_one_name():
    frame = numbers(["y", "a", "a", "b"])
    with pytest.raises(InputError, match="Two columns are named 'a'"):
        from_formula("y ~ .", frame)
    assert_array_equal(from_formula("y ~ b", frame).X.values[:, 0], frame.b)


def test_covariates(df):
    sample = from_formula("Y1 ~ site:sex + a", df, covariates=["site", "np.log(b)"])
    both = np.hstack([sample.U, sample.X.values])
    assert np.linalg.matrix_rank(both) == both.shape[1] == 10
    with pytest.raises(InputError, match="'a:b' is both a covariate and a predictor"):
        from_formula("Y1 ~ a:b", df, covariates="b:a")
    with pytest.raises(InputError, match="is a covariate"):
        sample.design.find_term("site")
    with pytest.raises(InputError, match="Did you mean 'site:sex'"):
        sample.design.find_term("site:sx")
    assert sample.design.find_term("sex : site") == 0
