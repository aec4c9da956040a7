"""Least squares on the observed cells. Each response fits its covariates on its own rows."""

import numpy as np

from penrrr.core.kernels.cells import Cells
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.losses.base import Loss, Pilot
from penrrr.core.losses.cells import CellLoss
from penrrr.core.losses.missing import MissingCells
from penrrr.core.losses.null_model import NullModel
from penrrr.core.solutions import Solutions
from penrrr.core.split import Split
from penrrr.core.working_set import WorkingSet

# Weights are worth their slower solver where they cut the variance of estimates by this factor.
_WORTH_WEIGHTING = 1.1


class GappedLoss(CellLoss):
    """The loss over Gaussian cells. It is a quadratic, so the covariates have a closed form."""

    def __init__(self, split: Split, whole: Loss | None = None) -> None:
        self._whole = whole
        self._cross_key = object()
        super().__init__(split, whole)

    @cached_property
    def missing(self) -> MissingCells:
        return MissingCells(self.split.train, self.train.seen)

    def _fit_null_model(self) -> tuple[Cells, NullModel]:
        train = self.train
        Q = self.split.train.Q
        cells = self._kernel_cells()
        gamma = self.missing.on_covariates(train.y * train.w @ Q.T)
        residuals = train.y - gamma @ Q
        gradient = residuals * train.w
        null = NullModel(
            nuisance=np.vstack([gamma.T, np.zeros(self.q)])[None],
            loss=0.5 * float(np.vdot(gradient, residuals)),
            typical_curvatures=np.ones(self.q),
            mean_curvatures=np.ones(self.q),
            gradient=gradient * cells.kept[:, None],
            separated=np.zeros(self.q, bool),
        )
        return cells, null

    def cross(self, working_set: WorkingSet) -> Array:
        """S, q × k: the products of `null_gradient` with these columns."""
        of_all_responses = working_set.cached(
            self._cross_key, lambda: working_set.train.left_times(self.null.gradient)
        )
        return of_all_responses * self.cells.kept[:, None]

    def whitened(self, pilot: Pilot) -> CellLoss:
        # Responses of different weights cannot share a Gram matrix.
        return CellLoss(self.split, self._whole).weighted(self._whitening_weights(pilot))

    def gains_from_whitening(self, pilot: Pilot) -> bool:
        weights = self._whitening_weights(pilot)[self.cells.kept > 0]
        return len(weights) > 1 and weights.mean() * np.mean(1 / weights) > _WORTH_WEIGHTING

    def _moves(self, fits: Solutions) -> Array:
        """L × r × c × q: what each component adds to the covariates' coefficients."""
        return self.missing.covariate_moves(fits.working_set, fits.B) * fits.A[:, :, None]

    def fit_covariates(self, fits: Solutions) -> None:
        """Give these fits the covariates' coefficients that suit their slopes, in place."""
        fits.nuisance[:, :-1] = self.null.nuisance[:, :-1] + self._moves(fits).sum(axis=1)

    def _held_out_errors(self, A: Array, scores: Array, gamma: Array) -> Array:
        """For L fits with these held-out scores, and L × c × q coefficients of the covariates."""
        residuals = A.swapaxes(1, 2) @ scores
        residuals += gamma.swapaxes(1, 2) @ self.split.test.Q
        residuals -= self._test.y
        residuals *= residuals
        return np.tensordot(residuals, self._test_weights, 2)

    def held_out(self, fits: Solutions) -> Array:
        return self._held_out_errors(fits.A, fits.test_scores(), fits.nuisance[:, :-1])

    def scaled(self, fits: Solutions, multipliers: Array) -> Solutions:
        fits = fits.copy()
        fits.B[:] *= multipliers[:, :, None]
        fits.rank[:] = np.count_nonzero(multipliers, axis=1)
        self.fit_covariates(fits)
        squares = (self.linear_predictor(fits) - self.train.y) ** 2
        fits.loss[:] = 0.5 * np.tensordot(squares, self.cells.weights, 2)
        return fits

    def held_out_scaled(self, fits: Solutions, multipliers: Array) -> Array:
        scores = fits.test_scores()
        moves = np.einsum("lsr,lrcq->slcq", multipliers, self._moves(fits))
        gammas = self.null.nuisance[:, :-1] + moves
        errors = [
            self._held_out_errors(fits.A * variant[:, :, None], scores, gamma)
            for variant, gamma in zip(multipliers.swapaxes(0, 1), gammas)
        ]
        return np.column_stack(errors)
