"""Columns that are huge just where a response is missing, as with a code for "not measured".

A fit with gaps takes each response's sums from those of all the rows. Such values would leave no
digits for the response's own rows.
"""

import numpy as np

from penrrr.core.matrix import ALL, Matrix
from penrrr.errors import InputError
from penrrr.tables.screening import NamedMatrix
from penrrr.tables.table import spans

_SWAMPED = 1e-5  # a column's range on a response's own rows, as a share of its whole range
_LEAST_ROWS = 12  # fewer can lie that close by chance
_SAMPLED_ROWS = 64


def refuse_swamped(columns: NamedMatrix, Y: np.ndarray, responses: list[str]) -> None:
    """Raise if a column varies on some response's rows, but next to nothing beside the others."""
    is_seen = ~np.isnan(Y)
    counts = is_seen.sum(axis=0)
    gapped = np.flatnonzero((counts < len(Y)) & (counts >= _LEAST_ROWS))
    if not len(gapped):
        return
    low, high = columns.matrix.extremes()
    bounds = _SWAMPED * (high - low)
    for j in np.flatnonzero(_usual_steps(columns.matrix) < bounds):
        values = columns.matrix.dense(ALL, slice(j, j + 1))[:, 0]
        for s in gapped:
            own = values[is_seen[:, s]]
            if 0 < np.ptp(own) < bounds[j]:
                farthest = low[j] if own[0] - low[j] > high[j] - own[0] else high[j]
                raise InputError(
                    f"{columns.names[j]!r} reaches {farthest:g} where {responses[s]!r} is missing, "
                    f"but lies between {own.min():.3g} and {own.max():.3g} elsewhere. If that is a "
                    'code for a missing value, make it NaN and use missing="impute".'
                )


def _usual_steps(matrix: Matrix) -> np.ndarray:
    """Each column's median step between its distinct values in a sample; or inf, without any."""
    n, p = matrix.shape
    rows = np.linspace(0, n - 1, min(n, _SAMPLED_ROWS)).astype(int)
    usual = np.empty(p)
    for some in spans(p, 4 * len(rows)):  # with room for the temporary arrays below
        steps = np.diff(np.sort(matrix.dense(rows, some), axis=0), axis=0)
        middle = np.maximum(np.count_nonzero(steps, axis=0) - 1, 0) // 2
        ascending = np.sort(np.where(steps > 0, steps, np.inf), axis=0)
        usual[some] = ascending[middle, np.arange(len(middle))]
    return usual
