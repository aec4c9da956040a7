"""One pass over tall data: the cross-products of [U X Y], block by block.

Least squares needs nothing else. A few stand-in rows with the same cross-products then take the
place of each fold's real ones. Squaring loses half of the digits, so where a column is nearly a
combination of the others, a second pass takes those rows from a QR factorization instead.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from penrrr.core.data import Data, Layout
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.linalg import gather
from penrrr.core.rows import Rows, Split

#: Beyond so many responses, only the diagonal of YᵀY is kept.
MANY_RESPONSES = 500
_CHUNK = 2048  # rows shifted at a time, so that they stay in cache for their product
_CHUNK_ENTRIES = 2_000_000  # and at most this many entries
_TASK = 1e9  # multiplications given to a thread at a time
_DEPENDENT = 1e-13  # a column with less of its variance left is a combination of the others
_NEARLY = 1e-10  # and with less than this, the products keep too few digits of what is left


@dataclass(frozen=True)
class Moments:
    """Weighted sums over each block of rows, taken about `shift`."""

    products: Array  # blocks × d × d; with many responses, only the rows of U and X
    squares: Array  # blocks × d: the whole diagonal
    totals: Array  # blocks × 3: rows, Σw and Σ log w
    shift: Array  # d
    layout: Layout
    c: int  # U's width
    roots: Array | None = None  # blocks × (c + p) × d: R with RᵀR as the products, if from QR

    @property
    def n(self) -> int:
        return round(self.totals[:, 0].sum())

    @property
    def weighted(self) -> bool:
        return bool(self.totals[:, 2].any())

    def _about(self, shift: Array) -> tuple[Array, Array]:
        """The sums about another shift. Column 0 is the intercept, so row 0 has plain sums."""
        gap, m = self.shift - shift, self.products.shape[1]
        if not gap.any():
            return self.products, self.squares
        half = self.products[:, 0] + 0.5 * self.products[:, 0, :1] * gap
        products = self.products + half[:, :m, None] * gap + gap[:m, None] * half[:, None, :]
        return products, self.squares + 2 * half * gap

    def _roots_about(self, shift: Array) -> Array:
        roots = self.roots
        if roots is None:  # these rows lost nothing by squaring
            m = self.c + self.layout.starts[-1]
            roots = np.array([_triangle(_cholesky(M, m), m) for M in self.products])
        return roots + roots[:, :, :1] * (self.shift - shift)

    def __add__(self, other: "Moments") -> "Moments":
        """The same blocks over both sets of rows."""
        products, squares = other._about(self.shift)
        sums = self.products + products, self.squares + squares, self.totals + other.totals
        roots = None
        if _need_roots([self, other], sums[0]):
            both = np.hstack([each._roots_about(self.shift) for each in (self, other)])
            roots = np.array([_triangle(rows, len(rows) // 2) for rows in both])
        return Moments(*sums, self.shift, self.layout, self.c, roots)

    def block(self, i: int) -> "Moments":
        at = slice(i, i + 1)
        sums = self.products[at], self.squares[at], self.totals[at]
        roots = None if self.roots is None else self.roots[at]
        return Moments(*sums, self.shift, self.layout, self.c, roots)

    @staticmethod
    def stack(parts: list["Moments"]) -> "Moments":
        """The blocks of all the parts."""
        first, roots = parts[0], None
        products, squares = map(np.concatenate, zip(*(p._about(first.shift) for p in parts)))
        totals = np.vstack([part.totals for part in parts])
        if _need_roots(parts, products):
            roots = np.concatenate([part._roots_about(first.shift) for part in parts])
        return replace(first, products=products, squares=squares, totals=totals, roots=roots)

    def over(self, blocks: Array) -> tuple[Array, Array]:
        """The mean products and the totals over these blocks: added, never subtracted."""
        totals = self.totals[blocks].sum(axis=0)
        flat = blocks / totals[1] @ self.products.reshape(len(blocks), -1)
        return flat.reshape(self.products.shape[1:]), totals

    def _stand_ins(self, blocks: Array) -> tuple[Array, Array, Array]:
        """R with RᵀR as the mean products; Y's rest; the totals."""
        (M, totals), m = self.over(blocks), self.c + self.layout.starts[-1]
        if self.roots is None:
            rows = _cholesky(M, m)
        else:
            rows = _triangle(self.roots[blocks].reshape(-1, M.shape[1]), m) / np.sqrt(totals[1])
        Y = rows[:, m:]
        if len(M) > m:
            return rows, M[m:, m:] - Y.T @ Y, totals
        return rows, blocks / totals[1] @ self.squares[:, m:] - (Y**2).sum(axis=0), totals

    def split(self, train: Array, test: Array | None = None) -> Split:
        """Stand-ins for the rows of these blocks."""
        parts = [self._stand_ins(blocks) for blocks in (train, test) if blocks is not None]
        block = np.asfortranarray(np.vstack([part[0] for part in parts]))
        c, m = self.c, self.c + self.layout.starts[-1]
        data = Data(block[:, m:], block[:, c:m], block[:, :c], self.layout, shifted_already=True)
        found, at = [], 0
        for rows, rest, (n, weight, logs) in parts:
            index, logs = np.arange(at, at := at + len(rows)), logs - n * np.log(weight / n)
            found.append(Rows(data, index, np.ones(len(index)), round(n), weight, n, logs, rest))
        return Split(found[0], None if test is None else found[1], self.shift)


