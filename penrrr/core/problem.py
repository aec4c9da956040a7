"""The predictors and a loss on one split's rows, with the solver and the reporter of that loss."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from penrrr.core.axes import Axes, make_axes
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.losses.base import Loss
from penrrr.core.losses.cells import CellLoss
from penrrr.core.losses.gapped import GappedLoss
from penrrr.core.losses.net_responses import NetResponses
from penrrr.core.losses.squares import SquaredLoss
from penrrr.core.predictors import Predictors
from penrrr.core.reports.base import Reporter
from penrrr.core.reports.cells import CellReporter
from penrrr.core.reports.gapped import GappedReporter
from penrrr.core.reports.squares import SquaresReporter
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.base import Solver
from penrrr.core.solvers.gapped import GappedSolver
from penrrr.core.solvers.reweighted import ReweightedSolver
from penrrr.core.solvers.squares import SquaresSolver
from penrrr.core.split import Split
from penrrr.core.working_set import WorkingSet

T = TypeVar("T")

# This file alone knows which losses there are.
_SOLVERS: dict[type[Loss], Callable[[Any], Solver]] = {
    SquaredLoss: SquaresSolver,
    GappedLoss: GappedSolver,
    CellLoss: ReweightedSolver,
}
_REPORTERS: dict[type[Loss], Callable[[Any], Reporter]] = {
    SquaredLoss: SquaresReporter,
    GappedLoss: GappedReporter,
    CellLoss: CellReporter,
}
_BATCH_ENTRIES = 2_000_000  # in the gradients that are computed at a time


def _loss_for(split: Split, whole: Loss | None) -> Loss:
    if split.layout.is_least_squares:
        return SquaredLoss(split, NetResponses.of(split), whole)
    if split.layout.likelihood.is_gaussian.all():
        return GappedLoss(split, whole)
    return CellLoss(split, whole)


class Problem:
    """What a penalty is added to. Problems with the same predictors may share their `axes`."""

    def __init__(
        self, predictors: Predictors, loss: Loss, axes: dict[Hashable, Axes] | None = None
    ) -> None:
        self.split = predictors.split
        self.predictors = predictors
        self.loss = loss
        self.solver = _SOLVERS[type(loss)](loss)
        self.reporter = _REPORTERS[type(loss)](loss)
        self._axes = {} if axes is None else axes
        self._cache: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, split: Split, whole: "Problem | None" = None) -> "Problem":
        """`whole` is the problem on all the rows, where these are a fold's."""
        if whole is None:
            return cls(Predictors(split), _loss_for(split, None))
        return cls(Predictors(split, whole.predictors), _loss_for(split, whole.loss))

    def with_loss(self, loss: Loss) -> "Problem":
        return Problem(self.predictors, loss, self._axes)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Something that a pilot finds for this problem, computed once."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    @property
    def full_rank(self) -> int:
        """The largest rank that the coefficients can have."""
        return max(1, min(self.loss.free_responses, self.predictors.p, self.split.free_rows))

    def axes(self, exact: bool = False, ridge_factors: Array | None = None) -> Axes:
        """The axes of all of Z, on which a ridge with these factors is diagonal."""
        key = exact, None if ridge_factors is None else ridge_factors.tobytes()
        if key not in self._axes:
            every_term = np.arange(self.split.layout.n_groups)
            self._axes[key] = make_axes(self.predictors, every_term, exact, ridge_factors)
        return self._axes[key]

    def on_axes(self, axes: Axes) -> "Problem":
        """A problem with the same fits on these axes, and if it can, a response for each."""
        loss = axes.cached(("on axes", self.loss), lambda: self.loss.on_axes(axes))
        return self if loss is self.loss else self.with_loss(loss)

    def compressed(self, exact: bool = False) -> "Problem":
        """A problem with the same fits on any terms, and few responses for the solver to see.

        Unless it is `exact`, it may lose what tells columns apart in their seventh digit.
        """
        q = self.loss.q
        p = self.predictors.p
        rows = len(self.split.train.w)
        axes_pay = p < rows and q > min(2 * p, rows) and self.predictors.has_axes
        if axes_pay and self.solver.has_closed_form and not exact:
            return self.cached("on axes", lambda: self.with_loss(self.on_axes(self.axes()).loss))
        return self.cached("on rows", lambda: self.with_loss(self.loss.compressed()))

    @cached_property
    def null_squares(self) -> Array:
        """Each group's squared gradient norm at the null model, ‖S_j‖²."""
        gradient = self.loss.null_gradient
        step = max(_BATCH_ENTRIES // self.split.data.X.shape[1], 1)
        squares = np.zeros(self.split.layout.n_groups)
        for first in range(0, len(gradient), step):
            squares += self.predictors.gradient_squares(gradient[first : first + step])
        return squares

    def gradient_norms(self, fits: Solutions) -> Array:
        """L × groups: each fit's gradient norm for every group of X."""
        squares = self.predictors.gradient_squares
        return np.sqrt(self.loss.gradient_squares(fits, squares, self.null_squares))

    def null_error(self) -> float:
        """The held-out error of the model without terms."""
        no_terms = WorkingSet(self.predictors, np.zeros(0, int))
        return float(self.loss.held_out(self.solver.null_fit(no_terms, 1))[0])

    def batch_size(self, rank: int) -> int:
        """How many fits to handle at a time, so that their gradients stay small in memory."""
        entries = max(rank * self.split.data.X.shape[1], self.loss.q * len(self.split.train.w))
        return max(_BATCH_ENTRIES // entries, 2)
