"""Missing predictors filled again from a fold's training rows alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Gaps:
    """Where X (n × p) was filled. Column numbers from p on refer to `factors`."""

    filled: Any  # sparse and boolean, n × p: the cells that rest on a filled value
    factors: np.ndarray  # n × e: the factors of those interactions that have a gap
    missing: Any  # sparse and boolean, n × (p + e): the numbers that take a mean
    blocks: np.ndarray  # k × 2: the first column of a categorical factor, and one past its last
    codes: np.ndarray  # n × k: each row's level there, and -1 where it is missing
    products: np.ndarray  # a row per column of those interactions: it, its factors, then -1s

    def take(self, rows: np.ndarray) -> "Gaps":
        """The gaps of X[rows]."""
        filled, missing = self.filled[rows], self.missing[rows]
        return Gaps(
            filled, self.factors[rows], missing, self.blocks, self.codes[rows], self.products
        )


def commonest(codes: np.ndarray, weights: np.ndarray) -> int:
    """The level with the most weight, and the first of equals."""
    return int(np.bincount(codes[codes >= 0], weights[codes >= 0], 1).argmax())


def refill(X: Any, gaps: Gaps, train: np.ndarray, weights: np.ndarray | None = None) -> Any:
    """A copy of X, dense or CSC, in which every row's gaps are filled from the rows `train`.

    A number takes its weighted mean, and a categorical factor its commonest level. Each column of
    a transform is a number of its own. An interaction is the product of its filled factors.
    `weights` has a value for each row of X.
    """
    n, p = X.shape
    w = np.bincount(np.arange(n)[train], minlength=n) * (1.0 if weights is None else weights)
    touched = np.flatnonzero(gaps.filled.sum(axis=0))
    used = np.r_[touched, p : p + gaps.factors.shape[1]]
    place = np.zeros(p + gaps.factors.shape[1] + 1, int)  # so that -1 is a column of ones
    place[used], place[-1] = np.arange(len(used)), len(used)
    part = X[:, touched].toarray() if sparse.issparse(X) else X[:, touched]
    Z = np.hstack([part, gaps.factors, np.ones((n, 1))])

    rows, columns = gaps.missing.nonzero()
    columns = place[columns]
    Z[rows, columns] = 0.0
    seen = w.sum() - np.bincount(columns, w[rows], Z.shape[1])
    means = np.divide(w @ Z, seen, out=np.zeros(len(seen)), where=seen > 1e-12 * w.sum())
    Z[rows, columns] = means[columns]
    for (start, stop), codes in zip(gaps.blocks, gaps.codes.T):
        block = place[start:stop]
        Z[np.ix_(codes < 0, block)] = Z[np.argmax(codes == commonest(codes, w)), block]
    if len(gaps.products):
        target, *sources = place[gaps.products].T
        Z[:, target] = 1.0
        for source in sources:
            Z[:, target] *= Z[:, source]

    if sparse.issparse(X):
        others = np.setdiff1d(np.arange(p), touched)
        joined = sparse.hstack([X[:, others], sparse.csc_array(Z[:, : len(touched)])], "csc")
        return joined[:, np.argsort(np.r_[others, touched])]
    out = X.copy("K")
    out[:, touched] = Z[:, : len(touched)]
    return out
