"""Least squares from the rows: the route for wide data, which never forms all of G."""

from typing import Any

import numpy as np
from scipy import sparse

from penrrr.core.control import stop_flag
from penrrr.core.data import Data
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Fits, Problem, Work, check_size
from penrrr.core.scaling import ROUNDING, Scaling, covariate_basis

_CACHE = 200_000  # entries of X shifted at a time


def _dense(M: Any) -> Array:
    return M.toarray() if sparse.issparse(M) else M


class Part:
    """The training or the held-out rows, with weights that sum to one."""

    Q: Array  # the covariates in the training rows' orthonormal basis, c × n
    Y: Array  # what is left of the responses, q × n

    def __init__(self, data: Data, rows: Array) -> None:
        self.rows = rows
        w = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        self.weight = float(w.sum())
        self.w = w / self.weight
        self.U = (data.U[rows] - data.u_shift).T


class Columns:
    """Z: a working set's columns on some rows, less the covariates and standardized."""

    def __init__(self, Z: Any) -> None:
        self.Z = Z

    def __len__(self) -> int:
        return self.Z.shape[0]

    def times(self, B: Array) -> Array:
        """B·Zᵀ."""
        return B @ self.Z.T

    def against(self, R: Array) -> Array:
        """R·Z."""
        return R @ self.Z

    def rows(self, columns: Array) -> Array:
        """These columns, as the rows of a dense array."""
        return self.Z.T[columns]

    def gram(self, w: Array) -> Array:
        root = self.Z * np.sqrt(w)[:, None]
        return root.T @ root


class SparseColumns(Columns):
    """The same, with the centring and scaling left implicit so that nothing fills in."""

    def __init__(self, X: Any, Q: Array, along: Array, work: Work) -> None:
        self.Z, self.Q, self.along = X, Q, along
        self.scaling, self.groups = work.problem.scaling, work.groups

    def times(self, B: Array) -> Array:
        raw = self.scaling.whiten(B, self.groups, back=True)
        return raw @ self.Z.T - (raw @ self.along.T) @ self.Q

    def against(self, R: Array) -> Array:
        return self.scaling.whiten(R @ self.Z - (R @ self.Q.T) @ self.along, self.groups)

    def rows(self, columns: Array) -> Array:
        return self.times(1.0 * (columns[:, None] == np.arange(self.Z.shape[1])))

    def gram(self, w: Array) -> Array:
        raw = (self.Z.T @ self.Z.multiply(w[:, None])).toarray() - self.along.T @ self.along
        return self.scaling.whiten(self.scaling.whiten(raw, self.groups).T, self.groups)


