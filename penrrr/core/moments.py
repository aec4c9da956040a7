"""The cross-products of [U X Y] over blocks of rows, and the stand-in rows that they give.

Least squares needs nothing else of tall data. A few stand-in rows with the same cross-products take
the place of each fold's real ones. Squaring loses half of the digits, so where a column is nearly a
combination of the others, the stand-ins come from a QR factorization of the real rows instead.

[U X Y] has d columns. The first m of them, those of U and X, are called the regressors.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from penrrr.core.data import Data
from penrrr.core.gap_moments import GapMoments
from penrrr.core.kernels.jit import Array
from penrrr.core.layout import Layout
from penrrr.core.matrix import as_matrix
from penrrr.core.scaling import ROW_ROUNDING
from penrrr.core.split import Rows, Shifts, Split, StandInGaps

#: Beyond so many responses, only the diagonal of YᵀY is kept.
MANY_RESPONSES = 500
_DEPENDENT = 1e-13  # a column with less of its variance left is a combination of the others
_NEARLY_DEPENDENT = 1e-10  # and with less than this, the products keep too few digits of the rest
_CLEARLY_INDEPENDENT = 1e-4  # with more than this, the order of the columns is of no account


class _Factor(NamedTuple):
    """Rows of [U X Y] from a Cholesky factorization of the regressors' products."""

    rows: Array  # stored by columns, as the solver takes them, since a change of order is slow
    pivots: Array  # the independent regressors, in which the rows are a triangle

    def to_coefficients(self, m: int) -> Array:
        """V such that values on the rows, times V, are coefficients that give those values."""
        V = np.zeros((len(self.rows), m))
        if len(self.pivots):
            inverse, _ = lapack.dtrtri(self.rows[:, self.pivots])
            V[:, self.pivots] = inverse.T
        return V


class _StandIns(NamedTuple):
    """Rows of [U X Y] whose products with the regressors are the mean products of real rows."""

    rows: Array
    y_rest: Array  # what they lack of Y's own products: q × q, or its diagonal
    totals: Array  # of the real rows, as in `Moments`
    gaps: StandInGaps | None


@dataclass(frozen=True)
class Moments:
    """Weighted sums over each block of rows, taken about `shift`."""

    products: Array  # blocks × d × d; or blocks × m × d, with many responses
    squares: Array  # blocks × d: the whole diagonal
    totals: Array  # blocks × 3: the number of rows, Σ w and Σ log w
    shift: Array  # d
    layout: Layout
    c: int  # U's width
    triangles: Array | None = None  # blocks × m × d: each block's R from QR, where it was needed

    @property
    def n(self) -> int:
        return round(self.totals[:, 0].sum())

    @property
    def total_weight(self) -> float:
        return self.totals[:, 1].sum()

    @property
    def weighted(self) -> bool:
        return bool(self.totals[:, 2].any())

    @property
    def n_regressors(self) -> int:
        return self.c + self.layout.starts[-1]

    def block(self, i: int) -> "Moments":
        """The moments of one block alone."""
        one = slice(i, i + 1)
        return replace(
            self,
            products=self.products[one],
            squares=self.squares[one],
            totals=self.totals[one],
            triangles=None if self.triangles is None else self.triangles[one],
        )

    # Joining the moments of several parts of the data, each taken about its own shift

    def sums_about(self, shift: Array) -> tuple[Array, Array]:
        """`products` and `squares` about another shift."""
        move = self.shift - shift
        if not move.any():
            return self.products, self.squares
        # Σ w (a + s)(b + t) = Σ w a b + (Σ w a + s Σ w / 2) t + s (Σ w b + t Σ w / 2).
        # Column 0 is the intercept, so row 0 of the products has the plain sums, and Σ w first.
        sums = self.products[:, 0]
        half = sums + 0.5 * sums[:, :1] * move
        kept = self.products.shape[1]
        products = self.products + half[:, :kept, None] * move + move[:kept, None] * half[:, None]
        return products, self.squares + 2 * half * move

    def triangles_about(self, shift: Array) -> Array:
        """`triangles` about another shift."""
        m = self.n_regressors
        triangles = self.triangles
        if triangles is None:  # these rows lost nothing by squaring
            triangles = np.array([triangle(_pivoted_factor(M, m).rows, m) for M in self.products])
        return triangles + triangles[:, :, :1] * (self.shift - shift)

    def __add__(self, other: "Moments") -> "Moments":
        """The same blocks over both sets of rows."""
        other_products, other_squares = other.sums_about(self.shift)
        products = self.products + other_products
        triangles = None
        if _need_triangles([self, other], products):
            both = np.hstack([self.triangles_about(self.shift), other.triangles_about(self.shift)])
            triangles = np.array([triangle(rows, self.n_regressors) for rows in both])
        return replace(
            self,
            products=products,
            squares=self.squares + other_squares,
            totals=self.totals + other.totals,
            triangles=triangles,
        )

    @staticmethod
    def stack(parts: list["Moments"]) -> "Moments":
        """The blocks of all the parts, one after another."""
        first = parts[0]
        sums = [part.sums_about(first.shift) for part in parts]
        products = np.concatenate([own_products for own_products, _ in sums])
        squares = np.concatenate([own_squares for _, own_squares in sums])
        totals = np.vstack([part.totals for part in parts])
        triangles = None
        if _need_triangles(parts, products):
            triangles = np.concatenate([part.triangles_about(first.shift) for part in parts])
        return replace(
            first, products=products, squares=squares, totals=totals, triangles=triangles
        )

    # Stand-in rows. `blocks` marks the blocks that count. They are added, and never subtracted
    # from a total, which would lose digits.

    def mean_products(self, blocks: Array) -> Array:
        """The weighted mean of the products over these blocks' rows."""
        shares = blocks / self.totals[blocks, 1].sum()
        mean = shares @ self.products.reshape(len(blocks), -1)
        return mean.reshape(self.products.shape[1:])

    def _stand_ins(self, blocks: Array, gaps: GapMoments | None) -> _StandIns:
        m = self.n_regressors
        totals = self.totals[blocks].sum(axis=0)
        weight = totals[1]
        products = self.mean_products(blocks)
        own_gaps = None
        if self.triangles is None:
            factor = _plain_factor(products, m) if totals[0] >= m else None
            if factor is None:
                factor = _pivoted_factor(products, m)
            rows = factor.rows
            if gaps is not None:
                own_gaps = gaps.behind(blocks, totals, factor.to_coefficients(m))
        else:
            stacked = self.triangles[blocks].reshape(-1, products.shape[1])
            rows = triangle(stacked, m) / np.sqrt(weight)
        Y = rows[:, m:]
        if len(products) > m:
            y_rest = products[m:, m:] - Y.T @ Y
        else:
            y_rest = blocks / weight @ self.squares[:, m:] - (Y**2).sum(axis=0)
        return _StandIns(rows, y_rest, totals, own_gaps)

    def split(
        self, train: Array, test: Array | None = None, gaps: GapMoments | None = None
    ) -> Split:
        """A split whose rows stand in for those of the blocks that `train` and `test` mark.

        With `gaps`, the moments must have no `triangles`.
        """
        parts = [self._stand_ins(train, gaps)]
        if test is not None:
            parts.append(self._stand_ins(test, gaps))
        edges = [self.c, self.n_regressors]
        stacked = np.asfortranarray(np.vstack([part.rows for part in parts]))
        U, X, Y = np.split(stacked, edges, axis=1)
        data = Data(Y, as_matrix(X), U, self.layout, shifted_already=True)
        train_rows = _as_rows(data, parts[0], first=0)
        test_rows = None if test is None else _as_rows(data, parts[1], first=len(parts[0].rows))
        return Split(train_rows, test_rows, Shifts(*np.split(self.shift, edges)))


