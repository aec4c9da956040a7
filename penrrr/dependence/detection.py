"""The test of whether the rows are a series: are both X and the residuals autocorrelated?

Only the two together make a term look precise, or a held-out row look predictable. With r_k the
product of their autocorrelations at lag k, an estimate's variance is 1 + 2Σr_k times what it seems.
Arrays have their rows in the order of time, and Z has columns of mean 0 and norm 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.core.data import Data
from penrrr.core.scaling import ROUNDING
from penrrr.core.stores.blocks import ALL, slices
from penrrr.dependence.autocorrelation import column_dots, mean_autocorrelation, unit_columns
from penrrr.dependence.mean_structure import (
    OrderedPredictors,
    basis_for_predictors,
    basis_for_responses,
    is_cyclic,
    is_sorted,
    unit_residuals,
)

LEAST_ROWS = 20  # fewer say too little about their order
LEADING_COLUMNS = 8  # the most autocorrelated columns, which stand for all the others

_ALPHA = 0.004  # of each test; low, so that independent rows are very seldom taken for a series
_POOLED_LAGS = 4  # the test of the residuals sums r_k over so many lags
_LEAST_SUM_OF_R = 0.05  # an estimate's variance is then a tenth larger than it seems
_MOST_LEVERAGE = 0.9  # keeps 1 / (1 − leverage) finite
_CLIPPED_TAIL = 0.01  # the share of a response's values, at either end, that may be outliers

# These bound the test's cost, which every fit pays.
_MOST_KEPT_COLUMNS = 64  # autocorrelated ones, of X and of the residuals
_MOST_COLUMNS = 20_000  # of X, in stretches
_MOST_SPARSE_COLUMNS = 1000  # the fullest of a sparse X, which are made dense
_TESTED_STRETCHES = 8
_USUAL_TESTED_ROWS = (512, 1024)  # a tenth of the rows are tested, within these bounds
_MOST_TESTED_ENTRIES = 500_000  # of X and Y, so that wide data has fewer rows tested
_FEWEST_TESTED_ROWS = 128  # however wide the data is
_CACHED_ENTRIES = 16_000  # of X are tested at a time, so that no large temporary array is made


class Autocorrelated(NamedTuple):
    """The autocorrelated columns on some rows, the strongest first, with mean 0 and norm 1."""

    rows: np.ndarray  # their numbers in the data, in the order of time
    X: np.ndarray
    residuals: np.ndarray
    overall_x_autocorrelation: float  # at lag 1: the mean over X's columns, the others included


class _Sums(NamedTuple):
    """The sums of a matrix of terms."""

    by_column: np.ndarray
    standard_errors: np.ndarray  # of those, from their own terms: valid for skewed and uneven noise
    by_row: np.ndarray

    @classmethod
    def of(cls, terms: np.ndarray) -> "_Sums":
        return cls(terms.sum(axis=0), np.sqrt(column_dots(terms, terms)), terms.sum(axis=1))

    @classmethod
    def joined(cls, parts: list["_Sums"]) -> "_Sums":
        """The sums of these matrices, side by side."""
        by_column, standard_errors, by_row = zip(*parts)
        return cls(np.hstack(by_column), np.hstack(standard_errors), np.sum(by_row, axis=0))

    def negated(self) -> "_Sums":
        return _Sums(-self.by_column, self.standard_errors, -self.by_row)


def is_series(data: Data, order: np.ndarray) -> bool:
    """Whether the rows, taken in this order, are a series."""
    return find_autocorrelated(data, rows_to_test(data, order)) is not None


def rows_to_test(data: Data, order: np.ndarray) -> np.ndarray:
    """The few stretches of the ordered rows that decide whether they are a series."""
    width = data.X.shape[1] + data.Y.shape[1]
    wanted = np.clip(len(order) // 10, *_USUAL_TESTED_ROWS)
    affordable = max(_MOST_TESTED_ENTRIES // width, _FEWEST_TESTED_ROWS)
    return even_stretches(order, _TESTED_STRETCHES, int(min(wanted, affordable)))


def even_stretches(order: np.ndarray, n_stretches: int, most_rows: int) -> np.ndarray:
    """All of `order` if it is short; or else evenly spaced stretches of it, joined end to end."""
    if len(order) <= most_rows:
        return order
    length = most_rows // n_stretches
    starts = np.linspace(0, len(order) - length, n_stretches).astype(int)
    positions = starts[:, None] + np.arange(length)
    return order[positions.ravel()]


def find_autocorrelated(data: Data, rows: np.ndarray) -> Autocorrelated | None:
    """The autocorrelated columns of X and of the residuals on these rows, if both have any."""
    if len(rows) < LEAST_ROWS:
        return None
    p = data.X.shape[1]
    columns = even_stretches(np.arange(p), _TESTED_STRETCHES, _MOST_COLUMNS)
    X = data.X.dense_sample(rows, columns if len(columns) < p else ALL, _MOST_SPARSE_COLUMNS)
    x_columns = _autocorrelated_columns(X)
    if not len(x_columns):
        return None
    predictors = OrderedPredictors.of(X, unit_columns(X), x_columns)

    Y = _responses_on_link_scale(data, rows)
    U = data.U[rows]
    sort_keys = Y[:, is_sorted(Y) | is_cyclic(Y)]
    if data.offset is not None:
        Y = Y - data.offset[rows]
        U = np.column_stack([U, data.offset[rows].mean(axis=1)])
    if sort_keys.size:
        return _test_sorted_by_responses(rows, predictors, U, sort_keys)
    return _test_residuals(rows, predictors, U, Y)


def _test_residuals(
    rows: np.ndarray, predictors: OrderedPredictors, U: np.ndarray, Y: np.ndarray
) -> Autocorrelated | None:
    """Test Σr_k for each response, once it has lost its fit on the mean structure."""
    Q = basis_for_responses(predictors, U)
    E = unit_residuals(Q, unit_columns(_filled_and_clipped(Y)))
    Z = predictors.Z[:, predictors.autocorrelated]
    terms = _terms_of_r(E, Z[:, :LEADING_COLUMNS], Q)
    responses = _columns_with_positive_sums(_Sums.of(terms))
    if not len(responses):
        return None
    if terms[:, responses].sum(axis=0).mean() < _LEAST_SUM_OF_R:
        return None
    return Autocorrelated(rows, Z, E[:, responses], predictors.lag_one.mean())


def _test_sorted_by_responses(
    rows: np.ndarray, predictors: OrderedPredictors, U: np.ndarray, sort_keys: np.ndarray
) -> Autocorrelated | None:
    """Test rows that were arranged by the responses `sort_keys`, as cases before controls.

    Sorting makes a response autocorrelated in any data. So X loses its fit on those responses,
    and the residuals that are tested are X's own.
    """
    Q = basis_for_predictors(predictors, U, _filled_and_clipped(sort_keys))
    E = unit_residuals(Q, predictors.Z)
    columns = _columns_with_positive_sums(_Sums.of(E[1:] * E[:-1]))
    if not len(columns):
        return None
    return Autocorrelated(rows, predictors.Z[:, columns], E[:, columns], predictors.lag_one.mean())


def _autocorrelated_columns(X: np.ndarray) -> np.ndarray:
    """The columns with positive autocorrelation; or else with negative, as differences have."""
    n, p = X.shape
    blocks = slices(p, max(_CACHED_ENTRIES // n, 1))
    sums = _Sums.joined([_Sums.of(_lag_one_terms(X[:, columns])) for columns in blocks])
    positive = _columns_with_positive_sums(sums)
    if len(positive):
        return positive
    return _columns_with_positive_sums(sums.negated())


def _lag_one_terms(X: np.ndarray) -> np.ndarray:
    """The terms that sum to each column's autocorrelation at lag 1."""
    Z = unit_columns(X)
    products = Z[1:] * Z[:-1]
    # Centring biases the sum of these by −1 / n, except in a constant column, which is all zeros.
    products += np.where(Z[0] != 0, 1 / len(Z) ** 2, 0.0)
    return products


