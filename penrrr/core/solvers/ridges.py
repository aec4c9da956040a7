"""Ridges of least squares without a rank limit, where each response can have its own."""

from abc import ABC, abstractmethod

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.evidence import Evidence
from penrrr.core.kernels.jit import Array
from penrrr.core.losses.base import Loss
from penrrr.core.losses.squares import SquaredLoss
from penrrr.core.solutions import Solutions


class RidgeSolver(ABC):
    """Fits each response apart, on principal axes. `factors` multiply each response's ridge."""

    @abstractmethod
    def evidence(self, axes: Axes) -> Evidence:
        """Each response's marginal likelihood."""

    @abstractmethod
    def held_out(self, axes: Axes, ridges: Array, factors: Array | None) -> Array:
        """The held-out error with each ridge, closely enough to choose among them."""

    @abstractmethod
    def solve(self, axes: Axes, ridge: float, factors: Array) -> tuple[Loss, Solutions]:
        """One fit, and the loss in whose responses it is."""


class CompleteRidges(RidgeSolver):
    """Without gaps, a ridge only scales each of S's entries."""

    def __init__(self, loss: SquaredLoss) -> None:
        self._loss = loss

    def evidence(self, axes: Axes) -> Evidence:
        return Evidence.of(axes, self._loss.cross(axes) ** 2, self._loss.null_variances)

    def _coefficients(self, axes: Axes, ridges: Array) -> Array:
        """q × axes, with a ridge for each response."""
        divisors = np.outer(ridges, axes.ridge_weights)
        divisors += 1
        return np.divide(self._loss.cross(axes), divisors, out=divisors)

    def _identity_fit(self, axes: Axes, B: Array) -> Solutions:
        fit = Solutions.zero(axes, len(B), len(B), np.zeros((1, 0, 0)), self._loss.null_loss)
        fit.A[0] = np.eye(len(B))
        fit.B[0] = B
        fit.rank[:] = len(B)
        return fit

    def held_out(self, axes: Axes, ridges: Array, factors: Array | None) -> Array:
        loss = self._loss
        if factors is not None:
            each = (self._coefficients(axes, ridge * factors) for ridge in ridges)
            return np.array([loss.held_out_on_axes(axes, C) for C in each])
        kept = 1 / (1 + np.outer(ridges, axes.ridge_weights))
        count = len(axes.groups)
        if loss.q * len(ridges) <= count:
            fits = self._identity_fit(axes, loss.cross(axes)).repeated(len(ridges))
            fits.B[:] *= kept[:, None]
            return loss.held_out(fits)
        # Take each axis as a component of the unpenalized fit, which a ridge only scales.
        by_axis = Solutions.zero(axes, count, loss.q, np.zeros((1, 0, 0)), loss.null_loss)
        by_axis.A[0] = loss.cross(axes).T
        by_axis.B[0] = np.eye(count)
        return loss.held_out_scaled(by_axis, kept[None])[0]

    def solve(self, axes: Axes, ridge: float, factors: Array) -> tuple[Loss, Solutions]:
        loss = self._loss
        C = self._coefficients(axes, ridge * factors)
        seen, B = loss.spanning(axes, C)
        fit = self._identity_fit(axes, B)
        explained = float(np.vdot(C, loss.cross(axes)))
        squares = float(np.vdot(C, C))
        fit.loss[:] = max(loss.null_loss - explained + 0.5 * squares, 0.0)
        fit.penalty[:] = 0.5 * (explained - squares)  # as ridge·weight·C is S − C at the optimum
        return seen, fit
