"""Functions for the families' formulas: numpy's on arrays, and polynomials inside a kernel.

A call to the C library would keep the loop over cells from being vectorized, which makes it
several times slower. The polynomials are exact to rounding.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable
from scipy import special

from penrrr.core.kernels.jit import OPTIONS

#: Declares a formula that works on arrays in Python, and on numbers in a kernel.
formula = register_jitable(forceinline=True, **OPTIONS)

_IN_ORDER: Any = {"forceinline": True, "fastmath": {"contract"}, "error_model": "numpy"}
_LOG2_HIGH, _LOG2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_EXP = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH = tuple(2 / k for k in range(21, 0, -2))
_INTEGER = 2.0**52  # adding this puts a whole number in a float's lowest bits


def exp(x: Any) -> Any:
    """exp(x), held within the range of a float."""
    return np.exp(np.clip(x, -700.0, 700.0))


def log1p(x: Any) -> Any:
    """log(1 + x) for x > −1."""
    return np.log1p(x)


def erfc(x: Any) -> Any:
    return special.erfc(x)


@overload(exp, jit_options=_IN_ORDER)
def _exp(x: Any) -> Callable[[Any], float]:
    def compiled(x: Any) -> float:
        x = -700.0 if x < -700.0 else 700.0 if x > 700.0 else x
        twos = np.rint(x * 1.4426950408889634)
        rest, total = x - twos * _LOG2_HIGH - twos * _LOG2_LOW, 0.0
        for coefficient in _EXP:
            total = total * rest + coefficient
        bits = np.float64(twos + (_INTEGER + 1023.0)).view(np.int64) << 52
        return total * np.int64(bits).view(np.float64)

    return compiled


@overload(log1p, jit_options=_IN_ORDER)
def _log1p(x: Any) -> Callable[[Any], float]:
    def compiled(x: Any) -> float:
        field = np.float64((1.0 + x) * math.sqrt(2.0)).view(np.uint64) >> np.uint64(52)
        power = np.uint64(field << np.uint64(52)).view(np.float64)  # the nearest power of two
        twos = np.uint64(field | np.uint64(0x4330 << 48)).view(np.float64) - (_INTEGER + 1023.0)
        ratio, total = (x + (1.0 - power)) / (x + (1.0 + power)), 0.0
        for coefficient in _ATANH:
            total = total * (ratio * ratio) + coefficient
        return twos * math.log(2.0) + ratio * total

    return compiled


overload(erfc)(lambda x: lambda x: math.erfc(x))
