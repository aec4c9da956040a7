"""The solver for least squares with gaps. `kernels.filling` has its loop."""

from functools import partial

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels.callbacks import python_callback
from penrrr.core.kernels.filling import Filler, fill_and_alternate
from penrrr.core.kernels.gaps import GapMatrices
from penrrr.core.kernels.jit import Array
from penrrr.core.losses.gapped import GappedLoss
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.base import Solver
from penrrr.core.solvers.gapped_ridges import GappedRidges
from penrrr.core.solvers.squares import alternate_on, components_for, round_operations
from penrrr.core.solvers.starts import best_of_starts
from penrrr.core.subproblem import Subproblem
from penrrr.core.working_set import WorkingSet

_FILL_OPERATIONS = 1.0  # in a round, for each gap and column
_PASSES_OVER_S = 8  # cost as much as so many gaps more in each response


class GappedSolver(Solver):
    """Fills the gaps, solves the complete problem roughly, and does so again."""

    few_columns = 400
    has_closed_form = False
    polish_share = 1e-6

    def __init__(self, loss: GappedLoss) -> None:
        self.loss: GappedLoss = loss
        self.ridges: GappedRidges = GappedRidges(loss)

    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        loss = self.loss
        r = components_for(rank, loss.q, working_set)
        return Solutions.zero(working_set, r, loss.q, loss.null_nuisance, loss.null_loss)

    def minimize(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        S = self.loss.cross(fits.working_set)
        products = self.loss.gap_products(fits.working_set)
        C = np.empty((1, *S.shape))
        gain = np.empty_like(C)

        def run(matrices: GapMatrices, address: int) -> None:
            kernel = partial(fill_and_alternate, Filler(matrices, address, C, gain))
            alternate_on(S, fits, subproblem, self.loss, kernel)

        if isinstance(products, GapMatrices):
            run(products, 0)
        else:
            with python_callback(partial(products, C, gain)) as address:
                run(GapMatrices.of_grams(np.zeros((0, 0, 0))), address)
        self.loss.fit_covariates(fits)
        self._count(fits, subproblem)
        return fits

    def _is_convex(self, fits: Solutions) -> bool:
        return fits.r >= min(self.loss.q, len(fits.working_set.groups))

    def unpenalized(self, fits: Solutions, ridges: Array, tol: float, max_iter: int) -> Solutions:
        axes = fits.working_set
        assert isinstance(axes, Axes)
        if self._is_convex(fits):
            share = tol / self.loss.gradient_scale
            return self.ridges.fits(axes, ridges[:, None], fits.r, share, max_iter)
        for i, ridge in enumerate(ridges):
            subproblem = Subproblem.unpenalized(len(axes.groups), ridge, tol, max_iter)
            fits[[i]] = best_of_starts(self, axes, fits.r, subproblem)
        return fits

    def polish(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        axes = fits.working_set
        if not (isinstance(axes, Axes) and len(axes.groups) and self._is_convex(fits)):
            return super().polish(fits, subproblem)
        tol = self.polish_share * subproblem.tols[0]
        polished = self.unpenalized(fits, np.array([subproblem.ridge]), tol, subproblem.max_iter)
        polished.residual[:] = fits.residual
        fits[:] = polished
        return fits

    def operations(self, columns: float, rank: int, rounds: float) -> float:
        loss = self.loss
        rows_of_gaps = float(np.sum(np.minimum(loss.missing.counts, columns) + _PASSES_OVER_S))
        fill = _FILL_OPERATIONS * columns * rows_of_gaps
        return rounds * (round_operations(loss.split.n, loss.q, columns, rank) + fill)

    def local_curvature(self, fit: Solutions) -> None:
        return None  # G is the same everywhere
