"""numba's cache on disk, made safe against upgrades, damage and a full disk.

numba notices a change only in a kernel's own file, though the functions that it calls are compiled
into it, and it has no public way to say more. This is all that penrrr uses of its cache's classes.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, serialize

_CORE = Path(__file__).parents[1]
#: Every file with code or constants that are compiled.
SOURCES = sorted([*_CORE.glob("kernels/*.py"), *_CORE.glob("families/*.py")])
# Read at import, so that an upgrade under a running process cannot relabel its old code.
_SOURCE_HASH = hashlib.sha256(b"\0".join(path.read_bytes() for path in SOURCES)).digest()


def _checksum(code: bytes) -> bytes:
    return hashlib.sha256(_SOURCE_HASH + code).digest()


class _CheckedFormat(caching.CompileResultCacheImpl):
    """Machine code with a checksum of itself and of its sources.

    The checksum is not in numba's index, which is written first: if the disk then filled up, the
    new index would vouch for the old code.
    """

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(f"{fullname}.checked", abiflags)

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        code = serialize.dumps(super().reduce(compiled))
        return _checksum(code), code

    def rebuild(self, context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, code = stored
        if checksum != _checksum(code):
            return None
        return super().rebuild(context, pickle.loads(code))


class _Cache(caching.FunctionCache):
    """A cache whose failures cost only the time to compile."""

    _impl_class = _CheckedFormat

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()  # or saving would trip over the same index
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that could not be replaced
            super().save_overload(signature, compiled)


def enable_cache(kernel: Any, function: Callable[..., Any]) -> None:
    """What `cache=True` does, for a dispatcher or a C callback that is not yet compiled."""
    with suppress(RuntimeError):  # numba found no folder that it can write to
        kernel._cache = _Cache(function)  # noqa: SLF001
