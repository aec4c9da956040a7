"""Selected responses, outliers, trials and imputation, as users meet them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reading import legible

import penrrr

ALL, YS = "Y1 + ... + Y4 ~ X1 + ... + X8", ["Y1", "Y2", "Y3", "Y4"]
TIGHT = penrrr.Control(tol=1e-10)


@pytest.fixture
def df():
    return penrrr.datasets.simulate(n=90, p=8, q=4, rank=2, p0=4, sigma2=1)[0]


@pytest.fixture
def counts(df):
    rng = np.random.default_rng(0)
    df["n"] = rng.integers(1, 12, 90)
    df[YS] = rng.binomial(df[["n"]], 1 / (1 + np.exp(-df[YS] / df[YS].std())))
    return df


def words(res):
    return " ".join(str(res.summary()).split())


def saved(res, folder, remove_data=False):
    res.save(folder / "fit", remove_data)
    return penrrr.load(folder / "fit")


def test_selected_responses_are_shown(df, tmp_path):
    df[["Y5", "Y6", "Y7"]] = np.random.default_rng(0).normal(size=(90, 3))
    options = {"rank": 2, "penalty": "lasso", "cv": 3}
    res = penrrr.fit("Y1 + ... + Y7 ~ .", df, select_responses=[2, 4], **options)
    assert res.selected_responses == YS == saved(res, tmp_path, True).selected_responses
    assert "Responses selected: 4 of 7" in words(res)
    assert "Selected responses: Y1, Y2, Y3, Y4." in words(res)
    assert "4 of 7 responses" in repr(res)
    for plot in res.plot_coef, res.plot_biplot:
        assert [text for text in legible(plot()) if text in ("Y1", "Y5")] == ["Y1"]
    assert {"2 responses", "4 responses"} <= set(legible(res.plot_cv()))
    fixed = penrrr.fit("Y1 + ... + Y7 ~ .", df, select_responses=True, lam=0.1, **options)
    assert fixed.plot_cv().get_xlabel() == "Responses kept"


def test_outliers_are_named_marked_and_saved(df, tmp_path):
    df = df.rename(index="patient{}".format).assign(Y2=lambda d: d["Y2"] * 1e4)
    df.loc["patient7", "Y2"] += 3e5
    df.loc["patient20", "Y3"] -= 15
    res = penrrr.fit(ALL, df, family="huber", rank=2, penalty="lasso", lam=0.01)
    cells = res.outliers
    assert cells.iloc[:, :2].to_numpy().tolist() == [["patient7", "Y2"], ["patient20", "Y3"]]
    z = res.resid / sm.robust.mad(res.resid)
    assert_allclose(cells["z"], [z.loc["patient7", "Y2"], z.loc["patient20", "Y3"]])
    assert cells["fitted"][0] == pytest.approx(res.fittedvalues.loc["patient7", "Y2"])
    assert "weighted down: 2 (Y2 in row patient7, Y3 in row patient20;" in words(res)
    crosses = res.plot_diagnostics()[0].collections[1].get_offsets()
    assert_allclose(crosses[:, 1], cells["z"])
    pd.testing.assert_frame_equal(saved(res, tmp_path).outliers, cells)
    bare = saved(res, tmp_path, True)
    assert "weighted down: 2 (1 in Y2, 1 in Y3)" in words(bare)
    with pytest.raises(penrrr.InputError, match="needs the training rows"):
        bare.outliers  # noqa: B018
    assert penrrr.fit(ALL, df, rank=2, lam=0.1).outliers.empty


def test_a_robust_fits_influence_is_its_weighted_regressions(df):
    df.loc[5, "Y1"] += 40
    df["Y1"] *= 1000
    res = penrrr.fit("Y1 ~ X1", df, family="huber", rank=1, penalty=None)
    rlm = sm.RLM.from_formula("Y1 ~ X1", df).fit()
    X = sm.add_constant(df["X1"]).to_numpy() * np.sqrt(rlm.weights.to_numpy())[:, None]
    table = res.influence()
    assert_allclose(table["leverage"], np.diag(X @ np.linalg.pinv(X)), rtol=0.15)
    assert_allclose(table["residual"], abs(rlm.sresid), rtol=0.1, atol=0.05)


def test_shrunk_components_have_less_leverage(df):
    res = penrrr.fit(ALL, df, rank=4, penalty=None, shrink=0.02)
    Y = (df[YS] - df[YS].mean()) / df[YS].std()
    fitted = sm.OLS(Y.to_numpy(), sm.add_constant(df.filter(like="X")).to_numpy()).fit().predict()
    d = np.linalg.eigvalsh(fitted.T @ fitted)
    assert res.influence()["leverage"].sum() == pytest.approx(
        1 + (1 - 0.02 * d[-1] / d).clip(0).sum()
    )


@pytest.mark.parametrize(("penalty", "lam"), [(None, None), ("lasso", 0.03), ("scad", 0.03)])
def test_trials_are_rows_of_zeros_and_ones(counts, penalty, lam):
    rows = counts.loc[counts.index.repeat(counts["n"])]
    rows = rows.assign(**rows[YS].gt(rows.groupby(level=0).cumcount(), axis=0))
    options = {"family": "binomial", "rank": 2, "penalty": penalty, "lam": lam, "control": TIGHT}
    res, long = penrrr.fit(ALL, counts, trials="n", **options), penrrr.fit(ALL, rows, **options)
    assert_allclose(res.params, long.params, atol=1e-6)
    hats = long.influence()["leverage"].groupby(level=0).sum()
    assert_allclose(res.influence()["leverage"], hats, rtol=1e-4)


@pytest.mark.parametrize("link", [sm.families.links.Logit(), sm.families.links.Probit()])
@pytest.mark.parametrize("trials", ["n", None])
def test_trials_and_proportions_are_statsmodels(counts, link, trials):
    family, X = sm.families.Binomial(link), sm.add_constant(counts.filter(like="X"))
    data = counts if trials else counts.assign(**counts[YS].div(counts["n"], axis=0))
    res = penrrr.fit(ALL, data, family=family, trials=trials, rank=4, penalty=None, control=TIGHT)
    ends = [np.c_[data[y], data["n"] - data[y]] if trials else data[y] for y in YS]
    glms = [sm.GLM(each, X, family).fit(tol=1e-12) for each in ends]
    assert_allclose(res.params.T, [glm.params for glm in glms], atol=1e-6)
    expected = np.sum([[glm.llf, glm.aic, glm.deviance] for glm in glms], axis=0)
    assert_allclose([res.llf, res.aic, res.deviance], expected, rtol=1e-8)
    assert_allclose(res.resid["Y1"], counts["Y1"] / counts["n"] - glms[0].fittedvalues, atol=1e-6)


def test_the_influence_of_trials_is_statsmodels(counts):
    res = penrrr.fit("Y1 ~ X3", counts, family="binomial", trials="n", rank=1, penalty=None)
    share, X = counts["Y1"] / counts["n"], sm.add_constant(counts["X3"])
    glm = sm.GLM(share, X, sm.families.Binomial(), var_weights=counts["n"]).fit()
    found, table = glm.get_influence(), res.influence()
    expected = np.c_[found.hat_matrix_diag, abs(glm.resid_deviance), found.cooks_distance[0]]
    assert_allclose(table, expected, rtol=1e-3)


@pytest.mark.parametrize("select", ["bic", "ebic"])
def test_criteria_select_with_trials_and_the_fit_is_saved(select, tmp_path):
    rng = np.random.default_rng(0)
    X, n = rng.normal(size=(60, 20)), rng.integers(10, 40, (60, 1))
    chance = 1 / (1 + np.exp(-X[:, :3].sum(axis=1, keepdims=True) * [0.3, -0.2, 0.25]))
    model = penrrr.PenalizedRRR(rng.binomial(n, chance), X, family="binomial", trials=n)
    res = model.fit(select=select, penalty="scad")
    assert (res.selected, res.rank) == (["X1", "X2", "X3"], 1)
    assert f"Trials: {n.min()} to {n.max()} a cell" in words(res)
    assert_allclose(saved(res, tmp_path, True).predict(X), res.fittedvalues)
    assert np.abs(res.fittedvalues.to_numpy() - chance).mean() < 0.03
    assert words(saved(res, tmp_path, True)) == words(res)
    assert_allclose(saved(res, tmp_path).at(lam=0.05).resid, res.at(lam=0.05).resid)


def test_each_fold_is_filled_from_its_training_rows(df, tmp_path):
    rng, folds = np.random.default_rng(0), np.arange(90) % 3
    df["soil"], df["X2"] = (
        np.where((folds == 0) | (rng.random(90) < 0.3), "sand", "clay"),
        df["X2"] + folds,
    )
    df["Y1"] += 3 * (df["soil"] == "sand")
    names = ["X2", "X3", "soil"]
    df[names] = df[names].mask(rng.random((90, 3)) < 0.2)
    formula = "Y1 + ... + Y4 ~ ."
    options = {"rank": 2, "penalty": "lasso", "standardize_y": False, "control": TIGHT}

    def fills(rows):
        return {**rows[names[:2]].mean(), "soil": rows["soil"].mode()[0]}

    res = penrrr.fit(formula, df, missing="impute", lam=[0.1, 0.01], cv=folds, **options)
    for lam, error in res.cv_curve[["lam", "cv_error"]].to_numpy():
        errors = []
        for test in np.arange(3)[:, None] == folds:
            full = df.fillna(fills(df[~test]))
            fit = penrrr.fit(formula, full[~test], lam=lam, **options)
            errors.append((fit.predict(full[test]) - df[YS][test]).to_numpy() ** 2)
        assert error == pytest.approx(np.mean(errors), rel=1e-6)
    assert_allclose(
        saved(res, tmp_path, True).predict(df[:9]), res.predict(df.fillna(fills(df))[:9])
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select_responses": 5}, "from 1 to 4"),
        ({"select_responses": "yes"}, "must be True, to tune"),
        ({"select_responses": True, "whiten": True}, "Leave it out"),
        ({"family": "hubert"}, "Did you mean 'huber'"),
        ({"trials": "n"}, "binomial"),
        ({"family": "binomial"}, "trials="),
        ({"family": "binomial", "trials": np.ones(90)}, "trials"),
        ({"missing": "imputed"}, "Did you mean 'impute'"),
        ({"shrink": 1}, "below 1"),
        ({"whiten": 1}, "True, False"),
        ({"repeats": 0}, "at least 1"),
    ],
)
def test_bad_options_name_the_remedy(counts, options, message):
    with pytest.raises(penrrr.InputError, match=message):
        penrrr.fit(ALL, counts, **options)
