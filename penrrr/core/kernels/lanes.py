"""Eight float64 as one value, which LLVM maps to whatever vector registers the processor has.

numba vectorizes only long loops, and the genotypes' product adds short rows of a table. With
these it is 3 to 4 times as fast as BLAS is on genotypes that are float64 already.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from penrrr.core.kernels.jit import IS_INTERPRETED, Array, inlined

LANES = 8
_BYTES = 8  # of a float64
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _load_in_numpy(M: Array, row: Any) -> Any:
    """M[row], for a contiguous M of any × `LANES`. The result has + and *."""
    return M[row].copy()


def _store_in_numpy(M: Array, row: Any, value: Any) -> None:
    """M[row] ← value."""
    M[row] = value


@inlined
def aligned_zeros(n_rows: int, least_width: int) -> Array:
    """A matrix of whole lanes, each of which lies in one line of the processor's cache."""
    width = (max(least_width - 1, 0) // LANES + 1) * LANES
    room = np.zeros(n_rows * width + LANES)
    first = LANES - np.int64(room.ctypes.data) // _BYTES % LANES
    return room[first : first + n_rows * width].reshape((n_rows, width))


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def _load(_: Any, M: Any, row: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments), align=_BYTES)

    return _LANES(M, types.intp), code


@intrinsic
def _store(_: Any, M: Any, row: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _row_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=_BYTES)

    return types.void(M, types.intp, _LANES), code


def _count_ones_in_python(word: Any) -> Any:
    """The number of bits that are set in an int64. A loop over this can be vectorized."""
    return (int(word) % 2**64).bit_count()


@intrinsic
def _count_ones(_: Any, word: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), code


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """Give lanes this operator."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return _LANES(_LANES, _LANES), code

    def compiled(a: Any, b: Any) -> Any:
        return apply(a, b)  # type: ignore[call-arg]

    @overload(operation, inline="always")
    def choose(a: Any, b: Any) -> Any:
        return compiled if a == _LANES and b == _LANES else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")

load: Any = _load_in_numpy if IS_INTERPRETED else _load
store: Any = _store_in_numpy if IS_INTERPRETED else _store
count_ones: Any = _count_ones_in_python if IS_INTERPRETED else _count_ones
