"""A block whose numbers are all 0, 1 or 2, at two bits each. See `kernels.genotypes`."""

import numpy as np

from penrrr.core.kernels import genotypes as kernels
from penrrr.core.kernels.jit import Array
from penrrr.core.stores.blocks import ALL, Index, MatrixBlock, Products, Survey, numbers, slices

#: A missing genotype in int8, as bed-reader gives it.
INT8_GAP = -127
#: What the four codes stand for. The gap's entry is not used.
FIRST_ALLELE = np.array([2.0, 0.0, 1.0, 0.0])
SECOND_ALLELE = np.array([0.0, 0.0, 1.0, 2.0])
_ONE = 2  # the code of a 1, under both
# A word of four codes, times this, has them side by side in its top byte.
_INTO_TOP_BYTE = np.uint32(2**24 + 2**18 + 2**12 + 2**6)
_LOW_BITS = 0x5555555555555555

#: Columns that the product should have at a time. With fewer, its tables cost more than they save.
TILE_COLUMNS = 1024
_MOST_ROWS_OF_R = 96  # at a time, for the same cache
_MOST_PAIRED = 512  # columns at a time, so that Ctrl-C is soon heard
_PACKED_ENTRIES = 2**19  # at a time
_PACKED_ROWS = 1024  # of an array that is stored by rows; a multiple of 4