class RowsProblem(Problem):
    """`train` and `test` are row numbers; `whole` is the problem on all rows. X is never copied."""

    def __init__(
        self, data: Data, train: Array, test: Array | None = None, whole: Problem | None = None
    ) -> None:
        self.data, self.layout, self.n = data, data.layout, len(train)
        self.train = Part(data, train)
        self.parts = [self.train] if test is None else [self.train, Part(data, test)]
        self.test = self.parts[-1]
        self.test_weight = self.test.weight
        w, U = self.train.w, self.train.U
        self.log_weights = float(np.log(w * self.n).sum())
        self.u_basis = covariate_basis((U * w) @ U.T, self.layout.intercept)
        self.u_rank = self.u_basis.shape[1]
        for part in self.parts:
            part.Q = self.u_basis.T @ part.U
        y_on_u = self.take_responses(whole)
        self._scan(whole)
        x_on_u = self.unshift(self.u_basis @ self.along, data.u_shift, data.x_shift)
        self.on_u = np.hstack([x_on_u, y_on_u])

    def take_responses(self, whole: Problem | None) -> Array:
        """Set `working`, the weighted residuals of the null model, and return Y's fit on U."""
        data, train = self.data, self.train
        shift = data.shift(data.targets)
        for part in self.parts:
            part.Y = (data.targets[part.rows] - shift).T
        size, along = train.Y**2 @ train.w, (train.Y * train.w) @ train.Q.T
        self.y_total = size - (along[:, 0] ** 2 if self.layout.intercept else 0.0)
        for part in self.parts:
            part.Y = part.Y - along @ part.Q
        self.y_variance = train.Y**2 @ train.w
        factor = self.scale_responses(size, self.layout.standardize_y, whole)
        self.working = train.Y * factor[:, None] * train.w
        return self.unshift(self.u_basis @ along.T, data.u_shift, shift)

    def _spread(self, R: Array) -> Array:
        """Training rows' values over all rows, so that X itself can be multiplied."""
        out = np.zeros((len(R), self.data.n))
        out[:, self.train.rows] = R
        return out

    def _scan(self, whole: Problem | None) -> None:
        """One pass over X for each column's fit on the covariates, its variance and its S."""
        data, train, c, p = self.data, self.train, self.u_rank, self.layout.starts[-1]
        left = self._spread(np.vstack([train.Q * train.w, self.working, train.w]))
        products, size = np.empty((len(left) - 1, p)), np.empty(p)
        step = p if sparse.issparse(data.X) else max(_CACHE // data.n, 64)
        for first in range(0, p, step):
            stop_flag()
            columns = slice(first, first + step)
            X = data.shifted(slice(None), columns)
            products[:, columns] = left[:-1] @ X
            X *= X
            size[columns] = left[-1] @ X
        self.along = products[:c].copy()

        def block(columns: slice) -> Array:
            X, along = data.shifted(train.rows, columns), self.along[:, columns]
            return _dense(X.T @ (X * train.w[:, None])) - along.T @ along

        variance = size - np.einsum("cp,cp->p", self.along, self.along)
        self.scaling = Scaling(self.layout, variance, size, block, whole.scaling if whole else None)
        self.strength = np.sqrt(self.group_squares(products[c:]))

    def design(self, work: Work, part: Part | None = None) -> Columns:
        part = part or self.train
        X, along = self.data.shifted(part.rows, work.columns), self.along[:, work.columns]
        if sparse.issparse(X):
            return SparseColumns(X, part.Q, along, work)
        X -= along[0] if self.u_rank == 1 and self.layout.intercept else part.Q.T @ along
        return Columns(self.scaling.whiten(X, work.groups))

    def gram(self, work: Work) -> Array:
        return work.Z.gram(self.train.w)

    def extend(self, work: Work, groups: Array) -> Work:
        grown, old = super().extend(work, groups), len(work.columns)
        if old and not sparse.issparse(self.data.X):  # keep what is already computed
            new, size = Work(self, groups), len(grown.columns)
            check_size(size, size)
            grown.Z = Columns(np.concatenate([work.Z.Z.T, new.Z.Z.T]).T)
            grown.S = np.hstack([work.S, new.S])
            grown.G = G = np.empty((size, size))
            np.matmul(new.Z.Z.T * self.train.w, work.Z.Z, out=G[old:, :old])
            G[:old, :old], G[:old, old:], G[old:, old:] = work.G, G[old:, :old].T, new.G
        return grown

    def cross(self, work: Work) -> Array:
        return work.Z.against(self.working)

    def scores(self, fits: Fits, Z: Columns) -> Array:
        """L × r × n."""
        L, r, k = fits.B.shape
        return Z.times(fits.B.reshape(L * r, k)).reshape(L, r, len(Z))

    def correlate(self, fits: Fits) -> Array:
        return self.against_all(self.scores(fits, fits.work.Z) * self.train.w)[0]

    def against_all(self, R: Array) -> Array:
        """R·X, for any × r × n values on the training rows."""
        flat = self._spread(R.reshape(-1, self.n)) @ self.data.X
        return flat.reshape(*R.shape[:2], self.data.X.shape[1])

    def gradients(self, fits: Fits, null_views: Array) -> Array:
        R = np.concatenate([fits.A, null_views]) @ self.working
        R[: len(fits)] -= self.scores(fits, fits.work.Z) * self.train.w
        return self.against_all(R)

    def score_moments(self, fits: Fits, held_out: bool) -> tuple[Array, Array, Array]:
        part = self.test if held_out else self.train
        F = self.scores(fits, self.design(fits.work, part) if held_out else fits.work.Z)
        weighted = F * part.w
        return weighted @ F.transpose(0, 2, 1), weighted @ part.Y.T, part.Y**2 @ part.w

    def _basis(self, plain: bool) -> Array:
        p = len(self.everything.columns)
        if p <= self.n:
            return super()._basis(plain)
        check_size(self.n, p)
        root = self.everything.Z.against(np.diag(np.sqrt(self.train.w)))
        values, vectors = np.linalg.eigh(root @ root.T)
        keep = values > ROUNDING * values.sum()
        return root.T @ (vectors[:, keep] / values[keep])
