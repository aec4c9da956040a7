"""The gaps in Y on some rows, be those real ones or stand-ins.

Both kinds answer one question: which part of some fitted values lies in each response's gaps?
Fitted values are any × q × rows. Responses are q × rows, and 0 in their gaps.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels import gaps
from penrrr.core.kernels.gaps import GapMatrices
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.matrix.columns import Columns, DenseColumns, stacked_rows
from penrrr.core.products import product, row_products
from penrrr.core.split import Rows, StandInGaps

_MOST_ENTRIES = 8_000_000  # in all the K_s together, or in compact columns that are written out
_ROUNDING = 1e-14
_LEAST_DIAGONAL = 1e-14  # of I − H, which is 0 in a row that a covariate singles out


#: A k × k matrix K_s for each response; or a function that writes each K_s·C[l, s], for
#: coefficients C of L × q × k, into a second array of that shape.
GapProducts = GapMatrices | Callable[[Array, Array], None]


class MissingCells(ABC):
    """The gaps of these rows."""

    rows: Rows
    #: The number of each response's gaps.
    counts: Array
    #: The share of the rows' weight that each response has in its observed cells.
    seen_shares: Array
    #: The sum of log w over all the gaps, with the weights scaled to a mean of one.
    log_weights: float

    @staticmethod
    def of(rows: Rows) -> "MissingCells":
        return _OfRows(rows) if rows.gaps is None else _OfStandIns(rows, rows.gaps)

    @abstractmethod
    def part(self, fitted: Array) -> Array:
        """Values with the same products with U and X as these fitted values have in the gaps."""

    def residuals(self, Y: Array, fitted: Array) -> Array:
        """Y less the fitted values, and 0 in the gaps."""
        return Y - (fitted - self.part(fitted))

    @abstractmethod
    def mean_squares(self, Y: Array, fitted: Array) -> Array:
        """any × q: the observed cells' squared residuals, as a mean over all the rows."""

    @abstractmethod
    def products(self, columns: Columns, E: Array) -> GapProducts:
        """The columns' mean products in each response's gaps, plus E_sᵀE_s. E is q × c × k."""

    @abstractmethod
    def log_diagonals(self, axes: Axes, lost: Array) -> Array:
        """q × G: the sum of log (I − H)_ii over the gaps, less that over as many typical rows.

        Each of the G hat matrices H leaves the shares `lost` of the axes unfitted.
        """


