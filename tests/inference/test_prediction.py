import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plain import draw, fit, frame

import penrrr
from penrrr.datasets import simulate
from penrrr.results.findings import Findings

GIVEN = {"rank": 2, "penalty": "lasso", "lam": 0.1}
FORMULA = "Y1 + ... + Y5 ~ ."


def inside(table, Y, kind="obs"):
    table = table.swaplevel(axis=1)
    return (table[f"{kind}_ci_lower"] <= Y) & (table[f"{kind}_ci_upper"] >= Y)


def test_the_width_is_a_quantile_of_residuals_from_other_groups():
    df = frame(*draw(n=79)).assign(site=np.arange(79) % 8)
    res, held_out = penrrr.fit(FORMULA, df, groups="site", **GIVEN), np.zeros(79)
    for site in range(8):
        own = df["site"] == site
        others = penrrr.fit(f"{FORMULA} - site", df[~own], **GIVEN)
        held_out[own] = others.predict(df[own])["Y2"]
    table = res.get_prediction(df[:4]).summary_frame(0.1)["Y2"]
    assert_allclose(table["mean"], res.predict(df[:4])["Y2"])
    half = np.sort(np.abs(df["Y2"] - held_out))[71]  # the 0.9 (n + 1)-th
    assert_allclose(table["obs_ci_upper"] - table["mean"], half, 1e-5)
    points = res.plot_predictions("Y2")[0].collections[0].get_offsets()
    assert_allclose(points, np.c_[held_out, df["Y2"]], 1e-5)


@pytest.mark.parametrize(("family", "p"), [("gaussian", 10), ("gaussian", 300), ("poisson", 10)])
def test_new_cells_are_covered(family, p):
    df, truth = simulate(n=1200, p=p, q=5, p0=4, rank=2, family=family)
    res = penrrr.fit(FORMULA, df[:200], family=family, **GIVEN)
    table = res.get_prediction(df[200:]).summary_frame()
    assert 0.93 < inside(table, df[200:].filter(like="Y")).mean(axis=None) < 0.975
    assert ("mean_ci_lower" in table["Y1"]) == (p == 10)
    if family == "poisson":
        assert table.min(axis=None) == 0
        eta = df.filter(like="X") @ truth.coef
        mean = 2 * np.exp(eta - (truth.coef**2).sum() / 2)
        assert inside(table, mean[200:], "mean").mean(axis=None) > 0.9


def test_the_means_interval_is_near_least_squares():
    (Y, X), offset = draw(n=400), np.linspace(0, 3, 400)
    res = fit(Y, X[:, 1:], covariates=X[:, :1], offset=offset, rank=5, penalty=None)
    ours = res.get_prediction().summary_frame()["Y1"]
    ols = sm.OLS(Y[:, 0] - offset, sm.add_constant(X)).fit(cov_type="HC2", use_t=True)
    theirs = ols.get_prediction().conf_int() + offset[:, None]
    assert_allclose(ours[["mean_ci_lower", "mean_ci_upper"]], theirs, atol=0.01)


def test_new_rows_need_only_the_selected_terms():
    df = frame(*draw())
    res = penrrr.fit(FORMULA, df, rank=2, penalty="hard", lam=0.5)
    table = res.get_prediction(df[res.selected]).summary_frame()
    assert list(table["Y1"]) == ["mean", "obs_ci_lower", "obs_ci_upper"]


def test_too_few_residuals_give_no_false_comfort():
    prediction = fit(*draw(n=30), **GIVEN).get_prediction()
    assert np.isfinite(prediction.summary_frame(0.05)).all(axis=None)
    assert np.isinf(prediction.summary_frame(0.01)["Y1", "obs_ci_upper"]).all()


def test_dask_data_gets_normal_intervals():
    dd = pytest.importorskip("dask.dataframe")
    df = frame(*draw(n=3000)) + 1e4
    tables = [
        penrrr.fit(FORMULA, data, **GIVEN).get_prediction(df[:5]).summary_frame()
        for data in (df, dd.from_pandas(df, npartitions=3))
    ]
    assert_allclose(*tables, atol=0.1, rtol=0)


def test_the_findings_outlive_the_rows():
    df = frame(*draw())
    res = penrrr.fit(FORMULA, df, **GIVEN)
    state = res._uncertainty.to_save(remove_data=True).to_state()
    bare = penrrr.Results(res._record, res._outcome, None, None, Findings.from_state(state, 12, 5))
    assert str(bare.summary()) == str(res.summary())
    table = bare.get_prediction(df).summary_frame()
    assert table.equals(res.get_prediction(df).summary_frame()[table.columns])
    with pytest.raises(ValueError, match="its tests are not 13 × 4"):
        Findings.from_state(state, 13, 5)
