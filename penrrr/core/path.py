"""The starts of all fits: the lasso, followed down a fixed ladder from λ_max.

Under a rank limit even the lasso has local optima, so a fit depends on its start. The ladder and
its working sets depend on the data alone, and a fit at λ starts between the two rungs around it.
So no fit depends on which others were asked for.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.candidate import Settings
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import AdaptiveLasso, Lasso, Penalty
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions, Subproblem
from penrrr.core.threads import stop_flag
from penrrr.core.working_set import WorkingSet

# From one rung to the next, and how many rungs share a working set. Under a rank limit, a longer
# step can give a component that is forming to the wrong term. Without one, spare groups cost more.
_LIMITED, _UNLIMITED = (0.85, 4), (0.72, 1)
# With more entries in X, a step too far lets in more noise than the calls that it saves are worth.
_LARGE, _CAUTIOUS = 4_000_000, (0.85, 1)
_DEEPEST = 1e-9  # the ladder ends at this share of λ_max
_RUNG_TOL, _RUNG_ROUNDS = 7e-3, 20  # the first as a share of λ; a start need not be exact
_PILOT_LEVELS = 0.72 ** np.arange(1, 21)  # at which a pilot's terms are counted
_MARGIN = 0.02  # with a violator come the groups this near to it, as a share of λ
_GROWTH = 60  # a working set at most doubles at a time, plus so many groups
_HELD = 300_000  # entries of a working set's matrices that may stay in memory between calls
_NOISE = 1e-13  # of a gradient, as a share of the largest at the null model
_EXACT, _TINY = 1e-8, 1e-300  # the tolerance for the unpenalized groups, as the same share
_NEAR_ZERO = 0.01  # of its unpenalized size, a term under a bridge above 1 at the top of the grid
_BARRED = 1e30  # a multiple of λ_max that keeps a group at zero


def starting_penalty(penalty: Penalty) -> Penalty:
    """Penalties for which this is the same can share a path."""
    return Lasso() if penalty.power == 1 and not isinstance(penalty, AdaptiveLasso) else penalty


class Start(NamedTuple):
    """The starts of some fits, and what speeds up the loss near them."""

    which: slice  # of the levels asked for
    fits: Solutions
    curvature: Any


class Path:
    """One problem at one rank and ridge, for the penalties that start from `penalty`."""

    def __init__(
        self, problem: Problem, rank: int, ridge: float, penalty: Penalty, settings: Settings
    ) -> None:
        self.problem, self.rank, self.ridge, self.settings = problem, rank, ridge, settings
        loss, predictors = problem.loss, problem.predictors
        ridges = ridge if settings.ridge_factors is None else ridge * settings.ridge_factors
        self.curvatures = loss.curvature * predictors.scaling.curvature + ridges
        self._weights: dict[Penalty, Array] = {}
        self.convex, self.w = penalty if penalty.power > 1 else Lasso(), self.weights(penalty)
        if penalty.power < 1:
            self.w = penalty.entry_threshold(self.w, self.curvatures)
        self.free = np.flatnonzero(self.w == 0)
        self._strength = norms = np.sqrt(problem.null_squares)
        self._priority, self._floor = self._per_weight(norms, np.inf), _NOISE * norms.max()
        self.barred = _BARRED * (norms.max() or 1.0)
        self._staged = predictors.p > loss.few_columns and penalty.power <= 1
        groups = self.free if self._staged else np.arange(len(self.w))
        first = WorkingSet(predictors, self._in_order(groups), settings.ridge_factors)
        fit = loss.null_fit(first, rank)
        if len(self.free):
            levels = np.where(self.w[fit.working_set.groups] > 0, self.barred, 0.0)[None]
            loss.minimize(
                fit, self.subproblem(Lasso(), levels, np.array([_EXACT * norms.max() + _TINY]))
            )
            norms = problem.gradient_norms(fit)[0]

        self._unit = norms[self.w > 0].max(initial=0.0)
        #: The level above which no penalized group enters; a bridge above 1 is near zero there.
        self.lam_max = float(self._per_weight(norms, 0.0).max())
        if penalty.power > 1:
            slope = penalty.derivative(_NEAR_ZERO * norms / self.curvatures)
            self.lam_max = float(self._per_weight(norms / np.maximum(slope, 1e-300), 0.0).max())
        else:
            self._unit = min(self._unit, self.lam_max)
        if self._unit <= 10 * _EXACT * self._strength.max():  # nothing is left to explain
            self.lam_max = self._unit = 100 * _EXACT * self._strength.max() or 1.0
        self._ratio, self._stage = _LIMITED if fit.B.shape[1] < loss.q else _UNLIMITED
        if self._staged and problem.split.n * predictors.p > _LARGE:
            self._ratio, self._stage = _CAUTIOUS
        # The rungs in hand, of which the last is number `_depth`; the last two stages' gradients.
        self._rungs, self._depth, self._norms = fit[[0, 0]], 0, np.array([norms, norms])
        self._curvature: Any = None

    def _per_weight(self, values: Array, unpenalized: float) -> Array:
        return np.divide(values, self.w, out=np.full(len(values), unpenalized), where=self.w > 0)

    def weights(self, penalty: Penalty) -> Array:
        """Each group's w_j."""
        penalty = penalty if isinstance(penalty, AdaptiveLasso) else Lasso()
        if penalty not in self._weights:
            w = np.sqrt(np.maximum(self.problem.predictors.scaling.freedom, 1.0))
            if isinstance(penalty, AdaptiveLasso):
                pilot = self.problem.pilot_importance(self.rank) / w
                w = w * np.maximum(pilot / (pilot.max() or 1.0), 1e-12) ** -penalty.gamma
            factors = self.settings.factors
            self._weights[penalty] = w if factors is None else w * factors
        return self._weights[penalty]

    def _in_order(self, groups: Array) -> Array:
        """By decreasing ‖S_j‖ / w_j, the order of a sweep, so that column order cannot matter."""
        return groups[np.lexsort([-self._strength[groups], -self._priority[groups]])]

    def tols(self, levels: Array) -> Array:
        """The optimality residual at which a fit at each level has converged."""
        tol = self.settings.control.tol * self._unit
        return np.maximum(tol * np.minimum(1.0, 100 * levels / self.lam_max), self._floor)

    def subproblem(self, penalty: Penalty, levels: Array, tols: Array, **more: Any) -> Subproblem:
        shape = penalty.shape(self.settings.units(penalty) / self.problem.loss.curvature)
        goal = Subproblem(levels, shape, self.ridge, tols, self.settings.control.max_iter)
        return goal._replace(**more)

    def violations(self, fits: Solutions, penalty: Penalty, levels: Array) -> tuple[Array, Array]:
        """Every group's gradient norm; and for those left out, its excess over the threshold."""
        stop_flag()
        norms = self.problem.gradient_norms(fits)
        excess = norms - penalty.entry_threshold(levels, self.curvatures)
        excess[:, fits.working_set.groups] = -np.inf
        return norms, excess

    def add_violators(self, fits: Solutions, excess: Array, levels: Array) -> Solutions:
        """The fits on a working set that also has the groups of largest `excess`."""
        old, near = fits.working_set, excess + _MARGIN * levels
        near[old.groups] = 0.0
        new = np.flatnonzero(near > 0)
        new = new[np.argsort(-near[new])[: _GROWTH + len(old.groups)]]
        return fits.on(old.extended(self._in_order(new))) if len(new) else fits

    def _descend(self, count: int) -> None:
        """Solve the next rungs, keeping the two before them."""
        loss, levels = (
            self.problem.loss,
            self._ratio ** np.arange(self._depth - 1, self._depth + count + 1),
        )
        tols = np.maximum(_RUNG_TOL * self._unit * levels, self._floor)
        levels *= self.lam_max
        last = self._rungs[[-2, -1]]
        bars = levels[-1] * self.w
        if not last.working_set.whole:  # add the groups that are heading for their threshold
            ahead = self._norms[1] + self._ratio**count * (self._norms[1] - self._norms[0])
            last = self.add_violators(last, ahead - bars, bars)
        while True:
            on = last.working_set
            if on is not self._rungs.working_set:
                self._rungs.working_set.release()
            self._curvature = loss.local_curvature(last[1:]) if self._staged else None
            goal = self.subproblem(self.convex, np.outer(levels, self.w[on.groups]), tols)
            goal = goal._replace(
                stride=self._ratio, max_iter=_RUNG_ROUNDS, curvature=self._curvature
            )
            rungs = loss.minimize(last[np.minimum(np.arange(count + 2), 1)], goal)
            if on.whole:
                break
            norms, excess = self.violations(rungs[-1:], self.convex, bars[None])
            if excess.max() <= tols[-1]:
                self._norms = np.array([self._norms[1], norms[0]])
                break
            last = self.add_violators(last, excess[0], bars)
        self._rungs, self._depth = rungs, self._depth + count

    def starts(self, levels: Array) -> Iterator[Start]:
        """The starts at these decreasing levels, which are below any asked for before."""
        depths = np.log(np.clip(levels / self.lam_max, _DEEPEST, 1.0)) / np.log(self._ratio)
        done, most = 0, self.problem.batch_size(self._rungs.B.shape[1])
        while done < len(levels):
            while depths[done] > self._depth or not self._depth:
                wanted = int(np.clip(np.ceil(depths[-1]) - self._depth, 1, most))
                self._descend(self._stage if self._staged else wanted)
            which = slice(done, min(int(np.sum(depths <= self._depth)), done + most))
            place = depths[which] + (len(self._rungs) - 1 - self._depth)
            first = np.maximum(np.ceil(place).astype(int) - 1, 1)
            share = (1 - self._ratio ** (place - first)) / (1 - self._ratio)
            yield Start(which, self._rungs.between(first, share), self._curvature)
            done = which.stop
        on = self._rungs.working_set
        if len(on.columns) * len(self.problem.split.train.w) > _HELD:
            on.release()


def _pilots(problem: Problem, rank: int, columns: float) -> Iterator[Solutions]:
    """The lasso's path, roughly, until it has this many columns or is near the unpenalized fit."""
    path, widths = Path(problem, rank, 0.0, Lasso(), Settings()), problem.split.layout.widths
    for level in path.lam_max * _PILOT_LEVELS:
        (start,) = path.starts(np.array([level * (1 + 1e-9)]))
        yield start.fits
        size = widths[start.fits.working_set.groups] @ (start.fits.norms[0] > 0)
        if size >= min(columns, widths.sum()):
            break


def first_to_enter(problem: Problem, rank: int, columns: float) -> Solutions:
    """A pilot: the lasso, roughly, once it has this many columns."""
    return deque(_pilots(problem, rank, columns), maxlen=1)[0]


def entry_order(problem: Problem, columns: float) -> Array:
    """The terms in the order in which they enter the lasso, until it has this many columns."""
    entered: list[int] = []
    for fit in _pilots(problem, problem.full_rank, columns):
        by_size = np.argsort(-fit.norms[0])[: np.count_nonzero(fit.norms)]
        entered += fit.working_set.groups[by_size].tolist()
    return np.array(list(dict.fromkeys(entered)), int)
