"""Least squares on complete responses."""

import copy
from functools import cached_property

import numpy as np

from penrrr.core.kernels import alternation
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.quadratic import Quadratic
from penrrr.core.kernels.run import LOSS, PENALTY, RANK, RESIDUAL
from penrrr.core.loss import GradientSquares, Loss, Summary, leading_directions
from penrrr.core.rows import Rows, Split
from penrrr.core.scaling import ROUNDING
from penrrr.core.solutions import Solutions, Subproblem
from penrrr.core.threads import stop_flag
from penrrr.core.working_set import WorkingSet


def _rest(rows: Rows) -> Array | float:
    rest = rows.y_rest
    return 0.0 if rest is None else np.diag(rest) if rest.ndim == 2 else rest


def ridge_fit(S: Array, axes: WorkingSet, ridges: Array, rank: int) -> tuple[Array, Array]:
    """A and B of classical reduced-rank regression with each ridge, where G = I."""
    shrink, q = 1 / (1 + ridges[:, None, None] * axes.ridge_weights), S.shape[-2]
    if rank >= q:
        return np.eye(q), S * shrink
    A = leading_directions(S * np.sqrt(shrink), rank)
    return A, A @ S * shrink


class Squares(Loss):
    """‖Y − XC‖² / 2n, with the covariates taken out of Y. `whole` is the same on all rows."""

    few_columns, polish = 400, 1e-6

    def __init__(self, split: Split, whole: Loss | None = None) -> None:
        self.split, data, train, test = split, split.data, split.train, split.test
        self._shift, self.test_weight = data.y_shift, test.weight
        Y = (data.targets[train.index] - self._shift).T
        self._along = train.Q * train.w @ Y.T
        Y -= self._along.T @ train.Q
        left = np.einsum("qn,qn,n->q", Y, Y, train.w) + _rest(train)
        explained = self._along**2
        size = ROUNDING * (left + explained.sum(axis=0))
        total = left + explained[split.layout.intercept :].sum(axis=0)
        self._total, varies = total * (total > size), left > size
        self.y_scale = np.sqrt(np.where((total > size) & split.layout.standardize_y, total, 1.0))
        self.score_scale = (whole or self).y_scale
        self._variance = left * varies / self.y_scale**2
        Y *= (varies / self.y_scale)[:, None]
        self.residuals, self.free_responses = Y, len(Y)
        self.degenerate = np.zeros(len(Y), bool)
        self._back: Array | None = None
        self.null_loss = 0.5 * float(self._variance.sum())
        self._aim(Y)

    @classmethod
    def of_residuals(cls, split: Split, residuals: Array) -> "Squares":
        """For a pilot, which is never scored: responses that are free of the covariates already."""
        loss = cls.__new__(cls)
        loss.split, loss.null_loss = split, 0.5 * float(np.sum(residuals**2 @ split.train.w))
        loss._aim(residuals)
        return loss

    def only(self, responses: Array) -> "Squares":
        other = copy.copy(self)
        other._back = 1.0 * (np.arange(self.q)[:, None] == responses)
        other._aim(self.residuals[responses])
        return other

    def _aim(self, targets: Array) -> None:
        self.q, self.null_gradient = len(targets), targets * self.split.train.w

    def covariance(self) -> Array:
        """Of the standardized responses, net of the covariates."""
        train, live = self.split.train, (self._variance > 0) / self.y_scale
        rest = 0.0 if train.y_rest is None else train.y_rest * np.outer(live, live)
        return self.residuals * train.w @ self.residuals.T + rest

    def in_metric(self, forth: Array | None, back: Array | None) -> "Squares":
        """The loss of forth·Y, whose coefficients `back` returns to Y's.

        Where responses outnumber rows, it keeps only their span, which changes no fit.
        """
        other, targets = copy.copy(self), self.residuals
        if forth is not None:
            targets = forth @ targets
            other.null_loss = 0.5 * float(np.vdot(forth @ self.covariance(), forth))
        if len(targets) > targets.shape[1]:
            span, targets = np.linalg.qr(targets)
            back = span if back is None else back @ span
        elif forth is None:
            return self
        other._back = back
        other._aim(targets)
        return other

    def centred_responses(self) -> tuple[Array, Array]:
        return self.residuals, np.sqrt(self._variance)

    def to_responses(self, A: Array) -> Array:
        return A if self._back is None else A @ self._back.T * (self._variance > 0)

    def cross(self, working_set: WorkingSet) -> Array:
        """S, q × k."""
        if self not in working_set.memo:
            S = working_set.train.transpose_times(self.null_gradient)
            working_set.memo[self] = np.ascontiguousarray(S)
        return working_set.memo[self]

    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        most = min(self.q, working_set.predictors.p, self.split.free_rows)
        r = self.q if rank >= most and self.q <= len(self.split.train.w) else rank
        return Solutions.zero(working_set, r, self.q, np.zeros((1, 0, 0)), self.null_loss)

    def minimize(self, start: Solutions, subproblem: Subproblem) -> Solutions:
        on, report = start.working_set, start.status
        # The kernel takes fourth powers, so it gets Y in units near its own size.
        unit = 2.0 ** round(np.log2(self.gradient_scale))
        levels, tols = subproblem.levels * unit ** (subproblem.shape[2] - 2), subproblem.tols / unit
        ridges = subproblem.ridge * on.ridge_weights
        quadratic = Quadratic(on.factor[None], on.root, on.curvatures[None], ridges, on.starts)
        start.B[:] /= unit
        run = subproblem.run(levels, tols)
        alternation.alternate(quadratic, self.cross(on) / unit, run, start.B, start.A, report)
        stop_flag()
        start.B[:] *= unit
        report[subproblem.solved, :RESIDUAL] *= unit**2
        start.loss[subproblem.solved] += self.null_loss
        return start

    def unpenalized(self, fits: Solutions, ridges: Array, tol: float, max_iter: int) -> Solutions:
        axes = fits.working_set
        S = self.cross(axes)
        r = fits.A.shape[1]
        A, B = ridge_fit(S, axes, ridges, r)
        fits.A[:, : A.shape[-2]], fits.B[:, : A.shape[-2]] = A, B
        gain = np.einsum("lrk,lrk->l", fits.B, fits.A @ S - 0.5 * fits.B)
        fits.status[:, LOSS], fits.status[:, RANK] = np.maximum(self.null_loss - gain, 0.0), r
        fits.status[:, PENALTY] = 0.5 * ridges * ((fits.B**2).sum(axis=1) @ axes.ridge_weights)
        return fits

    def gradient_squares(self, fits: Solutions, squares: GradientSquares, null: Array) -> Array:
        seen, short = fits.A @ self.null_gradient, fits.rank < fits.A.shape[1]
        R = seen - fits.working_set.train.times(fits.B) * self.split.train.w
        if not short.any():
            return squares(R)
        # Outside A's span the gradient is still the null model's.
        out = squares(np.concatenate([R, seen[short]]))
        out[: len(R)][short] += np.maximum(null - out[len(R) :], 0.0)
        return out[: len(R)]

    @cached_property
    def _test(self) -> tuple[Array, float]:
        """The held-out responses less the training rows' fit on U, and their null error."""
        test = self.split.test
        Y = (self.split.data.targets[test.index] - self._shift).T - self._along.T @ test.Q
        Y /= self.score_scale[:, None]
        return Y * test.w, float(np.sum(Y**2 @ test.w + _rest(test) / self.score_scale**2))

    def held_out(self, fits: Solutions, factors: Array | None = None) -> Array:
        (weighted, null), F = self._test, fits.working_set.test.times(fits.B)
        A = self.to_responses(fits.A) * (self.y_scale / self.score_scale)
        gain = np.einsum("lrn,lrn->lr", A @ weighted, F)
        cost = (F * self.split.test.w) @ F.swapaxes(1, 2) * (A @ A.swapaxes(1, 2))
        if factors is None:
            errors = null + cost.sum(axis=(1, 2)) - 2 * gain.sum(axis=1)
        else:
            errors = null + np.einsum("lsr,lsr->ls", factors, factors @ cost - 2 * gain[:, None])
        return np.maximum(errors, 0.0) / len(self.y_scale)

    def strengths(self, fits: Solutions) -> Array:
        return fits.A @ self.cross(fits.working_set) @ fits.B.swapaxes(1, 2)  # SᵀC

    def scaled(self, fits: Solutions, factors: Array) -> Solutions:
        fits = fits.copy()
        fits.B[:] *= factors[:, :, None]
        fits.status[:, RANK] = np.count_nonzero(factors, axis=1)
        F = fits.working_set.train.times(fits.B)
        rest = 0.5 * F * self.split.train.w - fits.A @ self.null_gradient
        fits.status[:, LOSS] = np.maximum(self.null_loss + np.einsum("lrn,lrn->l", F, rest), 0.0)
        return fits

    def _gains(self, fits: Solutions) -> tuple[Array, Array]:
        """L × r × responses: A, and each component's product with the standardized responses."""
        F = fits.working_set.train.times(fits.B)
        A, weighted = self.to_responses(fits.A), F * self.split.train.w
        return A, 2 * weighted @ self.residuals.T - weighted @ F.swapaxes(1, 2) @ A

    def comparable_loss(self, fits: Solutions) -> Array:
        if self._back is None:
            return np.maximum(fits.loss, 0.0)
        return 0.5 * np.maximum(
            self._variance.sum() - np.einsum("lrq,lrq->l", *self._gains(fits)), 0
        )

    def misfit(self, fits: Solutions, dispersions: Array) -> Array:
        cells, squares = self.residual_cells, 2 * self.split.n * self.comparable_loss(fits)
        return cells * np.log(np.maximum(squares / cells, 1e-300))

    def summary(self, fit: Solutions, df_model: int) -> Summary:
        n, q, gains = self.split.n, len(self.y_scale), np.multiply(*self._gains(fit))[0]
        errors, units = np.maximum(self._variance - gains.sum(axis=0), 0.0), n * self.y_scale**2
        spread = n * (np.log(2 * np.pi * max(errors.mean(), 1e-300)) + 1)
        return Summary(
            gamma=self.split.on_covariates(self._along, self._shift, of_y=True),
            theta=np.ones(q),
            deviance=units * errors,
            covariate_deviance=units * self._variance,
            null_deviance=n * self._total,
            llf=-0.5 * q * (spread - self.split.train.log_weights) - n * np.log(self.y_scale).sum(),
            nuisances=0,
            shares=gains.sum(axis=1) / (self._variance.sum() or 1.0),
        )
