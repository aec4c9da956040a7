"""X on one split's rows, with the covariates taken out and the groups standardized.

The result is called Z. It is never formed whole, only for the groups of a working set.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.linalg import products
from penrrr.core.levels import Levels, wide_factor
from penrrr.core.rows import Rows, Split
from penrrr.core.scaling import ROUNDING, ROW_ROUNDING, Scaling
from penrrr.core.threads import stop_flag
from penrrr.errors import InputError

#: The most entries (4 GB) in a Gram matrix or a dense part of Z.
MAX_ENTRIES = 500_000_000
_FEW_ROWS = 24
_CACHE = 200_000  # entries of X that are centred at a time


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_ENTRIES:
        raise InputError(
            f"This fit keeps so many columns that it needs a dense {rows:,} × {columns:,} matrix; "
            f"the limit is {MAX_ENTRIES:,} entries. Use a penalty that drops terms, or raise lam."
        )


def _flat(M: Array) -> Array:
    """A stack of matrices as one, so that a single product serves them all."""
    return M.reshape(math.prod(M.shape[:-1]), M.shape[-1])


def _products(R: Array, M: Any) -> Array:
    """R·Mᵀ. For a few rows of R, BLAS would spend most of its time copying M."""
    if len(R) > _FEW_ROWS or sparse.issparse(M) or not M.flags.c_contiguous:
        return R @ M.T
    products(np.ascontiguousarray(R), M, out := np.empty((len(R), len(M))))
    return out


class Columns:
    """Some of Z's columns, as the rows of a dense array."""

    def __init__(self, dense: Array) -> None:
        self.dense = dense

    def times(self, B: Array) -> Array:
        """B·Zᵀ, along B's last axis."""
        flat = _flat(B) @ self.dense
        return flat.reshape(*B.shape[:-1], self.dense.shape[1])

    def transpose_times(self, R: Array) -> Array:
        """R·Z."""
        return _products(R, self.dense)

    def gram(self, w: Array) -> Array:
        even = w.min() == w.max()  # then no weighted copy is needed
        root = self.dense if even else self.dense * np.sqrt(w)
        gram = root @ root.T
        gram *= w[0] if even else 1.0
        return gram


class SparseColumns:
    """The same for sparse X, with the centring and scaling implicit so that nothing fills in."""

    def __init__(self, X: Any, Q: Array, along: Array, scaling: Scaling, groups: Array) -> None:
        self.X, self.Q, self.along, self.scaling, self.groups = X, Q, along, scaling, groups

    @cached_property
    def dense(self) -> Array:
        check_size(*self.X.shape)
        Z = self.scaling.standardize(self.X.toarray() - self.Q.T @ self.along, self.groups)
        return np.ascontiguousarray(Z.T)

    def times(self, B: Array) -> Array:
        raw = _flat(self.scaling.to_original(B, self.groups))
        return (raw @ self.X.T - (raw @ self.along.T) @ self.Q).reshape(
            *B.shape[:-1], self.X.shape[0]
        )

    def transpose_times(self, R: Array) -> Array:
        return self.scaling.standardize(R @ self.X - (R @ self.Q.T) @ self.along, self.groups)

    def gram(self, w: Array) -> Array:
        raw = (self.X.T @ self.X.multiply(w[:, None])).toarray() - self.along.T @ self.along
        half = self.scaling.standardize(raw, self.groups)
        return np.ascontiguousarray(self.scaling.standardize(half.T, self.groups))


