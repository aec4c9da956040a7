"""`cv_rsquared`, against loops over the folds in plain numpy and scikit-learn."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain import default_fit, draw, fit, frame
from scipy import special
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import RepeatedKFold

import penrrr
from penrrr.tuning import out_of_fold


def splits_of(Y):
    return list(RepeatedKFold(n_splits=3, n_repeats=2, random_state=0).split(Y))


def own_figure(res):
    outcome = res.record.outcome
    return 1 - outcome.curve.error[outcome.entry] / outcome.null_error


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.sampled_from([30, 300]), st.sampled_from([4, 40]), st.sampled_from([1, 3, 60]))
def test_a_weighted_ridge_against_scikit_learn(n, p, q):
    Y, X = draw(n, p, q)
    w, offset = np.linspace(1, 3, n), np.cos(np.arange(n))[:, None]
    options = {"penalty": None, "ridge": [0.1, 1], "rank": min(n - 1, p, q), "cv": splits_of(Y)}
    res = fit(Y + offset, X, weights=w, offset=offset[:, 0], standardize=False, **options)
    errors = np.zeros((2, q))
    for train, test in splits_of(Y):
        ridge = Ridge(res.ridge * w[train].sum()).fit(X[train], Y[train], w[train])
        errors[0] += w[test] @ (Y[test] - ridge.predict(X[test]).reshape(-1, q)) ** 2
        errors[1] += w[test] @ (Y[test] - np.average(Y[train], 0, w[train])) ** 2
    assert_allclose(res.cv_rsquared, 1 - errors[0] / errors[1], 1e-7)
    assert 1 - errors[0].sum() / errors[1].sum() == pytest.approx(own_figure(res))


def test_a_short_list_selects_again_and_the_null_model_has_the_covariates():
    Y, X = draw(n=45, p=30, noise=3)
    U, X = X[:, :1], X[:, 1:]
    res = default_fit(Y, X, covariates=U, n_selected=3, cv=splits_of(Y))
    chosen = {"penalty": res.penalty, "lam": 0, "ridge": res.ridge, "shrink": res.shrink}
    errors, lists = np.zeros((2, 5)), set()
    for train, test in splits_of(Y):
        again = default_fit(Y[train], X[train], covariates=U[train], rank=res.rank, **chosen)
        lists.add(frozenset(again.selected))
        null = LinearRegression().fit(U[train], Y[train]).predict(U[test])
        errors[0] += ((Y[test] - again.predict(X[test], covariates=U[test])) ** 2).sum(axis=0)
        errors[1] += ((Y[test] - null) ** 2).sum(axis=0)
    assert len(lists) > 1
    assert_allclose(res.cv_rsquared, 1 - errors[0] / errors[1], 1e-7)


def test_proportions_with_missing_cells_give_a_share_of_deviance():
    (eta, X), rng = draw(q=3), np.random.default_rng(0)
    trials = rng.integers(1, 9, eta.shape)
    Y = rng.binomial(trials, special.expit(eta / 3 - 1)).astype(float)
    Y[::7, 1] = np.nan
    options = {"family": "binomial", "penalty": "lasso", "rank": 2, "missing": "observed"}
    res = fit(Y, X, trials=trials, lam=[0.05, 0.02], cv=splits_of(Y), **options)
    errors = np.zeros((2, 3))
    for train, test in splits_of(Y):
        y, m = Y[test], trials[test]
        for row, lam in enumerate([res.lam, 1e3]):
            again = fit(Y[train], X[train], trials=trials[train], lam=lam, **options)
            mu = m * again.predict(X[test]).to_numpy()
            errors[row] += np.nansum(special.rel_entr(y, mu) + special.rel_entr(m - y, m - mu), 0)
    assert_allclose(res.cv_rsquared, 1 - errors[0] / errors[1], atol=1e-4)
    assert 1 - errors[0].sum() / errors[1].sum() == pytest.approx(own_figure(res), abs=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "huber", "poisson", "negbin"])
def test_one_response_has_the_curves_figure(family):
    df, _ = penrrr.datasets.simulate(n=60, p=5, q=1, rank=1, p0=2, family="poisson")
    res = penrrr.fit("Y1 ~ .", df, family=family, cv=3)
    assert res.cv_rsquared["Y1"] == pytest.approx(own_figure(res), abs=1e-4)


def test_dask_sums_give_what_the_rows_give():
    df = (frame(*draw(n=300)) + 100).assign(fold=np.arange(300) % 4, w=np.linspace(1, 2, 300))
    options = {"weights": "w", "cv": "fold", "n_selected": 3, "covariates": "X1", "time": False}
    lazy = penrrr.fit("Y1 + ... + Y5 ~ .", dd.from_pandas(df, 3), **options)
    in_memory = penrrr.fit("Y1 + ... + Y5 ~ .", df, **options)
    assert_allclose(lazy.cv_rsquared, in_memory.cv_rsquared, 1e-7)


def test_a_fit_without_folds_gets_ten_unless_it_has_only_sums():
    Y, X = draw(n=10, p=4)
    res = fit(Y, X, penalty=None, rank=4)
    design = np.c_[np.ones(10), X]
    hat = design @ np.linalg.pinv(design)
    left_out = (Y - hat @ Y) / (1 - np.diag(hat))[:, None]
    null = (Y - Y.mean(axis=0)) * 10 / 9
    assert_allclose(res.cv_rsquared, 1 - (left_out**2).sum(axis=0) / (null**2).sum(axis=0))
    with pytest.raises(penrrr.InputError, match="summed no folds"):
        _ = fit(da.from_array(Y), da.from_array(X), penalty=None, rank=4).cv_rsquared


def test_no_split_is_fitted_twice(monkeypatch):
    calls, fold_model = [], out_of_fold.fold_model
    monkeypatch.setattr(out_of_fold, "fold_model", lambda *a: calls.append(1) or fold_model(*a))
    Y, X = draw()
    res = fit(Y, X, rank=2, cv=splits_of(Y))
    res.get_prediction()
    assert len(calls) == 3
    res.plot_predictions()
    assert res.cv_rsquared.max() < 1 and len(calls) == 6


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_file_keeps_it(tmp_path, remove_data):
    res = default_fit(*draw(), n_selected=3)
    res.save(tmp_path / "first", remove_data)
    penrrr.load(tmp_path / "first").save(tmp_path / "second", remove_data)
    assert_allclose(penrrr.load(tmp_path / "second").cv_rsquared, res.cv_rsquared, 1e-12)


def test_a_file_without_rows_does_not_keep_one_rows_error(tmp_path):
    res = fit(*draw(), rank=2, lam=[1, 0.1], cv=[(np.arange(1, 80), np.array([0]))])
    res.save(tmp_path / "fit", remove_data=True)
    assert res.cv_rsquared.notna().all()
    assert penrrr.load(tmp_path / "fit").cv_rsquared.isna().all()
