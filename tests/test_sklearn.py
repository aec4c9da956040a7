import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import penrrr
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
    search = GridSearchCV(pipeline, {"penalizedrrregressor__rank": [1, 2]}, cv=3).fit(X, Y)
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
