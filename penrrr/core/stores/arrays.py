"""X as an array on disk that gives numpy arrays when it is indexed: a memory map, zarr or HDF5."""

import mmap
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.stores.base import Arguments, Store, Tile, is_instance, one_pass
from penrrr.core.stores.blocks import ALL, Index, MatrixBlock, PlainBlock, numbers, slices
from penrrr.core.stores.genotypes import INT8_GAP, TILE_COLUMNS, pack
from penrrr.core.threads import together
from penrrr.errors import InputError

T = TypeVar("T")

_TILE_ENTRIES = 2**22
_KEPT_BYTES = 2**29  # of the columns that have been taken often
_CHANGED = "X has changed since it was first read. Fit the model again."


class ArrayStore(Store):
    """Each tile's checksum is its fingerprint, which every pass compares with the first."""

    def __init__(self, container: Any) -> None:
        super().__init__(container)
        if container.dtype.kind not in "biuf":
            raise InputError(f"X must hold real numbers, but its dtype is {container.dtype}.")
        self.shape = container.shape
        self.dtype = container.dtype.newbyteorder("=")
        self._checksums: dict[tuple[int, int], int] = {}
        self._kept: dict[int, Array] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}

    @staticmethod
    def accepts(container: Any) -> bool:
        if isinstance(container, np.memmap):
            return container.filename is not None  # or it is a copy in memory
        return is_instance(container, "zarr", "Array") or is_instance(container, "h5py", "Dataset")

    def _tiles(self) -> list[Tile]:
        # A tile is made of whole chunks, so that a pass unpacks each only once.
        n, p = self.shape
        chunk_rows, chunk_columns = getattr(self.container, "chunks", None) or (1, 1)
        width = -(-min(TILE_COLUMNS, p) // chunk_columns) * chunk_columns
        height = max(_TILE_ENTRIES // width // chunk_rows, 1) * chunk_rows
        return [Tile(*each) for each in product(slices(n, height), slices(p, width))]

    def _values(self, rows: Index, columns: Index) -> Array:
        """One of the two must be a slice, and numbers must increase."""
        container = self.container
        with _reading():
            if isinstance(container, np.memmap) and container.filename is not None:
                _check_mapped_size(container)
            return np.array(container[rows, columns], self.dtype)

    def _each_array(
        self, function: Callable[..., T], arguments: Arguments
    ) -> Iterator[tuple[Tile, tuple[int, T]]]:
        """Each tile, with `with_checksum` of its values."""
        return one_pass(
            self._tiles(),
            lambda tile: with_checksum(self._values(*tile), function, *arguments(tile)),
        )

    def _each_checked(
        self, function: Callable[..., T], arguments: Arguments
    ) -> Iterator[tuple[Tile, T]]:
        for tile, (checksum, answer) in self._each_array(function, arguments):
            corner = tile.rows.start, tile.columns.start
            if self._checksums.setdefault(corner, checksum) != checksum:
                self._kept = {}
                raise InputError(_CHANGED)
            yield tile, answer

    def each_tile(
        self, function: Callable[..., T], arguments: Arguments
    ) -> Iterator[tuple[Tile, T]]:
        genotypes = self.holds_genotypes
        return self._each_checked(_on_block, lambda tile: (genotypes, function, *arguments(tile)))

    def check_unchanged(self) -> None:
        for _ in self._each_checked(len, lambda _: ()):
            pass

    @cached_property
    def holds_genotypes(self) -> bool:  # type: ignore[override]
        return all(answer for _, answer in self._each_checked(_can_be_packed, lambda _: ()))

    def take(self, rows: Index, columns: Index) -> MatrixBlock:
        n, p = self.shape
        own_rows, row_places = np.unique(numbers(rows, n), return_inverse=True)
        own_columns, column_places = np.unique(numbers(columns, p), return_inverse=True)
        if not (len(own_rows) and len(own_columns)):
            empty = np.zeros((len(row_places), len(column_places)), self.dtype)
            return PlainBlock(empty)

        # The libraries take a list on one axis only. The other is read from end to end.
        row_span = slice(int(own_rows[0]), int(own_rows[-1]) + 1)
        column_span = slice(int(own_columns[0]), int(own_columns[-1]) + 1)
        row_share = len(own_rows) / (row_span.stop - row_span.start)
        column_share = len(own_columns) / (column_span.stop - column_span.start)
        if row_share < column_share:
            values = self._values(own_rows, column_span)
            column_places = own_columns[column_places] - column_span.start
        else:
            values = self._values(row_span, column_span if column_share == 1 else own_columns)
            row_places = own_rows[row_places] - row_span.start
        # Only a possible gap needs a look at the rest of X, which a prediction need not read.
        is_plain = self.dtype == np.int8 and INT8_GAP in values and not self.holds_genotypes
        block = None if is_plain else pack(values)
        return (block or PlainBlock(values)).take(row_places, column_places)

    def take_often(self, rows: Index, columns: Array) -> MatrixBlock:
        # A few scattered columns can cost as much to read as all of X.
        kept = self._kept
        if not len(columns):
            return self.take(rows, columns)
        if not all(j in kept for j in columns.tolist()):
            kept = together(self._keep, columns, urgent=True)
        values = np.array([kept[j] for j in columns.tolist()]).T
        return _as_block(values, self.holds_genotypes).take(rows, ALL)

    def _keep(self, requests: list[Array]) -> list[dict[int, Array]]:
        """Read the columns that some tasks ask for. Each gets a dict that has its own."""
        wanted = np.unique(np.concatenate(requests)).tolist()
        kept = dict(self._kept)
        new = [j for j in wanted if j not in kept]
        if (len(kept) + len(new)) * self.shape[0] * self.dtype.itemsize > _KEPT_BYTES:
            kept = {j: kept[j] for j in wanted if j in kept}
        if new:
            values = self.take(ALL, np.array(new)).as_array()
            kept |= {j: column.copy() for j, column in zip(new, values.T)}
        self._kept = kept
        return [kept] * len(requests)


@contextmanager
def _reading() -> Iterator[None]:
    """Turn what the libraries raise for a closed or damaged file into an InputError."""
    try:
        yield
    except (OSError, RuntimeError, ValueError, EOFError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"X cannot be read; its file may be closed, truncated or damaged. The cause: {error}"
        ) from error


def _check_mapped_size(mapped: np.memmap) -> None:
    """To read beyond the end of a mapped file would end the process."""
    memory: Any = mapped
    while isinstance(memory, np.ndarray):  # it may be a view of a part
        memory = memory.base
    start = mapped.offset - mapped.offset % mmap.ALLOCATIONGRANULARITY
    if isinstance(memory, mmap.mmap) and memory.size() < start + len(memory):
        name = Path(str(mapped.filename)).name
        raise InputError(f"{name} has been truncated since it was mapped.")


def with_checksum(values: Array, function: Callable[..., T], *arguments: Any) -> tuple[int, T]:
    """A tile's checksum, and what the function makes of its values."""
    return zlib.crc32(values.ravel("K").data), function(values, *arguments)


def _can_be_packed(values: Array) -> bool:
    return pack(values) is not None


def _as_block(values: Array, genotypes: bool) -> MatrixBlock:
    block = pack(values) if genotypes else PlainBlock(values)
    if block is None:
        raise InputError(_CHANGED)
    return block


def _on_block(values: Array, genotypes: bool, function: Callable[..., T], *arguments: Any) -> T:
    return function(_as_block(values, genotypes), *arguments)
