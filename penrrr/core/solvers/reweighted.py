"""The solver for losses over cells, by iteratively reweighted least squares."""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.curvature import LocalCurvature, local_curvature
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.reweighting import CellDesign, reweight
from penrrr.core.losses.cells import CellLoss
from penrrr.core.losses.null_model import overall_curvature
from penrrr.core.losses.observed import theta_of
from penrrr.core.matrix.columns import check_size
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.base import Solver
from penrrr.core.solvers.quasi_newton import approach
from penrrr.core.solvers.starts import best_of_starts
from penrrr.core.subproblem import NO_CURVATURE, Subproblem
from penrrr.core.threads import raise_if_stopped
from penrrr.core.working_set import WorkingSet

_MOST_UNLIMITED = 256  # responses, up to which a limit that cannot bind is dropped, as it is slower
_WIDE_COLUMNS_A_ROW = 0.6  # from here on, the components' Gram matrices cost more than they save
_CELL_OPERATIONS = 300  # of one cell's formulas
_COLUMN_OPERATIONS = 20  # of a round's products and sweeps, for each entry of X and component


class _Regressors(NamedTuple):
    """The c covariates and then the working set. Each covariate is an unpenalized group."""

    transposed: Array  # (c + k) × n
    starts: Array
    uses_root: bool  # whether the kernel should work on these, and not on their Gram matrices


class ReweightedSolver(Solver):
    """Takes a Newton step in A and the covariates, and solves weighted least squares in B."""

    few_columns = 40
    has_closed_form = False

    def __init__(self, loss: CellLoss) -> None:
        self.loss: CellLoss = loss
        # The tolerance follows the mean curvature, so a response far below that needs more polish.
        curvatures = loss.null.typical_curvatures
        overall = overall_curvature(curvatures)
        least = curvatures[~loss.degenerate].min(initial=overall) / overall
        self.polish_share = 1e-3 * float(np.clip(10 * least, 1e-6, 1.0))

    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        loss = self.loss
        highest = min(working_set.predictors.p, loss.split.free_rows)
        unlimited = rank >= loss.free_responses or (rank >= highest and loss.q <= _MOST_UNLIMITED)
        r = loss.q if unlimited else rank
        return Solutions.zero(working_set, r, loss.q, loss.null.nuisance.copy(), loss.null_loss)

    def _regressors(self, working_set: WorkingSet) -> _Regressors:
        split = self.loss.split

        def compute() -> _Regressors:
            c = split.u_rank
            transposed = np.vstack([split.train.Q, working_set.train.transposed])
            starts = np.concatenate([np.arange(c), c + working_set.starts])
            most = max(_WIDE_COLUMNS_A_ROW * split.n, self.few_columns)
            return _Regressors(transposed, starts, len(working_set.columns) > most)

        return working_set.cached_copy("regressors", compute)

    def operations(self, columns: float, rank: int, rounds: float) -> float:
        n = self.loss.split.n
        q = self.loss.q
        a_step = q * rank**2 if rank < q else 0
        return rounds * n * (q * _CELL_OPERATIONS + a_step + _COLUMN_OPERATIONS * rank * columns)

    def local_curvature(self, fit: Solutions) -> LocalCurvature | None:
        loss = self.loss
        transposed, starts, uses_root = self._regressors(fit.working_set)
        if uses_root or not fit.B.any():
            return None
        eta = loss.linear_predictor(fit)[0]
        derivatives = loss.likelihood.derivatives(loss.train.y, eta, theta_of(fit.nuisance[0]))
        W = derivatives.curvature * loss.cells.weights
        return local_curvature(transposed, starts, fit.A[0], W, loss.cells.coupled, uses_root)

    def _design(self, fits: Solutions, subproblem: Subproblem) -> CellDesign:
        transposed, starts, uses_root = self._regressors(fits.working_set)
        size, n = transposed.shape
        check_size(fits.r * size, n if uses_root else size)
        curvature = subproblem.curvature
        if curvature is None or curvature.grams.shape[1] != size:  # the working set has grown
            curvature = NO_CURVATURE
        no_ridge = np.zeros(self.loss.split.u_rank)
        ridges = np.concatenate([no_ridge, subproblem.ridge * fits.working_set.ridge_weights])
        return CellDesign(transposed, starts, ridges, uses_root, *curvature)

    def minimize(self, fits: Solutions, subproblem: Subproblem) -> Solutions:
        loss = self.loss
        c = loss.split.u_rank
        design = self._design(fits, subproblem)

        # The kernel takes the covariates as the first columns of B, and their coefficients as the
        # first rows of `coefs`, above A.
        lams = np.concatenate([np.zeros((len(fits), c)), subproblem.lams], axis=1)
        B = np.concatenate([np.zeros((len(fits), fits.r, c)), fits.B], axis=2)
        coefs = np.concatenate([fits.nuisance[:, :-1], fits.A], axis=1)
        log_theta = fits.nuisance[:, -1].copy()
        run = subproblem._replace(lams=lams).as_run()
        reweight(loss.cells, design, run, loss.curvature, B, coefs, log_theta, fits.status)
        raise_if_stopped()
        self._count(fits, subproblem)

        fits.B[:] = B[:, :, c:]
        fits.A[:] = coefs[:, c:]
        fits.nuisance[:, :-1] = coefs[:, :c]
        fits.nuisance[:, -1] = log_theta
        fits.loss[subproblem.solved] -= loss.saturated_loss
        return fits

    def unpenalized(self, fits: Solutions, ridges: Array, tol: float, max_iter: int) -> Solutions:
        axes = fits.working_set
        regressors = self._regressors(axes)
        is_convex = fits.r >= min(self.loss.q, len(axes.groups))
        for i, ridge in enumerate(ridges):
            subproblem = Subproblem.unpenalized(len(axes.groups), ridge, tol, max_iter)
            if is_convex:  # so any start will do, and the last ridge's fit is near
                start = fits[[max(i - 1, 0)]]
                if regressors.uses_root and fits.r == self.loss.q and ridge > 0:
                    approach(start, self.loss, regressors.transposed, ridge, tol)
                fits[[i]] = self.minimize(start, subproblem)
            else:
                fits[[i]] = best_of_starts(self, axes, fits.r, subproblem)
        return fits
