"""Least squares from stored moments: the route for tall data, which never revisits a row."""

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.moments import Moments
from penrrr.core.problem import Fits, Problem, Work
from penrrr.core.scaling import Scaling, covariate_basis


class GramProblem(Problem):
    """`train` and `test` mark blocks of `moments`; `whole` is the problem on all rows."""

    def __init__(
        self,
        moments: Moments,
        train: Array,
        test: Array | None = None,
        whole: Problem | None = None,
    ) -> None:
        self.layout = layout = moments.layout
        c, p = moments.c, layout.starts[-1]
        M, (count, weight, log_weights) = moments.over(train)
        self.n = round(count)
        self.log_weights = log_weights - count * np.log(weight / count)

        basis = covariate_basis(M[:c, :c], layout.intercept)
        self.u_rank = basis.shape[1]
        along = basis.T @ M[:c, c:]
        K, R, size = basis @ along, M[c:, c:] - along.T @ along, np.diag(M)[c:]
        self.on_u = self.unshift(K, moments.shift[:c], moments.shift[c:])
        self.XX, self.YX, self.y_variance = R[:p, :p], R[p:, :p], np.diag(R)[p:]
        self.y_total = size[p:] - layout.intercept * M[0, c + p :] ** 2
        self.scaling = Scaling(
            layout, np.diag(R)[:p], size[:p], lambda at: R[at, at], whole.scaling if whole else None
        )
        self.S = self.YX * self.scale_responses(size[p:], layout.standardize_y, whole)[:, None]
        self.strength = np.sqrt(self.group_squares(self.S))

        if test is not None:  # the held-out rows lose the training rows' fit on U, not their own
            M, (_, self.test_weight, _) = moments.over(test)
            half = K.T @ (M[:c, c:] - 0.5 * M[:c, :c] @ K)
            R = M[c:, c:] - half - half.T
            self.test = R[:p, :p], R[p:, :p], np.diag(R)[p:]

    def gram(self, work: Work) -> Array:
        half = self.scaling.whiten(self.XX[work.columns].take(work.columns, 1), work.groups)
        return self.scaling.whiten(half.T, work.groups).T

    def cross(self, work: Work) -> Array:
        return self.scaling.whiten(self.S[:, work.columns], work.groups)

    def _times_gram(self, fits: Fits) -> Array:
        return np.tensordot(fits.raw, self.XX[fits.work.columns], 1)

    def correlate(self, fits: Fits) -> Array:
        return self._times_gram(fits)[0]

    def gradients(self, fits: Fits, null_views: Array) -> Array:
        out = np.tensordot(np.concatenate([fits.A, null_views]), self.S, 1)
        out[: len(fits)] -= self._times_gram(fits)
        return out

    def score_moments(self, fits: Fits, held_out: bool) -> tuple[Array, Array, Array]:
        XX, YX, YY = self.test if held_out else (self.XX, self.YX, self.y_variance)
        used = np.flatnonzero(fits.norms.any(axis=0).repeat(np.diff(fits.work.starts)))
        B, columns = fits.raw.take(used, 2), fits.work.columns[used]
        H = np.tensordot(B, XX[columns].take(columns, 1), 1)
        return H @ B.transpose(0, 2, 1), np.tensordot(B, YX[:, columns].T, 1), YY
