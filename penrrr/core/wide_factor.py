"""A factor of many levels, reduced to the few directions that least squares can use.

At any optimum an orthonormal group's coefficients, and its gradient, lie in the span of its
products with Y and with the other columns. So a basis of that span can take the group's place.
"""

import numpy as np

from penrrr.core.data import Data
from penrrr.core.kernels.jit import Array
from penrrr.core.matrix import Centring, SparseMatrix
from penrrr.core.matrix.base import ColumnMoments
from penrrr.core.scaling import ROUNDING, ReducedGroup, orthonormalizer
from penrrr.core.split import Rows

_MANY = 300  # columns; no pilot regression, which counts its columns, takes a wider group
_CROWDED = 0.75  # columns a row, beyond which their number must show that a fit interpolates


def find_wide_factor(data: Data) -> int | None:
    """The group to reduce, if any: it has most of the columns, and one entry a row at most."""
    layout = data.layout
    if not (layout.is_least_squares and isinstance(data.X, SparseMatrix)):
        return None
    p = data.X.shape[1]
    if p > _CROWDED * (data.n - data.U.shape[1]):
        return None
    group = int(layout.widths.argmax())
    width = layout.widths[group]
    directions = p - width + data.Y.shape[1]
    if width > max(_MANY, directions) and data.X.has_one_entry_a_row(layout.span(group)):
        return group
    return None


class DummyCovariance:
    """G = diag(squares) − alongᵀ·along, the covariance of a factor's dummies net of c covariates.

    It is never formed. With D = diag(squares)^(−1/2), D·G·D is the identity less a matrix of rank
    c, so that one small SVD inverts it. All vectors are rows, with an entry for each level.
    """

    def __init__(self, squares: Array, along: Array) -> None:
        self.squares = squares
        self.along = along
        self.absent = squares == 0
        self._D = np.zeros(len(squares))
        self._D[~self.absent] = 1 / np.sqrt(squares[~self.absent])
        _, singular_values, self._V = np.linalg.svd(along * self._D, full_matrices=False)
        # Along V's rows, D·G·D has these eigenvalues. Along all other directions it has 1.
        eigenvalues = 1 - singular_values**2
        varies = eigenvalues > ROUNDING * len(squares)
        self._inverse_roots = np.zeros(len(eigenvalues))
        self._inverse_roots[varies] = 1 / np.sqrt(eigenvalues[varies])
        #: Coefficients whose scores the covariates explain in full.
        self._null_space = self._V[~varies] * self._D
        self.rank = int(np.count_nonzero(squares)) - len(self._null_space)

    def times(self, B: Array) -> Array:
        """B·G."""
        return B * self.squares - B @ self.along.T @ self.along

    def _times_inverse_root(self, M: Array) -> Array:
        """M·(D·G·D)^(−1/2), by the pseudo-inverse."""
        return M + (M @ self._V.T * (self._inverse_roots - 1)) @ self._V

    def solve(self, M: Array) -> Array:
        """B such that B·G = M."""
        half = self._times_inverse_root(M * self._D)
        return self._times_inverse_root(half) * self._D

    def directions(self, products: Array, metric: "DummyCovariance") -> Array:
        """Coefficients, orthonormal under G, that span the regressions with these products.

        The regressions are products·G⁻¹. Of the coefficients that give the same scores on these
        rows, each direction is the smallest under `metric`.
        """
        # With W = D·(D·G·D)^(−1/2), G⁻¹ = W·Wᵀ. So if the rows of `basis` are orthonormal and span
        # products·W, then basis·Wᵀ spans products·G⁻¹, and is orthonormal under G.
        whitened = self._times_inverse_root(products * self._D)
        norms = np.linalg.norm(whitened, axis=1, keepdims=True)
        whitened /= np.where(norms > 0, norms, 1.0)
        _, singular_values, basis = np.linalg.svd(whitened, full_matrices=False)
        basis[singular_values <= ROUNDING] = 0.0
        return self._smallest(self._times_inverse_root(basis) * self._D, metric)

    def _smallest(self, B: Array, metric: "DummyCovariance") -> Array:
        """For each row b of B, the b + v of least (b + v)·M·(b + v)ᵀ, where M is the `metric`.

        v ranges over the coefficients that have no scores on these rows: those of the absent
        levels, and the null space. So the answer is b's residual from a regression on both, under
        M. That is done in two steps, by the Frisch-Waugh-Lovell theorem.

        Say that a fold has levels a and b, and lacks c. It can tell b's effect from a's, but any
        value fits for c. The one of least variance over all the rows is the mean of the other two,
        weighted by their rows. The regression finds that, whichever level is the reference.
        """
        # M's block for the absent levels. A level whose square is zero drops out, with its `along`.
        among_absent = DummyCovariance(metric.squares * self.absent, metric.along)

        def net_of_absent(rows: Array) -> Array:
            return rows - among_absent.solve(metric.times(rows))

        B = net_of_absent(B)
        null = net_of_absent(self._null_space)
        null_gram = metric.times(null) @ null.T
        orthonormal = orthonormalizer(null_gram, size=null**2 @ metric.squares).T @ null
        return B - metric.times(B) @ orthonormal.T @ orthonormal


def reduce_factor(
    group: int, train: Rows, moments: ColumnMoments, whole: DummyCovariance | None
) -> tuple[ReducedGroup, DummyCovariance]:
    """The factor's few directions on these rows, and its covariance there.

    `whole` is its covariance on all the rows, where these are a fold's. In that metric, an absent
    level's fit does not depend on which level is the reference.
    """
    data = train.data
    X = data.X
    assert isinstance(X, SparseMatrix)
    own = data.layout.span(group)
    others = np.delete(np.arange(X.shape[1]), own)
    along = moments.along[:, own]
    variance = moments.variance[own]

    centring = Centring(train.index, data.x_shift, train.Q, moments.along)
    with_others = X.cross_covariance(centring, train.w, others, own)
    Y = (data.targets[train.index] - data.y_shift).T
    residuals = Y - (Y * train.w) @ train.Q.T @ train.Q
    with_y = X.take_columns(own).take_rows(train.index).left_times(residuals * train.w)

    covariance = DummyCovariance(np.where(variance > 0, moments.mean_square[own], 0.0), along)
    metric = DummyCovariance(variance, np.zeros_like(along)) if whole is None else whole
    directions = covariance.directions(np.vstack([with_others, with_y]), metric)
    return ReducedGroup(group, directions.T, covariance.rank), covariance
