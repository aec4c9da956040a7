"""Loops over genotypes that are packed as in a PLINK file.

`codes` has a row of bytes for each column of X. A byte holds four rows of X, the first in its
lowest two bits. Code 1 is a gap, and `levels` has the number that each other code stands for.
"""

import numpy as np
from numba import types

from penrrr.core.kernels.jit import INDICES, MATRIX, VECTOR, Array, entry, inner, uintp
from penrrr.core.kernels.lanes import LANES, aligned_zeros, count_ones, load, store

GAP = 1
_OBSERVED = (0, 2, 3)
#: In `products`, a gap first counts as this code.
GAP_STAND_IN = 3

_TILE_BYTES = 512  # of each column at a time; with fewer, most of the time is spent fetching them
_TILE_ROWS = 4 * _TILE_BYTES
_WORD = 8  # bytes
_TABLES = 2 * _WORD  # bytes of a column that are looked up together
_TABLE_ROWS = 265  # over 256, or the tables' common entries would compete for lines of the cache

_PAIRED_BYTES = 2**17  # of one kind of bit, for the columns that meet all the others in turn

_CODES = types.Array(types.uint8, 2, "C", readonly=True)
_NEW_CODES = types.uint8[:, ::1]
_BITS = types.int64[:, ::1]
_ANY_MATRIX = types.Array(types.float64, 2, "A", readonly=True)


@inner
def _code(codes: Array, j: int, i: int) -> int:
    return int(codes[uintp(j), uintp(i >> 2)]) >> (2 * (i & 3)) & 3


@entry(_CODES, INDICES, INDICES, _NEW_CODES)
def take(codes: Array, rows: Array, columns: Array, out: Array) -> None:
    """out ← the codes of these rows of these columns. 4 must divide the number of rows."""
    for k in range(len(columns)):
        j = columns[k]
        for byte in range(uintp(out.shape[1])):
            packed = 0
            for place in range(4):
                packed |= _code(codes, j, rows[uintp(4 * byte + place)]) << (2 * place)
            out[k, byte] = packed


