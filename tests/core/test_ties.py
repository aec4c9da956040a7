"""Huber's loss on a response that is mostly one value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import fit

FULL = {"family": "huber", "rank": 2, "penalty": None}


def mostly_zero(share=0.82, seed=0, n=200):
    """The first response's other values rise with X1."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(n, 4)), rng.normal(size=(n, 2))
    Y[:, 0] = (rng.random(n) > share) * (3 + X[:, 0] + 0.5 * Y[:, 0])
    return Y, X


def slopes(Y, X):
    return np.linalg.lstsq(np.c_[X, np.ones(len(X))], Y[:, 0], rcond=None)[0][:4]


@pytest.mark.parametrize("share", [0.45, 0.66, 0.82, 0.97])
@pytest.mark.parametrize("value", [0.0, -70.3])
def test_the_other_values_are_no_outliers(share, value):
    Y, X = mostly_zero(share)
    res = fit(Y + value, X, **FULL)
    assert_allclose(res.coef["Y1"], slopes(Y, X), atol=0.01)
    assert "Y1" not in set(res.outliers["response"])


@pytest.mark.parametrize("option", ["covariates", "offset"])
def test_ties_that_show_only_net_of_a_baseline(option):
    Y, X = mostly_zero()
    baseline = np.random.default_rng(9).normal(size=(200, 1))
    res = fit(Y + baseline, X, **FULL, **{option: baseline})
    assert_allclose(res.coef["Y1"], slopes(Y, X), atol=0.02)


@pytest.mark.filterwarnings("ignore:Row 0 has")
def test_a_wild_cell_among_the_others_is_still_resisted():
    Y, X = mostly_zero()
    clean, Y[0, 0] = slopes(Y, X), 1e6
    res = fit(Y, X, **FULL)
    assert_allclose(res.coef["Y1"], clean, atol=0.06)
    assert res.outliers.iloc[0, :2].tolist() == [0, "Y1"]


@pytest.mark.parametrize(
    "options",
    [{}, {"whiten": True}, {"family": {"Y1": "huber", "Y2": "gaussian"}}],
    ids=["folds", "whitened", "mixed"],
)
def test_tuning_finds_the_terms_of_both_responses(options):
    Y, X = mostly_zero(n=1000)
    Y[:, 1] += X[:, 1]
    res = fit(Y, X, **FULL | {"penalty": "lasso", "lam": [1, 0.001], "cv": 3} | options)
    assert_allclose(np.diag(res.coef), [slopes(Y, X)[0], 1], rtol=0.15)


def test_noise_gives_no_tiny_slope_with_a_tiny_p_value():
    for seed in range(10):
        Y, X = mostly_zero(seed=seed)
        found = fit(Y, X[:, 1:], **FULL).infer()
        assert found.pvalues["Y1"].min() > 1e-3
        assert_allclose(found.bse["Y1"], Y[:, 0].std() / np.sqrt(200), rtol=0.4)
