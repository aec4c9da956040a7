import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain import draw, fit, frame
from scipy import sparse, stats
from statsmodels.stats.multitest import multipletests

import penrrr
from penrrr.datasets import simulate

PLAIN = {"penalty": None, "standardize_y": False}
GIVEN = {"rank": 2, "penalty": "lasso", "lam": 0.1, "standardize_y": False}
TRUE = ["X1", "X2", "X3", "X4"]


def assert_equal_to(found, theirs, skip):
    """`theirs` has a statsmodels result for each response, whose first rows are not terms."""
    bounds = found.conf_int(0.1)
    for name, one in zip(found.params, theirs, strict=True):
        for field in "params", "bse", "pvalues":
            assert_allclose(getattr(found, field)[name], getattr(one, field)[skip:], 1e-4, 1e-7)
        ours = bounds.xs(name, axis=1, level=1)
        assert_allclose(ours, one.conf_int(0.1)[skip:], 1e-4, 1e-6)


@pytest.mark.parametrize("options", [{"rank": 5, **PLAIN}, GIVEN])
def test_the_classical_covariance_gives_weighted_least_squares(options):
    (Y, X), w = draw(), 1.0 + np.arange(80) % 3
    found = fit(Y, X[:, 1:], covariates=X[:, :1], weights=w, **options).infer("nonrobust")
    assert_equal_to(found, [sm.WLS(y, sm.add_constant(X), w).fit() for y in Y.T], 2)


FAMILIES = {
    "binomial": ("binomial", sm.families.Binomial()),
    "poisson": ("poisson", sm.families.Poisson()),
    "gamma": (gamma := sm.families.Gamma(sm.families.links.Log()), gamma),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_classical_covariance_gives_each_responses_glm(name):
    ours, theirs = FAMILIES[name]
    df, _ = simulate(n=200, p=4, q=2, family="poisson" if name == "gamma" else name)
    Y, X = df.to_numpy()[:, :2] + (name == "gamma"), df.to_numpy()[:, 2:]
    Y[:9, 0], offset = np.nan, np.linspace(-0.5, 0.5, 200)
    res = fit(Y, X, family=ours, offset=offset, missing="observed", rank=2, **PLAIN)
    D = sm.add_constant(X)
    models = [sm.GLM(y, D, theirs, offset, missing="drop").fit(tol=1e-12) for y in Y.T]
    assert_equal_to(res.infer("nonrobust"), models, 1)


def test_classes_get_the_multinomial_logits_errors():
    df, _ = simulate(n=300, p=3, q=3, family="multinomial")
    found = penrrr.fit("Y ~ .", df, family="multinomial", rank=2, penalty=None).infer("nonrobust")
    logit = sm.MNLogit(df["Y"].cat.codes.to_numpy(), sm.add_constant(df.iloc[:, 1:].to_numpy()))
    logit, centre = logit.fit(disp=0), (np.eye(3) - 1 / 3)[:, 1:]
    assert_allclose(found.params, logit.params[1:] @ centre.T, atol=1e-5)
    blocks = [logit.cov_params()[j::4, j::4] for j in (1, 2, 3)]
    assert_allclose(found.bse**2, [np.diag(centre @ V @ centre.T) for V in blocks], 1e-4)


def test_trials_count_as_in_a_binomial_glm():
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(60, 3)), rng.integers(1, 20, 60)
    Y = rng.binomial(trials[:, None], stats.logistic.cdf(X[:, :2]))
    model = penrrr.PenalizedRRR(Y, X, family="binomial", trials=trials)
    D, family = sm.add_constant(X), sm.families.Binomial()
    theirs = [sm.GLM(np.c_[y, trials - y], D, family).fit() for y in Y.T]
    assert_equal_to(model.fit(rank=2, penalty=None).infer("nonrobust"), theirs, 1)


def test_a_robust_fit_gets_an_m_estimators_errors():
    Y, X = draw(n=1500, p=3, p0=3, q=2)
    Y = 50 * (Y + 20 * (np.random.default_rng(0).random(Y.shape) < 0.05))
    found = fit(Y, X, family="huber", rank=2, penalty=None).infer("nonrobust")
    scale = sm.robust.scale.HuberScale(d=1.345)
    theirs = [sm.RLM(y, sm.add_constant(X)).fit(scale_est=scale) for y in Y.T]
    assert_allclose(found.params.T, [each.params[1:] for each in theirs], atol=0.05)
    assert_allclose(found.bse.T, [each.bse[1:] for each in theirs], 0.03)


