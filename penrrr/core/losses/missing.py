"""What each response's missing rows take from the one Gram matrix G = ZᵀZ / n.

With its covariates fitted on its own rows, response s has the Gram matrix G − K_s. Its missing rows
give K_s their products, D_sᵀD_s. And Z is orthogonal to the covariates Q only over all the rows, so
c more rows E_s = R_s·N_s count too. N_s has Q's products with Z on the missing rows, and R_sᵀR_s
inverts Q's Gram matrix on the others.

For slopes b, the covariates' coefficients move from the null model's by R_sᵀE_s·b. And K_s·b is
what S = YᵀZ / n gains when the gaps are filled from that fit.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from penrrr.core.kernels import gaps
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.matrix.columns import Columns, DenseColumns, stacked_rows
from penrrr.core.split import Rows
from penrrr.core.working_set import WorkingSet

_UNSEEN = 1e-11  # a response does not see a covariate that has less of its square on its rows
_MOST_ENTRIES = 8_000_000  # in all the K_s together, or in compact columns that are written out
_LASTING_ENTRIES = 2_000_000  # that every fold can keep

#: Writes K_s·C[l, s] for coefficients C of L × q × k, into a second array of that shape.
_Multiplier = Callable[[Array, Array], None]


class MissingCells:
    """The gaps of the training rows. `seen` is q × n."""

    def __init__(self, rows: Rows, seen: Array) -> None:
        self._rows = rows
        self.is_missing = ~seen
        self.counts = np.count_nonzero(self.is_missing, axis=1)
        self._roots = _inverse_roots(rows.Q, seen * rows.w)  # q × c × c: each R_s

    def on_covariates(self, products: Array) -> Array:
        """q × c: each response's coefficients on Q, from its products with Q on its own rows."""
        return np.einsum("qac,qad,qd->qc", self._roots, self._roots, products)

    def _covariate_rows(self, working_set: WorkingSet) -> Array:
        """q × c × k: each E_s."""

        def compute() -> Array:
            q, c, _ = self._roots.shape
            N = np.empty((q, c, len(working_set.columns)))
            for i, weighted in enumerate(self._rows.Q * self._rows.w):
                N[:, i] = working_set.train.left_times(self.is_missing * weighted)
            return self._roots @ N

        return working_set.cached(("covariate rows", self), compute)

    def covariate_moves(self, working_set: WorkingSet, B: Array) -> Array:
        """L × r × c × q: how each response's would move, if its slopes were a row of B."""
        E = self._covariate_rows(working_set)
        moves = stacked_rows(B) @ stacked_rows(self._roots.swapaxes(1, 2) @ E).T
        return moves.reshape(*B.shape[:-1], *E.shape[:2]).swapaxes(2, 3)

    def times(self, working_set: WorkingSet, C: Array) -> Array:
        """L × q × k: each K_s·C[l, s]."""
        multiply = working_set.cached(("gaps", self), lambda: self._multiplier(working_set))
        out = np.empty(C.shape)
        multiply(np.ascontiguousarray(C), out)
        return out

    @cached_property
    def _row_sets(self) -> tuple[Array, Array]:
        """The `rows` and `starts` that the kernels take, where each E_s follows Z's n rows."""
        q, n = self.is_missing.shape
        c = len(self._rows.Q)
        responses, places = np.nonzero(np.hstack([self.is_missing, np.ones((q, c), bool)]))
        rows = np.where(places < n, places, places + c * responses)
        return rows, np.append(0, np.cumsum(self.counts + c))

    def _multiplier(self, working_set: WorkingSet) -> _Multiplier:
        """The cheapest for which there is room: by each K_s, by its rows, or by all the rows."""
        columns = working_set.train
        E = self._covariate_rows(working_set)
        q, c, k = E.shape
        n = len(self._rows.w)
        if n * k > _MOST_ENTRIES and not isinstance(columns, DenseColumns):
            return partial(self._times_all_rows, columns, E)

        Z = np.empty((n + q * c, k))
        np.multiply(columns.transposed.T, np.sqrt(self._rows.w)[:, None], out=Z[:n])
        Z[n:] = stacked_rows(E)
        rows, starts = self._row_sets
        uses_grams = 0 < q * k < 2 * len(rows) and q * k * k <= _MOST_ENTRIES
        entries = q * k * k if uses_grams else Z.size
        if working_set.has_all_groups and entries <= _LASTING_ENTRIES:
            working_set.lasts = True
        if not uses_grams:
            return partial(gaps.times_rows, Z, rows, starts)
        grams = np.empty((q, k, k))
        gaps.form_grams(Z, rows, starts, grams)
        return partial(gaps.times_grams, grams)

    def _times_all_rows(self, columns: Columns, E: Array, C: Array, out: Array) -> None:
        """Through the columns' own two products, so that they stay compact."""
        in_gaps = columns.scores(C)
        in_gaps *= self.is_missing * self._rows.w
        out[:] = columns.left_times(stacked_rows(in_gaps)).reshape(C.shape)
        out += (C.swapaxes(0, 1) @ E.swapaxes(1, 2) @ E).swapaxes(0, 1)


def _inverse_roots(Q: Array, w: Array) -> Array:
    """For each row of w, an R such that RᵀR is the pseudo-inverse of Q·diag(w)·Qᵀ."""
    grams = np.empty((len(w), len(Q), len(Q)))
    for i, covariate in enumerate(Q):
        grams[:, i] = w @ (Q * covariate).T
    values, vectors = np.linalg.eigh(grams)
    sds = np.sqrt(np.where(values > _UNSEEN, values, np.inf))
    return vectors.swapaxes(1, 2) / sds[:, :, None]
