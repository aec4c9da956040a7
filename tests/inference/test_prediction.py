import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from plain import default_fit, draw, fit, frame
from scipy import special

import penrrr
from penrrr.datasets import simulate
from penrrr.storage import schema
from penrrr.storage.fields import FileContext

GIVEN = {"rank": 2, "penalty": "lasso", "lam": 0.1}
FORMULA = "Y1 + ... + Y5 ~ ."


def inside(table, Y, kind="obs"):
    table = table.swaplevel(axis=1)
    return (table[f"{kind}_ci_lower"] <= Y) & (table[f"{kind}_ci_upper"] >= Y)


def width(prediction):
    table = prediction.summary_frame().swaplevel(axis=1)
    return table["obs_ci_upper"] - table["obs_ci_lower"]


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


def test_the_findings_outlive_the_rows(tmp_path):
    df = frame(*draw()).assign(w=[1, 9] * 40)
    res = penrrr.fit(FORMULA, df, weights="w", **GIVEN)
    res.save(tmp_path / "fit", remove_data=True)
    bare = penrrr.load(tmp_path / "fit")
    assert str(bare.summary()) == str(res.summary())
    for new in df, df.drop(columns="w"):
        ratio = width(bare.get_prediction(new)) / width(res.get_prediction(new))
        assert ((ratio >= 1) & (ratio < 1.045)).all(axis=None)
    stored = schema.INFERENCE.encode(bare.record.saved_inference)
    with pytest.raises(ValueError, match="its tests are not 13 × 4"):
        schema.INFERENCE.attributes(stored, FileContext(schema.VERSION, {"g": 13}))


def weighted(rng, w, power=1):
    X = rng.normal(size=(len(w), 3))
    noise = rng.normal(size=(len(w), 5)) / w[:, None] ** (power / 2)
    return frame(X[:, :1] + noise, X).assign(w=w)


@pytest.mark.parametrize(("family", "power"), [("gaussian", 1), ("huber", 1), ("gaussian", 0)])
def test_each_weight_is_covered_whether_or_not_it_is_a_precision(family, power):
    rng = np.random.default_rng(0)
    df = weighted(rng, np.tile([1.0, 25.0], 300), power)
    res = penrrr.fit(FORMULA, df, weights="w", family=family, rank=1, penalty=None)
    for weight in 1.0, 5.0, 25.0:
        new = weighted(rng, np.full(1000, weight), power)
        table = res.get_prediction(new).summary_frame()
        assert 0.93 < inside(table, new.filter(like="Y")).mean(axis=None) < 0.97


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("unit", [1, 1e-4])
def test_weighted_intervals_are_near_statsmodels(lazy, unit):
    df = weighted(np.random.default_rng(0), np.tile([1.0, 25.0], 2000))
    df["w"] *= unit
    data = pytest.importorskip("dask.dataframe").from_pandas(df, npartitions=2) if lazy else df
    res = penrrr.fit("Y1 ~ X1 + X2", data, weights="w", rank=1, penalty=None)
    wls = sm.WLS.from_formula("Y1 ~ X1 + X2", df, weights=df["w"]).fit()
    bounds = wls.get_prediction(df[:4], weights=df["w"][:4].to_numpy()).conf_int(obs=True)
    assert_allclose(width(res.get_prediction(df[:4]))["Y1"], np.ptp(bounds, axis=1), 0.05)


def test_weights_come_from_a_column_from_values_or_from_the_fit():
    df = weighted(np.random.default_rng(0), np.tile([1.0, 25.0], 50))
    Y, X = df.filter(like="Y"), df.filter(like="X")
    named, given = penrrr.fit(FORMULA, df, weights="w", **GIVEN), {"weights": df["w"], **GIVEN}
    arrays = default_fit(Y.to_numpy(), X.to_numpy(), **given)
    expected = width(named.get_prediction(df))
    for prediction in [
        named.get_prediction(),
        named.get_prediction(X, weights=df["w"][::-1]),
        named.get_prediction(df.rename(columns={"w": "v"}), weights="v"),
        arrays.get_prediction(X.to_numpy(), weights=list(df["w"])),
    ]:
        assert_allclose(width(prediction), expected)
    average = width(named.get_prediction(X))
    assert ((expected.min() < average) & (average < expected.max())).all(axis=None)
    assert_allclose(width(named.get_prediction(df.assign(w=[0, np.nan] * 50))), average)


