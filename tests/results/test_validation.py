"""`cross_validate`, `variance` and `compare`, against plain loops and vegan."""

from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import plain
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

import penrrr

YS, PLAIN = ["Y1", "Y2", "Y3", "Y4"], "Y1 + ... + Y4 ~ X1 + ... + X8"
OUTER, ONE = np.arange(120) % 3, {"rank": 2, "penalty": "lasso"}


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "scad", "select": "bic"}, ONE | {"loss": "sum", "lam": [9, 30]}]
)
def test_it_is_the_whole_call_without_each_fold(df, options):
    df["inner"] = np.arange(120) // 3 % 4
    options = options | {"cv": "inner", "weights": "w", "covariates": "age"}
    found = penrrr.fit(PLAIN, df, **options).cross_validate(OUTER, n_jobs=1)
    held, null = (df[YS] * np.nan for _ in "12")
    for k in range(3):
        train, test = df[k != OUTER], df[k == OUTER]
        held.loc[test.index] = penrrr.fit(PLAIN, train, **options).predict(test)
        for y in YS:
            wls = sm.WLS.from_formula(f"{y} ~ age", train, weights=train["w"]).fit()
            null.loc[test.index, y] = wls.predict(test)
    pd.testing.assert_frame_equal(found.predictions, held, atol=1e-6)
    own, base = (np.average((df[YS] - each) ** 2, 0, df["w"]) for each in (held, null))
    assert_allclose(found.rsquared, 1 - own / base, atol=1e-6)
    variances = np.diag(np.cov(df[YS].T, aweights=df["w"], ddof=0))
    expected = np.mean([own, base] / variances, axis=1)
    assert_allclose(found.table["cv_error"][["model", "null"]], expected, rtol=1e-6)
    assert f"null {expected[1]:#.4g}" in " ".join(str(found.summary()).split())


@pytest.mark.parametrize(
    "family", ["huber", "binomial", "poisson", "negbin", "multinomial", "trials", "gaps"]
)
def test_a_given_fit_scores_as_in_the_curve(df, family):
    rng, formula, options = np.random.default_rng(0), PLAIN, {"family": family}
    size, n = np.exp(df[YS] / df[YS].std() / 2), rng.integers(1, 9, (120, 4))
    if family == "trials":
        df[YS], options = rng.binomial(n, size / (1 + size)), {"family": "binomial", "trials": n}
    elif family == "gaps":
        df[["Y1", "X2"]] = df[["Y1", "X2"]].mask(rng.random((120, 2)) < 0.1)
        options = {"missing": "impute", "weights": "w"}
    elif family == "multinomial":
        formula = "site ~ Y1 + X1 + X2"
    elif family != "huber":
        df[YS] = np.minimum(
            rng.poisson(size.mul(df["w"] / 2, axis=0)), 1 if family == "binomial" else 99
        )
        options["offset"] = "np.log(w)"
    options |= ONE | {"control": penrrr.Control(tol=1e-8)}
    curve = penrrr.fit(formula, df, lam=[50, 0.05], cv=OUTER, **options).cv_curve
    table = penrrr.fit(formula, df, lam=0.05, **options).cross_validate(OUTER, n_jobs=1).table
    assert_allclose(table.loc[["null", "model"], ["cv_error", "cv_se"]], curve.iloc[:, -3:-1], 1e-4)
    assert table.loc["ridge", "cv_error"] < table.loc["null", "cv_error"]


def test_the_ridge_is_as_good_as_scikit_learns():
    df, _ = penrrr.datasets.simulate(n=120, p=60, q=4, rank=2, p0=30, sigma2=40)
    X, Y = scale(df.filter(like="X")), scale(df[YS])
    table = penrrr.fit("Y1 + ... + Y4 ~ .", df, lam=0.1, **ONE).cross_validate(OUTER).table
    ridge, errors = RidgeCV(np.logspace(-1, 4, 30)), []
    for test in np.arange(3)[:, None] == OUTER:
        errors.append((ridge.fit(X[~test], Y[~test]).predict(X[test]) - Y[test]) ** 2)
    assert table.loc["ridge", "cv_error"] == pytest.approx(np.mean(errors), rel=0.03)


