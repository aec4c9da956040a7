"""Minimize a penalized likelihood by majorizing it with a quadratic of one curvature L.

About a point y, the least-squares core gives the majorizer's minimizer x. That step alone sets
zeros and decides convergence; the rest only chooses the next y. The majorizer's minimum is a smooth
*envelope* of the objective, with gradient y − x in the metric of G, so L-BFGS can lower it. Where
that is slow and the fit is small, the LQA step of `newton` takes over. If neither helps, y = x.

A point is q × (c + k): the covariates' coefficients, then C.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from penrrr.core import newton
from penrrr.core.control import stop_flag
from penrrr.core.kernels import alternation, formulas
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.linalg import two_loop
from penrrr.core.problem import Fits, Goal, leading_directions, with_ridge

if TYPE_CHECKING:
    from penrrr.core.likelihood import Cells

_MEMORY = 10  # L-BFGS pairs
_SHRINK = 0.02  # each least-squares solve cuts its residual by this much
_CALLS = 1.5e6  # the interpreter's share of a round, in multiplications


class Step(NamedTuple):
    """One majorization. `at` and `move` stack a point and its product with G."""

    at: Array  # y
    move: Array  # x − y
    B: Array
    A: Array
    report: Array
    loss: float  # at y
    bound: float  # the majorizer at x
    penalty: float  # at x
    size: float  # of the move


class Majorizer:
    """Solves `fits` in place. L and the L-BFGS memory carry over along a path."""

    def __init__(
        self, cells: "Cells", curvature: float, fits: Fits, goal: Goal, ridge_weights: Array | float
    ) -> None:
        self.cells, self.floor, self.fits, self.goal = cells, curvature, fits, goal
        self.work, self.c, self.flag = fits.work, len(cells.Q), stop_flag()
        self.ridge = np.broadcast_to(goal.ridge * ridge_weights, fits.B.shape[2])
        self.group = np.arange(len(self.work.groups)).repeat(np.diff(self.work.starts))
        self.shape = (len(cells.y), self.c + fits.B.shape[2])
        self.pairs = np.empty((_MEMORY, 4, self.shape[0] * self.shape[1]))
        self.known: tuple[bytes | None, Any] = None, None

    def run(self, given: int) -> None:
        fits, cells = self.fits, self.cells
        for i in range(len(fits)):
            if self.goal.tols[i] == np.inf:
                continue
            if i < given or not hasattr(self, "L"):
                self._set_curvature(self.floor)
            if i >= given:
                fits[i] = fits[i - 1]
            self.i, self.theta = i, fits.nuisance[i, :, -1:]
            y = self._point(i)
            if i >= max(given, 2):
                y = y + self.goal.strides[i] * (y - self._point(i - 2))
            self._minimize(y)
            for _ in range(100 if len(cells.likelihood.estimated) else 0):
                cells.estimate_theta(self._evaluate(y := self._point(i))[0], self.theta)
                if not self._minimize(y) or not fits.converged[i]:
                    break
            fits.loss[i] = max(fits.loss[i] - cells.least(self.theta).sum(), 0.0)

    def _point(self, i: int) -> Array:
        return np.hstack([self.fits.nuisance[i, :, :-1], self.fits.A[i].T @ self.fits.B[i]])

    def _set_curvature(self, L: float) -> None:
        start, end, power = self.goal.shape
        self.L, self.bends, self.stored = L, (start * L, end * L, power), 0
        self.G = with_ridge(self.work.G, self.ridge / L)

    def _evaluate(self, y: Array) -> tuple[Array, float, Array]:
        """The linear predictor, the loss and its slopes. A point is often asked for twice."""
        if (key := y.tobytes()) != self.known[0]:
            eta = self.cells.predictor(y[:, : self.c], self.work.Z.times(y[:, self.c :]))
            self.known = key, (eta, *self.cells.gradient(eta, self.theta))
        return self.known[1]

    def _with_image(self, y: Array) -> Array:
        out = np.empty((2, *self.shape))
        out[:] = y
        np.matmul(y[:, self.c :], self.work.G, out=out[1, :, self.c :])
        return out

    def _step(self, at: Array, B: Array) -> Step:
        """Majorize about at[0], and solve from B."""
        c, L, goal, row = self.c, self.L, self.goal, slice(self.i, self.i + 1)
        _, loss, slope = self._evaluate(at[0])
        gradient = np.concatenate([slope @ self.cells.Q.T, self.work.Z.against(slope)], axis=1)
        x, B = at[1] - gradient / L, B.copy()
        A, report = np.empty_like(self.fits.A[row]), np.empty((1, alternation.REPORT))
        alternation.alternate(
            *(self.G, np.ascontiguousarray(x[:, c:]), self.work.starts, goal.levels[row] / L),
            *(self.bends, goal.tols[row] * (_SHRINK / L), _SHRINK, goal.strides, 1, 50),
            *(self.flag, B, A, report),
        )
        np.matmul(A[0].T, B[0], out=x[:, c:])
        move = self._with_image(x - at[0])
        size = float(np.vdot(move[0], move[1]))
        bound = loss + float(np.vdot(gradient, move[0])) + 0.5 * L * size
        penalty = L * report[0, alternation.PENALTY] + self._ridge(B)
        return Step(at, move, B, A, report[0], loss, bound, penalty, size)

    def _ridge(self, C: Array) -> float:
        return 0.5 * float(np.vdot(self.ridge * C, C)) if self.goal.ridge else 0.0

    def _holds(self, step: Step) -> bool:
        """Whether the majorizer really lies above the loss at x."""
        loss = self._evaluate(step.at[0] + step.move[0])[1]
        return loss <= step.bound + 1e-13 * abs(loss)

    def _plain(self, at: Array, B: Array) -> Step:
        """A step with L raised until it is a true majorization."""
        step = self._step(at, B)
        while not self._holds(step) and 1e15 * self.floor > self.L:
            stop_flag()
            self._set_curvature(2 * self.L)
            step = self._step(at, B)
        return step

    def _minimize(self, y: Array) -> int:
        """Solve fit i from y. Returns the rounds taken."""
        fits, i, tol = self.fits, self.i, self.goal.tols[self.i]
        self.known = None, None  # theta may have changed
        self.damping = 0.01
        (q, n), r = self.cells.y.shape, fits.B.shape[1]
        round_cost = _CALLS + n * q * (2 * self.shape[1] + 200)
        step = self._plain(self._with_image(y), fits.B[i : i + 1])
        for rounds in range(self.goal.max_iter + 1):
            stop_flag()
            x, last = step.at + step.move, rounds == self.goal.max_iter
            moves = np.einsum("qk,qk->k", step.move[1], step.move[1])
            if last or self.L**2 * moves.max(initial=0) <= tol**2:
                # Only the gradient at x itself can show that x is optimal.
                check = self._step(x, step.B)
                rest = np.linalg.norm(check.move[0, :, : self.c])
                miss = self.L * max(check.report[alternation.FIRST_RESIDUAL], rest)
                if last or miss <= tol:
                    break
                step = check if self._holds(check) else self._plain(x, step.B)
                continue
            price = newton.cost(n, q, self.c, r, int(step.B[0].any(axis=0).sum()))
            if price <= 0.4 * (rounds + 2) * round_cost:  # rent or buy
                step = self._plain(*self._lqa(step, x))
                continue
            L, new = self.L, self._search(step, x) or self._plain(x, step.B)
            if L == self.L:
                self._remember(step, new)
            step = new
        fits.B[i], fits.A[i], fits.nuisance[i, :, :-1] = step.B[0], step.A[0], x[0, :, : self.c]
        fits.loss[i], fits.penalty[i], fits.converged[i] = check.loss, step.penalty, miss <= tol
        fits.rank[i] = step.report[alternation.RANK]
        return rounds

    def _search(self, step: Step, x: Array) -> Step | None:
        """The L-BFGS step, shortened toward x until the envelope falls."""
        if not self.stored:
            return None
        jump, envelope = step.move.copy(), step.bound + step.penalty
        two_loop(self.pairs, self.stored, jump.reshape(2, -1))
        jump -= step.move
        for length in 1.0, 0.3, 0.05:
            new = self._step(x + length * jump, step.B)
            if new.bound + new.penalty <= envelope + 1e-14 * abs(envelope):
                # A move that grows may have outrun L, and then the envelope is no bound.
                return new if new.size <= step.size or self._holds(new) else None
        return None

    def _remember(self, old: Step, new: Step) -> None:
        s, y = new.at - old.at, old.move - new.move
        if np.vdot(s[0], y[1]) > 1e-10 * np.vdot(s[0], s[1]):
            pair = self.pairs[self.stored % _MEMORY]
            pair[:2], pair[2:] = s.reshape(2, -1), y.reshape(2, -1)
            self.stored += 1

    def _formula(self, which: int, t: Array, groups: Array | slice) -> Array:
        arguments = np.array([t, self.goal.levels[self.i, groups], t])
        formulas.evaluate(which, arguments, self.goal.shape)
        return arguments[0]

    def _sums(self, X: Array, Y: Array) -> Array:
        """Each group's inner product."""
        return np.bincount(self.group, np.einsum("rk,rk->k", X, Y), len(self.work.groups))

    def _lqa(self, step: Step, x: Array) -> tuple[Array, Array]:
        """A point below x and its B, by a damped step on x's nonzero groups; or else x."""
        A, B, c, C = step.A[0], step.B[0], self.c, x[0, :, self.c :]
        if step.report[alternation.RANK] < len(A):
            A = leading_directions(C, int(step.report[alternation.RANK]))
            B = A @ C
        norms = np.sqrt(self._sums(B, B))
        used = np.flatnonzero(norms[self.group])
        group = self.group[used]
        t = norms[group]
        first = self._formula(formulas.DERIVATIVE, t, group) / t
        second = (self._formula(formulas.DERIVATIVE, t * (1 + 1e-6), group) / t - first) / 1e-6
        eta, loss, slope = self._evaluate(x[0])
        model = newton.Quadratic(
            *(self.cells.Q, self.work.Z.rows(used), A, B[:, used], slope),
            *self.cells.curvatures(eta, slope, self.theta),
            *(first + self.ridge[used], (second - first) / t**2, group),
        )
        for _ in range(6):
            if found := model.step(self.damping):
                y = np.zeros(self.shape)
                y[:, :c], y[:, c + used] = x[0, :, :c] + found[0], found[1].T @ found[2]
                new = y[:, c:]
                # The penalty has a kink at zero, which the quadratic would run straight through.
                kinked = (self._sums(new, C) < 0) & (self.goal.levels[self.i] > 0)
                new[:, kinked[self.group]] = 0.0
                penalty = self._formula(formulas.VALUE, np.sqrt(self._sums(new, new)), slice(None))
                total = self._evaluate(y)[1] + penalty.sum() + self._ridge(new)
                if total <= loss + step.penalty + 1e-14 * abs(loss):
                    self.damping = max(self.damping / 10, 1e-11)
                    return self._with_image(y), (step.A[0] @ new)[None]
            self.damping = min(self.damping * 8, 1e3)
        return x, step.B
