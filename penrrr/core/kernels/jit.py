"""How kernels are declared, and compiled once per install.

Three habits in the kernels are there for numba's sake:

- They are plain loops, because array expressions compile several times more slowly.
- A counter or a constant that is passed on is written `np.int64(0)` or `np.bool_(True)`. A literal
  has a type of its own, for which the function that receives it would be compiled a second time.
- An index in a hot loop is made `uintp`, which spares numba's test for a negative index.
"""

import sys
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numba import config, njit, types
from numba.core import event
from numpy.typing import NDArray

from penrrr.core.kernels.cache import enable_cache

Array = NDArray[Any]

# numba's types for contiguous arrays, from which the signatures of entries are made.
VECTOR = types.float64[::1]
MATRIX = types.float64[:, ::1]
STACK = types.float64[:, :, ::1]
INDICES = types.int64[::1]
FLAG = types.uint8[::1]

#: Whether NUMBA_DISABLE_JIT is set, under which the kernels run as Python, for a debugger.
IS_INTERPRETED: bool = config.DISABLE_JIT  # type: ignore[attr-defined]

# Uncompiled, NumPy 1 makes a float of an unsigned integer plus a signed one.
uintp: Any = int if IS_INTERPRETED else np.uintp

# Reordering lets sums vectorize; NaN and inf keep their meaning.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}
_NOT_FOR_PYTHON: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **OPTIONS}

#: Declares a function that only kernels call, and that makes no array. numba's private `_nrt=False`
#: stops it counting references to every array in a workspace at every call. Without that, the
#: kernels took 13% to 29% longer on small fits.
inner = njit(_nrt=False, **_NOT_FOR_PYTHON)  # type: ignore[call-overload]

#: Declares a function that only kernels call, and that makes arrays. It must say `_nrt=True`, or it
#: would inherit the setting of its first caller. An `inner` one may call it if it returns no array.
allocating = njit(_nrt=True, **_NOT_FOR_PYTHON)  # type: ignore[call-overload]

#: Declares a named part of another kernel. numba copies it into its caller, so it may make arrays
#: only if the caller may. A real call would slow the compile, because numba compiles a function
#: again as part of every function above it.
inlined = njit(inline="always", **_NOT_FOR_PYTHON)

#: Declares an `inner` function that LLVM copies into its callers, once it is compiled. A call
#: passes nine words for each array, which for a whole workspace can cost more than a small step.
merged = njit(_nrt=False, forceinline=True, **_NOT_FOR_PYTHON)  # type: ignore[call-overload]

#: Declares an `inner` function whose arithmetic LLVM must take as it is written.
exact = njit(_nrt=False, **(_NOT_FOR_PYTHON | {"fastmath": False}))  # type: ignore[call-overload]

#: Held while a kernel is compiled or loaded, so that only one thread does it.
compile_lock = threading.RLock()


class _CompileNotice(event.Listener):
    """Tells the user of the first compile. numba reports one only when its cache has missed."""

    shown = False

    def on_start(self, _: Any) -> None:
        if not self.shown:
            print("penrrr: compiling the solver, once per install", file=sys.stderr)
        self.shown = True

    def on_end(self, _: Any) -> None:
        pass


_notice = _CompileNotice()


class Entry:
    """A kernel that Python calls. It is compiled for one signature, when it is first needed.

    Another kernel calls its `kernel`, which is numba's dispatcher.
    """

    def __init__(self, signature: tuple[Any, ...], function: Callable[..., Any]) -> None:
        self.signature = signature
        self.kernel = njit(function, nogil=True, no_cfunc_wrapper=True, **OPTIONS)  # type: ignore[call-overload]
        enable_cache(self.kernel, function)

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        with compile_lock, event.install_listener("numba:compile", _notice):
            if not IS_INTERPRETED and not self.kernel.signatures:
                self.kernel.compile(self.signature)
                self.kernel.disable_compile()
        return self.kernel

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)


def entry(*signature: Any) -> Callable[[Callable[..., Any]], Entry]:
    """Declare an `Entry` with these argument types."""
    return partial(Entry, signature)
