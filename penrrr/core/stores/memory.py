"""X as an array in memory, of any numeric dtype but float64."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.stores.base import Arguments, Store, Tile, one_pass
from penrrr.core.stores.blocks import ALL, Index, MatrixBlock, PlainBlock, slices
from penrrr.core.stores.genotypes import TILE_COLUMNS, GenotypeBlock, pack

T = TypeVar("T")


class MemoryStore(Store):
    """It holds a block, or an array: packed if it is of genotypes, and otherwise not copied."""

    in_memory = True

    def __init__(self, container: Array | MatrixBlock) -> None:
        if not isinstance(container, MatrixBlock):
            container = pack(container) or PlainBlock(container)
        self._block = container
        self.shape = container.shape
        self.dtype = container.dtype

    @staticmethod
    def accepts(container: Any) -> bool:
        return isinstance(container, np.ndarray) and container.dtype != np.float64

    @property
    def container(self) -> Array:
        return self._block.as_array()

    @property
    def holds_genotypes(self) -> bool:
        return isinstance(self._block, GenotypeBlock)

    def each_tile(
        self, function: Callable[..., T], arguments: Arguments
    ) -> Iterator[tuple[Tile, T]]:
        tiles = [Tile(ALL, columns) for columns in slices(self.shape[1], TILE_COLUMNS)]
        return one_pass(
            tiles, lambda tile: function(self._block.view(tile.columns), *arguments(tile))
        )

    def take(self, rows: Index, columns: Index) -> MatrixBlock:
        return self._block.take(rows, columns)

    def dense(self, rows: Index, columns: Index, fill: Array | None = None) -> Array:
        return self._block.dense(rows, columns, fill)

    def check_unchanged(self) -> None:
        """A fit has its own copy, which nothing changes."""
