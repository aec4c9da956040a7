"""Where an X lies that is not float64 in memory, and how it is read a block at a time.

A new container is one subclass of `Store`, listed in `STORES`. The core sees every store through
`matrix.ScannedMatrix`.
"""

from typing import Any

from penrrr.core.stores.arrays import ArrayStore
from penrrr.core.stores.base import Store
from penrrr.core.stores.dask import DaskStore
from penrrr.core.stores.memory import MemoryStore
from penrrr.core.stores.plink import PlinkStore

#: The first of these that accepts a container holds it.
STORES: tuple[type[Store], ...] = (PlinkStore, DaskStore, ArrayStore, MemoryStore)


def store_type(container: Any) -> type[Store] | None:
    """The kind of store that holds this container, if any does."""
    return next((kind for kind in STORES if kind.accepts(container)), None)


__all__ = ["STORES", "MemoryStore", "Store", "store_type"]
