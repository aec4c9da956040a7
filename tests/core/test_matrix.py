"""Every kind of matrix against plain numpy, and whole fits against those on float64."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import penrrr
from penrrr.core.matrix import ALL, KINDS, Centring, as_matrix, base

CONTAINERS = {
    "by rows": np.ascontiguousarray,
    "by columns": np.asfortranarray,
    "sparse": sparse.csc_array,
    "int8": lambda X: X.astype(np.int8),
    "int16": lambda X: X.astype(np.int16),
    "float32 by columns": lambda X: X.astype(np.float32, order="F"),
}
DTYPES = ["bool", "int8", "uint8", "int64", "float16", "float32", "longdouble"]
LASSO = {"rank": 2, "penalty": "lasso", "cv": 3}


def genotypes(n, p, seed=0):
    return np.random.default_rng(seed).binomial(2, 0.3, (n, p)).astype(float)


def responses(X, family="gaussian"):
    rng = np.random.default_rng(1)
    eta = (X[:, :3] - X[:, :3].mean(axis=0)) @ rng.normal(size=(3, 4))
    return rng.poisson(np.exp(eta / 2)) if family == "poisson" else eta + rng.normal(size=eta.shape)


def test_every_kind_is_among_the_containers_here():
    assert {type(as_matrix(hold(np.eye(3)))) for hold in CONTAINERS.values()} == set(KINDS)


@pytest.mark.parametrize("hold", CONTAINERS.values(), ids=CONTAINERS)
@given(seed=st.integers(0, 999), n=st.integers(8, 30), p=st.integers(1, 9))
def test_a_matrix_answers_as_numpy_does(hold, seed, n, p):
    rng, X = np.random.default_rng(seed), genotypes(n, p, seed)
    matrix = as_matrix(hold(X.copy()))
    rows, columns = rng.permutation(n)[: n - 2], rng.integers(p, size=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "_BLOCK_ENTRIES", 20)
        patch.setattr(base, "_LEAST_BLOCK_COLUMNS", 2)
        for some_rows in rows, ALL, slice(1, 4):
            for some_columns in columns, ALL, slice(0, 1):
                part = matrix.dense(some_rows, some_columns)
                assert_array_equal(part, X[some_rows][:, some_columns])
                assert part.dtype == float and part.flags.f_contiguous
                part[:] = np.nan  # which must not reach the matrix
        assert_array_equal(
            matrix.take_rows(rows).take_columns(columns).dense(), X[rows][:, columns]
        )
        B, R = rng.normal(size=(p, 2)), rng.normal(size=(3, n))
        assert_allclose(matrix.times(B), X @ B, atol=1e-12)
        assert_allclose(matrix.left_times(R), R @ X, atol=1e-12)
        assert_array_equal(matrix.extremes(), [X.min(axis=0), X.max(axis=0)])
        plain = [X.mean(axis=0), X.std(axis=0), X.min(axis=0), X.max(axis=0)]
        assert_allclose(matrix.describe(columns), np.array(plain)[:, columns], atol=1e-7)

        w = rng.dirichlet(np.ones(len(rows)))
        shift, ones = matrix.typical_row(), np.ones((1, len(rows)))
        moments = matrix.column_moments(rows, shift, ones, w)
        covariance = np.atleast_2d(np.cov(X[rows].T, aweights=w, ddof=0))
        assert_allclose(moments.along[0] + shift, w @ X[rows], atol=1e-12)
        assert_allclose(moments.variance, np.diag(covariance), atol=1e-12)
        centring = Centring(rows, shift, ones, moments.along)
        assert_allclose(matrix.covariance(centring, w, ALL), covariance, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_array_keeps_its_dtype_in_the_fit_and_in_its_file(dtype, tmp_path):
    X = genotypes(60, 8).astype(dtype)
    Y = responses(X.astype(float))
    res, plain = (penrrr.PenalizedRRR(Y, each).fit(**LASSO) for each in (X, X.astype(float)))
    res.save(tmp_path / "fit")
    for each in res, penrrr.load(tmp_path / "fit"):
        kept = each.record.source.X.values
        assert kept.dtype == dtype and not np.shares_memory(kept, X)
        assert_allclose(each.params, plain.params, atol=1e-10)
        assert_allclose(each.fittedvalues, plain.fittedvalues, atol=1e-10)
        assert_allclose(each.predict(X[:5]), plain.fittedvalues[:5], atol=1e-10)
        assert str(each.summary()) == str(plain.summary())


@pytest.mark.parametrize(
    ("shape", "family"), [((40, 500), "gaussian"), ((600, 6), "gaussian"), ((80, 50), "poisson")]
)
def test_int8_gives_the_default_fit_of_float64(shape, family):
    X = genotypes(*shape) * 60  # sums and squares of these would overflow
    Y, weights = responses(X / 60, family), np.arange(len(X)) % 7  # some rows are left out
    res, plain = (
        penrrr.PenalizedRRR(Y, each, family=family, weights=weights).fit(cv=3)
        for each in (X.astype(np.int8), X)
    )
    assert_allclose(res.params, plain.params, atol=1e-8)
    assert_allclose(res.cv_curve["cv_error"], plain.cv_curve["cv_error"], rtol=1e-7)
    assert_allclose(res.infer().terms["pvalue"], plain.infer().terms["pvalue"], atol=1e-6)


def test_a_gap_in_float32_drops_its_row_and_an_infinity_is_refused():
    X = genotypes(60, 8).astype(np.float32)
    Y = responses(X)
    X[5, 2] = np.nan
    assert penrrr.PenalizedRRR(Y, X).fit(**LASSO).nobs == 59
    X[5, 2] = np.inf
    with pytest.raises(penrrr.InputError, match="X3"):
        penrrr.PenalizedRRR(Y, X)


# The test for a series converts at least 128 rows, so the rows must be many more than that.
@pytest.mark.parametrize("shape", [(4000, 8000), (100_000, 200)])
def test_int8_is_never_converted_whole(shape):
    X = np.random.default_rng(0).integers(0, 3, shape, np.int8)
    Y = responses(X)
    penrrr.PenalizedRRR(Y[:50], X[:50, :500]).fit(**LASSO)  # loads the compiled code
    tracemalloc.start()
    res = penrrr.PenalizedRRR(Y, X).fit(rank=2, penalty="lasso", lam=[0.4, 0.3], cv=2, n_jobs=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert set(res.selected) <= {"X1", "X2", "X3"} and res.selected
    assert peak < 3 * X.nbytes  # float64 would take 8 times
