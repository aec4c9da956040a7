"""Each attribute of Results, against statsmodels or plain numpy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import penrrr

XS, YS = [f"X{j}" for j in range(1, 9)], ["Y1", "Y2", "Y3", "Y4"]
PLAIN = "Y1 + ... + Y4 ~ X1 + ... + X8"


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("intercept", [True, False])
def test_one_response_without_a_penalty_is_wls(df, weights, intercept):
    formula = "Y1 ~ X1 + X2 + site" + ("" if intercept else " - 1")
    res = penrrr.fit(formula, df, rank=1, penalty=None, weights=weights)
    wls = sm.WLS.from_formula(formula, df, weights=df["w"] if weights else 1.0).fit()
    assert_allclose(res.params["Y1"][wls.params.index], wls.params)
    assert_allclose([res.llf, res.aic, res.bic, res.nobs], [wls.llf, wls.aic, wls.bic, wls.nobs])
    pd.testing.assert_series_equal(res.resid["Y1"], wls.resid, check_names=False)
    pd.testing.assert_series_equal(res.fittedvalues["Y1"], wls.fittedvalues, check_names=False)
    assert_allclose(res.deviance, wls.ssr / (df["w"].mean() if weights else 1))
    if intercept:
        assert_allclose([res.rsquared["Y1"], res.df_model], [wls.rsquared, wls.df_model])


@pytest.mark.parametrize(
    "family", [sm.families.Poisson(), sm.families.Binomial(), sm.families.NegativeBinomial(alpha=2)]
)
def test_one_response_without_a_penalty_is_a_glm(df, family):
    counts = np.random.default_rng(0).poisson(np.exp(0.5 * df["X1"]))
    df["y"] = np.minimum(counts, 1) if isinstance(family, sm.families.Binomial) else counts
    res = penrrr.fit("y ~ X1 + X2", df, rank=1, penalty=None, family=family)
    glm = sm.GLM.from_formula("y ~ X1 + X2", df, family=family).fit()
    assert_allclose(res.params["y"], glm.params, atol=1e-5)
    assert_allclose([res.llf, res.aic, res.bic], [glm.llf, glm.aic, glm.bic_llf])
    assert_allclose(res.deviance, glm.deviance)
    assert_allclose(res.deviance_explained, 1 - glm.deviance / glm.null_deviance)
    assert_allclose(res.predict(df)["y"], glm.fittedvalues, rtol=1e-4)
    assert_allclose(res.predict(df, which="linear")["y"], glm.predict(which="linear"), atol=1e-4)


@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from(["lasso", "scad", "hard", None]))
def test_the_factors_are_in_their_standard_form(seed, rank, penalty):
    df, _ = penrrr.datasets.simulate(n=60, p=8, q=4, rank=3, p0=4, rho_x=0.5, seed=seed)
    res = penrrr.fit(PLAIN, df, rank=rank, penalty=penalty, lam=penalty and 0.2)
    A, B, r = res.A.to_numpy(), res.B.to_numpy(), res.rank_reached
    assert_allclose(res.coef, B @ A.T, atol=1e-12)
    sd = df[YS].std(ddof=0).to_numpy()
    A = A / sd[:, None]
    assert_allclose(A.T @ A, np.eye(r), atol=1e-12)
    assert (A.max(axis=0) == np.abs(A).max(axis=0)).all()
    assert res.explained["Y"].is_monotonic_decreasing
    assert res.selected == list(res.coef.index[res.coef.any(axis=1)])
    assert res.selected_rows.equals(res.coef.loc[res.selected])
    assert_allclose(res.importance, np.linalg.norm(res.coef / sd, axis=1) * df[XS].std(ddof=0))
    assert_allclose(res.fittedvalues, sm.add_constant(df[XS]).to_numpy() @ res.params, atol=1e-10)
    assert res.df_model == r * (len(res.selected) + 4 - r)
    rss = (res.resid**2).sum()
    assert_allclose(res.rsquared, 1 - rss / (60 * df[YS].var(ddof=0)), atol=1e-12)
    assert_allclose(
        res.llf, -120 * (np.log(2 * np.pi * np.sum(rss / sd**2) / 240) + 1) - 60 * np.log(sd).sum()
    )


@pytest.mark.parametrize("covariates", [None, "age"])
def test_scores_loadings_and_shares(df, covariates):
    res = penrrr.fit(
        PLAIN, df, rank=2, penalty="lasso", lam=0.3, covariates=covariates, standardize_y=False
    )
    U = np.column_stack([np.ones(120), *([df["age"]] if covariates else [])])
    X, Y = (sm.OLS(df[names].to_numpy(), U).fit().resid for names in (XS, YS))
    scores = X @ res.B.to_numpy()
    assert_allclose(res.transform(df), scores, atol=1e-10)
    pd.testing.assert_frame_equal(res.transform(), res.transform(df))
    correlations = np.corrcoef(np.hstack([X, Y, scores]).T)[:12, 12:]
    assert_allclose(res.loadings, correlations, atol=1e-10)
    assert list(res.loadings.loc["Y"].index) == YS
    assert_allclose(res.explained["X"], (correlations[:8] ** 2).mean(axis=0))
    left = [((Y - np.outer(f, a)) ** 2).sum() for f, a in zip(scores.T, res.A.to_numpy().T)]
    assert_allclose(res.explained["Y"], 1 - np.array(left) / (Y**2).sum())


def test_standardized_responses_come_back_in_their_units(df):
    res = penrrr.fit(PLAIN, df, rank=2, lam=0.1)
    sd = df[YS].std(ddof=0)
    scaled = penrrr.fit(PLAIN, df.assign(**(df[YS] / sd)), rank=2, lam=0.1, standardize_y=False)
    assert_allclose(res.coef, scaled.coef * sd, atol=1e-8)
    assert_allclose(res.coef, res.B @ res.A.T)
    assert_allclose(res.rsquared, scaled.rsquared)


def test_tidy_speaks_of_terms_and_their_columns(df):
    res = penrrr.fit(PLAIN + " + site", df, rank=3, lam=0.1, covariates="age")
    tidy = res.tidy()
    assert tidy["importance"].is_monotonic_decreasing
    assert list(tidy["column"][tidy["term"] == "site"]) == ["site[T.north]", "site[T.south]"]
    assert_allclose(tidy[list(res.B)], res.B.loc[tidy["column"]])
    assert list(res.params.index[:3]) == ["Intercept", "age", "X1"]


def test_changing_a_returned_table_leaves_the_fit_alone(df):
    res = penrrr.fit(PLAIN, df, rank=2)
    for name in ["coef", "params", "B", "A", "importance", "explained", "loadings", "resid"]:
        table, before = getattr(res, name), getattr(res, name).copy()
        table.iloc[:] = 0.0
        assert getattr(res, name).equals(before), name
    curve, before = res.cv_curve, res.cv_curve.copy()
    curve.loc[0, ["cv_error", "n_selected"]] = -1
    assert res.cv_curve.equals(before)


def test_at_equals_a_fresh_fit(df):
    res = penrrr.fit(PLAIN, df, rank=[1, 2, 3], penalty="scad")
    for lam in res.lam, 0.777:
        assert_allclose(res.at(lam=lam).coef, penrrr.fit(PLAIN, df, rank=res.rank, lam=lam).coef)
    one_se = penrrr.fit(PLAIN, df, rank=[1, 2, 3], penalty="scad", select="cv1se")
    assert_allclose(res.at(select="cv1se").coef, one_se.coef)
    assert_allclose(res.at(lam=9).at(select="cv").coef, res.coef)
    assert_allclose(res.at(rank=1).coef, penrrr.fit(PLAIN, df, rank=1, penalty="scad").coef)
    assert [len(res.at(n_selected=k).selected) for k in (0, 1, 4, 8)] == [0, 1, 4, 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"lam": 1, "n_selected": 2}, "exactly one"),
        ({"rank": 3}, "rank=3 was not tried; these were: 2"),
        ({"rank": 1.5}, "rank must be an integer"),
        ({"lam": -1}, "not negative"),
        ({"n_selected": 9}, "from 0 to 8"),
        ({"select": "bic"}, "no scores for select='bic'"),
    ],
)
def test_at_refuses(df, options, message):
    with pytest.raises(penrrr.InputError, match=message):
        penrrr.fit(PLAIN, df, rank=2, penalty="lasso").at(**options)


@pytest.mark.parametrize("lam", [None, 0.1])
def test_the_path_holds_the_importances_at_each_lambda(df, lam):
    res = penrrr.fit(PLAIN, df, rank=2, penalty="lasso", lam=lam)
    path = res.path
    assert path.index.is_monotonic_decreasing
    assert not path.iloc[0].any()
    for lam, row in path.iloc[5::12].iterrows():
        assert_allclose(row, res.at(lam=lam).importance[path.columns], atol=2e-3)


def test_the_curve_has_the_columns_in_use(df):
    res = penrrr.fit(PLAIN, df, rank=2, penalty="scad")
    curve, ends = res.cv_curve, ["n_selected", "cv_error", "cv_se", "converged"]
    assert list(curve) == [
        "rank",
        "penalty",
        "lam",
        "ridge",
        "whiten",
        "shrink",
        "per_response",
        *ends,
    ]
    assert curve["lam"][curve["cv_error"].round(9).idxmin()] == res.lam
    more = penrrr.fit(PLAIN, df, rank=2, ridge=[0, 1], refit="ols", select="bic").cv_curve
    assert list(more)[7:] == ["refit", "refit_lam", "n_selected", "bic", "converged"]
    assert penrrr.fit(PLAIN, df, rank=2, lam=0.1).cv_curve is None


def test_compare(df):
    tuned = penrrr.fit(PLAIN, df, rank=2, penalty="scad")
    few = penrrr.fit(PLAIN, df, rank=1, lam=0.5)
    table = penrrr.compare(tuned, few, mine=few)
    assert list(table) == ["scad (1)", "scad (2)", "mine"]
    assert table.loc["fit"].loc["rank"].tolist() == [2, 1, 1]
    assert table.iloc[2, 0] == pytest.approx(tuned.cv_curve["cv_error"].min())
    assert np.isnan(table.iloc[2, 1])
    for name, res in ("scad (1)", tuned), ("mine", few):
        assert {t for t, yes in table.loc["selected"][name].items() if yes} == set(res.selected)
    with pytest.raises(penrrr.InputError, match="one or more Results"):
        penrrr.compare([tuned, few])


def test_classes_come_back_as_labels(df):
    df["sick"], df["tall"] = np.where(df["Y2"] > 0, "yes", "no"), df["Y3"] > 0
    new = df.head(5).assign(X1=[np.nan, 0, 0, 0, 0])
    options = {"rank": 1, "penalty": None, "ridge": 0.1}
    res = penrrr.fit("sick + tall ~ X1 + X2", df, family="binomial", **options)
    labels, chance = res.predict(new, which="class"), res.predict(new)
    assert labels.iloc[0].isna().all()
    assert list(labels["sick"][1:] == "yes") == list(chance["sick"][1:] > 0.5)
    res = penrrr.fit("site ~ Y1 + X1", df, family="multinomial", **options)
    assert list(res.predict(df, which="class")) == list(res.predict(df).idxmax(axis=1))
    assert_allclose(res.fittedvalues.sum(axis=1), 1)
    with pytest.raises(penrrr.InputError, match="needs binomial or multinomial"):
        penrrr.fit(PLAIN, df, **options).predict(which="class")
