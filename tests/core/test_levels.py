"""A factor of many levels is cut down to a few directions, which must change no fit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import penrrr

FORMULA, RESPONSES = "Y1 + Y2 + Y3 ~ X1 + X2 + g", ["Y1", "Y2", "Y3"]


def frame(n, levels):
    rng = np.random.default_rng(0)
    g = rng.permutation(np.r_[:levels, rng.integers(levels, size=n - levels)])
    X = rng.normal(size=(n, 2)) + rng.normal(size=(levels, 2))[g]
    Y = (X + 2 * rng.normal(size=(levels, 2))[g]) @ rng.normal(size=(2, 3))
    data = pd.DataFrame(np.c_[Y + rng.normal(size=(n, 3)), X], columns=[*RESPONSES, "X1", "X2"])
    return data.assign(
        g=pd.Categorical(g), u=rng.normal(size=n), nested=g % 3 * 1.0, w=rng.uniform(0.5, 2, n)
    )


def test_no_penalty_is_classical_reduced_rank_regression():
    data = frame(800, 320)
    X, Y = np.c_[data[["X1", "X2"]], pd.get_dummies(data.g).iloc[:, 1:]], data[RESPONSES].to_numpy()
    X = X.astype(float) - X.astype(float).mean(axis=0)
    C = np.linalg.lstsq(X, Y, rcond=None)[0]
    V = np.linalg.svd(X @ C, full_matrices=False)[2][:2]
    res = penrrr.fit(FORMULA, data, penalty=None, rank=2, standardize_y=False)
    np.testing.assert_allclose(res.params[1:], C @ V.T @ V, atol=1e-8)
    assert res.df_model == 2 * (321 + 3 - 2)


def test_the_lasso_shrinks_the_level_means():
    data, lam = frame(800, 320), 0.05
    mean = data[RESPONSES].mean().to_numpy()
    effects = data.groupby("g", observed=True)[RESPONSES].transform("mean").to_numpy() - mean
    share = 1 - lam * np.sqrt(319) / np.sqrt(np.sum(effects**2) / 800)
    options = {"penalty": "lasso", "lam": lam, "rank": 3, "standardize_y": False}
    res = penrrr.fit("Y1 + Y2 + Y3 ~ g", data, **options)
    found = res.predict(data.assign(g=data.g.mask(data.index == 0)))
    assert 0.1 < share < 0.9
    np.testing.assert_allclose(found[1:], mean + share * effects[1:], atol=1e-8)
    assert found.loc[0].isna().all()


@pytest.mark.parametrize("options", [{}, {"covariates": "u + nested", "weights": "w"}])
@pytest.mark.parametrize("coding", ["Treatment(7)", "Sum"])  # the second is never cut down
def test_folds_that_lack_levels_do_not_depend_on_the_coding(coding, options):
    data, labels = frame(600, 305), np.arange(600) % 3
    options = options | {"penalty": "lasso", "rank": 2, "lam": [0.05, 0.01], "cv": labels}
    one, other = (
        penrrr.fit(formula, data, control=penrrr.Control(tol=1e-10), **options)
        for formula in (FORMULA, FORMULA.replace("g", f"C(g, {coding})"))
    )
    assert "g" in one.selected
    np.testing.assert_allclose(one.cv_curve.cv_error, other.cv_curve.cv_error, rtol=1e-7)
    np.testing.assert_allclose(one.fittedvalues, other.fittedvalues, atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"penalty": "scad", "rank": 2}])
def test_the_most_levels_need_no_square_matrix(options):
    data = frame(10_000, 4999)
    penrrr.fit(FORMULA, frame(100, 4), **options)  # the solver loads outside the count
    tracemalloc.start()
    try:
        res = penrrr.fit(FORMULA, data, n_jobs=1, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "g" in res.selected
    assert peak < 8 * 4998**2 / 2
