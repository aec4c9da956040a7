import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from penrrr import SCAD, Lasso
from penrrr.core.kernels import alternation, elementary, steps
from penrrr.core.kernels.quadratic import Quadratic


def problem(root=False, **options):
    Y, X = plain.draw(**options)
    Z, p = plain.standardized(X).T / np.sqrt(len(X)), X.shape[1]
    factor = np.ascontiguousarray(Z if root else Z @ Z.T)
    quadratic = Quadratic(factor[None], root, np.ones((1, p)), np.zeros(p), np.arange(p + 1))
    return quadratic, Z @ Z.T, (Y - Y.mean(axis=0)).T @ Z.T / np.sqrt(len(X))


@njit
def one_lqa_step(quadratic, T, B, H, levels, shape):
    k = B.shape[1]
    norms, weights, members = np.empty(k), np.empty(k), np.empty((1, k))
    steps.group_norms(B, quadratic.starts, norms)
    active = steps.lqa_weights(quadratic.starts, quadratic.ridges, levels, shape, norms, weights)
    K = steps.lqa_factor(quadratic, weights, active, members)
    steps.lqa_step(quadratic, K, members, weights, T, B, H, np.empty(k, np.int64))


@pytest.mark.parametrize(("root", "lam", "atol"), [(False, 0.5, 1e-9), (True, 3.0, 1e-4)])
def test_one_lqa_step_is_the_papers_3_5(root, lam, atol):
    Y, X = plain.draw(rho=0.8)
    (n, p), rng = X.shape, np.random.default_rng(1)
    Y, X, A = Y - Y.mean(axis=0), plain.standardized(X), np.linalg.qr(rng.normal(size=(5, 2)))[0]
    B = rng.normal(size=(p, 2)) * (np.arange(p) % 4 > 0)[:, None]
    on, t = B.any(axis=1), np.linalg.norm(B, axis=1)
    sigma = np.diag(2 * n * plain.DERIVATIVES["scad"](t[on], lam) / t[on])  # (2.7) has no 1 / 2n
    expected = np.linalg.solve(X[:, on].T @ X[:, on] + sigma / 2, X[:, on].T @ Y @ A)

    ours, (quadratic, _, S) = B.T.copy(), problem(root, rho=0.8)
    H = ours @ quadratic.factors[0]
    one_lqa_step(quadratic, A.T @ S, ours, H, np.full(p, lam), SCAD().shape())
    np.testing.assert_allclose(ours.T[on], expected, atol=atol)
    assert not ours.T[~on].any()


def run(quadratic, S, penalty, lam, rank, rounds, start=None):
    q, p = S.shape
    B = np.zeros((1, rank, p)) if start is None else start.copy()
    A, report = np.zeros((1, rank, q)), np.zeros((1, alternation.REPORT))
    goal = np.full((1, p), lam), penalty.shape(), np.array([1e-9])
    one = alternation.Run(*goal, 0.0, rounds, 0.0, np.zeros(1, np.uint8))
    alternation.alternate(quadratic, S, one, B, A, report)
    return B, A[0], report[0]


def test_lqa_steps_are_taken_on_correlated_predictors():
    quadratic, _, S = problem(n=200, p=30, rho=0.95)
    report = run(quadratic, S, Lasso(), 0.01, 2, 1000)[2]
    assert report[alternation.RESIDUAL] <= 1
    assert report[alternation.LQA_STEPS] > report[alternation.ROUNDS] / 2


def test_a_is_the_polar_factor():
    quadratic, G, S = problem(q=7, rank=3)
    B = np.random.default_rng(0).normal(size=(1, 3, len(G)))
    U, _, Vt = np.linalg.svd(S @ B[0].T, full_matrices=False)
    np.testing.assert_allclose(run(quadratic, S, Lasso(), 0.1, 3, 0, B)[1].T, U @ Vt, atol=1e-12)


@pytest.mark.parametrize(("p", "root"), [(30, False), (120, False), (120, True)])
def test_no_round_raises_the_objective(p, root):
    (quadratic, G, S), values = problem(root, n=60, p=p, rho=0.9), []
    for rounds in range(1, 70):
        B, A, _ = run(quadratic, S, SCAD(), 0.05, 3, rounds)
        C = B[0].T @ A
        penalty = plain.scad(np.linalg.norm(B[0], axis=0), 0.05).sum()
        values.append(np.sum(C * (G @ C / 2 - S.T)) + penalty)
    assert np.diff(values).max() <= 1e-12
    assert values[-1] < values[0] - 0.01


@njit
def compiled(x, y):
    return elementary.exp(x), elementary.log1p(y)


@given(st.floats(-690, 690), st.floats(-300, 300), st.booleans())
def test_the_polynomials_are_exact_to_rounding(x, power, negative):
    y = -(0.999 * 10 ** -abs(power)) if negative else 10**power
    np.testing.assert_allclose(compiled(x, y), [np.exp(x), np.log1p(y)], rtol=1e-15)
