"""The pass over tall data that sums its `Moments`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from penrrr.core.data import Data
from penrrr.core.kernels.jit import Array
from penrrr.core.matrix import SparseMatrix, as_matrix
from penrrr.core.moments import MANY_RESPONSES, Moments, is_nearly_dependent, triangle
from penrrr.core.products import own_products

_CHUNK_ROWS = 2048  # that are shifted at a time, so that they stay in cache for their product
_CHUNK_ENTRIES = 2_000_000  # wide rows are taken fewer at a time, to stay within this
_LEAST_CHUNK_ROWS = 256
_CHUNK_ROWS_A_COLUMN = 4  # with fewer, adding up the blocks' products costs more than making them
_TASK_MULTIPLICATIONS = 1e9  # that a thread is given at a time

#: Works like the built-in `map`, perhaps on threads.
Mapper = Callable[[Callable[[range], Moments], Iterable[range]], Iterator[Moments]]


def products_shape(data: Data) -> tuple[int, int]:
    """The shape of one block's products."""
    m = data.U.shape[1] + data.X.shape[1]
    q = data.Y.shape[1]
    if q > MANY_RESPONSES:
        return m, m + q
    return m + q, m + q


def sum_moments(data: Data, block: Array, n_blocks: int, mapper: Mapper = map) -> Moments:
    """The moments of each block of rows, where `block` has each row's.

    The order of the sums is fixed, whatever threads `mapper` uses.
    """
    if isinstance(data.X, SparseMatrix):
        return _sum_sparse(data, data.X, block, n_blocks)
    height, width = products_shape(data)
    size = max(_chunk_rows(data), _CHUNK_ROWS)
    chunks = max(int(_TASK_MULTIPLICATIONS / (height * width)) // size, 1)
    tasks = _stretches(range(data.n), chunks * size)
    moments = reduce(add, mapper(partial(_sum_dense, data, block, n_blocks), tasks))

    m = moments.n_regressors
    if data.n <= m or not is_nearly_dependent(moments.products, m):
        return moments
    triangles = np.zeros((n_blocks, m, width))
    for rows in tasks:
        for label, chunk in _chunks(data, block, rows):
            triangles[label] = triangle(np.vstack([triangles[label], chunk.T]), m)
    return replace(moments, triangles=triangles)


def _chunk_rows(data: Data) -> int:
    height, width = products_shape(data)
    cached = min(_CHUNK_ROWS, max(_CHUNK_ENTRIES // width, _LEAST_CHUNK_ROWS))
    return max(cached, _CHUNK_ROWS_A_COLUMN * height)


def _stretches(rows: range, size: int) -> list[range]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _weights(data: Data, rows: range) -> Array:
    if data.weights is None:
        return np.ones(len(rows))
    return data.weights[rows.start : rows.stop]


def _zero_sums(data: Data, block: Array, n_blocks: int, rows: range) -> Moments:
    """Moments with the totals of these rows, and products that are still to be added."""
    labels = block[rows.start : rows.stop]
    w = _weights(data, rows)
    totals = [np.bincount(labels, values, n_blocks) for values in (None, w, np.log(w))]
    height, width = products_shape(data)
    return Moments(
        products=np.zeros((n_blocks, height, width)),
        squares=np.zeros((n_blocks, width)),
        totals=np.column_stack(totals),
        shift=np.concatenate([data.u_shift, data.x_shift, data.y_shift]),
        layout=data.layout,
        c=data.U.shape[1],
    )


def _sum_dense(data: Data, block: Array, n_blocks: int, rows: range) -> Moments:
    moments = _zero_sums(data, block, n_blocks, rows)
    height = moments.products.shape[1]
    for label, chunk in _chunks(data, block, rows):
        is_square = height == len(chunk)
        moments.products[label] += own_products(chunk) if is_square else chunk[:height] @ chunk.T
        moments.squares[label, height:] += np.einsum("qn,qn->q", chunk[height:], chunk[height:])
    moments.squares[:, :height] = np.diagonal(moments.products, axis1=1, axis2=2)
    return moments


def _chunks(data: Data, block: Array, rows: range) -> Iterator[tuple[int, Array]]:
    """A block's number, and d × any: some of its rows of [U X Y], shifted and times √weight."""
    parts = [
        (as_matrix(data.U), data.u_shift),
        (data.X, data.x_shift),
        (as_matrix(data.targets), data.y_shift),
    ]
    _, width = products_shape(data)
    for stretch in _stretches(rows, _chunk_rows(data)):
        labels = block[stretch.start : stretch.stop]
        by_block = np.argsort(labels, kind="stable")
        sqrt_w = np.sqrt(_weights(data, stretch))[by_block]
        chunk = np.empty((width, len(stretch)))
        first = 0
        for matrix, shift in parts:
            matrix.gather(
                by_block + stretch.start, shift, sqrt_w, chunk[first : first + len(shift)]
            )
            first += len(shift)

        start = 0
        for label, count in enumerate(np.bincount(labels)):
            if count:
                yield label, chunk[:, start : start + count]
            start += count


def _sum_sparse(data: Data, X: SparseMatrix, block: Array, n_blocks: int) -> Moments:
    """The same sums without filling X in. Only U and Y are dense."""
    moments = _zero_sums(data, block, n_blocks, range(data.n))
    height, width = products_shape(data)
    x = slice(moments.c, moments.n_regressors)
    others = np.delete(np.arange(width), x)  # the columns of U and Y
    has_row = others < height  # with many responses, the products have no rows for Y
    sqrt_w = np.sqrt(_weights(data, range(data.n)))
    dense = (np.hstack([data.U, data.targets]) - moments.shift[others]) * sqrt_w[:, None]

    blocks = [np.flatnonzero(block == label) for label in range(n_blocks)]
    parts = [dense[rows] for rows in blocks]
    x_products = X.products_by_block(data.x_shift, sqrt_w, blocks, parts)
    for label, (with_x, with_others) in enumerate(x_products):
        part = parts[label]
        products = moments.products[label]
        products[x, x] = with_x
        products[x, others] = with_others
        products[others[has_row], x] = with_others[:, has_row].T
        products[np.ix_(others[has_row], others)] = part[:, has_row].T @ part
        moments.squares[label, others] = np.einsum("nq,nq->q", part, part)
    moments.squares[:, :height] = np.diagonal(moments.products, axis1=1, axis2=2)
    return moments
