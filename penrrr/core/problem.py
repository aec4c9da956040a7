"""The predictors and a loss, on one split's rows."""

from functools import cached_property
from typing import Any

import numpy as np

from penrrr.core.axes import Axes, PrincipalAxes, ridge_axes
from penrrr.core.cell_loss import CellLoss
from penrrr.core.kernels.jit import Array
from penrrr.core.loss import Loss
from penrrr.core.predictors import Predictors
from penrrr.core.rows import Split
from penrrr.core.solutions import Solutions
from penrrr.core.squares import Squares, ridge_fit
from penrrr.core.working_set import WorkingSet

_ENTRIES = 2_000_000  # in the gradients that are computed at a time


class Problem:
    """What a penalty is added to."""

    def __init__(self, predictors: Predictors, loss: Loss) -> None:
        self.predictors, self.loss, self.split = predictors, loss, predictors.split
        self._axes: dict[bool | bytes, Axes] = {}
        self.memo: dict[Any, Any] = {}  # for what pilot fits find

    @classmethod
    def of(cls, split: Split, whole: "Problem | None" = None) -> "Problem":
        """`whole` is the problem on all rows, where these are a fold's."""
        kind = Squares if split.layout.likelihood is None else CellLoss
        predictors, loss = (whole.predictors, whole.loss) if whole else (None, None)
        return cls(Predictors(split, predictors), kind(split, loss))

    @property
    def full_rank(self) -> int:
        """The largest rank that the coefficients can have."""
        return max(1, min(self.loss.free_responses, self.predictors.p, self.split.free_rows))

    def axes(self, exact: bool = False) -> Axes:
        """Z's own principal axes."""
        if exact not in self._axes:
            self._axes[exact] = PrincipalAxes(self.predictors, exact)
        return self._axes[exact]

    def ridge_axes(self, factors: Array | None) -> Axes:
        """The axes on which a ridge with these factors is diagonal."""
        if factors is None:
            return self.axes()
        key = factors.tobytes()
        if key not in self._axes:
            self._axes[key] = ridge_axes(self.predictors, factors)
        return self._axes[key]

    def with_loss(self, loss: Loss) -> "Problem":
        other = Problem(self.predictors, loss)
        other._axes = self._axes
        return other

    @cached_property
    def null_squares(self) -> Array:
        """Each group's squared gradient norm at the null model, ‖S_j‖²."""
        R, step = self.loss.null_gradient, max(_ENTRIES // self.split.data.X.shape[1], 1)
        parts = (R[first : first + step] for first in range(0, len(R), step))
        return sum(map(self.predictors.gradient_squares, parts))  # type: ignore[return-value]

    def pilot_importance(self, rank: int) -> Array:
        """Of the least-squares fit to the null model's gradient, at this rank with ridge p / n."""
        axes, predictors = self.axes(), self.predictors
        ridge = predictors.scaling.curvature.mean() * self.split.data.X.shape[1] / self.split.n
        S = axes.train.transpose_times(self.loss.null_gradient)
        everything, B = axes.in_columns(ridge_fit(S, axes, np.array([ridge]), rank)[1][0])
        return everything.norms(B)

    def gradient_norms(self, fits: Solutions) -> Array:
        """Each fit's gradient norm for every group, L × groups."""
        squares = self.predictors.gradient_squares
        return np.sqrt(self.loss.gradient_squares(fits, squares, self.null_squares))

    def null_error(self) -> float:
        """The held-out error of the model without terms."""
        nothing = WorkingSet(self.predictors, np.zeros(0, int))
        return float(self.loss.held_out(self.loss.null_fit(nothing, 1))[0])

    def batch_size(self, rank: int) -> int:
        """How many fits to handle at a time, so that their gradients stay small in memory."""
        size = max(rank * self.split.data.X.shape[1], self.loss.q * len(self.split.train.w))
        return max(_ENTRIES // size, 2)
