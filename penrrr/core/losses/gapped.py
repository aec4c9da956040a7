"""Least squares on the observed cells. Each response fits its covariates on its own rows.

Response s then has the Gram matrix G − K_s, where G = ZᵀZ / n is that of all the rows. Its missing
rows give K_s their products, D_sᵀD_s. And Z is orthogonal to the covariates Q only over all the
rows, so c more rows E_s = R_s·N_s count too. N_s has Q's products with Z on the missing rows, and
R_sᵀR_s inverts Q's Gram matrix on the others.

For slopes b, the covariates' coefficients move from the null model's by R_sᵀE_s·b. And K_s·b is
what S = YᵀZ / n gains when the gaps are filled from that fit.
"""

import copy
from functools import partial

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels import gaps
from penrrr.core.kernels.gaps import GapMatrices
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.losses.base import GradientSquares, Loss, Pilot, squares_by_rank
from penrrr.core.losses.missing import GapProducts, MissingCells
from penrrr.core.losses.net_responses import shifted_targets
from penrrr.core.losses.whitening import VARIANCE_FLOOR
from penrrr.core.matrix.columns import stacked_rows
from penrrr.core.scaling import ROUNDING
from penrrr.core.solutions import Solutions
from penrrr.core.split import Split
from penrrr.core.working_set import WorkingSet

_UNSEEN = 1e-11  # a response does not see a covariate that has less of its square on its rows
_LASTING_ENTRIES = 2_000_000  # of the K_s, that every fold can keep
# Whitening is worth its pilots where it cuts the variance of estimates by this factor.
_WORTH_WHITENING = 1.1


class _OwnRowsFit:
    """Each response's fit on the first few covariates, on its own training rows.

    `default` is q × c. It gives the coefficients in any direction that those rows do not show.
    """

    def __init__(self, missing: MissingCells, Y: Array, default: Array) -> None:
        rows = missing.rows
        count = default.shape[1]
        Q = rows.Q[:count]
        grams = np.empty((len(Y), count, count))
        for i, covariate in enumerate(Q):
            in_gaps = missing.part(np.broadcast_to(covariate, Y.shape))
            grams[:, i] = (covariate - in_gaps) @ (Q * rows.w).T
        values, vectors = np.linalg.eigh(grams)
        sds = np.sqrt(np.where(values > _UNSEEN, values, np.inf))
        #: q × c × c: each R_s.
        self.roots = vectors.swapaxes(1, 2) / sds[:, :, None]
        products = Y @ (Q * rows.w).T - np.einsum("qcd,qd->qc", grams, default)
        #: c × q: the coefficients on Q.
        self.gamma = default.T + np.einsum("qac,qad,qd->cq", self.roots, self.roots, products)
        self.fitted = self.gamma.T @ Q

        squares = missing.mean_squares(Y, self.fitted)
        rounding = ROUNDING * (Y**2 @ rows.w + rows.y_rest_squares)
        #: What is left of each response, as a mean over all the rows.
        self.mean_squares = np.where((squares > rounding) & (missing.seen_shares > 0), squares, 0.0)