class Predictors:
    """`whole` is the same on all rows, where these are a fold's. X itself is never copied."""

    def __init__(self, split: Split, whole: "Predictors | None" = None) -> None:
        self.split = split
        data, train = split.data, split.train
        self.sparse, p = sparse.issparse(data.X), data.X.shape[1]
        self.along = np.empty((split.u_rank, p))  # each column's fit on the covariates
        variance, weighted = np.empty(p), train.Q * train.w
        step = p if self.sparse else max(_CACHE // len(train.w), 64)
        for part in (slice(first, first + step) for first in range(0, p, step)):
            stop_flag()
            X = data.shifted(train.index, part)
            self.along[:, part] = weighted @ X
            if not self.sparse:
                X -= (self.along[:, part].T @ train.Q).T
            X *= X
            variance[part] = train.w @ X
        size = np.einsum("cp,cp->p", self.along, self.along)
        variance, size = (variance - size, variance) if self.sparse else (variance, variance + size)
        live = variance > (ROUNDING if self.sparse else ROW_ROUNDING) * size
        reference = whole.scaling if whole else None
        self.factor: int | None = whole.factor if whole else wide_factor(data)
        variance *= live
        cut = {} if (g := self.factor) is None else {g: self._cut(g, size * live, variance, whole)}
        self.scaling: Scaling = Scaling(split.layout, variance, self._block, reference, cut)
        self.layout = self.scaling.narrow
        self.p = int(self.layout.starts[-1])  # Z's columns: X's, unless a factor is cut down

    def _cut(
        self, g: int, squares: Array, variance: Array, whole: "Predictors | None"
    ) -> tuple[Array, int]:
        """The thin block of a wide factor, and the factor's rank."""
        data, train = self.split.data, self.split.train
        own = slice(*data.layout.starts[g : g + 2])
        X = data.shifted(train.index, own)
        others = data.shifted(train.index, np.delete(np.arange(len(squares)), own))
        others = sparse.hstack([others, sparse.csc_array(data.targets[train.index] - data.y_shift)])
        others, along = others.T.multiply(train.w), self.along[:, own]
        products = (others @ X).toarray() - others @ train.Q.T @ along
        self.levels: Levels = Levels(squares[own], along)
        # In the whole data's metric, an absent level's fit does not depend on the reference level.
        metric = whole.levels if whole else Levels(variance[own], 0 * along)
        return self.levels.directions(products, metric).T, self.levels.rank

    def _centred(self, rows: Rows, columns: Array | slice) -> Array:
        X = self.split.data.shifted(rows.index, columns)
        X -= (self.along[:, columns].T @ rows.Q).T
        return X

    def _block(self, columns: slice) -> Array:
        train = self.split.train
        if not self.sparse:
            return Columns(self._centred(train, columns).T).gram(train.w)
        X, along = self.split.data.shifted(train.index, columns), self.along[:, columns]
        return (X.T @ X.multiply(train.w[:, None])).toarray() - along.T @ along

    def columns(self, groups: Array, rows: Rows) -> Columns | SparseColumns:
        """These groups' columns of Z, on the training or the held-out rows."""
        columns = self.split.layout.columns(groups)[0]
        if self.sparse:
            X = self.split.data.shifted(rows.index, columns)
            along = self.along[:, columns]
            if self.factor is None:
                return SparseColumns(X, rows.Q, along, self.scaling, groups)
            check_size(width := self.layout.widths[groups].sum(), len(rows.w))
            T = sparse.csr_array(self.scaling.to_original(np.eye(width), groups))
            return Columns((T @ X.T).toarray() - T @ along.T @ rows.Q)
        check_size(len(columns), len(rows.w))
        Z, at, step = np.empty((len(columns), len(rows.w))), 0, max(_CACHE // len(rows.w), 64)
        for first in range(0, len(groups), step):  # a few at a time, to spare copies of them all
            some = groups[first : first + step]
            part = self._centred(rows, self.layout.columns(some)[0])
            Z[at : (at := at + part.shape[1])] = self.scaling.standardize(part, some).T
        return Columns(Z)

    def transpose_times(self, R: Array) -> Array:
        """R·X for all of X's own columns. R is on the training rows, and free of the covariates."""
        data = self.split.data
        spread = np.zeros((len(flat := _flat(R)), data.n))
        spread[:, self.split.train.index] = flat
        return _products(spread, data.X.T).reshape(*R.shape[:-1], data.X.shape[1])

    def gradient_squares(self, R: Array) -> Array:
        """Each group's ‖R·Z‖², for R of shape any × r × n."""
        return self.scaling.group_squares(self.transpose_times(R))

    def on_covariates(self) -> Array:
        """c × p: the least-squares fit of X on U."""
        return self.split.on_covariates(self.along, self.split.data.x_shift, of_y=False)

    def _batches(self) -> list[Array]:
        """All the groups, a few at a time."""
        batch = self.layout.starts[:-1] // max(10 * _CACHE // len(self.split.train.w), 256)
        return np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1)

    def principal_axes(
        self, exact: bool, factors: Array | None
    ) -> tuple[Array, Array, Array, Array]:
        """Z's principal components: their variances, and their unit scores on both sets of rows.

        Each column is first divided by the root of its factor, if there are `factors`.
        The last item is the map from them to Z's columns; for wide data, to the training rows.
        `exact` takes them from Z itself, and not from its square. That is slower, but tells
        apart columns that differ only in their seventh digit.
        """
        train, test = self.split.train, self.split.test
        root, everything = np.sqrt(train.w), np.arange(len(self.layout.widths))
        if self.p <= len(root):
            check_size(self.p, self.p)
            Z = self.columns(everything, train)
            sd = np.sqrt(self.scaling.curvature.repeat(self.layout.widths) if exact else 1.0)
            if factors is not None:
                sd = sd * np.sqrt(factors)
            if exact and isinstance(Z, Columns):
                R = np.linalg.qr((Z.dense * root).T / sd, "r")
                _, sizes, V = np.linalg.svd(R)
                variances, keep = sizes**2, sizes**2 > ROW_ROUNDING * self.p
            else:
                variances, V = np.linalg.eigh(Z.gram(train.w) / np.outer(sd, sd))
                V, keep = V.T, variances > ROUNDING * variances.sum()
            T = V[keep] / np.sqrt(variances[keep, None]) / sd
            scores = Z.times(T)
            held = scores if test is train else self.columns(everything, test).times(T)
            return variances[keep], scores, held, T
        check_size(len(root), len(root))
        K, cross = np.zeros((len(root), len(root))), np.zeros((len(root), len(test.w)))
        for groups in self._batches():
            stop_flag()
            part = divided = self.columns(groups, train).dense * root
            if factors is not None:
                divided = part / factors[self.layout.columns(groups)[0], None]
            K += divided.T @ part
            cross += 0.0 if test is train else divided.T @ self.columns(groups, test).dense
        variances, U = np.linalg.eigh(K)
        keep = variances > ROUNDING * variances.sum()
        variances, U = variances[keep], U.T[keep]
        T = U / variances[:, None]
        return variances, U / root, U / root if test is train else T @ cross, T * root