class GenotypeBlock(MatrixBlock):
    """`codes` is p × ⌈n / 4⌉, and `dtype` is that of the array that they stand for."""

    def __init__(self, codes: Array, n: int, levels: Array, dtype: np.dtype) -> None:
        self.shape = n, len(codes)
        self.codes = codes
        self._levels = levels
        self.dtype = dtype

    def view(self, columns: slice) -> "GenotypeBlock":
        return GenotypeBlock(self.codes[columns], self.shape[0], self._levels, self.dtype)

    def take(self, rows: Index, columns: Index) -> "GenotypeBlock":
        n, p = self.shape
        columns = numbers(columns, p)
        if isinstance(rows, slice):
            start, stop, step = rows.indices(n)
            if step == 1 and start % 4 == 0:  # whole bytes can be copied
                codes = self.codes[columns, start // 4 : -(-stop // 4)]
                return GenotypeBlock(codes, stop - start, self._levels, self.dtype)
        rows = numbers(rows, n)
        if np.array_equal(rows, np.arange(n)):
            return self.take(ALL, columns)
        if len(rows) and not 0 <= rows.min() <= rows.max() < n:  # the kernel would not notice
            raise IndexError(f"X has only {n} rows.")
        padded = np.pad(rows, (0, -len(rows) % 4))
        codes = np.empty((len(columns), len(padded) // 4), np.uint8)
        for some in slices(len(columns), TILE_COLUMNS):
            kernels.take(self.codes, padded, columns[some], codes[some])
        return GenotypeBlock(codes, len(rows), self._levels, self.dtype)

    def dense(self, rows: Index, columns: Index, fill: Array | None = None) -> Array:
        if not (isinstance(rows, slice) and rows == ALL):
            return self.take(rows, columns).dense(ALL, ALL, fill)
        columns = numbers(columns, self.shape[1])
        levels = np.empty((len(columns), len(self._levels)))
        levels[:] = self._levels
        levels[:, kernels.GAP] = np.nan if fill is None else fill
        transposed = np.empty((len(columns), self.shape[0]))
        kernels.decode(self.codes, columns, levels, transposed)
        return transposed.T

    def as_array(self) -> Array:
        n, p = self.shape
        values = np.empty((n, p), self.dtype, order="F")
        for some in slices(p, max(_PACKED_ENTRIES // max(n, 1), 1)):
            part = self.dense(ALL, some)
            if self.dtype == np.int8:
                part[np.isnan(part)] = INT8_GAP
            values[:, some] = part
        return values

    def products(self, R: Array, squared: Array, shift: Array) -> Products:
        assert not shift.any()  # such small numbers need none
        R = np.asarray(R, float)
        levels = np.where(squared[:, None], self._levels**2, self._levels)
        observed = np.empty((len(R), self.shape[1]))
        gaps = np.empty_like(observed)
        has_gaps = False
        for some in slices(len(R), _MOST_ROWS_OF_R):
            has_gaps = kernels.products(
                self.codes, R[some], levels[some], observed[some], gaps[some]
            )
        if not has_gaps:
            return Products(observed, None)
        observed -= levels[:, [kernels.GAP_STAND_IN]] * gaps
        return Products(observed, gaps)

    def column_products(self, fill: Array, out: Array) -> None:
        """Fill `out` with as many of the last rows of XᵀX, up to its diagonal."""
        p = self.shape[1]
        first = p - len(out)
        low, high = _bit_planes(self.codes)
        is_row, _ = _bit_planes(_all_ones(self.shape[0]))
        has_code = [is_row & a & b for a in (~high, high) for b in (~low, low)]
        gap = has_code[kernels.GAP]
        two = has_code[self._levels.argmax()]
        some = two | has_code[_ONE]
        has_gaps = gap.any()
        for rows in slices(len(out), _MOST_PAIRED):
            last = first + rows.stop
            own_gaps = gap[: last if has_gaps else 0]
            kernels.column_products(some[:last], two[:last], own_gaps, fill, out[rows])

    def survey(self, counts: Array) -> Survey:
        n, p = self.shape
        # Sums of whole numbers are exact, so they tell how often each genotype occurs.
        found = self.products(np.array([counts, counts]), np.array([False, True]), np.zeros(p))
        sums, squares = found.observed
        gaps = np.zeros(p) if found.gaps is None else found.gaps[0]
        twos = (squares - sums) / 2
        ones = sums - 2 * twos
        occurs = np.array([counts.sum() - gaps - ones - twos, ones, twos]) > 0
        values = np.arange(3.0)[:, None]
        low = np.where(occurs, values, np.inf).min(axis=0)
        high = np.where(occurs, values, -np.inf).max(axis=0)
        row_gaps = np.zeros(4 * self.codes.shape[1])
        if gaps.any():
            kernels.count_gaps(self.codes, row_gaps)
        return Survey(low, high, gaps.astype(int), row_gaps[:n].astype(int))


def _bit_planes(codes: Array) -> tuple[Array, Array]:
    """The codes' low bits and their high bits, 64 rows to a word, and not in the rows' order."""
    words = np.pad(codes, [(0, 0), (0, -codes.shape[1] % 16)]).view(np.int64)
    even, odd = words[:, 0::2], words[:, 1::2]
    low = even & _LOW_BITS | (odd & _LOW_BITS) << 1
    high = even >> 1 & _LOW_BITS | odd & ~_LOW_BITS
    return low, high


def _all_ones(n: int) -> Array:
    """The codes of one column of n rows that have both their bits set."""
    return np.packbits(np.ones((1, 2 * n), bool), axis=1, bitorder="little")


def pack(values: Array) -> GenotypeBlock | None:
    """The array at two bits a number; or None unless all are 0, 1, 2 or gaps."""
    n, p = values.shape
    codes = np.empty((p, -(-n // 4)), np.uint8)
    is_by_columns = values.strides[0] <= values.strides[1]
    height = max(min(_PACKED_ENTRIES if is_by_columns else _PACKED_ROWS, n), 1)
    for rows in slices(n, height):
        for columns in slices(p, _PACKED_ENTRIES // height):
            part = _as_codes(values[rows, columns])
            if part is None:
                return None
            packed = _four_to_a_byte(part)
            first = rows.start // 4
            codes[columns, first : first + packed.shape[1]] = packed
    return GenotypeBlock(codes, n, FIRST_ALLELE, values.dtype)


def _four_to_a_byte(codes: Array) -> Array:
    """Rows × columns of codes, as columns × bytes. Each order has its own fast way."""
    if len(codes) % 4:
        codes = np.pad(codes, [(0, -len(codes) % 4), (0, 0)])
    if codes.flags.f_contiguous:
        return codes.T.view("<u4") * _INTO_TOP_BYTE >> 24
    return (codes[0::4] + 4 * codes[1::4] + 16 * codes[2::4] + 64 * codes[3::4]).T


def _as_codes(values: Array) -> Array | None:
    """Each entry's code, in a byte of its own."""
    is_zero, is_one, is_two = values == 0, values == 1, values == 2
    is_gap = values == INT8_GAP if values.dtype == np.int8 else np.isnan(values)
    if not (is_zero | is_one | is_two | is_gap).all():
        return None
    low_bit = (is_zero | is_gap).view(np.uint8)
    high_bit = (is_zero | is_one).view(np.uint8)
    return 2 * high_bit + low_bit
