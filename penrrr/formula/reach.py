"""Which rows an expression's value in one row depends on.

A user's function can do anything, so this is found by trial, on the training rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

ROW = "row"  # that row alone
NEIGHBOURS = "neighbours"  # the rows before or after it, as a lag does
ALL = "all"  # all the rows, as a rank does

_TRIED_ALONE = 4  # rows at random, beside each column's extremes and first gap


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape:
        return bool(pd.isna(one).all() and pd.isna(other).all())
    if one.dtype.kind in "fiub" and other.dtype.kind in "fiub":
        one, other = one.astype(float), other.astype(float)
        # Vectorized arithmetic may round differently at another length.
        size = np.abs(one[np.isfinite(one)]).max(initial=0.0)
        return np.allclose(one, other, rtol=0, atol=1e-13 * size, equal_nan=True)
    present = ~pd.isna(one)
    return np.array_equal(present, ~pd.isna(other)) and bool((one[present] == other[present]).all())


def _telling_rows(inputs: list[pd.Series], order: np.ndarray) -> list[int]:
    rows = order[:_TRIED_ALONE].tolist()
    for column in inputs:
        rows += np.flatnonzero(column.isna())[:1].tolist()
        if column.dtype.kind in "fiub" and column.notna().any():
            rows += [column.argmin(), column.argmax()]
    return list(dict.fromkeys(rows))


def find_reach(
    compute: Callable[[list[pd.Series]], Any], inputs: list[pd.Series], lagged: bool
) -> str:
    """ROW, NEIGHBOURS or ALL, for a function that gives a value per row of ``inputs``.

    ``lagged`` says that it calls a lag or a running total by name.
    """
    whole = np.asarray(compute(inputs))
    n = len(whole)

    def agrees(rows: np.ndarray, compared: slice = slice(None)) -> bool:
        try:
            part = np.asarray(compute([column.iloc[rows] for column in inputs]))
        except Exception:  # as pd.qcut does on a few rows
            return False
        return _same(whole[rows][compared], part[compared])

    order = np.random.default_rng(0).permutation(n)
    if agrees(order) and agrees(np.arange(n)[::-1]):
        alone = (np.array([row]) for row in _telling_rows(inputs, order))
        halves = order[: (n + 1) // 2], order[n // 2 :]
        if not all(map(agrees, (*halves, *alone))):
            return ALL
        return NEIGHBOURS if lagged else ROW  # ffill() does nothing where nothing is missing
    # The order matters. A lag's values at either end stay when the other end is cut off. Those of
    # a running total stay at one end, but so do those of x / x[0] and of a row's number.
    rows, cut = np.arange(n), max(n // 3, 1)
    ends = agrees(rows[:-cut], slice(cut)), agrees(rows[cut:], slice(-cut, None))
    return NEIGHBOURS if all(ends) or (lagged and any(ends)) else ALL
