"""Short lists: forward selection, n_selected and refit="ridge"."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain import default_fit, draw
from scipy import sparse
from sklearn.linear_model import LogisticRegression, MultiTaskLasso, Ridge

import penrrr
from penrrr import Forward, InputError
from penrrr.core.fitting import forward

VALUES = "rank", "penalty", "lam", "ridge", "whiten", "shrink", "refit"


def spread(n=140, p=30, q=5, seed=0):
    """Every predictor matters, each less than the one before."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    C = rng.normal(size=(p, q)) / np.arange(1, p + 1)[:, None] ** 0.4
    return X @ C + 1.5 * rng.normal(size=(n, q)), X


def plain_order(Y, X, count):
    """By trying every term at every step, with the marginal likelihood from n × n matrices."""
    Z, Y, n = plain.standardized(X), plain.standardized(Y), len(X)
    K = Z @ Z.T / n
    ridges = np.linalg.eigvalsh(K).max() * 10 ** np.arange(2, -7.01, -0.25)

    def misfit(ridge):
        V = np.eye(n) + K / ridge
        return (n - 1) * np.log(np.sum(Y * np.linalg.solve(V, Y))) + np.linalg.slogdet(V)[1]

    ridge = 3 * min(ridges, key=misfit)
    F = K @ np.linalg.solve(K + ridge * np.eye(n), Y)

    def explained(terms):
        S = Z[:, terms].T @ F
        G = Z[:, terms].T @ Z[:, terms] + n * min(0.15 * ridge, 0.1) * np.eye(len(terms))
        return np.sum(S * np.linalg.solve(G, S))

    order = []
    for _ in range(count):
        others = [j for j in range(X.shape[1]) if j not in order]
        order.append(max(others, key=lambda j: explained([*order, j])))
    return order


def numbers(res):
    return [int(name[1:]) - 1 for name in res.selected]


def listed(Y, X, size, **options):
    given = {"penalty": Forward(size), "lam": 0, "ridge": 0.1, "rank": Y.shape[1]}
    return default_fit(Y, X, **given | options)


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), p=st.sampled_from([12, 70]))
def test_the_order_is_that_of_trying_every_term(seed, p):
    Y, X = spread(50, p, seed=seed)
    assert listed(Y, X, 8).record.outcome.order.tolist() == plain_order(Y, X, 8)


def test_a_list_is_a_ridge_on_its_terms():
    Y, X = spread()
    res = listed(Y, X, 6)
    terms = numbers(res)
    theirs = Ridge(0.1 * len(X)).fit(plain.standardized(X[:, terms]), Y)
    assert_allclose(res.selected_rows, theirs.coef_.T / X[:, terms].std(axis=0)[:, None], 1e-10)


def test_a_list_of_classes_is_a_logistic_ridge_on_its_terms():
    Y, X = spread(q=3)
    res = listed(Y > 0, X, 4, family="binomial")
    Z = plain.standardized(X[:, numbers(res)])
    for k in range(3):
        theirs = LogisticRegression(C=1 / (0.1 * len(X)), tol=1e-10).fit(Z, Y[:, k] > 0)
        assert_allclose(res.fittedvalues.iloc[:, k], theirs.predict_proba(Z)[:, 1], atol=1e-6)


def test_each_fold_selects_for_itself():
    (Y, X), fold = spread(60, 40), np.arange(60) % 3
    res = default_fit(Y, X, n_selected=4, ridge=0.2, shrink=0, rank=5, cv=fold)
    error, lists = 0.0, set()
    for test in fold == np.arange(3)[:, None]:
        terms = plain_order(Y[~test], X[~test], 4)
        lists.add(frozenset(terms))
        Z = (X - X[~test].mean(axis=0))[:, terms] / X[~test].std(axis=0)[terms]
        predicted = Ridge(0.2 * 40).fit(Z[~test], Y[~test]).predict(Z[test])
        error += np.sum(((Y[test] - predicted) / Y.std(axis=0)) ** 2)
    assert len(lists) > 1
    (ours,) = res.cv_curve.query("n_selected == 4")["cv_error"]
    assert ours == pytest.approx(error / Y.size, rel=1e-9)


