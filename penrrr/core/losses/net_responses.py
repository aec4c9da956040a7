"""The responses of least squares: Y on the training rows, net of the covariates."""

from dataclasses import dataclass

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix import ALL, as_matrix
from penrrr.core.scaling import ROUNDING
from penrrr.core.split import Rows, Split

_BLOCK_RESPONSES = 2000
_KEPT_ENTRIES = 1_000_000  # a fold with more makes its values when asked, or all would hold theirs


@dataclass(frozen=True, eq=False)
class NetResponses:
    """Y on a split's training rows, net of the covariates, and divided by `scale`."""

    split: Split
    variance: Array  # of `values`; exactly 0 where only rounding error is left
    scale: Array
    total_variance: Array  # of Y itself, about the intercept alone
    along: Array  # c × q: the coefficients of the shifted Y on the orthonormal covariates
    _values: Array | None

    @classmethod
    def of(cls, split: Split) -> "NetResponses":
        train = split.train
        Y = shifted_targets(train)
        along = train.Q * train.w @ Y.T
        _subtract_fit(Y, along, train.Q)

        net = np.einsum("qn,qn,n->q", Y, Y, train.w) + train.y_rest_squares
        explained = along**2  # by each covariate, of which the first may be the intercept
        total = net + explained[int(split.layout.intercept) :].sum(axis=0)
        rounding = ROUNDING * (net + explained.sum(axis=0))
        scale = np.ones(len(Y))
        if split.layout.standardize_y:
            scale = np.sqrt(np.where(total > rounding, total, 1.0))
        total[total <= rounding] = 0.0
        net[net <= rounding] = 0.0
        if split.is_fold and Y.size > _KEPT_ENTRIES:
            return cls(split, net / scale**2, scale, total, along, None)
        Y *= np.where(net > 0, 1 / scale, 0.0)[:, None]
        return cls(split, net / scale**2, scale, total, along, Y)

    @classmethod
    def of_residuals(cls, split: Split, residuals: Array) -> "NetResponses":
        """Residuals that are net of the covariates already, as the responses of a pilot."""
        variance = residuals**2 @ split.train.w
        q = len(residuals)
        return cls(split, variance, np.ones(q), variance, np.zeros((split.u_rank, q)), residuals)

    @property
    def inverse_scale(self) -> Array:
        """1 / `scale`, and 0 for a response that does not vary."""
        return np.where(self.variance > 0, 1 / self.scale, 0.0)

    @property
    def values(self) -> Array:
        """q × n."""
        if self._values is not None:
            return self._values
        Y = self.unscaled(self.split.train)
        Y *= self.inverse_scale[:, None]
        return Y

    def unscaled(self, rows: Rows) -> Array:
        """q × rows: Y less the training rows' fit on the covariates."""
        Y = shifted_targets(rows)
        _subtract_fit(Y, self.along, rows.Q)
        return Y


def shifted_targets(rows: Rows) -> Array:
    """q × rows: the data's `targets`, less their shift."""
    data = rows.data
    return as_matrix(data.targets).shifted(rows.index, ALL, data.y_shift).T


def _subtract_fit(Y: Array, along: Array, Q: Array) -> None:
    """Y −= alongᵀ·Q, in blocks, so that no second array of Y's size is made."""
    for first in range(0, len(Y), _BLOCK_RESPONSES):
        block = slice(first, first + _BLOCK_RESPONSES)
        Y[block] -= along[:, block].T @ Q
