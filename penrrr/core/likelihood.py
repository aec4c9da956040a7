"""Likelihoods and missing responses, as a sequence of least-squares problems with the same G."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from penrrr.core.data import Data
from penrrr.core.families import Likelihood, NegativeBinomial
from penrrr.core.kernels.jit import Array
from penrrr.core.majorize import Majorizer
from penrrr.core.penalties import Lasso
from penrrr.core.problem import Fits, Goal, Problem, Work, leading_directions
from penrrr.core.rows import Columns, Part, RowsProblem


class Cells:
    """One part's responses (q × n) with a weight for each cell, zero where it is missing."""

    def __init__(self, data: Data, part: Part, fill: Array, centre: Array, scale: Array) -> None:
        self.likelihood = cast(Likelihood, data.layout.likelihood)
        y = np.ascontiguousarray(data.Y[part.rows].T)
        seen = ~np.isnan(y)
        self.y = (np.where(seen, y, fill[:, None]) - centre[:, None]) / scale[:, None]
        self.w = seen * part.w
        self.offset = None if data.offset is None else data.offset[part.rows].T / scale[:, None]
        self.Q = part.Q
        self._least: tuple[Array, Array] | None = None

    def predictor(self, gamma: Array, fitted: Array | float) -> Array:
        eta = gamma @ self.Q + fitted
        return eta if self.offset is None else eta + self.offset

    def gradient(self, eta: Array, theta: Array) -> tuple[float, Array]:
        """The weighted loss, and its derivative in each cell."""
        loss, slope = self.likelihood("loss", self.y, eta, theta)
        slope *= self.w
        return float(np.vdot(loss, self.w)), slope

    def curvatures(self, eta: Array, slope: Array, theta: Array) -> tuple[Array, Array | None]:
        """Each cell's second derivative; and for classes, the vectors that couple a row's cells."""
        if self.likelihood.multinomial:
            h = self.likelihood("mean", eta) * self.w
            return h, h / np.sqrt(np.maximum(self.w, 1e-300))
        return np.maximum(self.gradient(eta + 1e-5, theta)[1] - slope, 0.0) / 1e-5, None

    def estimate_theta(self, eta: Array, theta: Array) -> None:
        rows = self.likelihood.estimated
        theta[rows] = NegativeBinomial().estimate(
            self.y[rows], eta[rows], theta[rows], self.w[rows]
        )

    def least(self, theta: Array) -> Array:
        """Each response's loss at the saturated fit."""
        known = self._least
        if known is None or not np.array_equal(known[0], theta):
            cells = self.likelihood("least_loss", self.y, theta)
            known = self._least = theta.copy(), (cells * self.w).sum(axis=1)
        return known[1]

    def deviance(self, eta: Array, theta: Array) -> Array:
        """Each response's deviance, as a mean over all rows."""
        loss = (self.likelihood("loss", self.y, eta, theta)[0] * self.w).sum(axis=1)
        return np.maximum(2 * (loss - self.least(theta)), 0.0)


