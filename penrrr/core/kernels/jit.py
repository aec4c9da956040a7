"""How kernels are declared, and compiled once per install."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit
from numba.core import event
from numpy.typing import NDArray

Array = NDArray[Any]

# Reordering lets sums vectorize; NaN and inf keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_ENTRIES: list[tuple[Any, Any]] = []

#: Declares a function that only other kernels call.
inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)  # type: ignore[call-overload]


def entry(*types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Declare a kernel that Python calls, for one signature, so that it compiles only once."""

    def declare(function: Callable[..., Any]) -> Any:
        kernel = njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)  # type: ignore[call-overload]
        _ENTRIES.append((kernel, types))
        return kernel

    return declare


class _Notice(event.Listener):
    """numba announces a compile only when its cache has missed."""

    shown = False

    def on_start(self, _: Any) -> None:
        if not self.shown:
            print("penrrr: compiling the solver, once per install (about 10 s)", file=sys.stderr)
        self.shown = True

    def on_end(self, _: Any) -> None:
        pass


@cache
def load() -> None:
    """Load every kernel from numba's cache, or compile it with a notice."""
    with event.install_listener("numba:compile", _Notice()):
        for kernel, types in _ENTRIES:
            if not kernel.signatures:
                kernel.compile(types)
                kernel.disable_compile()