class _OfRows(MissingCells):
    """The gaps of real rows, which a mask marks."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._is_missing = np.isnan(rows.data.Y)[rows.index].T.copy()
        self._seen_weights = ~self._is_missing * rows.w
        self.counts = np.count_nonzero(self._is_missing, axis=1)
        self.seen_shares = self._seen_weights.sum(axis=1)
        self.log_weights = float(self._is_missing.sum(axis=0) @ np.log(rows.w * rows.n))

    def part(self, fitted: Array) -> Array:
        return fitted * self._is_missing

    def mean_squares(self, Y: Array, fitted: Array) -> Array:
        residuals = fitted - Y
        return np.einsum("...qn,...qn,qn->...q", residuals, residuals, self._seen_weights)

    @cached_property
    def _row_sets(self) -> tuple[Array, Array]:
        """The `rows` and `starts` that the kernels take, where each E_s follows Z's n rows."""
        q, n = self._is_missing.shape
        c = len(self.rows.Q)
        responses, places = np.nonzero(np.hstack([self._is_missing, np.ones((q, c), bool)]))
        rows = np.where(places < n, places, places + c * responses)
        return rows, np.append(0, np.cumsum(self.counts + c))

    def products(self, columns: Columns, E: Array) -> GapProducts:
        # The cheapest for which there is room: each K_s, or its rows, or all the rows.
        q, c, k = E.shape
        n = len(self.rows.w)
        if n * k > _MOST_ENTRIES and not isinstance(columns, DenseColumns):
            return partial(self._times_all_rows, columns, E)

        Z = np.empty((n + q * c, k))
        np.multiply(columns.transposed.T, np.sqrt(self.rows.w)[:, None], out=Z[:n])
        Z[n:] = stacked_rows(E)
        rows, starts = self._row_sets
        if not (0 < q * k < 2 * len(rows) and q * k * k <= _MOST_ENTRIES):
            return GapMatrices.of_rows(Z, rows, starts)
        grams = np.zeros((q, k, k))
        gaps.add_grams(Z, rows, starts, grams)
        gaps.mirror_grams(grams)
        return GapMatrices.of_grams(grams)

    def _times_all_rows(self, columns: Columns, E: Array, C: Array, out: Array) -> None:
        """Through the columns' own two products, so that they stay compact."""
        in_gaps = columns.scores(C)
        in_gaps *= self._is_missing * self.rows.w
        out[:] = columns.left_times(stacked_rows(in_gaps)).reshape(C.shape)
        out += (C.swapaxes(0, 1) @ E.swapaxes(1, 2) @ E).swapaxes(0, 1)

    def log_diagonals(self, axes: Axes, lost: Array) -> Array:
        rows = self.rows
        leverages = axes.train.transposed**2 * rows.w  # axes × n
        outside = np.maximum(1 - leverages.sum(axis=0) - np.sum(rows.Q**2, axis=0) * rows.w, 0.0)
        logs = np.log(np.maximum(outside + lost @ leverages, _LEAST_DIAGONAL))
        return self._is_missing @ (logs - logs.mean(axis=1, keepdims=True)).T


class _OfStandIns(MissingCells):
    """The gaps of the real rows behind some stand-ins, of which only the moments are known."""

    def __init__(self, rows: Rows, summed: StandInGaps) -> None:
        self.rows = rows
        self._summed = summed
        self.counts = summed.counts
        self.seen_shares = summed.seen_shares
        self.log_weights = summed.log_weights

    def part(self, fitted: Array) -> Array:
        to_coefficients = self._summed.to_coefficients
        q, m, _ = self._summed.products.shape
        coefficients = product(stacked_rows(fitted), to_coefficients).reshape(-1, q, m)
        in_gaps = np.empty_like(coefficients)
        gaps.times(GapMatrices.of_grams(self._summed.products), coefficients, in_gaps)
        return row_products(stacked_rows(in_gaps), to_coefficients).reshape(fitted.shape)

    def mean_squares(self, Y: Array, fitted: Array) -> Array:
        # Y is 0 in the gaps, so there a squared residual is the fitted value's own square.
        squares = np.sum((fitted - Y) ** 2 - fitted * self.part(fitted), axis=-1)
        return np.maximum(squares + self.rows.y_rest_squares, 0.0)

    def _grams(self, columns: Columns, E: Array) -> Array:
        summed = self._summed
        W = columns.left_times(summed.to_coefficients.T).T  # k × m: Z from the regressors
        # A term's columns come from its own and the covariates alone. The rest is rounding error.
        parts = np.abs(W) * np.sqrt(np.einsum("qmm->m", summed.products))
        W = np.where(parts > _ROUNDING * parts.max(axis=1, keepdims=True), W, 0.0)
        grams = np.empty((len(E), len(W), len(W)))
        gaps.transform_grams(summed.products, np.ascontiguousarray(W), E, grams)
        return grams

    def products(self, columns: Columns, E: Array) -> GapProducts:
        return GapMatrices.of_grams(self._grams(columns, E))

    def log_diagonals(self, axes: Axes, lost: Array) -> Array:
        # Tall data has small leverages h, for which log(1 − h) is −h.
        no_rows = np.zeros((len(self.counts), 0, len(axes.groups)))
        in_gaps = np.einsum("qkk->qk", self._grams(axes.train, no_rows))
        return (self.counts[:, None] / self.rows.n - in_gaps) @ (1 - lost).T
