"""Ridges on the observed cells, by conjugate gradients on one set of principal axes.

There G = I, so response s solves (D − K_s)·c = S_s, where D is diagonal. See `losses.gapped` for
K_s. D alone gives the ridge on complete data, which is the preconditioner. The first step fills
the gaps from the fit, and the later ones stay fast where filling alone would stall, as when p > n.
"""

from typing import NamedTuple

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.evidence import Evidence, lost_shares, ridge_grid
from penrrr.core.kernels.jit import Array
from penrrr.core.losses.gapped import GappedLoss
from penrrr.core.solutions import Solutions
from penrrr.core.solvers.ridges import RidgeSolver
from penrrr.core.threads import raise_if_stopped

# Tolerances are shares of the first residual, because a weak ridge makes every residual small.
_ROUGH_TOL = 1e-2  # for fits that only show which ridge is best
_TIGHT_TOL = 1e-10
_ROUNDING = 1e-13  # of S, below which no residual can go
_FLAT = 1e-14  # a direction with this share of D's curvature is one that the response does not see
_MOST_STEPS = 1000
_BATCH_ENTRIES = 2_000_000  # in the coefficients that are found at a time


class _Ridges(NamedTuple):
    """The fits of q responses under L ridges each."""

    C: Array  # L × q × axes
    gains: Array  # L × q: the null model's objective less the fit's
    residuals: Array  # L: the largest, as a multiple of the tolerance
    steps: int


def _row_products(X: Array, Y: Array) -> Array:
    return np.einsum("lqk,lqk->lq", X, Y)


class GappedRidges(RidgeSolver):
    """Each response's ridge on its own rows."""

    def __init__(self, loss: GappedLoss) -> None:
        self._loss = loss

    def _conjugate_gradients(self, axes: Axes, ridges: Array, tol: float, most: int) -> _Ridges:
        """`ridges` are L × q or L × 1. All the responses and ridges take their steps together."""
        S = self._loss.cross(axes)
        D = 1 + ridges[:, :, None] * axes.ridge_weights
        C = S / D
        residual = self._loss.times_gaps(axes, C)
        direction = residual / D
        squares = _row_products(residual, direction)
        goals = np.maximum(tol**2 * squares, _ROUNDING**2 * _row_products(C * D, C)) + 1e-300
        steps = 0
        while steps < most and (squares > goals).any():
            raise_if_stopped()
            product = D * direction
            least_curvatures = _FLAT * _row_products(direction, product)
            product -= self._loss.times_gaps(axes, direction)
            curvatures = _row_products(direction, product)
            moves = (squares > goals) & (curvatures > least_curvatures)
            lengths = np.divide(squares, curvatures, out=np.zeros_like(squares), where=moves)
            C += lengths[:, :, None] * direction
            residual -= lengths[:, :, None] * product

            preconditioned = residual / D
            new_squares = np.where(moves, _row_products(residual, preconditioned), 0.0)
            direction *= (new_squares / np.maximum(squares, goals))[:, :, None]
            direction += preconditioned
            squares = new_squares
            steps += 1
        gains = 0.5 * _row_products(C, S + residual)
        return _Ridges(C, gains, np.sqrt((squares / goals).max(axis=1)), steps)

    def fits(self, axes: Axes, ridges: Array, r: int, tol: float, max_iter: int) -> Solutions:
        """The fits with L × q or L × 1 ridges. r is at least q, or the number of axes."""
        loss = self._loss
        found = self._conjugate_gradients(axes, ridges, tol, min(max_iter, _MOST_STEPS))
        fits = Solutions.zero(axes, r, loss.q, loss.null_nuisance, 0.0).repeated(len(ridges))
        if r == loss.q:
            fits.A[:] = np.eye(r)
            fits.B[:] = found.C
        else:
            span, triangle = np.linalg.qr(found.C)
            fits.A[:, : len(axes.groups)] = span.swapaxes(1, 2)
            fits.B[:, : len(axes.groups)] = triangle
        fits.penalty[:] = 0.5 * np.sum(ridges * (found.C**2 @ axes.ridge_weights), axis=1)
        objectives = loss.null_loss - found.gains.sum(axis=1)
        fits.loss[:] = np.maximum(objectives - fits.penalty, 0.0)
        fits.rank[:] = r
        fits.residual[:] = found.residuals
        fits.rounds[:] = found.steps
        loss.fit_covariates(fits)
        return fits

    def _room(self, axes: Axes) -> int:
        """How many components a fit without a rank limit needs."""
        return min(self._loss.q, max(len(axes.groups), 1))

    def _in_batches(self, axes: Axes, ridges: Array) -> list[Array]:
        entries = self._loss.q * max(len(axes.groups), len(axes.split.train.w))
        size = max(_BATCH_ENTRIES // entries, 1)
        return np.split(ridges, range(size, len(ridges), size))

    def held_out(self, axes: Axes, ridges: Array, factors: Array | None) -> Array:
        own = ridges[:, None] if factors is None else np.outer(ridges, factors)
        errors = [
            self._loss.held_out(self.fits(axes, batch, self._room(axes), _ROUGH_TOL, _MOST_STEPS))
            for batch in self._in_batches(axes, own)
        ]
        return np.concatenate(errors)

    def solve(self, axes: Axes, ridge: float, factors: Array) -> tuple[GappedLoss, Solutions]:
        ridges = ridge * factors[None]
        return self._loss, self.fits(axes, ridges, self._room(axes), _TIGHT_TOL, _MOST_STEPS)

    def evidence(self, axes: Axes) -> Evidence:
        loss = self._loss
        ridges = ridge_grid(axes)
        gains = [
            self._conjugate_gradients(axes, batch, _ROUGH_TOL, _MOST_STEPS).gains
            for batch in self._in_batches(axes, ridges[:, None])
        ]
        left = np.maximum(loss.null_variances - 2 * np.concatenate(gains), 0.0)
        log_diagonals = loss.missing.log_diagonals(axes, lost_shares(axes))
        return Evidence.with_gaps(axes, left.T, loss.missing.counts, log_diagonals)
