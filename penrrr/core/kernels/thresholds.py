"""Every penalty's value, derivative and threshold rule.

A penalty's *shape* is (start, end, power). With power 1 its derivative is λ up to start·λ and falls
in a straight line to zero at end·λ: that is the lasso, SCAD, MCP and HARD. With any other power
it is the bridge, λ·t^power.
"""

from numba import types

from penrrr.core.kernels.jit import MATRIX, Array, entry, inner

Shape = tuple[float, float, float]
SHAPE = types.UniTuple(types.float64, 3)
VALUE, DERIVATIVE, ENTRY, THRESHOLD = range(4)


@inner
def value(t: float, lam: float, shape: Shape) -> float:
    """P(t; λ) for t ≥ 0."""
    start, end, power = shape
    if power != 1.0:
        return lam * t**power
    if t <= start * lam:
        return lam * t
    if t >= end * lam:
        return 0.5 * (start + end) * lam * lam
    return lam * t - 0.5 * (t - start * lam) * (t - start * lam) / (end - start)


@inner
def derivative(t: float, lam: float, shape: Shape) -> float:
    """P′(t; λ) for t > 0."""
    start, end, power = shape
    if power != 1.0:
        return lam * power * t ** (power - 1.0)
    if t <= start * lam:
        return lam
    return (end * lam - t) / (end - start) if t < end * lam else 0.0


@inner
def entry_threshold(lam: float, v: float, shape: Shape) -> float:
    """The gradient norm that a zero group must exceed to enter, at curvature v."""
    power = shape[2]
    if power == 1.0:
        return lam
    if power > 1.0:
        return 0.0
    jump = (2.0 * lam * (1.0 - power) / v) ** (1.0 / (2.0 - power))
    return v * jump * (2.0 - power) / (2.0 - 2.0 * power)


@inner
def threshold(z: float, v: float, lam: float, shape: Shape) -> float:
    """The t ≥ 0 that minimizes v·t²/2 − z·t + P(t; λ) globally."""
    start, end, power = shape
    if power != 1.0:
        if z <= entry_threshold(lam, v, shape):
            return 0.0
        # Newton in log t, where the stationarity equation is convex, falls to the largest root.
        t = z / v
        for _ in range(200):
            slope = derivative(t, lam, shape)
            step = (v * t + slope - z) / (v * t + (power - 1.0) * slope)
            t *= 2.718281828459045**-step
            if step < 1e-13 or t < 1e-150:
                break
        return t

    low, high = start * lam, end * lam
    soft = (z - lam) / v if z > lam else 0.0
    convexity = v * (end - start) - 1.0
    if convexity > 1e-9:
        if soft <= low:
            return soft
        return z / v if z >= v * high else (z * (end - start) - high) / convexity
    # The bend is concave, so the minimum lies on the straight or on the flat piece.
    near = soft if soft < low else low
    far = z / v if z > v * high else high
    cost_near = near * (0.5 * v * near - z) + value(near, lam, shape)
    cost_far = far * (0.5 * v * far - z) + value(far, lam, shape)
    return near if cost_near <= cost_far else far


@entry(types.int64, MATRIX, SHAPE)
def evaluate(which: int, arguments: Array, shape: Shape) -> None:
    """Apply one formula to the rows (t, λ, v) of `arguments`, in place of t."""
    for i in range(arguments.shape[1]):
        t, lam, v = arguments[0, i], arguments[1, i], arguments[2, i]
        if which == VALUE:
            arguments[0, i] = value(t, lam, shape)
        elif which == DERIVATIVE:
            arguments[0, i] = derivative(t, lam, shape)
        elif which == ENTRY:
            arguments[0, i] = entry_threshold(lam, v, shape)
        else:
            arguments[0, i] = threshold(t, v, lam, shape)
