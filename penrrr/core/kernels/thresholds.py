"""Every penalty's value, derivative and threshold rule, as functions of one group's norm t.

A penalty's *shape* is (start, end, power). With power 1 its derivative is λ up to t = start·λ,
falls in a straight line to zero at end·λ, and stays zero: that is the lasso, SCAD, MCP and HARD.
These pieces of the penalty are called straight, bent and flat. With any other power it is the
bridge, λ·t^power.

A penalty of another form needs a fourth entry in the shape, and a branch in each formula here.
Elsewhere, look for what unpacks a shape or reads `Penalty.power`. The solvers also rescale a shape,
by two laws that a new form must obey too:

- P(t; λ) / d is the penalty at λ / d with its bends times d. See `reweighting._divided` and
  `Penalty.shape`.
- P(u·t; λ) / u² is the penalty at λ·u^(power − 2). See `SquaresSolver.minimize`.
"""

import math

from numba import types

from penrrr.core.kernels.jit import MATRIX, Array, entry, exact, inlined, inner

Shape = tuple[float, float, float]
SHAPE = types.UniTuple(types.float64, 3)

# The formulas that `evaluate` can apply.
VALUE = 0
DERIVATIVE = 1
ENTRY = 2
THRESHOLD = 3

_MOST_NEWTON_STEPS = 200
_LAST_NEWTON_STEP = 1e-13  # in log t; a shorter step is rounding error
_SMALLEST_NORM = 1e-150  # the square of a smaller one would soon underflow
_LEAST_CONVEXITY = 1e-9  # a bent piece with less is too nearly straight to divide by


@exact
def reciprocal(x: float) -> float:
    """1 / x. Unlike a division by x, it can begin before the numerator is known."""
    return 1.0 / x


@inner
def is_bridge(shape: Shape) -> bool:
    _, _, power = shape
    return power != 1.0


@inlined
def piecewise_value(t: float, lam: float, shape: Shape) -> float:
    """`value` for any shape but the bridge's. A loop over this is vectorized."""
    start, end, _ = shape
    before_flat = t if t < end * lam else end * lam
    into_bend = before_flat - start * lam if before_flat > start * lam else 0.0
    return lam * before_flat - 0.5 * into_bend * into_bend * _steepness(shape)


@inlined
def piecewise_derivative(t: float, lam: float, shape: Shape) -> float:
    """`derivative` for any shape but the bridge's. A loop over this is vectorized."""
    start, end, _ = shape
    on_bend = (end * lam - t) * _steepness(shape) if t < end * lam else 0.0
    return lam if t <= start * lam else on_bend


@inlined
def _steepness(shape: Shape) -> float:
    """How fast P′ falls on the bent piece."""
    start, end, _ = shape
    return 1.0 / (end - start) if end > start else 0.0


@inner
def value(t: float, lam: float, shape: Shape) -> float:
    """P(t; λ) for t ≥ 0."""
    _, _, power = shape
    return lam * t**power if is_bridge(shape) else piecewise_value(t, lam, shape)


@inner
def derivative(t: float, lam: float, shape: Shape) -> float:
    """P′(t; λ) for t > 0."""
    _, _, power = shape
    if is_bridge(shape):
        return lam * power * t ** (power - 1.0)
    return piecewise_derivative(t, lam, shape)


@inner
def entry_threshold(lam: float, v: float, shape: Shape) -> float:
    """The gradient norm that a zero group must exceed to enter, at curvature v."""
    _, _, power = shape
    if not is_bridge(shape):
        return lam
    if power > 1.0:
        return 0.0
    # Under a concave bridge, a group jumps from zero straight to this norm.
    least_norm = (2.0 * lam * (1.0 - power) / v) ** (1.0 / (2.0 - power))
    return v * least_norm * (2.0 - power) / (2.0 - 2.0 * power)


@inlined
def _bridge_threshold(z: float, v: float, lam: float, shape: Shape) -> float:
    """`threshold` for the bridge: zero, or else the largest solution of v·t + P′(t) = z."""
    _, _, power = shape
    if z <= entry_threshold(lam, v, shape):
        return 0.0
    # The equation is convex in log t, so there Newton's method falls to that solution from above.
    t = z / v
    for _ in range(_MOST_NEWTON_STEPS):
        slope = derivative(t, lam, shape)
        step = (v * t + slope - z) / (v * t + (power - 1.0) * slope)
        t *= math.exp(-step)
        if step < _LAST_NEWTON_STEP or t < _SMALLEST_NORM:
            break
    return t


@inner
def threshold(z: float, v: float, lam: float, shape: Shape) -> float:
    """The t ≥ 0 that minimizes v·t²/2 − z·t + P(t; λ) globally."""
    if is_bridge(shape):
        return _bridge_threshold(z, v, lam, shape)
    return piecewise_threshold(z, v, lam, shape)


@inlined
def piecewise_threshold(z: float, v: float, lam: float, shape: Shape) -> float:
    """`threshold` for any shape but the bridge's."""
    start, end, _ = shape
    bend_start = start * lam
    bend_end = end * lam
    soft_threshold = (z - lam) * reciprocal(v) if z > lam else 0.0
    convexity = v * (end - start) - 1.0  # has the sign of the second derivative on the bent piece
    if convexity > _LEAST_CONVEXITY:
        if soft_threshold <= bend_start:
            return soft_threshold
        if z >= v * bend_end:
            return z * reciprocal(v)
        return (z * (end - start) - bend_end) * reciprocal(convexity)

    # The bent piece is concave, so the minimum lies on the straight or on the flat piece.
    on_straight = soft_threshold if soft_threshold < bend_start else bend_start
    on_flat = z / v if z > v * bend_end else bend_end
    straight_minimum = on_straight * (0.5 * v * on_straight - z) + value(on_straight, lam, shape)
    flat_minimum = on_flat * (0.5 * v * on_flat - z) + value(on_flat, lam, shape)
    return on_straight if straight_minimum <= flat_minimum else on_flat


@entry(types.int64, MATRIX, SHAPE)
def evaluate(which: int, arguments: Array, shape: Shape) -> None:
    """Apply one formula to each column (t, λ, v) of `arguments`, and put the result in place of t.

    `which` is VALUE, DERIVATIVE, ENTRY or THRESHOLD. For the last, t stands for z.
    """
    for i in range(arguments.shape[1]):
        t = arguments[0, i]
        lam = arguments[1, i]
        v = arguments[2, i]
        if which == VALUE:
            arguments[0, i] = value(t, lam, shape)
        elif which == DERIVATIVE:
            arguments[0, i] = derivative(t, lam, shape)
        elif which == ENTRY:
            arguments[0, i] = entry_threshold(lam, v, shape)
        else:
            arguments[0, i] = threshold(t, v, lam, shape)
