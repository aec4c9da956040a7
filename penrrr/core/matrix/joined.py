"""X as the columns of several matrices, such as a file of genotypes and a few measurements."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.base import PRODUCT_COLUMNS, Centring, ColumnMoments, GapCounts, Matrix
from penrrr.core.matrix.columns import Columns
from penrrr.core.matrix.uncentred import UncentredColumns
from penrrr.core.scaling import Scaling
from penrrr.core.stores.blocks import ALL, Index, numbers, slices


class JoinedMatrix(Matrix):
    """`owners` has, for each column, the number of the part whose next column it is."""

    def __init__(self, parts: Sequence[Matrix], owners: Array) -> None:
        self.parts = list(parts)
        self._owners = owners
        #: Where each part's columns are.
        self._places = [np.flatnonzero(owners == k) for k in range(len(parts))]
        self.in_memory = all(part.in_memory for part in parts)
        if any(part.fill is not None for part in parts):
            self.fill = self._joined(_fill_or_nan(part) for part in parts)

    @property
    def values(self) -> list[Any]:
        return [part.values for part in self.parts]

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], len(self._owners)

    @property
    def shares_passes(self) -> bool:
        return any(part.shares_passes for part in self.parts)

    @property
    def is_compact(self) -> bool:
        return any(part.is_compact for part in self.parts)

    @property
    def has_genotype_gaps(self) -> bool:
        return any(part.has_genotype_gaps for part in self.parts)

    def check_unchanged(self) -> None:
        for part in self.parts:
            part.check_unchanged()

    def _joined(self, pieces: Iterable[Array]) -> Array:
        """One array from a piece for each part, whose last axis runs over its columns."""
        pieces = list(pieces)
        out = np.empty((*pieces[0].shape[:-1], self.shape[1]), pieces[0].dtype, order="F")
        for places, piece in zip(self._places, pieces):
            out[..., places] = piece
        return out

    def _picked(
        self, columns: Index, pick: Callable[[Matrix, Array, Array], Matrix]
    ) -> "JoinedMatrix":
        """These columns. `pick` takes a part, the numbers in it of its own, and all its places."""
        columns = numbers(columns, self.shape[1])
        owners = self._owners[columns]
        parts = [
            pick(part, np.searchsorted(places, columns[owners == k]), places)
            for k, (part, places) in enumerate(zip(self.parts, self._places))
        ]
        return JoinedMatrix(parts, owners)

    def dense(self, rows: Index = ALL, columns: Index = ALL) -> Array:
        columns = numbers(columns, self.shape[1])
        out = np.empty((len(numbers(rows, self.shape[0])), len(columns)), order="F")
        for k, (part, places) in enumerate(zip(self.parts, self._places)):
            is_own = self._owners[columns] == k
            out[:, is_own] = part.dense(rows, np.searchsorted(places, columns[is_own]))
        return out

    def take_rows(self, rows: Array) -> "JoinedMatrix":
        return JoinedMatrix([part.take_rows(rows) for part in self.parts], self._owners)

    def take_columns(self, columns: Index) -> "JoinedMatrix":
        return self._picked(columns, lambda part, own, _: part.take_columns(own))

    def compact(self, rows: Index, columns: Index, shift: Array) -> "JoinedMatrix":
        return self._picked(columns, lambda part, own, every: part.compact(rows, own, shift[every]))

    def with_columns(self, columns: Array, new: Array) -> "JoinedMatrix":
        parts = list(self.parts)
        for k in np.unique(self._owners[columns]):
            is_own = self._owners[columns] == k
            own = np.searchsorted(self._places[k], columns[is_own])
            parts[k] = parts[k].with_columns(own, new[:, is_own])
        return JoinedMatrix(parts, self._owners)

    def filled(self, weights: Array) -> "JoinedMatrix":
        parts = []
        for part in self.parts:
            is_complete = part.fill is None and part.in_memory and not part.gap_counts().rows.any()
            parts.append(part if is_complete else part.filled(weights))
        return JoinedMatrix(parts, self._owners)

    def with_fill(self, fill: Array | None) -> "JoinedMatrix":
        parts = []
        for part, places in zip(self.parts, self._places):
            has_fill = fill is not None and not np.isnan(fill[places]).all()
            parts.append(part.with_fill(fill[places] if fill is not None and has_fill else None))
        return JoinedMatrix(parts, self._owners)

    def times(self, B: Array) -> Array:
        return np.sum([part.times(B[at]) for part, at in zip(self.parts, self._places)], axis=0)

    def left_times(self, R: Array) -> Array:
        return self._joined(part.left_times(R) for part in self.parts)

    def column_products(self, w: Array, out: Array) -> None:
        first = self.shape[1] - len(out)
        # The widest part multiplies its own columns, and the others' are written out.
        widest = max(range(len(self.parts)), key=lambda k: self.parts[k].shape[1])
        places = self._places[widest]
        later = places[places >= first] - first
        own = np.empty((len(later), len(places)))
        self.parts[widest].column_products(w, own)
        out[np.ix_(later, places)] = own
        others = np.flatnonzero(self._owners != widest)
        for some in slices(len(others), PRODUCT_COLUMNS):
            columns = others[some]
            rows = self.left_times(self.dense(ALL, columns).T * w)
            out[:, columns] = rows[:, first:].T
            out[columns[columns >= first] - first] = rows[columns >= first]

    def typical_row(self) -> Array:
        return self._joined(part.typical_row() for part in self.parts)

    def extremes(self) -> tuple[Array, Array]:
        low, high = self._joined(np.array(part.extremes()) for part in self.parts)
        return low, high

    def gap_counts(self) -> GapCounts:
        rows, columns = zip(*[part.gap_counts() for part in self.parts])
        return GapCounts(np.sum(rows, axis=0), self._joined(columns))

    def column_moments(self, rows: Array, shift: Array, Q: Array, w: Array) -> ColumnMoments:
        found = [
            part.column_moments(rows, shift[places], Q, w)
            for part, places in zip(self.parts, self._places)
        ]
        return ColumnMoments(*map(self._joined, zip(*found)))

    def standardized(self, centring: Centring, scaling: Scaling, groups: Array) -> Columns:
        columns = UncentredColumns.of(self, centring, scaling, groups)
        return columns if self.is_compact else columns.written_out()


def _fill_or_nan(part: Matrix) -> Array:
    return np.full(part.shape[1], np.nan) if part.fill is None else part.fill


def side_by_side(parts: Sequence[Matrix]) -> JoinedMatrix:
    """The columns of these matrices, which have the same rows, in turn. Nothing is copied."""
    widths = [part.shape[1] for part in parts]
    return JoinedMatrix(parts, np.arange(len(parts)).repeat(widths))
