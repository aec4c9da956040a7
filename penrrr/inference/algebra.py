"""Linear algebra on matrices and on stacks of them. A stack has its matrices in the last axes."""

import numpy as np

from penrrr.core.scaling import ROUNDING, orthonormalizer

#: Added to a divisor, or under a logarithm, that can be zero.
TINY = 1e-300
#: Serves as `TINY` does, for a number that will be squared.
SQRT_TINY = 1e-150

_LEAST_EIGENVALUE = 100 * ROUNDING  # relative to its matrix's size; any less is rounding error
_BLOCK_ENTRIES = 500_000


def blocks(count: int, entries_each: int, entries: int | None = None) -> list[slice]:
    """Slices of `count` items, so few to a slice that arrays of them are cheap to make."""
    step = max((entries or _BLOCK_ENTRIES) // max(entries_each, 1), 1)
    return [slice(first, first + step) for first in range(0, count, step)]


def divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def transpose(stack: np.ndarray) -> np.ndarray:
    return stack.swapaxes(-1, -2)


def symmetric_power(
    stack: np.ndarray, exponent: float, size: np.ndarray | None = None
) -> np.ndarray:
    """A power of each positive semidefinite matrix. A negative one is that of the pseudo-inverse.

    An eigenvalue counts as zero if it is rounding error beside `size`, which has a number for each
    matrix and is by default its largest eigenvalue.
    """
    if stack.shape[-1] == 1:
        values = stack[..., 0]
        vectors = np.ones_like(stack)
    else:
        values, vectors = np.linalg.eigh(stack)
    if size is None:
        size = values[..., -1]
    nonzero = values > _LEAST_EIGENVALUE * size[..., None]
    powers = np.where(nonzero, np.where(nonzero, values, 1.0) ** exponent, 0.0)
    return (vectors * powers[..., None, :]) @ transpose(vectors)


def span_projection(stack: np.ndarray, size: float) -> np.ndarray:
    """The projection on the span of each matrix's columns, but for rounding error beside `size`."""
    return symmetric_power(stack @ transpose(stack), 0, np.full(stack.shape[:-2], size))


def times_each(stack: np.ndarray, M: np.ndarray) -> np.ndarray:
    """stack @ M, for a stack of (b or q) × … × i and M of b × i × j, in only b products."""
    flat = stack.reshape(len(M), -1, stack.shape[-1])
    return (flat @ M).reshape(*stack.shape[:-1], M.shape[-1])


def small_matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right. Where `left` has one column it multiplies elementwise, which is far faster."""
    if left.shape[-1] == 1:
        return left * right
    return left @ right


def weighted_sums(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Σ wᵢ·vᵢ over the n rows, as q × terms × m.

    The weights are b × terms × m × n. The values are q × terms × n, or q × 1 × n if all the terms
    share them.
    """
    b, n_terms, m, n = weights.shape
    if values.shape[1] > 1:
        return (weights @ values[..., None])[..., 0]
    sums = values.reshape(b, -1, n) @ transpose(weights.reshape(b, n_terms * m, n))
    return sums.reshape(-1, n_terms, m)


def orthonormal_basis(M: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span M's."""
    return M @ orthonormalizer(M.T @ M)


def project_out(Q: np.ndarray, M: np.ndarray) -> np.ndarray:
    """M's columns, less their fit on the orthonormal columns Q."""
    fitted = np.matmul(Q, Q.T @ M, out=np.empty_like(M, float))  # stored as M is, which is faster
    return np.subtract(M, fitted, out=fitted)


def inverse_column_norms(M: np.ndarray) -> np.ndarray:
    """What scales each column to length 1; 0 for a column of zeros."""
    norms = np.sqrt(np.einsum("nk,nk->k", M, M))
    return np.divide(1.0, norms, out=np.zeros_like(norms), where=norms > 0)


def gram_square_root(gram: np.ndarray) -> np.ndarray:
    """A square R with RᵀR = gram: a few rows that have the given cross-products."""
    norms = np.sqrt(np.diag(gram))
    divisors = np.where(norms != 0, norms, 1.0)
    values, vectors = np.linalg.eigh(gram / np.outer(divisors, divisors))
    return np.sqrt(np.maximum(values, 0.0))[:, None] * vectors.T * norms


def few_rows(M: np.ndarray) -> np.ndarray:
    """Rows that have M's cross-products: its own, unless half as many will do."""
    return gram_square_root(M.T @ M) if len(M) > 2 * M.shape[1] else M
