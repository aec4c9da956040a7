"""X as a PLINK 1 `.bed` file that bed-reader has opened. Its bytes are used as they are."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from penrrr.core.stores.base import Arguments, Store, Tile, is_instance, one_pass
from penrrr.core.stores.blocks import ALL, Index, numbers, slices
from penrrr.core.stores.genotypes import FIRST_ALLELE, SECOND_ALLELE, TILE_COLUMNS, GenotypeBlock
from penrrr.errors import InputError

T = TypeVar("T")

_HEADER = b"\x6c\x1b\x01"  # the last byte says that the file is stored variant by variant
# bed-reader keeps the ids that it first read, so each of its objects belongs to the file as it was.
_FINGERPRINTS: WeakKeyDictionary[Any, tuple[int, int]] = WeakKeyDictionary()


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
            self._fingerprint = _FINGERPRINTS.get(container) or self._stat()
            with self._path.open("rb") as file:
                header = file.read(len(_HEADER))
        except OSError as error:
            raise InputError(f"The PLINK files cannot be read: {error}.") from None
        self._column_bytes = -(-self.shape[0] // 4)
        self.check_unchanged()
        self._check_format(header)
        _FINGERPRINTS[container] = self._fingerprint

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

    def _read(self, columns: Index, rows: slice = ALL) -> GenotypeBlock:
        """A copy of these columns. `rows` must start at a multiple of 4.

        The file is not mapped, since to read a map of a file that has just shrunk ends the process.
        """
        start, stop, _ = rows.indices(self.shape[0])
        columns = numbers(columns, self.shape[1])
        codes = np.empty((len(columns), -(-(stop - start) // 4)), np.uint8)
        offsets = len(_HEADER) + columns * self._column_bytes + start // 4
        is_one_run = (np.diff(offsets) == codes.shape[1]).all()
        self.check_unchanged()
        with self._path.open("rb") as file:
            for offset, piece in zip(offsets.tolist(), [codes] if is_one_run else codes):
                file.seek(offset)
                file.readinto(piece.data)
        self.check_unchanged()  # which a short read would not pass
        return GenotypeBlock(codes, stop - start, self._levels, self.dtype)

    def take(self, rows: Index, columns: Index) -> GenotypeBlock:
        n, p = self.shape
        rows = numbers(rows, n)
        columns = numbers(columns, p)
        first = int(rows.min()) // 4 * 4 if len(rows) else 0
        span = slice(first, int(rows.max(initial=0)) + 1)
        if 2 * (span.stop - first) > n:  # whole columns are then quicker, as they lie end to end
            first, span = 0, ALL
        codes = np.empty((len(columns), -(-len(rows) // 4)), np.uint8)
        for some in slices(len(columns), TILE_COLUMNS):
            codes[some] = self._read(columns[some], span).take(rows - first, ALL).codes
        return GenotypeBlock(codes, len(rows), self._levels, self.dtype)
