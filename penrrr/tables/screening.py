"""Numbers that would wreck a fit: too large or small to square, one wild cell, a row of totals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.matrix import ALL, Matrix, SparseMatrix
from penrrr.errors import InputError, warn
from penrrr.tables.checks import row_label
from penrrr.tables.table import spans

LARGEST = 1e140  # its square, summed over any number of rows, is still a float64
WILD = 25  # times as far from the median as all but `_FEW` other values
_FEW = 3
_CODED = 0.15  # the largest share of rows in which one far value still counts as a single cell
_VARYING = 12  # rows off the median, below which nothing can be called unusual
_PILOT = 8  # so many runs of so many rows tell which columns need a closer look


class WildCell(NamedTuple):
    message: str
    outweighs: float  # so many ordinary rows, in the sum of squares


@dataclass
class Screen:
    """What some rows show of their columns. Those of several partitions add up."""

    names: list[str]
    n: int
    low: np.ndarray
    high: np.ndarray
    sums: np.ndarray  # of the measured columns
    ends: dict[str, np.ndarray]  # the rows that may be totals, under their labels
    wild: list[WildCell]

    def __add__(self, later: "Screen") -> "Screen":
        ends = list((self.ends | later.ends).items())
        return Screen(
            self.names,
            self.n + later.n,
            np.fmin(self.low, later.low),
            np.fmax(self.high, later.high),
            self.sums + later.sums,
            dict(ends[:1] + ends[-1:]),
            sorted(self.wild + later.wild, key=lambda cell: -cell.outweighs)[:1],
        )

    def refuse_sizes(self, small: bool = True) -> None:
        """A column is too ``small`` only if it is so in all the rows."""
        size = np.fmax(-self.low, self.high)
        for j in np.flatnonzero((size > LARGEST) | (small & (size > 0) & (size < 1 / LARGEST)))[:1]:
            raise InputError(
                f"{self.names[j]!r} has values of about {size[j]:.0e}, whose squares are too "
                f"{'large' if size[j] > 1 else 'small'} for float64. Change its units."
            )

    def report(self) -> None:
        self.refuse_sizes()
        for label, row in self.ends.items():
            # The totals may have been rounded, and a few columns have none.
            totals = (np.abs(self.sums - 2 * row) <= 1e-2 * np.abs(row)) & (row != 0)
            if self.n >= _VARYING and totals.sum() >= max(3, 0.6 * np.count_nonzero(self.sums)):
                warn(
                    f"Row {label} looks like a row of totals: in {totals.sum()} columns it holds "
                    "the sum of the other rows. It would decide the fit. Drop it, unless it is an "
                    "observation."
                )
                return
        for cell in sorted(self.wild, key=lambda cell: -cell.outweighs)[:1]:
            if cell.outweighs > self.n:
                warn(cell.message)


def _far_out(matrix: Matrix, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The columns that may hold a wild cell: their range dwarfs that of some few rows."""
    n, found = matrix.shape[0], np.empty(len(low), bool)
    rows = np.linspace(0, n - 1, min(_PILOT**2, n - n % _PILOT)).astype(int)
    for span in spans(len(low), 4 * len(rows)):
        runs = np.ascontiguousarray(matrix.dense(rows, span))
        runs = runs.reshape(_PILOT, len(rows) // _PILOT, -1)
        ranges = np.fmax.reduce(runs) - np.fmin.reduce(runs)
        spread = np.fmin.reduce(np.where(ranges > 0, ranges, np.nan))
        if len(rows) <= _FEW * _PILOT:  # each run may hold a wild cell
            spread[:] = 0
        found[span] = ~(high[span] - low[span] <= spread * max(WILD / 2, np.sqrt(n) / 8))
    return found & (high > low)


def _wild_cells(
    matrix: Matrix, suspects: np.ndarray, names: list[str], index: pd.Index
) -> list[tuple[WildCell, int]]:
    found = []
    for span in spans(len(suspects), 8 * len(index)):
        block = matrix.dense(ALL, suspects[span])
        middle = np.minimum((~np.isnan(block)).sum(0) // 2, len(block) - 1)
        far = np.nan_to_num(np.abs(block - np.sort(block, axis=0)[middle, range(len(middle))]))
        ranked = np.sort(far, axis=0)
        copies = (ranked == ranked[-1]).sum(0)  # a code such as -999 may fill many cells
        ordinary = len(far) - _FEW + 1 - np.where(copies <= _CODED * len(far), copies, 1)
        usual = ranked[ordinary - 1, range(len(middle))]
        varies = (ranked[-_VARYING] > 0) & (usual > 0)
        for j in np.flatnonzero((ranked[-1] > WILD * usual) & varies):
            row, rest = far[:, j].argmax(), block[far[:, j] <= usual[j], j]
            name = names[suspects[span][j]]
            message = (
                f"Row {row_label(index, row)} has {block[row, j]:g} in {name!r}, "
                f"where nearly all values lie between {np.nanmin(rest):.3g} and "
                f"{np.nanmax(rest):.3g}. That one row can decide the fit. If it is a code for a "
                "missing value or a slip, make it NaN; if it is true, consider a transform."
            )
            outweighs = 1 / np.mean((ranked[: ordinary[j], j] / ranked[-1, j]) ** 2)
            found.append((WildCell(message, outweighs), int(row)))
    return found


def screen(parts: list[tuple[Matrix, list[str], np.ndarray]], index: pd.Index) -> Screen:
    """Look over matrices, each with its columns' names and which of those are measurements."""
    n, lows, highs, cells = len(index), [], [], []
    with np.errstate(all="ignore"):
        for matrix, names, measured in parts:
            low, high = matrix.extremes()
            lows.append(low)
            highs.append(high)
            if n <= _VARYING or not measured.any():
                continue
            suspect = measured & _far_out(matrix, low, high)
            if isinstance(matrix, SparseMatrix):  # spare most columns from being made dense
                squares = matrix.sums_of_squares()
                suspect &= matrix.entry_counts() >= _VARYING
                suspect &= np.fmax(high, -low) ** 2 > squares / (2 * _FEW)
            cells += _wild_cells(matrix, np.flatnonzero(suspect), names, index)
        sums = [matrix.left_times(np.ones((1, n)))[0, measured] for matrix, _, measured in parts]
    ends = {
        row_label(index, i): np.hstack(
            [m.dense(slice(i, i + 1))[0, measured] for m, _, measured in parts]
        )
        for i in [0, *(row for _, row in cells[:1]), n - 1]
    }
    names = [name for _, each, _ in parts for name in each]
    wild = [cell for cell, _ in cells]
    return Screen(names, n, np.hstack(lows), np.hstack(highs), np.hstack(sums), ends, wild)
