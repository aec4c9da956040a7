"""What explains why neighbouring rows are alike, without their being related.

That is the covariates, the columns by which the frame was sorted, a design's factors, and X itself
where it is narrow. A wide X would explain anything that is as smooth as it is.
"""

import numpy as np

from penrrr.core.matrix import as_matrix
from penrrr.core.scaling import ROUNDING, orthonormalizer
from penrrr.dependence.copies import DESIGN_CELLS, row_hashes

_TURNS = 4  # a sorted column may start afresh so often, as age does within sex
_LONGEST_CYCLE = 20  # rows
_ALIKE = 0.25  # the lag-1 autocorrelation from which a factor's column shows the rows' order
_FACTORS = 4  # a design has at most so many; more 0/1 columns than that are measurements
_LEVELS = 5  # a column with no more values may be a factor, whatever its values are
_CURVED = 3  # sorted columns that may act in any smooth way
_MOST_COLUMNS = 300


def is_sorted(M: np.ndarray) -> np.ndarray:
    """The columns that only rise, or only fall, but for a few turns."""
    rises, falls = np.sum(M[1:] > M[:-1], axis=0), np.sum(M[1:] < M[:-1], axis=0)
    allowed = np.clip((rises + falls) // 10, 2, _TURNS)  # a class amid others rises and falls
    found = (np.minimum(rises, falls) <= allowed) & (rises + falls > 0)
    if found.any():  # a rare event also has few turns
        centred = np.nan_to_num(M[:, found] - np.nanmean(M[:, found], axis=0))
        alike = np.einsum("ij,ij->j", centred[1:], centred[:-1])
        found[found] = alike > 2 * _ALIKE * np.einsum("ij,ij->j", centred, centred)
    return found


def is_cyclic(M: np.ndarray) -> np.ndarray:
    """The columns whose values take turns, as when each case is followed by its control."""
    M = M[: 5 * _LONGEST_CYCLE]
    changes = np.mean(M[1:] != M[:-1], axis=0)
    returns = (M[1 : _LONGEST_CYCLE + 1] == M[0]).any(axis=0)
    found = returns & (changes > 0.1)  # a rare event is no cycle
    if found.any():
        M, periods = M[:, found], range(2, min(_LONGEST_CYCLE, len(M) // 3) + 1)
        breaks = [(M[k:] != M[:-k]).sum(axis=0) / (len(M) - k) for k in periods]
        found[found] = np.min(breaks, axis=0) < changes[found] / 4
    return found


def _curves(key: np.ndarray) -> list[np.ndarray]:
    """Enough functions of a column to follow a smooth effect, however it is skewed."""
    ordered = np.sort(key)
    ranks = np.searchsorted(ordered, key) + np.searchsorted(ordered, key, "right")
    ranks = ranks / len(key) - 1
    return [(key - ordered[len(key) // 2]) ** 2, ranks, ranks**2, ranks**3, ranks**4]


def _factors(X: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """The columns that code the factors along which a design was laid out."""
    columns = np.flatnonzero(alike > _ALIKE)
    sizes = np.abs(X[:, columns])
    coded = ((sizes == 0) | (sizes == 1)).all(axis=0)
    return columns[coded] if sizes[:, coded].sum() <= _FACTORS * len(X) else columns[:0]


def _cells(X: np.ndarray) -> np.ndarray:
    """An indicator for each cell of a small design; none for any other X.

    Where two columns have a value of their own in each cell, they were measured, on a few subjects.
    """
    none = np.empty((len(X), 0))
    if len(np.unique(X[:, 0])) > DESIGN_CELLS:
        return none
    _, first, cell = np.unique(row_hashes(as_matrix(X)), return_index=True, return_inverse=True)
    if len(first) > DESIGN_CELLS:
        return none
    values = 1 + np.count_nonzero(np.diff(np.sort(X[first], axis=0), axis=0), axis=0)
    measured = (values > max(0.75 * len(first), _LEVELS)) & ~is_sorted(X)
    return none if measured.sum() >= 2 else np.eye(len(first))[cell]


def _is_narrow(alike: np.ndarray, n: int) -> bool:
    """A column with autocorrelation ρ takes up as many rows as 1 / (1 − ρ) independent ones."""
    return len(alike) <= min(n / 3, _MOST_COLUMNS) and np.sum(1 / (1 - alike)) <= n / 2


def explaining(
    X: np.ndarray, Z: np.ndarray, serial: np.ndarray, U: np.ndarray, keys: np.ndarray | None
) -> np.ndarray:
    """An orthonormal basis of all that. Z is X with columns of mean 0 and norm 1.

    `serial` are X's serial columns. `keys` are the responses by which the frame was arranged, if
    any; the basis is then for X, and not for Y.
    """
    n = len(X)
    alike = np.einsum("ij,ij->j", Z[1:], Z[:-1])
    smooth = np.flatnonzero(alike > _ALIKE)
    ordered = smooth[is_sorted(X[:, smooth])][:_MOST_COLUMNS]
    cyclic = serial[is_cyclic(X[:, serial])]
    known = np.unique(np.r_[ordered, cyclic, _factors(X, alike)])
    parts = [np.ones(n), U - U[0], Z[:, known]]
    sorted_by = Z[:, np.r_[ordered[np.argsort(-alike[ordered], kind="stable")], cyclic]]
    if keys is not None:
        parts.append(keys - keys[0])
        sorted_by = np.column_stack([keys, sorted_by])
    for key in sorted_by.T[:_CURVED]:
        parts += _curves(key)
    if keys is None:
        others = alike != 0  # and so not constant
        others[known] = False
        if _is_narrow(alike[others], n):
            parts.append(Z[:, others])
        parts.append(_cells(X))
    M = np.column_stack(parts)
    M = M[:, M.any(axis=0)]
    return M @ orthonormalizer(M.T @ M)


def without(Q: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """What a basis leaves of unit columns, scaled to norm 1 again; or 0 if it leaves nothing."""
    left = Z - Q @ (Q.T @ Z)
    squares = np.einsum("ij,ij->j", left, left)
    return left / np.sqrt(np.where(squares > 100 * ROUNDING, squares, np.inf))
