"""The two routines of SciPy's BLAS and LAPACK that the kernels call.

Fortran takes every argument by address, so integers and letters are first put in an array. They go
as int64: SciPy may be built for 32 or 64 bits, and the low bytes serve both.

Fortran reads a matrix by columns, and so sees ours transposed: its lower triangle is our upper.
"""

import ctypes
import sys
from collections.abc import Callable

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from penrrr.core.kernels.jit import IS_INTERPRETED, Array, allocating

_LOWER = ord("L")
_NOT_TRANSPOSED = ord("N")
_TRANSPOSED = ord("T")


def _routine(library: str, name: str, n_arguments: int) -> Callable[..., None]:
    """A routine that kernels can call. It is linked by name, as a pointer could not be cached."""
    if sys.byteorder != "little":
        raise ImportError("penrrr's calls to BLAS need a little-endian processor.")
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    if IS_INTERPRETED:
        return ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * n_arguments)(address)
    symbol = f"penrrr_{name}"
    binding.add_symbol(symbol, address)
    return types.ExternalFunction(symbol, types.void(*[types.uintp] * n_arguments))


_potrf = _routine("lapack", "dpotrf", 5)
_syrk = _routine("blas", "dsyrk", 10)


@allocating
def large_cholesky(K: Array) -> bool:
    """Replace K's upper triangle by its Cholesky factor. False if K is not positive definite."""
    integers = np.empty(3, np.int64)
    integers[0] = _LOWER
    integers[1] = len(K)
    integers[2] = 0
    triangle = integers[0:].ctypes.data
    size = integers[1:].ctypes.data
    status = integers[2:].ctypes.data
    _potrf(triangle, size, K.ctypes.data, size, status)
    return integers[2] == 0


@allocating
def add_gram(K: Array, X: Array, of_rows: bool) -> float:
    """Add to K's upper triangle X·Xᵀ if `of_rows`, or else Xᵀ·X. The result means nothing."""
    integers = np.empty(5, np.int64)
    integers[0] = _LOWER
    integers[1] = _TRANSPOSED if of_rows else _NOT_TRANSPOSED
    integers[2] = len(K)
    integers[3] = X.shape[1] if of_rows else X.shape[0]
    integers[4] = X.shape[1]
    triangle = integers[0:].ctypes.data
    form = integers[1:].ctypes.data
    size = integers[2:].ctypes.data
    n_terms = integers[3:].ctypes.data
    row_length = integers[4:].ctypes.data
    multiplier = np.empty(1)  # of the product, and of K
    multiplier[0] = 1.0
    one = multiplier.ctypes.data
    _syrk(triangle, form, size, n_terms, one, X.ctypes.data, row_length, one, K.ctypes.data, size)
    # numba frees an array after its last use, so both must be used after the call.
    return integers[0] * multiplier[0]
