import warnings

import numpy as np
import pandas as pd
import plain
import pytest
import statsmodels.api as sm
from plain import fit
from scipy import special, stats

import penrrr

FAMILY, LINK = sm.families, sm.families.links
SPIDERS = "Alopacce + ... + Zoraspin ~ ."


def draw(family, n=150, p=6, q=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    eta = 0.35 * X[:, :3] @ rng.normal(size=(3, 2)) @ rng.normal(size=(2, q))
    Y = {
        "gaussian": lambda: eta + rng.normal(size=eta.shape),
        "binomial": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(1 + eta)),
        "negbin": lambda: rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, eta.shape)),
        "gamma": lambda: np.exp(eta) * rng.gamma(3, 1 / 3, eta.shape),
        "multinomial": lambda: (eta + rng.gumbel(size=eta.shape)).argmax(axis=1),
    }[family]()
    return Y, 2 * X + 1


@pytest.fixture(scope="module")
def spiders(shared):
    return pd.read_csv(shared / "data" / "hspider.csv")


@pytest.fixture(scope="module")
def vowel(shared):
    return (
        pd.read_csv(shared / "data" / "vowel.csv").query("split == 'train'").drop(columns="split")
    )


@pytest.mark.parametrize(("rank", "vgam"), [(1, 2650.7288), (2, 1553.4953), (3, 1280.2324)])
def test_spiders_reach_vgams_deviance(spiders, rank, vgam):
    res = penrrr.fit(SPIDERS, spiders, family="poisson", penalty=None, rank=rank)
    Y = spiders.to_numpy()[:, 6:]
    mu = np.exp(sm.add_constant(spiders.to_numpy()[:, :6]) @ res.params.to_numpy())
    assert res.deviance == pytest.approx(2 * special.kl_div(Y, mu).sum())
    assert np.linalg.matrix_rank(res.coef, 1e-9) == rank
    assert res.deviance <= vgam * (1 + 1e-5)


@pytest.mark.parametrize(("rank", "vgam"), [(1, 1677.2917), (2, 1052.0391), (3, 921.8747)])
def test_vowels_reach_vgams_deviance(vowel, rank, vgam):
    res = penrrr.fit("y ~ .", vowel, family="multinomial", penalty=None, rank=rank)
    own = res.fittedvalues.to_numpy()[np.arange(len(vowel)), vowel["y"] - 1]
    assert res.deviance == pytest.approx(-2 * np.log(own).sum())
    assert np.linalg.matrix_rank(res.coef, 1e-9) == rank
    assert res.deviance <= vgam * (1 + 1e-5)


@pytest.mark.parametrize(
    ("data", "family"),
    [
        ("binomial", FAMILY.Binomial()),
        ("binomial", FAMILY.Binomial(LINK.Probit())),
        ("binomial", FAMILY.Binomial(LINK.CLogLog())),
        ("poisson", FAMILY.Poisson()),
        ("negbin", FAMILY.NegativeBinomial(alpha=0.4)),
        ("gamma", FAMILY.Gamma(LINK.Log())),
        ("poisson", FAMILY.Tweedie(LINK.Log(), var_power=1.5)),
    ],
)
def test_full_rank_is_statsmodels_glm(data, family):
    Y, X = draw(data)
    rng = np.random.default_rng(1)
    w, offset = rng.uniform(0.5, 1.5, len(Y)), 0.2 * rng.normal(size=Y.shape)
    w /= w.mean()
    options = {"covariates": X[:, :1], "weights": w, "offset": offset, "family": family}
    res = fit(Y, X[:, 1:], rank=4, penalty=None, **options)
    theirs = [
        sm.GLM(y, sm.add_constant(X), family, offset=o, freq_weights=w).fit(tol=1e-12)
        for y, o in zip(Y.T, offset.T)
    ]
    np.testing.assert_allclose(res.params.T, [each.params for each in theirs], atol=2e-6)
    np.testing.assert_allclose(res.fittedvalues.T, [each.mu for each in theirs], rtol=1e-5)
    shares = [1 - each.deviance / each.null_deviance for each in theirs]
    np.testing.assert_allclose(res.rsquared, shares, atol=1e-7)
    if isinstance(family, FAMILY.Binomial | FAMILY.Poisson | FAMILY.NegativeBinomial):
        assert res.aic == pytest.approx(sum(each.aic for each in theirs))


