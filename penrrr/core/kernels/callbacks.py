"""Functions that a kernel calls by their address.

The solver reaches each family's formulas in this way. So it is compiled once for all families and
mixtures of them, and a family is compiled only if it is used.

A family's callback takes (task, n, theta, y, weights, eta, slopes, W) and returns a number. The
last five are pointers to n floats. `cells` says what the tasks are.

What cannot be compiled is called in the same way, through `python_callback`.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, overload

from penrrr.core.kernels.cache import enable_cache
from penrrr.core.kernels.jit import IS_INTERPRETED, OPTIONS, compile_lock

_POINTERS = 5
_C_SCALARS = (ctypes.c_int64, ctypes.c_int64, ctypes.c_double)
_NUMBA_SCALARS = (types.int64, types.int64, types.float64)

_kept_alive: list[Any] = []  # an address is valid only while its function lives


def callback(function: Callable[..., float]) -> int:
    """Compile a callback, and return its address."""
    if IS_INTERPRETED:
        c_pointers = [ctypes.POINTER(ctypes.c_double)] * _POINTERS
        wrapped = ctypes.CFUNCTYPE(ctypes.c_double, *_C_SCALARS, *c_pointers)(function)
        _kept_alive.append(wrapped)
        return ctypes.c_size_t.from_buffer(wrapped).value

    pointers = [types.CPointer(types.float64)] * _POINTERS
    arguments = (*_NUMBA_SCALARS, *pointers)
    # `numba.cfunc` would compile at once, before it could be given the cache.
    compiled = CFunc(function, (arguments, types.float64), locals={}, options=OPTIONS)
    enable_cache(compiled, function)
    with compile_lock:
        compiled.compile()
    _kept_alive.append(compiled)
    assert compiled.address is not None
    return compiled.address


@contextmanager
def python_callback(function: Callable[[], None]) -> Iterator[int]:
    """An address at which kernels can call this function, with no arguments.

    An exception cannot pass through a kernel. So that call returns 1 and not 0, and the exception
    is raised at the end of the block.
    """
    errors: list[BaseException] = []

    @ctypes.CFUNCTYPE(ctypes.c_double)
    def wrapped() -> float:
        try:
            function()
        except BaseException as error:
            errors.append(error)
        return float(bool(errors))

    yield ctypes.c_size_t.from_buffer(wrapped).value
    if errors:
        raise errors[0]


def call(address: int, arguments: tuple[Any, ...]) -> float:
    """Call the callback at `address`. The arrays among the arguments are given by address too.

    This body runs in Python. In a kernel, `_call_address` takes its place.
    """
    c_types = [ctypes.c_double if isinstance(each, float) else ctypes.c_int64 for each in arguments]
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, *c_types)
    return prototype(int(address))(*arguments)


# numba's public way is a first-class function, which it still calls experimental. A tuple of them
# compiles the solver again for each number of responses. A typed list of them is not cached: it
# took 0.26 s to make in every process, which is six times a small cross-validated fit.
@intrinsic
def _call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Emit the LLVM for C's `((double (*)(...)) address)(arguments...)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address_value, packed = values
        unpacked = [builder.extract_value(packed, i) for i in range(len(arguments))]
        function_type = ir.FunctionType(ir.DoubleType(), [each.type for each in unpacked])
        function = builder.inttoptr(address_value, function_type.as_pointer())
        return builder.call(function, unpacked)

    return types.float64(address, arguments), generate


@overload(call)
def _call_in_kernel(address: Any, arguments: Any) -> Callable[[Any, Any], float]:
    def compiled(address: Any, arguments: Any) -> float:
        return _call_address(address, arguments)  # type: ignore[call-arg]

    return compiled
