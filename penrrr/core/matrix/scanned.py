"""X in a `Store`: on disk, on a cluster, or in memory in a smaller dtype than float64."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.matrix.base import Centring, ColumnMoments, GapCounts, Matrix
from penrrr.core.matrix.columns import Columns, mirror_last
from penrrr.core.matrix.uncentred import UncentredColumns
from penrrr.core.scaling import ROUNDING, Scaling
from penrrr.core.stores import MemoryStore, Store, store_type
from penrrr.core.stores.blocks import (
    ALL,
    Index,
    MatrixBlock,
    PlainBlock,
    Products,
    Survey,
    numbers,
    slices,
)
from penrrr.core.stores.genotypes import GenotypeBlock
from penrrr.core.threads import together

_SHARED_ENTRIES = 2_000_000  # with fewer genotypes in memory, a pass costs less than waiting for it
_LOADED_ENTRIES = 2**26  # at a time, where many columns are needed from a file


class _Weights(NamedTuple):
    """One task's part of a pass."""

    R: Array
    squared: Array


class _Passes:
    """The passes over one store, which all its views have in common."""

    def __init__(self, store: Store, is_all_of_x: bool) -> None:
        self.store = store
        n, p = store.shape
        is_dear = not store.in_memory or (store.holds_genotypes and n * p > _SHARED_ENTRIES)
        #: Whether other folds make the same passes, and it pays to wait for them.
        self.are_shared = is_all_of_x and is_dear

    def __call__(self, requests: list[_Weights]) -> list[Products]:
        found = self.store.products(*map(np.concatenate, zip(*requests)))
        ends = np.cumsum([len(request.R) for request in requests])[:-1]
        observed = np.split(found.observed, ends)
        if found.gaps is None:
            return [Products(each, None) for each in observed]
        return [Products(*each) for each in zip(observed, np.split(found.gaps, ends))]


