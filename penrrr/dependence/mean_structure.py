"""The effects that make neighbouring rows alike although they are independent.

They are those of the covariates, of the columns by which the frame was sorted, of a design's
factors, and of X itself where it is narrow. A wide X would explain anything that is as smooth as
it is. These effects are fitted and taken out before autocorrelation is tested.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from penrrr.core.matrix import as_matrix
from penrrr.core.products import own_products, product
from penrrr.core.scaling import ROUNDING
from penrrr.dependence.autocorrelation import column_dots, lag_one_autocorrelations
from penrrr.dependence.duplicates import MOST_DESIGN_CELLS, row_hashes

# Sorted columns
_MOST_RESTARTS = 4  # a sorted column may start afresh so often, as age does within sex
_RESTARTS_ALWAYS_ALLOWED = 2  # the indicator of a class amid others both rises and falls
_CHANGES_PER_RESTART = 10  # between those bounds, one restart is allowed for so many changes
_SORTED_AUTOCORRELATION = 0.5  # a rare event seldom turns either, but has less than this

# Cyclic columns
_LONGEST_PERIOD = 20  # rows
_CYCLE_ROWS = 5 * _LONGEST_PERIOD  # only so many are read
_FEWEST_CYCLES = 3  # a period must fit into the rows so many times
_LEAST_CHANGE_RATE = 0.1  # a column that changes at a smaller share of rows is a rare event
_CYCLE_MISMATCH = 0.25  # values a period apart differ at most this often, relative to neighbours

# Designs
_ORDERED_AUTOCORRELATION = 0.25  # above this at lag 1, a column follows the order of the rows
_MOST_FACTORS = 4  # in a design; more 0/1 columns to a row than that are measurements
_MOST_FACTOR_LEVELS = 5  # a column with no more values may be a factor, whatever they are
_MEASURED_SHARE = 0.75  # a measurement has a value of its own in more than this share of the cells

_MOST_CURVED_KEYS = 3  # so many of the columns that order the rows may have a curved effect
_MOST_COLUMNS = 300  # of X in a basis, which bounds the cost
_NEGLIGIBLE_SQUARES = 100 * ROUNDING  # a residual this small, of a unit column, is rounding error


class OrderedPredictors(NamedTuple):
    """X on rows that are in the order of time, and the numbers of its columns that follow it."""

    X: np.ndarray
    Z: np.ndarray  # X with columns of mean 0 and norm 1
    lag_one: np.ndarray  # each column's autocorrelation at lag 1
    autocorrelated: np.ndarray  # the columns in which that is significant, the strongest first
    keys: np.ndarray  # those that order the rows: the sorted, smoothest first, and then the cyclic
    structural: np.ndarray  # the keys and a design's factors, whose effects are always taken out

    @classmethod
    def of(cls, X: np.ndarray, Z: np.ndarray, autocorrelated: np.ndarray) -> "OrderedPredictors":
        lag_one = lag_one_autocorrelations(Z)
        smooth = np.flatnonzero(lag_one > _ORDERED_AUTOCORRELATION)
        sorted_columns = smooth[is_sorted(X[:, smooth])][:_MOST_COLUMNS]
        smoothest_first = np.argsort(-lag_one[sorted_columns], kind="stable")
        cyclic = autocorrelated[is_cyclic(X[:, autocorrelated])]
        keys = np.concatenate([sorted_columns[smoothest_first], cyclic])
        structural = np.union1d(keys, _factor_columns(X, smooth))
        return cls(X, Z, lag_one, autocorrelated, keys, structural)


def basis_for_responses(predictors: OrderedPredictors, U: np.ndarray) -> np.ndarray:
    """An orthonormal basis, n × any, of the effects to take out of Y. U has the covariates."""
    Z = predictors.Z
    parts = _linear_effects(predictors, U)
    parts += _curved_effects(Z[:, predictors.keys])
    is_other = predictors.lag_one != 0  # which leaves out the constant columns
    is_other[predictors.structural] = False
    if _is_narrow(predictors.lag_one[is_other], len(Z)):
        parts.append(Z[:, is_other])
    parts.append(_cell_indicators(predictors.X))
    return _orthonormal_basis(parts)


def basis_for_predictors(
    predictors: OrderedPredictors, U: np.ndarray, response_keys: np.ndarray
) -> np.ndarray:
    """An orthonormal basis of the effects to take out of X, where responses order the rows."""
    parts = _linear_effects(predictors, U)
    parts.append(response_keys - response_keys[0])
    parts += _curved_effects(np.column_stack([response_keys, predictors.Z[:, predictors.keys]]))
    return _orthonormal_basis(parts)


def unit_residuals(Q: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """What the orthonormal basis Q leaves of unit columns, at norm 1 again; or 0 if nothing."""
    residuals = Z - Q @ (Q.T @ Z)
    squares = column_dots(residuals, residuals)
    return residuals / np.sqrt(np.where(squares > _NEGLIGIBLE_SQUARES, squares, np.inf))


def is_sorted(M: np.ndarray) -> np.ndarray:
    """For each column, whether it only rises or only falls, but for a few restarts."""
    rises = np.sum(M[1:] > M[:-1], axis=0)
    falls = np.sum(M[1:] < M[:-1], axis=0)
    changes = rises + falls
    restarts = np.minimum(rises, falls)
    allowed = np.clip(changes // _CHANGES_PER_RESTART, _RESTARTS_ALWAYS_ALLOWED, _MOST_RESTARTS)
    candidates = np.flatnonzero((restarts <= allowed) & (changes > 0))

    answer = np.zeros(M.shape[1], bool)
    if len(candidates):
        centred = np.nan_to_num(M[:, candidates] - np.nanmean(M[:, candidates], axis=0))
        autocovariance = column_dots(centred[1:], centred[:-1])
        variance = column_dots(centred, centred)
        answer[candidates] = autocovariance > _SORTED_AUTOCORRELATION * variance
    return answer


def is_cyclic(M: np.ndarray) -> np.ndarray:
    """For each column, whether its values take turns, as when each case precedes its control."""
    head = M[:_CYCLE_ROWS]
    change_rate = np.mean(head[1:] != head[:-1], axis=0)
    first_value_returns = (head[1 : _LONGEST_PERIOD + 1] == head[0]).any(axis=0)
    candidates = np.flatnonzero(first_value_returns & (change_rate > _LEAST_CHANGE_RATE))

    answer = np.zeros(M.shape[1], bool)
    if len(candidates):
        values = head[:, candidates]
        longest = min(_LONGEST_PERIOD, len(head) // _FEWEST_CYCLES)
        mismatch_rates = [
            np.mean(values[period:] != values[:-period], axis=0) for period in range(2, longest + 1)
        ]
        at_best_period = np.min(mismatch_rates, axis=0)
        answer[candidates] = at_best_period < _CYCLE_MISMATCH * change_rate[candidates]
    return answer


def _linear_effects(predictors: OrderedPredictors, U: np.ndarray) -> list[np.ndarray]:
    """The columns that every basis has: a constant, the covariates and X's structural columns."""
    return [np.ones(len(U)), U - U[0], predictors.Z[:, predictors.structural]]


