"""The call with no options."""

import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import default_fit, draw
from scipy import sparse, special
from sklearn.linear_model import RidgeCV

import penrrr
from penrrr.tuning import budget

NAMES = "rank", "penalty", "lam", "ridge", "whiten", "shrink", "per_response"
PENALTIES = {str(one): one for one in [penrrr.MCP(20), *map(penrrr.Forward, range(21))]}


def dense(n, p=120, q=4, seed=0):
    """Every one of many collinear predictors matters a little."""
    rng = np.random.default_rng(seed)
    C, mix = rng.normal(size=(p, q)), rng.normal(size=(p, p)) / np.arange(1, p + 1)[:, None] ** 0.7
    X = rng.normal(size=(n, p)) @ mix
    return X @ C + 0.5 * (X @ C).std() * rng.normal(size=(n, q)), X


def test_it_matches_a_ridge_where_the_truth_is_dense():
    ours = theirs = 0.0
    for seed in range(3):
        Y, X = dense(1060, seed=seed)
        Z = (X - X[:60].mean(axis=0)) / X[:60].std(axis=0)
        ours += np.sum((default_fit(Y[:60], X[:60]).predict(X[60:]).to_numpy() - Y[60:]) ** 2)
        ridge = RidgeCV(np.logspace(-2, 4, 40)).fit(Z[:60], Y[:60])
        theirs += np.sum((ridge.predict(Z[60:]) - Y[60:]) ** 2)
    assert ours < 1.03 * theirs


@pytest.mark.parametrize("p", [30, 2000])
def test_it_finds_a_sparse_truth_and_its_rank(p):
    df, truth = penrrr.datasets.simulate(n=150, p=p, p0=6)
    res = penrrr.fit("Y1+...+Y10 ~ .", df)
    assert res.rank == 3
    assert {f"X{j}" for j in range(1, 7)} <= set(res.selected)
    assert np.sum((res.coef - truth.coef).to_numpy() ** 2) < 0.02 * np.sum(
        truth.coef.to_numpy() ** 2
    )


def test_a_large_response_does_not_erase_the_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 10))
    Y = np.c_[10 * (X[:, 0] + rng.normal(size=100)), X[:, 1:4] + 0.1 * rng.normal(size=(100, 3))]
    assert (default_fit(Y * [1e3, 1, 1, 1], X).rsquared.iloc[1:] > 0.97).all()


@settings(max_examples=5)
@given(seed=st.integers(0, 1000), kind=st.sampled_from([draw, dense]))
def test_units_change_no_choice(seed, kind):
    (Y, X), rng = kind(n=140, p=20, seed=seed), np.random.default_rng(seed)
    y_units, x_units = 10 ** rng.uniform(-6, 6, Y.shape[1]), 10 ** rng.uniform(-6, 6, (20, 1))
    res, scaled = default_fit(Y, X), default_fit(Y * y_units, X * x_units.T)
    assert scaled.selected == res.selected
    np.testing.assert_allclose(scaled.coef * x_units / y_units, res.coef, atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_every_row_of_the_curve_is_a_fit_that_its_values_give(family):
    df, _ = penrrr.datasets.simulate(n=90, p=20, q=5, p0=4, family=family)
    Y, X, fold = df.to_numpy()[:, :5], df.to_numpy()[:, 5:], np.arange(90) % 3
    options = {"family": family, "standardize_y": False, "control": penrrr.Control(tol=1e-9)}
    curve = default_fit(Y, X, cv=fold, **options).cv_curve
    assert {"lasso", "scad"} <= set(curve["penalty"])
    assert (curve["lam"] == 0).any() and (curve["shrink"] > 0).any()
    for _, row in curve[::9].iterrows():
        given = dict(row[list(NAMES)])
        given["penalty"] = PENALTIES.get(row["penalty"], row["penalty"])
        mu = np.empty_like(Y)
        for test in fold == np.arange(3)[:, None]:
            mu[test] = default_fit(Y[~test], X[~test], **given, **options).predict(X[test])
        cells = 2 * special.kl_div(Y, mu) if family == "poisson" else (Y - mu) ** 2
        assert row["cv_error"] == pytest.approx(cells.mean(), rel=1e-5)


def test_one_se_selects_nothing_from_noise():
    rng = np.random.default_rng(0)
    assert (
        default_fit(rng.normal(size=(140, 6)), rng.normal(size=(140, 30)), select="cv1se").selected
        == []
    )


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({"ridge": [0.3, 0.1]}, {"ridge": {0.3, 0.1}}),
        ({"ridge": 0}, {"ridge": {0}}),
        ({"whiten": False, "shrink": 0}, {"whiten": {False}, "shrink": {0}}),
        ({"whiten": True, "shrink": 0.01}, {"whiten": {True}, "shrink": {0.01}}),
        ({"rank": [1, 2]}, {"rank": {1, 2}}),
        ({"lam": [0.3, 0.1]}, {"penalty": {"scad"}, "ridge": {0}}),
        ({"select": "bic", "rank": 2}, {"penalty": {"lasso", "mcp(gamma=8)", "scad", "hard"}}),
    ],
    ids=lambda each: "-".join(each),
)
def test_what_the_user_fixes_stays_fixed(options, columns):
    curve = default_fit(*draw(n=140), **options).cv_curve
    assert {name: set(curve[name]) for name in columns} == columns


