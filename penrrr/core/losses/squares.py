"""Least squares on complete responses."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from penrrr.core.axes import Axes
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.losses.base import GradientSquares, Loss, Pilot
from penrrr.core.losses.net_responses import NetResponses
from penrrr.core.losses.whitening import whitening
from penrrr.core.matrix.columns import stacked_rows
from penrrr.core.products import product
from penrrr.core.scaling import orthonormalizer
from penrrr.core.solutions import Solutions
from penrrr.core.split import Split
from penrrr.core.working_set import WorkingSet

_JITTER = 1e-14  # of a Gram matrix's trace, which lets it be factored whatever its rank


class _View(NamedTuple):
    """Some combinations of another loss's responses, which the solver sees in their place."""

    parent: "SquaredLoss"
    targets: Array  # q × n
    back: Array  # the parent's q × q: from fits to these targets, to fits to the parent's


class _HeldOut(NamedTuple):
    """Predictions P, q × n, have the error null_error − 2·Σ P∘weighted + Σ w·P∘(metric·P)."""

    null_error: float  # summed over the responses
    weighted: Array  # q × n
    metric: Array  # q × q, or only its diagonal

    def times_metric(self, A: Array) -> Array:
        return A * self.metric if self.metric.ndim == 1 else A @ self.metric


def _each_times(A: Array, M: Array) -> Array:
    """A @ M for a stack A, in one product where numpy would make one for each matrix."""
    return product(stacked_rows(A), M).reshape(*A.shape[:-1], M.shape[1])