def test_full_rank_negbin_is_statsmodels_maximum_likelihood():
    Y, X = draw("negbin")
    res = fit(Y, X, family="negbin", rank=4, penalty=None)
    theirs = [
        sm.NegativeBinomial(y, sm.add_constant(X)).fit(gtol=1e-7, maxiter=500, disp=0) for y in Y.T
    ]
    ours = np.vstack([res.params, res.dispersion]).T
    np.testing.assert_allclose(ours, [each.params for each in theirs], atol=1e-5)
    assert res.aic == pytest.approx(sum(each.aic for each in theirs))


def test_full_rank_multinomial_is_mnlogit(vowel):
    res = penrrr.fit("y ~ .", vowel, family="multinomial", penalty=None, rank=10)
    theirs = sm.MNLogit(vowel["y"], sm.add_constant(vowel.drop(columns="y"))).fit(disp=0)
    np.testing.assert_allclose(res.fittedvalues, theirs.predict(), atol=1e-5)
    np.testing.assert_allclose(res.params.sum(axis=1), 0, atol=1e-7)
    assert res.aic == pytest.approx(theirs.aic)
    assert (res.predict(which="class") == theirs.predict().argmax(axis=1) + 1).all()


def test_the_multinomial_lasso_is_glmnets(vowel):
    # glmnet 4.1-6: family="multinomial", type.multinomial="grouped", thresh=1e-14, lambda=0.05
    deviance = 1482.00690
    norms = [
        2.702155,
        2.205877,
        0.108342,
        0.33756,
        2.245558,
        1.482483,
        0.809467,
        1.525042,
        0.15235,
        0.309096,
    ]
    res = penrrr.fit("y ~ .", vowel, family="multinomial", penalty="lasso", rank=10, lam=0.05)
    assert res.deviance == pytest.approx(deviance, rel=1e-6)
    np.testing.assert_allclose(np.linalg.norm(res.coef, axis=1), norms, atol=2e-5)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negbin", "multinomial"])
@pytest.mark.parametrize("penalty", ["lasso", "scad", "hard"])
@pytest.mark.parametrize("p", [8, 200])
def test_optimality(family, penalty, p):
    Y, X = draw(family, p=p)
    if family != "multinomial":
        Y = np.where(np.random.default_rng(0).random(Y.shape) < 0.1, np.nan, Y)
    options = {"family": family, "missing": "observed", "rank": 2, "penalty": penalty}
    null = fit(Y, X, lam=1e3, **options)
    Y0 = np.eye(4)[Y] if family == "multinomial" else Y

    def pull(res):
        mu, alpha = (
            res.fittedvalues.to_numpy(),
            res.dispersion.to_numpy() if family == "negbin" else 0,
        )
        R = np.nan_to_num((Y0 - mu) / (1 + alpha * mu))
        assert np.abs(R.mean(axis=0)).max() < 1e-6
        variance = {"gaussian": 1, "poisson": mu, "negbin": mu / (1 + alpha * mu)}
        return plain.standardized(X).T @ R / len(X), np.mean(variance.get(family, mu * (1 - mu)))

    E, v0 = pull(null)
    top = np.linalg.norm(E, axis=1).max()
    res = fit(Y, X, lam=0.55 * top, ridge=0.01, **options)
    C = res.coef.to_numpy() * X.std(axis=0)[:, None]
    assert res.converged and 0 < len(res.selected) < p

    def slope(t):
        return plain.DERIVATIVES[penalty](v0 * t, res.lam)

    assert plain.violation(pull(res)[0] - 0.01 * C, C, 2, slope, res.lam) <= 1e-5 * top


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_cv_is_the_naive_loop_on_observed_cells(family):
    Y, X = draw(family)
    if family != "multinomial":
        Y = np.where(np.random.default_rng(0).random(Y.shape) < 0.1, np.nan, Y)
    fold, lams = np.arange(len(Y)) % 3, [0.15, 0.08, 0.04]
    options = {"family": family, "missing": "observed", "rank": 2, "penalty": "lasso"}
    curve = fit(Y, X, lam=lams, cv=fold, **options).cv_curve
    for lam, error in zip(lams, curve["cv_error"]):
        cells = []
        for k in range(3):
            y = Y[fold == k]
            mu = (
                fit(Y[fold != k], X[fold != k], lam=lam, **options).predict(X[fold == k]).to_numpy()
            )
            if family == "multinomial":
                cells.append(-2 * np.log(mu[np.arange(len(y)), y]))
            elif family == "binomial":
                cells.append(-2 * stats.bernoulli.logpmf(y, mu))
            else:
                cells.append(2 * special.kl_div(y, mu) if family == "poisson" else (y - mu) ** 2)
        assert error == pytest.approx(np.nanmean(cells), rel=2e-4)