def test_a_small_pool_finds_the_same_strong_terms(monkeypatch):
    Y, X = draw(n=100, p=600, p0=6, rank=4, noise=0.3)
    among_all = listed(Y, X, 6).selected
    monkeypatch.setattr(forward, "_POOL_COLUMNS", (40, 40))
    assert listed(Y, X, 6).selected == among_all
    assert len(listed(Y, X, 60).selected) == 60


@pytest.mark.parametrize("size", [0, 3, 6, 20, 30])
def test_at_gives_what_fit_gives(size):
    Y, X = spread()
    direct, moved = default_fit(Y, X, n_selected=size), default_fit(Y, X).at(n_selected=size)
    assert 0.6 * size <= len(direct.selected) <= size
    assert_allclose(moved.coef, direct.coef, atol=1e-12)
    facts = [penrrr.compare(res).loc["fit"].iloc[:, 0] for res in (direct, moved)]
    for fact in "cv_error", "cv_rsquared":
        assert facts[0][fact] == pytest.approx(facts[1][fact], rel=1e-9)


def test_room_for_every_term_gives_the_default():
    Y, X = spread()
    res = default_fit(Y, X)
    for other in default_fit(Y, X, n_selected=99), res.at(n_selected=3).at(n_selected=30):
        assert_allclose(other.coef, res.coef, atol=1e-12)


def test_a_given_refit_holds_with_room_for_every_term():
    Y, X = spread(p=8)
    moved = default_fit(Y, X, n_selected=3, refit="ols").at(n_selected=99)
    assert moved.ridge == moved.lam == 0
    assert_allclose(moved.coef, default_fit(Y, X, n_selected=8, refit="ols").coef, atol=1e-12)


def test_another_rank_keeps_the_limit():
    res = default_fit(*spread(), n_selected=3)
    assert len(res.at(rank=2).selected) <= 3
    with pytest.raises(InputError, match="rank=5 was not tried"):
        res.at(rank=5)


@pytest.mark.parametrize("options", [{"refit": "ridge"}, {"n_selected": 20}], ids=str)
def test_a_resample_is_no_longer_than_the_list(options):
    res = default_fit(*draw(n=60, p=40), cv=3, **options)
    resamples = res.bootstrap(5, progress=False).importances
    assert (resamples > 0).sum(axis=1).max() <= len(res.selected) < 20


def test_a_list_is_shorter_than_allowed_where_that_is_better():
    assert default_fit(*draw(n=140, p=60), n_selected=15).selected == ["X1", "X2", "X3", "X4"]


@pytest.mark.parametrize(
    "options",
    [
        {"n_selected": 5},
        {"n_selected": 5, "rank": 2},
        {"n_selected": 5, "refit": "ols"},
        {"n_selected": 5, "whiten": True},
        {"n_selected": 5, "penalty": "lasso"},
        {"n_selected": 5, "penalty": "scad", "rank": 2},
        {"n_selected": 5, "penalty": ["auto", "mcp"], "select": "cv1se"},
        {"refit": "ridge"},
        {"refit": "ridge", "penalty": "hard", "rank": [1, 3]},
        {"refit": "ridge", "penalty": "lasso", "lam": [0.5, 0.3]},
        {"refit": [None, "ridge"], "penalty": "lasso", "rank": 3},
    ],
    ids=str,
)
def test_the_winners_values_give_it_again(options):
    Y, X = spread()
    res = default_fit(Y, X, **options)
    assert 0 < len(res.selected) <= options.get("n_selected", 30)
    assert res.rank in np.ravel(options.get("rank", range(1, 6)))
    again = default_fit(Y, X, **{name: getattr(res, name) for name in VALUES})
    assert again.cv_curve is None
    assert_allclose(again.coef, res.coef, atol=1e-12)
    assert set(res.selected) <= set(res.path.columns)