def _cholesky(M: Array, m: int) -> Array:
    """Rows whose products are M's first m rows, by a pivoted Cholesky factor."""
    size = np.sqrt(np.diag(M)[:m])
    size[size == 0] = 1.0
    R, order, rank, _ = lapack.dpstrf(M[:m, :m] / size / size[:, None], _DEPENDENT)
    if not rank:
        return np.zeros((1, M.shape[1]))
    R, order, rows = np.triu(R[:rank]), order - 1, np.empty((rank, M.shape[1]))
    rows[:, order] = R * size[order]
    leading = M[order[:rank], m:] / size[order[:rank], None]
    rows[:, m:] = lapack.dtrtrs(R[:, :rank], leading, trans=1)[0]
    return rows


def _triangle(rows: Array, m: int) -> Array:
    """m rows whose first m columns have the same products, with all columns, as these rows'."""
    R = np.linalg.qr(rows, "r")[:m]
    return np.pad(R, [(0, m - len(R)), (0, 0)])


def _nearly_dependent(products: Array, m: int) -> bool:
    """Whether any of the first m columns has little left, once the earlier ones are taken out."""
    M = products[:, :m, :m].sum(axis=0)
    size = np.diag(M)
    R, failed = lapack.dpotrf(M + np.diag(size == 0), clean=False)  # zeros lose nothing
    return bool(failed or (np.diag(R) ** 2 < _NEARLY * size).any())


def _need_roots(parts: list[Moments], products: Array) -> bool:
    """Parts that are sound about their own shifts may be nearly dependent about a common one."""
    first = parts[0]
    if any(part.roots is not None for part in parts):
        return True
    moved = any((part.shift != first.shift).any() for part in parts)
    return moved and _nearly_dependent(products, first.c + first.layout.starts[-1])


def stored_size(data: Data) -> tuple[int, int]:
    """The shape of one block's products."""
    q, m = data.Y.shape[1], data.U.shape[1] + data.X.shape[1]
    return m if q > MANY_RESPONSES else m + q, m + q


def sum_moments(
    data: Data,
    block: Array,
    blocks: int,
    run: Callable[[Callable[[int], Moments], Iterable[int]], Iterator[Moments]] = map,
) -> Moments:
    """The moments of each block. The order of the sums is fixed, whatever `run` is."""
    shift = np.concatenate([data.u_shift, data.x_shift, data.y_shift])
    m, d = stored_size(data)
    size = max(_CHUNK, int(_TASK / (m * d)) // _CHUNK * _CHUNK)
    add = _add_sparse if sparse.issparse(data.X) else _add_dense
    size = data.n if add is _add_sparse else size

    k, firsts = data.U.shape[1] + data.X.shape[1], range(0, data.n, size)

    def part(first: int) -> tuple[slice, Array, Array]:
        labels = block[rows := slice(first, first + size)]
        return rows, labels, np.ones(len(labels)) if data.weights is None else data.weights[rows]

    def task(first: int) -> Moments:
        rows, labels, w = part(first)
        totals = np.array([np.bincount(labels, each, blocks) for each in (None, w, np.log(w))])
        sums = np.zeros((blocks, m, d)), np.zeros((blocks, d))
        moments = Moments(*sums, totals.T, shift, data.layout, data.U.shape[1])
        add(moments, data, rows, labels, np.sqrt(w))
        moments.squares[:, :m] = np.diagonal(moments.products, 0, 1, 2)
        return moments

    moments = reduce(Moments.__add__, run(task, firsts))
    if add is _add_sparse or data.n <= k or not _nearly_dependent(moments.products, k):
        return moments
    roots = np.zeros((blocks, k, d))
    for first in firsts:
        rows, labels, w = part(first)
        for label, chunk in _chunks(data, shift, rows, labels, np.sqrt(w)):
            roots[label] = _triangle(np.vstack([roots[label], chunk.T]), k)
    return replace(moments, roots=roots)


def _chunks(
    data: Data, shift: Array, rows: slice, labels: Array, root: Array
) -> Iterator[tuple[int, Array]]:
    """A block's number and some of its rows, shifted and weighted, as columns."""
    d = len(shift)
    step = min(_CHUNK, max(_CHUNK_ENTRIES // d, 256))
    for first in range(0, len(labels), step):
        here = labels[first : first + step]
        order = np.argsort(here, kind="stable")
        chunk, at = np.empty((d, len(order))), 0
        for M in data.U, data.X, data.targets:
            columns = slice(at, at := at + M.shape[1])
            picked = order + (rows.start + first)
            gather(M, picked, shift[columns], root[order + first], chunk[columns])
        ends = np.cumsum(np.bincount(here))
        for label, (start, end) in enumerate(zip([0, *ends], ends)):
            if end > start:
                yield label, chunk[:, start:end]


def _add_dense(moments: Moments, data: Data, rows: slice, labels: Array, root: Array) -> None:
    m = moments.products.shape[1]
    for label, part in _chunks(data, moments.shift, rows, labels, root):
        moments.products[label] += part[:m] @ part.T
        moments.squares[label, m:] += np.einsum("qn,qn->q", part[m:], part[m:])


def _add_sparse(moments: Moments, data: Data, _: slice, labels: Array, root: Array) -> None:
    (m, d), c, p = moments.products.shape[1:], data.U.shape[1], data.X.shape[1]
    x, rest = slice(c, c + p), np.r_[:c, c + p : d]
    kept = rest < m
    X = sparse.csr_array(data.shifted(slice(None), slice(None)).multiply(root[:, None]))
    D = (np.hstack([data.U, data.targets]) - moments.shift[rest]) * root[:, None]
    for label, out in enumerate(moments.products):
        rows = np.flatnonzero(labels == label)
        part, dense = X[rows], D[rows]
        out[x, x] = (part.T @ part).toarray()
        out[x, rest] = part.T @ dense
        out[rest[kept], x] = out[x, rest[kept]].T
        out[np.ix_(rest[kept], rest)] = dense[:, kept].T @ dense
        moments.squares[label, rest] = np.einsum("nq,nq->q", dense, dense)
