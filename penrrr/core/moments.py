"""One pass over the rows: the cross-products of [U X Y], block by block."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import sparse

from penrrr.core.data import Data, Layout
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.linalg import gather

_CHUNK = 2048  # rows shifted at a time, so that they stay in cache for their product
_TASK = 1e9  # multiplications given to a thread at a time


@dataclass(frozen=True)
class Moments:
    """Weighted sums over each block of rows, taken about `shift`."""

    products: Array  # blocks × d × d
    totals: Array  # blocks × 3: rows, Σw and Σ log w
    shift: Array  # d
    layout: Layout
    c: int  # U's width

    @property
    def n(self) -> int:
        return round(self.totals[:, 0].sum())

    @property
    def weighted(self) -> bool:
        return bool(self.totals[:, 2].any())

    def _about(self, shift: Array) -> Array:
        """The products about another shift. Column 0 is the intercept, so row 0 has plain sums."""
        gap = self.shift - shift
        if not gap.any():
            return self.products
        half = self.products[:, 0] + 0.5 * self.products[:, 0, :1] * gap
        return self.products + half[:, :, None] * gap + gap[:, None] * half[:, None, :]

    def __add__(self, other: "Moments") -> "Moments":
        """The same blocks over both sets of rows."""
        products = self.products + other._about(self.shift)
        return replace(self, products=products, totals=self.totals + other.totals)

    def block(self, i: int) -> "Moments":
        return replace(self, products=self.products[i : i + 1], totals=self.totals[i : i + 1])

    @staticmethod
    def stack(parts: list["Moments"]) -> "Moments":
        """The blocks of all the parts."""
        products = np.concatenate([part._about(parts[0].shift) for part in parts])
        return replace(parts[0], products=products, totals=np.vstack([p.totals for p in parts]))

    def over(self, blocks: Array) -> tuple[Array, Array]:
        """The mean products and the totals over these blocks: added, never subtracted."""
        totals = self.totals[blocks].sum(axis=0)
        return np.tensordot(blocks / totals[1], self.products, 1), totals


def sum_moments(
    data: Data,
    block: Array,
    blocks: int,
    run: Callable[[Callable[[int], Moments], Iterable[int]], Iterator[Moments]] = map,
) -> Moments:
    """The moments of each block. The order of the sums is fixed, whatever `run` is."""
    shift = np.concatenate([data.u_shift, data.x_shift, data.shift(data.targets)])
    size = max(_CHUNK, int(_TASK / len(shift) ** 2) // _CHUNK * _CHUNK)
    add = _add_sparse if sparse.issparse(data.X) else _add_dense
    size = data.n if add is _add_sparse else size

    def task(first: int) -> Moments:
        rows = slice(first, first + size)
        labels = block[rows]
        w = np.ones(len(labels)) if data.weights is None else data.weights[rows]
        totals = np.array([np.bincount(labels, each, blocks) for each in (None, w, np.log(w))])
        products = np.zeros((blocks, len(shift), len(shift)))
        add(products, data, rows, labels, np.sqrt(w), shift)
        return Moments(products, totals.T, shift, data.layout, data.U.shape[1])

    return reduce(Moments.__add__, run(task, range(0, data.n, size)))


def _add_dense(
    products: Array, data: Data, rows: slice, labels: Array, root: Array, shift: Array
) -> None:
    for first in range(0, len(labels), _CHUNK):
        here = labels[first : first + _CHUNK]
        order = np.argsort(here, kind="stable")
        chunk, at = np.empty((len(shift), len(order))), 0
        for M in data.U, data.X, data.targets:
            columns = slice(at, at := at + M.shape[1])
            picked = order + (rows.start + first)
            gather(M, picked, shift[columns], root[order + first], chunk[columns])
        ends = np.cumsum(np.bincount(here))
        for label, (start, end) in enumerate(zip([0, *ends], ends)):
            if end > start:
                products[label] += chunk[:, start:end] @ chunk[:, start:end].T


def _add_sparse(
    products: Array, data: Data, _: slice, labels: Array, root: Array, shift: Array
) -> None:
    c, p = data.U.shape[1], data.X.shape[1]
    x, rest = slice(c, c + p), np.r_[:c, c + p : len(shift)]
    X = sparse.csr_array(data.shifted(slice(None), slice(None)).multiply(root[:, None]))
    D = (np.hstack([data.U, data.targets]) - shift[rest]) * root[:, None]
    for label, out in enumerate(products):
        rows = np.flatnonzero(labels == label)
        part, dense = X[rows], D[rows]
        out[x, x] = (part.T @ part).toarray()
        out[x, rest] = part.T @ dense
        out[rest, x] = out[x, rest].T
        out[np.ix_(rest, rest)] = dense.T @ dense
