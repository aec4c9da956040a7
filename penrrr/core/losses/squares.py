"""Least squares on complete responses."""

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.losses.base import GradientSquares, Loss, Pilot
from penrrr.core.losses.whitening import whitening
from penrrr.core.scaling import ROUNDING, orthonormalizer
from penrrr.core.solutions import Solutions
from penrrr.core.split import Split
from penrrr.core.working_set import WorkingSet


class NetResponses(NamedTuple):
    """Y on the training rows, net of the covariates, and divided by `scale`."""

    values: Array  # q × n
    variance: Array  # of `values`; exactly 0 where only rounding error is left
    scale: Array
    total_variance: Array  # of Y itself, about the intercept alone
    along: Array  # c × q: the coefficients of the shifted Y on the orthonormal covariates

    @classmethod
    def of(cls, split: Split) -> "NetResponses":
        data = split.data
        train = split.train
        Y = (data.targets[train.index] - data.y_shift).T
        along = train.Q * train.w @ Y.T
        Y -= along.T @ train.Q

        net = np.einsum("qn,qn,n->q", Y, Y, train.w) + train.y_rest_squares
        explained = along**2  # by each covariate, of which the first may be the intercept
        total = net + explained[int(split.layout.intercept) :].sum(axis=0)
        rounding = ROUNDING * (net + explained.sum(axis=0))
        scale = np.ones(len(Y))
        if split.layout.standardize_y:
            scale = np.sqrt(np.where(total > rounding, total, 1.0))
        total[total <= rounding] = 0.0
        net[net <= rounding] = 0.0
        Y *= np.where(net > 0, 1 / scale, 0.0)[:, None]
        return cls(Y, net / scale**2, scale, total, along)

    @classmethod
    def of_residuals(cls, split: Split, residuals: Array) -> "NetResponses":
        """Residuals that are net of the covariates already, as the responses of a pilot."""
        variance = residuals**2 @ split.train.w
        q = len(residuals)
        return cls(residuals, variance, np.ones(q), variance, np.zeros((split.u_rank, q)))


class _HeldOut(NamedTuple):
    weighted: Array  # q × n: Y less the training rows' fit on the covariates, times the weights
    null_error: float  # its mean square, summed over the responses