def test_two_classes_are_a_binomial_response():
    Y, X = draw(q=1, rank=1, p=4, noise=4)
    binomial, classes = (
        fit(1 * (Y > 3), X, family=family, rank=1, penalty=None).infer()
        for family in ("binomial", "multinomial")
    )
    assert_allclose(classes.terms, binomial.terms, 1e-3)
    assert_allclose(2 * classes.bse.iloc[:, 1], binomial.bse.iloc[:, 0], 1e-3)


def test_with_many_rows_the_sandwich_is_statsmodels():
    Y, X = draw(n=4000, p=3, p0=3, q=2)
    Y, groups = Y * (1 + X[:, :1] ** 2), np.argsort(np.argsort(X[:, 1])) // 4
    models = [sm.OLS(y, sm.add_constant(X)) for y in Y.T]
    theirs = [model.fit().HC3_se[1:] for model in models]
    assert_allclose(fit(Y, X, **GIVEN).infer().bse.T, theirs, 0.005)
    theirs = [
        model.fit(cov_type="cluster", cov_kwds={"groups": groups}).bse[1:] for model in models
    ]
    assert_allclose(fit(Y, X, groups=groups, **GIVEN).infer().bse.T, theirs, 0.01)


def test_with_groups_it_is_the_scaled_jackknife_with_about_bell_and_mccaffreys_freedom():
    (Y, X), groups = draw(n=90, p=3, p0=3, q=2), np.sort(np.arange(90) % 25 % 16)
    X[:, 0] = groups % 2
    found, D = fit(Y, X, groups=groups, **GIVEN).infer(), sm.add_constant(X)
    whole = np.linalg.pinv(D)[1:]
    changes = np.array([np.linalg.pinv(D * (groups != g)[:, None])[1:] - whole for g in range(16)])
    size = (whole**2).sum(axis=1, keepdims=True)
    inflation = (changes**2).sum(axis=(0, 2))[:, None] / size  # under independent errors
    jackknife = ((changes @ Y) ** 2).sum(axis=0) / inflation
    excess = np.maximum(jackknife - size * [sm.OLS(y, D).fit().scale for y in Y.T], 0)
    assert 0 < np.count_nonzero(excess) < excess.size
    assert_allclose(found.bse**2, jackknife + (inflation - 1) * excess)
    grams = np.einsum("gjn,hjn->jgh", changes, changes)
    exact = np.einsum("jgg->j", grams) ** 2 / (grams**2).sum(axis=(1, 2))
    assert_allclose(found.df["Y1"], exact, rtol=0.1)


def test_with_one_response_a_factors_test_is_anovas():
    df = frame(*draw(q=1, p=2, p0=2, rank=1)).assign(site=list("abcd") * 20)
    terms = penrrr.fit("Y1 ~ .", df, rank=1, penalty=None).infer("nonrobust").terms
    anova = sm.stats.anova_lm(sm.OLS.from_formula("Y1 ~ X1 + X2 + site", df).fit(), typ=2)
    assert_allclose(terms.iloc[:, :3], anova.loc[terms.index, ["F", "df", "PR(>F)"]], 1e-6)


def test_the_tables_agree_with_one_another():
    res = fit(*draw(), **GIVEN)
    found, pairs = res.infer(), res.infer().pairs
    for table in found.terms, pairs:
        assert_allclose(table["qvalue"], multipletests(table["pvalue"], method="fdr_bh")[1])
    row = pairs.set_index(["term", "response"]).loc["X3", "Y2"]
    assert row["estimate"] == found.params.loc["X3", "Y2"]
    assert row["upper"] == found.conf_int()["upper"].loc["X3", "Y2"]
    assert ((pairs["pvalue"] < 0.05) == (pairs["lower"] * pairs["upper"] > 0)).all()
    found.params.iloc[:] = 0.0
    assert res.infer().params.all(axis=None)
    assert "std err" in str(found.summary())


