"""The rows as inference takes them: in memory, with X dense, net of the covariates and scaled."""

from dataclasses import dataclass

import numpy as np

from penrrr.core.data import Data
from penrrr.core.matrix import ALL, as_matrix
from penrrr.core.moments import Moments
from penrrr.core.scaling import ROUNDING, orthonormalizer
from penrrr.errors import InputError
from penrrr.inference.algebra import gram_square_root
from penrrr.inference.cell_likelihood import row_weights

_LARGEST_ARRAY = 150_000_000  # numbers in any dense array that inference makes: 1.2 GB
_BLOCK_ENTRIES = 100_000  # so many numbers of X are centred at a time, which spares a second copy


def check_array_size(size: float, what: str) -> None:
    """Refuse to make an array of so many numbers if it is too large. `what` starts the message."""
    if size > _LARGEST_ARRAY:
        raise InputError(
            f"{what} would need a dense array of {size:,.0f} numbers, and the limit is "
            f"{_LARGEST_ARRAY:,}. Use a sample of the rows, or fewer terms."
        )


def as_rows(source: Data | Moments) -> Data:
    """The data; or for moments, a few rows that have the same mean products."""
    if isinstance(source, Data):
        return source
    all_blocks = np.ones(len(source.totals), bool)
    products = source.mean_products(all_blocks)
    products = products[:, : len(products)]  # with very many responses, Y is then left out
    rows = gram_square_root(products) * np.sqrt(len(products))
    p = source.layout.starts[-1]
    U, X, Y = np.split(rows, [source.c, source.c + p], axis=1)
    return Data(Y, as_matrix(X), U, source.layout, shifted_already=True)


@dataclass(frozen=True)
class StandardizedDesign:
    """The covariates, and X less its fit on them.

    Unlike the core's `Predictors`, it holds all of X at once, and scales each column on its own,
    so that each coefficient can be tested.
    """

    X: np.ndarray  # n × p: columns of unit variance, or of zeros if the covariates explain them
    U: np.ndarray  # n × c: orthogonal columns of unit mean square
    x_on_u: np.ndarray  # c × p: the coefficients of the fit that X lost
    u_transform: np.ndarray  # from the data's covariates to U
    x_scale: np.ndarray  # for each column of X, 1 / its SD, or 0

    @classmethod
    def of(cls, data: Data, what: str) -> "StandardizedDesign":
        """`what` names the method that asks, for the message if X is too large."""
        n, p = data.X.shape
        check_array_size(n * p, what)
        weights = row_weights(data)[:, 0] / n
        shifted_U = data.U - data.u_shift
        u_transform = orthonormalizer(shifted_U.T * weights @ shifted_U)
        U = shifted_U @ u_transform

        X = data.X.shifted(ALL, ALL, data.x_shift)
        x_on_u = U.T * weights @ X
        variance = np.empty(p)
        step = max(_BLOCK_ENTRIES // n, 1)
        for first in range(0, p, step):
            columns = slice(first, first + step)
            X.T[columns] -= np.dot(x_on_u.T[columns], U.T)
            variance[columns] = X.T[columns] ** 2 @ weights

        mean_square = variance + (x_on_u**2).sum(axis=0)
        varies = variance > ROUNDING * mean_square
        x_scale = np.divide(1.0, np.sqrt(variance), out=np.zeros(p), where=varies)
        X *= x_scale
        return cls(X, U, x_on_u, u_transform, x_scale)

    def transform(self, U: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The standardized [U X] of other rows, which have had the training rows' shifts taken."""
        new_U = U @ self.u_transform
        new_X = (X - new_U @ self.x_on_u) * self.x_scale
        return np.hstack([new_U, new_X])