def test_outer_folds_keep_groups_whole_and_are_not_the_fits_own():
    rng = np.random.default_rng(0)
    twins = rng.normal(size=(20, 43)).repeat(3, axis=0) + 0.01 * rng.normal(size=(60, 43))
    options = {"rank": 3, "penalty": None, "ridge": [0.01, 0.011], "cv": 5}
    leaky, whole = (
        penrrr.PenalizedRRR(twins[:, :3], twins[:, 3:], groups=groups, time=False).fit(**options)
        for groups in (None, np.arange(60) // 3)
    )
    assert leaky.cross_validate().rsquared.min() > 0.5
    assert whole.cross_validate(repeats=2).rsquared.mean() < 0
    fixed = whole.at(rank=3).cross_validate().table.loc["null", "cv_error"]
    assert fixed != pytest.approx(whole.record.outcome.null_error, rel=1e-4)
    with pytest.raises(penrrr.InputError, match="keep each group whole"):
        whole.cross_validate(np.arange(60) % 3)


def test_what_cross_validate_says_and_refuses(df, tmp_path):
    res = penrrr.fit(PLAIN, df, cv=3, **ONE)
    said = " ".join(str(res.at(n_selected=2).cross_validate(3, 2)).split())
    assert "3-fold CV, twice" in said
    assert "optimistic" in said
    for options, message in ({"cv": 1}, "at least 2"), ({"cv": OUTER, "repeats": 2}, "a number"):
        with pytest.raises(penrrr.InputError, match=message):
            res.cross_validate(**options)
    with pytest.raises(penrrr.InputError, match="or fit with more folds"):
        penrrr.fit(PLAIN, df, cv=OUTER > 0, **ONE).cross_validate(OUTER > 0)
    res.save(tmp_path / "a", remove_data=True)
    with pytest.raises(penrrr.InputError, match="needs the training rows"):
        penrrr.load(tmp_path / "a").cross_validate()


@pytest.mark.parametrize(
    ("scaled", "parts", "eigenvalues", "shares"),
    [
        (
            False,
            [0.394276, 0.1151864, 0.09240171],
            [0.04470059, 0.02042633],
            [0.2343579, 0.1767323],
        ),
        (True, [35, 6.94404, 7.556634], [3.616521, 1.5365], [0.2159038, 0.14126]),
    ],
)
def test_variance_is_vegans_partial_rda(shared, scaled, parts, eigenvalues, shares):
    """The figures are vegan 2.6-4's."""
    mite = pd.read_csv(shared / "data/real/mite.csv.gz", keep_default_na=False)
    counts = mite.filter(regex="^y_")
    Y, X = np.sqrt(counts.div(counts.sum(axis=1), axis=0)), ["SubsDens", "WatrCont", "Substrate"]
    model = penrrr.PenalizedRRR(
        Y, mite[X], covariates=mite[["Topo", "Shrub"]], standardize_y=scaled
    )
    res = model.fit(rank=8, penalty=None)
    table = res.variance
    assert_allclose(table["variance"][["total", "covariates", "terms"]], parts, 1e-6)
    assert_allclose(table.loc["terms", ["share", "adj_rsquared"]], shares, 1e-6)
    assert_allclose(res.ordination().shares[:2] * table["variance"]["total"], eigenvalues, 1e-6)
    assert_allclose(table[:3].sum(), table.loc["total"])


def test_the_covariates_share_is_kept_apart(df):
    df["Y1"] += df["age"]
    res = penrrr.fit("Y1 ~ X5 + X6", df, covariates="age", rank=1, lam=9)
    ols = sm.OLS.from_formula("Y1 ~ age", df).fit()
    assert_allclose(res.variance.iloc[0, 1:], [ols.rsquared, ols.rsquared_adj])
    said = " ".join(str(res.summary()).split())
    assert "R-squared: 0.000 by terms" in said
    assert f"{ols.rsquared:.3f} by covariates" in said


def test_compare_refuses_errors_that_do_not_compare(df, tmp_path):
    def forms(formula=PLAIN, data=df, **options):
        res = penrrr.fit(formula, data, **ONE | {"cv": 3, "lam": [0.1, 0.2]} | options)
        res.save(tmp_path / "a", remove_data=True)
        return res, penrrr.load(tmp_path / "a")

    first = forms()
    for a, b in product(first, forms("Y4 + Y3 + Y2 + Y1 ~ X1 + X2", covariates="age")):
        assert penrrr.compare(a, b).loc["fit"].loc["cv_error"].notna().all()
    for others, cause in (
        (forms(seed=1), "different folds"),
        (forms(standardize_y=False), "different scales"),
        (forms(family="huber"), "different families"),
        (forms(weights="w"), "different rows"),
        (forms(data=df[1:]), "different rows"),
        (forms(data=df.assign(Y1=df["Y1"].to_numpy()[::-1])), "different rows"),
    ):
        for a, b in product(first, others):
            with pytest.raises(penrrr.InputError, match=f"{cause}.*cv_error=False"):
                penrrr.compare(a, b)
        assert "cv_error" not in penrrr.compare(a, b, cv_error=False).loc["fit"].index

    df["fold"] = OUTER
    lazy = forms(data=dd.from_pandas(df, 2), cv="fold")[0]
    assert_allclose(*penrrr.compare(lazy, forms(cv="fold")[0]).iloc[2])
    with pytest.raises(penrrr.InputError, match="different folds"):
        penrrr.compare(lazy, first[0])


@pytest.mark.parametrize("shape", [(60, 10), (40, 300)])
@pytest.mark.parametrize(("lam", "ridge"), [(0, 3), (0, 1e-3), (0.2, 1), (0.3, 0)])
def test_the_adjusted_share_counts_effective_degrees_of_freedom(shape, lam, ridge):
    Y, X = plain.draw(*shape)
    res, n = plain.fit(Y, X, rank=5, penalty="lasso", lam=lam, ridge=ridge), len(X)
    norms = res.importance.to_numpy()
    Z, weights = plain.standardized(X)[:, norms > 0], ridge + lam / norms[norms > 0]
    left = np.eye(n) - 1 / n - Z @ np.linalg.solve(Z.T @ Z + n * np.diag(weights), Z.T)
    noise = np.sum(res.resid.to_numpy() ** 2) / np.sum(left**2)
    adjusted = 1 - noise / Y.var(axis=0, ddof=1).sum()
    assert res.variance.loc["terms", "adj_rsquared"] == pytest.approx(adjusted, abs=1e-5)


@pytest.mark.parametrize("ridge", [0.01, 3, 100])
def test_a_wide_ridge_explains_nothing_of_noise(ridge):
    rng = np.random.default_rng(0)
    res = plain.fit(
        rng.normal(size=(60, 30)), rng.normal(size=(60, 300)), penalty=None, rank=30, ridge=ridge
    )
    assert abs(res.variance.loc["terms", "adj_rsquared"]) < 0.05


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "huber"])
def test_the_adjusted_share_of_a_wide_shrunk_fit_is_a_share(family):
    drawn = "gaussian" if family == "huber" else family
    df, _ = penrrr.datasets.simulate(n=40, p=80, q=12, family=drawn)
    options = {"penalty": None, "rank": 6, "ridge": 2, "shrink": 0.01, "family": family}
    terms = penrrr.fit("Y1+...+Y12 ~ .", df, **options).variance.loc["terms"]
    assert 0 < terms["adj_rsquared"] < terms["share"]


@pytest.mark.parametrize(("lam", "ridge"), [(0, 0), (0, 0.5), (0.01, 0.5)])
def test_every_level_of_a_wide_factor_counts(lam, ridge):
    rng, n, levels = np.random.default_rng(0), 1600, 400
    rows = pd.DataFrame(rng.normal(size=(n, 2)), columns=["y1", "y2"])
    rows["site"] = pd.Categorical(np.arange(n) % levels)
    res = penrrr.fit("y1 + y2 ~ site", rows, rank=2, penalty="lasso", lam=lam, ridge=ridge)
    weight = ridge + lam * np.sqrt(levels - 1) / res.importance["site"]
    left = n - levels + (levels - 1) * (weight / (1 + weight)) ** 2
    share, adjusted = res.variance.loc["terms", ["share", "adj_rsquared"]]
    assert adjusted == pytest.approx(1 - (1 - share) * (n - 1) / left, abs=1e-6)
