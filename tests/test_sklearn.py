import pickle
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import penrrr
from penrrr.model.options import FitOptions, ModelOptions
from penrrr.sklearn import PenalizedRRRegressor

DF, _ = penrrr.datasets.simulate(n=120, p=10, q=4, rank=2, p0=4, sigma2=1)
X, Y = DF.filter(like="X").rename(columns=str.lower), DF.filter(like="Y")


@parametrize_with_checks([PenalizedRRRegressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [float, pd.SparseDtype(float, 0.0)])
def test_it_is_the_same_fit_under_the_same_names(dtype):
    options, w = {"rank": 2, "penalty_factor": {"x9": 0}}, 1.0 + np.arange(120) % 3
    model = PenalizedRRRegressor(random_state=4, **options).fit(X.astype(dtype), Y, w)
    res = penrrr.PenalizedRRR(Y, X, weights=w).fit(seed=4, **options)
    assert model.results_.selected == res.selected
    assert "x9" in res.selected
    assert_allclose(model.coef_, res.coef.T, atol=1e-8)
    assert_allclose(model.predict(X), res.fittedvalues, atol=1e-8)


def test_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), PenalizedRRRegressor(random_state=None))
    search = GridSearchCV(pipeline, {"penalizedrrregressor__rank": [1, 2]}, cv=3)
    search.fit(X, Y.assign(Y4=Y["Y4"] + 5 * X["x9"]))  # a second component beyond doubt
    assert search.best_params_ == {"penalizedrrregressor__rank": 2}


def test_cross_val_score_is_nested():
    expected = []
    for train, test in KFold(3).split(X):
        res = penrrr.PenalizedRRR(Y.iloc[train], X.iloc[train]).fit(rank=2)
        expected.append(r2_score(Y.iloc[test], res.predict(X.iloc[test])))
    assert_allclose(cross_val_score(PenalizedRRRegressor(2), X, Y, cv=3), expected)


def test_select_from_model_keeps_the_selection_whatever_the_units():
    selector = SelectFromModel(PenalizedRRRegressor(2, select="cv1se"), threshold=1e-99)
    selector.fit(X.assign(x2=X["x2"] * 1e15), Y)
    assert list(selector.get_feature_names_out()) == ["x2", "x3", "x4"]


@pytest.mark.parametrize("penalty", ["lasso", "scad", penrrr.MCP(2), ["hard", "lasso"]])
@pytest.mark.parametrize("y", [Y, Y["Y1"]], ids=["matrix", "vector"])
def test_select_from_model_keeps_the_selection_with_a_small_threshold(penalty, y):
    model = PenalizedRRRegressor(1, penalty=penalty, lam=0.05, standardize_y=False)
    selector = pickle.loads(pickle.dumps(SelectFromModel(model, threshold=1e-5).fit(X, y)))
    sizes = np.abs(np.atleast_2d(selector.estimator_.coef_)).sum(axis=0)
    assert ((sizes > 0) & (sizes < sizes.mean())).any()  # the usual threshold would lose these
    assert list(selector.get_feature_names_out()) == selector.estimator_.results_.selected
    assert repr(model).startswith("PenalizedRRRegressor(")


def test_selectors_that_read_the_importances_ignore_the_units():
    model = PenalizedRRRegressor(2, penalty="lasso", lam=0.02, standardize_y=False)
    read, other = {"importance_getter": "feature_importances_"}, X * np.logspace(9, -9, 10)
    plain, scaled = (RFE(model, n_features_to_select=2, **read).fit(x, Y) for x in (X, other))
    assert list(scaled.ranking_) == list(plain.ranking_)
    kept = SelectFromModel(model, threshold=1e-5, **read).fit(other, Y).get_feature_names_out()
    assert list(kept) == model.fit(X, Y).results_.selected


@pytest.mark.parametrize("name", ["sample_weight", "groups"])
@pytest.mark.parametrize(("gap", "dtype"), [(np.nan, float), (None, object), (pd.NA, "Int64")])
def test_no_row_is_dropped_for_a_gap(name, gap, dtype):
    values = pd.Series([*range(1, 8), gap, *range(1, 113)], dtype=dtype)
    with pytest.raises(penrrr.InputError, match=f"{name} is NaN in row 7"):
        PenalizedRRRegressor(2).fit(X, Y, **{name: values})


def test_no_row_is_dropped_for_a_none_among_the_responses():
    with pytest.raises(ValueError, match="NaN"):
        PenalizedRRRegressor(1).fit(X, np.array([None, *Y["Y1"][1:]]))


def test_every_option_is_taken_with_its_default():
    defaults = {f.name: f.default for record in (FitOptions, ModelOptions) for f in fields(record)}
    own = PenalizedRRRegressor().get_params()
    left_out = {"weights", "groups", "trials", "offset", "covariates", "seed", "progress"}
    assert defaults.keys() - own.keys() == left_out
    assert {k for k in own if own[k] != defaults.get(k)} == {"random_state", "n_jobs"}


@pytest.mark.parametrize("case", ["poisson", "trials", "mixed", "impute", "multinomial"])
def test_other_families_and_gaps_keep_their_names(case):
    x, y, more, given = X, np.floor(Y.abs()), {"family": case}, {}
    if case == "trials":
        more, given = {"family": "binomial"}, {"trials": y.max(axis=1).to_numpy() + 1}
    elif case == "mixed":
        y = y[["Y1", "Y2"]].assign(Y2=np.where(Y["Y2"] > 0, "yes", "no"))
        more = {"family": {"Y1": "huber", "Y2": "binomial"}}
    elif case == "impute":
        x, y, more = X.mask(X > 2), Y.mask(Y > 4), {"missing": "impute"}
    elif case == "multinomial":
        y = Y.idxmax(axis=1).rename("best")
    options = {"rank": 2, "penalty": "lasso", "lam": 0.02}
    res = penrrr.PenalizedRRR(y, x, **more, **given).fit(**options)
    model = PenalizedRRRegressor(**more, **options).fit(x, y.set_axis(y.index[::-1]), **given)
    pd.testing.assert_frame_equal(model.results_.coef, res.coef, atol=1e-7)
    assert_allclose(model.predict(x), res.predict(x), atol=1e-7)
