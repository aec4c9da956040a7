"""The kernels' own linear algebra, against numpy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from penrrr.core import products
from penrrr.core.kernels.cholesky import cholesky_in_place, cholesky_solve


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 70), st.integers(0, 140), st.integers(0, 75))
def test_products_of_every_shape(rows, inner, columns):
    rng = np.random.default_rng([rows, inner, columns])
    X = rng.normal(size=(rows, inner)) * (rng.random(inner) < 0.7)
    Y = rng.normal(size=(inner, columns))
    np.testing.assert_allclose(products.product(X, Y), X @ Y, atol=1e-12)
    np.testing.assert_allclose(products.row_products(X, Y.T.copy()), X @ Y, atol=1e-12)
    np.testing.assert_allclose(products.own_products(X), X @ X.T, atol=1e-12)

    longer = np.hstack([Y.T, np.full((columns, 3), np.nan)])
    for order in ("C", "F"):
        found = products.leading_products(X, longer.copy(order))
        np.testing.assert_allclose(found, X @ Y, atol=1e-12)
    scale = rng.random(inner)
    for M in (X, np.stack([X, 2 * X])):
        expected = np.sum((M * scale) ** 2, axis=-2)
        np.testing.assert_allclose(products.scaled_squares(M, scale), expected, atol=1e-12)

    # Nothing is written beyond the result.
    room = np.ones((rows + 1, columns))
    products.subtract_product(room[:-1], X, Y)
    np.testing.assert_allclose(room[:-1], 1 - X @ Y, atol=1e-12)
    assert (room[-1] == 1).all()


def test_shapes_that_do_not_fit_are_refused():
    for multiply in (products.product, products.row_products):
        with pytest.raises(ValueError, match="mismatch"):
            multiply(np.ones((2, 3)), np.ones((4, 5)))
    with pytest.raises(ValueError, match="mismatch"):
        products.leading_products(np.ones((2, 5)), np.ones((4, 3)))


@njit
def solved(K, X):
    is_definite = cholesky_in_place(K)
    if is_definite:
        cholesky_solve(K, X)
    return is_definite


def test_cholesky_reads_only_the_upper_triangle():
    rng = np.random.default_rng(0)
    for size in (1, 7, 8, 9, 41, 150, 610):
        root = rng.normal(size=(size, 2 * size))
        K = root @ root.T / size
        X = rng.normal(size=(7, size))
        expected = np.linalg.solve(K, X.T).T
        assert solved(np.where(np.tri(size, k=-1, dtype=bool), np.nan, K), X)
        np.testing.assert_allclose(X, expected, atol=1e-10)
        K[-1, -1] = -1.0
        assert not solved(K, X)