class GappedLoss(Loss):
    """Half the observed cells' squared residuals, over all n rows. `whole` is that of all rows.

    A fit's `nuisance` is what its slopes add to the covariates' coefficients, c × q.
    """

    curvature = 1.0

    def __init__(self, split: Split, whole: Loss | None = None) -> None:
        self.split = split
        self.missing = MissingCells.of(split.train)
        self._Y = shifted_targets(split.train)
        self.q = self.free_responses = len(self._Y)
        self.degenerate = self.missing.counts == split.n

        # The shift comes from all the rows, so no prediction may fall back on it.
        unshifted = np.where(self.degenerate, -split.y_shift, 0.0)[:, None]
        about_mean = _OwnRowsFit(self.missing, self._Y, unshifted[:, : int(split.layout.intercept)])
        self._null = about_mean
        if split.has_covariates:
            means = np.pad(about_mean.gamma.T, [(0, 0), (0, split.u_rank - len(about_mean.gamma))])
            self._null = _OwnRowsFit(self.missing, self._Y, means)
        #: What the intercept alone leaves of each response, in its own units.
        self.total_squares = about_mean.mean_squares
        self.y_scale = np.ones(self.q)
        if split.layout.standardize_y:
            varies = self.total_squares > 0
            self.y_scale[varies] = np.sqrt(self._per_cell(self.total_squares)[varies])
        self.error_scale = self.y_scale if whole is None else whole.error_scale

        self.null_variances = self._null.mean_squares / self.y_scale**2
        has_slopes = self.null_variances > 0
        self._null_residuals = self.missing.residuals(self._Y, self._null.fitted)
        self._null_residuals *= (has_slopes / self.y_scale)[:, None]
        #: The solver sees each standardized response times its entry, which may be 0.
        self.metric = has_slopes.astype(float)
        self.null_gradient = self._null_residuals * split.train.w
        self.null_loss = 0.5 * float(self.null_variances.sum())

    def _per_cell(self, mean_squares: Array) -> Array:
        """From means over all the rows, to means over each response's own."""
        return mean_squares / np.maximum(self.missing.seen_shares, 1e-300)

    @property
    def _to_units(self) -> Array:
        """What turns a fit of each response that the solver sees into one of Y's own."""
        return self.to_responses(self.y_scale)

    @property
    def null_residuals(self) -> Array:
        return self._null_residuals

    @property
    def null_nuisance(self) -> Array:
        """The `nuisance` of one fit without terms."""
        return np.zeros((1, self.split.u_rank, self.q))

    @cached_property
    def _test_missing(self) -> MissingCells:
        return MissingCells.of(self.split.test)

    @cached_property
    def _test_Y(self) -> Array:
        return shifted_targets(self.split.test)

    @property
    def test_weight(self) -> float:
        return self.split.test.weight * float(self._test_missing.seen_shares.sum())

    # What the solver needs of a working set

    def cross(self, working_set: WorkingSet) -> Array:
        """S, q × k: the products of `null_gradient` with these columns."""

        def compute() -> Array:
            weighted = self._null_residuals * self.split.train.w
            return np.ascontiguousarray(working_set.train.left_times(weighted))

        return working_set.cached(("cross", self.missing), compute) * self.metric[:, None]

    def _covariate_rows(self, working_set: WorkingSet) -> Array:
        """q × c × k: each E_s."""

        def compute() -> Array:
            train = self.split.train
            N = np.empty((self.q, len(train.Q), len(working_set.columns)))
            for i, covariate in enumerate(train.Q):
                in_gaps = self.missing.part(np.broadcast_to(covariate, self._Y.shape))
                N[:, i] = working_set.train.left_times(in_gaps * train.w)
            return self._null.roots @ N

        return working_set.cached(("covariate rows", self.missing), compute)

    def gap_products(self, working_set: WorkingSet) -> GapProducts:
        """Each K_s."""

        def compute() -> GapProducts:
            products = self.missing.products(working_set.train, self._covariate_rows(working_set))
            if working_set.has_all_groups and isinstance(products, GapMatrices):
                working_set.lasts = products.grams.size + products.Z.size <= _LASTING_ENTRIES
            return products

        return working_set.cached(("gaps", self.missing), compute)

    def times_gaps(self, working_set: WorkingSet, C: Array) -> Array:
        """L × q × k: each K_s·C[l, s]."""
        products = self.gap_products(working_set)
        multiply = partial(gaps.times, products) if isinstance(products, GapMatrices) else products
        out = np.empty(C.shape)
        multiply(np.ascontiguousarray(C), out)
        return out

    def _moves(self, fits: Solutions) -> Array:
        """L × r × c × q: what each component adds to the covariates' coefficients."""
        per_slope = self._null.roots.swapaxes(1, 2) @ self._covariate_rows(fits.working_set)
        moves = stacked_rows(fits.B) @ stacked_rows(per_slope).T
        moves = moves.reshape(*fits.B.shape[:-1], *per_slope.shape[:2]).swapaxes(2, 3)
        return moves * fits.A[:, :, None]

    def fit_covariates(self, fits: Solutions) -> None:
        """Give these fits the covariates' coefficients that suit their slopes, in place."""
        fits.nuisance[:] = self._moves(fits).sum(axis=1)

    # Other losses on the same responses

    def _seeing(self, metric: Array) -> "GappedLoss":
        other = copy.copy(self)
        other.metric = metric
        other.null_gradient = self._null_residuals * np.outer(metric, self.split.train.w)
        return other

    def only(self, responses: Array) -> "GappedLoss":
        return self._seeing(self.metric * np.isin(np.arange(self.q), responses))

    def compressed(self) -> "GappedLoss":
        return self  # responses with different gaps cannot be mixed

    def on_axes(self, axes: Axes) -> "GappedLoss":
        return self

    def _noise_variances(self, pilot: Pilot) -> Array:
        """Those of the pilot's residuals, for the responses that have slopes."""
        squares = self.mean_squares(pilot.fit())[0]
        floor = VARIANCE_FLOOR * self.null_variances
        return self._per_cell(np.maximum(squares, floor))[self.metric > 0]

    def whitened(self, pilot: Pilot) -> "GappedLoss":
        # The responses cannot be mixed, so only their variances are evened out.
        variances = self._noise_variances(pilot)
        metric = self.metric.copy()
        metric[metric > 0] = np.sqrt(variances.sum() / (len(variances) * variances))
        other = self._seeing(metric)
        other.null_loss = 0.5 * float(self.null_variances @ metric**2)
        return other

    def gains_from_whitening(self, pilot: Pilot) -> bool:
        variances = self._noise_variances(pilot)
        return len(variances) > 1 and variances.mean() * np.mean(1 / variances) > _WORTH_WHITENING

    def to_responses(self, A: Array) -> Array:
        return A / np.where(self.metric > 0, self.metric, np.inf)

    # Of L fits

    def gamma(self, nuisance: Array) -> Array:
        """any × c × q: the shifted responses' coefficients on Q, in their own units."""
        return self._null.gamma + nuisance * self._to_units

    def _fitted(self, A: Array, scores: Array, nuisance: Array, Q: Array) -> Array:
        """L × q × rows: the fit of the shifted responses, on the rows of these scores and Q."""
        weights = np.hstack([A * self._to_units, self.gamma(nuisance)])
        regressors = np.hstack([scores, np.broadcast_to(Q, (len(scores), *Q.shape))])
        return weights.swapaxes(1, 2) @ regressors

    def _train_fitted(self, fits: Solutions) -> Array:
        return self._fitted(fits.A, fits.train_scores(), fits.nuisance, self.split.train.Q)

    def mean_squares(self, fits: Solutions) -> Array:
        """L × q: the standardized responses' squared residuals, as a mean over all the rows."""
        squares = self.missing.mean_squares(self._Y, self._train_fitted(fits))
        return np.where(self.null_variances > 0, squares / self.y_scale**2, 0.0)

    def objective(self, fits: Solutions) -> Array:
        return fits.objective

    def comparable_loss(self, fits: Solutions) -> Array:
        if np.isin(self.metric, [0.0, 1.0]).all():
            return np.maximum(fits.loss, 0.0)
        return 0.5 * self.mean_squares(fits).sum(axis=1)

    def gradient_squares(self, fits: Solutions, squares: GradientSquares, null: Array) -> Array:
        gradient = self.missing.residuals(self._Y, self._train_fitted(fits))
        gradient *= np.outer(self.metric / self.y_scale, self.split.train.w)
        return squares_by_rank(fits, gradient, self.split.train, squares, null)

    def _held_out_errors(self, A: Array, scores: Array, nuisance: Array) -> Array:
        missing = self._test_missing
        fitted = self._fitted(A, scores, nuisance, self.split.test.Q)
        errors = missing.mean_squares(self._test_Y, fitted) @ self.error_scale**-2
        return errors / max(missing.seen_shares.sum(), 1e-300)

    def held_out(self, fits: Solutions) -> Array:
        return self._held_out_errors(fits.A, fits.test_scores(), fits.nuisance)

    # Of fits whose components are scaled

    def scaled(self, fits: Solutions, multipliers: Array) -> Solutions:
        fits = fits.copy()
        fits.B[:] *= multipliers[:, :, None]
        fits.rank[:] = np.count_nonzero(multipliers, axis=1)
        self.fit_covariates(fits)
        explained = (self.null_variances - self.mean_squares(fits)) @ self.metric**2
        fits.loss[:] = np.maximum(self.null_loss - 0.5 * explained, 0.0)
        return fits

    def held_out_scaled(self, fits: Solutions, multipliers: Array) -> Array:
        scores = fits.test_scores()
        moves = np.einsum("lsr,lrcq->slcq", multipliers, self._moves(fits))
        errors = [
            self._held_out_errors(fits.A * variant[:, :, None], scores, nuisance)
            for variant, nuisance in zip(multipliers.swapaxes(0, 1), moves)
        ]
        return np.column_stack(errors)