@entry(_CODES, INDICES, _ANY_MATRIX, MATRIX)
def decode(codes: Array, columns: Array, levels: Array, out: Array) -> None:
    """out[k] ← the numbers in column `columns[k]`, whose four levels are `levels[k]`."""
    n = out.shape[1]
    for k in range(len(columns)):
        column = codes[columns[k]]
        numbers = out[k]
        first, second, third, fourth = levels[k, 0], levels[k, 1], levels[k, 2], levels[k, 3]
        for byte in range(uintp(n // 4)):
            for place in range(4):
                code = column[byte] >> (2 * place)
                low = second if code & 1 else first
                high = fourth if code & 1 else third
                numbers[uintp(4 * byte + place)] = high if code & 2 else low
        for i in range(n - n % 4, n):
            numbers[i] = levels[k, _code(codes, columns[k], i)]


@inner
def _gap_bits(byte: int) -> int:
    """The byte with the lower bit of each gap set, and no other."""
    return byte & ~(byte >> 1) & 0b01010101


@entry(_CODES, VECTOR)
def count_gaps(codes: Array, out: Array) -> None:
    """out ← out + each row's number of gaps. It has four entries for each byte."""
    for j in range(len(codes)):
        for byte in range(codes.shape[1]):
            gaps = _gap_bits(codes[j, byte])
            if gaps:
                for place in range(4):
                    out[4 * byte + place] += gaps >> (2 * place) & 1


@inner
def _copy_weights(weights: Array, R: Array, first_row: int) -> None:
    """Lay out some of R's columns: for each `LANES` rows of R, `_TILE_ROWS` rows of `weights`."""
    count = min(_TILE_ROWS, R.shape[1] - first_row)
    for k in range(len(R)):
        start = k // LANES * _TILE_ROWS
        for i in range(count):
            weights[uintp(start + i), k % LANES] = R[k, uintp(first_row + i)]
        for i in range(count, _TILE_ROWS):
            weights[start + i, k % LANES] = 0.0


@inner
def _copy_column(out: Array, gaps: Array, column: Array) -> int:
    """Copy some bytes with `GAP_STAND_IN` for each gap, which `gaps` marks. 0 if there is none."""
    found = 0
    for byte in range(uintp(len(column))):
        marks = _gap_bits(column[byte])
        gaps[byte] = marks
        out[byte] = column[byte] | marks << 1
        found |= marks
    return found


@inner
def _add_gaps(sums: Array, j: int, p: int, words: Array, weights: Array) -> None:
    """Add the weights of the rows that are marked in `words`, 32 to each, to column j's sums."""
    groups = len(weights) // _TILE_ROWS
    for at in range(len(words)):
        marks = words[at]
        while marks:
            lowest = marks & -marks
            marks ^= lowest
            i = 32 * at + count_ones(lowest - 1) // 2
            for group in range(groups):
                place = group * p + j
                store(sums, place, load(sums, place) + load(weights, group * _TILE_ROWS + i))


@inner
def _fill_table(tables: Array, start: int, weights: Array, row: int, levels: Array) -> None:
    """For each byte without a gap, the sum of its four levels times the weights from `row` on."""
    for d in _OBSERVED:
        one = load(levels, d) * load(weights, row + 3)
        for c in _OBSERVED:
            two = one + load(levels, c) * load(weights, row + 2)
            for b in _OBSERVED:
                three = two + load(levels, b) * load(weights, row + 1)
                for a in _OBSERVED:
                    four = three + load(levels, a) * load(weights, row)
                    store(tables, start + (a | b << 2 | c << 4 | d << 6), four)


@inner
def _add_entries(sums: Array, words: Array, next_words: Array, tables: Array) -> None:
    """Add to each column's sums the entries that the bytes of two words point to: the hot loop."""
    next_tables = tables[_WORD * _TABLE_ROWS :]
    for j in range(uintp(len(words))):
        word, next_word = words[j], next_words[j]
        total = load(sums, j) + load(tables, word & 255)
        next_total = load(next_tables, next_word & 255)
        for t in range(1, _WORD):
            start = t * _TABLE_ROWS
            total = total + load(tables, start + (word >> 8 * t & 255))
            next_total = next_total + load(next_tables, start + (next_word >> 8 * t & 255))
        store(sums, j, total + next_total)


@entry(_CODES, _ANY_MATRIX, _ANY_MATRIX, MATRIX, MATRIX)
def products(codes: Array, R: Array, levels: Array, out: Array, gap_out: Array) -> bool:
    """out ← R·X and gap_out ← R·[X is a gap], where row k of R sees the levels `levels[k]`.

    Four rows of X can be observed in only 81 ways. So their products with R are put in a table,
    and a byte of X then costs one addition for every `LANES` rows of R. Returns whether there was
    any gap; if not, `gap_out` is left as it was.
    """
    p, n_bytes = codes.shape
    groups = (len(R) + LANES - 1) // LANES
    lane_levels = aligned_zeros(4 * groups, LANES)
    for k in range(len(R)):
        for code in range(4):
            lane_levels[k // LANES * 4 + code, k % LANES] = levels[k, code]
    sums = aligned_zeros(groups * p, LANES)
    gap_sums = aligned_zeros(groups * p, LANES)
    weights = aligned_zeros(groups * _TILE_ROWS, LANES)
    tables = aligned_zeros(_TABLES * _TABLE_ROWS, LANES)
    tile = np.zeros((_TILE_BYTES // _WORD, p + LANES), np.int64)  # padded, as the tables are
    column = np.zeros(_TILE_BYTES, np.uint8)
    words = column.view(np.int64)
    gaps = np.zeros(_TILE_BYTES, np.uint8)
    gap_words = gaps.view(np.int64)

    has_gaps = False
    for first in range(0, n_bytes, _TILE_BYTES):
        count = min(_TILE_BYTES, n_bytes - first)
        _copy_weights(weights, R, 4 * first)
        for j in range(p):
            # Bytes beyond `count` are left from before, and meet weights of zero.
            if _copy_column(column, gaps, codes[j, first : first + count]):
                _add_gaps(gap_sums, j, p, gap_words, weights)
                has_gaps = True
            for at in range(len(words)):
                tile[at, j] = words[at]
        for group in range(groups):
            own_levels = lane_levels[4 * group :]
            for byte in range(0, count, _TABLES):
                for t in range(_TABLES):
                    row = group * _TILE_ROWS + 4 * (byte + t)
                    _fill_table(tables, t * _TABLE_ROWS, weights, row, own_levels)
                at = byte // _WORD
                _add_entries(sums[group * p :], tile[at, :p], tile[at + 1, :p], tables)

    _from_lanes(out, sums)
    if has_gaps:
        _from_lanes(gap_out, gap_sums)
    return has_gaps


@inner
def _observed_product(some: Array, two: Array, j: int, k: int) -> int:
    total = 0
    for at in range(uintp(some.shape[1])):
        both = some[j, at] & some[k, at]
        total += count_ones(both) + count_ones(both & (two[j, at] | two[k, at]))
        total += 2 * count_ones(two[j, at] & two[k, at])
    return total


@inner
def _gaps_product(some: Array, two: Array, gap: Array, fill: Array, j: int, k: int) -> float:
    """The part of the product of columns j and k that comes from rows where either has a gap."""
    under_j = under_k = both = 0
    for at in range(uintp(some.shape[1])):
        under_j += count_ones(gap[j, at] & some[k, at]) + count_ones(gap[j, at] & two[k, at])
        under_k += count_ones(gap[k, at] & some[j, at]) + count_ones(gap[k, at] & two[j, at])
        both += count_ones(gap[j, at] & gap[k, at])
    return fill[j] * under_j + fill[k] * under_k + fill[j] * fill[k] * both


@entry(_BITS, _BITS, _BITS, VECTOR, MATRIX)
def column_products(some: Array, two: Array, gap: Array, fill: Array, out: Array) -> None:
    """out ← the last rows of XᵀX, up to its diagonal, by counting bits.

    For each column, `some` has a bit for each row that is 1 or 2, `two` for each that is 2, and
    `gap` for each that takes the column's `fill`. `gap` is empty if there are none.
    """
    p, n_words = some.shape
    first = p - len(out)
    step = max(_PAIRED_BYTES // (_WORD * n_words), 1)
    for start in range(0, p, step):
        for j in range(max(first, start), p):
            for k in range(start, min(start + step, j + 1)):
                out[j - first, k] = _observed_product(some, two, uintp(j), uintp(k))
                if len(gap):
                    out[j - first, k] += _gaps_product(some, two, gap, fill, uintp(j), uintp(k))


@inner
def _from_lanes(out: Array, sums: Array) -> None:
    m, p = out.shape
    for k in range(m):
        for j in range(p):
            out[k, j] = sums[uintp(k // LANES * p + j), k % LANES]
