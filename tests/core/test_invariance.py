"""What must not change a fit."""

import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain import draw, fit

import penrrr

CASE = {
    "seed": st.integers(0, 10_000),
    "penalty": st.sampled_from(["lasso", "scad", "hard", "mcp", "bridge", "adaptive"]),
    "p": st.sampled_from([8, 50, 450]),
}


def case(seed, penalty, p):
    Y, X = draw(n=40, p=p, seed=seed)
    options = {"rank": 2, "penalty": penalty, "lam": 0.2 * plain.lam_max(Y, X)}
    return Y, X, options, fit(Y, X, **options).coef.to_numpy(), np.random.default_rng(seed)


def same(res, C):
    np.testing.assert_allclose(res.coef, C, atol=1e-6)
    np.testing.assert_array_equal(res.importance > 0, C.any(axis=1))


@given(**CASE)
def test_order_of_rows_and_columns(seed, penalty, p):
    Y, X, options, C, rng = case(seed, penalty, p)
    rows, columns = rng.permutation(40), rng.permutation(p)
    same(fit(Y[rows], X[rows][:, columns], **options), C[columns])


@given(**CASE)
def test_shifts(seed, penalty, p):
    Y, X, options, C, rng = case(seed, penalty, p)
    same(fit(Y + 1e6 * rng.normal(size=5), X + 1e7 * rng.normal(size=p), **options), C)


@given(**CASE)
def test_scale_of_predictors(seed, penalty, p):
    Y, X, options, C, rng = case(seed, penalty, p)
    scale = 10 ** rng.uniform(-12, 12, p)
    np.testing.assert_allclose(fit(Y, X * scale, **options).coef * scale[:, None], C, atol=1e-6)


@given(**CASE)
def test_rotation_of_y(seed, penalty, p):
    Y, X, options, C, rng = case(seed, penalty, p)
    Q = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    same(fit(Y @ Q, X, **options), C @ Q)


@given(seed=CASE["seed"], penalty=CASE["penalty"], reference=st.sampled_from("bcd"))
def test_reference_level(seed, penalty, reference):
    Y, X = draw(n=60, p=5, seed=seed)
    site = np.r_[3, np.arange(59) % 3]  # "d" is seen once, so one fold never trains on it
    data = plain.frame(Y + np.outer(site == 1, Y[0] - 3), X).assign(site=np.array([*"abcd"])[site])
    one, other = (
        penrrr.fit(
            f"Y1+...+Y5 ~ X1+...+X5 + C(site, Treatment('{level}'))", data, rank=2, penalty=penalty
        )
        for level in ("a", reference)
    )
    np.testing.assert_allclose(one.cv_curve["cv_error"], other.cv_curve["cv_error"], rtol=1e-4)
    np.testing.assert_allclose(one.importance, other.importance, atol=1e-6)
    np.testing.assert_allclose(one.fittedvalues, other.fittedvalues, atol=1e-6)


@pytest.mark.parametrize("penalty", ["lasso", "scad", "hard"])
def test_yeast_does_not_depend_on_column_order_grid_or_threads(yeast, penalty):
    options = {"formula": "Y1+...+Y18 ~ .", "rank": 4, "penalty": penalty}
    res = penrrr.fit(data=yeast, n_jobs=2, **options)
    single = penrrr.fit(data=yeast, n_jobs=1, **options)
    assert single.cv_curve.equals(res.cv_curve)
    assert single.params.equals(res.params)
    again = penrrr.fit(data=yeast, lam=res.lam, **options)
    np.testing.assert_allclose(again.params, res.params, atol=1e-9)
    for seed in range(3):
        other = penrrr.fit(data=yeast.sample(frac=1, axis=1, random_state=seed), **options)
        assert set(other.selected) == set(res.selected)
        assert other.cv_curve["n_selected"].equals(res.cv_curve["n_selected"])