def test_holes_are_filled_and_full_rank_is_each_responses_own_ols():
    Y, X = draw("gaussian")
    Y[np.random.default_rng(0).random(Y.shape) < 0.2] = np.nan
    Y[:, 0] = np.nan_to_num(Y[:, 0])
    res = fit(Y, X, missing="observed", rank=4, penalty=None)
    D = sm.add_constant(X)
    expected = [sm.OLS(y, D, missing="drop").fit().predict(D) for y in Y.T]
    np.testing.assert_allclose(res.fittedvalues.T, expected, atol=1e-6)
    np.testing.assert_array_equal(res.resid.isna(), np.isnan(Y))


def test_mixed_families_do_not_depend_on_a_gaussians_units():
    X = draw("poisson")[1]
    Y = pd.DataFrame(
        {name: draw(name)[0][:, k] for k, name in enumerate(["poisson", "gaussian", "binomial"])}
    )
    Y["binomial"] = np.where(Y["binomial"], "yes", "no")
    options = {"family": {name: name for name in Y}, "rank": 2, "lam": 0.1}
    res, scaled = (
        fit(Y, X, **options),
        fit(Y.assign(gaussian=1e4 * Y["gaussian"] + 1e9), X, **options),
    )
    assert res.selected
    np.testing.assert_allclose(scaled.coef / [1, 1e4, 1], res.coef, atol=1e-5)
    assert "binomial is 1 for 'yes'" in " ".join(str(res.summary()).split())


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "multinomial"])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "bridge", "select": "bic"},
        {"penalty": "adaptive", "select": "gcv"},
        {"penalty": "mcp", "rank": None, "select": "ebic"},
        {"penalty": "hard", "refit": ["ols", "lasso"], "select": "aic"},
        {"penalty": None, "ridge": [0.01, 0.1], "cv": 2},
        {"penalty": "lasso", "penalty_factor": {"X4": 0}, "cv": 2},
    ],
    ids=lambda options: str(options["penalty"]),
)
def test_every_option_finds_the_signal_with_every_family(family, options):
    Y, X = draw(family, n=400, seed=2)
    data = plain.frame(Y.reshape(400, -1), X).assign(site=np.arange(400) % 3)
    left = "Y1" if family == "multinomial" else "Y1+...+Y4"
    res = penrrr.fit(
        f"{left} ~ X1+...+X5 + C(site)",
        data,
        **{"rank": 2} | options,
        family=family,
        covariates="X6",
        weights=1 + np.arange(400) % 2,
        control=penrrr.Control(per_decade=5),
    )
    assert res.converged
    assert res.importance.idxmax() in ("X1", "X2", "X3")
    assert res.deviance_explained > 0.02