def _as_rows(data: Data, stand_ins: _StandIns, first: int) -> Rows:
    """The stand-ins, which are the rows of `data` from `first` on."""
    n, weight, log_weights = stand_ins.totals
    count = len(stand_ins.rows)
    return Rows(
        data,
        index=np.arange(first, first + count),
        w=np.ones(count),  # their products are means already
        n=round(n),
        weight=weight,
        observations=n,
        log_weights=log_weights - n * np.log(weight / n),
        y_rest=stand_ins.y_rest,
        gaps=stand_ins.gaps,
    )


def _plain_factor(products: Array, m: int) -> _Factor | None:
    """`_pivoted_factor` without the cost of pivoting; or None unless no column needs it."""
    R, failed = lapack.dpotrf(products[:m, :m].T)
    if failed or (np.diag(R) ** 2 <= _CLEARLY_INDEPENDENT * np.diag(products)[:m]).any():
        return None
    with_y, _ = lapack.dtrtrs(R, products[:m, m:], trans=1)
    return _Factor(np.hstack([R, with_y]), np.arange(m))


def _pivoted_factor(products: Array, m: int) -> _Factor:
    """Rows whose cross-products agree with the first m rows of `products`, by pivoted Cholesky."""
    size = np.sqrt(np.diag(products)[:m])
    size[size == 0] = 1.0
    correlations = products[:m, :m] / size
    correlations /= size[:, None]
    R, pivots, rank, _ = lapack.dpstrf(correlations.T, _DEPENDENT, overwrite_a=True)
    if not rank:
        return _Factor(np.zeros((1, products.shape[1])), np.zeros(0, int))
    R = np.tril(R[:rank].T).T
    order = pivots - 1  # LAPACK counts from 1
    independent = order[:rank]
    rows = np.empty((rank, products.shape[1]), order="F")
    rows[:, order] = R * size[order]
    with_y = products[independent, m:] / size[independent, None]
    rows[:, m:], _ = lapack.dtrtrs(R[:, :rank], with_y, trans=1)
    return _Factor(rows, independent)


def triangle(rows: Array, m: int) -> Array:
    """m rows whose first m columns have the same products, with all columns, as these rows'."""
    R = np.linalg.qr(rows, "r")[:m]
    return np.pad(R, [(0, m - len(R)), (0, 0)])


def is_nearly_dependent(products: Array, m: int) -> bool:
    """Whether any of the first m columns has little left, once the earlier ones are taken out."""
    gram = products[:, :m, :m].sum(axis=0)
    size = np.diag(gram)
    R, failed = lapack.dpotrf(gram + np.diag(size == 0), clean=False)  # zeros lose nothing
    return bool(failed or (np.diag(R) ** 2 < _NEARLY_DEPENDENT * size).any())


def keeps_digits_without_triangles(moments: Moments) -> bool:
    """Whether any column that nearly repeats the others does so exactly, as a copy does."""
    if moments.triangles is None:
        return True
    m = moments.n_regressors
    rows = moments.triangles[:, :, :m].reshape(-1, m)
    rows = rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    variances = np.linalg.svd(rows, compute_uv=False) ** 2
    return not ((variances > ROW_ROUNDING) & (variances < _NEARLY_DEPENDENT)).any()


def _need_triangles(parts: list[Moments], products: Array) -> bool:
    """Parts that are sound about their own shifts may be nearly dependent about a common one."""
    if any(part.triangles is not None for part in parts):
        return True
    first = parts[0]
    moved = any((part.shift != first.shift).any() for part in parts)
    return moved and is_nearly_dependent(products, first.n_regressors)
