"""A loss with a family and a weight for each cell: a likelihood, or Huber's."""

import copy

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels.cells import Cells
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.losses.base import GradientSquares, Loss, Pilot, squares_by_rank
from penrrr.core.losses.null_model import (
    NullModel,
    fit_nuisance,
    fit_null_model,
    overall_curvature,
)
from penrrr.core.losses.observed import ObservedCells, theta_of
from penrrr.core.losses.whitening import VARIANCE_FLOOR
from penrrr.core.solutions import Solutions
from penrrr.core.split import Split

_SCALED_TOL = 1e-7  # for the intercepts of a fit with scaled components, times `gradient_scale`


class CellLoss(Loss):
    """The mean over rows of the sum of their cells' losses. `whole` is the loss on all the rows."""

    def __init__(self, split: Split, whole: Loss | None = None) -> None:
        self.split = split
        self.likelihood = split.layout.likelihood
        self.q = len(self.likelihood.families)
        self.free_responses = self.likelihood.free_responses

        self.train = ObservedCells(split.train)
        self.standardization = self.train.learn_standardization()
        self.train.standardize(self.standardization)
        self.train.move_inside(self.standardization)
        self.y_scale = self.standardization.scale
        self.error_scale = self.y_scale if whole is None else whole.y_scale
        self.degenerate = self.standardization.degenerate

        #: What each response's loss is multiplied by. Only `whitened` makes them differ.
        self.response_weights = np.ones(self.q)
        #: The training cells as the kernels take them, and the fit of the covariates alone.
        self.cells, self.null = self._fit_null_model()
        self.null_loss = self.null.loss
        self.null_gradient = self.null.gradient
        self.curvature = overall_curvature(self.null.mean_curvatures)
        sds = np.sqrt(self.null.mean_curvatures.clip(1e-300))
        self._null_residuals = self.null_gradient / split.train.w / sds[:, None]
        self.null_variances = self._null_residuals**2 @ split.train.w

    @property
    def null_residuals(self) -> Array:
        return self._null_residuals

    def _kernel_cells(self) -> Cells:
        train = self.train
        bounds = np.log(self.likelihood.theta_bounds(train.y, train.response_shares()))
        has_slopes = self.standardization.has_slopes.astype(float)
        addresses = self.likelihood.addresses
        coupled = self.likelihood.is_multinomial
        return Cells(train.y, train.w, train.offset, addresses, bounds, has_slopes, coupled)

    def _fit_null_model(self) -> tuple[Cells, NullModel]:
        train = self.train
        cells = self._kernel_cells()
        null = fit_null_model(train, cells, self.standardization.typical_mean)

        # The ties that would take a robust scale to zero may show only net of the covariates.
        if self.split.has_covariates:
            residuals = train.y - train.linear_predictor(null.nuisance[0])
            net_bounds = np.log(self.likelihood.theta_bounds(residuals, train.response_shares()))
            if (net_bounds > cells.bounds).any():
                cells = cells._replace(bounds=np.maximum(cells.bounds, net_bounds))
                null = fit_null_model(train, cells, self.standardization.typical_mean)
        return cells, null

    @cached_property
    def _test(self) -> ObservedCells:
        test = ObservedCells(self.split.test)
        test.standardize(self.standardization)
        return test

    @cached_property
    def _test_cells_a_row(self) -> float:
        """The mean number of observed cells in a held-out row. Classes count as one."""
        return 1.0 if self.likelihood.is_multinomial else float(self._test.w.sum())

    @cached_property
    def _test_weights(self) -> Array:
        """q × n: those that turn the held-out cells' errors into their mean, in common units."""
        weights = self._test.w * ((self.y_scale / self.error_scale) ** 2)[:, None]
        return weights / self._test_cells_a_row if self._test_cells_a_row else weights

    @property
    def test_weight(self) -> float:
        return self.split.test.weight * self._test_cells_a_row

    @cached_property
    def saturated_loss(self) -> float:
        """The kernels' loss at a perfect fit. Theirs less this is half the mean deviance."""
        cells = self.likelihood.saturated_loss(self.train.y, self.null.theta)
        loss = float(np.vdot(cells, self.train.w))
        if self.likelihood.is_multinomial:  # as counts, classes add their means, which sum to one
            loss += 1.0
        return loss

    def linear_predictor(self, fits: Solutions) -> Array:
        """L × q × n, on the training rows."""
        fitted = fits.A.swapaxes(1, 2) @ fits.train_scores()
        return self.train.linear_predictor(fits.nuisance, fitted)

    def null_predictor(self) -> Array:
        """q × n: the null model's linear predictor."""
        return self.train.linear_predictor(self.null.nuisance[0])

    # Other losses on the same responses

    def only(self, responses: Array) -> "CellLoss":
        has_slopes = np.zeros(self.q)
        has_slopes[responses] = self.cells.kept[responses]
        other = copy.copy(self)
        other.cells = self.cells._replace(kept=has_slopes)
        other.null_gradient = self.null_gradient * has_slopes[:, None]
        return other

    def compressed(self) -> "CellLoss":
        return self

    def on_axes(self, axes: Axes) -> "CellLoss":
        return self

    def whitened(self, pilot: Pilot) -> "CellLoss":
        # A sum over cells cannot be rotated, so only the variances are evened out, by weights.
        fit = pilot.fit()
        residuals = self.train.y - self.linear_predictor(fit)[0]
        shares = self.train.response_shares()
        sds = self.likelihood.residual_spread(residuals, shares, theta_of(fit.nuisance[0]))
        largest = np.max(sds**2) if sds.any() else 1.0
        weights = 1 / np.maximum(sds**2, VARIANCE_FLOOR * largest)
        weights /= np.median(weights)

        null_deviance = self.train.mean_deviance(self.null_predictor(), self.null.theta)
        other = copy.copy(self)
        other.response_weights = weights
        other.cells = self.cells._replace(weights=self.train.w * weights[:, None])
        other.null_gradient = self.null_gradient * weights[:, None]
        other.null_loss = 0.5 * float(weights @ null_deviance)
        return other

    def to_responses(self, A: Array) -> Array:
        return A

    # Of L fits

    def objective(self, fits: Solutions) -> Array:
        if not self.likelihood.estimates_theta.any():
            return fits.objective
        # The solver's loss leaves out terms that depend on theta.
        deviance = self.train.mean_deviance(self.linear_predictor(fits), theta_of(fits.nuisance))
        return fits.penalty + deviance @ self.response_weights / 2

    def comparable_loss(self, fits: Solutions) -> Array:
        if not self.likelihood.estimates_theta.any() and (self.response_weights == 1).all():
            return fits.loss
        deviance = self.train.mean_deviance(self.linear_predictor(fits), self.null.theta)
        return deviance.sum(axis=1) / 2

    def gradient_squares(self, fits: Solutions, squares: GradientSquares, null: Array) -> Array:
        slopes = self.train.slopes(self.linear_predictor(fits), theta_of(fits.nuisance))
        gradient = slopes * (self.cells.weights * self.cells.kept[:, None])
        return squares_by_rank(fits, gradient, self.split.train, squares, null)

    def held_out(self, fits: Solutions) -> Array:
        test = self._test
        eta = test.linear_predictor(fits.nuisance, fits.A.swapaxes(1, 2) @ fits.test_scores())
        # One theta, the null model's, serves all candidates: another would flatter some of them.
        errors = self.likelihood.error(test.y, eta, self.null.theta)
        return np.maximum(np.tensordot(errors, self._test_weights, 2), 0.0)

    # Of fits whose components are scaled

    def scaled(self, fits: Solutions, multipliers: Array) -> Solutions:
        fits = fits.copy()
        fits.B[:] *= multipliers[:, :, None]
        fits.rank[:] = np.count_nonzero(multipliers, axis=1)
        fitted = fits.A.swapaxes(1, 2) @ fits.train_scores()
        tol = _SCALED_TOL * self.gradient_scale
        for i in np.flatnonzero((multipliers != 1).any(axis=1)):
            offset = fitted[i] + self.train.offset if self.train.has_offset else fitted[i]
            cells = self.cells._replace(offset=offset)
            nuisance = fits.nuisance[i : i + 1]
            loss = fit_nuisance(cells, self.split.train.Q, nuisance, self.curvature, tol)
            fits.loss[i] = loss - self.saturated_loss
        return fits

    def held_out_scaled(self, fits: Solutions, multipliers: Array) -> Array:
        variants = multipliers.swapaxes(0, 1)
        return np.column_stack([self.held_out(self.scaled(fits, each)) for each in variants])
