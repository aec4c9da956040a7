"""Missing predictors filled again from a fold's training rows alone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from penrrr.core.matrix import ALL, Matrix


@dataclass(frozen=True)
class Gaps:
    """Where X (n × p) was filled. Column numbers from p on refer to the columns of `factors`."""

    filled: sparse.csc_array  # boolean, n × p: the cells that rest on a filled value
    factors: np.ndarray  # n × e: the factors of those interactions that have a gap
    missing: sparse.csc_array  # boolean, n × (p + e): the numbers that take a mean
    blocks: np.ndarray  # k × 2: the first column of a categorical factor, and one past its last
    codes: np.ndarray  # n × k: each row's level there, and -1 where it is missing
    products: np.ndarray  # for each column of those interactions: it, its factors, then -1s

    def take(self, rows: np.ndarray) -> "Gaps":
        """The gaps of X[rows]."""
        return replace(
            self,
            filled=self.filled[rows],
            factors=self.factors[rows],
            missing=self.missing[rows],
            codes=self.codes[rows],
        )


def commonest(codes: np.ndarray, weights: np.ndarray) -> int:
    """The level with the most weight, and the first of equals."""
    seen = codes >= 0
    return int(np.bincount(codes[seen], weights[seen], minlength=1).argmax())


def refill(X: Matrix, gaps: Gaps, train: np.ndarray, weights: np.ndarray | None = None) -> Matrix:
    """A copy of X in which every row's gaps are filled from the rows `train`.

    A number takes its weighted mean, and a categorical factor its commonest level. Each column of
    a transform is a number of its own. An interaction is the product of its filled factors.
    `weights` has a value for each row of X.
    """
    n, p = X.shape
    w = np.bincount(np.arange(n)[train], minlength=n).astype(float)
    if weights is not None:
        w *= weights

    # The work is done on a table of X's touched columns, then `factors`, then a column of ones.
    touched = np.flatnonzero(gaps.filled.sum(axis=0))
    table = np.hstack([X.dense(ALL, touched), gaps.factors, np.ones((n, 1))])
    width = p + gaps.factors.shape[1]
    in_table = np.zeros(width + 1, int)  # for each column number of `gaps`; -1 gives the ones
    in_table[np.concatenate([touched, np.arange(p, width + 1)])] = np.arange(table.shape[1])

    rows, columns = gaps.missing.nonzero()
    _fill_means(table, rows, in_table[columns], w)
    for (start, stop), codes in zip(gaps.blocks, gaps.codes.T):
        coded = in_table[start:stop]
        row_with_commonest = np.argmax(codes == commonest(codes, w))
        table[np.ix_(codes < 0, coded)] = table[row_with_commonest, coded]
    if len(gaps.products):
        products, *factors = in_table[gaps.products].T
        table[:, products] = 1.0
        for factor in factors:
            table[:, products] *= table[:, factor]
    return X.with_columns(touched, table[:, : len(touched)])


def _fill_means(table: np.ndarray, rows: np.ndarray, columns: np.ndarray, w: np.ndarray) -> None:
    """Give these cells the weighted mean of the other cells in their column, in place."""
    table[rows, columns] = 0.0
    seen = w.sum() - np.bincount(columns, w[rows], minlength=table.shape[1])
    means = np.divide(w @ table, seen, out=np.zeros(len(seen)), where=seen > 1e-12 * w.sum())
    table[rows, columns] = means[columns]