class SquaredLoss(Loss):
    """‖Y − ZC‖² / 2n, with the covariates taken out of Y. `whole` is the loss on all the rows."""

    curvature = 1.0

    def __init__(
        self,
        split: Split,
        responses: NetResponses,
        whole: Loss | None = None,
        view: _View | None = None,
    ) -> None:
        self.split = split
        self.responses = responses
        self.view = view
        #: Under which working sets keep `cross`. The loss itself as the key would never be freed.
        self.cross_key = object()
        self.free_responses = len(responses.scale)
        self.q = self.free_responses if view is None else len(view.targets)
        self.y_scale = responses.scale
        self.error_scale = self.y_scale if whole is None else whole.error_scale
        self.degenerate = np.zeros(self.free_responses, bool)
        self.null_variances = responses.variance
        self.null_loss = 0.5 * float(responses.variance.sum())
        if view is not None:
            self.null_loss = view.parent.null_loss

    @property
    def null_residuals(self) -> Array:
        return self.responses.values if self.view is None else self.view.targets

    @cached_property
    def null_gradient(self) -> Array:  # type: ignore[override]
        return self.null_residuals * self.split.train.w

    @property
    def test_weight(self) -> float:
        return self.split.test.weight

    def cross(self, working_set: WorkingSet) -> Array:
        """S = YᵀZ / n, q × k."""

        def compute() -> Array:
            if isinstance(working_set, Axes) and len(working_set.groups) < self.q:
                weighted = working_set.train.transposed * self.split.train.w  # the smaller side
                return self.null_residuals @ weighted.T
            return np.ascontiguousarray(working_set.train.left_times(self.null_gradient))

        return working_set.cached(self.cross_key, compute)

    def residual_products(self, working_set: WorkingSet) -> Array:
        return self.cross(working_set)

    def covariance(self) -> Array:
        """The covariance matrix of the standardized responses, net of the covariates."""
        train = self.split.train
        Y = self.responses.values
        covariance = Y * train.w @ Y.T
        if train.y_rest is not None:
            inverse_scale = self.responses.inverse_scale
            covariance += train.y_rest * np.outer(inverse_scale, inverse_scale)
        return covariance

    # Other losses on the same responses

    def _seeing(self, targets: Array, back: Array) -> "SquaredLoss":
        """The loss in which the solver sees `targets`, whose fits `back` turns into its own."""
        return SquaredLoss(self.split, self.responses, self, _View(self, targets, back))

    def only(self, responses: Array) -> "SquaredLoss":
        back = np.zeros((self.q, len(responses)))
        back[responses, np.arange(len(responses))] = 1.0
        return self._seeing(self.responses.values[responses], back)

    def compressed(self) -> "SquaredLoss":
        # Where responses outnumber rows, their span is enough.
        if self.q <= len(self.split.train.w):
            return self
        span, targets = self._orthonormal_span(self.null_residuals)
        return self._seeing(targets, span)

    def on_axes(self, axes: Axes) -> "SquaredLoss":
        # Every fit on m axes lies in the span of S's m columns, and turning Y changes no fit.
        if not 0 < len(axes.groups) < self.q:
            return self
        span, S = self._orthonormal_span(self.cross(axes))
        return self._seeing_axes(axes, S, span)

    def spanning(self, axes: Axes, C: Array) -> tuple["SquaredLoss", Array]:
        """A loss with no more responses than axes, and in it the coefficients C, q × axes."""
        if not 0 < len(axes.groups) < self.q:
            return self, C
        span, C = self._orthonormal_span(C)
        return self._seeing_axes(axes, span.T @ self.cross(axes), span), C

    def _seeing_axes(self, axes: Axes, S: Array, back: Array) -> "SquaredLoss":
        """The loss whose targets lie in the span of the axes, and have the products S with them."""
        other = self._seeing(axes.train.scores(S), back)
        axes.cached(other.cross_key, lambda: np.ascontiguousarray(S))  # which is its `cross`
        return other

    def _orthonormal_span(self, M: Array) -> tuple[Array, Array]:
        """Q with orthonormal columns and a square R, such that the tall M is Q·R."""
        if not self.split.is_fold:
            return linalg.qr(M, mode="economic", check_finite=False)
        # This is several times faster. Columns of Q that carry under 1e-7 of M come out too short,
        # which no held-out error can show.
        gram = M.T @ M
        gram[np.diag_indices_from(gram)] += _JITTER * np.trace(gram) + 1e-300
        R = linalg.cholesky(gram, check_finite=False)
        inverse, _ = linalg.lapack.dtrtri(R)
        return linalg.blas.dtrmm(1.0, inverse, M.T, trans_a=True).T, R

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
        if self.view is None:
            return A
        in_responses = self.view.parent.to_responses(A @ self.view.back.T)
        return np.where(self.responses.variance > 0, in_responses, 0.0)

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
        if self.view is None:
            return np.maximum(fits.loss, 0.0)
        explained = self.explained_variance(fits).sum(axis=(1, 2))
        return 0.5 * np.maximum(self.responses.variance.sum() - explained, 0.0)

    def gradient_squares(self, fits: Solutions, squares: GradientSquares, null: Array) -> Array:
        null_in_span = _each_times(fits.A, self.null_gradient)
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
    def held_out_form(self) -> _HeldOut:
        """The held-out error, as a quadratic form in the predictions of what the solver sees."""
        if self.view is not None:
            parent, _, back = self.view
            null_error, weighted, metric = parent.held_out_form
            if metric.ndim == 1:
                scaled = back * np.sqrt(metric)[:, None]
                return _HeldOut(null_error, back.T @ weighted, scaled.T @ scaled)
            return _HeldOut(null_error, back.T @ weighted, back.T @ metric @ back)
        test = self.split.test
        Y = self.responses.unscaled(test) / self.error_scale[:, None]
        mean_squares = Y**2 @ test.w + test.y_rest_squares / self.error_scale**2
        to_common_units = np.where(self.responses.variance > 0, self.y_scale / self.error_scale, 0)
        weighted = Y * test.w * to_common_units[:, None]
        return _HeldOut(float(mean_squares.sum()), weighted, to_common_units**2)

    def _held_out_terms(self, fits: Solutions) -> tuple[Array, Array]:
        """The held-out error, expanded so that no q × n residuals are formed.

        With multipliers m on the components, it is null_error − 2·m·linear + m·quadratic·m.
        """
        scores = fits.test_scores()
        held_out = self.held_out_form
        linear = np.einsum("lrn,lrn->lr", _each_times(fits.A, held_out.weighted), scores)
        overlaps = held_out.times_metric(fits.A) @ fits.A.swapaxes(1, 2)
        quadratic = (scores * self.split.test.w) @ scores.swapaxes(1, 2) * overlaps
        return linear, quadratic

    def held_out(self, fits: Solutions) -> Array:
        if not len(fits.working_set.groups):
            return np.full(len(fits), self.held_out_form.null_error / len(self.y_scale))
        linear, quadratic = self._held_out_terms(fits)
        errors = self.held_out_form.null_error + quadratic.sum(axis=(1, 2)) - 2 * linear.sum(axis=1)
        return np.maximum(errors, 0.0) / len(self.y_scale)

    def held_out_on_axes(self, axes: Axes, C: Array) -> float:
        """The held-out error per cell of the coefficients C, q × axes."""
        held_out = self.held_out_form
        P = axes.test.scores(C).T
        change = np.vdot(P, held_out.times_metric(P) * self.split.test.w[:, None])
        change -= 2 * np.vdot(P, held_out.weighted.T)
        return max(held_out.null_error + float(change), 0.0) / len(self.y_scale)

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
        errors = self.held_out_form.null_error + np.einsum("lsr,lsr->ls", multipliers, inner)
        return np.maximum(errors, 0.0) / len(self.y_scale)
