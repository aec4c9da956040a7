"""The A-step of a loss over cells: one Newton step in `coefs`. See `cells` for the notation.

Each response has m coefficients: first the covariates', then its column a of A. Under the LQA the
penalty is ½·aᵀ·lqa_matrix·a for each such column. So the responses are solved apart, unless they
are classes, which the loss couples. A *block* is the responses solved together: one, or all.

It takes the place of the paper's (3.1). Unlike that, it leaves A to be made orthonormal afterwards.
"""

import math
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.cells import CellValues, add_gram_of_products, class_coupling
from penrrr.core.kernels.jit import Array, allocating, inlined, inner
from penrrr.core.kernels.linalg import (
    clear,
    dot,
    fill_vector,
    inner_products,
    multiply,
    scale,
    solve_small,
)

_LONGEST_STEP = 4.0  # in a linear predictor; beyond it a cell's curvature is no guide
_JITTER = 1e-12  # on a Hessian's diagonal, as a share of its trace
_LEAST_TRACE = 1e-200  # so that there is some jitter even where the Hessian is zero


class _NewtonSystem(NamedTuple):
    """Newton's equations K·x = −gradient for one block. Its response b has entries from b·m on."""

    K: Array  # size × size, of which only the upper triangle counts
    x: Array  # size: the right side, and then the solution


@allocating
def newton_step(
    coefs: Array,
    regressors: Array,
    lqa_matrix: Array,
    values: CellValues,
    kept: Array,
    coupled: bool,
    damping: float,
) -> float:
    """Take the step in `coefs` (m × q), with the loss's curvature multiplied by `damping`.

    `lqa_matrix` has a row for each row of A in `coefs`, which may be none. `kept` and `coupled` are
    as in `Cells`. `values.slopes` follows the step to first order, and `values.eta` is overwritten.
    Returns about the norm of the gradient before the step.
    """
    m, q = coefs.shape
    if m == 0:
        return 0.0
    n_covariates = m - len(lqa_matrix)
    gradient = _gradient(coefs, regressors, lqa_matrix, values.slopes)
    hessians = _hessians(regressors, values.W)
    coupling = class_coupling(values.W, coupled)

    block_size = q if coupled else 1
    system = _NewtonSystem(np.empty((block_size * m, block_size * m)), np.empty(block_size * m))
    steps = np.empty((q, m))
    gradient_square = 0.0
    for first in range(0, q, block_size):
        clear(system.K)
        if coupled:
            add_gram_of_products(system.K, coupling, regressors)
            scale(system.K, -damping)
            _pin_common_shift(system.K, hessians, kept, n_covariates)
        for i in range(first, first + block_size):
            at = (i - first) * m
            _add_response(system, at, hessians[:, i], lqa_matrix, gradient[i], damping)
            if kept[i] == 0.0:  # its column of A stays zero
                _hold_fixed(system, at + n_covariates, at + m)
        is_solved = solve_small(system.K, system.x)
        for i in range(first, first + block_size):
            for a in range(m):
                steps[i, a] = system.x[(i - first) * m + a] if is_solved else 0.0
            # Newton's decrement, times a curvature to give it the units of a squared gradient.
            gradient_square -= damping * dot(steps, i, gradient, i) * hessians[0, i, 0]

    _take_steps(coefs, steps, regressors, values, coupling, block_size)
    return math.sqrt(abs(gradient_square))


@inlined
def _gradient(coefs: Array, regressors: Array, lqa_matrix: Array, slopes: Array) -> Array:
    """The objective's gradient in each response's coefficients, q × m."""
    m, q = coefs.shape
    first_of_A = m - len(lqa_matrix)
    gradient = np.empty((q, m))
    inner_products(gradient, slopes, regressors)
    for i in range(q):
        for a in range(len(lqa_matrix)):
            for b in range(len(lqa_matrix)):
                gradient[i, first_of_A + a] += lqa_matrix[a, b] * coefs[first_of_A + b, i]
    return gradient


