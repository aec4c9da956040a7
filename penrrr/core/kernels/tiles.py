"""The two innermost loops of every matrix product, written for the processor's vector registers.

Each works on a *tile*: a few rows of the result, whose sums stay in registers from start to end.
numba cannot be made to keep them there, and takes the last entries of each row one at a time. So
each loop is given twice: in numpy, which says what it does, and in LLVM's instructions, which
kernels use. At rank 3, on 100 to 300 columns, they are 3 to 5 times as fast as BLAS.
All matrices must be C-contiguous, and no index is checked.

Kernels call the names at the end of this file, which has three smaller aids to their speed too.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from penrrr.core.kernels.jit import INDICES, IS_INTERPRETED, Array

_HAS_AVX512 = "+avx512f" in codegen.get_host_cpu_features()
_LANES = 8 if _HAS_AVX512 else 4  # the numbers in a vector

# A tile's sums and operands must fit in the registers: 32 vectors with AVX-512, and otherwise 16.
#: The most rows in a tile.
TILE_HEIGHT = 5 if _HAS_AVX512 else 3
_VECTORS_A_ROW = 4 if _HAS_AVX512 else 3  # in `add_tile`
_SUMS_A_ROW = 4  # in `dot_tile`

#: The length of an `index_buffer`.
BUFFER_SIZE = 64


def _add_tile_in_numpy(out: Array, X: Array, Y: Array, rows: Array, start: int) -> None:
    """out ← out + X[:, rows]·Y[rows], from column `start` on. `out` is at most a tile high."""
    out[:, start:] += X[:, rows] @ Y[rows, start : out.shape[1]]


def _dot_tile_in_numpy(
    out: Array, first: int, X: Array, x_rows: Array, Y: Array, y_rows: Array, start: int
) -> None:
    """Put X[x_rows]·Y[y_rows]ᵀ in `out` from column `first` on. `x_rows` are at most a tile high.

    The columns of X and Y before `start` are left out.
    """
    product = X[x_rows, start:] @ Y[y_rows, start : X.shape[1]].T
    out[: len(x_rows), first : first + len(y_rows)] = product


def _subtract_eight_in_numpy(out: Array, multiplier: float, x: Array) -> None:
    """out ← out − multiplier·x, in the first eight entries of two vectors."""
    out[:8] -= multiplier * x[:8]


_INDEX = ir.IntType(64)
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)
_ALIGNMENT = ir.IntType(32)(8)  # in bytes: a vector may start at any number

#: Writes the work on some vectors of a row, given where each starts and its mask.
_WriteVectors = Callable[[list[Any], list[Any]], None]


class _Writer:
    """Writes one function's instructions. A `mask` marks the lanes that count; None is all."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder

    def arrays(self, signature: Any, values: Any) -> list[Any]:
        """The arguments, with each array as a structure that has `data`, `shape` and `nitems`."""
        return [
            self.context.make_array(kind)(self.context, self.builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values)
        ]

    def size(self, array: Any, axis: int) -> Any:
        return self.builder.extract_value(array.shape, axis)

    def row(self, matrix: Any, i: Any) -> Any:
        """The address of row i."""
        return self.builder.gep(matrix.data, [self.builder.mul(i, self.size(matrix, 1))])

    def entry(self, address: Any, i: Any) -> Any:
        return self.builder.load(self.builder.gep(address, [i]))

    def least(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def _lanes(self, a: Any, b: Any, places: list[int]) -> Any:
        """A vector of the lanes at these places, counting through a and on through b."""
        return self.builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), _LANES)(places))

    def spread(self, number: Any) -> Any:
        """A vector with this number in every lane."""
        zeros = ir.VectorType(number.type, _LANES)(None)
        return self._lanes(
            self.builder.insert_element(zeros, number, _INDEX(0)), zeros, [0] * _LANES
        )

    def mask(self, start: Any, end: Any) -> Any:
        """The lanes of a vector at `start` that lie before `end`."""
        places = ir.VectorType(_INDEX, _LANES)(list(range(_LANES)))
        return self.builder.icmp_signed("<", places, self.spread(self.builder.sub(end, start)))

    def _vector_address(self, row: Any, start: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(row, [start]), _VECTOR.as_pointer())

    def load(self, row: Any, start: Any, mask: Any) -> Any:
        address = self._vector_address(row, start)
        if mask is None:
            return self.builder.load(address, align=_ALIGNMENT.constant)
        name = f"llvm.masked.load.v{_LANES}f64.p0"
        return self._call(name, _VECTOR, address, _ALIGNMENT, mask, _VECTOR(None))

    def store(self, vector: Any, row: Any, start: Any, mask: Any) -> None:
        address = self._vector_address(row, start)
        if mask is None:
            self.builder.store(vector, address, align=_ALIGNMENT.constant)
        else:
            name = f"llvm.masked.store.v{_LANES}f64.p0"
            self._call(name, ir.VoidType(), vector, address, _ALIGNMENT, mask)

    def new_sum(self, start: Any) -> Any:
        """A variable for a vector, which LLVM will keep in a register."""
        return cgutils.alloca_once_value(self.builder, start)

    def add_product(self, total: Any, a: Any, b: Any) -> None:
        name = f"llvm.fmuladd.v{_LANES}f64"
        self.builder.store(self._call(name, _VECTOR, a, b, self.builder.load(total)), total)

    def lane_totals(self, sums: list[Any]) -> list[Any]:
        """The total over the lanes of each sum. Neighbours are added in pairs, many at a time."""
        vectors = [self.builder.load(total) for total in sums]
        even = list(range(0, 2 * _LANES, 2))
        odd = list(range(1, 2 * _LANES, 2))
        for _ in range(_LANES.bit_length() - 1):
            pairs = zip(vectors[::2], vectors[1::2] or vectors)
            vectors = [
                self.builder.fadd(self._lanes(a, b, even), self._lanes(a, b, odd)) for a, b in pairs
            ]
        return [self.builder.extract_element(vectors[0], _INDEX(i)) for i in range(len(sums))]

    @contextmanager
    def loop(self, start: Any, end: Any, step: int = 1) -> Iterator[Any]:
        """A loop that LLVM must not unroll, or the sums would no longer fit in the registers."""
        with cgutils.for_range_slice(self.builder, start, end, _INDEX(step)) as (index, _):
            yield index
            last_block = self.builder.block
        module = self.builder.module
        hints = ir.MDValue(module, [], name=str(len(module.metadata)))
        hints.operands = hints, module.add_metadata(["llvm.loop.unroll.disable"])
        last_block.terminator.set_metadata("llvm.loop", hints)

    def along_row(self, start: Any, width: Any, count: int, write: _WriteVectors) -> None:
        """Cover a row from `start` on, `count` vectors at a time."""
        builder = self.builder
        step = count * _LANES

        def starts(first: Any, count: int) -> list[Any]:
            return [builder.add(first, _INDEX(i * _LANES)) for i in range(count)]

        rest = builder.urem(builder.sub(width, start), _INDEX(step))
        whole = builder.sub(width, rest)
        with self.loop(start, whole, step) as first:
            write(starts(first, count), [None] * count)

        # The rest takes as many vectors, or half as many if that is enough.
        covered = 0
        for vectors in sorted({(count + 1) // 2, count}):
            needs_them = builder.icmp_signed(">", rest, _INDEX(covered))
            covered = vectors * _LANES
            suffice = builder.icmp_signed("<=", rest, _INDEX(covered))
            with builder.if_then(builder.and_(needs_them, suffice)):
                last = starts(whole, vectors)
                write(last, [self.mask(each, width) for each in last])

    def each_height(self, height: Any) -> Iterator[int]:
        """Each height that a tile can have. What is written for one runs only if it has that."""
        for count in range(1, TILE_HEIGHT + 1):
            with self.builder.if_then(self.builder.icmp_signed("==", height, _INDEX(count))):
                yield count


def _write_add_tile(code: _Writer, height: int, *arguments: Any) -> None:
    out, X, Y, rows, start = arguments
    out_rows = [code.row(out, _INDEX(a)) for a in range(height)]
    x_rows = [code.row(X, _INDEX(a)) for a in range(height)]

    def add_to_columns(starts: list[Any], masks: list[Any]) -> None:
        places = list(zip(starts, masks))
        sums = [[code.new_sum(code.load(row, *place)) for place in places] for row in out_rows]
        with code.loop(_INDEX(0), rows.nitems) as at:
            j = code.entry(rows.data, at)
            ys = [code.load(code.row(Y, j), *place) for place in places]
            for x_row, row_sums in zip(x_rows, sums):
                x = code.spread(code.entry(x_row, j))
                for total, y in zip(row_sums, ys):
                    code.add_product(total, x, y)
        for row, row_sums in zip(out_rows, sums):
            for total, place in zip(row_sums, places):
                code.store(code.builder.load(total), row, *place)

    code.along_row(start, code.size(out, 1), _VECTORS_A_ROW, add_to_columns)


def _write_dot_tile(code: _Writer, height: int, *arguments: Any) -> None:
    out, first, X, x_rows, Y, y_rows, start = arguments
    builder = code.builder
    xs = [code.row(X, code.entry(x_rows.data, _INDEX(a))) for a in range(height)]
    last = builder.sub(y_rows.nitems, _INDEX(1))
    with code.loop(_INDEX(0), y_rows.nitems, _SUMS_A_ROW) as at:
        # Past the end, the last row is repeated.
        places = [code.least(builder.add(at, _INDEX(b)), last) for b in range(_SUMS_A_ROW)]
        ys = [code.row(Y, code.entry(y_rows.data, place)) for place in places]
        sums = [[code.new_sum(_VECTOR(None)) for _ in ys] for _ in xs]

        def add_products(starts: list[Any], masks: list[Any]) -> None:
            x_vectors = [code.load(row, starts[0], masks[0]) for row in xs]
            for b, row in enumerate(ys):
                y = code.load(row, starts[0], masks[0])
                for row_sums, x in zip(sums, x_vectors):
                    code.add_product(row_sums[b], x, y)

        code.along_row(start, code.size(X, 1), 1, add_products)
        for a, row_sums in enumerate(sums):
            out_row = builder.gep(code.row(out, _INDEX(a)), [first])
            for place, total in zip(places, code.lane_totals(row_sums)):
                builder.store(total, builder.gep(out_row, [place]))


def _check_contiguous(*arrays: Any) -> None:
    if any(array.layout != "C" for array in arrays):
        raise TypeError("A tile needs C-contiguous arrays.")


@intrinsic
def _add_tile(_: Any, out: Any, X: Any, Y: Any, rows: Any, start: Any) -> Any:
    _check_contiguous(out, X, Y, rows)

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        code = _Writer(context, builder)
        arguments = code.arrays(signature, values)
        for height in code.each_height(code.size(arguments[0], 0)):
            _write_add_tile(code, height, *arguments)

    return types.void(out, X, Y, rows, types.int64), write


@intrinsic
def _dot_tile(
    _: Any, out: Any, first: Any, X: Any, x_rows: Any, Y: Any, y_rows: Any, start: Any
) -> Any:
    _check_contiguous(out, X, x_rows, Y, y_rows)

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        code = _Writer(context, builder)
        arguments = code.arrays(signature, values)
        for height in code.each_height(arguments[3].nitems):
            _write_dot_tile(code, height, *arguments)

    return types.void(out, types.int64, X, x_rows, Y, y_rows, types.int64), write


@intrinsic
def _subtract_eight(_: Any, out: Any, multiplier: Any, x: Any) -> Any:
    _check_contiguous(out, x)

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        code = _Writer(context, builder)
        out, multiplier, x = code.arrays(signature, values)
        for start in map(_INDEX, range(0, 8, _LANES)):
            product = builder.fmul(code.spread(multiplier), code.load(x.data, start, None))
            code.store(
                builder.fsub(code.load(out.data, start, None), product), out.data, start, None
            )

    return types.void(out, types.float64, x), write


@intrinsic
def _buffer_on_stack(_: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(INDICES)(context, builder)
        data = cgutils.alloca_once(builder, _INDEX, BUFFER_SIZE)
        item_bytes = _INDEX(8)
        context.populate_array(
            array,
            data=data,
            shape=[_INDEX(BUFFER_SIZE)],
            strides=[item_bytes],
            itemsize=item_bytes,
            meminfo=None,
        )
        return array._getvalue()  # noqa: SLF001

    return INDICES(), write


@intrinsic
def _expect_short_loops(_: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # The first stops unrolling, the second vectorizing, and the third keeps both in force.
        for attribute in ("optsize", "noimplicitfloat", "noinline"):
            builder.function.attributes.add(attribute)

    return types.void(), write


add_tile: Any = _add_tile_in_numpy if IS_INTERPRETED else _add_tile
dot_tile: Any = _dot_tile_in_numpy if IS_INTERPRETED else _dot_tile
subtract_eight: Any = _subtract_eight_in_numpy if IS_INTERPRETED else _subtract_eight
#: Keeps LLVM from unrolling and vectorizing the calling kernel's loops, which slows short ones.
expect_short_loops: Any = (lambda: None) if IS_INTERPRETED else _expect_short_loops
#: Gives room for some indices, until the calling kernel returns. That needs no allocation.
index_buffer: Any = partial(np.empty, BUFFER_SIZE, np.int64) if IS_INTERPRETED else _buffer_on_stack