def counted(rng, m, spread=0.0):
    X = rng.normal(size=(len(m), 3))
    chance = special.expit(0.5 * X[:, :1] + spread * rng.normal(size=(len(m), 5)))
    return frame(rng.binomial(m[:, None], chance), X).assign(m=m)


@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_each_number_of_trials_is_covered(spread):
    rng = np.random.default_rng(0)
    df = counted(rng, rng.integers(1, 40, 400), spread)
    res = penrrr.fit(FORMULA, df, family="binomial", trials="m", rank=1, penalty=None)
    for m, most in (1, 1), (10, 0.99), (100, 0.98), (10_000, 1):
        new = counted(rng, np.full(500, m), spread)
        prediction = res.get_prediction(new)
        covered = inside(prediction.summary_frame(), new.filter(like="Y") / m).mean(axis=None)
        assert 0.93 < covered <= most
    assert (width(res.get_prediction(new, trials=1)) == 1).all(axis=None)
    assert (width(prediction).median() < 0.1).all() == (spread == 0)


def test_trials_come_from_a_column_from_values_or_from_the_fit(tmp_path):
    rng = np.random.default_rng(0)
    df = counted(rng, rng.integers(1, 40, 100))
    df["Y5"] += rng.normal(size=100)
    options = {"family": dict.fromkeys(["Y1", "Y2", "Y3", "Y4"], "binomial") | {"Y5": "gaussian"}}
    res = penrrr.fit(FORMULA, df, trials="m", **options, **GIVEN)
    X, cells = df.filter(like="X"), np.tile(df[["m"]], 5)
    arrays = default_fit(df.filter(like="Y"), X, trials=cells, **options, **GIVEN)
    res.save(tmp_path / "fit", remove_data=True)
    expected = width(res.get_prediction(df))
    assert_allclose(width(res.get_prediction()), expected)
    assert_allclose(width(arrays.get_prediction(X, trials=cells)), expected)
    saved = width(penrrr.load(tmp_path / "fit").get_prediction(df))
    assert_allclose(saved.iloc[:, :4], expected.iloc[:, :4])
    with pytest.warns(penrrr.DataWarning, match="trials are unknown.*Pass trials="):
        average = arrays.get_prediction(X)
    assert_allclose(width(average)["Y5"], expected["Y5"])
    proportions = df[["Y1"]].div(df["m"], axis=0)
    assert inside(average.summary_frame()[["Y1"]], proportions).mean(axis=None) > 0.93


@pytest.mark.parametrize(
    ("trials", "given", "message"),
    [
        (None, {"trials": 5}, "only for a model that was fitted with trials"),
        (None, {"weights": -1}, "weights must be finite and not negative, but row 0"),
        (None, {"weights": np.ones((30, 5))}, "one value per row, not 5"),
        (None, {"weights": [1, 2]}, "weights has 2 rows"),
        (None, {"weights": 2, "new": None}, "weights= goes with new data"),
        ("m", {"trials": 2.5}, "trials must be whole numbers"),
        ("m", {"weights": 2}, "follows from trials="),
    ],
)
def test_wrong_weights_and_trials_are_named(trials, given, message):
    df = counted(np.random.default_rng(0), np.full(30, 9))
    family = "binomial" if trials else "gaussian"
    res = penrrr.fit(FORMULA, df, family=family, trials=trials, **GIVEN)
    with pytest.raises(penrrr.InputError, match=message):
        res.get_prediction(**{"new": df} | given)
