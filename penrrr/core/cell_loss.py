"""A loss with a family and a weight for each cell: likelihoods, Huber's, and missing responses."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from penrrr.core.families import Likelihood
from penrrr.core.kernels.cells import Cells
from penrrr.core.kernels.curvature import local_curvature
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.reweighting import CellDesign, reweight
from penrrr.core.kernels.run import LOSS, REPORT
from penrrr.core.loss import GradientSquares, Loss, Summary, leading_directions
from penrrr.core.penalties import Lasso
from penrrr.core.predictors import check_size
from penrrr.core.rows import Rows, Split
from penrrr.core.solutions import Solutions, Subproblem
from penrrr.core.threads import stop_flag
from penrrr.core.working_set import WorkingSet

_NO_CURVATURE = np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros((0, 0))
_INSET = 0.01  # a response that is never seen gets a mean of this many events in all rows
_MOST_UNLIMITED = 256  # responses for which an idle rank limit is dropped, as that is faster
_ROOT_RATIO = (
    0.6  # columns a row, from which the components' Gram matrices cost more than they save
)
_ROUGH = 100.0  # times the tolerance, for a fit that is only another's start
_OTHER_CUTS = 2  # weak components of the full-rank fit that are each swapped for the next one
_NULL_TOLS = 1e-2, 1e-10  # the null model is fitted to both, which shows any separation


class _Observed:
    """The training or the held-out cells, q × n and standardized."""

    def __init__(self, rows: Rows, has_units: Array) -> None:
        data, self.Q = rows.data, rows.Q
        y, self.offset = data.Y[rows.index].T.copy(), np.zeros((0, 0))
        if data.offset is not None:  # a response with units just loses its offset
            offset = np.broadcast_to(data.offset[rows.index].T, y.shape)
            y -= offset * has_units[:, None]
            self.offset = np.ascontiguousarray(offset * ~has_units[:, None])
        self.seen = ~np.isnan(y)
        self.y, self.w = np.where(self.seen, y, 0.0), self.seen * rows.w
        self.trials = np.broadcast_to(1.0, y.shape)
        if data.trials is not None:
            trials = data.trials[rows.index].T
            self.w *= trials / np.maximum(trials.mean(axis=0), 1e-9)
            self.trials = np.maximum(trials, 1.0)

    def standardize(self, fill: Array, centre: Array, scale: Array) -> None:
        self.y = (np.where(self.seen, self.y, fill[:, None]) - centre[:, None]) / scale[:, None]

    def predictor(self, gamma: Array, fitted: Array | float) -> Array:
        eta = gamma.swapaxes(-1, -2) @ self.Q + fitted
        return eta + self.offset if len(self.offset) else eta


class CellLoss(Loss):
    """The mean over rows of each cell's loss. `whole` is the same on all rows."""

    few_columns = 40

    def __init__(self, split: Split, whole: Loss | None = None) -> None:
        self.split, self.likelihood = split, cast(Likelihood, split.layout.likelihood)
        likelihood, units = self.likelihood, self.likelihood.each("has_units")
        self.train = train = _Observed(split.train, units)
        self.q, self.free_responses = len(train.y), len(train.y) - likelihood.multinomial
        self.cell_share = float(train.w.sum()) / self.q
        share, (low, high) = train.w.sum(axis=1), likelihood.each("limits").T
        weights = train.w / np.maximum(share, 1e-300)[:, None]
        mean, sd = likelihood("location_scale", train.y, weights).T

        # A response that never leaves the edge of its range would drive its intercept to infinity.
        self.degenerate = ~((train.y > low[:, None]) & train.seen).any(axis=1)
        self.degenerate |= ~((train.y < high[:, None]) & train.seen).any(axis=1)
        inside = np.clip(mean, low + _INSET / split.n, high - _INSET / split.n)
        mean = np.where(self.degenerate | (mean <= low), inside, mean)

        # Beside other families a Gaussian response must not outweigh them through its units.
        varies = sd > 1e-9 * np.abs(mean)
        scaled = units & varies & (split.layout.standardize_y or not likelihood.gaussian.all())
        self.y_scale = np.where(scaled, sd, 1.0)
        self.score_scale = (whole or self).y_scale
        self._fill, self._centre = mean, mean * units * split.layout.intercept  # keeps their digits
        varies |= train.offset.any(axis=1) if len(train.offset) else False
        kept = 1.0 * (likelihood.multinomial | (varies & ~self.degenerate))
        train.standardize(self._fill, self._centre, self.y_scale)
        mean = ((mean - self._centre) / self.y_scale)[:, None]
        train.y[self.degenerate] = mean[self.degenerate]
        if likelihood.multinomial:
            train.y /= train.y.sum(axis=0)
        bounds = np.log(likelihood("theta_bounds", train.y, weights))
        offset, coupled = train.offset, likelihood.multinomial
        self.cells = Cells(train.y, train.w, offset, likelihood.formulas, bounds, kept, coupled)
        self._weights = np.ones(self.q)
        self._fit_null(mean)
        if split.u_rank > split.layout.intercept:
            # The ties that would take a robust scale to zero may show only net of the covariates.
            residuals = train.y - train.predictor(self._null[0, :-1], 0.0)
            net = np.log(likelihood("theta_bounds", residuals, weights))
            if (net > bounds).any():
                self.cells = self.cells._replace(bounds=np.maximum(bounds, net))
                self._fit_null(mean)

    def _fit_null(self, mean: Array) -> None:
        """Fit the covariates alone. That gives the scale of the bends and the first gradient."""
        likelihood, train, w = self.likelihood, self.train, self.split.train.w
        eta = likelihood("link", mean) - (train.offset if len(train.offset) else 0.0)
        eta = eta - eta.mean(axis=0) if likelihood.multinomial else eta
        log_theta = np.clip(0.0, *self.cells.bounds.T)
        nuisance = np.vstack([train.Q @ (eta * w).T, log_theta])[None]
        self._curvatures = likelihood("curvature", mean, np.exp(log_theta)[:, None])[:, 0]
        self.curvature = max(float(self._curvatures.mean()), 1e-300)
        # The tolerance follows the mean curvature, so a response far below that needs more polish.
        least = self._curvatures[~self.degenerate].min(initial=self.curvature) / self.curvature
        self.polish = 1e-3 * float(np.clip(10 * least, 1e-6, 1.0))

        slope = self._derivatives(train.predictor(nuisance[0, :-1], 0.0), nuisance[0])[1]
        size, etas = np.sqrt(np.sum(slope**2 * train.w)) or 1.0, []
        for tol in _NULL_TOLS:
            self._fit_nuisance(nuisance, np.zeros((0, 0)), tol * size)
            etas.append(train.predictor(nuisance[0, :-1], 0.0))
        self._null, self._null_theta = nuisance, np.exp(nuisance[0, -1])[:, None]
        self._null_separated = self._drifts(etas[0], etas[1], self._null_theta)
        self.null_loss = 0.5 * float(self._deviance(etas[1], self._null_theta).sum())
        curvatures = likelihood("curvature", likelihood("mean", etas[1]), self._null_theta) @ w
        self.curvature = max(float(curvatures.mean()), 1e-300)
        self.null_gradient = self._free(-self._derivatives(etas[1], nuisance[0])[1] * train.w)
        self.null_gradient *= self.cells.kept[:, None]
        self.residuals = self.null_gradient / w / np.sqrt(curvatures.clip(1e-300))[:, None]

    def _fit_nuisance(self, nuisance: Array, fitted: Array, tol: float) -> Array:
        """Fit one set of covariate coefficients and thetas in place, with `fitted` as an offset."""
        cells, c = self.cells, self.split.u_rank
        if len(fitted):
            cells = cells._replace(offset=fitted + cells.offset if len(cells.offset) else fitted)
        design = CellDesign(self.train.Q, np.arange(c + 1), np.zeros(c), False, *_NO_CURVATURE)
        goal = Subproblem(np.zeros((1, c)), Lasso().shape(), 0.0, np.array([tol]), 200)
        P, log_theta = nuisance[:, :-1].copy(), nuisance[:, -1].copy()
        run, report = (
            goal.run(goal.levels, goal.tols),
            np.zeros((1, REPORT)),
        )
        reweight(cells, design, run, self.curvature, np.zeros((1, 0, c)), P, log_theta, report)
        nuisance[:, :-1], nuisance[:, -1] = P, log_theta
        return report

    def _derivatives(self, eta: Array, nuisance: Array) -> tuple[Array, ...]:
        return self.likelihood("derivatives", self.train.y, eta, np.exp(nuisance[..., -1, :, None]))

    def _deviance(self, eta: Array, theta: Array) -> Array:
        """Each response's, as a mean over all rows."""
        cells = self.likelihood("deviance", self.train.y, eta, theta)
        return np.maximum(np.einsum("...qn,qn->...q", cells, self.train.w), 0.0)

    def _free(self, R: Array) -> Array:
        """R less what is left of its gradient in the covariates, which X itself would pick up."""
        return R - ((R @ self.train.Q.T) @ self.train.Q) * self.split.train.w

    def _predictor(self, fits: Solutions) -> Array:
        """L × q × n."""
        fitted = fits.A.swapaxes(1, 2) @ fits.working_set.train.times(fits.B)
        return self.train.predictor(fits.nuisance[:, :-1], fitted)

    def only(self, responses: Array) -> "CellLoss":
        other, kept = copy.copy(self), self.cells.kept * np.isin(np.arange(self.q), responses)
        other.cells = self.cells._replace(kept=kept)
        other.null_gradient = self.null_gradient * kept[:, None]
        return other

    def residual_spread(self, fit: Solutions) -> Array:
        """Of each response that has units, by its family's own measure."""
        w = self.train.w / np.maximum(self.train.w.sum(axis=1, keepdims=True), 1e-300)
        theta = np.exp(fit.nuisance[0, -1])[:, None]
        return self.likelihood("residual_spread", self.train.y - self._predictor(fit)[0], w, theta)

    def weighted(self, weights: Array) -> "CellLoss":
        """The loss with a weight for each response. What it reports and scores stays unweighted."""
        other, eta = copy.copy(self), self.train.predictor(self._null[0, :-1], 0.0)
        other.cells = self.cells._replace(weights=self.train.w * weights[:, None])
        other.null_gradient = self.null_gradient * weights[:, None]
        other.null_loss = 0.5 * float(weights @ self._deviance(eta, self._null_theta))
        other._weights = weights
        return other

    def null_fit(self, working_set: WorkingSet, rank: int) -> Solutions:
        most = min(working_set.predictors.p, self.split.free_rows)
        unlimited = rank >= self.free_responses or (rank >= most and self.q <= _MOST_UNLIMITED)
        r = self.q if unlimited else rank
        return Solutions.zero(working_set, r, self.q, self._null.copy(), self.null_loss)

    def _design(self, on: WorkingSet) -> tuple[Array, Array, bool]:
        """The covariates and then the working set: their rows and starts, and the form to use."""
        if CellLoss not in on.memo:
            c, rows = self.split.u_rank, np.vstack([self.train.Q, on.train.dense])
            root = len(on.columns) > max(_ROOT_RATIO * self.split.n, self.few_columns)
            on.memo[CellLoss] = rows, np.concatenate([np.arange(c), c + on.starts]), root
        return on.memo[CellLoss]

    def local_curvature(self, fit: Solutions) -> Any:
        rows, starts, root = self._design(fit.working_set)
        if root or not fit.B.any():
            return None
        W = self._derivatives(self._predictor(fit)[0], fit.nuisance[0])[2] * self.cells.weights
        return local_curvature(rows, starts, fit.A[0], W, self.cells.coupled, root)

    @cached_property
    def _least(self) -> float:
        """The kernel's loss at the saturated fit, where no theta is estimated."""
        cells = self.likelihood("least_loss", self.train.y, self._null_theta)
        return (
            float(np.vdot(cells, self.train.w)) + self.cells.coupled
        )  # the classes' means sum to 1

    def minimize(self, start: Solutions, subproblem: Subproblem) -> Solutions:
        on, c, (L, r, _) = start.working_set, self.split.u_rank, start.B.shape
        rows, starts, root = self._design(on)
        check_size(r * len(rows), rows.shape[1] if root else len(rows))
        known = subproblem.curvature
        known = known if known is not None and known[1].shape[1] == len(rows) else _NO_CURVATURE
        ridges = np.concatenate([np.zeros(c), subproblem.ridge * on.ridge_weights])
        levels = np.concatenate([np.zeros((L, c)), subproblem.levels], axis=1)
        B = np.concatenate([np.zeros((L, r, c)), start.B], axis=2)
        P = np.concatenate([start.nuisance[:, :-1], start.A], axis=1)
        log_theta = start.nuisance[:, -1].copy()
        run = subproblem.run(levels, subproblem.tols)
        design = CellDesign(rows, starts, ridges, root, *known)
        reweight(self.cells, design, run, self.curvature, B, P, log_theta, start.status)
        stop_flag()
        start.B[:], start.A[:] = B[:, :, c:], P[:, c:]
        start.nuisance[:, :-1], start.nuisance[:, -1] = P[:, :c], log_theta
        start.loss[subproblem.solved] -= self._least
        return start

    def unpenalized(self, fits: Solutions, ridges: Array, tol: float, max_iter: int) -> Solutions:
        axes, rank = fits.working_set, fits.A.shape[1]
        levels = np.zeros((1, len(axes.groups)))

        def solve(i: int, start: Solutions, slack: float = 1.0) -> Solutions:
            goal = Subproblem(levels, Lasso().shape(), ridges[i], np.array([slack * tol]), max_iter)
            return self.minimize(start, goal)

        def at_rank(fit: Solutions, rank: int, without: int | None = None) -> Solutions:
            C, new = fit.A[0].T @ fit.B[0], self.null_fit(axes, rank)
            directions = leading_directions(C, rank + 1)
            directions = np.delete(directions, [] if without is None else without, 0)[:rank]
            new.A[0, : len(directions)] = directions
            new.B[0], new.nuisance[:] = new.A[0] @ C, fit.nuisance
            return new

        most = min(self.q, len(axes.groups))
        for i in range(len(ridges)):
            if rank >= most:  # convex, so any start will do
                fits[[i]] = solve(i, fits[[max(i - 1, 0)]])
                continue
            # A rank limit has local optima, so come at it from below and from above.
            below = self.null_fit(axes, 1)
            for r in range(2, rank + 1):
                below = at_rank(solve(i, below, _ROUGH), r)
            full = solve(i, self.null_fit(axes, most), _ROUGH)
            cuts = [at_rank(full, rank, j) for j in range(max(rank - _OTHER_CUTS, 0), rank + 1)]
            ends = [solve(i, start) for start in [below, *cuts]]
            fits[[i]] = min(ends, key=lambda fit: self.objective(fit)[0])
        return fits

    def objective(self, fits: Solutions) -> Array:
        if not len(self.likelihood.estimated):
            return fits.objective
        theta = np.exp(fits.nuisance[:, -1, :, None])
        return (
            fits.objective
            - fits.loss
            + self._deviance(self._predictor(fits), theta) @ self._weights / 2
        )

    def gradient_squares(self, fits: Solutions, squares: GradientSquares, null: Array) -> Array:
        slope = self._derivatives(self._predictor(fits), fits.nuisance)[1] * self.cells.weights
        out, moved = np.tile(null, (len(fits), 1)), fits.B.any(axis=(1, 2))
        short = fits.rank < fits.A.shape[1]
        if (full := moved & ~short).any():
            out[full] = squares(self._free(fits.A[full] @ slope[full]))
        if (short := moved & short).any():
            kept = self.cells.kept > 0
            out[short] = squares(self._free(slope[short][:, kept]))
        return out

    @cached_property
    def _test(self) -> _Observed:
        test = _Observed(self.split.test, self.likelihood.each("has_units"))
        test.standardize(self._fill, self._centre, self.y_scale)
        return test

    @cached_property
    def _test_size(self) -> float:
        return 1.0 if self.likelihood.multinomial else float(self._test.w.sum())

    @property
    def test_weight(self) -> float:  # type: ignore[override]
        return self.split.test.weight * self._test_size

    def held_out(self, fits: Solutions, factors: Array | None = None) -> Array:
        if factors is not None:
            each = [self.held_out(self.scaled(fits, one)) for one in factors.swapaxes(0, 1)]
            return np.column_stack(each)
        test, fitted = self._test, fits.A.swapaxes(1, 2) @ fits.working_set.test.times(fits.B)
        eta = test.predictor(fits.nuisance[:, :-1], fitted)
        # One theta, the null model's, for all candidates: another would flatter some of them.
        errors = self.likelihood("error", test.y, eta, self._null_theta)
        weights = test.w * ((self.y_scale / self.score_scale) ** 2)[:, None]
        return np.maximum(np.tensordot(errors, weights, 2), 0.0) / (self._test_size or 1.0)

    def strengths(self, fits: Solutions) -> Array:
        scores = fits.working_set.train.times(fits.B)
        return scores * self.split.train.w @ scores.swapaxes(1, 2)

    def scaled(self, fits: Solutions, factors: Array) -> Solutions:
        fits = fits.copy()
        fits.B[:] *= factors[:, :, None]
        fits.rank[:] = np.count_nonzero(factors, axis=1)
        fitted = fits.A.swapaxes(1, 2) @ fits.working_set.train.times(fits.B)
        for i in np.flatnonzero((factors != 1).any(axis=1)):
            report = self._fit_nuisance(
                fits.nuisance[i : i + 1], fitted[i], 1e-7 * self.gradient_scale
            )
            fits.loss[i] = report[0, LOSS] - self._least
        return fits

    def comparable_loss(self, fits: Solutions) -> Array:
        if not len(self.likelihood.estimated) and (self._weights == 1).all():
            return fits.loss
        return self._deviance(self._predictor(fits), self._null_theta).sum(axis=1) / 2

    def _loglike(self, eta: Array, nuisance: Array, dispersions: Array | float = 1.0) -> float:
        """In the responses' own units. Gaussian responses on their own share one variance."""
        train, total = self.train, self.split.train.total
        arrays = [train.y, eta, np.exp(nuisance[-1])[:, None], train.w * total, train.trials]
        if self.likelihood.gaussian.all():
            each = self.likelihood.families[0].loglike(*(M.reshape(1, -1) for M in arrays))
        else:
            each = self.likelihood("loglike", *arrays) / dispersions
        return float(each.sum() - total * train.w.sum(axis=1) @ np.log(self.y_scale))

    def misfit(self, fits: Solutions, dispersions: Array) -> Array:
        pairs = zip(self._predictor(fits), fits.nuisance)
        return -2 * np.array([self._loglike(eta, nuisance, dispersions) for eta, nuisance in pairs])

    @cached_property
    def known_dispersion(self) -> Array:
        """The responses whose mean sets their variance, and which could yet vary more than that."""
        values = self.likelihood.each("values")
        known = (values == "count") | ((values == "binary") & (self.train.trials > 1).any(axis=1))
        known[self.likelihood.estimated] = False
        return known & (self.cells.kept > 0)

    def cell_scores(self, fit: Solutions) -> tuple[Array, Array, Array]:
        """Each response's deviance; each cell's score, and the variance that its family expects."""
        eta, theta = self._predictor(fit)[0], np.exp(fit.nuisance[0, -1])[:, None]
        total, slope = self.split.train.total, self._derivatives(eta, fit.nuisance[0])[1]
        curvature = self.likelihood("curvature", self.likelihood("mean", eta), theta)
        weights = total * self.train.w
        return total * self._deviance(eta, theta), weights * slope, weights * curvature

    def summary(self, fit: Solutions, df_model: int) -> Summary:
        split, data, bare = self.split, self.split.data, self
        if split.u_rank > split.layout.intercept:
            data = replace(data, U=data.U[:, : split.layout.intercept])
            bare = CellLoss(Split(Rows.of(data, split.train.index)))
        eta, gamma = self._predictor(fit)[0], fit.nuisance[0, :-1]
        etas = [eta, *(each.train.predictor(each._null[0, :-1], 0.0) for each in (self, bare))]
        theta = np.exp(fit.nuisance[0, -1])
        own, covariates, null = (self._deviance(each, theta[:, None]) for each in etas)
        variances = fit.working_set.train.times(fit.B[0]) ** 2 @ split.train.w
        gain = 1 - own.sum() / covariates.sum() if covariates.any() else 0.0
        gamma = gamma - gamma.mean(axis=1, keepdims=True) * self.likelihood.multinomial
        units = split.train.total * self.y_scale**2
        return Summary(
            gamma=split.on_covariates(gamma * self.y_scale, self._centre, of_y=True),
            theta=theta,
            deviance=units * own,
            covariate_deviance=units * covariates,
            null_deviance=units * null,
            llf=self._llf(eta, fit.nuisance[0], df_model),
            nuisances=len(self.likelihood.estimated),
            shares=variances / (variances.sum() or 1.0) * gain,
        )

    def _llf(self, eta: Array, nuisance: Array, df_model: int) -> float:
        """`_loglike` as statsmodels reports it."""
        if self.likelihood.has_units:
            return self._loglike(eta, nuisance)
        train, theta = self.train, np.exp(nuisance[-1])[:, None]
        w, cells = train.w * self.split.train.total, train.seen.sum(axis=1, keepdims=True)
        left = cells - self.split.u_rank - df_model / self.q
        freedom = np.where(left >= 1, left, cells)
        each = self.likelihood("llf", train.y, eta, theta, w, train.trials, freedom)
        return float(each.sum() - w.sum(axis=1) @ np.log(self.y_scale))

    def centred_responses(self) -> tuple[Array, Array]:
        w = self.split.train.w
        Y = self._free(self.train.y * w) / w * self.cells.kept[:, None]
        return Y, np.sqrt(Y**2 @ w)

    def separated(self, loose: Callable[[], Solutions], tight: Solutions) -> Array:
        etas, theta = (
            [self._predictor(fit)[0] for fit in (loose(), tight)],
            np.exp(tight.nuisance[0, -1]),
        )
        return self._drifts(etas[0], etas[1], theta[:, None]) | self._null_separated

    def _drifts(self, loose: Array, tight: Array, theta: Array) -> Array:
        # Without a finite optimum, a tighter tolerance moves the fit far along a flat direction.
        moves = self.train.w * (tight - loose) ** 2
        curvature = self.likelihood("curvature", self.likelihood("mean", tight), theta)
        flat = (curvature * moves).sum(axis=1) < 1e-3 * self._curvatures * moves.sum(axis=1)
        return flat & (np.abs(tight - loose).max(axis=1) > 1.0)
