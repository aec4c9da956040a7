import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from penrrr import SCAD, Lasso
from penrrr.core.kernels import elementary, lqa
from penrrr.core.kernels.alternation import alternate
from penrrr.core.kernels.group_penalty import GroupPenalty, group_norms, lqa_weights
from penrrr.core.kernels.quadratic import Quadratic
from penrrr.core.kernels.run import LQA_STEPS, REPORT, RESIDUAL, ROUNDS, Run


def problem(is_root=False, **options):
    """A least-squares problem with a group for each column: its `Quadratic`, G and S."""
    Y, X = plain.draw(**options)
    n, p = X.shape
    L = plain.standardized(X).T / np.sqrt(n)
    G = L @ L.T
    S = (Y - Y.mean(axis=0)).T @ L.T / np.sqrt(n)
    grams = np.ascontiguousarray(L if is_root else G)[None]
    quadratic = Quadratic(grams, is_root, np.ones((1, p)), np.zeros(p), np.arange(p + 1))
    return quadratic, G, S


@njit
def one_lqa_step(quadratic, T, B, H, lams, shape):
    penalty = GroupPenalty(quadratic.starts, lams, quadratic.ridges, shape)
    norms = np.empty(B.shape[1])
    group_norms(norms, B, penalty.starts)
    weights = np.empty(B.shape[1])
    lqa_weights(weights, penalty, norms)
    lqa.lqa_step(quadratic, lqa.factorize(quadratic, weights), weights, T, B, H)


@pytest.mark.parametrize(("is_root", "lam", "atol"), [(False, 0.5, 1e-9), (True, 3.0, 1e-4)])
def test_one_lqa_step_is_the_papers_3_5(is_root, lam, atol):
    Y, X = plain.draw(rho=0.8)
    n, p = X.shape
    Y = Y - Y.mean(axis=0)
    X = plain.standardized(X)
    rng = np.random.default_rng(1)
    A, _ = np.linalg.qr(rng.normal(size=(5, 2)))
    B = rng.normal(size=(p, 2))
    B[::4] = 0.0
    on = B.any(axis=1)
    t = np.linalg.norm(B, axis=1)
    sigma = np.diag(2 * n * plain.DERIVATIVES["scad"](t[on], lam) / t[on])  # (2.7) has no 1 / 2n
    expected = np.linalg.solve(X[:, on].T @ X[:, on] + sigma / 2, X[:, on].T @ Y @ A)

    quadratic, _, S = problem(is_root, rho=0.8)
    ours = B.T.copy()
    H = ours @ quadratic.grams[0]
    one_lqa_step(quadratic, A.T @ S, ours, H, np.full(p, lam), SCAD().shape())
    np.testing.assert_allclose(ours.T[on], expected, atol=atol)
    assert not ours.T[~on].any()


def solve(quadratic, S, penalty, lam, rank, rounds, start=None):
    """B, A and the report after at most so many rounds of one problem."""
    q, p = S.shape
    B = np.zeros((1, rank, p)) if start is None else start[None].copy()
    A = np.zeros((1, rank, q))
    report = np.zeros((1, REPORT))
    run = Run(
        lams=np.full((1, p), lam),
        shape=penalty.shape(),
        tols=np.array([1e-9]),
        progress=0.0,
        max_iter=rounds,
        stride=0.0,
        stop=np.zeros(1, np.uint8),
    )
    alternate(quadratic, S, run, B, A, report)
    return B[0], A[0], report[0]


def test_lqa_steps_are_taken_on_correlated_predictors():
    quadratic, _, S = problem(n=200, p=30, rho=0.95)
    _, _, report = solve(quadratic, S, Lasso(), 0.01, 2, 1000)
    assert report[RESIDUAL] <= 1
    assert report[LQA_STEPS] > report[ROUNDS] / 2


def test_a_is_the_polar_factor():
    quadratic, G, S = problem(q=7, rank=3)
    B = np.random.default_rng(0).normal(size=(3, len(G)))
    U, _, Vt = np.linalg.svd(S @ B.T, full_matrices=False)
    _, A, _ = solve(quadratic, S, Lasso(), 0.1, 3, 0, B)
    np.testing.assert_allclose(A.T, U @ Vt, atol=1e-12)


@pytest.mark.parametrize(("p", "is_root"), [(30, False), (120, False), (120, True)])
def test_no_round_raises_the_objective(p, is_root):
    quadratic, G, S = problem(is_root, n=60, p=p, rho=0.9)
    values = []
    for rounds in range(1, 70):
        B, A, _ = solve(quadratic, S, SCAD(), 0.05, 3, rounds)
        C = B.T @ A
        penalty = plain.scad(np.linalg.norm(B, axis=0), 0.05).sum()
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