def one_warning(message, Y, X, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        res = fit(Y, X, control=penrrr.Control(per_decade=8), **options)
    assert [message in str(each.message) for each in caught] == [True]
    assert np.isfinite(res.params).all(axis=None)
    assert np.isfinite(res.fittedvalues).all(axis=None)
    assert res.cv_curve is None or np.isfinite(res.cv_curve["cv_error"]).all()
    return res


def test_separation_without_a_penalty_warns():
    Y, X = draw("binomial")
    Y[:, 1] = X[:, 0] > 1
    res = one_warning("Separation: the response Y2", Y, X, family="binomial", rank=4, penalty=None)
    assert (res.predict(which="class")["Y2"] == Y[:, 1]).all()


@pytest.mark.parametrize("penalty", ["scad", "mcp", "hard", "auto"])
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_no_penalized_fit_has_arbitrary_coefficients(penalty, family):
    Y, X = draw("binomial")
    Y[:, 1] = X[:, 0] > 1
    Y = np.digitize(X[:, 0], [0, 2]) if family == "multinomial" else Y
    res = fit(Y, X, family=family, rank=2, penalty=penalty, control=penrrr.Control(per_decade=8))
    names = "penalty", "lam", "ridge", "shrink", "rank"
    options = {name: getattr(res, name) for name in names}
    tight = fit(Y, X, family=family, control=penrrr.Control(tol=1e-10), **options)
    assert res.ridge > 0
    np.testing.assert_allclose(tight.coef, res.coef, atol=1e-3)


def test_a_ridge_of_zero_is_obeyed_and_its_separation_reported():
    X = draw("binomial")[1]
    y = np.digitize(X[:, 0], [0, 2])
    res = one_warning("Separation", y, X, family="multinomial", rank=1, ridge=0)
    assert (res.predict(which="class") == y).all()


def test_separation_by_a_covariate():
    Y, X = draw("poisson")
    level = np.arange(len(Y)) < 20
    Y[level, 2] = 0
    one_warning(
        "the response Y3 is",
        Y,
        X,
        family="poisson",
        rank=2,
        covariates=1.0 * level,
        penalty="lasso",
    )


@pytest.mark.parametrize("family", ["poisson", "negbin", "binomial"])
def test_a_species_never_seen(family):
    Y, X = draw(family)
    Y[:, 3] = 0
    res = one_warning("Y4 is never seen", Y, X, family=family, rank=2, penalty="lasso")
    assert not res.coef["Y4"].any()
    assert res.fittedvalues["Y4"].max() < 1e-3


def test_a_class_absent_from_a_fold():
    y, X = draw("multinomial")
    y[0] = 9
    one_warning(
        "class 9 is absent from a fold", y, X, family="multinomial", rank=2, penalty="lasso"
    )


def test_a_species_seen_once_has_a_positive_and_finite_mean_everywhere():
    Y, X = draw("poisson", n=80)
    Y[:, 3] = 40 * (X[:, 0] == X[:, 0].max())
    res = fit(Y, X, family="poisson", rank=4, lam=0.01)
    means = res.predict(draw("poisson", seed=1)[1])["Y4"]
    assert 1e-12 < means.min() < means.max() < 1e5


def test_responses_with_holes_may_have_a_large_mean():
    Y, X = draw("gaussian")
    Y[::5, 1] = np.nan
    res, shifted = (fit(Y + mean, X, missing="observed", rank=2, lam=0.1) for mean in (0, 1e8))
    np.testing.assert_allclose(shifted.fittedvalues - 1e8, res.fittedvalues, atol=1e-5)


def test_a_gamma_fit_is_free_of_the_responses_units():
    Y, X = draw("gamma")
    options = {"family": FAMILY.Gamma(LINK.Log()), "covariates": X[:, :1], "rank": 2, "lam": 0.1}
    res, scaled = (fit(Y * unit, X[:, 1:], **options) for unit in (1, 1e9))
    np.testing.assert_allclose(scaled.coef, res.coef, atol=1e-5)
    np.testing.assert_allclose(scaled.explained, res.explained, atol=1e-5)


def test_small_counts_are_fitted_beside_huge_ones():
    Y, X = draw("poisson")
    Y[:, 0] = np.random.default_rng(0).poisson(1e6 * np.exp(0.2 * X[:, 0]))
    theirs = [sm.GLM(y, sm.add_constant(X), FAMILY.Poisson()).fit().params for y in Y.T]
    res = fit(Y, X, family="poisson", rank=4, penalty=None)
    np.testing.assert_allclose(res.params.T, theirs, atol=1e-4)


def test_a_gaussian_with_a_log_link_has_a_whole_path():
    Y, X = draw("gamma")
    family, null = FAMILY.Gaussian(LINK.Log()), np.tile(Y.mean(axis=0), (len(Y), 1))
    res = fit(Y, X, family=family, rank=2, penalty="lasso")
    assert res.cv_curve["converged"].all()
    np.testing.assert_allclose(res.at(lam=1e3).fittedvalues, null, rtol=1e-6)


def test_classes_without_an_intercept_start_from_equal_shares():
    y, X = draw("multinomial")
    data = plain.frame(y[:, None], X)
    res = penrrr.fit("Y1 ~ . - 1", data, family="multinomial", rank=2, penalty="lasso", lam=1e3)
    np.testing.assert_allclose(res.fittedvalues, 0.25)