class SquaredLoss(Loss):
    """‖Y − ZC‖² / 2n, with the covariates taken out of Y. `whole` is the loss on all the rows."""

    curvature = 1.0

    def __init__(self, split: Split, responses: NetResponses, whole: Loss | None = None) -> None:
        self.split = split
        self.responses = responses
        self.q = self.free_responses = len(responses.values)
        self.y_scale = responses.scale
        self.error_scale = self.y_scale if whole is None else whole.y_scale
        self.degenerate = np.zeros(self.q, bool)
        self.null_loss = 0.5 * float(responses.variance.sum())
        self.null_residuals = responses.values
        self.null_gradient = responses.values * split.train.w
        #: Responses × q, from those that the solver sees back to Y's; None if they are Y's.
        self.back: Array | None = None

    @property
    def test_weight(self) -> float:
        return self.split.test.weight

    def cross(self, working_set: WorkingSet) -> Array:
        """S = YᵀZ / n, q × k."""

        def compute() -> Array:
            return np.ascontiguousarray(working_set.train.left_times(self.null_gradient))

        return working_set.cached(self, compute)

    def covariance(self) -> Array:
        """The covariance matrix of the standardized responses, net of the covariates."""
        train = self.split.train
        Y = self.responses.values
        covariance = Y * train.w @ Y.T
        if train.y_rest is not None:
            inverse_scale = np.where(self.responses.variance > 0, 1 / self.y_scale, 0.0)
            covariance += train.y_rest * np.outer(inverse_scale, inverse_scale)
        return covariance

    # Other losses on the same responses

    def _seeing(self, targets: Array, back: Array) -> "SquaredLoss":
        """The loss in which the solver sees `targets`, and `back` returns its fits to Y's."""
        other = copy.copy(self)
        other.q = len(targets)
        other.null_gradient = targets * self.split.train.w
        other.back = back
        return other

    def only(self, responses: Array) -> "SquaredLoss":
        back = np.zeros((self.q, len(responses)))
        back[responses, np.arange(len(responses))] = 1.0
        return self._seeing(self.responses.values[responses], back)

    def compressed(self) -> "SquaredLoss":
        # Where responses outnumber rows, their span is enough.
        q, n = self.responses.values.shape
        if q <= n:
            return self
        span, targets = np.linalg.qr(self.responses.values)
        return self._seeing(targets, span)

    def whitened(self, pilot: Pilot) -> "SquaredLoss":
        terms = pilot.terms()
        explained = self.cross(terms) @ orthonormalizer(terms.gram)
        df = self.split.free_rows - explained.shape[1]
        total = self.covariance()
        W, back = whitening(total - explained @ explained.T, df, np.diag(total))

        targets = W @ self.responses.values
        if len(targets) > targets.shape[1]:  # as in `compressed`
            span, targets = np.linalg.qr(targets)
            back = back @ span
        other = self._seeing(targets, back)
        other.null_loss = 0.5 * float(np.vdot(W @ total, W))
        return other

    def to_responses(self, A: Array) -> Array:
        if self.back is None:
            return A
        return np.where(self.responses.variance > 0, A @ self.back.T, 0.0)

    # Of L fits

    def objective(self, fits: Solutions) -> Array:
        return fits.objective

    def explained_variance(self, fits: Solutions) -> Array:
        """L × r × responses: what each component takes from each standardized response's."""
        scores = fits.train_scores()
        weighted = scores * self.split.train.w
        A = self.to_responses(fits.A)
        return A * (2 * weighted @ self.responses.values.T - weighted @ scores.swapaxes(1, 2) @ A)

    def comparable_loss(self, fits: Solutions) -> Array:
        if self.back is None:
            return np.maximum(fits.loss, 0.0)
        explained = self.explained_variance(fits).sum(axis=(1, 2))
        return 0.5 * np.maximum(self.responses.variance.sum() - explained, 0.0)

    def gradient_squares(self, fits: Solutions, squares: GradientSquares, null: Array) -> Array:
        null_in_span = fits.A @ self.null_gradient
        in_span = null_in_span - fits.train_scores() * self.split.train.w
        spare = fits.rank < fits.r
        if not spare.any():
            return squares(in_span)
        # Outside the span of A the gradient is still the null model's. One pass gives both parts.
        both = squares(np.concatenate([in_span, null_in_span[spare]]))
        found, null_part = both[: len(fits)], both[len(fits) :]
        found[spare] += np.maximum(null - null_part, 0.0)
        return found

    @cached_property
    def _held_out(self) -> _HeldOut:
        data = self.split.data
        test = self.split.test
        Y = (data.targets[test.index] - data.y_shift).T - self.responses.along.T @ test.Q
        Y /= self.error_scale[:, None]
        mean_squares = Y**2 @ test.w + test.y_rest_squares / self.error_scale**2
        return _HeldOut(Y * test.w, float(mean_squares.sum()))

    def _held_out_terms(self, fits: Solutions) -> tuple[Array, Array]:
        """The held-out error, expanded so that no q × n residuals are formed.

        With multipliers m on the components, it is null_error − 2·m·linear + m·quadratic·m.
        """
        scores = fits.test_scores()
        A = self.to_responses(fits.A) * (self.y_scale / self.error_scale)
        linear = np.einsum("lrn,lrn->lr", A @ self._held_out.weighted, scores)
        quadratic = (scores * self.split.test.w) @ scores.swapaxes(1, 2) * (A @ A.swapaxes(1, 2))
        return linear, quadratic

    def held_out(self, fits: Solutions) -> Array:
        linear, quadratic = self._held_out_terms(fits)
        errors = self._held_out.null_error + quadratic.sum(axis=(1, 2)) - 2 * linear.sum(axis=1)
        return np.maximum(errors, 0.0) / len(self.y_scale)

    # Of fits whose components are scaled

    def strengths(self, fits: Solutions) -> Array:
        return fits.A @ self.cross(fits.working_set) @ fits.B.swapaxes(1, 2)  # the paper's SᵀC

    def scaled(self, fits: Solutions, multipliers: Array) -> Solutions:
        fits = fits.copy()
        fits.B[:] *= multipliers[:, :, None]
        fits.rank[:] = np.count_nonzero(multipliers, axis=1)
        scores = fits.train_scores()
        half_way = 0.5 * scores * self.split.train.w - fits.A @ self.null_gradient
        change = np.einsum("lrn,lrn->l", scores, half_way)
        fits.loss[:] = np.maximum(self.null_loss + change, 0.0)
        return fits

    def held_out_scaled(self, fits: Solutions, multipliers: Array) -> Array:
        linear, quadratic = self._held_out_terms(fits)
        inner = multipliers @ quadratic - 2 * linear[:, None]
        errors = self._held_out.null_error + np.einsum("lsr,lsr->ls", multipliers, inner)
        return np.maximum(errors, 0.0) / len(self.y_scale)