def _columns_with_positive_sums(of_terms: _Sums) -> np.ndarray:
    """The columns whose sum is significantly positive, or half as large as one that is.

    The largest come first. If no column is significant alone but their total is, the answer is an
    even sample of them all.
    """
    sums, standard_errors, pooled = of_terms
    bonferroni_z = -special.ndtri(_ALPHA / len(sums))
    is_significant = sums > bonferroni_z * standard_errors + ROUNDING
    if is_significant.any():
        is_large = sums > sums[is_significant].max() / 2
        columns = np.flatnonzero(is_significant | is_large)
        largest_first = np.argsort(-sums[columns], kind="stable")
        return columns[largest_first][:_MOST_KEPT_COLUMNS]

    critical_z = -special.ndtri(_ALPHA)
    if pooled.sum() > critical_z * np.linalg.norm(pooled) + ROUNDING:
        varying = np.flatnonzero(standard_errors > 0)
        step = len(varying) // _MOST_KEPT_COLUMNS + 1
        return varying[::step]
    return np.zeros(0, int)


def _terms_of_r(E: np.ndarray, Z: np.ndarray, Q: np.ndarray) -> np.ndarray:
    """Each residual times its last few, weighted by Z's autocorrelations. A column sums to Σr_k.

    E was fitted on the orthonormal basis Q. That gives even independent residuals a negative
    covariance: their variance times the hat matrix's entry for the two. That much is added back.
    """
    past_residuals = np.zeros(E.shape)
    past_hat_entries = np.zeros(len(E))
    for lag in range(1, _POOLED_LAGS + 1):
        weight = mean_autocorrelation(Z, lag)
        past_residuals[lag:] += weight * E[:-lag]
        past_hat_entries[lag:] += weight * np.einsum("ij,ij->i", Q[lag:], Q[:-lag])
    leverage = np.minimum(np.einsum("ij,ij->i", Q, Q), _MOST_LEVERAGE)
    variances = E**2 / (1 - leverage)[:, None]
    return E * past_residuals + variances * past_hat_entries[:, None]


