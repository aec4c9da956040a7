"""X as a PLINK 1 `.bed` file that bed-reader has opened. Its bytes are used as they are."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from penrrr.core.stores.base import Arguments, Store, Tile, is_instance, one_pass
from penrrr.core.stores.blocks import ALL, Index, slices
from penrrr.core.stores.genotypes import FIRST_ALLELE, SECOND_ALLELE, TILE_COLUMNS, GenotypeBlock
from penrrr.errors import InputError

T = TypeVar("T")

_HEADER = b"\x6c\x1b\x01"  # the last byte says that the file is stored variant by variant


class PlinkStore(Store):
    """The file is open only while it is read. Its size and time of change are its fingerprint."""

    holds_genotypes = True
    dtype = np.dtype(np.int8)

    def __init__(self, container: Any) -> None:
        super().__init__(container)
        if not isinstance(container.location, Path):
            raise InputError("The PLINK file is given by a URL. Download it, and open that copy.")
        self._path = container.location.absolute()
        self._levels = FIRST_ALLELE if container.count_A1 else SECOND_ALLELE
        try:
            self.shape = container.shape
            self._fingerprint = self._stat()
            with self._path.open("rb") as file:
                header = file.read(len(_HEADER))
        except OSError as error:
            raise InputError(f"The PLINK files cannot be read: {error}.") from None
        self._column_bytes = -(-self.shape[0] // 4)
        self._check_format(header)

    @staticmethod
    def accepts(container: Any) -> bool:
        return is_instance(container, "bed_reader", "open_bed")

    def _check_format(self, header: bytes) -> None:
        n, p = self.shape
        size, _ = self._fingerprint
        expected = len(_HEADER) + p * self._column_bytes
        if header != _HEADER:
            raise InputError(
                f"{self._path.name} is not a .bed file that is stored variant by variant. Write it "
                "again with plink --make-bed."
            )
        if size != expected:
            cause = "is truncated, or does" if size < expected else "does"
            raise InputError(
                f"{self._path.name} {cause} not belong with its .fam and .bim files. Their {n:,} "
                f"rows and {p:,} variants take {expected:,} bytes, and it has {size:,}."
            )

    def _stat(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if not self._path.exists():
            raise InputError(f"{self._path.name} has been moved or deleted since it was opened.")
        if self._stat() != self._fingerprint:
            raise InputError(
                f"{self._path.name} has changed since it was opened. Open it again, and fit again."
            )

    def each_tile(
        self, function: Callable[..., T], arguments: Arguments
    ) -> Iterator[tuple[Tile, T]]:
        tiles = [Tile(ALL, columns) for columns in slices(self.shape[1], TILE_COLUMNS)]
        return one_pass(tiles, lambda tile: function(self._read(tile.columns), *arguments(tile)))

    def _as_block(self, codes: np.ndarray) -> GenotypeBlock:
        codes = codes.reshape(-1, self._column_bytes)
        return GenotypeBlock(codes, self.shape[0], self._levels, self.dtype)

    def _read(self, columns: slice) -> GenotypeBlock:
        # This is a copy, because to read a map of a file that has just shrunk ends the process.
        self.check_unchanged()
        first = columns.start * self._column_bytes
        count = columns.stop * self._column_bytes - first
        codes = np.fromfile(self._path, np.uint8, count, offset=len(_HEADER) + first)
        self.check_unchanged()
        return self._as_block(codes)

    def take(self, rows: Index, columns: Index) -> GenotypeBlock:
        self.check_unchanged()
        mapped = np.memmap(self._path, np.uint8, "r", offset=len(_HEADER))
        taken = self._as_block(np.asarray(mapped)).take(rows, columns)
        self.check_unchanged()
        return taken
