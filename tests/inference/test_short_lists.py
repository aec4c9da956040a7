"""Resampling and intervals after short lists, and after a ridge for each response."""

import numpy as np
import pytest
from plain import default_fit, draw


@pytest.fixture(scope="module")
def default():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70, 30))
    C = rng.normal(size=(30, 4)) * np.r_[2, 2, np.full(28, 0.12)][:, None]
    return default_fit(X @ C + rng.normal(size=(70, 4)), X, cv=4)


@pytest.mark.parametrize("option", [{"n_selected": 4}, {"select": "cv1se"}])
def test_each_resample_selects_a_list_that_is_no_longer(default, option):
    res = default.at(**option)
    most = len(res.selected)
    boot = res.bootstrap(8, n_jobs=1)
    assert (boot.importances > 0).sum(axis=1).max() == most
    assert boot.selection_frequency[["X1", "X2"]].min() == 1
    assert f"a list of at most {most}" in boot.note


@pytest.mark.parametrize(
    "options", [{"n_selected": 4}, {"penalty": None, "ridge": 1.0, "per_response": True}]
)
def test_inference_on_wide_data_with_skewed_noise(options):
    signal, X = draw(n=1080, p=120, p0=3, noise=0, rho=0)
    Y = signal + np.random.default_rng(1).exponential(size=signal.shape)
    res = default_fit(Y[:80], X[:80], cv=4, **options)
    other = default_fit(Y[:80], X[:80], penalty="lasso", rank=1, lam=0.5)
    assert res.infer().terms.equals(other.infer().terms)  # the tests take nothing from the fit
    assert res.permutation_test(19, n_jobs=1).pvalue == 0.05
    assert res.split_test(3, n_jobs=1).pvalues.iloc[3:].min() > 0.05
    table = res.get_prediction(X[80:]).summary_frame(0.1).swaplevel(axis=1)
    inside = (table["obs_ci_lower"] <= Y[80:]) & (Y[80:] <= table["obs_ci_upper"])
    assert 0.86 < inside.mean(axis=None) < 0.96
