"""What each response's missing rows take from the one Gram matrix G = ZᵀZ / n.

With its covariates fitted on its own rows, response k has the Gram matrix G − K_k. Let f = Z·c be
its fit. Its covariates' coefficients then move from the null model's by δ = P_k·Q·(f in the gaps),
where P_k inverts Q's Gram matrix on its own rows. And K_k·c = Zᵀ·(f + Qᵀδ in the gaps) / n, which
is what XᵀY / n gains if the gaps are filled from that fit.
"""

from typing import Protocol

import numpy as np

from penrrr.core.kernels import row_sets
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.matrix.columns import Columns, DenseColumns, stacked_rows
from penrrr.core.split import Rows
from penrrr.core.working_set import WorkingSet

_UNSEEN = 1e-11  # a response does not see a covariate that has less of its square on its rows
_MOST_ENTRIES = 8_000_000  # in all the K_k together, or in compact columns that are written out
_LASTING_ENTRIES = 2_000_000  # of products that every fold can keep


class LostProducts(Protocol):
    """The matrices K_k of one working set."""

    def times(self, C: Array) -> Array:
        """L × q × k: each K_k·c, for coefficients C of L × q × k."""

    def moves(self, B: Array) -> Array:
        """L × r × q × c: each response's δ, if its coefficients were a row of B, L × r × k."""


class MissingCells:
    """The gaps of the training rows. `seen` is q × n."""

    def __init__(self, rows: Rows, seen: Array) -> None:
        self.Q = rows.Q
        self.is_missing = ~seen
        self.counts = np.count_nonzero(self.is_missing, axis=1)
        self.sqrt_w = np.sqrt(rows.w)
        #: q × n: the row's weight in a gap, and 0 elsewhere.
        self.w = self.is_missing * rows.w
        #: q × c × c: for each response, an R such that P_k = RᵀR.
        self.roots = _inverse_roots(rows.Q, seen * rows.w)
        self._inverses = self.roots.swapaxes(1, 2) @ self.roots
        self._key = object()  # under which working sets keep their products

    def on_covariates(self, products: Array) -> Array:
        """any × q × c: coefficients on Q, from each response's products with Q."""
        return np.einsum("qcd,...qd->...qc", self._inverses, products)

    @cached_property
    def row_sets(self) -> tuple[Array, Array]:
        """Each response's missing rows and then c of its own past Z's, as `row_sets` takes them."""
        q, n = self.w.shape
        c = len(self.Q)
        responses, places = np.nonzero(np.hstack([self.is_missing, np.ones((q, c), bool)]))
        rows = np.where(places < n, places, places + c * responses)
        return rows, np.append(0, np.cumsum(self.counts + c))

    def products(self, working_set: WorkingSet) -> LostProducts:
        """The cheapest form for which there is room."""

        def compute() -> LostProducts:
            columns = working_set.train
            entries = len(working_set.columns) * self.w.shape[1]
            if not entries or (entries > _MOST_ENTRIES and not isinstance(columns, DenseColumns)):
                return _ThroughAllRows(self, columns)
            products = _OnMissingRows(self, columns.transposed)
            if working_set.has_all_groups and products.size <= _LASTING_ENTRIES:
                working_set.lasts = True
            return products

        return working_set.cached(self._key, compute)


def _inverse_roots(Q: Array, w: Array) -> Array:
    """For each row of w, an R such that RᵀR is the pseudo-inverse of Q·diag(w)·Qᵀ."""
    grams = np.empty((len(w), len(Q), len(Q)))
    for i, covariate in enumerate(Q):
        grams[:, i] = w @ (Q * covariate).T
    values, vectors = np.linalg.eigh(grams)
    sds = np.sqrt(np.where(values > _UNSEEN, values, np.inf))
    return vectors.swapaxes(1, 2) / sds[:, :, None]


class _ThroughAllRows:
    """`LostProducts` from the columns' own two products, so that they may stay compact."""

    def __init__(self, missing: MissingCells, columns: Columns) -> None:
        self._missing = missing
        self._columns = columns

    def times(self, C: Array) -> Array:
        missing = self._missing
        in_gaps = self._columns.scores(C)
        in_gaps *= missing.w
        in_gaps += missing.on_covariates(in_gaps @ missing.Q.T) @ missing.Q * missing.w
        return self._columns.left_times(stacked_rows(in_gaps)).reshape(C.shape)

    def moves(self, B: Array) -> Array:
        missing = self._missing
        scores = self._columns.scores(B)
        products = np.empty((*B.shape[:-1], len(missing.w), len(missing.Q)))
        for i, covariate in enumerate(missing.Q):
            products[..., i] = scores * covariate @ missing.w.T
        return missing.on_covariates(products)


class _OnMissingRows:
    """`LostProducts` from each response's missing rows alone, or from K_k where that is smaller.

    K_k is the Gram matrix of those rows and of c more, R·N, where N has Q's products with them.
    """

    def __init__(self, missing: MissingCells, transposed: Array) -> None:
        k, n = transposed.shape
        q, c, _ = missing.roots.shape
        N = np.empty((q, c, k))
        for i, covariate in enumerate(missing.Q):
            N[:, i] = missing.w * covariate @ transposed.T
        more_rows = missing.roots @ N
        self._moves = missing.roots.swapaxes(1, 2) @ more_rows  # P_k·N
        Z = np.empty((n + q * c, k))
        np.multiply(transposed.T, missing.sqrt_w[:, None], out=Z[:n])
        Z[n:] = stacked_rows(more_rows)

        self._rows, self._starts = missing.row_sets
        self._has_grams = q * k < 2 * len(self._rows) and q * k * k <= _MOST_ENTRIES
        self._values = Z
        if self._has_grams:
            self._values = np.empty((q, k, k))
            row_sets.grams(Z, self._rows, self._starts, self._values)
        self.size = self._values.size

    def times(self, C: Array) -> Array:
        out = np.empty(C.shape)
        if self._has_grams:
            np.matmul(C.swapaxes(0, 1), self._values, out=out.swapaxes(0, 1))
        else:
            C = np.ascontiguousarray(C)
            row_sets.times_grams(self._values, self._rows, self._starts, C, out)
        return out

    def moves(self, B: Array) -> Array:
        moves = stacked_rows(B) @ stacked_rows(self._moves).T
        return moves.reshape(*B.shape[:-1], *self._moves.shape[:2])
