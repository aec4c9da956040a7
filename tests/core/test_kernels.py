import numpy as np
import plain
import pytest
from numba import njit

from penrrr import SCAD, Lasso
from penrrr.core.kernels import alternation, jit, steps


def moments(**options):
    Y, X = plain.draw(**options)
    Z = plain.standardized(X)
    return Z.T @ Z / len(Z), (Y - Y.mean(axis=0)).T @ Z / len(Z)


@njit
def one_lqa_step(G, T, B, levels, shape):
    k = len(G)
    starts, sizes, weights = np.arange(k + 1), np.empty(k), np.empty(k)
    K, members, words = np.empty((k, k)), np.empty(k, np.int64), np.empty(6, np.int32)
    steps.squares(B, starts, sizes)
    steps.lqa_weights(starts, levels, shape, sizes, weights)
    size = steps.lqa_factor(G, weights, K, members, words)
    D, E, rows = np.empty_like(B), np.empty_like(B), np.empty(k, np.int64)
    steps.lqa_step(G, T, B, B @ G, weights, K, members, size, D, E, rows, words)


def test_one_lqa_step_is_the_papers_3_5():
    Y, X = plain.draw(rho=0.8)
    (n, p), rng = X.shape, np.random.default_rng(1)
    Y, X, A = Y - Y.mean(axis=0), plain.standardized(X), np.linalg.qr(rng.normal(size=(5, 2)))[0]
    B = rng.normal(size=(p, 2)) * (np.arange(p) % 4 > 0)[:, None]
    on, t = B.any(axis=1), np.linalg.norm(B, axis=1)
    sigma = np.diag(2 * n * plain.DERIVATIVES["scad"](t[on], 0.5) / t[on])  # (2.7) has no 1 / 2n
    expected = np.linalg.solve(X[:, on].T @ X[:, on] + sigma / 2, X[:, on].T @ Y @ A)

    ours = B.T.copy()
    one_lqa_step(X.T @ X / n, A.T @ Y.T @ X / n, ours, np.full(p, 0.5), SCAD().shape())
    np.testing.assert_allclose(ours.T[on], expected, atol=1e-9)
    assert not ours.T[~on].any()


def run(G, S, penalty, lam, rank, rounds, start=None):
    jit.load()
    p = len(G)
    B = np.zeros((1, rank, p)) if start is None else start.copy()
    A, report = np.zeros((1, rank, len(S))), np.zeros((1, alternation.REPORT))
    alternation.alternate(
        *(G, S, np.arange(p + 1), np.full((1, p), lam), penalty.shape(), np.array([1e-9]), 0.0),
        *(np.zeros(1), 1, rounds, np.zeros(1, np.uint8), B, A, report),
    )
    return B, A[0], report[0]


def test_lqa_steps_are_taken_on_correlated_predictors():
    report = run(*moments(n=200, p=30, rho=0.95), Lasso(), 0.01, 2, 1000)[2]
    assert report[alternation.RESIDUAL] <= 1e-9
    assert report[alternation.LQA_STEPS] > report[alternation.ROUNDS] / 2


def test_a_is_the_polar_factor():
    G, S = moments(q=7, rank=3)
    B = np.random.default_rng(0).normal(size=(1, 3, len(G)))
    U, _, Vt = np.linalg.svd(S @ B[0].T, full_matrices=False)
    np.testing.assert_allclose(run(G, S, Lasso(), 0.1, 3, 0, B)[1].T, U @ Vt, atol=1e-12)


@pytest.mark.parametrize("p", [30, 120])
def test_no_round_raises_the_objective(p):
    G, S = moments(n=60, p=p, rho=0.9)
    values = []
    for rounds in range(1, 70):
        B, A, _ = run(G, S, SCAD(), 0.05, 3, rounds)
        C = B[0].T @ A
        penalty = plain.scad(np.linalg.norm(B[0], axis=0), 0.05).sum()
        values.append(np.sum(C * (G @ C / 2 - S.T)) + penalty)
    assert np.diff(values).max() <= 1e-12
    assert values[-1] < values[0] - 0.01