class ScannedMatrix(Matrix):
    """Some `rows` of a store, whose gaps take each column's `fill`. It is read in passes."""

    def __init__(self, values: Any, rows: Index = ALL, fill: Array | None = None) -> None:
        if not isinstance(values, _Passes):
            kind = MemoryStore if isinstance(values, MatrixBlock) else store_type(values)
            assert kind is not None
            values = _Passes(kind(values), is_all_of_x=True)
        self._passes = values
        self._store = values.store
        self._rows = rows
        self.fill = fill
        self.in_memory = self._store.in_memory

    @staticmethod
    def accepts(values: Any) -> bool:
        return store_type(values) is not None

    @property
    def values(self) -> Any:
        return self._store.container

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self._store.shape
        return n if isinstance(self._rows, slice) else len(self._rows), p

    @property
    def shares_passes(self) -> bool:
        return self._passes.are_shared

    @property
    def has_genotype_gaps(self) -> bool:
        return self._store.dtype == np.int8 and bool(self.gap_counts().columns.any())

    def check_unchanged(self) -> None:
        self._store.check_unchanged()

    # Parts

    def _in_store(self, rows: Index) -> Index:
        return rows if isinstance(self._rows, slice) else self._rows[rows]

    def _fill_of(self, columns: Index) -> Array | None:
        return None if self.fill is None else self.fill[columns]

    def dense(self, rows: Index = ALL, columns: Index = ALL) -> Array:
        return self._store.dense(self._in_store(rows), columns, self._fill_of(columns))

    def take_rows(self, rows: Array) -> "ScannedMatrix":
        if self.in_memory:
            return ScannedMatrix(self._store.take(rows, ALL), ALL, self.fill)
        return ScannedMatrix(self._passes, self._in_store(rows), self.fill)

    def take_columns(self, columns: Index) -> "ScannedMatrix":
        p = self.shape[1]
        if np.array_equal(numbers(columns, p), np.arange(p)):
            return self
        return _some_columns(self._store.take(self._rows, columns), self._fill_of(columns))

    def with_fill(self, fill: Array | None) -> "ScannedMatrix":
        return ScannedMatrix(self._passes, self._rows, fill)

    def filled(self, weights: Array) -> "ScannedMatrix":
        (sums,), gaps = self._products(weights[None])
        seen = weights.sum() - (0.0 if gaps is None else gaps[0])
        is_seen = seen > ROUNDING * weights.sum()
        means = self._store.shift + sums / np.where(is_seen, seen, 1.0)
        return self.with_fill(np.where(is_seen, means, 0.0))

    # Passes

    def _products(self, R: Array, squared: Array | None = None) -> Products:
        """The store's products, for R of any × these rows."""
        if squared is None:
            squared = np.zeros(len(R), bool)
        if not isinstance(self._rows, slice):
            n = self.shape[0]
            places = np.arange(n), self._rows
            R = R @ sparse.csr_array((np.ones(n), places), shape=(n, self._store.shape[0]))
        if self.shares_passes:
            return together(self._passes, _Weights(R, squared))
        return self._store.products(R, squared)

    def _filled_products(self, R: Array, squared: Array | None = None) -> Array:
        """R·(X − the store's shift), or its squares, with the gaps filled."""
        observed, gaps = self._products(R, squared)
        if gaps is None:
            return observed
        if self.fill is None:
            return np.where(gaps == 0, observed, np.nan)
        shifted = self.fill - self._store.shift
        gaps *= shifted
        if squared is not None:
            gaps[squared] *= shifted
        observed += gaps
        return observed

    def left_times(self, R: Array) -> Array:
        products = self._filled_products(R)
        if not self._store.holds_genotypes:
            products += np.outer(R.sum(axis=1), self._store.shift)
        return products

    def times(self, B: Array) -> Array:
        n = self.shape[0]
        used = np.flatnonzero(B.any(axis=1))
        out = np.zeros((n, B.shape[1]))
        for some in slices(len(used), max(_LOADED_ENTRIES // max(n, 1), 1)):
            out += Matrix.times(self.take_columns(used[some]), B[used[some]])
        return out

    def column_products(self, w: Array, out: Array) -> None:
        block = self._store.take(self._rows, ALL)
        if not isinstance(block, GenotypeBlock) or w.min() < w.max():
            super().column_products(w, out)
            return
        block.column_products(np.zeros(self.shape[1]) if self.fill is None else self.fill, out)
        mirror_last(out)
        out *= w[0]

    def typical_row(self) -> Array:
        return self._store.shift

    def column_moments(self, rows: Array, shift: Array, Q: Array, w: Array) -> ColumnMoments:
        R = np.zeros((len(Q) + 2, self.shape[0]))
        R[:, rows] = np.vstack([Q * w, w, w])
        is_last = np.arange(len(R)) == len(R) - 1
        found = self._filled_products(R, is_last)
        move = self._store.shift - shift
        along = found[:-2] + np.outer(Q @ w, move)
        mean_square = found[-1] + move * (2 * found[-2] + move * w.sum())
        return ColumnMoments.from_sums(along, mean_square)

    @cached_property
    def _survey(self) -> Survey:
        n = self._store.shape[0]
        return self._store.survey(np.bincount(numbers(self._rows, n), minlength=n))

    def extremes(self) -> tuple[Array, Array]:
        low, high, gaps, _ = self._survey
        fill = np.where(gaps > 0, np.nan if self.fill is None else self.fill, np.nan)
        return np.fmin(low, fill), np.fmax(high, fill)

    def gap_counts(self) -> GapCounts:
        return GapCounts(self._survey.row_gaps[self._rows], self._survey.column_gaps)

    # A working set's columns

    @property
    def is_compact(self) -> bool:
        return self._store.holds_genotypes

    def compact(self, rows: Index, columns: Index, shift: Array) -> "ScannedMatrix":
        block = self._store.take_often(self._in_store(rows), numbers(columns, self.shape[1]))
        loaded = _some_columns(block, self._fill_of(columns))
        if self.is_compact:
            return loaded
        return _some_columns(PlainBlock(loaded.shifted(ALL, ALL, shift[columns])), None)

    def standardized(self, centring: Centring, scaling: Scaling, groups: Array) -> Columns:
        columns = UncentredColumns.of(self, centring, scaling, groups)
        return columns if self.is_compact else columns.written_out()


def _some_columns(block: MatrixBlock, fill: Array | None) -> ScannedMatrix:
    return ScannedMatrix(_Passes(MemoryStore(block), is_all_of_x=False), ALL, fill)