def test_an_unpenalized_term_stays_in_and_sparse_input_gives_the_same():
    Y, X = draw(n=140, p=300)
    X[:, 4:] *= np.random.default_rng(0).random((140, 296)) < 0.2
    res, same = (default_fit(Y, M, penalty_factor={"X9": 0}) for M in (X, sparse.csr_array(X)))
    assert "X9" in res.selected
    np.testing.assert_allclose(same.coef, res.coef, atol=1e-6)


@pytest.mark.parametrize(("n", "splits"), [(129, 20), (130, 5)])
def test_the_folds_suit_n(n, splits):
    assert default_fit(*draw(n=n), rank=2, penalty="lasso").record.outcome.splits == splits


def test_repeats_do_not_shrink_the_standard_error():
    once, often = (plain.fit(*draw(n=200), rank=2, lam=[0.3, 0.1], repeats=r) for r in (4, 40))
    np.testing.assert_allclose(often.cv_curve["cv_se"], once.cv_curve["cv_se"], rtol=0.35)


@pytest.mark.parametrize("penalty", ["hard", "scad"])
def test_no_interpolating_fit_wins_from_a_list(penalty):
    for seed in range(6):
        df, _ = penrrr.datasets.simulate(n=50, p=70, p0=40, rho_x=0.5, seed=seed)
        Y, X = df.to_numpy()[:, :10], df.to_numpy()[:, 10:]
        res = plain.fit(Y, X, rank=3, penalty=penalty, lam=[*np.geomspace(3, 1e-3, 12), 0])
        flat = {"hard": 1, "scad": 3.7}[penalty] * res.lam
        assert np.sum(res.importance > flat) <= 0.75 * 49


def test_among_ridges_that_score_alike_it_takes_the_largest():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(360, 40))
    X = shared @ rng.normal(size=(40, 2000)) + 3 * rng.normal(size=(360, 2000))
    Y = shared @ rng.normal(size=(40, 20)) + rng.normal(size=(360, 20))
    res = default_fit(Y[:60], X[:60], cv=5)
    least = default_fit(Y[:60], X[:60], penalty=None, rank=20, ridge=1e-5)
    errors = [np.mean((each.predict(X[60:]).to_numpy() - Y[60:]) ** 2) for each in (res, least)]
    assert res.ridge > 0.01
    assert errors[0] < 1.01 * errors[1]


@pytest.mark.parametrize("shape", [(40, 8, 300), (30, 60, 90), (60, 25, 40)])
def test_many_responses_have_the_curve_of_a_plain_loop(shape):
    """They are solved on as many combinations as there are axes, and each fold scales its own."""
    n, p, q = shape
    (Y, X), fold = draw(n, p, q), np.arange(n) % 3
    Y[:, -1] = Y[:, 0]
    curve = default_fit(Y, X, cv=fold).cv_curve
    ridges = curve[(curve["penalty"] == "lasso") & (curve["lam"] == 0) & ~curve["per_response"]]
    for _, row in ridges[::7].iterrows():
        error = 0.0
        for test in fold == np.arange(3)[:, None]:
            Z = (X - X[~test].mean(axis=0)) / X[~test].std(axis=0)
            net, sd = Y - Y[~test].mean(axis=0), Y[~test].std(axis=0)
            S = Z[~test].T @ net[~test] / sd / np.sum(~test)
            C = np.linalg.solve(np.cov(Z[~test].T, ddof=0) + row["ridge"] * np.eye(p), S)
            d, V = (each[..., ::-1][..., : row["rank"]] for each in np.linalg.eigh(S.T @ C))
            C = C @ V * np.maximum(1 - row["shrink"] * d[0] / np.maximum(d, 1e-12), 0) @ V.T
            error += np.sum(((net[test] - Z[test] @ C * sd) / Y.std(axis=0)) ** 2)
        assert row["cv_error"] == pytest.approx(error / Y.size, rel=1e-8)


def test_without_a_budget_a_list_still_finds_a_sparse_truth(monkeypatch):
    Y, X = draw(n=140, p=200)
    assert (default_fit(Y, X).cv_curve["lam"] > 0).any()
    monkeypatch.setattr(budget, "_LEAST", -np.inf)
    res = default_fit(Y, X)
    assert not (res.cv_curve["lam"] > 0).any()
    assert {"X1", "X2", "X3", "X4"} <= set(res.selected) and len(res.selected) <= 10
    again = default_fit(Y, X, **{name: getattr(res, name) for name in NAMES})
    np.testing.assert_allclose(again.coef, res.coef, atol=1e-12)


def test_no_path_is_followed_where_the_lists_fall_far_behind():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 200))
    curve = default_fit(X @ rng.normal(size=(200, 5)) + rng.normal(size=(400, 5)), X).cv_curve
    assert not (curve["lam"] > 0).any()
