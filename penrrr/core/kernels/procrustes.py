"""The A-step of least squares: the paper's (3.1), and the rows of A that it leaves free."""

import math
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.group_penalty import group_squares
from penrrr.core.kernels.jit import Array, allocating, inlined, merged
from penrrr.core.kernels.linalg import (
    add_product,
    copy_vector,
    dot,
    multiply,
    orthogonalize,
    scale,
    sum_of_squares,
    transpose,
    vector_sum,
)

_NULL_COMPONENT = 1e-26  # a squared singular value below this share of them all is rounding error
_NULL_GRADIENT = 1e-20  # and so is a group's squared gradient below this share of them all
_POWER_ITERATIONS = 100  # for the leading direction of a group of several columns
_TINY = 1e-300  # added to a length that may be zero, before dividing by it


class SingularVectors(NamedTuple):
    """The U and V of M = Vᵀ·D·U, where M is r × q and D is diagonal."""

    U: Array  # r × q: orthonormal rows, but zero where the singular value is
    V: Array  # r × r: a rotation, from which the next decomposition starts
    Vt: Array  # r × r: Vᵀ


@allocating
def new_singular_vectors(r: int, q: int) -> SingularVectors:
    """Room for the vectors. V must be set to some rotation before they are used."""
    return SingularVectors(U=np.empty((r, q)), V=np.empty((r, r)), Vt=np.empty((r, r)))


@merged
def procrustes_step(A: Array, M: Array, vectors: SingularVectors) -> int:
    """The paper's (3.1): the A with orthonormal rows that maximizes tr(A·Mᵀ). Returns M's rank.

    The paper decomposes YᵀXB = UDVᵀ and takes A = UVᵀ. Transposed, M = Vᵀ·D·U and A = Vᵀ·U. If M's
    rank is below r, so is A's, until `fill_free_directions` is called.
    """
    U, V, Vt = vectors

    # V·M = D·U, so rotate M until its rows are orthogonal, and then scale each to length 1.
    multiply(U, V, M)
    orthogonalize(U, V)
    negligible = _NULL_COMPONENT * sum_of_squares(U)
    rank = 0
    for c in range(len(U)):
        square = dot(U, c, U, c)
        multiplier = 1.0 / math.sqrt(square) if square > negligible else 0.0
        scale(U[c : c + 1], multiplier)
        if multiplier > 0.0:
            rank += 1

    transpose(Vt, V)
    multiply(A, Vt, U)
    return rank


@allocating
def fill_free_directions(
    A: Array, vectors: SingularVectors, gradient: Array, limits: Array, starts: Array
) -> None:
    """Give A the directions that `procrustes_step` left free, or a path would stick at its rank.

    Each zero row of U in turn is pointed at the group that most violates optimality, while one
    does. `gradient` (q × k) is the loss's in C = AᵀB, of either sign, and is overwritten. `limits`
    are the groups' `gradient_limits`.

    Split a group's squared gradient into its parts inside and outside the span of U's rows. If a
    new row pointed along the outside part, a zero group would exceed its limit by
    √(inside + outside) − limit, and an active one by √outside. That is its violation.
    """
    U, _, Vt = vectors
    k = gradient.shape[1]
    total = np.empty(k)
    group_squares(total, gradient, starts)
    negligible = _NULL_GRADIENT * vector_sum(total[: len(limits)])

    inside_part = _project_out(gradient, U)  # `gradient` is the outside part from here on
    inside = np.empty(k)
    outside = np.empty(k)
    group_squares(inside, inside_part, starts)
    group_squares(outside, gradient, starts)
    was_outside = np.empty(k)

    n_free = 0
    for c in range(len(U)):
        if dot(U, c, U, c) == 0.0:
            n_free += 1
    for c in range(len(U)):
        if dot(U, c, U, c) > 0.0:
            continue
        is_last = n_free <= 1
        if not _aim_at_worst(U[c], gradient, inside, outside, limits, starts, negligible, is_last):
            break
        n_free -= 1
        # The new row widens the span, so some of each gradient moves from outside to inside.
        _project_out(gradient, U[c : c + 1])
        copy_vector(was_outside, outside)
        group_squares(outside, gradient, starts)
        for g in range(len(limits)):
            inside[g] += was_outside[g] - outside[g]

    multiply(A, Vt, U)


@allocating
def _project_out(gradient: Array, U: Array) -> Array:
    """Take from `gradient` its part in the span of U's rows. Returns U·gradient as it was."""
    q, k = gradient.shape
    coordinates = np.empty((len(U), k))
    multiply(coordinates, U, gradient)
    minus_Ut = np.empty((q, len(U)))
    transpose(minus_Ut, U)
    scale(minus_Ut, -1.0)
    add_product(gradient, minus_Ut, coordinates)
    return coordinates


@inlined
def _aim_at_worst(
    row: Array,
    gradient: Array,
    inside: Array,
    outside: Array,
    limits: Array,
    starts: Array,
    negligible: float,
    is_last: bool,
) -> bool:
    """Point a free row of U at the group that would then be furthest above its limit.

    Returns False, and leaves the row zero, if no group would be above its limit.
    """
    q, k = gradient.shape
    left = np.empty(q)
    right = np.empty(k)
    worst = 0.0
    for g in range(len(limits)):
        # An active group has a limit of 0, and its penalty balances its gradient inside the span.
        is_zero_group = limits[g] > 0.0
        unbalanced = inside[g] if is_zero_group else 0.0
        violation = math.sqrt(unbalanced + outside[g]) - limits[g]
        if outside[g] > negligible and violation > worst:
            leading_square = _leading_vectors(left, right, gradient, starts[g], starts[g + 1])
            if is_last:  # one row can take only one of the group's directions
                violation = math.sqrt(unbalanced + leading_square) - limits[g]
            if violation > worst:
                worst = violation
                copy_vector(row, left)
    return worst > 0.0


@inlined
def _leading_vectors(left: Array, right: Array, X: Array, first: int, last: int) -> float:
    """The power method on X[:, first:last]. Returns the square of its largest singular value.

    `left` gets the left singular vector, of length 1. right[first:last] is scratch.
    """
    for j in range(first, last):
        right[j] = 1.0 / (1 + j - first)  # unequal, so that symmetry cannot hide the leading vector
    n_iterations = _POWER_ITERATIONS if last - first > 1 else 1
    right_square = 0.0
    for _ in range(n_iterations):
        left_square = 0.0
        for i in range(len(X)):
            left[i] = 0.0
            for j in range(first, last):
                left[i] += X[i, j] * right[j]
            left_square += left[i] * left[i]
        length = math.sqrt(left_square) + _TINY
        for i in range(len(X)):
            left[i] /= length

        right_square = 0.0
        for j in range(first, last):
            right[j] = 0.0
            for i in range(len(X)):
                right[j] += X[i, j] * left[i]
            right_square += right[j] * right[j]
    return right_square