@pytest.mark.parametrize("p", [12, 150])
@given(seed=st.integers(0, 1000))
def test_units_and_order_change_no_p_value(p, seed):
    (Y, X), rng = draw(p=p, seed=seed), np.random.default_rng(seed)
    rows, columns, units = rng.permutation(80), rng.permutation(p), 10 ** rng.uniform(-3, 3, p)
    null = {"rank": 1, "penalty": "lasso", "lam": 1e9}
    one = fit(Y, X, **null).infer()
    other = fit((Y * [1, 10, 100, 1e-3, -1] + 50)[rows], (X * units)[rows][:, columns], **null)
    assert_allclose(other.infer().terms["pvalue"], one.terms["pvalue"].iloc[columns], 1e-5, 1e-12)


@pytest.mark.parametrize("p", [20, 200])
@pytest.mark.parametrize("kind", ["plain", "unequal", "groups"])
def test_intervals_and_tests_hold_their_level(kind, p):
    covered, null, found = [], [], []
    for seed in range(15):
        rng, model = np.random.default_rng(seed), {}
        X, errors, coef = rng.normal(size=(120, p)), rng.normal(size=(120, 6)), np.zeros((p, 6))
        coef[:4] = rng.normal(size=(4, 2)) @ rng.normal(size=(2, 6))
        if kind == "unequal":
            X[:40], errors[:40] = 2 * X[:40], 3 * errors[:40]
        if kind == "groups":
            model["groups"] = site = np.arange(120) // 3
            X, errors = (each + rng.normal(size=each.shape)[site] for each in (X, errors))
        result = fit(X @ coef + errors, X, rank=6, penalty=None, ridge=1.0, **model).infer()
        bounds = result.conf_int()
        covered.append((bounds["lower"] <= coef) & (coef <= bounds["upper"]))
        null.append(result.terms["pvalue"][4:] < 0.05)
        found.append(result.terms["qvalue"][:4] < 0.1)
    assert 0.93 < np.mean(covered) < 0.98
    assert np.mean(null) < 0.05 + 3 * np.sqrt(0.05 / np.size(null))
    assert np.mean(found) > 0.8


def test_more_responses_than_rows():
    terms = fit(*draw(n=40, p=60, q=100, rho=0), **GIVEN).infer().terms
    assert list(terms.index[terms["qvalue"] < 0.01]) == TRUE


def test_a_fit_that_was_shrunk_too_far_still_gets_true_intervals():
    df, truth = simulate(n=3000, p=6, q=4, p0=3, family="poisson")
    res = penrrr.fit("Y1 + ... + Y4 ~ .", df, family="poisson", rank=1, penalty="lasso", lam=100)
    found = res.infer()
    assert not res.selected
    assert ((found.params - truth.coef) / found.bse).abs().max(axis=None) < 3.2


def test_a_run_of_zeros_is_no_discovery():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(600, 3)), 1.0 * rng.poisson(0.03, (600, 2))
    X[:, 0], Y[:30] = np.arange(600) < 30, 0.0
    found = fit(Y, X, family="poisson", **GIVEN).infer()
    assert found.terms.loc["X1", "pvalue"] > 0.1
    assert (found.pvalues.loc["X1"] > 0.1).all()


@pytest.mark.filterwarnings("ignore::penrrr.DataWarning")
def test_what_cannot_be_identified_is_missing_and_spoils_nothing():
    Y, X = draw(p=5)
    clean = fit(Y, X, **GIVEN).infer()
    res = fit(np.c_[Y, np.ones(80)], np.c_[X, X[:, 0], np.ones(80)], **GIVEN)
    found = res.infer()
    assert list(found.terms.index[found.terms["pvalue"].isna()]) == ["X1", "X6", "X7"]
    assert found.bse["Y6"].isna().all()
    assert_allclose(found.bse.iloc[1:5, :5], clean.bse.iloc[1:])
    assert res.infer(correlation=0.99).terms.loc["X1, X6", "pvalue"] < 1e-4


def test_an_effect_at_a_timestamp_of_zero_is_not_passed_off_as_another():
    df = frame(*draw(p=2, p0=2)).assign(site=list("ab") * 40, t=np.arange(80.0))
    near, far = (
        penrrr.fit("Y1 + Y2 ~ site * t", data, rank=2, penalty=None).infer()
        for data in (df, df.assign(t=df["t"] + 1.7e9))
    )
    assert far.params.loc["site[T.b]"].isna().all()
    assert "center() that variable" in far.note
    assert_allclose(far.conf_int().iloc[1:], near.conf_int().iloc[1:], 1e-6)


