"""A slip gets a message that names its cause."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from statsmodels.genmod import families

import penrrr
from penrrr import DataWarning, InputError, PenalizedRRR
from penrrr.sklearn import PenalizedRRRegressor

FIXED = {"rank": 1, "penalty": "lasso", "lam": 0.1}


def surveys(low, high, family="poisson"):
    """Responses whose rate is in proportion to the effort."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"x": rng.normal(size=200), "effort": np.geomspace(low, high, 200)})
    mean = (df.effort * np.exp(0.3 * df.x) / np.sqrt(low * high)).to_numpy()[:, None]
    if family == "binomial":
        df[["a", "b"]] = 1 * (rng.random((200, 2)) < mean / (1 + mean))
    else:
        df[["a", "b"]] = rng.poisson(5 * mean, (200, 2)) + (family == "gamma")
    return df


GAMMA = families.Gamma(families.links.Log())


@pytest.mark.parametrize(
    ("data", "family"),
    [
        *(("poisson", each) for each in ("poisson", "negbin", {"a": "gaussian", "b": "poisson"})),
        ("gamma", GAMMA),
        ("binomial", "binomial"),
        ("binomial", families.Binomial(families.links.CLogLog())),
    ],
)
@pytest.mark.parametrize("ends", [(8, 60), (1e3, 1e8)])
def test_an_offset_that_needs_its_logarithm(data, family, ends):
    df = surveys(*ends, data)
    with pytest.raises(InputError, match=r"logarithm: offset='np.log\(effort\)'"):
        PenalizedRRR.from_formula("a + b ~ x", df, family=family, offset="effort")
    with pytest.raises(InputError, match=r"logarithm: pass np\.log"):
        PenalizedRRR(df[["a", "b"]], df[["x"]], family=family, offset=np.outer(df.effort, [1, 2]))
    PenalizedRRR.from_formula("a + b ~ x", df, family=family, offset="np.log(effort)")


def test_a_smaller_exposure_gets_a_warning_and_a_gaussian_offset_none():
    with pytest.warns(DataWarning, match="offset runs from 1 to 12.*logarithm"):
        PenalizedRRR.from_formula("a + b ~ x", surveys(1, 12), family="poisson", offset="effort")
    PenalizedRRR.from_formula("a + b ~ x", surveys(8, 60), offset="effort")


def test_an_option_given_to_the_wrong_call(df):
    Y, X = df.filter(like="Y"), df.filter(like="X")
    for name in "groups", "standardize_y", "family":
        with pytest.raises(InputError, match=rf"belongs to the model.*\(Y, X, {name}=\.\.\.\)"):
            PenalizedRRR(Y, X).fit(**{name: True})
    for make, data in (PenalizedRRR, (Y, X)), (PenalizedRRR.from_formula, ("Y1 ~ X1", df)):
        with pytest.raises(InputError, match=r"'rank' belongs to fit\(\).*\.fit\(rank=\.\.\.\)"):
            make(*data, rank=2)
    with pytest.raises(InputError, match=r"Did you mean 'lam'\? It belongs to fit"):
        PenalizedRRR(Y, X, alpha=1)
    with pytest.raises(InputError, match=r"Did you mean 'weights'\? It belongs to the model"):
        PenalizedRRR(Y, X).fit(sample_weight=df.X1)
    with pytest.raises(InputError, match=r"Did you mean 'groups'\?$"):
        penrrr.fit("Y1 ~ X1", df, group="X2")
    with pytest.raises(InputError, match=r"'exclude' belongs to .*from_formula"):
        penrrr.fit("Y1 ~ X1", df, exclude="X2")


