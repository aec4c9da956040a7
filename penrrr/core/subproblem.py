"""What a solver is asked to minimize."""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.curvature import LocalCurvature
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.run import Run
from penrrr.core.kernels.thresholds import Shape
from penrrr.core.penalties import Lasso
from penrrr.core.threads import stop_flag

#: Leaves it to the kernel to compute the curvature.
NO_CURVATURE = LocalCurvature(np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros((0, 0)))


class Subproblem(NamedTuple):
    """A penalty at L strengths on one working set, and how closely to solve at each."""

    lams: Array  # L × groups: each group's w_j·λ
    shape: Shape
    ridge: float
    tols: Array  # L: the optimality residual at which each fit has converged
    max_iter: int
    #: If not 0, the first two fits are given. Each later one starts from the one before it, moved
    #: on by this share of the step between the two before it.
    stride: float = 0.0
    #: From the solver's `local_curvature` near these fits, which saves it some work.
    curvature: LocalCurvature | None = None

    @classmethod
    def unpenalized(cls, n_groups: int, ridge: float, tol: float, max_iter: int) -> "Subproblem":
        """One fit with a ridge alone."""
        return cls(np.zeros((1, n_groups)), Lasso().shape(), ridge, np.array([tol]), max_iter)

    @property
    def solved(self) -> slice:
        """The fits that are solved, and are not just given."""
        return slice(2 if self.stride else 0, None)

    def as_run(self) -> Run:
        """The same, as the kernels take it."""
        stop = stop_flag()
        return Run(self.lams, self.shape, self.tols, 0.0, self.max_iter, self.stride, stop)
