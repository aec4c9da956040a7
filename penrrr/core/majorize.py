"""Minimize a penalized likelihood by majorizing it with a quadratic of one curvature L.

About a point y, the least-squares core gives the majorizer's minimizer x. The minimum, as a
function of y, is a smooth *envelope* of the objective with the same minimizers, and y − x is its
gradient in the metric of G. So L-BFGS chooses the next y, and a step that does not lower the
envelope gives way to the plain step y = x, which always does.

A point is q × (c + k): the covariates' coefficients, then C.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from penrrr.core.control import stop_flag
from penrrr.core.kernels import alternation
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.linalg import two_loop
from penrrr.core.problem import Fits, Goal, with_ridge

if TYPE_CHECKING:
    from penrrr.core.likelihood import Cells

_MEMORY = 20  # L-BFGS pairs
_SHRINK = 0.02  # each least-squares solve cuts its residual by this much
STATS = [0, 0, 0]


class Step(NamedTuple):
    """One majorization. `at` and `move` stack a point and its product with G."""

    at: Array  # y
    move: Array  # x − y
    B: Array
    A: Array
    report: Array
    loss: float  # at y
    bound: float  # the majorizer at x
    envelope: float
    size: float  # of the move


class Majorizer:
    """Solves `fits` in place. L and the L-BFGS memory carry over along a path."""

    def __init__(
        self, cells: "Cells", curvature: float, fits: Fits, goal: Goal, ridge_weights: Array | float
    ) -> None:
        self.cells, self.floor, self.fits, self.goal = cells, curvature, fits, goal
        self.work, self.c, self.flag = fits.work, len(cells.Q), stop_flag()
        self.ridge = goal.ridge * ridge_weights
        self.has_ridge = goal.ridge > 0
        self.shape = (cells.y.shape[0], self.c + fits.B.shape[2])
        self.pairs = np.empty((_MEMORY, 4, self.shape[0] * self.shape[1]))
        self.tiny = np.zeros(1)

    def run(self, given: int) -> None:
        fits, likelihood = self.fits, self.cells.likelihood
        for i in range(len(fits)):
            if i < given:
                self._set_curvature(self.floor)
            else:
                fits[i] = fits[i - 1]
            self.theta = fits.nuisance[i, :, -1:]
            y = self._point(i)
            if i >= max(given, 2):
                y = y + self.goal.strides[i] * (y - self._point(i - 2))
            for _ in range(50):
                rounds = self._minimize(i, y)
                y, rows = self._point(i), likelihood.estimated
                if not len(rows) or (rounds == 0 and _ > 0) or not fits.converged[i]:
                    break
                cells, eta = self.cells, self._predictor(y)[rows]
                family = likelihood.families[rows[0]]
                self.theta[rows] = family.estimate(
                    cells.y[rows], eta, self.theta[rows], cells.w[rows]
                )  # type: ignore[attr-defined]
            if i == 0 or len(likelihood.estimated):
                least = self.cells.least(self.theta).sum()
            fits.loss[i] = max(fits.loss[i] - least, 0.0)

    def _point(self, i: int) -> Array:
        return np.hstack([self.fits.nuisance[i, :, :-1], self.fits.A[i].T @ self.fits.B[i]])

    def _set_curvature(self, L: float) -> None:
        start, end, power = self.goal.shape
        self.L, self.bends, self.stored = L, (start * L, end * L, power), 0
        self.G = with_ridge(self.work.G, self.ridge / L)

    def _predictor(self, y: Array) -> Array:
        return self.cells.predictor(y[:, : self.c], self.work.Z.times(y[:, self.c :]))

    def _with_image(self, y: Array) -> Array:
        out = np.empty((2, *self.shape))
        out[:] = y
        np.matmul(y[:, self.c :], self.work.G, out=out[1, :, self.c :])
        return out

    def _step(self, i: int, at: Array, B: Array) -> Step:
        """Majorize about at[0], and solve from B."""
        c, L = self.c, self.L
        STATS[0] += 1
        loss, slope = self.cells.gradient(self._predictor(at[0]), self.theta)
        gradient = np.concatenate([slope @ self.cells.Q.T, self.work.Z.against(slope)], axis=1)
        x = at[1] - gradient / L
        B, A, report = (
            B.copy(),
            np.empty((1, *self.fits.A.shape[1:])),
            np.empty((1, alternation.REPORT)),
        )
        alternation.alternate(
            *(self.G, np.ascontiguousarray(x[:, c:]), self.work.starts),
            *(
                self.goal.levels[i : i + 1] / L,
                self.bends,
                self.goal.tols[i : i + 1] * (_SHRINK / L),
            ),
            *(_SHRINK, self.tiny, 1, 50, self.flag, B, A, report),
        )
        np.matmul(A[0].T, B[0], out=x[:, c:])
        move = self._with_image(x - at[0])
        size = float(np.vdot(move[0], move[1]))
        bound = loss + float(np.vdot(gradient, move[0])) + 0.5 * L * size
        penalty = L * report[0, alternation.PENALTY]
        if self.has_ridge:
            penalty += 0.5 * float(np.sum(self.ridge * B * B))
        return Step(at, move, B, A, report[0], loss, bound, bound + penalty, size)

    def _holds(self, step: Step) -> bool:
        """Whether the majorizer really lies above the loss at x."""
        STATS[1] += 1
        loss = self.cells.gradient(self._predictor(step.at[0] + step.move[0]), self.theta)[0]
        return loss <= step.bound + 1e-13 * abs(loss)

    def _plain(self, i: int, at: Array, B: Array) -> Step:
        """A step with L raised until it is a true majorization."""
        step = self._step(i, at, B)
        while not self._holds(step) and self.L < 1e15 * self.floor:
            stop_flag()
            self._set_curvature(2 * self.L)
            step = self._step(i, at, B)
        return step

    def _minimize(self, i: int, y: Array) -> int:
        fits, tol = self.fits, self.goal.tols[i]
        step = self._plain(i, self._with_image(y), fits.B[i : i + 1])
        fits.converged[i] = False
        for rounds in range(self.goal.max_iter + 1):
            stop_flag()
            x = step.at + step.move
            last = rounds == self.goal.max_iter
            if (
                last
                or self.L**2 * np.einsum("qk,qk->k", step.move[1], step.move[1]).max(initial=0)
                <= tol**2
            ):
                # Only the gradient at x itself can show that x is optimal.
                new = self._step(i, x, step.B)
                rest = np.linalg.norm(new.move[0, :, : self.c])
                miss = self.L * max(new.report[alternation.FIRST_RESIDUAL], rest)
                fits.converged[i] = miss <= tol
                if last or miss <= tol:
                    break
                step = new if self._holds(new) else self._plain(i, x, step.B)
                continue
            new = self._search(i, step, x)
            if new is None:
                L, new = self.L, self._plain(i, x, step.B)
                if L != self.L:
                    step = new
                    continue
            self._remember(step, new)
            step = new
        fits.B[i], fits.A[i], fits.nuisance[i, :, :-1] = step.B[0], step.A[0], x[0, :, : self.c]
        fits.loss[i], fits.penalty[i] = new.loss, step.envelope - step.bound
        fits.rank[i] = step.report[alternation.RANK]
        return rounds

    def _search(self, i: int, step: Step, x: Array) -> Step | None:
        """The L-BFGS step, shortened toward x until the envelope falls."""
        if not self.stored:
            return None
        jump = step.move.copy()
        two_loop(self.pairs, self.stored, jump.reshape(2, -1))
        jump -= step.move
        for length in 1.0, 0.3, 0.05:
            new = self._step(i, x + length * jump, step.B)
            # A move that grows may have outrun the curvature, and then the envelope is no bound.
            if new.envelope <= step.envelope + 1e-14 * abs(step.envelope):
                if new.size <= step.size or self._holds(new):
                    return new
                break
        STATS[2] += 1
        return None

    def _remember(self, old: Step, new: Step) -> None:
        s, y = new.at - old.at, old.move - new.move
        if np.vdot(s[0], y[1]) > 1e-10 * np.vdot(s[0], s[1]):
            pair = self.pairs[self.stored % _MEMORY]
            pair[:2], pair[2:] = s.reshape(2, -1), y.reshape(2, -1)
            self.stored += 1
