"""Which rows an expression reads to compute its value in one row.

A user's function can do anything, so this is found by trial, on the training rows.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

_TRIED_ALONE = 4  # rows at random, beside each column's extremes and first gap
_ROUNDING = 1e-13  # of the largest value: vectorized arithmetic may round otherwise at each length
_NUMERIC = "fiub"  # NumPy's letters for floats, integers and booleans


class RowsRead(Enum):
    """The rows on which an expression's value in one row depends."""

    OWN = auto()  # that row alone
    NEIGHBOURS = auto()  # the rows before or after it, as for a lag
    ALL = auto()  # all the rows, as for a rank


def find_rows_read(
    compute: Callable[[list[pd.Series]], Any], inputs: list[pd.Series], names_a_lag: bool
) -> RowsRead:
    """Try a function that gives a value for each row of ``inputs`` on other sets of those rows.

    ``names_a_lag`` says that its code calls a lag or a running total by name.
    """
    on_all_rows = np.asarray(compute(inputs))
    n = len(on_all_rows)

    def agrees(rows: np.ndarray, compared: slice = slice(None)) -> bool:
        """Whether the ``compared`` of these rows keep their values when the others are gone."""
        try:
            on_these_rows = np.asarray(compute([column.iloc[rows] for column in inputs]))
        except Exception:  # as pd.qcut does on a few rows
            return False
        return _are_same(on_all_rows[rows][compared], on_these_rows[compared])

    in_order = np.arange(n)
    shuffled = np.random.default_rng(0).permutation(n)
    if agrees(shuffled) and agrees(in_order[::-1]):
        # The order does not matter, but which other rows there are still may.
        halves = [shuffled[: (n + 1) // 2], shuffled[n // 2 :]]
        single_rows = [np.array([row]) for row in _rows_to_try_alone(inputs, shuffled)]
        if not all(agrees(rows) for rows in halves + single_rows):
            return RowsRead.ALL
        # ffill() changes nothing where nothing is missing, but it would on other rows.
        return RowsRead.NEIGHBOURS if names_a_lag else RowsRead.OWN

    # The order matters. A lag's values at either end stay when the other end is cut off.
    third = max(n // 3, 1)
    start_stays = agrees(in_order[:-third], slice(third))
    end_stays = agrees(in_order[third:], slice(-third, None))
    if start_stays and end_stays:
        return RowsRead.NEIGHBOURS
    # A running total's values stay at one end, but so do those of x / x[0] and of a row's number.
    if names_a_lag and (start_stays or end_stays):
        return RowsRead.NEIGHBOURS
    return RowsRead.ALL


def _rows_to_try_alone(inputs: list[pd.Series], shuffled: np.ndarray) -> list[int]:
    """A few rows at random, and those that clipping or filling from other rows would change."""
    rows = shuffled[:_TRIED_ALONE].tolist()
    for column in inputs:
        gaps = np.flatnonzero(column.isna())
        rows += gaps[:1].tolist()
        if column.dtype.kind in _NUMERIC and column.notna().any():
            rows += [column.argmin(), column.argmax()]
    return list(dict.fromkeys(rows))


def _are_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two results have the same gaps and, but for rounding, the same values."""
    if one.shape != other.shape:  # a result that is all missing has lost its width
        return bool(pd.isna(one).all() and pd.isna(other).all())
    if one.dtype.kind in _NUMERIC and other.dtype.kind in _NUMERIC:
        one = one.astype(float)
        other = other.astype(float)
        largest = np.abs(one[np.isfinite(one)]).max(initial=0.0)
        return np.allclose(one, other, rtol=0, atol=_ROUNDING * largest, equal_nan=True)
    present = ~pd.isna(one)
    if not np.array_equal(present, ~pd.isna(other)):
        return False
    return bool((one[present] == other[present]).all())