@inlined
def _hessians(regressors: Array, W: Array) -> Array:
    """m × q × m, with the lower triangle of response i's Hessian of the loss in [:, i, :]."""
    m, n = regressors.shape
    hessians = np.empty((m, len(W), m))
    products = np.empty((m, n))
    for a in range(m):
        for b in range(a + 1):
            for row in range(n):
                products[b, row] = regressors[a, row] * regressors[b, row]
        inner_products(hessians[a], W, products[: a + 1])
    return hessians


@inner
def _pin_common_shift(K: Array, hessians: Array, kept: Array, n_covariates: int) -> None:
    """Give K curvature along a shift of all classes' coefficients, which changes no probability.

    Where some class has its column of A held at zero, only the covariates' can shift so.
    """
    m, q, _ = hessians.shape
    n_shifting = m
    for i in range(q):
        if kept[i] == 0.0:
            n_shifting = n_covariates
    for a in range(n_shifting):
        for i in range(q):
            for other in range(i, q):
                K[i * m + a, other * m + a] += hessians[a, 0, a] / q


@inner
def _add_response(
    system: _NewtonSystem,
    at: int,
    hessian: Array,
    lqa_matrix: Array,
    gradient: Array,
    damping: float,
) -> None:
    """Add one response's equations, from entry `at` on. `hessian` is a lower triangle."""
    K, x = system
    m = len(gradient)
    trace = _LEAST_TRACE
    for a in range(m):
        trace += hessian[a, a]
        for b in range(a + 1):
            K[at + b, at + a] += damping * hessian[a, b]
    first_of_A = at + m - len(lqa_matrix)
    for a in range(len(lqa_matrix)):
        for b in range(len(lqa_matrix)):
            K[first_of_A + a, first_of_A + b] += lqa_matrix[a, b]
    for a in range(m):
        K[at + a, at + a] += _JITTER * trace
        x[at + a] = -gradient[a]


@inner
def _hold_fixed(system: _NewtonSystem, first: int, last: int) -> None:
    """Replace the equations from `first` up to `last` by ones that say x = 0."""
    K, x = system
    for a in range(first, last):
        for b in range(len(K)):
            K[a, b] = K[b, a] = 0.0
        K[a, a] = 1.0
        x[a] = 0.0


@inlined
def _step_length(eta_change: Array) -> float:
    """The share, at most 1, of a block's step that moves no eta by more than `_LONGEST_STEP`."""
    longest_square = _LONGEST_STEP**2
    for i in range(len(eta_change)):
        total = 0.0  # the 8-norm is a little above the largest entry, and its loop vectorizes
        for row in range(eta_change.shape[1]):
            total += (eta_change[i, row] * eta_change[i, row]) ** 4
        longest_square = max(longest_square, total**0.25)
    return _LONGEST_STEP / math.sqrt(longest_square)


@inlined
def _take_steps(
    coefs: Array,
    steps: Array,
    regressors: Array,
    values: CellValues,
    coupling: Array,
    block_size: int,
) -> None:
    """Add the steps (q × m) to `coefs`, shortened where need be, and let the slopes follow.

    The slopes change by the Hessian in eta times the change in eta. See `class_coupling`.
    """
    m, q = coefs.shape
    n = regressors.shape[1]
    slopes, W = values.slopes, values.W
    eta_change = values.eta  # the round has no more use for eta, and this spares a q × n array
    multiply(eta_change, steps, regressors)

    coupled_change = np.empty(n)  # for each row of data, vᵀ·eta_change
    fill_vector(coupled_change, 0.0)
    for i in range(len(coupling)):
        for row in range(n):
            coupled_change[row] += coupling[i, row] * eta_change[i, row]

    for first in range(0, q, block_size):
        length = _step_length(eta_change[first : first + block_size])
        for i in range(first, first + block_size):
            for a in range(m):
                coefs[a, i] += length * steps[i, a]
            if len(coupling) == 0:
                for row in range(n):
                    slopes[i, row] += length * (W[i, row] * eta_change[i, row])
            else:
                for row in range(n):
                    own = W[i, row] * eta_change[i, row]
                    slopes[i, row] += length * (own - coupling[i, row] * coupled_change[row])
