"""The tests of `infer()` hold their level on awkward noise, and still find what is there."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from plain import default_fit
from scipy import stats

pytestmark = pytest.mark.filterwarnings("ignore::penrrr.PenrrrWarning")
NO_TERMS = {"rank": 1, "penalty": "lasso", "lam": 1e9}
GAMMA = sm.families.Gamma(sm.families.links.Log())


def infer(Y, X, **model):
    return default_fit(Y, X, **NO_TERMS, **model).infer()


def rare(r, n, p, zeros=0.0):
    Y = np.exp(r.normal(size=(n, 5))) * (r.random((n, 5)) >= zeros)
    return Y, 1.0 * (r.random((n, p)) < 0.03), {}


def two_arms(r, family):
    Y = r.negative_binomial(2, 2 / 302, (16, 20)) * (r.random((16, 20)) < 0.3)
    return Y, 1.0 * (np.arange(16) < 8)[:, None], {"family": family}


def weighted(r, n, p):
    Y, X = r.normal(size=(n, 5)), r.normal(size=(n, p))
    return Y, X, {"weights": 10 ** r.uniform(-2, 2, n)}


def overdispersed(r):
    return r.negative_binomial(0.5, 0.05, (50, 4)), r.normal(size=(50, 60)), {"family": "poisson"}


def noisy_carriers(r):
    X = np.c_[np.arange(100) < 8, r.normal(size=(100, 4))]
    return r.normal(size=(100, 15)) * (1 + 4 * X[:, :1]), X, {}


def rare_in_groups(r):
    groups = np.arange(400) // 2
    Y, X, _ = rare(r, 200, 20, zeros=0.7)
    return Y[groups] + 0.1 * r.normal(size=(400, 5)), X[groups], {"groups": groups}


def few_amounts_in_groups(r):
    groups = np.arange(40) // 5
    X = np.exp(1.5 * (r.normal(size=(40, 10)) + r.normal(size=(8, 10))[groups]) / np.sqrt(2))
    Y = np.maximum(r.normal(size=(40, 4)) + r.normal(size=(8, 4))[groups] - 0.7, 0) ** 2
    return Y, X, {"family": sm.families.Tweedie(var_power=1.5), "groups": groups}


NOISE = {
    "few amounts, in groups": few_amounts_in_groups,
    "rare and skewed, wide": lambda r: rare(r, 100, 300),
    "rare and skewed": lambda r: rare(r, 100, 20),
    "rare and skewed, tall": lambda r: rare(r, 1000, 20),
    "rare and mostly zeros": lambda r: rare(r, 1000, 20, zeros=0.7),
    "rare in groups": rare_in_groups,
    "zero-heavy Poisson": lambda r: two_arms(r, "poisson"),
    "zero-heavy negbin": lambda r: two_arms(r, "negbin"),
    "uneven weights, wide": lambda r: weighted(r, 60, 100),
    "uneven weights": lambda r: weighted(r, 60, 10),
    "overdispersed": overdispersed,
    "noisy carriers": noisy_carriers,
    "few rows, wide": lambda r: (r.normal(size=(16, 4)), r.normal(size=(16, 40)), {}),
}


@pytest.mark.parametrize("kind", NOISE)
def test_noise_seldom_gives_a_discovery(kind):
    sets, least, pairs = 30, [], []
    for seed in range(sets):
        Y, X, model = NOISE[kind](np.random.default_rng(seed))
        found = infer(Y, X, **model)
        least.append(found.terms["qvalue"].min())
        pairs += list(found.pairs["pvalue"].dropna())
    assert not np.isnan(least).any()
    for level in 0.1, 0.01:
        assert np.sum(np.less_equal(least, level)) <= stats.binom.ppf(0.995, sets, level)
    assert np.mean(np.less(pairs, 0.05)) < 0.05 + 3 * np.sqrt(0.05 / len(pairs))


@pytest.mark.parametrize("p", [5, 200])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "huber"])
@pytest.mark.parametrize("rows", [1, 4])
def test_one_row_or_one_group_never_makes_a_discovery(rows, family, p):
    r = np.random.default_rng(0)
    X = r.normal(size=(80, p)) + r.normal(size=(80, 1))
    Y = r.poisson(np.exp(1 + X[:, 1:].mean(axis=1, keepdims=True) / 2), (80, 3))
    X[:, 0] = np.arange(80) < rows
    Y[:rows] += 100_000
    groups = {"groups": np.arange(80) // rows} if rows > 1 else {}
    found = infer(Y, X, family=family, **groups)
    assert found.terms.loc["X1", "pvalue"] > 0.2
    assert (found.pvalues.loc["X1"] > 0.2).all()


@pytest.mark.parametrize(
    ("n", "carriers", "p", "grouped"),
    [(16, 8, 3, False), (200, 5, 20, False), (200, 5, 300, False), (100, 50, 5, True)],
)
def test_a_large_effect_in_few_rows_is_found(n, carriers, p, grouped):
    r = np.random.default_rng(1)
    Y, X, model = r.normal(size=(n, 5)), r.normal(size=(n, p)), {}
    X[:, 0] = np.arange(n) < carriers
    if grouped:
        model["groups"] = groups = np.arange(n) // 10
        Y = (Y + r.normal(size=(10, 5))[groups]) / np.sqrt(2)
    Y[:, 0] += 10 * X[:, 0]
    assert infer(Y, X, **model).terms.loc["X1", "qvalue"] < 0.01


def planted(family, effect, p, r):
    X, eta = r.normal(size=(100, p)), np.zeros((100, 3))
    eta[:, 0] = effect * X[:, 0]
    if family in ("gaussian", "huber"):
        return eta + r.normal(size=eta.shape), X
    if family == "binomial":
        return 1.0 * (r.logistic(size=eta.shape) < eta), X
    if family == "multinomial":
        return pd.Series((eta + r.gumbel(size=eta.shape)).argmax(axis=1), dtype="category"), X
    means = 2 * np.exp(eta / 2) * (1.0 if family == "poisson" else r.gamma(2, 0.5, eta.shape))
    return means if family is GAMMA else r.poisson(means), X


@pytest.mark.parametrize("p", [8, 120])
@pytest.mark.parametrize(
    "family", ["gaussian", "huber", "binomial", "multinomial", "poisson", "negbin", GAMMA]
)
def test_more_signal_gives_more_evidence(family, p):
    medians = []
    for effect in 1, 3, 10:
        sets = (planted(family, effect, p, np.random.default_rng(seed)) for seed in range(3))
        medians.append(np.median([infer(*s, family=family).terms["pvalue"].iloc[0] for s in sets]))
    assert medians == sorted(medians, reverse=True)
    assert medians[-1] < 1e-6


@pytest.mark.parametrize("options", [{}, {"rank": 1, "penalty": None, "ridge": 0}])
@pytest.mark.parametrize(("family", "classes"), [("binomial", 2), ("multinomial", 3)])
def test_a_marker_that_separates_the_classes_is_found(family, classes, options):
    y, X = np.arange(150) % classes, np.random.default_rng(0).normal(size=(150, 200))
    X[:, 0] += 8 * (y == 1) if options else 3 * (y == 1)
    X = X[:, :5] if options else X
    found = default_fit(pd.Series(y, name="y"), X, family=family, cv=3, **options).infer()
    assert list(found.terms.index[found.terms["qvalue"] < 1e-6]) == ["X1"]
    lower = found.conf_int()["lower"].loc["X1"]
    assert lower.iloc[1 if classes == 3 else 0] > 0


@given(
    family=st.sampled_from(["gaussian", "binomial", "multinomial", "poisson"]),
    effect=st.sampled_from([0.7, 2, 30]),
    p=st.sampled_from([4, 70]),
    seed=st.integers(0, 99),
)
def test_an_interval_excludes_zero_exactly_when_its_p_value_is_below_alpha(family, effect, p, seed):
    r = np.random.default_rng(seed)
    Y, X = planted(family, min(effect, 6) if family == "poisson" else effect, p, r)
    X[:, 1] = r.random(100) < 0.05
    found, narrower = infer(Y, X, family=family), None
    # Each side of the planted term's own p-value is the sharpest check.
    own = np.clip(found.pvalues.iloc[0, 0], 1e-30, 0.5)
    for alpha in sorted([0.5, 0.05, 1e-3, 1.01 * own, 0.99 * own], reverse=True):
        bounds = found.conf_int(alpha)
        excluded = (bounds["lower"] > 0) | (bounds["upper"] < 0)
        assert excluded.equals(found.pvalues < alpha)
        if narrower is not None:
            assert not (bounds["lower"] > narrower["lower"]).any(axis=None)
            assert not (bounds["upper"] < narrower["upper"]).any(axis=None)
        narrower = bounds


def test_weights_that_are_precisions_keep_their_power():
    r = np.random.default_rng(0)
    X, weights = r.normal(size=(200, 5)), 10 ** r.uniform(-2, 2, 200)
    Y = 0.1 * X[:, :1] + r.normal(size=(200, 3)) / np.sqrt(weights)[:, None]
    found = infer(Y, X, weights=weights)
    exact = [sm.WLS(y, sm.add_constant(X), weights).fit().conf_int()[1:] for y in Y.T]
    widths = found.conf_int()["upper"] - found.conf_int()["lower"]
    assert 1 < np.mean(widths.to_numpy() / np.diff(exact)[..., 0].T) < 1.3


def test_a_paired_design_keeps_its_power():
    r, pair = np.random.default_rng(0), np.arange(60) // 2
    X = 1.0 * (np.arange(60) % 2)[:, None]
    Y = 0.5 * X + r.normal(size=(60, 1)) + 20 * r.normal(size=(30, 1))[pair]
    paired = stats.ttest_rel(Y[1::2, 0], Y[::2, 0])
    assert infer(Y, X, groups=pair).pvalues.iloc[0, 0] == pytest.approx(paired.pvalue, rel=0.05)


@pytest.mark.parametrize("name", ["liver", "oes10", "mite"])
def test_real_responses_in_a_random_order_give_no_discovery(shared, name):
    df = pd.read_csv(shared / "data" / "real" / f"{name}.csv.gz", keep_default_na=False)
    Y, X = df.filter(regex="^y_"), pd.get_dummies(df.filter(regex="^(?!y_)"), drop_first=True)
    model = {"family": "poisson"} if name == "mite" else {}
    orders = (np.random.default_rng(seed).permutation(len(df)) for seed in range(5))
    least = [infer(Y.to_numpy()[o], X.astype(float), **model).terms["qvalue"].min() for o in orders]
    assert min(least) > 0.01


@pytest.mark.parametrize("p", [20, 100])
def test_rounding_error_in_an_exact_law_is_no_effect(p):
    r = np.random.default_rng(0)
    X = r.normal(size=(60, p)) + 5 * r.normal(size=(60, 1))
    terms = infer(X[:, :2] @ r.normal(size=(2, 3)), X).terms
    assert (terms["pvalue"].iloc[:2] < 1e-16).all()
    assert (terms["pvalue"].iloc[2:] > 0.9).all()