def _responses_on_link_scale(data: Data, rows: np.ndarray) -> np.ndarray:
    """These rows of Y on the scale where the terms add up, with NaN where they are missing."""
    Y = data.Y[rows]
    if data.layout.is_least_squares:
        return Y
    likelihood = data.layout.likelihood
    low, high = likelihood.limits
    # A link is infinite at a limit, which is 0 or 1. Values there move a third of the way to the
    # nearest other value of their column. The initial values serve a column that has no other.
    least_above = np.min(Y, axis=0, where=low < Y, initial=1e300)
    greatest_below = np.max(Y, axis=0, where=high > Y, initial=0.0)
    Y = np.where(low >= Y, least_above / 3, Y)
    Y = np.where(high <= Y, (greatest_below + 2) / 3, Y)
    tiny = ROUNDING**2
    Y = np.where(low + tiny > Y, tiny, Y)
    return likelihood.link(Y.T).T


def _filled_and_clipped(Y: np.ndarray) -> np.ndarray:
    """Y with its means for missing values, and without outliers that would swamp the rest."""
    is_observed = ~np.isnan(Y)
    if not is_observed.all():
        means = np.sum(Y, axis=0, where=is_observed) / np.maximum(is_observed.sum(axis=0), 1)
        Y = np.where(is_observed, Y, means)
    ordered = np.sort(Y, axis=0)
    tail = int(_CLIPPED_TAIL * len(Y)) + 1
    low = ordered[tail]
    high = ordered[-1 - tail]
    # A value may lie outside this inner range by as much as the range is wide.
    return np.clip(Y, 2 * low - high, 2 * high - low)
