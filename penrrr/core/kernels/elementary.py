"""Functions for the families' formulas: numpy's on arrays, and polynomials inside a kernel.

`math.exp` and `math.log1p` would keep the loop over cells from being vectorized. With them, the
kernels took 2.2 times as long on a binomial fit of 1,500 rows, and 1.4 times on a Poisson or a
multinomial one. The polynomials are exact to rounding.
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

# Reordering would undo the care that these two take over rounding.
_IN_ORDER: Any = {"forceinline": True, "fastmath": {"contract"}, "error_model": "numpy"}

_LARGEST_EXPONENT = 700.0  # exp overflows a little beyond it

# log 2 in two parts. The first ends in zero bits, so that its product with a whole number is exact.
_LOG2_HIGH = 0.693147180369123816490
_LOG2_LOW = 1.90821492927058770002e-10
_INVERSE_LOG2 = 1.4426950408889634

# Taylor coefficients, the highest power first: of exp(x) in x, and of 2·atanh(x) / x in x².
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))

# The float 2^k has the bits (k + _BIAS) << _FRACTION_BITS.
_FRACTION_BITS = 52
_BIAS = 1023.0
# For a small whole number j, the float _WHOLE + j has the bits _WHOLE_BITS | j. That converts
# between floats and integers, which many processors cannot otherwise do on a vector.
_WHOLE = 2.0**_FRACTION_BITS
_WHOLE_BITS = np.float64(_WHOLE).view(np.uint64)


def exp(x: Any) -> Any:
    """exp(x), held within the range of a float."""
    return np.exp(np.clip(x, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))


def log1p(x: Any) -> Any:
    """log(1 + x) for x > −1."""
    return np.log1p(x)


def erfc(x: Any) -> Any:
    """The complementary error function."""
    return special.erfc(x)


@overload(exp, jit_options=_IN_ORDER)
def _exp_in_kernel(x: Any) -> Callable[[Any], float]:
    """exp(x) = 2^k·exp(rest), where x = k·log 2 + rest and k is the nearest whole number."""

    def compiled(x: Any) -> float:
        if x < -_LARGEST_EXPONENT:
            x = -_LARGEST_EXPONENT
        elif x > _LARGEST_EXPONENT:
            x = _LARGEST_EXPONENT
        k = np.rint(x * _INVERSE_LOG2)
        rest = x - k * _LOG2_HIGH - k * _LOG2_LOW
        series = 0.0
        for coefficient in _EXP_SERIES:
            series = series * rest + coefficient
        biased_k = np.float64(k + (_WHOLE + _BIAS)).view(np.int64)  # in the lowest bits
        two_to_k = np.int64(biased_k << _FRACTION_BITS).view(np.float64)
        return series * two_to_k

    return compiled


@overload(log1p, jit_options=_IN_ORDER)
def _log1p_in_kernel(x: Any) -> Callable[[Any], float]:
    """log(1 + x) = k·log 2 + 2·atanh(ratio), where 2^k is the power of two nearest to 1 + x.

    Here ratio = (1 + x − 2^k) / (1 + x + 2^k), which is below 0.18 in size.
    """

    def compiled(x: Any) -> float:
        shift = np.uint64(_FRACTION_BITS)
        biased_k = np.float64((1.0 + x) * math.sqrt(2.0)).view(np.uint64) >> shift
        two_to_k = np.uint64(biased_k << shift).view(np.float64)
        k = np.uint64(biased_k | _WHOLE_BITS).view(np.float64) - (_WHOLE + _BIAS)
        ratio = (x + (1.0 - two_to_k)) / (x + (1.0 + two_to_k))
        series = 0.0
        for coefficient in _ATANH_SERIES:
            series = series * (ratio * ratio) + coefficient
        return k * math.log(2.0) + ratio * series

    return compiled


@overload(erfc)
def _erfc_in_kernel(x: Any) -> Callable[[Any], float]:
    def compiled(x: Any) -> float:
        return math.erfc(x)

    return compiled