@pytest.mark.parametrize("p", [10, 120])
def test_near_twins_are_found_as_a_set(p):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(100, p))
    X[:, 1] = -X[:, 0] + 0.02 * X[:, 1]
    res = fit(
        X[:, :1] * [1, -1, 0.5] + rng.normal(size=(100, 3)), X, rank=1, penalty="hard", lam=0.5
    )
    assert res.infer().terms["qvalue"].min() > 0.1
    sets = res.infer(correlation=0.8).terms
    assert sets.loc[sets["qvalue"] < 0.01, "members"].tolist() == [["X1", "X2"]]
    ((term, proxy, r),) = res.proxies().to_numpy()
    assert ([term], {term, proxy}) == (res.selected, {"X1", "X2"})
    assert r == pytest.approx(stats.pearsonr(X[:, 0], X[:, 1])[0])


def test_a_factors_proxy_has_their_multiple_correlation():
    df = frame(*draw(p=2, p0=2)).assign(site=list("abcd") * 20)
    df["depth"] = df["site"].map({"a": 0, "b": 5, "c": 1, "d": 3}) + np.sin(np.arange(80))
    df["Y1"] += 5 * df["depth"]
    res = penrrr.fit("Y1 + Y2 ~ site + depth", df, rank=1, penalty="lasso").at(n_selected=1)
    expected = sm.OLS.from_formula("depth ~ site", df).fit().rsquared ** 0.5
    assert res.proxies().to_numpy().tolist() == [["depth", "site", pytest.approx(expected)]]


def test_sparse_and_dask_data_give_the_same():
    dd = pytest.importorskip("dask.dataframe")
    Y, X = draw()
    res = fit(Y, X, **GIVEN)
    scattered = penrrr.PenalizedRRR(Y, sparse.csc_array(X)).fit(rank=2, penalty=None)
    assert_allclose(scattered.infer().terms, res.infer().terms, 1e-6)
    df = dd.from_pandas(frame(Y, X).assign(site=np.arange(80) // 4), npartitions=3)
    lazy = penrrr.fit("Y1 + ... + Y5 ~ . - site", df, **GIVEN)
    assert_allclose(lazy.infer().terms, res.infer("nonrobust").terms, 1e-6)
    assert_allclose(lazy.infer().conf_int(), res.infer("nonrobust").conf_int(), 1e-6)
    pd.testing.assert_frame_equal(lazy.proxies(0.2), res.proxies(0.2))
    with pytest.raises(penrrr.InputError, match="To allow for the groups"):
        penrrr.fit("Y1 + ... + Y5 ~ .", df, groups="site", **GIVEN).infer()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.infer("HC9"), "cov_type='HC9' is not one of"),
        (lambda res: res.infer(correlation=80), "correlation must lie between 0 and 1"),
        (lambda res: res.proxies(None), "correlation must lie between 0 and 1"),
        (lambda res: res.infer().conf_int(95), "alpha must lie between 0 and 1"),
        (lambda res: res.plot_intervals(responses="y1"), "Did you mean 'Y1'"),
        (lambda res: res.plot_intervals(res.coef), "must be what this fit's infer"),
        (lambda _: fit(*draw(n=4, p=30), **GIVEN).infer(), "at least 4 rows beyond"),
    ],
)
def test_refusals_name_their_cause(call, message):
    with pytest.raises(penrrr.InputError, match=message):
        call(fit(*draw(), **GIVEN))


def test_the_plot_draws_the_intervals():
    res = fit(*draw(), **GIVEN)
    (ax,) = res.plot_intervals(responses="Y2", alpha=0.2, max_terms=3, labels={"Y2": "$5 a day"})
    found = res.infer()
    rows = found.terms["pvalue"].nsmallest(3).index
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends, found.conf_int(0.2).xs("Y2", axis=1, level=1).loc[rows])
    assert [label.get_text() for label in ax.get_yticklabels()] == list(rows)
    assert ax.get_title() == r"\$5 a day"
