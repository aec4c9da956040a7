"""A loss that is a sum over cells, one for each response and row: its value and its derivatives.

Arrays of cells are q × n. With c covariates, the linear predictor is

    eta = coefsᵀ·regressors + offset,

where `regressors` ((c + r) × n) holds the covariates and then the scores B·X, and `coefs`
((c + r) × q) holds the covariates' coefficients and then A.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels.callbacks import call
from penrrr.core.kernels.elementary import exp, log1p
from penrrr.core.kernels.jit import INDICES, MATRIX, VECTOR, Array, allocating, inlined, inner
from penrrr.core.kernels.lapack import add_gram
from penrrr.core.kernels.linalg import (
    add_scaled,
    clear,
    copy_vector,
    fill_vector,
    multiply,
    transpose,
)

#: A task for a family's callback: return one response's loss, and fill its `slopes` and `W`.
DERIVATIVES = 0
#: The other task: return the log-likelihood's slope in log theta, with its information in W[0].
NUISANCE = 1

_CHUNK = 256  # rows of data that are multiplied at a time, so that they stay in cache
_TINY = 1e-300  # added to a sum that may be zero, before dividing by it


class Cells(NamedTuple):
    """The responses, and their families."""

    y: Array  # q × n
    weights: Array  # q × n: zero where a cell is missing
    offset: Array  # q × n, or with no rows if there is none
    formulas: Array  # q: the address of each response's callback
    bounds: Array  # q × 2: the least and most log theta; equal where theta is not estimated
    kept: Array  # q: 1 for a response that may depend on the predictors, or else 0
    coupled: bool  # whether a row's means are scaled to sum to one, as for classes


CELLS = types.NamedTuple((MATRIX, MATRIX, MATRIX, INDICES, MATRIX, VECTOR, types.boolean), Cells)


class CellValues(NamedTuple):
    """The loss and its derivatives at one linear predictor, with the cells' weights applied."""

    eta: Array  # q × n: the linear predictor
    losses: Array  # q: each response's
    slopes: Array  # q × n: each cell's first derivative in eta
    W: Array  # q × n: each cell's second derivative


@inner
def _call_family(
    cells: Cells, task: int, i: int, log_theta: float, eta: Array, slopes: Array, W: Array
) -> float:
    """Run a task in response i's callback, on row i of each array."""
    arguments = (
        task,
        eta.shape[1],
        math.exp(log_theta),
        cells.y[i].ctypes.data,
        cells.weights[i].ctypes.data,
        eta[i].ctypes.data,
        slopes[i].ctypes.data,
        W[i].ctypes.data,
    )
    return call(cells.formulas[i], arguments)


@inner
def _evaluate_response(cells: Cells, i: int, log_theta: float, values: CellValues) -> None:
    """Fill response i's loss and derivatives, from its linear predictor."""
    eta, losses, slopes, W = values
    losses[i] = _call_family(cells, np.int64(DERIVATIVES), i, log_theta, eta, slopes, W)


@allocating
def evaluate_cells(
    values: CellValues, cells: Cells, coefs: Array, regressors: Array, log_theta: Array
) -> None:
    """Fill all of `values` for these coefficients."""
    eta = values.eta
    coefs_by_response = np.empty((len(eta), len(coefs)))
    transpose(coefs_by_response, coefs)
    multiply(eta, coefs_by_response, regressors)
    if len(cells.offset) > 0:
        add_scaled(eta, 1.0, cells.offset)
    if cells.coupled:
        _normalize_classes(eta)
    for i in range(len(eta)):
        _evaluate_response(cells, i, log_theta[i], values)


@inlined
def _normalize_classes(eta: Array) -> None:
    """Subtract log Σ exp(eta) from each column of eta, so that the classes' means sum to one."""
    q, n = eta.shape
    largest = np.empty(n)
    copy_vector(largest, eta[0])
    for i in range(1, q):
        for row in range(n):
            largest[row] = eta[i, row] if eta[i, row] > largest[row] else largest[row]

    others = np.empty(n)  # the sum of exp(eta − largest), less the largest's own 1
    fill_vector(others, -1.0)
    for i in range(q):
        for row in range(n):
            others[row] += exp(eta[i, row] - largest[row])

    log_total = np.empty(n)
    for row in range(n):
        log_total[row] = largest[row] + log1p(others[row])
    for i in range(q):
        for row in range(n):
            eta[i, row] -= log_total[row]


@allocating
def update_nuisance(cells: Cells, log_theta: Array, values: CellValues, least_gain: float) -> bool:
    """Take a Newton step in each estimated log theta, if it gains more than `least_gain`.

    `values` follows. Returns whether any step was taken.
    """
    has_moved = False
    information = np.empty((len(log_theta), 1))
    for i in range(len(log_theta)):
        low, high = cells.bounds[i, 0], cells.bounds[i, 1]
        if low == high:
            continue
        task = np.int64(NUISANCE)
        slope = _call_family(cells, task, i, log_theta[i], values.eta, values.slopes, information)
        step = math.copysign(1.0, slope)  # the longest that is allowed
        if information[i, 0] > abs(slope):
            step = slope / information[i, 0]
        new = min(max(log_theta[i] + step, low), high)
        if (new - log_theta[i]) * slope > least_gain:
            log_theta[i] = new
            _evaluate_response(cells, i, new, values)
            has_moved = True
    return has_moved


@allocating
def class_coupling(W: Array, coupled: bool) -> Array:
    """The q × n matrix whose column v makes a row of data's Hessian in eta diag(w) − v·vᵀ.

    Here w is that row's column of W. Unless the responses are `coupled`, the Hessian is diag(w) and
    this matrix is empty.
    """
    q, n = W.shape
    if not coupled:
        return np.empty((0, 0))
    totals = np.empty((1, n))
    clear(totals)
    for i in range(q):
        add_scaled(totals, 1.0, W[i : i + 1])
    multipliers = np.empty(n)
    for row in range(n):
        multipliers[row] = 1.0 / math.sqrt(totals[0, row] + _TINY)
    coupling = np.empty((q, n))
    for i in range(q):
        for row in range(n):
            coupling[i, row] = W[i, row] * multipliers[row]
    return coupling


@allocating
def add_gram_of_products(K: Array, X: Array, Y: Array) -> None:
    """Add to K's upper triangle the Gram matrix of the entrywise products X[i]·Y[j].

    That product has row and column i·len(Y) + j of K.
    """
    n = X.shape[1]
    for first in range(0, n, _CHUNK):
        chunk = np.empty((len(K), min(_CHUNK, n - first)))
        for i in range(len(X)):
            x = X[i, first:]
            for j in range(len(Y)):
                y = Y[j, first:]
                product = chunk[i * len(Y) + j]
                for row in range(len(product)):
                    product[row] = x[row] * y[row]
        add_gram(K, chunk, of_rows=np.bool_(True))
