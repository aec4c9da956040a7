"""A ridge for each response."""

import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain import default_fit
from sklearn.linear_model import Ridge, RidgeCV

import penrrr

VALUES = "rank", "penalty", "lam", "ridge", "whiten", "shrink", "per_response"


def few_strong(n=150, p=60, q=30, seed=0):
    """The first two responses have a dense signal, and the others none."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    Y = rng.normal(size=(n, q))
    Y[:, :2] += X @ rng.normal(size=(p, 2)) * 2 / np.sqrt(p)
    return Y, X


@settings(max_examples=6)
@given(seed=st.integers(0, 99), shape=st.sampled_from([(80, 20, 6), (30, 50, 6), (40, 8, 30)]))
def test_each_response_gets_the_ridge_that_it_reports(seed, shape):
    Y, X = few_strong(*shape, seed)
    res = default_fit(Y, X, penalty=None, per_response=True, ridge=2.0, rank=min(shape[1:]))
    Z = plain.standardized(X)
    theirs = Ridge(len(X) * res.response_ridges.to_numpy()).fit(Z, Y)
    assert_allclose(res.fittedvalues, theirs.predict(Z), atol=1e-8)
    residuals = (Y - theirs.predict(Z)) / Y.std(axis=0)
    sizes = np.sum(theirs.coef_**2, axis=1) / Y.var(axis=0)
    objective = np.sum(residuals**2) / len(X) + res.response_ridges @ sizes
    assert res.objective == pytest.approx(objective / 2)


def test_the_ridges_are_near_those_of_the_priors_that_made_the_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 100))
    variances = np.repeat([0.1, 0.001], 20)
    Y = X @ (rng.normal(size=(100, 40)) * np.sqrt(variances)) + rng.normal(size=(400, 40))
    res = default_fit(Y, X, penalty=None, per_response=True, rank=40)
    assert res.ridge == 1
    ratios = (res.response_ridges * 400 * variances).to_numpy().reshape(2, 20)
    assert (np.abs(np.log(np.median(ratios, axis=1))) < np.log(1.5)).all()  # of ridges 100 apart


def test_the_default_takes_it_where_few_responses_have_a_signal():
    ours = theirs = 0.0
    for seed in range(3):
        Y, X = few_strong(1150, seed=seed)
        res = default_fit(Y[:150], X[:150])
        assert res.per_response
        ours += np.sum((res.predict(X[150:]).to_numpy() - Y[150:]) ** 2)
        each = RidgeCV(np.logspace(-2, 6, 33), alpha_per_target=True).fit(X[:150], Y[:150])
        theirs += np.sum((each.predict(X[150:]) - Y[150:]) ** 2)
    assert ours < theirs
    again = default_fit(Y[:150], X[:150], **{name: getattr(res, name) for name in VALUES})
    assert_allclose(again.coef, res.coef, atol=1e-12)
    assert not default_fit(Y[:150], X[:150], per_response=False).cv_curve["per_response"].any()


@pytest.mark.parametrize("shape", [(60, 20, 8), (45, 8, 30)])
def test_each_fold_finds_its_own_ridges(shape):
    (Y, X), fold = few_strong(*shape), np.arange(shape[0]) % 3
    curve = default_fit(Y, X, per_response=True, cv=fold).cv_curve
    for _, row in curve[curve["per_response"]][::3].iterrows():
        error = 0.0
        for test in fold == np.arange(3)[:, None]:
            predicted = default_fit(Y[~test], X[~test], **row[list(VALUES)]).predict(X[test])
            error += np.sum(((Y[test] - predicted.to_numpy()) / Y.std(axis=0)) ** 2)
        assert row["cv_error"] == pytest.approx(error / Y.size, rel=1e-8)


def test_other_fits_and_files(tmp_path):
    Y, X = few_strong()
    Y[:, -1] = 3.0
    res = default_fit(Y, X, per_response=True)
    assert res.per_response and not res.coef.iloc[:, -1].any()
    assert_allclose(res.path.loc[0.0], res.importance[res.path.columns])
    assert not res.at(lam=0.2).per_response
    assert len(res.at(n_selected=5).selected) <= 5
    res.save(tmp_path / "fit", remove_data=True)
    assert_allclose(penrrr.load(tmp_path / "fit").response_ridges, res.response_ridges)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "lasso"}, "select nothing"),
        ({"n_selected": 3}, "select nothing"),
        ({"whiten": True}, "Leave one out"),
        ({"select": "bic"}, "Give select='cv'"),
        ({"family": "huber"}, "needs Gaussian responses"),
        ({"penalty": None, "ridge": 0}, "positive ridge"),
        ({"per_response": "yes"}, "True, False or a list"),
    ],
    ids=str,
)
def test_bad_options_name_the_remedy(options, message):
    with pytest.raises(penrrr.InputError, match=message):
        default_fit(*few_strong(40, 5, 3), **{"per_response": True} | options)


def test_it_is_refused_where_no_ridge_is_affordable(monkeypatch):
    monkeypatch.setattr("penrrr.core.predictors._MOST_AXES", 10)
    with pytest.raises(penrrr.InputError, match="Leave it out"):
        default_fit(*few_strong(), per_response=True)
    res = default_fit(*plain.draw(n=140, p=40))
    assert {"X1", "X2", "X3", "X4"} <= set(res.selected)
