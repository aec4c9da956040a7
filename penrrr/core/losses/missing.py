"""What each response's missing rows take from the one Gram matrix G = ZᵀZ / n.

With its covariates fitted on its own rows, response k has the Gram matrix G − K_k. Let f = Z·c be
its fit. Its covariates' coefficients then move from the null model's by δ = P_k·Q·(f in the gaps),
where P_k inverts Q's Gram matrix on its own rows. And K_k·c = Zᵀ·(f + Qᵀδ in the gaps) / n, which
is what XᵀY / n gains if the gaps are filled from that fit.
"""

from typing import NamedTuple, Protocol

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.matrix.columns import Columns, stacked_rows
from penrrr.core.split import Rows
from penrrr.core.working_set import WorkingSet

_UNSEEN = 1e-11  # a response does not see a covariate that has less of its square on its rows
# The missing rows are copied out only while Z, and the copies, have at most so many entries.
_MOST_ENTRIES = 8_000_000
# Responses are taken together while each has this share of the most gaps among them, plus a few.
_ALIKE = 0.6
_FEW_GAPS = 24


class LostProducts(Protocol):
    """The matrices K_k of one working set."""

    def times(self, C: Array) -> Array:
        """L × q × k: each K_k·c, for coefficients C of L × q × k."""

    def moves(self, B: Array) -> Array:
        """L × r × q × c: each response's δ, if its coefficients were a row of B, L × r × k."""


class _Batch(NamedTuple):
    """Responses with about as many gaps. Those with fewer are padded with rows of weight 0."""

    responses: Array
    rows: Array  # responses × gaps
    sqrt_w: Array


class MissingCells:
    """The gaps of the training rows. `seen` is q × n."""

    def __init__(self, rows: Rows, seen: Array) -> None:
        self.Q = rows.Q
        self.is_missing = ~seen
        self.counts = np.count_nonzero(self.is_missing, axis=1)
        #: q × n: the row's weight in a gap, and 0 elsewhere.
        self.w = self.is_missing * rows.w
        #: q × c × c: each response's P_k.
        self.inverses = _inverse_grams(rows.Q, seen * rows.w)
        self._key = object()  # under which working sets keep their products

    def on_covariates(self, products: Array) -> Array:
        """any × q × c: coefficients on Q, from each response's products with Q."""
        return np.einsum("qcd,...qd->...qc", self.inverses, products)

    @cached_property
    def _batches(self) -> list[_Batch]:
        batches = []
        left = np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts)]
        while len(left):
            sizes = self.counts[left] + _FEW_GAPS
            responses, left = np.split(left, [np.count_nonzero(sizes >= _ALIKE * sizes[0])])
            counts = self.counts[responses]
            is_real = np.arange(counts[0]) < counts[:, None]
            rows = np.zeros(is_real.shape, int)
            rows[is_real] = np.nonzero(self.is_missing[responses])[1]
            sqrt_w = np.sqrt(self.w[responses[:, None], rows]) * is_real
            batches.append(_Batch(responses, rows, sqrt_w))
        return batches

    def products(self, working_set: WorkingSet) -> LostProducts:
        """The cheapest form for which there is room."""

        def compute() -> LostProducts:
            copied_rows = sum(batch.rows.size for batch in self._batches)
            if len(working_set.columns) * max(copied_rows, self.w.shape[1]) > _MOST_ENTRIES:
                return _ThroughAllRows(self, working_set.train)
            return _CopiedRows(self, self._batches, working_set.train.transposed)

        return working_set.cached(self._key, compute)


def _inverse_grams(Q: Array, w: Array) -> Array:
    """q × c × c: the pseudo-inverse of Q·diag(w_k)·Qᵀ for each row of w."""
    grams = np.empty((len(w), len(Q), len(Q)))
    for i, covariate in enumerate(Q):
        grams[:, i] = w @ (Q * covariate).T
    values, vectors = np.linalg.eigh(grams)
    inverse_values = np.divide(1.0, values, out=np.zeros_like(values), where=values > _UNSEEN)
    return vectors * inverse_values[:, None] @ vectors.swapaxes(1, 2)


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


class _CopiedRows:
    """`LostProducts` from a copy of each response's missing rows D, or from K_k where it is smaller.

    K_k = DᵀD + NᵀP_k·N, where N holds the products of Q and Z on those rows.
    """

    def __init__(self, missing: MissingCells, batches: list[_Batch], transposed: Array) -> None:
        k = len(transposed)
        self._moves = np.zeros((len(missing.w), len(missing.Q), k))  # P_k·N
        #: For each batch, its responses and the factors of their K_k, in the order of their use.
        self._factors: list[tuple[Array, list[Array]]] = []
        Z = np.ascontiguousarray(transposed.T)
        for responses, rows, sqrt_w in batches:
            D = Z[rows]
            D *= sqrt_w[:, :, None]
            N = (missing.Q[:, rows] * sqrt_w).swapaxes(0, 1) @ D
            moves = self._moves[responses] = missing.inverses[responses] @ N
            if 2 * rows.shape[1] > k:
                factors = [D.swapaxes(1, 2) @ D + N.swapaxes(1, 2) @ moves]
            else:  # K_k = EᵀE, where E has some rows more than D
                values, vectors = np.linalg.eigh(missing.inverses[responses])
                roots = (vectors * np.sqrt(values.clip(0))[:, None]).swapaxes(1, 2)
                E = np.concatenate([D, roots @ N], axis=1)
                factors = [E.swapaxes(1, 2), E]
            self._factors.append((responses, factors))

    def times(self, C: Array) -> Array:
        by_response = C.swapaxes(0, 1)
        out = np.zeros(C.shape)
        for responses, factors in self._factors:
            product = by_response[responses]
            for factor in factors:
                product = product @ factor
            out[:, responses] = product.swapaxes(0, 1)
        return out

    def moves(self, B: Array) -> Array:
        moves = stacked_rows(B) @ stacked_rows(self._moves).T
        return moves.reshape(*B.shape[:-1], *self._moves.shape[:2])