@pytest.mark.parametrize(
    "term",
    [
        *("(1|subject)", "(visit | subject)", "(1 + visit|subject)", "(0 + visit||subject)"),
        *("(1|subject/visit)", "(1|subject:visit)", "(np.abs(X2)*visit|subject)", "X2 | subject"),
        *("X2:(1|subject)", "(1|`subject`)", "(1|C(subject))"),
    ],
)
@pytest.mark.parametrize("dtype", [int, str])
def test_a_random_effect_is_refused(df, term, dtype):
    df = df.assign(subject=(df.index // 4).astype(dtype), visit=df.index % 4)
    remedy = r"groups='subject'.*covariates='C\(subject\)'"
    with pytest.raises(InputError, match=remedy):
        penrrr.fit(f"Y1 ~ X1 + {term}", df)
    with pytest.raises(InputError, match=remedy):
        penrrr.fit("Y1 ~ X1", df, covariates=term)


def test_other_bars_keep_their_meaning(df, ols):
    df = df.assign(a=df.X1 > 0, b=df.X2 > 0, site=["n|s", "e"] * 50)
    df["either"] = df["k|p"] = df.a | df.b
    plain = ols("Y1 ~ either", df).fittedvalues
    for term in "I(a | b)", "I((X1 > 0) | (X2 > 0))", "np.where(a | b, 2, 0)", "`k|p`", "k|p":
        assert_allclose(ols(f"Y1 ~ {term}", df).fittedvalues, plain)
    assert ols("Y1 ~ I(site == 'n|s')", df).nobs == 100


def with_units(df, units):
    lines = df[["Y1", "X1", "X2"]].abs().round(2).to_csv(index=False).splitlines()
    return pd.read_csv(io.StringIO("\n".join([lines[0], units, *lines[1:]])))


@pytest.mark.parametrize(
    ("units", "name"), [("mg,,", "Y1"), (",mg,", "X1"), (",,mg", "X2"), ("mg,mg,mg", "..")]
)
def test_a_row_of_units_is_named(df, units, name):
    """Where a unit is blank, that row is dropped before the columns are judged."""
    data, cell = with_units(df, units), rf"'{name}' .*'mg',? in row 0"
    for make in (
        lambda: penrrr.fit("Y1 ~ .", data),
        lambda: penrrr.fit("Y1 ~ X1", data, offset="X2"),
        lambda: penrrr.fit("Y1 ~ X1", data, weights="X2"),
        lambda: penrrr.fit("Y1 ~ np.exp(X1)", data, covariates="center(X2)"),
        lambda: penrrr.fit("Y1 ~ X1 + X2", dd.from_pandas(data, 3)),
        lambda: PenalizedRRR(data.Y1, data[["X1", "X2"]]),
    ):
        with pytest.raises(InputError, match=cell):
            make()


def test_numbers_as_text_are_not_blamed_on_a_cell(df):
    with pytest.raises(InputError, match=r"'X1' holds numbers as text, such as '[-.\d]+'\. Conv"):
        penrrr.fit("Y1 ~ X1", df.astype({"X1": str}))


@pytest.fixture
def far(df):
    """Five rows, of which the third lies 800 SDs out in X2."""
    df["X2"] += 1000
    new = df[:5].copy()
    new.loc[2, "X2"] = df.X2.mean() - 800 * df.X2.std(ddof=0)
    new.loc[3, "X2"] = np.nan
    return new


FAR = r"In 'X2', new row 2 lies (79\d|80\d) training SDs"


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("covariates", [None, "X2"])
def test_rows_far_out_are_named_by_every_copy_of_a_fit(df, far, lazy, covariates, tmp_path):
    data = dd.from_pandas(df, 3) if lazy else df
    res = penrrr.fit("Y1 + ... + Y4 ~ .", data, covariates=covariates, **FIXED)
    res.save(tmp_path / "whole")
    res.save(tmp_path / "bare", remove_data=True)
    penrrr.load(tmp_path / "bare").save(tmp_path / "again")
    loaded = [penrrr.load(tmp_path / name) for name in ("whole", "bare", "again")]
    for each in res, pickle.loads(pickle.dumps(res)), *loaded:
        assert "X9" not in each.selected
        each.predict(df.assign(X9=1e9))  # a dropped term does no harm
        for method in each.predict, each.transform, each.get_prediction:
            with pytest.warns(DataWarning, match=FAR) as caught:
                method(far)
            assert len(caught) == 1
    with pytest.warns(DataWarning, match=FAR):
        res.predict(dd.from_pandas(far, 2)).compute(scheduler="synchronous")


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_matrix])
def test_rows_far_out_in_arrays(df, far, hold):
    X, new = (hold(each.filter(like="X").to_numpy()) for each in (df, far))
    res = PenalizedRRR(np.floor(df.filter(like="Y").abs()), X, family="poisson").fit(penalty=None)
    with pytest.warns(DataWarning, match=FAR):
        res.predict(new)
    with pytest.warns(DataWarning, match=FAR):
        PenalizedRRRegressor(**FIXED).fit(X, df.Y1).predict(new[:3])
    empty = PenalizedRRR(df.Y1, X).fit(penalty="lasso", lam=100)
    assert empty.predict(new).notna().all(axis=None) and res.predict(new[:0]).empty


@pytest.mark.parametrize("lazy", [False, True])
def test_a_rare_level_is_not_far_out(lazy, tmp_path):
    df = pd.DataFrame({"y": np.random.default_rng(0).normal(size=20_000), "rare": 0.0})
    df.loc[:2, ["y", "rare"]] = [[4, 1], [5, 1], [3, 1]]  # 82 SDs from the mean
    res = penrrr.fit("y ~ rare", dd.from_pandas(df, 2) if lazy else df, penalty=None, rank=1)
    res.save(tmp_path / "fit", remove_data=True)
    for each in res, penrrr.load(tmp_path / "fit"):
        assert_allclose(each.predict(df[:1]), 4)
        with pytest.warns(DataWarning, match="In 'rare'"):
            each.predict({"rare": 10})


def test_the_spread_in_a_file_without_rows_does_not_tell_one_rows_value(df, tmp_path):
    def saved(data):
        penrrr.fit("Y1 ~ X1 + X2 + X9", data, **FIXED).save(tmp_path / "fit", remove_data=True)
        return penrrr.load(tmp_path / "fit").record.design.spread

    other = df.copy()
    other.loc[df.X1.idxmax(), "X1"] += 0.02
    assert (saved(df) == saved(other)).all()
    assert saved(df)[1, 1] == pytest.approx(df.X1.std(), rel=0.06)
    assert not saved(df)[:2, 3].any()  # X9 was dropped