def test_a_named_penalty_selects_and_a_ridge_refits():
    Y, X = spread()
    res = default_fit(Y, X, penalty="lasso", n_selected=6)
    Z = plain.standardized(X)
    lasso = MultiTaskLasso(res.lam, tol=1e-10).fit(Z, plain.standardized(Y))
    assert numbers(res) == np.flatnonzero(lasso.coef_.any(axis=0)).tolist()
    assert len(res.selected) == 6 and res.refit == "ridge"
    fixed = {"penalty": "lasso", "lam": res.lam, "ridge": 0.3, "shrink": 0, "rank": 5}
    theirs = Ridge(0.3 * len(X)).fit(Z[:, numbers(res)], Y).predict(Z[:, numbers(res)])
    assert_allclose(default_fit(Y, X, refit="ridge", **fixed).fittedvalues, theirs, 1e-9)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "multinomial", "huber"])
@pytest.mark.parametrize("penalty", ["auto", "lasso"])
def test_every_family_finds_its_terms(family, penalty):
    simulated = "gaussian" if family == "huber" else family
    df, _ = penrrr.datasets.simulate(n=300, p=12, q=4, rank=2, p0=3, family=simulated, seed=2)
    formula = "Y ~ ." if family == "multinomial" else "Y1 + ... + Y4 ~ ."
    res = penrrr.fit(formula, df, family=family, penalty=penalty, n_selected=3, cv=3)
    assert len(res.selected) >= 2 and set(res.selected) <= {"X1", "X2", "X3"}


def test_missing_responses_have_lists_too():
    Y, X = draw(n=140)
    Y[np.random.default_rng(0).random(Y.shape) < 0.1] = np.nan
    assert numbers(default_fit(Y, X, missing="observed", n_selected=4)) == [0, 1, 2, 3]


def test_a_factor_is_one_term_and_does_not_enter_for_its_width():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(200, 5)), columns=["y1", "y2", "x", "u", "v"])
    df["site"] = pd.Categorical(rng.integers(4, size=200))
    df["noise"] = pd.Categorical(rng.integers(30, size=200))
    df[["y1", "y2"]] += (2.0 * (df["site"].cat.codes == 2) + 0.3 * df["x"]).to_numpy()[:, None]
    res = penrrr.fit("y1 + y2 ~ .", df, n_selected=2)
    assert res.selected == ["x", "site"] and len(res.selected_rows) == 4
    df["site"] = df["site"].cat.reorder_categories([2, 0, 3, 1])
    assert_allclose(penrrr.fit("y1 + y2 ~ .", df, n_selected=2).fittedvalues, res.fittedvalues)


def test_an_unpenalized_term_is_on_every_list_and_has_no_ridge():
    Y, X = spread()
    factors = {"X30": 0, "X1": 3}
    res = listed(Y, X, 4, penalty_factor=factors)
    terms = numbers(res)
    Z = plain.standardized(X[:, terms])
    ridges = np.diag([0.1 * factors.get(name, 1) for name in res.selected])
    theirs = Z @ np.linalg.solve(Z.T @ Z + len(X) * ridges, Z.T @ Y) + Y.mean(axis=0)
    assert len(terms) == 4 and res.record.outcome.order[0] == 29
    assert_allclose(res.fittedvalues, theirs, atol=1e-9)
    assert default_fit(Y, X, n_selected=1, penalty_factor=factors).selected == ["X30"]


