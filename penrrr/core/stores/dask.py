"""X as a Dask array, whose chunks are read and multiplied on the active scheduler."""

from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import Any, TypeVar

import numpy as np

from penrrr.core.stores.arrays import ArrayStore, with_checksum
from penrrr.core.stores.base import Arguments, Tile, is_instance
from penrrr.core.stores.blocks import slices
from penrrr.errors import InputError

T = TypeVar("T")

_TILES_AT_A_TIME = 64  # whose answers come to the client together; Ctrl-C stops a pass after any


class DaskStore(ArrayStore):
    """Its tiles are its chunks. Only their products, and a working set's columns, are collected."""

    def __init__(self, container: Any) -> None:
        if np.isnan(container.shape).any():
            raise InputError("X's chunks are of unknown size. Call X.compute_chunk_sizes() first.")
        super().__init__(container)

    @staticmethod
    def accepts(container: Any) -> bool:
        return is_instance(container, "dask.array", "Array")

    def _tiles(self) -> list[Tile]:
        rows, columns = (_spans(sizes) for sizes in self.container.chunks)
        return [Tile(*each) for each in product(rows, columns)]

    def _each_array(
        self, function: Callable[..., T], arguments: Arguments
    ) -> Iterator[tuple[Tile, tuple[int, T]]]:
        import dask  # which is optional

        def sent_once(argument: Any) -> Any:
            """All the chunks of some rows take the same part of R."""
            return dask.delayed(argument, pure=True) if np.ndim(argument) == 2 else argument

        chunks = self.container.to_delayed().ravel()
        filled = [each for each in zip(self._tiles(), chunks) if _has_entries(each[0])]
        for some in slices(len(filled), _TILES_AT_A_TIME):
            tasks = [
                dask.delayed(_on_chunk)(chunk, function, *map(sent_once, arguments(tile)))
                for tile, chunk in filled[some]
            ]
            yield from zip([tile for tile, _ in filled[some]], dask.compute(*tasks))


def _spans(sizes: tuple[int, ...]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]


def _has_entries(tile: Tile) -> bool:
    return all(span.start < span.stop for span in tile)


def _on_chunk(chunk: Any, function: Callable[..., T], *arguments: Any) -> tuple[int, T]:
    # In one order, so that the checksum does not depend on how a worker came to hold the chunk.
    return with_checksum(np.ascontiguousarray(chunk), function, *arguments)
