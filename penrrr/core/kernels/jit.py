"""How kernels are declared, and compiled once per install.

Kernels are plain loops, because numba compiles array expressions several times more slowly. A
counter starts as `np.int64(0)`, and a flag is passed as a comparison, because a literal would
compile the function that receives it a second time. A `uintp` index spares the test for a
negative one. A loop over `range(n if flag else 0)` is one that runs only under that flag.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import event
from numba.core.ccallback import CFunc
from numba.extending import get_cython_function_address, intrinsic, overload
from numpy.typing import NDArray

from penrrr.core.kernels.cache import enable_cache

Array = NDArray[Any]
VECTOR, MATRIX, STACK = types.float64[::1], types.float64[:, ::1], types.float64[:, :, ::1]
INDICES, FLAG = types.int64[::1], types.uint8[::1]
# Uncompiled, NumPy 1 makes a float of an unsigned integer plus a signed one.
uintp: Any = int if config.DISABLE_JIT else np.uintp  # type: ignore[attr-defined]

# Reordering lets sums vectorize; NaN and inf keep their meaning.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}

#: Declares a function that only other kernels call, and that makes arrays.
allocating = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)  # type: ignore[call-overload]
#: The same for one that makes none, and so need not count references.
inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **OPTIONS)  # type: ignore[call-overload]


class _Notice(event.Listener):
    """numba announces a compile only when its cache has missed."""

    shown = False

    def on_start(self, _: Any) -> None:
        if not self.shown:
            print("penrrr: compiling the solver, once per install", file=sys.stderr)
        self.shown = True

    def on_end(self, _: Any) -> None:
        pass


_notice, _lock = _Notice(), threading.RLock()


class Entry:
    """A kernel that Python calls. It is compiled for one signature, when it is first needed."""

    def __init__(self, signature: tuple[Any, ...], function: Callable[..., Any]) -> None:
        self.signature = signature
        self.kernel = njit(function, nogil=True, no_cfunc_wrapper=True, **OPTIONS)  # type: ignore[call-overload]
        enable_cache(self.kernel, function)

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        with _lock, event.install_listener("numba:compile", _notice):
            if not config.DISABLE_JIT and not self.kernel.signatures:  # type: ignore[attr-defined]
                self.kernel.compile(self.signature)
                self.kernel.disable_compile()
        return self.kernel

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)


def entry(*signature: Any) -> Callable[[Callable[..., Any]], Entry]:
    """Declare an `Entry` with these argument types."""
    return partial(Entry, signature)


def fortran(library: str, name: str, arguments: int) -> Callable[..., None]:
    """A routine of SciPy's BLAS or LAPACK, which takes addresses.

    It is linked by name, because a function pointer would defeat numba's cache. Pass it integers
    and letters as int64: SciPy may be built for 32 or 64 bits, and the low bytes serve both.
    """
    if sys.byteorder != "little":
        raise ImportError("penrrr's calls to BLAS need a little-endian processor.")
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    if config.DISABLE_JIT:  # type: ignore[attr-defined]
        return ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * arguments)(address)
    binding.add_symbol(f"penrrr_{name}", address)
    return types.ExternalFunction(f"penrrr_{name}", types.void(*[types.uintp] * arguments))


# The solver calls each family's formulas by address. So it is compiled once for all families and
# mixtures of them, and a family is compiled only if it is used. Such a callback takes a task, a
# count, a number and five arrays, and returns a number.
_SCALARS = ctypes.c_int64, ctypes.c_int64, ctypes.c_double
_callbacks: list[Any] = []  # an address is valid only while its function lives


def callback(function: Callable[..., float]) -> int:
    """Compile a callback, and return its address."""
    if config.DISABLE_JIT:  # type: ignore[attr-defined]
        pointers = [ctypes.POINTER(ctypes.c_double)] * 5
        compiled: Any = ctypes.CFUNCTYPE(ctypes.c_double, *_SCALARS, *pointers)(function)
        address = ctypes.cast(compiled, ctypes.c_void_p).value
    else:
        arrays = [types.CPointer(types.float64)] * 5
        arguments = types.int64, types.int64, types.float64, *arrays
        # `numba.cfunc` would compile at once, before it could be given the cache.
        compiled = CFunc(function, (arguments, types.float64), locals={}, options=OPTIONS)
        enable_cache(compiled, function)
        with _lock:
            compiled.compile()
        address = compiled.address
    _callbacks.append(compiled)
    return int(address or 0)


def call(address: int, arguments: tuple[Any, ...]) -> float:
    """Call a callback, with the arrays given by their addresses."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, *_SCALARS, *[ctypes.c_size_t] * 5)
    return prototype(int(address))(*arguments)


@intrinsic
def _call(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(ir.DoubleType(), [each.type for each in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.float64(address, arguments), generate


overload(call)(lambda address, arguments: lambda address, arguments: _call(address, arguments))  # type: ignore[call-arg]
