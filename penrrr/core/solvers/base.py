"""What the rest of the core asks of a solver."""

from abc import ABC, abstractmethod

import numpy as np

from penrrr.core.kernels.curvature import LocalCurvature
from penrrr.core.kernels.jit import Array
from penrrr.core.losses.base import Loss
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.ridges import RidgeSolver
from penrrr.core.subproblem import Subproblem
from penrrr.core.working_set import WorkingSet

_POLISH_ROUNDS = 400  # the most that a returned fit gets beyond the tolerance
_ROUNDING = 1e-13  # of a gradient, below which no polish can go


class Solver(ABC):
    """Minimizes one loss."""

    loss: Loss
    #: With so few columns, it is faster to solve on all of them than to grow a working set.
    few_columns: int
    #: Whether `unpenalized` is exact, and costs next to nothing for each further ridge.
    has_closed_form: bool
    #: The share of the tolerance that `polish` goes on to.
    polish_share: float
    #: What fits the responses apart, each under a ridge of its own, if the loss has such a thing.
    ridges: RidgeSolver | None = None

    @abstractmethod
    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        """The fit without terms, with room for this rank."""

    @abstractmethod
    def minimize(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        """Solve each problem from its entry of `fits`, in place, and return those."""

    @abstractmethod
    def unpenalized(self, fits: Solutions, ridges: Array, tol: float, max_iter: int) -> Solutions:
        """Turn null fits on principal axes into the fits without selection, one for each ridge."""

    @abstractmethod
    def operations(self, columns: float, rank: int, rounds: float) -> float:
        """About how many operations so many rounds take, on a working set of so many columns."""

    @abstractmethod
    def local_curvature(self, fit: Solutions) -> LocalCurvature | None:
        """What would speed up `minimize` near this fit, if anything."""

    def _count(self, fits: Solutions, subproblem: Subproblem) -> None:
        """Add what solving these fits took to their predictors' operations."""
        working_set = fits.working_set
        rounds = fits.rounds[subproblem.solved].sum()
        working_set.predictors.operations += self.operations(
            len(working_set.columns), fits.r, rounds
        )

    def polish(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        """Carry solved fits far beyond the tolerance, in place. `converged` is not changed."""
        residuals = fits.residual.copy()
        reachable = np.minimum(subproblem.tols, _ROUNDING * self.loss.gradient_scale)
        tols = np.maximum(subproblem.tols * self.polish_share, reachable)
        max_iter = min(subproblem.max_iter, _POLISH_ROUNDS)
        self.minimize(fits, subproblem._replace(tols=tols, max_iter=max_iter))
        fits.residual[:] = residuals
        return fits


def leading_directions(M: Array, count: int) -> Array:
    """Up to `count` of M's leading left singular vectors, as rows."""
    left, _, _ = np.linalg.svd(M, full_matrices=False)
    return left.swapaxes(-1, -2)[..., :count, :]
