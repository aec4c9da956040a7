"""What holds X, and the passes over its tiles."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.stores.blocks import (
    ALL,
    Index,
    MatrixBlock,
    Products,
    Survey,
    add_to_survey,
    empty_survey,
)
from penrrr.core.threads import raise_if_stopped, spread

T = TypeVar("T")

_TYPICAL_ROWS = 7  # a typical value is the median of so many


class Tile(NamedTuple):
    rows: slice
    columns: slice


#: Gives the arguments that a function takes after a tile's block.
Arguments = Callable[[Tile], tuple[Any, ...]]


class Store(ABC):
    """n rows of p numbers or gaps."""

    shape: tuple[int, int]
    #: The dtype that the numbers came in.
    dtype: np.dtype
    in_memory = False

    def __init__(self, container: Any) -> None:
        self._container = container

    @staticmethod
    @abstractmethod
    def accepts(container: Any) -> bool:
        """Whether this kind of store holds such a container."""

    @property
    def container(self) -> Any:
        return self._container

    @property
    @abstractmethod
    def holds_genotypes(self) -> bool:
        """Whether all the numbers are 0, 1 or 2. All blocks are then `GenotypeBlock`s."""

    @abstractmethod
    def each_tile(
        self, function: Callable[..., T], arguments: Arguments
    ) -> Iterator[tuple[Tile, T]]:
        """One pass: each tile in turn, with what the function makes of its block."""

    @abstractmethod
    def take(self, rows: Index, columns: Index) -> MatrixBlock:
        """Any rows of any columns, in a block that nothing else shares."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raise InputError if X is no longer what it was when it was first read."""

    def dense(self, rows: Index, columns: Index, fill: Array | None = None) -> Array:
        """As a block's `dense`."""
        return self.take(rows, columns).dense(ALL, ALL, fill)

    def take_often(self, rows: Index, columns: Array) -> MatrixBlock:
        """`take`, for columns that other folds and later fits will ask for too."""
        return self.take(rows, columns)

    @cached_property
    def shift(self) -> Array:
        """A typical value of each column. Sums about it keep the digits of, say, a timestamp."""
        n, p = self.shape
        if self.holds_genotypes or not n:
            return np.zeros(p)
        rows = np.linspace(0, n - 1, _TYPICAL_ROWS).astype(int)
        values = np.sort(self.dense(rows, ALL), axis=0)  # NaN is sorted last
        middle = (~np.isnan(values)).sum(axis=0) // 2
        return np.nan_to_num(values[middle, np.arange(p)], posinf=0.0, neginf=0.0)

    def products(self, R: Array, squared: Array) -> Products:
        """R·(X − `shift`) in one pass. The rows of R that `squared` marks meet its squares."""
        shift = self.shift
        observed = np.zeros((len(R), self.shape[1]))
        gaps = None
        for tile, found in self.each_tile(
            _products, lambda tile: (R[:, tile.rows], squared, shift[tile.columns])
        ):
            observed[:, tile.columns] += found.observed
            if found.gaps is not None:
                if gaps is None:
                    gaps = np.zeros_like(observed)
                gaps[:, tile.columns] += found.gaps
        return Products(observed, gaps)

    def survey(self, counts: Array) -> Survey:
        """Of the rows, each counted so many times, in one pass."""
        total = empty_survey(*self.shape)
        for tile, found in self.each_tile(_survey, lambda tile: (counts[tile.rows],)):
            add_to_survey(total, found, *tile)
        return total


def one_pass(tiles: list[Tile], answer: Callable[[Tile], T]) -> Iterator[tuple[Tile, T]]:
    """Each tile with its answer, in order. Ctrl-C can stop it between any two."""

    def unless_stopped(tile: Tile) -> tuple[Tile, T]:
        raise_if_stopped()
        return tile, answer(tile)

    return spread(unless_stopped, tiles)


def _products(block: MatrixBlock, R: Array, squared: Array, shift: Array) -> Products:
    return block.products(R, squared, shift)


def _survey(block: MatrixBlock, counts: Array) -> Survey:
    return block.survey(counts)


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """isinstance without an import: a library's objects exist only once the user has loaded it."""
    library = sys.modules.get(module)
    if library is None:
        return False
    return isinstance(data, tuple(getattr(library, name) for name in classes))
