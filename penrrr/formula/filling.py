"""missing="impute": what fills each gap in the predictors, and where the gaps were."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penrrr.core.imputation import Gaps, commonest
from penrrr.formula.factor import Value
from penrrr.formula.terms import Terms
from penrrr.tables.table import Table, spans

#: By label, for each column or factor with a gap: which cells are missing, as kept rows × width.
#: A categorical factor has the width 1.
MissingCells = dict[str, np.ndarray]


class KeptRows(NamedTuple):
    """What the predictors are computed from."""

    table: Table
    keep: np.ndarray  # boolean: the table's rows that the fit uses
    factor_values: dict[str, Value]  # on all of the table's rows


def learn_fills(x: Terms, rows: KeptRows, weights: np.ndarray) -> MissingCells:
    """Set ``x.fills``: a number's weighted mean, and a categorical factor's commonest level."""
    x.fills = {}
    missing = {}
    for some in spans(len(x.plain), rows.table.n):
        names = x.plain[some]
        block = rows.table.floats(names)[rows.keep]
        x.fills.update(zip(names, _observed_means(block, weights).tolist()))
        is_missing = np.isnan(block)
        for j in np.flatnonzero(is_missing.any(axis=0)):
            missing[names[j]] = is_missing[:, [j]]

    for label, factor in x.factors.items():
        value = rows.factor_values[label]
        if factor.levels is None:
            block = value.data[rows.keep]
            x.fills[label] = _observed_means(block, weights)
            is_missing = np.isnan(block)
        else:
            codes = factor.codes(value, rows.keep)
            x.fills[label] = commonest(codes, weights)
            is_missing = codes[:, None] < 0
        if is_missing.any():
            missing[label] = is_missing
    return missing


def _observed_means(block: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's weighted mean over the cells that are not NaN, and 0 if there are none."""
    observed = ~np.isnan(block)
    total_weight = weights @ observed
    weighted_sum = weights @ np.where(observed, block, 0.0)
    return weighted_sum / np.where(total_weight > 0, total_weight, 1.0)


def find_gaps(x: Terms, rows: KeptRows, missing: MissingCells, is_compact: np.ndarray) -> Gaps:
    """Describe the gaps, so that each fold can fill them again from its own training rows.

    A term that ``is_compact`` needs no description, since its matrix fills itself.
    """
    recorder = _GapRecorder(x, rows, missing)
    widths = x.widths()
    starts = np.cumsum(widths) - widths
    for k in np.flatnonzero(~is_compact).tolist():
        if not missing.keys().isdisjoint(x.terms[k]):
            recorder.add_term(k, range(starts[k], starts[k] + widths[k]))
    return recorder.gaps()


class _GapRecorder:
    """Collects the fields of `Gaps`, which describes them, from the terms that have a gap."""

    def __init__(self, x: Terms, rows: KeptRows, missing: MissingCells) -> None:
        self._x = x
        self._rows = rows
        self._missing = missing
        self._n = int(rows.keep.sum())
        self._p = int(x.widths().sum())
        # These two hold boolean blocks, each with the number of its first column.
        self._filled: list[tuple[int, np.ndarray]] = []
        self._missing_numbers: list[tuple[int, np.ndarray]] = []
        self._categorical_columns: list[tuple[int, int]] = []
        self._codes: list[np.ndarray] = []
        self._products: list[list[int]] = []
        # The interactions' factors are stored as further columns, which are numbered after X's.
        self._factor_blocks: list[np.ndarray] = []
        self._factor_columns: dict[tuple[str, bool, float], range] = {}
        self._n_columns = self._p

    def add_term(self, k: int, columns: range) -> None:
        """Record term k, which has these columns of X."""
        term = self._x.terms[k]
        has_gap = np.zeros(self._n, bool)
        for label in term:
            if label in self._missing:
                has_gap |= self._missing[label].any(axis=1)
        filled = np.broadcast_to(has_gap[:, None], (self._n, len(columns)))
        self._filled.append((columns.start, filled))
        if len(term) == 1:
            self._add_factor(term[0], columns)
        else:
            self._add_interaction(k, columns)

    def _add_factor(self, label: str, columns: range) -> None:
        """Record the gaps of a factor that these columns hold by itself."""
        if label not in self._missing:
            return
        if self._x.is_coded(label):
            value = self._rows.factor_values[label]
            self._categorical_columns.append((columns.start, columns.stop))
            self._codes.append(self._x.factors[label].codes(value, self._rows.keep))
        else:
            self._missing_numbers.append((columns.start, self._missing[label]))

    def _add_interaction(self, k: int, columns: range) -> None:
        """Record, for each column of an interaction, the factors' columns that it multiplies."""
        column = columns.start
        for block in self._x.coding(k):
            factor_columns = [
                self._stored_factor(label, full_rank, self._x.origin(k, label))
                for label, full_rank in block
            ]
            for multiplied in product(*reversed(factor_columns)):  # the first varies fastest
                self._products.append([column, *multiplied])
                column += 1

    def _stored_factor(self, label: str, full_rank: bool, origin: float) -> range:
        """The further columns that hold a factor in this coding. They are made on first use."""
        key = (label, full_rank, origin)
        if key not in self._factor_columns:
            table, keep, values = self._rows
            block = self._x.part(table, keep, values, label, full_rank, origin)
            columns = range(self._n_columns, self._n_columns + block.shape[1])
            self._n_columns = columns.stop
            self._factor_blocks.append(block)
            self._factor_columns[key] = columns
            self._add_factor(label, columns)
        return self._factor_columns[key]

    def gaps(self) -> Gaps:
        longest = max(map(len, self._products), default=1)
        products = np.full((len(self._products), longest), -1)
        for row, columns in zip(products, self._products):
            row[: len(columns)] = columns
        return Gaps(
            filled=_sparse_mask(self._filled, (self._n, self._p)),
            factors=np.hstack([np.empty((self._n, 0)), *self._factor_blocks]),
            missing=_sparse_mask(self._missing_numbers, (self._n, self._n_columns)),
            blocks=np.array(self._categorical_columns, int).reshape(-1, 2),
            codes=np.array(self._codes, int).reshape(-1, self._n).T,
            products=products,
        )


def _sparse_mask(blocks: list[tuple[int, np.ndarray]], shape: tuple[int, int]) -> sparse.csc_array:
    """A boolean matrix from boolean blocks, each with the number of its first column."""
    rows = [np.empty(0, int)]
    columns = [np.empty(0, int)]
    for start, block in blocks:
        block_rows, block_columns = np.nonzero(block)
        rows.append(block_rows)
        columns.append(start + block_columns)
    cells = (np.concatenate(rows), np.concatenate(columns))
    n_cells = sum(map(len, rows))
    return sparse.csc_array((np.ones(n_cells, bool), cells), shape=shape)