def _curved_effects(keys: np.ndarray) -> list[np.ndarray]:
    """Enough functions of the first few columns to follow smooth effects, however skewed."""
    n = len(keys)
    functions = []
    for k in range(min(keys.shape[1], _MOST_CURVED_KEYS)):
        key = keys[:, k]
        ordered = np.sort(key)
        median = ordered[n // 2]
        n_below = np.searchsorted(ordered, key)
        n_at_most = np.searchsorted(ordered, key, "right")
        ranks = (n_below + n_at_most) / n - 1  # from −1 to 1, and equal for ties
        functions += [(key - median) ** 2, ranks, ranks**2, ranks**3, ranks**4]
    return functions


def _orthonormal_basis(parts: list[np.ndarray]) -> np.ndarray:
    """A basis of the span of these columns, of which the first must not be zero."""
    rows = np.concatenate([np.atleast_2d(part.T) for part in parts])
    gram = own_products(np.ascontiguousarray(rows))
    squares = np.diag(gram)
    scale = 1 / np.sqrt(np.where(squares > 0, squares, np.inf))
    # With pivoting, Cholesky's factorization leaves out the columns that the others determine.
    R, pivots, rank, _ = lapack.dpstrf(gram * scale * scale[:, None], ROUNDING * len(gram))
    independent = pivots[:rank] - 1  # LAPACK counts from 1
    inverse, _ = lapack.dtrtri(R[:rank, :rank])
    return product(np.tril(inverse.T) * scale[independent], rows[independent]).T


def _factor_columns(X: np.ndarray, smooth: np.ndarray) -> np.ndarray:
    """Those of the `smooth` columns that code a design's factors, by the values 0, 1 and −1."""
    sizes = np.abs(X[:, smooth])
    is_coded = ((sizes == 0) | (sizes == 1)).all(axis=0)
    if sizes[:, is_coded].sum() > _MOST_FACTORS * len(X):
        return np.zeros(0, int)
    return smooth[is_coded]


def _cell_indicators(X: np.ndarray) -> np.ndarray:
    """A 0/1 column for each distinct row of a small design, and no columns for any other X."""
    no_columns = np.empty((len(X), 0))
    if len(np.unique(X[:, 0])) > MOST_DESIGN_CELLS:  # a quick way out for most data
        return no_columns
    hashes = row_hashes(as_matrix(X))
    _, first_rows, cell = np.unique(hashes, return_index=True, return_inverse=True)
    n_cells = len(first_rows)
    if n_cells > MOST_DESIGN_CELLS:
        return no_columns

    # If two columns have a value of their own in most cells, they are measurements of a few
    # subjects. Those rows are related, so the cells must not explain them.
    steps = np.diff(np.sort(X[first_rows], axis=0), axis=0)
    n_values = 1 + np.count_nonzero(steps, axis=0)
    has_many_values = n_values > max(_MEASURED_SHARE * n_cells, _MOST_FACTOR_LEVELS)
    is_measured = has_many_values & ~is_sorted(X)
    if is_measured.sum() >= 2:
        return no_columns
    return np.eye(n_cells)[cell]


def _is_narrow(lag_one: np.ndarray, n: int) -> bool:
    """Whether a fit on columns with these autocorrelations leaves enough of n rows to test."""
    if len(lag_one) > min(n / 3, _MOST_COLUMNS):
        return False
    # A column with autocorrelation ρ uses up as many rows as 1 / (1 − ρ) independent columns do.
    rows_used = np.sum(1 / (1 - lag_one))
    return rows_used <= n / 2