class LikelihoodProblem(RowsProblem):
    """The rows' problem with the mean negative log-likelihood as its loss."""

    few_columns = 40

    def take_responses(self, whole: Problem | None) -> Array:
        data, w = self.data, self.train.w
        self.likelihood = likelihood = cast(Likelihood, self.layout.likelihood)
        Y = data.Y[self.train.rows]
        seen = ~np.isnan(Y)
        share = w @ seen
        low, high = np.array([family.limits for family in likelihood.families]).T
        mean = w @ np.where(seen, Y, 0.0) / np.where(share > 0, share, 1.0)

        # A response that never leaves the edge of its range would drive its intercept to infinity.
        at_edge = (np.fmax.reduce(Y, axis=0) <= low) | (np.fmin.reduce(Y, axis=0) >= high)
        self.degenerate = at_edge | (share == 0)
        inset = 0.01 / self.n
        inside = np.clip(mean, low + inset, high - inset)
        mean = np.where(self.degenerate | (mean <= low), inside, mean)

        # Beside other families a Gaussian response must not outweigh them through its units.
        variance = w @ np.where(seen, Y - mean, 0.0) ** 2 / np.maximum(share, 1e-300)
        self.y_variance = self.y_total = variance * (likelihood.multinomial | ~self.degenerate)
        scaled = likelihood.gaussian & (self.layout.standardize_y or not likelihood.gaussian.all())
        self.scale_responses(1e-18 * mean**2, scaled, whole)
        self.centre = mean * likelihood.gaussian * self.layout.intercept  # keeps their digits
        self.cells, self.test_cells = (
            Cells(data, part, mean, self.centre, self.y_scale) for part in (self.train, self.test)
        )
        cells, mean = self.cells, ((mean - self.centre) / self.y_scale)[:, None]
        if self.degenerate.any():
            cells.y[self.degenerate] = mean[self.degenerate]
            if likelihood.multinomial:
                cells.y /= cells.y.sum(axis=0)

        theta = likelihood.first_theta()
        eta = likelihood("link", mean) - (0.0 if cells.offset is None else cells.offset)
        if likelihood.multinomial:
            eta = eta - eta.mean(axis=0)
        self.nuisance = np.hstack([(eta * w) @ cells.Q.T, theta])[None]
        self.curvatures = likelihood("curvature", mean, theta)[:, 0]
        self.curvature = float(self.curvatures.mean())
        # The tolerance follows the mean curvature, so a response far below that needs more polish.
        least = self.curvatures[~self.degenerate].min(initial=self.curvature) / self.curvature
        self.polish = 1e-3 * float(np.clip(10 * least, 1e-6, 1.0))
        self._fit_null()
        return np.zeros((data.U.shape[1], self.q))

    def _fit_null(self) -> None:
        """Fit the covariates alone. That gives the scale of the bends and the first gradient."""
        cells, work = self.cells, Work(self, np.zeros(0, np.int64))
        work.G, work.Z = np.zeros((0, 0)), Columns(np.zeros((self.n, 0)))
        null = self.zero(work, self.q)
        slope = cells.gradient(self.predictor(null, 0), self.nuisance[0, :, -1:])[1]
        size = np.sqrt(np.sum(slope**2 / self.train.w)) or 1.0
        for precision in 1e-5, 1e-10:
            loose, tol = null, precision * size
            null = self.solve(null, self._free_goal(work, 0.0, tol, 500))
        self.null, self.null_separated = null, self._drifts(loose, null)
        self.nuisance, self.null_loss = self.null.nuisance, float(self.null.loss[0])
        eta, theta = self.predictor(self.null, 0), self.nuisance[0, :, -1:]
        self.working = -cells.gradient(eta, theta)[1]
        curvature = self.likelihood("curvature", self.likelihood("mean", eta), theta)
        self.curvature = max(float((curvature @ self.train.w).mean()), 1e-12)

    @staticmethod
    def _free_goal(work: Work, ridge: float, tol: float, max_iter: int) -> Goal:
        levels = np.zeros((1, len(work.groups)))
        return Goal(levels, Lasso().shape(), ridge, np.array([tol]), max_iter, np.zeros(1))

    @cached_property
    def null_loss(self) -> float:
        return 0.0  # until the null model is fitted

    @property
    def free_responses(self) -> int:
        return self.q - self.likelihood.multinomial

    @property
    def residual_cells(self) -> float:
        return super().residual_cells * float(self.cells.w.sum()) / self.q

    def saturation(self, crowded: bool) -> float:
        classes = all(f.values in ("binary", "classes") for f in self.likelihood.families)
        return 0.01 if classes else super().saturation(crowded)

    def zero(self, work: Work, rank: int) -> Fits:
        return replace(super().zero(work, rank), nuisance=self.nuisance.copy())

    def predictor(self, fits: Fits, i: int, Z: Columns | None = None) -> Array:
        """Fit i's linear predictor on the training rows, or on the held-out rows' Z."""
        cells = self.cells if Z is None else self.test_cells
        fitted = fits.A[i].T @ (fits.work.Z if Z is None else Z).times(fits.B[i])
        return cells.predictor(fits.nuisance[i, :, :-1], fitted)

    def solve(self, start: Fits, goal: Goal, ridge_weights: Array | float = 1.0) -> Fits:
        fits = start.padded(len(goal.levels))
        with np.errstate(over="ignore", invalid="ignore"):  # a wild trial step is just rejected
            Majorizer(self.cells, self.curvature, fits, goal, ridge_weights).run(len(start))
        return fits

    def pulls(self, fits: Fits) -> Array:
        views = []
        for i, (A, rank, nuisance) in enumerate(zip(fits.A, fits.rank, fits.nuisance)):
            slope = self._free(self.cells.gradient(self.predictor(fits, i), nuisance[:, -1:])[1])
            views.append(A @ slope if rank == len(A) else slope)
        rows = self.against_all(np.vstack(views)[None])[0]
        parts = np.split(rows, np.cumsum([len(view) for view in views])[:-1])
        return np.sqrt([self.group_squares(part) for part in parts])

    def _free(self, R: Array) -> Array:
        """R less what is left of its gradient in the covariates, which raw X would pick up."""
        return R - ((R @ self.train.Q.T) @ self.train.Q) * self.train.w

    def _scan(self, whole: Problem | None) -> None:
        self.working = self._free(self.working)
        super()._scan(whole)

    def ceiling(self, fits: Fits, i: int) -> Array:
        """The most that each response's linear predictor, less the offset, may be in new rows.

        A log mean that plunges in the training rows, as under separation, would soar just outside
        them. It is held to ten times the largest fitted mean. Other responses have no bound.
        """
        logged = np.array([f.limits == (0.0, np.inf) for f in self.likelihood.families])
        if not logged.any():
            return np.full(self.q, np.inf)
        eta = self.predictor(fits, i) - (0.0 if self.cells.offset is None else self.cells.offset)
        return np.where(logged & (np.ptp(eta, axis=1) > 30), eta.max(axis=1) + np.log(10), np.inf)

    def held_out(self, fits: Fits) -> Array:
        # One theta, the null model's, for all candidates: a smaller one would flatter any fit.
        cells, theta = self.test_cells, self.nuisance[0, :, -1:]
        Z, units = self.design(fits.work, self.test), (self.y_scale / self.score_scale) ** 2
        size = 1.0 if self.likelihood.multinomial else cells.w.sum()
        self.test_weight = self.test.weight * size
        deviances = []
        for i in range(len(fits)):
            most = self.ceiling(fits, i)[:, None] + (0.0 if cells.offset is None else cells.offset)
            deviances.append(cells.deviance(np.minimum(self.predictor(fits, i, Z), most), theta))
        return np.array(deviances) @ units / size

    def comparable_loss(self, fits: Fits) -> Array:
        if not len(self.likelihood.estimated):
            return fits.loss
        etas, theta = (self.predictor(fits, i) for i in range(len(fits))), self.nuisance[0, :, -1:]
        return np.array([self.cells.deviance(eta, theta).sum() / 2 for eta in etas])

    def loglike(self, fits: Fits, i: int) -> float:
        """In the responses' own units. Gaussian responses on their own share one variance."""
        cells, eta, theta = self.cells, self.predictor(fits, i), fits.nuisance[i, :, -1:]
        arrays = [cells.y, eta, theta, cells.w * self.n]
        if self.likelihood.gaussian.all():
            total = self.likelihood.families[0].loglike(*(M.reshape(1, -1) for M in arrays))
        else:
            total = self.likelihood("loglike", *arrays)
        return float(total.sum() - self.n * cells.w.sum(axis=1) @ np.log(self.y_scale))

    def covariate_fit(self, fits: Fits) -> Array:
        """The first fit's coefficients on U, where X has had U taken out."""
        K = self.u_basis @ fits.nuisance[0, :, :-1].T * self.y_scale
        return self.unshift(K, self.data.u_shift, self.centre)

    def deviances(self, fits: Fits) -> list[Array]:
        """Each response's deviance under the first fit, the covariates, and the intercept alone."""
        data, bare = self.data, self
        if data.U.shape[1] > self.layout.intercept:
            layout = replace(self.layout, starts=np.arange(2))
            U, X = data.U[:, : self.layout.intercept], np.zeros((data.n, 1))
            bare = LikelihoodProblem(replace(data, U=U, X=X, layout=layout), self.train.rows)
        etas = self.predictor(fits, 0), self.predictor(self.null, 0), bare.predictor(bare.null, 0)
        theta = fits.nuisance[0, :, -1:]
        return [self.n * self.y_scale**2 * self.cells.deviance(eta, theta) for eta in etas]

    def score_moments(self, fits: Fits, held_out: bool) -> tuple[Array, Array, Array]:
        self.train.Y = self._free(self.cells.y * self.train.w) / self.train.w
        return super().score_moments(fits, False)

    def misfit(self, fits: Fits) -> Array:
        return np.array([-2 * self.loglike(fits, i) for i in range(len(fits))])

    def unpenalized(
        self, rank: int, ridge: float, tol: float, max_iter: int, start: Fits | None = None
    ) -> Fits:
        """The best of several starts, or else `start` carried on; in a basis where G = I."""
        T, everything = self.basis(ridge), self.everything
        m = T.shape[1]
        work = Work(self, np.zeros(0, np.int64))
        work.groups, work.columns, work.starts = np.arange(m), np.arange(m), np.arange(m + 1)
        work.G, work.Z = np.eye(m), Columns(everything.Z.times(T.T).T)
        goal = self._free_goal(work, ridge, tol, max_iter)

        def solve(start: Fits, slack: float = 1.0) -> Fits:
            rough = replace(goal, tols=slack * goal.tols)
            return self.solve(start, rough, np.einsum("km,km->m", T, T))

        def at_rank(fits: Fits, rank: int) -> Fits:
            C, new = fits.A[0].T @ fits.B[0], self.zero(work, rank)
            new.A[0] = leading_directions(C, rank)
            new.B[0], new.nuisance[:] = new.A[0] @ C, fits.nuisance
            return new

        if start is not None:
            B = (everything.Z.times(start.B[0]) * self.train.w) @ work.Z.Z
            best = solve(replace(start, work=work, B=B[None]))
        elif rank >= min(m, self.free_responses):
            best = solve(self.zero(work, rank))
        else:  # a rank limit has local optima: come at it from below and from above
            below = self.zero(work, 1)
            for r in range(2, rank + 1):
                below = at_rank(solve(below, 100), r)
            above = at_rank(solve(self.zero(work, self.q), 300), rank)
            best = min(solve(below), solve(above), key=lambda fits: fits.objective[0])
        return replace(best, work=everything, B=best.B @ T.T * self.scaling.live)

    def separated(self, loose: Fits, tight: Fits) -> Array:
        return self._drifts(loose, tight) | self.null_separated

    def _drifts(self, loose: Fits, tight: Fits) -> Array:
        # Without a finite optimum, a tighter tolerance moves the fit far along a flat direction.
        eta = self.predictor(tight, 0)
        drift = eta - self.predictor(loose, 0)
        mu, theta = self.likelihood("mean", eta), tight.nuisance[0, :, -1:]
        moves = self.cells.w * drift**2
        bend = (self.likelihood("curvature", mu, theta) * moves).sum(axis=1)
        flat = bend < 1e-3 * self.curvatures * moves.sum(axis=1)
        return flat & (np.abs(drift).max(axis=1) > 1.0)
