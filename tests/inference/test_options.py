"""What inference reports is in the user's own terms, whatever the fit did on the way."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plain import default_fit, draw, frame

import penrrr

FORMULA = "Y1 + ... + Y5 ~ ."
GIVEN = {"rank": 2, "penalty": "lasso", "lam": 0.05}
OPTIONS = [{"whiten": True}, {"shrink": 0.1, "ridge": 0.1}, {"select_responses": 3}]


def first_resample(res):
    """How often the first resample of `bootstrap` holds each row."""
    rng, n = np.random.default_rng(np.random.SeedSequence(0).spawn(1)[0]), res.nobs
    return np.bincount(rng.integers(n, size=n), minlength=n)


def stamped(origin):
    df = frame(*draw(p=2, p0=2)).assign(site=list("ab") * 40, t=np.arange(80.0))
    df["Y1"] += (df["site"] == "b") * df["t"] / 4
    return df.assign(t=df["t"] + origin)


def test_tuples_stay_labels():
    Y, X = draw(p=4)
    X = pd.DataFrame(X, columns=pd.MultiIndex.from_product([["a", "b"], [1, 2]]))
    Y = pd.DataFrame(Y, columns=pd.MultiIndex.from_product([["y"], range(5)]))
    res = default_fit(Y, X, **GIVEN)
    found = [res.bootstrap(2), res.permutation_test(9, by="term"), res.split_test(2), res.infer()]
    for each in found:
        assert each.table.index.nlevels == 1
        assert list(each.table.index) == list(X)
        assert "('b', 2)" in repr(each)
    assert found[0].sign_frequency.shape == (4, 5)
    assert res.infer().pairs["response"][0] == ("y", 0)
    assert res.get_prediction(X).summary_frame().shape == (80, 25)


@pytest.mark.parametrize("options", OPTIONS)
def test_the_estimates_and_mean_intervals_ignore_how_the_fit_was_made(options):
    Y, X = draw()
    res = default_fit(Y * [1, 10, 100, 1, 1], X, **GIVEN, **options)
    ols = sm.OLS(Y[:, 2] * 100, sm.add_constant(X)).fit()
    assert_allclose(res.infer("nonrobust").conf_int().iloc[:, [2, 7]], ols.conf_int()[1:], 1e-6)
    table = res.get_prediction(X).summary_frame().swaplevel(axis=1)
    assert_allclose(table["mean"], res.predict(X))
    assert (table["mean_ci_lower"].iloc[:, 2] < ols.fittedvalues).all()
    assert (table["mean_ci_upper"].iloc[:, 2] > ols.fittedvalues).all()


@pytest.mark.parametrize(
    "options", [*OPTIONS, {"family": "huber"}, {"missing": "impute"}, {"trials": "m"}]
)
def test_a_resamples_coefficients_are_those_of_the_weighted_fit(options):
    Y, X = draw(p=5)
    df = frame(Y * [1, 10, 100, 1, 1], X)
    if "missing" in options:
        df.loc[::4, "X1"] = np.nan
    if "trials" in options:
        m = 5 + np.arange(80) % 7
        Y = np.random.default_rng(0).binomial(m[:, None], 1 / (1 + np.exp(1 - Y / 3)))
        df, options = frame(Y, X).assign(m=m), options | {"family": "binomial"}
    res = penrrr.fit(FORMULA, df, **GIVEN, **options)
    again = penrrr.fit(FORMULA, df.assign(w=first_resample(res)), weights="w", **GIVEN, **options)
    coefs = res.bootstrap(1).coefs.iloc[0].unstack()
    assert_allclose(coefs, again.coef.loc[coefs.index], 1e-3, 1e-4)
    assert set(coefs.index) == set(again.selected)


def test_a_resamples_coefficients_are_for_a_timestamps_own_origin():
    df, options = stamped(1.7e9), {"rank": 1, "penalty": "lasso", "lam": 0.3}
    res = penrrr.fit("Y1 + Y2 ~ site * t", df, **options)
    again = penrrr.fit("Y1 + Y2 ~ site * t", df, weights=first_resample(res), **options)
    coefs = res.bootstrap(1).coefs.iloc[0].unstack().reindex(again.coef.index, fill_value=0)
    assert abs(coefs.loc["site[T.b]", "Y1"]) > 1e6
    assert_allclose(coefs, again.coef, 1e-4)


def test_a_timestamps_origin_changes_no_prediction_and_no_test_of_its_slopes():
    frames = stamped(0), stamped(1.7e9)
    fits = [penrrr.fit("Y1 + Y2 ~ site * t", df, rank=2, penalty=None) for df in frames]
    assert_allclose(
        *(res.get_prediction(df[:5]).summary_frame() for res, df in zip(fits, frames)), 1e-4
    )
    near, far = (res.permutation_test(19, by="term").table for res in fits)
    assert_allclose(far.iloc[1:], near.iloc[1:], 1e-6)
    assert np.isnan([far["pvalue"]["site"], fits[1].split_test(2).pvalues["site"]]).all()


def test_held_out_rows_are_filled_from_the_others():
    df = frame(*draw()).assign(site=np.arange(80) % 4)
    df.loc[::3, "X1"] = np.nan
    res = penrrr.fit(FORMULA, df, groups="site", missing="impute", **GIVEN)
    own = (df["site"] == 0).to_numpy()
    others = penrrr.fit(f"{FORMULA} - site", df[~own], missing="impute", **GIVEN)
    points = res.plot_predictions("Y2")[0].collections[0].get_offsets()
    assert_allclose(points[own, 0], others.predict(df[own])["Y2"], 1e-5)