def test_constant_columns_and_copies_never_enter():
    Y, X = spread(p=6)
    X[:, [0, 3]] = 2.5
    X[:, 5] = 1 - 2 * X[:, 1]
    assert numbers(default_fit(Y, X, n_selected=5)) in ([1, 2, 4], [2, 4, 5])


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_units_and_the_order_of_the_columns_change_no_list(seed):
    (Y, X), rng = spread(p=15, seed=seed), np.random.default_rng(seed)
    shuffle = rng.permutation(15)
    other = (X * 10 ** rng.uniform(-5, 5, 15) + 7)[:, shuffle]
    res, same = default_fit(Y, X, n_selected=5), default_fit(Y * 1e4, other, n_selected=5)
    assert sorted(shuffle[numbers(same)]) == numbers(res)
    assert_allclose(same.fittedvalues / 1e4, res.fittedvalues, atol=1e-6)


def test_every_kind_of_x_gives_the_same_list(tmp_path):
    (Y, X), fold = spread(n=400), np.arange(400) % 4
    res = default_fit(Y, X, n_selected=6, cv=fold)
    lazy = dd.from_pandas(plain.frame(Y, X).assign(fold=fold), npartitions=3)
    on_dask = penrrr.fit("Y1 + ... + Y5 ~ .", lazy, cv="fold")
    on_dask.save(tmp_path / "fit")
    for other in default_fit(Y, sparse.csr_array(X), cv=fold), penrrr.load(tmp_path / "fit"):
        assert_allclose(other.at(n_selected=6).coef, res.coef, atol=1e-8)
        assert_allclose(other.at(n_selected=6).cv_rsquared, res.cv_rsquared, atol=1e-8)


def test_a_saved_list_keeps_its_call(tmp_path):
    Y, X = spread()
    res = default_fit(Y, X, n_selected=4)
    res.save(tmp_path / "fit")
    loaded = penrrr.load(tmp_path / "fit")
    assert loaded.penalty == res.penalty
    assert loaded.record.outcome.plan.auto == res.record.outcome.plan.auto
    assert len(loaded.at(select="cv1se").selected) <= 4


def test_one_se_after_the_default_prefers_fewer_terms(shared):
    df = pd.read_csv(shared / "data" / "real" / "liver.csv.gz")
    Y = df.filter(regex="^y_")
    res = penrrr.PenalizedRRR(Y, df.drop(columns=Y.columns), time=False).fit(cv=5)
    assert len(res.selected) > 1000
    assert 0 < len(res.at(select="cv1se").selected) <= 20


def test_forward_at_a_positive_lam_is_the_lasso_on_its_terms():
    Y, X = spread()
    terms = numbers(listed(Y, X, 8))
    res = default_fit(Y, X, penalty=Forward(8), lam=0.3, rank=5)
    Z = plain.standardized(X[:, terms])
    theirs = MultiTaskLasso(0.3, tol=1e-12).fit(Z, plain.standardized(Y)).predict(Z)
    assert_allclose(res.fittedvalues, theirs * Y.std(axis=0) + Y.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_selected": -1}, "integer of at least 0"),
        ({"n_selected": 2.5}, "integer of at least 0"),
        ({"n_selected": True}, "integer of at least 0"),
        ({"n_selected": 3, "lam": 0.1}, "Give one of them"),
        ({"n_selected": 3, "select": "bic"}, "Give select='cv'"),
        ({"refit": "ridge", "select": "bic"}, "Give select='cv'"),
        ({"n_selected": 3, "refit": "scad"}, "Give refit='ridge' or 'ols'"),
        ({"n_selected": 3, "penalty": penrrr.Bridge(1.5)}, "drops terms"),
        ({"n_selected": 3, "penalty": Forward(3)}, "Leave penalty out"),
        ({"n_selected": 3, "select_responses": 2}, "Leave the other responses out"),
        ({"n_selected": 1, "penalty_factor": {"X1": 0, "X2": 0}}, "at least 2"),
        ({"refit": "forward"}, "Give n_selected"),
        ({"dfmax": 3}, "Did you mean 'n_selected'"),
    ],
    ids=str,
)
def test_bad_options_name_the_remedy(options, message):
    with pytest.raises(InputError, match=message):
        penrrr.PenalizedRRR(*draw()).fit(**options)
