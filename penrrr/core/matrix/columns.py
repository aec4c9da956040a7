"""A few columns of Z, which is X centred and scaled, ready for the solver's products."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.products import own_products, product, row_products
from penrrr.core.stores.blocks import slices
from penrrr.errors import InputError

#: The most entries (4 GB) in a Gram matrix or a dense part of Z.
MAX_ENTRIES = 500_000_000
_MIRRORED_ROWS = 64  # at a time, so that the change of order happens within the cache


def check_size(rows: int, columns: int) -> None:
    """Refuse a dense matrix that is too large."""
    if rows * columns > MAX_ENTRIES:
        raise InputError(
            f"This fit keeps so many columns that it needs a dense {rows:,} × {columns:,} matrix; "
            f"the limit is {MAX_ENTRIES:,} entries. Use a penalty that drops terms, or raise lam."
        )


def stacked_rows(M: Array) -> Array:
    """A stack of matrices as one tall matrix, so that a single product serves them all."""
    return M.reshape(math.prod(M.shape[:-1]), M.shape[-1])


def extended_gram(known: Array, size: int, fill: Callable[[Array], object]) -> Array:
    """A symmetric matrix that begins with the block `known`. `fill` writes its other rows."""
    k = len(known)
    gram = np.empty((size, size))
    gram[:k, :k] = known
    fill(gram[k:])
    for some in slices(size - k, _MIRRORED_ROWS):
        gram[:k, k:][:, some] = gram[k:][some, :k].T
    return gram


def mirror_last(rows: Array) -> None:
    """Complete the last rows of a symmetric matrix, which are known up to its diagonal."""
    square = rows[:, rows.shape[1] - len(rows) :]
    for some in slices(len(square), _MIRRORED_ROWS):
        square[: some.start, some] = square[some, : some.start].T
        corner = square[some, some]
        corner[:] = np.tril(corner) + np.tril(corner, -1).T


class Columns(Protocol):
    """k columns of Z on n rows."""

    @property
    def transposed(self) -> Array:
        """Zᵀ as a dense array, k × n."""

    def scores(self, B: Array) -> Array:
        """B·Zᵀ: any × n, for coefficients B of any × k."""

    def left_times(self, R: Array) -> Array:
        """R·Z: any × k, for a matrix R of any × n."""

    def gram(self, w: Array, known: Array | None = None) -> Array:
        """Zᵀ·diag(w)·Z, with w the training rows' weights. `known` is that of the first groups."""


class DenseColumns:
    """`Columns` that are written out in full."""

    def __init__(self, transposed: Array) -> None:
        self.transposed = transposed

    def scores(self, B: Array) -> Array:
        scores = product(stacked_rows(B), self.transposed)
        return scores.reshape(*B.shape[:-1], self.transposed.shape[1])

    def left_times(self, R: Array) -> Array:
        return row_products(R, self.transposed)

    def gram(self, w: Array, known: Array | None = None) -> Array:
        if known is not None:
            Z = self.transposed.T
            new = self.transposed[len(known) :] * w
            return extended_gram(known, Z.shape[1], lambda rows: np.matmul(new, Z, out=rows))
        if w.min() < w.max():
            return own_products(self.transposed * np.sqrt(w))
        gram = own_products(self.transposed)  # equal weights need no weighted copy
        gram *= w[0]
        return gram
